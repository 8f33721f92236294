//! Applies the current redaction rules to the titles and files that an earlier release stored.

use std::{fs, path::Path};

use anyhow::{Result, ensure};

use super::{
    legacy_evidence::{EVIDENCE_JSON_EXTENSION, EVIDENCE_MARKDOWN_EXTENSION, StoredEvidence},
    session_directory::{CycleFile, SNAPSHOT_EXTENSION},
    snapshot,
    store::Store,
};
use crate::{
    redaction::{mask_opaque_values, mask_secrets},
    util::files,
};

/// Marks a directory whose content has been redacted. The number is incremented when the rules detect more secrets.
const MARKER_FILE_NAME: &str = ".masked-2";

impl Store<'_> {
    pub fn needs_redaction_upgrade(&self) -> bool {
        [self.config.handoff.data_dir(), &self.config.handoff.directory].into_iter().any(is_upgrade_pending)
    }

    /// Redacts all sessions' titles and files once. Later calls only check for the two marker files.
    pub fn upgrade_redaction(&self) -> Result<()> {
        upgrade_once(self.config.handoff.data_dir(), || self.redact_titles())?;
        upgrade_once(&self.config.handoff.directory, || self.redact_files())
    }

    fn redact_titles(&self) -> Result<()> {
        let mut has_changed = false;
        for (session_id, titles) in self.database.list_titles()? {
            if mask_secrets(&titles) != titles {
                has_changed |=
                    self.database.update_titles(&session_id, |title| Some(mask_secrets(title).into_owned()))?;
            }
        }
        ensure!(
            !has_changed || self.database.purge_deleted_rows()?,
            "the ledger is in use, so its log still holds old titles"
        );
        Ok(())
    }

    fn redact_files(&self) -> Result<()> {
        for session_id in self.list_session_ids() {
            self.redact_legacy_evidence(&session_id)?;
            for CycleFile { extension, path, .. } in self.get_session_directory(&session_id).list_cycle_files() {
                if extension == SNAPSHOT_EXTENSION {
                    preserve_modification_time(&path, || redact_snapshot(&path))?;
                }
            }
        }
        Ok(())
    }

    fn redact_legacy_evidence(&self, session_id: &str) -> Result<()> {
        // Release 0.2.0 may have left this file behind.
        files::remove(&self.get_session_directory(session_id).path.join("owed.json"))?;
        for CycleFile { extension, path, .. } in self.get_session_directory(session_id).list_cycle_files() {
            if extension == EVIDENCE_JSON_EXTENSION
                && let Ok(mut evidence) = StoredEvidence::load(&path)
            {
                evidence.redact()?;
                preserve_modification_time(&path, || evidence.save(&path))?;
            } else if [EVIDENCE_JSON_EXTENSION, EVIDENCE_MARKDOWN_EXTENSION].contains(&extension.as_str()) {
                let text = files::read_text(&path)?.unwrap_or_default();
                preserve_modification_time(&path, || {
                    files::write_private(&path, mask_opaque_values(&mask_secrets(&text)).as_bytes())
                })?;
            }
        }
        Ok(())
    }
}

fn redact_snapshot(path: &Path) -> Result<()> {
    let client = snapshot::detect_client(path);
    let replacement = snapshot::write_redacted_copy(client, || snapshot::open_lines_at(path, 0), path)?;
    Ok(replacement.commit()?)
}

fn is_upgrade_pending(directory: &Path) -> bool {
    !directory.join(MARKER_FILE_NAME).exists() && directory.is_dir()
}

/// Runs `upgrade` unless `directory` has the marker file, and then creates that file.
fn upgrade_once(directory: &Path, upgrade: impl FnOnce() -> Result<()>) -> Result<()> {
    if is_upgrade_pending(directory) {
        upgrade()?;
        files::create_private_open_options().write(true).create(true).open(directory.join(MARKER_FILE_NAME))?;
    }
    Ok(())
}

/// Runs `rewrite` and restores the modification time of `path`, by which snapshots are evicted.
fn preserve_modification_time(path: &Path, rewrite: impl FnOnce() -> Result<()>) -> Result<()> {
    let modified = fs::metadata(path)?.modified()?;
    rewrite()?;
    files::set_modified(path, modified)
}
