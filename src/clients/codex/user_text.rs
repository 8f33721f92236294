//! Separates the user's text from the text that editors and the client add to a user message.

use serde_json::Value;

use crate::domain::message_part::{InputKind, MessagePart};

/// An editor's preamble starts with one of these prefixes, and ends with one of `REQUEST_HEADINGS`. Diff comments and
/// annotations have the same structure, but the user writes them, so they are not listed.
const PREAMBLE_PREFIXES: [&str; 3] =
    ["# Context from my IDE setup:", "# Files mentioned by the user:", "<in-app-browser-context"];
const REQUEST_HEADINGS: [&str; 2] = ["## My request for Codex:", "## My request:"];
/// The client sends this message when the user accepts a plan in the same thread.
const PLAN_ACCEPTED_MESSAGE: &str = "Implement the plan.";
// A plan that is accepted into a new thread arrives as a file path or as inline text.
const PLAN_FILE_PREFIX: &str = "Read the approved plan at ";
const PLAN_FILE_SUFFIX: &str = " and implement it.";
const INLINE_PLAN_PREFIX: &str = "A previous agent produced the plan below";
const ANSWERS_OPENING_TAG: &str = "<send_user_message_question_reply>";
const ANSWERS_CLOSING_TAG: &str = "</send_user_message_question_reply>";
const GOAL_OPENING_TAG: &str = "<codex_internal_context source=\"user_goal\">";

/// Returns the user's input in `message`.
pub fn parse_message(message: &str) -> Vec<MessagePart<'static>> {
    let message = message.trim();
    if let Some(answers) = strip_affixes(message, ANSWERS_OPENING_TAG, ANSWERS_CLOSING_TAG) {
        return parse_answers(answers.as_bytes());
    }
    let part = match parse_accepted_plan(message) {
        Some(plan) => Some(MessagePart::from_user_input(InputKind::AcceptedPlan, plan)),
        None => strip_editor_preamble(message).map(|prompt| MessagePart::from_user_input(InputKind::Prompt, prompt)),
    };
    part.into_iter().collect()
}

fn strip_affixes<'a>(text: &'a str, prefix: &str, suffix: &str) -> Option<&'a str> {
    text.strip_prefix(prefix)?.strip_suffix(suffix)
}

/// Returns the text or path of the plan that `message` accepts. It is empty for a plan in the same thread.
fn parse_accepted_plan(message: &str) -> Option<&str> {
    if message == PLAN_ACCEPTED_MESSAGE {
        Some("")
    } else if message.starts_with(INLINE_PLAN_PREFIX) {
        Some(message.split_once("\n\n").map_or("", |(_, plan)| plan))
    } else {
        strip_affixes(message, PLAN_FILE_PREFIX, PLAN_FILE_SUFFIX)
    }
}

/// Returns `message` without an editor's preamble, or `None` if no request follows the preamble.
fn strip_editor_preamble(message: &str) -> Option<&str> {
    if !PREAMBLE_PREFIXES.iter().any(|prefix| message.starts_with(prefix)) {
        return Some(message);
    }
    let (_, request) = REQUEST_HEADINGS.iter().find_map(|heading| message.rsplit_once(heading))?;
    (!request.trim().is_empty()).then_some(request)
}

/// Parses a JSON array of objects with a `question` and an `answer`.
///
/// Only the first line of a question is kept. The other lines describe the selected option.
pub fn parse_answers(json: &[u8]) -> Vec<MessagePart<'static>> {
    let parse_answer = |item: &Value| {
        let question = item["question"].as_str()?.lines().next()?.to_owned();
        Some(MessagePart::from_user_input(InputKind::Answer { question }, item["answer"].as_str()?))
    };
    serde_json::from_slice::<Vec<Value>>(json).unwrap_or_default().iter().filter_map(parse_answer).collect()
}

/// Parses the client's note that the user has set or cleared the goal, or changed its status.
pub fn parse_goal_note(note: &str) -> Vec<MessagePart<'static>> {
    let parse_line = |line: &str| {
        if let Some(quoted_goal) = line.strip_prefix("User set the goal: ") {
            Some(MessagePart::from_user_input(InputKind::Goal, &serde_json::from_str::<String>(quoted_goal).ok()?))
        } else if let Some(status) = line.strip_prefix("User set goal status: ") {
            Some(MessagePart::from_user_input(InputKind::GoalStatus, status.trim_matches(['"', '.'])))
        } else {
            (line == "User cleared the goal.").then(|| MessagePart::from_user_input(InputKind::GoalCleared, ""))
        }
    };
    note.strip_prefix(GOAL_OPENING_TAG).unwrap_or_default().lines().filter_map(parse_line).collect()
}
