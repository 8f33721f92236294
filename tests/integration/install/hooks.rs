//! Installing, uninstalling and diagnosing Claude Code's hooks, status line and plugin.

use std::{
    fs,
    path::Path,
    time::{Duration, SystemTime},
};

use context_watch::util::time::SECOND;
use serde_json::Value;

use crate::support::{home::BINARY_PATH, *};

fn read_json_file(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Runs `doctor`, and returns its first failed `hooks` check as JSON text.
fn find_hooks_failure(home: &TestHome) -> Option<String> {
    let report: Value = serde_json::from_str(&home.run_cli(&["doctor", "--json"]).stdout).unwrap();
    let checks = report["checks"].as_array().unwrap();
    checks.iter().find(|check| check["check"] == "hooks" && check["status"] == "fail").map(Value::to_string)
}

#[test]
fn install_and_uninstall_round_trip_the_settings_byte_for_byte() {
    let home = TestHome::new();
    let original_text = "\u{feff}{\r\n\t\"z\": 1.50, \"hooks\": {\"PreCompact\": [], \"SessionStart\": [{\"hooks\": \
                         [{\"type\": \"command\", \"command\": \"other hook\"}]}]},\r\n\t\"a\": \"é\"}";
    let settings_path = home.write_file("claude/settings.json", original_text);

    let dry_run_output = home.run_cli_ok(&["hooks", "install", "--dry-run"]);
    assert_contains_all(&dry_run_output, &["\n+", "PreToolUse"]);
    assert_eq!(fs::read_to_string(&settings_path).unwrap(), original_text);

    let install_output = home.run_cli_ok(&["hooks", "install"]);
    let backup_path = install_output.split_once("Backup: ").unwrap().1.trim();
    assert_eq!(fs::read_to_string(backup_path).unwrap(), original_text);
    let settings = read_json_file(&settings_path);
    assert_eq!(settings.as_object().unwrap().keys().collect::<Vec<_>>(), ["z", "hooks", "a", "permissions"]);
    assert_json_includes(&settings["hooks"]["SessionStart"][0], json!({"hooks": [{"command": "other hook"}]}));
    assert_json_includes(&settings["hooks"]["SessionStart"][10], json!({"matcher": "compact|clear"}));
    let installed_text = fs::read_to_string(&settings_path).unwrap();
    assert_contains_all(&installed_text, &["\r\n\t\"z\": 1.50,"]);

    let reinstall_output = home.run_cli_ok(&["hooks", "install"]);
    assert_contains_all(&reinstall_output, &["already"]);
    assert_eq!(fs::read_to_string(&settings_path).unwrap(), installed_text);

    home.run_cli_ok(&["hooks", "uninstall"]);
    assert_eq!(fs::read_to_string(&settings_path).unwrap(), original_text);
}

#[test]
fn uninstall_removes_a_settings_file_that_install_created_unless_it_was_edited() {
    let home = TestHome::new();
    let settings_path = home.project_directory.join(".claude/settings.local.json");
    home.run_cli_ok(&["hooks", "install", "--project", "--statusline"]);
    assert!(read_json_file(&settings_path)["statusLine"]["command"].as_str().unwrap().ends_with(" statusline"));
    assert!(!home.claude_directory.exists());

    home.run_cli_ok(&["hooks", "uninstall", "--project"]);
    assert!(!settings_path.exists());

    home.run_cli_ok(&["hooks", "install", "--project"]);
    let mut settings = read_json_file(&settings_path);
    settings["model"] = "opus".into();
    home.write_file(&settings_path, settings.to_string());
    home.run_cli_ok(&["hooks", "uninstall", "--project"]);
    assert_eq!(read_json_file(&settings_path), json!({"model": "opus"}));
}

#[test]
fn custom_status_line_is_never_replaced_or_shadowed() {
    let home = TestHome::new();
    let custom_status_line = json!({"type": "command", "command": "custom | context-watch statusline"});
    home.write_claude_settings(json!({"statusLine": custom_status_line}));

    for scope_flags in [&[][..], &["--project"]] {
        let stdout = home.run_cli_ok(&[&["hooks", "install", "--statusline"], scope_flags].concat());
        assert_contains_all(&stdout, &["Your own status line stays"]);
    }
    assert_eq!(read_json_file(&home.project_directory.join(".claude/settings.local.json"))["statusLine"], Value::Null);

    home.run_cli_ok(&["hooks", "uninstall"]);
    assert_eq!(read_json_file(&home.claude_directory.join("settings.json")), json!({"statusLine": custom_status_line}));
}

#[test]
fn install_rejects_malformed_settings_without_modifying_them() {
    let home = TestHome::new();
    for malformed_text in ["{\"model\": \"opus\",", "[]", "{\"hooks\": []}", "{\"hooks\": {\"PreCompact\": {}}}"] {
        let settings_path = home.write_file("claude/settings.json", malformed_text);

        let error = home.run_cli_expect_error(&["hooks", "install"]);

        assert_contains_all(&error, &["settings.json", "left as it is"]);
        assert_eq!(fs::read_to_string(settings_path).unwrap(), malformed_text);
    }
}

#[cfg(unix)]
#[test]
fn install_supports_symlinks_and_paths_with_shell_metacharacters() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use crate::support::home::CommandOutput;

    let home = TestHome::with_directory_name("it's $HOME & 設定");
    let settings_target = home.write_file("dotfiles/settings.json", "{}");
    fs::set_permissions(&settings_target, fs::Permissions::from_mode(0o640)).unwrap();
    let settings_link = home.claude_directory.join("settings.json");
    fs::create_dir(&home.claude_directory).unwrap();
    symlink(&settings_target, &settings_link).unwrap();
    let binary_link = home.root_directory.join("bin/context-watch");
    fs::create_dir(binary_link.parent().unwrap()).unwrap();
    symlink(BINARY_PATH, &binary_link).unwrap();

    CommandOutput::capture(home.build_command(&binary_link).args(["hooks", "install", "--statusline"]), "")
        .expect_success();
    assert!(settings_link.is_symlink());
    assert_eq!(fs::metadata(&settings_target).unwrap().permissions().mode() & 0o777, 0o640);
    let settings = read_json_file(&settings_target);
    let hook_entry = &settings["hooks"]["PostToolUse"][0]["hooks"][0];
    assert_eq!(hook_entry["command"], json!(binary_link), "the command must be the symlink, not its target");

    let mut hook_command = home.build_command(&binary_link);
    hook_command.env_clear().env("HOME", home.root_directory.join("other"));
    hook_command.args(hook_entry["args"].as_array().unwrap().iter().map(|argument| argument.as_str().unwrap()));
    let request =
        home.create_session().add_turns(&[905_000]).build_hook_input(json!({"hook_event_name": "PostToolUse"}));
    let hook_output = CommandOutput::capture(&mut hook_command, &request).expect_success();
    assert_contains_all(&hook_output, &[home.data_directory.to_str().unwrap()]);

    let status_line_command = settings["statusLine"]["command"].as_str().unwrap();
    assert!(status_line_command.starts_with('/'), "PowerShell rejects a leading quote: {status_line_command}");
    let mut shell = home.build_command("/bin/sh");
    shell.env_clear().args(["-c", status_line_command]);
    let status_line = CommandOutput::capture(&mut shell, &request).expect_success();
    assert_contains_all(&status_line, &["905,000 / 967k"]);

    let reinstall_output = home.run_cli_ok(&["hooks", "install"]);
    assert_contains_all(&reinstall_output, &["already"]);
}

#[test]
fn plugin_is_installed_and_removed_with_the_hooks() {
    let home = TestHome::new();

    home.run_cli_ok(&["hooks", "install", "--dry-run"]);
    assert!(!home.claude_directory.exists());

    home.run_cli_ok(&["hooks", "install"]);
    let command_module =
        fs::read_to_string(home.claude_directory.join("skills/context-watch/hooks/command.ts")).unwrap();
    assert_contains_all(&command_module, &[&json!(home.data_directory).to_string(), "\"hook\"]"]);

    home.run_cli_ok(&["hooks", "uninstall"]);
    assert_eq!(fs::read_dir(&home.claude_directory).unwrap().count(), 0);
}

#[test]
fn uninstall_preserves_unrelated_skills() {
    let home = TestHome::new();
    let unrelated_skill_path = home.write_file("claude/skills/unrelated/SKILL.md", "An unrelated skill.");
    home.run_cli_ok(&["hooks", "install"]);

    home.run_cli_ok(&["hooks", "uninstall"]);

    assert!(unrelated_skill_path.exists());
    assert!(!home.claude_directory.join("skills/context-watch").exists());
}

#[test]
fn doctor_fails_on_outdated_hooks_until_their_scope_is_reinstalled() {
    for (relative_path, scope_flags) in
        [("claude/settings.json", &[][..]), ("shop/.claude/settings.local.json", &["--project"])]
    {
        let home = TestHome::new();
        let command = shlex::try_join([BINARY_PATH, "hook"]).unwrap();
        let outdated_entries = json!([{"hooks": [{"type": "command", "command": command}]}]);
        let settings = json!({"hooks": {"PermissionRequest": outdated_entries, "PostToolUse": outdated_entries}});
        let settings_path = home.write_file(relative_path, settings.to_string());
        let install_arguments = [&["hooks", "install"], scope_flags].concat();

        let failure = find_hooks_failure(&home).unwrap();
        assert_contains_all(
            &failure,
            &["not what this version installs", &format!("{}`", install_arguments.join(" "))],
        );

        home.run_cli_ok(&install_arguments);
        assert_eq!(find_hooks_failure(&home), None);
        let hooks = &read_json_file(&settings_path)["hooks"];
        assert!(hooks["PreToolUse"].is_array());
        assert_eq!(hooks["PostToolUse"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn doctor_fails_until_a_session_newer_than_the_install_calls_the_hooks() {
    let home = TestHome::new();
    home.create_session().add_turns(&[40_000]).flush();
    home.run_cli_ok(&["hooks", "install"]);
    assert_eq!(find_hooks_failure(&home), None, "the only session predates the install");

    let mut session = home.create_session();
    session.set_record_age(0).advance_clock(SECOND).add_turns(&[40_000]).flush();
    let failure = find_hooks_failure(&home).unwrap();
    assert_contains_all(&failure, &[&session.id[..8], "without calling them", "managed settings"]);

    let settings_file = fs::File::options().write(true).open(home.claude_directory.join("settings.json")).unwrap();
    settings_file.set_modified(SystemTime::now() + Duration::from_secs(60)).unwrap();
    let failure = find_hooks_failure(&home).unwrap();
    assert_contains_all(&failure, &["without calling them"]);

    home.run_post_tool_use_hook(&mut session);
    assert_eq!(find_hooks_failure(&home), None);
}

#[test]
fn doctor_fails_on_a_missing_plugin_file() {
    let home = TestHome::new();
    home.create_session().add_turns(&[40_000]).flush();
    home.run_cli_ok(&["hooks", "install"]);
    fs::remove_file(home.claude_directory.join("skills/context-watch/hooks/register.ts")).unwrap();

    let failure = find_hooks_failure(&home).unwrap();

    assert_contains_all(&failure, &["plugin"]);
}

#[test]
fn doctor_reports_a_watched_client_directory_without_hooks() {
    let home = TestHome::new();
    home.write_config("claude_dirs = ['~/.claude-*']");
    home.run_cli_ok(&["hooks", "install"]);
    Transcript::new(&home.root_directory.join(".claude-work"), &home.project_directory).add_turns(&[40_000]).flush();

    let stdout = home.run_cli(&["doctor"]).stdout;

    assert_contains_all(&stdout, &["not installed for the sessions in", "hooks install --claude-dir", ".claude-work`"]);
}
