//! The compaction limit when the client has two possible defaults, or reports the limit itself.

use context_watch::util::time::{DAY, MINUTE, Millis};
use serde_json::Value;

use super::limit::assert_limit;
use crate::support::*;
#[cfg(target_os = "linux")]
use crate::{
    alerts::summaries::{READ_HANDOFF, WRITE_HANDOFF},
    support::{desktop::Desktop, home::ChildGuard},
};

/// A Claude Code version whose default limit is either 367,000 or 967,000 tokens.
const DUAL_DEFAULT_VERSION: &str = "2.1.358";

/// Returns an empty session of `DUAL_DEFAULT_VERSION` that started `age` milliseconds ago.
fn create_session(home: &TestHome, age: Millis) -> Transcript {
    let mut session = home.create_session();
    session.set_common_field("version", DUAL_DEFAULT_VERSION).set_record_age(age);
    session
}

/// Appends the record with which Claude Code announces a larger auto-compact window.
fn add_window_increase_notice(session: &mut Transcript, new_window: &str) {
    let content = format!(
        "Raised this conversation's auto-compact window from 400k to {new_window} tokens · /context to see why"
    );
    session.add_record(
        json!({"type": "system", "subtype": "informational", "tag": "auto_compact_window", "content": content}),
    );
}

/// Sends `limit_tokens` to the hook as the plugin does, without a transcript path.
///
/// Null reports that auto-compaction is disabled.
fn report_client_limit(home: &TestHome, session: &mut Transcript, limit_tokens: Value) {
    session.flush();
    // In the event name and the field name, "line" means the compaction limit.
    let request = json!({
        "hook_event_name": "ContextWatchLine", "session_id": session.id, "model": {"id": "claude-opus-5-5"},
        "line": limit_tokens,
    });
    let response = home.run_cli_with_stdin(&["hook"], &request.to_string()).expect_success();
    assert_eq!(response, "");
}

/// Starts a mock client process whose command line ends with `arguments`.
#[cfg(target_os = "linux")]
fn spawn_mock_client(home: &TestHome, arguments: &[&str]) -> ChildGuard {
    use std::{io::Read, process::Stdio};

    let mut command = home.build_command("/bin/sh");
    command.args(["-c", "echo; read _", "claude"]).args(arguments);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    // The first byte of output shows that `exec` has finished, so `/proc` has the final command line.
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    ChildGuard(child)
}

/// Records `session` as the current session of `client` in Claude Code's process registry.
#[cfg(target_os = "linux")]
fn register_client(home: &TestHome, client: &ChildGuard, session: &Transcript) {
    let pid = client.0.id();
    home.write_file(format!("claude/sessions/{pid}.json"), json!({"pid": pid, "sessionId": session.id}).to_string());
}

#[test]
fn assumes_the_lower_default_until_a_session_in_the_last_week_exceeds_it() {
    let home = TestHome::new();
    create_session(&home, 8 * DAY).add_turns(&[400_000, 500_000]).flush();
    home.create_session().add_turns(&[400_000, 500_000]).flush();
    let mut session = create_session(&home, 9 * MINUTE);

    session.add_turns(&[40_000]);
    assert_limit(&home, &mut session, 367_000, "assumed");

    create_session(&home, 8 * MINUTE).set_model("claude-sonnet-5-5").add_turns(&[370_000, 371_000]).flush();
    assert_limit(&home, &mut session, 967_000, "assumed");

    create_session(&home, 7 * MINUTE).add_turns(&[366_000]).add_auto_compaction(368_000).flush();
    assert_limit(&home, &mut session, 367_000, "assumed");

    create_session(&home, 6 * MINUTE).add_turns(&[400_000, 420_000]).add_auto_compaction(420_100).flush();
    assert_limit(&home, &mut session, 367_000, "assumed");

    let mut haiku_session = create_session(&home, 6 * MINUTE);
    haiku_session.set_model("claude-haiku-4-5").add_turns(&[40_000]);
    assert_limit(&home, &mut haiku_session, 167_000, "model");

    home.write_claude_settings(json!({"autoCompactWindow": 1_000_000}));
    // `line_tokens` is the compaction limit.
    home.assert_status(&mut session, json!({"line_tokens": 967_000}));
}

#[test]
fn session_specific_limits_and_misreported_usage_do_not_raise_the_assumed_default() {
    let mut home = TestHome::new();
    home.write_file("large/.claude/settings.json", r#"{"autoCompactWindow": 1000000}"#);
    create_session(&home, 9 * MINUTE)
        .set_common_field("cwd", json!(home.root_directory.join("large")))
        .add_turns(&[400_000, 500_000])
        .flush();

    let mut session_with_notice = create_session(&home, 8 * MINUTE);
    session_with_notice.add_turns(&[250_000]);
    add_window_increase_notice(&mut session_with_notice, "1m");
    session_with_notice.add_turns(&[400_000, 500_000]);
    assert_limit(&home, &mut session_with_notice, 967_000, "client");

    let mut doubled_usage_session = create_session(&home, 7 * MINUTE);
    doubled_usage_session.add_turns(&[200_000, 402_000, 203_000]);
    assert_limit(&home, &mut doubled_usage_session, 367_000, "assumed");

    create_session(&home, 6 * MINUTE).add_turns(&[300_000, 600_000]).add_auto_compaction(600_400).flush();
    home.env.insert("CLAUDE_CODE_AUTO_COMPACT_WINDOW", "1000000".into());
    let mut resumed_session = create_session(&home, 5 * MINUTE);
    resumed_session.add_turns(&[400_000, 500_000]);
    home.run_post_tool_use_hook(&mut resumed_session);
    home.env.remove("CLAUDE_CODE_AUTO_COMPACT_WINDOW");
    resumed_session.add_turns(&[501_000]);
    home.run_post_tool_use_hook(&mut resumed_session);
    let mut new_session = create_session(&home, 4 * MINUTE);
    new_session.add_turns(&[40_000]);
    assert_limit(&home, &mut new_session, 367_000, "assumed");

    session_with_notice.add_auto_compaction(967_000).add_turns(&[60_000]);
    assert_limit(&home, &mut session_with_notice, 367_000, "assumed");
}

#[test]
fn new_session_inherits_the_limit_observed_in_the_last_two_sessions() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[40_000]);

    home.create_session().set_record_age(9 * MINUTE).add_turns(&[564_000]).add_auto_compaction(564_000).flush();
    assert_limit(&home, &mut session, 967_000, "model");

    home.create_session().set_record_age(8 * MINUTE).add_turns(&[569_000]).add_auto_compaction(569_000).flush();
    assert_limit(&home, &mut session, 564_000, "observed");

    home.create_session().set_record_age(7 * MINUTE).add_turns(&[600_000, 610_000]).flush();
    assert_limit(&home, &mut session, 967_000, "model");
}

#[test]
fn requested_model_determines_the_limit() {
    let home = TestHome::new();

    let mut proxied_session = home.create_session();
    proxied_session.set_model("glm-4.6").set_common_field("requestedModel", "claude-opus-5-5").add_turns(&[40_000]);
    assert_limit(&home, &mut proxied_session, 967_000, "model");

    home.write_claude_settings(json!({"model": "sonnet[1m]"}));
    let mut session = home.create_session();
    session
        .set_model("claude-sonnet-4-6")
        .set_common_field("requestedModel", "claude-sonnet-4-6[1m]")
        .add_turns(&[300_000, 400_000]);
    let status_line_input = session.build_hook_input(
        json!({"model": {"id": "claude-sonnet-4-6[1m]"}, "context_window": {"context_window_size": 1_000_000}}),
    );
    home.run_cli_with_stdin(&["statusline"], &status_line_input).expect_success();
    session.add_compaction(json!({"trigger": "manual"}));
    assert_limit(&home, &mut session, 967_000, "client");

    session.set_common_field("requestedModel", "claude-sonnet-4-6").add_turns(&[60_000]);
    assert_limit(&home, &mut session, 167_000, "assumed");
}

#[test]
fn client_reported_limit_overrides_the_settings_until_contradicted() {
    let mut home = TestHome::new();
    home.write_claude_settings(json!({"autoCompactWindow": 300_000}));

    let mut first_session = create_session(&home, 0);
    report_client_limit(&home, &mut first_session, json!(767_000));
    first_session.add_turns(&[40_000]);
    assert_limit(&home, &mut first_session, 767_000, "client");

    first_session.advance_clock(MINUTE).add_turns(&[266_000]).add_auto_compaction(267_500).add_turns(&[60_000]);
    assert_limit(&home, &mut first_session, 267_000, "settings");

    let mut second_session = create_session(&home, 5 * MINUTE);
    second_session.add_turns(&[40_000]);
    report_client_limit(&home, &mut second_session, Value::Null);
    home.assert_status(&mut second_session, json!({"line_tokens": 977_000, "auto_compaction": false}));

    home.env.insert("CLAUDE_AUTOCOMPACT_PCT_OVERRIDE", "50".into());
    report_client_limit(&home, &mut second_session, json!(967_000));
    assert_limit(&home, &mut second_session, 490_000, "client");

    second_session.set_model("claude-haiku-4-5").add_turns(&[41_000]);
    home.assert_status(&mut second_session, json!({"line_tokens": 90_000}));
}

#[test]
fn max_context_tokens_variable_applies_only_to_unknown_models() {
    let home = TestHome::new();
    home.write_claude_settings(json!({"env": {"CLAUDE_CODE_MAX_CONTEXT_TOKENS": "128000"}}));

    for (model, expected_tokens, expected_source) in
        [("glm-4.6", 95_000, "settings"), ("claude-opus-5-5", 967_000, "model")]
    {
        let mut session = home.create_session();
        session.set_model(model).add_turns(&[40_000]);
        assert_limit(&home, &mut session, expected_tokens, expected_source);
    }
}

#[cfg(unix)]
#[test]
fn local_settings_at_the_repository_root_apply_to_subdirectories_and_worktrees() {
    let home = TestHome::new();
    home.write_file("shop/.claude/settings.local.json", r#"{"autoCompactWindow": 300000}"#);
    home.write_file("shop/.git/worktrees/fix/commondir", "../..\n");
    home.write_file("fix/.git", format!("gitdir: {}/.git/worktrees/fix\n", home.project_directory.display()));

    for working_directory in ["shop/package", "fix", "fix/package"] {
        let mut session = home.create_session();
        session.set_common_field("cwd", json!(home.root_directory.join(working_directory))).add_turns(&[40_000]);
        assert_limit(&home, &mut session, 267_000, "settings");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn limit_of_a_running_client_comes_from_its_startup_arguments_and_settings() {
    let home = TestHome::new();
    home.write_file("shop/custom.json", r#"{"autoCompactWindow": 300000}"#);

    let custom_client = spawn_mock_client(&home, &["--settings", "custom.json"]);
    let mut custom_session = create_session(&home, 5 * MINUTE);
    register_client(&home, &custom_client, &custom_session);
    custom_session.add_turns(&[40_000]);
    assert_limit(&home, &mut custom_session, 267_000, "client");

    drop(custom_client);
    home.assert_status(&mut custom_session, json!({"line_tokens": 267_000, "open": false}));

    let default_client = spawn_mock_client(&home, &[]);
    let mut default_session = create_session(&home, 5 * MINUTE);
    register_client(&home, &default_client, &default_session);
    default_session.add_turns(&[40_000]);
    assert_limit(&home, &mut default_session, 367_000, "assumed");

    home.write_claude_settings(json!({"autoCompactWindow": 1_000_000}));
    assert_limit(&home, &mut default_session, 367_000, "assumed");

    let mut session_after_clear = create_session(&home, 4 * MINUTE);
    register_client(&home, &default_client, &session_after_clear);
    session_after_clear.add_turns(&[40_000]);
    assert_limit(&home, &mut session_after_clear, 367_000, "assumed");
}

#[cfg(target_os = "linux")]
#[test]
fn alert_for_an_exceeded_default_closes_and_fires_again_near_the_actual_limit() {
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let mut session = create_session(&home, 5 * MINUTE);

    session.add_turns(&[335_000]).flush();
    wait_until("the notification for the lower default", || home.count_displayed_notifications() == 1);

    session.add_turns(&[370_000, 380_000]).flush();
    wait_until("the notification to close", || home.count_displayed_notifications() == 0);

    let mut later_session = create_session(&home, 4 * MINUTE);
    later_session.add_turns(&[340_000]);
    home.assert_notifications(&mut later_session, &[]);

    session.add_turns(&[901_000]);
    home.assert_notifications(&mut session, &[WRITE_HANDOFF, WRITE_HANDOFF]);
}

#[cfg(target_os = "linux")]
#[test]
fn alert_and_doctor_report_a_compaction_that_had_no_prior_warning() {
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let mut unwarned_session = home.create_session();
    let mut warned_session = home.create_session();

    unwarned_session.add_turns(&[560_000]).add_auto_compaction(564_000);
    let notifications = home.assert_notifications(&mut unwarned_session, &[READ_HANDOFF]);
    assert_contains_all(&notifications[0], &["no warning", "The limit is now 564,000"]);

    warned_session.add_turns(&[905_000]);
    home.assert_notifications(&mut warned_session, &[WRITE_HANDOFF]);
    warned_session.add_auto_compaction(967_000);
    let notifications = home.assert_notifications(&mut warned_session, &[WRITE_HANDOFF, READ_HANDOFF]);
    assert_contains_none(&notifications[1], &["no warning"]);

    let doctor_output = home.run_cli_ok(&["doctor"]);
    assert_contains_all(&doctor_output, &[&unwarned_session.id[..8], "compacted at 564,000 tokens with no warning"]);
    assert_contains_none(&doctor_output, &[&warned_session.id[..8]]);
}
