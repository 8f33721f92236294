//! Converts transcript records to searchable documents.

use super::sources::SearchSource;
use crate::{
    clients::normalizer::Normalizer,
    domain::{
        conversation::{ConversationItem, ItemKind, Role},
        history::Key,
        message_part::{ToolAction, ToolOutcome, format_sub_agent_name},
    },
    util::{files, lines::MAX_LINE_BYTES, time::Time},
};

/// The position of a document in its source.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DocumentPosition {
    /// The byte offset of the transcript line. In a source without records, the index of the document.
    pub offset: u64,
    /// The index among the conversation items on that line.
    pub item_index: u16,
}

/// The text of one conversation item or stored file, with its metadata.
#[derive(Clone, Default)]
pub struct SearchDocument {
    pub position: DocumentPosition,
    pub timestamp: Option<Time>,
    pub cycle: Option<i64>,
    pub role: Role,
    /// The agent that sent the text, for a task or a report.
    pub sender: Option<String>,
    /// The command or file path of the tool call, for a tool result.
    pub command_or_path: Option<String>,
    pub text: String,
    pub is_file_content: bool,
    /// Links a tool call to its result.
    pub call_id: Option<Key>,
}

impl SearchSource {
    /// Passes `line` to `normalizer` without creating documents, so that later tool results are linked to their calls.
    pub(super) fn record_tool_calls(&self, line: &[u8], normalizer: &mut Normalizer) {
        self.parse_records(line, &mut |record, _| normalizer.normalize(record, &mut |_, _| {}));
    }

    /// Calls `visit` with each visible document in `line`, which starts at the byte `offset`.
    pub(super) fn parse_documents(
        &self,
        line: &[u8],
        offset: u64,
        normalizer: &mut Normalizer,
        visit: &mut dyn FnMut(SearchDocument),
    ) {
        let mut item_index = 0u16;
        self.parse_records(line, &mut |record, _| {
            let timestamp = record
                .to_parsed_record()
                .and_then(|parsed| parsed.timestamp.or_else(|| Time::from_rfc3339(parsed.raw_timestamp?.as_bytes())));
            normalizer.normalize(record, &mut |item, _| {
                if let Some(mut document) = self.create_document(item) {
                    document.position = DocumentPosition { offset, item_index };
                    document.timestamp = timestamp;
                    if self.passes_filter(&document) {
                        visit(document);
                    }
                }
                item_index = item_index.saturating_add(1);
            });
        });
    }

    /// Converts a conversation item to a document. Returns `None` for an item that is not searchable.
    fn create_document(&self, ConversationItem { kind, text }: ConversationItem) -> Option<SearchDocument> {
        let mut document = SearchDocument { text: text.decode().into_owned(), ..SearchDocument::default() };
        match kind {
            ItemKind::Interruption | ItemKind::GoalReached | ItemKind::PreservedMessage(_) => return None,
            ItemKind::UserInput(_) => document.role = Role::User,
            ItemKind::AgentMessage => document.role = Role::Agent,
            ItemKind::Summary => document.role = Role::Summary,
            ItemKind::AgentInstruction { sender } => {
                document.role = Role::Task;
                document.sender = Some(sender);
            }
            ItemKind::AgentReport { sender } => {
                document.role = Role::Report;
                document.sender = Some(sender);
            }
            ItemKind::ToolCall { .. } if document.text.is_empty() => return None,
            ItemKind::ToolCall { call_id } => {
                document.role = Role::Command;
                document.call_id = Some(call_id);
            }
            ItemKind::ToolResult { call_id, action, outcome, output_file } => {
                document.call_id = Some(call_id);
                document.text = output_file.and_then(|path| self.read_output_file(&path)).unwrap_or(document.text);
                match action {
                    Some(ToolAction::StartSubAgent(task)) => {
                        document.role = Role::Report;
                        document.sender = Some(format_sub_agent_name(&task));
                    }
                    Some(ToolAction::RunCommand(command) | ToolAction::Other(command)) => {
                        document.command_or_path = Some(command)
                    }
                    Some(ToolAction::ReadOrSearch(path) | ToolAction::WriteFile(path)) => {
                        document.command_or_path = Some(path);
                        document.is_file_content = outcome != ToolOutcome::Failed;
                    }
                    Some(ToolAction::FetchJobOutput(_)) | None => {}
                    Some(_) => return None,
                }
            }
        }
        Some(document)
    }

    /// Reads a long tool output that the client saved to a separate file, at the transcript's `recorded_path`.
    fn read_output_file(&self, recorded_path: &str) -> Option<String> {
        let transcript = self.transcript()?;
        let path = transcript.client_directory.client.locator.find_tool_output_file(transcript, recorded_path)?;
        files::read_head_and_tail(&path, MAX_LINE_BYTES / 2).ok()
    }
}
