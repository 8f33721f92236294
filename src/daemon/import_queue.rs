//! The low-priority work that a scan finds: a backlog of changed transcripts, and a bulk import of new ones.

use std::{collections::VecDeque, mem, time::Duration};

use tracing::info;

use super::transcript_scanner::TranscriptScanner;
use crate::{
    clients::transcripts::{Transcript, TranscriptLocation},
    db::{Database, Result, sessions::ImportedFiles},
    domain::rules,
    ingest::import::{self, BulkImport, ImportProgress, ImportedSession},
};

pub struct ImportQueue {
    /// The transcripts to read incrementally, newest first.
    backlog: VecDeque<TranscriptLocation>,
    bulk_import: Option<BulkImport>,
    /// `bulk_import` may have another batch ready.
    may_have_batch: bool,
    /// A scan ran during `bulk_import` and skipped older transcripts, so it must be repeated afterwards.
    needs_rescan: bool,
    /// The queue has not been drained since the daemon started.
    is_initial_import: bool,
}

impl ImportQueue {
    pub fn new() -> Self {
        Self {
            backlog: VecDeque::new(),
            bulk_import: None,
            may_have_batch: false,
            needs_rescan: false,
            is_initial_import: true,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.backlog.is_empty() && self.bulk_import.is_none()
    }

    /// Returns whether the main loop can make progress without waiting for a reader thread.
    pub fn has_ready_work(&self) -> bool {
        if !self.backlog.is_empty() {
            return true;
        }
        if self.bulk_import.is_some() { self.may_have_batch } else { self.is_initial_import }
    }

    /// Replaces the backlog with `changed_transcripts`, and starts a bulk import of `new_transcripts`.
    ///
    /// If a bulk import is already running, the new transcripts that were modified since its start are added to the
    /// backlog, and the others are left for a rescan. Reader threads call `on_batch_ready`.
    pub fn enqueue_scan_results(
        &mut self,
        new_transcripts: Vec<Transcript>,
        changed_transcripts: &[Transcript],
        on_batch_ready: impl Fn() + Clone + Send + 'static,
    ) {
        self.backlog = VecDeque::new();
        if let Some(bulk_import) = &self.bulk_import {
            self.needs_rescan = true;
            let active_transcripts = new_transcripts
                .iter()
                .filter(|transcript| transcript.file_version.modified_at() >= bulk_import.started_at);
            self.backlog.extend(active_transcripts.map(Transcript::to_location));
        } else if !new_transcripts.is_empty() {
            self.bulk_import = Some(BulkImport::start(new_transcripts, import::BACKGROUND_OPTIONS, on_batch_ready));
        }
        self.backlog.extend(changed_transcripts.iter().map(Transcript::to_location));
    }

    pub fn push_front(&mut self, location: TranscriptLocation) {
        self.backlog.push_front(location);
    }

    pub fn pop_front(&mut self) -> Option<TranscriptLocation> {
        self.backlog.pop_front()
    }

    /// Records that a reader thread may have finished a batch since the last call of `store_next_batch`.
    pub fn mark_batch_possibly_ready(&mut self) {
        self.may_have_batch = true;
    }

    /// Stores one batch of the bulk import if one is ready, and adds its finished transcripts to `imported_files`.
    ///
    /// At the end of the import, it requests any postponed rescan from `scanner`.
    pub fn store_next_batch(
        &mut self,
        database: &Database,
        imported_files: &mut ImportedFiles,
        scanner: &mut TranscriptScanner,
    ) -> Result<()> {
        let Some(bulk_import) = &mut self.bulk_import else { return Ok(()) };
        match bulk_import.save_next_batch(database, Duration::ZERO)? {
            ImportProgress::Saved(batch) => {
                for ImportedSession { transcript, is_complete, last_activity } in batch {
                    let is_too_old_for_alerts = last_activity
                        .is_some_and(|time| bulk_import.started_at - time > rules::LONG_CACHE_LIFETIME_MILLIS);
                    if is_complete && is_too_old_for_alerts {
                        imported_files.insert(&transcript.path, transcript.file_version);
                    } else {
                        // The rest of the transcript must be read, or its rules evaluated.
                        self.backlog.push_back(transcript.to_location());
                    }
                }
            }
            ImportProgress::Pending => self.may_have_batch = false,
            ImportProgress::Finished => {
                self.bulk_import = None;
                if mem::take(&mut self.needs_rescan) {
                    scanner.request_scan();
                }
            }
        }
        Ok(())
    }

    pub fn cancel_bulk_import(&mut self) {
        self.bulk_import = None;
    }

    /// Logs the end of the initial import and frees the backlog's memory. Later calls do nothing.
    pub fn finish_initial_import(&mut self) {
        if mem::take(&mut self.is_initial_import) {
            self.backlog.shrink_to_fit();
            info!("caught up with every transcript");
        }
    }
}
