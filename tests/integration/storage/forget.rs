//! `forget` deletes stored text, and no later restore, fork or successor contains that text.

use std::{process::Stdio, time::Duration};

use context_watch::util::time::{DAY, Time};

use crate::{
    storage::inheritance::{FORK_KINDS, create_session_with_handoff},
    support::{
        conversation::Target,
        home::{BINARY_PATH, ChildGuard, read_directory_tree},
        live_session::{LiveSession, replace_with_copy},
        *,
    },
};

/// Returns the path and content of every file in the data directory, as one string.
pub fn dump_data_directory(home: &TestHome) -> String {
    let files = read_directory_tree(&home.data_directory).into_iter();
    files.map(|(path, content)| format!("{} {}", path.display(), String::from_utf8_lossy(&content))).collect()
}

pub(super) fn create_home_without_service_manager() -> TestHome {
    let mut home = TestHome::new();
    // The project directory contains no executables.
    home.env.insert("PATH", home.project_directory.clone().into());
    home
}

/// Creates a Codex session whose handoff `text` is a draft in the project directory, and returns the session id.
pub(super) fn create_codex_session_with_draft(home: &TestHome, text: &str) -> String {
    let mut rollout = home.create_rollout(false);
    rollout.add_turns(&[40_000]);
    home.write_handoff(&mut rollout.transcript, text);
    rollout.transcript.id
}

/// Returns a compacted session in `project_name`, with `marker` in its title, a command output and its handoff.
fn create_compacted_session(home: &TestHome, project_name: &str, marker: &str) -> Transcript {
    let mut session = Transcript::new(&home.claude_directory, &home.root_directory.join(project_name));
    session
        .add_title(&format!("{marker} title"))
        .add_turns(&[905_000])
        .add_command("./bench", &format!("{marker} took 41.7 ms"));
    home.run_post_tool_use_hook(&mut session);
    home.write_handoff(&mut session, format!("{marker} notes"));
    home.compact_and_restore(&mut session, "A summary.");
    session
}

#[test]
fn forget_without_confirmation_deletes_nothing() {
    let home = TestHome::new();
    let session = create_compacted_session(&home, "shop", "heron");

    let stderr = home.run_cli_expect_error(&["forget", &session.id]);

    assert_contains_all(&stderr, &["heron title", "nothing was deleted"]);
    assert_contains_all(&dump_data_directory(&home), &["heron"]);
}

#[test]
fn forgotten_session_is_deleted_and_a_resume_stores_only_new_text() {
    let home = TestHome::new();
    let mut session = create_compacted_session(&home, "shop", "heron");
    let other_session = create_compacted_session(&home, "shop", "otter");

    home.forget_session(&session.id);
    session.add_title("heron again").flush();

    assert_json_includes(&home.run_cli_json(&["status", "--all"]), json!({"sessions": [{"id": other_session.id}]}));
    assert_contains_none(&dump_data_directory(&home), &["heron", &session.id[..8]]);
    assert_contains_all(&dump_data_directory(&home), &["otter notes"]);

    // A repeated `forget` succeeds.
    home.forget_session(&session.id);

    // The session is resumed, with snapshots enabled.
    home.write_config("[handoff]\nsnapshot = true");
    session
        .add_title("heron title")
        .add_turns(&[70_000])
        .add_command("./bench", "stork took 12.5 ms")
        .add_turns(&[71_000]);
    home.assert_status(&mut session, json!({"context_tokens": 71_000, "title": null}));
    let restored = home.compact_and_restore(&mut session, "All about the heron.");
    let hits = home.run_cli_ok(&["recall", "--all", "heron"]);
    let stored_text = dump_data_directory(&home);
    let loss_report = home.run_cli_ok(&["show", &session.id, "--lost"]);

    assert_contains_all(&restored, &["stork took"]);
    for text in [restored, hits, stored_text, loss_report] {
        assert_contains_none(&text, &["heron", ".gz"]);
    }
}

#[test]
fn project_and_before_options_delete_only_the_selected_data() {
    let home = TestHome::new();
    create_compacted_session(&home, "blog", "heron");
    home.create_session().add_title("otter").set_record_age(9 * DAY).add_turns(&[50_000]).flush();
    let mut spanning_session = home.create_session();
    spanning_session.set_record_age(9 * DAY).add_turns(&[50_000]).add_auto_compaction(51_000);
    spanning_session.set_record_age(DAY).add_turns(&[60_000]).flush();

    let empty_project_output = home.run_cli(&["forget", "--project", "", "--yes"]);
    home.run_cli_ok(&["forget", "--project", "blog", "--yes"]);
    home.run_cli_ok(&["forget", "--before", "7d", "--yes"]);

    assert_eq!(empty_project_output.exit_code, 2);
    assert_json_includes(
        &home.run_cli_json(&["show", &spanning_session.id]),
        json!({"series": [{"context_tokens": 60_000}]}),
    );
    home.assert_compactions(json!([]));
    assert_contains_none(&dump_data_directory(&home), &["heron", "blog", "otter"]);
}

#[test]
fn text_before_the_cutoff_is_not_restored_at_the_next_compaction() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.set_record_age(9 * DAY).add_user_message("Never name the heron.");
    session.set_record_age(DAY).add_turns(&[50_000]).add_command("./bench", "stork took 12.5 ms");
    home.run_compaction_hooks(&mut session);

    home.run_cli_ok(&["forget", "--before", "7d", "--yes"]);
    assert_contains_none(&dump_data_directory(&home), &["heron"]);
    let restored = home.run_compaction_hooks(&mut session);

    assert_contains_all(&restored, &["stork"]);
    assert_contains_none(&restored, &["heron"]);
    assert_contains_none(&dump_data_directory(&home), &["heron"]);
}

#[test]
fn forget_removes_inherited_text_from_successors_and_forks() {
    let mut home = TestHome::new();
    home.env.insert("CLAUDE_PID", "4194001".into());
    let create_successor = |predecessor: &mut Transcript| {
        home.write_handoff(predecessor, "notes");
        home.run_hook(predecessor, "SessionEnd", json!({"reason": "clear"}));
        let mut successor = home.create_session();
        assert_contains_all(&home.run_page_hooks(&mut successor, "clear", 1..=1).concat(), &["heron"]);
        successor.set_record_age(100).add_turns(&[50_000]).flush();
        successor
    };
    let mut ancestor = home.create_session();
    ancestor.add_turns(&[40_000]).add_command("./bench", "heron took 41.7 ms");
    home.write_handoff(&mut ancestor, "heron notes");
    let mut fork = home.create_session();
    fork.copy_records_from(&ancestor, json!({"forkedFrom": {"sessionId": ancestor.id}}));
    fork.set_record_age(-1_000).add_command("./fork", "stork took 12.5 ms");
    let mut first_successor = create_successor(&mut ancestor);
    let second_successor = create_successor(&mut first_successor);
    let mut descendants = vec![fork, first_successor, second_successor];
    for descendant in &mut descendants {
        assert_contains_all(&home.run_compaction_hooks(descendant), &["heron"]);
    }

    home.forget_session(&ancestor.id);
    let mut later_fork = home.create_session();
    later_fork.copy_records_from(&ancestor, json!({})).set_record_age(0).add_turns(&[41_000]);
    descendants.push(later_fork);
    let restored: String = descendants.iter_mut().map(|descendant| home.run_compaction_hooks(descendant)).collect();

    assert_contains_all(&restored, &["stork"]);
    assert_contains_none(&restored, &["heron"]);
    assert_contains_none(&dump_data_directory(&home), &["heron"]);
}

#[test]
fn forget_deletes_a_session_directory_that_has_no_database_row() {
    let home = TestHome::new();
    create_compacted_session(&home, "shop", "heron");
    home.write_file(home.data_directory.join("handoffs/0a0b0c0d-lost/cycle-0.md"), "otter");

    home.forget_session("0a0b0c0d");

    assert_contains_none(&dump_data_directory(&home), &["otter"]);
}

#[test]
fn rerun_of_a_killed_forget_or_purge_deletes_all_text() {
    let mut rng = fastrand::Rng::with_seed(20);
    for iteration in 0..scale_iteration_count(12) {
        let home = create_home_without_service_manager();
        home.run_cli_ok(&["hooks", "install"]);
        let claude_session = create_compacted_session(&home, "shop", "heron");
        let codex_session_id = create_codex_session_with_draft(&home, "heron draft");
        let session_directory = home.data_directory.join("handoffs").join(&claude_session.id);
        home.write_file(session_directory.join(".cycle-0.evidence.json.Ab3dE6"), "heron");
        let forget_args = ["forget", &claude_session.id, &codex_session_id, "--yes"];
        let args = if iteration % 2 == 0 { &forget_args[..] } else { &["uninstall", "--purge"] };

        for _ in 0..3 {
            let mut command = home.build_command(BINARY_PATH);
            command.args(args).stdout(Stdio::null()).stderr(Stdio::null());
            let process = ChildGuard(command.spawn().unwrap());
            // The sleep randomizes the time of the kill. It is not used for synchronization.
            std::thread::sleep(Duration::from_micros(rng.u64(2_000..40_000)));
            drop(process);
        }
        home.run_cli_ok(args);

        let remaining_paths = home.list_files_containing("heron");
        assert!(remaining_paths.is_empty(), "{args:?} did not delete {remaining_paths:?}");
    }
}

#[test]
fn forget_before_leaves_a_recent_successor_intact() {
    let home = TestHome::new();
    let mut predecessor = LiveSession::new(&home, Target::Claude);
    predecessor.set_record_time(Some(Time::now() - 100 * DAY)).write_turn("Keep the heron table.");
    predecessor.set_record_time(None).run_turn("Keep the egret table.");
    predecessor.write_handoff("egret handoff");
    let (mut successor, _) = predecessor.clear();
    successor.run_turn("Add the stork index.");

    let output = home.run_cli_ok(&["forget", "--before", "90d", "--yes"]);

    let restored = successor.compact();
    assert_contains_all(&output, &["Deleted the older part of 1 session."]);
    assert_contains_all(&restored, &["egret handoff", "Keep the egret table.", "Add the stork index."]);
    assert_contains_none(&restored, &["heron"]);
}

#[test]
fn forgetting_a_fork_in_copied_directories_leaves_its_parent_intact() {
    for (target, has_parent_id) in FORK_KINDS {
        let home = TestHome::new();
        let mut parent = create_session_with_handoff(&home, target);
        let mut fork = parent.fork(has_parent_id);
        fork.write_turn("Add the stork index.");
        parent.run_turn("Keep the egret table.");
        home.replace_data_directory_with_copy();
        replace_with_copy(if parent.is_codex() { &home.codex_directory } else { &home.claude_directory });

        home.forget_session(&fork.id);

        let restored = parent.compact();
        assert_contains_all(&restored, &["heron handoff", "Keep the heron table.", "Keep the egret table."]);
    }
}

#[test]
fn future_cutoff_does_not_hide_later_work() {
    for target in Target::MAIN_AGENTS {
        let home = TestHome::new();
        let mut session = create_session_with_handoff(&home, target);

        home.run_cli_ok(&["forget", "--before", "2999-01-01", "--yes"]);
        session.run_turn("Add the stork index.");
        session.write_handoff("stork handoff");

        let restored = session.compact();
        assert_contains_all(&restored, &["Add the stork index.", "stork handoff"]);
        assert_contains_none(&restored, &["heron"]);
    }
}

#[test]
fn future_dated_record_is_forgotten_without_hiding_later_work() {
    for target in Target::MAIN_AGENTS {
        let home = TestHome::new();
        let mut session = create_session_with_handoff(&home, target);
        session.set_record_time(Some(Time::now() + 30 * DAY)).run_turn("Keep the egret table.");

        home.forget_session(&session.id);
        session.set_record_time(None).run_turn("Add the stork index.");

        let restored = session.compact();
        assert_contains_all(&restored, &["Add the stork index."]);
        assert_contains_none(&restored, &["heron", "egret"]);
    }
}

#[test]
fn confirmation_lists_every_session() {
    let home = TestHome::new();
    let titles: Vec<String> = (0..31).map(|index| format!("task {index:02}")).collect();
    for title in &titles {
        home.create_session().add_title(title).add_turns(&[40_000]).flush();
    }

    let confirmation = home.run_cli_expect_error(&["forget", "--project", "shop"]);

    assert_contains_all(&confirmation, &titles.iter().map(String::as_str).collect::<Vec<_>>());
    assert_contains_all(&confirmation, &["31 sessions"]);
}

#[test]
fn tenth_successor_does_not_restore_forgotten_text() {
    let home = TestHome::new();
    let mut session = create_session_with_handoff(&home, Target::Claude);
    let first_id = session.id.clone();
    for index in 1..=10 {
        (session, _) = session.clear_with_pages([1]);
        session.run_turn(&format!("Add stork index {index}."));
        session.write_handoff("stork handoff");
    }
    assert_contains_all(&session.compact(), &["Keep the heron table."]);
    session.run_turn("Go on.");

    home.forget_session(&first_id);

    let restored = session.compact();
    assert_contains_all(&restored, &["Add stork index 1.", "Add stork index 10."]);
    assert_contains_none(&restored, &["heron"]);
    home.assert_not_stored("heron");
}

#[test]
fn later_fork_does_not_restore_forgotten_text() {
    for (target, has_parent_id) in FORK_KINDS {
        let home = TestHome::new();
        let mut parent = create_session_with_handoff(&home, target);
        parent.compact();
        parent.run_turn("Keep the egret table.");
        home.forget_session(&parent.id);

        let mut fork = parent.fork(has_parent_id);
        fork.run_turn("Add the stork index.");

        let restored = fork.compact();
        assert_contains_all(&restored, &["Add the stork index."]);
        assert_contains_none(&restored, &["heron", "egret"]);
        home.assert_not_stored("heron");
    }
}

#[test]
fn later_fork_whose_empty_transcript_was_read_does_not_restore_forgotten_text() {
    let home = TestHome::new();
    let mut parent = create_session_with_handoff(&home, Target::Claude);
    home.forget_session(&parent.id);
    let mut fork = home.create_session();
    home.run_hook(&mut fork, "SessionStart", json!({"source": "fork"}));

    fork.copy_records_from(parent.get_transcript(), json!({}))
        .set_record_age(0)
        .add_user_message("Add the stork index.")
        .add_turns(&[50_000]);

    let restored = home.run_compaction_hooks(&mut fork);
    assert_contains_all(&restored, &["Add the stork index."]);
    assert_contains_none(&restored, &["heron"]);
}

#[test]
fn later_fork_of_a_surviving_fork_keeps_that_forks_own_turns() {
    for (target, has_parent_id) in FORK_KINDS {
        let home = TestHome::new();
        let mut parent = create_session_with_handoff(&home, target);
        let mut fork = parent.fork(has_parent_id);
        fork.run_turn("Add the stork index.");
        parent.run_turn("Keep the egret table.");
        home.forget_session(&parent.id);

        let mut later_fork = fork.fork(has_parent_id);
        later_fork.run_turn("Add the otter index.");

        let restored = later_fork.compact();
        assert_contains_all(&restored, &["Add the stork index.", "Add the otter index."]);
        assert_contains_none(&restored, &["heron", "egret"]);
    }
}

#[test]
fn concurrent_hook_does_not_store_forgotten_text() {
    for iteration in 0..scale_iteration_count(6) {
        let home = TestHome::new();
        let mut session = create_session_with_handoff(&home, Target::MAIN_AGENTS[iteration as usize % 2]);
        let session_id = session.id.clone();

        std::thread::scope(|scope| {
            let forget_thread = scope.spawn(|| home.forget_session(&session_id));
            // The hook for page 1 does not run, so that page remains pending on disk.
            while !forget_thread.is_finished() {
                session.compact_with_pages([2]);
            }
        });

        home.assert_not_stored("heron");
    }
}

#[test]
fn pending_side_request_of_a_successor_does_not_store_forgotten_text() {
    let home = TestHome::new();
    let mut predecessor = create_session_with_handoff(&home, Target::Claude);
    let (mut successor, _) = predecessor.clear();
    successor.run_turn("Add the stork index.");
    let request_token = successor.offer_side_request(300_000).unwrap();

    home.forget_session(&predecessor.id);
    successor.send_side_request_reply(&request_token, "Keep the heron table.");

    home.assert_not_stored("heron");
}

#[test]
fn session_with_a_tombstone_gets_no_side_request() {
    let home = TestHome::new();
    let mut session = create_session_with_handoff(&home, Target::Claude);
    home.forget_session(&session.id);
    session.run_turn("Add the stork index.");

    let request_token = session.offer_side_request(300_000);

    assert_eq!(request_token, None);
}

#[test]
fn forgetting_a_fork_without_prompts_keeps_the_parent_text_in_a_later_fork() {
    for (target, has_parent_id) in FORK_KINDS {
        let home = TestHome::new();
        let mut parent = create_session_with_handoff(&home, target);
        let mut fork = parent.fork(has_parent_id);
        fork.run_hook_for_context("PostToolUse", json!({}));
        parent.run_turn("Keep the egret table.");

        home.forget_session(&fork.id);

        let mut later_fork = parent.fork(has_parent_id);
        later_fork.run_turn("Add the stork index.");
        let restored = later_fork.compact();
        assert_contains_all(&restored, &["Keep the heron table.", "Keep the egret table."]);
    }
}

#[test]
fn fork_of_a_forgotten_fork_is_recognized_without_its_last_prompt() {
    let home = TestHome::new();
    let mut fork = create_session_with_handoff(&home, Target::Claude).fork(false);
    fork.run_turn("Add the stork index.");
    let transcript_path = fork.get_transcript().flush().path.clone();
    let earlier_content = std::fs::read(&transcript_path).unwrap();
    fork.run_turn("Add the crane index.");

    home.forget_session(&fork.id);

    std::fs::write(&transcript_path, earlier_content).unwrap();
    let mut later_fork = fork.fork(false);
    later_fork.run_turn("Add the ibis index.");
    let restored = later_fork.compact();
    assert_contains_none(&restored, &["stork"]);
}

#[test]
fn forget_deletes_handoff_copies_despite_a_corrupt_state_file() {
    let home = TestHome::new();
    let mut predecessor = create_session_with_handoff(&home, Target::Claude);
    let (mut successor, _) = predecessor.clear();
    successor.run_turn("Add the stork index.");
    successor.fork(true).run_turn("Add the crane index.");
    home.write_file(home.data_directory.join("handoffs").join(&successor.id).join("state.json"), "{");

    home.forget_session(&predecessor.id);

    home.assert_not_stored("heron handoff");
}

#[test]
fn forget_between_two_pages_loses_no_retained_prompt() {
    let home = TestHome::new();
    let mut session = LiveSession::new(&home, Target::Claude);
    let padding = "Keep every table of this schema as it is today. ".repeat(5);
    session.set_record_time(Some(Time::now() - 100 * DAY));
    for index in 0..40 {
        session.write_turn(&format!("Old request {index}. {padding}"));
    }
    session.set_record_time(None);
    for index in 0..30 {
        session.write_turn(&format!("New request {index}. {padding}"));
    }
    let mut restored = session.compact_with_pages([1]);

    home.run_cli_ok(&["forget", "--before", "90d", "--yes"]);

    for _ in 0..3 {
        restored += &session.run_turn("Continue.");
    }
    for index in 0..30 {
        assert_contains_all(&restored, &[&format!("New request {index}.")]);
    }
}
