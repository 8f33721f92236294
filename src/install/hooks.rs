//! Installs and uninstalls the hooks, the status line and the plugin. Each operation returns messages for the user.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use diffy::DiffOptions;

use super::{
    plugin::{self, PluginFileState},
    settings_file::{SettingsChange, SettingsFile},
};
use crate::{
    clients::{Client, ClientDirectory, hook_entries},
    config::AppPaths,
    util::files,
};

/// An edit is retried if the client writes to the settings file at the same time.
const MAX_EDIT_ATTEMPTS: usize = 5;

#[derive(Clone, Copy)]
pub struct HookManager<'a> {
    pub paths: &'a AppPaths,
    pub client_directory: &'a ClientDirectory,
    /// `None` selects the user-level settings.
    pub project_directory: Option<&'a Path>,
    pub dry_run: bool,
}

impl HookManager<'_> {
    /// Returns the settings file to edit. A project's shared file is never used, as the hooks contain local paths.
    fn get_settings_path(&self) -> Result<PathBuf> {
        let Client { installer, product_name, .. } = self.client_directory.client;
        let Some(project_directory) = self.project_directory else {
            return Ok(installer.get_hooks_path(&self.client_directory.path));
        };
        installer.get_local_settings_path(project_directory).with_context(|| {
            format!("a project's hooks for {product_name} are shared with all who work on it, so those of context-watch are installed for the user alone")
        })
    }

    fn read_settings(&self, path: &Path) -> Result<SettingsFile<'_>> {
        SettingsFile::read(path, self.client_directory.client, self.paths)
    }

    /// Installs the hooks and the plugin. `include_status_line` also adds the status line, unless the user has one.
    pub fn install(&self, include_status_line: bool) -> Result<Vec<String>> {
        let installer = self.client_directory.client.installer;
        let path = self.get_settings_path()?;
        let is_status_line_requested = include_status_line && installer.supports_status_line();
        let add_status_line = is_status_line_requested && !self.has_user_status_line();
        let display_path = path.display();
        let components = if add_status_line { "the hooks and the status line" } else { "the hooks" };
        let success_message = format!(
            "Put {components} in {display_path}. Restart or resume open sessions, to be sure that they use them."
        );
        let edit_message = self.edit_settings(&path, &success_message, |file| file.plan_install(add_status_line))?;

        let file = self.read_settings(&path)?;
        let mut messages = self.install_plugin(&file.build_command("hook")?)?;
        messages.push(edit_message.unwrap_or_else(|| format!("The hooks are already in {display_path}.")));
        match installer.find_hook_blocker(&self.client_directory.path, self.project_directory) {
            Ok(None) => {}
            Ok(Some(blocker)) => messages
                .push(format!("No hook will run for now: {}. {}", blocker.description, blocker.fix_instructions)),
            Err(error) => messages.push(format!("The hooks may not run: {error:#}")),
        }
        if is_status_line_requested && !add_status_line {
            let command = file.build_status_line_command()?;
            messages.push(format!("Your own status line stays. For a segment of it, pipe its input to:\n  {command}"));
        }
        Ok(messages)
    }

    /// Returns whether the project-level or user-level settings define a status line that runs another program.
    fn has_user_status_line(&self) -> bool {
        let installer = self.client_directory.client.installer;
        let mut settings_paths = self
            .project_directory
            .map(|directory| installer.list_project_settings_paths(directory))
            .unwrap_or_default();
        settings_paths.push(installer.get_hooks_path(&self.client_directory.path));
        settings_paths
            .iter()
            .flat_map(|path| hook_entries::read_settings(path))
            .any(|settings| hook_entries::has_third_party_status_line(&settings))
    }

    fn install_plugin(&self, hook_command: &[String]) -> Result<Vec<String>> {
        let installer = self.client_directory.client.installer;
        let Some(plugin) = installer.build_plugin(&self.client_directory.path, hook_command) else {
            return Ok(Vec::new());
        };
        if self.project_directory.is_some() {
            return Ok(vec!["The plugin, with /handoff, comes only with an install for the user.".into()]);
        }
        let files_to_write = plugin::find_files_to_write(&plugin);
        if !self.dry_run {
            for file in &files_to_write {
                files::write(&file.path, &file.content)?;
            }
        }
        let mut messages = Vec::new();
        if !files_to_write.is_empty() {
            let verb = if self.dry_run { "Would put" } else { "Put" };
            messages.push(format!("{verb} the plugin, with /handoff, in {}.", plugin.directory.display()));
        }
        for file in plugin::find_files(&plugin, &[PluginFileState::UserOwned]) {
            let path = file.path.display();
            messages.push(format!("{path} was not installed by context-watch, so it was not replaced."));
        }
        Ok(messages)
    }

    /// Removes the hooks, the status line and the plugin.
    pub fn uninstall(&self) -> Result<Vec<String>> {
        let path = self.get_settings_path()?;
        let edit_message = self.remove_hooks(&path)?;
        let mut messages =
            vec![edit_message.unwrap_or_else(|| format!("There are no context-watch hooks in {}.", path.display()))];
        if self.project_directory.is_none() {
            messages.extend(self.uninstall_plugin()?);
        }
        Ok(messages)
    }

    /// Removes the plugin's files. Returns `None` if none are installed.
    fn uninstall_plugin(&self) -> Result<Option<String>> {
        let installer = self.client_directory.client.installer;
        let Some(plugin) = installer.build_plugin(&self.client_directory.path, &[]) else { return Ok(None) };
        let installed_files = plugin::find_files(&plugin, &[PluginFileState::Outdated, PluginFileState::Current]);
        if installed_files.is_empty() {
            return Ok(None);
        }
        if !self.dry_run {
            for file in installed_files {
                plugin::remove_file(&file.path, &self.client_directory.path)?;
            }
        }
        let verb = if self.dry_run { "Would remove" } else { "Removed" };
        Ok(Some(format!("{verb} the plugin in {}.", plugin.directory.display())))
    }

    /// Removes the hooks from the settings file at `path`. Returns `None` if it has no context-watch entries.
    pub fn remove_hooks(&self, path: &Path) -> Result<Option<String>> {
        self.edit_settings(path, &format!("Removed the hooks from {}.", path.display()), |file| file.plan_uninstall())
    }

    /// Applies the result of `plan_change` to the file at `path`.
    ///
    /// Returns `success_message` with the backup path, the diff in a dry run, or `None` if there is no change.
    fn edit_settings(
        &self,
        path: &Path,
        success_message: &str,
        plan_change: impl Fn(&SettingsFile) -> Result<Option<SettingsChange>>,
    ) -> Result<Option<String>> {
        for _ in 0..MAX_EDIT_ATTEMPTS {
            let file = self.read_settings(path)?;
            let Some(change) = plan_change(&file)? else { return Ok(None) };
            if self.dry_run {
                return Ok(Some(render_diff(&file, &change)));
            }
            if file.apply_change(&change)? {
                let backup_path = file.get_backup_path();
                let mut message = success_message.to_owned();
                if file.content.is_some() && backup_path.exists() {
                    message += &format!("\nBackup: {}", backup_path.display());
                }
                return Ok(Some(message));
            }
        }
        bail!("{} keeps changing, so it was left as it is; try again", path.display())
    }
}

/// Returns the unified diff that `change` would apply to `file`.
fn render_diff(file: &SettingsFile, change: &SettingsChange) -> String {
    let old_text = files::decode_text(file.content.as_deref().unwrap_or_default());
    let new_text = match change {
        SettingsChange::Write(content) => files::decode_text(content),
        SettingsChange::Remove => String::new(),
    };
    let file_name = file.path.display().to_string();
    let patch = DiffOptions::new()
        .set_original_filename(file_name.clone())
        .set_modified_filename(file_name)
        .create_patch(&old_text, &new_text);
    patch.to_string().trim_end().to_owned()
}
