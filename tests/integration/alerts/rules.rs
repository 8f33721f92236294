//! The conditions under which each alert rule fires, and the text of its alert.

use std::fs;

use context_watch::util::time::{DAY, MINUTE, SECOND};

use super::summaries::*;
use crate::support::{desktop::Desktop, *};

#[test]
fn threshold_rule_is_rearmed_by_a_rewind_but_not_by_misreported_usage() {
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let mut session = home.create_session();
    let rewind_target = session.add_turns(&[40_000]).head_uuid.clone();
    session.add_turns(&[905_000]);
    home.assert_notifications(&mut session, &[WRITE_HANDOFF]);

    session.add_turns(&[757, 906_000, 700_000, 907_000]);
    home.assert_notifications(&mut session, &[WRITE_HANDOFF]);

    session.head_uuid = rewind_target;
    session.add_turns(&[41_000, 908_000]);
    home.assert_notifications(&mut session, &[WRITE_HANDOFF, WRITE_HANDOFF]);
}

#[test]
fn threshold_rule_is_rearmed_when_the_assumed_limit_increases() {
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let mut session = home.create_session();
    session.set_model("claude-opus-4-6").add_turns(&[140_000]);
    home.assert_notifications(&mut session, &[WRITE_HANDOFF]);

    session.add_turns(&[901_000]);

    home.assert_notifications(&mut session, &[WRITE_HANDOFF, WRITE_HANDOFF]);
}

#[test]
fn old_and_rewritten_records_raise_no_alert() {
    let mut home = TestHome::new();
    let mut session = home.create_session();
    session
        .set_record_age(3 * DAY)
        .add_turns(&[965_000])
        .add_auto_compaction(967_000)
        .add_turns(&[90_000, 920_000])
        .flush();
    let _desktop = Desktop::start(&mut home);

    let _daemon = home.spawn_daemon();
    home.assert_notifications(&mut session, &[]);

    session.set_record_age(0).add_turns(&[921_000]);
    home.assert_notifications(&mut session, &[WRITE_HANDOFF]);

    let rewritten_transcript = fs::read_to_string(&session.path).unwrap().replace("Go on.", "Pruned");
    home.write_file(&session.path, rewritten_transcript);
    session.add_turns(&[922_000]);
    home.assert_notifications(&mut session, &[WRITE_HANDOFF]);
}

#[test]
fn compaction_copied_into_a_fork_raises_no_alert() {
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let mut parent = home.create_session();
    parent.add_turns(&[800_000]).add_auto_compaction(801_000).add_turns(&[90_000]);
    home.assert_notifications(&mut parent, &[READ_HANDOFF]);

    let mut fork = home.create_session();
    fork.copy_records_from(&parent, json!({})).add_turns(&[91_000]);

    home.assert_notifications(&mut fork, &[]);
}

#[test]
fn rule_filters_exclude_batch_runs_and_other_projects() {
    let mut home = TestHome::new();
    home.write_config("[alerts.write-handoff]\nprojects = [\"~/shop\"]\ninteractive_only = true");
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();

    let mut batch_session = home.create_session();
    batch_session.set_common_field("entrypoint", "sdk-cli").add_turns(&[905_000]);
    home.assert_notifications(&mut batch_session, &[]);

    let mut other_project_session = Transcript::new(&home.claude_directory, &home.root_directory.join("blog"));
    other_project_session.add_turns(&[905_000]);
    home.assert_notifications(&mut other_project_session, &[]);
}

#[test]
fn alert_warns_of_failing_requests_when_auto_compaction_is_disabled() {
    let mut home = TestHome::new();
    home.write_claude_settings(json!({"autoCompactEnabled": false}));
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let mut session = home.create_session();

    session.add_turns(&[915_000]);

    let notifications = home.assert_notifications(&mut session, &[WRITE_HANDOFF]);
    assert_contains_all(&notifications[0], &["requests fail at 977,000"]);
}

#[test]
fn daemon_and_hook_each_alert_once_in_either_order() {
    let mut home = TestHome::new();
    let mut hook_first_session = home.create_session();
    hook_first_session.add_turns(&[905_000]);
    let injected_context = home.run_post_tool_use_hook(&mut hook_first_session);
    assert_ne!(injected_context, "");
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    home.assert_notifications(&mut hook_first_session, &[HANDOFF_REQUESTED]);

    let mut daemon_first_session = home.create_session();
    daemon_first_session.add_turns(&[905_000]);
    home.assert_notifications(&mut daemon_first_session, &[WRITE_HANDOFF]);
    let injected_context = home.run_post_tool_use_hook(&mut daemon_first_session);
    assert_ne!(injected_context, "");
    home.assert_notifications(&mut daemon_first_session, &[WRITE_HANDOFF]);
}

#[test]
fn alerts_of_a_session_with_hooks_follow_its_handoff_state() {
    let mut home = TestHome::new();
    home.env.insert("TMUX_PANE", "%3".into());
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let mut session_with_handoff = home.create_session();
    let mut session_without_handoff = home.create_session();
    for session in [&mut session_with_handoff, &mut session_without_handoff] {
        for context_tokens in [40_000, 905_000] {
            session.add_turns(&[context_tokens]);
            home.run_post_tool_use_hook(session);
        }
        let notifications = home.assert_notifications(session, &[HANDOFF_REQUESTED]);
        assert_contains_all(&notifications[0], &["urgency: NORMAL", "Claude is being asked", "in tmux pane %3"]);
    }

    home.write_file(home.get_handoff_path(&mut session_with_handoff), "notes");
    session_with_handoff.add_turns(&[940_000]);
    home.run_compaction_hooks(&mut session_with_handoff);
    session_with_handoff.add_auto_compaction(967_000);
    home.assert_notifications(&mut session_with_handoff, &[HANDOFF_REQUESTED, "Handoff restored"]);

    session_without_handoff.add_turns(&[940_000]);
    home.run_post_tool_use_hook(&mut session_without_handoff);
    let notifications = home.assert_notifications(&mut session_without_handoff, &[HANDOFF_REQUESTED, WRITE_HANDOFF]);
    assert_contains_all(&notifications[1], &["urgency: CRITICAL", "has not written it"]);

    home.run_compaction_hooks(&mut session_without_handoff);
    session_without_handoff.add_auto_compaction(967_000);
    home.assert_notifications(
        &mut session_without_handoff,
        &[HANDOFF_REQUESTED, WRITE_HANDOFF, "No handoff came back"],
    );
}

#[test]
fn alerts_on_a_session_whose_client_is_in_another_pid_namespace() {
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let mut session = home.create_session();
    let registry_entry = json!({"pid": 4_194_000, "sessionId": session.id});
    home.write_file("claude/sessions/4194000.json", registry_entry.to_string());

    session.add_turns(&[905_000]);

    home.assert_notifications(&mut session, &[WRITE_HANDOFF]);
}

#[test]
fn cache_expiry_alert_fires_once_per_idle_period() {
    let mut home = TestHome::new();
    home.write_claude_settings(json!({"idleCompaction": false}));
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let mut session = home.create_session();

    // The idle time reaches 50 minutes two seconds later, with no transcript write to trigger the rule.
    session.set_record_age(50 * MINUTE - 2 * SECOND).add_turns(&[500_000]);
    let notifications = home.assert_notifications(&mut session, &[CACHE_EXPIRING]);
    // 500,000 tokens cost $4.00 at $8 per million, and $0.10 at $0.20 per million.
    assert_contains_all(&notifications[0], &["$4.00", "$0.10", "idle for 50m"]);

    session.add_title("Renamed");
    home.assert_notifications(&mut session, &[CACHE_EXPIRING]);

    session.add_turns(&[501_000]);
    home.assert_notifications(&mut session, &[CACHE_EXPIRING, CACHE_EXPIRING]);
}

#[test]
fn cache_expiry_alert_skips_ineligible_sessions() {
    let mut home = TestHome::new();
    home.write_claude_settings(json!({"idleCompaction": false}));
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();

    let mut five_minute_cache_session = home.create_session();
    let message = json!({"usage": {"input_tokens": 500_000, "cache_creation": {"ephemeral_5m_input_tokens": 9}}});
    five_minute_cache_session.set_record_age(52 * MINUTE).add_assistant_message(message);
    home.assert_notifications(&mut five_minute_cache_session, &[]);

    let mut small_session = home.create_session();
    small_session.set_record_age(52 * MINUTE).add_turns(&[199_000]);
    home.assert_notifications(&mut small_session, &[]);

    let mut expired_cache_session = home.create_session();
    expired_cache_session.set_record_age(61 * MINUTE).add_turns(&[500_000]);
    home.assert_notifications(&mut expired_cache_session, &[]);

    let mut batch_session = home.create_session();
    batch_session.set_record_age(52 * MINUTE).set_common_field("entrypoint", "sdk-cli").add_turns(&[500_000]);
    home.assert_notifications(&mut batch_session, &[]);

    // A session is closed if the client's process registry exists and has no entry for the session.
    fs::create_dir(home.claude_directory.join("sessions")).unwrap();
    let mut closed_session = home.create_session();
    closed_session.set_record_age(52 * MINUTE).add_turns(&[500_000]);
    home.assert_notifications(&mut closed_session, &[]);
}

#[test]
fn idle_compaction_alert_depends_on_the_client_version_and_handoff_state() {
    let mut home = TestHome::new();
    home.write_claude_settings(json!({"env": {"CLAUDE_CODE_IDLE_COMPACT_MIN_TOKENS": "120000"}}));
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();

    let mut session_without_handoff = home.create_session();
    session_without_handoff.set_record_age(51 * MINUTE).add_turns(&[130_000]);
    let notifications = home.assert_notifications(&mut session_without_handoff, &[IDLE_COMPACTION]);
    assert_contains_all(&notifications[0], &["write the handoff now"]);

    let doctor_output = home.run_cli(&["doctor"]);
    assert_contains_all(&doctor_output.stdout, &["\"idleCompaction\": false"]);

    let mut old_client_session = home.create_session();
    old_client_session.set_common_field("version", "2.1.298").set_record_age(51 * MINUTE).add_turns(&[300_000]);
    home.assert_notifications(&mut old_client_session, &[CACHE_EXPIRING]);

    let mut session_with_handoff = home.create_session();
    home.write_file(home.data_directory.join("handoffs").join(&session_with_handoff.id).join("cycle-0.md"), "notes");
    session_with_handoff.set_record_age(51 * MINUTE).add_turns(&[300_000]);
    let notifications = home.assert_notifications(&mut session_with_handoff, &[IDLE_COMPACTION]);
    assert_contains_all(&notifications[0], &["up to date"]);
}

#[test]
fn batch_compaction_alert_mentions_the_exit_code() {
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let mut session = home.create_session();

    session.set_common_field("entrypoint", "sdk-cli").add_turns(&[800_000]).add_auto_compaction(801_000);

    let notifications = home.assert_notifications(&mut session, &["A batch run compacted"]);
    assert_contains_all(&notifications[0], &["exit 0"]);
}

#[test]
fn compaction_loop_raises_one_alert_until_it_ends() {
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let mut session = home.create_session();

    session
        .add_turns(&[40_000, 400_000])
        .add_auto_compaction(967_000)
        .add_turns(&[600_000])
        .add_auto_compaction(967_000);
    home.assert_notifications(&mut session, &[COMPACTION_LOOP]);

    for _ in 0..3 {
        session.add_turns(&[600_000, 960_000]);
        home.assert_notifications(&mut session, &[COMPACTION_LOOP]);
        session.add_auto_compaction(967_000);
        home.assert_notifications(&mut session, &[COMPACTION_LOOP]);
    }

    session.add_turns(&[50_000, 905_000]).flush();
    wait_until("the write-handoff notification", || {
        home.list_notifications(&session).iter().any(|notification| notification.contains(WRITE_HANDOFF))
    });
}
