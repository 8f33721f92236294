//! Stores tombstones as small files beside the database, so that they apply while the database is unusable.
//!
//! A file's name is a hash, and its content consists only of timestamps. Nothing in either identifies a session.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{
    domain::{history::compute_key, tombstone::Tombstone},
    util::{
        files::{self, FileVersion},
        time::Time,
    },
};

const DIRECTORY_NAME: &str = "forgotten";
/// The marker file that exists while a deletion is in progress.
const DELETION_MARKER_FILE_NAME: &str = "unfinished";

#[derive(Clone)]
pub struct Tombstones {
    directory: PathBuf,
}

impl Tombstones {
    pub fn new(data_directory: &Path) -> Self {
        Self { directory: data_directory.join(DIRECTORY_NAME) }
    }

    pub fn is_empty(&self) -> bool {
        !self.directory.exists()
    }

    pub fn load_for_session(&self, session_id: &str) -> Option<Tombstone> {
        load_tombstone(&self.get_path(session_id, ""))
    }

    /// Merges `tombstone` into the stored tombstone of `session_id`, which therefore never shrinks.
    pub fn save_for_session(&self, session_id: &str, tombstone: &Tombstone) -> Result<()> {
        let merged =
            self.load_for_session(session_id).map_or_else(|| tombstone.clone(), |stored| stored.merge(tombstone));
        self.write_tombstone(&self.get_path(session_id, ""), &merged)
    }

    /// Returns the tombstone for any later transcript that contains a copy of the record `record_id`.
    pub fn load_for_record(&self, record_id: &str) -> Option<Tombstone> {
        self.load_for_session(&format!("record {record_id}"))
    }

    pub fn save_for_record(&self, record_id: &str, tombstone: &Tombstone) -> Result<()> {
        self.save_for_session(&format!("record {record_id}"), tombstone)
    }

    /// Marks `text`, which has no timestamp, as deleted: a title, or a handoff in a project's document.
    pub fn save_for_text(&self, text: &str) -> Result<()> {
        self.create_empty_file(&self.get_path("", text))
    }

    pub fn covers_text(&self, text: &str) -> bool {
        self.get_path("", text).exists()
    }

    /// Returns whether a deletion was interrupted. Deleted rows stay in the database file until it is rewritten.
    pub fn is_deletion_unfinished(&self) -> bool {
        self.directory.join(DELETION_MARKER_FILE_NAME).exists()
    }

    pub fn begin_deletion(&self) -> Result<()> {
        self.create_empty_file(&self.directory.join(DELETION_MARKER_FILE_NAME))
    }

    pub fn finish_deletion(&self) -> Result<()> {
        files::remove(&self.directory.join(DELETION_MARKER_FILE_NAME))
    }

    /// Rewrites each empty tombstone file as JSON, with its modification time as the cutoff.
    pub fn convert_empty_files_to_json(&self) -> Result<()> {
        for name in files::list_entry_names(&self.directory).filter(|name| name.ends_with(".mark")) {
            let path = self.directory.join(name);
            if let Some(file_version) = FileVersion::from_path(&path).filter(|file_version| file_version.size == 0) {
                self.write_tombstone(&path, &Tombstone::from_cutoff(file_version.modified_at()))?;
            }
        }
        Ok(())
    }

    fn get_path(&self, session_id: &str, text: &str) -> PathBuf {
        self.directory.join(format!("{:016x}.mark", compute_key(&[session_id.as_bytes(), b"\0", text.as_bytes()])))
    }

    fn write_tombstone(&self, path: &Path, tombstone: &Tombstone) -> Result<()> {
        files::create_private_directory(&self.directory)?;
        let result = match files::replace_without_sync(path, &serde_json::to_vec(tombstone)?) {
            // Users run `forget` to free space, and an empty file can still be created on a full disk.
            Err(error) if files::is_disk_full(&error) => save_as_empty_file(path, tombstone.records_until),
            result => result,
        };
        result.with_context(|| format!("cannot write in {}", self.directory.display()))
    }

    fn create_empty_file(&self, path: &Path) -> Result<()> {
        files::create_private_directory(&self.directory)?;
        let result = files::create_private_open_options().write(true).create(true).open(path);
        result.map(drop).with_context(|| format!("cannot write in {}", self.directory.display()))
    }
}

/// Loads the tombstone at `path`.
///
/// If the file is empty or corrupt, its modification time is the cutoff, so that a deletion is never undone.
fn load_tombstone(path: &Path) -> Option<Tombstone> {
    let file_version = FileVersion::from_path(path)?;
    Some(files::read_json(path).unwrap_or_else(|| Tombstone::from_cutoff(file_version.modified_at())))
}

fn save_as_empty_file(path: &Path, cutoff: Time) -> io::Result<()> {
    let temporary_path = path.with_extension("unready");
    files::create_private_open_options().write(true).create(true).open(&temporary_path)?.set_modified(cutoff.into())?;
    fs::rename(temporary_path, path)
}
