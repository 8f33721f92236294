//! Runs the daemon as a user service. The code for every service manager is compiled and tested on every platform.

mod launchd;
mod systemd;
mod task_scheduler;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use crate::{
    channels::proxy::ProxySettings,
    config::AppPaths,
    daemon::lock::{self, DaemonInfo},
    util::{files, timeout::wait_until},
};

const START_TIMEOUT: Duration = Duration::from_secs(10);
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ServiceManagerKind {
    #[cfg_attr(not(any(windows, target_os = "macos")), default)]
    Systemd,
    #[cfg_attr(target_os = "macos", default)]
    Launchd,
    #[cfg_attr(windows, default)]
    TaskScheduler,
}

trait ServiceManager {
    /// Returns the path of the file that defines the service.
    fn definition_path(&self) -> &Path;

    /// Renders a service definition that runs `command`, which is a program followed by its arguments.
    fn render_definition(&self, command: &[String]) -> Result<String>;

    fn encode_definition(&self, definition: String) -> Vec<u8> {
        definition.into_bytes()
    }

    /// Returns the shell command that shows the manager's log. With `None`, the daemon writes to a log file instead.
    fn get_log_command(&self) -> Option<&'static str> {
        None
    }

    /// Returns an error if this service manager is not available to the current user.
    fn check_available(&self) -> Result<()>;

    /// Enables the service at login and starts it from its definition file, replacing any running instance.
    fn enable_and_start(&self) -> Result<()>;

    fn stop_and_disable(&self) -> Result<()>;

    fn is_enabled(&self) -> bool;
}

pub struct Service {
    manager_kind: ServiceManagerKind,
    manager: Box<dyn ServiceManager>,
    paths: AppPaths,
}

/// The output of `service status --json`.
#[derive(Serialize)]
pub struct ServiceStatus {
    pub manager: ServiceManagerKind,
    /// The path of the service definition.
    pub file: String,
    pub installed: bool,
    pub enabled: bool,
    pub running: bool,
    pub pid: Option<u32>,
    /// The command that shows the log, or the path of the log file.
    pub logs: String,
}

impl Service {
    pub fn new(manager_kind: ServiceManagerKind, paths: &AppPaths) -> Result<Self> {
        let manager: Box<dyn ServiceManager> = match manager_kind {
            ServiceManagerKind::Systemd => Box::new(systemd::Systemd::new()?),
            ServiceManagerKind::Launchd => Box::new(launchd::Launchd::new()?),
            ServiceManagerKind::TaskScheduler => Box::new(task_scheduler::TaskScheduler::new(&paths.data_dir)),
        };
        Ok(Self { manager_kind, manager, paths: paths.clone() })
    }

    pub fn definition_path(&self) -> &Path {
        self.manager.definition_path()
    }

    pub fn is_installed(&self) -> bool {
        self.definition_path().exists()
    }

    pub fn render_definition(&self) -> Result<String> {
        let mut command = self.build_run_command(&["--as-service"])?;
        if self.manager.get_log_command().is_none() {
            command.extend(["--log-file".to_owned(), self.get_log_path().display().to_string()]);
        }
        self.manager.render_definition(&command)
    }

    /// Returns the command that shows the daemon's log, or the path of its log file.
    pub fn get_log_location(&self) -> String {
        match self.manager.get_log_command() {
            Some(log_command) => log_command.to_owned(),
            None => self.get_log_path().display().to_string(),
        }
    }

    pub fn is_manager_available(&self) -> bool {
        self.manager.check_available().is_ok()
    }

    /// Installs and starts the service, and waits until the new daemon is running.
    pub fn install(&self) -> Result<()> {
        if let Err(error) = self.manager.check_available() {
            let command = self.build_run_command(&["--log-file", &self.get_log_path().to_string_lossy()])?;
            bail!(
                "there is no service manager to install into ({error:#}).\n\
                 Start the daemon from your shell's profile or the container's entry point instead:\n  nohup {} >/dev/null 2>&1 &",
                shlex::try_join(command.iter().map(String::as_str))?
            );
        }
        let previous_daemon = lock::find_running_daemon(&self.paths.data_dir);
        if let Some(daemon) = &previous_daemon
            && !daemon.as_service
        {
            bail!(
                "a daemon that was started by hand is running{}; stop it, and install again",
                daemon.format_pid_suffix()
            );
        }
        files::create_private_directory(&self.paths.data_dir)?;
        ProxySettings::save_for_service(&self.paths.data_dir)?;
        files::write(self.definition_path(), self.manager.encode_definition(self.render_definition()?))?;
        self.manager.enable_and_start()?;

        let previous_pid = previous_daemon.and_then(|daemon| daemon.pid);
        let is_new_daemon_running =
            || find_service_daemon(&self.paths.data_dir).is_some_and(|daemon| daemon.pid != previous_pid);
        let has_started = wait_until(START_TIMEOUT, is_new_daemon_running);
        ensure!(has_started, "the service is installed, but did not start; see {}", self.get_log_location());
        Ok(())
    }

    /// Stops and removes the service. Returns false if it was not installed.
    pub fn uninstall(&self) -> Result<bool> {
        if !self.is_installed() {
            return Ok(false);
        }
        let stop_result = self.manager.stop_and_disable();
        let has_stopped = wait_until(STOP_TIMEOUT, || find_service_daemon(&self.paths.data_dir).is_none());
        if !has_stopped {
            stop_result?;
            bail!("the daemon did not stop, so the service was left in place; see {}", self.get_log_location());
        }
        // Stopping a service that the manager never loaded fails, and that error can be ignored.
        if self.manager.is_enabled() {
            stop_result?;
        }
        let definition_path = self.definition_path();
        fs::remove_file(definition_path).with_context(|| format!("cannot remove {}", definition_path.display()))?;
        Ok(true)
    }

    pub fn get_status(&self) -> ServiceStatus {
        let installed = self.is_installed();
        let daemon = find_service_daemon(&self.paths.data_dir);
        ServiceStatus {
            manager: self.manager_kind,
            file: self.definition_path().display().to_string(),
            installed,
            enabled: installed && self.manager.is_enabled(),
            running: daemon.is_some(),
            pid: daemon.and_then(|daemon| daemon.pid),
            logs: self.get_log_location(),
        }
    }

    /// Returns the full command line for `context-watch run` with `run_arguments`.
    fn build_run_command(&self, run_arguments: &[&str]) -> Result<Vec<String>> {
        // `AppPaths` adds only the primary client's directory, but the daemon needs those of all clients.
        let mut directory_arguments = Vec::new();
        for client_directory in &self.paths.client_directories[1..] {
            directory_arguments.push(format!("--{}", client_directory.client.directory_flag));
            directory_arguments.push(client_directory.path.display().to_string());
        }
        let mut arguments: Vec<&str> = directory_arguments.iter().map(String::as_str).collect();
        arguments.push("run");
        arguments.extend(run_arguments);
        self.paths.build_command(&arguments)
    }

    fn get_log_path(&self) -> PathBuf {
        self.paths.data_dir.join("daemon.log")
    }
}

/// Returns the daemon that is running for `data_directory`, if a service manager started it.
fn find_service_daemon(data_directory: &Path) -> Option<DaemonInfo> {
    lock::find_running_daemon(data_directory).filter(|daemon| daemon.as_service)
}

/// Returns the current `PATH`. The service needs it for the `command` channel and for notifications on WSL.
fn get_path_variable() -> String {
    env::var("PATH").unwrap_or_default()
}

/// Runs `program`. If its exit status is not zero, returns an error that includes its stderr.
fn run_program(program: &str, arguments: &[&str]) -> Result<()> {
    let output = Command::new(program)
        .args(arguments)
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program} {}` failed: {}", arguments.join(" "), stderr.trim());
    Ok(())
}

/// Retries `operation`, which may fail while the previous daemon is exiting, for up to `STOP_TIMEOUT`.
fn retry_during_shutdown(operation: impl Fn() -> Result<()>) -> Result<()> {
    let has_succeeded = wait_until(STOP_TIMEOUT, || operation().is_ok());
    // The final attempt provides the error to report.
    if has_succeeded { Ok(()) } else { operation() }
}
