//! Keeps the database current while a view is open, with or without a daemon. It raises no alerts.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use super::{error_log::ErrorLog, transcript_scanner::TranscriptScanner};
use crate::{
    clients::transcripts::Transcript,
    config::Config,
    db::{Database, Result},
    ingest::catch_up,
};

/// Ages and cache lifetimes are displayed in minutes, so a view needs a refresh this often without any event.
const MAX_REFRESH_INTERVAL: Duration = Duration::from_secs(20);
/// Applies when some changes would raise no file event.
const FALLBACK_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct TranscriptFollower {
    scanner: TranscriptScanner,
    error_log: ErrorLog,
    /// Detects the alerts and handoffs that other processes record. `None` if the watch could not be created.
    database_watcher: Option<RecommendedWatcher>,
}

impl TranscriptFollower {
    /// Creates a follower that calls `on_change`, on another thread, when a transcript or the database changes.
    pub fn new(data_dir: &Path, on_change: impl Fn() + Clone + Send + Sync + 'static) -> Self {
        let database_watcher = watch_directory(data_dir, on_change.clone()).ok();
        Self { scanner: TranscriptScanner::new(on_change), error_log: ErrorLog::default(), database_watcher }
    }

    /// Reads the changed transcripts, and returns how long the caller may wait for an event before the next call.
    pub fn update_database(&mut self, database: &Database, config: &Config) -> Result<Duration> {
        if let Err(error) = self.read_changed_transcripts(database, config) {
            self.scanner.request_scan();
            return Err(error);
        }
        self.scanner.check_roots(config);
        let needs_polling = self.scanner.has_missing_root() || self.database_watcher.is_none();
        let max_timeout = if needs_polling { FALLBACK_POLL_INTERVAL } else { MAX_REFRESH_INTERVAL };
        let time_until_scan = self.scanner.next_scan_at().saturating_duration_since(Instant::now());
        Ok(time_until_scan.min(max_timeout))
    }

    fn read_changed_transcripts(&mut self, database: &Database, config: &Config) -> Result<()> {
        let locations = self.scanner.take_changed_transcripts();
        let mut changed_transcripts: Vec<_> = locations
            .iter()
            .filter_map(|location| Transcript::from_path(&location.client_directory, &location.path).ok())
            .collect();
        if let Some(all_transcripts) = self.scanner.scan_if_due(config, &mut self.error_log) {
            changed_transcripts =
                catch_up::filter_changed_transcripts(&database.load_imported_files()?, all_transcripts);
        }
        changed_transcripts
            .iter()
            .try_for_each(|transcript| catch_up::ingest_transcript_if_readable(database, transcript))
    }
}

fn watch_directory(directory: &Path, on_change: impl Fn() + Send + 'static) -> notify::Result<RecommendedWatcher> {
    let watcher_config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
    let mut watcher = RecommendedWatcher::new(move |_| on_change(), watcher_config)?;
    watcher.watch(directory, RecursiveMode::NonRecursive)?;
    Ok(watcher)
}
