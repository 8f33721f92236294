//! Converts collected items to entries: removes rewound and duplicate items, and merges consecutive edits.

use std::{
    collections::{HashMap, HashSet},
    hash::BuildHasher,
    path::Path,
};

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{
    collector::{CollectedItem, Collector},
    entry::{Entry, EntryClass},
    section::Section,
    selection::{self, CondensedTranscript},
    shortening::hash_line,
    state::CurrentState,
};
use crate::{
    domain::{
        conversation::ItemKind,
        message_part::{InputKind, TaskChange, ToolAction, ToolOutcome, compute_prompt_key},
        sentences::split_sentences,
    },
    redaction::Redactor,
    util::time::Time,
};

/// A shorter message in mid-turn that has no digit only announces the next step, unless at least
/// `MIN_INFORMATIVE_PREFIX_BYTES` precede its last sentence.
const MAX_PREAMBLE_BYTES: usize = 120;
const MIN_INFORMATIVE_PREFIX_BYTES: usize = 40;
/// A shorter message, such as "yes", takes its meaning from the message before it.
const MAX_CONTEXT_DEPENDENT_MESSAGE_BYTES: usize = 80;
/// The number of newest outputs checked for repeated lines. The default budget for a 1M-token cycle holds fewer.
const MAX_COMPARED_OUTPUTS: usize = 2_000;
/// The bytes of the newest command output that the redaction rules scan for secrets. This bounds the restore time.
const MAX_LEARNED_OUTPUT_BYTES: usize = 2 << 20;

/// A conversation from which a condensed transcript of any size can be rendered.
#[derive(Default)]
pub struct History {
    entries: Vec<Entry>,
    state: CurrentState,
    /// The byte offset and the time of each work step (user input or non-read-only call) in the last transcript.
    work_steps: Vec<(u64, Time)>,
    /// The number of inputs that the collector evicted from its buffer.
    evicted_input_count: usize,
    redactor: Redactor,
}

impl History {
    /// Builds the entries.
    /// `is_on_active_branch` returns false for the address of a rewound item.
    /// Paths are shown relative to `project_directory`.
    pub fn new(
        collector: Collector,
        mut redactor: Redactor,
        is_on_active_branch: impl Fn((usize, u64)) -> bool,
        project_directory: Option<&str>,
    ) -> Self {
        let Collector { inputs, messages, tool_results: results, task_changes, work_steps, compactions, .. } =
            collector;
        let mut items: Vec<CollectedItem> =
            [inputs.items, messages.items, results.items].into_iter().flatten().collect();
        let mut output_budget_bytes = MAX_LEARNED_OUTPUT_BYTES;
        for item in items.iter().chain(&task_changes.items).rev() {
            learn_secrets(item, &mut redactor, &mut output_budget_bytes);
        }
        items.retain(|item| is_on_active_branch(item.position.address));
        items.sort_unstable_by_key(|item| item.sequence_number);
        for item in &mut items {
            make_path_relative(item, project_directory);
        }

        let boundaries: Vec<_> =
            compactions.iter().map(|position| position.address).filter(|&at| is_on_active_branch(at)).collect();
        let create_entry = |item: CollectedItem| {
            let cycle_age =
                boundaries.len() - boundaries.partition_point(|&boundary| boundary <= item.position.address);
            Entry::new(item, cycle_age)
        };
        let mut entries: Vec<Entry> = items.into_iter().map(create_entry).collect();
        let live_task_changes =
            task_changes.items.into_iter().filter(|item| is_on_active_branch(item.position.address));
        let state = CurrentState::new(&entries, live_task_changes, collector.location, &redactor);

        mark_preserved(&mut entries, &collector.preserved_keys.into_iter().collect());
        entries.retain(|entry| !is_empty_or_preamble(entry));
        remove_intermediate_runs(&mut entries);
        remove_duplicate_messages(&mut entries);
        mark_repeated_output_lines(&mut entries);
        for class in [EntryClass::Reply, EntryClass::Input] {
            if let Some(entry) = entries.iter_mut().rfind(|entry| entry.class == class && entry.cycle_age == 0) {
                entry.is_last_of_class = true;
            }
        }
        let live_steps = work_steps.into_iter().filter(|&(address, _)| is_on_active_branch(address));
        let work_steps = live_steps.map(|((_, offset), time)| (offset, time)).collect();
        Self { entries: merge_edits(entries), state, work_steps, evicted_input_count: inputs.evicted_count, redactor }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn get_redactor(&self) -> &Redactor {
        &self.redactor
    }

    /// Counts the user's inputs, and the tool calls that are not read-only, whose offset and time
    /// satisfy `is_counted`.
    pub fn count_work_steps(&self, is_counted: impl Fn(u64, Time) -> bool) -> usize {
        self.work_steps.iter().filter(|&&(offset, time)| is_counted(offset, time)).count()
    }

    /// Renders the current state and the condensed transcript, in about `budget_bytes` together.
    pub fn condense(&self, budget_bytes: usize) -> CondensedTranscript {
        let state = self.state.render(budget_bytes);
        let state_bytes = state.as_ref().map_or(0, |section| section.render().len());
        let budget_bytes = budget_bytes.saturating_sub(state_bytes);
        let mut condensed = selection::condense(&self.entries, self.evicted_input_count, budget_bytes, &self.redactor);
        condensed.sections.splice(0..0, state);
        condensed
    }

    /// Returns the text of [`Self::condense`].
    pub fn render(&self, budget_bytes: usize) -> String {
        self.condense(budget_bytes).sections.iter().map(Section::render).collect()
    }
}

/// Adds the secrets in each renderable text of `item` to `redactor`. Call this for all items before rendering any.
///
/// The size of a command's output is subtracted from `output_budget_bytes`. At zero, the rules skip the output.
fn learn_secrets(item: &CollectedItem, redactor: &mut Redactor, output_budget_bytes: &mut usize) {
    let text = item.text.decode();
    match &item.kind {
        ItemKind::ToolResult { action: Some(ToolAction::RunCommand(command) | ToolAction::Other(command)), .. } => {
            redactor.learn_from_text(command);
            redactor.learn_opaque_values(command, &text);
            *output_budget_bytes = output_budget_bytes.saturating_sub(text.len());
            if *output_budget_bytes == 0 {
                return;
            }
        }
        ItemKind::ToolResult { action: Some(ToolAction::ChangeTasks(change)), .. } => match change {
            TaskChange::ReplaceAll(tasks) => tasks.iter().for_each(|task| redactor.learn_from_text(&task.subject)),
            TaskChange::Add(task) => redactor.learn_from_text(&task.subject),
            TaskChange::Update { subject, .. } => redactor.learn_from_text(subject.as_deref().unwrap_or_default()),
        },
        ItemKind::UserInput(
            InputKind::Answer { question: label }
            | InputKind::Refusal { call: label }
            | InputKind::ApprovalNote { call: label },
        ) => redactor.learn_from_text(label),
        _ => {}
    }
    redactor.learn_from_text(&text);
}

fn make_path_relative(item: &mut CollectedItem, project_directory: Option<&str>) {
    if let ItemKind::ToolResult { action: Some(ToolAction::WriteFile(path)), .. } = &mut item.kind
        && let Some(relative_path) = project_directory.and_then(|project| Path::new(path).strip_prefix(project).ok())
    {
        *path = relative_path.display().to_string();
    }
}

/// Marks the entries that the client kept verbatim. Those at the end are removed, as no later entry depends on them.
fn mark_preserved(entries: &mut Vec<Entry>, preserved_keys: &HashSet<i64>) {
    if preserved_keys.is_empty() {
        return;
    }
    for entry in entries.iter_mut() {
        entry.is_preserved = entry.item.position.record_key.is_some_and(|key| preserved_keys.contains(&key))
            || (entry.is_prompt() && preserved_keys.contains(&compute_prompt_key(&entry.item.text.decode())));
    }
    while entries.pop_if(|entry| entry.is_preserved).is_some() {}
}

fn is_empty_or_preamble(entry: &Entry) -> bool {
    let text = entry.item.text.as_bytes();
    match entry.item.kind {
        ItemKind::AgentMessage | ItemKind::AgentReport { .. } if text.trim_ascii().is_empty() => true,
        ItemKind::AgentMessage if !entry.item.ends_turn => {
            let is_short = text.len() < MAX_PREAMBLE_BYTES && !text.iter().any(u8::is_ascii_digit);
            is_short && count_bytes_before_last_sentence(&entry.item.text.decode()) < MIN_INFORMATIVE_PREFIX_BYTES
        }
        _ => false,
    }
}

fn count_bytes_before_last_sentence(message: &str) -> usize {
    let message = message.trim();
    message.len() - split_sentences(message).last().map_or(0, |sentence| sentence.len())
}

/// Keeps the first and the last run of each command in each cycle, and only the last if their results are identical.
fn remove_intermediate_runs(entries: &mut Vec<Entry>) {
    let mut runs_by_command: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, entry) in entries.iter().enumerate() {
        if let ItemKind::ToolResult { action: Some(action), outcome, .. } = &entry.item.kind
            && let ToolAction::RunCommand(command) | ToolAction::Other(command) = action
        {
            let is_launch = matches!(outcome, ToolOutcome::RunningInBackground(_));
            runs_by_command
                .entry((entry.cycle_age, is_launch, FxBuildHasher.hash_one(command)))
                .or_default()
                .push(index);
        }
    }
    let mut is_kept = vec![true; entries.len()];
    for runs in runs_by_command.into_values() {
        let [first, ref intermediate @ .., last] = runs[..] else { continue };
        entries[last].run_count = runs.len();
        is_kept[first] = get_status_and_output(&entries[first]) != get_status_and_output(&entries[last]);
        for &index in intermediate {
            is_kept[index] = false;
        }
    }
    retain_by_mask(entries, is_kept);
}

fn get_status_and_output(entry: &Entry) -> (bool, &[u8]) {
    (entry.has_failed(), entry.item.text.as_bytes())
}

/// Marks in each output the lines that a later output repeats. They are removed only after redaction.
fn mark_repeated_output_lines(entries: &mut [Entry]) {
    let mut later_line_hashes = FxHashSet::default();
    let outputs = entries.iter_mut().rev().filter(|entry| entry.class == EntryClass::ToolResult);
    for entry in outputs.take(MAX_COMPARED_OUTPUTS) {
        let line_hashes: Vec<u64> = entry.item.text.decode().lines().map(hash_line).collect();
        entry.repeated_line_hashes =
            line_hashes.iter().copied().filter(|hash| later_line_hashes.contains(hash)).collect();
        later_line_hashes.extend(line_hashes);
    }
}

/// Keeps the last of identical messages, so that a repeated instruction still follows whatever contradicted it.
fn remove_duplicate_messages(entries: &mut Vec<Entry>) {
    // A client may record one input twice in a row.
    entries.dedup_by(|later, earlier| later.class == EntryClass::Input && hash_message(later) == hash_message(earlier));
    let mut last_index_by_identity = HashMap::new();
    let mut is_kept = vec![true; entries.len()];
    let mut previous_hash = 0;
    for (index, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.get_action().is_none()) {
        let hash = hash_message(entry);
        let is_dependent = entry.item.text.as_bytes().len() < MAX_CONTEXT_DEPENDENT_MESSAGE_BYTES;
        let identity = (hash, is_dependent.then_some(previous_hash));
        if let Some(earlier_index) = last_index_by_identity.insert(identity, index) {
            is_kept[earlier_index] = false;
        }
        previous_hash = hash;
    }
    // Keep a duplicate short reply if its prompt is kept, so that the prompt does not appear unanswered.
    for index in 1..entries.len() {
        let is_short_reply = entries[index].class == EntryClass::Reply
            && entries[index].item.text.as_bytes().len() < MAX_CONTEXT_DEPENDENT_MESSAGE_BYTES;
        is_kept[index] |= is_short_reply && is_kept[index - 1] && entries[index - 1].class != EntryClass::Reply;
    }
    retain_by_mask(entries, is_kept);
}

fn hash_message(entry: &Entry) -> u64 {
    let CollectedItem { kind, text, previous_message, .. } = &entry.item;
    let (input_kind, sender) = match kind {
        ItemKind::UserInput(input_kind) => (Some(input_kind), None),
        ItemKind::AgentInstruction { sender } | ItemKind::AgentReport { sender } => (None, Some(sender)),
        _ => (None, None),
    };
    // The agent messages of an old cycle may have been evicted, so a short answer carries its own copy.
    let question = previous_message.as_ref().filter(|_| entry.cycle_age > 0).map(|message| message.as_bytes());
    FxBuildHasher.hash_one((std::mem::discriminant(kind), input_kind, sender, text.as_bytes(), question))
}

fn retain_by_mask(entries: &mut Vec<Entry>, is_kept: Vec<bool>) {
    let mut is_kept = is_kept.into_iter();
    entries.retain(|_| is_kept.next().unwrap_or(true));
}

/// Replaces each sequence of consecutive edits with one entry whose text lists the paths.
fn merge_edits(entries: Vec<Entry>) -> Vec<Entry> {
    let mut merged: Vec<Entry> = Vec::new();
    let mut paths_in_run: Vec<String> = Vec::new();
    let finish_run = |merged: &mut Vec<Entry>, paths: &mut Vec<String>| {
        if let Some(first_edit) = merged.last_mut().filter(|_| !paths.is_empty()) {
            let mut seen = HashSet::new();
            paths.retain(|path| seen.insert(path.clone()));
            first_edit.item.text = std::mem::take(paths).join(", ").into();
        }
    };
    for entry in entries {
        let Some(ToolAction::WriteFile(path)) = entry.get_action() else {
            finish_run(&mut merged, &mut paths_in_run);
            merged.push(entry);
            continue;
        };
        let path = path.clone();
        let has_result = !matches!(entry.item.kind, ItemKind::ToolResult { outcome: ToolOutcome::Unknown, .. });
        if paths_in_run.is_empty() || !has_result || merged.last().is_some_and(|last| last.cycle_age != entry.cycle_age)
        {
            finish_run(&mut merged, &mut paths_in_run);
            merged.push(entry);
        }
        paths_in_run.push(path);
    }
    finish_run(&mut merged, &mut paths_in_run);
    merged
}
