//! One session's directory: the names of its files, its lock, and its state file.

use std::{
    cell::RefCell,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::state::{RestoreKey, STATE_VERSION, SessionState};
use crate::{clients::hooks::HookOutput, config::Config, util::files};

const STATE_FILE_NAME: &str = "state.json";
const LOCK_FILE_NAME: &str = "state.lock";
const INHERITED_HANDOFF_FILE_NAME: &str = "inherited.md";
const PAGE_FILE_PREFIX: &str = "page-";
pub const HANDOFF_EXTENSION: &str = "md";
pub const SNAPSHOT_EXTENSION: &str = "jsonl.gz";

// A file lock is not re-entrant, so each thread remembers the directories that it has locked.
thread_local!(static LOCKED_DIRECTORIES: RefCell<Vec<PathBuf>> = const { RefCell::new(Vec::new()) });

#[derive(Clone)]
pub struct SessionDirectory {
    pub path: PathBuf,
}

/// Releases the lock when it is dropped, unless an enclosing scope holds it too.
pub struct SessionLock {
    owned_lock: Option<(PathBuf, File)>,
}

impl Drop for SessionLock {
    fn drop(&mut self) {
        if let Some((path, _)) = &self.owned_lock {
            LOCKED_DIRECTORIES.with_borrow_mut(|paths| paths.retain(|locked_path| locked_path != path));
        }
    }
}

/// A file whose name is `cycle-N.EXTENSION`.
pub struct CycleFile {
    pub cycle: i64,
    pub extension: String,
    pub path: PathBuf,
}

impl SessionDirectory {
    pub fn new(config: &Config, session_id: &str) -> Self {
        Self { path: config.handoff.directory.join(session_id) }
    }

    /// Creates the directory, its parent and the data directory, without access for other users.
    pub fn create(&self) -> Result<()> {
        let directories: Vec<&Path> = self.path.ancestors().take(3).collect();
        directories.into_iter().rev().try_for_each(files::create_private_directory)
    }

    /// Creates the directory, and waits for its lock.
    pub fn lock(&self) -> Result<SessionLock> {
        self.acquire_lock(|file| file.lock())
    }

    /// Takes the lock without waiting.
    /// Returns `None` if another process holds the lock or the directory is not writable.
    pub fn try_lock(&self) -> Option<SessionLock> {
        self.acquire_lock(|file| file.try_lock().map_err(io::Error::from)).ok()
    }

    fn acquire_lock(&self, lock_file: impl Fn(&File) -> io::Result<()>) -> Result<SessionLock> {
        if LOCKED_DIRECTORIES.with_borrow(|paths| paths.contains(&self.path)) {
            return Ok(SessionLock { owned_lock: None });
        }
        let lock_path = self.path.join(LOCK_FILE_NAME);
        loop {
            if !self.path.is_dir() {
                self.create()?;
            }
            let file = files::create_private_open_options().write(true).create(true).open(&lock_path);
            let file = file.and_then(|file| lock_file(&file).map(|()| file));
            let file = file.with_context(|| format!("cannot lock {}", lock_path.display()))?;
            // `forget` may have deleted the directory while this process waited.
            if files::is_same_file(&file, &lock_path) {
                LOCKED_DIRECTORIES.with_borrow_mut(|paths| paths.push(self.path.clone()));
                return Ok(SessionLock { owned_lock: Some((self.path.clone(), file)) });
            }
        }
    }

    /// Returns the default state if there is no state file, and an error if the file is damaged or too new.
    pub fn load_state(&self) -> Result<SessionState> {
        let path = self.path.join(STATE_FILE_NAME);
        let Some(content) = files::read(&path)? else { return Ok(SessionState::default()) };
        self.check_version(&content)?;
        serde_json::from_slice(&content).with_context(|| format!("{} is damaged", path.display()))
    }

    /// Returns the default state after any error. The hook calls `load_state`, and reports the error.
    pub fn load_state_or_default(&self) -> SessionState {
        self.load_state().unwrap_or_default()
    }

    fn check_version(&self, content: &[u8]) -> Result<()> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let version = serde_json::from_slice::<Header>(content).map_or(STATE_VERSION, |header| header.version);
        let path = self.path.display();
        ensure!(version <= STATE_VERSION, "a newer context-watch wrote the state in {path}; upgrade context-watch");
        Ok(())
    }

    /// Applies `change` to the stored state under the session's lock. A damaged state file is replaced.
    pub fn update_state<T>(&self, change: impl FnOnce(&mut SessionState) -> T) -> Result<T> {
        let _lock = self.lock()?;
        let path = self.path.join(STATE_FILE_NAME);
        let old_content = files::read(&path)?.unwrap_or_default();
        self.check_version(&old_content)?;
        let mut state = serde_json::from_slice(&old_content).unwrap_or_default();
        let result = change(&mut state);
        let content = serde_json::to_vec(&state)?;
        let write_result = match files::replace_without_sync(&path, &content) {
            Err(error) if files::is_disk_full(&error) => overwrite_in_place(&path, content, old_content.len()),
            write_result => write_result,
        };
        write_result.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(result)
    }

    pub fn get_cycle_path(&self, cycle: i64, extension: &str) -> PathBuf {
        self.path.join(format!("cycle-{cycle}.{extension}"))
    }

    pub fn get_inherited_handoff_path(&self) -> PathBuf {
        self.path.join(INHERITED_HANDOFF_FILE_NAME)
    }

    /// Returns the files that belong to a cycle, latest cycle first.
    pub fn list_cycle_files(&self) -> Vec<CycleFile> {
        let parse_name = |name: String| {
            let (cycle, extension) = name.strip_prefix("cycle-")?.split_once('.')?;
            Some(CycleFile { cycle: cycle.parse().ok()?, extension: extension.to_owned(), path: self.path.join(&name) })
        };
        let mut cycle_files: Vec<CycleFile> = files::list_entry_names(&self.path).filter_map(parse_name).collect();
        cycle_files.sort_by(|left, right| (right.cycle, &right.extension).cmp(&(left.cycle, &left.extension)));
        cycle_files
    }

    /// Saves page `number` of a restore.
    pub fn save_page(&self, restore_key: &RestoreKey, number: usize, page: &HookOutput) -> Result<()> {
        Ok(files::replace_without_sync(&self.get_page_path(restore_key, number), &serde_json::to_vec(page)?)?)
    }

    pub fn load_page(&self, restore_key: &RestoreKey, number: usize) -> Option<HookOutput> {
        files::read_json(&self.get_page_path(restore_key, number))
    }

    pub fn delete_page(&self, restore_key: &RestoreKey, number: usize) -> Result<()> {
        files::remove(&self.get_page_path(restore_key, number))
    }

    /// Deletes the pages of `restore_key`.
    pub fn delete_pages(&self, restore_key: &RestoreKey) -> Result<()> {
        let suffix = format!(".{}.json", restore_key.as_str());
        self.delete_files(|name| name.starts_with(PAGE_FILE_PREFIX) && name.ends_with(&suffix))
    }

    /// Deletes all pages, and the temporary files that a killed process left. A pending page is rendered again.
    pub fn delete_transient_files(&self) -> Result<()> {
        self.delete_files(|name| name.starts_with(PAGE_FILE_PREFIX) || name.starts_with('.'))
    }

    fn delete_files(&self, is_selected: impl Fn(&str) -> bool) -> Result<()> {
        let mut names = files::list_entry_names(&self.path).filter(|name| is_selected(name));
        names.try_for_each(|name| files::remove(&self.path.join(name)))
    }

    /// Deletes the directory, once no other process holds its lock.
    pub fn delete(&self) -> Result<()> {
        if !self.path.exists() {
            return Ok(());
        }
        // On a full disk the lock file may be impossible to create.
        let _lock = self.lock().ok();
        fs::remove_dir_all(&self.path).with_context(|| format!("cannot delete {}", self.path.display()))
    }

    fn get_page_path(&self, restore_key: &RestoreKey, number: usize) -> PathBuf {
        self.path.join(format!("{PAGE_FILE_PREFIX}{number}.{}.json", restore_key.as_str()))
    }
}

/// Reuses the file's own blocks, so that a delivery or a response can be recorded on a full disk.
fn overwrite_in_place(path: &Path, mut content: Vec<u8>, old_length: usize) -> io::Result<()> {
    content.resize(content.len().max(old_length), b' ');
    File::options().write(true).open(path)?.write_all(&content)
}
