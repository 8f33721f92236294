//! The output of `handoff`: the description of one handoff, and the list of all handoffs.

use std::path::Path;

use serde::Serialize;

use super::table::{
    Column::{Label, Number, Text},
    Table, format_text_cell, format_time_cell,
};
use crate::{
    domain::{
        project,
        session::{Session, shorten_session_id},
    },
    status::SessionStatus,
    storage::handoffs::HandoffDocument,
    util::{
        text::sanitize_line,
        time::{self, Time},
    },
};

/// Describes when `handoff` was written, and whether it is out of date for the session in `status`.
pub fn describe_handoff(handoff: &HandoffDocument, status: &SessionStatus, now: Time) -> String {
    let session = &status.session;
    let version = &handoff.version;
    let is_same_session = handoff.session_id == session.id;
    let mut text = format!(
        "This handoff was written {}, in cycle {}",
        time::format_time_ago(version.written_at, now),
        version.cycle
    );
    if !is_same_session {
        text += &format!(" of session {}", shorten_session_id(&handoff.session_id));
    }
    text += ".";
    if is_same_session && version.cycle == session.cycle() && status.handoffs.current.is_invalidated_by_rewind(session)
    {
        text += " The conversation was rewound past it.";
    } else if !is_same_session || session.response_turn_started_at > Some(version.written_at) {
        text += " Work went on after it.";
    }
    if let Some(error) = &handoff.error {
        text += &format!(" Note that {error}.");
    }
    text
}

#[derive(Serialize)]
pub struct HandoffRow {
    #[serde(rename = "session")]
    session_id: String,
    title: Option<String>,
    project: Option<String>,
    cycle: i64,
    path: String,
    pub written_at: Time,
}

impl HandoffRow {
    pub fn new(session: &Session, cycle: i64, path: &Path, written_at: Time) -> Self {
        Self {
            session_id: session.id.clone(),
            title: session.title().map(str::to_owned),
            project: session.metadata.working_directory.clone(),
            cycle,
            path: path.display().to_string(),
            written_at,
        }
    }
}

pub fn render_table(rows: &[HandoffRow]) -> String {
    if rows.is_empty() {
        return "No handoff has been written.\n".to_owned();
    }
    let columns = [Label("WRITTEN"), Label("SESSION"), Text("TITLE"), Text("PROJECT"), Number("CYCLE"), Label("FILE")];
    let mut table = Table::new(&columns);
    for row in rows {
        table.add_row([
            format_time_cell(Some(row.written_at)),
            shorten_session_id(&row.session_id),
            format_text_cell(row.title.as_deref()),
            format_text_cell(row.project.as_deref().map(project::get_project_name)),
            row.cycle.to_string(),
            sanitize_line(&row.path),
        ]);
    }
    table.to_string()
}
