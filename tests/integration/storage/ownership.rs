//! context-watch modifies only the files that it owns, and restores to a session only that session's data.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use crate::{
    storage::forget::{create_codex_session_with_draft, create_home_without_service_manager},
    support::{
        home::{BINARY_PATH, read_directory_tree},
        *,
    },
};

#[test]
fn user_file_in_the_plugin_directory_survives_install_and_uninstall() {
    let home = create_home_without_service_manager();
    let readme_path = home.write_file("claude/skills/context-watch/README.md", "My notes");

    let install_output = home.run_cli_ok(&["hooks", "install"]);
    home.run_cli_ok(&["uninstall"]);

    assert_contains_all(&install_output, &["README.md was not installed by context-watch"]);
    let remaining_content: Vec<u8> = read_directory_tree(&home.claude_directory).into_values().flatten().collect();
    assert_eq!(remaining_content, b"My notes");
    assert!(readme_path.exists());
}

#[test]
fn purge_keeps_the_files_of_another_program() {
    let home = create_home_without_service_manager();
    for relative_path in ["daemon.log", "ledger.lock", "handoffs/team/notes.md"] {
        home.write_file(home.data_directory.join(relative_path), "");
    }
    home.execute_sql("CREATE TABLE accounts(name)");
    let original_files = read_directory_tree(&home.data_directory);

    let stdout = home.run_cli_ok(&["uninstall", "--purge"]);

    assert_contains_all(&stdout, &["no context-watch data"]);
    assert_eq!(read_directory_tree(&home.data_directory), original_files);
}

#[test]
fn forget_keeps_a_user_gitignore_in_the_draft_directory() {
    let home = TestHome::new();
    let gitignore_path = home.write_file("shop/.context-watch/.gitignore", "*\n");
    let session_id = create_codex_session_with_draft(&home, "heron");

    home.forget_session(&session_id);

    let remaining_content: Vec<u8> = read_directory_tree(&home.project_directory).into_values().flatten().collect();
    assert_eq!(remaining_content, b"*\n");
    assert!(gitignore_path.exists());
}

#[test]
fn codex_draft_path_follows_a_moved_project_directory() {
    let mut home = TestHome::new();
    let mut rollout = home.create_rollout(false);
    rollout.add_turns(&[40_000]).transcript.flush();
    let new_directory = home.root_directory.join("moved");
    fs::rename(&home.project_directory, &new_directory).unwrap();
    home.project_directory.clone_from(&new_directory);
    rollout.add_turns(&[240_000]);

    let request = home.run_hook_for_context(&mut rollout.transcript, "UserPromptSubmit", json!({"cwd": new_directory}));
    rollout.add_record("turn_context", json!({"cwd": new_directory}));
    let draft_path = home.get_handoff_path(&mut rollout.transcript);

    assert_contains_all(&request, &[&new_directory.join(".context-watch").display().to_string()]);
    assert!(draft_path.starts_with(&new_directory));
    assert!(!home.root_directory.join("shop").exists());
}

#[test]
fn file_that_replaces_a_symlink_does_not_inherit_its_mode() {
    let home = TestHome::new();
    let module_path = home.claude_directory.join("skills/context-watch/hooks/register.ts");
    fs::create_dir_all(module_path.parent().unwrap()).unwrap();
    let target_path = home.write_file("old.ts", "// ContextWatchLine");
    symlink(target_path, &module_path).unwrap();

    home.run_cli_ok(&["hooks", "install"]);

    let mode = fs::symlink_metadata(&module_path).unwrap().permissions().mode();
    assert_eq!(mode & 0o113, 0, "mode {mode:o} is executable or world-writable");
}

#[test]
fn write_to_a_hard_link_at_the_handoff_path_is_not_auto_approved() {
    let home = TestHome::new();
    let mut session = home.create_session();
    let handoff_path = home.get_handoff_path(session.add_turns(&[905_000]));
    let write_tool_fields = json!({"tool_name": "Write", "tool_input": {"file_path": handoff_path}});

    let output_without_link = home.run_hook(&mut session, "PreToolUse", write_tool_fields.clone());
    fs::hard_link(home.write_file(".profile", "mine"), &handoff_path).unwrap();
    let output_with_link = home.run_hook(&mut session, "PreToolUse", write_tool_fields);

    assert_contains_all(&output_without_link, &["allow"]);
    assert_eq!(output_with_link, "");
}

#[test]
fn clients_with_the_same_pid_do_not_receive_each_others_handoff() {
    const HANDOFFS: [&str; 2] = ["first goal", "second goal"];
    let mut home = TestHome::new();
    home.env.insert("CLAUDE_PID", "7".into());
    let create_session =
        |project_name: &str| Transcript::new(&home.claude_directory, &home.root_directory.join(project_name));
    // In a single project the two clients are indistinguishable, so neither handoff is restored.
    let cases: [([&str; 2], [&[&str]; 2]); 2] =
        [(["shop", "blog"], [&["first goal"], &["second goal"]]), (["app", "app"], [&[], &[]])];
    for (project_names, expected_handoffs) in cases {
        for (project_name, handoff) in project_names.into_iter().zip(HANDOFFS) {
            let mut predecessor = create_session(project_name);
            home.write_handoff(predecessor.add_turns(&[40_000]), handoff);
            home.run_hook(&mut predecessor, "SessionEnd", json!({"reason": "clear"}));
        }
        for (project_name, expected) in project_names.into_iter().zip(expected_handoffs) {
            let restored = home.run_page_hooks(&mut create_session(project_name), "clear", 1..=3).concat();

            let restored_handoffs: Vec<_> = HANDOFFS.into_iter().filter(|handoff| restored.contains(handoff)).collect();
            assert_eq!(restored_handoffs, expected, "{project_name}");
        }
    }
}

#[test]
fn recall_here_selects_the_nearest_ancestor_client_process() {
    let mut home = TestHome::new();
    let mut rollout = home.create_rollout(false);
    rollout.add_command(20_000, "./bench", "p99 latency 41.7 ms").transcript.flush();
    let mut claude_session = home.create_session();
    claude_session.set_record_age(0).add_command("./bench", "p99 latency 88.8 ms").flush();
    home.env.insert("CLAUDE_CODE_SESSION_ID", claude_session.id.into());
    home.env.insert("CODEX_THREAD_ID", rollout.transcript.id.into());
    home.env.insert("CLAUDE_PID", std::process::id().to_string().into());
    let fake_codex_path = home.root_directory.join("codex-client");
    symlink("/bin/sh", &fake_codex_path).unwrap();
    // The trailing `true` prevents the shell from replacing itself with the command.
    let script = r#""$0" recall --here latency; true"#;

    let hits_under_claude = home.run_cli_ok(&["recall", "--here", "latency"]);
    let output_under_codex = home.build_command(fake_codex_path).args(["-c", script, BINARY_PATH]).output().unwrap();

    assert_contains_all(&hits_under_claude, &["88.8"]);
    assert_contains_all(str::from_utf8(&output_under_codex.stdout).unwrap(), &["41.7"]);
}
