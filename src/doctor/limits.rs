//! Checks that the compaction limit of each recent session is known, and that alerts preceded recent compactions.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use anyhow::Result;

use super::Diagnostic;
use crate::{
    config::{AppPaths, Config},
    db::{self, Database, history::SessionCompaction},
    domain::{limit::LimitSource, rules},
    status::{SessionStatus, StatusLoader},
    ui,
    util::{
        time::{self, DAY, MINUTE, Time},
        tokens::format_integer,
    },
};

const MAX_MISSED_ALERTS_LISTED: usize = 5;

/// Runs all limit checks. `settings_errors` are the errors from reading the client settings for `recent_statuses`.
pub fn check_limits(
    database: &Database,
    config: &Config,
    paths: &AppPaths,
    recent_statuses: &[SessionStatus],
    settings_errors: &[anyhow::Error],
) -> Result<Vec<Diagnostic>> {
    let fix = "Correct the file, or make it readable. Until then the compaction limit is computed without it.";
    let mut diagnostics: Vec<_> =
        settings_errors.iter().map(|error| Diagnostic::fail("settings", format!("{error:#}"), fix)).collect();
    diagnostics.extend(check_unknown_models(recent_statuses, config));
    diagnostics.extend(summarize_limits(recent_statuses, paths));
    diagnostics.extend(check_missed_alerts(database, config, paths)?);
    diagnostics.extend(recent_statuses.iter().find_map(check_idle_compaction));
    Ok(diagnostics)
}

/// Returns a note for each model whose context window is neither reported by the client nor configured.
fn check_unknown_models(recent_statuses: &[SessionStatus], config: &Config) -> Vec<Diagnostic> {
    let unknown_models: BTreeSet<_> = recent_statuses
        .iter()
        .filter(|status| status.session.reported_window.is_none())
        .filter_map(|status| status.session.model())
        .filter(|model| config.models.find_model(model).is_none())
        .collect();
    let create_note = |model| {
        let fix = format!("Add [models.{model:?}] to the config, with window = \"200k\" or its real window.");
        Diagnostic::note("models", format!("{model} is unknown, so its window is a guess and it has no price"), fix)
    };
    unknown_models.into_iter().map(create_note).collect()
}

/// Returns one diagnostic for each distinct combination of limit, model and source in `recent_statuses`.
fn summarize_limits(recent_statuses: &[SessionStatus], paths: &AppPaths) -> Vec<Diagnostic> {
    let mut session_counts = BTreeMap::<String, usize>::new();
    for SessionStatus { session, limit, .. } in recent_statuses {
        let config_path = (limit.source == LimitSource::Config).then_some(&paths.config_file);
        let source_path = limit.file.as_ref().or(config_path);
        let path_suffix = source_path.map(|path| format!(": {}", path.display())).unwrap_or_default();
        let source_name = ui::status::describe_limit_source(limit.source);
        let model = session.model().unwrap_or("an unnamed model");
        let description = format!("{} on {model} (from {source_name}{path_suffix})", format_integer(limit.tokens));
        *session_counts.entry(description).or_default() += 1;
    }
    let create_diagnostic = |(description, session_count)| {
        // "line" is the printed name of the compaction limit check.
        Diagnostic::ok("line", format!("{description}, in {session_count} of the latest sessions"))
    };
    session_counts.into_iter().map(create_diagnostic).collect()
}

/// Returns a note for each automatic compaction in the last week that no handoff alert preceded, newest first.
///
/// Compactions from before the database was created are ignored.
fn check_missed_alerts(database: &Database, config: &Config, paths: &AppPaths) -> Result<Vec<Diagnostic>> {
    let now = Time::now();
    let database_created_at =
        fs::metadata(db::get_database_path(&paths.data_dir)).and_then(|metadata| metadata.created());
    let mut start_time = now - 7 * DAY;
    if let Ok(created_at) = database_created_at {
        start_time = start_time.max(rules::get_recent_period(created_at.into()).start);
    }
    let mut status_loader = StatusLoader::new(database, config, now);
    let mut diagnostics = Vec::new();
    for SessionCompaction { session_id, compaction } in database.list_unique_compactions(None)?.iter().rev() {
        if diagnostics.len() == MAX_MISSED_ALERTS_LISTED {
            break;
        }
        let Some(compacted_at) = compaction.timestamp else { continue };
        if compacted_at < start_time || !compaction.is_triggered_by_limit() {
            continue;
        }
        if database.has_alert(session_id, rules::WRITE_HANDOFF_RULE, compaction.cycle - 1)? {
            continue;
        }
        let Some(status) = status_loader.load_status(session_id)?.filter(|status| status.handoff_threshold.is_some())
        else {
            continue;
        };
        let session_name = status.session.format_display_name();
        let size_text =
            compaction.tokens_before.map(|tokens| format!(" at {} tokens", format_integer(tokens))).unwrap_or_default();
        let age = time::format_time_ago(compacted_at, now);
        let limit_text = format_integer(status.limit.tokens);
        diagnostics.push(Diagnostic::note(
            "missed",
            format!("{session_name} compacted{size_text} with no warning, {age}; its limit is now {limit_text}"),
            "Keep the daemon running, and run `context-watch hooks install`, so that the client reports its limit.",
        ));
    }
    Ok(diagnostics)
}

/// Returns a note if the client may compact an idle session before the context reaches the compaction limit.
fn check_idle_compaction(status: &SessionStatus) -> Option<Diagnostic> {
    let has_long_cache_lifetime =
        status.session.last_response?.cache_lifetime == Some(rules::LONG_CACHE_LIFETIME_MILLIS);
    let idle_compaction = status.idle_compaction?;
    if !has_long_cache_lifetime || idle_compaction.min_context_size >= status.limit.tokens {
        return None;
    }
    let detail = format!(
        "{} may compact a session of {} tokens or more after {} idle minutes",
        status.client_directory.client.product_name,
        format_integer(idle_compaction.min_context_size),
        idle_compaction.idle_timeout / MINUTE
    );
    Some(Diagnostic::note("idle", detail, idle_compaction.disable_instructions))
}
