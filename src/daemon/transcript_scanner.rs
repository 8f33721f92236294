//! Finds the transcripts that may have changed, through file events where available and through periodic scans.

use std::{
    collections::HashSet,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use tracing::warn;

use super::{
    error_log::ErrorLog,
    file_watcher::{self, FileWatcher},
};
use crate::{
    clients::{
        ClientDirectory,
        client_directory::TranscriptRoot,
        transcripts::{Transcript, TranscriptListing, TranscriptLocation},
    },
    config::Config,
    ingest,
};

/// File events can be lost silently, so all transcripts are listed at this interval.
const RESCAN_INTERVAL: Duration = Duration::from_secs(300);
/// Applies when file events are unavailable and no interval is configured.
const FALLBACK_SCAN_INTERVAL: Duration = Duration::from_secs(2);
/// A check of hundreds of roots is slow, so the interval between checks is this multiple of a check's duration.
const ROOT_CHECK_INTERVAL_FACTOR: u32 = 1_000;
const MAX_ROOT_CHECK_INTERVAL: Duration = Duration::from_secs(20);
/// New directories with more transcripts than this hold old sessions, which a scan queues at low priority.
const MAX_NEW_DIRECTORY_TRANSCRIPTS: usize = 32;
const FILE_EVENTS_ERROR_KEY: &str = "file events";

pub struct TranscriptScanner {
    on_event: Arc<dyn Fn() + Send + Sync>,
    /// `None` while polling.
    watcher: Option<FileWatcher>,
    /// The roots that existed at any earlier scan.
    seen_roots: HashSet<PathBuf>,
    /// The client directories at the last scan.
    client_directories: Vec<ClientDirectory>,
    next_root_check_at: Instant,
    next_scan_at: Instant,
}

impl TranscriptScanner {
    /// Creates a scanner that calls `on_event`, on another thread, after each file event.
    pub fn new(on_event: impl Fn() + Send + Sync + 'static) -> Self {
        let now = Instant::now();
        Self {
            on_event: Arc::new(on_event),
            watcher: None,
            seen_roots: HashSet::new(),
            client_directories: Vec::new(),
            next_root_check_at: now,
            next_scan_at: now,
        }
    }

    pub fn next_scan_at(&self) -> Instant {
        self.next_scan_at
    }

    pub fn request_scan(&mut self) {
        self.next_scan_at = Instant::now();
    }

    /// Drops the watches, and requests a scan that recreates them.
    pub fn reset_watcher(&mut self) {
        self.watcher = None;
        self.request_scan();
    }

    /// Resets the watcher if a root has changed.
    ///
    /// No event reports a new root or a retargeted symlink, so this must be called periodically.
    pub fn check_roots(&mut self, config: &Config) {
        let started_at = Instant::now();
        if started_at < self.next_root_check_at {
            return;
        }
        let is_watcher_outdated = self.watcher.as_ref().is_some_and(FileWatcher::is_outdated);
        if is_watcher_outdated || self.client_directories != ingest::list_client_directories(config) {
            self.reset_watcher();
        }
        let interval = (started_at.elapsed() * ROOT_CHECK_INTERVAL_FACTOR).min(MAX_ROOT_CHECK_INTERVAL);
        self.next_root_check_at = started_at + interval;
    }

    /// Returns whether a root has no watch because it is missing, so that `check_roots` should be called again soon.
    pub fn has_missing_root(&self) -> bool {
        self.watcher.as_ref().is_some_and(FileWatcher::has_missing_root)
    }

    /// Returns the transcripts that had a file event since the last call, and watches any new directories.
    pub fn take_changed_transcripts(&mut self) -> HashSet<TranscriptLocation> {
        let Some(watcher) = &mut self.watcher else { return HashSet::new() };
        let mut changes = watcher.take_changes();
        changes.directories.retain(|(directory, _)| directory.path.is_dir());
        let watch_result = changes
            .directories
            .iter()
            .try_for_each(|(directory, depth)| watcher.watch_directory(&directory.path, *depth));
        if changes.has_lost_events {
            warn!("file events were lost; rescanning");
        }
        if changes.has_lost_events || changes.has_root_changed || watch_result.is_err() {
            self.reset_watcher();
        }
        // Files can be written to a new directory before its watch is added.
        let mut listing = TranscriptListing::default();
        for (TranscriptLocation { client_directory, path }, depth) in changes.directories {
            for directory in listing.list_transcript_directories(&TranscriptRoot { path, depth }) {
                listing.scan_directory(&client_directory, &directory, |_| true);
            }
        }
        if listing.errors.is_empty() && listing.transcripts.len() <= MAX_NEW_DIRECTORY_TRANSCRIPTS {
            changes.transcripts.extend(listing.transcripts.iter().map(Transcript::to_location));
        } else {
            self.request_scan();
        }
        changes.transcripts
    }

    /// Returns all transcripts if a scan is due. The watches are added before the listing, so that no write is missed.
    pub fn scan_if_due(&mut self, config: &Config, error_log: &mut ErrorLog) -> Option<Vec<Transcript>> {
        if Instant::now() < self.next_scan_at {
            return None;
        }
        let client_directories = ingest::list_client_directories(config);
        if client_directories != self.client_directories {
            self.watcher = None;
        }
        self.client_directories = client_directories;
        if self.watcher.is_none() && config.poll_interval.is_none() {
            self.start_watcher(error_log);
        }
        let interval = if self.watcher.is_some() {
            RESCAN_INTERVAL
        } else {
            config.poll_interval.unwrap_or(FALLBACK_SCAN_INTERVAL)
        };
        self.next_scan_at = Instant::now() + interval;

        self.report_deleted_roots(error_log);
        let listing = TranscriptListing::scan_sequential(&self.client_directories, |_| true);
        for (path, error) in listing.errors {
            error_log.log_if_changed(&path.to_string_lossy(), ingest::format_read_error(&path, &error));
        }
        Some(listing.transcripts)
    }

    fn start_watcher(&mut self, error_log: &mut ErrorLog) {
        let on_event = self.on_event.clone();
        match FileWatcher::new(&self.client_directories, move || on_event()) {
            Ok(watcher) => {
                error_log.mark_resolved(FILE_EVENTS_ERROR_KEY);
                self.watcher = Some(watcher);
            }
            Err(error) => error_log.log_if_changed(FILE_EVENTS_ERROR_KEY, file_watcher::format_watch_error(error)),
        }
    }

    fn report_deleted_roots(&mut self, error_log: &mut ErrorLog) {
        for TranscriptRoot { path, .. } in self.client_directories.iter().flat_map(ClientDirectory::list_roots) {
            let error_key = path.display().to_string();
            if path.is_dir() {
                error_log.mark_resolved(&error_key);
                self.seen_roots.insert(path);
            } else if self.seen_roots.contains(&path) {
                error_log.log_if_changed(&error_key, format!("{error_key} has gone; waiting for it"));
            }
        }
    }
}
