//! Compares every command's flags and `--json` output with the files in `tests/snapshots`.
//!
//! `UPDATE_SNAPSHOTS=1 cargo test --test integration snapshots::` rewrites those files.

use std::{collections::BTreeSet, env, fs, path::Path};

use jiff::Timestamp;
use regex::Regex;
use serde_json::Value;

use crate::support::{
    fixture::*,
    transcript::{build_usage, merge_objects},
    *,
};

/// String values under these keys are prose or opaque references, so only their type is compared.
const TYPE_ONLY_KEYS: [&str; 7] = ["advice", "detail", "evidence", "finding", "fix", "note", "reference"];

/// The snapshot name, arguments and expected exit code of one `--json` invocation.
type JsonCase = (&'static str, &'static [&'static str], i32);

/// Cases that run on the 0.4.0 fixture.
const JSON_CASES: &[JsonCase] = &[
    ("alerts", &["alerts"], 0),
    ("check-failed", &["check", MULTI_CYCLE_ID, "--max-context", "900k"], 1),
    ("check-passed", &["check", BATCH_ID], 0),
    ("compactions", &["compactions"], 0),
    ("config", &["config"], 0),
    #[cfg(target_os = "linux")]
    ("doctor", &["doctor"], 1),
    ("handoff", &["handoff", MULTI_CYCLE_ID], 0),
    ("handoff-codex", &["handoff", CODEX_ID], 0),
    ("handoff-list", &["handoff", "--list"], 0),
    ("recall", &["recall", "--session", MULTI_CYCLE_ID, "checkout", "41.7"], 0),
    ("report", &["report"], 0),
    #[cfg(target_os = "linux")]
    ("service-status", &["service", "status"], 1),
    ("show", &["show", MULTI_CYCLE_ID], 0),
    ("show-codex", &["show", CODEX_ID], 0),
    ("show-lost", &["show", MULTI_CYCLE_ID, "--lost"], 0),
    ("show-side-request", &["show", SIDE_REQUEST_ID], 0),
    ("simulate-no-data", &["simulate"], 0),
    ("status", &["status"], 0),
    ("status-all", &["status", "--all"], 0),
];

/// Cases that need more responses than the fixture has, and run on `create_long_history`.
/// `--lines` lists the compaction limits to simulate.
const LONG_HISTORY_CASES: &[JsonCase] = &[
    ("report-long-history", &["report"], 0),
    ("simulate", &["simulate", "--lines", "300k,600k"], 0),
    ("simulate-fresh-session", &["simulate", "--lines", "300k", "--fresh-session"], 0),
];

/// Creates a home with five long sessions at fixed times, two days apart.
fn create_long_history() -> TestHome {
    // 2025-03-03T00:00:00Z
    const START_UNIX_SECONDS: i64 = 1_740_960_000;
    let home = TestHome::new();
    for index in 0..5 {
        let session_id = format!("1010101{index}-0000-4000-8000-000000000000");
        let transcript = build_long_transcript(&session_id, START_UNIX_SECONDS + index * 2 * 86_400);
        home.write_file(format!("claude/projects/-home-dev-shop/{session_id}.jsonl"), transcript);
    }
    home
}

/// Returns a transcript of two cycles that starts at `unix_seconds`.
///
/// Each cycle has a cache miss after a two-hour idle period.
fn build_long_transcript(session_id: &str, mut unix_seconds: i64) -> String {
    let mut transcript = String::new();
    let mut append_record = |delay_seconds: i64, fields: Value| {
        let parent_uuid = (!transcript.is_empty()).then(|| format!("record-{unix_seconds}"));
        unix_seconds += delay_seconds;
        let common_fields = json!({
            "parentUuid": parent_uuid, "uuid": format!("record-{unix_seconds}"), "sessionId": session_id,
            "timestamp": Timestamp::from_millisecond(unix_seconds * 1_000).unwrap(),
            "cwd": "/home/dev/shop", "version": "2.1.328", "entrypoint": "cli",
        });
        transcript += &format!("{}\n", merge_objects(common_fields, fields));
    };
    for cycle in 0..2 {
        for index in 0..180 {
            let context_tokens = 70_000 + index * 5_000;
            let (delay_seconds, cache_write_tokens) =
                if index == 90 { (7_200, context_tokens - 2) } else { (300, 5_000) };
            append_record(delay_seconds, json!({"type": "user", "message": {"role": "user", "content": "Go on."}}));
            let message = json!({
                "id": format!("message-{session_id}-{cycle}-{index}"), "model": "claude-opus-5-5",
                "content": [{"type": "text", "text": "Done."}], "usage": build_usage(context_tokens, cache_write_tokens),
            });
            append_record(8, json!({"type": "assistant", "message": message}));
        }
        let metadata = json!({"trigger": "auto", "preTokens": 967_400, "postTokens": 14_000, "durationMs": 150_000});
        append_record(150, json!({"type": "system", "subtype": "compact_boundary", "compactMetadata": metadata}));
        append_record(1, json!({"type": "user", "isCompactSummary": true, "message": {"content": "A summary."}}));
    }
    transcript
}

/// Returns a unified diff if `actual` differs from the snapshot `file_name`.
fn diff_snapshot(file_name: &str, actual: &str) -> Option<String> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/snapshots").join(file_name);
    if env::var_os("UPDATE_SNAPSHOTS").is_some_and(|value| value == "1") {
        fs::write(&path, actual).unwrap();
    }
    let expected = fs::read_to_string(&path).unwrap_or_default();
    let patch = diffy::create_patch(&expected, actual);
    (expected != actual).then(|| format!("{file_name} differs (UPDATE_SNAPSHOTS=1 rewrites it):\n{patch}"))
}

/// Returns every command path, such as `hooks install`. The top-level command is the empty string.
fn list_commands(home: &TestHome) -> BTreeSet<String> {
    // The Elvish completion script has one map key for each command: `&'context-watch;hooks;install'=`.
    let script = home.run_cli_ok(&["completions", "elvish"]);
    let key_pattern = Regex::new("&'context-watch([a-z;-]*)'=").unwrap();
    let commands = key_pattern.captures_iter(&script).map(|captures| captures[1].replace(';', " ").trim().to_owned());
    commands.filter(|command| !command.split(' ').any(|name| name == "help")).collect()
}

/// Returns the positional arguments of `command` in order, then its sorted options, without their descriptions.
fn list_arguments(home: &TestHome, command: &str) -> Vec<String> {
    let help = home.run_cli_ok(&command.split_whitespace().chain(["-h"]).collect::<Vec<_>>());
    // An entry is a signature, followed by a description whose continuation lines have a deeper indent.
    let entry_pattern = Regex::new(r"(?m)^(?:  [-<\[]|      --).*(?:\n {8}.*)*").unwrap();
    let attribute_pattern =
        Regex::new(r"\[(?:(env: [A-Z_]+)=|((?:default|possible values|alias|aliases): [^\]]*)\])").unwrap();
    let mut arguments = Vec::new();
    for entry in entry_pattern.find_iter(&help) {
        let entry = entry.as_str().trim();
        let mut argument = entry.split("  ").next().unwrap().trim().to_owned();
        let unwrapped_entry = entry.split_whitespace().collect::<Vec<_>>().join(" ");
        for captures in attribute_pattern.captures_iter(&unwrapped_entry) {
            argument += &format!(" [{}]", captures.get(1).or(captures.get(2)).unwrap().as_str());
        }
        arguments.push(argument);
    }
    arguments.sort_by_key(|argument| argument.find("--").map(|index| argument[index..].to_owned()));
    arguments
}

/// Replaces prose, the package version and the `root` path in `value`, rounds floats, and sorts object keys.
fn normalize_json(value: &mut Value, key: &str, root: &str) {
    match value {
        Value::Object(fields) => {
            fields.sort_keys();
            fields.iter_mut().for_each(|(key, field)| normalize_json(field, key, root));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| normalize_json(item, key, root)),
        Value::String(text) if TYPE_ONLY_KEYS.contains(&key) => *text = "<string>".to_owned(),
        Value::String(text) if text == env!("CARGO_PKG_VERSION") => *text = "<version>".to_owned(),
        Value::String(text) => *text = text.replace('\\', "/").replace(root, "<root>"),
        Value::Number(number) if number.is_f64() => *value = json!((number.as_f64().unwrap() * 1e6).round() / 1e6),
        _ => {}
    }
}

#[test]
fn flags_match_the_snapshot() {
    let home = TestHome::new();
    let mut listing = String::new();
    for command in list_commands(&home) {
        listing += format!("context-watch {command}").trim_end();
        for argument in list_arguments(&home, &command) {
            listing += &format!("\n    {argument}");
        }
        listing.push('\n');
    }
    let platform_manager = match env::consts::OS {
        "macos" => "launchd",
        "windows" => "task-scheduler",
        _ => "systemd",
    };
    let listing = listing.replace(&format!("[default: {platform_manager}]"), "[default: <platform>]");
    if let Some(diff) = diff_snapshot("flags.txt", &listing) {
        panic!("{diff}");
    }
}

#[test]
fn hidden_flag_in_installed_service_definitions_is_accepted() {
    let home = TestHome::new();
    assert_eq!(home.run_cli(&["run", "--as-service", "-h"]).exit_code, 0);
    assert_eq!(home.run_cli(&["run", "--unknown-flag", "-h"]).exit_code, 2);
}

/// Runs each of `cases` in a new home from `create_home`, and reports all differences together.
fn assert_json_snapshots(cases: &[JsonCase], create_home: fn() -> TestHome) {
    let mut diffs = Vec::new();
    for &(name, arguments, expected_code) in cases {
        let mut home = create_home();
        // With an empty directory as PATH, no installed client or service manager affects the output.
        home.env.insert("PATH", home.project_directory.clone().into());
        let output = home.run_cli(&[arguments, &["--json"]].concat());
        assert_eq!(output.exit_code, expected_code, "{name}: {}{}", output.stdout, output.stderr);
        let mut value: Value = serde_json::from_str(&output.stdout).unwrap();
        normalize_json(&mut value, "", &home.format_root_path());
        diffs.extend(diff_snapshot(&format!("{name}.json"), &format!("{value:#}\n")));
    }
    assert!(diffs.is_empty(), "{}", diffs.join("\n"));
}

#[test]
fn json_output_on_the_fixture_matches_the_snapshots() {
    assert_json_snapshots(JSON_CASES, TestHome::from_release_0_4_0);
}

#[test]
fn json_output_on_a_long_history_matches_the_snapshots() {
    assert_json_snapshots(LONG_HISTORY_CASES, create_long_history);
}

#[cfg(target_os = "linux")]
#[test]
fn every_command_with_a_json_flag_has_a_snapshot() {
    let home = TestHome::new();
    // The top-level command is an alias of `status`.
    for command in list_commands(&home).iter().filter(|command| !command.is_empty()) {
        let has_json_flag = list_arguments(&home, command).iter().any(|argument| argument == "--json");
        let command_path: Vec<_> = command.split(' ').collect();
        let has_snapshot = JSON_CASES.iter().any(|(_, arguments, _)| arguments.starts_with(&command_path));
        assert!(has_snapshot || !has_json_flag, "`{command}` takes --json, but JSON_CASES has no case for it");
    }
}
