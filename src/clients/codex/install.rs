//! Adds the hooks to Codex's `hooks.json`, removes them, and checks their approval. Only the user may approve them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::{Codex, record::BYTES_PER_TOKEN, settings};
use crate::{
    clients::{
        hook_entries::{self, JsonObject, is_managed_hook},
        install::{HookBlocker, Installer},
    },
    util::{files, shell},
};

const APPROVAL_INSTRUCTIONS: &str =
    "Start Codex, type /hooks, and trust the hooks of context-watch. Until then Codex skips them silently.";
/// Enough for the restore budget of a 1M-token cycle, plus a handoff of three times the requested size.
const MAX_OUTPUT_TOKENS: usize = 37_500;
/// The assumed `additionalContextLimit` if the user's `hooks.json` has no context-watch entry.
const FALLBACK_OUTPUT_TOKENS: usize = 20_000;
/// The client's default limit for hook output.
const MIN_OUTPUT_TOKENS: usize = 2_500;

struct EventSpec {
    /// The event's name in `hooks.json`.
    name: &'static str,
    /// The event's name in the approval state in `config.toml`.
    config_name: &'static str,
    timeout_seconds: u32,
    /// True if the hook's output reaches the model.
    adds_context: bool,
}

const EVENTS: [EventSpec; 5] = [
    EventSpec { name: "SessionStart", config_name: "session_start", timeout_seconds: 60, adds_context: true },
    EventSpec { name: "UserPromptSubmit", config_name: "user_prompt_submit", timeout_seconds: 10, adds_context: true },
    EventSpec { name: "PostToolUse", config_name: "post_tool_use", timeout_seconds: 10, adds_context: true },
    EventSpec { name: "PreCompact", config_name: "pre_compact", timeout_seconds: 120, adds_context: false },
    EventSpec { name: "SessionEnd", config_name: "session_end", timeout_seconds: 3, adds_context: false },
];

/// Returns the number of bytes that the installed hook for `event` may print.
///
/// Installation never changes the limit of an existing entry, because that would invalidate the user's approval.
pub fn read_output_limit(client_directory: Option<&Path>, event: &str) -> usize {
    let read_token_limit = || {
        let hook_settings = hook_entries::read_settings(&Codex.get_hooks_path(client_directory?)).ok()?;
        let groups = hook_settings.get("hooks")?[event].as_array()?;
        let mut entries = groups.iter().filter_map(|group| group["hooks"].as_array()).flatten();
        let limit = entries.find(|entry| is_managed_hook(entry))?["additionalContextLimit"].as_u64()?;
        Some(usize::try_from(limit).ok()?.clamp(MIN_OUTPUT_TOKENS, MAX_OUTPUT_TOKENS))
    };
    read_token_limit().unwrap_or(FALLBACK_OUTPUT_TOKENS) * BYTES_PER_TOKEN
}

impl Installer for Codex {
    fn get_hooks_path(&self, client_directory: &Path) -> PathBuf {
        client_directory.join("hooks.json")
    }

    /// Adds no permission rule for `recall`, because it runs inside the sandbox.
    fn add_hooks(&self, settings: &mut JsonObject, hook_command: &[String], _recall_command: &str) -> Result<()> {
        let command = shell::format_command_line(hook_command);
        for event in &EVENTS {
            let mut entry = json!({"type": "command", "command": command, "timeout": event.timeout_seconds});
            if event.adds_context {
                entry["additionalContextLimit"] = MAX_OUTPUT_TOKENS.into();
            }
            hook_entries::add_hook(settings, event.name, None, entry)?;
        }
        Ok(())
    }

    /// Preserves the indices of other hooks, because the client stores each approval under the hook's index.
    fn remove_hooks(&self, settings: &mut JsonObject) {
        hook_entries::remove_managed_entries(settings, true);
    }

    fn find_hook_blocker(&self, client_directory: &Path, _project: Option<&Path>) -> Result<Option<HookBlocker>> {
        let path = self.get_hooks_path(client_directory);
        let hook_settings = hook_entries::read_settings(&path)?;
        let config = settings::read_config(&settings::get_user_config_path(client_directory))?;
        if let Some(cause) = diagnose_load_failure(&path, &hook_settings, &config)? {
            let description = format!("Codex loads no hook from {}, as {cause}", path.display());
            return Ok(Some(HookBlocker { description, fix_instructions: "Remove that." }));
        }
        if are_all_hooks_approved(client_directory, &hook_settings, &config) {
            return Ok(None);
        }
        let description = format!("Codex does not trust the context-watch hooks in {} yet", path.display());
        Ok(Some(HookBlocker { description, fix_instructions: APPROVAL_INSTRUCTIONS }))
    }
}

/// Returns the reason, if any, why the client ignores the hooks file at `path`, whose content is `hook_settings`.
fn diagnose_load_failure(path: &Path, hook_settings: &JsonObject, config: &Value) -> Result<Option<String>> {
    let is_feature_disabled = ["hooks", "codex_hooks"].iter().any(|feature| config["features"][feature] == false);
    let has_byte_order_mark = files::read(path)?.is_some_and(|content| !content.trim_ascii_start().starts_with(b"{"));
    let unknown_key = hook_settings.keys().find(|key| !["hooks", "description"].contains(&key.as_str()));
    Ok(if is_feature_disabled {
        Some("hooks are turned off under [features] in its config.toml".into())
    } else if has_byte_order_mark && !hook_settings.is_empty() {
        Some("the file starts with a byte order mark".into())
    } else {
        unknown_key.map(|key| format!("the file has the key {key:?}"))
    })
}

/// Returns whether `config` approves a context-watch hook in `hook_settings` for every event.
fn are_all_hooks_approved(client_directory: &Path, hook_settings: &JsonObject, config: &Value) -> bool {
    // An approval may be stored under the literal or the canonical path.
    let mut hooks_paths = vec![Codex.get_hooks_path(client_directory)];
    if let Ok(canonical_directory) = dunce::canonicalize(client_directory) {
        hooks_paths.push(Codex.get_hooks_path(&canonical_directory));
    }
    EVENTS.iter().all(|event| hooks_paths.iter().any(|path| is_hook_approved(event, path, hook_settings, config)))
}

fn is_hook_approved(event: &EventSpec, hooks_path: &Path, hook_settings: &JsonObject, config: &Value) -> bool {
    let groups = hook_settings.get("hooks").and_then(|events| events[event.name].as_array());
    for (group_index, group) in groups.into_iter().flatten().enumerate() {
        let mut entries = group["hooks"].as_array().into_iter().flatten().enumerate();
        let Some((entry_index, entry)) = entries.find(|(_, entry)| is_managed_hook(entry)) else { continue };
        let approval_key = format!("{}:{}:{group_index}:{entry_index}", hooks_path.display(), event.config_name);
        let approval = &config["hooks"]["state"][approval_key];
        if approval["trusted_hash"] == compute_trust_hash(event.config_name, entry) && approval["enabled"] != false {
            return true;
        }
    }
    false
}

/// Hashes `entry` as the client does: with its defaults filled in, as JSON with sorted keys.
fn compute_trust_hash(event: &str, entry: &Value) -> String {
    let mut identity = json!({"event_name": event, "hooks": [entry]});
    identity["hooks"][0]["async"] = (entry["async"] == true).into();
    identity.sort_all_objects();
    let hash = digest(&SHA256, identity.to_string().as_bytes());
    hash.as_ref().iter().fold("sha256:".to_owned(), |text, byte| format!("{text}{byte:02x}"))
}
