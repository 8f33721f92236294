//! Diagnoses an installation, and suggests a fix for each condition that would prevent alerts or handoffs.

mod alerting;
mod hooks;
mod ingestion;
mod limits;

use anyhow::Result;
use serde::Serialize;

use crate::{
    config::{AppPaths, Config},
    daemon::lock,
    db::{self, Database},
    install::service::{Service, ServiceManagerKind},
    status::{SessionStatus, StatusLoader},
    util::time::Time,
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckStatus {
    Ok,
    /// An informational result that does not prevent alerts.
    Note,
    Fail,
}

/// The result of one check, as `doctor --json` prints it.
#[derive(Debug, Serialize)]
pub struct Diagnostic {
    #[serde(rename = "check")]
    pub check_name: &'static str,
    pub status: CheckStatus,
    pub detail: String,
    #[serde(rename = "fix")]
    pub suggested_fix: Option<String>,
}

impl Diagnostic {
    fn ok(check: &'static str, detail: impl Into<String>) -> Self {
        Self { check_name: check, status: CheckStatus::Ok, detail: detail.into(), suggested_fix: None }
    }

    fn note(check: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { check_name: check, status: CheckStatus::Note, detail: detail.into(), suggested_fix: Some(fix.into()) }
    }

    fn fail(check: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { check_name: check, status: CheckStatus::Fail, detail: detail.into(), suggested_fix: Some(fix.into()) }
    }
}

#[derive(Clone, Copy)]
pub struct DoctorOptions {
    /// Sends a test alert through every channel.
    pub send_test_alert: bool,
    /// Accepts client directories without transcripts, as on a new installation.
    pub allow_no_transcripts: bool,
}

/// Runs all checks. A failed check does not prevent the later checks from running.
pub fn run_checks(paths: &AppPaths, options: DoctorOptions) -> Result<Vec<Diagnostic>> {
    let (config, config_diagnostic) = check_config(paths)?;
    let mut diagnostics = vec![config_diagnostic];
    let now = Time::now();
    diagnostics.extend(ingestion::check_transcripts(&config, options.allow_no_transcripts));

    let mut database_state = DatabaseCheckData::default();
    if let Err(error) = run_database_checks(paths, &config, now, &mut database_state, &mut diagnostics) {
        let fix = "Do as it says, or choose another --data-dir.";
        // "ledger" is the printed name of the database check.
        diagnostics.push(Diagnostic::fail("ledger", format!("{error:#}"), fix));
    }

    let service = Service::new(ServiceManagerKind::default(), paths)?;
    diagnostics.extend(alerting::check_daemon_and_service(paths, &service));
    diagnostics.extend(alerting::check_rules(&config));
    let channel_checker = alerting::ChannelChecker {
        config: &config,
        data_directory: &paths.data_dir,
        failing_channels: &database_state.failing_channels,
        is_service_installed: service.is_installed(),
        send_test_alert: options.send_test_alert,
    };
    diagnostics.extend(channel_checker.check_channels()?);
    if lock::find_running_daemon(&paths.data_dir).is_some() {
        diagnostics.extend(alerting::check_metrics_file(&config, now));
    }
    diagnostics.extend(hooks::check_hooks(paths, &config, &database_state.recent_statuses, now));
    Ok(diagnostics)
}

/// Loads the config, and falls back to the defaults if the file is invalid.
fn check_config(paths: &AppPaths) -> Result<(Config, Diagnostic)> {
    match Config::load(paths) {
        Ok(config) if paths.config_file.exists() => {
            Ok((config, Diagnostic::ok("config", paths.config_file.display().to_string())))
        }
        Ok(config) => Ok((config, Diagnostic::ok("config", "no file, so the defaults apply"))),
        Err(error) => {
            let default_config = Config::parse(String::new(), paths)?;
            let fix = "Correct the file. The checks below use the defaults.";
            Ok((default_config, Diagnostic::fail("config", format!("{error:#}"), fix)))
        }
    }
}

/// The values from the database that the channel and hook checks need. A field stays empty if it cannot be loaded.
#[derive(Default)]
struct DatabaseCheckData {
    recent_statuses: Vec<SessionStatus>,
    failing_channels: Vec<String>,
}

/// Appends the results of the checks that need the database to `diagnostics`, and fills `state`.
fn run_database_checks(
    paths: &AppPaths,
    config: &Config,
    now: Time,
    state: &mut DatabaseCheckData,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<()> {
    let mut database = Database::open(&paths.data_dir, db::COMMAND_BUSY_TIMEOUT)?;
    database.set_client_filter(config.client_names());
    if let Some(corruption_diagnostic) = ingestion::check_integrity(&database, paths)? {
        diagnostics.push(corruption_diagnostic);
    } else {
        let ingestion_diagnostics = ingestion::check_ingestion(&database, config, paths)?;
        let mut status_loader = StatusLoader::new(&database, config, Time::now());
        let recent_sessions = status_loader.list_recent_sessions()?;
        state.recent_statuses = status_loader.compute_statuses(recent_sessions)?;
        let settings_errors = &status_loader.environment_cache.errors;
        let limit_diagnostics =
            limits::check_limits(&database, config, paths, &state.recent_statuses, settings_errors)?;
        diagnostics.extend(ingestion_diagnostics);
        diagnostics.extend(limit_diagnostics);
        diagnostics.extend(hooks::check_side_requests(&database, &state.recent_statuses)?);
    }
    state.failing_channels = database.list_stalled_channels(now)?;
    Ok(())
}
