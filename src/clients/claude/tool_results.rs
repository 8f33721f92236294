//! Parses a `tool_result` content block, and classifies the outcome of its call.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde_json::Value;

use super::{
    content_block::{ContentBlock, read_string_field},
    record::RawRecord,
    tags::get_element_content,
    user_text::INTERRUPTION_PREFIX,
};
use crate::{
    domain::{
        history::compute_key,
        message_part::{MessagePart, ToolOutcome},
    },
    util::{
        lazy_text::LazyText,
        pattern::Pattern,
        scanner::{JsonString, Scanner, equals_keyword},
        text::parse_version,
    },
};

const REFUSAL_PREFIX: &str = "The user doesn't want to proceed with this tool use.";
/// The prefix of a refusal reason that the client generates but attributes to the user.
const CLARIFICATION_PREFIX: &str = "The user wants to clarify";
/// The earliest version that was seen to mark each refusal with `toolDenialKind`.
const FIRST_VERSION_WITH_DENIAL_KIND: [u32; 3] = [2, 1, 220];
/// The result of a call that the client did not run, or stopped, has one of these prefixes.
const BLOCKED_PREFIXES: [&str; 4] =
    ["The user doesn't want to take", "Permission ", "<tool_use_error>", INTERRUPTION_PREFIX];
const BACKGROUND_COMMAND_PREFIX: &str = "Command running in background with ID: ";
const BACKGROUND_AGENT_PREFIXES: [&str; 2] = ["Async agent launched", "Spawned successfully"];
const PLAN_APPROVAL_PREFIX: &str = "User has approved your plan";
/// The start of a line that the client appends to a tool's output, in JSON encoding.
static TRAILER: Pattern =
    Pattern::new(r"(?:^|\\n)(?:<system-reminder>|\[rerun: |agentId: \w+ \(|<usage>|Shell cwd was reset to )");
/// Only this many bytes at the end of an output are searched for a trailer, unless the output ends with a reminder.
const MAX_TRAILER_BYTES: usize = 2_000;
const PERSISTED_OUTPUT_OPENING_TAG: &str = "<persisted-output>";
const PERSISTED_OUTPUT_CLOSING_TAG: &str = "</persisted-output>";

/// Returns whether the items of the record on `line` may have text that is not on `line`.
pub fn may_have_external_text(line: &[u8]) -> bool {
    /// The length of the line prefix that is searched. Only ids and metadata precede a result's text.
    const MAX_PREFIX_BYTES: usize = 1_500;
    static NOTICE_FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(PERSISTED_OUTPUT_OPENING_TAG));
    line.starts_with(br#"{"type":"queue-operation""#)
        || NOTICE_FINDER.find(&line[..line.len().min(MAX_PREFIX_BYTES)]).is_some()
}

pub fn parse_tool_result<'a>(block: &ContentBlock<'a>, record: &RawRecord) -> Option<MessagePart<'a>> {
    if !equals_keyword(block.block_type, "tool_result") {
        return None;
    }
    let call_id = compute_key(&[block.call_id?.as_bytes()]);
    let mut output_file = None;
    let mut texts = Vec::new();
    for &text in &block.texts {
        // A large output is replaced by a notice that names its file and holds a preview.
        let notice = text.extract_between(PERSISTED_OUTPUT_OPENING_TAG, PERSISTED_OUTPUT_CLOSING_TAG);
        output_file =
            output_file.or_else(|| Some(notice?.extract_after("saved to: ")?.decode().lines().next()?.trim().into()));
        let text = notice.and_then(|notice| notice.extract_after("Preview")?.extract_after(":")).unwrap_or(text);
        texts.push(remove_trailers(text));
    }
    texts.retain(|text| !text.as_bytes().is_empty());
    let first_text = texts.first().copied().unwrap_or(JsonString::from_unescaped(""));
    if let Some((output, outcome)) = parse_background_output(first_text) {
        return Some(MessagePart::from_tool_result(call_id, output, outcome));
    }
    let outcome = match block.is_error {
        true => classify_error(&first_text.decode(), record),
        false => classify_success(first_text, record.tool_result),
    };
    let text = match texts[..] {
        _ if matches!(outcome, ToolOutcome::RunningInBackground(_)) => LazyText::default(),
        [text] => text.into(),
        _ => texts.iter().map(|text| text.decode()).collect::<Vec<_>>().join("\n").into(),
    };
    Some(MessagePart::ToolResult { call_id, text, outcome, output_file })
}

fn remove_trailers(output: JsonString<'_>) -> JsonString<'_> {
    let bytes = output.as_bytes();
    let ends_with_reminder = bytes.strip_suffix(b"\\n").unwrap_or(bytes).ends_with(b"</system-reminder>");
    let search_start = if ends_with_reminder { 0 } else { bytes.len().saturating_sub(MAX_TRAILER_BYTES) };
    let Some(trailer) = TRAILER.find_at(bytes, search_start) else { return output };
    // After an odd number of backslashes, the match is not an escaped line break.
    let backslash_count = bytes[..trailer.start()].iter().rev().take_while(|&&byte| byte == b'\\').count();
    if backslash_count % 2 == 0 { JsonString::from_raw(&bytes[..trailer.start()]) } else { output }
}

/// Parses the result of a call that fetches a background job's output.
fn parse_background_output(text: JsonString) -> Option<(String, ToolOutcome)> {
    if !text.starts_with("<retrieval_status>") {
        return None;
    }
    let text = text.decode();
    let (metadata, rest) = text.split_once("<output>").unwrap_or((&text, ""));
    let outcome = match get_element_content(metadata, "exit_code") {
        _ if get_element_content(metadata, "status") == Some("running") => {
            ToolOutcome::RunningInBackground(String::new())
        }
        None | Some("0") => ToolOutcome::Succeeded,
        Some(_) => ToolOutcome::Failed,
    };
    let output = rest.rsplit_once("</output>").map_or(rest, |(output, _)| output);
    Some((output.to_owned(), outcome))
}

fn classify_error(text: &str, record: &RawRecord) -> ToolOutcome {
    if !text.starts_with(REFUSAL_PREFIX) {
        let is_blocked = record.is_denied || BLOCKED_PREFIXES.iter().any(|prefix| text.starts_with(prefix));
        return if is_blocked { ToolOutcome::Blocked } else { ToolOutcome::Failed };
    }
    if record.was_stopped {
        return ToolOutcome::Blocked;
    }
    let client_version = record.version.and_then(|text| parse_version(&text.decode())).unwrap_or_default();
    if !record.is_denied && client_version[..] >= FIRST_VERSION_WITH_DENIAL_KIND[..] {
        return ToolOutcome::Failed;
    }
    let reason = text.split_once("the user said:").map_or("", |(_, reason)| reason.trim());
    let reason = reason.split("\n\nNote: The user's next message").next().unwrap_or_default();
    let reason = if reason.starts_with(CLARIFICATION_PREFIX) { "" } else { reason };
    ToolOutcome::Refused { reason: reason.to_owned(), is_verified: record.is_denied }
}

/// Returns the outcome of a successful call.
///
/// `details` is the record's `toolUseResult`. It often repeats a long output, so it is parsed only if needed.
fn classify_success(text: JsonString, details: &[u8]) -> ToolOutcome {
    let parse_details = || serde_json::from_slice::<Value>(details).unwrap_or_default();
    if text.starts_with(BACKGROUND_COMMAND_PREFIX) {
        let job_id = text.decode()[BACKGROUND_COMMAND_PREFIX.len()..].split(['.', ' ']).next().map(str::to_owned);
        ToolOutcome::RunningInBackground(job_id.unwrap_or_default())
    } else if BACKGROUND_AGENT_PREFIXES.iter().any(|prefix| text.starts_with(prefix)) {
        ToolOutcome::RunningInBackground(String::new())
    } else if text.starts_with(PLAN_APPROVAL_PREFIX) {
        // The call's input lacks the plan if the agent wrote it to a file, and is outdated if the user edited it.
        let plan = read_string_field(&mut Scanner::new(details), b"plan");
        ToolOutcome::Answered(plan.map(|plan| (String::new(), plan)).into_iter().collect())
    } else if details.starts_with(br#"{"task""#) {
        parse_details()["task"]["id"]
            .as_str()
            .map_or(ToolOutcome::Succeeded, |id| ToolOutcome::TaskAdded(id.to_owned()))
    } else if details.starts_with(br#"{"questions""#) || details.starts_with(br#"{"answers""#) {
        let details = parse_details();
        let append_note = |(question, answer): (&String, &Value)| {
            let texts = [answer.as_str(), details["annotations"][question]["notes"].as_str()];
            (question.clone(), texts.into_iter().flatten().collect::<Vec<_>>().join("\n"))
        };
        ToolOutcome::Answered(details["answers"].as_object().into_iter().flatten().map(append_note).collect())
    } else {
        ToolOutcome::Succeeded
    }
}
