//! Separates a tool's output from the metadata that Codex adds, and classifies the outcome of the call.

use std::borrow::Cow;

use serde_json::Value;

use crate::domain::{
    history::Key,
    message_part::{MessagePart, ToolOutcome},
};

/// The number of bytes at the end of the client's output header that are searched for `Wall time`.
const MAX_HEADER_SEARCH_BYTES: usize = 600;
const EXIT_CODE_PREFIXES: [&str; 2] = ["Process exited with code ", "Exit code: "];
const JOB_ID_PREFIXES: [&str; 2] = ["Process running with session ID ", "Script running with cell ID "];

/// Joins the `texts` of one result. The outcome is the first that is not `Done`, if there is one.
pub fn parse_tool_result(call_id: Key, texts: &[Cow<str>]) -> MessagePart<'static> {
    let (outputs, outcomes): (Vec<_>, Vec<_>) = texts.iter().map(|text| parse_output(text)).unzip();
    let outcome =
        outcomes.into_iter().find(|outcome| *outcome != ToolOutcome::Succeeded).unwrap_or(ToolOutcome::Succeeded);
    MessagePart::from_tool_result(call_id, outputs.join("\n"), outcome)
}

/// Returns the tool's output in `text`, without the client's metadata, and the outcome.
fn parse_output(text: &str) -> (String, ToolOutcome) {
    if text.starts_with('{')
        && let Some(result) = parse_json_output(text)
    {
        return result;
    }
    if text.starts_with("Wall time") && text.ends_with("\naborted by user") {
        return (String::new(), ToolOutcome::Blocked);
    }
    let Some((header, output)) = text.split_once("\nOutput:\n").filter(|(prefix, _)| is_header(prefix)) else {
        let outcome = if text.starts_with("Script failed\n") { ToolOutcome::Failed } else { ToolOutcome::Succeeded };
        return (text.to_owned(), outcome);
    };
    let is_truncation_notice =
        |line: &&str| line.starts_with("Warning: truncated output") || line.starts_with("Total output lines");
    (output.split_inclusive('\n').skip_while(is_truncation_notice).collect(), classify_header(header))
}

fn is_header(text: &str) -> bool {
    let search_start = text.floor_char_boundary(text.len().saturating_sub(MAX_HEADER_SEARCH_BYTES));
    text[search_start..].contains("Wall time")
}

fn classify_header(header: &str) -> ToolOutcome {
    let find_value = |prefixes: [&str; 2]| {
        header.lines().find_map(|line| prefixes.iter().find_map(|prefix| line.strip_prefix(prefix)))
    };
    if let Some(job_id) = find_value(JOB_ID_PREFIXES) {
        ToolOutcome::RunningInBackground(job_id.to_owned())
    } else if header.starts_with("Script failed") || find_value(EXIT_CODE_PREFIXES).is_some_and(|code| code != "0") {
        ToolOutcome::Failed
    } else {
        ToolOutcome::Succeeded
    }
}

/// Parses a result in JSON format: the user's answers to questions, or a command's output and exit code.
fn parse_json_output(text: &str) -> Option<(String, ToolOutcome)> {
    let result: Value = serde_json::from_str(text).ok()?;
    if let Some(answers_by_question) = result["answers"].as_object() {
        let join_answers = |(question_id, entry): (&String, &Value)| {
            let answers: Vec<_> = entry["answers"].as_array()?.iter().filter_map(Value::as_str).collect();
            Some((question_id.clone(), answers.join("\n")))
        };
        let answers = answers_by_question.iter().filter_map(join_answers).collect();
        return Some((result.to_string(), ToolOutcome::Answered(answers)));
    }
    let outcome = match result["exit_code"].as_i64().or(result["metadata"]["exit_code"].as_i64()) {
        None if result["session_id"].is_number() => ToolOutcome::RunningInBackground(result["session_id"].to_string()),
        None | Some(0) => ToolOutcome::Succeeded,
        Some(_) => ToolOutcome::Failed,
    };
    Some((result["output"].as_str()?.to_owned(), outcome))
}
