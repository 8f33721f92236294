//! A written handoff is restored despite bad encodings, lost state, missed hooks and rewinds.

use std::fs;

use crate::support::*;

fn create_benchmark_session(home: &TestHome) -> Transcript {
    let mut session = home.create_session();
    session.add_turns(&[40_000]).add_command("./bench", "p99 latency 41.7 ms");
    session
}

#[test]
fn long_oversized_or_non_utf8_handoff_does_not_prevent_the_restore() {
    let home = TestHome::new();
    let utf16_content: Vec<u8> = "\u{feff}Größe 5".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases: [(Vec<u8>, &str); 4] = [
        (format!("# Title\n## All\n{}", "A line of it.\n".repeat(2_000)).into(), "A line of it."),
        (vec![b'x'; 17 << 20], "cannot be read"),
        (b"Gr\xf6\xdfe 5".into(), "not in UTF-8"),
        (utf16_content, "Größe 5"),
    ];
    for (content, expected) in cases {
        let mut session = create_benchmark_session(&home);
        home.write_handoff(&mut session, content);

        let restored = home.compact_and_restore(&mut session, "A summary.");

        assert_contains_all(&restored, &[expected, "41.7"]);
    }
}

#[test]
fn cycle_number_and_newest_handoff_survive_loss_of_the_database_and_transcript() {
    let home = TestHome::new();
    let mut session = create_benchmark_session(&home);
    for handoff in ["The first.", "The second."] {
        home.write_handoff(&mut session, handoff);
        home.compact_and_restore(&mut session, "A summary.");
    }
    for file_name in ["ledger.db", "ledger.db-wal", "ledger.db-shm"] {
        _ = fs::remove_file(home.data_directory.join(file_name));
    }
    fs::remove_file(&session.path).unwrap();
    session.add_turns(&[60_000]);

    let next_handoff_path = home.get_handoff_path(&mut session);
    let restored = home.run_compaction_hooks(&mut session);

    assert!(next_handoff_path.ends_with("cycle-2.md"));
    assert_contains_all(&restored, &["The second."]);
}

#[test]
fn missed_restore_is_delivered_once_on_the_next_tool_use() {
    let home = TestHome::new();
    let mut session = create_benchmark_session(&home);
    home.write_handoff(&mut session, "The note.");
    home.run_hook(&mut session, "PreCompact", json!({}));

    let context_before_boundary = home.run_post_tool_use_hook(&mut session);
    session.add_manual_compaction("A summary.");
    let first_context = home.run_post_tool_use_hook(&mut session);
    let second_context = home.run_post_tool_use_hook(&mut session);
    let late_pages = home.run_page_hooks(&mut session, "compact", 1..=10);

    assert_eq!(context_before_boundary, "", "the compaction can still fail before its boundary is written");
    assert_contains_all(&first_context, &["The note.", "41.7"]);
    assert_eq!(second_context, "");
    assert!(late_pages.is_empty(), "{late_pages:?}");
    home.assert_status(&mut session, json!({"handoff": {"state": "restored"}}));
}

#[test]
fn missed_page_is_delivered_once_on_the_next_tool_use() {
    let home = TestHome::new();
    let mut session = create_benchmark_session(&home);
    home.write_handoff(&mut session, format!("The start.\n{}", "A line of it.\n".repeat(1_000)));
    home.run_hook(&mut session, "PreCompact", json!({}));

    let pages = home.run_page_hooks(&mut session, "compact", 2..=10);
    let duplicate_pages = home.run_page_hooks(&mut session, "compact", 2..=10);
    session.add_manual_compaction("A summary.");
    let first_context = home.run_post_tool_use_hook(&mut session);
    let second_context = home.run_post_tool_use_hook(&mut session);

    assert_contains_all(&pages.concat(), &["page 2 of 2", "41.7"]);
    assert!(duplicate_pages.is_empty(), "{duplicate_pages:?}");
    assert_contains_all(&first_context, &["page 1 of 2", "The start."]);
    assert_eq!(second_context, "");
}

#[test]
fn restore_notice_matches_the_status_line_with_or_without_a_database_lock() {
    let home = TestHome::new();
    let mut session = create_benchmark_session(&home);
    home.write_handoff(&mut session, "The note.");
    // The second compaction has no handoff of its own.
    for (is_locked, expected_substrings) in [
        (true, ["the handoff is back", "handoff restored"]),
        (false, ["only an older handoff came back", "handoff older restored"]),
    ] {
        let database_lock = is_locked.then(|| home.lock_database());
        session.set_record_age(-60_000).add_turns(&[41_000]);

        home.run_hook(&mut session, "PreCompact", json!({}));
        let notice = home.run_hook(&mut session, "SessionStart", json!({"source": "compact"}));
        drop(database_lock);
        session.add_manual_compaction("A summary.");
        let status_line =
            home.run_cli_with_stdin(&["statusline"], &session.build_hook_input(json!({}))).expect_success();

        assert_contains_all(&(notice + &status_line), &expected_substrings);
    }
}

#[test]
fn rewind_marks_the_handoff_as_rewound_and_repeats_the_request() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[880_000]);
    let rewind_target = session.head_uuid.clone();
    assert_ne!(home.run_post_tool_use_hook(session.add_turns(&[905_000])), "");
    home.write_handoff(session.add_turns(&[906_000]), "Abandoned work.");
    home.run_post_tool_use_hook(&mut session);

    session.head_uuid = rewind_target;
    let context_below_threshold = home.run_post_tool_use_hook(session.add_turns(&[881_000]));
    let status = home.run_cli_ok(&["status"]);
    let request = home.run_post_tool_use_hook(session.add_turns(&[902_000]));
    let restored = home.run_compaction_hooks(&mut session);

    assert_eq!(context_below_threshold, "");
    assert_contains_all(&status, &["rewound"]);
    assert_contains_all(&request, &["about work that was rewound"]);
    assert_contains_all(&restored, &["before a rewind", "Abandoned work."]);
}

#[test]
fn interactive_client_gets_the_restore_and_notice_for_a_batch_transcript() {
    let mut home = TestHome::new();
    let mut session = create_benchmark_session(&home);
    session.set_common_field("entrypoint", "sdk-cli").add_turns(&[41_000]);
    home.write_handoff(&mut session, "The goal.");
    home.env.insert("CLAUDE_CODE_ENTRYPOINT", "cli".into());

    let stdout = home.run_hook(&mut session, "SessionStart", json!({"source": "compact"}));

    assert_contains_all(
        &stdout,
        &["The goal.", r#""systemMessage":"context-watch: the handoff is back"#, "terminalSequence"],
    );
}

#[test]
fn deleting_the_handoff_file_resets_its_state_to_requested() {
    let home = TestHome::new();
    let mut session = home.create_session();
    home.run_post_tool_use_hook(session.add_turns(&[905_000]));
    let handoff_path = home.write_handoff(&mut session, "notes");
    home.assert_status(&mut session, json!({"handoff": {"state": "written"}}));

    fs::remove_file(handoff_path).unwrap();

    home.assert_status(&mut session, json!({"handoff": {"state": "asked", "written_at": null}}));
    let reminder = home.run_post_tool_use_hook(session.add_turns(&[940_000]));
    assert_contains_all(&reminder, &["is not written yet"]);
}
