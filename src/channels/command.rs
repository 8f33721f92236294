//! The `command` channel: runs a program without a shell, and writes the alert to its standard input as JSON.

use std::{process::Stdio, time::Duration};

use tokio::{io::AsyncWriteExt, process::Command};

use super::{DeliveryError, message::AlertMessage};

pub async fn send(command: &[String], message: &AlertMessage, timeout: Duration) -> Result<(), DeliveryError> {
    run_command(command, &format!("{}\n", serde_json::json!(message)), timeout).await
}

pub fn check_program(program: &str) -> Result<(), DeliveryError> {
    which::which(program)
        .map(drop)
        .map_err(|_| DeliveryError::permanent(format!("there is no program {}", redact_program(program))))
}

/// Returns `program` for display. If the user wrote a whole command line, omits the arguments, which may be secret.
pub fn redact_program(program: &str) -> String {
    match program.split_once(' ') {
        Some((first_word, _)) if which::which(program).is_err() => format!("{first_word} …"),
        _ => program.to_owned(),
    }
}

/// Runs `command` with `input` on its standard input. Discards its output, which may contain secrets.
pub async fn run_command(command: &[impl AsRef<str>], input: &str, timeout: Duration) -> Result<(), DeliveryError> {
    let program = redact_program(command[0].as_ref());
    let mut process = Command::new(command[0].as_ref());
    process
        .args(command[1..].iter().map(AsRef::as_ref))
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    #[cfg(unix)]
    process.process_group(0);
    let to_delivery_error = |error| DeliveryError::transient(format!("cannot run {program}: {error}"));
    let mut child = process.kill_on_drop(true).spawn().map_err(to_delivery_error)?;
    let completion = async {
        // The program may exit without reading its input.
        _ = child.stdin.take().expect("stdin is piped").write_all(input.as_bytes()).await;
        child.wait().await
    };
    match tokio::time::timeout(timeout, completion).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(DeliveryError::transient(format!("{program} ended with {status}"))),
        Ok(Err(error)) => Err(to_delivery_error(error)),
        Err(_) => {
            if let Some(pid) = child.id() {
                kill_process_tree(pid);
            }
            Err(DeliveryError::transient(format!("{program} did not finish in {timeout:?}, and was ended")))
        }
    }
}

#[cfg(unix)]
fn kill_process_tree(pid: u32) {
    use rustix::process::{Pid, Signal, kill_process_group};
    if let Some(group_id) = Pid::from_raw(pid as i32) {
        _ = kill_process_group(group_id, Signal::KILL);
    }
}

#[cfg(windows)]
fn kill_process_tree(pid: u32) {
    _ = std::process::Command::new("taskkill").args(["/F", "/T", "/PID", &pid.to_string()]).output();
}
