//! Claude Code's JSON protocol for hooks and the status line.

use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ClaudeCode, locator, retained_state, settings, side_request};
use crate::{
    clients::{
        client_directory::TranscriptLocator,
        hooks::{
            self, CallerEnvironment, FileAccess, FileAccessRequest, HookEvent, HookOutput, HookProtocol, HookRequest,
            HookResponse, InstantCompactionTrigger, LimitReport, OutputLimit, StatusLineReport, read_env_var,
        },
        transcripts::Transcript,
    },
    domain::session::SessionMode,
    util::{
        deserialize::deserialize_or_default,
        text,
        tokens::{MAX_TOKENS, Tokens},
    },
};

const OUTPUT_LIMIT: OutputLimit =
    OutputLimit { max_length: 10_000, measure_length: text::count_utf16_units, default_page_count: 10 };

pub const FILE_TOOLS: [(&str, FileAccess); 4] = [
    ("Write", FileAccess::Overwrite),
    ("Edit", FileAccess::Edit),
    ("MultiEdit", FileAccess::Edit),
    ("Read", FileAccess::Read),
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct HookInput {
    hook_event_name: String,
    session_id: Option<String>,
    transcript_path: Option<PathBuf>,
    agent_id: Option<String>,
    #[serde(deserialize_with = "deserialize_or_default")]
    source: String,
    #[serde(deserialize_with = "deserialize_or_default")]
    reason: String,
    #[serde(deserialize_with = "deserialize_or_default")]
    prompt: String,
    tool_name: Option<String>,
    /// The schema differs for each tool.
    #[serde(deserialize_with = "deserialize_or_default")]
    tool_input: ToolInput,
    /// An object for a status line, and a string for some hooks.
    #[serde(deserialize_with = "deserialize_or_default")]
    model: Option<Model>,
    #[serde(deserialize_with = "deserialize_or_default")]
    context_window: ContextWindow,
    // Only the plugin sends the remaining fields.
    /// The compaction limit in tokens, which the plugin protocol calls `line`.
    #[serde(rename = "line")]
    limit: Option<f64>,
    #[serde(rename = "offer")]
    side_request_offer: Value,
    /// The result of a side request, which the plugin protocol calls `ending`.
    #[serde(rename = "ending")]
    side_request_result: Value,
}

#[derive(Default, Deserialize)]
struct ToolInput {
    file_path: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Model {
    id: String,
}

#[derive(Default, Deserialize)]
struct ContextWindow {
    context_window_size: Option<u32>,
    total_input_tokens: Option<u64>,
    current_usage: Option<Value>,
}

impl HookProtocol for ClaudeCode {
    fn parse_request(&self, input: &[u8]) -> Result<HookRequest> {
        let input: HookInput = hooks::parse_input(input)?;
        let event = input.parse_event();
        let transcript_path = input.transcript_path.unwrap_or_default();
        let id_from_path = transcript_path.file_name().and_then(|name| self.parse_session_id(name.to_str()?));
        let id_from_input = input.session_id.filter(|id| locator::is_session_id(id));
        Ok(HookRequest {
            event,
            event_name: input.hook_event_name,
            session_id: id_from_path.map(str::to_owned).or(id_from_input),
            client_directory: locator::get_client_directory(&transcript_path).map(Path::to_owned),
            transcript_path,
            working_directory: None,
            sub_agent_id: input.agent_id.map(hooks::sanitize_id),
            caller: self.read_caller_environment(),
        })
    }

    fn format_response(&self, request: &HookRequest, response: HookResponse) -> Option<String> {
        let build_output =
            |key: &str, value| json!({"hookSpecificOutput": {"hookEventName": request.event_name, key: value}});
        let output = match response {
            HookResponse::SummaryInstructions(text) => return Some(text.to_owned()),
            // The plugin returns `ticket` unchanged with the result, to identify the side request.
            HookResponse::SideRequest { prompt, ticket } => json!({"prompt": prompt, "ticket": ticket}),
            HookResponse::StartCompaction => json!({"shouldCompact": true}),
            HookResponse::ReplaceSummary { placeholder } => json!({"placeholder": placeholder}),
            HookResponse::AllowToolCall if request.event_name == "PreToolUse" => {
                build_output("permissionDecision", json!("allow"))
            }
            HookResponse::AllowToolCall => build_output("decision", json!({"behavior": "allow"})),
            HookResponse::AddContext(HookOutput { text, notice, alert }) => {
                let mut output =
                    if text.is_empty() { json!({}) } else { build_output("additionalContext", json!(text)) };
                if let Some(notice) = notice {
                    output["systemMessage"] = notice.into();
                }
                if let Some(alert) = alert {
                    output["terminalSequence"] = format_terminal_notification(&alert).into();
                }
                output
            }
        };
        Some(output.to_string())
    }

    fn get_output_limit(&self, _request: &HookRequest) -> OutputLimit {
        OUTPUT_LIMIT
    }

    fn read_caller_environment(&self) -> CallerEnvironment {
        CallerEnvironment {
            pid: read_env_var("CLAUDE_PID").and_then(|pid| pid.parse().ok()),
            session_id: read_env_var("CLAUDE_CODE_SESSION_ID"),
            session_mode: read_env_var("CLAUDE_CODE_ENTRYPOINT")
                .map(|entrypoint| classify_entrypoint(entrypoint.as_bytes())),
            limit_settings: settings::parse_env_vars(read_env_var, None),
            ..CallerEnvironment::from_terminal_variables()
        }
    }

    fn describe_retained_state(&self, transcript: &Transcript) -> io::Result<String> {
        retained_state::describe_retained_state(transcript)
    }
}

/// Formats `message` as an OSC 9 sequence, an OSC 777 sequence and a bell. Terminals differ in which they support.
fn format_terminal_notification(message: &str) -> String {
    let message = text::sanitize_line(message).replace(';', ",");
    // A number after `9;` would be interpreted as a command, so the program name comes first.
    format!("\x1b]9;context-watch: {message}\x07\x1b]777;notify;context-watch;{message}\x07\x07")
}

impl ContextWindow {
    fn get_window_size(&self) -> Option<Tokens> {
        self.context_window_size.map(Tokens::from).filter(|size| (1..=MAX_TOKENS).contains(size))
    }

    /// Returns the current context size, if it is between 1 and `window`.
    ///
    /// Prefers `current_usage`, because older clients report the sum of all requests in `total_input_tokens`.
    fn get_context_size(&self, window: Tokens) -> Option<Tokens> {
        let last_request_size =
            self.current_usage.as_ref().map(|usage| side_request::parse_usage(usage).get_context_tokens());
        let total_size = self.total_input_tokens.and_then(|total| total.try_into().ok());
        [last_request_size, total_size].into_iter().flatten().find(|size| (1..=window).contains(size))
    }
}

impl HookInput {
    fn parse_event(&self) -> HookEvent {
        let command = self.prompt.split_whitespace().next();
        match self.hook_event_name.as_str() {
            "UserPromptSubmit" if matches!(command, Some("/handoff" | "/context-watch:handoff")) => {
                HookEvent::HandoffCommand
            }
            "UserPromptSubmit" => HookEvent::PromptOrToolUse { is_prompt: true },
            "PostToolUse" | "PostToolUseFailure" | "PostToolBatch" => HookEvent::PromptOrToolUse { is_prompt: false },
            "PreCompact" => HookEvent::BeforeCompaction,
            "SessionStart" if self.source == "compact" => HookEvent::AfterCompaction,
            "SessionStart" if self.source == "clear" => HookEvent::SessionStartByClear,
            "SessionStart" => HookEvent::SessionStart { is_fork: self.source == "fork" },
            "PreToolUse" | "PermissionRequest" => HookEvent::PermissionRequest(self.parse_file_access()),
            // The plugin's event names. "Line" means the compaction limit.
            "ContextWatchLine" => HookEvent::LimitReport(self.parse_limit_report()),
            "ContextWatchOffer" => HookEvent::SideRequestOffer(side_request::parse_offer(&self.side_request_offer)),
            "ContextWatchReply" => HookEvent::SideRequestResult(side_request::parse_result(&self.side_request_result)),
            "ContextWatchTurnEnd" => HookEvent::InstantCompaction(InstantCompactionTrigger::TurnEnd),
            "ContextWatchCompaction" => HookEvent::InstantCompaction(InstantCompactionTrigger::Compaction),
            "SessionEnd" if self.reason == "clear" => HookEvent::SessionEndByClear,
            "SessionEnd" => HookEvent::SessionEnd,
            // The status line's input has no fixed event name. The `hook` command ignores this event.
            _ => HookEvent::StatusLine(self.parse_status_line_report()),
        }
    }

    fn parse_file_access(&self) -> Option<FileAccessRequest> {
        let (_, access) =
            FILE_TOOLS.into_iter().find(|&(tool_name, _)| self.tool_name.as_deref() == Some(tool_name))?;
        Some(FileAccessRequest { path: self.tool_input.file_path.clone()?, access })
    }

    fn parse_limit_report(&self) -> Option<LimitReport> {
        let limit = self.limit.map(|limit| (limit as Tokens).clamp(0, MAX_TOKENS));
        Some(LimitReport { model: self.model.as_ref()?.id.clone(), limit })
    }

    fn parse_status_line_report(&self) -> StatusLineReport {
        let window = self.context_window.get_window_size();
        StatusLineReport {
            model: self.model.as_ref().map(|model| model.id.clone()),
            window,
            context_size: self.context_window.get_context_size(window.unwrap_or(MAX_TOKENS)),
        }
    }
}

/// Returns the session mode for `entrypoint`.
///
/// `sdk-cli` is `claude -p`, which is always a batch run. Interactive editors also use the other SDK entrypoints.
pub fn classify_entrypoint(entrypoint: &[u8]) -> SessionMode {
    match entrypoint {
        b"sdk-cli" => SessionMode::Batch,
        [b's', b'd', b'k', ..] => SessionMode::Ambiguous,
        _ => SessionMode::Interactive,
    }
}
