//! macOS notifications through `osascript`. The native API requires an app bundle, and fails silently without one.

use std::time::Duration;

use crate::channels::{DeliveryError, DeliveryResult, command, message::AlertMessage};

const OSASCRIPT: &str = "/usr/bin/osascript";

pub async fn send(message: &AlertMessage, timeout: Duration) -> DeliveryResult {
    // The text is passed as arguments to prevent script injection.
    let script = "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run";
    command::run_command(&[OSASCRIPT, "-e", script, "--", &message.summary, &message.body], "", timeout).await?;
    Ok(None)
}

pub async fn check() -> Result<(), DeliveryError> {
    command::check_program(OSASCRIPT)
}
