//! The `status` command.

use context_watch::util::time::{DAY, HOUR, MINUTE, SECOND};

use crate::support::*;

#[test]
fn prints_the_searched_directory_when_there_are_no_transcripts() {
    let home = TestHome::new();

    let stdout = home.run_cli_ok(&[]);

    assert_contains_all(&stdout, &[home.claude_directory.join("projects").to_str().unwrap(), "not running"]);
}

#[test]
fn growth_forecast_ignores_a_single_outlier() {
    let home = TestHome::new();
    let mut session = home.create_session();

    session.add_turns(&[500_000, 501_000, 502_000, 503_000, 866_000, 867_000]);

    home.assert_status(&mut session, json!({"growth_tokens": 1_000, "responses_left": 100}));
}

#[test]
fn growth_forecast_is_null_after_a_single_response() {
    let home = TestHome::new();
    // The growth of another session must not be used.
    home.create_session().add_turns(&[500_000, 501_000, 502_000, 503_000, 866_000, 867_000]).flush();
    let mut session = home.create_session();

    session.add_turns(&[500_000]);

    home.assert_status(&mut session, json!({"responses_left": null}));
}

#[test]
fn lists_at_least_five_recent_sessions_and_every_open_session() {
    let home = TestHome::new();
    let mut session_ids = Vec::new();
    for age_days in 2..10 {
        let mut session = home.create_session();
        session.set_record_age(age_days * DAY).add_turns(&[40_000]).flush();
        session_ids.push(session.id);
    }
    home.create_session().add_user_message("No response yet.").flush();
    let registry_entry = json!({"pid": std::process::id(), "sessionId": session_ids[7]});
    home.write_file("claude/sessions/1.json", registry_entry.to_string());

    let default_status = home.run_cli_json(&["status"]);
    let full_status = home.run_cli_json(&["status", "--all"]);

    let expected_sessions = [0, 1, 2, 3, 4, 7].map(|index| json!({"id": session_ids[index]}));
    assert_json_includes(&default_status["sessions"], json!(expected_sessions));
    assert_eq!(full_status["sessions"].as_array().unwrap().len(), 8);
}

#[cfg(target_os = "linux")]
#[test]
fn session_is_closed_when_another_process_reuses_the_client_pid() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[40_000]);

    let registry_entry = json!({"pid": std::process::id(), "procStart": "1", "sessionId": session.id});
    home.write_file("claude/sessions/1.json", registry_entry.to_string());

    home.assert_status(&mut session, json!({"open": false}));
}

#[test]
fn finished_batch_runs_collapse_into_one_row() {
    let home = TestHome::new();
    for _ in 0..3 {
        home.create_session()
            .set_record_age(12 * HOUR)
            .set_common_field("entrypoint", "sdk-cli")
            .add_turns(&[41_234])
            .flush();
    }

    let default_table = home.run_cli_ok(&["status"]);
    let full_table = home.run_cli_ok(&["status", "--all"]);

    assert_contains_all(&default_table, &["3 finished batch runs"]);
    assert_contains_none(&default_table, &["41,234"]);
    assert_eq!(full_table.matches("41,234").count(), 3);
}

#[test]
fn session_argument_must_match_exactly_one_session() {
    let home = TestHome::new();
    let [mut first_session, mut second_session] = [home.create_session(), home.create_session()];
    for session in [&mut first_session, &mut second_session] {
        session.add_title("Parser").add_turns(&[40_000]).flush();
    }

    let ambiguous_error = home.run_cli_expect_error(&["status", "parser"]);
    let id_prefix_output = home.run_cli_ok(&["status", &first_session.id[..8]]);
    let truncated_title_error = home.run_cli_expect_error(&["status", "Pars…"]);
    let sql_wildcard_error = home.run_cli_expect_error(&["status", "%"]);

    assert_contains_all(&ambiguous_error, &[&first_session.id, &second_session.id]);
    assert_contains_all(&id_prefix_output, &[&first_session.id, "40,000", "967,000 (from the model)"]);
    assert_contains_all(&truncated_title_error, &["no session", &first_session.id]);
    assert_contains_all(&sql_wildcard_error, &["no session"]);
}

#[test]
fn control_characters_in_a_title_are_removed_from_terminal_output() {
    let home = TestHome::new();
    let mut session = home.create_session();

    session.add_title("a\u{1b}[2J\u{9b}b\nc").add_turns(&[900_000]).add_auto_compaction(901_000);

    home.assert_status(&mut session, json!({"title": "a\u{9b}b\nc"}));
    for arguments in [&["status"][..], &["status", &session.id], &["compactions"]] {
        assert_contains_all(&home.run_cli_ok(arguments), &["a b c"]);
    }
}

#[test]
fn shows_the_time_until_the_prompt_cache_expires() {
    let home = TestHome::new();

    let mut recent_session = home.create_session();
    recent_session.set_record_age(30 * MINUTE - 30 * SECOND).add_turns(&[40_000]);
    home.assert_status(&mut recent_session, json!({"cache_warm": true}));
    assert_contains_all(&home.run_cli_ok(&["status", &recent_session.id]), &["warm for 30m"]);

    let mut expired_session = home.create_session();
    expired_session.set_record_age(2 * HOUR).add_turns(&[40_000]);
    home.assert_status(&mut expired_session, json!({"cache_warm": false}));
}
