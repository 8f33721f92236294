//! Notifications on Linux and the BSDs, through a notification server on the D-Bus session bus.
//!
//! notify-rust sends the notifications. Two operations that it lacks use zbus directly: probing the server with a
//! timeout, and closing a notification that another process sent.

use std::{sync::Mutex, time::Duration};

use notify_rust::{Notification, NotificationHandle, NotificationResponse, Timeout};
use tokio::{sync::oneshot, time::timeout};

use super::wsl;
use crate::{
    channels::{
        DeliveryError, DeliveryResult,
        message::{AlertMessage, Urgency},
    },
    util::{session_location::SessionLocation, text},
};

const BUS_NAME: &str = "org.freedesktop.Notifications";
const OBJECT_PATH: &str = "/org/freedesktop/Notifications";
const BUS_TIMEOUT: Duration = Duration::from_secs(5);
const LOW_URGENCY_DISPLAY_MILLIS: u32 = 5_000;
const NORMAL_URGENCY_DISPLAY_MILLIS: u32 = 12_000;
/// How long to wait for a click on a non-urgent notification. GNOME never reports that one has expired.
const CLICK_TIMEOUT: Duration = Duration::from_secs(120);
/// Plasma shows only the oldest notifications that fit on screen, so an urgent one closes all but this many others.
const MAX_NOTIFICATIONS_BEFORE_URGENT: usize = 1;

/// The notifications whose bus connection is still open, oldest first.
static OPEN_NOTIFICATIONS: Mutex<Vec<OpenNotification>> = Mutex::new(Vec::new());

struct OpenNotification {
    receipt: String,
    /// Dropping this closes the notification on the connection that sent it. GNOME ignores other connections.
    close_sender: oneshot::Sender<()>,
}

struct Server {
    bus: zbus::Connection,
    /// The prefix of each receipt. Notification IDs are valid only for one server, until it restarts.
    receipt_prefix: String,
    supports_markup: bool,
}

impl Server {
    fn parse_notification_id(&self, receipt: &str) -> Option<u32> {
        receipt.strip_prefix(&self.receipt_prefix)?.parse().ok()
    }
}

pub async fn send(message: &AlertMessage, send_timeout: Duration) -> DeliveryResult {
    if wsl::is_available() {
        return wsl::send(message, send_timeout).await;
    }
    let server = connect_to_server().await?;
    let mut notification = build_notification(&message.summary, &message.body, server.supports_markup);
    match message.urgency {
        // GNOME ignores the timeout, and keeps only critical notifications on screen.
        Urgency::Urgent => {
            notification.icon("dialog-warning").urgency(notify_rust::Urgency::Critical).timeout(Timeout::Never)
        }
        Urgency::Normal => notification.timeout(Timeout::Milliseconds(NORMAL_URGENCY_DISPLAY_MILLIS)),
        Urgency::Low => notification.timeout(Timeout::Milliseconds(LOW_URGENCY_DISPLAY_MILLIS)),
    };
    if message.location.is_some() {
        notification.action("default", "Go to the session");
    }
    // The bus queues the call for a slow server, so a retry after a timeout would show a duplicate.
    let Ok(result) = timeout(send_timeout, notification.show_async()).await else { return Ok(None) };
    let handle = result.map_err(DeliveryError::transient)?;
    let receipt = format!("{}{}", server.receipt_prefix, handle.id());
    if let Some(location) = message.location.clone() {
        let is_urgent = message.urgency == Urgency::Urgent;
        let close_receiver = register_notification(receipt.clone(), is_urgent);
        let click_timeout = if is_urgent { Duration::MAX } else { CLICK_TIMEOUT };
        tokio::spawn(timeout(click_timeout, handle_click(handle, close_receiver, location, server.supports_markup)));
    }
    Ok(Some(receipt))
}

/// Adds a notification to `OPEN_NOTIFICATIONS`. The returned receiver completes when the notification should close.
fn register_notification(receipt: String, is_urgent: bool) -> oneshot::Receiver<()> {
    let (close_sender, close_receiver) = oneshot::channel();
    let mut notifications = OPEN_NOTIFICATIONS.lock().expect("the lock is not poisoned");
    notifications.retain(|notification| !notification.close_sender.is_closed());
    if is_urgent {
        let excess_count = notifications.len().saturating_sub(MAX_NOTIFICATIONS_BEFORE_URGENT);
        notifications.drain(..excess_count);
    }
    notifications.push(OpenNotification { receipt, close_sender });
    close_receiver
}

/// Removes a notification from `OPEN_NOTIFICATIONS`, which closes it. Returns whether its connection was still open.
fn unregister_notification(receipt: &str) -> bool {
    let mut notifications = OPEN_NOTIFICATIONS.lock().expect("the lock is not poisoned");
    let removed = notifications.extract_if(.., |notification| notification.receipt == receipt).next();
    removed.is_some_and(|notification| !notification.close_sender.is_closed())
}

/// Builds a notification that never reuses an ID, as KDE hides the replacement of an expired notification.
fn build_notification(summary: &str, body: &str, supports_markup: bool) -> Notification {
    let body = if supports_markup { text::escape_markup(body) } else { body.to_owned() };
    Notification::new().appname("context-watch").icon("dialog-information").summary(summary).body(&body).finalize()
}

/// Waits until the notification is clicked or closed, and switches to `location` on a click.
///
/// The server reports a click only to the connection that sent the notification, which `handle` keeps open.
async fn handle_click(
    handle: NotificationHandle,
    close_receiver: oneshot::Receiver<()>,
    location: SessionLocation,
    supports_markup: bool,
) {
    let mut was_clicked = false;
    let record_click =
        |response: &NotificationResponse| was_clicked = matches!(response, NotificationResponse::Default);
    tokio::select! {
        () = handle.wait_for_action_async(record_click) => {}
        _ = close_receiver => timeout(BUS_TIMEOUT, handle.close_async()).await.unwrap_or_default(),
    }
    if was_clicked && let Ok(Err(instructions)) = tokio::task::spawn_blocking(move || location.switch_to_pane()).await {
        let notification = build_notification("Session location", &instructions, supports_markup);
        _ = timeout(BUS_TIMEOUT, notification.show_async()).await;
    }
}

pub async fn dismiss_notification(receipt: &str) {
    let was_open = unregister_notification(receipt);
    if !was_open
        && let Ok(server) = connect_to_server().await
        && let Some(id) = server.parse_notification_id(receipt)
    {
        let close = server.bus.call_method(Some(BUS_NAME), OBJECT_PATH, Some(BUS_NAME), "CloseNotification", &id);
        _ = timeout(BUS_TIMEOUT, close).await;
    }
}

pub async fn check() -> Result<(), DeliveryError> {
    if wsl::is_available() { Ok(()) } else { connect_to_server().await.map(drop) }
}

/// Connects to the notification server, with a timeout.
///
/// An unresponsive server processes all queued calls when it resumes, so this retried call must have no side effects.
async fn connect_to_server() -> Result<Server, DeliveryError> {
    let result = timeout(BUS_TIMEOUT, query_server()).await;
    let result = result.map_err(|_| DeliveryError::transient("the notification server does not respond"))?;
    result.map_err(|error| DeliveryError::transient(format!("no notification server ({error})")))
}

async fn query_server() -> zbus::Result<Server> {
    let bus = zbus::Connection::session().await?;
    let reply = bus.call_method(Some(BUS_NAME), OBJECT_PATH, Some(BUS_NAME), "GetCapabilities", &()).await?;
    let capabilities: Vec<String> = reply.body().deserialize()?;
    let sender = reply.header().sender().map(ToString::to_string).unwrap_or_default();
    Ok(Server {
        receipt_prefix: format!("{}/{sender}/", bus.server_guid()),
        supports_markup: capabilities.iter().any(|capability| capability == "body-markup"),
        bus,
    })
}
