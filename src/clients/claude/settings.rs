//! Reads the Claude Code settings and environment variables that affect the compaction limit.

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use serde_json::{Value, json};

use super::releases;
use crate::{
    clients::{
        hook_entries,
        limit_resolver::{SettingSnippet, SettingsFiles, SettingsLayers},
        models,
    },
    domain::limit_settings::{LimitSettings, SettingValue},
    util::{
        git::find_repository_root,
        tokens::{Tokens, format_integer},
    },
};

/// The client raises a smaller environment variable to this value, and ignores a smaller setting.
pub const MIN_WINDOW_TOKENS: Tokens = 100_000;

pub fn get_user_settings_path(client_directory: &Path) -> PathBuf {
    client_directory.join("settings.json")
}

/// Returns the path of the project's machine-local settings file.
pub fn get_local_settings_path(project: &Path) -> PathBuf {
    project.join(".claude").join("settings.local.json")
}

/// Returns the paths of the project's settings files, highest precedence first.
pub fn list_project_settings_paths(project: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    if let Some(root) = find_repository_root(project).filter(|root| root != project && !cfg!(windows)) {
        paths.push(get_local_settings_path(&root));
    }
    paths.push(get_local_settings_path(project));
    paths.push(project.join(".claude").join("settings.json"));
    paths
}

/// Reads `paths`. A file with a setting that the client ignores is listed twice: with an error, and with its content.
pub fn read_files(paths: Vec<PathBuf>) -> SettingsFiles {
    let mut files = SettingsFiles::new();
    for path in paths {
        let settings = hook_entries::read_settings(&path).map(Value::from);
        if let Ok(Value::String(quoted_value)) = settings.as_ref().map(|settings| &settings["autoCompactWindow"]) {
            let fix = "write a number without quotes, such as 600000";
            let error = anyhow!("{}: Claude Code ignores autoCompactWindow {quoted_value:?}; {fix}", path.display());
            files.push((path.clone(), Err(error)));
        }
        files.push((path, settings));
    }
    files
}

/// Merges `layers`. An `env` variable in any layer takes precedence over a settings key in any layer.
pub fn parse_layers(layers: &SettingsLayers, model: &str) -> LimitSettings {
    let variable_settings = layers.iter().map(|&(file, settings)| {
        let get_variable = |name: &str| match &settings["env"][name] {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            value => Some(value.to_string()),
        };
        parse_env_vars(get_variable, file)
    });
    let key_settings = layers.iter().map(|&(file, settings)| parse_keys(settings, model, file));
    variable_settings.chain(key_settings).fold(LimitSettings::default(), LimitSettings::with_fallback)
}

/// Parses the environment variables that `get_variable` returns.
///
/// `file` is the settings file whose `env` defines them, or `None` for the environment of a running client.
pub fn parse_env_vars(get_variable: impl Fn(&str) -> Option<String>, file: Option<&Path>) -> LimitSettings {
    let get_boolean = |name| get_variable(name).map(|text| is_truthy(&text));
    let get_number = |name| parse_leading_number(&get_variable(name)?);
    let get_window_size = |name| get_number(name).map(|size| MIN_WINDOW_TOKENS.max(size as Tokens));

    let percent = get_number("CLAUDE_AUTOCOMPACT_PCT_OVERRIDE").filter(|&percent| percent <= 100.0);
    let is_disabled =
        ["DISABLE_AUTO_COMPACT", "DISABLE_COMPACT"].into_iter().any(|name| get_boolean(name) == Some(true));
    let declared_window = get_number("CLAUDE_CODE_MAX_CONTEXT_TOKENS").map(|size| size.min(1e9) as Tokens);
    LimitSettings {
        compact_window: SettingValue::new(get_window_size("CLAUDE_CODE_AUTO_COMPACT_WINDOW"), file),
        compact_percent: SettingValue::new(percent, file),
        auto_compact_disabled: SettingValue::new(is_disabled.then_some(true), file),
        small_window: SettingValue::new(get_boolean("CLAUDE_CODE_DISABLE_1M_CONTEXT"), file),
        declared_window: SettingValue::new(declared_window, file),
        idle_compaction_min_tokens: SettingValue::new(get_window_size("CLAUDE_CODE_IDLE_COMPACT_MIN_TOKENS"), file),
        ..LimitSettings::default()
    }
}

fn is_truthy(text: &str) -> bool {
    ["1", "true", "yes", "on"].contains(&text.trim().to_lowercase().as_str())
}

/// Parses a positive number as the client does, which ignores everything after the digits: `500k` is 500.
fn parse_leading_number(text: &str) -> Option<f64> {
    let digits = text.trim().split(|character: char| !character.is_ascii_digit() && character != '.').next()?;
    digits.parse().ok().filter(|&number| number > 0.0)
}

fn parse_keys(settings: &Value, model: &str, file: Option<&Path>) -> LimitSettings {
    let get_window = |section: &Value| {
        let window = section["autoCompactWindow"].as_f64()? as Tokens;
        (window >= MIN_WINDOW_TOKENS).then_some(window)
    };
    let sections = settings["modelSettings"].as_object().into_iter().flatten();
    let mut model_sections: Vec<_> = sections.filter(|(name, _)| models::matches_name(model, name)).collect();
    // The model's full name takes precedence over an alias.
    model_sections.sort_by_key(|(name, _)| models::canonicalize_id(name) != models::canonicalize_id(model));
    let model_window = model_sections.iter().find_map(|(_, section)| get_window(section));
    LimitSettings {
        compact_window: SettingValue::new(model_window.or_else(|| get_window(settings)), file),
        auto_compact_disabled: SettingValue::new(
            settings["autoCompactEnabled"].as_bool().map(|enabled| !enabled),
            file,
        ),
        idle_compaction: SettingValue::new(settings["idleCompaction"].as_bool(), file),
        large_window: SettingValue::new(
            settings["model"].as_str().map(|name| models::selects_large_window(name, model)),
            file,
        ),
        ..LimitSettings::default()
    }
}

/// Builds a `modelSettings` snippet that sets `limit` for `models`.
///
/// A top-level key would apply to every model, and would be far too low for a model with a larger window.
pub fn build_snippet(limit: Tokens, models: &[String]) -> SettingSnippet {
    let reserve = releases::get_latest_reserve_tokens();
    let window = limit + reserve;
    let entries: Vec<_> =
        models.iter().map(|model| format!("  {}: {{\"autoCompactWindow\": {window}}}", json!(model))).collect();
    let has_variable_window = |model: &String| models::find_built_in(model).is_none_or(|model| model.window.is_none());
    let suffix_note =
        if models.iter().any(has_variable_window) { " It also holds if you add [1m] to one of them." } else { "" };
    SettingSnippet {
        text: format!("\"modelSettings\": {{\n{}\n}}", entries.join(",\n")),
        note: format!(
            "It goes in Claude Code's settings.json, and applies only to these models. The client compacts {} tokens \
             below that value.{suffix_note}",
            format_integer(reserve)
        ),
        window: Some(window),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn env_var_overrides_key_in_higher_layer() {
        let project_settings = json!({"autoCompactWindow": 500_000});
        let user_settings = json!({"env": {"CLAUDE_CODE_AUTO_COMPACT_WINDOW": "300000"}});

        let settings = parse_layers(&[(None, &project_settings), (None, &user_settings)], "claude-opus-5-5");

        assert_eq!(settings.compact_window.map(|setting| setting.value), Some(300_000));
    }

    #[test]
    fn number_parsing_ignores_unit_suffix() {
        assert_eq!(["500k", " 72.5%", "0", "k"].map(parse_leading_number), [Some(500.0), Some(72.5), None, None]);
    }
}
