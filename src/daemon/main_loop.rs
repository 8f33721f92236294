//! The daemon's main loop. It owns all mutable state: other threads only send it a `LoopEvent`.

use std::{
    collections::HashSet,
    io, mem,
    ops::Range,
    sync::mpsc::{Receiver, SyncSender},
    time::{Duration, Instant},
};

use tracing::{info, warn};

use super::{
    alert_dispatcher::{self, AlertDispatcher},
    change_detector::ChangeDetector,
    clock::ClockSample,
    error_log::{DATABASE_ERROR_KEY, ErrorLog},
    import_queue::ImportQueue,
    maintenance::MaintenanceTasks,
    poll_schedule::PollSchedule,
    transcript_scanner::TranscriptScanner,
};
use crate::{
    channels::DeliveryResult,
    clients::{
        ClientDirectory,
        client_directory::TranscriptRoot,
        transcripts::{Transcript, TranscriptLocation},
    },
    config::{AppPaths, Config},
    db::{
        self, Database, Result,
        sessions::{ImportedFiles, StoredTranscript},
    },
    domain::rules,
    ingest::{self, catch_up},
    status::StatusLoader,
    ui,
    util::{
        files::{self, FileVersion},
        text,
        time::{MINUTE, Millis, Time},
    },
};

/// A session with activity within this duration is active, and is read at every poll.
const ACTIVE_SESSION_WINDOW: Millis = MINUTE;
/// Each query of a poll returns at most this many sessions, latest first.
const MAX_SESSIONS_PER_POLL: u32 = 32;
/// The import queue is processed for this long per iteration, so that it does not delay active sessions.
const IMPORT_TIME_SLICE: Duration = Duration::from_millis(4);
const DATABASE_RETRY_DELAY: Duration = Duration::from_secs(2);
const DATABASE_LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

pub enum LoopEvent {
    /// A file has changed, or an import batch is ready.
    WorkAvailable,
    SendFinished {
        channel_name: String,
        result: DeliveryResult,
    },
    Stop,
}

pub enum ExitReason {
    StopRequested,
    /// The database file was deleted or replaced, and possibly the lock file too.
    DatabaseReplaced,
}

pub struct Daemon {
    paths: AppPaths,
    config: Config,
    /// `None` if the config file does not exist.
    config_version: Option<FileVersion>,
    database: Database,
    database_file_id: Option<u64>,
    /// Set after a database error. All work is suspended until then.
    database_retry_at: Option<Instant>,
    /// The file version of each fully read transcript.
    ///
    /// Cached so that an idle rescan does not access the database: even a read writes the file's access time.
    imported_files: ImportedFiles,
    /// The transcripts to read and evaluate before those in `import_queue`.
    priority_transcripts: HashSet<TranscriptLocation>,
    import_queue: ImportQueue,
    poll_schedule: PollSchedule,
    scanner: TranscriptScanner,
    change_detector: ChangeDetector,
    dispatcher: AlertDispatcher,
    maintenance: MaintenanceTasks,
    error_log: ErrorLog,
}

impl Daemon {
    /// Opens the database and runs the first scan. Fails if the database cannot be read.
    pub fn new(
        paths: &AppPaths,
        config: Config,
        config_version: Option<FileVersion>,
        dispatcher: AlertDispatcher,
    ) -> Result<Self> {
        let database = Database::open(&paths.data_dir, DATABASE_LOCK_TIMEOUT)?;
        let read_files = database.load_imported_files()?;
        let mut daemon = Self {
            paths: paths.clone(),
            config,
            config_version,
            database,
            database_file_id: files::get_file_id(&db::get_database_path(&paths.data_dir)),
            database_retry_at: None,
            imported_files: read_files,
            priority_transcripts: HashSet::new(),
            import_queue: ImportQueue::new(),
            poll_schedule: PollSchedule::new(Instant::now()),
            scanner: TranscriptScanner::new(create_waker(&dispatcher.event_sender)),
            change_detector: ChangeDetector::default(),
            dispatcher,
            maintenance: MaintenanceTasks::default(),
            error_log: ErrorLog::default(),
        };
        daemon.scan_if_due()?;
        daemon.log_watched_paths();
        // The daemon may have started with the last valid config. This reports any error in the current file.
        daemon.load_config();
        Ok(daemon)
    }

    fn log_watched_paths(&self) {
        let suffix = if self.config_version.is_some() { "" } else { " does not exist, so the defaults apply" };
        info!("config: {}{suffix}", self.paths.config_file.display());
        for TranscriptRoot { path, .. } in
            ingest::list_client_directories(&self.config).iter().flat_map(ClientDirectory::list_roots)
        {
            let suffix = if path.is_dir() { "" } else { ", which does not exist yet" };
            info!("watching {}{suffix}", path.display());
        }
    }

    /// Runs the loop until a stop is requested or the database is replaced.
    ///
    /// Fails only if a newer release has migrated the database, so that the service manager starts that release.
    pub fn run(&mut self, event_receiver: &Receiver<LoopEvent>) -> Result<ExitReason> {
        let mut previous_sample = ClockSample::now();
        loop {
            if self.database_retry_at.is_none_or(|retry_at| retry_at <= Instant::now()) {
                // Sends in flight must finish first, or their results would be recorded in the new database.
                if self.is_database_replaced() && !self.dispatcher.is_sending() {
                    self.dismiss_displayed_alerts();
                    return Ok(ExitReason::DatabaseReplaced);
                }
                self.process_work_with_recovery()?;
            }
            let timeout = self.compute_next_deadline().saturating_duration_since(Instant::now());
            let first_event = event_receiver.recv_timeout(timeout).ok();

            let sample = ClockSample::now();
            if let Some(description) = sample.describe_discontinuity(&previous_sample, timeout) {
                warn!("{description}; rescanning");
                self.scanner.request_scan();
                self.poll_schedule.request_immediate_poll(Instant::now());
            }
            previous_sample = sample;

            let mut should_stop = false;
            for event in first_event.into_iter().chain(event_receiver.try_iter()) {
                match event {
                    LoopEvent::WorkAvailable => {}
                    LoopEvent::SendFinished { channel_name, result } => {
                        self.dispatcher.handle_send_result(channel_name, result, &mut self.error_log);
                    }
                    LoopEvent::Stop => should_stop = true,
                }
            }
            if should_stop {
                return Ok(ExitReason::StopRequested);
            }
        }
    }

    /// Waits up to `SHUTDOWN_TIMEOUT` for sends in flight and records them, so that the next start does
    /// not repeat them.
    pub fn shut_down(&mut self, event_receiver: &Receiver<LoopEvent>) -> Result<()> {
        let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
        while self.dispatcher.is_sending() {
            let timeout = deadline.saturating_duration_since(Instant::now());
            let Ok(event) = event_receiver.recv_timeout(timeout) else { break };
            if let LoopEvent::SendFinished { channel_name, result } = event {
                self.dispatcher.handle_send_result(channel_name, result, &mut self.error_log);
            }
        }
        info!("stopping");
        self.dispatcher.record_deliveries(&self.database)
    }

    /// Returns false if the data directory is merely inaccessible, as that error may be temporary.
    fn is_database_replaced(&self) -> bool {
        let path = db::get_database_path(&self.paths.data_dir);
        files::get_file_id(&path) != self.database_file_id && path.try_exists().is_ok()
    }

    /// Dismisses the old database's notifications. Alerts that still apply are raised again in the new database.
    fn dismiss_displayed_alerts(&self) {
        for session_id in self.database.list_sessions_with_visible_alerts(MAX_SESSIONS_PER_POLL).unwrap_or_default() {
            _ = alert_dispatcher::dismiss_session_alerts(
                &self.database,
                &self.config,
                &session_id,
                &self.dispatcher.runtime,
            );
        }
    }

    /// Returns the time at which the loop must run again if no event arrives.
    fn compute_next_deadline(&self) -> Instant {
        if let Some(retry_at) = self.database_retry_at {
            return retry_at;
        }
        let now = Instant::now();
        let mut deadline = self.poll_schedule.next_poll_at().min(self.scanner.next_scan_at());
        if !self.priority_transcripts.is_empty() {
            deadline = deadline.min(now);
        }
        if self.import_queue.has_ready_work() {
            deadline = deadline.min(self.dispatcher.get_import_pause_end().unwrap_or(now));
        }
        if let Some(retry_at) = self.dispatcher.get_next_retry_time() {
            deadline = deadline.min(retry_at);
        }
        deadline
    }

    /// Calls `process_work`. After a database error, it logs the error and schedules a retry on a new connection.
    fn process_work_with_recovery(&mut self) -> Result<()> {
        let is_retry = self.database_retry_at.take().is_some();
        let reopen_result = if is_retry { self.reopen_database() } else { Ok(()) };
        match reopen_result.and_then(|()| self.process_work()) {
            Ok(()) => {
                if self.priority_transcripts.is_empty() && self.import_queue.is_empty() {
                    self.error_log.mark_resolved(DATABASE_ERROR_KEY);
                }
            }
            Err(error @ db::Error::SchemaTooNew(_)) => return Err(error),
            Err(error) => {
                self.error_log.log_if_first(DATABASE_ERROR_KEY, error.to_string());
                self.database_retry_at = Some(Instant::now() + DATABASE_RETRY_DELAY);
            }
        }
        Ok(())
    }

    /// Opens a new connection, as a read-only one never becomes writable, and rescans for the work that failed.
    fn reopen_database(&mut self) -> Result<()> {
        self.scanner.request_scan();
        self.import_queue.cancel_bulk_import();
        self.database = Database::open(&self.paths.data_dir, DATABASE_LOCK_TIMEOUT)?;
        self.imported_files = self.database.load_imported_files()?;
        Ok(())
    }

    /// Processes the priority transcripts, and then either a part of the import queue or the maintenance tasks.
    fn process_work(&mut self) -> Result<()> {
        self.reload_config_if_changed();
        self.priority_transcripts.extend(self.scanner.take_changed_transcripts());
        if self.poll_schedule.next_poll_at() <= Instant::now() {
            self.poll_sessions()?;
        }
        self.scan_if_due()?;
        for location in mem::take(&mut self.priority_transcripts) {
            let is_finished = self.process_transcript(&location)?;
            if !is_finished {
                self.priority_transcripts.insert(location);
            }
        }
        self.dispatcher.dispatch_pending_alerts(&self.database, &self.config)?;

        if self.import_queue.is_empty() {
            self.import_queue.finish_initial_import();
            return self.maintenance.run_due_tasks(&self.database, &self.config, &mut self.error_log);
        }
        self.import_queue.mark_batch_possibly_ready();
        if self.dispatcher.get_import_pause_end().is_none() {
            self.process_import_queue()?;
        }
        Ok(())
    }

    fn reload_config_if_changed(&mut self) {
        let version = FileVersion::from_path(&self.paths.config_file);
        if version == self.config_version {
            return;
        }
        self.config_version = version;
        if let Some(config) = self.load_config() {
            info!("applied the change to {}", self.paths.config_file.display());
            self.config = config;
            self.scanner.reset_watcher();
        }
    }

    /// Loads the config file and saves it as the last valid config. An error is logged and shown on the desktop.
    fn load_config(&self) -> Option<Config> {
        match Config::load(&self.paths) {
            Ok(_) => Config::load_with_fallback(&self.paths, &mut Vec::new()).ok(),
            Err(error) => {
                warn!("{error:#}; keeping the last valid config");
                self.dispatcher.notify_desktop(&self.config, ui::alert::build_config_error_message(Time::now()));
                None
            }
        }
    }

    /// Adds the sessions that are due for a poll to `priority_transcripts`, and schedules the next poll.
    fn poll_sessions(&mut self) -> Result<()> {
        // This fails if a newer release has migrated the database.
        self.database.check_schema_version()?;
        self.dispatcher.send_test_alert_if_requested(&self.paths.data_dir, &self.config);
        self.scanner.check_roots(&self.config);

        let now = Instant::now();
        let recent_range = rules::get_recent_period(Time::now());
        let active_range = Time::now() - ACTIVE_SESSION_WINDOW..recent_range.end;
        let active_transcripts = self.list_transcripts(active_range, Some(MAX_SESSIONS_PER_POLL))?;
        if self.poll_schedule.claim_idle_poll(now) {
            self.poll_idle_sessions(recent_range)?;
            if self.poll_schedule.claim_dormant_poll(now) {
                self.poll_dormant_sessions()?;
            }
            self.poll_displayed_alerts()?;
        }
        let needs_fast_poll = !active_transcripts.is_empty() || self.scanner.has_missing_root();
        self.poll_schedule.schedule_next_poll(now, needs_fast_poll);
        self.priority_transcripts.extend(active_transcripts);
        self.priority_transcripts.extend(self.poll_schedule.extract_expired_timers(Time::now()));
        Ok(())
    }

    fn poll_idle_sessions(&mut self, activity_range: Range<Time>) -> Result<()> {
        let mut locations = self.list_transcripts(activity_range, Some(MAX_SESSIONS_PER_POLL))?;
        let has_external_change = self.change_detector.detect_changes(&self.database)?;
        if !has_external_change {
            locations.retain(|location| self.has_transcript_changed(location));
        }
        self.priority_transcripts.extend(locations);
        Ok(())
    }

    fn poll_dormant_sessions(&mut self) -> Result<()> {
        let mut locations = self.list_transcripts(Time(i64::MIN)..Time::now(), Some(MAX_SESSIONS_PER_POLL))?;
        locations.retain(|location| self.has_transcript_changed(location));
        self.priority_transcripts.extend(locations);
        Ok(())
    }

    /// Evaluates the sessions that have a notification, as no file event reports a session's end or a written handoff.
    fn poll_displayed_alerts(&mut self) -> Result<()> {
        let session_ids = self.database.list_sessions_with_visible_alerts(MAX_SESSIONS_PER_POLL)?;
        self.dispatcher.reconcile_urgent_alerts(&self.database, &self.config, !session_ids.is_empty())?;
        for session_id in session_ids {
            let result = self.evaluate_rules(&session_id).map_err(Into::into);
            // An error that affects only this session must not stop the loop.
            _ = ingest::split_session_error(result)?;
        }
        Ok(())
    }

    fn has_transcript_changed(&self, location: &TranscriptLocation) -> bool {
        FileVersion::from_path(&location.path)
            .is_some_and(|version| !self.imported_files.contains(&location.path, version))
    }

    /// Returns the transcripts of the watched clients' sessions whose last activity is in `activity_range`.
    fn list_transcripts(&self, activity_range: Range<Time>, max_count: Option<u32>) -> Result<Vec<TranscriptLocation>> {
        let parse_row = |row: StoredTranscript| {
            let client_directory =
                ClientDirectory::new(self.config.find_watched_client(&row.client_name)?, &row.client_directory);
            Some(TranscriptLocation { client_directory, path: row.path })
        };
        let rows = self.database.list_transcripts_active_in(activity_range, max_count)?;
        Ok(rows.into_iter().filter_map(parse_row).collect())
    }

    /// Lists all transcripts if a scan is due, and fills the import queue with those that need processing.
    fn scan_if_due(&mut self) -> Result<()> {
        let Some(transcripts) = self.scanner.scan_if_due(&self.config, &mut self.error_log) else { return Ok(()) };
        self.poll_schedule.request_fast_poll(Instant::now());
        let alertable_range =
            Time::now() - rules::LONG_CACHE_LIFETIME_MILLIS..rules::get_recent_period(Time::now()).end;
        self.imported_files.retain_paths(transcripts.iter().map(|transcript| transcript.path.as_path()));

        let unread_transcripts = catch_up::filter_changed_transcripts(&self.imported_files, transcripts);
        let (new_transcripts, changed_transcripts) = if unread_transcripts.is_empty() {
            (Vec::new(), Vec::new())
        } else {
            catch_up::partition_new_transcripts(&self.database, unread_transcripts)?
        };
        let waker = create_waker(&self.dispatcher.event_sender);
        self.import_queue.enqueue_scan_results(new_transcripts, &changed_transcripts, waker);
        // Another process may have read a recent transcript to its end, but only the daemon evaluates the rules.
        for location in self.list_transcripts(alertable_range, None)?.into_iter().rev() {
            self.import_queue.push_front(location);
        }
        Ok(())
    }

    /// Processes the import queue for about `IMPORT_TIME_SLICE`.
    fn process_import_queue(&mut self) -> Result<()> {
        let deadline = Instant::now() + IMPORT_TIME_SLICE;
        while Instant::now() < deadline {
            let Some(location) = self.import_queue.pop_front() else { break };
            let is_finished = self.process_transcript(&location)?;
            if !is_finished {
                self.import_queue.push_front(location);
            }
        }
        if Instant::now() < deadline {
            self.import_queue.store_next_batch(&self.database, &mut self.imported_files, &mut self.scanner)?;
        }
        self.dispatcher.dispatch_pending_alerts(&self.database, &self.config)
    }

    /// Calls `read_next_chunk` and logs its I/O errors. Returns false if the transcript has more to read.
    fn process_transcript(&mut self, location: &TranscriptLocation) -> Result<bool> {
        let error_key = location.path.to_string_lossy();
        match ingest::split_session_error(self.read_next_chunk(location))? {
            Ok(false) => return Ok(false),
            Ok(true) => self.error_log.mark_resolved(&error_key),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => self.error_log.log_if_changed(&error_key, ingest::format_read_error(&location.path, &error)),
        }
        Ok(true)
    }

    /// Reads the next chunk of a transcript, and returns whether it reached the end.
    ///
    /// At the end it evaluates the rules, even if there was nothing to read.
    fn read_next_chunk(&mut self, location: &TranscriptLocation) -> ingest::Result<bool> {
        let transcript = Transcript::from_path(&location.client_directory, &location.path)?;
        let is_at_end = catch_up::ingest_next_chunk(&self.database, &transcript)?;
        if is_at_end {
            self.evaluate_rules(&transcript.session_id)?;
            self.imported_files.insert(&transcript.path, transcript.file_version);
        }
        Ok(is_at_end)
    }

    /// Dismisses the session's outdated alerts, raises those that are due, and sets a timer for a cache warning.
    fn evaluate_rules(&mut self, session_id: &str) -> Result<()> {
        let now = Time::now();
        let mut loader = StatusLoader::new(&self.database, &self.config, now);
        let Some(status) = loader.refresh_status(session_id)? else { return Ok(()) };
        if !self.config.clients.contains(&status.client_directory.client) {
            return Ok(());
        }
        self.change_detector.watch_files(loader.environment_cache.checked_paths);
        for error in loader.environment_cache.errors {
            self.error_log.log_if_changed(&error.to_string(), text::sanitize_line(&format!("{error:#}")));
        }
        self.dispatcher.dismiss_outdated_alerts(&self.database, &self.config, &status, now)?;

        let rule_inputs = status.to_rule_inputs();
        for rule in &self.config.rules {
            if let Some(warning_range) = rule.get_cache_warning_period(&rule_inputs)
                && now < warning_range.start
            {
                let location = TranscriptLocation {
                    client_directory: status.client_directory.clone(),
                    path: status.transcript_path.clone(),
                };
                self.poll_schedule.set_timer(location, warning_range.start);
            }
            if let Some(alert) = self.database.raise_alert_if_due(rule, &rule_inputs, now)? {
                info!(
                    "alert {}: {}",
                    alert.id,
                    ui::alert::build_alert_message(rule, &alert, &status, now).to_single_line()
                );
            }
        }
        Ok(())
    }
}

/// Returns a callback that wakes the main loop without blocking.
fn create_waker(event_sender: &SyncSender<LoopEvent>) -> impl Fn() + Clone + Send + Sync + use<> {
    let event_sender = event_sender.clone();
    // If the channel is full, the loop is about to wake anyway.
    move || _ = event_sender.try_send(LoopEvent::WorkAvailable)
}
