//! Crashes, concurrency and pathological input. `CONTEXT_WATCH_TEST_SCALE` multiplies the iteration counts.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{Seek, SeekFrom, Write},
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, SystemTime},
};

use rusqlite::types::Value as SqlValue;
#[cfg(target_os = "linux")]
use rustix::process::Signal;
use serde_json::Value;

use crate::support::{
    home::{BINARY_PATH, ChildGuard, CommandOutput, dump_imported_rows},
    transcript::build_usage,
    *,
};
#[cfg(target_os = "linux")]
use crate::{
    alerts::summaries::{READ_HANDOFF, WRITE_HANDOFF},
    support::desktop::{Desktop, get_notification_field},
};

/// Limits the rate of the background writer. No test depends on it for synchronization.
const WRITE_INTERVAL: Duration = Duration::from_millis(5);

/// Sets its flag on drop, so that a panic also stops the background writer.
struct StopGuard<'a>(&'a AtomicBool);

impl Drop for StopGuard<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Runs `action` while another thread appends random records to `sessions`, in chunks that can end within a line.
fn run_with_background_writer(sessions: &mut [Transcript], action: impl FnOnce()) {
    let mut rng = fastrand::Rng::with_seed(7);
    let should_stop = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop_guard = StopGuard(&should_stop);
        scope.spawn(|| {
            while !should_stop.load(Ordering::Relaxed) {
                let session = &mut sessions[rng.usize(..sessions.len())];
                session.add_random_records(&mut rng, 1);
                let split_index = rng.usize(..=session.pending_bytes.len());
                let deferred_bytes = session.pending_bytes.split_off(split_index);
                session.flush().add_raw_bytes(deferred_bytes);
                thread::sleep(WRITE_INTERVAL);
            }
        });
        action();
    });
    for session in sessions {
        session.flush();
    }
}

/// Asserts that the database passes SQLite's integrity checks, and has the same rows as a new import.
#[track_caller]
fn assert_database_matches_new_import(home: &TestHome) {
    let reference_directory = home.root_directory.join("reference");
    home.run_cli_ok(&["status"]);
    home.run_cli_ok(&["status", "--data-dir", reference_directory.to_str().unwrap()]);
    assert!(
        dump_imported_rows(&home.data_directory) == dump_imported_rows(&reference_directory),
        "the rows differ from a new import"
    );
    assert_eq!(home.execute_sql("PRAGMA integrity_check"), [[SqlValue::Text("ok".into())]]);
    assert!(home.execute_sql("PRAGMA foreign_key_check").is_empty());
}

fn parse_alert_id(json_line: &str) -> Option<i64> {
    let alert: Value = serde_json::from_str(json_line).ok()?;
    alert["id"].as_i64()
}

/// Returns the resident anonymous memory of the process `pid`, in kB.
fn read_anonymous_memory_kb(pid: u32) -> i64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    value.split_whitespace().next().unwrap().parse().unwrap()
}

fn count_file_descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

/// Returns true if a signal has stopped every thread of the process `pid`.
fn is_process_stopped(pid: u32) -> bool {
    let mut tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    tasks.all(|task| fs::read_to_string(task.path().join("stat")).is_ok_and(|stat| stat.contains(") T ")))
}

#[cfg(unix)]
#[test]
fn sigkill_loses_no_data_and_repeats_at_most_the_alert_in_flight() {
    let home = TestHome::new();
    let mut rng = fastrand::Rng::with_seed(1);
    home.write_config(
        "[channels.desktop]\nenabled = false\n[channels.command]\ncommand = ['sh', '-c', 'cat >> ~/sent']",
    );
    let mut background_sessions = [(); 4].map(|()| home.create_session());
    let mut alerting_session_ids = Vec::new();
    let kill_count = scale_iteration_count(200) as usize;

    run_with_background_writer(&mut background_sessions, || {
        for _ in 0..kill_count {
            let mut session = home.create_session();
            session.add_turns(&[905_000]).flush();
            alerting_session_ids.push(session.id);
            let should_kill_during_startup = rng.u8(..4) == 0;
            let daemon = if should_kill_during_startup {
                ChildGuard(home.build_command(BINARY_PATH).arg("run").stderr(Stdio::null()).spawn().unwrap())
            } else {
                home.spawn_daemon()
            };
            thread::sleep(Duration::from_micros(rng.u64(..40_000)));
            drop(daemon);
        }
    });
    let _daemon = home.spawn_daemon();

    wait_until("an alert for every session", || {
        let sent_alerts = home.read_file("sent");
        alerting_session_ids.iter().all(|session_id| sent_alerts.contains(session_id))
    });
    assert_database_matches_new_import(&home);
    let alert_rows = home.execute_sql("SELECT name FROM alerts JOIN sessions ON sessions.id = session");
    for session_id in &alerting_session_ids {
        let alert_count = alert_rows.iter().filter(|row| row[0] == SqlValue::Text(session_id.clone())).count();
        assert_eq!(alert_count, 1, "alert count of session {session_id}");
    }

    let mut sent_ids: Vec<i64> = home.read_file("sent").lines().filter_map(parse_alert_id).collect();
    let distinct_count = sent_ids.iter().collect::<HashSet<_>>().len();
    let duplicate_count = sent_ids.len() - distinct_count;
    assert!(duplicate_count <= kill_count, "{duplicate_count} duplicate alerts after {kill_count} kills");
    // Alerts are sent in order, so a resent alert directly follows its first delivery. The tolerance is for a command
    // that outlives its killed daemon, and writes after a command of the next daemon.
    sent_ids.dedup();
    let nonadjacent_count = sent_ids.len() - distinct_count;
    assert!(nonadjacent_count <= kill_count / 20, "{nonadjacent_count} resent alerts were not in flight");
}

#[test]
fn daemon_queries_and_hooks_access_the_database_concurrently() {
    let home = TestHome::new();
    home.write_config("[channels.desktop]\nenabled = false");
    let mut sessions = [(); 10].map(|()| home.create_session());
    let hook_requests =
        sessions.each_mut().map(|session| session.build_hook_input(json!({"hook_event_name": "PostToolUse"})));
    let query_commands = ["status", "compactions", "alerts", "report", "metrics"];
    let home = &home;

    run_with_background_writer(&mut sessions, || {
        // The scope returns the daemon's guard, so the daemon runs until all threads have been joined.
        let _daemon = thread::scope(|scope| {
            for (hook_request, command) in hook_requests.iter().zip(query_commands.into_iter().cycle()) {
                scope.spawn(move || {
                    for _ in 0..scale_iteration_count(5) {
                        home.run_cli_ok(&[command]);
                    }
                });
                scope.spawn(move || {
                    for _ in 0..scale_iteration_count(5) {
                        home.run_cli_with_stdin(&["hook"], hook_request).expect_success();
                    }
                });
            }
            home.spawn_daemon()
        });
    });

    assert_eq!(home.read_file(home.data_directory.join("hook-problem.txt")), "");
    assert_contains_none(&home.read_daemon_log(), &["ledger"]);
    assert_database_matches_new_import(home);
}

#[cfg(target_os = "linux")]
#[test]
fn memory_file_descriptors_and_wal_size_stay_bounded() {
    const WARM_UP_CYCLES: i64 = 8;
    const MAX_WAL_BYTES: u64 = 8 << 20;
    const MAX_MEMORY_GROWTH_KB: i64 = 3_000;
    let home = TestHome::new();
    let daemon = home.spawn_daemon();
    let pid = daemon.0.id();
    let mut session = home.create_session();
    let mut baseline = None;

    for cycle in 1..=scale_iteration_count(20) as i64 {
        for index in 0..5_000 {
            let message = json!({"id": format!("{cycle}-{index}"), "usage": build_usage(50_000 + index, 9)});
            session.add_raw_bytes(format!("{}\n", json!({"type": "assistant", "message": message})));
        }
        session.add_auto_compaction(55_000).flush();
        wait_until("the import of the cycle", || {
            home.execute_sql("SELECT count(*) FROM compactions") == [[SqlValue::Integer(cycle)]]
        });
        assert!(fs::metadata(home.data_directory.join("ledger.db-wal")).unwrap().len() < MAX_WAL_BYTES);
        if cycle == WARM_UP_CYCLES {
            baseline = Some((read_anonymous_memory_kb(pid), count_file_descriptors(pid)));
        }
    }

    let (baseline_memory_kb, baseline_descriptor_count) = baseline.unwrap();
    let memory_kb = read_anonymous_memory_kb(pid);
    assert!(memory_kb < baseline_memory_kb + MAX_MEMORY_GROWTH_KB, "grew from {baseline_memory_kb} to {memory_kb} kB");
    wait_until("the file descriptors to close", || count_file_descriptors(pid) <= baseline_descriptor_count);
    assert_eq!(
        home.execute_sql("SELECT count(*) FROM responses"),
        [[SqlValue::Integer(scale_iteration_count(100_000) as i64)]]
    );
}

#[cfg(target_os = "linux")]
#[test]
fn pathological_input_is_skipped_with_a_warning_under_a_memory_limit() {
    let home = TestHome::new();
    let mut sessions = [(); 3].map(|()| home.create_session());
    let [long_line_session, deep_nesting_session, overflow_session] = &mut sessions;
    long_line_session.flush();
    let mut sparse_file = File::options().write(true).open(&long_line_session.path).unwrap();
    sparse_file.seek(SeekFrom::Start(1 << 30)).unwrap();
    sparse_file.write_all(b"\n").unwrap();
    deep_nesting_session.add_raw_bytes(format!("{{\"a\":{}{}}}\n", "[".repeat(100_000), "]".repeat(100_000)));
    overflow_session
        .add_raw_bytes("{\"type\":\"assistant\",\"message\":{\"usage\":{\"input_tokens\":99999999999999999999}}}\n");
    let transcript_directory = long_line_session.path.parent().unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, transcript_directory.join("fifo.jsonl"), rustix::fs::Mode::RUSR).unwrap();
    std::os::unix::fs::symlink("loop.jsonl", transcript_directory.join("loop.jsonl")).unwrap();
    for session in &mut sessions {
        session.add_turns(&[50_000]).flush();
    }

    let output = CommandOutput::capture(
        home.build_command("sh").args(["-c", "ulimit -d 65536 && exec \"$0\" status --json", BINARY_PATH]),
        "",
    );

    assert_contains_all(
        &output.stderr,
        &["over 128 MiB", "fifo.jsonl: not a regular file", "loop.jsonl: Too many levels"],
    );
    assert_eq!(output.stderr.matches("lines that cannot be read").count(), 2);
    let status = serde_json::from_str(&output.expect_success()).unwrap();
    let expected_sessions = vec![json!({"context_tokens": 50_000, "unreadable_lines": 1}); 3];
    assert_json_includes(&status, json!({"sessions": expected_sessions}));
}

#[cfg(target_os = "linux")]
#[test]
fn daemon_rescans_after_an_inotify_queue_overflow() {
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let daemon = home.spawn_daemon();
    let mut first_session = home.create_session();
    first_session.add_turns(&[905_000]);
    home.assert_notifications(&mut first_session, &[WRITE_HANDOFF]);
    daemon.send_signal(Signal::STOP);
    wait_until("every daemon thread to stop", || is_process_stopped(daemon.0.id()));
    let queue_capacity: usize = home.read_file("/proc/sys/fs/inotify/max_queued_events").trim().parse().unwrap();
    // The kernel coalesces identical consecutive events, so the updates alternate between two files.
    let files = ["a", "b"].map(|name| File::create(home.claude_directory.join("projects/shop").join(name)).unwrap());
    for file in files.iter().cycle().take(queue_capacity + 100) {
        file.set_modified(SystemTime::now()).unwrap();
    }
    let mut session_after_overflow = Transcript::new(&home.claude_directory, &home.root_directory.join("blog"));
    session_after_overflow.add_turns(&[905_000]).flush();

    daemon.send_signal(Signal::CONT);

    home.assert_notifications(&mut session_after_overflow, &[WRITE_HANDOFF]);
    assert_eq!(home.read_daemon_log().matches("events were lost").count(), 1);
}

#[cfg(target_os = "linux")]
#[test]
fn restarted_notification_server_receives_pending_alerts_but_no_stale_id() {
    let mut home = TestHome::new();
    let mut desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let mut delivered_session = home.create_session();
    let mut pending_session = home.create_session();
    delivered_session.add_turns(&[905_000]);
    home.assert_notifications(&mut delivered_session, &[WRITE_HANDOFF]);
    wait_until("two deliveries", || home.execute_sql("SELECT * FROM deliveries WHERE state = 'delivered'").len() == 2);
    desktop.notification_server = None;
    pending_session.add_turns(&[905_000]).flush();
    home.wait_for_log("no notification server");

    desktop.start_notification_server(&home);
    let pending_notifications = home.assert_notifications(&mut pending_session, &[WRITE_HANDOFF]);
    delivered_session.add_auto_compaction(967_000);
    let notifications = home.assert_notifications(&mut delivered_session, &[WRITE_HANDOFF, READ_HANDOFF]);

    let reused_id = get_notification_field(&pending_notifications[0], "id");
    assert_eq!(
        get_notification_field(&notifications[0], "id"),
        reused_id,
        "the new server must restart its id sequence"
    );
    assert_ne!(
        get_notification_field(&notifications[1], "id"),
        reused_id,
        "another session's notification must stay open"
    );
    assert_eq!(home.read_daemon_log().matches("no notification server").count(), 1);
    assert_eq!(home.read_daemon_log().matches("desktop: working again").count(), 1);
}

#[cfg(target_os = "linux")]
#[test]
fn daemon_recreates_a_removed_data_directory_or_database_and_keeps_its_lock() {
    let mut home = TestHome::new();
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    for (removal_count, removed_path) in [(1, home.data_directory.clone()), (2, home.data_directory.join("ledger.db"))]
    {
        fs::rename(removed_path, home.root_directory.join(format!("removed-{removal_count}"))).unwrap();

        wait_until("the daemon to restart", || {
            home.read_daemon_log().matches("watching ").count() == removal_count + 1
        });
        assert_eq!(home.read_daemon_log().matches("was deleted or replaced").count(), removal_count);
        assert_contains_all(&home.run_cli_expect_error(&["run"]), &["already running"]);

        let mut session = home.create_session();
        session.add_turns(&[905_000]);
        home.assert_notifications(&mut session, &[WRITE_HANDOFF]);
        assert_json_includes(
            &home.run_cli_json(&["alerts", "--session", &session.id]),
            json!({"alerts": [{"rule": "write-handoff"}]}),
        );
    }
}
