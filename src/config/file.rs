//! The TOML schema of the config file, and errors with their position in it.

use std::{collections::BTreeMap, ops::Range, path::PathBuf};

use serde::Deserialize;
use toml::{
    Spanned,
    de::{DeTable, Deserializer, ValueDeserializer},
};

use super::{channels::ChannelEntry, values::Interval};
use crate::{
    clients::{self, Client, models::Model},
    domain::rules::Threshold,
    util::tokens::TokenCount,
};

/// Bounds the parsing time, as the file is parsed again for each unquoted value.
const MAX_UNQUOTED_VALUES: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConfigFile {
    pub clients: Option<Vec<Spanned<String>>>,
    /// Each client defines its own directory key, so `from_toml` extracts those keys before deserializing the rest.
    #[serde(skip)]
    pub client_directories: Vec<(&'static Client, Vec<Spanned<PathBuf>>)>,
    #[serde(rename = "poll_every")]
    pub poll_interval: Option<Interval>,
    pub metrics_file: Option<Spanned<PathBuf>>,
    pub channels: BTreeMap<Spanned<String>, ChannelEntry>,
    pub alerts: BTreeMap<Spanned<String>, RuleEntry>,
    pub handoff: HandoffEntry,
    /// The compaction limit for each model name.
    #[serde(rename = "lines")]
    pub model_limits: BTreeMap<String, TokenCount>,
    pub models: BTreeMap<Spanned<String>, Model>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RuleEntry {
    pub enabled: Option<bool>,
    #[serde(rename = "at")]
    pub threshold: Option<Spanned<Threshold>>,
    pub message: Option<Spanned<String>>,
    pub projects: Vec<String>,
    pub interactive_only: bool,
    pub channels: Option<Vec<Spanned<String>>>,
}

/// The `[handoff]` table. `HandoffConfig` documents its fields.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HandoffEntry {
    pub document: Option<Spanned<PathBuf>>,
    pub batch: bool,
    pub side_request: Option<bool>,
    pub instant_compaction: Option<bool>,
    pub snapshot: bool,
    pub snapshot_budget_mb: Option<u32>,
    #[serde(rename = "room_per_100_tokens")]
    pub budget_bytes_per_100_tokens: Option<u8>,
}

pub struct ConfigError {
    pub span: Range<usize>,
    pub message: String,
}

impl ConfigError {
    /// Creates an error at the position of `value`.
    pub fn new<T>(value: &Spanned<T>, message: impl Into<String>) -> Self {
        Self { span: value.span(), message: message.into() }
    }

    /// Returns the message without quoted URLs and command lines, which may contain secrets.
    pub fn redact_message(&self) -> String {
        const QUOTES: [char; 2] = ['"', '`'];
        let mut message = String::new();
        for (index, part) in self.message.split_inclusive(QUOTES).enumerate() {
            match part.strip_suffix(QUOTES) {
                Some(value) if index > 0 && may_contain_secret(value) => {
                    let closing_quote = &part[value.len()..];
                    message.extend(["(hidden)", closing_quote]);
                }
                _ => message.push_str(part),
            }
        }
        // In a type error, the line number already identifies the string, so its value is omitted.
        match message.strip_prefix("invalid type: string ").and_then(|rest| rest.rsplit_once("\", expected")) {
            Some((_, expected)) => format!("invalid type: a string, expected{expected}"),
            None => message,
        }
    }

    /// Returns the 1-based line number of the error in `text`.
    pub fn get_line_number(&self, text: &str) -> usize {
        text.bytes().take(self.span.start).filter(|&byte| byte == b'\n').count() + 1
    }
}

/// Returns whether `value` looks like a URL or a command line with options.
fn may_contain_secret(value: &str) -> bool {
    let is_url = value.split_once("://").is_some_and(|(_, rest)| !rest.is_empty());
    is_url || value.contains(" -")
}

impl ConfigFile {
    /// Parses `text`, after inserting the quotes that users often omit around values such as `900k`.
    ///
    /// The insertions do not change line numbers. An error's span refers to the modified `text`.
    pub fn parse(text: &mut String) -> Result<Self, ConfigError> {
        for _ in 0..MAX_UNQUOTED_VALUES {
            let Err(error) = text.parse::<toml::Table>() else { break };
            let Some(value) = error.span().and_then(|span| find_unquoted_value(text, span.start)) else { break };
            text.insert(value.end, '"');
            text.insert(value.start, '"');
        }
        Self::from_toml(text).map_err(|error| {
            // The error's `Display` output quotes the source line, which may contain a secret.
            let mut message = error.message().trim_end().to_owned();
            if text.parse::<toml::Table>().is_err() {
                message +=
                    "; the file is TOML: write key = \"text\" once for each key, and 'C:\\paths' in single quotes";
            } else if message.ends_with("expected u8") || message.ends_with("expected u32") {
                message += "; write a small whole number, such as 5";
            } else if message.ends_with("expected a sequence") {
                message += "; write a list in brackets, such as [\"one\", \"two\"]";
            } else if message.starts_with("unknown field") && message.contains("`poll_every`") {
                message += &format!(
                    ", {}",
                    clients::join_alternatives(|client| format!("`{}`", client.get_directories_key()))
                );
            }
            ConfigError { span: error.span().unwrap_or_default(), message }
        })
    }

    fn from_toml(text: &str) -> Result<Self, toml::de::Error> {
        let mut table = DeTable::parse(text)?;
        let mut client_directories = Vec::new();
        for &client in clients::get_all() {
            let deserializer =
                table.get_mut().remove(client.get_directories_key().as_str()).map(ValueDeserializer::from);
            let patterns = deserializer.map(Vec::deserialize).transpose()?;
            client_directories.push((client, patterns.unwrap_or_default()));
        }
        Ok(Self { client_directories, ..Self::deserialize(Deserializer::from(table))? })
    }
}

/// Returns the byte range of the value in the `key = value` line at `position`, if it is a threshold or an interval.
fn find_unquoted_value(text: &str, position: usize) -> Option<Range<usize>> {
    let line_start = text.get(..position)?.rfind('\n').map_or(0, |newline| newline + 1);
    let (key, rest) = text[line_start..].split(['\n', '#']).next()?.split_once('=')?;
    let value = rest.trim();
    let padding_bytes = rest.len() - rest.trim_start().len();
    let start = line_start + key.len() + 1 + padding_bytes;
    let is_valid = value.parse::<Threshold>().is_ok() || value.parse::<Interval>().is_ok();
    is_valid.then_some(start..start + value.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redacts_quoted_urls_and_command_lines() {
        let message = r#"got "https://x.test/token" and `run --key 1`, not "plain""#;
        let error = ConfigError { span: 0..0, message: message.into() };
        assert_eq!(error.redact_message(), r#"got "(hidden)" and `(hidden)`, not "plain""#);
    }

    #[test]
    fn parses_renamed_keys_and_unquoted_sizes() {
        let mut text = "[lines]\nmodel = 900k\n[handoff]\nroom_per_100_tokens = 20\n".to_owned();
        let file = ConfigFile::parse(&mut text).ok().unwrap();
        assert_eq!(file.model_limits["model"], TokenCount(900_000));
        assert_eq!(file.handoff.budget_bytes_per_100_tokens, Some(20));
    }
}
