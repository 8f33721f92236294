//! Extracts the message parts of one record: user input, agent messages, tool calls and tool results.

use std::borrow::Cow;

use serde_json::Value;

use super::{
    agent_messages,
    record::{Payload, RawRecord, for_each_text},
    tool_calls, tool_results, user_text,
};
use crate::{
    domain::{
        history::compute_key,
        message_part::{InputKind, MessagePart, ToolAction, ToolOutcome, compute_prompt_key},
    },
    util::scanner::{JsonString, Scanner, equals_keyword},
};

type PartVisitor<'v, 'a> = &'v mut dyn FnMut(MessagePart<'a>);

pub fn for_each_part<'a>(record: &RawRecord<'a>, visit: PartVisitor<'_, 'a>) {
    let payload = &record.payload;
    let [record_type, payload_type, item_type] = record.get_types();
    match record_type {
        b"compacted" => {
            visit_preserved_prompts(payload.replacement_history, visit);
            if let Some(summary) = payload.message.filter(|text| !text.as_bytes().is_empty()) {
                visit(MessagePart::Summary(summary.into()));
            }
        }
        b"event_msg" => visit_event_message(payload, payload_type, item_type, visit),
        b"response_item" => visit_response_item(record, payload_type, visit),
        b"retained_context" if payload_type == b"verified_answer" => {
            user_text::parse_answers(payload.questions).into_iter().for_each(visit);
        }
        _ => {}
    }
}

fn visit_event_message<'a>(payload: &Payload<'a>, payload_type: &[u8], item_type: &[u8], visit: PartVisitor<'_, 'a>) {
    match (payload_type, item_type) {
        (b"user_message", _) => {
            if let Some(text) = payload.message {
                user_text::parse_message(&text.decode()).into_iter().for_each(visit);
            }
        }
        (_, b"UserMessage") => user_text::parse_message(&decode_texts(payload).join("\n")).into_iter().for_each(visit),
        (b"thread_goal_updated", _) => parse_new_goal(payload.goal).into_iter().for_each(visit),
        (b"turn_aborted", _) => visit(MessagePart::Interruption),
        (_, b"CommandExecution") => parse_user_command(payload).into_iter().flatten().for_each(visit),
        (_, b"FileChange") | (b"patch_apply_end", _) => visit_file_changes(payload, visit),
        _ => {}
    }
}

fn visit_response_item<'a>(record: &RawRecord<'a>, payload_type: &[u8], visit: PartVisitor<'_, 'a>) {
    let payload = &record.payload;
    let call_id = payload.call_id.map(|id| compute_key(&[id.as_bytes()]));
    match (payload_type, call_id) {
        // Messages with the user's role also contain the client's notices, so prompts are read from events instead.
        (b"message", _) if equals_keyword(payload.role, "user") => {
            for text in decode_texts(payload) {
                user_text::parse_goal_note(&text).into_iter().for_each(&mut *visit);
                if let Some(report) = agent_messages::parse_notification(&text) {
                    visit(report);
                }
            }
        }
        (b"message", _) if equals_keyword(payload.role, "assistant") && !record.is_compaction_output => {
            for_each_text(&mut Scanner::new(payload.content), |text| visit(MessagePart::AgentMessage(text.into())));
        }
        (b"agent_message", _) => {
            agent_messages::parse_message(&decode_texts(payload).concat()).into_iter().for_each(visit);
        }
        (b"function_call" | b"custom_tool_call", Some(call_id)) => {
            if let Some(action) = tool_calls::parse_action(payload) {
                visit(MessagePart::ToolCall { call_id, action });
            }
            if tool_calls::is_goal_completion(payload) {
                visit(MessagePart::GoalReached);
            }
        }
        (b"function_call_output" | b"custom_tool_call_output", Some(call_id)) => {
            visit(tool_results::parse_tool_result(call_id, &decode_texts(payload)));
        }
        _ => {}
    }
}

/// Visits a tool call and its result for each file that a completed patch changed.
fn visit_file_changes<'a>(payload: &Payload<'a>, visit: PartVisitor<'_, 'a>) {
    if payload.status.is_some_and(|status| status.as_bytes() != b"completed") {
        return;
    }
    Scanner::new(payload.changes).read_object(|path, _| {
        let call_id = compute_key(&[path]);
        let action = ToolAction::WriteFile(JsonString::from_raw(path).decode().into());
        visit(MessagePart::ToolCall { call_id, action });
        visit(MessagePart::from_tool_result(call_id, String::new(), ToolOutcome::Succeeded));
    });
}

/// Visits a key for each prompt in `history`, the list of messages that replaces the conversation at a compaction.
fn visit_preserved_prompts(history: &[u8], visit: PartVisitor<'_, '_>) {
    Scanner::new(history).read_array(|message| {
        let mut role = None;
        let mut texts = Vec::new();
        message.read_object(|name, value| match name {
            b"role" => role = value.read_string(),
            b"content" => for_each_text(value, |text| texts.push(text.decode())),
            _ => {}
        });
        if !equals_keyword(role, "user") {
            return;
        }
        for part in user_text::parse_message(&texts.join("\n")) {
            if let MessagePart::UserInput(_, text) = part {
                visit(MessagePart::PreservedMessage(compute_prompt_key(&text.decode())));
            }
        }
    });
}

/// Parses the goal in a `thread_goal_updated` event, if it was just created.
///
/// The event also reports status changes, which may concern a goal that the agent created.
fn parse_new_goal(raw_goal: &[u8]) -> Option<MessagePart<'static>> {
    let goal: Value = serde_json::from_slice(raw_goal).ok()?;
    let objective = goal["objective"].as_str()?;
    let is_new = goal["createdAt"] == goal["updatedAt"] && goal["status"] == "active";
    is_new.then(|| MessagePart::from_user_input(InputKind::Goal, objective))
}

/// Returns the call and result of a command that the user declined or ran with `!`.
///
/// Every other command has separate call and output records.
fn parse_user_command(payload: &Payload) -> Option<[MessagePart<'static>; 2]> {
    let is_declined = equals_keyword(payload.status, "declined");
    if !is_declined
        && !equals_keyword(Scanner::new(payload.item).read_field(b"source", Scanner::read_string), "user_shell")
    {
        return None;
    }
    let item: Value = serde_json::from_slice(payload.item).ok()?;
    let call_id = compute_key(&[item["id"].as_str().unwrap_or_default().as_bytes()]);
    let action = ToolAction::RunCommand(item["command"].as_array()?.last()?.as_str()?.to_owned());
    let outcome = match item["exit_code"].as_i64() {
        _ if is_declined => ToolOutcome::Refused { reason: String::new(), is_verified: true },
        Some(0) => ToolOutcome::Succeeded,
        _ => ToolOutcome::Failed,
    };
    let output = item["aggregated_output"].as_str().unwrap_or_default().to_owned();
    Some([MessagePart::ToolCall { call_id, action }, MessagePart::from_tool_result(call_id, output, outcome)])
}

fn decode_texts<'a>(payload: &Payload<'a>) -> Vec<Cow<'a, str>> {
    let mut texts = Vec::new();
    for_each_text(&mut Scanner::new(payload.content), |text| texts.push(text.decode()));
    texts
}
