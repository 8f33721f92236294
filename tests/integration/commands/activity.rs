//! The activity of running clients in `status`, and switching to a session with `go`.

use std::process::Output;

use context_watch::util::time::MINUTE;

use crate::support::{home::ChildGuard, *};

/// Starts a mock client process for `session`, and adds it to Claude Code's process registry with `activity`.
fn spawn_mock_client(home: &TestHome, session: &mut Transcript, activity: &str) -> ChildGuard {
    let client = ChildGuard(home.build_command("sleep").arg("600").spawn().unwrap());
    let pid = client.0.id();
    session.flush();
    let registry_entry = json!({"pid": pid, "sessionId": session.id, "status": activity});
    home.write_file(format!("claude/sessions/{pid}.json"), registry_entry.to_string());
    client
}

/// Runs tmux with `arguments`, on a private server socket in `home`.
fn run_tmux(home: &TestHome, arguments: &[&str]) -> Output {
    home.build_command("tmux").arg("-S").arg(home.root_directory.join("tmux")).args(arguments).output().unwrap()
}

#[test]
fn go_selects_the_tmux_pane_of_the_session_that_waits_for_input() {
    let mut home = TestHome::new();
    run_tmux(&home, &["-f", "/dev/null", "new-session", "-d", "sleep 600", ";", "new-window", "-d", "sleep 600"]);
    let mut busy_session = home.create_session();
    let mut waiting_session = home.create_session();
    let mut closed_session = home.create_session();
    busy_session.add_turns(&[905_000]);
    waiting_session.add_user_message("Clean up.");
    closed_session.add_turns(&[40_000]).flush();
    let _busy_client = spawn_mock_client(&home, &mut busy_session, "busy");
    let _waiting_client = spawn_mock_client(&home, &mut waiting_session, "waiting");
    home.env.insert("TMUX", format!("{},1,0", home.root_directory.join("tmux").display()).into());
    home.env.insert("TMUX_PANE", "%1".into());
    home.run_post_tool_use_hook(&mut waiting_session);
    home.assert_status(&mut waiting_session, json!({"activity": "waiting"}));
    assert_contains_all(&home.run_cli_ok(&["status"]), &["waiting", "busy"]);

    let go_output = home.run_cli_ok(&["go"]);
    let selected_pane = run_tmux(&home, &["display-message", "-p", "#{pane_id}"]).stdout;
    run_tmux(&home, &["kill-server"]);

    assert_eq!(selected_pane, b"%1\n");
    assert_contains_all(&go_output, &[&waiting_session.id[..8], "attach -t"]);
    assert_contains_all(&home.run_cli_ok(&["go", &busy_session.id]), &["It runs", "as process"]);
    assert_contains_all(
        &home.run_cli_ok(&["go", &closed_session.id]),
        &[&format!("&& claude --resume {}", closed_session.id)],
    );
}

#[test]
fn status_shows_the_time_until_an_idle_compaction() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.set_record_age(42 * MINUTE).add_turns(&[40_000, 600_000]);
    let _client = spawn_mock_client(&home, &mut session, "idle");

    let table = home.run_cli_ok(&["status"]);

    assert_contains_all(&table, &["idle, compacts in 1"]);
}
