//! The `ntfy` channel: push notifications through an ntfy server.

use std::time::Duration;

use serde_json::json;

use super::{
    DeliveryError, Endpoint,
    message::{AlertMessage, Urgency},
    proxy::ProxySettings,
};

/// Publishes `message` as JSON to the server's root URL, which avoids putting the title in an HTTP header.
pub async fn send(
    endpoint: &Endpoint,
    message: &AlertMessage,
    timeout: Duration,
    proxies: &ProxySettings,
) -> Result<(), DeliveryError> {
    let (server_url, topic) = split_topic_url(&endpoint.resolve_url()?)?;
    let priority = if message.urgency == Urgency::Urgent { 4 } else { 3 };
    let body = json!({"topic": topic, "title": message.summary, "message": message.body, "priority": priority});
    endpoint.post_json(server_url, body, timeout, proxies).await
}

/// Splits `url` into the server's root URL, including any query string, and the topic.
pub fn split_topic_url(url: &str) -> Result<(String, String), DeliveryError> {
    let (base_url, query) = url.split_at(url.find('?').unwrap_or(url.len()));
    match base_url.trim_end_matches('/').rsplit_once('/') {
        Some((server, topic)) if !server.ends_with('/') => Ok((format!("{server}/{query}"), topic.to_owned())),
        _ => Err(DeliveryError::permanent("the URL names no topic, as in https://ntfy.sh/TOPIC")),
    }
}
