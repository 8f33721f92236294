//! The compaction and startup hooks, the status line, and the `handoff` command inside a session.

use std::{
    fs::{self, File},
    io::Read,
    time::{Duration, SystemTime},
};

use flate2::read::GzDecoder;

use super::handoff_request::build_handoff_status;
use crate::support::*;

#[test]
fn long_handoff_is_truncated_at_a_section_boundary_within_the_output_limit() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session
        .add_user_message("Keep the port closed.")
        .add_user_message("😀".repeat(20_000) + " the point")
        .add_turns(&[965_000]);
    let handoff: String = (0..200).map(|index| format!("## Part {index}\n{} end.\n\n", "😀".repeat(50))).collect();
    home.write_handoff(&mut session, handoff);

    let restored = home.run_compaction_hooks(&mut session);

    assert!((7_000..10_000).contains(&restored.encode_utf16().count()));
    assert_contains_all(&restored, &["## Part 0\n", " end.\n</handoff>\n", "Its end did not fit", "Part 199"]);
    assert_contains_all(&restored, &["😀 the point", "Keep the port closed."]);
}

#[test]
fn handoff_is_inherited_only_from_parent_to_fork_as_of_the_fork_time() {
    for has_parent_id in [true, false] {
        let home = TestHome::new();
        let mut parent = home.create_session();
        home.write_handoff(parent.add_turns(&[40_000, 905_000]), "before the fork");
        parent.add_auto_compaction(967_000).add_turns(&[90_000]).flush();
        home.run_cli_ok(&["status", &parent.id]);
        let fork_fields = if has_parent_id { json!({"forkedFrom": {"sessionId": parent.id}}) } else { json!({}) };
        let mut fork = home.create_session();
        fork.copy_records_from(&parent, fork_fields).add_turns(&[91_000]);
        let fork_handoff_path = home.get_handoff_path(&mut fork);

        // The parent's later handoff is not inherited.
        let parent_handoff_path = home.write_handoff(&mut parent, "after the fork");
        let restored = home.run_compaction_hooks(&mut fork);
        assert_contains_all(&restored, &["before the fork", &format!("in session {}", &parent.id[..8])]);

        // A later edit of the inherited handoff is not inherited.
        home.write_file(
            home.get_handoff_path(&mut parent).with_file_name("cycle-0.md"),
            "before the fork, and added to",
        );
        let restored = home.run_compaction_hooks(&mut fork);
        assert_contains_all(&restored, &["before the fork"]);
        assert_contains_none(&restored, &["and added to"]);

        // The parent does not inherit the fork's handoff.
        home.write_file(fork_handoff_path, "the fork's own");
        fs::remove_dir_all(parent_handoff_path.parent().unwrap()).unwrap();
        let restored = home.run_compaction_hooks(&mut parent);
        assert_contains_all(&restored, &["No handoff was written"]);
    }
}

#[test]
fn restore_without_a_handoff_includes_prompts_tasks_files_and_failures() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_user_message("Keep  port 8443 \"closed\",\n  何があっても.").add_turns(&[40_000]);
    let rewind_target = session.head_uuid.clone();
    session.add_user_message("A request that was rewound.");
    session.head_uuid = rewind_target;
    session.add_user_message(
        "<command-message>review</command-message><command-name>/review</command-name>\
         <command-args>the cart</command-args>",
    );
    session.add_user_message("<local-command-stdout>noise</local-command-stdout>").add_summary();
    let queued_prompt = json!({"type": "queued_command", "prompt": "Typed in mid-turn.", "commandMode": "prompt"});
    session.add_record(json!({"type": "attachment", "attachment": queued_prompt}));
    session.add_tool_call("TaskCreate", json!({"subject": "Finished task"}), json!({}));
    session.add_tool_call("TaskCreate", json!({"subject": "Open task"}), json!({}));
    session.add_tool_call("TaskUpdate", json!({"taskId": "1", "status": "completed"}), json!({}));
    session.add_tool_call("Edit", json!({"file_path": "/src/cart.rs"}), json!({}));
    session.add_tool_call("Write", json!({"file_path": "/src/refused.rs"}), json!({"is_error": true}));
    session.add_failed_command("make check", "Exit code 2\nno rule for cart.o, which the shop needs");
    session.add_failed_command("./blocked", "Permission to use Bash has been denied.");
    session.add_command("ls -l", "ok").add_turns(&[965_000]);

    let restored = home.compact_and_restore(&mut session, "A summary.");

    let expected_substrings = [
        "No handoff was written",
        "port 8443 \"closed\",",
        "何があっても.",
        "/review the cart",
        "Typed in mid-turn.",
        "Open task",
        "/src/cart.rs",
        "failed `make check`",
        "no rule for cart.o",
        "did not run or was stopped `./blocked`",
    ];
    assert_contains_all(&restored, &expected_substrings);
    assert_contains_none(&restored, &["rewound", "noise", "A summary", "Finished task", "refused.rs", "ls -l"]);
    home.assert_status(&mut session, build_handoff_status("extracted"));
    assert_json_includes(&home.run_cli_json(&["handoff", &session.id]), json!({"newest": null, "extract": null}));
}

#[test]
fn startup_keeps_old_handoffs_and_legacy_extracts() {
    let home = TestHome::new();
    let handoff_path = home.write_handoff(home.create_session().add_turns(&[40_000]), "kept");
    let extract_path = home.write_file(handoff_path.with_extension("extracted.md"), "kept");
    let modified_time = SystemTime::now() - Duration::from_secs(31 * 86_400);
    for path in [&extract_path, &handoff_path] {
        File::options().write(true).open(path).unwrap().set_modified(modified_time).unwrap();
    }

    home.run_hook(&mut home.create_session(), "SessionStart", json!({"source": "startup"}));

    assert!(extract_path.exists());
    assert!(handoff_path.exists());
}

#[test]
fn snapshots_are_private_and_the_oldest_is_evicted_over_budget() {
    let home = TestHome::new();
    home.write_config("[handoff]\nsnapshot = true\nsnapshot_budget_mb = 1");
    let mut rng = fastrand::Rng::with_seed(1);
    let mut create_snapshot = |session: &mut Transcript| {
        let random_prompt: String = (0..700_000).map(|_| rng.alphanumeric()).collect();
        session.add_user_message(random_prompt).add_turns(&[965_000]);
        home.run_compaction_hooks(session);
        home.get_handoff_path(session).with_extension("jsonl.gz")
    };
    let older_snapshot_path = create_snapshot(&mut home.create_session());
    let mut session = home.create_session();

    let snapshot_path = create_snapshot(&mut session);

    let mut snapshot = Vec::new();
    GzDecoder::new(File::open(&snapshot_path).unwrap()).read_to_end(&mut snapshot).unwrap();
    assert!(snapshot == fs::read(&session.path).unwrap(), "the snapshot differs from the transcript");
    assert!(!older_snapshot_path.exists());
    #[cfg(unix)]
    for path in [&snapshot_path, snapshot_path.parent().unwrap()] {
        let mode = std::os::unix::fs::MetadataExt::mode(&fs::metadata(path).unwrap());
        assert_eq!(mode & 0o077, 0);
    }
}

#[test]
fn handoff_command_identifies_the_session_only_from_the_environment() {
    let mut home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[500_000]).flush();
    assert_contains_all(&home.run_cli_expect_error(&["handoff"]), &["cannot tell which session"]);

    let client_pid = std::process::id();
    home.env.insert("CLAUDE_PID", client_pid.to_string().into());
    home.write_file("claude/sessions/1.json", json!({"pid": client_pid, "sessionId": session.id}).to_string());
    assert_contains_all(&home.run_cli_ok(&["handoff"]), &["No handoff was written.", "user: Go on."]);

    fs::remove_file(&session.path).unwrap();
    assert_contains_all(&home.run_cli_expect_error(&["handoff"]), &["no handoff yet"]);

    let mut other_session = home.create_session();
    other_session.add_turns(&[40_000]).flush();
    home.env.insert("CLAUDE_CODE_SESSION_ID", other_session.id.clone().into());
    assert_contains_all(&home.run_cli_ok(&["handoff", "--prompt"]), &[&other_session.id, "measured values"]);
}

#[test]
fn client_reported_window_and_environment_determine_the_limit() {
    let mut home = TestHome::new();
    let mut session = home.create_session();
    session.set_model("claude-opus-4-6").add_turns(&[99_000, 100_000]);
    let context_window = json!({"context_window_size": 1_000_000, "total_input_tokens": 101_000});
    let input =
        session.build_hook_input(json!({"model": {"id": "claude-opus-4-6[1m]"}, "context_window": context_window}));
    let render_status_line = |home: &TestHome| home.run_cli_with_stdin(&["statusline"], &input).expect_success();

    // The status line input reports the context window.
    assert_eq!(render_status_line(&home), "101,000 / 967k · ~866 left\n");
    // `line_tokens` is the compaction limit, and `line_source` is the origin of that limit.
    home.assert_status(&mut session, json!({"line_tokens": 967_000, "line_source": "client"}));

    // The client's environment variable overrides its settings file.
    home.write_claude_settings(json!({"autoCompactWindow": 120_000}));
    home.env.insert("CLAUDE_CODE_AUTO_COMPACT_WINDOW", "150000".into());
    assert_contains_all(&render_status_line(&home), &["/ 117k", "handoff due"]);
    home.run_post_tool_use_hook(&mut session);
    assert_contains_all(&render_status_line(&home), &["handoff asked"]);

    // The limit persists after the session ends.
    home.run_hook(&mut session, "SessionEnd", json!({}));
    home.env.remove("CLAUDE_CODE_AUTO_COMPACT_WINDOW");
    home.assert_status(&mut session, json!({"line_tokens": 117_000, "line_source": "client", "open": false}));
}
