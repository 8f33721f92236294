//! Parses a `tool_use` content block.

use super::content_block::{ContentBlock, read_string_field};
use crate::{
    domain::{
        history::compute_key,
        message_part::{MessagePart, Task, TaskChange, ToolAction},
    },
    util::scanner::{JsonString, Scanner},
};

/// The label of a call to an unknown tool includes at most this much of its input.
const MAX_INPUT_BYTES: usize = 2_000;

pub fn parse_tool_call<'a>(block: &ContentBlock<'a>) -> Option<MessagePart<'a>> {
    let call_id = compute_key(&[block.call_id?.as_bytes()]);
    let tool_name = block.tool_name?;
    let action = parse_known_action(tool_name, block.input).unwrap_or_else(|| {
        let input = String::from_utf8_lossy(&block.input[..block.input.len().min(MAX_INPUT_BYTES)]);
        let label = format!("{} {}", tool_name.decode(), input.trim_matches(['{', '}']));
        ToolAction::Other(label.trim_end().to_owned())
    });
    Some(MessagePart::ToolCall { call_id, action })
}

fn parse_known_action(tool_name: JsonString, input: &[u8]) -> Option<ToolAction> {
    let get_input = |name: &[u8]| read_string_field(&mut Scanner::new(input), name);
    Some(match tool_name.as_bytes() {
        b"Bash" | b"PowerShell" => ToolAction::RunCommand(get_input(b"command")?),
        b"TaskOutput" | b"BashOutput" => {
            ToolAction::FetchJobOutput(get_input(b"task_id").or_else(|| get_input(b"bash_id"))?)
        }
        b"Read" => ToolAction::ReadOrSearch(get_input(b"file_path")?),
        b"Grep" | b"Glob" => ToolAction::ReadOrSearch(get_input(b"pattern")?),
        b"Write" | b"Edit" | b"MultiEdit" => ToolAction::WriteFile(get_input(b"file_path")?),
        b"NotebookEdit" => ToolAction::WriteFile(get_input(b"notebook_path")?),
        b"Task" | b"Agent" => ToolAction::StartSubAgent(get_input(b"description").unwrap_or_default()),
        b"AskUserQuestion" => {
            let questions = read_list(input, b"questions", |element| read_string_field(element, b"question"));
            // An answer names its question by the question's text.
            ToolAction::AskUser(questions.into_iter().flatten().map(|text| (text.clone(), text)).collect())
        }
        b"ExitPlanMode" => ToolAction::ProposePlan(get_input(b"plan").unwrap_or_default()),
        b"TodoWrite" => ToolAction::ChangeTasks(TaskChange::ReplaceAll(read_list(input, b"todos", read_task)?)),
        b"TaskCreate" => {
            let task = Task { id: None, subject: get_input(b"subject")?, status: "pending".into() };
            ToolAction::ChangeTasks(TaskChange::Add(task))
        }
        b"TaskUpdate" => ToolAction::ChangeTasks(TaskChange::Update {
            id: get_input(b"taskId")?,
            subject: get_input(b"subject"),
            status: get_input(b"status"),
        }),
        b"WebFetch" | b"WebSearch" | b"ToolSearch" | b"Skill" | b"EnterPlanMode" | b"TaskList" | b"TaskGet"
        | b"SendMessage" | b"Monitor" | b"LS" | b"ListAgents" => {
            ToolAction::ReadOrSearch(tool_name.decode().into_owned())
        }
        _ => return None,
    })
}

fn read_list<T>(object: &[u8], name: &[u8], read_element: impl Fn(&mut Scanner) -> Option<T>) -> Option<Vec<T>> {
    let mut elements = Vec::new();
    Scanner::new(object)
        .read_field(name, |list| list.read_array(|element| elements.extend(read_element(element))).then_some(()))?;
    Some(elements)
}

fn read_task(object: &mut Scanner) -> Option<Task> {
    let mut task = Task::default();
    let is_object = object.read_object(|name, value| match name {
        b"content" => task.subject = value.read_string().map(JsonString::decode).unwrap_or_default().into_owned(),
        b"status" => task.status = value.read_string().map(JsonString::decode).unwrap_or_default().into_owned(),
        _ => {}
    });
    is_object.then_some(task)
}
