//! Checks that the daemon is running, and that it can deliver alerts.

use std::path::Path;

use anyhow::Result;

use super::Diagnostic;
use crate::{
    channels::{Channel, ChannelKind, DeliveryError, proxy::ProxySettings},
    config::{AppPaths, Config},
    daemon::{
        lock::{self, DaemonInfo},
        test_alert,
    },
    install::service::Service,
    ui::alert,
    util::{
        files::FileVersion,
        runtime::build_runtime,
        time::{MINUTE, Time},
    },
};

const INSTALL_SERVICE_FIX: &str = "Run `context-watch service install`.";

pub fn check_daemon_and_service(paths: &AppPaths, service: &Service) -> [Diagnostic; 2] {
    let daemon = lock::find_running_daemon(&paths.data_dir);
    [check_daemon(daemon.as_ref(), service), check_service(service, daemon.is_some())]
}

fn check_daemon(daemon: Option<&DaemonInfo>, service: &Service) -> Diagnostic {
    let Some(daemon) = daemon else {
        let fix = if service.is_manager_available() {
            INSTALL_SERVICE_FIX
        } else {
            "Run `context-watch run`, and keep it running."
        };
        return Diagnostic::fail("daemon", "not running", fix);
    };
    let cli_version = env!("CARGO_PKG_VERSION");
    match daemon.version.as_deref() {
        Some(daemon_version) if daemon_version != cli_version => {
            let detail = format!("version {daemon_version} is running, and this is {cli_version}");
            Diagnostic::fail("daemon", detail, INSTALL_SERVICE_FIX)
        }
        _ => Diagnostic::ok("daemon", format!("running{}", daemon.format_pid_suffix())),
    }
}

fn check_service(service: &Service, is_daemon_running: bool) -> Diagnostic {
    let status = service.get_status();
    if !status.installed && !service.is_manager_available() {
        Diagnostic::note(
            "service",
            "there is no service manager here, so nothing starts the daemon at log-in",
            "Start `context-watch run` from your shell's profile or the container's entry point.",
        )
    } else if !status.installed {
        Diagnostic::note("service", "not installed, so nothing starts the daemon at log-in", INSTALL_SERVICE_FIX)
    } else if !status.enabled {
        Diagnostic::fail("service", format!("{} is not enabled", status.file), INSTALL_SERVICE_FIX)
    } else if !is_daemon_running {
        Diagnostic::fail("service", "installed, but not running", format!("See {}", status.logs))
    } else {
        Diagnostic::ok("service", format!("installed; logs: {}", status.logs))
    }
}

/// Returns a failure for each enabled rule that has no channel.
pub fn check_rules(config: &Config) -> impl Iterator<Item = Diagnostic> {
    config.rules.iter().filter(|rule| rule.enabled && rule.channels.is_empty()).map(|rule| {
        let fix = format!("Give it an enabled channel, or set enabled = false under [alerts.{}].", rule.name);
        Diagnostic::fail("rule", format!("{} has no channel, so its alerts reach nobody", rule.name), fix)
    })
}

/// Checks that the metrics file, if one is configured, was written within the last minute.
pub fn check_metrics_file(config: &Config, now: Time) -> Option<Diagnostic> {
    let path = config.metrics_file.as_ref()?;
    let is_current = FileVersion::from_path(path).is_some_and(|version| now - version.modified_at() < MINUTE);
    let path = path.display();
    Some(if is_current {
        Diagnostic::ok("metrics", format!("{path} is current"))
    } else {
        Diagnostic::fail("metrics", format!("{path} is missing or old"), "Let your user write to its directory.")
    })
}

pub struct ChannelChecker<'a> {
    pub config: &'a Config,
    pub data_directory: &'a Path,
    /// The names of the channels that fail for the daemon, whose environment differs from that of this process.
    pub failing_channels: &'a [String],
    pub is_service_installed: bool,
    pub send_test_alert: bool,
}

impl ChannelChecker<'_> {
    /// Checks, concurrently, the channels that an enabled rule uses. With `send_test_alert`, checks every channel.
    pub fn check_channels(&self) -> Result<Vec<Diagnostic>> {
        let runtime = build_runtime()?;
        let send_test_alert = self.send_test_alert;
        // A running daemon sends the test alerts itself, so that they use its environment.
        let mut daemon_results = if send_test_alert && lock::find_running_daemon(self.data_directory).is_some() {
            test_alert::request_from_daemon(self.data_directory, self.config).unwrap_or_default()
        } else {
            Default::default()
        };
        let proxies = ProxySettings::load(self.data_directory, self.is_service_installed);
        let mut pending_checks = Vec::new();
        for (name, channel) in &self.config.channels {
            if send_test_alert || self.is_used_by_enabled_rule(name) {
                let daemon_result = daemon_results.remove(name);
                let task =
                    runtime.spawn(test_channel(channel.clone(), proxies.clone(), daemon_result, send_test_alert));
                pending_checks.push((name, channel, task));
            }
        }
        let mut diagnostics = Vec::new();
        for (name, channel, task) in pending_checks {
            let result = runtime.block_on(task)?;
            diagnostics.push(self.diagnose_channel(name, channel, result));
        }
        Ok(diagnostics)
    }

    fn is_used_by_enabled_rule(&self, name: &String) -> bool {
        self.config.rules.iter().any(|rule| rule.enabled && rule.channels.contains(name))
    }

    fn diagnose_channel(&self, name: &String, channel: &Channel, result: Result<(), DeliveryError>) -> Diagnostic {
        if self.is_service_installed
            && let Some(variable) = channel.list_environment_variables().next()
        {
            let detail = format!("{name}: the service does not see {variable}");
            return Diagnostic::fail("channel", detail, "Use token_file or url_file.");
        }
        if let Err(error) = result {
            let fix = suggest_channel_fix(name, channel, &error);
            return Diagnostic::fail("channel", format!("{name}: {}", error.reason), fix);
        }
        if self.failing_channels.contains(name) {
            return Diagnostic::note(
                "channel",
                format!("{name}: it looks right from here, but the daemon could not deliver its last alert"),
                "The daemon's log has the reason.",
            );
        }
        if !self.send_test_alert {
            return Diagnostic::ok("channel", format!("{name}: set up; `doctor --notify` tries it"));
        }
        if cfg!(target_os = "macos") && matches!(channel.kind, ChannelKind::Desktop) {
            return Diagnostic::note(
                "channel",
                format!("{name}: sent a test alert, but macOS does not say whether it was shown"),
                "If it was not, open Script Editor, run `display notification \"test\"` in it once, and allow its notifications.",
            );
        }
        Diagnostic::ok("channel", format!("{name}: sent a test alert"))
    }
}

/// Returns `daemon_result` if there is one. Otherwise, sends a test alert or only validates `channel`.
async fn test_channel(
    channel: Channel,
    proxies: ProxySettings,
    daemon_result: Option<Result<(), DeliveryError>>,
    send_test_alert: bool,
) -> Result<(), DeliveryError> {
    match daemon_result {
        Some(result) => result,
        None if send_test_alert => channel.send(&alert::build_test_message(Time::now()), &proxies).await.map(drop),
        None => channel.check_availability().await,
    }
}

fn suggest_channel_fix(name: &str, channel: &Channel, error: &DeliveryError) -> String {
    match (&channel.kind, error.retry_after) {
        (ChannelKind::Desktop, _) => {
            "Run it in a desktop session with a notification server. With no desktop, add another \
                               channel, and set enabled = false under [channels.desktop]."
                .into()
        }
        (ChannelKind::Command(_), _) => {
            "Give the program's full path, then each argument as a string of its own. It must exit 0.".into()
        }
        (_, Some(retry_delay)) if !retry_delay.is_zero() => "The server asks for a pause; try again later.".into(),
        (_, Some(_)) => {
            format!("Check that the server is up, and that the URL and token of [channels.{name}] are in place.")
        }
        (_, None) => format!("Correct the URL or the token of [channels.{name}]."),
    }
}
