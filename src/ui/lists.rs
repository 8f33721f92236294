//! The tables and JSON rows of the `compactions` and `alerts` commands.

use std::collections::BTreeMap;

use serde::Serialize;

use super::table::{
    Column::{self, Label, Number, Text},
    Table, format_cell, format_integer_cell, format_text_cell, format_time_cell, has_multiple_clients, is_wide_output,
};
use crate::{
    db::alerts::{AlertWithDeliveries, DeliveryState},
    domain::{
        history::{Compaction, CompactionTrigger, DetectionMethod},
        project::ProjectNames,
        session::{Session, shorten_session_id},
    },
    util::{
        text::sanitize_line,
        time::{Millis, SECOND, Time},
        tokens::Tokens,
    },
};

/// The fields that identify the session in every JSON row.
#[derive(Serialize)]
struct SessionFields<'a> {
    #[serde(rename = "session")]
    id: &'a str,
    client: &'a str,
    title: Option<&'a str>,
    project: Option<&'a str>,
    #[serde(skip)]
    session: &'a Session,
}

impl<'a> SessionFields<'a> {
    fn new(session: &'a Session) -> Self {
        Self {
            id: &session.id,
            client: &session.client,
            title: session.title(),
            project: session.metadata.working_directory.as_deref(),
            session,
        }
    }
}

/// A table row that starts with a time and a session, followed by `cells`.
struct EventRow<'a, const N: usize> {
    time: Option<Time>,
    session: &'a Session,
    cells: [String; N],
}

fn render_event_table<const N: usize>(event_columns: [Column; N], rows: Vec<EventRow<N>>) -> String {
    let show_project = is_wide_output();
    let show_client = has_multiple_clients(rows.iter().map(|row| &*row.session.client));
    let project_names = ProjectNames::from_paths(rows.iter().filter_map(|row| row.session.get_project_root()));

    let mut columns = vec![Label("WHEN"), Label("SESSION"), Text("TITLE OR BRANCH")];
    columns.extend(show_project.then_some(Text("PROJECT")));
    columns.extend(show_client.then_some(Label("CLIENT")));
    columns.extend(event_columns);
    let mut table = Table::new(&columns);
    for EventRow { time, session, cells: event_cells } in rows {
        let mut cells = vec![
            format_time_cell(time),
            shorten_session_id(&session.id),
            format_text_cell(session.get_title_or_branch()),
        ];
        cells.extend(show_project.then(|| format_text_cell(project_names.get_name(session.get_project_root()))));
        cells.extend(show_client.then(|| session.client.clone()));
        cells.extend(event_cells);
        table.add_row(cells);
    }
    table.to_string()
}

#[derive(Serialize)]
pub struct CompactionRow<'a> {
    #[serde(flatten)]
    session_fields: SessionFields<'a>,
    #[serde(rename = "at")]
    time: Option<Time>,
    detected_by: DetectionMethod,
    trigger: Option<&'a CompactionTrigger>,
    #[serde(rename = "instant")]
    is_instant: bool,
    duration_ms: Option<Millis>,
    /// The time for which the restore waited for a side request. `None` except in the `compactions` command.
    #[serde(skip_serializing_if = "Option::is_none")]
    added_wait_ms: Option<Millis>,
    #[serde(rename = "before_tokens")]
    tokens_before: Option<Tokens>,
    #[serde(rename = "after_tokens")]
    tokens_after: Option<Tokens>,
    summary_tokens: Option<Tokens>,
}

impl<'a> CompactionRow<'a> {
    pub fn new(session: &'a Session, compaction: &'a Compaction) -> Self {
        Self {
            session_fields: SessionFields::new(session),
            time: compaction.timestamp,
            detected_by: if compaction.is_instant() { DetectionMethod::Metadata } else { compaction.detected_by },
            is_instant: compaction.is_instant(),
            added_wait_ms: None,
            trigger: compaction.trigger.as_ref(),
            duration_ms: compaction.duration,
            tokens_before: compaction.tokens_before,
            tokens_after: compaction.tokens_after,
            summary_tokens: compaction.summary_tokens,
        }
    }

    pub fn with_handoff_delay(self, added_wait_ms: Millis) -> Self {
        Self { added_wait_ms: Some(added_wait_ms), ..self }
    }

    fn format_trigger_cell(&self) -> String {
        let trigger = format_text_cell(self.trigger.map(ToString::to_string).as_deref().or(Some("unknown")));
        if self.is_instant { format!("{trigger}, instant") } else { trigger }
    }

    /// Formats the client's own duration, and any wait that context-watch caused.
    fn format_wait_cell(&self) -> String {
        let duration = format_seconds_cell(self.duration_ms);
        if self.added_wait_ms < Some(SECOND / 2) {
            return duration;
        }
        format!("{duration} (handoff: {})", format_seconds_cell(self.added_wait_ms))
    }
}

/// Formats `duration_ms`, rounded to the nearest second.
pub(super) fn format_seconds_cell(duration_ms: Option<Millis>) -> String {
    format_cell(duration_ms, |duration_ms| format!("{} s", (duration_ms + SECOND / 2) / SECOND))
}

pub fn render_compactions(rows: &[CompactionRow]) -> String {
    if rows.is_empty() {
        return "No compactions.\n".to_owned();
    }
    let event_rows = rows.iter().map(|row| EventRow {
        time: row.time,
        session: row.session_fields.session,
        cells: [
            row.format_trigger_cell(),
            format_integer_cell(row.tokens_before),
            format_integer_cell(row.tokens_after),
            row.format_wait_cell(),
        ],
    });
    render_event_table([Label("TRIGGER"), Number("BEFORE"), Number("AFTER"), Number("WAIT")], event_rows.collect())
}

#[derive(Serialize)]
pub struct AlertRow<'a> {
    id: i64,
    #[serde(flatten)]
    session_fields: SessionFields<'a>,
    #[serde(rename = "rule")]
    rule_name: &'a str,
    cycle: i64,
    #[serde(rename = "at")]
    time: Time,
    context_tokens: Option<Tokens>,
    #[serde(rename = "line_tokens")]
    limit_tokens: Tokens,
    #[serde(rename = "delivered")]
    is_delivered: bool,
    /// Maps each channel's name to its delivery state.
    #[serde(rename = "channels")]
    delivery_states: &'a BTreeMap<String, DeliveryState>,
}

impl<'a> AlertRow<'a> {
    pub fn new(session: &'a Session, AlertWithDeliveries { alert, delivery_states }: &'a AlertWithDeliveries) -> Self {
        Self {
            id: alert.id,
            session_fields: SessionFields::new(session),
            rule_name: &alert.rule_name,
            cycle: alert.cycle,
            time: alert.raised_at,
            context_tokens: alert.context_tokens,
            limit_tokens: alert.limit_tokens,
            is_delivered: delivery_states.values().any(|&state| state == DeliveryState::Delivered),
            delivery_states,
        }
    }
}

pub fn render_alerts(rows: &[AlertRow]) -> String {
    if rows.is_empty() {
        return "No alerts. The daemon raises them while it runs.\n".to_owned();
    }
    let event_rows = rows.iter().map(|row| EventRow {
        time: Some(row.time),
        session: row.session_fields.session,
        cells: [
            format_text_cell(Some(row.rule_name)),
            format_integer_cell(row.context_tokens),
            format_delivery_states(row.delivery_states),
        ],
    });
    render_event_table([Label("RULE"), Number("TOKENS"), Text("DELIVERY")], event_rows.collect())
}

/// Groups the channels by delivery state. `delivered` is last, as a narrow terminal truncates the end.
pub(super) fn format_delivery_states(state_by_channel: &BTreeMap<String, DeliveryState>) -> String {
    let mut channels_by_state = BTreeMap::<_, Vec<&str>>::new();
    for (channel, state) in state_by_channel {
        channels_by_state.entry(state).or_default().push(channel);
    }
    let groups: Vec<_> =
        channels_by_state.iter().map(|(state, channels)| format!("{state}: {}", channels.join(", "))).collect();
    sanitize_line(&groups.join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_delivered_channels_last() {
        let states = [
            ("desktop", DeliveryState::Delivered),
            ("slack", DeliveryState::Pending),
            ("webhook", DeliveryState::Delivered),
        ];
        let state_by_channel = states.map(|(channel, state)| (channel.to_owned(), state)).into();

        assert_eq!(format_delivery_states(&state_by_channel), "pending: slack; delivered: desktop, webhook");
    }
}
