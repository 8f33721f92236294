//! The `compactions` and `alerts` commands, which take the same filters.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::json;

use crate::{
    cli::{context::CommandContext, filters, output},
    config::AppPaths,
    domain::session::Session,
    ui::lists::{self, AlertRow, CompactionRow},
    util::time::Time,
};

#[derive(clap::Args)]
pub struct Args {
    /// Include only this session: an id, id prefix or title
    #[arg(long)]
    session: Option<String>,
    /// Include only this project: a directory name or a path
    #[arg(long, value_parser = filters::parse_project)]
    project: Option<String>,
    /// Start of the time range: 7d, 12h, 2026-12-01 or an RFC 3339 time
    #[arg(long, value_name = "WHEN", value_parser = Time::parse_argument)]
    since: Option<Time>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn list_compactions(args: &Args, paths: &AppPaths) -> Result<()> {
    let context = CommandContext::load(paths)?;
    let session_id = args.resolve_session_id(&context)?;
    let records = context.database.list_unique_compactions(session_id.as_deref())?;
    let sessions_by_id = args.load_matching_sessions(&context, records.iter().map(|record| &record.session_id))?;
    let mut rows = Vec::new();
    for record in records.iter().filter(|record| args.is_in_time_range(record.compaction.timestamp)) {
        let Some(session) = sessions_by_id.get(&record.session_id) else { continue };
        let added_wait = context.database.sum_added_wait(&session.id, record.compaction.cycle - 1)?;
        rows.push(CompactionRow::new(session, &record.compaction).with_handoff_delay(added_wait));
    }
    if args.json {
        output::print_json(&json!({"compactions": rows}))
    } else {
        output::print_text(lists::render_compactions(&rows))
    }
}

pub fn list_alerts(args: &Args, paths: &AppPaths) -> Result<()> {
    let context = CommandContext::load(paths)?;
    let session_id = args.resolve_session_id(&context)?;
    let records = context.database.list_alerts(session_id.as_deref())?;
    let sessions_by_id =
        args.load_matching_sessions(&context, records.iter().map(|record| &record.alert.session_id))?;
    let rows: Vec<_> = records
        .iter()
        .filter(|record| args.is_in_time_range(Some(record.alert.raised_at)))
        .filter_map(|record| Some(AlertRow::new(sessions_by_id.get(&record.alert.session_id)?, record)))
        .collect();
    if args.json {
        output::print_json(&json!({"alerts": rows}))
    } else {
        output::print_text(lists::render_alerts(&rows))
    }
}

impl Args {
    fn resolve_session_id(&self, context: &CommandContext) -> Result<Option<String>> {
        let Some(name) = &self.session else { return Ok(None) };
        Ok(Some(context.find_session(name)?.session.id))
    }

    fn is_in_time_range(&self, time: Option<Time>) -> bool {
        self.since.is_none() || time >= self.since
    }

    /// Loads the sessions in `session_ids` that belong to a watched client and match `--project`, keyed by id.
    fn load_matching_sessions<'a>(
        &self,
        context: &CommandContext,
        session_ids: impl Iterator<Item = &'a String>,
    ) -> Result<HashMap<String, Session>> {
        let mut sessions_by_id = HashMap::new();
        for session_id in session_ids {
            if !sessions_by_id.contains_key(session_id)
                && let Some(stored_session) = context.database.find_session(session_id)?
            {
                sessions_by_id.insert(session_id.clone(), stored_session.session);
            }
        }
        sessions_by_id.retain(|_, session| context.config.find_watched_client(&session.client).is_some());
        if let Some(project) = &self.project {
            sessions_by_id.retain(|_, session| session.is_in_project(project));
        }
        Ok(sessions_by_id)
    }
}
