//! Parses the messages that other agents send to a conversation. Codex has two formats for them.

use serde_json::Value;

use crate::domain::message_part::MessagePart;

/// Parses a `<subagent_notification>` element, which arrives in a message with the user's role.
pub fn parse_notification(text: &str) -> Option<MessagePart<'static>> {
    let content = text.strip_prefix("<subagent_notification>")?.trim_end().strip_suffix("</subagent_notification>")?;
    let notification: Value = serde_json::from_str(content).ok()?;
    let status = &notification["status"];
    let report = status["completed"].as_str().or(status["errored"].as_str())?;
    Some(MessagePart::from_sub_agent_report("", report))
}

/// Parses the header and payload of an `agent_message` item. Returns `None` for an encrypted task, which has no text.
pub fn parse_message(text: &str) -> Option<MessagePart<'static>> {
    let (header, payload) = text.split_once("\nPayload:\n")?;
    if payload.trim().is_empty() {
        return None;
    }
    let sender_name = header.lines().find_map(|line| line.strip_prefix("Sender: "))?;
    let sender = format!("agent {sender_name}");
    let text = payload.to_owned().into();
    if header.starts_with("Message Type: NEW_TASK") {
        Some(MessagePart::AgentInstruction { sender, text })
    } else {
        Some(MessagePart::AgentReport { sender, text })
    }
}
