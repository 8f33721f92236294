//! The `check` command, which fails a batch run that compacted or ended in an error.

use context_watch::util::time::HOUR;

use crate::support::*;

fn build_api_error_record(text: &str) -> serde_json::Value {
    let message = json!({"model": "<synthetic>", "content": [{"type": "text", "text": text}]});
    json!({"type": "assistant", "isApiErrorMessage": true, "message": message})
}

/// Checks `session` by id and by path, with `--max-context 980k`, and asserts the exit code and output.
#[track_caller]
fn assert_check_result(home: &TestHome, session: &mut Transcript, expected_code: i32, expected_texts: &[&str]) {
    session.flush();
    for target in [session.id.as_str(), session.path.to_str().unwrap()] {
        let output = home.run_cli(&["check", target, "--max-context", "980k"]);
        assert_eq!(output.exit_code, expected_code, "{}{}", output.stdout, output.stderr);
        assert_contains_all(&output.stdout, &[&session.id[..8]]);
        assert_contains_all(&output.stdout, expected_texts);
    }
}

#[test]
fn reports_the_result_and_failure_reason_of_each_session() {
    let home = TestHome::new();

    let mut recovered_session = home.create_session();
    recovered_session.add_turns(&[40_000]).add_record(build_api_error_record("Overloaded")).add_turns(&[50_000]);
    assert_check_result(&home, &mut recovered_session, 0, &["at most 50,000"]);

    let mut compacted_session = home.create_session();
    compacted_session.add_turns(&[960_000]).add_auto_compaction(967_000).add_turns(&[90_000]);
    assert_check_result(&home, &mut compacted_session, 1, &["dropped 953,000", " at 20"]);

    let mut overflowed_session = home.create_session();
    overflowed_session.add_turns(&[970_000]).add_record(build_api_error_record("Prompt is too long"));
    assert_check_result(&home, &mut overflowed_session, 1, &["exceeded the context window"]);

    let mut api_error_session = home.create_session();
    api_error_session.add_record(build_api_error_record("Invalid key"));
    assert_check_result(&home, &mut api_error_session, 1, &["ended in an API error"]);

    let mut session_without_response = home.create_session();
    session_without_response.add_user_message("Unanswered.");
    assert_check_result(&home, &mut session_without_response, 1, &["no response"]);

    let mut oversized_session = home.create_session();
    oversized_session.add_turns(&[990_000]);
    assert_check_result(&home, &mut oversized_session, 1, &["exceeded 980,000"]);
}

#[test]
fn copies_piped_client_output_to_stdout_unchanged() {
    let home = TestHome::new();
    let mut passing_session = home.create_session();
    passing_session.add_turns(&[40_000]).flush();
    let mut compacted_session = home.create_session();
    compacted_session.add_turns(&[960_000]).add_auto_compaction(967_000).flush();
    let session_without_transcript = home.create_session();
    let build_result_event =
        |session: &Transcript, is_error| json!({"type": "result", "session_id": session.id, "is_error": is_error});
    let init_event = json!({"type": "system", "subtype": "init", "session_id": passing_session.id});
    let success_event = build_result_event(&passing_session, false);
    let cases = [
        (format!("{success_event}\n"), 0),
        (format!("\u{feff}{:#}\r\n", json!([init_event, success_event])), 0),
        (format!("a warning\n{success_event}\n{}\n", build_result_event(&compacted_session, false)), 1),
        (build_result_event(&passing_session, true).to_string(), 1),
        (json!({"type": "result", "subtype": "error_max_turns", "session_id": passing_session.id}).to_string(), 1),
        (success_event.to_string().replace('}', ""), 1),
        (init_event.to_string(), 1),
        (build_result_event(&session_without_transcript, false).to_string(), 1),
        ("plain text".into(), 1),
        (String::new(), 1),
    ];
    for (stdin, expected_code) in cases {
        let output = home.run_cli_with_stdin(&["check"], &stdin);

        assert_eq!(output.exit_code, expected_code, "{stdin}\n{}", output.stderr);
        assert_eq!(output.stdout, stdin);
    }
}

#[test]
fn since_limits_the_check_to_later_records_and_fails_if_none_match() {
    let home = TestHome::new();
    let mut session = home.create_session();

    session.set_record_age(2 * HOUR).add_turns(&[960_000]).add_auto_compaction(967_000).flush();
    assert_contains_all(&home.run_cli_expect_error(&["check", "--since", "1h"]), &["no session"]);

    session.set_record_age(0).add_turns(&[90_000]).flush();
    assert_json_includes(
        &home.run_cli_json(&["check", "--since", "1h"]),
        json!({"ok": true, "sessions": [{"peak_tokens": 90_000}]}),
    );
    assert_eq!(home.run_cli(&["check", "--since", "3h"]).exit_code, 1);
    assert_contains_all(&home.run_cli_expect_error(&["check", "--since", "1h", "--mode", "batch"]), &["no session"]);
    assert_eq!(home.run_cli(&["check", &session.id, "--since", "2999-01-01"]).exit_code, 1);

    let error_event = json!({"type": "result", "is_error": true, "session_id": session.id}).to_string();
    let output = home.run_cli_with_stdin(&["check", "--since", "1h"], &error_event);
    assert_eq!(output.exit_code, 1);
    assert_eq!(output.stdout, error_event);
}

#[test]
fn fails_on_a_missing_transcript_path() {
    let home = TestHome::new();
    home.create_session().add_turns(&[40_000]).flush();

    let error = home.run_cli_expect_error(&["check", "missing.jsonl"]);

    assert_contains_all(&error, &["missing.jsonl"]);
}
