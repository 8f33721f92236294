//! The `webhook` channel: posts the whole alert as JSON, or a Slack or Discord payload.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{DeliveryError, Endpoint, message::AlertMessage, proxy::ProxySettings};
use crate::util::text;

const DISCORD_MAX_CHARS: usize = 2_000;
const DISCORD_SUPPRESS_EMBEDS: u32 = 1 << 2;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Json,
    Slack,
    Discord,
}

impl Format {
    fn from_url(url: &str) -> Self {
        match url.split('/').nth(2) {
            Some("hooks.slack.com") => Self::Slack,
            Some("discord.com" | "discordapp.com") => Self::Discord,
            _ => Self::Json,
        }
    }
}

pub async fn send(
    endpoint: &Endpoint,
    format: Option<Format>,
    message: &AlertMessage,
    timeout: Duration,
    proxies: &ProxySettings,
) -> Result<(), DeliveryError> {
    let url = endpoint.resolve_url()?;
    let text = format!("{}\n{}", message.summary, message.body);
    let body = match format.unwrap_or_else(|| Format::from_url(&url)) {
        Format::Json => json!(message),
        // Every Slack mention is in angle brackets, unless `link_names` is set.
        Format::Slack => {
            json!({"text": text::escape_markup(&text), "mrkdwn": false, "unfurl_links": false, "unfurl_media": false})
        }
        Format::Discord => {
            let escape = |character: char| {
                let backslash = "\\*_~`|<>[]#-:@".contains(character).then_some('\\');
                backslash.into_iter().chain([character])
            };
            let content: String = text.chars().flat_map(escape).take(DISCORD_MAX_CHARS).collect();
            json!({"content": content, "allowed_mentions": {"parse": []}, "flags": DISCORD_SUPPRESS_EMBEDS})
        }
    };
    endpoint.post_json(url, body, timeout, proxies).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn infers_format_from_host() {
        let urls =
            ["https://hooks.slack.com/services/a", "https://discord.com/api/webhooks/1/a", "http://x/discord.com"];
        assert_eq!(urls.map(Format::from_url), [Format::Slack, Format::Discord, Format::Json]);
    }
}
