//! Parses the Claude Code command-line arguments that affect the compaction limit.

use std::path::Path;

use super::settings;
use crate::{
    clients::{
        hook_entries::{self, JsonObject},
        models,
    },
    domain::limit_settings::{LimitSettings, SettingValue},
    util::{
        timeout,
        tokens::{self, Tokens},
    },
};

/// Parses `--autocompact`, `--model` and `--settings`. The first two take precedence.
pub fn parse_limit_settings(arguments: &[String], project: Option<&str>, model: &str) -> LimitSettings {
    let compact_window = find_flag_value("--autocompact", arguments).and_then(parse_window_size);
    let large_window = find_flag_value("--model", arguments).map(|name| models::selects_large_window(name, model));
    let flag_settings = LimitSettings {
        compact_window: SettingValue::new(compact_window, None),
        large_window: SettingValue::new(large_window, None),
        ..LimitSettings::default()
    };
    let json_settings = find_flag_value("--settings", arguments).and_then(|value| load_settings_flag(value, project));
    let json_settings = json_settings.unwrap_or_default().into();
    flag_settings.with_fallback(settings::parse_layers(&[(None, &json_settings)], model))
}

/// Loads the `value` of `--settings`: inline JSON, or a path relative to `project`, where the client started.
fn load_settings_flag(value: &str, project: Option<&str>) -> Option<JsonObject> {
    if value.trim_start().starts_with('{') {
        return hook_entries::parse_settings(value).ok();
    }
    let path = Path::new(project.unwrap_or_default()).join(value);
    timeout::run_with_timeout(&path.clone(), move || hook_entries::read_settings(&path))?.ok()
}

/// Returns the value of the last `FLAG VALUE` or `FLAG=VALUE` in `arguments`.
fn find_flag_value<'a>(flag: &str, arguments: &'a [String]) -> Option<&'a str> {
    (0..arguments.len()).rev().find_map(|index| match arguments[index].strip_prefix(flag)? {
        "" => arguments.get(index + 1).map(String::as_str),
        suffix => suffix.strip_prefix('='),
    })
}

/// Parses a size as the client does, which reads `200` as 200k.
fn parse_window_size(text: &str) -> Option<Tokens> {
    match text.parse() {
        Ok(thousands @ 100..=1_000) => Some(thousands * 1_000),
        _ => tokens::parse(text).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_compact_window(command_line: &str) -> Option<Tokens> {
        let arguments: Vec<_> = command_line.split(' ').map(str::to_owned).collect();
        parse_limit_settings(&arguments, None, "claude-opus-5-5").compact_window.map(|setting| setting.value)
    }

    #[test]
    fn parses_window_in_every_supported_syntax() {
        let command_lines = [
            "--autocompact 300k",
            "-p --autocompact=300000",
            r#"--autocompact 300 --settings {"autoCompactWindow":500000}"#,
            r#"--settings={"modelSettings":{"opus":{"autoCompactWindow":300000}}}"#,
        ];
        assert_eq!(command_lines.map(parse_compact_window), [Some(300_000); 4]);
    }

    #[test]
    fn ignores_missing_and_invalid_window_values() {
        let command_lines = ["--autocompact auto", "--autocompact", "-p 300k", "--settings {"];
        assert_eq!(command_lines.map(parse_compact_window), [None; 4]);
    }
}
