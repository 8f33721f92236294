//! The hooks in Codex sessions, where the agent writes its handoff to a draft file in the project directory.

use std::fs;

use serde_json::Value;

use crate::support::{home::read_directory_tree, *};

#[test]
fn draft_in_the_project_is_restored_with_the_condensed_transcript() {
    let home = TestHome::new();
    let mut rollout = home.create_rollout(false);
    let draft_path =
        home.project_directory.join(".context-watch").join(format!("{}-cycle-0.md", rollout.transcript.id));
    rollout.start_turn().add_prompt("Never touch the refund queue.").add_command(
        20_000,
        "./bench",
        "p99 latency 41.7 ms",
    );
    assert_eq!(home.run_post_tool_use_hook(&mut rollout.transcript), "");

    rollout.add_command(215_000, "ls", "");
    let request = home.run_post_tool_use_hook(&mut rollout.transcript);

    assert_contains_all(&request, &["244,800 Codex replaces", draft_path.to_str().unwrap()]);
    let gitignore = fs::read_to_string(draft_path.with_file_name(".gitignore")).unwrap();
    assert!(gitignore.ends_with("\n*\n"));

    home.write_file(&draft_path, "The goal.");
    rollout.add_command(245_000, "ls", "");
    let pre_compact_output = home.run_hook(&mut rollout.transcript, "PreCompact", json!({}));
    rollout.add_compaction(245_500);
    let session_start_output = home.run_hook(&mut rollout.transcript, "SessionStart", json!({"source": "compact"}));
    rollout.add_command(20_000, "ls", "");
    let later_context = home.run_post_tool_use_hook(&mut rollout.transcript);

    assert_eq!(pre_compact_output, "");
    assert_contains_all(&session_start_output, &["The goal.", "refund queue", "`./bench`: p99 latency 41.7 ms"]);
    assert_contains_none(&session_start_output, &["terminalSequence", "0.7 seconds"]);
    assert_eq!(later_context, "");
    assert!(read_directory_tree(&home.project_directory).is_empty());
    home.assert_status(&mut rollout.transcript, json!({"handoff": {"state": "restored"}}));
}

#[test]
fn fork_without_copied_records_inherits_the_handoff_and_transcript() {
    let home = TestHome::new();
    let mut parent = home.create_rollout(false);
    parent.transcript.set_record_age(0);
    parent.start_turn().add_prompt("Go.").add_command(20_000, "./bench", "p99 latency 41.7 ms");
    home.write_handoff(&mut parent.transcript, "The goal.");
    home.run_post_tool_use_hook(&mut parent.transcript);
    // Replace the fork's default `session_meta` record with one that is dated after the handoff.
    let mut fork = home.create_rollout(false);
    fork.transcript.pending_bytes.clear();
    fork.transcript.set_record_age(-5_000);
    let metadata =
        json!({"id": fork.transcript.id, "forked_from_id": parent.transcript.id, "cwd": home.project_directory});
    fork.add_record("session_meta", metadata);
    fork.start_turn().add_prompt("Go.").add_command(245_000, "ls", "").add_compaction(245_500);
    parent.transcript.set_record_age(-9_000);
    parent.add_command(21_000, "./bench", "p99 latency 88.8 ms").transcript.flush();

    let mut restored = home.run_hook_for_context(&mut fork.transcript, "SessionStart", json!({"source": "compact"}));
    restored += &home.run_post_tool_use_hook(&mut fork.transcript);

    assert_contains_all(&restored, &["The goal.", "41.7"]);
    assert_contains_none(&restored, &["88.8"]);
}

#[test]
fn install_does_not_trust_hooks_and_uninstall_preserves_other_hook_indexes() {
    let home = TestHome::new();
    let user_entry = json!({"hooks": [{"type": "command", "command": "true"}]});
    let hooks_path = home.write_file("codex/hooks.json", json!({"hooks": {"PostToolUse": [user_entry]}}).to_string());
    let read_hooks = || serde_json::from_slice::<Value>(&fs::read(&hooks_path).unwrap()).unwrap();
    home.write_file("codex/config.toml", "model = 'gpt-5.5'\n");
    let original_files = read_directory_tree(&home.codex_directory);

    let install_output = home.run_cli_ok(&["hooks", "install", "--client", "codex"]);
    assert_contains_all(&install_output, &["type /hooks"]);
    assert_contains_all(&home.run_cli(&["doctor"]).stdout, &["FAIL  hooks        Codex does not trust"]);
    assert!(!home.claude_directory.exists());

    let installed_json = fs::read_to_string(&hooks_path).unwrap();
    home.write_file(&hooks_path, format!("\u{feff}{installed_json}"));
    assert_contains_all(&home.run_cli(&["doctor"]).stdout, &["loads no hook", "byte order mark"]);

    home.run_cli_ok(&["hooks", "uninstall", "--client", "codex"]);
    assert_eq!(read_directory_tree(&home.codex_directory), original_files);

    // If a user entry follows the installed entry, an empty placeholder preserves the user entry's index.
    home.run_cli_ok(&["hooks", "install", "--client", "codex"]);
    let mut settings = read_hooks();
    settings["hooks"]["PostToolUse"].as_array_mut().unwrap().push(user_entry.clone());
    home.write_file(&hooks_path, settings.to_string());
    home.run_cli_ok(&["hooks", "uninstall", "--client", "codex"]);
    assert_eq!(read_hooks(), json!({"hooks": {"PostToolUse": [user_entry, {"hooks": []}, user_entry]}}));
}

#[test]
fn draft_and_pending_restore_survive_exit_and_resume() {
    let home = TestHome::new();
    let mut rollout = home.create_rollout(false);
    rollout.add_turns(&[20_000]);
    let rewind_ordinal = rollout.next_ordinal;
    rollout.add_turns(&[220_000]);
    assert_ne!(home.run_post_tool_use_hook(&mut rollout.transcript), "");
    let draft_path = home.write_handoff(&mut rollout.transcript, "The goal.");

    // The draft is removed from the project on exit, and recreated on resume.
    home.run_hook(&mut rollout.transcript, "SessionEnd", json!({}));
    assert!(read_directory_tree(&home.project_directory).is_empty());
    home.run_hook(&mut rollout.transcript, "SessionStart", json!({"source": "resume"}));
    assert_eq!(fs::read_to_string(draft_path).unwrap(), "The goal.");

    // The client exits between the compaction and the restore.
    rollout.revert_to_ordinal(rewind_ordinal).add_turns(&[30_000]).start_turn();
    home.run_hook(&mut rollout.transcript, "PreCompact", json!({}));
    rollout.add_compaction(30_500);
    home.run_hook(&mut rollout.transcript, "SessionEnd", json!({}));
    home.run_hook(&mut rollout.transcript, "SessionStart", json!({"source": "resume"}));
    let restored = home.run_hook_for_context(&mut rollout.transcript, "UserPromptSubmit", json!({}));
    assert_contains_all(&restored, &["The goal.", "before a rewind"]);
    assert_eq!(home.run_post_tool_use_hook(&mut rollout.transcript), "");
}

#[test]
fn doctor_reports_an_extra_codex_directory_without_hooks_if_the_default_is_missing() {
    let home = TestHome::new();
    home.create_session().add_turns(&[40_000]).flush();
    home.create_rollout(false).start_turn().add_prompt("Go on.").add_command(20_000, "ls", "").transcript.flush();
    let extra_directory = home.root_directory.join("codex-work");
    fs::rename(&home.codex_directory, &extra_directory).unwrap();
    home.write_config(&format!("codex_dirs = [{}]", json!(extra_directory)));

    let output = home.run_cli(&["doctor"]);

    assert_contains_all(&output.stdout, &["not installed for the sessions in", "--client codex --codex-dir"]);
}
