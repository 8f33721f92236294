//! Parses the payload of a `function_call` or `custom_tool_call` record.

use serde_json::{Deserializer, Value};

use super::record::Payload;
use crate::{
    domain::message_part::{Task, TaskChange, ToolAction},
    util::scanner::{JsonString, equals_keyword},
};

pub fn parse_action(call: &Payload) -> Option<ToolAction> {
    let tool_name = call.tool_name?.decode();
    let input = call.tool_input?.decode();
    let parse_arguments = || serde_json::from_str::<Value>(&input).unwrap_or_default();
    Some(match &*tool_name {
        "exec_command" | "shell" | "shell_command" => {
            ToolAction::RunCommand(get_shell_command(&parse_arguments())?.to_owned())
        }
        "exec" => extract_script_commands(&input)
            .map_or_else(|| ToolAction::ReadOrSearch("a script".into()), ToolAction::RunCommand),
        "write_stdin" => ToolAction::FetchJobOutput(parse_arguments()["session_id"].to_string()),
        "wait" => ToolAction::FetchJobOutput(parse_arguments()["cell_id"].as_str().unwrap_or_default().to_owned()),
        "request_user_input" => {
            ToolAction::AskUser(parse_arguments()["questions"].as_array()?.iter().filter_map(parse_question).collect())
        }
        "update_plan" => {
            let tasks = parse_arguments()["plan"].as_array()?.iter().map(parse_task).collect();
            ToolAction::ChangeTasks(TaskChange::ReplaceAll(tasks))
        }
        _ if tool_name.contains("agent") && !tool_name.starts_with("mcp__") => {
            ToolAction::StartSubAgent(tool_name.into())
        }
        "apply_patch" | "view_image" | "read_file" | "list_dir" | "grep_files" => {
            ToolAction::ReadOrSearch(tool_name.into())
        }
        _ if tool_name.ends_with("_goal") => ToolAction::ReadOrSearch(tool_name.into()),
        _ => ToolAction::Other(format!("{tool_name} {}", input.trim_matches(['{', '}']))),
    })
}

/// Returns whether `call` marks the goal as complete, directly or from a script.
pub fn is_goal_completion(call: &Payload) -> bool {
    let input = call.tool_input.map(JsonString::decode).unwrap_or_default();
    let arguments_onward = if equals_keyword(call.tool_name, "update_goal") {
        Some(&*input)
    } else {
        input.split_once("goals__update_goal(").map(|(_, rest)| rest)
    };
    let arguments = arguments_onward.and_then(|text| text.split(')').next());
    arguments.is_some_and(|arguments| arguments.contains("complete"))
}

fn get_shell_command(arguments: &Value) -> Option<&str> {
    let command = arguments.get("cmd").or(arguments.get("command"))?;
    // An array has the form `[shell, flag, command]`.
    command.as_array().and_then(|elements| elements.last()).unwrap_or(command).as_str()
}

/// Returns the id and the text of `question`.
fn parse_question(question: &Value) -> Option<(String, String)> {
    Some((question["id"].as_str()?.to_owned(), question["question"].as_str()?.to_owned()))
}

fn parse_task(plan_step: &Value) -> Task {
    let get_string = |key: &str| plan_step[key].as_str().unwrap_or_default().to_owned();
    Task { id: None, subject: get_string("step"), status: get_string("status") }
}

/// Returns the shell commands in `script`, joined with `; `.
///
/// Newer models run every command from a script, as in `tools.exec_command({cmd: "ls"})`.
fn extract_script_commands(script: &str) -> Option<String> {
    let commands: Vec<_> = script.split("cmd").skip(1).filter_map(parse_property_value).collect();
    (!commands.is_empty()).then(|| commands.join("; "))
}

/// Parses the JavaScript string literal in `after_key`, the source text that follows a property name.
fn parse_property_value(after_key: &str) -> Option<String> {
    let literal = after_key.trim_start_matches('"').strip_prefix(':')?.trim_start();
    match literal.chars().next()? {
        quote @ ('\'' | '`') => literal[1..].split(quote).next().map(str::to_owned),
        _ => Deserializer::from_str(literal).into_iter::<String>().next()?.ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extracts_script_commands_in_every_quoting_style() {
        let script = r#"run({cmd: "echo \"a\""}); run({"cmd": 'ls'}); run({cmd:`pwd`})"#;

        assert_eq!(extract_script_commands(script).as_deref(), Some(r#"echo "a"; ls; pwd"#));
    }
}
