//! The `doctor`, `completions` and `man` commands.

use serde_json::Value;

#[cfg(target_os = "linux")]
use crate::support::desktop::Desktop;
use crate::support::*;

/// Runs `doctor`, and returns the names of the failed checks.
///
/// Asserts that each failed check has a fix, and that the exit code and `ok` report a failure only if a check failed.
fn list_failed_checks(home: &TestHome) -> Vec<String> {
    let output = home.run_cli(&["doctor", "--json"]);
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    let checks = report["checks"].as_array().unwrap();
    let failed_checks: Vec<_> = checks.iter().filter(|check| check["status"] == "fail").collect();
    assert!(failed_checks.iter().all(|check| check["fix"].is_string()));
    assert_eq!(output.exit_code, if failed_checks.is_empty() { 0 } else { 1 });
    assert_eq!(report["ok"], failed_checks.is_empty());
    failed_checks.iter().map(|check| check["check"].as_str().unwrap().to_owned()).collect()
}

#[cfg(target_os = "linux")]
#[test]
fn doctor_passes_on_a_working_installation_and_reports_the_limit_source() {
    let mut home = TestHome::new();
    home.write_claude_settings(json!({"autoCompactWindow": 600_000}));
    home.create_session().add_turns(&[40_000]).flush();
    home.create_session().set_model("glm-4.6").add_turns(&[40_000]).flush();
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();

    let stdout = home.run_cli_ok(&["doctor", "--notify"]);

    assert_contains_all(
        &stdout,
        &["567,000 on claude-opus-5-5", "claude/settings.json", "glm-4.6 is unknown", "100.0% of 4 lines"],
    );
    wait_until("the test notification", || home.read_file("notifications.log").contains("Test alert"));
}

#[cfg(target_os = "linux")]
#[test]
fn doctor_reports_every_failed_check_with_a_fix() {
    let home = TestHome::new();
    assert_eq!(list_failed_checks(&home), ["transcripts", "daemon", "channel"]);

    home.write_config("[channels.command]\ncommand = ['no-such-program']");
    home.create_session().add_turns(&[40_000]).add_raw_bytes("corrupt\n").flush();
    home.write_file("claude/settings.json", "{");
    assert_eq!(list_failed_checks(&home), ["records", "settings", "daemon", "channel", "channel", "hooks"]);

    home.write_config("[channels.desktop]\nenabled = false\n[alerts.read-handoff]\nenabled = false");
    assert_eq!(list_failed_checks(&home).iter().filter(|name| *name == "rule").count(), 2);

    home.write_config("invalid");
    home.write_file(home.data_directory.join("ledger.db"), "corrupt".repeat(99));
    _ = std::fs::remove_file(home.data_directory.join("ledger.db-wal"));
    assert_eq!(list_failed_checks(&home), ["config", "ledger", "daemon", "channel", "hooks"]);
}

#[test]
fn completions_include_subcommands_and_flags() {
    let home = TestHome::new();

    let script = home.run_cli_ok(&["completions", "bash"]);

    assert_contains_all(&script, &["compactions", "--dry-run"]);
}

#[test]
fn man_generates_pages_for_the_command_and_its_subcommands() {
    let home = TestHome::new();

    let main_page = home.run_cli_ok(&["man"]);
    home.run_cli_ok(&["man", "pages"]);

    assert_contains_all(&main_page, &[".TH context-watch 1", "doctor"]);
    assert_contains_all(&home.read_file("shop/pages/context-watch-doctor.1"), &["notify"]);
}
