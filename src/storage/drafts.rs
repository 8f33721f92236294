//! Drafts: the handoffs that a sandboxed agent writes inside its project, in a directory that git ignores.
//!
//! Each draft is copied to the session's directory, and deleted when its cycle or session ends.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use super::{migration::DRAFTS_FILE_NAME, session_directory::SessionDirectory, store::Store};
use crate::{
    clients,
    domain::session::Session,
    util::{
        files::{self, FileVersion},
        timeout,
    },
};

pub const DIRECTORY_NAME: &str = ".context-watch";
const GITIGNORE_FILE_NAME: &str = ".gitignore";
/// This exact content distinguishes the generated file from one that belongs to the project.
const GITIGNORE_CONTENT: &str = "# context-watch made this folder, and takes it away again.\n*\n";

impl Store<'_> {
    /// Returns the drafts directory in the session's current project, or `None` if the session needs no drafts.
    fn get_drafts_directory(&self, session: &Session) -> Option<PathBuf> {
        let is_sandboxed = clients::find_by_name(&session.client).is_some_and(|client| client.is_sandboxed);
        let needs_drafts = is_sandboxed && self.get_project_document_path(session).is_none();
        let project_directory = Path::new(session.metadata.working_directory.as_deref()?);
        (needs_drafts && project_directory.is_absolute()).then(|| project_directory.join(DIRECTORY_NAME))
    }

    /// Returns the current drafts directory, and those in the session's earlier working directories.
    fn list_drafts_directories(&self, session: &Session) -> BTreeSet<PathBuf> {
        let mut directories = self.get_session_directory(&session.id).load_state_or_default().draft_directories;
        directories.extend(self.get_drafts_directory(session));
        directories
    }

    pub(super) fn get_draft_path(&self, session: &Session, cycle: i64) -> Option<PathBuf> {
        Some(self.get_drafts_directory(session)?.join(format_draft_name(&session.id, cycle)))
    }

    /// Creates the directory in which the agent writes its handoff.
    pub fn prepare_handoff_directory(&self, session: &Session) -> Result<()> {
        let session_directory = self.get_session_directory(&session.id);
        session_directory.create()?;
        let Some(directory) = self.get_drafts_directory(session) else { return Ok(()) };
        ensure!(directory.parent().is_some_and(Path::is_dir), "the parent of {} does not exist", directory.display());
        ensure!(!directory.is_symlink(), "{} is a link; remove it", directory.display());
        // A session can change its working directory, so each drafts directory is recorded.
        session_directory.update_state(|state| state.draft_directories.insert(directory.clone()))?;
        files::create_private_directory(&directory)?;
        if let Ok(mut gitignore_file) = File::create_new(directory.join(GITIGNORE_FILE_NAME)) {
            gitignore_file.write_all(GITIGNORE_CONTENT.as_bytes())?;
        }
        // After a resume the agent may extend its earlier handoff, so a deleted draft is recreated.
        let draft_path = directory.join(format_draft_name(&session.id, session.cycle()));
        if fs::symlink_metadata(&draft_path).is_err() {
            copy_if_newer(&self.get_stored_handoff_path(session, session.cycle()), &draft_path)?;
        }
        Ok(())
    }

    /// Copies the session's drafts to its directory, and deletes those that the agent no longer needs.
    ///
    /// A draft that cannot be copied is kept for the next call.
    pub fn store_and_prune_drafts(&self, session: &Session, has_ended: bool) {
        let Some(current_directory) = self.get_drafts_directory(session) else { return };
        for directory in self.list_drafts_directories(session) {
            if !is_responsive_non_symlink_directory(&directory) {
                continue;
            }
            let is_directory_obsolete = has_ended || directory != current_directory;
            for cycle in (session.cycle() - 1).max(0)..=session.cycle() {
                let draft_path = directory.join(format_draft_name(&session.id, cycle));
                if draft_path.is_symlink() || !draft_path.is_file() {
                    continue;
                }
                let is_stored = self.store_draft(session, cycle, &draft_path).is_ok();
                if is_stored && (is_directory_obsolete || cycle < session.cycle()) {
                    _ = fs::remove_file(draft_path);
                    remove_directory_if_unused(&directory);
                }
            }
            // If the agent ignored the request, the directory has no draft.
            if is_directory_obsolete {
                remove_directory_if_unused(&directory);
            }
        }
    }

    fn store_draft(&self, session: &Session, cycle: i64, draft_path: &Path) -> Result<()> {
        self.get_session_directory(&session.id).create()?;
        copy_if_newer(draft_path, &self.get_stored_handoff_path(session, cycle))
    }

    /// Deletes the session's drafts whose paths satisfy `should_delete`.
    pub fn remove_drafts(&self, session: &Session, should_delete: impl Fn(&Path) -> bool) -> Result<()> {
        for directory in self.list_drafts_directories(session) {
            remove_drafts_from_directory(&directory, &session.id, &should_delete)?;
        }
        Ok(())
    }
}

/// Returns the drafts directories that are recorded in `session_directory`.
pub fn list_recorded_directories(session_directory: &Path) -> Vec<PathBuf> {
    let state = SessionDirectory { path: session_directory.to_owned() }.load_state_or_default();
    // `uninstall --purge` does not migrate first.
    let legacy_directories: Vec<PathBuf> =
        files::read_json(&session_directory.join(DRAFTS_FILE_NAME)).unwrap_or_default();
    state.draft_directories.into_iter().chain(legacy_directories).collect()
}

/// Deletes a session's drafts whose paths satisfy `should_delete`, and then `directory` if it is unused.
pub fn remove_drafts_from_directory(
    directory: &Path,
    session_id: &str,
    should_delete: impl Fn(&Path) -> bool,
) -> Result<()> {
    if !is_responsive_non_symlink_directory(directory) {
        return Ok(());
    }
    let prefix = format!("{session_id}-cycle-");
    for name in files::list_entry_names(directory) {
        let path = directory.join(&name);
        // The name of a temporary file starts with a dot.
        if name.trim_start_matches('.').starts_with(&prefix) && should_delete(&path) {
            files::remove(&path)?;
        }
    }
    remove_directory_if_unused(directory);
    Ok(())
}

fn format_draft_name(session_id: &str, cycle: i64) -> String {
    format!("{session_id}-cycle-{cycle}.md")
}

/// Returns whether `path` is a directory that is neither a symlink nor on an unresponsive mount.
fn is_responsive_non_symlink_directory(path: &Path) -> bool {
    let thread_path = path.to_owned();
    let is_real_directory = move || thread_path.is_dir() && !thread_path.is_symlink();
    timeout::run_with_timeout(path.parent().unwrap_or(path), is_real_directory) == Some(true)
}

/// Deletes `directory` if it holds only the generated `.gitignore`.
fn remove_directory_if_unused(directory: &Path) {
    let gitignore_path = directory.join(GITIGNORE_FILE_NAME);
    if files::list_entry_names(directory).all(|name| name == GITIGNORE_FILE_NAME)
        && fs::read(&gitignore_path).is_ok_and(|content| content == GITIGNORE_CONTENT.as_bytes())
    {
        _ = fs::remove_file(gitignore_path).and_then(|()| fs::remove_dir(directory));
    }
}

/// Copies `source` to `destination` and preserves its modification time, which is the handoff's timestamp.
///
/// Does nothing if `source` is missing, or older than `destination`.
fn copy_if_newer(source: &Path, destination: &Path) -> Result<()> {
    let Some(source_version) = FileVersion::from_path(source) else { return Ok(()) };
    let is_destination_current = FileVersion::from_path(destination)
        .is_some_and(|version| version == source_version || version.modified_nanos > source_version.modified_nanos);
    if is_destination_current {
        return Ok(());
    }
    let modified_at = fs::metadata(source)?.modified()?;
    files::write_private(destination, files::read(source)?.unwrap_or_default())?;
    files::set_modified(destination, modified_at)
}
