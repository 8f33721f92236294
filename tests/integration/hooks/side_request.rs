//! Handoffs that a side request writes.
//!
//! These tests simulate the plugin module's hook calls. `tests/e2e/test_side_requests.py` tests the real module.

use std::{
    fs::File,
    io, thread,
    time::{Duration, Instant},
};

use context_watch::util::time::{HOUR, Time};
use flate2::read::GzDecoder;
use serde_json::Value;

use crate::support::{
    transcript::{build_usage, merge_objects},
    *,
};

const HANDOFF: &str = "## Measured\nThe zebra count was 4,711.\nEND OF HANDOFF";
/// The `occasion` (trigger) of an offer that the plugin makes near the compaction limit, which is called "line".
const NEAR_LIMIT_TRIGGER: &str = "line";
/// The `occasion` of an offer that the plugin makes when a compaction starts.
const COMPACTION_TRIGGER: &str = "compaction";
/// A restore that waits for a missing response takes 60 s, so a shorter one did not wait.
const MAX_RESTORE_DURATION: Duration = Duration::from_secs(30);

/// Returns a session of 40,000 tokens, in which the plugin has made one offer that was declined.
fn create_session_with_plugin(home: &TestHome) -> Transcript {
    home.write_claude_settings(json!({"autoCompactWindow": 1_000_000}));
    let mut session = home.create_session();
    session.set_record_age(20_000).add_turns(&[40_000]);
    home.run_post_tool_use_hook(&mut session);
    assert!(add_turn_and_offer(home, &mut session, NEAR_LIMIT_TRIGGER, 40_000).is_none());
    session
}

/// Adds a turn of `context_tokens`, offers a side request, and returns the grant if there is one.
fn add_turn_and_offer(home: &TestHome, session: &mut Transcript, trigger: &str, context_tokens: i64) -> Option<Value> {
    session.add_turns(&[context_tokens]);
    send_side_request_offer(home, session, trigger, json!({"usage": build_usage(context_tokens, 2_000)}))
}

/// Offers a side request, and returns the grant if there is one. `request_fields` describe the last API request.
fn send_side_request_offer(
    home: &TestHome,
    session: &mut Transcript,
    trigger: &str,
    request_fields: Value,
) -> Option<Value> {
    let last_request = merge_objects(json!({"model": "m", "sentAt": Time::now().0}), request_fields);
    let offer = json!({"occasion": trigger, "model": "m", "last": last_request});
    let stdout = home.run_hook(session, "ContextWatchOffer", json!({"offer": offer}));
    serde_json::from_str(&stdout).ok()
}

fn send_side_request_result(home: &TestHome, session: &mut Transcript, grant: &Value, result: Value) {
    // `ending` holds the outcome of the side request, and `ticket` is the token that identifies the request.
    home.run_hook(session, "ContextWatchReply", json!({"ending": {"ticket": grant["ticket"], "result": result}}));
}

fn build_success_result(text: &str) -> Value {
    json!({"isAnswered": true, "text": text, "usage": build_usage(900_000, 0)})
}

#[test]
fn side_request_near_the_limit_replaces_the_injected_handoff_prompt() {
    let home = TestHome::new();
    let mut session = create_session_with_plugin(&home);
    session.add_turns(&[901_000]);
    assert_eq!(home.run_post_tool_use_hook(&mut session), "");

    let grant = add_turn_and_offer(&home, &mut session, NEAR_LIMIT_TRIGGER, 902_000).unwrap();
    let second_grant = add_turn_and_offer(&home, &mut session, NEAR_LIMIT_TRIGGER, 940_000);

    assert_contains_all(grant["prompt"].as_str().unwrap(), &["Reply with the handoff alone", "measured values"]);
    assert!(second_grant.is_none());
    assert_eq!(home.run_post_tool_use_hook(&mut session), "");
    home.assert_status(&mut session, json!({"handoff": {"state": "asked"}}));

    let result = build_success_result(&format!("## Keys\nDB_PASSWORD=swordfish9\n{HANDOFF}"));
    send_side_request_result(&home, &mut session, &grant, result);
    session.add_turns(&[960_000]);

    assert_eq!(home.run_post_tool_use_hook(&mut session), "");
    home.assert_status(&mut session, json!({"handoff": {"state": "written"}}));
    let stored_handoff = home.read_file(home.get_handoff_path(&mut session));
    assert_contains_none(&stored_handoff, &["swordfish", "END OF"]);
    assert_contains_all(&home.run_compaction_hooks(&mut session), &["4,711"]);
    for totals in
        [&home.run_cli_json(&["show", &session.id])["side_requests"], &home.run_cli_json(&["report"])["handoffs"]]
    {
        assert_json_includes(totals, json!({"count": 1, "written": 1, "cache_read_tokens": 899_998}));
        assert!(totals["dollars"].as_f64() > Some(0.0));
    }
    assert_contains_all(&home.run_cli_ok(&["show", &session.id]), &["1 side request wrote 1 handoff, for $"]);
}

/// Runs three `SessionStart` entries and returns their pages. Asserts that they await no side request.
#[track_caller]
fn restore_without_wait(home: &TestHome, session: &mut Transcript) -> String {
    let started_at = Instant::now();
    let restored = home.run_page_hooks(session, "compact", 1..=3).concat();
    assert!(started_at.elapsed() < MAX_RESTORE_DURATION, "the restore took {:?}", started_at.elapsed());
    restored
}

/// Runs three `SessionStart` entries and returns their pages. Sends `HANDOFF` for `grant` after `response_delay`.
#[track_caller]
fn restore_with_delayed_response(
    home: &TestHome,
    session: &mut Transcript,
    grant: &Value,
    response_delay: Duration,
) -> String {
    let reply_input = session.build_hook_input(json!({
        "hook_event_name": "ContextWatchReply",
        "ending": {"ticket": grant["ticket"], "result": build_success_result(HANDOFF)},
    }));
    thread::scope(|scope| {
        let restore_thread = scope.spawn(|| home.run_page_hooks(session, "compact", 1..=3).concat());
        home.run_cli_ok(&["status"]);
        thread::sleep(response_delay);
        assert!(!restore_thread.is_finished(), "the restore did not wait for the side request");
        home.run_cli_with_stdin(&["hook"], &reply_input).expect_success();
        restore_thread.join().unwrap()
    })
}

#[test]
fn restore_waits_for_the_only_handoff_and_records_the_wait() {
    let home = TestHome::new();
    let mut session = create_session_with_plugin(&home);
    let grant = add_turn_and_offer(&home, &mut session, COMPACTION_TRIGGER, 150_000).unwrap();
    home.run_hook(&mut session, "PreCompact", json!({"trigger": "manual"}));
    // The client may write one response late, which does not indicate a precomputed summary.
    session.add_assistant_message(json!({"usage": build_usage(150_000, 500)}));

    let started_at = Instant::now();
    let restored = restore_with_delayed_response(&home, &mut session, &grant, Duration::from_secs(3));
    let elapsed_ms = started_at.elapsed().as_millis() as u64;
    session.add_manual_compaction("A summary.").add_manual_compaction("A second summary.").flush();

    assert_contains_all(&restored, &["4,711", "no work followed it"]);
    let compactions = &home.run_cli_json(&["compactions"])["compactions"];
    let added_wait_ms = compactions[0]["added_wait_ms"].as_u64().unwrap();
    assert!((500..=elapsed_ms).contains(&added_wait_ms), "added_wait_ms={added_wait_ms}, elapsed_ms={elapsed_ms}");
    assert_eq!(compactions[1]["added_wait_ms"], 0);
    assert_eq!(home.run_cli_ok(&["compactions"]).matches("(handoff: ").count(), 1);
    assert_json_includes(&home.run_cli_json(&["report"])["handoffs"], json!({"count": 1, "written": 1}));
}

#[test]
fn restore_waits_if_the_existing_handoff_was_rewound() {
    let home = TestHome::new();
    let mut session = create_session_with_plugin(&home);
    let rewind_target = session.add_turns(&[700_000]).head_uuid.clone();
    let first_grant = add_turn_and_offer(&home, &mut session, NEAR_LIMIT_TRIGGER, 902_000).unwrap();
    let first_result = build_success_result("## State\nAbandoned work.\nEND OF HANDOFF");
    send_side_request_result(&home, &mut session, &first_grant, first_result);
    home.run_post_tool_use_hook(&mut session);
    session.head_uuid = rewind_target;
    let second_grant = add_turn_and_offer(&home, &mut session, COMPACTION_TRIGGER, 701_000).unwrap();

    let restored = restore_with_delayed_response(&home, &mut session, &second_grant, Duration::from_secs(1));

    assert_contains_all(&restored, &["4,711"]);
}

#[test]
fn restore_does_not_wait_if_the_cycle_has_a_handoff() {
    let home = TestHome::new();
    let mut session = create_session_with_plugin(&home);
    let grant = add_turn_and_offer(&home, &mut session, NEAR_LIMIT_TRIGGER, 902_000).unwrap();
    send_side_request_result(&home, &mut session, &grant, build_success_result(HANDOFF));
    session.add_command("./bench", "p99 latency 41.7 ms");
    assert!(add_turn_and_offer(&home, &mut session, COMPACTION_TRIGGER, 960_000).is_some());
    home.run_hook(&mut session, "PreCompact", json!({"trigger": "auto"}));

    let restored = restore_without_wait(&home, &mut session);
    session.add_auto_compaction(960_000).flush();

    assert_contains_all(&restored, &["4,711", "41.7"]);
    home.assert_compactions(json!([{"added_wait_ms": 0}]));
}

#[test]
fn restore_does_not_wait_after_a_precomputed_summary_and_saves_the_late_response() {
    let home = TestHome::new();
    let mut session = create_session_with_plugin(&home);
    home.run_hook(session.add_turns(&[850_000]), "PreCompact", json!({"trigger": "auto"}));
    session.add_turns(&[880_000]).add_command("./bench", "p99 latency 41.7 ms");
    let grant = add_turn_and_offer(&home, &mut session, NEAR_LIMIT_TRIGGER, 902_000).unwrap();
    let handoff_path = home.get_handoff_path(&mut session);

    let restored = restore_without_wait(&home, &mut session);
    session.add_compaction(json!({"trigger": "auto", "preTokens": 967_000, "precomputed": true, "durationMs": 98}));
    send_side_request_result(&home, &mut session, &grant, build_success_result(HANDOFF));

    assert_contains_all(&restored, &["41.7"]);
    home.assert_compactions(json!([{"duration_ms": 98, "added_wait_ms": 0, "instant": false}]));
    assert_contains_all(&home.read_file(handoff_path), &["4,711"]);
}

#[test]
fn snapshot_includes_work_that_followed_an_early_pre_compact_event() {
    for is_boundary_written_first in [false, true] {
        let home = TestHome::new();
        home.write_config("[handoff]\nsnapshot = true");
        let mut session = create_session_with_plugin(&home);
        let snapshot_path = home.get_handoff_path(&mut session).with_extension("jsonl.gz");
        home.run_hook(session.add_turns(&[850_000]), "PreCompact", json!({"trigger": "auto"}));
        assert!(!snapshot_path.exists());
        session.add_turns(&[880_000, 890_000]).add_command("./bench", "p99 latency 41.7 ms");
        if is_boundary_written_first {
            session.add_auto_compaction(967_000);
        }

        restore_without_wait(&home, &mut session);

        let snapshot = io::read_to_string(GzDecoder::new(File::open(snapshot_path).unwrap())).unwrap();
        assert_contains_all(&snapshot, &["41.7"]);
    }
}

#[test]
fn side_requests_of_blocked_compactions_do_not_count_towards_the_limit() {
    let home = TestHome::new();
    let mut session = create_session_with_plugin(&home);
    for context_tokens in [200_000, 300_000, 400_000] {
        let grant = add_turn_and_offer(&home, &mut session, COMPACTION_TRIGGER, context_tokens);
        let grant = grant.unwrap_or_else(|| panic!("no grant at context_tokens={context_tokens}"));
        send_side_request_result(&home, &mut session, &grant, build_success_result(HANDOFF));
    }

    let near_limit_grant = add_turn_and_offer(&home, &mut session, NEAR_LIMIT_TRIGGER, 902_000).unwrap();
    send_side_request_result(&home, &mut session, &near_limit_grant, build_success_result(HANDOFF));
    let compaction_grant = add_turn_and_offer(&home, &mut session, COMPACTION_TRIGGER, 960_000);

    assert!(compaction_grant.is_some());
}

#[test]
fn repeated_compactions_of_an_unchanged_context_get_at_most_two_side_requests() {
    let home = TestHome::new();
    let mut session = create_session_with_plugin(&home);
    for context_tokens in [300_000, 301_000] {
        let grant = add_turn_and_offer(&home, &mut session, COMPACTION_TRIGGER, context_tokens).unwrap();
        send_side_request_result(&home, &mut session, &grant, json!({"isAnswered": false, "reason": "api-error"}));
    }

    assert!(add_turn_and_offer(&home, &mut session, COMPACTION_TRIGGER, 302_000).is_none());
}

#[test]
fn failed_side_request_falls_back_to_an_injected_handoff_prompt() {
    let failed_results = [
        json!({"isAnswered": false, "reason": "api-error"}),
        build_success_result(""),
        build_success_result("I will go on with the work."),
        Value::Null,
    ];
    for result in failed_results {
        let home = TestHome::new();
        let mut session = create_session_with_plugin(&home);
        let grant = add_turn_and_offer(&home, &mut session, NEAR_LIMIT_TRIGGER, 902_000).unwrap();
        send_side_request_result(&home, &mut session, &grant, result);

        let request = home.run_post_tool_use_hook(&mut session);
        let later_grant = add_turn_and_offer(&home, &mut session, NEAR_LIMIT_TRIGGER, 945_000);

        assert_contains_all(&request, &["It is due now"]);
        assert!(later_grant.is_none());
    }
}

#[test]
fn missing_offer_falls_back_to_an_injected_handoff_prompt() {
    let home = TestHome::new();
    let mut session = create_session_with_plugin(&home);
    session.add_turns(&[940_000]);

    let request = home.run_post_tool_use_hook(&mut session);
    let later_grant = add_turn_and_offer(&home, &mut session, NEAR_LIMIT_TRIGGER, 945_000);

    assert_contains_all(&request, &["It is due now"]);
    assert!(later_grant.is_none());
}

#[test]
fn second_side_request_of_a_cycle_replaces_the_handoff_only_if_valid() {
    for (second_response, keeps_first_handoff) in [
        ("", true),
        ("## Measured\nThe yak count was 9", true),
        ("# Sorry\nNo.\nEND OF HANDOFF", true),
        ("Let me run:\n```sh\n# check\ncargo test\n```", true),
        ("## Measured\nThe count of yaks is now 9.\nEND OF HANDOFF", false),
    ] {
        let home = TestHome::new();
        let mut session = create_session_with_plugin(&home);
        let first_grant = add_turn_and_offer(&home, &mut session, NEAR_LIMIT_TRIGGER, 902_000).unwrap();
        send_side_request_result(&home, &mut session, &first_grant, build_success_result(HANDOFF));

        let premature_grant = add_turn_and_offer(&home, &mut session, COMPACTION_TRIGGER, 905_000);
        let second_grant = add_turn_and_offer(&home, &mut session, COMPACTION_TRIGGER, 940_000).unwrap();
        send_side_request_result(&home, &mut session, &second_grant, build_success_result(second_response));
        let stored_handoff = home.read_file(home.get_handoff_path(&mut session));
        let third_grant = add_turn_and_offer(&home, &mut session, COMPACTION_TRIGGER, 945_000);

        assert!(premature_grant.is_none());
        assert_contains_all(second_grant["prompt"].as_str().unwrap(), &["4,711"]);
        assert_eq!(stored_handoff.contains("4,711"), keeps_first_handoff);
        assert!(third_grant.is_none());
    }
}

#[test]
fn grant_requires_a_warm_cache_a_large_context_and_an_enabling_config() {
    let cached_request = json!({"usage": build_usage(300_000, 2_000)});
    let override_request = |fields| merge_objects(cached_request.clone(), fields);
    let cases = [
        ("", "cli", cached_request.clone(), true),
        ("", "cli", override_request(json!({"sentAt": Time::now().0 - HOUR})), false),
        ("", "cli", override_request(json!({"model": "another"})), false),
        ("", "cli", json!({"usage": {"input_tokens": 300_000}}), false),
        ("", "cli", json!({"usage": build_usage(30_000, 2_000)}), false),
        ("", "cli", json!({"usage": "not an object"}), false),
        ("side_request = false", "cli", cached_request.clone(), false),
        ("", "sdk-cli", cached_request.clone(), false),
        ("batch = true", "sdk-cli", cached_request.clone(), true),
    ];
    for (config, entrypoint, last_request, is_granted) in cases {
        let home = TestHome::new();
        home.write_config(&format!("[handoff]\n{config}"));
        let mut session = home.create_session();
        session.set_common_field("entrypoint", entrypoint).add_turns(&[300_000]);
        home.run_post_tool_use_hook(&mut session);

        let grant = send_side_request_offer(&home, &mut session, COMPACTION_TRIGGER, last_request.clone());

        assert_eq!(grant.is_some(), is_granted, "{config} {entrypoint} {last_request}");
    }
}

#[test]
fn cache_miss_disables_side_requests_for_the_session() {
    let home = TestHome::new();
    let mut session = create_session_with_plugin(&home);
    let grant = add_turn_and_offer(&home, &mut session, COMPACTION_TRIGGER, 300_000).unwrap();
    send_side_request_result(
        &home,
        &mut session,
        &grant,
        json!({"text": HANDOFF, "usage": build_usage(300_000, 290_000)}),
    );
    session.add_auto_compaction(300_000);

    let later_grant = add_turn_and_offer(&home, &mut session, NEAR_LIMIT_TRIGGER, 902_000);

    assert!(later_grant.is_none());
    assert_contains_all(&home.run_post_tool_use_hook(&mut session), &["It is due now"]);
    assert_contains_all(&home.run_cli(&["doctor"]).stdout, &["no more side requests", "9,998 of 300,000"]);
}

#[test]
fn response_for_a_forgotten_session_is_discarded() {
    let mut home = TestHome::new();
    home.env.insert("CLAUDE_PID", "4194001".into());
    let mut session = create_session_with_plugin(&home);
    let grant = add_turn_and_offer(&home, &mut session, COMPACTION_TRIGGER, 300_000).unwrap();
    let handoff_path = home.get_handoff_path(&mut session);
    home.run_cli_ok(&["forget", "--yes", &session.id]);

    send_side_request_result(&home, &mut session, &grant, build_success_result(HANDOFF));

    assert!(!handoff_path.exists());
}

#[test]
fn side_request_handoff_is_not_restored_after_clear() {
    let mut home = TestHome::new();
    home.env.insert("CLAUDE_PID", "4194001".into());
    let mut session = create_session_with_plugin(&home);
    let grant = add_turn_and_offer(&home, &mut session, NEAR_LIMIT_TRIGGER, 902_000).unwrap();
    send_side_request_result(&home, &mut session, &grant, build_success_result(HANDOFF));

    home.run_hook(&mut session, "SessionEnd", json!({"reason": "clear"}));
    let stdout = home.run_hook(&mut home.create_session(), "SessionStart", json!({"source": "clear"}));

    assert_eq!(stdout, "");
}

#[test]
fn rewind_during_a_side_request_falls_back_to_an_injected_handoff_prompt() {
    let home = TestHome::new();
    let mut session = create_session_with_plugin(&home);
    session.add_turns(&[700_000]);
    let rewind_target = session.head_uuid.clone();
    let grant = add_turn_and_offer(&home, &mut session, NEAR_LIMIT_TRIGGER, 902_000).unwrap();
    session.head_uuid = rewind_target;
    home.run_post_tool_use_hook(session.add_turns(&[701_000]));
    send_side_request_result(&home, &mut session, &grant, build_success_result(HANDOFF));
    session.add_turns(&[905_000]);

    let request = home.run_post_tool_use_hook(&mut session);

    assert_contains_all(&request, &["about work that was rewound"]);
}
