//! Decides which of the agent's file accesses are allowed without a permission prompt.

use std::path::Path;

use super::Hook;
use crate::{
    clients::hooks::{FileAccess, FileAccessRequest},
    config::Config,
    domain::session::Session,
    status::SessionStatus,
    util::files::{self, FileVersion},
};

/// Returns whether `path` may be a handoff. This excludes nearly every file without opening the database.
pub(super) fn may_target_handoff(path: &Path, config: &Config) -> bool {
    let is_project_document = config.handoff.document.as_ref().is_some_and(|name| path.ends_with(name));
    path.starts_with(&config.handoff.directory) || is_project_document
}

impl Hook<'_> {
    /// Returns whether the requested file access needs no prompt. `status` is `None` before the first response.
    ///
    /// Only exact paths are allowed, and never a link, which could point to another file.
    pub(super) fn is_file_access_allowed(
        &self,
        file_access: &FileAccessRequest,
        session: &Session,
        status: Option<&SessionStatus>,
    ) -> bool {
        let FileAccessRequest { path, access } = file_access;
        let store = self.get_store();
        if let Some(project_directory) = &session.metadata.working_directory
            && store.get_project_document_path(session).as_ref() == Some(path)
        {
            // The document holds other sessions' sections, so it is never overwritten, and is edited only on request.
            let overwrites_text = *access == FileAccess::Overwrite
                && FileVersion::from_path(path).is_some_and(|version| version.size > 0);
            let is_handoff_requested = status.is_some_and(|status| status.handoffs.current.requested_at.is_some());
            return is_handoff_requested && !overwrites_text && !contains_link(path, project_directory.as_ref());
        }
        let is_current_handoff = status.is_some_and(|status| status.handoff_path == *path);
        let is_session_file = path.parent() == Some(&store.get_session_directory(&session.id).path) && path.is_file();
        let is_permitted = is_current_handoff || (*access == FileAccess::Read && is_session_file);
        is_permitted && !contains_link(path, &self.config.handoff.directory)
    }
}

/// Returns whether `path` has another hard link, or has a symlink among its components below `base_directory`.
fn contains_link(path: &Path, base_directory: &Path) -> bool {
    let mut ancestors = path.ancestors().take_while(|ancestor| *ancestor != base_directory);
    files::has_hard_link(path) || ancestors.any(Path::is_symlink)
}
