//! Resolves the config's `[channels]` table. Only the desktop channel exists by default.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};
use toml::Spanned;

use super::{Interval, expand_home, file::ConfigError, resolve_absolute_path};
use crate::channels::{
    Channel, ChannelKind, DESKTOP_CHANNEL_NAME, Endpoint, command, is_url, ntfy, secret::Secret, webhook::Format,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
/// With exponential backoff from one second, the retries span 8.5 minutes.
const DEFAULT_RETRIES: u8 = 9;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ChannelEntry {
    r#type: Option<ChannelType>,
    enabled: Option<bool>,
    url: Option<Spanned<String>>,
    url_env: Option<Spanned<String>>,
    url_file: Option<Spanned<PathBuf>>,
    token_env: Option<Spanned<String>>,
    token_file: Option<Spanned<PathBuf>>,
    format: Option<Format>,
    command: Vec<String>,
    timeout: Option<Interval>,
    retries: Option<u8>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ChannelType {
    Desktop,
    Ntfy,
    Webhook,
    Command,
}

/// Returns every channel by name. A disabled channel maps to `None`.
pub fn resolve_channels(
    entries: &BTreeMap<Spanned<String>, ChannelEntry>,
) -> Result<BTreeMap<String, Option<Channel>>, ConfigError> {
    let desktop = Channel { kind: ChannelKind::Desktop, timeout: DEFAULT_TIMEOUT, max_retries: DEFAULT_RETRIES.into() };
    let mut channels = BTreeMap::from([(DESKTOP_CHANNEL_NAME.to_owned(), Some(desktop))]);
    for (name, entry) in entries {
        let channel = Channel {
            kind: entry.resolve_kind(name)?,
            timeout: entry.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0),
            max_retries: entry.retries.unwrap_or(DEFAULT_RETRIES).into(),
        };
        channels.insert(name.get_ref().clone(), entry.enabled.unwrap_or(true).then_some(channel));
    }
    Ok(channels)
}

impl ChannelEntry {
    fn resolve_kind(&self, name: &Spanned<String>) -> Result<ChannelKind, ConfigError> {
        let create_error = |detail: &str| ConfigError::new(name, format!("the channel `{name}` {detail}"));
        // Without a `type` key, the channel's name is its type.
        let type_from_name = toml::Value::from(name.get_ref().as_str()).try_into().ok();
        let channel_type = self
            .r#type
            .or(type_from_name)
            .ok_or_else(|| create_error(r#"needs type = "ntfy", "webhook" or "command""#))?;
        let mut urls: Vec<_> = self.url.iter().map(parse_literal_url).collect::<Result<_, _>>()?;
        urls.extend(parse_secret_sources(&self.url_env, &self.url_file)?);
        let tokens = parse_secret_sources(&self.token_env, &self.token_file)?;
        let build_endpoint = || match (&urls[..], &tokens[..]) {
            ([url], [] | [_]) => Ok(Endpoint { url: url.clone(), token: tokens.first().cloned() }),
            ([_], _) => Err(create_error("has two tokens; keep token_env or token_file")),
            _ => Err(create_error("needs exactly one of url, url_env and url_file")),
        };
        let is_http = matches!(channel_type, ChannelType::Ntfy | ChannelType::Webhook);
        let key_checks = [
            ("url or token", !is_http && urls.len() + tokens.len() > 0),
            ("retries", channel_type == ChannelType::Desktop && self.retries.is_some()),
            ("format", channel_type != ChannelType::Webhook && self.format.is_some()),
            ("command", channel_type != ChannelType::Command && !self.command.is_empty()),
        ];
        if let Some((key, _)) = key_checks.iter().find(|(_, is_unsupported)| *is_unsupported) {
            return Err(create_error(&format!("is of a type that takes no {key}; remove it, or change the type")));
        }
        Ok(match (channel_type, &self.command[..]) {
            (ChannelType::Desktop, _) => ChannelKind::Desktop,
            (ChannelType::Ntfy, _) => {
                if let Some(url) = &self.url {
                    ntfy::split_topic_url(url.get_ref()).map_err(|error| ConfigError::new(url, error.reason))?;
                }
                ChannelKind::Ntfy(build_endpoint()?)
            }
            (ChannelType::Webhook, _) => ChannelKind::Webhook(build_endpoint()?, self.format),
            (ChannelType::Command, []) => return Err(create_error(r#"needs command = ["program", "argument"]"#)),
            (ChannelType::Command, [program, arguments @ ..]) => {
                let program = expand_home(program.as_ref());
                if !program.has_root() && program.components().count() > 1 {
                    return Err(create_error("names its program by a relative path; write the full path"));
                }
                ChannelKind::Command([&[program.display().to_string()], arguments].concat())
            }
        })
    }
}

fn parse_literal_url(url: &Spanned<String>) -> Result<Secret, ConfigError> {
    let secret = is_url(url.get_ref().trim()).then(|| Secret::Literal(url.get_ref().clone()));
    secret.ok_or_else(|| ConfigError::new(url, "this is not a URL; write one that starts with https://"))
}

/// Returns a `Secret` for each of `variable` and `file` that is set.
fn parse_secret_sources(
    variable: &Option<Spanned<String>>,
    file: &Option<Spanned<PathBuf>>,
) -> Result<Vec<Secret>, ConfigError> {
    let from_variable = |name: &Spanned<String>| {
        // A value that is not a variable name is probably the secret itself, so the error must not quote it.
        let is_name = name.get_ref().chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
        let secret = is_name.then(|| Secret::EnvironmentVariable(name.get_ref().clone()));
        secret
            .ok_or_else(|| ConfigError::new(name, "write the name of a variable, in capitals, such as \"NTFY_TOKEN\""))
    };
    variable
        .iter()
        .map(from_variable)
        .chain(file.iter().map(|file| resolve_absolute_path(file).map(Secret::File)))
        .collect()
}

/// Returns `channel` as JSON with the keys of the config file. Hides URLs and arguments, which may contain secrets.
pub fn serialize_channel(channel: &Channel) -> Value {
    let mut entry = match &channel.kind {
        ChannelKind::Desktop => return json!({"type": "desktop"}),
        ChannelKind::Ntfy(_) => json!({"type": "ntfy"}),
        ChannelKind::Webhook(_, format) => json!({"type": "webhook", "format": format}),
        ChannelKind::Command(command) => {
            let arguments = command[1..].iter().map(|_| "(hidden)".to_owned());
            let redacted_command: Vec<_> =
                [command::redact_program(&command[0])].into_iter().chain(arguments).collect();
            json!({"type": "command", "command": redacted_command})
        }
    };
    let secrets = channel
        .endpoint()
        .into_iter()
        .flat_map(|endpoint| [("url", Some(&endpoint.url)), ("token", endpoint.token.as_ref())]);
    for (key, secret) in secrets {
        match secret {
            Some(Secret::Literal(_)) => entry[key] = "(hidden)".into(),
            Some(Secret::EnvironmentVariable(name)) => entry[format!("{key}_env")] = name.as_str().into(),
            Some(Secret::File(path)) => entry[format!("{key}_file")] = path.to_string_lossy().into(),
            None => {}
        }
    }
    entry["timeout"] = json!(Interval(channel.timeout));
    entry["retries"] = channel.max_retries.into();
    entry
}
