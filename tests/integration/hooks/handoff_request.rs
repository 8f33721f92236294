//! The injected prompt that requests a handoff, and the permission to write the handoff file.

use std::{path::Path, thread};

use context_watch::util::time::DAY;
use serde_json::Value;

use crate::support::*;

/// Returns the fields of a status row whose handoff is in `state`.
pub(super) fn build_handoff_status(state: &str) -> Value {
    json!({"handoff": {"state": state}})
}

/// Runs `process_count` hooks concurrently with `input`, and returns how many of them print output.
fn count_concurrent_responses(home: &TestHome, input: &str, process_count: usize) -> usize {
    let run_hook = || home.run_cli_with_stdin(&["hook"], input).expect_success();
    let outputs: Vec<String> = thread::scope(|scope| {
        let threads: Vec<_> = (0..process_count).map(|_| scope.spawn(run_hook)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    outputs.iter().filter(|stdout| !stdout.is_empty()).count()
}

/// Returns true if both permission hooks allow `tool_name` on `path`. Otherwise asserts that both print nothing.
fn is_auto_approved(home: &TestHome, session: &mut Transcript, tool_name: &str, path: &Path) -> bool {
    let fields = json!({"tool_name": tool_name, "tool_input": {"file_path": path}});
    let pre_tool_output = home.run_hook(session, "PreToolUse", fields.clone());
    let permission_output = home.run_hook(session, "PermissionRequest", fields);
    let is_approved = pre_tool_output.contains(r#""permissionDecision":"allow""#)
        && permission_output.contains(r#""behavior":"allow""#);
    if !is_approved {
        assert_eq!(pre_tool_output, "");
        assert_eq!(permission_output, "");
    }
    is_approved
}

#[test]
fn each_cycle_has_one_request_one_reminder_and_one_restore() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[899_000]);
    assert_eq!(home.run_post_tool_use_hook(&mut session), "");
    let first_path = home.get_handoff_path(&mut session);
    let first_path_text = first_path.to_str().unwrap();

    // The request.
    session.add_turns(&[901_000]);
    let request = home.run_post_tool_use_hook(&mut session);
    assert_contains_all(
        &request,
        &[first_path_text, "901,000", "967,000", "measured values", "mistakes and their fixes", "goes on"],
    );
    home.assert_status(&mut session, build_handoff_status("asked"));
    session.add_turns(&[933_000]);
    assert_eq!(home.run_post_tool_use_hook(&mut session), "");

    // The reminder.
    session.add_turns(&[933_500]);
    let reminder = home.run_post_tool_use_hook(&mut session);
    assert_contains_all(&reminder, &["not written yet", first_path_text]);
    session.add_turns(&[960_000]);
    assert_eq!(home.run_post_tool_use_hook(&mut session), "");
    let expected_alerts = json!({"alerts": [{"channels": {"conversation": "delivered", "desktop": "pending"}}]});
    assert_json_includes(&home.run_cli_json(&["alerts"]), expected_alerts);

    // The restore.
    home.write_file(&first_path, "\u{feff}## Measured\r\np99 41.7 ms\r\n");
    home.assert_status(&mut session, build_handoff_status("written"));
    let summary_instructions = home.run_hook(&mut session, "PreCompact", json!({}));
    assert_contains_all(&summary_instructions, &["measured values", "identifiers", "mistakes"]);
    let first_restore = home.run_compaction_hooks(&mut session);
    assert_contains_all(&first_restore, &["41.7 ms", "s ago", first_path_text]);
    session.add_auto_compaction(967_000).add_turns(&[90_000]);
    home.assert_status(&mut session, build_handoff_status("restored"));

    // The second cycle.
    session.add_turns(&[901_000]);
    assert_contains_all(&home.run_post_tool_use_hook(&mut session), &["cycle-1.md", "last handoff"]);
    home.write_handoff(&mut session, "the second");
    session.add_turns(&[940_000]);
    assert_contains_all(&home.run_post_tool_use_hook(&mut session), &["add what has happened since"]);
    let second_restore = home.run_compaction_hooks(&mut session);
    assert_contains_all(&second_restore, &["the second", first_path_text]);
    assert_contains_none(&second_restore, &["41.7"]);
    assert!(home.run_cli_ok(&["handoff", &session.id]).starts_with("the second\n\n## Current state\n"));
    assert!(first_path.exists());
}

#[test]
fn request_past_the_reminder_threshold_is_repeated_only_after_a_rewind() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.set_record_age(9 * DAY).add_turns(&[40_000]);
    let rewind_target = session.head_uuid.clone();

    let first_context = home.run_post_tool_use_hook(session.add_turns(&[950_000]));
    let second_context = home.run_post_tool_use_hook(session.add_turns(&[951_000]));
    session.head_uuid = rewind_target;
    let context_after_rewind = home.run_post_tool_use_hook(session.add_turns(&[41_000, 901_000]));

    assert_ne!(first_context, "");
    assert_eq!(second_context, "");
    assert_ne!(context_after_rewind, "");
}

#[test]
fn request_is_suppressed_until_the_compaction_boundary_is_written() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[968_000]);
    home.run_compaction_hooks(&mut session);

    let context_before_boundary = home.run_post_tool_use_hook(&mut session);
    let status_line = home.run_cli_with_stdin(&["statusline"], &session.build_hook_input(json!({}))).expect_success();
    session.add_auto_compaction(968_000).add_turns(&[901_000]);
    let context_after_boundary = home.run_post_tool_use_hook(&mut session);

    assert_eq!(context_before_boundary, "");
    assert_eq!(status_line, "compacted / 967k\n");
    assert_ne!(context_after_boundary, "");
}

#[test]
fn parallel_tool_calls_produce_one_request() {
    let home = TestHome::new();
    let input = home.create_session().add_turns(&[901_000]).build_hook_input(json!({"hook_event_name": "PostToolUse"}));

    let response_count = count_concurrent_responses(&home, &input, 6);

    assert_eq!(response_count, 1);
}

#[test]
fn duplicate_hook_entries_produce_one_response_per_event() {
    let home = TestHome::new();
    let mut session = home.create_session();
    for cycle in 0..2 {
        session.add_turns(&[905_000]);
        for event in ["PostToolUse", "PreCompact", "SessionStart"] {
            let input = session.build_hook_input(json!({"hook_event_name": event, "source": "compact"}));

            let response_count = count_concurrent_responses(&home, &input, 2);

            assert_eq!(response_count, 1, "{event} in cycle {cycle}");
        }
        session.add_auto_compaction(967_000).add_turns(&[90_000]);
    }
}

#[test]
fn sub_agent_events_and_stop_event_produce_no_request() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[905_000]);
    let sub_agent_fields = json!({"agent_id": "a1", "source": "compact"});
    let cases = [("PostToolUse", sub_agent_fields.clone()), ("SessionStart", sub_agent_fields), ("Stop", json!({}))];

    for (event, fields) in cases {
        let stdout = home.run_hook(&mut session, event, fields);

        assert_eq!(stdout, "", "{event}");
    }
}

#[test]
fn batch_session_gets_a_request_only_if_configured() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.set_common_field("entrypoint", "sdk-cli").add_turns(&[905_000]);

    let default_context = home.run_post_tool_use_hook(&mut session);
    let pre_compact_output = home.run_hook(&mut session, "PreCompact", json!({}));
    home.write_config("[handoff]\nbatch = true");
    let configured_context = home.run_post_tool_use_hook(&mut session);

    assert_eq!(default_context, "");
    assert_eq!(pre_compact_output, "");
    assert_ne!(configured_context, "");
}

#[test]
fn sdk_session_gets_a_request_only_if_it_is_interactive() {
    let home = TestHome::new();
    let cases = [("sdk-ts", 60_000, "interactive"), ("sdk-ts", 50, "batch"), ("sdk-cli", 60_000, "batch")];
    for (entrypoint, prompt_delay_ms, expected_mode) in cases {
        let mut session = home.create_session();
        session
            .set_common_field("entrypoint", entrypoint)
            .add_turns(&[500_000])
            .advance_clock(prompt_delay_ms)
            .add_turns(&[905_000]);

        let request = home.run_post_tool_use_hook(&mut session);

        assert_eq!(request.is_empty(), expected_mode == "batch");
        home.assert_status(&mut session, json!({"mode": expected_mode}));

        session.add_command("./bench", "p99 latency 41.7 ms");
        let restored = home.compact_and_restore(&mut session, "A summary.");

        assert_eq!(restored.contains("41.7"), entrypoint == "sdk-ts");
    }
}

#[test]
fn only_edits_of_the_current_handoff_file_are_auto_approved() {
    let home = TestHome::new();
    let mut session = home.create_session();
    let handoff_path = home.get_handoff_path(session.add_turns(&[905_000]));
    let other_session_path = home.get_handoff_path(home.create_session().add_turns(&[905_000]));
    let rejected_paths = [
        other_session_path,
        handoff_path.join("../../../x"),
        handoff_path.with_extension("md.sh"),
        handoff_path.with_extension("extracted.md"),
    ];

    assert!(is_auto_approved(&home, &mut session, "Write", &handoff_path));
    assert!(is_auto_approved(&home, &mut session, "Edit", &handoff_path));
    assert!(!is_auto_approved(&home, &mut session, "Bash", &handoff_path));
    for path in rejected_paths {
        assert!(!is_auto_approved(&home, &mut session, "Write", &path), "{path:?}");
    }
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(home.root_directory.join(".profile"), &handoff_path).unwrap();
        assert!(!is_auto_approved(&home, &mut session, "Write", &handoff_path));
    }
}

#[test]
fn shared_document_has_a_separate_section_for_each_session() {
    let home = TestHome::new();
    home.write_config("[handoff]\ndocument = 'HANDOFF.md'");
    let document_path = home.project_directory.join("HANDOFF.md");
    let mut session = home.create_session();
    let mut other_session = home.create_session();
    let heading = format!("## Handoff {}", &session.id[..8]);
    let other_heading = format!("## Handoff {}", &other_session.id[..8]);
    session.add_turns(&[905_000]);

    // Edits are auto-approved only after the request.
    assert!(!is_auto_approved(&home, &mut session, "Edit", &document_path));
    let request = home.run_post_tool_use_hook(&mut session);
    assert_contains_all(&request, &[document_path.to_str().unwrap(), &heading]);
    assert!(is_auto_approved(&home, &mut session, "Edit", &document_path));

    // The last section with the session's heading is its handoff.
    let document = format!("# Notes\n{heading}\nstale\n{heading}\n### Values\nfresh\n");
    home.write_file(&document_path, &document);
    home.assert_status(&mut session, build_handoff_status("written"));
    home.assert_status(other_session.add_turns(&[905_000]), json!({"handoff": {"state": null}}));
    let first_restore = home.run_compaction_hooks(&mut session);
    assert_contains_all(&first_restore, &["fresh"]);
    assert_contains_none(&first_restore, &["stale"]);

    // Another session's section is not restored, even if the config has become invalid.
    home.write_file(&document_path, format!("{document}\n{other_heading}\ntheirs\n"));
    session.add_auto_compaction(967_000).add_turns(&[90_000]);
    home.assert_status(&mut session, build_handoff_status("restored"));
    home.write_config("[handoff]\ndocument = 'HANDOFF.md'\ntypo = true");
    let second_restore = home.run_compaction_hooks(&mut session);
    assert_contains_all(&second_restore, &["fresh"]);
    assert_contains_none(&second_restore, &["theirs"]);
}
