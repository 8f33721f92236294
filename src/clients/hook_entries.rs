//! Finds, adds and removes the context-watch hooks and status line in a client's JSON settings.
//!
//! All supported clients use one structure: `hooks.EVENT` is a list of groups, each with a `hooks` list of entries.

use std::{iter, path::Path};

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value, json};

use crate::util::files;

pub type JsonObject = Map<String, Value>;

/// The flag of the `hook` subcommand that selects a page of the restored context.
pub const PAGE_FLAG: &str = "--page";

const STATUS_LINE_KEY: &str = "statusLine";

/// Reads the settings file at `path`. A missing or empty file yields an empty object.
pub fn read_settings(path: &Path) -> Result<JsonObject> {
    let text = files::read_text(path)?.unwrap_or_default();
    parse_settings(&text).with_context(|| format!("cannot parse {}", path.display()))
}

pub fn parse_settings(text: &str) -> Result<JsonObject> {
    if text.trim().is_empty() {
        return Ok(JsonObject::new());
    }
    match serde_json::from_str(text)? {
        Value::Object(settings) => Ok(settings),
        _ => bail!("it is not a JSON object"),
    }
}

/// Returns the command line of `entry`, without its page flags, if it runs only the context-watch `subcommand`.
fn parse_managed_command(entry: &Value, subcommand: &str) -> Option<Vec<String>> {
    let command = entry["command"].as_str()?;
    let command_line: Vec<String> = match entry["args"].as_array() {
        Some(arguments) => {
            let arguments = arguments.iter().filter_map(Value::as_str);
            iter::once(command).chain(arguments).map(str::to_owned).collect()
        }
        None => shlex::split(command)?,
    };
    let command_line = command_line.split(|argument| argument == PAGE_FLAG).next()?;
    let [executable, flags @ .., last_argument] = command_line else { return None };

    let has_product_name = Path::new(executable).file_stem()?.to_str()?.starts_with("context-watch");
    let directory_flag = format!("--{}", super::get_default().directory_flag);
    let expected_flags = ["--config", "--data-dir", &directory_flag];
    // Each flag is followed by its value.
    let has_expected_flags = flags.iter().step_by(2).take(expected_flags.len()).eq(expected_flags);
    let runs_context_watch = has_expected_flags || (has_product_name && flags.is_empty());
    (runs_context_watch && last_argument == subcommand).then(|| command_line.to_vec())
}

/// Returns whether `entry` runs the context-watch hook.
pub(super) fn is_managed_hook(entry: &Value) -> bool {
    parse_managed_command(entry, "hook").is_some()
}

/// Returns the executable and arguments of the first context-watch hook in `settings`.
pub fn find_installed_command(settings: &JsonObject) -> Option<Vec<String>> {
    let events = settings.get("hooks")?.as_object()?;
    let groups = events.values().filter_map(Value::as_array).flatten();
    let mut entries = groups.filter_map(|group| group["hooks"].as_array()).flatten();
    entries.find_map(|entry| parse_managed_command(entry, "hook"))
}

fn get_page_number(entry: &Value) -> &str {
    let arguments = entry["args"].as_array().into_iter().flatten().filter_map(Value::as_str);
    arguments.skip_while(|argument| *argument != PAGE_FLAG).nth(1).unwrap_or("1")
}

/// Adds `new_entry` to the hooks of `event`, in a new group with `matcher`.
///
/// If a context-watch entry for the same page exists, only its command and arguments are updated.
pub fn add_hook(settings: &mut JsonObject, event: &str, matcher: Option<String>, new_entry: Value) -> Result<()> {
    let events = settings.entry("hooks").or_insert(json!({})).as_object_mut().context("`hooks` is not an object")?;
    let groups = events.entry(event).or_insert(json!([])).as_array_mut();
    let groups = groups.with_context(|| format!("`hooks.{event}` is not a list"))?;

    let page_number = get_page_number(&new_entry);
    let mut entries = groups.iter_mut().filter_map(|group| group.get_mut("hooks")?.as_array_mut()).flatten();
    let existing_entry = entries.find(|entry| is_managed_hook(entry) && get_page_number(entry) == page_number);
    match (existing_entry, matcher) {
        (Some(existing_entry), _) => {
            for key in ["command", "args"] {
                if !new_entry[key].is_null() {
                    existing_entry[key] = new_entry[key].clone();
                }
            }
        }
        (None, Some(matcher)) => groups.push(json!({"matcher": matcher, "hooks": [new_entry]})),
        (None, None) => groups.push(json!({"hooks": [new_entry]})),
    }
    Ok(())
}

/// Removes the context-watch hooks and status line from `settings`, and the containers that become empty.
///
/// With `preserve_indices`, an emptied group stays unless it is the last, so that later groups keep their indices.
pub fn remove_managed_entries(settings: &mut JsonObject, preserve_indices: bool) {
    if has_managed_status_line(settings) {
        settings.shift_remove(STATUS_LINE_KEY);
    }
    let Some(events) = settings.get_mut("hooks").and_then(Value::as_object_mut) else { return };
    if events.is_empty() {
        return;
    }
    events.retain(|_, groups| {
        let became_empty = remove_from_groups(groups, preserve_indices);
        !became_empty
    });
    if events.is_empty() {
        settings.shift_remove("hooks");
    }
}

/// Removes the context-watch hooks from the `groups` of one event. Returns whether that emptied the list.
fn remove_from_groups(groups: &mut Value, preserve_indices: bool) -> bool {
    let Some(groups) = groups.as_array_mut().filter(|groups| !groups.is_empty()) else { return false };
    let last_index = groups.len() - 1;
    for (index, mut group) in std::mem::take(groups).into_iter().enumerate() {
        let became_empty = remove_elements(group.get_mut("hooks"), is_managed_hook);
        let is_placeholder = preserve_indices && index < last_index;
        if !became_empty || is_placeholder {
            groups.push(group);
        }
    }
    groups.is_empty()
}

/// Removes the elements that satisfy `should_remove` from the JSON array `list`. Returns whether that emptied it.
pub(super) fn remove_elements(list: Option<&mut Value>, should_remove: impl Fn(&Value) -> bool) -> bool {
    let Some(list) = list.and_then(Value::as_array_mut).filter(|list| !list.is_empty()) else { return false };
    list.retain(|element| !should_remove(element));
    list.is_empty()
}

pub fn has_managed_status_line(settings: &JsonObject) -> bool {
    settings.get(STATUS_LINE_KEY).is_some_and(|entry| parse_managed_command(entry, "statusline").is_some())
}

pub fn has_third_party_status_line(settings: &JsonObject) -> bool {
    settings.get(STATUS_LINE_KEY).is_some_and(|entry| !entry.is_null()) && !has_managed_status_line(settings)
}

pub fn add_status_line(settings: &mut JsonObject, command: &str) {
    let entry = settings.entry(STATUS_LINE_KEY).or_insert(Value::Null);
    entry["type"] = "command".into();
    entry["command"] = command.into();
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the settings that remain after removal from one event with a group for each of `commands`.
    fn remove_from_commands(commands: &[&str], preserve_indices: bool) -> Value {
        let mut settings = JsonObject::new();
        let groups: Vec<_> = commands.iter().map(|command| json!({"hooks": [{"command": command}]})).collect();
        settings.insert("hooks".into(), json!({"Stop": groups}));
        remove_managed_entries(&mut settings, preserve_indices);
        settings.into()
    }

    #[test]
    fn removes_containers_that_become_empty() {
        assert_eq!(remove_from_commands(&["context-watch hook"], true), json!({}));
    }

    #[test]
    fn preserves_indices_of_later_groups_on_request() {
        let commands = ["context-watch hook", "linter hook"];
        let linter_group = json!({"hooks": [{"command": "linter hook"}]});

        assert_eq!(remove_from_commands(&commands, false)["hooks"]["Stop"], json!([linter_group]));
        assert_eq!(remove_from_commands(&commands, true)["hooks"]["Stop"], json!([{"hooks": []}, linter_group]));
    }
}
