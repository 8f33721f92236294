//! The text, CSV and HTML output of `show` and `report`.

use std::fs;

use crate::support::{transcript::build_usage, *};

/// Contains a spreadsheet formula, HTML, an ANSI escape sequence and CSV delimiters.
const UNSAFE_TITLE: &str = "=1+1</script><img src=x>\u{1b}[2J,\"q\"";

/// Runs `report` with `flags`, and returns its HTML, text and JSON output.
fn render_all_report_formats(home: &TestHome, flags: &[&str]) -> [String; 3] {
    home.run_cli_ok(&[&["report", "--html", "page.html"], flags].concat());
    let html = fs::read_to_string(home.project_directory.join("page.html")).unwrap();
    let text = home.run_cli_ok(&[&["report"], flags].concat());
    let json = home.run_cli_ok(&[&["report", "--json"], flags].concat());
    [html, text, json]
}

#[test]
fn show_lists_cycles_and_the_tool_that_caused_each_large_increase() {
    let home = TestHome::new();
    let mut session = home.create_session();
    let tool_use = json!([{"type": "tool_use", "name": "WebFetch", "input": {}}]);
    session
        .add_assistant_message(json!({"usage": build_usage(40_000, 0), "content": tool_use}))
        .add_turns(&[377_000, 757, 378_000, 960_000]);
    home.write_file(home.get_handoff_path(&mut session), "notes");
    home.run_compaction_hooks(&mut session);
    session.add_auto_compaction(967_000).add_turns(&[90_000]).flush();

    let details = home.run_cli_json(&["show", &session.id]);
    let text = home.run_cli_ok(&["show", &session.id]);

    // `jumps` lists the largest increases of the context size.
    let expected_details = json!({
        "cycles": [
            {"responses": 5, "peak_tokens": 960_000, "handoff": "restored", "compaction": {"duration_ms": 150_000}},
            {"responses": 1, "compaction": null},
        ],
        "jumps": [
            {"added_tokens": 582_000, "tool": null},
            {"added_tokens": 337_000, "response": 2, "tool": "WebFetch"},
        ],
    });
    assert_json_includes(&details, expected_details);
    assert_eq!(details["session"], home.run_cli_json(&["status", &session.id])["sessions"][0]);
    assert_eq!(details["series"][5]["context_tokens"], 90_000);
    assert_contains_all(&text, &["limit 967k", "alert 900k", "▼", "auto, 967,000 → 90,000", "+337,000", "WebFetch"]);
    assert_contains_none(&text, &["\u{1b}"]);
}

#[test]
fn show_renders_a_session_without_responses() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_auto_compaction(100_000).flush();

    let text = home.run_cli_ok(&["show", &session.id]);

    assert_contains_all(&text, &["0 responses"]);
}

#[test]
fn top_fails_without_a_terminal() {
    let home = TestHome::new();

    let error = home.run_cli_expect_error(&["top"]);

    assert_contains_all(&error, &["needs a terminal"]);
}

#[test]
fn title_is_escaped_in_text_csv_and_html() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_title(UNSAFE_TITLE).add_turns(&[40_000]).flush();

    let text = home.run_cli_ok(&["show", &session.id]);
    assert_contains_none(&text, &["\u{1b}"]);

    let csv = home.run_cli_ok(&["show", &session.id, "--csv"]);
    let rows: Vec<_> = csv::Reader::from_reader(csv.as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!(rows.len(), 1);
    assert_eq!(&rows[0][1], "'=1+1</script><img src=x>,\"q\"");
    assert_eq!(&rows[0][6], "40000");

    home.run_cli_ok(&["report", "--html", "page.html"]);
    let html = fs::read_to_string(home.project_directory.join("page.html")).unwrap();
    assert_contains_all(&html, &["&lt;img src=x&gt;"]);
    assert_contains_none(&html, &["<img"]);
}

#[test]
fn anonymous_report_omits_titles_paths_branches_and_mcp_server_names() {
    let home = TestHome::new();
    let tool_use = json!([{"type": "tool_use", "name": "mcp__secret__query"}]);
    for _ in 0..3 {
        let mut session = Transcript::new(&home.claude_directory, &home.root_directory.join("secret-project"));
        session
            .add_title("secret title")
            .set_common_field("gitBranch", "secret-branch")
            .set_model("arn:aws:bedrock:secret:profile/x");
        session
            .add_assistant_message(json!({"usage": build_usage(90_000, 0), "content": tool_use}))
            .add_turns(&[150_000])
            .flush();
    }

    let default_reports = render_all_report_formats(&home, &[]);
    let anonymous_reports = render_all_report_formats(&home, &["--anonymous"]);

    for report in default_reports {
        assert_contains_all(&report, &["secret-project", "mcp__secret"]);
    }
    for report in anonymous_reports {
        assert_contains_none(&report, &["secret"]);
        assert_contains_all(&report, &["project 1"]);
    }
}
