//! Separates the user's text from what the client and other agents put into a record with the user's role.

use super::{
    agent_messages,
    tags::{Element, find_element, get_element_content},
};
use crate::domain::message_part::{InputKind, MessagePart};

pub const INTERRUPTION_PREFIX: &str = "[Request interrupted";
const PLAN_PREFIX: &str = "Implement the following plan:\n";

/// The client writes text blocks with these prefixes.
const NOTICE_PREFIXES: [&str; 7] = [
    "[Image: source:",
    "Stop hook feedback:",
    "Caveat: The messages below",
    "This session is being continued from",
    "Unknown skill:",
    "Unknown slash command:",
    "Tool loaded.",
];
/// The client or its host wraps its own text in these tags.
const NOTICE_TAGS: [&str; 15] = [
    "system-reminder",
    "system_instruction",
    "system-instruction",
    "ide_selection",
    "ide_opened_file",
    "ide_diagnostics",
    "new-diagnostics",
    "local-command-caveat",
    "local-command-stdout",
    "local-command-stderr",
    "bash-stderr",
    "ci-monitor-event",
    "user-prompt-submit-hook",
    "session-start-hook",
    "post-tool-use-hook",
];
/// The client wraps the user's text in these tags.
const INPUT_TAGS: [&str; 3] = ["pasted_content", "scheduled-task", "user-memory-input"];
/// The names of the context-watch skill, which only requests a handoff.
const HANDOFF_COMMANDS: [&str; 2] = ["/handoff", "/context-watch:handoff"];

/// The author of a record, according to its metadata.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The record is marked as typed by the user.
    Human,
    /// The record has no origin field. Old clients never write one, and a teammate's message never has one.
    Unspecified,
    /// The record is marked as written by someone other than the user.
    Other,
}

/// Parses the text `blocks` of one record.
pub fn parse_blocks(blocks: &[impl AsRef<str>], origin: Origin) -> Vec<MessagePart<'static>> {
    let mut parts = Vec::new();
    let mut user_texts = Vec::new();
    let mut input_kind = InputKind::Prompt;
    let mut has_agent_message = false;
    for block in blocks {
        let block = block.as_ref().trim();
        if block.starts_with(INTERRUPTION_PREFIX) && block.find(']') == Some(block.len() - 1) {
            parts.push(MessagePart::Interruption);
            continue;
        }
        let (remaining_text, messages) = split_user_text_and_agent_messages(block);
        has_agent_message |= !messages.is_empty() || block.contains("<teammate-message teammate_id=");
        // One record holds one kind of message. A later element of another kind is part of a message's content.
        let is_first_kind = |message: &&Element| message.name == messages[0].name;
        parts.extend(messages.iter().filter(is_first_kind).flat_map(agent_messages::parse_message));
        if block.starts_with("<scheduled-task") {
            input_kind = InputKind::ScheduledPrompt;
        }
        let is_notice =
            origin != Origin::Human && NOTICE_PREFIXES.iter().any(|prefix| remaining_text.starts_with(prefix));
        if !remaining_text.is_empty() && !is_notice {
            user_texts.push(remaining_text);
        }
    }
    // The client adds sentences of its own around another agent's message.
    let is_from_user = origin == Origin::Human || (origin == Origin::Unspecified && !has_agent_message);
    if is_from_user && !user_texts.is_empty() {
        parts.extend(parse_input(input_kind, &user_texts.join("\n")));
    }
    parts
}

fn parse_input(kind: InputKind, text: &str) -> Option<MessagePart<'static>> {
    if (text.starts_with("<command-message>") || text.starts_with("<command-name>")) && text.contains("</command-name>")
    {
        return parse_slash_command(text);
    }
    // The client also records this command as plain text.
    if text.split_whitespace().next() == Some("/compact") {
        return None;
    }
    Some(match text.strip_prefix(PLAN_PREFIX) {
        Some(plan) => MessagePart::from_user_input(InputKind::AcceptedPlan, plan),
        None => MessagePart::from_user_input(kind, text),
    })
}

/// Returns `None` for a command that only controls the client.
///
/// A command that prompts the agent starts with `<command-message>`, and a built-in one with `<command-name>`.
pub fn parse_slash_command(text: &str) -> Option<MessagePart<'static>> {
    let name = get_element_content(text, "command-name")?;
    let arguments = get_element_content(text, "command-args").unwrap_or_default().trim();
    let is_prompt = text.starts_with("<command-message>") && !HANDOFF_COMMANDS.contains(&name);
    match (name, arguments) {
        ("/goal", "") => None,
        ("/goal", "clear" | "stop" | "off" | "reset" | "none" | "cancel") => {
            Some(MessagePart::from_user_input(InputKind::GoalCleared, ""))
        }
        ("/goal", goal) => Some(MessagePart::from_user_input(InputKind::Goal, goal)),
        _ if is_prompt || (name == "/plan" && !arguments.is_empty()) => {
            Some(MessagePart::from_user_input(InputKind::Prompt, &format!("{name} {arguments}")))
        }
        _ => None,
    }
}

/// Parses `<channel source="telegram" user="name">text</channel>`.
pub fn parse_channel_message(text: &str) -> Option<MessagePart<'static>> {
    let element = find_element(text, |name| name == "channel")?;
    let mut channel = element.get_attribute("source")?.to_owned();
    // Other people can write to a channel, so the label names the sender.
    if let Some(sender) = element.get_attribute("user") {
        channel += &format!(", from {sender}");
    }
    Some(MessagePart::from_user_input(InputKind::ChatPrompt(channel), element.content))
}

/// Returns `block` without the known wrappers, and the elements that hold other agents' messages.
fn split_user_text_and_agent_messages(block: &str) -> (String, Vec<Element<'_>>) {
    let is_known = |name: &str| {
        [&NOTICE_TAGS[..], &INPUT_TAGS, &agent_messages::AGENT_MESSAGE_TAGS].iter().any(|tags| tags.contains(&name))
    };
    let mut remaining_text = String::new();
    let mut messages = Vec::new();
    let mut rest = block;
    while let Some(element) = find_element(rest, is_known) {
        let (before, element_text) = rest[..element.range.end].split_at(element.range.start);
        rest = &rest[element.range.end..];
        remaining_text += before;
        // A notice in the middle of a sentence is the user's own mention of its tags.
        let is_mention = before.ends_with(' ') && element.content.starts_with(' ') && rest.starts_with(' ');
        if is_mention && NOTICE_TAGS.contains(&element.name) {
            remaining_text += element_text;
        } else if INPUT_TAGS.contains(&element.name) {
            remaining_text += element.content.trim_matches('\n');
        } else if agent_messages::AGENT_MESSAGE_TAGS.contains(&element.name) {
            messages.push(element);
        }
    }
    remaining_text += rest;
    (remaining_text.trim().to_owned(), messages)
}
