//! Parses the output of `codex exec --json`.

use serde_json::Value;

use crate::clients::records::BatchResults;

pub fn parse_output(output: &str) -> BatchResults {
    let mut results = BatchResults::new();
    let mut current_thread_id = None;
    let event_lines = output.lines().filter(|line| line.contains("\"thread.") || line.contains("\"turn."));
    for event in event_lines.filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
        if let Some(thread_id) = event["thread_id"].as_str() {
            current_thread_id = Some(thread_id.to_owned());
        }
        let error = match event["type"].as_str() {
            // A killed run never completes its turn, so this error remains.
            Some("thread.started" | "turn.started") => Some("the turn did not complete"),
            Some("turn.failed") => Some("the turn failed"),
            Some("turn.completed") => None,
            _ => continue,
        };
        if let Some(thread_id) = &current_thread_id {
            results.insert(thread_id.clone(), error.map(str::to_owned));
        }
    }
    results
}
