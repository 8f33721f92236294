//! Wren, a fictional client that stores each session as JSON Lines in `chats/ID.chat`, and compacts at 100,000 tokens.

use std::{
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use anyhow::Result;
use context_watch::{
    clients::{
        Client,
        client_directory::{TranscriptLocator, TranscriptRoot},
        hook_entries::{self, JsonObject},
        hooks::{self, CallerEnvironment, HookEvent, HookProtocol, HookRequest, HookResponse, OutputLimit},
        install::Installer,
        limit_resolver::{LimitResolver, SettingSnippet, SettingsFiles, SettingsLayers},
        records::{BatchResults, Record, RecordParser, RecordVisitor},
    },
    domain::{
        event::{CompactionMarker, Event, ParsedRecord, ParsedResponse},
        history::Usage,
        limit::{CompactionLimit, LimitInputs, LimitSource},
        limit_settings::LimitSettings,
        message_part::{InputKind, MessagePart},
        session::Session,
    },
    util::{
        scanner::{self, JsonString, ScanResult, Scanner},
        shell,
        time::Time,
        tokens::{MAX_TOKENS, Tokens},
    },
};
use serde_json::{Value, json};

const LIMIT_TOKENS: Tokens = 100_000;

struct Wren;

pub static WREN: Client = Client {
    name: "wren",
    product_name: "Wren",
    agent_name: "Wren",
    default_directory: ".wren",
    directory_env_var: "WREN_HOME",
    directory_flag: "wren-dir",
    resume_command: "wren open",
    batch_command: "wren run",
    compaction_loop_advice: "Start a new chat.",
    default_cache_lifetime: None,
    is_sandboxed: false,
    rewrites_timestamps_on_fork: false,
    locator: &Wren,
    parser: &Wren,
    limit_resolver: &Wren,
    hook_protocol: &Wren,
    installer: &Wren,
};

impl TranscriptLocator for Wren {
    fn list_roots(&self, client_directory: &Path) -> Vec<TranscriptRoot> {
        vec![TranscriptRoot { path: client_directory.join("chats"), depth: 0 }]
    }

    fn parse_session_id<'a>(&self, file_name: &'a str) -> Option<&'a str> {
        file_name.strip_suffix(".chat")
    }
}

#[derive(Default)]
struct Message<'a> {
    timestamp: Option<Time>,
    sender: Option<JsonString<'a>>,
    text: Option<JsonString<'a>>,
    context_tokens: Option<Tokens>,
}

impl RecordParser for Wren {
    fn parse_line<'a>(&self, line: &'a [u8], visit: RecordVisitor<'_, 'a>) -> ScanResult {
        let parse_field = |message: &mut Message<'a>, key: &[u8], value: &mut Scanner<'a>| match key {
            b"at" => message.timestamp = value.read_string().and_then(|text| Time::from_rfc3339(text.as_bytes())),
            b"from" => message.sender = value.read_string(),
            b"text" => message.text = value.read_string(),
            b"tokens" => message.context_tokens = value.read_count(MAX_TOKENS),
            _ => {}
        };
        scanner::for_each_object(line, parse_field, |message, offset| visit(message, offset))
    }

    fn parse_batch_results(&self, _output: &str) -> BatchResults {
        BatchResults::new()
    }
}

impl<'a> Record<'a> for Message<'a> {
    fn to_parsed_record(&self) -> Option<ParsedRecord<'a>> {
        let event = match self.sender?.as_bytes() {
            b"user" => Event::Prompt,
            b"agent" => Event::Response(ParsedResponse {
                usage: Usage { input: self.context_tokens?, ..Usage::default() },
                ..ParsedResponse::default()
            }),
            _ => Event::Compaction(CompactionMarker::default()),
        };
        Some(ParsedRecord { timestamp: self.timestamp, event, ..ParsedRecord::default() })
    }

    fn for_each_part(&self, visit: &mut dyn FnMut(MessagePart<'a>)) {
        let Some((sender, text)) = self.sender.zip(self.text) else { return };
        visit(match sender.as_bytes() {
            b"user" => MessagePart::UserInput(InputKind::Prompt, text.into()),
            b"agent" => MessagePart::AgentMessage(text.into()),
            _ => MessagePart::Summary(text.into()),
        });
    }
}

impl LimitResolver for Wren {
    fn resolve_limit(&self, _: &LimitInputs, _: &Session) -> CompactionLimit {
        CompactionLimit {
            tokens: LIMIT_TOKENS,
            source: LimitSource::Model,
            file: None,
            context_window: LIMIT_TOKENS,
            auto_compacts: true,
        }
    }

    fn get_configurable_range(&self, _window: Tokens) -> RangeInclusive<Tokens> {
        LIMIT_TOKENS..=LIMIT_TOKENS
    }

    fn build_setting_snippet(&self, _limit: Tokens, _models: &[String]) -> SettingSnippet {
        SettingSnippet { text: String::new(), note: "Wren has no setting for it.".into(), window: None }
    }

    fn read_user_settings(&self, _client_directory: &Path) -> SettingsFiles {
        Vec::new()
    }

    fn read_project_settings(&self, _project: &Path) -> SettingsFiles {
        Vec::new()
    }

    fn parse_settings(&self, _: &SettingsLayers, _model: &str) -> LimitSettings {
        LimitSettings::default()
    }
}

impl HookProtocol for Wren {
    fn parse_request(&self, input: &[u8]) -> Result<HookRequest> {
        let input: Value = hooks::parse_input(input)?;
        let event = if input["event"] == "Compacted" {
            HookEvent::AfterCompaction
        } else {
            HookEvent::PromptOrToolUse { is_prompt: false }
        };
        Ok(HookRequest {
            event,
            session_id: input["chat"].as_str().map(|id| hooks::sanitize_id(id.into())),
            ..HookRequest::default()
        })
    }

    fn format_response(&self, _: &HookRequest, response: HookResponse) -> Option<String> {
        if let HookResponse::AddContext(output) = response { Some(output.text) } else { None }
    }

    fn get_output_limit(&self, _request: &HookRequest) -> OutputLimit {
        OutputLimit { max_length: 20_000, measure_length: str::len, default_page_count: 1 }
    }

    fn read_caller_environment(&self) -> CallerEnvironment {
        CallerEnvironment::from_terminal_variables()
    }
}

impl Installer for Wren {
    fn get_hooks_path(&self, client_directory: &Path) -> PathBuf {
        client_directory.join("settings.json")
    }

    fn add_hooks(&self, settings: &mut JsonObject, command: &[String], _recall_command: &str) -> Result<()> {
        let entry = json!({"command": shell::format_command_line(command)});
        for event in ["Worked", "Compacted"] {
            hook_entries::add_hook(settings, event, None, entry.clone())?;
        }
        Ok(())
    }

    fn remove_hooks(&self, settings: &mut JsonObject) {
        hook_entries::remove_managed_entries(settings, false);
    }
}
