//! Starts and stops the daemon: installs signal handlers, takes the lock, and waits for a writable data directory.

use std::{
    fs::File,
    sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    time::Duration,
};

use anyhow::{Result, bail};
use tokio::runtime::Handle;
use tracing::warn;

use super::{
    alert_dispatcher::AlertDispatcher,
    error_log::{DATABASE_ERROR_KEY, ErrorLog},
    lock,
    main_loop::{Daemon, ExitReason, LoopEvent},
};
use crate::{
    channels::proxy::ProxySettings,
    config::{AppPaths, Config},
    db,
    util::{files::FileVersion, runtime::build_runtime, signals},
};

const START_RETRY_DELAY: Duration = Duration::from_secs(1);
const EVENT_QUEUE_CAPACITY: usize = 64;

/// The state that outlives a restart of the main loop.
struct Supervisor<'a> {
    paths: &'a AppPaths,
    is_service: bool,
    runtime: Handle,
    event_sender: SyncSender<LoopEvent>,
    event_receiver: Receiver<LoopEvent>,
}

enum StartOutcome {
    Started {
        daemon: Box<Daemon>,
        lock_file: File,
    },
    /// The cause, such as a full or read-only disk, may be temporary.
    RetryableError(String),
}

/// Runs the daemon until it receives a stop signal. `is_service` is true under a service manager.
pub fn run_daemon(paths: &AppPaths, is_service: bool) -> Result<()> {
    // The config is validated before the lock is taken, so that a daemon that cannot start never appears to be running.
    // A service skips this check, as it has no terminal on which to report the error.
    if !is_service && !Config::has_last_valid_copy(paths) {
        Config::load(paths)?;
    }
    let runtime = build_runtime()?;
    let (event_sender, event_receiver) = mpsc::sync_channel(EVENT_QUEUE_CAPACITY);
    let stop_sender = event_sender.clone();
    signals::register_shutdown_handler(&runtime, signals::SighupPolicy::Inherit, move || {
        _ = stop_sender.send(LoopEvent::Stop)
    })?;

    let supervisor = Supervisor { paths, is_service, runtime: runtime.handle().clone(), event_sender, event_receiver };
    let result = supervisor.run_until_stopped();
    runtime.shutdown_background();
    result
}

impl Supervisor<'_> {
    fn run_until_stopped(&self) -> Result<()> {
        let data_dir = &self.paths.data_dir;
        while let Some((mut daemon, lock_file)) = self.start_with_retries()? {
            match daemon.run(&self.event_receiver)? {
                ExitReason::StopRequested => {
                    let result = daemon.shut_down(&self.event_receiver);
                    drop(daemon);
                    lock::release(lock_file, data_dir);
                    return Ok(result?);
                }
                ExitReason::DatabaseReplaced => {
                    warn!("{} was deleted or replaced; starting again", db::get_database_path(data_dir).display());
                }
            }
        }
        Ok(())
    }

    /// Returns the daemon and its lock file, or `None` if a stop is requested before the start succeeds.
    fn start_with_retries(&self) -> Result<Option<(Box<Daemon>, File)>> {
        let mut error_log = ErrorLog::default();
        loop {
            match self.try_start()? {
                StartOutcome::Started { daemon, lock_file } => {
                    error_log.mark_resolved(DATABASE_ERROR_KEY);
                    return Ok(Some((daemon, lock_file)));
                }
                StartOutcome::RetryableError(cause) => {
                    error_log.log_if_first(DATABASE_ERROR_KEY, format!("{cause}; waiting until that changes"));
                }
            }
            let event = self.event_receiver.recv_timeout(START_RETRY_DELAY);
            if matches!(event, Ok(LoopEvent::Stop) | Err(RecvTimeoutError::Disconnected)) {
                return Ok(None);
            }
        }
    }

    /// Takes the lock and creates the daemon. Fails on a permanent error, such as a damaged database or another daemon.
    fn try_start(&self) -> Result<StartOutcome> {
        let data_dir = &self.paths.data_dir;
        let lock_file = match lock::acquire(data_dir, self.is_service) {
            Ok(Some(lock_file)) => lock_file,
            Ok(None) => {
                let pid_suffix = lock::find_running_daemon(data_dir).unwrap_or_default().format_pid_suffix();
                bail!("a daemon is already running{pid_suffix} on {}", data_dir.display())
            }
            Err(error) => return Ok(StartOutcome::RetryableError(format!("{error:#}"))),
        };
        // The version is read first, so that an edit during the load is detected as a change.
        let config_version = FileVersion::from_path(&self.paths.config_file);
        let config = Config::load_with_fallback(self.paths, &mut Vec::new())?;
        let proxies = ProxySettings::load(data_dir, self.is_service);
        let dispatcher = AlertDispatcher::new(self.runtime.clone(), self.event_sender.clone(), proxies);
        match Daemon::new(self.paths, config, config_version, dispatcher) {
            Ok(daemon) => Ok(StartOutcome::Started { daemon: Box::new(daemon), lock_file }),
            Err(db::Error::Unavailable(cause)) => Ok(StartOutcome::RetryableError(cause)),
            Err(error) => Err(error.into()),
        }
    }
}
