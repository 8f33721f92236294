//! Claude Code's compaction limit, resolved from the model, the settings and observed compactions.

use context_watch::util::time::{HOUR, MINUTE};
use serde_json::Value;

use crate::support::*;

/// Flushes `session`, and asserts that `status` reports a limit of `limit_tokens` from `limit_source`.
///
/// `line_tokens` is the compaction limit, and `line_source` is the origin of that limit.
#[track_caller]
pub(super) fn assert_limit(home: &TestHome, session: &mut Transcript, limit_tokens: i64, limit_source: &str) {
    home.assert_status(session, json!({"line_tokens": limit_tokens, "line_source": limit_source}));
}

fn build_env_settings(variable_name: &str, value: &str) -> Value {
    json!({"env": {variable_name: value}})
}

#[test]
fn limit_follows_the_client_settings() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[40_000]);
    let cases = [
        (json!({}), 967_000, "model"),
        (json!({"autoCompactWindow": 600_000}), 567_000, "settings"),
        (json!({"autoCompactWindow": 2_000_000}), 967_000, "model"),
        (json!({"autoCompactWindow": 50_000}), 967_000, "model"),
        (json!({"autoCompactWindow": "600000"}), 967_000, "model"),
        (
            json!({"autoCompactWindow": 300_000, "modelSettings": {"opus": {"autoCompactWindow": 600_000}}}),
            567_000,
            "settings",
        ),
        (json!({"modelSettings": {"claude-opus-5": {"autoCompactWindow": 600_000}}}), 967_000, "model"),
        (
            json!({"autoCompactWindow": 300_000, "env": {"CLAUDE_CODE_AUTO_COMPACT_WINDOW": "500000"}}),
            467_000,
            "settings",
        ),
        (build_env_settings("CLAUDE_CODE_AUTO_COMPACT_WINDOW", "500k"), 67_000, "settings"),
        (build_env_settings("CLAUDE_AUTOCOMPACT_PCT_OVERRIDE", "50"), 490_000, "settings"),
        (build_env_settings("CLAUDE_AUTOCOMPACT_PCT_OVERRIDE", "100"), 967_000, "model"),
        (build_env_settings("CLAUDE_CODE_DISABLE_1M_CONTEXT", "1"), 167_000, "settings"),
    ];

    for (settings, expected_tokens, expected_source) in cases {
        home.write_claude_settings(settings);
        assert_limit(&home, &mut session, expected_tokens, expected_source);
    }
}

#[test]
fn limit_is_the_maximum_request_size_when_auto_compaction_is_disabled() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[40_000]);

    for settings in [build_env_settings("DISABLE_AUTO_COMPACT", "1"), json!({"autoCompactEnabled": false})] {
        home.write_claude_settings(settings);
        home.assert_status(&mut session, json!({"line_tokens": 977_000, "auto_compaction": false}));
    }
}

#[test]
fn limit_precedence_is_config_then_local_then_project_then_user_settings() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[40_000]);

    home.write_claude_settings(json!({"autoCompactWindow": 300_000}));
    home.write_file("shop/.claude/settings.json", "\u{feff}{\r\n\"autoCompactWindow\": 400000}\r\n");
    assert_limit(&home, &mut session, 367_000, "settings");

    let local_settings_path = home.project_directory.join(".claude").join("settings.local.json");
    home.write_file(&local_settings_path, r#"{"autoCompactWindow": 500000}"#);
    home.assert_status(&mut session, json!({"line_tokens": 467_000, "line_file": local_settings_path}));

    home.write_file(&local_settings_path, r#"{"autoCompactWindow": "500k"}"#);
    let warnings = home.run_cli(&["status"]).stderr;
    assert_contains_all(&warnings, &["settings.local.json: Claude Code ignores autoCompactWindow \"500k\""]);

    home.write_file(&local_settings_path, "{");
    let warnings = home.run_cli(&["status"]).stderr;
    assert_contains_all(&warnings, &["cannot parse", "settings.local.json"]);

    // The `[lines]` table maps a model name to a compaction limit.
    home.write_config("[lines]\n\"Claude-Opus-5-5\" = \"800k\"");
    assert_limit(&home, &mut session, 800_000, "config");

    home.write_config("[lines]\nopus = \"700k\"");
    assert_limit(&home, &mut session, 700_000, "config");
}

#[test]
fn limit_is_discarded_when_a_second_response_exceeds_it() {
    let home = TestHome::new();
    home.write_claude_settings(json!({"autoCompactWindow": 150_000}));
    let mut session = home.create_session();

    session.set_model("claude-haiku-4-5").add_turns(&[120_000]);
    assert_limit(&home, &mut session, 117_000, "settings");

    session.add_turns(&[170_000]);
    assert_limit(&home, &mut session, 167_000, "model");

    session.add_turns(&[180_000]);
    assert_limit(&home, &mut session, 200_000, "model");

    session.add_auto_compaction(199_000).add_turns(&[30_000]);
    assert_limit(&home, &mut session, 117_000, "settings");

    session.add_turns(&[201_000, 202_000]);
    assert_limit(&home, &mut session, 967_000, "model");
}

#[test]
fn observed_limit_comes_only_from_an_early_auto_compaction_of_an_active_session() {
    let home = TestHome::new();
    let mut session = home.create_session();

    session.add_turns(&[560_000]).add_auto_compaction(564_000).add_turns(&[60_000]);
    assert_limit(&home, &mut session, 564_000, "observed");

    session.add_turns(&[570_000, 571_000]);
    assert_limit(&home, &mut session, 967_000, "model");

    let mut near_limit_session = home.create_session();
    near_limit_session.add_turns(&[930_000]).add_auto_compaction(938_000);
    assert_limit(&home, &mut near_limit_session, 967_000, "model");

    let mut idle_session = home.create_session();
    idle_session.set_record_age(HOUR).add_turns(&[300_000]).advance_clock(54 * MINUTE).add_auto_compaction(300_000);
    assert_limit(&home, &mut idle_session, 967_000, "model");
}

#[test]
fn ambiguous_context_window_is_assumed_from_the_latest_observation() {
    let home = TestHome::new();
    let create_session = |age_minutes| {
        let mut session = home.create_session();
        session.set_model("claude-opus-4-6").set_record_age(age_minutes * MINUTE);
        session
    };
    let mut ambiguous_session = create_session(9);

    let mut explicit_session = create_session(8);
    explicit_session.set_common_field("requestedModel", "claude-opus-4-6[1m]").add_turns(&[90_000]);
    assert_limit(&home, &mut explicit_session, 967_000, "model");

    create_session(7).set_common_field("requestedModel", "claude-opus-4-6[1m]").add_turns(&[300_000]).flush();
    ambiguous_session.add_turns(&[90_000]);
    assert_limit(&home, &mut ambiguous_session, 167_000, "assumed");

    create_session(6).add_turns(&[300_000]).flush();
    assert_limit(&home, &mut ambiguous_session, 967_000, "assumed");

    create_session(5).add_turns(&[160_000]).add_auto_compaction(168_000).flush();
    assert_limit(&home, &mut ambiguous_session, 167_000, "assumed");

    home.write_claude_settings(json!({"model": "opus[1m]"}));
    assert_limit(&home, &mut ambiguous_session, 967_000, "model");
}

#[test]
fn old_client_version_has_a_lower_limit() {
    let home = TestHome::new();
    let mut session = home.create_session();

    session.set_model("claude-opus-4-5").set_common_field("version", "2.1.7").add_turns(&[9_000]);

    assert_limit(&home, &mut session, 155_000, "model");
}

#[test]
fn running_client_keeps_the_lowest_configured_limit_until_it_exits() {
    let home = TestHome::new();
    let mut session = home.create_session();
    let registry_entry = json!({"pid": std::process::id(), "sessionId": session.id});
    let registry_entry_path = home.write_file("claude/sessions/1.json", registry_entry.to_string());
    home.write_claude_settings(json!({"autoCompactWindow": 300_000}));
    session.add_turns(&[40_000]);
    home.assert_status(&mut session, json!({"line_tokens": 267_000, "open": true}));

    home.write_claude_settings(json!({}));
    assert_limit(&home, &mut session, 267_000, "settings");

    std::fs::remove_file(registry_entry_path).unwrap();
    home.assert_status(&mut session, json!({"line_tokens": 967_000, "open": false}));
}
