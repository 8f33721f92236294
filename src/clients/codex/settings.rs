//! Reads the settings in Codex's `config.toml` that affect the compaction limit.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;

use crate::{
    clients::limit_resolver::{SettingsFiles, SettingsLayers},
    domain::limit_settings::{LimitSettings, SettingValue},
    util::{files, tokens::MAX_TOKENS},
};

pub const LIMIT_KEY: &str = "model_auto_compact_token_limit";
const LIMIT_SCOPE_KEY: &str = "model_auto_compact_token_limit_scope";
const PERCENT_KEY: &str = "model_post_turn_compact_threshold_percent";
const WINDOW_KEY: &str = "model_context_window";

pub fn get_user_config_path(client_directory: &Path) -> PathBuf {
    client_directory.join("config.toml")
}

/// Returns the config path of each directory from `project` up to the repository root.
pub fn list_project_config_paths(project: &Path) -> impl Iterator<Item = PathBuf> {
    let levels_to_root = project.ancestors().position(|directory| directory.join(".git").exists()).unwrap_or(0);
    project.ancestors().take(levels_to_root + 1).map(|directory| get_user_config_path(&directory.join(".codex")))
}

/// Reads the TOML file at `path`. A missing file yields an empty table.
pub fn read_config(path: &Path) -> Result<Value> {
    let text = files::read_text(path)?.unwrap_or_default();
    // The `toml` crate's error message quotes the source line, which may contain a secret.
    let format_error = |error: toml::de::Error| {
        let error_offset = error.span().map_or(0, |span| span.start);
        let line_number = text[..error_offset].split('\n').count();
        anyhow!("line {line_number}: {}", error.message())
    };
    toml::from_str(&text).map_err(format_error).with_context(|| format!("cannot parse {}", path.display()))
}

pub fn read_files(paths: impl IntoIterator<Item = PathBuf>) -> SettingsFiles {
    paths.into_iter().map(|path| (path.clone(), read_validated_config(&path))).collect()
}

fn read_validated_config(path: &Path) -> Result<Value> {
    let config = read_config(path)?;
    if let Some(key) = [LIMIT_KEY, WINDOW_KEY].into_iter().find(|key| config[key].is_string()) {
        bail!("{}: Codex refuses a {key} in quotes; write a number such as 200000", path.display());
    }
    Ok(config)
}

/// Returns whether the client may trust the project config at `path`.
///
/// A worktree inherits the trust of its main checkout, so an unlisted project may be trusted if any listed one is.
fn may_be_trusted(path: &Path, user_config: &Value) -> bool {
    let is_trusted = |project: &Value| project["trust_level"] == "trusted";
    let projects = &user_config["projects"];
    match path.ancestors().find_map(|directory| projects.get(directory.to_str()?)) {
        Some(project) => is_trusted(project),
        None => projects.as_object().is_some_and(|projects| projects.values().any(is_trusted)),
    }
}

/// Merges `layers`, of which the last is the user's config. Each setting gets its lowest value in any trusted layer.
pub fn parse_layers(layers: &SettingsLayers) -> LimitSettings {
    let Some((&user_layer, project_layers)) = layers.split_last() else { return LimitSettings::default() };
    let (_, user_config) = user_layer;
    let mut trusted_layers = project_layers.to_vec();
    trusted_layers.retain(|(file, _)| file.is_some_and(|file| may_be_trusted(file, user_config)));
    trusted_layers.push(user_layer);

    let growth_scopes = trusted_layers.iter().filter_map(|&(file, config)| {
        let scope = get_profile_value(config, LIMIT_SCOPE_KEY).as_str();
        SettingValue::new(scope.map(|scope| scope == "body_after_prefix"), file)
    });
    let percent = find_min_value(&trusted_layers, PERCENT_KEY);
    LimitSettings {
        declared_window: find_min_value(&trusted_layers, WINDOW_KEY),
        limit: find_min_value(&trusted_layers, LIMIT_KEY),
        limits_growth: growth_scopes.min_by_key(|setting| setting.value),
        compact_percent: percent.map(|setting| SettingValue { value: setting.value as f64, file: setting.file }),
        ..LimitSettings::default()
    }
}

/// Returns the value of `key` in the active profile of `config`, or else at the top level.
fn get_profile_value<'a>(config: &'a Value, key: &str) -> &'a Value {
    let profile_name = config["profile"].as_str().unwrap_or_default();
    config["profiles"][profile_name].get(key).unwrap_or(&config[key])
}

/// Returns the lowest positive integer that any of `layers` sets for `key`, capped at `MAX_TOKENS`.
fn find_min_value(layers: &SettingsLayers, key: &str) -> Option<SettingValue<i64>> {
    let settings = layers.iter().filter_map(|&(file, config)| {
        let value = get_profile_value(config, key).as_i64().filter(|&value| value > 0);
        SettingValue::new(value.map(|value| value.min(MAX_TOKENS)), file)
    });
    settings.min_by_key(|setting| setting.value)
}
