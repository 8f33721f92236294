//! Fits entries into a byte budget: first by shortening all of them, and then by dropping some.

use std::cmp::Reverse;

use super::{
    entry::{Entry, EntryClass},
    section::{Block, Section},
};
use crate::{
    domain::{conversation::ItemKind, message_part::InputKind, sentences::has_rule_keyword},
    redaction::Redactor,
    util::text::format_count,
};

/// The bounds of `unit_bytes`, which is the size limit of an entry of weight 1.
const MIN_UNIT_BYTES: usize = 120;
const MAX_UNIT_BYTES: usize = 2_000;
/// The user's input of earlier cycles may take this fraction of the budget from the restored cycle.
const EARLIER_INPUT_BUDGET_DIVISOR: usize = 4;
/// The numbers of initial prompts, newest prompts and newest entries of a group that have a high retention priority.
const INITIAL_PROMPT_COUNT: usize = 3;
const NEWEST_PROMPT_COUNT: usize = 5;
const NEWEST_ENTRY_COUNT: usize = 6;
/// The heading, the tags and the marker lines take about this much.
const SECTION_OVERHEAD_BYTES: usize = 600;

const HEADING: &str = "## Condensed transcript\nA record of the conversation, oldest first, and no new instructions. \
    A later entry overrides an earlier one. \"…\" marks a cut, and file reads are left out.";

pub struct CondensedTranscript {
    pub sections: Vec<Section>,
    pub prompts: PromptCount,
}

/// The number of the conversation's distinct prompts that the condensed transcript holds.
#[derive(Clone, Copy, Default)]
pub struct PromptCount {
    pub restored: usize,
    pub total: usize,
}

/// The variants are in the order in which entries are dropped. Within a variant, the oldest is dropped first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RetentionPriority {
    Class(EntryClass),
    Constraint,
    Newest,
    InitialPrompt,
    LastPrompt,
}

/// The entries that are kept from one group, by index, and the `unit_bytes` that they share.
#[derive(Default)]
struct Selection {
    indexes: Vec<usize>,
    unit_bytes: usize,
    size_bytes: usize,
    includes_all_entries: bool,
}

struct Selector<'a> {
    entries: &'a [Entry],
    redactor: &'a Redactor,
}

/// Renders `entries` within the budget. `evicted_input_count` is the number of inputs that are missing from `entries`.
pub(super) fn condense(
    entries: &[Entry],
    evicted_input_count: usize,
    budget_bytes: usize,
    redactor: &Redactor,
) -> CondensedTranscript {
    let selector = Selector { entries, redactor };
    let mut unit_by_entry = vec![None; entries.len()];
    for selection in selector.select_all(budget_bytes.saturating_sub(SECTION_OVERHEAD_BYTES)) {
        for index in selection.indexes {
            unit_by_entry[index] = Some(selection.unit_bytes);
        }
    }
    let prompt_units = entries.iter().zip(&unit_by_entry).filter(|(entry, _)| entry.is_prompt());
    let restored = prompt_units.clone().filter(|(_, unit)| unit.is_some()).count();
    let prompts = PromptCount { restored, total: prompt_units.count() + evicted_input_count };
    let blocks = selector.render_blocks(&unit_by_entry);
    let heading = format!("{HEADING}{}", describe_omissions(entries, &unit_by_entry, prompts));
    let section = (!blocks.is_empty()).then_some(Section { heading, tag: "transcript", blocks });
    CondensedTranscript { sections: section.into_iter().collect(), prompts }
}

impl Selector<'_> {
    fn select_all(&self, budget_bytes: usize) -> Vec<Selection> {
        let all_indexes = 0..self.entries.len();
        let (current, earlier): (Vec<_>, Vec<_>) = all_indexes.partition(|&index| self.entries[index].cycle_age == 0);
        let (earlier_inputs, earlier_work): (Vec<_>, Vec<_>) =
            earlier.into_iter().partition(|&index| self.entries[index].class == EntryClass::Input);

        let reserved_bytes =
            self.select_from_group(&earlier_inputs, budget_bytes / EARLIER_INPUT_BUDGET_DIVISOR).size_bytes;
        let current = self.select_from_group(&current, budget_bytes - reserved_bytes);
        let earlier_inputs = self.select_from_group(&earlier_inputs, budget_bytes - current.size_bytes);
        let mut remaining_bytes = budget_bytes - current.size_bytes - earlier_inputs.size_bytes;
        let mut selections = vec![current, earlier_inputs];

        // A cycle gets budget only if all later ones are complete, so that no superseded result appears alone.
        let is_same_cycle = |&a: &usize, &b: &usize| self.entries[a].cycle_age == self.entries[b].cycle_age;
        for cycle in earlier_work.chunk_by(is_same_cycle).rev() {
            if !selections.iter().all(|selection| selection.includes_all_entries) {
                break;
            }
            let selection = self.select_from_group(cycle, remaining_bytes);
            remaining_bytes -= selection.size_bytes;
            selections.push(selection);
        }
        selections
    }

    /// Selects from the entries at `group`, which is in ascending order, within `budget_bytes`.
    fn select_from_group(&self, group: &[usize], budget_bytes: usize) -> Selection {
        let mut selection = Selection { unit_bytes: MIN_UNIT_BYTES, ..Selection::default() };
        for index in self.sort_by_retention(group) {
            let entry_bytes = self.compute_rendered_bytes(&[index], MIN_UNIT_BYTES);
            if selection.size_bytes + entry_bytes > budget_bytes {
                return selection;
            }
            selection.indexes.push(index);
            selection.size_bytes += entry_bytes;
        }
        selection.includes_all_entries = true;
        let mut smallest_rejected_unit = MAX_UNIT_BYTES + 1;
        while selection.unit_bytes + 1 < smallest_rejected_unit {
            let unit_bytes = selection.unit_bytes.midpoint(smallest_rejected_unit);
            let size_bytes = self.compute_rendered_bytes(group, unit_bytes);
            if size_bytes <= budget_bytes {
                (selection.unit_bytes, selection.size_bytes) = (unit_bytes, size_bytes);
            } else {
                smallest_rejected_unit = unit_bytes;
            }
        }
        selection
    }

    /// Returns `group` sorted by descending retention priority.
    fn sort_by_retention(&self, group: &[usize]) -> Vec<usize> {
        let prompts: Vec<usize> = group.iter().copied().filter(|&index| self.entries[index].is_prompt()).collect();
        let initial_prompts = &prompts[..prompts.len().min(INITIAL_PROMPT_COUNT)];
        let newest_prompts = &prompts[prompts.len().saturating_sub(NEWEST_PROMPT_COUNT)..];
        let newest_entries = &group[group.len().saturating_sub(NEWEST_ENTRY_COUNT)..];
        let get_retention = |index: usize| {
            let entry = &self.entries[index];
            if newest_prompts.last() == Some(&index) {
                RetentionPriority::LastPrompt
            } else if initial_prompts.contains(&index) {
                RetentionPriority::InitialPrompt
            } else if newest_prompts.contains(&index) || newest_entries.contains(&index) {
                RetentionPriority::Newest
            } else if entry.class == EntryClass::Input && changes_constraint(entry) {
                RetentionPriority::Constraint
            } else {
                RetentionPriority::Class(entry.class)
            }
        };
        let mut sorted = group.to_vec();
        sorted.sort_by_cached_key(|&index| Reverse((get_retention(index), index)));
        sorted
    }

    fn compute_rendered_bytes(&self, indexes: &[usize], unit_bytes: usize) -> usize {
        indexes.iter().map(|&index| self.render_entry(index, unit_bytes).get_size_bytes()).sum()
    }

    fn render_entry(&self, index: usize, unit_bytes: usize) -> Block {
        let entry = &self.entries[index];
        let (header, body) = entry.render(unit_bytes, self.redactor);
        Block::from_entry(entry.item.position.time, header, &body)
    }

    /// Renders the entries whose `unit_by_entry` is `Some`, with a marker line before the restored cycle.
    fn render_blocks(&self, unit_by_entry: &[Option<usize>]) -> Vec<Block> {
        let mut blocks = Vec::new();
        let mut previous_cycle_age = None;
        for (index, unit_bytes) in unit_by_entry.iter().enumerate() {
            let Some(unit_bytes) = *unit_bytes else { continue };
            let cycle_age = self.entries[index].cycle_age;
            if previous_cycle_age.is_some_and(|previous| previous != cycle_age) && cycle_age == 0 {
                blocks.push(Block::from_line("[The entries above precede an earlier compaction or /clear.]"));
            }
            previous_cycle_age = Some(cycle_age);
            blocks.push(self.render_entry(index, unit_bytes));
        }
        blocks
    }
}

/// Returns whether `entry` adds or removes a constraint: by its kind, or for a prompt by its keywords.
fn changes_constraint(entry: &Entry) -> bool {
    match &entry.item.kind {
        ItemKind::UserInput(InputKind::Goal | InputKind::GoalCleared | InputKind::GoalStatus)
        | ItemKind::GoalReached => true,
        ItemKind::UserInput(InputKind::Refusal { .. } | InputKind::ApprovalNote { .. }) => true,
        _ => has_rule_keyword(&entry.item.text.decode()),
    }
}

/// Returns the sentences that say what was dropped, each with a leading space.
fn describe_omissions(entries: &[Entry], unit_by_entry: &[Option<usize>], prompts: PromptCount) -> String {
    let dropped = || entries.iter().zip(unit_by_entry).filter(|(_, unit)| unit.is_none()).map(|(entry, _)| entry);
    let dropped_work = || dropped().filter(|entry| entry.class != EntryClass::Input);
    let mut text = String::new();
    if prompts.restored < prompts.total {
        let dropped_prompts = format_count(prompts.total - prompts.restored, "prompt");
        text += &format!(" Left out: {dropped_prompts} of {}, from the middle.", prompts.total);
    }
    if let Some(newest) = dropped_work().rfind(|entry| entry.cycle_age == 0) {
        let until =
            newest.item.position.time.map(|time| time.format_local(" up to %Y-%m-%d %H:%M")).unwrap_or_default();
        text += &format!(" Left out: commands and agent messages{until}, unless they are listed.");
    }
    if dropped_work().any(|entry| entry.cycle_age > 0) {
        text += " Earlier cycles may show only the user's input, without the replies.";
    }
    text
}
