//! Keeps the items of a conversation that can appear in a condensed transcript, in bounded memory.

use std::collections::VecDeque;

use crate::{
    domain::{
        conversation::{ConversationItem, ItemKind},
        history::Key,
        message_part::{InputKind, ToolAction, ToolOutcome},
        shell_command::is_read_only,
    },
    util::{lazy_text::LazyText, text::truncate_middle_at_words, time::Time},
};

/// A longer tool output or message is truncated in the middle.
pub const MAX_OUTPUT_BYTES: usize = 32_000;
const MAX_MESSAGE_BYTES: usize = 200_000;
/// The capacity of each buffer. A cycle of 1M tokens has about 4 MB of text in all.
const BUFFER_BYTES: usize = 8 << 20;
/// The number of initial user inputs that are never evicted.
const RETAINED_INPUT_COUNT: usize = 20;
/// The number of oldest evictable inputs that are searched for pasted text.
const EVICTION_CANDIDATE_COUNT: usize = 500;
/// An input of at least this size is treated as pasted text.
const MIN_PASTED_TEXT_BYTES: usize = 10_000;
/// A prompt up to this size is stored with the preceding agent message, which the prompt may answer.
const MAX_SHORT_ANSWER_BYTES: usize = 60;

/// The position of an item in the conversation.
#[derive(Clone, Copy, Default)]
pub struct ItemPosition {
    /// The index of the transcript, among those of the session and its ancestors, and the byte offset in it.
    pub address: (usize, u64),
    pub time: Option<Time>,
    /// The key of the record's id.
    pub record_key: Option<Key>,
}

pub(super) struct CollectedItem {
    pub sequence_number: usize,
    pub position: ItemPosition,
    pub kind: ItemKind,
    pub text: LazyText<'static>,
    /// For an agent message: no tool call followed it.
    pub ends_turn: bool,
    /// For a short prompt, an answer or an accepted plan: the agent message that it replies to.
    pub previous_message: Option<LazyText<'static>>,
}

impl CollectedItem {
    fn estimate_memory_bytes(&self) -> usize {
        let label_bytes = match &self.kind {
            ItemKind::ToolResult { action: Some(action), .. } => action.estimate_heap_bytes(),
            _ => 0,
        };
        let previous_bytes = self.previous_message.as_ref().map_or(0, |text| text.as_bytes().len());
        size_of::<Self>() + self.text.as_bytes().len() + label_bytes + previous_bytes
    }
}

/// A queue that evicts its oldest items, after the first `retained_count`, when it exceeds `BUFFER_BYTES`.
#[derive(Default)]
pub(super) struct ItemBuffer {
    pub items: VecDeque<CollectedItem>,
    pub evicted_count: usize,
    retained_count: usize,
    used_bytes: usize,
}

impl ItemBuffer {
    fn push(&mut self, item: CollectedItem) {
        self.used_bytes += item.estimate_memory_bytes();
        self.items.push_back(item);
        while self.used_bytes > BUFFER_BYTES
            && let Some(evicted) = self.items.remove(self.find_eviction_index())
        {
            self.used_bytes -= evicted.estimate_memory_bytes();
            self.evicted_count += 1;
        }
    }

    /// Returns the index of the item to evict. Among the oldest inputs, pasted text is evicted before any typed prompt.
    fn find_eviction_index(&self) -> usize {
        let candidate_count = if self.retained_count > 0 { EVICTION_CANDIDATE_COUNT } else { 0 };
        let mut candidates = (self.retained_count..self.items.len().saturating_sub(1)).take(candidate_count);
        candidates
            .find(|&index| self.items[index].text.as_bytes().len() >= MIN_PASTED_TEXT_BYTES)
            .unwrap_or(self.retained_count)
    }
}

/// Each kind of item has its own buffer, so that tool output cannot evict the user's input.
pub struct Collector {
    pub(super) inputs: ItemBuffer,
    pub(super) messages: ItemBuffer,
    pub(super) tool_results: ItemBuffer,
    pub(super) task_changes: ItemBuffer,
    /// The position of each user input, and of each tool call that is not read-only.
    pub(super) work_steps: Vec<((usize, u64), Time)>,
    pub(super) compactions: Vec<ItemPosition>,
    /// The keys of the messages that the last compaction kept verbatim.
    pub(super) preserved_keys: Vec<Key>,
    pub(super) location: Option<WorkLocation>,
    /// The paths of handoff files. A tool call whose label contains one is not collected.
    handoff_paths: Vec<String>,
    item_count: usize,
    /// No call or input has followed the last item in `messages`.
    is_last_item_agent_message: bool,
    /// The last tool call directly followed the last item in `messages`.
    is_call_after_message: bool,
}

/// The working directory and the Git branch of a session.
pub(super) struct WorkLocation {
    pub directory: LazyText<'static>,
    pub branch: Option<LazyText<'static>>,
}

impl Collector {
    pub fn new(handoff_paths: Vec<String>) -> Self {
        Self {
            inputs: ItemBuffer { retained_count: RETAINED_INPUT_COUNT, ..ItemBuffer::default() },
            messages: ItemBuffer::default(),
            tool_results: ItemBuffer::default(),
            task_changes: ItemBuffer::default(),
            work_steps: Vec::new(),
            compactions: Vec::new(),
            preserved_keys: Vec::new(),
            location: None,
            handoff_paths,
            item_count: 0,
            is_last_item_agent_message: false,
            is_call_after_message: false,
        }
    }

    /// Resets the work steps, which are counted in the last transcript only.
    pub fn start_transcript(&mut self) {
        self.work_steps.clear();
    }

    pub fn add_compaction(&mut self, position: ItemPosition) {
        self.compactions.push(position);
        self.preserved_keys.clear();
    }

    /// Records the working directory and the branch that one record names.
    pub fn set_location(&mut self, directory: LazyText, branch: Option<LazyText>) {
        let is_unchanged = self.location.as_ref().is_some_and(|location| {
            location.directory.as_bytes() == directory.as_bytes()
                && location.branch.as_ref().map(LazyText::as_bytes) == branch.as_ref().map(LazyText::as_bytes)
        });
        if !is_unchanged {
            let branch = branch.map(LazyText::into_owned);
            self.location = Some(WorkLocation { directory: directory.into_owned(), branch });
        }
    }

    pub fn add_item(&mut self, item: ConversationItem, position: ItemPosition) {
        let follows_message = std::mem::take(&mut self.is_last_item_agent_message);
        let last_message = self.messages.items.back_mut().filter(|_| follows_message);
        match &item.kind {
            ItemKind::Summary => {}
            ItemKind::PreservedMessage(key) => self.preserved_keys.push(*key),
            ItemKind::ToolCall { .. } => {
                self.is_call_after_message = follows_message;
                if let Some(message) = last_message {
                    message.ends_turn = false;
                }
            }
            ItemKind::ToolResult { .. } => self.add_tool_result(item, position),
            ItemKind::AgentMessage | ItemKind::AgentReport { .. } => {
                self.is_last_item_agent_message = matches!(item.kind, ItemKind::AgentMessage);
                let collected = self.create_item(item, position, MAX_MESSAGE_BYTES);
                self.messages.push(collected);
            }
            ItemKind::Interruption | ItemKind::GoalReached => {
                let collected = self.create_item(item, position, MAX_MESSAGE_BYTES);
                self.inputs.push(collected);
            }
            ItemKind::UserInput(_) | ItemKind::AgentInstruction { .. } => {
                let needs_previous_message = match item.kind {
                    ItemKind::UserInput(InputKind::Prompt) => item.text.as_bytes().len() <= MAX_SHORT_ANSWER_BYTES,
                    ItemKind::UserInput(InputKind::AcceptedPlan) => item.text.as_bytes().is_empty(),
                    _ => false,
                };
                let previous_message = last_message.filter(|_| needs_previous_message).map(|last| last.text.clone());
                let previous_message = match &item.kind {
                    ItemKind::UserInput(InputKind::Answer { question }) => Some(question.clone().into()),
                    _ => previous_message,
                };
                self.add_work_step(position);
                let collected = self.create_item(item, position, MAX_MESSAGE_BYTES);
                self.inputs.push(CollectedItem { previous_message, ..collected });
            }
        }
    }

    fn add_tool_result(&mut self, item: ConversationItem, position: ItemPosition) {
        let ItemKind::ToolResult { action: Some(action), outcome, .. } = &item.kind else { return };
        if self.handoff_paths.iter().any(|path| action.get_label().contains(path)) {
            // The injected handoff prompt is not collected, so the message before this call may have ended a turn.
            if let Some(message) = self.messages.items.back_mut().filter(|_| self.is_call_after_message) {
                message.ends_turn = true;
            }
            return;
        }
        let has_run = !matches!(outcome, ToolOutcome::Blocked | ToolOutcome::Refused { .. });
        let has_succeeded = has_run && *outcome != ToolOutcome::Failed;
        match action {
            ToolAction::ReadOrSearch(_) | ToolAction::AskUser(_) | ToolAction::ProposePlan(_) => {}
            ToolAction::RunCommand(command) if is_read_only(command) => {}
            ToolAction::ChangeTasks(_) | ToolAction::WriteFile(_) if !has_succeeded => {}
            ToolAction::ChangeTasks(_) => {
                let collected = self.create_item(ConversationItem { text: LazyText::default(), ..item }, position, 0);
                self.task_changes.push(collected);
            }
            _ => {
                if has_run {
                    self.add_work_step(position);
                }
                let text = if matches!(action, ToolAction::WriteFile(_)) { LazyText::default() } else { item.text };
                let collected = self.create_item(ConversationItem { text, ..item }, position, MAX_OUTPUT_BYTES);
                self.tool_results.push(collected);
            }
        }
    }

    fn add_work_step(&mut self, position: ItemPosition) {
        self.work_steps.extend(position.time.map(|time| (position.address, time)));
    }

    fn create_item(&mut self, item: ConversationItem, position: ItemPosition, max_bytes: usize) -> CollectedItem {
        let text = match item.text.as_bytes().len() > max_bytes {
            true => truncate_middle_at_words(&item.text.decode(), max_bytes).into(),
            false => item.text.into_owned(),
        };
        self.item_count += 1;
        let sequence_number = self.item_count;
        CollectedItem { sequence_number, position, kind: item.kind, text, ends_turn: true, previous_message: None }
    }
}
