//! Windows toast notifications.

use std::{io, time::Duration};

use notify_rust::{Notification, Timeout};
use winreg::{RegKey, enums::HKEY_CURRENT_USER};

use crate::channels::{
    DeliveryError, DeliveryResult,
    message::{AlertMessage, Urgency},
};

const APP_ID: &str = "context-watch";

pub async fn send(message: &AlertMessage, timeout: Duration) -> DeliveryResult {
    check().await?;
    let mut toast = Notification::new();
    toast.app_id(APP_ID).summary(&message.summary).body(&message.body).sound_name("Default");
    if message.urgency == Urgency::Urgent {
        // A reminder stays on screen, but only if it has a button.
        toast.urgency(notify_rust::Urgency::Critical).timeout(Timeout::Never).action("dismiss", "Dismiss");
    }
    let show_task = tokio::task::spawn_blocking(move || toast.show().map(|_| None).map_err(DeliveryError::transient));
    match tokio::time::timeout(timeout, show_task).await {
        Ok(result) => result.map_err(DeliveryError::transient)?,
        // The call is still running, so a retry would show a duplicate.
        Err(_) => Ok(None),
    }
}

pub async fn check() -> Result<(), DeliveryError> {
    register_app_id().map_err(|error| DeliveryError::transient(format!("cannot register for notifications: {error}")))
}

/// Registers `APP_ID`, as Windows discards toasts from unregistered applications.
fn register_app_id() -> io::Result<()> {
    let path = format!(r"SOFTWARE\Classes\AppUserModelId\{APP_ID}");
    RegKey::predef(HKEY_CURRENT_USER).create_subkey(path)?.0.set_value("DisplayName", &APP_ID)
}
