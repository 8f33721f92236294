//! Inspects and removes the plugin's files in a client directory.

use std::{fs, path::Path};

use anyhow::{Context, Result};

use crate::{
    clients::install::{Plugin, PluginFile},
    util::files,
};

#[derive(Clone, Copy, PartialEq)]
pub enum PluginFileState {
    Missing,
    Outdated,
    Current,
    /// The file is unreadable or lacks the plugin's marker text, so it is never overwritten or removed.
    UserOwned,
}

fn read_file_state(file: &PluginFile) -> PluginFileState {
    match files::read_text(&file.path) {
        Ok(None) => PluginFileState::Missing,
        Ok(Some(text)) if text == file.content => PluginFileState::Current,
        Ok(Some(text)) if text.contains(file.ownership_marker) => PluginFileState::Outdated,
        _ => PluginFileState::UserOwned,
    }
}

/// Returns the files of `plugin` whose state on disk is one of `states`.
pub fn find_files<'a>(plugin: &'a Plugin, states: &[PluginFileState]) -> Vec<&'a PluginFile> {
    plugin.files.iter().filter(|file| states.contains(&read_file_state(file))).collect()
}

/// Returns the files of `plugin` that are missing or outdated.
pub fn find_files_to_write(plugin: &Plugin) -> Vec<&PluginFile> {
    find_files(plugin, &[PluginFileState::Missing, PluginFileState::Outdated])
}

/// Removes the file at `path`, and each parent directory below `client_directory` that is then empty.
pub fn remove_file(path: &Path, client_directory: &Path) -> Result<()> {
    fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))?;
    let mut parent_directories = path.ancestors().skip(1).take_while(|directory| *directory != client_directory);
    // The first directory that is not empty ends the iteration with an error.
    _ = parent_directories.try_for_each(fs::remove_dir);
    Ok(())
}
