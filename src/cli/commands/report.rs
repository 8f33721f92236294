//! The `report` command, which prints compaction statistics as text, JSON or HTML.

use std::{
    fs, iter,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::Value;

use crate::{
    cli::{context::CommandContext, filters::HistoryFilterArgs, output},
    config::AppPaths,
    reports::{
        Report,
        history::{History, SessionHistory},
        losses::{self, SummaryLossStats},
        summary_retention::{self, ScoringRequest},
        timeline::Timeline,
    },
    ui::{
        page::{self, ChartedSession},
        report::{self, SectionKind},
    },
    util::time::Time,
};

const MAX_CHARTED_SESSIONS: usize = 4;
/// Scoring summaries is slow, so the findings in the text report use a sample of at least this many compactions.
const MIN_SAMPLE_COMPACTIONS: usize = 10;
/// The approximate number of transcript bytes that one invocation reads to extend that sample.
const SCORING_BUDGET_BYTES: u64 = 16 << 20;
const DEFAULT_TEXT_SECTIONS: [SectionKind; 3] =
    [SectionKind::Findings, SectionKind::Compactions, SectionKind::Handoffs];

#[derive(clap::Args)]
pub struct Args {
    /// Sections to include; defaults to findings, compactions and handoffs, or to all in JSON and HTML
    #[arg(value_enum, value_name = "SECTION", value_delimiter = ',', ignore_case = true)]
    sections: Vec<SectionKind>,
    #[command(flatten)]
    history_filter: HistoryFilterArgs,
    /// Print JSON
    #[arg(long, group = "format")]
    json: bool,
    /// Write a self-contained HTML page with charts; use - for stdout
    #[arg(long, value_name = "FILE", group = "format")]
    html: Option<PathBuf>,
    /// Omit titles, paths and branch names
    #[arg(long)]
    anonymous: bool,
}

impl Args {
    /// Returns the sections on the command line, or all sections if there are none.
    fn get_sections_or_all(&self) -> &[SectionKind] {
        if self.sections.is_empty() { SectionKind::value_variants() } else { &self.sections }
    }
}

pub fn run(args: &Args, paths: &AppPaths) -> Result<()> {
    let context = CommandContext::load(paths)?;
    let mut history = args.history_filter.load_history(&context)?;
    if args.anonymous {
        history.anonymize_sessions();
    }
    let summary_losses = load_or_score_losses(args, &context, &history)?;
    let report = Report::new(&history, &context.config, summary_losses);
    if let Some(output_path) = &args.html {
        let charted_sessions = load_charted_sessions(&context, &history)?;
        let html = page::render_page(&report, &args.sections, &charted_sessions, Time::now())?;
        write_html(output_path, &html)
    } else if args.json {
        print_json_report(&report, args.get_sections_or_all())
    } else {
        print_text_report(&report, &args.sections)
    }
}

fn write_html(output_path: &Path, html: &str) -> Result<()> {
    if output_path.as_os_str() == "-" {
        return output::print_text(html);
    }
    fs::write(output_path, html).with_context(|| format!("cannot write {}", output_path.display()))?;
    anstream::eprintln!("Wrote {}", output_path.display());
    Ok(())
}

fn print_json_report(report: &Report, sections: &[SectionKind]) -> Result<()> {
    let mut full_report = serde_json::to_value(report)?;
    let mut selected_fields = serde_json::Map::new();
    for key in iter::once("scope".to_owned()).chain(sections.iter().map(SectionKind::get_cli_name)) {
        let value = full_report[&key].take();
        selected_fields.insert(key, value);
    }
    output::print_json(&Value::Object(selected_fields))
}

/// Prints `requested_sections`. If there are none, prints the default sections and the names of the others.
fn print_text_report(report: &Report, requested_sections: &[SectionKind]) -> Result<()> {
    output::print_line(report::describe_scope(&report.scope))?;
    if report.scope.session_count == 0 {
        return Ok(());
    }
    let mut omitted_names = Vec::new();
    for (section, content) in report::build_sections(report, requested_sections) {
        if !requested_sections.is_empty() || DEFAULT_TEXT_SECTIONS.contains(&section) {
            output::print_text(format_args!("\n{content}"))?;
        } else {
            omitted_names.push(section.get_cli_name());
        }
    }
    if omitted_names.is_empty() {
        return Ok(());
    }
    output::print_line(format_args!(
        "\nFor other sections, add their names to the command: {}",
        omitted_names.join(" ")
    ))
}

/// Returns the summary loss statistics, after scoring as many summaries as the requested output needs.
fn load_or_score_losses(args: &Args, context: &CommandContext, history: &History) -> Result<SummaryLossStats> {
    let is_text_output = !args.json && args.html.is_none();
    let includes_findings = args.get_sections_or_all().contains(&SectionKind::Findings);
    let needs_all_summaries = args.sections.contains(&SectionKind::Losses) || (includes_findings && !is_text_output);
    if needs_all_summaries {
        return score_summaries(context, history, u64::MAX);
    }
    let stored_losses = losses::load_losses(history, &context.database)?;
    if includes_findings && !is_sample_sufficient(&stored_losses) {
        return score_summaries(context, history, SCORING_BUDGET_BYTES);
    }
    Ok(stored_losses)
}

/// Scores the unscored summaries in about `budget_bytes` of the latest transcripts, and returns the updated losses.
fn score_summaries(context: &CommandContext, history: &History, budget_bytes: u64) -> Result<SummaryLossStats> {
    let compacted_sessions = history
        .sessions
        .iter()
        .rev()
        .filter(|session_history| session_history.iter_cycle_boundaries().next().is_some());
    let scoring_requests: Vec<_> = compacted_sessions.map(build_scoring_request).collect();
    summary_retention::score_summaries(&context.database, &scoring_requests, budget_bytes)?;
    Ok(losses::load_losses(history, &context.database)?)
}

fn build_scoring_request(session_history: &SessionHistory) -> ScoringRequest<'_> {
    let preceding_cycle_count =
        session_history.compactions.iter().take_while(|compaction| !compaction.is_included).count();
    ScoringRequest {
        session: &session_history.session,
        transcript_path: &session_history.transcript_path,
        preceding_cycle_count,
    }
}

fn is_sample_sufficient(losses: &SummaryLossStats) -> bool {
    losses.compaction_count >= MIN_SAMPLE_COMPACTIONS && losses.get_reliable_kept_share().is_some()
}

/// Loads the chart data for the largest sessions in `history`.
fn load_charted_sessions(context: &CommandContext, history: &History) -> Result<Vec<ChartedSession>> {
    let mut status_loader = context.create_status_loader();
    let mut charted_sessions = Vec::new();
    for session_history in history.find_largest_sessions(MAX_CHARTED_SESSIONS) {
        if let Some(status) = status_loader.load_status(&session_history.session.id)? {
            let timeline = Timeline::load(&context.database, &status.session)?;
            charted_sessions.push(ChartedSession {
                display_name: session_history.session.format_display_name(),
                timeline,
                status,
            });
        }
    }
    Ok(charted_sessions)
}
