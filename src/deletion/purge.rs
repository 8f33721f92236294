//! Deletes context-watch's files from the data directory, which other programs may share.
//!
//! Nothing is written, and the files that identify the others are deleted last. A purge therefore works on a full disk,
//! and can be repeated after an interruption.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{
    db::{self, Database},
    storage::drafts,
    util::files,
};

/// Glob patterns for the sessions' files. No other program uses these names or those in `OTHER_FILE_PATTERNS`.
#[rustfmt::skip]
const SESSION_FILE_PATTERNS: [&str; 15] = [
    "handoffs/*/cycle-[0-9]*.md", "handoffs/*/cycle-[0-9]*.evidence.json", "handoffs/*/cycle-[0-9]*.jsonl.gz", "handoffs/*/hand-back.*",
    "handoffs/*/owed.json", "handoffs/*/predecessor.json", "handoffs/*/drafts.json", "handoffs/.cleared.*", "handoffs/.taken.*",
    "handoffs/.masked-[0-9]", "handoffs/.clear.*", "handoffs/*/inherited.md", "handoffs/*/page-[0-9]*.json",
    "handoffs/*/state.json", "handoffs/*/state.lock",
];
#[rustfmt::skip]
const OTHER_FILE_PATTERNS: [&str; 11] = [
    crate::daemon::test_alert::REQUEST_FILE_NAME, crate::daemon::test_alert::RESULTS_FILE_NAME,
    "hook-problem.txt", "last-good-config.toml", crate::channels::proxy::PROXY_FILE_NAME, "backups/settings-????????.*.json",
    "forgotten/????????????????.mark", "forgotten/*.unready", "forgotten/unfinished", ".masked-[0-9]",
    crate::storage::migration::MARKER_FILE_NAME,
];
/// Any program may use these names, so they are deleted only if the directory holds other files of context-watch.
const GENERIC_FILE_NAMES: [&str; 4] = ["daemon.lock", "daemon.json", "daemon.log", "daemon.log.1"];
const DATABASE_FILE_NAMES: [&str; 3] = ["ledger.db-wal", "ledger.db-shm", "ledger.db"];
const DATABASE_LOCK_FILE_NAME: &str = "ledger.lock";
const DIRECTORY_PATTERNS: [&str; 4] = ["handoffs/*", "handoffs", "backups", "forgotten"];
const LOG_FILE_NAMES: [&str; 3] = ["daemon.log", "daemon.log.1", "hook-problem.txt"];

/// Deletes the sessions' files, and their drafts in projects. Returns whether `data_dir` held any session file.
fn delete_session_files(data_dir: &Path) -> Result<bool> {
    let projects = Database::read_session_directories(data_dir);
    for session_directory in expand_glob(data_dir, "handoffs/*") {
        let session_id = session_directory.file_name().unwrap_or_default().to_string_lossy();
        for drafts_directory in drafts::list_recorded_directories(&session_directory) {
            drafts::remove_drafts_from_directory(&drafts_directory, &session_id, |_| true)?;
        }
    }
    for (session_id, project_directory) in projects {
        drafts::remove_drafts_from_directory(&project_directory.join(drafts::DIRECTORY_NAME), &session_id, |_| true)?;
    }
    delete_matching_files(data_dir, &SESSION_FILE_PATTERNS)
}

/// Deletes the sessions' files and the database, but not the settings backups. Returns whether it deleted anything.
pub fn delete_sessions_and_database(data_dir: &Path) -> Result<bool> {
    let mut has_deleted = delete_session_files(data_dir)?;
    // The database's lock file is kept, as a later purge recognises the directory by it.
    if db::has_context_watch_database(data_dir) {
        has_deleted |= delete_matching_files(data_dir, &DATABASE_FILE_NAMES)?;
    }
    Ok(has_deleted)
}

/// Deletes all of context-watch's files in `data_dir`. Returns whether it deleted anything.
pub fn purge_data_directory(data_dir: &Path) -> Result<bool> {
    let has_recognized_database = db::has_context_watch_database(data_dir);
    let mut unique_patterns = SESSION_FILE_PATTERNS.iter().chain(&OTHER_FILE_PATTERNS);
    let has_recognized_files = unique_patterns.any(|pattern| expand_glob(data_dir, pattern).next().is_some());
    let mut has_deleted = false;
    if has_recognized_database || has_recognized_files {
        has_deleted |= delete_matching_files(data_dir, &GENERIC_FILE_NAMES)?;
    }
    has_deleted |= delete_session_files(data_dir)?;
    has_deleted |= delete_matching_files(data_dir, &OTHER_FILE_PATTERNS)?;
    if has_recognized_database {
        has_deleted |= delete_matching_files(data_dir, &DATABASE_FILE_NAMES)?;
        has_deleted |= delete_matching_files(data_dir, &[DATABASE_LOCK_FILE_NAME])?;
    }
    // `remove_dir` deletes only empty directories.
    if has_deleted {
        for directory in DIRECTORY_PATTERNS.iter().flat_map(|pattern| expand_glob(data_dir, pattern)) {
            _ = fs::remove_dir(directory);
        }
    }
    _ = fs::remove_dir(data_dir);
    Ok(has_deleted)
}

/// Deletes the files that match `patterns`, and their temporary files. Returns whether there were any.
fn delete_matching_files(data_dir: &Path, patterns: &[&str]) -> Result<bool> {
    let temporary_paths = patterns.iter().flat_map(|pattern| expand_glob(data_dir, &to_temporary_pattern(pattern)));
    let regular_paths = patterns.iter().flat_map(|pattern| expand_glob(data_dir, pattern));
    let paths: Vec<PathBuf> = temporary_paths.chain(regular_paths).collect();
    paths.iter().try_for_each(|path| files::remove(path))?;
    Ok(!paths.is_empty())
}

/// Returns the pattern of the temporary files that an interrupted atomic write leaves for `pattern`.
fn to_temporary_pattern(pattern: &str) -> String {
    match pattern.rsplit_once('/') {
        Some((directory, name)) => format!("{directory}/.{name}.??????"),
        None => format!(".{pattern}.??????"),
    }
}

/// Returns the paths that match `pattern`, which is relative to `data_dir`.
fn expand_glob(data_dir: &Path, pattern: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&data_dir.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten()
}

/// Deletes the lines that satisfy `should_delete` from the daemon's logs and the hook's last error,
/// which name sessions.
pub(super) fn delete_log_lines(data_dir: &Path, should_delete: impl Fn(&str) -> bool) -> Result<()> {
    for name in LOG_FILE_NAMES {
        expand_glob(data_dir, &to_temporary_pattern(name)).try_for_each(|path| files::remove(&path))?;
        let path = data_dir.join(name);
        let text = files::read_text(&path)?.unwrap_or_default();
        let remaining_text: String = text.split_inclusive('\n').filter(|line| !should_delete(line)).collect();
        if remaining_text.len() == text.len() {
            continue;
        }
        if remaining_text.is_empty() {
            fs::remove_file(&path)?;
        } else {
            files::write_private(&path, remaining_text)?;
        }
    }
    Ok(())
}
