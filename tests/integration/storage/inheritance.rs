//! A successor or a fork inherits its parent's handoff and transcript as of the branch point, and nothing later.

use crate::support::{conversation::Target, live_session::LiveSession, *};

/// Pairs of client and `has_parent_id`: Claude Code with and without `forkedFrom`, and Codex.
pub const FORK_KINDS: [(Target, bool); 3] = [(Target::Claude, true), (Target::Claude, false), (Target::Codex, true)];

/// Returns a session with the prompt "Keep the heron table." and the handoff "heron handoff".
pub fn create_session_with_handoff(home: &TestHome, target: Target) -> LiveSession<'_> {
    let mut session = LiveSession::new(home, target);
    session.run_turn("Keep the heron table.");
    session.write_handoff("heron handoff");
    session
}

#[test]
fn successor_excludes_the_later_handoff_and_prompts_of_a_resumed_predecessor() {
    let home = TestHome::new();
    let mut predecessor = create_session_with_handoff(&home, Target::Claude);
    let (mut successor, _) = predecessor.clear();
    successor.run_turn("Add the stork index.");
    predecessor.resume();
    predecessor.run_turn("Drop the payroll tables.");
    predecessor.write_handoff("payroll handoff");

    let restored = successor.compact();

    assert_contains_all(&restored, &["heron handoff", "Keep the heron table.", "Add the stork index."]);
    assert_contains_none(&restored, &["payroll"]);
    assert_eq!(home.read_file(successor.get_state_directory().join("inherited.md")), "heron handoff");
}

#[test]
fn fork_excludes_the_later_handoff_and_prompts_of_its_parent() {
    for (target, has_parent_id) in FORK_KINDS {
        let home = TestHome::new();
        let mut parent = create_session_with_handoff(&home, target);
        let mut fork = parent.fork(has_parent_id);
        fork.run_turn("Add the stork index.");
        parent.run_turn("Drop the payroll tables.");
        parent.write_handoff("payroll handoff");

        let restored = fork.compact();

        assert_contains_all(&restored, &["heron handoff", "Keep the heron table.", "Add the stork index."]);
        assert_contains_none(&restored, &["payroll"]);
    }
}

#[test]
fn fork_without_an_early_hook_call_excludes_the_later_handoff_of_its_parent() {
    for (target, has_parent_id) in FORK_KINDS {
        let home = TestHome::new();
        let mut parent = create_session_with_handoff(&home, target);
        let mut fork = parent.fork(has_parent_id);
        fork.write_turn("Add the stork index.");
        parent.run_turn("Drop the payroll tables.");
        parent.write_handoff("payroll handoff");

        let restored = fork.compact();

        assert_contains_all(&restored, &["Keep the heron table.", "Add the stork index."]);
        assert_contains_none(&restored, &["payroll"]);
    }
}

#[test]
fn fork_inherits_the_earlier_cycles_of_its_parent_once() {
    for (target, has_parent_id) in FORK_KINDS {
        let home = TestHome::new();
        let mut parent = create_session_with_handoff(&home, target);
        for prompt in ["Keep the egret table.", "Keep the otter table."] {
            parent.compact();
            parent.run_turn(prompt);
        }
        let mut fork = parent.fork(has_parent_id);
        fork.run_turn("Add the stork index.");

        let restored = fork.compact();

        let texts = ["heron handoff", "heron table", "egret table", "otter table", "stork index"];
        assert_eq!(texts.map(|text| restored.matches(text).count()), [1; 5], "{restored}");
    }
}

#[test]
fn parent_inherits_nothing_from_its_fork() {
    for (target, has_parent_id) in FORK_KINDS {
        let home = TestHome::new();
        let mut parent = create_session_with_handoff(&home, target);
        let mut fork = parent.fork(has_parent_id);
        fork.run_turn("Add the stork index.");
        fork.write_handoff("stork handoff");
        parent.run_turn("Keep the egret table.");

        let restored = parent.compact();

        assert_contains_all(&restored, &["heron handoff", "Keep the egret table."]);
        assert_contains_none(&restored, &["stork"]);
    }
}

#[test]
fn restore_after_clear_names_the_successors_copy_of_the_handoff() {
    let home = TestHome::new();
    let mut predecessor = create_session_with_handoff(&home, Target::Claude);

    let (_, restored) = predecessor.clear();

    assert_contains_all(&restored, &["inherited.md"]);
    assert_contains_none(&restored, &["cycle-0.md"]);
}

#[test]
fn write_of_the_handoff_is_omitted_and_keeps_the_preceding_reply() {
    let home = TestHome::new();
    let mut predecessor = create_session_with_handoff(&home, Target::Claude);
    let path = home.get_handoff_path(predecessor.get_transcript());
    let reply = json!({"content": [{"type": "text", "text": "Shall I drop the index?"}]});
    let write_input = json!({"file_path": path, "content": "egret handoff"});
    let transcript = predecessor.get_transcript();
    transcript
        .add_assistant_message(reply)
        .add_tool_call("Write", write_input, json!({}))
        .add_assistant_message(json!({}));
    predecessor.write_handoff("egret handoff");

    let (mut successor, first_restore) = predecessor.clear();
    successor.run_turn("Add the stork index.");

    assert_contains_all(&first_restore, &["Shall I drop the index?"]);
    assert_contains_none(&successor.compact(), &["cycle-0.md"]);
}
