//! Client-independent requests to the hook and the status line, and the hook's responses.

use std::{io, path::PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::transcripts::Transcript;
use crate::{
    domain::{
        limit_settings::LimitSettings,
        process::Terminal,
        session::SessionMode,
        side_request::{SideRequestMetadata, SideRequestOffer, SideRequestResponse},
    },
    util::{files, tokens::Tokens},
};

pub trait HookProtocol: Sync {
    /// Parses the request that the client sent in `input` (standard input) and in environment variables.
    fn parse_request(&self, input: &[u8]) -> Result<HookRequest>;

    /// Returns the text to print for `response`, or `None` if the client does not support that kind of response.
    fn format_response(&self, request: &HookRequest, response: HookResponse) -> Option<String>;

    /// Returns how much text the client accepts from the hook for `request`.
    fn get_output_limit(&self, request: &HookRequest) -> OutputLimit;

    /// Reads the environment variables that the client sets for its child processes.
    fn read_caller_environment(&self) -> CallerEnvironment;

    /// Describes the state that the client restores after its own summary, and omits after an instant compaction.
    fn describe_retained_state(&self, _transcript: &Transcript) -> io::Result<String> {
        Ok(String::new())
    }
}

/// The amount of hook output that a client accepts for one event. The model gets only a preview of longer output.
#[derive(Clone, Copy)]
pub struct OutputLimit {
    /// The maximum output of each hook entry, in the unit of `measure_length`.
    pub max_length: usize,
    pub measure_length: fn(&str) -> usize,
    /// The number of hook entries that each print a page, if they do not pass `--pages`.
    pub default_page_count: usize,
}

#[derive(Debug, Default)]
pub struct HookRequest {
    /// The client's name for the event.
    pub event_name: String,
    pub event: HookEvent,
    /// Safe to use as a file name.
    pub session_id: Option<String>,
    /// The path that the client reports. The file may be in a different directory.
    pub transcript_path: PathBuf,
    /// `None` if the request does not identify the client directory.
    pub client_directory: Option<PathBuf>,
    /// The agent's working directory. Set only for a sandboxed client.
    pub working_directory: Option<String>,
    /// The sub-agent that triggered the event. Safe to use in a file name.
    pub sub_agent_id: Option<String>,
    pub caller: CallerEnvironment,
}

#[derive(Debug, Default)]
pub enum HookEvent {
    /// The user submitted a prompt, or a tool call finished. The hook's output reaches the model.
    PromptOrToolUse {
        is_prompt: bool,
    },
    /// The user typed `/handoff`.
    HandoffCommand,
    BeforeCompaction,
    AfterCompaction,
    /// A tool is about to run, and the hook may allow it. The payload is `None` unless the tool accesses a file.
    PermissionRequest(Option<FileAccessRequest>),
    /// The plugin reports the compaction limit. The payload is `None` if the message is malformed.
    LimitReport(Option<LimitReport>),
    /// The plugin offers a side request. The payload is `None` if the message is malformed.
    SideRequestOffer(Option<SideRequestOffer>),
    /// The plugin delivers the result of a side request. The payload is `None` if the message is malformed.
    SideRequestResult(Option<SideRequestResponse>),
    /// The plugin asks whether to compact without a summary.
    InstantCompaction(InstantCompactionTrigger),
    SessionStart {
        is_fork: bool,
    },
    SessionEnd,
    /// `/clear` ended the session.
    SessionEndByClear,
    /// `/clear` started the session.
    SessionStartByClear,
    /// The client requests the text of the status line.
    StatusLine(StatusLineReport),
    #[default]
    Other,
}

impl HookEvent {
    pub fn is_plugin_message(&self) -> bool {
        matches!(
            self,
            Self::LimitReport(_) | Self::SideRequestOffer(_) | Self::SideRequestResult(_) | Self::InstantCompaction(_)
        )
    }

    /// Returns the context size that the client reports to the status line.
    pub fn get_context_size(&self) -> Option<Tokens> {
        if let Self::StatusLine(report) = self { report.context_size } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InstantCompactionTrigger {
    /// A turn has ended, and the plugin can start a compaction.
    TurnEnd,
    /// A compaction has started, and the plugin can replace its summary.
    Compaction,
}

/// The file that a tool is about to read or change.
#[derive(Debug)]
pub struct FileAccessRequest {
    pub path: PathBuf,
    pub access: FileAccess,
}

#[derive(Debug)]
pub struct LimitReport {
    pub model: String,
    /// `None` if automatic compaction is disabled.
    pub limit: Option<Tokens>,
}

#[derive(Debug)]
pub struct StatusLineReport {
    pub model: Option<String>,
    pub window: Option<Tokens>,
    pub context_size: Option<Tokens>,
}

/// The values that this process inherits from the client that started it.
#[derive(Debug, Default)]
pub struct CallerEnvironment {
    pub pid: Option<u32>,
    pub session_id: Option<String>,
    pub session_mode: Option<SessionMode>,
    pub terminal: Option<Terminal>,
    pub tmux_socket: Option<String>,
    pub limit_settings: LimitSettings,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileAccess {
    Read,
    Edit,
    Overwrite,
}

pub enum HookResponse {
    /// Adds text to the model's context.
    AddContext(HookOutput),
    /// Adds instructions to the request that summarizes the conversation.
    SummaryInstructions(&'static str),
    /// Allows the tool call without a permission prompt.
    AllowToolCall,
    /// Tells the plugin to make a side request.
    SideRequest { prompt: String, ticket: SideRequestMetadata },
    /// Tells the plugin to start a compaction.
    StartCompaction,
    /// Tells the plugin to answer the compaction with the message `placeholder` and the last exchanges.
    ReplaceSummary { placeholder: String },
}

#[derive(Default, Deserialize, Serialize)]
pub struct HookOutput {
    pub text: String,
    /// One line for the user, which the model does not see.
    pub notice: Option<String>,
    /// The text of a terminal notification.
    pub alert: Option<String>,
}

pub fn parse_input<T: DeserializeOwned>(input: &[u8]) -> Result<T> {
    serde_json::from_str(&files::decode_text(input)).context("its input was not the client's JSON")
}

/// Replaces the path separators in `id`, so that it can be part of a file name.
pub fn sanitize_id(id: String) -> String {
    id.replace(['/', '\\', ':'], "_")
}

/// Returns the environment variable `name`, unless it is unset or empty.
pub(super) fn read_env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl CallerEnvironment {
    /// Reads the variables that the terminal sets, which are the same for every client.
    pub fn from_terminal_variables() -> Self {
        let tmux_pane = read_env_var("TMUX_PANE").map(Terminal::TmuxPane);
        // `TMUX` has the format `SOCKET,SERVER_PID,SESSION`.
        let tmux_socket = read_env_var("TMUX").and_then(|value| Some(value.rsplitn(3, ',').last()?.to_owned()));
        Self {
            terminal: tmux_pane.or_else(|| read_env_var("TERM_PROGRAM").map(Terminal::Named)),
            tmux_socket,
            ..Self::default()
        }
    }
}
