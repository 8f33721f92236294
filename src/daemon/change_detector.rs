//! Detects changes to the database or to settings files, which can change an idle session's compaction limit.

use std::{collections::BTreeMap, path::PathBuf};

use crate::{
    db::{Database, Result},
    util::{files::FileVersion, timeout},
};

/// More than the number of settings files of all recent sessions.
const MAX_WATCHED_FILES: usize = 500;

#[derive(PartialEq)]
enum FileState {
    Unchecked,
    Missing,
    Present(FileVersion),
}

#[derive(Default)]
pub struct ChangeDetector {
    /// Changes when another process, such as a hook, writes to the database.
    database_version: i64,
    /// The settings files from which a limit was computed, with their state at the last check.
    file_states: BTreeMap<PathBuf, FileState>,
}

impl ChangeDetector {
    pub fn watch_files(&mut self, paths: Vec<PathBuf>) {
        for path in paths {
            self.file_states.entry(path).or_insert(FileState::Unchecked);
        }
    }

    /// Returns whether anything has changed since the last call.
    ///
    /// If so, the caller must evaluate the sessions and call `watch_files` again, as the set of files
    /// may have been reset.
    pub fn detect_changes(&mut self, database: &Database) -> Result<bool> {
        let database_version = database.get_data_version()?;
        let paths = self.file_states.keys().take(MAX_WATCHED_FILES).cloned().collect();
        let file_states = timeout::run_with_timeout("settings".as_ref(), move || read_file_states(paths));
        let has_changed = database_version != self.database_version || file_states.as_ref() != Some(&self.file_states);

        self.database_version = database_version;
        match file_states {
            Some(file_states) if self.file_states.len() <= MAX_WATCHED_FILES => self.file_states = file_states,
            _ => self.file_states.clear(),
        }
        Ok(has_changed)
    }
}

fn read_file_states(paths: Vec<PathBuf>) -> BTreeMap<PathBuf, FileState> {
    let read_state = |path: PathBuf| {
        let state = FileVersion::from_path(&path).map_or(FileState::Missing, FileState::Present);
        (path, state)
    };
    paths.into_iter().map(read_state).collect()
}
