//! Codex's JSON protocol for hooks.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

use super::{Codex, install, locator};
use crate::{
    clients::hooks::{
        self, CallerEnvironment, HookEvent, HookOutput, HookProtocol, HookRequest, HookResponse, OutputLimit,
    },
    util::deserialize::deserialize_or_default,
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct HookInput {
    hook_event_name: String,
    /// `None` for a thread that is not saved to disk.
    transcript_path: Option<PathBuf>,
    /// For a sub-agent, this is the id of the root session, while `transcript_path` is the sub-agent's rollout.
    session_id: Option<String>,
    agent_id: Option<String>,
    cwd: Option<String>,
    #[serde(deserialize_with = "deserialize_or_default")]
    source: String,
}

impl HookProtocol for Codex {
    fn parse_request(&self, input: &[u8]) -> Result<HookRequest> {
        let input: HookInput = hooks::parse_input(input)?;
        let transcript_path = input.transcript_path.unwrap_or_default();
        let event = match input.hook_event_name.as_str() {
            "UserPromptSubmit" => HookEvent::PromptOrToolUse { is_prompt: true },
            "PostToolUse" => HookEvent::PromptOrToolUse { is_prompt: false },
            "PreCompact" => HookEvent::BeforeCompaction,
            "SessionStart" if input.source == "compact" => HookEvent::AfterCompaction,
            "SessionStart" => HookEvent::SessionStart { is_fork: false },
            "SessionEnd" => HookEvent::SessionEnd,
            _ => HookEvent::Other,
        };
        let session_id = if input.agent_id.is_some() {
            input.session_id.filter(|id| locator::is_session_id(id))
        } else {
            let rollout_name = transcript_path.file_name().and_then(|name| locator::parse_rollout_name(name.to_str()?));
            rollout_name.map(|name| name.thread_id.to_owned())
        };
        Ok(HookRequest {
            event,
            event_name: input.hook_event_name,
            session_id,
            client_directory: locator::get_client_directory(&transcript_path).map(Path::to_owned),
            transcript_path,
            working_directory: input.cwd,
            sub_agent_id: input.agent_id.map(hooks::sanitize_id),
            caller: self.read_caller_environment(),
        })
    }

    /// Supports only added context: hook output cannot affect the summary, and the client rejects unknown fields.
    fn format_response(&self, request: &HookRequest, response: HookResponse) -> Option<String> {
        let HookResponse::AddContext(HookOutput { text, notice, .. }) = response else { return None };
        let mut output =
            json!({"hookSpecificOutput": {"hookEventName": request.event_name, "additionalContext": text}});
        if let Some(notice) = notice {
            output["systemMessage"] = notice.into();
        }
        Some(output.to_string())
    }

    fn get_output_limit(&self, request: &HookRequest) -> OutputLimit {
        OutputLimit {
            max_length: install::read_output_limit(request.client_directory.as_deref(), &request.event_name),
            measure_length: str::len,
            default_page_count: 1,
        }
    }

    fn read_caller_environment(&self) -> CallerEnvironment {
        CallerEnvironment {
            session_id: hooks::read_env_var("CODEX_THREAD_ID"),
            ..CallerEnvironment::from_terminal_variables()
        }
    }
}
