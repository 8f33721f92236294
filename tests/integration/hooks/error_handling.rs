//! Invalid input, an invalid config or an unavailable database never blocks the client.

use crate::support::*;

#[test]
fn invalid_input_exits_zero_with_no_output() {
    let home = TestHome::new();
    let deeply_nested_json = "[".repeat(100_000);
    for stdin in ["", "not json", "[]", r#"{"hook_event_name": 7, "transcript_path": {}}"#, &deeply_nested_json] {
        for args in [&["hook"][..], &["statusline"], &["hook", "--from-the-future"]] {
            let stdout = home.run_cli_with_stdin(args, stdin).expect_success();

            assert_eq!(stdout, "", "{args:?}");
        }
    }
}

#[test]
fn handoff_is_restored_while_the_database_is_locked_or_corrupt() {
    let mut home = TestHome::new();
    home.allows_hook_failure = true;
    let mut session = home.create_session();
    home.write_handoff(session.add_turns(&[905_000]), "41.7 ms");

    // A locked database.
    let database_lock = home.lock_database();
    session.add_turns(&[906_000]);
    assert_eq!(home.run_post_tool_use_hook(&mut session), "");
    assert_contains_all(&home.run_compaction_hooks(&mut session), &["41.7 ms"]);
    drop(database_lock);
    assert_contains_all(&home.run_cli(&["doctor"]).stdout, &["`hook`", "locked the database"]);

    // An invalid config.
    home.write_config("nonsense");
    session.add_manual_compaction("A summary.").add_turns(&[906_000]);
    assert_ne!(home.run_post_tool_use_hook(&mut session), "");

    // A corrupt database.
    home.corrupt_database();
    assert_contains_all(&home.run_compaction_hooks(&mut session), &["41.7 ms"]);
    home.write_config("");
    assert!(home.run_cli_ok(&["handoff", &session.id]).starts_with("41.7 ms\n\n## Current state\n"));
    let input = session.build_hook_input(json!({"context_window": {"total_input_tokens": 907_000}}));
    assert_eq!(home.run_cli_with_stdin(&["statusline"], &input).expect_success(), "907,000 tokens\n");
}

#[test]
#[should_panic(expected = "the hook failed")]
fn test_helper_panics_if_the_hook_logs_an_error() {
    let home = TestHome::new();
    home.corrupt_database();

    home.run_post_tool_use_hook(home.create_session().add_turns(&[40_000]));
}

#[test]
fn session_is_located_by_id_if_the_transcript_path_is_wrong() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[905_000]);
    let wrong_path = home.claude_directory.join("projects").join("worktree").join(session.path.file_name().unwrap());

    let stdout = home.run_hook(&mut session, "PostToolUse", json!({"transcript_path": wrong_path}));

    assert_contains_all(&stdout, &["905,000"]);
}

#[test]
fn records_after_nul_bytes_are_imported_and_restored() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[40_000]);
    session.add_raw_bytes("\0\0\0").add_user_message("Keep port 8443 closed.");
    session.add_raw_bytes("\0").add_turns(&[965_000]);

    let restored = home.run_compaction_hooks(&mut session);

    assert_contains_all(&restored, &["Keep port 8443 closed."]);
    home.assert_status(&mut session, json!({"responses": 2, "unreadable_lines": 0}));
}
