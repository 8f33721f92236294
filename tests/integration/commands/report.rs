//! The statistics of `report`, on histories that are small enough to calculate manually.

use std::fs;

use context_watch::util::time::{DAY, HOUR, MINUTE, Time};

use crate::support::{
    transcript::{build_usage, merge_objects},
    *,
};

/// Per million tokens, this model costs $5 for input, $10 for a one-hour cache write, $0.50 for a cache read and $25
/// for output. Relative to input, a write therefore costs 2 and a read 0.1.
pub(super) const PRICED_MODEL_ID: &str = "claude-opus-4-8";

/// Returns an empty session of `MODEL` that started a day ago.
pub(super) fn create_session(home: &TestHome) -> Transcript {
    let mut session = home.create_session();
    session.set_model(PRICED_MODEL_ID).set_record_age(DAY);
    session
}

/// Writes three sessions that compact manually to 100k tokens, grow by 50k once, and then grow by 10k per response.
pub(super) fn write_long_sessions(home: &TestHome) {
    let context_sizes: Vec<i64> = (0..56).map(|index| 150_000 + index * 10_000).collect();
    for _ in 0..3 {
        let mut session = create_session(home);
        session.add_turns(&[100_000; 12]);
        session.add_compaction(json!({"trigger": "manual", "preTokens": 100_000, "durationMs": 60_000}));
        session.add_turns(&[100_000]).add_turns(&context_sizes).flush();
    }
}

/// Appends a prompt and a response with the given prompt cache usage.
fn add_cached_turn(session: &mut Transcript, cache_read_tokens: i64, cache_write_tokens: i64) {
    // Every test response also has two uncached input tokens.
    let context_tokens = cache_read_tokens + cache_write_tokens + 2;
    session
        .add_user_message("Go on.")
        .add_assistant_message(json!({"usage": build_usage(context_tokens, cache_write_tokens)}));
}

/// Returns the output of `report`, as text and as JSON, and of both `simulate` modes.
fn run_history_commands(home: &TestHome) -> [String; 4] {
    [&["report"][..], &["report", "--json"], &["simulate"], &["simulate", "--fresh-session"]]
        .map(|arguments| home.run_cli_ok(arguments))
}

#[test]
fn computes_compaction_cost_and_break_even_turns() {
    let home = TestHome::new();
    for (duration_ms, later_turn_count) in [(100_000, 4), (150_000, 11), (200_000, 30)] {
        let mut session = create_session(&home);
        add_cached_turn(&mut session, 160_000, 2_000);
        let metadata =
            json!({"trigger": "auto", "preTokens": 170_000, "postTokens": 14_000, "durationMs": duration_ms});
        session.add_compaction(metadata);
        add_cached_turn(&mut session, 20_000, 40_000);
        for _ in 1..later_turn_count {
            add_cached_turn(&mut session, 60_000, 2_000);
        }
        session.flush();
        let mut uncompacted_session = create_session(&home);
        add_cached_turn(&mut uncompacted_session, 30_000, 2_000);
        uncompacted_session.flush();
    }

    let report = home.run_cli_json(&["report"]);
    // `one_off_cost` is the cost of refilling the cache. In `curve`, `stayed` is the cumulative cost without the
    // compaction. `crossing_turn` is the first turn at which `compacted` is at most `stayed`. `paid_share` is the share
    // of compactions that reached break-even.
    let expected = json!({
        "count": 3, "sessions": 3, "auto_share": 1, "median_before_tokens": 170_000, "median_summary_tokens": 14_000,
        "median_wait_seconds": 150, "p90_wait_seconds": 190, "max_wait_seconds": 200, "total_wait_seconds": 450,
        "rewrite_ratio": 40_000 / 2_000, "median_read_after": {"1": 20_000, "3": 60_000, "5": null},
        "one_off_cost": 40_000 * 2, "saving_per_turn": (160_000 - 60_000) / 10, "break_even_turns": 80_000 / 10_000,
        "median_one_off_dollars": 0.4,
        // Only the first four turns have three samples. A turn costs 16,000 + 4,000 without the compaction. With the
        // compaction, each turn after the first costs 10,000.
        "curve": [
            {"compacted": 82_000, "stayed": 20_000}, {"compacted": 92_000}, {},
            {"compacted": 112_000, "stayed": 80_000},
        ],
        "crossing_turn": null, "paid_share": 2.0 / 3.0, "median_turns_after_last": 11,
        "ended_within": {"5": 1.0 / 3.0, "12": 2.0 / 3.0}, "median_turns_to_next": null, "max_per_session": 1,
    });
    assert_json_includes(&report["compactions"], expected);

    // At a relative read price of 0.5, a turn costs 84,000 without the compaction. With the compaction, the total is
    // higher after one turn (90,000) and lower after two (124,000).
    home.write_config(&format!("[models.{PRICED_MODEL_ID}]\nread = 2.5"));
    let report = home.run_cli_json(&["report"]);
    assert_json_includes(&report["compactions"], json!({"break_even_turns": 1.6, "crossing_turn": 2}));
}

#[test]
fn reports_batch_and_interactive_sessions_separately() {
    let home = TestHome::new();
    for turn_count in [2, 12, 14, 16] {
        let mut session = create_session(&home);
        session.set_common_field("entrypoint", "sdk-py").add_turns(&vec![100_000; turn_count]);
        if turn_count > 10 {
            let dropped_tokens = turn_count * 1_000;
            session.add_compaction(
                json!({"trigger": "auto", "preTokens": 110_000, "cumulativeDroppedTokens": dropped_tokens}),
            );
        }
        session.flush();
    }
    create_session(&home).add_turns(&[40_000]).flush();

    let report = home.run_cli_json(&["report"]);

    let expected_modes = json!({
        "batch": {
            "sessions": 4, "compacted": 3, "compacted_share": 0.75, "median_turns": 13,
            "median_first_compaction_turn": 14, "median_first_before_tokens": 110_000, "median_dropped_tokens": 14_000,
        },
        "interactive": {"sessions": 1, "median_turns": null},
        "batch_by_length": [
            {"sessions": 1, "compacted_share": null}, {"sessions": 3, "compacted_share": 1}, {}, {}, {},
        ],
    });
    assert_json_includes(&report["modes"], expected_modes);
    assert_contains_all(report["findings"][0]["finding"].as_str().unwrap(), &["3 of 4 batch runs"]);
}

#[test]
fn groups_cache_rebuilds_by_cause_with_their_cost() {
    let home = TestHome::new();
    let mut session = create_session(&home);
    add_cached_turn(&mut session, 0, 99_998);
    add_cached_turn(session.advance_clock(59 * MINUTE), 100_000, 300_000);
    add_cached_turn(session.advance_clock(2 * HOUR), 0, 400_000);
    add_cached_turn(session.set_common_field("effort", "high"), 0, 400_000);
    add_cached_turn(session.set_common_field("version", "2.1.329"), 0, 400_000);
    add_cached_turn(&mut session, 0, 400_000);
    add_cached_turn(session.add_auto_compaction(400_000), 0, 300_000);
    add_cached_turn(session.set_model("glm-4.6"), 0, 300_000);
    session.flush();

    let report = home.run_cli_json(&["report", "cache"]);

    // Each rebuild writes 400,000 tokens at $10 per million, instead of reading them at $0.50.
    let build_priced_cause = |cause: &str| json!({"cause": cause, "count": 1, "tokens": 400_000, "extra_dollars": 3.8});
    let expected_causes = [
        build_priced_cause("pause"),
        json!({"cause": "model", "extra_dollars": null, "unpriced": 1}),
        build_priced_cause("effort_or_speed"),
        build_priced_cause("client_version"),
        build_priced_cause("other"),
    ];
    assert_json_includes(&report, json!({"cache": {"rebuilds": 5, "extra_dollars": 15.2, "causes": expected_causes}}));
}

#[test]
fn classifies_a_cache_rebuild_without_idle_time_from_diagnostics_and_records() {
    let home = TestHome::new();
    let mut session = create_session(&home);
    let tool_use = json!([{"type": "tool_use", "name": "Bash"}]);
    let build_cache_miss = |context_tokens: i64| json!({"usage": build_usage(context_tokens, context_tokens - 15_000), "content": tool_use});
    session.add_turns(&[100_000]);
    for context_tokens in [101_000, 102_000, 80_000] {
        session.add_assistant_message(build_cache_miss(context_tokens));
    }
    let diagnostics = json!({"diagnostics": {"cache_miss_reason": {"type": "tools_changed"}}});
    session.add_assistant_message(merge_objects(build_cache_miss(81_000), diagnostics)).flush();

    let report = home.run_cli_json(&["report"]);

    let expected_causes =
        ["tools", "earlier_messages", "new_prompt", "other"].map(|cause| json!({"cause": cause, "count": 1}));
    assert_json_includes(&report["cache"]["causes"], json!(expected_causes));
}

#[test]
fn speed_is_output_tokens_divided_by_the_time_since_the_previous_record() {
    const RESPONSE_DURATION_MS: i64 = 4_000;
    // Each record advances the session's clock by this much.
    const RECORD_INTERVAL_MS: i64 = 10;
    let home = TestHome::new();
    let mut session = create_session(&home);
    for (index, latency_ms) in [1_000, 2_000, 3_000].into_iter().enumerate() {
        let message = json!({"id": index.to_string(), "usage": build_usage(60_000, 0)});
        session.add_user_message("Go on.");
        session.advance_clock(latency_ms - RECORD_INTERVAL_MS).add_assistant_message(message.clone());
        session.advance_clock(RESPONSE_DURATION_MS - latency_ms - RECORD_INTERVAL_MS).add_assistant_message(message);
    }
    session.flush();

    let report = home.run_cli_json(&["report"]);

    let expected_bucket =
        json!({"from_tokens": 50_000, "responses": 3, "median_tokens_per_second": 400 / 4, "median_wait_seconds": 2});
    assert_json_includes(&report["speed"], json!([expected_bucket]));
}

#[test]
fn initial_context_is_the_median_first_response_excluding_fork_copies() {
    let home = TestHome::new();
    for initial_tokens in [30_000, 50_100, 60_000] {
        let mut parent = create_session(&home);
        parent.set_model("claude-haiku-4-5").add_turns(&[initial_tokens, 150_000]).add_auto_compaction(168_000).flush();
        home.create_session().copy_records_from(&parent, json!({"forkedFrom": {"sessionId": parent.id}})).flush();
    }

    let report = home.run_cli_json(&["report"]);
    let findings = home.run_cli_ok(&["report", "findings"]);

    // `floor` is the initial context size, `share_of_line` is its ratio to the compaction limit, and `fired` lists the
    // context sizes at which automatic compactions were triggered.
    let expected = json!({
        "scope": {"responses": 6},
        "compactions": {"count": 3},
        "floor": [{"sessions": 3, "floor_tokens": 50_100, "share_of_line": 50_100.0 / 167_000.0}],
        "fired": {
            "groups": [{"model": "claude-haiku-4-5", "version": "2.1.328", "count": 3, "median_tokens": 168_000}],
        },
    });
    assert_json_includes(&report, expected);
    assert_contains_all(&findings, &["holds 50k tokens", "That is 30% of"]);
}

#[test]
fn alert_backtest_counts_timely_warnings_and_suggests_a_threshold() {
    let home = TestHome::new();
    let cycles: [&[i64]; 4] = [
        &[899_000, 900_000, 910_000, 920_000, 930_000],
        &[700_000, 800_000, 850_000, 901_000, 960_000],
        &[500_000, 870_000, 880_000, 890_000, 899_000],
        &[960_000],
    ];
    for context_sizes in cycles {
        create_session(&home).add_turns(context_sizes).add_auto_compaction(967_000).flush();
    }
    create_session(&home).add_turns(&[300_000]).advance_clock(54 * MINUTE).add_auto_compaction(300_000).flush();

    let report = home.run_cli_json(&["report"]);
    // The second cycle had three responses left at 800,000 tokens, which is 82.7% of the limit.
    // `catch_all_tokens` is the highest threshold that covers every missed compaction, except the `uncatchable` ones,
    // which came too early in their cycle. The report stores the backtest under `record`.
    let expected_backtest = json!({
        "auto_compactions": 4, "warned": 1, "warned_share": 0.25, "catch_all_tokens": 800_000, "catch_all_percent": 82,
        "uncatchable": 1,
    });
    assert_json_includes(&report, json!({"record": expected_backtest, "fired": {"idle": 1}}));

    home.write_config("[alerts.write-handoff]\nat = '82%'");
    let report = home.run_cli_json(&["report"]);
    assert_json_includes(&report["record"], json!({"warned": 3, "catch_all_tokens": null}));
}

#[test]
fn filters_responses_by_time_project_model_and_mode() {
    let home = TestHome::new();
    create_session(&home)
        .set_record_age(9 * DAY)
        .add_turns(&[40_000])
        .set_record_age(0)
        .add_turns(&[41_000, 42_000])
        .flush();
    let mut blog_session = Transcript::new(&home.claude_directory, &home.root_directory.join("blog"));
    blog_session
        .set_model("claude-haiku-4-5")
        .set_common_field("entrypoint", "sdk-cli")
        .add_turns(&[40_000; 4])
        .flush();
    let current_date = Time::now().to_string()[..10].to_owned();
    for (flag, value, expected_count) in [
        ("--since", "7d", 6),
        ("--until", "7d", 1),
        ("--until", &current_date, 7),
        ("--project", "blog", 4),
        ("--model", "opus", 3),
        ("--mode", "batch", 4),
    ] {
        let report = home.run_cli_json(&["report", flag, value]);

        assert_eq!(report["scope"]["responses"], expected_count, "{flag} {value}");
    }
}

#[test]
fn small_sample_has_counts_but_no_medians() {
    let home = TestHome::new();
    let [empty_report, ..] = run_history_commands(&home);
    assert_contains_all(&empty_report, &["0 sessions"]);

    create_session(&home).add_turns(&[40_000]).add_auto_compaction(41_000).flush();
    let [report_text, ..] = run_history_commands(&home);

    assert_contains_none(&report_text, &["Too little data"]);
    assert_contains_all(&home.run_cli_ok(&["report", "compactions"]), &["Too little data: 1 compaction,"]);
    assert_json_includes(
        &home.run_cli_json(&["report"])["compactions"],
        json!({"count": 1, "median_before_tokens": null}),
    );
}

#[test]
fn output_is_unchanged_after_transcripts_are_deleted() {
    let home = TestHome::new();
    create_session(&home).add_turns(&[40_000]).add_auto_compaction(41_000).flush();
    write_long_sessions(&home);
    home.create_session().add_random_records(&mut fastrand::Rng::with_seed(1), 400).flush();
    let original_outputs = run_history_commands(&home);
    for output in &original_outputs {
        assert_contains_none(output, &["NaN", "inf"]);
    }

    fs::remove_dir_all(&home.claude_directory).unwrap();

    assert_eq!(run_history_commands(&home), original_outputs);
}
