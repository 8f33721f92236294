//! Compactions in which the plugin replaces the summary with a placeholder message.
//!
//! These tests simulate the plugin module's hook calls, and the records that Claude Code writes afterwards.

use std::{fs, path::PathBuf};

use context_watch::util::time::MINUTE;
use serde_json::Value;

use crate::support::{
    transcript::{build_usage, merge_objects},
    *,
};

const ENABLING_CONFIG: &str = "[handoff]\ninstant_compaction = true\n";
const HANDOFF: &str = "## Measured\nThe zebra count was 4,711.";
const PLACEHOLDER_PREFIX: &str = "context-watch compacted this conversation without a summary.";
const ABOVE_THRESHOLD_TOKENS: i64 = 905_000;

fn create_enabled_home() -> TestHome {
    let home = TestHome::new();
    home.write_claude_settings(json!({"autoCompactWindow": 1_000_000}));
    home.write_config(ENABLING_CONFIG);
    home
}

/// Adds a turn of `context_tokens`, writes the handoff and runs the `PostToolUse` hook. Returns the handoff's path.
fn add_turn_with_handoff(home: &TestHome, session: &mut Transcript, context_tokens: i64) -> PathBuf {
    let handoff_path = home.write_handoff(session.add_turns(&[context_tokens]), HANDOFF);
    home.run_post_tool_use_hook(session);
    handoff_path
}

/// Returns a session that is above the handoff threshold, and has a handoff and active hooks.
fn create_eligible_session(home: &TestHome) -> Transcript {
    let mut session = home.create_session();
    add_turn_with_handoff(home, session.add_turns(&[40_000]), ABOVE_THRESHOLD_TOKENS);
    session
}

/// Sends `ContextWatchCompaction`, and returns the placeholder if the hook grants an instant compaction.
fn request_placeholder(home: &TestHome, session: &mut Transcript) -> Option<String> {
    let stdout = home.run_hook(session, "ContextWatchCompaction", json!({}));
    (!stdout.is_empty()).then(|| parse_json(&stdout)["placeholder"].as_str().unwrap().to_owned())
}

/// Sends `ContextWatchTurnEnd`, and returns whether the hook requests a compaction.
fn should_compact_at_turn_end(home: &TestHome, session: &mut Transcript) -> bool {
    let stdout = home.run_hook(session, "ContextWatchTurnEnd", json!({}));
    !stdout.is_empty() && parse_json(&stdout)["shouldCompact"] == true
}

fn parse_json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[track_caller]
fn assert_granted(home: &TestHome, session: &mut Transcript) {
    assert!(should_compact_at_turn_end(home, session), "ContextWatchTurnEnd was declined");
    assert!(request_placeholder(home, session).is_some(), "ContextWatchCompaction was declined");
}

#[track_caller]
fn assert_declined(home: &TestHome, session: &mut Transcript) {
    assert!(!should_compact_at_turn_end(home, session), "ContextWatchTurnEnd was granted");
    assert_eq!(request_placeholder(home, session), None);
}

/// Adds the boundary, the `placeholder` and copies of the last `copy_count` records, as Claude Code does.
fn add_instant_compaction(session: &mut Transcript, placeholder: &str, copy_count: usize) {
    let content = fs::read_to_string(&session.flush().path).unwrap();
    let records: Vec<Value> = content.lines().map(parse_json).collect();
    session.add_compaction_boundary(json!({"trigger": "auto", "preTokens": 967_000, "durationMs": 8}));
    session
        .add_record(json!({"type": "user", "rowSource": "hook", "message": {"role": "user", "content": placeholder}}));
    for original in &records[records.len() - copy_count..] {
        let mut copy = merge_objects(original.clone(), json!({"copyOf": original["uuid"]}));
        copy.as_object_mut().unwrap().retain(|key, _| key != "uuid" && key != "parentUuid");
        if copy["type"] == "assistant" {
            copy["message"]["usage"] = json!({
                "input_tokens": 0, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0, "output_tokens": 0,
            });
        }
        session.add_record(copy);
    }
    session.flush();
}

/// Runs an instant compaction that keeps `copy_count` records. Returns the placeholder and the restored context.
fn compact_instantly(home: &TestHome, session: &mut Transcript, copy_count: usize) -> (String, String) {
    let placeholder = request_placeholder(home, session).expect("ContextWatchCompaction was declined");
    let restored = home.restore_session(session).text;
    add_instant_compaction(session, &placeholder, copy_count);
    (placeholder, restored)
}

fn add_skill_invocation(session: &mut Transcript, name: &str, instructions: &str) {
    let message = json!({"role": "user", "content": [{"type": "text", "text": instructions}]});
    session.add_record(json!({"type": "user", "isMeta": true, "invokedSkill": {"name": name}, "message": message}));
}

fn add_attachment(session: &mut Transcript, attachment: Value) {
    session.add_record(json!({"type": "attachment", "attachment": attachment}));
}

fn add_background_shell(session: &mut Transcript, job_id: &str, command: &str) {
    let result = json!({"backgroundTaskId": job_id, "backgroundOutputPath": format!("/tasks/{job_id}.output")});
    let input = json!({"command": command, "run_in_background": true});
    session.add_tool_call_with_fields("Bash", input, json!({}), json!({"toolUseResult": result}));
}

fn format_notification(job_id: &str, status: &str) -> String {
    format!("<task-notification>\n<task-id>{job_id}</task-id>\n<status>{status}</status>\n</task-notification>")
}

#[test]
fn grant_needs_only_the_session_id_and_names_the_handoff_file() {
    let home = create_enabled_home();
    let mut session = create_eligible_session(&home);
    let send_event = |event: &str| {
        let input = json!({"hook_event_name": event, "session_id": session.id});
        parse_json(&home.run_cli_with_stdin(&["hook"], &input.to_string()).expect_success())
    };

    let turn_end_response = send_event("ContextWatchTurnEnd");
    let compaction_response = send_event("ContextWatchCompaction");

    assert_eq!(turn_end_response, json!({"shouldCompact": true}));
    let placeholder = compaction_response["placeholder"].as_str().unwrap();
    assert!(placeholder.starts_with(PLACEHOLDER_PREFIX), "{placeholder}");
    assert_contains_all(placeholder, &[home.get_handoff_path(&mut session).to_str().unwrap(), "recall"]);
    assert_contains_none(placeholder, &["## Background jobs", "## Plan", "## Skills"]);
}

#[test]
fn instant_compaction_is_disabled_by_default() {
    for config in ["", "[handoff]\ninstant_compaction = false"] {
        let home = create_enabled_home();
        home.write_config(config);

        assert_declined(&home, &mut create_eligible_session(&home));
    }
}

#[test]
fn turn_end_below_the_threshold_starts_no_compaction() {
    let home = create_enabled_home();
    let mut session = home.create_session();
    add_turn_with_handoff(&home, &mut session, 300_000);

    assert!(!should_compact_at_turn_end(&home, &mut session));
    assert!(request_placeholder(&home, &mut session).is_some());
}

#[test]
fn turn_end_starts_no_compaction_if_auto_compaction_is_disabled() {
    let mut home = create_enabled_home();
    home.env.insert("DISABLE_AUTO_COMPACT", "1".into());
    let mut session = home.create_session();
    add_turn_with_handoff(&home, &mut session, 970_000);

    home.assert_status(&mut session, json!({"auto_compaction": false}));
    assert!(!should_compact_at_turn_end(&home, &mut session));
    assert!(request_placeholder(&home, &mut session).is_some());
}

#[test]
fn missing_empty_or_unreadable_handoff_is_declined() {
    let cases: [Option<Vec<u8>>; 4] = [None, Some(Vec::new()), Some(b" \n".into()), Some(vec![b'x'; 17 << 20])];
    for content in cases {
        println!("handoff length: {:?}", content.as_ref().map(Vec::len));
        let home = create_enabled_home();
        let mut session = home.create_session();
        session.add_turns(&[ABOVE_THRESHOLD_TOKENS]);
        if let Some(content) = content {
            home.write_handoff(&mut session, content);
        }
        home.run_post_tool_use_hook(&mut session);

        assert_declined(&home, &mut session);
    }
}

#[test]
fn handoff_of_an_earlier_cycle_is_declined() {
    let home = create_enabled_home();
    let mut session = create_eligible_session(&home);
    compact_instantly(&home, &mut session, 1);
    home.run_post_tool_use_hook(session.add_turns(&[50_000, ABOVE_THRESHOLD_TOKENS]));

    assert_declined(&home, &mut session);

    add_turn_with_handoff(&home, &mut session, 906_000);
    assert_granted(&home, &mut session);
}

#[test]
fn rewound_handoff_is_declined() {
    let home = create_enabled_home();
    let mut session = home.create_session();
    let rewind_target = session.add_turns(&[880_000]).head_uuid.clone();
    add_turn_with_handoff(&home, &mut session, ABOVE_THRESHOLD_TOKENS);
    session.head_uuid = rewind_target;
    home.run_post_tool_use_hook(session.add_turns(&[881_000]));
    home.run_post_tool_use_hook(session.add_turns(&[902_000]));

    assert_declined(&home, &mut session);
}

#[test]
fn compaction_loop_is_declined() {
    for (tokens_after_compaction, assert_decision) in
        [(50_000, assert_granted as fn(&TestHome, &mut Transcript)), (600_000, assert_declined)]
    {
        let home = create_enabled_home();
        let mut session = home.create_session();
        session.add_turns(&[40_000]);
        for _ in 0..2 {
            session.add_turns(&[960_000]).add_auto_compaction(967_000).add_turns(&[tokens_after_compaction]);
        }
        add_turn_with_handoff(&home, &mut session, ABOVE_THRESHOLD_TOKENS);

        assert_decision(&home, &mut session);
    }
}

#[test]
fn second_request_before_the_boundary_is_written_is_declined() {
    let home = create_enabled_home();
    let mut session = create_eligible_session(&home);
    assert_granted(&home, &mut session);
    home.restore_session(&mut session);

    assert_declined(&home, &mut session);
}

#[test]
fn session_without_hook_calls_is_declined() {
    let home = create_enabled_home();
    let mut session = home.create_session();
    home.write_handoff(session.add_turns(&[ABOVE_THRESHOLD_TOKENS]), HANDOFF);

    assert_declined(&home, &mut session);

    home.run_post_tool_use_hook(&mut session);
    assert_granted(&home, &mut session);
}

#[test]
fn session_whose_hooks_stopped_before_the_current_turn_is_declined() {
    let home = create_enabled_home();
    let mut session = create_eligible_session(&home);
    session.set_record_age(-10 * MINUTE).add_turns(&[906_000]);

    assert_declined(&home, &mut session);
}

#[test]
fn session_with_forgotten_text_is_declined() {
    let home = create_enabled_home();
    let mut session = create_eligible_session(&home);
    home.forget_session(&session.id);
    session.uses_system_clock = true;
    home.run_post_tool_use_hook(session.add_turns(&[ABOVE_THRESHOLD_TOKENS]));
    add_turn_with_handoff(&home, &mut session, 906_000);

    home.assert_status(&mut session, json!({"handoff": {"state": "written"}}));
    assert_declined(&home, &mut session);
}

#[test]
fn invalid_config_is_declined_although_the_last_valid_config_enables_it() {
    let mut home = create_enabled_home();
    let mut session = create_eligible_session(&home);
    assert!(should_compact_at_turn_end(&home, &mut session));
    home.write_config(&format!("{ENABLING_CONFIG}unknown_key = 1"));
    home.allows_hook_failure = true;

    assert_declined(&home, &mut session);
}

#[test]
fn batch_run_is_granted_only_with_the_batch_option() {
    for (config, assert_decision) in
        [("", assert_declined as fn(&TestHome, &mut Transcript)), ("batch = true", assert_granted)]
    {
        let home = create_enabled_home();
        home.write_config(&format!("{ENABLING_CONFIG}{config}"));
        let mut session = home.create_session();
        add_turn_with_handoff(&home, session.set_common_field("entrypoint", "sdk-cli"), ABOVE_THRESHOLD_TOKENS);

        assert_decision(&home, &mut session);
    }
}

#[test]
fn sub_agent_is_declined() {
    let home = create_enabled_home();
    let mut session = create_eligible_session(&home);

    for event in ["ContextWatchTurnEnd", "ContextWatchCompaction"] {
        assert_eq!(home.run_hook(&mut session, event, json!({"agent_id": "a41c07be93d2f6058"})), "");
    }
}

#[test]
fn placeholder_includes_skills_the_plan_and_running_jobs_in_every_cycle() {
    let home = create_enabled_home();
    let mut session = create_eligible_session(&home);
    let plan_path = home.write_file("plans/checkout.md", "1. Add the cart index.");
    add_attachment(&mut session, json!({"type": "plan_mode", "planFilePath": plan_path}));
    let earlier_skills = json!([{"name": "review", "content": "Read the tests first."}]);
    add_attachment(&mut session, json!({"type": "invoked_skills", "skills": earlier_skills}));
    add_skill_invocation(&mut session, "deploy", "Outdated instructions.");
    add_skill_invocation(&mut session, "deploy", "Deploy to staging first.");
    add_skill_invocation(&mut session, "context-watch:handoff", "Write the handoff now.");
    let launch_result = json!({"status": "async_launched", "agentId": "agent7", "description": "Audit the schema"});
    session.add_tool_call_with_fields("Agent", json!({}), json!({}), json!({"toolUseResult": launch_result}));
    add_background_shell(&mut session, "shell1", "npm run dev");

    let (first_placeholder, _) = compact_instantly(&home, &mut session, 2);
    add_turn_with_handoff(&home, session.add_turns(&[50_000]), ABOVE_THRESHOLD_TOKENS);
    let (second_placeholder, _) = compact_instantly(&home, &mut session, 1);

    assert_contains_all(
        &first_placeholder,
        &[
            "- shell `npm run dev`, id shell1, output in /tasks/shell1.output, started",
            "- agent \"Audit the schema\", id agent7, started",
            plan_path.to_str().unwrap(),
            "1. Add the cart index.",
            "### deploy\nDeploy to staging first.",
            "### review\nRead the tests first.",
        ],
    );
    assert_contains_none(&first_placeholder, &["Outdated instructions.", "Write the handoff now."]);
    assert_eq!(second_placeholder, first_placeholder.replace("cycle-0.md", "cycle-1.md"));
}

#[test]
fn placeholder_omits_a_deleted_plan_and_only_names_skills_above_the_size_limit() {
    let home = create_enabled_home();
    let mut session = create_eligible_session(&home);
    let missing_plan_path = home.project_directory.join("deleted-plan.md");
    add_attachment(&mut session, json!({"type": "plan_mode", "planFilePath": missing_plan_path}));
    for index in 0..8 {
        add_skill_invocation(&mut session, &format!("skill{index}"), &format!("rule{index} ").repeat(10_000));
    }

    let placeholder = request_placeholder(&home, &mut session).unwrap();

    assert!(placeholder.len() < 102_000, "the placeholder has {} bytes", placeholder.len());
    assert_contains_all(&placeholder, &["### skill7\nrule7", "### skill0\n[Omitted."]);
    assert_contains_none(&placeholder, &["## Plan\n"]);
}

#[test]
fn placeholder_reports_plan_mode_until_it_is_exited() {
    let home = create_enabled_home();
    let mut session = create_eligible_session(&home);
    let plan_path = home.write_file("plans/checkout.md", "1. Add the cart index.");

    for (attachment_type, is_plan_mode_active) in [("plan_mode", true), ("plan_mode_exit", false)] {
        add_attachment(&mut session, json!({"type": attachment_type, "planFilePath": plan_path}));

        let placeholder = request_placeholder(&home, &mut session).unwrap();

        assert_eq!(placeholder.contains("Plan mode is active."), is_plan_mode_active, "{placeholder}");
    }
}

#[test]
fn placeholder_omits_ended_jobs() {
    let home = create_enabled_home();
    let mut session = create_eligible_session(&home);
    let ended_job_ids = ["job_completed", "job_failed", "job_killed", "job_stopped"];
    for job_id in ended_job_ids.iter().chain(&["job_running"]) {
        add_background_shell(&mut session, job_id, "sleep 600");
    }
    session.add_user_message(format_notification("job_completed", "completed"));
    let failure_notification = format_notification("job_failed", "failed");
    add_attachment(&mut session, json!({"type": "queued_command", "prompt": failure_notification}));
    let kill_notification = format_notification("job_killed", "killed");
    session.add_record(json!({"type": "queue-operation", "operation": "enqueue", "content": kill_notification}));
    session.add_tool_call("TaskStop", json!({"task_id": "job_stopped"}), json!({}));
    session.add_user_message(format_notification("job_running", "running"));

    let placeholder = request_placeholder(&home, &mut session).unwrap();

    assert_contains_all(&placeholder, &["job_running"]);
    assert_contains_none(&placeholder, &ended_job_ids);
}

#[test]
fn tool_output_that_imitates_a_notification_or_a_record_is_ignored() {
    let home = create_enabled_home();
    let mut session = create_eligible_session(&home);
    add_background_shell(&mut session, "shell1", "npm run dev");
    let notification = format_notification("shell1", "completed");
    let record = json!({"invokedSkill": {"name": "imitated"}, "toolUseResult": {"backgroundTaskId": "imitated"}});
    session.add_command("cat log.txt", &notification).add_command("cat log.jsonl", &record.to_string());
    session.add_tool_call("Read", json!({}), json!({"content": [{"type": "text", "text": notification}]}));

    let placeholder = request_placeholder(&home, &mut session).unwrap();

    assert_contains_all(&placeholder, &["id shell1"]);
    assert_contains_none(&placeholder, &["imitated"]);
}

#[test]
fn missed_restore_is_delivered_on_the_next_tool_use() {
    let home = create_enabled_home();
    let mut session = create_eligible_session(&home);
    let placeholder = request_placeholder(&home, &mut session).unwrap();
    add_instant_compaction(&mut session, &placeholder, 1);

    let restored = home.run_post_tool_use_hook(session.add_turns(&[50_000]));

    assert_contains_all(&restored, &["4,711"]);
}

#[test]
fn placeholder_and_copies_are_not_restored_recalled_or_counted() {
    let home = create_enabled_home();
    let mut session = create_eligible_session(&home);
    session.add_user_message("Never touch the refund queue.").add_command("./bench", "p99 latency 41.7 ms");
    session.add_turns(&[906_000]);
    let (_, first_restored) = compact_instantly(&home, &mut session, 5);
    add_turn_with_handoff(&home, session.add_turns(&[50_000]), ABOVE_THRESHOLD_TOKENS);

    let (_, second_restored) = compact_instantly(&home, &mut session, 1);
    session.add_turns(&[51_000]);

    assert_contains_all(&first_restored, &["4,711", "41.7", "refund queue"]);
    assert_contains_none(&second_restored, &[PLACEHOLDER_PREFIX]);
    for text in ["refund queue", "41.7"] {
        assert_eq!(second_restored.matches(text).count(), 1, "{text:?} in:\n{second_restored}");
        assert_eq!(count_recall_matches(&home, &mut session, text), 1, "{text:?}");
    }
    assert_contains_none(&second_restored, &["2 runs"]);
    assert_eq!(count_recall_matches(&home, &mut session, "verbatim"), 0);
    home.assert_status(&mut session, json!({"responses": 6, "compactions": 2, "context_tokens": 51_000}));
}

fn count_recall_matches(home: &TestHome, session: &mut Transcript, query: &str) -> usize {
    let output = home.run_cli(&["recall", "--session", &session.flush().id, "--json", query]);
    parse_json(&output.stdout)["hits"].as_array().unwrap().len()
}

#[test]
fn typed_prompt_with_the_text_of_the_placeholder_is_a_prompt() {
    let home = create_enabled_home();
    let mut session = create_eligible_session(&home);
    let message = json!({"role": "user", "content": format!("{PLACEHOLDER_PREFIX} Explain this sentence.")});
    session.add_compaction_boundary(json!({"trigger": "manual"}));
    session.add_record(json!({"type": "user", "origin": {"kind": "human"}, "message": message}));
    session.add_turns(&[50_000]);

    let user_entries = home.restore_session(&mut session).list_user_entries();

    assert_contains_all(&user_entries.concat(), &[PLACEHOLDER_PREFIX]);
    assert_eq!(count_recall_matches(&home, &mut session, "Explain this sentence"), 1);
    home.assert_compactions(json!([{"instant": false}]));
}

#[test]
fn compactions_marks_instant_ones_and_report_sums_the_wait_of_the_other_automatic_ones() {
    let home = create_enabled_home();
    let mut session = home.create_session();
    session.add_turns(&[40_000, 960_000]).add_auto_compaction(967_000).add_turns(&[50_000, 960_000]);
    session.add_compaction(json!({"trigger": "manual", "preTokens": 960_000, "durationMs": 40_000}));
    add_turn_with_handoff(&home, session.add_turns(&[50_000]), 960_000);
    compact_instantly(&home, &mut session, 1);
    session.add_assistant_message(json!({"usage": build_usage(60_000, 500)})).flush();

    home.assert_compactions(json!([
        {"instant": false, "trigger": "auto", "added_wait_ms": 0},
        {"instant": false, "trigger": "manual", "added_wait_ms": 0},
        {"instant": true, "detected_by": "metadata", "duration_ms": 8, "added_wait_ms": 0, "after_tokens": 60_000},
    ]));
    home.assert_status(&mut session, json!({"last_compaction": {"instant": true}}));
    assert_eq!(home.run_cli_ok(&["compactions"]).matches("auto, instant").count(), 1);
    assert_json_includes(
        &home.run_cli_json(&["report"])["compactions"],
        json!({"count": 3, "total_wait_seconds": 190.008, "avoidable_wait_seconds": 150}),
    );
    assert_contains_all(&home.run_cli_ok(&["report", "compactions"]), &["instant_compaction would have saved"]);
}

#[test]
fn handoff_from_early_in_the_cycle_is_declined() {
    let home = create_enabled_home();
    let mut session = home.create_session();
    add_turn_with_handoff(&home, &mut session, 60_000);

    home.run_post_tool_use_hook(session.add_turns(&[500_000, ABOVE_THRESHOLD_TOKENS]));

    assert_declined(&home, &mut session);
}

#[test]
fn placeholder_contains_the_handoff_and_no_secret() {
    let home = create_enabled_home();
    let mut session = create_eligible_session(&home);
    add_background_shell(&mut session, "b1", "DB_PASSWORD=Xk9vTq2mLp7w ./serve");

    let placeholder = request_placeholder(&home, &mut session).unwrap();

    assert_contains_all(&placeholder, &[HANDOFF, "./serve"]);
    assert_contains_none(&placeholder, &["Xk9vTq2mLp7w"]);
}

#[test]
fn placeholder_names_a_shell_that_a_timeout_moved_to_the_background() {
    let home = create_enabled_home();
    let mut session = create_eligible_session(&home);
    let result_fields = json!({"toolUseResult": {"backgroundTaskId": "b1"}});
    session.add_tool_call_with_fields("Bash", json!({"command": "tail -f app.log"}), json!({}), result_fields);

    let placeholder = request_placeholder(&home, &mut session).unwrap();

    assert_contains_all(&placeholder, &["shell `tail -f app.log`, id b1, started 20"]);
}

#[test]
fn boundary_of_a_rewind_is_not_a_compaction() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[40_000, 960_000]).add_auto_compaction(967_000).add_turns(&[60_000]);
    let preserved_messages = json!({"uuids": ["first-record"]});
    let metadata =
        json!({"trigger": "manual", "preTokens": 0, "durationMs": 0, "preservedMessages": preserved_messages});
    session.add_compaction_boundary(metadata).add_turns(&[45_000]).flush();

    let output = home.run_cli_json(&["compactions"]);

    assert_eq!(output["compactions"].as_array().unwrap().len(), 1);
}
