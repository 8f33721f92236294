//! The current state of the work: the open request, the goal, open tasks, changed files, directory and branch.

use std::collections::HashSet;

use super::{
    collector::{CollectedItem, WorkLocation},
    entry::{Entry, EntryClass},
    section::{Block, Section},
};
use crate::{
    domain::{
        conversation::ItemKind,
        message_part::{InputKind, Task, TaskChange, ToolAction, ToolOutcome},
    },
    redaction::Redactor,
};

const MAX_QUOTE_COLUMNS: usize = 200;
/// Open tasks and changed files may take these fractions of the budget.
const TASKS_BUDGET_DIVISOR: usize = 6;
const FILES_BUDGET_DIVISOR: usize = 25;
/// The maximum number of tasks, and of paths, that are redacted. No byte budget holds more.
const MAX_LISTED_COUNT: usize = 500;
const CLOSED_STATUSES: [&str; 3] = ["completed", "deleted", "cancelled"];

/// All text fields are redacted.
#[derive(Default)]
pub(super) struct CurrentState {
    last_request_description: Option<String>,
    goal: Option<String>,
    open_tasks: Vec<String>,
    open_task_count: usize,
    /// Latest first.
    changed_files: Vec<String>,
    changed_file_count: usize,
    location: Option<String>,
}

impl CurrentState {
    pub fn new(
        entries: &[Entry],
        task_changes: impl Iterator<Item = CollectedItem>,
        location: Option<WorkLocation>,
        redactor: &Redactor,
    ) -> Self {
        let quote = |text: &str| redactor.redact_label(text, MAX_QUOTE_COLUMNS);
        let mut tasks = replay_task_changes(task_changes);
        tasks.retain(|task| !CLOSED_STATUSES.contains(&task.status.as_str()));
        let format_task = |task: &Task| format!("- {} ({})", quote(&task.subject), quote(&task.status));
        let files = list_changed_files(entries);
        let location = location.map(|WorkLocation { directory, branch }| {
            let branch = branch.map(|branch| quote(&branch.decode())).filter(|branch| !branch.is_empty());
            let branch = branch.map(|branch| format!(", on branch {branch}")).unwrap_or_default();
            format!("Last recorded working directory: {}{branch}", quote(&directory.decode()))
        });
        Self {
            last_request_description: describe_last_request(entries, redactor),
            goal: describe_goal(entries, redactor),
            open_tasks: tasks.iter().take(MAX_LISTED_COUNT).map(format_task).collect(),
            open_task_count: tasks.len(),
            changed_files: files.iter().take(MAX_LISTED_COUNT).map(|path| quote(path)).collect(),
            changed_file_count: files.len(),
            location,
        }
    }

    /// Renders the section, or returns `None` if it is empty.
    /// `budget_bytes` covers the state and the transcript together.
    pub fn render(&self, budget_bytes: usize) -> Option<Section> {
        let mut lines: Vec<String> =
            [&self.last_request_description, &self.goal].into_iter().flatten().cloned().collect();
        if self.open_task_count > 0 {
            let tasks = take_prefix_within_budget(&self.open_tasks, budget_bytes / TASKS_BUDGET_DIVISOR);
            lines.push(format!(
                "Open tasks in the agent's list{}:",
                format_listed_count(tasks.len(), self.open_task_count)
            ));
            lines.extend_from_slice(tasks);
        }
        if self.changed_file_count > 0 {
            let files = take_prefix_within_budget(&self.changed_files, budget_bytes / FILES_BUDGET_DIVISOR);
            let count_suffix = format_listed_count(files.len(), self.changed_file_count);
            lines.push(format!("Files edited in this cycle, latest first{count_suffix}: {}", files.join(", ")));
        }
        lines.extend(self.location.clone());
        let blocks: Vec<Block> = lines.iter().map(|line| Block::from_line(line)).collect();
        (!blocks.is_empty()).then(|| Section { heading: "## Current state".to_owned(), tag: "state", blocks })
    }
}

fn describe_last_request(entries: &[Entry], redactor: &Redactor) -> Option<String> {
    let is_request = |entry: &Entry| match &entry.item.kind {
        ItemKind::UserInput(kind) => {
            matches!(
                kind,
                InputKind::Prompt
                    | InputKind::ChatPrompt(_)
                    | InputKind::ScheduledPrompt
                    | InputKind::Goal
                    | InputKind::AcceptedPlan
            )
        }
        kind => matches!(kind, ItemKind::AgentInstruction { .. }),
    };
    let request_index = entries.iter().rposition(is_request)?;
    let is_goal_cleared = |entry: &Entry| matches!(entry.item.kind, ItemKind::UserInput(InputKind::GoalCleared));
    if matches!(entries[request_index].item.kind, ItemKind::UserInput(InputKind::Goal))
        && entries[request_index..].iter().any(is_goal_cleared)
    {
        return None;
    }
    let request = &entries[request_index].item;
    let time = request.position.time.map(|time| time.format_local(" of %Y-%m-%d %H:%M")).unwrap_or_default();
    let later_entries = &entries[request_index + 1..];
    // A background job or another agent may report after the turn has ended.
    let last_turn_entry = later_entries
        .iter()
        .rfind(|entry| !matches!(entry.item.kind, ItemKind::AgentReport { .. } | ItemKind::GoalReached));
    Some(match last_turn_entry {
        Some(entry) if entry.class == EntryClass::Reply => {
            format!("The agent had ended its turn after the last request{time}. Its last message says what remains.")
        }
        Some(entry) if matches!(entry.item.kind, ItemKind::Interruption) => {
            format!("The user interrupted the agent after the last request{time}.")
        }
        _ => {
            let text = redactor.redact_reply(&request.text.decode(), request.previous_message.as_ref());
            format!(
                "The agent was in mid-turn. The last request{time}: {}",
                redactor.redact_label(&text, MAX_QUOTE_COLUMNS)
            )
        }
    })
}

/// Returns `None` if no goal was set, or if the last one was cleared or reached.
fn describe_goal(entries: &[Entry], redactor: &Redactor) -> Option<String> {
    let mut status = None;
    for entry in entries.iter().rev() {
        let quote = || redactor.redact_label(&entry.item.text.decode(), MAX_QUOTE_COLUMNS);
        match entry.item.kind {
            ItemKind::GoalReached | ItemKind::UserInput(InputKind::GoalCleared) => return None,
            ItemKind::UserInput(InputKind::GoalStatus) => status = status.or_else(|| Some(quote())),
            ItemKind::UserInput(InputKind::Goal) => {
                return Some(match status.filter(|status| status != "active") {
                    Some(status) => format!("Goal, {status}: {}", quote()),
                    None => format!("Active goal: {}", quote()),
                });
            }
            _ => {}
        }
    }
    None
}

fn list_changed_files(entries: &[Entry]) -> Vec<&str> {
    let mut seen = HashSet::new();
    let mut paths = Vec::new();
    for entry in entries.iter().rev().take_while(|entry| entry.cycle_age == 0) {
        if let Some(ToolAction::WriteFile(path)) = entry.get_action()
            && seen.insert(path)
        {
            paths.push(path.as_str());
        }
    }
    paths
}

fn replay_task_changes(changes: impl Iterator<Item = CollectedItem>) -> Vec<Task> {
    let mut tasks: Vec<Task> = Vec::new();
    for item in changes {
        let ItemKind::ToolResult { action: Some(ToolAction::ChangeTasks(change)), outcome, .. } = item.kind else {
            continue;
        };
        match change {
            TaskChange::ReplaceAll(replacement) => tasks = replacement,
            TaskChange::Add(task) => {
                let id = if let ToolOutcome::TaskAdded(id) = outcome { id } else { (tasks.len() + 1).to_string() };
                // An id is used again only after the client has discarded the list that held it.
                if tasks.iter().any(|existing_task| existing_task.id.as_ref() == Some(&id)) {
                    tasks.clear();
                }
                tasks.push(Task { id: Some(id), ..task });
            }
            TaskChange::Update { id, subject, status } => {
                if let Some(task) = tasks.iter_mut().rfind(|task| task.id.as_ref() == Some(&id)) {
                    task.subject = subject.unwrap_or_else(|| task.subject.clone());
                    task.status = status.unwrap_or_else(|| task.status.clone());
                }
            }
        }
    }
    tasks
}

/// Returns the longest prefix of `texts` within `max_bytes`.
fn take_prefix_within_budget(texts: &[String], max_bytes: usize) -> &[String] {
    let mut used_bytes = 0;
    for (index, text) in texts.iter().enumerate() {
        used_bytes += text.len() + 2;
        if used_bytes > max_bytes {
            return &texts[..index];
        }
    }
    texts
}

fn format_listed_count(listed_count: usize, total_count: usize) -> String {
    if listed_count < total_count { format!(" ({listed_count} of {total_count})") } else { String::new() }
}
