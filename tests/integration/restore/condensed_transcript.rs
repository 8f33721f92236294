//! The content of the condensed transcript, and the transcripts that it is computed from.

use std::{fs, io::Read};

use crate::support::{conversation::*, home::read_directory_tree, *};

fn add_benchmark_turn(conversation: &mut Conversation) -> &mut Conversation {
    conversation.add_prompt("Speed up the checkout. Never touch the refund queue.");
    conversation.add_command("./bench", "p99 latency 41.7 ms").add_reply("I chose Redis because we need sorted sets.")
}

/// Substrings of the prompt, the command output and the reply that `add_benchmark_turn` writes.
const BENCHMARK_TURN_SUBSTRINGS: [&str; 3] = ["Never touch the refund queue.", "p99 latency 41.7 ms", "I chose Redis"];

#[test]
fn entries_are_in_conversation_order_with_their_authors() {
    for target in Target::ALL {
        let mut conversation = Conversation::new(target);
        conversation.add_prompt("Use port 8080.").add_failed_command("./serve", "error: the address is in use");
        conversation.add_reply("The port is taken.").add_prompt("Use port 9090.");
        conversation.add_command("./serve --port 9090", "listening on 9090").add_reply("約定は412件でした。");
        let author_label =
            if Target::MAIN_AGENTS.contains(&target) { "user" } else { "assignment from the parent agent" };

        let entries = conversation.compact_and_restore().list_entries();

        assert_eq!(
            entries,
            [
                &format!("{author_label}: Use port 8080."),
                "failed `./serve`: error: the address is in use",
                "agent: The port is taken.",
                &format!("{author_label}: Use port 9090."),
                "ran `./serve --port 9090`: listening on 9090",
                "agent: 約定は412件でした。",
            ]
        );
    }
}

#[test]
fn sections_are_ordered_handoff_state_transcript() {
    for target in Target::MAIN_AGENTS {
        let mut conversation = Conversation::new(target);
        add_benchmark_turn(&mut conversation).write_handoff("Next: deploy to staging.");

        let text = conversation.compact_and_restore().text;

        assert_in_order(&text, &["recall --here WORDS", "<handoff>", "deploy to staging", "<state>", "<transcript>"]);
    }
}

#[test]
fn content_does_not_depend_on_the_summary() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session
        .add_user_message("Never touch the refund queue.")
        .add_command("./bench", "p99 latency 41.7 ms")
        .add_turns(&[900_000]);
    home.run_hook(&mut session, "PreCompact", json!({}));
    session.add_manual_compaction("SUMMARY: the p99 latency was 41.7 ms. Never touch the refund queue.");

    let text = home.restore_session(&mut session).text;

    assert_contains_all(&text, &["user: Never touch the refund queue.", "`./bench`: p99 latency 41.7 ms"]);
    assert_contains_none(&text, &["SUMMARY"]);
}

#[test]
fn file_reads_thinking_narration_notices_and_recall_output_are_omitted() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_user_message("Tune it.").add_reply("Let me look at the limits.");
    session.add_tool_call("Read", json!({"file_path": "/src/limits.md"}), json!({"content": "The limit is 77.7 ms."}));
    session.add_assistant_message(json!({"content": [{"type": "thinking", "thinking": "It may take 88.8 ms."}]}));
    session.add_user_message("<ci-monitor-event>Build 4711 took 66.6 s</ci-monitor-event>");
    session
        .add_command("ls src", "mod.rs")
        .add_command("context-watch recall latency", "p99 latency 55.5 ms")
        .add_reply("It is tuned.");

    let entries = home.restore_session(&mut session).list_entries();

    assert_eq!(entries, ["user: Tune it.", "agent: It is tuned."]);
}

#[test]
fn short_outputs_are_restored_in_any_language_and_format() {
    let cases = [
        (" count \n-------\n 918273\n(1 row)", "918273"),
        ("DELETE 48211", "DELETE 48211"),
        ("p-value 3.2e-05", "3.2e-05"),
        ("処理時間 １２．５秒", "１２．５秒"),
        ("import 17.5 ms", "17.5 ms"),
        ("Submitted batch job 5518234", "5518234"),
        ("ORA-00942: table or view does not exist", "ORA-00942"),
        ("Ошибка: соединение отклонено", "соединение"),
        ("[main 7f3a9c1] Round once", "7f3a9c1"),
    ];
    let mut conversation = Conversation::new(Target::Claude);
    for (index, (output, _)) in cases.iter().enumerate() {
        conversation.add_command(&format!("./query{index}"), output);
    }

    let text = conversation.compact_and_restore().text;

    assert_in_order(&text, &cases.map(|(_, expected)| expected));
}

#[test]
fn overwritten_states_of_a_progress_bar_are_omitted() {
    let mut conversation = Conversation::new(Target::Claude);
    conversation.add_command("./fetch", " 98%|████| 7.5 MB/s\r100%|████| 8.5 MB/s\nfetched 412 files");

    let text = conversation.compact_and_restore().text;

    assert_contains_all(&text, &["fetched 412 files"]);
    assert_contains_none(&text, &["7.5 MB/s"]);
}

#[test]
fn long_output_keeps_its_error_line_and_total_and_marks_the_truncation() {
    for target in Target::MAIN_AGENTS {
        let mut conversation = Conversation::new(target);
        let build_filler = |prefix: &str| -> String {
            (1..150)
                .map(|width| format!("{prefix} {}\n", "module ".repeat(width % 12) + &"x".repeat(width / 12)))
                .collect()
        };
        let error_line = "cart_test.py:31: AssertionError: total was off";
        let output =
            format!("{}{error_line}\n{}1 failed, 418 passed", build_filler("loading"), build_filler("closing"));
        conversation.add_prompt("Test it.").add_failed_command("pytest", &output);

        let entry = conversation.compact_and_restore().list_entries().pop().unwrap();

        assert_in_order(&entry, &["failed `pytest`", "…", error_line, "1 failed, 418 passed"]);
        assert!(entry.len() < output.len() / 2, "{entry}");
    }
}

#[test]
fn table_rows_are_restored_with_their_heading() {
    let mut conversation = Conversation::new(Target::Claude);
    conversation.add_command("./bench", "branches   stop hook\n381        425 ms");
    conversation.add_reply("| Files | Commit hook |\n|---|---|\n| 200 | 39.5 ms |");

    let text = conversation.compact_and_restore().text;

    assert_in_order(&text, &["branches", "stop hook", "381", "425 ms", "Commit hook", "200", "39.5 ms"]);
}

#[test]
fn long_paste_is_truncated_and_keeps_the_question_and_the_constraint() {
    for target in Target::MAIN_AGENTS {
        let mut conversation = Conversation::new(target);
        let log: String = (0..1_500).map(|index| format!("2026-12-01 10:00:00 worker {index} started\n")).collect();
        conversation.add_prompt(&format!("Why is this?\n{log}Do not restart it.\n{log}Thanks."));

        let transcript = conversation.compact_and_restore().get_tag_content("transcript");

        assert_in_order(&transcript, &["Why is this?", "Do not restart it.", "Thanks."]);
        assert!(transcript.matches("worker").count() < 1_000);
    }
}

#[test]
fn repeated_command_shows_its_first_and_last_run() {
    for target in Target::ALL {
        let mut conversation = Conversation::new(target);
        conversation.add_prompt("Tune it.");
        for latency in ["412.5", "120.5", "98.6", "55.1"] {
            conversation.add_command("./bench", &format!("p99 {latency} ms"));
        }
        conversation.add_command("./bench --rps=9", "p99 7.5 ms");

        let entries = conversation.compact_and_restore().list_entries();

        assert_eq!(
            entries[1..],
            [
                "ran `./bench`: p99 412.5 ms",
                "ran (last of 4 runs) `./bench`: p99 55.1 ms",
                "ran `./bench --rps=9`: p99 7.5 ms"
            ]
        );
    }
}

#[test]
fn failure_edit_and_passing_run_are_listed_without_annotation() {
    let mut conversation = Conversation::new(Target::Claude);
    conversation.add_failed_command("cargo test cart", "error: the total is off by one");
    conversation.add_edit("cart.rs").add_command("cargo test", "9 passed");

    let entries = conversation.compact_and_restore().list_entries();

    assert_eq!(
        entries,
        ["failed `cargo test cart`: error: the total is off by one", "edited: cart.rs", "ran `cargo test`: 9 passed"]
    );
}

#[test]
fn consecutive_edits_form_one_entry_of_distinct_paths() {
    for target in Target::MAIN_AGENTS {
        let mut conversation = Conversation::new(target);
        conversation.add_prompt("Fix it.").add_edit("cart.rs").add_edit("tax.rs").add_edit("cart.rs");
        conversation.add_command("make", "built").add_edit("main.rs");

        let entries = conversation.compact_and_restore().list_entries();

        assert_eq!(entries[1..], ["edited: cart.rs, tax.rs", "ran `make`: built", "edited: main.rs"]);
    }
}

/// Adds a turn in which a command prints the value 41.7.
fn add_measured_turn(session: &mut Transcript) {
    session.add_user_message("Tune it.").add_command("./bench", "p99 41.7 ms").add_turns(&[40_000]);
}

#[test]
fn rewound_work_is_omitted() {
    let home = TestHome::new();
    let mut session = home.create_session();
    add_measured_turn(&mut session);
    let rewind_target = session.head_uuid.clone();
    session
        .add_user_message("Always drop the index.")
        .add_command("./bench", "p99 88.8 ms")
        .add_user_message("More.")
        .add_reply("It took 77.7 ms.");
    session.head_uuid = rewind_target;

    let text = home.restore_session(session.add_turns(&[41_000])).text;

    assert_contains_all(&text, &["41.7"]);
    assert_contains_none(&text, &["88.8", "77.7", "drop the index"]);
}

#[test]
fn rewind_past_a_compaction_omits_the_later_work_of_that_cycle() {
    let home = TestHome::new();
    let mut session = home.create_session();
    add_measured_turn(&mut session);
    let rewind_target = session.head_uuid.clone();
    session.add_user_message("Always drop the index.").add_command("./bench", "p99 88.8 ms").add_turns(&[50_000]);
    let before_rewind = home.compact_and_restore(&mut session, "A summary.");
    session.head_uuid = rewind_target;

    let after_rewind = home.compact_and_restore(session.add_turns(&[41_000]), "Another summary.");

    assert_contains_all(&before_rewind, &["88.8"]);
    assert_contains_all(&after_rewind, &["41.7"]);
    assert_contains_none(&after_rewind, &["88.8", "drop the index"]);
}

#[test]
fn earlier_cycles_precede_the_restored_cycle() {
    for target in Target::ALL {
        let mut conversation = Conversation::new(target);
        add_benchmark_turn(&mut conversation).compact_and_restore();
        conversation.add_prompt("Add the index.").add_reply("The index exists.").compact_and_restore();
        conversation.add_prompt("Deploy it.").add_reply("It is deployed.");

        let transcript = conversation.compact_and_restore().get_tag_content("transcript");

        let later_parts = ["Add the index.", "precede an earlier compaction", "Deploy it."];
        assert_in_order(&transcript, &[BENCHMARK_TURN_SUBSTRINGS, later_parts].concat());
    }
}

#[test]
fn user_input_of_an_earlier_cycle_is_kept_when_the_restored_cycle_exceeds_the_budget() {
    for target in Target::MAIN_AGENTS {
        let mut conversation = Conversation::new(target);
        add_benchmark_turn(&mut conversation).add_compaction().add_prompt("Measure everything.");
        for index in 0..900 {
            conversation.add_command(&format!("./measure{index}"), &format!("case {index} took {index}.5 ms"));
        }

        let text = conversation.compact_and_restore().text;

        assert_contains_all(&text, &["Never touch the refund queue.", "case 899 took", "Earlier cycles may show only"]);
        assert_contains_none(&text, &["p99 latency"]);
    }
}

#[test]
fn fork_restores_its_parents_entries_once_and_only_up_to_the_fork() {
    let home = TestHome::new();
    let mut parent = home.create_session();
    parent.add_user_message("Never touch the refund queue.").add_turns(&[40_000]).add_auto_compaction(40_000);
    let parent_id = parent
        .add_user_message("Tune it.")
        .add_command("./bench", "p99 41.7 ms")
        .add_turns(&[30_000])
        .flush()
        .id
        .clone();
    let mut fork = home.create_session();
    fork.copy_records_from(&parent, json!({"forkedFrom": {"sessionId": parent_id}}))
        .add_user_message("Try a cache.")
        .add_turns(&[50_000]);
    parent.set_record_age(-5_000).add_user_message("Drop the index.").add_turns(&[31_000]).flush();

    let transcript = home.restore_session(&mut fork).get_tag_content("transcript");

    let counts =
        ["refund queue", "41.7", "Try a cache.", "Drop the index."].map(|part| transcript.matches(part).count());
    assert_eq!(counts, [1, 1, 1, 0], "{transcript}");
}

#[test]
fn fork_restores_the_parents_cycles_that_it_did_not_copy() {
    let home = TestHome::new();
    let mut parent = home.create_session();
    parent.add_user_message("Never touch the refund queue.").add_turns(&[40_000]).flush();
    parent.add_auto_compaction(40_000).add_user_message("Tune it.").add_turns(&[30_000]);
    let last_cycle_bytes = parent.pending_bytes.clone();
    let mut fork = home.create_session();
    parent.flush();
    fork.head_uuid = parent.head_uuid.clone();
    fork.clock = parent.clock;
    home.run_post_tool_use_hook(&mut parent);
    fork.add_raw_bytes(last_cycle_bytes).add_user_message("Try a cache.").add_turns(&[50_000]);

    let transcript = home.restore_session(&mut fork).get_tag_content("transcript");

    assert_in_order(&transcript, &["refund queue", "Tune it.", "Try a cache."]);
    assert_eq!(transcript.matches("Tune it.").count(), 1);
}

#[test]
fn predecessor_of_a_clear_contributes_to_a_later_compaction() {
    let mut home = TestHome::new();
    home.env.insert("CLAUDE_PID", "4194001".into());
    let mut predecessor = home.create_session();
    home.run_post_tool_use_hook(predecessor.add_user_message("Never touch the refund queue.").add_turns(&[40_000]));
    home.write_handoff(&mut predecessor, "The goal.");
    home.run_hook(&mut predecessor, "SessionEnd", json!({"reason": "clear"}));
    let mut successor = home.create_session();
    home.run_hook(&mut successor, "SessionStart", json!({"source": "clear"}));

    let text = home.compact_and_restore(successor.add_user_message("Deploy it.").add_turns(&[60_000]), "A summary.");

    assert_in_order(&text, &["user: Never touch the refund queue.", "compaction or /clear", "user: Deploy it."]);
}

#[test]
fn messages_that_claude_code_preserved_are_not_repeated() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_user_message("Tune it.").add_command("./bench", "p99 41.7 ms").add_turns(&[900_000]);
    let prompt_id = session.add_user_message("Explain the result.").head_uuid.clone();
    let reply_id = session.add_reply("The cache halves the latency.").head_uuid.clone();
    home.run_hook(&mut session, "PreCompact", json!({}));
    session.add_compaction(json!({"trigger": "auto", "preservedMessages": {"uuids": [prompt_id, reply_id]}}));

    let transcript = home.restore_session(&mut session).get_tag_content("transcript");

    assert_contains_all(&transcript, &["Tune it.", "41.7"]);
    assert_contains_none(&transcript, &["Explain the result.", "halves the latency"]);
}

#[test]
fn prompts_in_the_replacement_history_of_codex_are_not_repeated_in_full() {
    let home = TestHome::new();
    let mut rollout = home.create_rollout(false);
    let [preserved_prompt, dropped_prompt] = ["preserved", "dropped"].map(|word| {
        format!("Port the importer to the new queue, and measure it on the big feed. This is {word} text.")
    });
    rollout.start_turn().add_prompt(&dropped_prompt).finish_turn(20_000);
    rollout.start_turn().add_prompt(&preserved_prompt).add_command(240_000, "./bench", "p99 41.7 ms");
    home.run_hook(&mut rollout.transcript, "PreCompact", json!({}));
    let history = json!([{"role": "user", "content": [{"type": "input_text", "text": preserved_prompt}]}]);
    rollout.add_record("compacted", json!({"message": "", "replacement_history": history}));

    let text = home.run_hook_for_context(&mut rollout.transcript, "SessionStart", json!({"source": "compact"}));

    let transcript = text.split_once("<transcript>").unwrap().1;
    assert_in_order(transcript, &[&dropped_prompt, "the client kept this message in full", "41.7"]);
    assert_contains_none(transcript, &["preserved text"]);
}

#[test]
fn restore_leaves_no_conversation_text_on_disk() {
    for target in Target::ALL {
        let mut conversation = Conversation::new(target);
        conversation.add_prompt("Start.").add_reply("Started.");
        add_benchmark_turn(&mut conversation);

        let text = conversation.compact_and_restore().text;

        assert_contains_all(&text, &BENCHMARK_TURN_SUBSTRINGS);
        let home = &conversation.home;
        for (path, content) in
            read_directory_tree(&home.data_directory).into_iter().chain(read_directory_tree(&home.project_directory))
        {
            assert_contains_none(&path.display().to_string(), &["evidence.json", "extracted.md"]);
            let content = String::from_utf8_lossy(&content);
            assert!(
                !BENCHMARK_TURN_SUBSTRINGS.iter().any(|part| content.contains(part)),
                "{} contains conversation text",
                path.display()
            );
        }
    }
}

#[test]
fn handoff_command_computes_the_transcript_without_hooks() {
    for target in Target::MAIN_AGENTS {
        let mut conversation = Conversation::new(target);
        let session_id = add_benchmark_turn(&mut conversation).add_compaction().get_transcript().flush().id.clone();

        let stdout = conversation.home.run_cli_ok(&["handoff", &session_id]);

        assert_in_order(&stdout, &BENCHMARK_TURN_SUBSTRINGS);
        assert!(!conversation.home.data_directory.join("handoffs").exists());
    }
}

#[test]
fn secrets_are_masked_in_the_restore_the_commands_and_the_snapshot() {
    let home = TestHome::new();
    home.write_config("[handoff]\nsnapshot = true");
    let mut session = home.create_session();
    let token = format!("ghp_{}", "aB3dE6gH9jK2".repeat(3));
    session.add_user_message(format!("Always use {token} now.")).add_turns(&[900_000]);
    session.add_command(&format!("deploy --token {token}"), "error: 503 after 30.2 s for DB_PASSWORD=swordfish");
    let handoff_path = home.write_handoff(&mut session, &token);

    let mut outputs = vec![home.compact_and_restore(&mut session, "A summary.")];
    outputs.push(home.run_cli_ok(&["handoff", &session.id]));
    outputs.push(home.run_cli_ok(&["handoff", &session.id, "--json"]));
    outputs.push(home.run_cli_ok(&["recall", "--all", "deploy", "use"]));
    outputs.push(home.run_cli_ok(&["show", &session.id, "--lost"]));
    let mut snapshot = String::new();
    let snapshot_file = fs::File::open(handoff_path.with_extension("jsonl.gz")).unwrap();
    flate2::read::GzDecoder::new(snapshot_file).read_to_string(&mut snapshot).unwrap();
    outputs.push(snapshot);

    for output in outputs {
        assert_contains_all(&output, &["30.2 s", "[masked]"]);
        assert_contains_none(&output, &["aB3dE6", "swordfish"]);
    }
}

#[test]
fn malformed_records_do_not_affect_other_entries() {
    let malformed_lines: [&[u8]; 5] = [
        b"{\"type\":\"assistant\",\"mess\n",
        b"\xff\xfe\0\0\n",
        b"[1]\n",
        b"{\"type\":\"user\",\"message\":{\"content\":[7,null,{\"type\":[]}]}}\n",
        b"{\"type\":\"response_item\",\"payload\":{\"type\":\"function_call\",\"name\":7}}\n",
    ];
    for target in Target::ALL {
        let restore_with_inserted_lines = |lines: &[&[u8]]| {
            let mut conversation = Conversation::new(target);
            conversation.add_prompt("Tune it.").get_transcript().add_raw_bytes(lines.concat());
            conversation.add_command("./bench", "p99 41.7 ms").get_transcript().add_raw_bytes(lines.concat());
            conversation.add_reply("It is tuned.").get_transcript().add_raw_bytes(lines.concat());
            conversation.compact_and_restore().list_entries()
        };
        let expected_entries = restore_with_inserted_lines(&[]);

        let entries = restore_with_inserted_lines(&malformed_lines);

        assert_eq!(entries.len(), 3);
        assert_eq!(entries, expected_entries);
    }
}

#[test]
fn corrupt_database_does_not_affect_the_entries() {
    for target in Target::ALL {
        let mut conversation = Conversation::new(target);
        add_benchmark_turn(&mut conversation).add_compaction().add_prompt("Deploy it.").add_reply("It is deployed.");
        conversation.home.corrupt_database();

        let transcript = conversation.compact_and_restore().get_tag_content("transcript");

        assert_in_order(&transcript, &[&BENCHMARK_TURN_SUBSTRINGS[..], &["Deploy it.", "It is deployed."]].concat());
    }
}

#[test]
fn sub_agent_is_restored_only_after_the_announced_compaction_is_on_disk() {
    for target in Target::SUB_AGENTS {
        let mut conversation = Conversation::new(target);
        add_benchmark_turn(&mut conversation).add_compaction().add_prompt("Deploy it.").add_reply("It is deployed.");
        conversation.run_hook("PreCompact");

        let before_compaction = conversation.add_command("./deploy", "deployed").run_hook("PostToolUse");
        let after_compaction = conversation.add_compaction().run_hook("PostToolUse");
        let after_restore = conversation.run_hook("PostToolUse");

        assert_eq!(before_compaction, "");
        assert_contains_all(&after_compaction, &["Deploy it.", "./deploy"]);
        assert_eq!(after_restore, "");
    }
}

#[test]
fn pipeline_is_listed_only_if_it_has_side_effects() {
    let mut conversation = Conversation::new(Target::Claude);
    conversation.add_command("ls | sort | head", "a.tmp").add_command("ls | xargs rm -v", "removed a.tmp");

    let entries = conversation.compact_and_restore().list_entries();

    assert_eq!(entries, ["ran `ls | xargs rm -v`: removed a.tmp"]);
}

#[test]
fn record_after_a_partial_record_on_the_same_line_is_restored() {
    let mut conversation = Conversation::new(Target::Claude);
    let complete_record = r#"{"parentUuid":null,"type":"user","message":{"role":"user","content":"Use port 9090."}}"#;
    conversation
        .add_prompt("Start.")
        .get_transcript()
        .add_raw_bytes(format!("{{\"parentUuid\":null,\"type\":\"assi{complete_record}\n"));

    let text = conversation.compact_and_restore().text;

    assert_contains_all(&text, &["user: Use port 9090."]);
}

#[test]
fn last_call_without_a_result_is_listed() {
    let mut conversation = Conversation::new(Target::Claude);
    let tool_use = json!({"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {"command": "./migrate"}});
    conversation.add_prompt("Migrate.").get_transcript().add_assistant_message(json!({"content": [tool_use]}));

    let text = conversation.compact_and_restore().text;

    assert_contains_all(&text, &["called, with no result recorded, `./migrate`"]);
}

#[test]
fn secret_detection_precedes_line_deduplication() {
    let mut conversation = Conversation::new(Target::Claude);
    let name_line = "- name: PRODUCTION_REPORTING_DATABASE_PASSWORD";
    conversation.add_command("./render old", &format!("{name_line}\n  value: swordfish\ndone"));
    conversation.add_command("./render new", &format!("{name_line}\n  valueFrom: vault\ndone"));

    let text = conversation.compact_and_restore().text;

    assert_contains_none(&text, &["swordfish"]);
}

#[test]
fn typed_prompt_keeps_its_repeated_lines() {
    let line = "Restart the worker and wait for the health check.";
    let mut conversation = Conversation::new(Target::Claude);
    conversation.add_prompt(&format!("On staging:\n{line}\nOn production:\n{line}")).add_reply("OK.");

    let transcript = conversation.compact_and_restore().get_tag_content("transcript");

    assert_eq!(transcript.matches(line).count(), 2);
}

#[test]
fn truncation_does_not_join_two_lines() {
    // The second output also exceeds the size that the collector keeps.
    for sentence_count in [300, 400] {
        let filler = "This sentence only adds length to the line. ".repeat(sentence_count);
        let mut conversation = Conversation::new(Target::Claude);
        conversation.add_command("./report", &format!("Staging had 3 errors. {filler}\n{filler}It had 7 errors."));

        let text = conversation.compact_and_restore().text;

        assert_contains_all(&text, &["Staging had 3 errors.", "It had 7 errors."]);
        assert!(!text.lines().any(|line| line.contains("Staging had") && line.contains("It had 7")), "{text}");
    }
}

#[test]
fn short_answer_is_paired_only_with_a_single_question() {
    for (message, expected) in [
        ("Shall I drop the index?", "user, asked \"Shall I drop the index?\": yes"),
        ("Shall I drop the index? Or keep the table?", "user: yes"),
    ] {
        let mut conversation = Conversation::new(Target::Claude);
        conversation.add_prompt("Clean up.").add_reply(message).add_prompt("yes").add_reply("OK.").add_compaction();
        conversation.add_prompt("Go on.").add_reply("Done.");

        let text = conversation.compact_and_restore().text;

        assert_contains_all(&text, &[expected]);
    }
}
