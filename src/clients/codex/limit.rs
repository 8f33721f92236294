//! Computes the candidate context sizes at which Codex may compact a session.

use std::{ops::RangeInclusive, path::Path};

use super::{Codex, settings};
use crate::{
    clients::limit_resolver::{LimitResolver, SettingSnippet, SettingsFiles, SettingsLayers},
    domain::{
        limit::{CompactionLimit, LimitCandidate, LimitCandidates, LimitInputs, LimitSource},
        limit_settings::{LimitSettings, get_if_enabled},
        session::Session,
    },
    util::tokens::Tokens,
};

/// The window that a rollout reports for a model that the client does not know.
const DEFAULT_WINDOW_TOKENS: Tokens = 258_400;
/// A rollout reports this percentage of the model's full window.
const USABLE_WINDOW_PERCENT: Tokens = 95;
/// The default limit is this percentage of the model's full window.
const DEFAULT_LIMIT_PERCENT: Tokens = 90;

impl LimitResolver for Codex {
    fn resolve_limit(&self, inputs: &LimitInputs, session: &Session) -> CompactionLimit {
        collect_candidates(inputs, session).select_limit(session.cycle_state.confirmed_tokens)
    }

    fn get_configurable_range(&self, window: Tokens) -> RangeInclusive<Tokens> {
        0..=compute_default_limit(window)
    }

    fn build_setting_snippet(&self, limit: Tokens, _models: &[String]) -> SettingSnippet {
        let note = "It goes in Codex's config.toml, and holds for every model.".into();
        SettingSnippet { text: format!("{} = {limit}", settings::LIMIT_KEY), note, window: None }
    }

    fn read_user_settings(&self, client_directory: &Path) -> SettingsFiles {
        settings::read_files([settings::get_user_config_path(client_directory)])
    }

    fn read_project_settings(&self, project: &Path) -> SettingsFiles {
        settings::read_files(settings::list_project_config_paths(project))
    }

    fn parse_settings(&self, layers: &SettingsLayers, _model: &str) -> LimitSettings {
        settings::parse_layers(layers)
    }
}

fn compute_default_limit(reported_window: Tokens) -> Tokens {
    // The division rounds up.
    let full_window = (reported_window * 100 + USABLE_WINDOW_PERCENT - 1) / USABLE_WINDOW_PERCENT;
    full_window * DEFAULT_LIMIT_PERCENT / 100
}

fn collect_candidates(inputs: &LimitInputs, session: &Session) -> LimitCandidates {
    let window = resolve_window(&inputs.settings, session);
    let inferred_limits = infer_limits(&inputs.settings, session, &window);
    // A limit that was set on the command line appears in no file, so only an earlier compaction reveals it. The
    // context size is an estimate, so that compaction counts only if it was below 75% of every inferred limit.
    let is_far_below_limits = |size: &Tokens| inferred_limits.iter().all(|limit| size * 4 < limit.tokens * 3);
    let compaction_size = session.get_model_stats().compaction_tokens.filter(is_far_below_limits);
    LimitCandidates {
        configured: inputs.configured_limit,
        reported: Vec::new(),
        observed: compaction_size.map(|size| size..=size),
        inferred: inferred_limits,
        context_window: window,
        auto_compacts: true,
    }
}

/// Returns the usable context window of the session's model.
fn resolve_window(settings: &LimitSettings, session: &Session) -> LimitCandidate {
    let reported_window = session.reported_window.or(session.get_model_stats().context_window);
    let to_usable_window = |full_window: Tokens| full_window * USABLE_WINDOW_PERCENT / 100;
    match (reported_window, &settings.declared_window) {
        // The client caps the configured window at the model's maximum.
        (Some(window), Some(setting)) if window <= to_usable_window(setting.value) => setting.to_candidate(window),
        (Some(window), _) => LimitCandidate::new(window, LimitSource::Model),
        (None, Some(setting)) => setting.to_candidate(to_usable_window(setting.value).min(DEFAULT_WINDOW_TOKENS)),
        (None, None) => LimitCandidate::new(DEFAULT_WINDOW_TOKENS, LimitSource::Assumed),
    }
}

/// Returns the limits that follow from `window` and `settings`. There is always at least one.
fn infer_limits(settings: &LimitSettings, session: &Session, window: &LimitCandidate) -> Vec<LimitCandidate> {
    let default_limit = compute_default_limit(window.tokens);
    let mut limits = Vec::new();
    if let Some(scope_setting) = get_if_enabled(&settings.limits_growth) {
        let max_growth = settings.limit.as_ref().map_or(default_limit, |setting| setting.value);
        limits
            .push(scope_setting.to_candidate(window.tokens.min(session.cycle_state.cycle_initial_tokens + max_growth)));
        limits.push(scope_setting.to_candidate(window.tokens));
    } else {
        limits.push(window.with_tokens(default_limit));
        limits.extend(settings.limit.as_ref().map(|setting| setting.to_candidate(setting.value)));
    }
    if let Some(percent) = &settings.compact_percent {
        limits.push(percent.to_candidate((window.tokens as f64 * percent.value / 100.0) as Tokens));
    }
    limits
}
