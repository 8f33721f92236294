//! The normalised conversation: each item has an author, and each tool result is paired with its call.

use serde::{Deserialize, Serialize};

use super::{
    history::Key,
    message_part::{InputKind, ToolAction, ToolOutcome},
};
use crate::util::lazy_text::LazyText;

pub struct ConversationItem<'a> {
    pub kind: ItemKind,
    /// Not redacted. It must pass through the normaliser's `Redactor` before it is stored or printed.
    pub text: LazyText<'a>,
}

#[derive(Clone, Debug)]
pub enum ItemKind {
    UserInput(InputKind),
    Interruption,
    GoalReached,
    AgentMessage,
    /// An instruction from another agent or from a scheduler.
    AgentInstruction {
        sender: String,
    },
    /// Any other message from another agent.
    AgentReport {
        sender: String,
    },
    Summary,
    /// The item's text is the command line if the call runs a shell command, and empty otherwise.
    ToolCall {
        call_id: Key,
    },
    /// `action` is `None` if the call precedes the part of the transcript that was read.
    ToolResult {
        call_id: Key,
        action: Option<ToolAction>,
        outcome: ToolOutcome,
        /// The path of the file with the full output, as given in the result.
        output_file: Option<String>,
    },
    /// A compaction preserved the message with this key verbatim.
    PreservedMessage(Key),
}

/// The author of a text.
/// The variants' names are the values of `speaker` in JSON output and in stored condensed transcripts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    User,
    Agent,
    #[default]
    Tool,
    Command,
    Summary,
    Handoff,
    /// An instruction from another agent or from a scheduler.
    Task,
    /// Any other message from another agent.
    Report,
}
