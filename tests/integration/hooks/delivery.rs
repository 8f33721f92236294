//! Each page of a restored context is delivered once, to the client whose context was replaced.

use std::{
    fs,
    time::{Duration, Instant},
};

use context_watch::util::time::{MINUTE, Time};
use serde_json::Value;

use crate::{
    storage::inheritance::create_session_with_handoff,
    support::{conversation::Target, live_session::LiveSession, *},
};

/// No process has this id, because the value exceeds every platform's default limit.
const OTHER_CLIENT_PID: u32 = 4_194_001;

/// Makes every write of the session's state fail, also for a privileged user.
fn block_state_writes(session: &LiveSession) {
    let lock_path = session.get_state_directory().join("state.lock");
    fs::remove_file(&lock_path).unwrap();
    fs::create_dir(lock_path).unwrap();
}

fn unblock_state_writes(session: &LiveSession) {
    fs::remove_dir(session.get_state_directory().join("state.lock")).unwrap();
}

#[test]
fn missed_page_is_withheld_until_its_delivery_can_be_recorded() {
    for target in Target::MAIN_AGENTS {
        let home = TestHome::new();
        let mut session = create_session_with_handoff(&home, target);
        session.compact_with_pages([]);
        block_state_writes(&session);

        let contexts_while_blocked = [session.run_turn("Go on."), session.run_turn("Go on.")];
        unblock_state_writes(&session);
        let contexts_after_unblocking = [session.run_turn("Go on."), session.run_turn("Go on.")];

        assert_eq!(contexts_while_blocked, ["", ""]);
        assert_eq!(contexts_after_unblocking.map(|context| context.matches("heron handoff").count()), [1, 0]);
    }
}

#[test]
fn context_is_restored_once_while_the_state_is_not_writable() {
    for target in Target::MAIN_AGENTS {
        let home = TestHome::new();
        let mut session = create_session_with_handoff(&home, target);
        block_state_writes(&session);

        let contexts = [session.compact(), session.run_turn("Go on."), session.run_turn("Go on.")];

        assert_eq!(contexts.map(|context| context.matches("heron handoff").count()), [1, 0, 0]);
    }
}

#[test]
fn restore_does_not_wait_for_a_side_request_that_could_not_be_recorded() {
    let home = TestHome::new();
    let mut session = create_session_with_handoff(&home, Target::Claude);
    block_state_writes(&session);
    let request_token = session.offer_side_request(300_000);
    unblock_state_writes(&session);
    let started_at = Instant::now();

    let restored = session.compact_with_pages([1]);

    assert_eq!(request_token, None);
    assert_contains_all(&restored, &["heron handoff"]);
    assert!(started_at.elapsed() < Duration::from_secs(45), "the restore waited for a reply");
}

#[test]
fn second_client_does_not_take_a_pending_page() {
    let home = TestHome::new();
    let mut session = create_session_with_handoff(&home, Target::Claude);
    session.compact_with_pages(2..=3);
    let owner_pid = std::mem::replace(&mut session.client_pid, OTHER_CLIENT_PID);

    let second_client_context = session.resume() + &session.run_turn("Go on.");
    session.client_pid = owner_pid;
    let owner_context = session.run_turn("Go on.");

    assert_eq!(second_client_context, "");
    assert_contains_all(&owner_context, &["heron handoff"]);
}

#[cfg(unix)]
#[test]
fn resuming_client_adopts_the_pending_page_of_an_exited_client() {
    let home = TestHome::new();
    let mut session = create_session_with_handoff(&home, Target::Claude);
    session.client_pid = OTHER_CLIENT_PID;
    session.compact_with_pages(2..=3);
    session.client_pid = std::process::id();

    let context = session.resume() + &session.run_turn("Go on.");

    assert_contains_all(&context, &["heron handoff"]);
}

#[test]
fn resume_by_a_second_client_keeps_a_pending_side_request() {
    let home = TestHome::new();
    let mut session = LiveSession::new(&home, Target::Claude);
    session.run_turn("Keep the heron table.");
    let request_token = session.offer_side_request(300_000).unwrap();
    let owner_pid = std::mem::replace(&mut session.client_pid, OTHER_CLIENT_PID);

    session.resume();
    session.client_pid = owner_pid;
    session.send_side_request_reply(&request_token, "The zebra count is 4,711.");

    assert_contains_all(&session.compact(), &["The zebra count is 4,711."]);
}

#[test]
fn late_hook_delivers_only_its_own_page() {
    let home = TestHome::new();
    let mut session = create_session_with_handoff(&home, Target::Claude);
    session.write_handoff(&"A line of the handoff.\n".repeat(600));
    let early_context = session.compact_with_pages([1, 3]);
    let state_path = session.get_state_directory().join("state.json");
    let mut state: Value = serde_json::from_str(&home.read_file(&state_path)).unwrap();
    let rendered_at = Time::now() - MINUTE;
    *state.pointer_mut("/restores//rendering/rendered_at").unwrap() = json!(rendered_at);
    *state.pointer_mut("/last_receipt/at").unwrap() = json!(rendered_at);
    home.write_file(&state_path, state.to_string());

    let late_context = session.run_session_start_hooks("compact", [2]) + &session.run_turn("Go on.");

    let count_pages = |context: &str| ["page 1 of 2", "page 2 of 2"].map(|label| context.matches(label).count());
    assert_eq!(count_pages(&early_context), [1, 0]);
    assert_eq!(count_pages(&late_context), [0, 1]);
}

#[test]
fn locked_database_does_not_change_what_a_successor_inherits() {
    for (handoff_author, has_later_work, should_restore_handoff) in
        [("agent", false, true), ("agent", true, false), ("side request", false, false)]
    {
        let home = TestHome::new();
        let mut session = LiveSession::new(&home, Target::Claude);
        session.run_turn("Keep the heron table.");
        if handoff_author == "agent" {
            session.write_handoff("heron handoff");
        } else {
            let request_token = session.offer_side_request(300_000).unwrap();
            session.send_side_request_reply(&request_token, "heron handoff");
        }
        if has_later_work {
            session.run_turn("Add the stork index.");
        }
        let _database_lock = home.lock_database();

        let (_, restored) = session.clear_with_pages([1]);

        assert_eq!(
            restored.contains("heron handoff"),
            should_restore_handoff,
            "{handoff_author}, {has_later_work}: {restored}"
        );
    }
}

#[test]
fn recall_here_works_with_an_invalid_config() {
    for (target, session_id_variable) in
        [(Target::Claude, "CLAUDE_CODE_SESSION_ID"), (Target::Codex, "CODEX_THREAD_ID")]
    {
        let mut home = TestHome::new();
        let session_id = create_session_with_handoff(&home, target).id;
        home.env.insert(session_id_variable, session_id.into());
        home.write_config("[handoff]\nsnapshto = true");

        let output = home.run_cli_ok(&["recall", "--here", "heron"]);

        assert_contains_all(&output, &["Keep the heron table."]);
    }
}

#[test]
fn invalid_config_disables_side_requests() {
    for (config, is_granted) in [("side_request = true", true), ("side_request = False", false)] {
        let home = TestHome::new();
        let mut session = LiveSession::new(&home, Target::Claude);
        session.run_turn("Keep the heron table.");
        home.write_config(&format!("[handoff]\n{config}"));

        let request_token = session.offer_side_request(300_000);

        assert_eq!(request_token.is_some(), is_granted, "{config}");
    }
}

#[test]
fn response_that_is_written_between_two_entries_repeats_no_page() {
    let home = TestHome::new();
    let mut session = LiveSession::new(&home, Target::Claude);
    session.run_turn("Keep the heron table.");
    let response_time = context_watch::util::time::Time::now();
    let first_page = session.run_session_start_hooks("compact", [1]);

    session.set_record_time(Some(response_time - 2_000)).write_turn("Written late.");
    session.run_session_start_hooks("compact", [2]);

    assert_contains_all(&first_page, &["heron"]);
    assert_eq!(session.set_record_time(None).run_turn("Continue."), "");
}
