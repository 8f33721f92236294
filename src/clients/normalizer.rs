//! Converts a client's records to conversation items, for the restored context, `recall` and the reports.
//!
//! The normalizer pairs tool results with their calls, decides which results are user input, and owns the redactor.

use std::collections::VecDeque;

use super::records::Record;
use crate::{
    domain::{
        conversation::{ConversationItem, ItemKind},
        history::{Key, KeyMap},
        message_part::{InputKind, MessagePart, QueueOperation, ToolAction, ToolOutcome, format_sub_agent_name},
        shell_command::is_context_watch_query,
    },
    redaction::Redactor,
    util::lazy_text::LazyText,
};

/// The maximum length of `background_jobs` and of `input_queue`.
const MAX_PENDING_COUNT: usize = 100;

type ItemVisitor<'v, 'a> = &'v mut dyn FnMut(ConversationItem<'a>, &Redactor);

/// The texts from which a normalizer's redactor learns secrets.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum SecretLearningScope {
    Nothing,
    /// The user's input, and the output of commands and reads that are likely to contain secrets.
    #[default]
    LikelySources,
    /// Every item. This applies the rules to all tool output, which is too slow for a restore.
    AllItems,
}

#[derive(Default)]
pub struct Normalizer {
    pub redactor: Redactor,
    learning_scope: SecretLearningScope,
    /// The agent's last message, until a call or the user's input follows it.
    preceding_agent_message: Option<LazyText<'static>>,
    pending_calls: KeyMap<ToolAction>,
    /// Pairs of job id and command line.
    background_jobs: VecDeque<(String, String)>,
    input_queue: VecDeque<Vec<MessagePart<'static>>>,
    /// The label (such as the command or path) of the tool call that produced the last result.
    last_result_label: String,
    last_call_id: Option<Key>,
}

impl Normalizer {
    pub fn new(learning_scope: SecretLearningScope) -> Self {
        Self { learning_scope, ..Self::default() }
    }

    /// Calls `visit` with each item of `record`. Records must be passed in transcript order.
    pub fn normalize<'a>(&mut self, record: &dyn Record<'a>, visit: ItemVisitor<'_, 'a>) {
        record.for_each_part(&mut |part| self.normalize_part(part, visit));
    }

    pub fn normalize_part<'a>(&mut self, part: MessagePart<'a>, visit: ItemVisitor<'_, 'a>) {
        if matches!(part, MessagePart::UserInput(..) | MessagePart::AgentMessage(_) | MessagePart::Interruption) {
            self.last_call_id = None;
        }
        let (kind, text) = match part {
            MessagePart::UserInput(kind, text) => (ItemKind::UserInput(kind), text),
            MessagePart::ApprovalNote(text) => {
                let call = self.last_result_label.clone();
                (ItemKind::UserInput(InputKind::ApprovalNote { call }), text)
            }
            MessagePart::Interruption => (ItemKind::Interruption, LazyText::default()),
            MessagePart::GoalReached => (ItemKind::GoalReached, LazyText::default()),
            MessagePart::AgentMessage(text) => (ItemKind::AgentMessage, text),
            MessagePart::AgentInstruction { sender, text } => (ItemKind::AgentInstruction { sender }, text),
            MessagePart::AgentReport { sender, text } => (ItemKind::AgentReport { sender }, text),
            MessagePart::Summary(text) => (ItemKind::Summary, text),
            MessagePart::PreservedMessage(key) => (ItemKind::PreservedMessage(key), LazyText::default()),
            MessagePart::Queue(operation) => return self.apply_queue_operation(operation, visit),
            MessagePart::ToolCall { call_id, action } => {
                let command = match &action {
                    ToolAction::RunCommand(command) if !is_context_watch_query(command) => command.clone().into(),
                    _ => LazyText::default(),
                };
                self.pending_calls.insert(call_id, action);
                self.last_call_id = Some(call_id);
                (ItemKind::ToolCall { call_id }, command)
            }
            MessagePart::ToolResult { call_id, text, outcome, output_file } => {
                let action = self.take_pending_action(call_id, &outcome);
                if let Some(action) = &action {
                    action.get_label().clone_into(&mut self.last_result_label);
                    if self.learning_scope != SecretLearningScope::Nothing {
                        self.redactor.learn_from_output(action.get_label(), &text);
                    }
                    let decisions = extract_user_decisions(action, &outcome);
                    if !decisions.is_empty() {
                        for (kind, text) in decisions {
                            self.normalize_part(MessagePart::UserInput(kind, text.into()), visit);
                        }
                        return;
                    }
                }
                match action {
                    Some(ToolAction::RunCommand(command)) if is_context_watch_query(&command) => return,
                    Some(ToolAction::StartSubAgent(task))
                        if outcome == ToolOutcome::Succeeded && output_file.is_none() =>
                    {
                        (ItemKind::AgentReport { sender: format_sub_agent_name(&task) }, text)
                    }
                    action => (ItemKind::ToolResult { call_id, action, outcome, output_file }, text),
                }
            }
        };
        if self.learning_scope != SecretLearningScope::Nothing {
            self.learn_secrets(&kind, &text);
        }
        visit(ConversationItem { kind, text }, &self.redactor);
    }

    fn learn_secrets(&mut self, kind: &ItemKind, text: &LazyText) {
        let previous_message = self.preceding_agent_message.take();
        match kind {
            ItemKind::UserInput(InputKind::Answer { question }) => {
                self.redactor.learn_from_input(&text.decode(), Some(&question.clone().into()));
            }
            ItemKind::UserInput(_) => self.redactor.learn_from_input(&text.decode(), previous_message.as_ref()),
            _ if self.learning_scope == SecretLearningScope::AllItems => self.redactor.learn_from_text(&text.decode()),
            _ => {}
        }
        if matches!(kind, ItemKind::AgentMessage) {
            self.preceding_agent_message = Some(text.clone().into_owned());
        }
    }

    /// Ends a transcript. If its last call has no result, `visit` gets one with an unknown outcome.
    pub fn finish<'a>(&mut self, visit: ItemVisitor<'_, 'a>) {
        if let Some(call_id) = self.last_call_id.take().filter(|call_id| self.pending_calls.contains_key(call_id)) {
            self.normalize_part(MessagePart::from_tool_result(call_id, String::new(), ToolOutcome::Unknown), visit);
        }
    }

    /// Returns the action of the call `call_id`. A fetch of a background job's output returns the job's command.
    fn take_pending_action(&mut self, call_id: Key, outcome: &ToolOutcome) -> Option<ToolAction> {
        let action = self.pending_calls.remove(&call_id)?;
        match (&action, outcome) {
            (ToolAction::RunCommand(command), ToolOutcome::RunningInBackground(job_id)) => {
                push_bounded(&mut self.background_jobs, (job_id.clone(), command.clone()));
            }
            (ToolAction::FetchJobOutput(job_id), _) => {
                if let Some((_, command)) = self.background_jobs.iter().rfind(|(id, _)| id == job_id) {
                    return Some(ToolAction::RunCommand(command.clone()));
                }
            }
            _ => {}
        }
        Some(action)
    }

    fn apply_queue_operation<'a>(&mut self, operation: QueueOperation, visit: ItemVisitor<'_, 'a>) {
        match operation {
            QueueOperation::Enqueue(parts) => push_bounded(&mut self.input_queue, parts),
            QueueOperation::Dequeue => _ = self.input_queue.pop_front(),
            QueueOperation::Clear => self.input_queue.clear(),
            QueueOperation::DequeueAndEmit => {
                for part in self.input_queue.pop_front().unwrap_or_default() {
                    self.normalize_part(part, visit);
                }
            }
        }
    }
}

fn push_bounded<T>(queue: &mut VecDeque<T>, element: T) {
    if queue.len() == MAX_PENDING_COUNT {
        queue.pop_front();
    }
    queue.push_back(element);
}

/// Returns the user's input that a tool result carries. Only the client's own tools can carry any.
fn extract_user_decisions(action: &ToolAction, outcome: &ToolOutcome) -> Vec<(InputKind, String)> {
    match (action, outcome) {
        (ToolAction::AskUser(questions), ToolOutcome::Answered(answers)) => {
            let pair_with_question = |(question_id, answer): &(String, String)| {
                let (_, question) = questions.iter().find(|(id, _)| id == question_id)?;
                Some((InputKind::Answer { question: question.clone() }, answer.clone()))
            };
            answers.iter().filter_map(pair_with_question).collect()
        }
        (ToolAction::ProposePlan(proposed_plan), ToolOutcome::Answered(answers)) => {
            let plan = answers.first().map_or(proposed_plan, |(_, accepted_plan)| accepted_plan);
            vec![(InputKind::AcceptedPlan, plan.clone())]
        }
        (ToolAction::Other(_), ToolOutcome::Refused { is_verified: false, .. }) => Vec::new(),
        // Without a reason, the refusal of a read-only call is only an interruption, not user input.
        (
            ToolAction::ReadOrSearch(_) | ToolAction::StartSubAgent(_) | ToolAction::AskUser(_),
            ToolOutcome::Refused { reason, .. },
        ) if reason.is_empty() => Vec::new(),
        (_, ToolOutcome::Refused { reason, .. }) => {
            vec![(InputKind::Refusal { call: action.get_label().to_owned() }, reason.clone())]
        }
        _ => Vec::new(),
    }
}
