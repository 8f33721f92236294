//! The client settings that affect the compaction limit.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::limit::{LimitCandidate, LimitSource};
use crate::util::tokens::Tokens;

/// Stored as JSON. A serialized name cannot change without a migration.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct LimitSettings {
    /// The window size from which the client derives its compaction limit.
    pub compact_window: Option<SettingValue<Tokens>>,
    /// The percentage of the window at which the client compacts.
    #[serde(rename = "percent")]
    pub compact_percent: Option<SettingValue<f64>>,
    #[serde(rename = "auto_off")]
    pub auto_compact_disabled: Option<SettingValue<bool>>,
    /// The user disabled the larger of the two possible context windows.
    pub small_window: Option<SettingValue<bool>>,
    /// The user selected the larger of the two possible context windows.
    pub large_window: Option<SettingValue<bool>>,
    /// The context window that the user declared for a model that is unknown to the client.
    pub declared_window: Option<SettingValue<Tokens>>,
    /// The context size at which to compact or, if `limits_growth` is enabled, the maximum growth within a cycle.
    pub limit: Option<SettingValue<Tokens>>,
    /// The limit applies to the context growth within a cycle, not to the context size.
    pub limits_growth: Option<SettingValue<bool>>,
    /// Whether the client compacts an idle session.
    pub idle_compaction: Option<SettingValue<bool>>,
    #[serde(rename = "idle_compaction_from")]
    pub idle_compaction_min_tokens: Option<SettingValue<Tokens>>,
}

/// The value of a setting, and the file that defines it. `file` is `None` if the value comes from the running client.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct SettingValue<T> {
    pub value: T,
    pub file: Option<PathBuf>,
}

impl<T> SettingValue<T> {
    pub fn new(value: Option<T>, file: Option<&Path>) -> Option<Self> {
        value.map(|value| Self { value, file: file.map(Path::to_owned) })
    }

    /// Returns a limit candidate of `tokens` that has this setting as its source.
    pub fn to_candidate(&self, tokens: Tokens) -> LimitCandidate {
        let source = if self.file.is_some() { LimitSource::Settings } else { LimitSource::Client };
        LimitCandidate { tokens, source, file: self.file.clone() }
    }
}

/// Returns the boolean setting `flag` if its value is true.
pub fn get_if_enabled(flag: &Option<SettingValue<bool>>) -> Option<&SettingValue<bool>> {
    flag.as_ref().filter(|setting| setting.value)
}

impl LimitSettings {
    /// Returns whether any setting overrides the client's default compaction limit.
    pub fn overrides_default_limit(&self) -> bool {
        self.compact_window.is_some()
            || self.compact_percent.is_some()
            || get_if_enabled(&self.auto_compact_disabled).is_some()
            || get_if_enabled(&self.small_window).is_some()
    }

    /// Fills each unset field from `fallback`.
    pub fn with_fallback(self, fallback: Self) -> Self {
        Self {
            compact_window: self.compact_window.or(fallback.compact_window),
            compact_percent: self.compact_percent.or(fallback.compact_percent),
            auto_compact_disabled: self.auto_compact_disabled.or(fallback.auto_compact_disabled),
            small_window: self.small_window.or(fallback.small_window),
            large_window: self.large_window.or(fallback.large_window),
            declared_window: self.declared_window.or(fallback.declared_window),
            limit: self.limit.or(fallback.limit),
            limits_growth: self.limits_growth.or(fallback.limits_growth),
            idle_compaction: self.idle_compaction.or(fallback.idle_compaction),
            idle_compaction_min_tokens: self.idle_compaction_min_tokens.or(fallback.idle_compaction_min_tokens),
        }
    }
}
