//! Loads and validates the configuration: the user's config file, merged with the defaults.

mod channels;
mod file;
mod last_valid;
mod paths;
mod rules;
mod values;

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, anyhow};
use file::{ConfigError, ConfigFile};
pub use paths::{AppPaths, PathOverrides, expand_home, get_home_directory};
use serde::Serialize;
use serde_json::{Value, json};
use toml::Spanned;
pub use values::Interval;

use crate::{
    channels::Channel,
    clients::{
        self, Client, ClientDirectory, client_directory,
        models::{self, ModelCatalog},
    },
    domain::rules::{Rule, WRITE_HANDOFF_RULE},
    util::{files, tokens::Tokens},
};

pub const TEMPLATE: &str = include_str!("template.toml");

#[derive(Clone, Debug)]
pub struct Config {
    /// The watched clients, restricted to the one that the command selects, if any.
    pub clients: Vec<&'static Client>,
    /// The configured directories of all clients. Each path may be a glob pattern.
    pub client_directories: Vec<ClientDirectory>,
    pub poll_interval: Option<Duration>,
    pub metrics_file: Option<PathBuf>,
    pub rules: Vec<Rule>,
    pub channels: BTreeMap<String, Channel>,
    /// The configured compaction limits, by canonical model name.
    pub model_limits: BTreeMap<String, Tokens>,
    pub models: ModelCatalog,
    pub handoff: HandoffConfig,
}

#[derive(Clone, Debug, Serialize)]
pub struct HandoffConfig {
    #[serde(skip)]
    pub directory: PathBuf,
    /// The path of the handoff document, relative to each project's root.
    pub document: Option<PathBuf>,
    /// Whether batch sessions also get handoff requests and restored context.
    #[serde(rename = "batch")]
    pub includes_batch_sessions: bool,
    /// Whether side requests are enabled.
    #[serde(rename = "side_request")]
    pub side_requests_enabled: bool,
    /// Whether the plugin may replace the client's summary with the restored context.
    #[serde(rename = "instant_compaction")]
    pub instant_compaction_enabled: bool,
    /// Whether a compressed copy of the transcript is saved at each compaction.
    #[serde(rename = "snapshot")]
    pub snapshots_enabled: bool,
    pub snapshot_budget_mb: u32,
    /// The bytes of condensed transcript that are restored for every 100 compacted tokens.
    #[serde(rename = "room_per_100_tokens")]
    pub budget_bytes_per_100_tokens: u8,
}

impl HandoffConfig {
    /// About 3% of the compacted context, at four bytes per token.
    const DEFAULT_BUDGET_BYTES_PER_100_TOKENS: u8 = 12;
    const DEFAULT_SNAPSHOT_BUDGET_MB: u32 = 1_000;
    const MIN_RESTORE_BUDGET_BYTES: usize = 25_000;

    pub fn data_dir(&self) -> &Path {
        self.directory.parent().unwrap_or(&self.directory)
    }

    /// Returns the size limit of the restored context, without the handoff, after `tokens` were compacted.
    pub fn compute_restore_budget_bytes(&self, tokens: Tokens) -> usize {
        (tokens.max(0) as usize * usize::from(self.budget_bytes_per_100_tokens) / 100)
            .max(Self::MIN_RESTORE_BUDGET_BYTES)
    }
}

impl Config {
    /// Loads the config file, or the defaults if it does not exist.
    pub fn load(paths: &AppPaths) -> Result<Self> {
        Self::parse(files::read_text(&paths.config_file)?.unwrap_or_default(), paths)
    }

    pub fn parse(mut text: String, paths: &AppPaths) -> Result<Self> {
        ConfigFile::parse(&mut text).and_then(|file| Self::from_file(file, paths)).map_err(|error| {
            let line_number = error.get_line_number(&text);
            anyhow!("{}, line {line_number}: {}", paths.config_file.display(), error.redact_message())
        })
    }

    fn from_file(file: ConfigFile, paths: &AppPaths) -> Result<Self, ConfigError> {
        let client_directories = resolve_client_directories(&file, paths)?;
        if let Some((name, _)) = file.models.iter().find(|(_, model)| !model.has_valid_prices()) {
            return Err(ConfigError::new(name, "write each price in dollars per million tokens, such as 6.25"));
        }
        let channels = channels::resolve_channels(&file.channels)?;
        Ok(Self {
            clients: resolve_clients(&file, paths)?,
            client_directories,
            poll_interval: file.poll_interval.map(|interval| interval.0),
            metrics_file: file.metrics_file.as_ref().map(resolve_absolute_path).transpose()?,
            rules: rules::resolve_rules(&file.alerts, &channels)?,
            channels: channels.into_iter().filter_map(|(name, channel)| Some((name, channel?))).collect(),
            handoff: HandoffConfig {
                directory: paths.data_dir.join("handoffs"),
                document: file.handoff.document.as_ref().map(resolve_project_path).transpose()?,
                includes_batch_sessions: file.handoff.batch,
                side_requests_enabled: file.handoff.side_request.unwrap_or(true),
                instant_compaction_enabled: file.handoff.instant_compaction.unwrap_or(false),
                snapshots_enabled: file.handoff.snapshot,
                snapshot_budget_mb: file
                    .handoff
                    .snapshot_budget_mb
                    .unwrap_or(HandoffConfig::DEFAULT_SNAPSHOT_BUDGET_MB),
                budget_bytes_per_100_tokens: file
                    .handoff
                    .budget_bytes_per_100_tokens
                    .unwrap_or(HandoffConfig::DEFAULT_BUDGET_BYTES_PER_100_TOKENS),
            },
            model_limits: file
                .model_limits
                .iter()
                .map(|(model, size)| (models::canonicalize_id(model), size.0))
                .collect(),
            models: ModelCatalog(
                file.models.iter().map(|(name, model)| (models::canonicalize_id(name.get_ref()), *model)).collect(),
            ),
        })
    }

    pub fn client_names(&self) -> impl Iterator<Item = &'static str> {
        self.clients.iter().map(|client| client.name)
    }

    /// Returns the client named `name`, if it is watched.
    pub fn find_watched_client(&self, name: &str) -> Option<&'static Client> {
        self.clients.iter().copied().find(|client| client.name == name)
    }

    /// Returns the configured directories of the watched clients. Each path may be a glob pattern.
    pub fn list_watched_directories(&self) -> impl Iterator<Item = &ClientDirectory> {
        self.client_directories.iter().filter(|directory| self.clients.contains(&directory.client))
    }

    /// Returns the watched clients' primary directories that exist, or the first client's if none exists.
    pub fn list_existing_client_directories<'a>(&self, paths: &'a AppPaths) -> Vec<&'a ClientDirectory> {
        let directories = self.clients.iter().map(|client| paths.get_client_directory(client));
        let existing: Vec<_> = directories.clone().filter(|directory| directory.path.is_dir()).collect();
        if existing.is_empty() { directories.take(1).collect() } else { existing }
    }

    pub fn find_rule(&self, name: &str) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.name == name)
    }

    pub fn get_write_handoff_rule(&self) -> &Rule {
        self.find_rule(WRITE_HANDOFF_RULE).expect("the built-in rules are always there")
    }

    /// Returns the configured compaction limit of `model`. An exact name overrides an alias such as `opus`.
    pub fn get_model_limit(&self, model: &str) -> Option<Tokens> {
        let find_by_alias =
            || self.model_limits.iter().find(|(alias, _)| models::matches_name(model, alias)).map(|(_, limit)| limit);
        self.model_limits.get(model).or_else(find_by_alias).copied()
    }

    /// Returns the effective settings as JSON, with the keys of the config file.
    pub fn to_json(&self) -> Value {
        let channels = self.channels.iter().map(|(name, channel)| (name, channels::serialize_channel(channel)));
        let rules = self.rules.iter().map(|rule| (&rule.name, rules::serialize_rule(rule)));
        let mut settings = json!({
            "clients": self.clients,
            "poll_every": self.poll_interval.map(Interval),
            "metrics_file": self.metrics_file.as_ref().map(|file| file.to_string_lossy()),
            "channels": channels.collect::<Value>(),
            "alerts": rules.collect::<Value>(),
            "handoff": self.handoff,
            // The compaction limits by model.
            "lines": self.model_limits,
            "models": self.models,
        });
        for &client in clients::get_all() {
            let directories = self.client_directories.iter().filter(|directory| directory.client == client);
            settings[client.get_directories_key()] =
                directories.map(|directory| directory.path.to_string_lossy()).collect();
        }
        settings
    }
}

/// Returns each client's configured directories, or its primary directory if `file` lists none.
fn resolve_client_directories(file: &ConfigFile, paths: &AppPaths) -> Result<Vec<ClientDirectory>, ConfigError> {
    let mut directories = Vec::new();
    for (client, patterns) in &file.client_directories {
        if patterns.is_empty() {
            directories.push(paths.get_client_directory(client).clone());
        }
        for pattern in patterns {
            directories.push(ClientDirectory::new(client, &resolve_directory_pattern(pattern, client)?));
        }
    }
    Ok(directories)
}

fn resolve_clients(file: &ConfigFile, paths: &AppPaths) -> Result<Vec<&'static Client>, ConfigError> {
    let mut clients = clients::get_all().to_vec();
    if let Some(names) = &file.clients {
        let configured_clients = names.iter().map(parse_client_name).collect::<Result<Vec<_>, _>>()?;
        clients.retain(|client| configured_clients.contains(client));
    }
    clients.retain(|&client| paths.client.is_none_or(|selected| selected == client));
    Ok(clients)
}

fn parse_client_name(name: &Spanned<String>) -> Result<&'static Client, ConfigError> {
    clients::find_by_name(name.get_ref().trim())
        .ok_or_else(|| ConfigError::new(name, format!("there is no such client; choose from {:?}", clients::get_all())))
}

/// Resolves `pattern`, which must be an absolute path or a valid glob pattern.
fn resolve_directory_pattern(pattern: &Spanned<PathBuf>, client: &Client) -> Result<PathBuf, ConfigError> {
    let path = resolve_absolute_path(pattern)?;
    let is_invalid_glob =
        client_directory::to_glob_pattern(&path).is_some_and(|glob| glob::Pattern::new(&glob).is_err());
    if is_invalid_glob {
        let message =
            format!("this is not a directory or a glob; write one such as \"~/{}-*\"", client.default_directory);
        return Err(ConfigError::new(pattern, message));
    }
    Ok(path)
}

/// Expands `~` in `path`. Rejects a relative path, because the service runs in a different working directory.
fn resolve_absolute_path(path: &Spanned<PathBuf>) -> Result<PathBuf, ConfigError> {
    let expanded = expand_home(path.get_ref());
    if !expanded.has_root() {
        let message = format!("{:?} is relative; write the full path, or start it with ~/", path.get_ref());
        return Err(ConfigError::new(path, message));
    }
    Ok(expanded)
}

/// Normalizes `path`, which must be a relative path to a file inside the project.
fn resolve_project_path(path: &Spanned<PathBuf>) -> Result<PathBuf, ConfigError> {
    let normalized: PathBuf = path.get_ref().components().filter(|part| *part != Component::CurDir).collect();
    let is_inside = normalized.components().all(|part| matches!(part, Component::Normal(name) if name != "~"));
    if !is_inside || normalized.file_name().is_none() {
        return Err(ConfigError::new(path, "write a path inside the project, such as \"docs/HANDOFF.md\""));
    }
    Ok(normalized)
}
