//! The channel-independent content of an alert.

use serde::Serialize;

use crate::util::{session_location::SessionLocation, time::Time, tokens::Tokens};

/// The `webhook` and `command` channels send this struct as JSON, so its serialized field names are a public interface.
#[derive(Clone, Debug, Default, Serialize)]
pub struct AlertMessage {
    pub id: i64,
    #[serde(rename = "rule")]
    pub rule_name: String,
    #[serde(rename = "at")]
    pub timestamp: Time,
    pub summary: String,
    pub body: String,
    #[serde(rename = "session")]
    pub session_id: Option<String>,
    pub title: Option<String>,
    pub project: Option<String>,
    pub branch: Option<String>,
    pub cycle: i64,
    pub context_tokens: Option<Tokens>,
    /// The compaction limit.
    #[serde(rename = "line_tokens")]
    pub limit_tokens: Option<Tokens>,
    /// The estimated number of responses until the compaction.
    pub responses_left: Option<i64>,
    #[serde(skip)]
    pub urgency: Urgency,
    /// The session to switch to when the notification is clicked.
    #[serde(skip)]
    pub location: Option<SessionLocation>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Urgency {
    /// Informational: no action is required.
    Low,
    /// Suggests an action.
    #[default]
    Normal,
    /// Requires immediate action. The notification stays on screen.
    Urgent,
}

impl AlertMessage {
    pub fn to_single_line(&self) -> String {
        format!("{} | {}", self.summary, self.body.replace('\n', " | "))
    }
}
