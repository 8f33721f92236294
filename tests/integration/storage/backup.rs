//! Stored state does not depend on file timestamps, and survives a copy, a migration or a corrupt state file.

use std::fs;

use context_watch::util::time::{DAY, HOUR, Time};

use crate::{
    storage::inheritance::create_session_with_handoff,
    support::{conversation::Target, fixture::*, live_session::LiveSession, *},
};

#[test]
fn handoff_keeps_its_age_and_later_work_in_a_copied_data_directory() {
    for target in Target::MAIN_AGENTS {
        let home = TestHome::new();
        let mut session = LiveSession::new(&home, target);
        session.set_record_time(Some(Time::now() - 5 * HOUR)).run_turn("Keep the heron table.");
        session.write_handoff_at("heron handoff", || (Time::now() - 4 * HOUR).into());
        session.set_record_time(None).run_turn("Add the stork index.");
        session.run_hook_for_context("SessionEnd", json!({}));
        home.replace_data_directory_with_copy();
        session.resume();

        let restored = session.compact();

        assert_contains_all(&restored, &["heron handoff", "It was written 4h", "1 step of work followed it"]);
    }
}

#[test]
fn forget_cutoff_is_unchanged_in_a_copied_data_directory() {
    for target in Target::MAIN_AGENTS {
        let home = TestHome::new();
        let mut session = LiveSession::new(&home, target);
        session.set_record_time(Some(Time::now() - 9 * DAY)).write_turn("Keep the heron table.");
        session.set_record_time(Some(Time::now() - DAY)).write_turn("Add the stork index.");
        home.run_cli_ok(&["forget", "--before", "7d", "--yes"]);
        home.replace_data_directory_with_copy();

        let restored = session.compact();

        assert_contains_all(&restored, &["Add the stork index."]);
        assert_contains_none(&restored, &["heron"]);
    }
}

#[test]
fn side_request_is_granted_after_the_clock_is_set_back() {
    let home = TestHome::new();
    let mut session = LiveSession::new(&home, Target::Claude);
    session.run_turn("Keep the heron table.");
    session.offer_side_request(300_000).unwrap();
    // Setting the clock back gives the unanswered request a timestamp in the future.
    let future_time = Time::now() + HOUR;
    let state = format!("json_set(state, '$.asked_at', json('{}'))", json!(future_time));
    home.execute_sql(&format!("UPDATE side_requests SET asked_at = {}, state = {state}", future_time.0));
    session.get_transcript().add_auto_compaction(300_000).add_turns(&[60_000; 12]);

    let request_token = session.offer_side_request(300_000);

    assert!(request_token.is_some());
}

#[test]
fn migrated_handoff_times_are_unchanged_in_a_copied_data_directory() {
    let home = TestHome::from_release_0_4_0();
    let expected_listing = home.run_cli_json(&["handoff", "--list"]);
    home.replace_data_directory_with_copy();

    let listing = home.run_cli_json(&["handoff", "--list"]);
    let inherited_handoffs =
        [SUCCESSOR_ID, FORK_ID].map(|session_id| home.run_cli_json(&["handoff", session_id])["newest"].take());

    assert_eq!(listing, expected_listing);
    assert_json_includes(
        &inherited_handoffs[0],
        json!({"session": PREDECESSOR_ID, "written_at": "2025-03-05T09:26:19.000Z"}),
    );
    assert_json_includes(
        &inherited_handoffs[1],
        json!({"session": MULTI_CYCLE_ID, "written_at": "2025-03-05T09:11:35.000Z"}),
    );
}

#[test]
fn migrated_forget_cutoff_is_unchanged_in_a_copied_data_directory() {
    let home = TestHome::from_release_0_4_0();
    home.run_cli_ok(&["status"]);
    home.replace_data_directory_with_copy();

    let restored = home.run_compaction_hooks(home.resume_fixture_session(PARTLY_FORGOTTEN_ID).add_turns(&[300_000]));

    assert_contains_all(&restored, &["Never truncate the stork log"]);
    assert_contains_none(&restored, &["heron", "egret"]);
}

#[test]
fn prompt_and_tool_call_hooks_migrate_nothing() {
    for event in ["UserPromptSubmit", "PostToolUse"] {
        let home = TestHome::from_release_0_4_0();

        home.run_hook(home.resume_fixture_session(SUCCESSOR_ID).add_turns(&[70_000]), event, json!({}));

        assert!(!home.data_directory.join(".state-1").exists());
        assert!(home.data_directory.join("handoffs").join(SUCCESSOR_ID).join("predecessor.json").exists());
        assert!(home.data_directory.join("handoffs").join(MULTI_CYCLE_ID).join("hand-back.json").exists());
    }
}

#[test]
fn session_start_and_pre_compact_hooks_run_the_migration() {
    for event in ["SessionStart", "PreCompact"] {
        let home = TestHome::from_release_0_4_0();

        home.run_hook(&mut home.resume_fixture_session(SUCCESSOR_ID), event, json!({"source": "resume"}));

        assert!(home.data_directory.join(".state-1").exists());
        assert!(!home.data_directory.join("handoffs").join(SUCCESSOR_ID).join("predecessor.json").exists());
        assert!(!home.data_directory.join("handoffs").join(MULTI_CYCLE_ID).join("hand-back.json").exists());
    }
}

#[test]
fn tool_call_hook_respects_an_unmigrated_tombstone() {
    let home = TestHome::from_release_0_4_0();
    let mut session = home.resume_fixture_session(FORGOTTEN_ID);

    home.run_post_tool_use_hook(session.add_title("Pelican rollout").add_turns(&[70_000]));

    let response_count = home
        .execute_sql(&format!(
            "SELECT 1 FROM responses JOIN sessions ON sessions.id = session WHERE name = '{FORGOTTEN_ID}'"
        ))
        .len();
    assert_eq!(response_count, 1);
    assert!(!home.data_directory.join(".state-1").exists());
    home.assert_not_stored("Pelican");
}

#[test]
fn corrupt_state_file_is_replaced_and_the_context_is_restored_once() {
    for target in Target::MAIN_AGENTS {
        let home = TestHome::new();
        let mut session = create_session_with_handoff(&home, target);
        let state_path = home.write_file(session.get_state_directory().join("state.json"), "{\"version\":1,\"orig");

        let restored = session.compact() + &session.run_turn("Add the stork index.");

        assert_eq!(["heron handoff", "heron table"].map(|text| restored.matches(text).count()), [1, 1], "{restored}");
        assert_json_includes(&serde_json::from_str(&home.read_file(state_path)).unwrap(), json!({"version": 1}));
    }
}

#[test]
fn newer_state_file_is_preserved_and_the_context_is_restored_once() {
    for target in Target::MAIN_AGENTS {
        let home = TestHome::new();
        let mut session = create_session_with_handoff(&home, target);
        let state_path = home.write_file(session.get_state_directory().join("state.json"), "{\"version\":99}");

        let restored = session.compact() + &session.run_turn("Add the stork index.");

        assert_eq!(["heron handoff", "heron table"].map(|text| restored.matches(text).count()), [1, 1], "{restored}");
        assert_eq!(fs::read_to_string(state_path).unwrap(), "{\"version\":99}");
        assert_contains_all(&home.read_file(home.data_directory.join("hook-problem.txt")), &["upgrade context-watch"]);
    }
}
