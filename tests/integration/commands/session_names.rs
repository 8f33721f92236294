//! Project labels, and the session that a command selects by default.

use std::fs;

use context_watch::util::time::DAY;

use crate::support::*;

#[test]
fn project_label_is_the_shortest_unique_suffix_of_the_repository_path() {
    let home = TestHome::new();
    home.write_file("work/cli/.git/worktrees/3/commondir", "../..\n");
    home.write_file(
        "trees/3/.git",
        format!("gitdir: {}\n", home.root_directory.join("work/cli/.git/worktrees/3").display()),
    );
    fs::create_dir(home.root_directory.join("work/cli/src")).unwrap();
    for working_directory in ["work/cli/src", "trees/3", "work/cli/.claude/worktrees/deleted", "play/cli", "runs/4"] {
        let mut session = Transcript::new(&home.claude_directory, &home.root_directory.join(working_directory));
        session.set_common_field("gitBranch", "fix-tax").add_turns(&[40_000]).flush();
    }

    let table = home.run_cli_ok(&["status"]).replace('\\', "/");
    for (label, expected_count) in [("work/cli ", 3), ("play/cli ", 1), ("runs/4 ", 1), ("fix-tax", 5)] {
        assert_eq!(table.matches(label).count(), expected_count, "occurrences of {label:?} in:\n{table}");
    }

    // A session keeps its project after its worktree is deleted.
    fs::remove_dir_all(home.root_directory.join("trees")).unwrap();
    let repository_path = home.root_directory.join("work").join("cli");
    let report = home.run_cli_json(&["report", "--project", repository_path.to_str().unwrap()]);
    assert_json_includes(&report["floor"], json!([{"sessions": 3}]));
}

#[test]
fn handoff_is_not_due_for_a_session_inactive_for_weeks() {
    let home = TestHome::new();

    home.create_session().set_record_age(20 * DAY).add_turns(&[905_000]).flush();
    assert_contains_none(&home.run_cli_ok(&["status"]), &["due"]);

    home.create_session().add_turns(&[905_000]).flush();
    assert_contains_all(&home.run_cli_ok(&["status"]), &["due"]);
}

#[test]
fn show_defaults_to_the_current_session_or_else_the_latest() {
    let mut home = TestHome::new();
    let mut old_session = home.create_session();
    old_session.set_record_age(20 * DAY).add_turns(&[905_000]).flush();
    let mut latest_session = home.create_session();
    latest_session.add_turns(&[905_000]).flush();

    let output = home.run_cli(&["show"]);
    assert_contains_all(&output.stderr, &["the latest session", &latest_session.id[..8]]);

    home.env.insert("CLAUDE_CODE_SESSION_ID", old_session.id.clone().into());
    let output = home.run_cli(&["show"]);
    assert_contains_all(&output.stderr, &["this session", &old_session.id[..8]]);
}
