//! Renders `report --html` as one self-contained page. `charts.js` draws the charts with uPlot.

use anyhow::Result;
use minijinja::{Environment, UndefinedBehavior, value::Serde};
use serde_json::{Value, json};

use super::{
    context_chart::compute_y_axis_max,
    report::{self, SectionKind},
    simulation,
};
use crate::{
    reports::{
        Report,
        compactions::CompactionStats,
        simulate::{LimitOutcome, Simulation, SimulationOptions},
        timeline::{Timeline, TimelinePoint, downsample_points},
    },
    status::SessionStatus,
    util::{
        text::{format_count, format_percent},
        time::{Time, format_seconds},
        tokens::{format_abbreviated, format_integer},
    },
};

/// Larger than the width of a chart in pixels.
const MAX_CHART_POINTS: usize = 1_600;
const STYLESHEET: &str = concat!(include_str!("vendor/uPlot.min.css"), include_str!("page.css"));
const SCRIPT: &str = concat!(
    "/*\n",
    include_str!("vendor/uPlot.LICENSE"),
    "*/\n",
    include_str!("vendor/uPlot.iife.min.js"),
    include_str!("charts.js")
);

pub struct ChartedSession {
    /// The name to display, which is anonymized with `--anonymous`.
    pub display_name: String,
    pub status: SessionStatus,
    pub timeline: Timeline,
}

pub fn render_page(
    report: &Report,
    requested_kinds: &[SectionKind],
    sessions: &[ChartedSession],
    now: Time,
) -> Result<String> {
    let sections = report::build_sections(report, requested_kinds);
    let find_section =
        |target: SectionKind| sections.iter().find(|(kind, _)| *kind == target).map(|(_, section)| section);
    let other_sections: Vec<_> = sections
        .iter()
        .filter(|(kind, _)| !matches!(kind, SectionKind::Findings | SectionKind::Compactions))
        .map(|(_, section)| section)
        .collect();
    let simulation_section = simulation::build_section(&report.simulation, &SimulationOptions::default());
    let scope_description = report::describe_scope(&report.scope);
    let footer = format!("Made by context-watch {} on {}.", env!("CARGO_PKG_VERSION"), now.format_local("%F"));
    let template_context = json!({
        "scope": scope_description,
        "product": report.scope.client_selection.client.product_name,
        "is_empty": report.scope.session_count == 0,
        "tiles": build_summary_tiles(report),
        "findings_section": find_section(SectionKind::Findings),
        "sessions": sessions.iter().map(build_session_figure).collect::<Vec<_>>(),
        "compactions_section": find_section(SectionKind::Compactions),
        "break_even_chart": build_break_even_chart(&report.compactions),
        "simulation_section": (!simulation_section.has_no_data).then_some(simulation_section),
        "simulation_chart": build_simulation_chart(&report.simulation),
        "other_sections": other_sections,
        "footer": footer,
        "stylesheet": STYLESHEET,
        "script": SCRIPT,
    });
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    // The `.html` extension of the template name enables auto-escaping.
    Ok(environment.render_named_str("page.html", include_str!("page.html"), Serde(template_context))?)
}

/// Returns the value and the label of each tile at the top of the page.
fn build_summary_tiles(report: &Report) -> Vec<(String, &'static str)> {
    let stats = &report.compactions;
    let mut tiles = vec![(format_integer(stats.count as i64), "compactions")];
    if let Some(wait_seconds) = stats.get_significant_duration_seconds() {
        let label = if stats.known_duration_count < stats.count { "or more of waiting" } else { "spent waiting" };
        tiles.push((format_seconds(wait_seconds), label));
    }
    if let Some(kept_share) = report.losses.get_reliable_kept_share() {
        tiles.push((format_percent(1.0 - kept_share), "of the facts dropped by summaries"));
    }
    tiles
}

fn build_session_figure(session: &ChartedSession) -> Value {
    let status = &session.status;
    let timeline = &session.timeline;
    let compaction_points: Vec<&TimelinePoint> = timeline.iter_compaction_points().take(MAX_CHART_POINTS).collect();
    // A compaction marker needs its point, which downsampling may have removed.
    let mut points = downsample_points(&timeline.points, MAX_CHART_POINTS);
    points.extend(&compaction_points);
    points.sort_by_key(|point| point.response_number);
    points.dedup_by_key(|point| point.response_number);

    let mut caption = format!(
        "{} · {}",
        format_count(timeline.points.len(), "response"),
        format_count(status.session.compaction_count, "compaction")
    );
    if let Some(peak_tokens) = timeline.get_peak_tokens() {
        caption += &format!(" · peak {}", format_integer(peak_tokens));
    }
    json!({
        "name": session.display_name,
        "caption": caption,
        "chart": {
            "kind": "context",
            "responses": points.iter().map(|point| point.response_number).collect::<Vec<_>>(),
            "sizes": points.iter().map(|point| point.context_tokens).collect::<Vec<_>>(),
            "compactions": compaction_points.iter().map(|point| point.response_number).collect::<Vec<_>>(),
            "limit": status.limit.tokens,
            "threshold": status.handoff_threshold,
            "yMax": compute_y_axis_max(status, timeline),
        },
    })
}

fn build_break_even_chart(stats: &CompactionStats) -> Option<Value> {
    (stats.cost_curve.len() > 1)
        .then(|| json!({"kind": "breakEven", "curve": stats.cost_curve, "breakEvenTurn": stats.curve_break_even_turn}))
}

fn build_simulation_chart(simulation: &Simulation) -> Option<Value> {
    let baseline = simulation.baseline.as_ref()?;
    if simulation.candidates.is_empty() {
        return None;
    }
    let recommended_limit =
        simulation.recommendation.as_ref().map(|recommendation| recommendation.outcome.limit_tokens);
    let mut outcomes: Vec<&LimitOutcome> = simulation.candidates.iter().chain([baseline]).collect();
    outcomes.sort_by_key(|outcome| (outcome.restart_count, -outcome.limit_tokens));
    let points = outcomes.iter().map(|outcome| {
        let annotation = if Some(outcome.limit_tokens) == recommended_limit {
            Some("recommended")
        } else if outcome.limit_tokens == baseline.limit_tokens {
            // "today" is the label of the current limit.
            Some("today")
        } else {
            None
        };
        json!({
            "limit": format_abbreviated(outcome.limit_tokens),
            "compactionsPerDay": outcome.compactions_per_day,
            "tokensRead": outcome.tokens_read,
            "annotation": annotation,
        })
    });
    Some(json!({"kind": "simulation", "points": points.collect::<Vec<_>>()}))
}
