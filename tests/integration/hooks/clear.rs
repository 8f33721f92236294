//! The `/handoff` command, and the context that is restored after `/clear`.

use crate::support::*;

/// Returns a home with `CLAUDE_PID` set. The pid links a cleared session to its successor.
fn create_home_with_client_pid() -> TestHome {
    let mut home = TestHome::new();
    home.env.insert("CLAUDE_PID", "4194001".into());
    home
}

/// Returns a session that has measured `latency_ms`, and in which the user has run `/handoff` to write `handoff`.
fn create_session_with_manual_handoff(home: &TestHome, latency_ms: &str, handoff: &str) -> Transcript {
    let mut session = home.create_session();
    session.add_turns(&[40_000]).add_command("./bench", &format!("p99 latency {latency_ms} ms"));
    home.run_post_tool_use_hook(&mut session);

    session.set_record_age(2_000);
    let request = home.run_hook_for_context(&mut session, "UserPromptSubmit", json!({"prompt": "/handoff the queue"}));
    let handoff_path = home.get_handoff_path(session.add_turns(&[41_000]));
    assert_contains_all(&request, &["The user asks for a handoff", &handoff_path.display().to_string()]);

    let write_tool_fields = json!({"tool_name": "Write", "tool_input": {"file_path": handoff_path}});
    assert_contains_all(&home.run_hook(&mut session, "PreToolUse", write_tool_fields), &["allow"]);
    home.write_file(handoff_path, handoff);
    session
}

/// Runs `/clear` in `predecessor`, and returns the successor with its restored context.
fn clear_session(home: &TestHome, predecessor: &mut Transcript) -> (Transcript, String) {
    home.run_hook(predecessor, "SessionEnd", json!({"reason": "clear"}));
    let mut successor = home.create_session();
    let restored = home.run_hook_for_context(&mut successor, "SessionStart", json!({"source": "clear"}));
    (successor, restored)
}

#[test]
fn each_client_process_restores_only_its_own_context_after_clear_and_compaction() {
    let mut home = TestHome::new();
    let mut clients = Vec::new();
    for (pid, latency_ms) in [("4194001", "41.7"), ("4194002", "88.8")] {
        home.env.insert("CLAUDE_PID", pid.into());
        let session = create_session_with_manual_handoff(&home, latency_ms, &format!("The goal of {pid}."));
        clients.push((pid, latency_ms, session));
    }
    for (pid, latency_ms, mut predecessor) in clients {
        home.env.insert("CLAUDE_PID", pid.into());

        let (mut successor, after_clear) = clear_session(&home, &mut predecessor);
        let after_first_compaction = home.compact_and_restore(successor.add_turns(&[60_000]), "A summary.");
        let after_second_compaction = home.compact_and_restore(successor.add_turns(&[60_000]), "A summary.");

        for restored in [after_clear, after_first_compaction, after_second_compaction] {
            assert_contains_all(&restored, &[&format!("The goal of {pid}."), latency_ms]);
            assert_eq!(restored.matches("The goal of").count(), 1, "{restored}");
            assert_eq!(restored.matches("p99 latency").count(), 1, "{restored}");
        }
    }
}

#[test]
fn clear_after_a_later_turn_restores_nothing_and_keeps_the_predecessor_searchable() {
    let home = create_home_with_client_pid();
    let mut predecessor = create_session_with_manual_handoff(&home, "41.7", "The goal.");
    predecessor.set_record_age(-2_000).add_turns(&[42_000]).flush();
    assert_contains_all(
        &home.run_cli(&["handoff", &predecessor.id]).stderr,
        &["ago, in cycle 0", "Work went on after it"],
    );
    assert_json_includes(
        &home.run_cli_json(&["handoff", "--list"]),
        json!({"handoffs": [{"session": predecessor.id, "cycle": 0}]}),
    );

    home.run_hook(&mut predecessor, "SessionEnd", json!({"reason": "clear"}));
    let stdout = home.run_hook(&mut home.create_session(), "SessionStart", json!({"source": "clear"}));

    assert_contains_all(&stdout, &["starting clean"]);
    assert_contains_none(&stdout, &["additionalContext"]);
    assert_contains_all(&home.run_cli_ok(&["recall", "--all", "latency"]), &["41.7"]);
}

#[test]
fn clear_after_an_edit_in_the_handoff_turn_restores_nothing() {
    let home = create_home_with_client_pid();
    let mut predecessor = create_session_with_manual_handoff(&home, "41.7", "The goal.");
    predecessor.set_record_age(-2_000).add_command("sed -i s/a/b/ cart.py", "").add_reply("It is finished.");

    home.run_hook(&mut predecessor, "SessionEnd", json!({"reason": "clear"}));
    let pages = home.run_page_hooks(&mut home.create_session(), "clear", 1..=10);

    assert!(pages.is_empty(), "{pages:?}");
}

#[test]
fn clear_restores_once_despite_a_corrupt_database_and_a_missed_session_start_hook() {
    let mut home = create_home_with_client_pid();
    let mut predecessor = create_session_with_manual_handoff(&home, "41.7", "The goal.");
    predecessor.set_record_age(-2_000).add_command("git status", "").add_reply("It is written.");
    home.allows_hook_failure = true;
    home.corrupt_database();
    home.run_hook(&mut predecessor, "SessionEnd", json!({"reason": "clear"}));
    let mut successor = home.create_session();

    let first_context = home.run_hook_for_context(&mut successor, "UserPromptSubmit", json!({}));
    let second_context = home.run_hook_for_context(&mut successor, "UserPromptSubmit", json!({}));

    assert_contains_all(&first_context, &["The goal.", "41.7"]);
    assert_eq!(second_context, "");
}

#[test]
fn status_and_show_name_the_predecessor() {
    let home = create_home_with_client_pid();
    let mut predecessor = create_session_with_manual_handoff(&home, "41.7", "The goal.");

    let (mut successor, _) = clear_session(&home, &mut predecessor);
    successor.add_turns(&[40_000]);

    home.assert_status(&mut successor, json!({"continues": predecessor.id}));
    assert_contains_all(&home.run_cli_ok(&["status"]), &["CONTINUES"]);
    assert_contains_all(
        &home.run_cli_ok(&["show", &successor.id]),
        &[&format!("It continues session {}", &predecessor.id[..8])],
    );
}

#[test]
fn recall_in_a_successor_searches_the_predecessor_only_up_to_the_clear() {
    let home = create_home_with_client_pid();
    let mut predecessor = create_session_with_manual_handoff(&home, "41.7", "The goal.");
    let (mut successor, _) = clear_session(&home, &mut predecessor);
    successor.add_turns(&[40_000]).flush();
    predecessor.set_record_age(-5_000).add_command("./later", "p99 latency 88.8 ms").flush();

    let hits = home.run_cli_ok(&["recall", "--session", &successor.id, "latency"]);

    assert_contains_all(&hits, &["41.7"]);
    assert_contains_none(&hits, &["88.8"]);
}
