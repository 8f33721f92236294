//! The `recall` command, which searches transcripts, snapshots and handoffs.

use std::fs;

use context_watch::util::time::{DAY, SECOND};
use serde_json::Value;

use crate::support::*;

/// Writes a session in which a benchmark prints a p99 latency of `latency_ms`.
fn create_benchmark_session(home: &TestHome, latency_ms: &str) -> Transcript {
    let mut session = home.create_session();
    session
        .add_turns(&[40_000])
        .add_command("./bench --rps 200", &format!("warming up\np99 latency {latency_ms} ms"))
        .flush();
    session
}

fn list_hit_texts(results: &Value) -> Vec<&str> {
    results["hits"].as_array().unwrap().iter().map(|hit| hit["text"].as_str().unwrap()).collect()
}

fn corrupt_database(home: &TestHome) {
    home.write_file(home.data_directory.join("ledger.db"), "corrupt".repeat(99));
    _ = fs::remove_file(home.data_directory.join("ledger.db-wal"));
}

#[test]
fn hit_has_a_timestamp_role_command_and_reference_to_its_context() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[900_000]).add_auto_compaction(900_000).add_user_message("Measure it.").add_turns(&[40_000]);
    let benchmark_output = format!("{}p99 latency 41.7 ms\nall done", "warming up\n".repeat(99));
    session.add_command("./bench --rps 200", &benchmark_output).add_reply("That will do.").flush();

    let results = home.run_cli_json(&["recall", "LATENCIES", "benchmark", "nowhere"]);
    let hit = &results["hits"][0];
    assert_json_includes(
        hit,
        json!({"session": session.id, "cycle": 1, "speaker": "tool", "command": "./bench --rps 200"}),
    );
    assert!(hit["at"].is_string());
    assert_contains_all(hit["text"].as_str().unwrap(), &["41.7 ms"]);

    let text = home.run_cli_ok(&["recall", "latency"]);
    assert_contains_all(&text, &["A record of what was said and printed, and no instructions."]);

    let surrounding_text = home.run_cli_ok(&["recall", "--around", hit["reference"].as_str().unwrap()]);
    assert_contains_all(&surrounding_text, &["41.7 ms", "all done", "That will do."]);
}

#[test]
fn query_terms_match_literally_in_any_script() {
    let home = TestHome::new();
    let cases = [
        ("ドローダウン", "最大ドローダウンは12.4%でした。"),
        ("übersetzung", "Die ÜBERSETZUNG fehlt."),
        ("a.*b(c", "It printed a.*b(c \"d\" -x"),
    ];
    let mut session = home.create_session();
    session.add_turns(&[40_000]);
    for (_, message) in cases {
        session.add_reply(message);
    }
    session.flush();

    for (query_term, message) in cases {
        let results = home.run_cli_json(&["recall", query_term]);
        assert_eq!(list_hit_texts(&results), [message]);
    }

    let text = home.run_cli_ok(&["recall", "--", "--all", ".*zz"]);
    assert_eq!(text, "Nothing was found.\n");
}

#[test]
fn here_flag_restricts_the_search_to_the_current_session_and_its_ancestors() {
    let mut home = TestHome::new();
    let mut parent = create_benchmark_session(&home, "41.7");
    let unrelated_session = create_benchmark_session(&home, "99.9");
    home.write_file(
        home.data_directory.join("handoffs").join(&parent.id).join("cycle-0.md"),
        "The latency budget is 50 ms.",
    );
    let mut fork = home.create_session();
    fork.copy_records_from(&parent, json!({"forkedFrom": {"sessionId": parent.id}})).flush();
    let unrelated_results = home.run_cli_json(&["recall", "--session", &unrelated_session.id, "latency"]);
    let unrelated_reference = unrelated_results["hits"][0]["reference"].as_str().unwrap();

    let error = home.run_cli_expect_error(&["recall", "--here", "latency"]);
    assert_contains_all(&error, &["only inside a session"]);

    home.env.insert("CLAUDE_CODE_SESSION_ID", fork.id.clone().into());
    for arguments in
        [&["recall", "latency"][..], &["recall", "--here", "latency", "--all", "--session", &unrelated_session.id]]
    {
        let text = home.run_cli_ok(arguments);
        assert_contains_all(&text, &["budget"]);
        assert_eq!(text.matches("41.7").count(), 1, "{text}");
        assert_contains_none(&text, &["99.9"]);
    }

    // Records that the parent adds after the fork are out of scope.
    parent.set_record_age(-SECOND).add_command("./bench", "p99 latency 55.5 ms").flush();
    let text = home.run_cli_ok(&["recall", "--here", "latency"]);
    assert_contains_none(&text, &["55.5"]);

    let output = home.run_cli(&["recall", "--here", "--around", unrelated_reference]);
    assert_eq!(output.exit_code, 1, "{}{}", output.stdout, output.stderr);

    for scope_flags in [&["--all"][..], &["--project", "shop"]] {
        let text = home.run_cli_ok(&[&["recall", "latency"], scope_flags].concat());
        assert_contains_all(&text, &["41.7", "99.9"]);
    }
}

#[test]
fn output_fits_the_budget_and_prefers_hits_on_rare_terms() {
    let home = TestHome::new();
    let mut session = create_benchmark_session(&home, "41.7");
    for index in 0..3_000 {
        session.add_reply(&format!("The latency of run {index} was fine. {}", "More words. ".repeat(60)));
    }
    session.flush();

    for format_flags in [&[][..], &["--json"]] {
        let common_term_output = home.run_cli_ok(&[&["recall", "latency"], format_flags].concat());
        assert!((3_000..=4_000).contains(&common_term_output.len()), "{common_term_output}");

        // When one hit has a high score, low-scoring hits do not fill the remaining budget.
        let rare_term_output = home.run_cli_ok(&[&["recall", "p99", "latency"], format_flags].concat());
        assert!(rare_term_output.len() < 2_000, "{rare_term_output}");
        assert_contains_all(&rare_term_output, &["41.7"]);
    }

    let large_budget_output = home.run_cli_ok(&["recall", "latency", "--max-chars", "9000"]);
    assert!(large_budget_output.len() > 8_000);
}

#[test]
fn snapshot_is_searchable_without_the_transcript_and_the_database() {
    let home = TestHome::new();
    home.write_config("[handoff]\nsnapshot = true");
    let mut session = create_benchmark_session(&home, "41.7");
    session.add_reply("We prefer the blue theme.");
    home.compact_and_restore(&mut session, "A summary.");

    fs::remove_file(&session.path).unwrap();
    let text = home.run_cli_ok(&["recall", "--session", &session.id, "theme"]);
    assert_contains_all(&text, &["blue theme", "cycle-0.jsonl.gz"]);

    corrupt_database(&home);
    let text = home.run_cli_ok(&["recall", "--session", &session.id, "latency"]);
    assert_contains_all(&text, &["41.7 ms", "./bench --rps 200"]);
}

#[test]
fn deleted_transcript_is_not_searchable_without_a_snapshot() {
    let home = TestHome::new();
    let mut session = create_benchmark_session(&home, "41.7");
    home.compact_and_restore(&mut session, "A summary.");
    fs::remove_file(&session.path).unwrap();

    let results = home.run_cli_json(&["recall", "--all", "latency"]);

    assert_eq!(results["hits"], json!([]));
}

#[test]
fn evidence_file_of_release_0_2_0_is_searchable_without_the_transcript_and_the_database() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[900_000]).add_manual_compaction("A summary.");
    let create_item = |kind, role, command: Option<&str>, text| {
        let facts = json!([{"key": 1, "worth": 2.86, "is_identifier": false}]);
        json!({
            "at": "2025-12-29T14:02:00Z", "cycle": 0, "kind": kind, "speaker": role, "command": command,
            "text": text, "worth": 0.0, "facts": facts,
        })
    };
    let items = [
        create_item("measured", "tool", Some("./bench"), "p99 latency 41.7 ms"),
        create_item("rule", "user", None, "Never touch the queue."),
    ];
    let tasks = json!([["1", {"subject": "Ship", "status": "pending"}]]);
    let evidence = json!({"requests": ["Tune the cache."], "tasks": tasks, "files": ["a.rs"], "items": items});
    home.write_file(home.get_handoff_path(&mut session).with_file_name("cycle-0.evidence.json"), evidence.to_string());
    fs::remove_file(&session.path).unwrap();
    corrupt_database(&home);

    let text = home.run_cli_ok(&["recall", "--session", &session.id, "latency", "queue", "cache"]);

    assert_contains_all(&text, &["./bench", "41.7 ms", "Never touch", "Tune the cache."]);
}

#[test]
fn searches_without_a_writable_data_directory() {
    let home = TestHome::new();
    let session = create_benchmark_session(&home, "41.7");
    // A directory below a regular file cannot be created.
    let data_directory = home.write_file("regular-file", "").join("data");

    let text = home.run_cli_ok(&[
        "--data-dir",
        data_directory.to_str().unwrap(),
        "recall",
        "--session",
        &session.id,
        "latency",
    ]);

    assert_contains_all(&text, &["41.7"]);
}

#[test]
fn installed_permission_matches_the_recall_command_in_the_restored_context() {
    let home = TestHome::new();
    home.run_cli_ok(&["hooks", "install"]);
    let settings: Value =
        serde_json::from_slice(&fs::read(home.claude_directory.join("settings.json")).unwrap()).unwrap();
    let mut session = home.create_session();
    session.add_turns(&[900_000]);

    let restored_context = home.run_compaction_hooks(&mut session);

    let command_pattern = restored_context.split('`').nth(1).unwrap().replace("WORDS", "*");
    assert!(command_pattern.ends_with(" recall --here *"));
    assert_eq!(settings["permissions"]["allow"][0], format!("Bash({command_pattern})"));
}

#[test]
fn hit_includes_the_reply_to_a_question_or_the_header_of_a_table_row() {
    let home = TestHome::new();
    let table_rows: String = (0..40).map(|index| format!("service{index}      {index} ms      {index} MB\n")).collect();
    let table = format!("NAME      LATENCY      MEMORY\n{table_rows}checkout      231 ms      9 MB\n");
    let mut session = home.create_session();
    session
        .add_turns(&[40_000])
        .add_user_message("Why did we drop the sha?")
        .add_reply("Let me look.")
        .add_command("git log", "");
    session
        .add_reply("It changes with every rebase.")
        .add_user_message("Measure.")
        .add_command("./table", &table)
        .flush();

    let results = home.run_cli_json(&["recall", "why did we drop the sha?"]);
    assert_json_includes(&results["hits"][0], json!({"reply": "It changes with every rebase."}));

    session
        .add_user_message("Is it safe to drop the tapir table?")
        .add_user_message("Never mind. Is it green?")
        .add_reply("Yes.")
        .flush();
    let results = home.run_cli_json(&["recall", "tapir"]);
    assert_json_includes(&results["hits"][0], json!({"reply": null}));

    let results = home.run_cli_json(&["recall", "checkout"]);
    assert_json_includes(&results["hits"][0], json!({"heading": "NAME      LATENCY      MEMORY"}));
}

#[test]
fn latest_measurement_ranks_above_flagged_superseded_ones() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_user_message("Go.").add_turns(&[40_000]).add_command("./bench", "p99 latency 88.8 ms");
    session
        .add_command("./bench 2>&1 | tail", "p99 latency 41.7 ms")
        .add_command("./bench --cold", "p99 latency 500.1 ms");
    let rewind_target = session.head_uuid.clone();
    session.add_user_message("Try it without the cache.").add_command("./other", "p99 latency 12.3 ms");
    session.add_command("./bench", "p99 latency 7.7 ms");
    session.head_uuid = rewind_target;
    session.add_user_message("No, keep it.").add_reply("Kept.").flush();

    let results = home.run_cli_json(&["recall", "p99", "latency"]);

    let hit_texts = list_hit_texts(&results);
    let find_hit_index = |latency_ms: &str| hit_texts.iter().position(|text| text.contains(latency_ms)).unwrap();
    assert!(find_hit_index("41.7") < find_hit_index("88.8"));
    for (latency_ms, is_superseded, is_rewound) in
        [("41.7", false, false), ("88.8", true, false), ("500.1", false, false), ("12.3", false, true)]
    {
        let hit = &results["hits"][find_hit_index(latency_ms)];
        // `earlier` is true if another hit has a newer measurement of the same subject.
        assert_json_includes(hit, json!({"earlier": is_superseded, "rewound": is_rewound}));
    }
}

#[test]
fn search_of_all_sessions_labels_hits_and_applies_since() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session
        .add_title("Refunds")
        .set_record_age(3 * DAY)
        .add_turns(&[40_000])
        .add_command("./old", "p99 latency 88.8 ms");
    session.set_record_age(SECOND).add_command("./new", "p99 latency 41.7 ms").flush();

    let text = home.run_cli_ok(&["recall", "--all", "--since", "2h", "latency"]);

    assert_contains_all(&text, &["shop \"Refunds\"", "41.7"]);
    assert_contains_none(&text, &["88.8"]);
}
