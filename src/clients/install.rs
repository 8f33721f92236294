//! Describes the settings and files that make a client call the hook. `crate::install` writes them.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::hook_entries::JsonObject;

pub trait Installer: Sync {
    /// Returns the path of the JSON file that holds the user's hooks.
    fn get_hooks_path(&self, client_directory: &Path) -> PathBuf;

    /// Adds the context-watch hooks to `settings`.
    ///
    /// `hook_command` is the executable and its arguments. `recall_command` is the shell command that the agent may run
    /// without a permission prompt.
    fn add_hooks(&self, settings: &mut JsonObject, hook_command: &[String], recall_command: &str) -> Result<()>;

    fn remove_hooks(&self, settings: &mut JsonObject);

    /// Returns the project's settings file that is not shared with other contributors, if the client has one.
    fn get_local_settings_path(&self, _project: &Path) -> Option<PathBuf> {
        None
    }

    /// Returns every project file that may hold hooks or a status line, highest precedence first.
    fn list_project_settings_paths(&self, _project: &Path) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Returns whether the client supports a status line in the format that `hook_entries` writes.
    fn supports_status_line(&self) -> bool {
        false
    }

    /// Builds the plugin that provides `/handoff` and side requests, if the client supports one.
    fn build_plugin(&self, _client_directory: &Path, _hook_command: &[String]) -> Option<Plugin> {
        None
    }

    /// Returns the condition, if any, that prevents the client from running the installed hooks.
    fn find_hook_blocker(&self, _client_directory: &Path, _project: Option<&Path>) -> Result<Option<HookBlocker>> {
        Ok(None)
    }

    /// Returns advice for a session that ran without calling the hooks, or `None` if that is normal for this client.
    fn get_inactive_hooks_advice(&self) -> Option<&'static str> {
        None
    }
}

/// A condition that prevents a client from running the installed hooks.
pub struct HookBlocker {
    /// A clause without a final period.
    pub description: String,
    /// Instructions for the user, in complete sentences.
    pub fix_instructions: &'static str,
}

pub struct Plugin {
    pub directory: PathBuf,
    pub files: Vec<PluginFile>,
}

pub struct PluginFile {
    pub path: PathBuf,
    pub content: String,
    /// A substring that every released version of the file contains. A file without it belongs to the user.
    pub ownership_marker: &'static str,
}
