//! Sends JSON in HTTP POST requests, for the ntfy and webhook channels.

use std::time::Duration;

use serde_json::Value;
use ureq::{
    Agent, Proxy,
    http::{StatusCode, Uri},
    tls::{RootCerts, TlsConfig},
};

use super::{DeliveryError, proxy::ProxySettings, secret::Secret};
use crate::util::time::Time;

/// Applies to a 429 response without `Retry-After`. ntfy omits that header, and allows one request every five seconds.
const DEFAULT_RATE_LIMIT_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub url: Secret,
    pub token: Option<Secret>,
}

pub fn is_url(text: &str) -> bool {
    text.parse::<Uri>().is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some())
}

impl Endpoint {
    pub(super) fn resolve_url(&self) -> Result<String, DeliveryError> {
        let url = self.url.resolve()?;
        if !is_url(&url) {
            return Err(DeliveryError::permanent(format!("{:?} is not an http or https URL", self.url)));
        }
        Ok(url)
    }

    /// Checks that the URL is valid and that the token, if any, is available.
    pub(super) fn validate(&self) -> Result<(), DeliveryError> {
        self.resolve_url()?;
        self.token.iter().try_for_each(|token| token.resolve().map(drop))
    }

    pub(super) async fn post_json(
        &self,
        url: String,
        body: Value,
        timeout: Duration,
        proxies: &ProxySettings,
    ) -> Result<(), DeliveryError> {
        let token = self.token.as_ref().map(Secret::resolve).transpose()?;
        let proxy = proxies.select_for_url(&url)?;
        let send_request = move || post_blocking(&url, token.as_deref(), &body, timeout, proxy);
        tokio::task::spawn_blocking(send_request).await.map_err(DeliveryError::transient)?
    }
}

fn post_blocking(
    url: &str,
    token: Option<&str>,
    body: &Value,
    timeout: Duration,
    proxy: Option<Proxy>,
) -> Result<(), DeliveryError> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds a minute sooner than aws-lc")]
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    let agent = Agent::config_builder()
        .proxy(proxy)
        .timeout_global(Some(timeout))
        .http_status_as_error(false)
        // A redirect would send the alert to a host that the user did not configure.
        .max_redirects(0)
        .user_agent(concat!("context-watch/", env!("CARGO_PKG_VERSION")))
        .tls_config(tls.root_certs(RootCerts::PlatformVerifier).build());
    let mut request = agent.build().new_agent().post(url).content_type("application/json");
    if let Some(token) = token {
        request = request.header("Authorization", format!("Bearer {token}"));
    }
    let response = request.send(body.to_string()).map_err(|error| match error {
        ureq::Error::Timeout(_) => DeliveryError::transient(format!("no response in {timeout:?}")),
        ureq::Error::Io(_) | ureq::Error::HostNotFound | ureq::Error::Rustls(_) => DeliveryError::transient(error),
        ureq::Error::Http(_) => DeliveryError::permanent("the token is not valid in an HTTP header"),
        // The messages of some other errors contain the URL, which may be secret.
        _ => DeliveryError::transient("the connection failed"),
    })?;

    let status = response.status();
    let requested_delay =
        response.headers().get("Retry-After").and_then(|value| parse_retry_after(value.to_str().ok()?));
    let retry_after = match status {
        _ if status.is_success() => return Ok(()),
        StatusCode::TOO_MANY_REQUESTS => requested_delay.or(Some(DEFAULT_RATE_LIMIT_DELAY)),
        _ if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT => {
            requested_delay.or(Some(Duration::ZERO))
        }
        _ => None,
    };
    Err(DeliveryError { reason: format!("the server answered {status}"), retry_after })
}

/// Parses a `Retry-After` header, which is either a number of seconds or an HTTP date.
fn parse_retry_after(text: &str) -> Option<Duration> {
    let parse_date = || {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        Some((Time::from(date) - Time::now()) as f64 / 1e3)
    };
    let delay_seconds = text.trim().parse().ok().or_else(parse_date)?;
    Duration::try_from_secs_f64(delay_seconds).ok()
}
