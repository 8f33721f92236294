//! Edits a client's settings file: plans the change, backs up the file, and replaces it atomically.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{
    clients::{
        self, Client,
        hook_entries::{self, JsonObject},
    },
    config::AppPaths,
    domain::history::compute_key,
    util::{
        files::{self, FileVersion},
        json_edit, shell,
        time::Time,
    },
};

const BACKUP_DIRECTORY_NAME: &str = "backups";

/// The files that the backup directory contains for each settings file.
#[derive(Clone, Copy)]
enum BackupKind {
    /// The content before the hooks were installed.
    Original,
    /// The content before the last edit of a file that already had context-watch entries.
    Previous,
    /// A marker that contains the path of the settings file. Its modification time is the time of the last edit.
    EditMarker,
}

impl BackupKind {
    fn as_suffix(self) -> &'static str {
        match self {
            Self::Original => ".original.json",
            Self::Previous => ".previous.json",
            Self::EditMarker => ".changed.json",
        }
    }
}

pub enum SettingsChange {
    Write(Vec<u8>),
    Remove,
}

impl SettingsChange {
    /// Returns whether the file has no context-watch hooks after this change.
    fn is_uninstall(&self) -> bool {
        match self {
            Self::Write(content) => hook_entries::parse_settings(&files::decode_text(content))
                .is_ok_and(|settings| hook_entries::find_installed_command(&settings).is_none()),
            Self::Remove => true,
        }
    }
}

pub struct SettingsFile<'a> {
    paths: &'a AppPaths,
    client: &'static Client,
    pub path: PathBuf,
    /// `None` if the file does not exist.
    pub content: Option<Vec<u8>>,
    settings: JsonObject,
}

impl<'a> SettingsFile<'a> {
    pub fn read(path: &Path, client: &'static Client, paths: &'a AppPaths) -> Result<Self> {
        let content = files::read(path)?;
        let text = files::decode_text(content.as_deref().unwrap_or_default());
        let settings = hook_entries::parse_settings(&text)
            .with_context(|| format!("cannot parse {}, so it was left as it is", path.display()))?;
        Ok(Self { paths, client, path: path.to_owned(), content, settings })
    }

    pub fn build_status_line_command(&self) -> Result<String> {
        Ok(shell::format_command_line(&self.build_command("statusline")?))
    }

    /// Returns the program and the arguments with which the client runs `subcommand`.
    ///
    /// If the installed hooks run this executable through a symlink, the command keeps the symlink's path.
    pub fn build_command(&self, subcommand: &str) -> Result<Vec<String>> {
        let mut arguments = self.client.get_selector_arguments();
        arguments.push(subcommand);
        let mut command = self.paths.build_command(&arguments)?;
        if let Some(installed_program) = self.get_installed_program() {
            let canonical_path = dunce::canonicalize(&installed_program).ok();
            let is_same_executable = canonical_path == dunce::canonicalize(&command[0]).ok();
            let is_canonical = canonical_path.as_deref() == Some(Path::new(&installed_program));
            if is_same_executable && !is_canonical {
                command[0] = installed_program;
            }
        }
        Ok(command)
    }

    /// Returns the program that the context-watch hooks in this file run.
    pub fn get_installed_program(&self) -> Option<String> {
        hook_entries::find_installed_command(&self.settings)?.into_iter().next()
    }

    /// Returns the project directory, if this is a project's local settings file.
    pub fn find_project_directory(&self) -> Option<&Path> {
        let installer = self.client.installer;
        self.path
            .ancestors()
            .find(|directory| installer.get_local_settings_path(directory).as_ref() == Some(&self.path))
    }

    fn add_hooks(&self, settings: &mut JsonObject) -> Result<()> {
        let hook_command = self.build_command("hook")?;
        let recall_command = self.paths.format_recall_command_for(&hook_command[0]);
        self.client.installer.add_hooks(settings, &hook_command, &recall_command)
    }

    /// Returns the change that installs the hooks, or `None` if they are up to date.
    ///
    /// An installed context-watch status line is updated even if `add_status_line` is false.
    pub fn plan_install(&self, add_status_line: bool) -> Result<Option<SettingsChange>> {
        let mut settings = self.settings.clone();
        self.add_hooks(&mut settings).with_context(|| format!("{} was left as it is", self.path.display()))?;
        if add_status_line || hook_entries::has_managed_status_line(&settings) {
            hook_entries::add_status_line(&mut settings, &self.build_status_line_command()?);
        }
        if settings == self.settings {
            return Ok(None);
        }
        Ok(Some(SettingsChange::Write(self.encode_settings(settings)?)))
    }

    /// Returns the change that removes the hooks, or `None` if they are not installed.
    ///
    /// If no other setting has changed since the installation, the change restores the original bytes.
    pub fn plan_uninstall(&self) -> Result<Option<SettingsChange>> {
        let mut settings = self.settings.clone();
        self.client.installer.remove_hooks(&mut settings);
        if settings == self.settings {
            return Ok(None);
        }
        match files::read(&self.build_backup_path(BackupKind::Original))? {
            Some(original_content) => {
                // Install and uninstall on the original too, as that also drops any empty list that it had.
                let mut expected_settings = hook_entries::parse_settings(&files::decode_text(&original_content))?;
                self.add_hooks(&mut expected_settings)?;
                self.client.installer.remove_hooks(&mut expected_settings);
                if expected_settings == settings {
                    return Ok(Some(SettingsChange::Write(original_content)));
                }
            }
            // The installation created this file.
            None if settings.is_empty() && !self.path.is_symlink() => return Ok(Some(SettingsChange::Remove)),
            None => {}
        }
        Ok(Some(SettingsChange::Write(self.encode_settings(settings)?)))
    }

    /// Applies `change`. Returns false, and leaves the file unchanged, if it was modified after it was read.
    pub fn apply_change(&self, change: &SettingsChange) -> Result<bool> {
        // Uninstalling must work on a full disk, and the original content was backed up during the installation.
        let is_backup_required = !change.is_uninstall();
        let backup_result = self.write_backup();
        if is_backup_required {
            backup_result?;
        }
        let is_applied = self.write_if_unmodified(change)?;
        if matches!(change, SettingsChange::Remove)
            && self.find_project_directory().is_some()
            && let Some(settings_directory) = self.path.parent()
        {
            // The installation may have created this directory. The call fails unless it is empty.
            _ = fs::remove_dir(settings_directory);
        }
        let marker_path = self.build_backup_path(BackupKind::EditMarker);
        let marker_result = files::write_private(&marker_path, serde_json::to_string(&self.path)?);
        if is_backup_required {
            marker_result?;
        }
        Ok(is_applied)
    }

    /// Applies `change` to the file or its symlink target. Returns false if the content differs from `self.content`.
    fn write_if_unmodified(&self, change: &SettingsChange) -> Result<bool> {
        let target_path = if self.path.is_symlink() {
            fs::canonicalize(&self.path).with_context(|| format!("{} is a broken link", self.path.display()))?
        } else {
            self.path.clone()
        };
        match change {
            SettingsChange::Write(content) => {
                files::replace_if_unchanged(&target_path, self.content.as_deref(), content)
            }
            SettingsChange::Remove => {
                let is_unmodified = files::read(&target_path)? == self.content;
                if is_unmodified {
                    fs::remove_file(&target_path)?;
                }
                Ok(is_unmodified)
            }
        }
    }

    /// Backs up the current content, or removes a stale backup if the file does not exist.
    fn write_backup(&self) -> Result<()> {
        files::create_private_directory(&self.paths.data_dir)?;
        files::create_private_directory(&self.paths.data_dir.join(BACKUP_DIRECTORY_NAME))?;
        match &self.content {
            Some(content) => files::write_private(&self.get_backup_path(), content),
            None => files::remove(&self.get_backup_path()),
        }
    }

    /// Returns the path at which `apply_change` backs up the current content.
    pub fn get_backup_path(&self) -> PathBuf {
        let is_installed =
            self.get_installed_program().is_some() || hook_entries::has_managed_status_line(&self.settings);
        self.build_backup_path(if is_installed { BackupKind::Previous } else { BackupKind::Original })
    }

    /// Returns the time of the last edit by context-watch.
    ///
    /// The file's modification time is only a fallback, as edits by the user or the client also update it.
    pub fn get_last_edit_time(&self) -> Option<Time> {
        let marker_version = FileVersion::from_path(&self.build_backup_path(BackupKind::EditMarker));
        marker_version.or_else(|| FileVersion::from_path(&self.path)).map(FileVersion::modified_at)
    }

    /// Serializes `settings`, and preserves the formatting of the unchanged parts of the file.
    fn encode_settings(&self, settings: JsonObject) -> Result<Vec<u8>> {
        let old_text = files::decode_text(self.content.as_deref().unwrap_or_default());
        let new_text = json_edit::rewrite_json(&old_text, &self.settings.clone().into(), &settings.into())
            .with_context(|| format!("{} was left as it is", self.path.display()))?;
        Ok(new_text.into_bytes())
    }

    /// Returns a path in the data directory, as a backup may contain access tokens that must not be committed.
    fn build_backup_path(&self, kind: BackupKind) -> PathBuf {
        let path_hash = compute_key(&[self.path.as_os_str().as_encoded_bytes()]) as u32;
        let file_name = format!("settings-{path_hash:08x}{}", kind.as_suffix());
        self.paths.data_dir.join(BACKUP_DIRECTORY_NAME).join(file_name)
    }
}

/// Returns every settings file that context-watch has edited, with the client that its hooks are for.
pub fn list_edited_files(paths: &AppPaths) -> Vec<(PathBuf, &'static Client)> {
    let Ok(entries) = fs::read_dir(paths.data_dir.join(BACKUP_DIRECTORY_NAME)) else { return Vec::new() };
    entries
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.to_string_lossy().ends_with(BackupKind::EditMarker.as_suffix()))
        .filter_map(|marker_path| {
            let settings_path: PathBuf = files::read_json(&marker_path)?;
            let client = detect_hook_client(&settings_path)?;
            Some((settings_path, client))
        })
        .collect()
}

/// Returns the client in the `--client` argument of the installed hooks, or the primary client if there is no such
/// argument. Returns `None` for an unknown client name.
fn detect_hook_client(settings_path: &Path) -> Option<&'static Client> {
    let settings = hook_entries::read_settings(settings_path).unwrap_or_default();
    let hook_command = hook_entries::find_installed_command(&settings).unwrap_or_default();
    match hook_command.iter().skip_while(|argument| *argument != "--client").nth(1) {
        Some(client_name) => clients::find_by_name(client_name),
        None => Some(clients::get_default()),
    }
}
