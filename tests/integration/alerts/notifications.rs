//! Sending, retrying and closing desktop notifications, against a real notification server.

use std::fs;

use rustix::process::Signal;

use super::summaries::{READ_HANDOFF, WRITE_HANDOFF};
use crate::support::{
    desktop::{Desktop, get_notification_field},
    *,
};

#[test]
fn write_handoff_notification_stays_open_until_the_compaction() {
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let mut session = home.create_session();

    session.add_title("R&D Vec<u8>").add_turns(&[898_000, 899_000]);
    home.assert_notifications(&mut session, &[]);

    for context_tokens in [900_000, 965_000] {
        session.add_turns(&[context_tokens]);
        home.assert_notifications(&mut session, &[WRITE_HANDOFF]);
    }

    session.add_auto_compaction(967_400);
    let notifications = home.assert_notifications(&mut session, &[WRITE_HANDOFF, READ_HANDOFF]);
    let write_notification = &notifications[0];
    let read_notification = &notifications[1];
    let session_label = format!("shop, main, {}", &session.id[..8]);
    assert_contains_all(
        write_notification,
        &["handoff: R&D Vec<u8>", &session_label, "900,000 tokens", "967,000", "about 67 responses"],
    );
    assert_contains_all(read_notification, &[&session_label, "from 967,400", "967,400 tokens. The limit"]);
    assert_eq!(get_notification_field(write_notification, "timeout"), "0");
    assert_eq!(get_notification_field(read_notification, "timeout"), "12000");
    assert_ne!(
        get_notification_field(write_notification, "id"),
        get_notification_field(read_notification, "id"),
        "KDE hides a notification that reuses an id"
    );
    home.wait_until_notification_closed(write_notification);

    session.add_turns(&[90_000, 901_000]);
    home.assert_notifications(&mut session, &[WRITE_HANDOFF, READ_HANDOFF, WRITE_HANDOFF]);
    let expected_alerts = [("write-handoff", 0), ("read-handoff", 1), ("write-handoff", 1)]
        .map(|(rule, cycle)| json!({"rule": rule, "cycle": cycle, "delivered": true}));
    assert_json_includes(&home.run_cli_json(&["alerts", "--session", &session.id]), json!({"alerts": expected_alerts}));
}

#[test]
fn notification_closes_when_the_handoff_is_written_or_the_session_ends() {
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let closing_actions: [&dyn Fn(&mut Transcript); 5] = [
        &|session| _ = home.run_cli_ok(&["forget", &session.id, "--yes"]),
        &|session| _ = home.write_file(home.get_handoff_path(session), "notes"),
        &|session| _ = home.run_hook(session, "SessionEnd", json!({"reason": "prompt_input_exit"})),
        &|session| _ = session.add_raw_bytes("{\"type\":\"continued-in\"}\n").flush(),
        &|session| fs::remove_file(&session.path).unwrap(),
    ];
    for run_closing_action in closing_actions {
        let mut session = home.create_session();
        session.add_turns(&[905_000]).flush();
        wait_until("the delivery receipt", || {
            home.execute_sql("SELECT * FROM deliveries WHERE receipt NOT NULL").len() == 1
        });
        wait_until("the notification in the server log", || !home.list_notifications(&session).is_empty());
        let notification = home.list_notifications(&session).remove(0);
        assert!(!home.is_notification_closed(&notification));

        run_closing_action(&mut session);

        home.wait_until_notification_closed(&notification);
    }
}

#[test]
fn pending_alert_is_delivered_when_the_server_starts_unless_superseded() {
    let mut home = TestHome::new();
    let mut desktop = Desktop::start_without_notification_server(&mut home);
    let _daemon = home.spawn_daemon();
    let mut pending_session = home.create_session();
    let mut compacted_session = home.create_session();
    for session in [&mut pending_session, &mut compacted_session] {
        session.add_turns(&[905_000]).flush();
        home.wait_for_log(&session.id[..8]);
    }
    home.wait_for_log("no notification server");
    compacted_session.add_auto_compaction(967_000).flush();
    home.wait_for_log(READ_HANDOFF);
    assert_json_includes(
        &home.run_cli_json(&["alerts", "--session", &pending_session.id]),
        json!({"alerts": [{"delivered": false}]}),
    );

    desktop.start_notification_server(&home);

    home.assert_notifications(&mut pending_session, &[WRITE_HANDOFF]);
    home.assert_notifications(&mut compacted_session, &[READ_HANDOFF]);
    assert_eq!(home.read_daemon_log().matches("no notification server").count(), 1);
}

#[test]
fn suspended_server_neither_blocks_the_daemon_nor_duplicates_notifications() {
    let mut home = TestHome::new();
    let desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let server = desktop.notification_server.as_ref().unwrap();
    let mut sessions = [home.create_session(), home.create_session()];

    server.send_signal(Signal::STOP);
    for session in &mut sessions {
        session.add_turns(&[905_000]).flush();
        home.wait_for_log(&session.id[..8]);
    }
    home.wait_for_log("does not respond");
    server.send_signal(Signal::CONT);

    for session in &mut sessions {
        home.assert_notifications(session, &[WRITE_HANDOFF]);
    }
}

#[test]
fn shows_only_the_newest_unresolved_urgent_alert() {
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let first_daemon = home.spawn_daemon();
    let mut sessions = [home.create_session(), home.create_session(), home.create_session()];

    for session in &mut sessions {
        session.add_turns(&[905_000]).flush();
        wait_until("the session's notification", || !home.list_notifications(session).is_empty());
    }
    wait_until("exactly one open notification", || home.count_displayed_notifications() == 1);
    assert_contains_all(&home.list_notifications(&sessions[2])[0], &["2 other sessions need you too.", "body: 'Type "]);

    home.write_file(home.get_handoff_path(&mut sessions[2]), "The goal.");
    wait_until("the second session's notification to reopen", || home.list_notifications(&sessions[1]).len() == 2);
    assert_contains_all(&home.list_notifications(&sessions[1])[1], &["1 other session needs you too."]);
    wait_until("exactly one open notification", || home.count_displayed_notifications() == 1);
    wait_until("all deliveries to finish", || {
        home.execute_sql("SELECT * FROM deliveries WHERE state = 'pending'").is_empty()
    });
    assert_eq!(home.list_notifications(&sessions[0]).len(), 1);

    drop(first_daemon);
    home.run_cli_ok(&["forget", "--yes", &sessions[1].id]);
    let _daemon = home.spawn_daemon();
    wait_until("the first session's notification to reopen", || home.list_notifications(&sessions[0]).len() == 2);
}

#[test]
fn clicking_a_notification_shows_the_resume_command() {
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let mut session = home.create_session();
    session.add_turns(&[905_000]).flush();
    home.wait_for_log("went to desktop");

    wait_until("a notification with the resume command", || {
        home.build_command("dunstctl").args(["action", "0"]).output().unwrap();
        home.list_notifications(&session).iter().any(|notification| notification.contains("claude --resume"))
    });
}
