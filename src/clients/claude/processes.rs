//! Reads Claude Code's list of open sessions from `<client directory>/sessions/<pid>.json`.

use std::{fs, path::Path};

use serde::Deserialize;

use crate::{
    clients::client_directory::OpenSessions,
    domain::process::{Activity, RunningClient},
    util::{
        deserialize::deserialize_or_default,
        files,
        process::{self, ProcessStartTime},
        time::Time,
    },
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ProcessFile {
    pid: u32,
    session_id: String,
    #[serde(default)]
    proc_start: serde_json::Value,
    started_at: Option<i64>,
    #[serde(default, deserialize_with = "deserialize_or_default")]
    status: Option<Activity>,
    #[serde(default, deserialize_with = "deserialize_or_default")]
    tmux: Option<String>,
}

pub fn read_open_sessions(client_directory: &Path) -> Option<OpenSessions> {
    let paths = fs::read_dir(client_directory.join("sessions")).ok()?.flatten().map(|entry| entry.path());
    // The directory also contains `.key` files, which hold secrets and must not be read.
    let json_paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "json"));
    let mut open_sessions = OpenSessions::new();
    for file in json_paths.filter_map(|path| files::read_json::<ProcessFile>(&path)) {
        let is_running = file.is_running();
        // Several files can name the same session. A running process takes precedence over a terminated one.
        let session_process = open_sessions.entry(file.session_id).or_default();
        if is_running {
            *session_process = Some(RunningClient { pid: file.pid, activity: file.status, tmux_target: file.tmux });
        }
    }
    Some(open_sessions)
}

impl ProcessFile {
    /// Checks the process itself, because a killed client does not delete its file.
    fn is_running(&self) -> bool {
        let start_time = ProcessStartTime { ticks: self.proc_start.as_str(), upper_bound: self.started_at.map(Time) };
        process::is_running(self.pid, &start_time)
    }
}
