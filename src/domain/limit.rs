//! Selects a session's compaction limit: the context size at which the client will compact it.

use std::{ops::RangeInclusive, path::PathBuf};

use super::limit_settings::LimitSettings;
use crate::util::tokens::Tokens;

#[derive(Clone, Debug, PartialEq)]
pub struct CompactionLimit {
    pub tokens: Tokens,
    pub source: LimitSource,
    /// The settings file that determines `tokens`.
    pub file: Option<PathBuf>,
    pub context_window: Tokens,
    /// If false, requests fail at the limit instead of triggering a compaction.
    pub auto_compacts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LimitSource {
    /// context-watch's config file.
    Config,
    /// The running client process.
    Client,
    /// One of the client's settings files.
    Settings,
    /// Earlier automatic compactions.
    Observed,
    /// The client's default for the model.
    Model,
    /// A fallback value, used if the model's default is unknown.
    Assumed,
}

/// The inputs for one model that do not come from the transcript. A `LimitResolver` derives candidates from them.
#[derive(Clone, Debug, Default)]
pub struct LimitInputs {
    pub settings: LimitSettings,
    pub configured_limit: Option<Tokens>,
    /// `None` if the model is unknown or has two possible context windows.
    pub model_window: Option<Tokens>,
    pub reported_window: Option<Tokens>,
    pub reported_limit: ReportedLimit,
    pub observed_defaults: ObservedDefaults,
}

/// The compaction limit that the running client reported.
#[derive(Clone, Copy, Debug, Default)]
pub enum ReportedLimit {
    #[default]
    Unknown,
    /// Automatic compaction is disabled.
    Disabled,
    Tokens(Tokens),
}

impl ReportedLimit {
    pub fn to_tokens(self) -> Option<Tokens> {
        match self {
            Self::Tokens(tokens) => Some(tokens),
            Self::Unknown | Self::Disabled => None,
        }
    }
}

/// The client's defaults for one model, as observed in this user's sessions.
#[derive(Clone, Debug, Default)]
pub struct ObservedDefaults {
    /// The model has the larger of its two possible context windows.
    pub has_large_window: bool,
    /// The client uses the whole large window. For some accounts, it defaults to a reduced window.
    pub uses_full_window: bool,
    /// The range of the context sizes at which the last two sessions were compacted automatically.
    pub compaction_range: Option<RangeInclusive<Tokens>>,
}

/// A token count and its source.
#[derive(Clone, Debug)]
pub struct LimitCandidate {
    pub tokens: Tokens,
    pub source: LimitSource,
    pub file: Option<PathBuf>,
}

impl LimitCandidate {
    pub fn new(tokens: Tokens, source: LimitSource) -> Self {
        Self { tokens, source, file: None }
    }

    /// Returns a candidate of `tokens` with the same source.
    pub fn with_tokens(&self, tokens: Tokens) -> Self {
        Self { tokens, ..self.clone() }
    }
}

/// The candidates for a session's compaction limit, in descending order of precedence.
pub struct LimitCandidates {
    pub configured: Option<Tokens>,
    /// The limits that the client reported.
    pub reported: Vec<LimitCandidate>,
    /// The range of earlier automatic compactions.
    /// It applies only if its end is significantly below the inferred limit.
    pub observed: Option<RangeInclusive<Tokens>>,
    /// The limits derived from settings and defaults.
    pub inferred: Vec<LimitCandidate>,
    /// The fallback for a session that has exceeded all other candidates.
    pub context_window: LimitCandidate,
    pub auto_compacts: bool,
}

impl LimitCandidates {
    /// Selects the candidate of highest precedence that the session has not exceeded. Among equals, the lowest is used.
    ///
    /// `confirmed_tokens` is the largest context size after which the current cycle continued without a compaction.
    pub fn select_limit(self, confirmed_tokens: Tokens) -> CompactionLimit {
        let is_viable = |candidate: &LimitCandidate| candidate.tokens > 0 && confirmed_tokens <= candidate.tokens;
        let find_lowest_viable = |candidates: Vec<LimitCandidate>| {
            candidates.into_iter().filter(is_viable).min_by_key(|candidate| candidate.tokens)
        };

        let configured = self.configured.map(|tokens| LimitCandidate::new(tokens, LimitSource::Config));
        let reported = find_lowest_viable(self.reported);
        let inferred = find_lowest_viable(self.inferred);
        let observed = match (self.observed, &inferred) {
            (Some(range), Some(inferred))
                if self.auto_compacts && is_significantly_below(*range.end(), inferred.tokens) =>
            {
                Some(LimitCandidate::new(*range.start(), LimitSource::Observed))
            }
            _ => None,
        };

        let window_tokens = self.context_window.tokens;
        let selected = [configured, reported, observed, inferred].into_iter().flatten().find(is_viable);
        let LimitCandidate { tokens, source, file } = selected.unwrap_or(self.context_window);
        CompactionLimit { tokens, source, file, context_window: window_tokens, auto_compacts: self.auto_compacts }
    }
}

/// Returns whether `context_tokens` is more than 5% below `limit`.
///
/// The client compacts on an estimate of the context size, so a compaction occurs only approximately at the limit.
pub fn is_significantly_below(context_tokens: Tokens, limit: Tokens) -> bool {
    context_tokens * 100 < limit * 95
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_candidates() -> LimitCandidates {
        LimitCandidates {
            configured: None,
            reported: Vec::new(),
            observed: None,
            inferred: vec![
                LimitCandidate::new(900, LimitSource::Model),
                LimitCandidate::new(500, LimitSource::Settings),
            ],
            context_window: LimitCandidate::new(1_000, LimitSource::Model),
            auto_compacts: true,
        }
    }

    fn create_candidates_with_reported_limit() -> LimitCandidates {
        let reported = vec![LimitCandidate::new(700, LimitSource::Client)];
        LimitCandidates { reported, observed: Some(300..=300), ..create_candidates() }
    }

    #[test]
    fn selects_lowest_candidate_not_exceeded_and_falls_back_to_window() {
        let limits = [500, 501, 901].map(|confirmed_tokens| create_candidates().select_limit(confirmed_tokens).tokens);

        assert_eq!(limits, [500, 900, 1_000]);
    }

    #[test]
    fn reported_limit_takes_precedence_over_lower_candidates() {
        let limit = create_candidates_with_reported_limit().select_limit(0);

        assert_eq!((limit.tokens, limit.source), (700, LimitSource::Client));
    }

    #[test]
    fn configured_limit_takes_precedence_until_exceeded() {
        let sources = [0, 601].map(|confirmed_tokens| {
            let candidates = LimitCandidates { configured: Some(600), ..create_candidates_with_reported_limit() };
            candidates.select_limit(confirmed_tokens).source
        });

        assert_eq!(sources, [LimitSource::Config, LimitSource::Client]);
    }

    #[test]
    fn observed_range_applies_only_if_significantly_below_inferred_limit() {
        let limits = [400..=470, 400..=480].map(|range| {
            let limit = LimitCandidates { observed: Some(range), ..create_candidates() }.select_limit(0);
            (limit.tokens, limit.source)
        });

        assert_eq!(limits, [(400, LimitSource::Observed), (500, LimitSource::Settings)]);
    }
}
