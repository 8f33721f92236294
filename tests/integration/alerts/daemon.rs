//! The daemon's lifecycle, file watching and config reloading.

use std::{fs, os::unix::fs::symlink};

use context_watch::util::time::{DAY, HOUR, Time};
use rustix::process::Signal;

use super::summaries::{READ_HANDOFF, WRITE_HANDOFF};
use crate::support::{desktop::Desktop, *};

#[test]
fn restart_after_a_signal_neither_repeats_nor_loses_alerts() {
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let mut continuing_session = home.create_session();
    for signal in [Signal::TERM, Signal::INT] {
        let mut offline_session = home.create_session();
        offline_session.add_turns(&[910_000]);
        home.assert_status(&mut offline_session, json!({"responses": 1}));

        let mut daemon = home.spawn_daemon();
        home.assert_notifications(&mut offline_session, &[WRITE_HANDOFF]);

        continuing_session.add_turns(&[905_000]);
        home.assert_notifications(&mut continuing_session, &[WRITE_HANDOFF]);

        let second_daemon_error = home.run_cli_expect_error(&["run"]);
        assert_contains_all(&second_daemon_error, &["already running", &daemon.0.id().to_string()]);
        assert_json_includes(&home.run_cli_json(&["status"]), json!({"daemon": {"running": true}}));

        daemon.send_signal(signal);
        let exit_status = daemon.0.wait().unwrap();
        assert!(exit_status.success());
        assert_json_includes(&home.run_cli_json(&["status"]), json!({"daemon": {"running": false}}));
    }
}

#[test]
fn watches_a_symlinked_projects_directory_that_is_created_late_and_recreated() {
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let link_target = home.root_directory.join("link-target");
    fs::create_dir(&link_target).unwrap();
    fs::create_dir(&home.claude_directory).unwrap();
    symlink(&link_target, home.claude_directory.join("projects")).unwrap();

    for mut session in
        [home.create_session(), Transcript::new(&home.claude_directory, &home.root_directory.join("blog"))]
    {
        session.add_turns(&[905_000]);
        home.assert_notifications(&mut session, &[WRITE_HANDOFF]);
    }

    for _ in 0..2 {
        fs::remove_dir_all(&link_target).unwrap();
        fs::create_dir(&link_target).unwrap();
        let mut session = home.create_session();
        session.add_turns(&[905_000]);
        home.assert_notifications(&mut session, &[WRITE_HANDOFF]);
    }
}

#[test]
fn imports_a_project_directory_that_is_moved_into_the_client_directory() {
    const IMPORTED_RESPONSES_QUERY: &str = "SELECT * FROM responses WHERE input + cache_write + cache_read = 50000";
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let mut existing_session = home.create_session();
    existing_session.add_turns(&[905_000]);
    home.assert_notifications(&mut existing_session, &[WRITE_HANDOFF]);
    let staging_directory = home.root_directory.join("staging");
    let mut expected_count = 0;
    for (project_name, session_count) in [("small", 3), ("large", 50)] {
        for _ in 0..session_count {
            Transcript::new(&staging_directory, &home.root_directory.join(project_name))
                .set_record_age(DAY)
                .add_turns(&[50_000])
                .flush();
        }
        expected_count += session_count;

        let source = staging_directory.join("projects").join(project_name);
        fs::rename(source, home.claude_directory.join("projects").join(project_name)).unwrap();

        wait_until("the import of the moved sessions", || {
            home.execute_sql(IMPORTED_RESPONSES_QUERY).len() == expected_count
        });
    }
}

#[test]
fn watches_glob_and_cowork_directories_that_are_created_later() {
    let mut home = TestHome::with_directory_name("home [1]");
    home.write_config("claude_dirs = ['~/claude', '~/.claude-*']");
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();

    for client_directory in [".claude-work", "config/Claude/local-agent-mode-sessions/org/account/local_1/.claude"] {
        let mut session = Transcript::new(&home.root_directory.join(client_directory), &home.project_directory);
        session.add_turns(&[905_000]);
        home.assert_notifications(&mut session, &[WRITE_HANDOFF]);
    }
}

#[test]
fn rejects_an_invalid_client_directory_glob() {
    let home = TestHome::with_directory_name("home [1]");
    home.write_config("claude_dirs = ['~/.claude-[']");

    let error = home.run_cli_expect_error(&["status"]);

    assert_contains_all(&error, &["line 1", "not a directory or a glob"]);
}

#[test]
fn alerts_on_a_codex_directory_that_is_created_later() {
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let mut rollout = home.create_rollout(false);

    rollout.add_turns(&[214_000]);
    home.assert_notifications(&mut rollout.transcript, &[]);

    rollout.start_turn().add_prompt("Go.").add_command(214_500, "cat", &"a".repeat(4_000));
    let notifications = home.assert_notifications(&mut rollout.transcript, &[WRITE_HANDOFF]);
    assert_contains_all(
        &notifications[0],
        &["About 215,5", "244,800", "have Codex write", &rollout.transcript.id[..13]],
    );

    rollout.add_command(245_000, "ls", "").add_compaction(245_500);
    home.assert_notifications(&mut rollout.transcript, &[WRITE_HANDOFF, READ_HANDOFF]);

    rollout.add_turns(&[20_000]);
    home.write_file(home.get_handoff_path(&mut rollout.transcript), "notes");
    home.run_hook(&mut rollout.transcript, "PreCompact", json!({}));
    rollout.add_compaction(20_500);
    home.assert_notifications(&mut rollout.transcript, &[WRITE_HANDOFF, READ_HANDOFF, "Handoff coming back"]);
}

#[test]
fn polling_detects_an_append_to_an_idle_transcript_without_a_file_event() {
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let mut session = home.create_session();
    session.set_record_age(2 * HOUR).add_turns(&[40_000]).flush();
    fs::File::open(&session.path).unwrap().set_modified((Time::now() - 2 * HOUR).into()).unwrap();
    let _daemon = home.spawn_daemon();
    home.wait_for_log("caught up");
    // A write through a hard link outside the watched directory produces no inotify event there.
    let link_path = home.root_directory.join("link");
    fs::hard_link(&session.path, &link_path).unwrap();
    session.path = link_path;

    session.set_record_age(0).add_turns(&[905_000]);

    home.assert_notifications(&mut session, &[WRITE_HANDOFF]);
}

#[test]
fn reloads_valid_config_and_settings_while_running() {
    let mut home = TestHome::new();
    home.write_config("poll_every = \"100ms\"");
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let mut session = home.create_session();
    session.add_title("{line}").add_turns(&[520_000]);
    home.assert_notifications(&mut session, &[]);

    home.write_config("[alerts.halfway]\nat = \"50%\"\nmessage = \"半分: {title} {tokens}\"");
    home.assert_notifications(&mut session, &["半分: {line} 520,000"]);

    home.write_config("[alerts.halfway]\nat = \"half\"");
    home.wait_for_log("keeping the last valid config");
    let mut later_session = home.create_session();
    later_session.add_turns(&[500_000]);
    home.assert_notifications(&mut later_session, &["半分"]);

    home.write_claude_settings(json!({"autoCompactWindow": 600_000}));
    home.assert_notifications(&mut session, &["半分", WRITE_HANDOFF]);
}

#[test]
fn starts_with_the_last_valid_config_after_a_syntax_error() {
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let valid_config = "[alerts.write-handoff]\nmessage = \"Custom {id}\"\n";
    home.write_config(valid_config);
    let first_daemon = home.spawn_daemon();
    home.wait_for_log("caught up");
    drop(first_daemon);
    home.write_config(&format!("{valid_config}[alerts.write-handof\n"));

    let _daemon = home.spawn_daemon();
    let mut session = home.create_session();
    session.add_turns(&[905_000]);

    home.assert_notifications(&mut session, &["Custom"]);
    wait_until("the config error notification", || home.read_file("notifications.log").contains("has an error"));
}

#[test]
fn doctor_sends_the_test_alert_through_a_running_daemon() {
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    home.wait_for_log("caught up");
    // Only the daemon, which is already running, has the valid bus address.
    home.env.insert("DBUS_SESSION_BUS_ADDRESS", "unix:path=/nowhere".into());

    let output = home.run_cli(&["doctor", "--notify"]);

    assert_contains_all(&output.stdout, &["desktop: sent a test alert"]);
}
