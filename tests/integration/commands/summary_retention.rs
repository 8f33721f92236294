//! `show --lost` and `report losses`: the facts that summaries kept and dropped.

use std::fs;

use crate::support::*;

/// Returns a session with two values, one identifier, one error and one rule. Its summary keeps one value.
fn create_summarized_session(home: &TestHome) -> Transcript {
    let mut session = home.create_session();
    session.add_user_message("Speed up the checkout. Never touch the refund queue.").add_turns(&[40_000]);
    session.add_command("./bench --rps 200", "warming up\np99 latency 41.7 ms");
    session.add_failed_command("pytest", "collected\ncart_test.py:31: AssertionError: total was off\ncollected");
    session.add_command("git commit -am x", "[main 7f3a9c1] Round once");
    session.add_tool_call("Read", json!({"file_path": "/src/limits.md"}), json!({"content": "The limit is 77.7 ms."}));
    session.add_command("./bench --rps 9", "p50 latency 3.21 ms").add_reply("The p50 is 3.21 ms.");
    session.add_manual_compaction("The p50 was 3.21 ms.").flush();
    session
}

#[test]
fn show_lost_lists_the_facts_that_the_summary_dropped() {
    let home = TestHome::new();
    let session = create_summarized_session(&home);

    let text = home.run_cli_ok(&["show", &session.id, "--lost"]);
    let output = home.run_cli_json(&["show", &session.id, "--lost"]);

    assert_contains_all(&text, &["refund queue", "41.7 ms", "total was off", "7f3a9c1"]);
    assert_contains_none(&text, &["3.21", "77.7"]);
    let expected_facts = ["rule", "measured", "mistake", "identifier"].map(|kind| json!({"kind": kind}));
    assert_json_includes(&output, json!({"summaries": [{"kept": 1, "lost": expected_facts}]}));
}

#[test]
fn report_losses_counts_facts_by_kind() {
    let home = TestHome::new();
    create_summarized_session(&home);

    let output = home.run_cli_json(&["report", "losses"]);
    let text = home.run_cli_ok(&["report", "losses"]);

    let expected_kinds = [("measured", 2, 1), ("identifier", 1, 0), ("mistake", 1, 0), ("rule", 1, 0)]
        .map(|(kind, item_count, kept_count)| json!({"kind": kind, "items": item_count, "kept": kept_count}));
    assert_json_includes(&output, json!({"losses": {"compactions": 1, "kinds": expected_kinds}}));
    assert_contains_all(&text, &["by rule-based matching"]);
}

#[test]
fn report_losses_adds_a_later_compaction_to_the_cached_counts() {
    let home = TestHome::new();
    let mut session = create_summarized_session(&home);
    home.run_cli_json(&["report", "losses"]);
    session.add_command("git commit", "[main 1234abc] More").add_manual_compaction("We made 1234abc.").flush();

    let output = home.run_cli_json(&["report", "losses"]);

    assert_json_includes(&output["losses"]["kinds"][1], json!({"kind": "identifier", "items": 2, "kept": 1}));
}

#[test]
fn report_losses_omits_a_deleted_transcript() {
    let home = TestHome::new();
    let session = create_summarized_session(&home);
    home.run_cli_json(&["report", "losses"]);
    fs::remove_file(&session.path).unwrap();

    let output = home.run_cli_json(&["report", "losses"]);

    assert_json_includes(&output, json!({"losses": {"compactions": 0}}));
}

#[test]
fn rule_without_its_negation_in_the_summary_is_lost() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session
        .add_user_message("Never touch the refund queue.")
        .add_turns(&[40_000])
        .add_manual_compaction("Next: touch the refund queue.")
        .flush();

    let output = home.run_cli_json(&["show", &session.id, "--lost"]);

    assert_json_includes(&output, json!({"summaries": [{"kept": 0, "lost": [{"kind": "rule"}]}]}));
}

#[test]
fn messages_that_claude_code_preserved_are_not_counted() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_user_message("Never touch the refund queue.").add_turns(&[40_000]);
    let prompt_id = session.add_user_message("Always run the linter first.").head_uuid.clone();
    let result_id = session.add_command("./bench", "p99 latency 41.7 ms").head_uuid.clone();
    session.add_compaction(json!({"trigger": "auto", "preservedMessages": {"uuids": [prompt_id, result_id]}})).flush();

    let show_output = home.run_cli_json(&["show", &session.id, "--lost"]);
    let report = home.run_cli_json(&["report", "losses"]);

    assert_json_includes(
        &show_output,
        json!({"summaries": [{"kept": 0, "lost": [{"text": "Never touch the refund queue."}]}]}),
    );
    assert_json_includes(&report, json!({"losses": {"compactions": 1, "items": 1}}));
}

#[test]
fn prompts_in_the_replacement_history_of_codex_are_not_counted() {
    let home = TestHome::new();
    let mut rollout = home.create_rollout(false);
    let preserved_prompt = "Always run the linter first.";
    rollout.start_turn().add_prompt("Never touch the refund queue.").finish_turn(20_000);
    rollout.start_turn().add_prompt(preserved_prompt).finish_turn(240_000);
    let history = json!([{"role": "user", "content": [{"type": "input_text", "text": preserved_prompt}]}]);
    rollout
        .add_record("compacted", json!({"message": "A summary.", "replacement_history": history}))
        .transcript
        .flush();

    let show_output = home.run_cli_json(&["show", &rollout.transcript.id, "--lost"]);
    let report = home.run_cli_json(&["report", "losses"]);

    assert_json_includes(
        &show_output,
        json!({"summaries": [{"kept": 0, "lost": [{"text": "Never touch the refund queue."}]}]}),
    );
    assert_json_includes(&report, json!({"losses": {"compactions": 1, "items": 1}}));
}

#[test]
fn text_report_samples_the_summaries_and_json_report_reads_all() {
    let home = TestHome::new();
    let mut session = home.create_session();
    let padding = json!({"type": "attachment", "attachment": "x".repeat(2 << 20)});
    for cycle in 1_000..1_024 {
        for index in 0..4 {
            session.add_command(&format!("git commit file{index}"), &format!("[main {cycle}ab{index}] Add a file"));
        }
        session.add_record(padding.clone()).add_manual_compaction("Some commits were made.").flush();
    }

    let texts = [(); 3].map(|()| home.run_cli_ok(&["report"]));
    let output = home.run_cli_json(&["report"]);

    // Each run reads 16 MB of the 48 MB transcript, until at least ten summaries have been compared.
    for (text, compared_count) in texts.iter().zip([9, 18, 18]) {
        assert_contains_all(text, &[&format!("{compared_count} of your 24 compactions")]);
    }
    assert_json_includes(&output, json!({"losses": {"compactions": 24, "items": 24 * 4}}));
}

#[test]
fn sample_of_summaries_grows_until_it_contains_enough_facts() {
    let home = TestHome::new();
    let mut session = home.create_session();
    let padding = json!({"type": "attachment", "attachment": "x".repeat(1 << 20)});
    for cycle in 1_000..1_034 {
        session.add_command("git commit", &format!("[main {cycle}a6f] Add a step"));
        session.add_record(padding.clone()).add_manual_compaction("A commit was made.").flush();
    }

    let [first_text, second_text] = [(); 2].map(|()| home.run_cli_ok(&["report"]));

    // The first run compares more than ten summaries, but each has only one fact.
    assert_contains_none(&first_text, &["By our own reading"]);
    assert_contains_all(&second_text, &["Your summaries kept about 0%"]);
}
