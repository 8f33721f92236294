//! The output of `show`: one session's chart, cycles and largest context increases, as text, JSON or CSV.

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    context_chart::ContextChart,
    lists::{CompactionRow, format_seconds_cell},
    report::describe_side_requests,
    status::{SessionRow, format_context_size, get_handoff_label},
    table::{
        Column::{Label, Number, Text},
        Table, format_integer_cell, format_text_cell, format_time_cell, get_terminal_width,
    },
};
use crate::{
    domain::{history::Compaction, session::shorten_session_id},
    reports::{
        side_requests::SideRequestTotals,
        timeline::{ContextIncrease, CycleStats, Timeline},
    },
    status::SessionStatus,
    util::{text::sanitize_line, time::Time, tokens::format_integer},
};

const CHART_ROWS: u16 = 16;
/// A spreadsheet evaluates a cell that starts with one of these as a formula, even if it is quoted.
const FORMULA_PREFIXES: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

pub fn render_text(status: &SessionStatus, timeline: &Timeline, side_requests: &SideRequestTotals) -> String {
    let mut output = format!("{}: {} tokens\n", status.session.format_display_name(), format_context_size(status));
    if let Some(predecessor_id) = &status.predecessor_id {
        output += &format!("It continues session {}.\n", shorten_session_id(predecessor_id));
    }
    let chart_columns = get_terminal_width().unwrap_or(100).clamp(20, 160);
    let chart = ContextChart { status, timeline }.render_to_string(chart_columns, CHART_ROWS);
    output += &format!("\n{chart}\n{}", build_cycle_table(&timeline.cycles));
    if side_requests.count > 0 {
        output += &format!("\n{}\n", describe_side_requests(side_requests));
    }
    if !timeline.largest_increases.is_empty() {
        output += &format!("\n{}", build_increase_table(&timeline.largest_increases));
    }
    output
}

fn build_cycle_table(cycles: &[CycleStats]) -> Table {
    let show_handoff = cycles.iter().any(|cycle| cycle.handoff_state.is_some());
    let mut columns = vec![Number("CYCLE"), Number("RESPONSES"), Number("PEAK"), Text("COMPACTION"), Number("WAIT")];
    columns.extend(show_handoff.then_some(Label("HANDOFF")));
    let mut table = Table::new(&columns);
    for cycle in cycles {
        let compaction = cycle.compaction.as_ref();
        let mut cells = vec![
            format_integer(cycle.number),
            format_integer(cycle.response_count as i64),
            format_integer_cell(cycle.peak_tokens),
            format_text_cell(compaction.map(describe_compaction).as_deref()),
            format_seconds_cell(compaction.and_then(|compaction| compaction.duration)),
        ];
        cells.extend(show_handoff.then(|| format_text_cell(cycle.handoff_state.map(get_handoff_label))));
        table.add_row(cells);
    }
    table
}

fn describe_compaction(compaction: &Compaction) -> String {
    let trigger = compaction.trigger.as_ref().map_or_else(|| "cause unknown".to_owned(), ToString::to_string);
    let instant_label = if compaction.is_instant() { ", instant" } else { "" };
    format!(
        "{trigger}{instant_label}, {} → {}",
        format_integer_cell(compaction.tokens_before),
        format_integer_cell(compaction.tokens_after)
    )
}

fn build_increase_table(increases: &[ContextIncrease]) -> Table {
    let mut table =
        Table::new(&[Number("LARGEST JUMPS"), Number("TO"), Number("RESPONSE"), Label("WHEN"), Text("AFTER")]);
    for increase in increases {
        table.add_row([
            format!("+{}", format_integer(increase.added_tokens)),
            format_integer(increase.context_tokens),
            format_integer(increase.response_number as i64),
            format_time_cell(increase.time),
            format_text_cell(increase.tool_name.as_deref().or(Some("a prompt"))),
        ]);
    }
    table
}

pub fn build_json(status: &SessionStatus, timeline: &Timeline, side_requests: &SideRequestTotals, now: Time) -> Value {
    let cycles = timeline.cycles.iter().map(|cycle| {
        json!({
            "cycle": cycle.number,
            "responses": cycle.response_count,
            "peak_tokens": cycle.peak_tokens,
            "handoff": cycle.handoff_state,
            "compaction": cycle.compaction.as_ref().map(|compaction| CompactionRow::new(&status.session, compaction)),
        })
    });
    json!({
        "session": SessionRow::new(status, now),
        "cycles": cycles.collect::<Vec<_>>(),
        "side_requests": side_requests,
        // "jumps" is the JSON key for the largest context increases.
        "jumps": timeline.largest_increases,
        "series": timeline.points,
    })
}

pub fn render_csv(status: &SessionStatus, timeline: &Timeline) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    #[rustfmt::skip]
    writer.write_record([
        "session", "title", "response", "at", "cycle", "model",
        "context_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens", "tool",
    ])?;
    let session_id = escape_csv_cell(&status.session.id);
    let title = status.session.title().map(escape_csv_cell);
    for point in &timeline.points {
        let model = escape_csv_cell(&point.model);
        let usage = [point.context_tokens, point.cache_read_tokens, point.cache_write_tokens, point.output_tokens];
        let tool = point.tool_name.as_deref().map(escape_csv_cell);
        writer.serialize((&session_id, &title, point.response_number, point.time, point.cycle, model, usage, tool))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Sanitizes `text`, and prefixes an apostrophe if a spreadsheet would evaluate it as a formula.
fn escape_csv_cell(text: &str) -> String {
    let text = sanitize_line(text);
    if text.starts_with(FORMULA_PREFIXES) { format!("'{text}") } else { text }
}
