//! The lock file that allows only one daemon per database.

use std::{
    fs::{self, File, TryLockError},
    path::Path,
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::util::files;

const LOCK_FILE_NAME: &str = "daemon.lock";
/// Separate from the lock file, as a locked file cannot be read on Windows.
const INFO_FILE_NAME: &str = "daemon.json";
const MAX_LOCK_ATTEMPTS: usize = 20;
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(10);

/// The content of `daemon.json`. The field names are a stored format.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct DaemonInfo {
    pub pid: Option<u32>,
    pub version: Option<String>,
    pub as_service: bool,
}

impl DaemonInfo {
    /// Returns ` (pid N)`, or an empty string if the process id is unknown.
    pub fn format_pid_suffix(&self) -> String {
        self.pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default()
    }
}

/// Takes the lock, or returns `None` if another daemon holds it. Closing the returned file releases the lock.
pub(super) fn acquire(data_dir: &Path, as_service: bool) -> Result<Option<File>> {
    files::create_private_directory(data_dir)?;
    let path = data_dir.join(LOCK_FILE_NAME);
    let format_error = || format!("cannot lock {}", path.display());
    let lock_file = File::options().create(true).write(true).truncate(false).open(&path).with_context(format_error)?;
    // A process that checks for a running daemon holds the lock briefly.
    for _ in 0..MAX_LOCK_ATTEMPTS {
        match lock_file.try_lock() {
            Ok(()) => {
                let version = Some(env!("CARGO_PKG_VERSION").into());
                let info = DaemonInfo { pid: Some(std::process::id()), version, as_service };
                files::write(&data_dir.join(INFO_FILE_NAME), serde_json::to_string(&info)?)?;
                return Ok(Some(lock_file));
            }
            Err(TryLockError::WouldBlock) => thread::sleep(LOCK_RETRY_DELAY),
            Err(TryLockError::Error(error)) => return Err(error).with_context(format_error),
        }
    }
    Ok(None)
}

/// Releases the lock and deletes `daemon.json`. That file event tells an open view that the daemon has stopped.
pub(super) fn release(lock_file: File, data_dir: &Path) {
    _ = fs::remove_file(data_dir.join(INFO_FILE_NAME));
    drop(lock_file);
}

/// Returns the details of the daemon that holds the lock in `data_dir`, if there is one.
pub fn find_running_daemon(data_dir: &Path) -> Option<DaemonInfo> {
    let lock_file = File::open(data_dir.join(LOCK_FILE_NAME)).ok()?;
    match lock_file.try_lock_shared() {
        Err(TryLockError::WouldBlock) => Some(files::read_json(&data_dir.join(INFO_FILE_NAME)).unwrap_or_default()),
        _ => None,
    }
}
