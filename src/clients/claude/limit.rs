//! Computes the candidate context sizes at which Claude Code may compact a session.

use std::{ops::RangeInclusive, path::Path};

use super::{ClaudeCode, arguments, defaults, releases, settings};
use crate::{
    clients::{
        limit_resolver::{IdleCompaction, LimitResolver, SettingSnippet, SettingsFiles, SettingsLayers},
        models::{self, Model},
    },
    domain::{
        history::LimitObservation,
        limit::{
            CompactionLimit, LimitCandidate, LimitCandidates, LimitInputs, LimitSource, ObservedDefaults, ReportedLimit,
        },
        limit_settings::{LimitSettings, get_if_enabled},
        session::Session,
    },
    util::{
        time::{MINUTE, Millis, Time},
        tokens::Tokens,
    },
};

pub const SMALL_WINDOW_TOKENS: Tokens = 200_000;
pub const LARGE_WINDOW_TOKENS: Tokens = 1_000_000;
/// A percentage override applies to the window size minus this reserve.
const OUTPUT_RESERVE_TOKENS: Tokens = 20_000;
/// With auto-compaction disabled, the client rejects a request that is within this distance of the window size.
const REJECTION_RESERVE_TOKENS: Tokens = 23_000;
/// The default minimum context size at which the client compacts an idle session.
const MIN_IDLE_COMPACTION_TOKENS: Tokens = 200_000;
/// The client compacts an idle session shortly before its one-hour prompt cache expires.
const IDLE_COMPACTION_TIMEOUT: Millis = 54 * MINUTE;

impl LimitResolver for ClaudeCode {
    fn resolve_limit(&self, inputs: &LimitInputs, session: &Session) -> CompactionLimit {
        collect_candidates(inputs, session).select_limit(session.cycle_state.confirmed_tokens)
    }

    fn get_configurable_range(&self, window: Tokens) -> RangeInclusive<Tokens> {
        let reserve = releases::get_latest_reserve_tokens();
        settings::MIN_WINDOW_TOKENS - reserve..=window - reserve
    }

    fn build_setting_snippet(&self, limit: Tokens, models: &[String]) -> SettingSnippet {
        settings::build_snippet(limit, models)
    }

    fn read_user_settings(&self, client_directory: &Path) -> SettingsFiles {
        settings::read_files(vec![settings::get_user_settings_path(client_directory)])
    }

    fn read_project_settings(&self, project: &Path) -> SettingsFiles {
        settings::read_files(settings::list_project_settings_paths(project))
    }

    fn parse_settings(&self, layers: &SettingsLayers, model: &str) -> LimitSettings {
        settings::parse_layers(layers, model)
    }

    fn parse_arguments(&self, arguments: &[String], project: Option<&str>, model: &str) -> LimitSettings {
        arguments::parse_limit_settings(arguments, project, model)
    }

    fn get_idle_compaction(&self, settings: &LimitSettings, session: &Session) -> Option<IdleCompaction> {
        let is_supported = releases::find_release(&session.parameters.client_version).compacts_when_idle;
        let is_in_terminal = session.metadata.entrypoint.as_deref() == Some("cli");
        let is_disabled = get_if_enabled(&settings.auto_compact_disabled).is_some()
            || settings.idle_compaction.as_ref().is_some_and(|setting| !setting.value);
        (is_supported && is_in_terminal && !is_disabled).then(|| IdleCompaction {
            min_context_size: settings
                .idle_compaction_min_tokens
                .as_ref()
                .map_or(MIN_IDLE_COMPACTION_TOKENS, |setting| setting.value),
            idle_timeout: IDLE_COMPACTION_TIMEOUT,
            disable_instructions: "To stop that, put \"idleCompaction\": false in its settings.json.",
        })
    }

    fn reveals_default_limit(&self, observation: &LimitObservation) -> bool {
        observation.compaction_tokens.is_some()
            || observation.peak_tokens > SMALL_WINDOW_TOKENS - releases::get_latest_reserve_tokens()
    }

    fn has_default_limit(&self, observation: &LimitObservation, settings: &LimitSettings) -> bool {
        let requested_large_window =
            observation.requested_large_window || get_if_enabled(&settings.large_window).is_some();
        !observation.was_window_raised && uses_default_limit(&observation.model, requested_large_window, settings)
    }

    fn infer_defaults(&self, observations: &[LimitObservation], model: &str, now: Time) -> ObservedDefaults {
        defaults::infer_defaults(observations, model, now)
    }
}

fn collect_candidates(inputs: &LimitInputs, session: &Session) -> LimitCandidates {
    let window = resolve_window(inputs, session);
    let reserve = releases::find_release(&session.parameters.client_version).reserve_tokens.0;
    let rejection_limit = find_rejection_limit(inputs, window.tokens);
    let is_auto_compaction_enabled = rejection_limit.is_none();
    let (reported_limits, inferred_limits) = match rejection_limit {
        Some(limit) => (Vec::new(), vec![limit]),
        None => (collect_reported_limits(inputs, session, reserve), infer_limits(inputs, session, &window, reserve)),
    };
    LimitCandidates {
        configured: inputs.configured_limit,
        reported: reported_limits,
        observed: find_observed_range(inputs, session),
        inferred: inferred_limits,
        context_window: window,
        auto_compacts: is_auto_compaction_enabled,
    }
}

/// Returns the context size at which the client rejects requests, if auto-compaction is disabled.
fn find_rejection_limit(inputs: &LimitInputs, window: Tokens) -> Option<LimitCandidate> {
    let limit = window - REJECTION_RESERVE_TOKENS;
    match inputs.reported_limit {
        ReportedLimit::Tokens(_) => None,
        ReportedLimit::Disabled => Some(LimitCandidate::new(limit, LimitSource::Client)),
        ReportedLimit::Unknown => {
            get_if_enabled(&inputs.settings.auto_compact_disabled).map(|setting| setting.to_candidate(limit))
        }
    }
}

/// Returns a limit for each window that the client reported, and a second one if a percentage override is set.
fn collect_reported_limits(inputs: &LimitInputs, session: &Session, reserve: Tokens) -> Vec<LimitCandidate> {
    let plugin_window = inputs.reported_limit.to_tokens().map(|limit| limit + reserve);
    let mut limits = Vec::new();
    for window in plugin_window.into_iter().chain(session.cycle_state.raised_window) {
        limits.push(LimitCandidate::new(window - reserve, LimitSource::Client));
        limits.extend(compute_percent_limit(inputs, window));
    }
    limits
}

/// Returns the context sizes of earlier compactions: this session's, or else those of sessions with default settings.
fn find_observed_range(inputs: &LimitInputs, session: &Session) -> Option<RangeInclusive<Tokens>> {
    if let Some(compaction_size) = session.get_model_stats().compaction_tokens {
        return Some(compaction_size..=compaction_size);
    }
    let requested_large_window =
        session.get_model_stats().requested_large_window || settings_select_large_window(session, &inputs.settings);
    if uses_default_limit(session.get_effective_model(), requested_large_window, &inputs.settings) {
        inputs.observed_defaults.compaction_range.clone()
    } else {
        None
    }
}

/// Returns the limits that follow from the model's `window`, the settings and the client's defaults.
fn infer_limits(
    inputs: &LimitInputs,
    session: &Session,
    window: &LimitCandidate,
    reserve: Tokens,
) -> Vec<LimitCandidate> {
    let reduced_window = get_reduced_default_window(session.get_effective_model(), &session.parameters.client_version)
        .filter(|&size| size < window.tokens && !inputs.settings.overrides_default_limit());
    let mut full_window_limit = window.with_tokens(window.tokens - reserve);
    if reduced_window.is_some() {
        full_window_limit.source = LimitSource::Assumed;
    }
    let mut limits = vec![full_window_limit];

    let window_setting = inputs.settings.compact_window.as_ref();
    let compact_window = window_setting.map_or(window.tokens, |setting| setting.value.min(window.tokens));
    limits.extend(window_setting.map(|setting| setting.to_candidate(compact_window - reserve)));
    limits.extend(compute_percent_limit(inputs, compact_window));

    if let Some(reduced_window) = reduced_window
        && !inputs.observed_defaults.uses_full_window
    {
        limits.push(LimitCandidate::new(reduced_window - reserve, LimitSource::Assumed));
    }
    limits
}

/// Returns the limit that the percentage override sets within `window`, if there is an override.
fn compute_percent_limit(inputs: &LimitInputs, window: Tokens) -> Option<LimitCandidate> {
    let percent = inputs.settings.compact_percent.as_ref()?;
    let usable_tokens = (window - OUTPUT_RESERVE_TOKENS) as f64;
    Some(percent.to_candidate((usable_tokens * percent.value / 100.0) as Tokens))
}

/// Returns the context window of the session's model.
fn resolve_window(inputs: &LimitInputs, session: &Session) -> LimitCandidate {
    let context_size = session.get_last_response_in_cycle().map_or(0, |response| response.context_tokens);
    let cycle_peak = session.cycle_state.confirmed_tokens.max(context_size);
    let model_peak = session.get_model_stats().peak_tokens.max(context_size);

    let declared_window =
        inputs.settings.declared_window.as_ref().filter(|_| !models::is_built_in(session.get_effective_model()));
    let explicit_windows = [
        inputs.reported_window.map(|window| LimitCandidate::new(window, LimitSource::Client)),
        declared_window.map(|setting| setting.to_candidate(setting.value)),
    ];
    if let Some(window) = explicit_windows.into_iter().flatten().find(|window| cycle_peak <= window.tokens) {
        return window;
    }

    let mut window = infer_window(inputs, session, model_peak);
    // A context that exceeds the inferred window proves that the real window is larger.
    if model_peak > window.tokens {
        window.tokens = round_up_to_window(model_peak);
    }
    match get_if_enabled(&inputs.settings.small_window) {
        Some(setting) if window.tokens > SMALL_WINDOW_TOKENS && cycle_peak <= SMALL_WINDOW_TOKENS => {
            setting.to_candidate(SMALL_WINDOW_TOKENS)
        }
        _ => window,
    }
}

/// Infers the window from the model and from `model_peak`, the session's largest context size on that model.
fn infer_window(inputs: &LimitInputs, session: &Session, model_peak: Tokens) -> LimitCandidate {
    if session.get_model_stats().requested_large_window {
        LimitCandidate::new(LARGE_WINDOW_TOKENS, LimitSource::Model)
    } else if let Some(window) = inputs.model_window {
        LimitCandidate::new(window, LimitSource::Model)
    } else if settings_select_large_window(session, &inputs.settings) || model_peak > SMALL_WINDOW_TOKENS {
        LimitCandidate::new(LARGE_WINDOW_TOKENS, LimitSource::Model)
    } else if inputs.observed_defaults.has_large_window {
        LimitCandidate::new(LARGE_WINDOW_TOKENS, LimitSource::Assumed)
    } else {
        LimitCandidate::new(SMALL_WINDOW_TOKENS, LimitSource::Assumed)
    }
}

/// Returns the smallest window that holds `context_size`: 200k, or a multiple of 1M.
fn round_up_to_window(context_size: Tokens) -> Tokens {
    if context_size <= SMALL_WINDOW_TOKENS {
        SMALL_WINDOW_TOKENS
    } else {
        ((context_size - 1) / LARGE_WINDOW_TOKENS + 1) * LARGE_WINDOW_TOKENS
    }
}

/// Returns the window that `client_version` may use instead of the 1M default of `model`.
///
/// An unknown Claude model is assumed to be new, and therefore to have a 1M default.
pub fn get_reduced_default_window(model: &str, client_version: &str) -> Option<Tokens> {
    let reduced_window = releases::find_release(client_version).reduced_default_window?;
    let has_large_default = match models::find_built_in(model) {
        Some(built_in_model) => has_large_window(built_in_model),
        None => models::canonicalize_id(model).starts_with("claude-"),
    };
    has_large_default.then_some(reduced_window.0)
}

fn has_large_window(model: &Model) -> bool {
    model.window.is_some_and(|window| window.0 == LARGE_WINDOW_TOKENS)
}

/// Returns whether `settings` select a `[1m]` model. They apply only if the transcript lacks the requested model.
fn settings_select_large_window(session: &Session, settings: &LimitSettings) -> bool {
    session.requested_model.is_none() && get_if_enabled(&settings.large_window).is_some()
}

/// Returns whether no user setting affects the limit. `[1m]` has no effect on a model that always has a 1M window.
fn uses_default_limit(model: &str, requested_large_window: bool, settings: &LimitSettings) -> bool {
    let built_in_model = models::find_built_in(model);
    let uses_declared_window = built_in_model.is_none() && settings.declared_window.is_some();
    let enlarges_window = requested_large_window && !built_in_model.is_some_and(has_large_window);
    !settings.overrides_default_limit() && !uses_declared_window && !enlarges_window
}
