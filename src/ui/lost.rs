//! The output of `show --lost`: the facts that each summary dropped.

use serde_json::{Value, json};

use crate::{
    domain::session::Session,
    reports::summary_retention::{Fact, SummaryRetention},
    util::text::format_count,
};

pub fn render_text(session: &Session, summaries: &[SummaryRetention]) -> String {
    match summaries {
        [] if session.compaction_count == 0 => format!("{} has not been compacted.\n", session.format_display_name()),
        [] if session.last_compaction.as_ref().is_some_and(|compaction| compaction.is_instant()) => {
            format!("{} was compacted instantly, so it has no summary.\n", session.format_display_name())
        }
        [] => format!("{} has no summary that can be read. It may be encrypted.\n", session.format_display_name()),
        _ => format!(
            "{}, by rule-based matching:\n{}",
            session.format_display_name(),
            summaries.iter().map(render_summary).collect::<String>()
        ),
    }
}

fn render_summary(
    SummaryRetention { time, kept_facts: kept, dropped_facts: dropped, .. }: &SummaryRetention,
) -> String {
    let date = time.map(|time| time.format_local(" of %Y-%m-%d %H:%M")).unwrap_or_default();
    if kept.is_empty() && dropped.is_empty() {
        return format!("\nNo fact was found that the summary{date} could have dropped.\n");
    }
    let total = format_count(kept.len() + dropped.len(), "fact");
    let lines: String = dropped.iter().map(render_fact).collect();
    format!("\nThe summary{date} dropped {} of {total}.\n{lines}", dropped.len())
}

fn render_fact(fact: &Fact) -> String {
    let time = fact.time.map(|time| time.format_local("%H:%M ")).unwrap_or_default();
    let author = fact.command.as_ref().map_or_else(|| fact.role.to_string(), |command| format!("`{command}`"));
    format!("{time}[{}] {author}: {}\n", fact.kind, fact.text)
}

pub fn build_json(session: &Session, summaries: &[SummaryRetention]) -> Value {
    let to_json = |summary: &SummaryRetention| json!({"at": summary.time, "kept": summary.kept_facts.len(), "lost": summary.dropped_facts});
    json!({"session": session.id, "summaries": summaries.iter().map(to_json).collect::<Vec<_>>()})
}
