//! The `setup` and `uninstall` commands.

use crate::support::{desktop::Desktop, home::read_directory_tree, *};

/// Returns a home with one session, in which `systemctl` fails as it does in a container.
fn create_home_without_service_manager() -> TestHome {
    let mut home = TestHome::new();
    home.install_stub_program("systemctl", "echo 'Failed to connect to bus' >&2; exit 1");
    home.create_session().add_turns(&[40_000]).flush();
    home
}

#[test]
fn setup_without_a_service_manager_installs_hooks_that_uninstall_fully_reverts() {
    for initial_settings in [None, Some("{\r\n\t\"model\": \"opus\"\r\n}")] {
        let mut home = create_home_without_service_manager();
        let _desktop = Desktop::start(&mut home);
        if let Some(text) = initial_settings {
            home.write_file("claude/settings.json", text);
        }
        let original_files = read_directory_tree(&home.claude_directory);

        let dry_run_output = home.run_cli_ok(&["setup", "--dry-run"]);
        assert_contains_all(&dry_run_output, &["would add", "statusLine"]);
        assert!(
            read_directory_tree(&home.claude_directory) == original_files,
            "the dry run modified the client directory"
        );
        assert!(!home.data_directory.exists());

        let setup_output = home.run_cli(&["setup"]);
        assert_contains_all(&setup_output.stdout, &["nohup", "sent a test alert", "FAIL  daemon"]);
        assert_contains_all(&setup_output.stdout, &["instant_compaction = true"]);
        assert_contains_all(&home.read_file("claude/settings.json"), &["PreCompact", "statusLine"]);
        assert_contains_all(&home.read_file("claude/skills/context-watch/skills/handoff/SKILL.md"), &["name: handoff"]);
        assert_eq!(setup_output.exit_code, 1);

        let daemon = home.spawn_daemon();
        let second_setup_output = home.run_cli_ok(&["setup"]);
        assert_contains_all(&second_setup_output, &["All is set up"]);
        drop(daemon);

        home.run_cli_ok(&["hooks", "install", "--project"]);
        home.run_cli_ok(&["uninstall"]);
        assert!(
            read_directory_tree(&home.claude_directory) == original_files,
            "uninstall did not restore the client directory"
        );
        assert!(home.data_directory.join("ledger.db").exists());
        assert_eq!(home.read_file("shop/.claude/settings.local.json"), "");
    }
}

#[test]
fn purge_preserves_unrelated_files_in_the_data_directory() {
    let home = create_home_without_service_manager();
    home.run_cli(&["setup"]);
    let mut session = home.create_session();
    session.add_turns(&[40_000]);
    home.write_file(home.get_handoff_path(&mut session), "notes");
    let unrelated_paths = ["backups/db.sql", "handoffs/team.md"].map(|name| home.data_directory.join(name));
    for path in &unrelated_paths {
        home.write_file(path, "unrelated");
    }

    home.run_cli_ok(&["uninstall", "--purge"]);

    let remaining_paths: Vec<_> =
        read_directory_tree(&home.data_directory).into_keys().filter(|path| path.is_file()).collect();
    assert_eq!(remaining_paths, unrelated_paths);
}
