//! Selects the proxy for a request. ureq's default would use one proxy for every scheme, and for loopback hosts too.

use std::{collections::BTreeMap, env, fs, net::IpAddr, path::Path};

use anyhow::Result;
use ipnet::IpNet;
use ureq::{Proxy, http::Uri};

use super::DeliveryError;
use crate::util::files;

const PROXY_VARIABLES: [&str; 4] = ["https_proxy", "http_proxy", "all_proxy", "no_proxy"];
/// Stores the proxy variables for the service, which does not inherit the shell's environment. May contain passwords.
pub const PROXY_FILE_NAME: &str = "service-proxies.json";

/// The values of the proxy environment variables, by lowercase name.
#[derive(Clone, Default)]
pub struct ProxySettings(BTreeMap<String, String>);

impl ProxySettings {
    fn from_environment() -> Self {
        let read_variable = |name: &str| {
            [name.to_owned(), name.to_uppercase()]
                .into_iter()
                .find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
        };
        Self(PROXY_VARIABLES.into_iter().filter_map(|name| Some((name.to_owned(), read_variable(name)?))).collect())
    }

    /// Saves the proxy variables of the current environment in `data_dir`.
    pub fn save_for_service(data_dir: &Path) -> Result<()> {
        let Self(variables) = Self::from_environment();
        let path = data_dir.join(PROXY_FILE_NAME);
        if variables.is_empty() {
            _ = fs::remove_file(path);
            return Ok(());
        }
        files::write_private(&path, serde_json::to_string(&variables)?)
    }

    /// Loads the variables saved in `data_dir` if `is_service` is set, and otherwise those of the current environment.
    pub fn load(data_dir: &Path, is_service: bool) -> Self {
        if is_service {
            Self(files::read_json(&data_dir.join(PROXY_FILE_NAME)).unwrap_or_default())
        } else {
            Self::from_environment()
        }
    }

    /// Returns the proxy for `url`, or `None` for a direct connection.
    pub(super) fn select_for_url(&self, url: &str) -> Result<Option<Proxy>, DeliveryError> {
        let uri: Uri = url.parse().map_err(|_| DeliveryError::permanent("the URL cannot be read"))?;
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
        let is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
        let is_exempt = |entry: &str| {
            let domain = entry.trim_start_matches(['*', '.']).to_lowercase();
            let is_in_domain = !domain.is_empty() && (host == domain || host.ends_with(&format!(".{domain}")));
            let is_in_range = |range: IpNet| host.parse().is_ok_and(|address: IpAddr| range.contains(&address));
            entry == "*" || is_in_domain || entry.parse().is_ok_and(is_in_range)
        };
        if is_loopback || self.0.get("no_proxy").is_some_and(|list| list.split(',').map(str::trim).any(is_exempt)) {
            return Ok(None);
        }
        let names = [format!("{}_proxy", uri.scheme_str().unwrap_or_default()), "all_proxy".to_owned()];
        let Some((name, address)) = names.iter().find_map(|name| self.0.get_key_value(name)) else { return Ok(None) };
        // An unsupported proxy is an error, because bypassing it would send the alert by an unexpected route.
        let proxy = Proxy::new(address).ok().filter(|_| !address.starts_with("socks"));
        proxy.map(Some).ok_or_else(|| DeliveryError::permanent(format!("{} names no HTTP proxy", name.to_uppercase())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selects_proxy_by_scheme_except_for_loopback_and_no_proxy_hosts() {
        let variables = [
            ("https_proxy", "http://secure:1"),
            ("all_proxy", "socks5://any:2"),
            ("no_proxy", "a.test, .b.test,10.0.0.0/8"),
        ];
        let proxies = ProxySettings(variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect());
        let select_proxy_host = |url| {
            proxies
                .select_for_url(url)
                .map(|proxy| proxy.map(|proxy| proxy.host().to_owned()))
                .map_err(|error| error.reason)
        };
        assert_eq!(select_proxy_host("https://ntfy.test/x"), Ok(Some("secure".into())));
        assert_eq!(select_proxy_host("http://ntfy.test/x"), Err("ALL_PROXY names no HTTP proxy".into()));
        for direct_url in [
            "https://127.0.0.1:9/x",
            "http://localhost/x",
            "https://[::1]/x",
            "https://a.test",
            "http://10.1.2.3:80",
            "https://x.b.test",
        ] {
            assert_eq!(select_proxy_host(direct_url), Ok(None), "{direct_url}");
        }
    }
}
