//! The daemon's low-priority tasks: upgrading stored files once, and writing the metrics file periodically.

use std::{
    thread,
    time::{Duration, Instant},
};

use tracing::warn;

use super::error_log::ErrorLog;
use crate::{
    config::Config,
    db::{self, Database, Result},
    status::totals::MetricTotals,
    storage::{migration, store::Store},
    ui::metrics,
    util::{files, time::Time},
};

const METRICS_INTERVAL: Duration = Duration::from_secs(5);
const METRICS_ERROR_KEY: &str = "metrics";

#[derive(Default)]
pub struct MaintenanceTasks {
    metrics_written_at: Option<Instant>,
    has_checked_for_upgrade: bool,
}

impl MaintenanceTasks {
    pub fn run_due_tasks(&mut self, database: &Database, config: &Config, error_log: &mut ErrorLog) -> Result<()> {
        if !self.has_checked_for_upgrade {
            self.has_checked_for_upgrade = true;
            start_upgrade_if_needed(database, config);
        }
        self.write_metrics_if_due(database, config, error_log)
    }

    fn write_metrics_if_due(&mut self, database: &Database, config: &Config, error_log: &mut ErrorLog) -> Result<()> {
        let Some(path) = &config.metrics_file else { return Ok(()) };
        if self.metrics_written_at.is_some_and(|written_at| written_at.elapsed() < METRICS_INTERVAL) {
            return Ok(());
        }
        self.metrics_written_at = Some(Instant::now());
        let totals = MetricTotals::from_database(database, config, Time::now())?;
        match files::write(path, metrics::render_metrics(&totals, None)) {
            Ok(()) => error_log.mark_resolved(METRICS_ERROR_KEY),
            Err(error) => error_log.log_if_changed(METRICS_ERROR_KEY, format!("{error:#}")),
        }
        Ok(())
    }
}

/// Upgrades the stored files on another thread, as redacting snapshots can take minutes and must not delay alerts.
fn start_upgrade_if_needed(database: &Database, config: &Config) {
    if Store::new(database, config).needs_redaction_upgrade() || !migration::is_complete(config) {
        let config = config.clone();
        thread::spawn(move || {
            if let Err(error) = upgrade_stored_files(&config) {
                warn!("{error:#}");
            }
        });
    }
}

fn upgrade_stored_files(config: &Config) -> anyhow::Result<()> {
    let database = Database::open(config.handoff.data_dir(), db::COMMAND_BUSY_TIMEOUT)?;
    let store = Store::new(&database, config);
    store.migrate()?;
    store.upgrade_redaction()
}
