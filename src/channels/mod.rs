//! Alert delivery channels, with one module for each type. Channels do not depend on alert rules.

pub mod command;
mod desktop;
mod http;
pub mod message;
pub mod ntfy;
pub mod proxy;
pub mod secret;
pub mod webhook;

use std::time::Duration;

pub use http::{Endpoint, is_url};
use message::AlertMessage;
use proxy::ProxySettings;
use secret::Secret;
use serde::{Deserialize, Serialize};

pub const DESKTOP_CHANNEL_NAME: &str = "desktop";

const MAX_RETRY_DELAY: Duration = Duration::from_secs(3_600);

#[derive(Clone, Debug)]
pub struct Channel {
    pub kind: ChannelKind,
    pub timeout: Duration,
    pub max_retries: u32,
}

#[derive(Clone, Debug)]
pub enum ChannelKind {
    Desktop,
    Ntfy(Endpoint),
    Webhook(Endpoint, Option<webhook::Format>),
    Command(Vec<String>),
}

/// On success, holds the receipt: a handle for dismissing the notification, if the channel supports that.
pub type DeliveryResult = Result<Option<String>, DeliveryError>;

#[derive(Debug, Deserialize, Serialize)]
pub struct DeliveryError {
    /// Written to the log, so it must not contain a token or a secret URL.
    pub reason: String,
    /// The minimum delay before a retry, or `None` if the error is permanent.
    pub retry_after: Option<Duration>,
}

impl DeliveryError {
    fn transient(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), retry_after: Some(Duration::ZERO) }
    }

    fn permanent(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), retry_after: None }
    }
}

impl Channel {
    pub async fn send(&self, message: &AlertMessage, proxies: &ProxySettings) -> DeliveryResult {
        match &self.kind {
            ChannelKind::Desktop => return desktop::send(message, self.timeout).await,
            ChannelKind::Ntfy(endpoint) => ntfy::send(endpoint, message, self.timeout, proxies).await?,
            ChannelKind::Webhook(endpoint, format) => {
                webhook::send(endpoint, *format, message, self.timeout, proxies).await?
            }
            ChannelKind::Command(command) => command::send(command, message, self.timeout).await?,
        }
        Ok(None)
    }

    /// Dismisses the notification that `receipt` identifies, if the channel supports that. Ignores errors.
    pub async fn dismiss_notification(&self, receipt: &str) {
        if let ChannelKind::Desktop = self.kind {
            desktop::dismiss_notification(receipt).await;
        }
    }

    /// Checks that the channel is usable, without sending a message.
    pub async fn check_availability(&self) -> Result<(), DeliveryError> {
        match &self.kind {
            ChannelKind::Desktop => desktop::check().await,
            ChannelKind::Ntfy(endpoint) => {
                endpoint.validate()?;
                ntfy::split_topic_url(&endpoint.resolve_url()?).map(drop)
            }
            ChannelKind::Webhook(endpoint, _) => endpoint.validate(),
            ChannelKind::Command(command) => command::check_program(&command[0]),
        }
    }

    pub fn endpoint(&self) -> Option<&Endpoint> {
        match &self.kind {
            ChannelKind::Ntfy(endpoint) | ChannelKind::Webhook(endpoint, _) => Some(endpoint),
            ChannelKind::Desktop | ChannelKind::Command(_) => None,
        }
    }

    /// Returns the names of the environment variables that hold the channel's secrets.
    pub fn list_environment_variables(&self) -> impl Iterator<Item = &str> {
        let secrets = self.endpoint().into_iter().flat_map(|endpoint| endpoint.token.iter().chain([&endpoint.url]));
        secrets.filter_map(
            |secret| if let Secret::EnvironmentVariable(name) = secret { Some(name.as_str()) } else { None },
        )
    }

    /// Returns the minimum interval between two messages. Slack accepts one message per second.
    pub fn get_min_send_interval(&self) -> Duration {
        if matches!(self.kind, ChannelKind::Webhook(..)) { Duration::from_secs(1) } else { Duration::ZERO }
    }

    /// Returns the delay before a retry after `failure_count` consecutive failures, or `None` to stop retrying.
    pub fn compute_retry_delay(&self, error: &DeliveryError, failure_count: u32) -> Option<Duration> {
        if let ChannelKind::Desktop = self.kind {
            // A notification server may start at any time, and probing for it is cheap.
            return Some(Duration::from_millis(500) * failure_count.min(10));
        }
        if failure_count > self.max_retries {
            return None;
        }
        let backoff = Duration::from_secs(1 << (failure_count - 1).min(8));
        error.retry_after.map(|min_delay| min_delay.clamp(backoff, MAX_RETRY_DELAY))
    }
}
