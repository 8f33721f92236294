//! Resolves the config's `[alerts]` table into built-in and custom rules.

use std::{collections::BTreeMap, path::Path};

use serde_json::{Value, json};
use toml::Spanned;

use super::{
    file::{ConfigError, RuleEntry},
    paths::expand_home,
};
use crate::{
    channels::Channel,
    domain::rules::{
        CACHE_EXPIRING_RULE, Condition, MESSAGE_PLACEHOLDERS, READ_HANDOFF_RULE, Rule, Threshold, WRITE_HANDOFF_RULE,
    },
};

/// A disabled channel maps to `None`.
type ChannelsByName = BTreeMap<String, Option<Channel>>;

const BUILT_IN_RULES: [(&str, Condition); 3] = [
    (WRITE_HANDOFF_RULE, Condition::ThresholdReached(Threshold::Auto)),
    (READ_HANDOFF_RULE, Condition::Compacted),
    (CACHE_EXPIRING_RULE, Condition::CacheExpiring(Threshold::Auto)),
];

/// Returns the custom rules in `entries`, followed by the built-in rules with their overrides applied.
pub fn resolve_rules(
    entries: &BTreeMap<Spanned<String>, RuleEntry>,
    channels: &ChannelsByName,
) -> Result<Vec<Rule>, ConfigError> {
    let built_in_names = BUILT_IN_RULES.map(|(name, _)| name);
    let mut rules = Vec::new();
    for (name, entry) in entries {
        if built_in_names.contains(&name.get_ref().as_str()) {
            continue;
        }
        let is_similar = |built_in: &&str| strsim::damerau_levenshtein(built_in, &name.get_ref().to_lowercase()) <= 1;
        if let Some(suggestion) = built_in_names.into_iter().find(is_similar) {
            return Err(ConfigError::new(name, format!("the built-in rule is spelled `{suggestion}`")));
        }
        if entry.threshold.is_none() {
            let built_in = built_in_names.join(", ");
            let hint = format!("add a line such as at = \"50%\", or name a built-in rule: {built_in}");
            return Err(ConfigError::new(name, format!("the rule `{name}` has no threshold; {hint}")));
        }
        rules.push(build_rule(name.get_ref(), Condition::ThresholdReached(Threshold::Auto), entry, channels)?);
    }
    let default_entry = RuleEntry::default();
    for (name, condition) in BUILT_IN_RULES {
        rules.push(build_rule(name, condition, entries.get(name).unwrap_or(&default_entry), channels)?);
    }
    Ok(rules)
}

fn build_rule(
    name: &str,
    default_condition: Condition,
    entry: &RuleEntry,
    channels: &ChannelsByName,
) -> Result<Rule, ConfigError> {
    let condition = match (default_condition, &entry.threshold) {
        (condition, None) => condition,
        (Condition::ThresholdReached(_), Some(threshold)) => Condition::ThresholdReached(*threshold.get_ref()),
        (Condition::CacheExpiring(_), Some(threshold)) => Condition::CacheExpiring(*threshold.get_ref()),
        (Condition::Compacted, Some(threshold)) => {
            let message = format!("`{name}` fires at a compaction, not at a size; remove `at`");
            return Err(ConfigError::new(threshold, message));
        }
    };
    if let Some(message) = &entry.message {
        check_placeholders(message)?;
    }
    Ok(Rule {
        name: name.to_owned(),
        condition,
        enabled: entry.enabled.unwrap_or(true),
        message: entry.message.as_ref().map(|message| message.get_ref().clone()),
        projects: entry.projects.iter().map(|project| expand_home(Path::new(project)).display().to_string()).collect(),
        interactive_only: entry.interactive_only,
        channels: select_channels(entry, channels)?,
    })
}

/// Returns the names of the enabled channels that `entry` lists, or of all enabled channels if it has no list.
fn select_channels(entry: &RuleEntry, channels: &ChannelsByName) -> Result<Vec<String>, ConfigError> {
    if let Some(unknown) = entry.channels.iter().flatten().find(|name| !channels.contains_key(name.get_ref())) {
        let valid_names = channels.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        let message = format!("there is no [channels.{unknown}]; add it, or choose from: {valid_names}");
        return Err(ConfigError::new(unknown, message));
    }
    let is_selected =
        |name: &String| entry.channels.as_ref().is_none_or(|list| list.iter().any(|item| item.get_ref() == name));
    let enabled_names = channels.iter().filter(|(_, channel)| channel.is_some()).map(|(name, _)| name);
    Ok(enabled_names.filter(|name| is_selected(name)).cloned().collect())
}

fn check_placeholders(template: &Spanned<String>) -> Result<(), ConfigError> {
    let names = template.get_ref().split('{').skip(1).filter_map(|part| Some(part.split_once('}')?.0));
    let is_identifier = |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    match names.filter(is_identifier).find(|name| !MESSAGE_PLACEHOLDERS.contains(name)) {
        Some(name) => Err(ConfigError::new(
            template,
            format!("there is no {{{name}}}; use {{{}}}", MESSAGE_PLACEHOLDERS.join("}, {")),
        )),
        None => Ok(()),
    }
}

/// Returns `rule` as JSON, with the keys of the config file.
pub fn serialize_rule(rule: &Rule) -> Value {
    let threshold = match rule.condition {
        Condition::ThresholdReached(threshold) | Condition::CacheExpiring(threshold) => Some(threshold),
        Condition::Compacted => None,
    };
    json!({
        "enabled": rule.enabled,
        "at": threshold,
        "message": rule.message,
        "projects": rule.projects,
        "interactive_only": rule.interactive_only,
        "channels": rule.channels,
    })
}
