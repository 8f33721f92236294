//! The current state, which precedes the condensed transcript.

use crate::support::{conversation::*, *};

fn restore_state_section(conversation: &mut Conversation) -> String {
    conversation.compact_and_restore().get_tag_content("state")
}

#[test]
fn prompt_of_an_unfinished_turn_is_quoted() {
    for target in Target::ALL {
        let mut conversation = Conversation::new(target);
        conversation.add_prompt("Drop the cache.").add_reply("It is gone.");
        conversation.add_prompt("Port the export.").add_command("make", "built");

        let state = restore_state_section(&mut conversation);

        assert_in_order(&state, &["in mid-turn", "Port the export."]);
        assert_contains_none(&state, &["Drop the cache."]);
    }
}

#[test]
fn prompt_of_a_finished_turn_is_not_quoted() {
    for target in Target::ALL {
        let mut conversation = Conversation::new(target);
        conversation.add_prompt("Port the export.").add_command("make", "built").add_reply("It is ported.");

        let state = restore_state_section(&mut conversation);

        assert_contains_all(&state, &["had ended its turn"]);
        assert_contains_none(&state, &["mid-turn", "Port the export."]);
    }
}

#[test]
fn turn_stays_unfinished_after_a_synthetic_response() {
    let mut conversation = Conversation::new(Target::Claude);
    conversation.add_prompt("Port the export.").get_transcript().add_assistant_message(json!({"model": "<synthetic>"}));

    let state = restore_state_section(&mut conversation);

    assert_in_order(&state, &["in mid-turn", "Port the export."]);
}

#[test]
fn interruption_is_reported() {
    for target in Target::MAIN_AGENTS {
        let mut conversation = Conversation::new(target);
        conversation.add_prompt("Port the export.").add_command("make", "built").add_interruption();

        let state = restore_state_section(&mut conversation);

        assert_contains_all(&state, &["The user interrupted the agent"]);
        assert_contains_none(&state, &["mid-turn"]);
    }
}

#[test]
fn latest_goal_stays_active_across_compactions() {
    for target in Target::MAIN_AGENTS {
        let mut conversation = Conversation::new(target);
        conversation.set_goal(Some("Halve p50")).set_goal(Some("Halve p99")).add_reply("Started.").add_compaction();
        conversation.add_prompt("Add the index.").add_reply("It exists.");

        let state = restore_state_section(&mut conversation);

        assert_contains_all(&state, &["Active goal: Halve p99"]);
        assert_contains_none(&state, &["p50"]);
    }
}

#[test]
fn cleared_goal_is_in_the_transcript_and_not_in_the_state() {
    for target in Target::MAIN_AGENTS {
        let mut conversation = Conversation::new(target);
        conversation.set_goal(Some("Halve p99")).add_reply("Started.").set_goal(None);

        let restored = conversation.compact_and_restore();

        assert_eq!(restored.list_user_entries(), ["user set the goal: Halve p99", "user cleared the goal"]);
        assert_contains_none(&restored.get_tag_content("state"), &["Halve p99"]);
    }
}

#[test]
fn only_open_tasks_of_the_latest_list_are_listed() {
    for target in Target::ALL {
        let mut conversation = Conversation::new(target);
        conversation.add_prompt("Ship it.").add_task_list(&[("Design", "pending")]);
        conversation.add_task_list(&[("Build", "completed"), ("Test", "in_progress"), ("Deploy", "pending")]);

        let state = restore_state_section(&mut conversation);

        assert_in_order(&state, &["- Test (in_progress)", "- Deploy (pending)"]);
        assert_contains_none(&state, &["Design", "Build"]);
    }
}

#[test]
fn files_edited_in_the_restored_cycle_are_listed_latest_first() {
    for target in Target::MAIN_AGENTS {
        let mut conversation = Conversation::new(target);
        conversation.add_prompt("Start.").add_edit("old.rs").add_reply("Started.").add_compaction();
        conversation
            .add_prompt("Fix it.")
            .add_edit("cart.rs")
            .add_edit("tax.rs")
            .add_edit("cart.rs")
            .add_reply("Fixed.");

        let state = restore_state_section(&mut conversation);

        assert_contains_all(&state, &["latest first: cart.rs, tax.rs\n"]);
    }
}

#[test]
fn working_directory_and_branch_are_named() {
    for target in Target::ALL {
        let mut conversation = Conversation::new(target);
        conversation.add_prompt("Start.").add_reply("Started.");

        let state = restore_state_section(&mut conversation);

        assert_contains_all(&state, &[&format!("{}, on branch main", conversation.home.project_directory.display())]);
    }
}

#[test]
fn changed_working_directory_and_branch_replace_the_earlier_ones() {
    let mut conversation = Conversation::new(Target::Claude);
    conversation
        .add_prompt("Start.")
        .get_transcript()
        .set_common_field("cwd", "/srv/worktree")
        .set_common_field("gitBranch", "fix-tax");
    conversation.add_reply("Started.");

    let state = restore_state_section(&mut conversation);

    assert_contains_all(&state, &["/srv/worktree, on branch fix-tax"]);
}

#[test]
fn paused_goal_is_not_reported_as_active() {
    let mut conversation = Conversation::new(Target::Codex);
    conversation.add_prompt("Start.").set_goal(Some("Halve p99"));
    let status_text = "<codex_internal_context source=\"user_goal\">\nUser set goal status: \"paused\".";
    let payload = json!({"type": "message", "role": "user", "content": [{"type": "input_text", "text": status_text}]});
    conversation.get_transcript().add_raw_bytes(format!("{}\n", json!({"type": "response_item", "payload": payload})));

    let state = restore_state_section(&mut conversation);

    assert_contains_all(&state, &["Goal, paused: Halve p99"]);
    assert_contains_none(&state, &["Active goal"]);
}
