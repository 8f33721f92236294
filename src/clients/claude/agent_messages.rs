//! Parses the messages that other agents and background commands send to a conversation.

use serde_json::Value;

use super::tags::{Element, find_element, get_element_content};
use crate::domain::{
    history::compute_key,
    message_part::{MessagePart, ToolAction, ToolOutcome},
};

pub const AGENT_MESSAGE_TAGS: [&str; 4] =
    ["teammate-message", "cross-session-message", "task-notification", "bash-notification"];
const TEAM_LEAD_ID: &str = "team-lead";

/// Parses an `element` whose name is in [`AGENT_MESSAGE_TAGS`].
pub fn parse_message(element: &Element) -> Vec<MessagePart<'static>> {
    match element.name {
        "teammate-message" => parse_teammate_message(element).into_iter().collect(),
        "cross-session-message" => {
            let sender = format!("session {}", element.get_attribute("from-name").unwrap_or("without a name"));
            vec![MessagePart::AgentReport { sender, text: element.content.trim().to_owned().into() }]
        }
        _ => parse_notification(element.content).unwrap_or_default(),
    }
}

/// Parses the report of a background agent, or the exit status of a background command.
fn parse_notification(content: &str) -> Option<Vec<MessagePart<'static>>> {
    let result = find_element(content, |name| name == "result");
    let metadata = result.as_ref().map_or(content, |result| &content[..result.range.start]);
    let summary = get_element_content(metadata, "summary").unwrap_or_default();
    if let Some(result) = result {
        let quoted_task = summary.split_once('"').and_then(|(_, rest)| rest.rsplit_once('"'));
        let task_description = quoted_task.map_or("", |(task, _)| task);
        return Some(vec![MessagePart::from_sub_agent_report(task_description, result.content.trim())]);
    }
    let job_id = get_element_content(metadata, "task-id").or_else(|| get_element_content(metadata, "shell-id"))?;
    let mut text = summary.trim_end_matches('.').to_owned();
    if let Some(event) = get_element_content(metadata, "event") {
        text += &format!("\n{event}");
    }
    if let Some(path) = get_element_content(metadata, "output-file") {
        text += &format!("\nOutput file: {path}");
    }
    let has_failed = get_element_content(metadata, "status") == Some("failed");
    let outcome = if has_failed { ToolOutcome::Failed } else { ToolOutcome::Succeeded };
    let call_id = compute_key(&[job_id.as_bytes()]);
    Some(vec![
        MessagePart::ToolCall { call_id, action: ToolAction::FetchJobOutput(job_id.to_owned()) },
        MessagePart::from_tool_result(call_id, text, outcome),
    ])
}

fn parse_teammate_message(element: &Element) -> Option<MessagePart<'static>> {
    let teammate_id = element.get_attribute("teammate_id")?;
    let text = match serde_json::from_str::<Value>(element.content) {
        // A protocol message, such as an idle notification, has no `subject` or `description`.
        Ok(message) if message["type"].is_string() => {
            let fields = ["subject", "description"].iter().filter_map(|name| message[name].as_str());
            fields.collect::<Vec<_>>().join("\n")
        }
        _ => element.content.trim().to_owned(),
    };
    if text.is_empty() {
        None
    } else if teammate_id == TEAM_LEAD_ID {
        Some(MessagePart::AgentInstruction { sender: teammate_id.to_owned(), text: text.into() })
    } else {
        Some(MessagePart::AgentReport { sender: format!("teammate {teammate_id}"), text: text.into() })
    }
}
