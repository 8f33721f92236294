//! The SQLite busy handler for hooks.
//!
//! It waits briefly for the write lock if the lock holder has stalled, and longer while other writers make progress.

use std::{
    cell::RefCell,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use super::{Database, Result};
use crate::util::files::FileVersion;

const STALL_TIMEOUT: Duration = Duration::from_secs(1);
/// Must be below the client's timeout of 10 s for a hook.
const TOTAL_TIMEOUT: Duration = Duration::from_secs(8);
/// SQLite's own handler backs off to 100 ms, which lets newer writers starve a waiting one.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

struct LockWait {
    wal_path: PathBuf,
    wal_version: Option<FileVersion>,
    started_at: Instant,
    wal_changed_at: Instant,
}

// SQLite's callback takes no user data.
thread_local!(static LOCK_WAIT: RefCell<Option<LockWait>> = const { RefCell::new(None) });

impl Database {
    /// Opens the database for use on this thread by a hook.
    pub fn open_for_hook(data_directory: &Path) -> Result<Self> {
        let mut database = Self::open(data_directory, STALL_TIMEOUT)?;
        let now = Instant::now();
        let wal_path = database.path.with_extension("db-wal");
        LOCK_WAIT.set(Some(LockWait { wal_path, wal_version: None, started_at: now, wal_changed_at: now }));
        let result = database.connection.busy_handler(Some(wait_for_lock));
        database.classify_error(result)?;
        Ok(database)
    }
}

/// Returns whether to try again. `attempt_count` is 0 at the start of each wait.
fn wait_for_lock(attempt_count: i32) -> bool {
    thread::sleep(POLL_INTERVAL);
    LOCK_WAIT.with_borrow_mut(|wait| {
        let Some(wait) = wait else { return false };
        let wal_version = FileVersion::from_path(&wait.wal_path);
        if attempt_count == 0 {
            wait.started_at = Instant::now();
        }
        if attempt_count == 0 || wal_version != wait.wal_version {
            wait.wal_version = wal_version;
            wait.wal_changed_at = Instant::now();
        }
        wait.wal_changed_at.elapsed() < STALL_TIMEOUT && wait.started_at.elapsed() < TOTAL_TIMEOUT
    })
}
