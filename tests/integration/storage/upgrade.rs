//! Data that release 0.4.0 stored remains valid. These tests assert content, not wording or file layout.

use std::{fs, io::Read};

use flate2::read::MultiGzDecoder;
use serde_json::Value;

use crate::support::{fixture::*, home::read_directory_tree, *};

/// The session, cycle, `written_at` and body of every handoff in the fixture.
const HANDOFFS: [(&str, i64, &str, &str); 9] = [
    (MULTI_CYCLE_ID, 0, "2025-03-05T09:05:54.000Z", "The checkout bug is in the tax rounding."),
    (MULTI_CYCLE_ID, 1, "2025-03-05T09:08:45.000Z", "The rounding is fixed, and the invoice test still fails."),
    (MULTI_CYCLE_ID, 2, "2025-03-05T09:11:35.000Z", "The invoice test passes. Next: deploy to staging."),
    (SIDE_REQUEST_ID, 0, "2025-03-05T09:11:47.000Z", "The search index has 4,711 documents."),
    (UNDELIVERED_PAGE_ID, 0, "2025-03-05T09:20:10.000Z", "The mailer upgrade needs a new template."),
    (PENDING_RESTORE_ID, 0, "2025-03-05T09:22:58.000Z", "The session store has four shards."),
    (PREDECESSOR_ID, 0, "2025-03-05T09:26:19.000Z", "The payroll export lacks the overtime column."),
    (CODEX_ID, 0, "2025-03-05T09:25:48.000Z", "The feed parser rejects empty dates."),
    (CODEX_ID, 1, "2025-03-05T09:26:07.000Z", "The feed parser accepts empty dates."),
];

/// Returns the lowercased, decompressed content of every file in the data directory and the Codex project.
fn read_stored_text(home: &TestHome) -> String {
    let mut text = String::new();
    for (path, content) in read_directory_tree(&home.data_directory)
        .into_iter()
        .chain(read_directory_tree(&home.root_directory.join("blog")))
    {
        if path.extension().is_some_and(|extension| extension == "gz") {
            MultiGzDecoder::new(&content[..]).read_to_string(&mut text).unwrap();
        } else {
            text += &String::from_utf8_lossy(&content);
        }
    }
    text.to_lowercase()
}

/// Returns the hits of `recall` with `arguments`, as JSON text.
fn run_recall(home: &TestHome, arguments: &[&str]) -> String {
    home.run_cli_json(&[&["recall", "--max-chars", "100000"], arguments].concat())["hits"].to_string()
}

/// Runs the compaction hooks for `session`, and returns the text of all restored pages.
fn collect_restored_pages(home: &TestHome, session: &mut Transcript) -> String {
    home.run_hook(session, "PreCompact", json!({"trigger": "auto"}));
    home.run_page_hooks(session, "compact", 1..=10).concat()
}

fn delete_transcripts(home: &TestHome) {
    fs::remove_dir_all(home.claude_directory.join("projects")).unwrap();
    fs::remove_dir_all(home.codex_directory.join("sessions")).unwrap();
}

fn assert_fixture_history(home: &TestHome) {
    let mut sessions = home.run_cli_json(&["status", "--all"])["sessions"].take();
    sessions.as_array_mut().unwrap().sort_by_key(|session| session["id"].to_string());
    let expected_sessions = json!([
        {"id": PARTLY_FORGOTTEN_ID, "context_tokens": 70_000},
        {"id": MULTI_CYCLE_ID, "title": "Checkout bug", "context_tokens": 120_000, "responses": 8, "cycle": 2},
        {"id": FORK_ID, "context_tokens": 130_000, "responses": 10, "cycle": 2},
        {"id": SIDE_REQUEST_ID, "title": "Search index", "context_tokens": 80_000, "cycle": 1},
        {"id": SNAPSHOT_ID, "title": "Image cache", "context_tokens": 50_000, "cycle": 1},
        {"id": UNDELIVERED_PAGE_ID, "cycle": 1},
        {"id": PENDING_RESTORE_ID, "cycle": 1},
        {"id": CLEARED_ID, "context_tokens": 65_000, "cycle": 0},
        {"id": PREDECESSOR_ID, "title": "Payroll export", "context_tokens": 90_000, "cycle": 0},
        {"id": SUCCESSOR_ID, "context_tokens": 62_000, "cycle": 0},
        {"id": BATCH_ID, "mode": "batch", "context_tokens": 61_000},
        {"id": CODEX_ID, "client": "codex", "context_tokens": 30_000, "cycle": 1},
    ]);
    assert_json_includes(&sessions, expected_sessions);
    home.assert_compactions(json!([
        {"session": MULTI_CYCLE_ID, "trigger": "auto", "before_tokens": 967_400, "after_tokens": 60_000},
        {"session": MULTI_CYCLE_ID, "trigger": "auto", "before_tokens": 967_100, "after_tokens": 60_000},
        {"session": SIDE_REQUEST_ID, "trigger": "auto", "before_tokens": 967_200, "after_tokens": 80_000},
        {"session": SNAPSHOT_ID, "trigger": "manual", "before_tokens": 203_000, "after_tokens": 50_000},
        {"session": UNDELIVERED_PAGE_ID, "trigger": "manual", "before_tokens": 151_000, "after_tokens": null},
        {"session": PENDING_RESTORE_ID, "trigger": "manual", "before_tokens": 181_000, "after_tokens": null},
        {"session": CODEX_ID, "duration_ms": 30_000},
    ]));
    let expected_alerts = json!([
        {"session": MULTI_CYCLE_ID, "cycle": 0, "context_tokens": 905_000, "channels": {"command": "delivered"}},
        {"session": MULTI_CYCLE_ID, "cycle": 1, "context_tokens": 910_000, "channels": {"conversation": "delivered"}},
        {"session": CODEX_ID, "cycle": 0, "context_tokens": 215_000},
    ]);
    assert_json_includes(&home.run_cli_json(&["alerts"])["alerts"], expected_alerts);
    assert_json_includes(
        &home.run_cli_json(&["show", SIDE_REQUEST_ID])["side_requests"],
        json!({"count": 1, "written": 1}),
    );
}

#[test]
fn format_4_database_alone_lists_sessions_compactions_and_alerts() {
    let home = TestHome::from_format_4_database();

    assert_fixture_history(&home);
}

#[test]
fn data_directory_with_transcripts_lists_the_same_history() {
    let home = TestHome::from_release_0_4_0();

    assert_fixture_history(&home);
}

#[test]
fn every_handoff_keeps_its_text_and_written_at() {
    let home = TestHome::from_release_0_4_0();
    let listing = home.run_cli_json(&["handoff", "--list"]);
    let handoffs = listing["handoffs"].as_array().unwrap();
    assert_eq!(handoffs.len(), HANDOFFS.len(), "{listing:#}");
    for (session_id, cycle, written_at, body) in HANDOFFS {
        let is_match = |handoff: &&Value| handoff["session"] == session_id && handoff["cycle"] == cycle;
        let handoff = handoffs.iter().find(is_match).unwrap_or_else(|| panic!("{body:?} is not in {listing:#}"));
        assert_eq!(handoff["written_at"], written_at, "{body}");
        assert_eq!(fs::read_to_string(handoff["path"].as_str().unwrap()).unwrap(), format!("# Handoff\n{body}\n"));
    }
}

#[test]
fn newest_handoff_is_the_sessions_own_or_its_parents() {
    let home = TestHome::from_release_0_4_0();
    let handoff_authors = [
        (MULTI_CYCLE_ID, MULTI_CYCLE_ID),
        (SIDE_REQUEST_ID, SIDE_REQUEST_ID),
        (CODEX_ID, CODEX_ID),
        (FORK_ID, MULTI_CYCLE_ID),
        (SUCCESSOR_ID, PREDECESSOR_ID),
    ];
    for (session_id, author_id) in handoff_authors {
        let (_, cycle, written_at, body) = HANDOFFS.into_iter().rfind(|(id, ..)| *id == author_id).unwrap();
        let text = format!("# Handoff\n{body}\n");
        let expected = json!({"session": author_id, "cycle": cycle, "written_at": written_at, "text": text});
        assert_json_includes(&home.run_cli_json(&["handoff", session_id])["newest"], expected);
    }
    for session_id in [PARTLY_FORGOTTEN_ID, SNAPSHOT_ID, CLEARED_ID] {
        assert_json_includes(&home.run_cli_json(&["handoff", session_id]), json!({"newest": null}));
    }
}

#[test]
fn resumed_session_continues_from_its_stored_offset_and_cycle() {
    let home = TestHome::from_release_0_4_0();
    let mut session = home.resume_fixture_session(MULTI_CYCLE_ID);
    home.assert_status(session.add_turns(&[300_000]), json!({"responses": 9, "cycle": 2, "unreadable_lines": 0}));
    let restored = collect_restored_pages(&home, &mut session);
    assert_contains_all(&restored, &["deploy to staging", "refund queue", "35.9"]);
    assert_contains_none(&restored, &["decimal", "52.3"]);
    home.assert_status(
        session.add_manual_compaction("A summary."),
        json!({"cycle": 3, "handoff": {"state": "restored"}}),
    );
}

#[test]
fn fork_inherits_its_parents_handoff_and_conversation() {
    let home = TestHome::from_release_0_4_0();
    let mut fork = home.resume_fixture_session(FORK_ID);
    fork.add_turns(&[300_000]);

    let restored = collect_restored_pages(&home, &mut fork);

    assert_contains_all(&restored, &["deploy to staging", "refund queue", "35.9", "52.3"]);
}

#[test]
fn successor_inherits_from_its_predecessor_only() {
    let home = TestHome::from_release_0_4_0();
    let mut successor = home.resume_fixture_session(SUCCESSOR_ID);
    home.assert_status(successor.add_turns(&[300_000]), json!({"continues": PREDECESSOR_ID}));
    let restored = collect_restored_pages(&home, &mut successor);
    assert_contains_all(&restored, &["lacks the overtime column", "Never email the payroll file", "57.1", "58.4"]);
    assert_contains_none(&restored, &["backup latency"]);

    home.resume_fixture_session(PREDECESSOR_ID).add_command("./bench", "payroll latency 99.9 ms").flush();
    let hits = run_recall(&home, &["--session", SUCCESSOR_ID, "latency"]);
    assert_contains_all(&hits, &["payroll latency 57.1", "export latency 58.4"]);
    assert_contains_none(&hits, &["latency 99.9", "backup latency"]);
}

#[test]
fn pending_restore_is_delivered_exactly_once() {
    let home = TestHome::from_release_0_4_0();
    let cases =
        [(UNDELIVERED_PAGE_ID, ["needs a new template", "85.6"]), (PENDING_RESTORE_ID, ["has four shards", "96.7"])];
    for (session_id, expected_facts) in cases {
        let mut session = home.resume_fixture_session(session_id);
        home.run_hook(&mut session, "SessionStart", json!({"source": "resume"}));

        let first_context = home.run_hook_for_context(&mut session, "UserPromptSubmit", json!({}));
        let second_context = home.run_post_tool_use_hook(&mut session);

        assert_contains_all(&first_context, &expected_facts);
        assert_eq!(second_context, "");
    }
}

#[test]
fn completed_restore_is_not_delivered_again() {
    let home = TestHome::from_release_0_4_0();
    for session_id in [MULTI_CYCLE_ID, SIDE_REQUEST_ID, SNAPSHOT_ID, SUCCESSOR_ID] {
        let mut session = home.resume_fixture_session(session_id);
        home.run_hook(&mut session, "SessionStart", json!({"source": "resume"}));

        let context = home.run_hook_for_context(&mut session, "UserPromptSubmit", json!({}));

        assert_eq!(context, "", "{session_id}");
    }
}

#[test]
fn forget_cutoff_is_unchanged() {
    let home = TestHome::from_release_0_4_0();
    // The "egret" prompt is 0.5 s before the cutoff, and the "stork" prompt is 0.5 s after it.
    let hits = run_recall(&home, &["--all", "heron", "egret", "stork"]);
    let restored =
        collect_restored_pages(&home, home.resume_fixture_session(PARTLY_FORGOTTEN_ID).add_turns(&[300_000]));
    for text in [&hits, &restored] {
        assert_contains_all(text, &["Never truncate the stork log", "stork latency 12.5"]);
    }
    assert_contains_none(&(hits + &restored + &read_stored_text(&home)), &["heron", "egret"]);
}

#[test]
fn forgotten_text_and_title_stay_forgotten_after_a_resume_or_a_fork() {
    let home = TestHome::from_release_0_4_0();
    assert_eq!(run_recall(&home, &["--all", "pelican"]), "[]");

    let mut resumed = home.resume_fixture_session(FORGOTTEN_ID);
    let mut fork = home.create_session();
    fork.copy_records_from(&resumed, json!({})).set_record_age(60_000);
    for session in [&mut resumed, &mut fork] {
        session.add_title("Pelican rollout").add_command("./bench", "otter latency 33.3 ms").add_turns(&[300_000]);
        home.assert_status(session, json!({"context_tokens": 300_000, "title": null}));
        let restored = collect_restored_pages(&home, session);
        assert_contains_all(&restored, &["otter latency 33.3"]);
        assert_contains_none(&restored.to_lowercase(), &["pelican"]);
    }
    assert_eq!(run_recall(&home, &["--all", "pelican"]), "[]");
    assert_contains_none(&read_stored_text(&home), &["pelican"]);
}

#[test]
fn recall_finds_stored_evidence_and_the_snapshot_without_transcripts() {
    let home = TestHome::from_release_0_4_0();
    delete_transcripts(&home);
    let cases = [
        (MULTI_CYCLE_ID, "checkout latency 41.7"),
        (MULTI_CYCLE_ID, "rounding latency 38.2"),
        (MULTI_CYCLE_ID, "Never touch the refund queue"),
        (CLEARED_ID, "backup latency 29.8"),
        (SUCCESSOR_ID, "payroll latency 57.1"),
        (CODEX_ID, "feed latency 18.9"),
        (SNAPSHOT_ID, "walrus picture"),
    ];
    for (session_id, phrase) in cases {
        assert_contains_all(&run_recall(&home, &["--session", session_id, phrase]), &[phrase]);
        assert_contains_all(&run_recall(&home, &["--all", phrase]), &[phrase]);
    }
}

#[test]
fn forget_deletes_all_stored_text_with_or_without_transcripts() {
    let markers =
        ["checkout", "refund", "invoice", "4,711", "walrus", "mailer", "shards", "payroll", "feed parser", "latency"];
    let session_ids = [
        PARTLY_FORGOTTEN_ID,
        MULTI_CYCLE_ID,
        FORK_ID,
        SIDE_REQUEST_ID,
        SNAPSHOT_ID,
        UNDELIVERED_PAGE_ID,
        PENDING_RESTORE_ID,
        CLEARED_ID,
        PREDECESSOR_ID,
        SUCCESSOR_ID,
        BATCH_ID,
        CODEX_ID,
    ];
    for (selection, has_transcripts) in [(&session_ids[..], true), (&session_ids, false), (&["--before", "1d"], true)] {
        let home = TestHome::from_release_0_4_0();
        assert_contains_all(&read_stored_text(&home), &markers);
        if !has_transcripts {
            delete_transcripts(&home);
        }
        home.run_cli_ok(&[&["forget", "--yes"], selection].concat());
        assert_json_includes(&home.run_cli_json(&["status", "--all"]), json!({"sessions": []}));
        assert_json_includes(&home.run_cli_json(&["handoff", "--list"]), json!({"handoffs": []}));
        assert_eq!(run_recall(&home, &[&["--all"], &markers[..]].concat()), "[]");
        assert_contains_none(&read_stored_text(&home), &markers);
    }
}

#[test]
fn invalid_config_falls_back_to_the_stored_last_valid_config() {
    let home = TestHome::from_release_0_4_0();
    home.write_config("[handoff");
    let mut session = home.resume_fixture_session(SNAPSHOT_ID);
    assert_ne!(home.run_post_tool_use_hook(session.add_turns(&[905_000])), "");
    home.write_config("");
    // Only the stored config defines the channel `command`.
    let alerts = home.run_cli_json(&["alerts", "--session", SNAPSHOT_ID]);
    assert_json_includes(&alerts["alerts"], json!([{"channels": {"command": "pending"}}]));
}

#[cfg(target_os = "linux")]
#[test]
fn purge_deletes_every_stored_file() {
    let mut home = TestHome::from_release_0_4_0();
    // With an empty directory as PATH, no service manager is found.
    home.env.insert("PATH", home.project_directory.clone().into());

    home.run_cli_ok(&["uninstall", "--purge"]);

    let remaining_files = read_directory_tree(&home.data_directory)
        .into_keys()
        .chain(read_directory_tree(&home.root_directory.join("blog")).into_keys());
    let remaining_paths: Vec<_> = remaining_files.collect();
    assert!(remaining_paths.is_empty(), "{remaining_paths:?}");
}
