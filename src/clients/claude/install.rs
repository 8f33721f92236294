//! Adds the hooks and the `recall` permission rule to Claude Code's settings, and removes them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{ClaudeCode, hooks::FILE_TOOLS, plugin, settings};
use crate::clients::{
    hook_entries::{self, JsonObject, PAGE_FLAG},
    install::{HookBlocker, Installer, Plugin},
};

/// Enough pages for the restore budget of a 1M-token cycle, plus a handoff of three times the requested size.
const PAGE_COUNT: usize = 15;

/// Pairs of event name and timeout in seconds. `Stop` is omitted, because hook output there forces another request.
const EVENTS: [(&str, u32); 8] = [
    ("SessionStart", 120),
    ("UserPromptSubmit", 10),
    ("PostToolUse", 10),
    ("PostToolUseFailure", 10),
    // Both events are required: the modes `auto` and `dontAsk` never send PermissionRequest, and plan mode overrides
    // the permission decision of a PreToolUse hook.
    ("PreToolUse", 10),
    ("PermissionRequest", 10),
    ("PreCompact", 120),
    ("SessionEnd", 10),
];

impl Installer for ClaudeCode {
    fn get_hooks_path(&self, client_directory: &Path) -> PathBuf {
        settings::get_user_settings_path(client_directory)
    }

    fn add_hooks(&self, settings: &mut JsonObject, hook_command: &[String], recall_command: &str) -> Result<()> {
        for (event, timeout_seconds) in EVENTS {
            if event == "SessionStart" {
                add_page_hooks(settings, event, hook_command, timeout_seconds)?;
                continue;
            }
            let needs_file_tool_matcher = matches!(event, "PreToolUse" | "PermissionRequest");
            let matcher = needs_file_tool_matcher.then(|| FILE_TOOLS.map(|(tool_name, _)| tool_name).join("|"));
            hook_entries::add_hook(settings, event, matcher, build_entry(hook_command, timeout_seconds))?;
        }
        add_recall_rules(settings, recall_command)
    }

    fn remove_hooks(&self, settings: &mut JsonObject) {
        remove_recall_rules(settings);
        hook_entries::remove_managed_entries(settings, false);
    }

    fn get_local_settings_path(&self, project: &Path) -> Option<PathBuf> {
        Some(settings::get_local_settings_path(project))
    }

    fn list_project_settings_paths(&self, project: &Path) -> Vec<PathBuf> {
        settings::list_project_settings_paths(project)
    }

    fn supports_status_line(&self) -> bool {
        true
    }

    fn build_plugin(&self, client_directory: &Path, hook_command: &[String]) -> Option<Plugin> {
        Some(plugin::build_plugin(client_directory, hook_command))
    }

    /// Checks `disableAllHooks` in the highest-precedence file that sets it.
    fn find_hook_blocker(&self, client_directory: &Path, project: Option<&Path>) -> Result<Option<HookBlocker>> {
        let project_paths = project.into_iter().flat_map(settings::list_project_settings_paths);
        for path in project_paths.chain([settings::get_user_settings_path(client_directory)]) {
            let Ok(settings) = hook_entries::read_settings(&path) else { continue };
            if let Some(are_hooks_disabled) = settings.get("disableAllHooks").and_then(Value::as_bool) {
                return Ok(are_hooks_disabled.then(|| HookBlocker {
                    description: format!("{} turns all hooks off", path.display()),
                    fix_instructions: "Remove disableAllHooks.",
                }));
            }
        }
        Ok(None)
    }

    fn get_inactive_hooks_advice(&self) -> Option<&'static str> {
        Some(
            "Restart that session. If that does not help, run /hooks in it: managed settings may allow only managed \
             hooks, and the context-watch hooks require Claude Code 2.1.139 or later.",
        )
    }
}

/// Builds a hook entry with separate `args`, which the client runs without a shell.
fn build_entry(command: &[String], timeout_seconds: u32) -> Value {
    json!({"type": "command", "command": command[0], "args": command[1..], "timeout": timeout_seconds})
}

/// Adds one hook entry to `event` for each page of the restored context.
fn add_page_hooks(settings: &mut JsonObject, event: &str, hook_command: &[String], timeout_seconds: u32) -> Result<()> {
    for page_number in 1..=PAGE_COUNT {
        let matcher = (page_number > 1).then(|| "compact|clear".to_owned());
        let mut command = hook_command.to_vec();
        command.extend([PAGE_FLAG.to_owned(), page_number.to_string(), "--pages".to_owned(), PAGE_COUNT.to_string()]);
        hook_entries::add_hook(settings, event, matcher, build_entry(&command, timeout_seconds))?;
    }
    Ok(())
}

/// Allows `recall_command`, which can search only the calling session.
///
/// A permission rule is used instead of a hook, so that the client does the parsing of the shell command.
fn add_recall_rules(settings: &mut JsonObject, recall_command: &str) -> Result<()> {
    let permissions = settings.entry("permissions").or_insert(json!({})).as_object_mut();
    let allow_rules = permissions.context("`permissions` is not an object")?.entry("allow").or_insert(json!([]));
    let allow_rules = allow_rules.as_array_mut().context("`permissions.allow` is not a list")?;
    let shells = if cfg!(windows) { &["Bash", "PowerShell"][..] } else { &["Bash"] };
    let required_rules: Vec<Value> = shells.iter().map(|shell| format!("{shell}({recall_command} *)").into()).collect();
    allow_rules.retain(|rule| !is_recall_rule(rule) || required_rules.contains(rule));
    for rule in required_rules {
        if !allow_rules.contains(&rule) {
            allow_rules.push(rule);
        }
    }
    Ok(())
}

/// Removes the `recall` permission rules, and the containers that become empty.
fn remove_recall_rules(settings: &mut JsonObject) {
    let Some(permissions) = settings.get_mut("permissions").and_then(Value::as_object_mut) else { return };
    let became_empty = hook_entries::remove_elements(permissions.get_mut("allow"), is_recall_rule);
    if became_empty {
        permissions.shift_remove("allow");
        if permissions.is_empty() {
            settings.shift_remove("permissions");
        }
    }
}

fn is_recall_rule(rule: &Value) -> bool {
    rule.as_str().is_some_and(|rule| rule.ends_with(" recall --here *)"))
}
