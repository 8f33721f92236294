//! Reading transcripts that are appended to, rewritten, moved or malformed.

use std::{
    fs::{self, File},
    io::{Seek, SeekFrom, Write},
    mem,
    path::Path,
};

use context_watch::{
    clients::{ClientDirectory, claude::CLAUDE_CODE, codex::CODEX, transcripts},
    db::{self, Database},
    ingest::catch_up,
    util::time::{MINUTE, SECOND},
};
use serde_json::Value;

use crate::support::{
    home::dump_imported_rows,
    transcript::{build_usage, merge_objects},
    *,
};

/// Reads the new records of the transcript at `path` into `database`, in this process.
fn ingest_in_process(database: &Database, client_directory: &ClientDirectory, path: &Path) {
    let transcript = transcripts::Transcript::from_path(client_directory, path).unwrap();
    catch_up::ingest_transcript(database, &transcript).unwrap();
}

/// Returns a random chunk length for `bytes`, biased towards the edge cases just before and after the first newline.
fn choose_chunk_length(rng: &mut fastrand::Rng, bytes: &[u8]) -> usize {
    let newline_index = bytes.iter().position(|&byte| byte == b'\n').unwrap_or(0);
    let random_length = rng.clone().usize(1..3_000);
    let length = rng.choice([random_length, newline_index.max(1), newline_index + 1]).unwrap();
    length.min(bytes.len())
}

/// Parses `transcript` with `serde_json`, and serializes it without the fields that the database does not need.
fn normalize_transcript(transcript: &[u8]) -> String {
    let mut normalized = String::new();
    for line in transcript.split(|&byte| byte == b'\n') {
        let line = str::from_utf8(line).unwrap().trim_start_matches('\0');
        let records = serde_json::Deserializer::from_str(line).into_iter::<Value>().map_while(Result::ok);
        for mut record in records {
            let Some(fields) = record.as_object_mut() else { continue };
            fields.shift_remove("toolUseResult");
            if record["type"] == "user" {
                record["message"] = Value::Null;
            }
            record.sort_all_objects();
            normalized += &format!("{record}\n");
        }
    }
    normalized
}

/// Returns a tool result whose content resembles a response record, which the scanner must skip.
fn build_result_with_nested_records(rng: &mut fastrand::Rng) -> Value {
    let nested_record =
        json!({"type": "assistant", "compactMetadata": {}, "message": {"id": "x", "usage": build_usage(9_000, 0)}});
    let content = format!("{nested_record}\\").repeat(rng.choice([1, 7, 2_000]).unwrap());
    json!({"type": "user", "message": {"content": content}, "toolUseResult": [nested_record]})
}

#[test]
fn chunked_reads_with_restarts_match_a_single_read() {
    for seed in 0..scale_iteration_count(40) {
        let home = TestHome::new();
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut session = home.create_session();
        let mut rollout = home.create_rollout(seed % 4 == 1);
        let (client_directory, writer) = if seed % 2 == 0 {
            session.add_random_records(&mut rng, 80);
            (ClientDirectory::new(&CLAUDE_CODE, &home.claude_directory), &mut session)
        } else {
            rollout.add_random_records(&mut rng, 80);
            (ClientDirectory::new(&CODEX, &home.codex_directory), &mut rollout.transcript)
        };
        let transcript_bytes = mem::take(&mut writer.pending_bytes);
        let mut database = Database::open(&home.data_directory, db::COMMAND_BUSY_TIMEOUT).unwrap();

        let mut remaining_bytes = &transcript_bytes[..];
        while !remaining_bytes.is_empty() {
            let chunk_length = choose_chunk_length(&mut rng, remaining_bytes);
            writer.add_raw_bytes(&remaining_bytes[..chunk_length]).flush();
            remaining_bytes = &remaining_bytes[chunk_length..];
            let should_restart = rng.u8(..30) == 0;
            if should_restart {
                database = Database::open(&home.data_directory, db::COMMAND_BUSY_TIMEOUT).unwrap();
            }
            ingest_in_process(&database, &client_directory, &writer.path);
        }

        let reference_directory = home.root_directory.join("reference");
        home.run_cli_ok(&["status", "--data-dir", reference_directory.to_str().unwrap()]);
        let expected_rows = dump_imported_rows(&reference_directory);
        assert!(expected_rows.len() > 20);
        assert_eq!(dump_imported_rows(&home.data_directory), expected_rows, "seed {seed}");
    }
}

#[test]
fn parallel_import_with_field_skipping_matches_a_full_json_parse() {
    const SESSION_COUNT: usize = 4;
    for seed in 0..scale_iteration_count(5) {
        let home = TestHome::new();
        let reference_home = TestHome::new();
        let mut rng = fastrand::Rng::with_seed(seed);
        let reference_database = Database::open(&reference_home.data_directory, db::COMMAND_BUSY_TIMEOUT).unwrap();
        let reference_client_directory = ClientDirectory::new(&CLAUDE_CODE, &reference_home.claude_directory);
        for _ in 0..SESSION_COUNT {
            let mut session = home.create_session();
            for _ in 0..10 {
                let tool_result = build_result_with_nested_records(&mut rng);
                session.add_random_records(&mut rng, 8).add_record(tool_result);
            }
            let relative_path = format!("claude/projects/shop/{}.jsonl", session.id);
            let normalized_path =
                reference_home.write_file(relative_path, normalize_transcript(&session.pending_bytes));
            ingest_in_process(&reference_database, &reference_client_directory, &normalized_path);
            session.flush();
        }

        home.run_cli_ok(&["status"]);

        let expected_rows = dump_imported_rows(&reference_home.data_directory);
        assert!(expected_rows.len() > 100);
        // The first rows are the sessions, whose read offsets differ.
        assert_eq!(
            dump_imported_rows(&home.data_directory)[SESSION_COUNT..],
            expected_rows[SESSION_COUNT..],
            "seed {seed}"
        );
    }
}

#[test]
fn response_counts_once_with_its_last_nonzero_usage() {
    let home = TestHome::new();
    let mut session = home.create_session();
    let zero_usage = json!({"input_tokens": 0, "cache_read_input_tokens": null});

    for token_usage in [zero_usage.clone(), build_usage(50_000, 10), build_usage(50_100, 10), zero_usage] {
        session.add_assistant_message(json!({"id": "response-1", "usage": token_usage})).add_user_message("A result.");
    }
    // Synthetic, progress and sub-agent records are not responses of this session.
    session.add_assistant_message(json!({"model": "<synthetic>", "usage": build_usage(9_000, 0)}));
    session.add_record(
        json!({"type": "progress", "data": {"type": "assistant", "message": {"usage": build_usage(9_000, 0)}}}),
    );
    session.set_common_field("isSidechain", true).add_turns(&[400_000]).add_auto_compaction(400_000);

    home.assert_status(&mut session, json!({"context_tokens": 50_100, "responses": 1, "compactions": 0}));
}

#[test]
fn context_size_comes_from_the_last_message_iteration() {
    let home = TestHome::new();
    let mut session = home.create_session();
    let iterations = [("message", 493_366), ("message", 494_588), ("advisor_message", 497_000)].map(
        |(iteration_type, context_tokens)| {
            merge_objects(json!({"type": iteration_type}), build_usage(context_tokens, 0))
        },
    );
    let total_usage = merge_objects(build_usage(987_954, 0), json!({"iterations": iterations}));

    session.add_assistant_message(json!({"usage": total_usage}));

    home.assert_status(&mut session, json!({"context_tokens": 494_588}));
}

#[test]
fn malformed_lines_are_counted_and_later_records_are_read() {
    let home = TestHome::new();
    let mut session = home.create_session();

    session
        .add_raw_bytes("\u{feff}")
        .add_turns(&[50_000])
        .add_raw_bytes("{\"type\":\"assistant\",\"message\":{\"id\":\"cut\n[1]\n\r\n\0\0");
    session.add_raw_bytes(b"{\"type\":\"future\",\"message\":\"\xff \\ud83d\",\"cwd\":7}");
    session.add_turns(&[60_000]).add_assistant_message(json!({"usage": {"input_tokens": u64::MAX}}));

    home.assert_status(&mut session, json!({"context_tokens": 60_000, "responses": 2, "unreadable_lines": 3}));
}

#[test]
fn long_line_is_skipped_only_above_128_mib() {
    let home = TestHome::new();
    let mut session = home.create_session();

    let content = json!([{"type": "text", "text": "x".repeat(5 << 20)}]);
    session.add_assistant_message(json!({"content": content, "usage": build_usage(50_000, 0)}));
    home.assert_status(&mut session, json!({"responses": 1}));

    let mut file = File::options().write(true).open(&session.path).unwrap();
    file.seek(SeekFrom::End(129 << 20)).unwrap();
    file.write_all(b"still the same line").unwrap();
    let warnings = home.run_cli(&["status"]).stderr;
    assert_contains_all(&warnings, &["skipped a line over 128 MiB"]);

    session.add_raw_bytes("{}\n").add_turns(&[60_000]);
    home.assert_status(&mut session, json!({"responses": 2, "unreadable_lines": 1}));
}

#[test]
fn rewritten_transcript_is_reread_without_deleting_earlier_rows() {
    let home = TestHome::new();
    let mut session = home.create_session();
    let first_cycle_bytes = session.add_turns(&[40_000, 965_000]).pending_bytes.clone();
    session.add_auto_compaction(967_000).add_turns(&[90_000]);
    home.assert_status(&mut session, json!({"responses": 3}));

    fs::write(&session.path, &first_cycle_bytes).unwrap();
    home.assert_status(&mut session, json!({"responses": 2, "compactions": 0, "context_tokens": 965_000}));

    fs::write(&session.path, "").unwrap();
    session.add_turns(&[10_000, 11_000, 12_000, 13_000]);
    home.assert_status(&mut session, json!({"responses": 4, "context_tokens": 13_000}));
    home.assert_compactions(json!([{"before_tokens": 967_000, "after_tokens": 90_000}]));
    assert_eq!(home.execute_sql("SELECT * FROM responses").len(), 7);
}

#[test]
fn truncated_or_restored_transcript_keeps_its_cycle_number() {
    let home = TestHome::new();
    let mut session = home.create_session();
    let first_cycle_bytes = session.add_turns(&[700_000]).pending_bytes.clone();
    let first_handoff_path = home.write_file(home.get_handoff_path(&mut session), "first handoff");
    session.add_auto_compaction(967_000).flush();
    let second_cycle_bytes = session.add_turns(&[90_000]).pending_bytes.clone();
    let second_handoff_path = home.get_handoff_path(&mut session);

    for content in [second_cycle_bytes, first_cycle_bytes] {
        fs::write(&session.path, content).unwrap();
        assert_eq!(home.get_handoff_path(&mut session), second_handoff_path);
    }

    session.add_turns(&[910_000]);
    let injected_context = home.run_post_tool_use_hook(&mut session);
    assert_contains_all(&injected_context, &[second_handoff_path.to_str().unwrap()]);

    home.write_file(&second_handoff_path, "second handoff");
    let restored_context = home.run_compaction_hooks(&mut session);
    assert_contains_all(&restored_context, &["second handoff"]);
    assert_eq!(fs::read_to_string(first_handoff_path).unwrap(), "first handoff");
    let expected_cycles = [0, 1, 1].map(|cycle| [rusqlite::types::Value::Integer(cycle)]);
    assert_eq!(home.execute_sql("SELECT cycle FROM responses ORDER BY seq"), expected_cycles);
}

#[test]
fn moved_transcript_continues_its_session_despite_a_stale_copy() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[40_000]);
    home.assert_status(&mut session, json!({"project": home.project_directory}));

    let content = fs::read(&session.path).unwrap();
    session.path = home.write_file(format!("claude/projects/moved/{}.jsonl", session.id), content);
    session.add_raw_bytes("{\"type\":\"relocated\",\"relocatedCwd\":\"/srv/moved\"}\n").add_turns(&[41_000]);

    for _ in 0..2 {
        home.assert_status(&mut session, json!({"project": "/srv/moved", "responses": 2, "context_tokens": 41_000}));
    }
    // `edition` increases each time the transcript is reread from the start.
    assert_eq!(home.execute_sql("SELECT * FROM responses WHERE edition = 0").len(), 2);
}

#[test]
fn duplicate_transcript_with_the_latest_record_is_preferred_to_a_longer_one() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.set_record_age(10 * MINUTE).add_turns(&[700_000, 780_000]).flush();
    let last_turn_bytes = session.add_turns(&[790_000]).pending_bytes.clone();
    session.flush();
    home.write_file(format!("claude/projects/backup/{}.jsonl", session.id), fs::read(&session.path).unwrap());

    fs::write(&session.path, last_turn_bytes).unwrap();
    home.assert_status(&mut session, json!({"context_tokens": 790_000, "responses": 3}));

    // The client is still writing a long line, so the last timestamp is far from the end of the file.
    let partial_line = format!("{{\"a\":\"{}", "x".repeat(100_000));
    session.set_record_age(0).add_turns(&[910_000]).add_raw_bytes(&partial_line);
    for _ in 0..2 {
        home.assert_status(&mut session, json!({"context_tokens": 910_000, "responses": 2}));
    }

    let content = fs::read(&session.path).unwrap();
    fs::write(&session.path, &content[..content.len() - partial_line.len()]).unwrap();
    home.assert_status(&mut session, json!({"context_tokens": 910_000, "responses": 2}));
}

#[test]
fn unreadable_transcript_is_reported_without_blocking_others() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[40_000]);

    fs::create_dir_all(home.claude_directory.join("projects/shop/directory.jsonl")).unwrap();

    home.assert_status(&mut session, json!({"responses": 1}));
    assert_contains_all(&home.run_cli(&["status"]).stderr, &["directory.jsonl", "not a regular file"]);
}

#[test]
fn responses_are_counted_separately_when_a_proxy_reuses_one_id() {
    let home = TestHome::new();
    let mut session = home.create_session();
    let add_turns = |session: &mut Transcript, context_sizes: [i64; 2]| {
        for context_tokens in context_sizes {
            let message = json!({"id": "fixed", "usage": build_usage(context_tokens, 500)});
            session
                .advance_clock(2 * SECOND)
                .add_user_message("Go on.")
                .add_assistant_message(message.clone())
                .add_assistant_message(message);
        }
    };

    add_turns(&mut session, [40_000, 165_000]);
    session.add_auto_compaction(167_400);
    home.assert_status(&mut session, json!({"responses": 2}));

    add_turns(&mut session, [60_000, 150_000]);
    home.assert_status(&mut session, json!({"context_tokens": 150_000, "responses": 4, "compactions": 1}));
}
