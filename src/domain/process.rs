//! The state of the client process that runs a session.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::limit_settings::LimitSettings;
use crate::util::{time::Time, tokens::Tokens};

/// The prefix of a displayed or stored `Terminal::TmuxPane`. It cannot change without a migration.
const TMUX_PANE_PREFIX: &str = "tmux pane ";

/// Stored as JSON. A new field needs a default, and a serialized name cannot change without a migration.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct ClientProcess {
    pub pid: Option<u32>,
    pub terminal: Option<Terminal>,
    /// The socket of the tmux server in which the process runs.
    pub tmux_socket: Option<String>,
    /// The settings from environment variables, as the hook or the status line command inherited them.
    #[serde(rename = "knobs")]
    pub environment_settings: LimitSettings,
    /// The settings from command-line arguments.
    #[serde(rename = "arguments")]
    pub argument_settings: Option<ModelScoped<LimitSettings>>,
    /// Every observed version of the settings. Any of them may apply, because a running client may not reload them.
    #[serde(rename = "settings_seen")]
    pub observed_settings: Option<ModelScoped<Vec<LimitSettings>>>,
    /// The context window that the client passed to the status line command.
    #[serde(rename = "window")]
    pub reported_window: Option<ReportedValue<Tokens>>,
    /// The compaction limit that the client passed to the plugin module.
    /// The inner value is `None` if automatic compaction is disabled.
    #[serde(rename = "line")]
    pub reported_limit: Option<ReportedValue<Option<Tokens>>>,
    /// The time at which the plugin module first offered a usable side request.
    #[serde(rename = "offers_since")]
    pub first_offer_at: Option<Time>,
    /// The time of the last hook call, with a precision of one minute.
    #[serde(rename = "called_at")]
    pub last_hook_call_at: Option<Time>,
    pub ended_at: Option<Time>,
    /// The last compaction-related event that a hook handled.
    #[serde(rename = "answered")]
    pub last_handled_event: Option<HandledHookEvent>,
}

impl ClientProcess {
    /// Returns the state for the process `pid`, which is reset if it belongs to a different process.
    pub fn with_pid(self, pid: Option<u32>) -> Self {
        match (self.pid, pid) {
            (Some(stored_pid), Some(current_pid)) if stored_pid != current_pid => Self { pid, ..Self::default() },
            _ => Self { pid: pid.or(self.pid), ..self },
        }
    }
}

/// The terminal in which a client runs. Stored as its display text, such as `tmux pane %3`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(from = "String", into = "String")]
pub enum Terminal {
    /// A pane id, or a pane in tmux's target syntax.
    TmuxPane(String),
    /// The name of a terminal program or device.
    Named(String),
}

impl Terminal {
    pub fn get_tmux_pane(&self) -> Option<&str> {
        if let Self::TmuxPane(pane) = self { Some(pane) } else { None }
    }
}

impl fmt::Display for Terminal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::TmuxPane(pane) => write!(formatter, "{TMUX_PANE_PREFIX}{pane}"),
            Self::Named(name) => formatter.write_str(name),
        }
    }
}

impl From<String> for Terminal {
    fn from(stored_text: String) -> Self {
        match stored_text.strip_prefix(TMUX_PANE_PREFIX) {
            Some(pane) => Self::TmuxPane(pane.to_owned()),
            None => Self::Named(stored_text),
        }
    }
}

impl From<Terminal> for String {
    fn from(terminal: Terminal) -> Self {
        terminal.to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct HandledHookEvent {
    pub event: String,
    pub cycle: i64,
    #[serde(rename = "at")]
    pub handled_at: Time,
}

/// A client process that is running on this machine, as the client reports it.
#[derive(Clone, Debug, Default)]
pub struct RunningClient {
    pub pid: u32,
    pub activity: Option<Activity>,
    /// The pane, in tmux's target syntax.
    pub tmux_target: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Activity {
    Busy,
    Idle,
    /// The client is blocked on user input, such as a permission prompt.
    Waiting,
}

/// A value that the client reported.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct ReportedValue<T> {
    pub value: T,
    /// The client's name for the model to which `value` applies.
    pub model: String,
    /// The sequence number of the session's next response at the time of the report.
    #[serde(rename = "before_seq", default)]
    pub next_sequence: i64,
    #[serde(rename = "at", default)]
    pub reported_at: Time,
}

/// A value that applies to one model only.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct ModelScoped<T> {
    pub model: String,
    pub value: T,
}

/// Returns the value of `scoped_value` if it applies to `model`.
pub fn get_value_for_model<'a, T>(scoped_value: &'a Option<ModelScoped<T>>, model: &str) -> Option<&'a T> {
    let scoped_value = scoped_value.as_ref()?;
    (scoped_value.model == model).then_some(&scoped_value.value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_round_trips_as_display_text() {
        let cases =
            [(Terminal::TmuxPane("%3".into()), r#""tmux pane %3""#), (Terminal::Named("pts/1".into()), r#""pts/1""#)];

        for (terminal, json) in cases {
            assert_eq!(serde_json::to_string(&terminal).unwrap(), json);
            assert_eq!(serde_json::from_str::<Terminal>(json).unwrap(), terminal);
        }
    }
}
