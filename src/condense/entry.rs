//! One entry of the condensed transcript: its header, its weight and its text.

use std::cell::OnceCell;

use rustc_hash::FxHashSet;

use super::{
    collector::CollectedItem,
    shortening::{SegmentedText, TextStyle, elide_repeated_lines},
};
use crate::{
    domain::{
        conversation::ItemKind,
        message_part::{InputKind, ToolAction, ToolOutcome},
        sentences::split_sentences,
    },
    redaction::Redactor,
    util::{
        pattern::Pattern,
        text::{sanitize_line, truncate_to_width},
    },
};

const MAX_NAME_COLUMNS: usize = 100;
const MAX_QUESTION_COLUMNS: usize = 300;
/// The width of a command in a header is a third of `unit_bytes`, within these bounds.
const MIN_COMMAND_COLUMNS: usize = 80;
const MAX_COMMAND_COLUMNS: usize = 400;
/// Options may follow a question, so this many trailing lines of a message are searched for one.
const QUESTION_SEARCH_LINES: usize = 8;
/// A message that the client kept verbatim is truncated to this width, only to mark its position.
const PRESERVED_PREFIX_COLUMNS: usize = 60;

/// The leading directories of a long absolute path, after group 1.
static PATH_PREFIX: Pattern = Pattern::new(r#"(^|[ ="'])~?/(?:[\w.@-]+/){3,}"#);
static STDERR_REDIRECTION: Pattern = Pattern::new(r" 2> ?(?:&1|/dev/null)");
static HERE_DOCUMENT: Pattern = Pattern::new(r#"(?s)<<-? ?['"]?\w+['"]?[^\n]*\n.*?\n\s*[A-Z_]{2,}\b"#);

/// The variants are in the order in which entries are dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum EntryClass {
    /// The result of a command or another tool with side effects, or a sequence of edits.
    ToolResult,
    /// A message of the agent in mid-turn, or another agent's report.
    IntermediateMessage,
    /// The agent's last message of a turn.
    Reply,
    /// The user's input, or an instruction from another agent or a scheduled task.
    Input,
}

pub(super) struct Entry {
    pub item: CollectedItem,
    pub class: EntryClass,
    /// 0 for the cycle that is being restored, 1 for the cycle before it, and so on.
    pub cycle_age: usize,
    /// For the last run of a command: the number of runs in the cycle.
    pub run_count: usize,
    /// The client kept the message verbatim across the compaction.
    pub is_preserved: bool,
    /// The entry is the last reply or the last input, which describe the current state of the work.
    pub is_last_of_class: bool,
    /// For an output: the hashes of the lines that a later output repeats.
    pub repeated_line_hashes: FxHashSet<u64>,
    /// Redaction and segmentation are slow, and most entries of a long conversation are dropped before rendering.
    prepared: OnceCell<PreparedEntry>,
}

struct PreparedEntry {
    header: String,
    /// The command, which follows `header`.
    command: Option<String>,
    body: SegmentedText,
}

// `unit_bytes` is the size limit of an entry of weight 1. `selection` chooses it to fit the byte budget.
impl Entry {
    pub fn new(item: CollectedItem, cycle_age: usize) -> Self {
        let class = match &item.kind {
            ItemKind::AgentMessage if item.ends_turn => EntryClass::Reply,
            ItemKind::AgentMessage | ItemKind::AgentReport { .. } => EntryClass::IntermediateMessage,
            ItemKind::ToolResult {
                action: Some(ToolAction::FetchJobOutput(_) | ToolAction::StartSubAgent(_)), ..
            } => EntryClass::IntermediateMessage,
            ItemKind::ToolResult { .. } => EntryClass::ToolResult,
            _ => EntryClass::Input,
        };
        Self {
            item,
            class,
            cycle_age,
            run_count: 1,
            is_preserved: false,
            repeated_line_hashes: FxHashSet::default(),
            is_last_of_class: false,
            prepared: OnceCell::new(),
        }
    }

    /// Returns the factor by which `unit_bytes` is multiplied to get this entry's size limit.
    fn get_weight(&self) -> usize {
        match self.class {
            EntryClass::ToolResult if self.has_failed() => 2,
            EntryClass::ToolResult => 1,
            EntryClass::IntermediateMessage => 3,
            EntryClass::Reply | EntryClass::Input if self.is_last_of_class => 24,
            EntryClass::Reply | EntryClass::Input => 8,
        }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.item.kind, ItemKind::ToolResult { outcome: ToolOutcome::Failed, .. })
    }

    pub fn is_prompt(&self) -> bool {
        matches!(self.item.kind, ItemKind::UserInput(_) | ItemKind::AgentInstruction { .. })
    }

    pub fn get_action(&self) -> Option<&ToolAction> {
        match &self.item.kind {
            ItemKind::ToolResult { action, .. } => action.as_ref(),
            _ => None,
        }
    }

    /// Returns the header, without the time, and the body shortened for `unit_bytes`.
    pub fn render(&self, unit_bytes: usize, redactor: &Redactor) -> (String, String) {
        let prepared = self.prepared.get_or_init(|| self.prepare(redactor));
        let header = match &prepared.command {
            Some(command) => {
                let max_columns = (unit_bytes / 3).clamp(MIN_COMMAND_COLUMNS, MAX_COMMAND_COLUMNS);
                format!("{} `{}`", prepared.header, truncate_to_width(command, max_columns))
            }
            None => prepared.header.clone(),
        };
        let body = prepared.body.shorten(unit_bytes * self.get_weight());
        (
            header,
            if self.is_preserved { truncate_to_width(&sanitize_line(&body), PRESERVED_PREFIX_COLUMNS) } else { body },
        )
    }

    fn prepare(&self, redactor: &Redactor) -> PreparedEntry {
        let text = match (&self.item.kind, &self.item.previous_message) {
            (ItemKind::UserInput(InputKind::AcceptedPlan), Some(plan)) => plan.decode(),
            _ => self.item.text.decode(),
        };
        let style = match self.class {
            EntryClass::Input => TextStyle::Input,
            EntryClass::ToolResult => TextStyle::Output,
            EntryClass::IntermediateMessage | EntryClass::Reply => TextStyle::Message,
        };
        let text = if self.item.ends_turn { &text } else { remove_tool_call_preamble(&text) };
        let (text, command) = match self.get_action() {
            Some(ToolAction::RunCommand(command) | ToolAction::Other(command)) => {
                let output = redactor.redact_range(text, 0..text.len(), Some(command));
                let command =
                    redactor.redact_label(&HERE_DOCUMENT.replace_all_str(command, "<<…"), 4 * MAX_COMMAND_COLUMNS);
                let command = PATH_PREFIX.replace_all_str(&STDERR_REDIRECTION.replace_all_str(&command, ""), "$1…/");
                (elide_repeated_lines(&output, &self.repeated_line_hashes), Some(command))
            }
            _ => (redactor.redact_reply(text, self.item.previous_message.as_ref()), None),
        };
        let mut header = self.format_header(redactor);
        if self.is_preserved {
            header += " (the client kept this message in full)";
        }
        PreparedEntry { header, command, body: SegmentedText::new(&text, style) }
    }

    fn format_header(&self, redactor: &Redactor) -> String {
        let format_name = |name: &str| redactor.redact_label(name, MAX_NAME_COLUMNS);
        match &self.item.kind {
            ItemKind::UserInput(kind) => self.format_input_header(kind, redactor),
            ItemKind::Interruption => "user interrupted the agent".to_owned(),
            ItemKind::GoalReached => "the goal was declared reached".to_owned(),
            ItemKind::AgentInstruction { sender } => format!("assignment from {}", format_name(sender)),
            ItemKind::AgentReport { sender } => format!("report from {}", format_name(sender)),
            ItemKind::ToolResult { action: Some(ToolAction::WriteFile(_)), outcome: ToolOutcome::Unknown, .. } => {
                "began to edit, with no result recorded".to_owned()
            }
            ItemKind::ToolResult { action: Some(ToolAction::WriteFile(_)), .. } => "edited".to_owned(),
            ItemKind::ToolResult { action: Some(action), outcome, .. } => {
                let verb = match outcome {
                    ToolOutcome::Failed => "failed",
                    ToolOutcome::Unknown => "called, with no result recorded,",
                    ToolOutcome::RunningInBackground(_) => "started in the background",
                    ToolOutcome::Blocked | ToolOutcome::Refused { .. } => "did not run or was stopped",
                    _ => "ran",
                };
                match action {
                    ToolAction::StartSubAgent(task) => format!("sub-agent \"{}\" {verb}", format_name(task)),
                    ToolAction::FetchJobOutput(_) => format!("background job {verb}"),
                    _ if self.run_count > 1 => format!("{verb} (last of {} runs)", self.run_count),
                    _ => verb.to_owned(),
                }
            }
            _ => "agent".to_owned(),
        }
    }

    fn format_input_header(&self, kind: &InputKind, redactor: &Redactor) -> String {
        let format_name = |name: &str| redactor.redact_label(name, MAX_NAME_COLUMNS);
        let format_answer =
            |question: &str| format!("user, asked \"{}\"", redactor.redact_label(question, MAX_QUESTION_COLUMNS));
        match kind {
            InputKind::Prompt => {
                // In the restored cycle, the agent's question is the preceding entry.
                let message = self.item.previous_message.as_ref().filter(|_| self.cycle_age > 0);
                let question = message.and_then(|message| find_single_question(&redactor.redact(&message.decode())));
                question.map_or_else(|| "user".to_owned(), |question| format_answer(&question))
            }
            InputKind::ChatPrompt(channel) => format!("user, through {}", format_name(channel)),
            InputKind::ScheduledPrompt => "user, as a scheduled task".to_owned(),
            InputKind::Goal => "user set the goal".to_owned(),
            InputKind::GoalStatus => "user set the goal's status".to_owned(),
            InputKind::GoalCleared => "user cleared the goal".to_owned(),
            InputKind::AcceptedPlan => "user accepted the agent's plan".to_owned(),
            InputKind::Answer { question } => format_answer(question),
            InputKind::ApprovalNote { call } => format!("user approved `{}`", format_name(call)),
            InputKind::Refusal { call } => format!("user refused `{}`", format_name(call)),
        }
    }
}

/// Removes the last sentence of a message in mid-turn if it only announces the next call.
fn remove_tool_call_preamble(message: &str) -> &str {
    let message = message.trim_end();
    let last_line = message.lines().next_back().unwrap_or_default();
    let last_sentence = split_sentences(last_line).pop().unwrap_or_default();
    let is_lead_in = last_sentence.ends_with([':', '：']) && !last_sentence.contains(char::is_numeric);
    if is_lead_in && last_sentence.len() < message.len() {
        &message[..message.len() - last_sentence.len()]
    } else {
        message
    }
}

/// Returns the question near the end of `message`. Returns `None` if `message` contains several questions.
fn find_single_question(message: &str) -> Option<String> {
    let lines = message.lines().rev().filter(|line| !line.trim().is_empty());
    let sentences = lines
        .enumerate()
        .flat_map(|(index, line)| split_sentences(line).into_iter().map(move |sentence| (index, sentence)));
    let questions: Vec<_> =
        sentences.filter(|(_, sentence)| sentence.trim_end_matches([' ', '*']).ends_with(['?', '？'])).collect();
    let [(lines_from_end, question)] = questions[..] else { return None };
    (lines_from_end < QUESTION_SEARCH_LINES).then(|| sanitize_line(question))
}
