//! Detecting compactions, and listing them with the `compactions` command.

use std::fs;

use context_watch::util::time::DAY;

use crate::support::{transcript::build_usage, *};

/// The context sizes in tokens before and after three real compactions.
const MEASURED_COMPACTIONS: [(i64, i64); 3] = [(976_071, 98_581), (937_609, 81_560), (965_169, 89_911)];

#[test]
fn detects_compactions_with_and_without_boundary_records() {
    for (has_boundary_records, detected_by) in [(true, "metadata"), (false, "drop")] {
        let home = TestHome::new();
        let mut session = home.create_session();

        for (before_tokens, after_tokens) in MEASURED_COMPACTIONS {
            session.add_turns(&[before_tokens]);
            if has_boundary_records {
                session.add_auto_compaction(before_tokens);
            }
            session.add_turns(&[after_tokens]);
        }

        home.assert_status(&mut session, json!({"context_tokens": 89_911, "responses": 6, "compactions": 3}));
        let expected_compactions = MEASURED_COMPACTIONS.map(|(before_tokens, after_tokens)| {
            json!({"detected_by": detected_by, "before_tokens": before_tokens, "after_tokens": after_tokens})
        });
        home.assert_compactions(json!(expected_compactions));
    }
}

#[test]
fn context_size_after_a_compaction_is_estimated_or_null_until_the_next_response() {
    let home = TestHome::new();
    let mut session = home.create_session();

    session.add_turns(&[900_000]).add_auto_compaction(901_000);
    home.assert_status(&mut session, json!({"context_tokens": 14_000, "context_is_estimate": true}));

    session.add_turns(&[800_000]).add_compaction(json!({"trigger": "manual", "preTokens": 800_500}));
    home.assert_status(&mut session, json!({"context_tokens": null, "compactions": 2}));
    home.assert_compactions(json!([{"after_tokens": 800_000}, {"after_tokens": null, "trigger": "manual"}]));
}

#[test]
fn summary_without_a_boundary_is_a_compaction_only_after_a_response() {
    let home = TestHome::new();
    let mut session = home.create_session();

    session.add_summary().add_turns(&[150_000]).add_summary().add_turns(&[90_000]);

    home.assert_status(&mut session, json!({"compactions": 1}));
    home.assert_compactions(json!([{"detected_by": "summary", "before_tokens": 150_000, "after_tokens": 90_000}]));
}

#[test]
fn rewind_is_not_a_compaction() {
    let home = TestHome::new();
    let mut session = home.create_session();
    let rewind_target = session.add_turns(&[30_000]).head_uuid.clone();
    session.add_turns(&[200_000, 400_000]);

    session.head_uuid = rewind_target;
    session.add_turns(&[31_000]);

    home.assert_status(&mut session, json!({"compactions": 0, "context_tokens": 31_000, "responses_left": null}));
}

#[test]
fn rewind_to_before_the_first_prompt_is_not_a_compaction() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[40_000, 300_000]);

    session.head_uuid = None;
    session.add_turns(&[41_000]);

    home.assert_status(&mut session, json!({"compactions": 0, "context_tokens": 41_000}));
}

#[test]
fn microcompaction_is_not_a_compaction() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[150_000]);

    session.add_record(json!({"type": "system", "subtype": "microcompact_boundary"})).add_turns(&[60_000]);

    home.assert_status(&mut session, json!({"compactions": 0, "context_tokens": 60_000}));
}

#[test]
fn context_decrease_at_a_model_change_is_not_a_compaction() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[400_000]);

    session.set_model("claude-sonnet-5").add_turns(&[90_000]);

    home.assert_status(&mut session, json!({"compactions": 0, "context_tokens": 90_000}));
}

#[test]
fn misreported_usage_is_ignored_when_detecting_compactions() {
    let home = TestHome::new();

    let mut growing_session = home.create_session();
    growing_session.add_turns(&[96_542, 757, 97_171]);
    home.assert_status(&mut growing_session, json!({"compactions": 0, "context_tokens": 97_171}));

    let mut compacted_session = home.create_session();
    compacted_session.add_turns(&[400_000, 757, 90_000]);
    home.assert_status(&mut compacted_session, json!({"compactions": 1}));
}

#[test]
fn copied_compaction_is_attributed_to_the_parent_in_either_import_order() {
    for is_fork_imported_first in [true, false] {
        let home = TestHome::new();
        let mut parent = home.create_session();
        let mut fork = home.create_session();
        parent.add_turns(&[965_000]).add_auto_compaction(967_000).add_turns(&[90_000]).flush();
        fork.copy_records_from(&parent, json!({"forkedFrom": {"sessionId": parent.id}})).add_turns(&[91_000]).flush();

        let deferred_path = if is_fork_imported_first { &parent.path } else { &fork.path };
        let temporary_path = home.root_directory.join("deferred");
        fs::rename(deferred_path, &temporary_path).unwrap();
        home.run_cli_ok(&["status"]);
        fs::rename(&temporary_path, deferred_path).unwrap();

        home.assert_compactions(json!([{"session": parent.id}]));
        home.assert_status(&mut fork, json!({"compactions": 1, "responses": 3}));
        let fork_listing = home.run_cli_json(&["compactions", "--session", &fork.id]);
        assert_json_includes(&fork_listing, json!({"compactions": [{"session": parent.id}]}));
    }
}

#[test]
fn response_preserved_across_a_boundary_in_a_fork_belongs_to_the_previous_cycle() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session
        .set_common_field("forkedFrom", json!({"sessionId": "parent"}))
        .add_turns(&[910_000])
        .advance_clock(5_000)
        .add_auto_compaction(968_000);

    // The preserved response follows the boundary in the file, but has an earlier timestamp.
    session.advance_clock(-3_000).add_assistant_message(json!({"usage": build_usage(968_000, 500)}));
    session.advance_clock(9_000).add_turns(&[40_000]);

    home.assert_status(&mut session, json!({"compactions": 1, "responses": 3, "context_tokens": 40_000}));
    home.assert_compactions(json!([{"after_tokens": 40_000}]));
}

#[test]
fn list_is_filtered_by_project_and_time() {
    let home = TestHome::new();
    let mut old_session = home.create_session();
    old_session.set_record_age(9 * DAY).add_turns(&[900_000]).add_auto_compaction(901_000).flush();
    let mut blog_session = Transcript::new(&home.claude_directory, &home.root_directory.join("blog"));
    blog_session.add_turns(&[500_000]).add_auto_compaction(501_000).flush();

    for (flag, value, expected_session) in
        [("--since", "7d", &blog_session), ("--project", "blog", &blog_session), ("--project", ".", &old_session)]
    {
        let listing = home.run_cli_json(&["compactions", flag, value]);
        assert_json_includes(&listing, json!({"compactions": [{"session": expected_session.id}]}));
    }

    let unfiltered_table = home.run_cli_ok(&["compactions"]);
    assert_contains_all(&unfiltered_table, &[&old_session.id[..8], "901,000", "150 s"]);
}

#[test]
fn invalid_since_value_is_a_usage_error() {
    let home = TestHome::new();

    let output = home.run_cli(&["compactions", "--since", "soonish"]);

    assert_eq!(output.exit_code, 2);
}
