//! The interface that derives a session's compaction limit from a client's settings and defaults.

use std::{
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use crate::{
    domain::{
        history::LimitObservation,
        limit::{CompactionLimit, LimitInputs, ObservedDefaults},
        limit_settings::LimitSettings,
        session::Session,
    },
    util::{
        time::{Millis, Time},
        tokens::Tokens,
    },
};

/// Settings files, highest precedence first, each with its parsed content or an error.
pub type SettingsFiles = Vec<(PathBuf, Result<Value>)>;

/// Parsed settings, highest precedence first, each with its source file if it has one.
pub type SettingsLayers<'a> = [(Option<&'a Path>, &'a Value)];

/// A snippet of client configuration that sets the compaction limit.
#[derive(Serialize)]
pub struct SettingSnippet {
    pub text: String,
    /// Tells the user which file the snippet belongs in, and which models it affects.
    pub note: String,
    /// The window size in the snippet, for a client that is configured with a window instead of a limit.
    #[serde(skip)]
    pub window: Option<Tokens>,
}

/// The conditions under which a client compacts an idle session that is below its limit.
#[derive(Clone, Copy)]
pub struct IdleCompaction {
    pub min_context_size: Tokens,
    pub idle_timeout: Millis,
    /// A complete sentence for the user.
    pub disable_instructions: &'static str,
}

pub trait LimitResolver: Sync {
    fn resolve_limit(&self, inputs: &LimitInputs, session: &Session) -> CompactionLimit;

    /// Returns the range of limits that a user can configure for a model with this `window`.
    fn get_configurable_range(&self, window: Tokens) -> RangeInclusive<Tokens>;

    /// Builds the configuration snippet that sets `limit` for `models`.
    fn build_setting_snippet(&self, limit: Tokens, models: &[String]) -> SettingSnippet;

    fn read_user_settings(&self, client_directory: &Path) -> SettingsFiles;

    fn read_project_settings(&self, project: &Path) -> SettingsFiles;

    /// Merges the options in `layers` that affect the limit of `model`.
    fn parse_settings(&self, layers: &SettingsLayers, model: &str) -> LimitSettings;

    /// Extracts the options that affect the limit from the command line of the client process.
    fn parse_arguments(&self, _arguments: &[String], _project: Option<&str>, _model: &str) -> LimitSettings {
        LimitSettings::default()
    }

    /// Returns `None` if the client does not compact this session when it is idle.
    fn get_idle_compaction(&self, _settings: &LimitSettings, _session: &Session) -> Option<IdleCompaction> {
        None
    }

    /// Returns whether the observed cycle grew large enough to show which default limit this user has.
    ///
    /// Applies only to a client whose defaults differ between users.
    fn reveals_default_limit(&self, _observation: &LimitObservation) -> bool {
        false
    }

    /// Returns false if a setting, a model suffix or a raised window changed the limit of the observed cycle.
    fn has_default_limit(&self, _observation: &LimitObservation, _settings: &LimitSettings) -> bool {
        true
    }

    /// Infers this user's defaults from `observations` of cycles that used the default limit, newest first.
    ///
    /// `model` must be a canonical name.
    fn infer_defaults(&self, _observations: &[LimitObservation], _model: &str, _now: Time) -> ObservedDefaults {
        ObservedDefaults::default()
    }
}
