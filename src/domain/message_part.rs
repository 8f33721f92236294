//! The content of one transcript record, as a client adapter reports it. Tool results are not yet paired with calls.

use super::history::{Key, compute_key};
use crate::util::lazy_text::LazyText;

pub enum MessagePart<'a> {
    /// Text that the user wrote, without the client's wrappers.
    UserInput(InputKind, LazyText<'a>),
    /// Text that the user typed at the permission prompt of the preceding tool result.
    ApprovalNote(LazyText<'a>),
    /// The user interrupted the agent.
    Interruption,
    /// The client or the agent marked the active goal as reached.
    GoalReached,
    AgentMessage(LazyText<'a>),
    /// An instruction from another agent or from a scheduler.
    AgentInstruction {
        sender: String,
        text: LazyText<'a>,
    },
    /// Any other message from another agent.
    AgentReport {
        sender: String,
        text: LazyText<'a>,
    },
    /// The text with which a compaction replaced the conversation.
    Summary(LazyText<'a>),
    ToolCall {
        call_id: Key,
        action: ToolAction,
    },
    ToolResult {
        call_id: Key,
        text: LazyText<'a>,
        outcome: ToolOutcome,
        /// The file with the full output, if `text` is only a preview. Untrusted: any tool can print a path.
        output_file: Option<String>,
    },
    /// A change to the client's queue of input that arrived during a turn.
    Queue(QueueOperation),
    /// A compaction preserved a message verbatim. The key is the hash of its record id, or else of its prompt text.
    PreservedMessage(Key),
}

pub enum QueueOperation {
    /// Appends an element, with the content that it would have as a record of its own.
    Enqueue(Vec<MessagePart<'static>>),
    /// Removes the first element. Another record contains its content.
    Dequeue,
    /// Removes the first element, which the agent receives as input. No other record contains its content.
    DequeueAndEmit,
    Clear,
}

impl<'a> MessagePart<'a> {
    pub fn from_user_input(kind: InputKind, text: &str) -> Self {
        Self::UserInput(kind, text.trim().to_owned().into())
    }

    pub fn from_tool_result(call_id: Key, text: String, outcome: ToolOutcome) -> Self {
        Self::ToolResult { call_id, text: text.into(), outcome, output_file: None }
    }

    pub fn from_sub_agent_report(task_description: &str, text: &str) -> Self {
        Self::AgentReport { sender: format_sub_agent_name(task_description), text: text.to_owned().into() }
    }
}

pub fn format_sub_agent_name(task_description: &str) -> String {
    if task_description.is_empty() { "sub-agent".to_owned() } else { format!("sub-agent: {task_description}") }
}

/// Computes the key of a prompt from its `text`, for a client whose records have no ids.
pub fn compute_prompt_key(text: &str) -> Key {
    compute_key(&[text.trim().as_bytes()])
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum InputKind {
    Prompt,
    /// A prompt that arrived through the named chat service.
    ChatPrompt(String),
    /// The prompt of a task that the user scheduled.
    ScheduledPrompt,
    /// Sets the goal that the agent pursues over many turns.
    Goal,
    GoalCleared,
    /// The text is the new status of the goal, such as `paused`.
    GoalStatus,
    /// The text is a plan that the agent wrote and the user accepted. It is empty if the plan was the previous message.
    AcceptedPlan,
    /// The text is the user's answer to the agent's `question`.
    Answer {
        question: String,
    },
    /// The text is a note that the user typed when approving a tool call.
    ApprovalNote {
        /// The command, path or tool name of the approved call.
        call: String,
    },
    /// The user refused a tool call. The text is the user's reason, and may be empty.
    Refusal {
        /// The command, path or tool name of the refused call.
        call: String,
    },
}

#[derive(Clone, Debug)]
pub enum ToolAction {
    /// Runs a shell command.
    RunCommand(String),
    /// Fetches the output of the background job with this id.
    FetchJobOutput(String),
    /// Reads or searches, with no side effect. Holds the path, the search pattern or the tool name.
    ReadOrSearch(String),
    /// Writes the file at this path.
    WriteFile(String),
    /// Starts a sub-agent with this task description. The result is the sub-agent's report.
    StartSubAgent(String),
    /// Asks the user questions, given as pairs of id and text.
    AskUser(Vec<(String, String)>),
    /// Proposes this plan to the user.
    ProposePlan(String),
    ChangeTasks(TaskChange),
    /// Calls any other tool, given as its name and input.
    Other(String),
}

#[derive(Clone, Debug)]
pub enum TaskChange {
    ReplaceAll(Vec<Task>),
    Add(Task),
    Update { id: String, subject: Option<String>, status: Option<String> },
}

#[derive(Clone, Debug, Default)]
pub struct Task {
    pub id: Option<String>,
    pub subject: String,
    pub status: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ToolOutcome {
    Succeeded,
    Failed,
    /// The job continues in the background under this id.
    RunningInBackground(String),
    /// The client assigned this id to the new task.
    TaskAdded(String),
    /// Pairs of question id and answer. For an accepted plan, the one answer is its final text, if the result has it.
    Answered(Vec<(String, String)>),
    /// The user refused the call.
    /// `is_verified` is false if the only evidence is the result text, which any tool can print.
    Refused {
        reason: String,
        is_verified: bool,
    },
    /// The client did not run the call.
    Blocked,
    /// The transcript ends before the result.
    Unknown,
}

impl ToolAction {
    /// Returns the approximate heap size of the action's text, in bytes.
    pub fn estimate_heap_bytes(&self) -> usize {
        match self {
            Self::ChangeTasks(TaskChange::ReplaceAll(tasks)) => {
                tasks.iter().map(|task| size_of::<Task>() + task.subject.len()).sum()
            }
            _ => self.get_label().len(),
        }
    }

    /// Returns the command, path or tool that the action refers to.
    pub fn get_label(&self) -> &str {
        match self {
            Self::RunCommand(text)
            | Self::ReadOrSearch(text)
            | Self::WriteFile(text)
            | Self::StartSubAgent(text)
            | Self::Other(text) => text,
            Self::FetchJobOutput(_) => "background job",
            Self::AskUser(_) => "the agent's questions",
            Self::ProposePlan(_) => "the agent's plan",
            Self::ChangeTasks(_) => "the task list",
        }
    }
}
