//! The `show` command, which charts one session or lists the facts that its summaries dropped.

use anyhow::{Context, Result};

use crate::{
    cli::{context::CommandContext, output},
    config::AppPaths,
    db::sessions::StoredSession,
    reports::{side_requests, summary_retention::compare_summaries, timeline::Timeline},
    status::SessionStatus,
    ui::{lost, show},
    util::time::Time,
};

#[derive(clap::Args)]
pub struct Args {
    /// Session id, id prefix or title; defaults to the calling session, or else the latest session
    session: Option<String>,
    /// Print the cycles, the largest increases and the time series as JSON
    #[arg(long, group = "format")]
    json: bool,
    /// Print the time series as CSV
    #[arg(long, group = "format")]
    csv: bool,
    /// List the values, identifiers, errors and rules that each compaction summary dropped
    #[arg(long, conflicts_with = "csv")]
    lost: bool,
}

pub fn run(args: &Args, paths: &AppPaths) -> Result<()> {
    let context = if args.lost { CommandContext::load_with_fallback(paths)? } else { CommandContext::load(paths)? };
    let status = context.load_status(&select_session(args, &context)?)?;
    if args.lost { print_lost_facts(args, &context, &status) } else { print_timeline(args, &context, &status) }
}

/// Returns the session in `args`, or else the calling session, or else the latest session.
fn select_session(args: &Args, context: &CommandContext) -> Result<StoredSession> {
    if let Some(name) = &args.session {
        return context.find_session(name);
    }
    if let Some(session_id) = context.detect_calling_session()
        && let Some(calling_session) = context.database.find_session(&session_id)?
    {
        anstream::eprintln!("Showing this session, {}.", calling_session.session.get_short_id());
        return Ok(calling_session);
    }
    let latest_session =
        context.database.list_sessions_since(Time(i64::MIN), Some(1))?.pop().context("there are no sessions yet")?;
    anstream::eprintln!("Showing the latest session, {}.", latest_session.session.get_short_id());
    Ok(latest_session)
}

fn print_lost_facts(args: &Args, context: &CommandContext, status: &SessionStatus) -> Result<()> {
    let session = &status.session;
    let tombstone = context.database.get_tombstones().load_for_session(&session.id);
    let summary_retentions: Vec<_> = status
        .load_transcript()
        .and_then(|transcript| compare_summaries(&transcript, 0..u64::MAX, tombstone.as_ref()).collect())
        .with_context(|| {
            let transcript_path = status.transcript_path.display();
            let short_id = session.get_short_id();
            format!("cannot read {transcript_path}; `context-watch handoff {short_id}` prints what was kept")
        })?;
    if args.json {
        output::print_json(&lost::build_json(session, &summary_retentions))
    } else {
        output::print_text(lost::render_text(session, &summary_retentions))
    }
}

fn print_timeline(args: &Args, context: &CommandContext, status: &SessionStatus) -> Result<()> {
    let timeline = Timeline::load(&context.database, &status.session)?;
    let requests = context.database.list_side_requests(&status.session.id)?;
    let side_request_totals = side_requests::sum_side_requests(&requests, &context.config.models);
    if args.json {
        output::print_json(&show::build_json(status, &timeline, &side_request_totals, Time::now()))
    } else if args.csv {
        output::print_text(show::render_csv(status, &timeline)?)
    } else {
        output::print_text(show::render_text(status, &timeline, &side_request_totals))
    }
}
