//! Manages the service as a launchd agent.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{ServiceManager, get_path_variable, retry_during_shutdown, run_program};
use crate::{
    config,
    util::text::{self, escape_markup},
};

pub struct Launchd {
    plist_path: PathBuf,
    domain_target: String,
    service_target: String,
}

impl Launchd {
    pub fn new() -> Result<Self> {
        let home_directory = config::get_home_directory().context("there is no home directory")?;
        let domain_target = format!("gui/{}", get_user_id()?);
        Ok(Self {
            plist_path: home_directory.join("Library/LaunchAgents/context-watch.plist"),
            service_target: format!("{domain_target}/context-watch"),
            domain_target,
        })
    }
}

#[cfg(unix)]
fn get_user_id() -> Result<u32> {
    Ok(rustix::process::getuid().as_raw())
}

#[cfg(windows)]
fn get_user_id() -> Result<u32> {
    anyhow::bail!("Windows has no launchd")
}

fn run_launchctl(arguments: &[&str]) -> Result<()> {
    run_program("launchctl", arguments)
}

impl ServiceManager for Launchd {
    fn definition_path(&self) -> &Path {
        &self.plist_path
    }

    fn render_definition(&self, command: &[String]) -> Result<String> {
        let argument_elements =
            command.iter().map(|argument| format!("\n    <string>{}</string>", escape_markup(argument))).collect();
        let template_values = [("command", argument_elements), ("path", escape_markup(&get_path_variable()))];
        Ok(text::render_template(include_str!("../../../launchd/context-watch.plist"), &template_values))
    }

    fn check_available(&self) -> Result<()> {
        run_launchctl(&["print", &self.domain_target]).context("nobody is logged in at this Mac's desktop as you")
    }

    fn enable_and_start(&self) -> Result<()> {
        // Stopping fails if no earlier version of the agent is loaded.
        _ = self.stop_and_disable();
        run_launchctl(&["enable", &self.service_target])?;
        // `bootstrap` fails with error 5 for a short time after `bootout`.
        retry_during_shutdown(|| run_launchctl(&["bootstrap", &self.domain_target, &self.plist_path.to_string_lossy()]))
    }

    fn stop_and_disable(&self) -> Result<()> {
        run_launchctl(&["bootout", &self.service_target])
    }

    fn is_enabled(&self) -> bool {
        run_launchctl(&["print", &self.service_target]).is_ok()
    }
}
