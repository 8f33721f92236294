//! The `simulate` command, which replays the history with other compaction limits.

use super::report::{PRICED_MODEL_ID, create_session, write_long_sessions};
use crate::support::*;

/// The number of sessions from `write_long_sessions`.
const SESSION_COUNT: i64 = 3;
/// The tokens that each of those sessions reads before its manual compaction.
const FIRST_CYCLE_TOKENS: i64 = 12 * 100_000;

/// Returns the sum of the context sizes from `first_tokens` to `last_tokens` inclusive, in steps of 10,000.
fn sum_context_sizes(first_tokens: i64, last_tokens: i64) -> i64 {
    (first_tokens..=last_tokens).step_by(10_000).sum()
}

/// Returns a home with the long sessions and a compaction limit of 650,000 tokens.
fn create_home_with_lowered_limit() -> TestHome {
    let home = TestHome::new();
    write_long_sessions(&home);
    home.write_claude_settings(json!({"autoCompactWindow": 683_000}));
    home
}

/// Asserts that the settings from `create_home_with_lowered_limit` have not been modified.
#[track_caller]
fn assert_settings_unchanged(home: &TestHome) {
    assert_eq!(home.read_file("claude/settings.json"), r#"{"autoCompactWindow":683000}"#);
}

#[test]
fn allows_one_compaction_per_day_when_the_current_limit_causes_none() {
    let home = TestHome::new();
    write_long_sessions(&home);

    let simulation = home.run_cli_json(&["simulate"]);

    // `most_per_day` is the maximum number of compactions per day.
    assert_json_includes(&simulation, json!({"most_per_day": 1, "recommendation": null}));
}

#[test]
fn recommends_the_lowest_limit_that_meets_the_constraints() {
    let home = create_home_with_lowered_limit();

    let simulation = home.run_cli_json(&["simulate", "--max-per-day", "6"]);
    let text = home.run_cli_ok(&["simulate", "--max-per-day", "6"]);

    let current_tokens = SESSION_COUNT
        * (FIRST_CYCLE_TOKENS + sum_context_sizes(150_000, 650_000) + sum_context_sizes(140_000, 190_000));
    // At a limit of 400k, a session compacts twice. Each summary request reads 400k tokens.
    // The context then holds 100k (`landing_tokens`) plus 40k (`rereading_tokens`).
    let recommended_tokens = SESSION_COUNT
        * (FIRST_CYCLE_TOKENS
            + sum_context_sizes(150_000, 400_000)
            + sum_context_sizes(140_000, 400_000)
            + sum_context_sizes(140_000, 180_000));
    let saved_read_dollars = (current_tokens - recommended_tokens) as f64 * 0.5 / 1e6;
    // Each of three additional compactions writes 140k tokens at $10 per million, instead of reading them at $0.50.
    let added_write_dollars = 3.0 * 140_000.0 * 9.5 / 1e6;
    // In `line_tokens`, `lines` and `--lines`, "line" means a compaction limit.
    let expected_recommendation = json!({
        "line_tokens": 400_000, "tokens_read": recommended_tokens, "compactions": 6, "per_day": 6,
        "added_wait_seconds_per_day": 180, "saved_dollars": saved_read_dollars - added_write_dollars,
        "change": recommended_tokens as f64 / current_tokens as f64 - 1.0, "auto_compact_window": 433_000,
    });
    // `landing_tokens` is the context size after a compaction. `today` is the outcome at the current limit.
    let expected = json!({
        "sessions": 3, "landing_tokens": 100_000, "rereading_tokens": 240_000 - 20 * 10_000, "active_days": 1,
        "today": {"line_tokens": 650_000, "tokens_read": current_tokens}, "recommendation": expected_recommendation,
        "sensitivity": [{"rereading_tokens": 0}, {"rereading_tokens": 80_000}],
    });
    assert_json_includes(&simulation, expected);
    assert_contains_all(&text, &["\"modelSettings\"", "\"claude-opus-4-8\": {\"autoCompactWindow\": 433000}"]);
    assert_contains_all(&text, &["dropped 69%", "400k (recommended)"]);
    assert_settings_unchanged(&home);
}

#[test]
fn reports_that_no_limit_reaches_the_minimum_saving() {
    let home = create_home_with_lowered_limit();

    let text = home.run_cli_ok(&["simulate", "--min-saving", "90%"]);

    assert_contains_all(&text, &["No limit reads at least 90% fewer"]);
    assert_settings_unchanged(&home);
}

#[test]
fn limit_list_accepts_thousands_separators() {
    let home = create_home_with_lowered_limit();

    let simulation = home.run_cli_json(&["simulate", "--lines", "300,000,400,000,0.5M,1,000,000"]);

    let expected_limits =
        [300_000, 400_000, 500_000, 1_000_000].map(|limit_tokens| json!({"line_tokens": limit_tokens}));
    assert_json_includes(&simulation["lines"], json!(expected_limits));
    assert_settings_unchanged(&home);
}

#[test]
fn marks_out_of_range_limits_as_impossible() {
    let home = create_home_with_lowered_limit();

    let simulation = home.run_cli_json(&["simulate", "--lines", "60k,2M"]);

    assert_json_includes(
        &simulation,
        json!({"lines": [{"possible": false}, {"possible": false}], "recommendation": null}),
    );
    assert_settings_unchanged(&home);
}

#[test]
fn fresh_session_mode_includes_the_handoff_and_startup_tokens() {
    let home = create_home_with_lowered_limit();

    let simulation = home.run_cli_json(&["simulate", "--fresh-session", "--lines", "600k"]);

    // Each session is replaced once, and its successor continues from 100k tokens.
    let handoff_request_input_tokens = 3 * 600_000;
    let startup_tokens = 12 * 100_000;
    let predecessor_tokens = FIRST_CYCLE_TOKENS + sum_context_sizes(150_000, 590_000) + handoff_request_input_tokens;
    let successor_tokens = startup_tokens + sum_context_sizes(100_000, 200_000);
    let expected_tokens = SESSION_COUNT * (predecessor_tokens + successor_tokens);
    assert_json_includes(&simulation["lines"], json!([{"tokens_read": expected_tokens, "compactions": 3}]));
    assert_settings_unchanged(&home);
}

#[test]
fn recommended_setting_excludes_a_model_also_used_with_a_larger_window() {
    let home = TestHome::new();
    let context_sizes: Vec<i64> = (0..600).map(|index| 20_000 + index * 230).collect();
    for model in ["claude-opus-4-6", "claude-sonnet-4-5", "claude-sonnet-4-5"] {
        home.create_session()
            .set_model(model)
            .add_turns(&context_sizes)
            .add_auto_compaction(167_000)
            .add_turns(&context_sizes)
            .flush();
    }
    home.create_session().set_model("claude-opus-4-6").add_turns(&[300_000, 301_000]).flush();

    let simulation = home.run_cli_json(&["simulate"]);

    let recommendation = &simulation["recommendation"];
    // `spared_models` lists the models that the recommended setting omits.
    assert_eq!(recommendation["spared_models"], json!(["claude-opus-4-6"]));
    let setting = recommendation["setting"]["text"].as_str().unwrap();
    assert_contains_all(setting, &["claude-sonnet-4-5"]);
    assert_contains_none(setting, &["opus"]);
}

#[test]
fn baseline_limit_does_not_depend_on_an_old_client_version() {
    // Old clients compacted 45k tokens below the window. The current client's lower default is only an assumption,
    // so the baseline does not use that either.
    for (model, version, expected_limit) in
        [("claude-sonnet-4-6", "2.1.10", 167_000), (PRICED_MODEL_ID, "2.1.300", 967_000)]
    {
        let home = TestHome::new();
        for _ in 0..3 {
            let mut session = create_session(&home);
            session.set_model(model).set_common_field("version", version).add_turns(&[60_000; 30]);
            session.add_compaction(json!({"trigger": "manual"})).add_turns(&[30_000]).flush();
        }

        let simulation = home.run_cli_json(&["simulate"]);

        assert_json_includes(&simulation, json!({"today": {"line_tokens": expected_limit}}));
    }
}
