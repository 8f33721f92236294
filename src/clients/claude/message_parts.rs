//! Extracts the message parts of one record. The record's structure decides the author of each part.

use super::{
    content_block::{ContentBlock, parse_content},
    record::RawRecord,
    tool_calls::parse_tool_call,
    tool_results::parse_tool_result,
    user_text::{self, Origin},
};
use crate::{
    domain::{
        history::{Key, compute_key},
        message_part::{InputKind, MessagePart, QueueOperation, ToolAction, ToolOutcome},
    },
    util::scanner::{JsonString, Scanner, equals_keyword},
};

/// The call id of a command that the user ran with `!`, whose records have none.
const USER_COMMAND_ID: Key = 0;

type PartVisitor<'v, 'a> = &'v mut dyn FnMut(MessagePart<'a>);

/// A message with the user's role: a `user` record, or input that was queued during a turn.
struct IncomingMessage<'a> {
    blocks: Vec<ContentBlock<'a>>,
    origin_kind: Option<JsonString<'a>>,
    is_meta: bool,
}

pub fn for_each_part<'a>(record: &RawRecord<'a>, visit: PartVisitor<'_, 'a>) {
    let parse_blocks = || parse_content(&mut Scanner::new(record.message.content));
    match record.record_type.map(JsonString::as_bytes) {
        _ if record.is_api_error || record.is_synthetic() => {}
        _ if record.is_summary => {
            for text in parse_blocks().iter().filter_map(ContentBlock::get_text) {
                visit(MessagePart::Summary(text.into()));
            }
        }
        Some(b"assistant") => {
            for block in parse_blocks() {
                let message = block.get_text().map(|text| MessagePart::AgentMessage(text.into()));
                if let Some(part) = message.or_else(|| parse_tool_call(&block)) {
                    visit(part);
                }
            }
        }
        Some(b"user") => {
            let origin_kind = Scanner::new(record.origin).read_field(b"kind", Scanner::read_string);
            let message = IncomingMessage { blocks: parse_blocks(), origin_kind, is_meta: record.is_meta };
            visit_incoming_message(record, &message, visit);
        }
        Some(b"attachment") => visit_attachment(record, visit),
        Some(b"queue-operation") => parse_queue_operation(record).map(MessagePart::Queue).into_iter().for_each(visit),
        Some(b"system") if equals_keyword(record.subtype, "local_command") => {
            let command = record.content.and_then(|content| user_text::parse_slash_command(&content.decode()));
            command.into_iter().for_each(visit);
        }
        _ => {
            for id in &record.preserved_ids {
                visit(MessagePart::PreservedMessage(compute_key(&[id.as_bytes()])));
            }
        }
    }
}

fn visit_incoming_message<'a>(record: &RawRecord<'a>, message: &IncomingMessage<'a>, visit: PartVisitor<'_, 'a>) {
    let IncomingMessage { blocks, origin_kind, is_meta } = message;
    let mut has_tool_result = false;
    for result in blocks.iter().filter_map(|block| parse_tool_result(block, record)) {
        has_tool_result = true;
        visit(result);
    }
    let Some(first_text) = blocks.iter().find_map(ContentBlock::get_text) else {
        if !has_tool_result && !is_meta && blocks.iter().any(ContentBlock::is_attachment) {
            visit(MessagePart::from_user_input(InputKind::Prompt, "[an attachment with no text]"));
        }
        return;
    };
    let is_from_client = equals_keyword(record.prompt_source, "system");
    let origin = match origin_kind.map(JsonString::as_bytes) {
        _ if *is_meta || is_from_client => Origin::Other,
        Some(b"human") => Origin::Human,
        Some(_) => Origin::Other,
        None => Origin::Unspecified,
    };
    if equals_keyword(*origin_kind, "channel") || (origin_kind.is_none() && first_text.starts_with("<channel ")) {
        return user_text::parse_channel_message(&first_text.decode()).into_iter().for_each(visit);
    }
    if let Some(plan) = record.plan {
        visit(MessagePart::UserInput(InputKind::AcceptedPlan, plan.into()));
        if let Some(feedback) = record.plan_feedback {
            visit(MessagePart::UserInput(InputKind::Prompt, feedback.into()));
        }
        return;
    }
    if let Some(part) = parse_user_command(first_text).filter(|_| origin != Origin::Other) {
        return visit(part);
    }
    let texts: Vec<_> = blocks.iter().filter_map(ContentBlock::get_text).map(JsonString::decode).collect();
    let is_scheduled_task = first_text.starts_with("<scheduled-task") && !equals_keyword(*origin_kind, "peer");
    let parts = user_text::parse_blocks(&texts, if is_scheduled_task { Origin::Unspecified } else { origin });
    if parts.is_empty() && equals_keyword(*origin_kind, "peer") {
        visit(MessagePart::AgentReport { sender: "another session".into(), text: first_text.into() });
    } else if parts.is_empty() && is_from_client && *is_meta && origin_kind.is_none() {
        // The agent may have written a scheduled task's prompt, so the prompt is not user input.
        visit(MessagePart::AgentInstruction { sender: "a scheduled task".into(), text: first_text.into() });
    }
    for part in parts {
        visit(match part {
            MessagePart::UserInput(InputKind::Prompt, text) if has_tool_result => MessagePart::ApprovalNote(text),
            other => other,
        });
    }
}

/// Parses the input or the output of a command that the user ran with `!`.
fn parse_user_command(text: JsonString<'_>) -> Option<MessagePart<'_>> {
    if let Some(command) = text.extract_between("<bash-input>", "</bash-input>")
        && text.as_bytes().ends_with(b"</bash-input>")
    {
        let action = ToolAction::RunCommand(command.decode().into_owned());
        return Some(MessagePart::ToolCall { call_id: USER_COMMAND_ID, action });
    }
    let stdout = text.extract_between("<bash-stdout>", "</bash-stdout>")?.decode();
    let stderr = text.extract_after("<bash-stderr>").and_then(|rest| rest.extract_between("", "</bash-stderr>"));
    let output = format!("{stdout}\n{}", stderr.map(JsonString::decode).unwrap_or_default());
    Some(MessagePart::from_tool_result(USER_COMMAND_ID, output, ToolOutcome::Succeeded))
}

fn visit_attachment<'a>(record: &RawRecord<'a>, visit: PartVisitor<'_, 'a>) {
    let mut message = IncomingMessage { blocks: Vec::new(), origin_kind: None, is_meta: false };
    let mut attachment_type = None;
    let mut command_mode = None;
    let mut goal = None;
    let mut is_goal_met = false;
    let mut is_set_by_user = false;
    Scanner::new(record.attachment).read_object(|name, value| match name {
        b"type" => attachment_type = value.read_string(),
        b"commandMode" => command_mode = value.read_string(),
        b"prompt" => message.blocks = parse_content(value),
        b"origin" => message.origin_kind = value.read_field(b"kind", Scanner::read_string),
        b"isMeta" => message.is_meta = value.read_bool(),
        b"condition" => goal = value.read_string(),
        b"met" => is_goal_met = value.read_bool(),
        b"sentinel" => is_set_by_user = value.read_bool(),
        _ => {}
    });
    if equals_keyword(attachment_type, "goal_status") {
        match (goal, is_goal_met, is_set_by_user) {
            (Some(goal), false, true) => visit(MessagePart::from_user_input(InputKind::Goal, &goal.decode())),
            (_, true, true) => visit(MessagePart::from_user_input(InputKind::GoalCleared, "")),
            (_, true, false) => visit(MessagePart::GoalReached),
            _ => {}
        }
    } else if command_mode.is_some() || equals_keyword(attachment_type, "queued_command") {
        message.is_meta |= command_mode.is_some() && !equals_keyword(command_mode, "prompt");
        visit_incoming_message(record, &message, visit);
    }
}

/// Old clients record input that the agent receives during a turn only as queue operations. Their `remove` has no
/// content. Newer clients repeat the content in `remove`, and also write an attachment.
fn parse_queue_operation(record: &RawRecord) -> Option<QueueOperation> {
    Some(match record.queue_operation?.as_bytes() {
        b"enqueue" => {
            let text = record.content.map(JsonString::decode).unwrap_or_default();
            let is_command_or_channel_message = text.starts_with('/') || text.starts_with("<channel ");
            let origin = if is_command_or_channel_message { Origin::Other } else { Origin::Unspecified };
            QueueOperation::Enqueue(user_text::parse_blocks(&[text], origin))
        }
        b"remove" if record.content.is_none() => QueueOperation::DequeueAndEmit,
        b"remove" | b"dequeue" => QueueOperation::Dequeue,
        b"popAll" => QueueOperation::Clear,
        _ => return None,
    })
}
