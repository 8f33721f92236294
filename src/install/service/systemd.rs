//! Manages the service as a systemd user unit.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use directories::BaseDirs;

use super::{ServiceManager, get_path_variable, run_program};
use crate::util::text;

const UNIT_NAME: &str = "context-watch.service";

pub struct Systemd {
    unit_path: PathBuf,
}

impl Systemd {
    pub fn new() -> Result<Self> {
        let base_directories = BaseDirs::new().context("there is no home directory")?;
        Ok(Self { unit_path: base_directories.config_dir().join("systemd/user").join(UNIT_NAME) })
    }
}

fn run_systemctl(arguments: &[&str]) -> Result<()> {
    run_program("systemctl", &[&["--user"], arguments].concat())
}

/// Quotes `value` as systemd.syntax(7) specifies. `%` starts a specifier even inside quotes.
fn quote_value(value: &str) -> String {
    let escaped_value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('%', "%%");
    format!("\"{escaped_value}\"")
}

/// Formats `command`, which is a program followed by its arguments, as the value of `ExecStart=`.
fn format_exec_start(command: &[String]) -> String {
    let mut command: Vec<&str> = command.iter().map(String::as_str).collect();
    // systemd rejects these characters in the program path, however they are quoted, but accepts them in an argument.
    if command[0].contains(['\'', '"', '\\']) {
        command.splice(..0, ["/bin/sh", "-c", r#"exec "$0" "$@""#]);
    }
    // systemd expands variables in the arguments, but not in the program path.
    let mut quoted_command = vec![quote_value(command[0])];
    quoted_command.extend(command[1..].iter().map(|argument| quote_value(&argument.replace('$', "$$"))));
    quoted_command.join(" ")
}

impl ServiceManager for Systemd {
    fn definition_path(&self) -> &Path {
        &self.unit_path
    }

    fn render_definition(&self, command: &[String]) -> Result<String> {
        let path_assignment = quote_value(&format!("PATH={}", get_path_variable()));
        // mimalloc, in the static build, defers releasing memory until a later call, which an idle daemon never makes.
        let environment = format!("{path_assignment} MIMALLOC_PURGE_DELAY=0");
        let template_values = [("command", format_exec_start(command)), ("path", environment)];
        Ok(text::render_template(include_str!("../../../systemd/context-watch.service"), &template_values))
    }

    fn get_log_command(&self) -> Option<&'static str> {
        Some("journalctl --user -u context-watch")
    }

    fn check_available(&self) -> Result<()> {
        run_systemctl(&["show-environment"])
    }

    fn enable_and_start(&self) -> Result<()> {
        // Enable the unit by path, as systemd does not search an XDG_CONFIG_HOME that is set only in the shell.
        run_systemctl(&["enable", &self.unit_path.to_string_lossy()])?;
        run_systemctl(&["daemon-reload"])?;
        run_systemctl(&["restart", UNIT_NAME])
    }

    fn stop_and_disable(&self) -> Result<()> {
        let stop_result = run_systemctl(&["stop", UNIT_NAME]);
        run_systemctl(&["disable", UNIT_NAME])?;
        stop_result
    }

    fn is_enabled(&self) -> bool {
        run_systemctl(&["is-enabled", UNIT_NAME]).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_dollar_signs_only_in_arguments() {
        let command = ["/opt/$a/100%", "$HOME"].map(str::to_owned);

        assert_eq!(format_exec_start(&command), r#""/opt/$a/100%%" "$$HOME""#);
    }

    #[test]
    fn runs_a_program_path_with_a_quote_through_a_shell() {
        let command = ["/opt/it's", "run"].map(str::to_owned);

        assert_eq!(format_exec_start(&command), r#""/bin/sh" "-c" "exec \"$$0\" \"$$@\"" "/opt/it's" "run""#);
    }
}
