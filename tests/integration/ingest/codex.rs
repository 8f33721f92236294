//! Reading Codex rollouts, and resolving Codex's compaction limit.

use std::fs;

use crate::support::{rollout::Rollout, *};

/// Replaces the file of `rollout` with a zstd-compressed copy.
fn compress_rollout(home: &TestHome, rollout: &mut Rollout) {
    let uncompressed_path = rollout.transcript.flush().path.clone();
    let content = fs::read(&uncompressed_path).unwrap();
    let compressed_content = zstd::encode_all(content.as_slice(), 1).unwrap();
    rollout.transcript.path = home.write_file(uncompressed_path.with_extension("jsonl.zst"), compressed_content);
    fs::remove_file(uncompressed_path).unwrap();
}

/// Moves the file of `rollout` to Codex's `archived_sessions` directory.
fn archive_rollout(home: &TestHome, rollout: &mut Rollout) {
    let active_path = rollout.transcript.flush().path.clone();
    let archived_path = home.codex_directory.join("archived_sessions").join(active_path.file_name().unwrap());
    rollout.transcript.path = home.write_file(archived_path, fs::read(&active_path).unwrap());
    fs::remove_file(active_path).unwrap();
}

#[test]
fn both_rollout_formats_count_each_response_and_compaction_once() {
    for is_legacy in [false, true] {
        let home = TestHome::new();
        let mut rollout = home.create_rollout(is_legacy);

        rollout
            .add_turns(&[50_000, 20_000])
            .start_turn()
            .add_prompt("Go.")
            .add_command(244_000, "cat", &"a".repeat(3_939))
            .add_token_count();
        home.assert_status(
            &mut rollout.transcript,
            json!({"client": "codex", "model": "gpt-5.5", "branch": "main", "responses": 3, "compactions": 0}),
        );
        // `line_tokens` is the compaction limit.
        home.assert_status(
            &mut rollout.transcript,
            json!({"context_tokens": 245_000, "context_is_estimate": true, "line_tokens": 244_800}),
        );

        rollout.add_compaction(245_500);
        home.assert_status(&mut rollout.transcript, json!({"responses": 3, "context_tokens": 7_500}));

        rollout.finish_turn(30_000);
        home.assert_status(&mut rollout.transcript, json!({"context_tokens": 30_000, "context_is_estimate": false}));
        let duration_ms = (!is_legacy).then_some(30_000);
        home.assert_compactions(
            json!([{"trigger": "auto", "before_tokens": 245_000, "after_tokens": 29_900, "duration_ms": duration_ms}]),
        );
    }
}

#[test]
fn context_size_adds_earlier_reasoning_unless_the_usage_includes_it() {
    let home = TestHome::new();
    for (encrypted_content, reasoning_tokens) in [("A".repeat(160_000), 29_838), ("REDACTED".into(), 40)] {
        let mut rollout = home.create_rollout(false);

        rollout
            .start_turn()
            .add_prompt("One.")
            .add_response_item("reasoning", json!({"encrypted_content": encrypted_content}));
        rollout.finish_turn(50_000);
        home.assert_status(&mut rollout.transcript, json!({"context_tokens": 50_000}));

        rollout.add_turns(&[60_000]);
        let expected_tokens = 60_000 + reasoning_tokens;
        home.assert_status(
            &mut rollout.transcript,
            json!({"context_tokens": expected_tokens, "context_is_estimate": true}),
        );

        let usage_info = json!({
            "last_token_usage": {"input_tokens": 59_900, "output_tokens": 100}, "last_usage_includes_reasoning": true,
        });
        rollout.add_event("token_count", json!({"info": usage_info}));
        home.assert_status(&mut rollout.transcript, json!({"context_tokens": 60_000}));
    }
}

#[test]
fn limit_follows_the_codex_config() {
    let home = TestHome::new();
    let mut rollout = home.create_rollout(false);
    rollout.add_turns(&[20_100]);
    let cases = [
        ("", 244_800, "model"),
        ("model_auto_compact_token_limit = 270_000", 244_800, "model"),
        ("\u{feff}model_auto_compact_token_limit = 60000\r\n", 60_000, "settings"),
        ("profile = 'a'\n[profiles.a]\nmodel_auto_compact_token_limit = 70000", 70_000, "settings"),
        (
            "model_auto_compact_token_limit = 60000\nmodel_auto_compact_token_limit_scope = 'body_after_prefix'",
            80_000,
            "settings",
        ),
        ("model_post_turn_compact_threshold_percent = 50", 129_200, "settings"),
    ];
    for (config, expected_tokens, expected_source) in cases {
        let config_path = home.write_file("codex/config.toml", config);

        let expected_file = (expected_source == "settings").then_some(config_path);
        // `line_source` is the origin of the limit, and `line_file` is the config file that sets the limit.
        home.assert_status(
            &mut rollout.transcript,
            json!({"line_tokens": expected_tokens, "line_source": expected_source, "line_file": expected_file}),
        );
    }
}

#[test]
fn project_config_applies_only_to_a_trusted_project() {
    let home = TestHome::new();
    let mut rollout = home.create_rollout(false);
    rollout.add_turns(&[20_100]);
    home.write_file("shop/.codex/config.toml", "model_auto_compact_token_limit = 50000");

    for (trust_level, expected_tokens) in [("untrusted", 244_800), ("trusted", 50_000)] {
        let user_config = format!("[projects.'{}']\ntrust_level = '{trust_level}'", home.project_directory.display());
        home.write_file("codex/config.toml", user_config);
        home.assert_status(&mut rollout.transcript, json!({"line_tokens": expected_tokens}));
    }
}

#[test]
fn config_syntax_warning_has_the_line_number_but_no_values() {
    let home = TestHome::new();
    home.create_rollout(false).add_turns(&[20_100]).transcript.flush();
    home.write_file("codex/config.toml", "token = 'heron'\nmodel = heron");

    let warnings = home.run_cli(&["status"]).stderr;

    assert_contains_all(&warnings, &["config.toml: line 2"]);
    assert_contains_none(&warnings, &["heron"]);
}

#[test]
fn observed_limit_comes_only_from_an_auto_compaction() {
    let home = TestHome::new();
    let mut rollout = home.create_rollout(false);

    rollout
        .add_turns(&[60_000])
        .start_turn()
        .add_compaction(60_500)
        .add_event("task_complete", json!({}))
        .add_turns(&[70_000]);
    rollout.model = "gpt-6.2-sol";
    rollout.start_turn().add_compaction(70_500).add_prompt("Go.").finish_turn(20_000);
    rollout.model = "gpt-5.5";
    rollout.add_turns(&[80_000]);
    home.assert_status(&mut rollout.transcript, json!({"line_tokens": 244_800}));

    rollout.start_turn().add_compaction(80_500).add_prompt("Go.").finish_turn(20_000);
    home.assert_status(&mut rollout.transcript, json!({"line_tokens": 80_000, "line_source": "observed"}));
    home.assert_compactions(json!([{"trigger": "manual"}, {"trigger": "model-change"}, {"trigger": "auto"}]));
}

#[test]
fn thread_remains_one_session_after_revert_archiving_and_compression() {
    let home = TestHome::new();
    let mut rollout = home.create_rollout(false);
    rollout.start_turn().add_prompt("Go.").add_command(245_000, "ls", "").add_compaction(245_500).add_command(
        20_000,
        "./bench",
        "p99 latency 41.7 ms",
    );
    let revert_ordinal = rollout.finish_turn(21_000).next_ordinal;
    rollout.start_turn().add_prompt("Again.").add_command(40_000, "./bench", "p99 latency 88.8 ms");
    home.assert_status(&mut rollout.transcript, json!({"responses": 4}));

    compress_rollout(&home, &mut rollout);
    rollout.revert_to_ordinal(revert_ordinal).add_turns(&[22_000]);
    archive_rollout(&home, &mut rollout);
    compress_rollout(&home, &mut rollout);

    let expected_session = json!({
        "id": rollout.transcript.id, "responses": 5, "compactions": 1, "context_tokens": 22_000, "unreadable_lines": 0,
    });
    for data_directory in [&home.data_directory, &home.root_directory.join("new-data")] {
        let status = home.run_cli_json(&["status", "--all", "--data-dir", data_directory.to_str().unwrap()]);
        assert_json_includes(&status, json!({"sessions": [expected_session]}));
    }
    let restored_context = home.run_cli_ok(&["handoff", &rollout.transcript.id]);
    assert_contains_all(&restored_context, &["`./bench`: p99 latency 41.7 ms"]);
    assert_contains_none(&restored_context, &["88.8"]);
    assert_contains_all(&home.run_cli_ok(&["recall", "latency"]), &["41.7", "88.8"]);
}

#[test]
fn totals_exclude_sub_agents_and_records_copied_into_a_fork() {
    let home = TestHome::new();
    let mut parent = home.create_rollout(true);
    parent
        .start_turn()
        .add_prompt("Go.")
        .add_command(245_000, "ls", "")
        .add_compaction(0)
        .finish_turn(20_000)
        .transcript
        .flush();

    for source in [json!("cli"), json!({"subagent": {"thread_spawn": {}}})] {
        let mut fork =
            home.create_rollout_with_metadata(true, json!({"forked_from_id": parent.transcript.id, "source": source}));
        fork.transcript.advance_clock(500);
        for line in fs::read_to_string(&parent.transcript.path).unwrap().lines() {
            let record: serde_json::Value = serde_json::from_str(line).unwrap();
            fork.add_record(record["type"].as_str().unwrap(), record["payload"].clone());
        }
        fork.transcript.advance_clock(5_000);
        fork.add_turns(&[25_000]).transcript.flush();
    }

    home.assert_compactions(json!([{"session": parent.transcript.id}]));
    assert_json_includes(&home.run_cli_json(&["report"])["scope"], json!({"sessions": 2, "responses": 3}));
}

#[test]
fn invalid_frame_or_decompression_bomb_counts_as_one_unreadable_line() {
    let home = TestHome::new();
    let invalid_frame = b"no frame".to_vec();
    let decompression_bomb = zstd::encode_all(&[b' '; 1 << 20][..], 1).unwrap().repeat(2_000);
    for trailing_bytes in [invalid_frame, decompression_bomb] {
        let mut rollout = home.create_rollout(false);
        rollout.add_turns(&[20_000]);
        compress_rollout(&home, &mut rollout);

        rollout.transcript.add_raw_bytes(trailing_bytes);

        home.assert_status(&mut rollout.transcript, json!({"context_tokens": 20_000, "unreadable_lines": 1}));
    }
}

#[test]
fn commands_distinguish_clients_once_both_have_sessions() {
    let home = TestHome::new();

    home.create_session().add_turns(&[900_000]).add_auto_compaction(901_000).flush();
    for command in ["status", "compactions"] {
        assert_contains_none(&home.run_cli_ok(&[command]), &["claude ", "claude\n", "codex"]);
    }

    home.create_rollout(false).add_turns(&[20_000, 245_000]).add_compaction(245_500).transcript.flush();
    for command in ["status", "compactions"] {
        assert_contains_all(&home.run_cli_ok(&[command]), &["claude", "codex"]);
        assert_contains_none(&home.run_cli_ok(&[command, "--client", "Codex"]), &["900,000", "901,000"]);
    }
    let default_report = home.run_cli_json(&["report"]);
    assert_json_includes(
        &default_report["scope"],
        json!({"client": "claude", "responses": 1, "sessions_of_other_clients": 1}),
    );
    assert_contains_all(&home.run_cli_ok(&["report"]), &["--client codex"]);
    let codex_report = home.run_cli_json(&["report", "--client", "codex"]);
    assert_json_includes(&codex_report, json!({"scope": {"responses": 2}, "cache": null}));
    assert_contains_all(
        &home.run_cli_ok(&["report", "cache", "--client", "codex"]),
        &["Left out: Codex does not record"],
    );

    home.write_config("clients = ['claude']");
    assert_json_includes(&home.run_cli_json(&["status", "--all"]), json!({"sessions": [{"client": "claude"}]}));
    assert_contains_all(&home.run_cli_expect_error(&["status", "--client", "codex"]), &["not among the `clients`"]);
}

#[test]
fn check_evaluates_the_output_of_a_codex_exec_batch_run() {
    let home = TestHome::new();
    let mut rollout = home.create_rollout_with_metadata(false, json!({"source": "exec"}));
    rollout.add_turns(&[245_000]);
    home.assert_status(&mut rollout.transcript, json!({"mode": "batch"}));
    let start_event = json!({"type": "thread.started", "thread_id": rollout.transcript.id}).to_string();
    let complete_output = format!("{start_event}\n{}\n", json!({"type": "turn.completed"}));

    assert_eq!(home.run_cli_with_stdin(&["check"], &complete_output).exit_code, 0);
    assert_eq!(home.run_cli_with_stdin(&["check"], &start_event).exit_code, 1);

    rollout.add_compaction(245_500).transcript.flush();
    assert_contains_all(&home.run_cli_with_stdin(&["check"], &complete_output).stderr, &["compacted from 245,000"]);
    assert_eq!(home.run_cli(&["check", rollout.transcript.path.to_str().unwrap()]).exit_code, 1);
}

#[test]
fn plaintext_summary_is_compared_only_with_facts_of_its_cycle() {
    let home = TestHome::new();
    let mut rollout = home.create_rollout(true);
    rollout
        .start_turn()
        .add_prompt("Go.")
        .add_command(20_000, "git commit", "[main 7f3a9c1] Round once")
        .add_compaction(245_000);
    rollout.add_command(20_000, "git commit", "[main 1234abc] More").add_command(
        21_000,
        "./bench",
        "p99 latency 41.7 ms",
    );
    rollout.add_record("compacted", json!({"message": "We made 1234abc."})).add_turns(&[20_000]).transcript.flush();

    let report = home.run_cli_json(&["report"]);

    let expected_losses = json!({"compactions": 1, "items": 2, "kept_share": 0.5});
    assert_json_includes(&report, json!({"compactions": {"count": 2}, "losses": expected_losses}));
}
