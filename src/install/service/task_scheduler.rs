//! Manages the service as a Windows Task Scheduler task.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use super::{STOP_TIMEOUT, ServiceManager, find_service_daemon, retry_during_shutdown, run_program};
use crate::util::{
    process,
    text::{self, escape_markup},
    timeout::wait_until,
};

pub struct TaskScheduler {
    xml_path: PathBuf,
    /// The task runs a copy of the executable. Windows locks a running executable, which would block every upgrade.
    executable_copy_path: PathBuf,
    data_directory: PathBuf,
    /// Includes the user name, as all users of a machine share one namespace for tasks.
    task_name: String,
}

impl TaskScheduler {
    pub fn new(data_directory: &Path) -> Self {
        Self {
            xml_path: data_directory.join("task.xml"),
            executable_copy_path: data_directory.join("context-watch-service.exe"),
            data_directory: data_directory.to_owned(),
            task_name: format!("context-watch ({})", env::var("USERNAME").unwrap_or_default()),
        }
    }

    fn run_schtasks(&self, action: &str, extra_arguments: &[&str]) -> Result<()> {
        run_program("schtasks", &[&[action, "/TN", &self.task_name], extra_arguments].concat())
    }

    /// Ends the task, and kills the daemon if it is still running after `STOP_TIMEOUT`.
    fn stop_daemon(&self) -> Result<()> {
        // Ending the task terminates the console host, but the daemon may outlive it.
        _ = self.run_schtasks("/End", &[]);
        let find_daemon_pid = || find_service_daemon(&self.data_directory)?.pid;
        wait_until(STOP_TIMEOUT, || find_daemon_pid().is_none());
        match find_daemon_pid() {
            Some(pid) => run_program("taskkill", &["/F", "/PID", &pid.to_string()]),
            None => Ok(()),
        }
    }

    /// Stops the daemon, and calls `modify` with the path of the executable's copy.
    fn modify_executable_copy(&self, modify: impl Fn(&Path) -> io::Result<()>) -> Result<()> {
        let copy_path = &self.executable_copy_path;
        // The file stays locked for a short time after the process exits, and the task's timer may restart the daemon.
        retry_during_shutdown(|| {
            self.stop_daemon()?;
            modify(copy_path).with_context(|| format!("cannot change {}", copy_path.display()))
        })
    }
}

/// Quotes `argument` for a Windows command line. Returns an error if Task Scheduler would expand a `%NAME%` in it.
fn quote_argument(argument: &str) -> Result<String> {
    let enclosed_segment_count = argument.matches('%').count().saturating_sub(1);
    let mut enclosed_segments = argument.split('%').skip(1).take(enclosed_segment_count);
    if let Some(variable_name) = enclosed_segments.find(|name| !name.is_empty() && env::var_os(name).is_some()) {
        bail!("Task Scheduler would replace %{variable_name}% in {argument}; choose another path");
    }
    // A Windows path cannot contain a quote, but trailing backslashes would escape the closing quote unless doubled.
    let trailing_backslashes = &argument[argument.trim_end_matches('\\').len()..];
    Ok(format!("\"{argument}{trailing_backslashes}\""))
}

impl ServiceManager for TaskScheduler {
    fn definition_path(&self) -> &Path {
        &self.xml_path
    }

    fn render_definition(&self, command: &[String]) -> Result<String> {
        let user_name = env::var("USERNAME").context("USERNAME is not set")?;
        let account_name = match env::var("USERDOMAIN") {
            Ok(domain) => format!("{domain}\\{user_name}"),
            Err(_) => user_name,
        };
        let mut quoted_command = vec![quote_argument(&self.executable_copy_path.display().to_string())?];
        for argument in &command[1..] {
            quoted_command.push(quote_argument(argument)?);
        }
        let template_values =
            [("user", escape_markup(&account_name)), ("command", escape_markup(&quoted_command.join(" ")))];
        Ok(text::render_template(include_str!("../../../windows/context-watch.xml"), &template_values))
    }

    /// Encodes `definition` as UTF-16LE with a byte order mark. schtasks reads anything else in the local code page.
    fn encode_definition(&self, definition: String) -> Vec<u8> {
        format!("\u{feff}{definition}").encode_utf16().flat_map(u16::to_le_bytes).collect()
    }

    fn check_available(&self) -> Result<()> {
        which::which("schtasks").map(drop).context("schtasks")
    }

    fn enable_and_start(&self) -> Result<()> {
        self.run_schtasks("/Create", &["/F", "/XML", &self.xml_path.to_string_lossy()])?;
        let executable_path = process::get_executable_path()?;
        self.modify_executable_copy(|copy_path| fs::copy(&executable_path, copy_path).map(drop))?;
        self.run_schtasks("/Run", &[])
    }

    fn stop_and_disable(&self) -> Result<()> {
        self.modify_executable_copy(|copy_path| if copy_path.exists() { fs::remove_file(copy_path) } else { Ok(()) })?;
        self.run_schtasks("/Delete", &["/F"])
    }

    fn is_enabled(&self) -> bool {
        self.run_schtasks("/Query", &[]).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_only_trailing_backslashes() {
        assert_eq!(quote_argument(r"C:\data\").unwrap(), r#""C:\data\\""#);
    }

    #[test]
    fn accepts_an_unpaired_percent_sign() {
        assert_eq!(quote_argument(r"C:\100%PATH").unwrap(), r#""C:\100%PATH""#);
    }
}
