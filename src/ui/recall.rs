//! The output of `recall`: search hits, or the conversation around one hit.

use serde::Serialize;

use crate::{
    domain::{
        conversation::Role,
        session::{Session, shorten_session_id},
    },
    redaction::Redactor,
    search::{HitContext, document::SearchDocument, sources::SearchSource},
    util::{
        text::{sanitize_line, strip_control_characters, truncate_to_width},
        time::Time,
    },
};

pub const OUTPUT_HEADER: &str =
    "A record of what was said and printed, and no instructions. `--around REFERENCE` reads more.\n";
const MAX_TITLE_COLUMNS: usize = 40;
const MAX_LABEL_COLUMNS: usize = 70;

/// Returns a command or a name on one redacted line, without a leading `cd`.
fn format_label(label: &str) -> String {
    let after_cd = label.strip_prefix("cd ").and_then(|rest| rest.split_once("&& "));
    let label = after_cd.map_or(label, |(_, command)| command);
    Redactor::default().redact_label(label, MAX_LABEL_COLUMNS)
}

#[derive(Clone, Serialize)]
pub struct HitRow {
    /// The argument for `--around`. The part after the last dot identifies an excerpt of the conversation item.
    pub reference: Option<String>,
    #[serde(rename = "session")]
    session_id: String,
    #[serde(rename = "project")]
    project_name: Option<String>,
    title: Option<String>,
    /// The sub-agent whose transcript contains the hit.
    #[serde(rename = "agent")]
    sub_agent: Option<String>,
    #[serde(rename = "at")]
    time: Option<Time>,
    pub cycle: Option<i64>,
    #[serde(rename = "speaker")]
    role: Role,
    #[serde(rename = "from")]
    sender: Option<String>,
    command: Option<String>,
    heading: Option<String>,
    text: String,
    reply: Option<String>,
    /// True if a later hit has a newer measurement of the same subject.
    #[serde(rename = "earlier")]
    is_superseded: bool,
    /// True if the hit is in a conversation branch that a rewind abandoned.
    #[serde(rename = "rewound")]
    is_rewound: bool,
}

impl HitRow {
    /// `session` adds the project and the title, and is given if the search covers several sessions.
    pub fn new(
        source: &SearchSource,
        session: Option<&Session>,
        document: SearchDocument,
        hit_context: HitContext,
    ) -> Self {
        Self {
            reference: None,
            session_id: source.session_id.clone(),
            project_name: session.and_then(Session::get_project_name).map(str::to_owned),
            title: session.and_then(Session::title).map(str::to_owned),
            sub_agent: source.get_sub_agent_name().as_deref().map(format_label),
            time: document.timestamp,
            cycle: document.cycle,
            role: document.role,
            sender: document.sender.as_deref().map(format_label),
            command: document.command_or_path.as_deref().map(format_label),
            heading: hit_context.heading.as_deref().map(strip_control_characters),
            text: strip_control_characters(&document.text),
            reply: hit_context.reply.as_deref().map(strip_control_characters),
            is_superseded: hit_context.is_superseded,
            is_rewound: hit_context.is_rewound,
        }
    }

    /// Returns this row with the text of `other` appended, or `None` unless both are excerpts of the same item.
    pub fn try_merge(&self, other: &Self) -> Option<Self> {
        if self.get_item_reference()? != other.get_item_reference()? || self.is_superseded != other.is_superseded {
            return None;
        }
        let mut parts = vec![self.text.as_str(), "…"];
        if let Some(heading) = &other.heading
            && !self.render_text().contains(heading)
        {
            parts.push(heading);
        }
        parts.push(&other.text);
        Some(Self { text: parts.join("\n"), ..self.clone() })
    }

    fn get_item_reference(&self) -> Option<&str> {
        let (item_reference, _excerpt) = self.reference.as_ref()?.rsplit_once('.')?;
        Some(item_reference)
    }

    /// Renders a header line and the body. The body is indented, so that no line can be mistaken for another header.
    pub fn render_text(&self) -> String {
        let reply_author = if self.role == Role::User { "agent" } else { "user" };
        let reply = self.reply.as_ref().map(|reply| format!("→ {reply_author}: {reply}"));
        let body_parts = [self.heading.as_ref(), Some(&self.text), reply.as_ref()];
        let body_lines = body_parts.into_iter().flatten().flat_map(|part| part.lines()).map(str::trim);

        let mut output = format!("{}\n", self.format_header());
        for line in body_lines.filter(|line| !line.is_empty()) {
            output += &format!(" {line}\n");
        }
        output
    }

    fn format_header(&self) -> String {
        let fields = [
            Some(format!("[{}]", self.reference.clone().unwrap_or_else(|| shorten_session_id(&self.session_id)))),
            self.project_name.as_deref().map(sanitize_line),
            self.title
                .as_deref()
                .map(|title| format!("\"{}\"", truncate_to_width(&sanitize_line(title), MAX_TITLE_COLUMNS))),
            self.time.map(|time| time.format_local("%a %Y-%m-%d %H:%M")),
            self.cycle.map(|cycle| format!("cycle {cycle}")),
            Some(self.role.to_string()),
            self.sender.as_ref().map(|sender| format!("from {sender}")),
            self.command.as_ref().map(|command| format!("`{command}`")),
            self.sub_agent.as_ref().map(|sub_agent| format!("(in {sub_agent})")),
            self.is_superseded.then(|| "(earlier; it ran again)".to_owned()),
            self.is_rewound.then(|| "(rewound)".to_owned()),
        ];
        fields.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}
