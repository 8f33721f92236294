//! Determines where a session is running or how to resume it, for `go`, `top` and a click on a notification.

use crate::{
    domain::process::Terminal,
    status::SessionStatus,
    util::{
        session_location::{SessionLocation, TmuxPane},
        text::sanitize_line,
    },
};

pub fn locate_session(status: &SessionStatus) -> SessionLocation {
    let Some(running_client) = status.liveness.get_running_client() else {
        return SessionLocation { pane: None, instructions: format_resume_instructions(status) };
    };
    let process = &status.process;
    // A pane ID is unique only within one tmux server, so the ID that a hook recorded is usable only with its socket.
    // The client's session registry has a fully qualified target.
    let recorded_pane_id = process.terminal.as_ref().and_then(Terminal::get_tmux_pane);
    let tmux_target =
        recorded_pane_id.filter(|_| process.tmux_socket.is_some()).or(running_client.tmux_target.as_deref());
    let terminal = tmux_target.map(|target| Terminal::TmuxPane(target.to_owned())).or(process.terminal.clone());
    let terminal_clause =
        terminal.map(|terminal| format!(" in {}", sanitize_line(&terminal.to_string()))).unwrap_or_default();
    SessionLocation {
        pane: tmux_target.map(|target| TmuxPane { socket: process.tmux_socket.clone(), target: target.to_owned() }),
        instructions: format!("It runs{terminal_clause}, as process {}.", running_client.pid),
    }
}

fn format_resume_instructions(status: &SessionStatus) -> String {
    let session = &status.session;
    let quoted_directory =
        session.metadata.working_directory.as_deref().and_then(|directory| shlex::try_quote(directory).ok());
    let cd_prefix = quoted_directory.map(|directory| format!("cd {directory} && ")).unwrap_or_default();
    let quoted_id = shlex::try_quote(&session.id).unwrap_or_default();
    let resume_command =
        sanitize_line(&format!("{cd_prefix}{} {quoted_id}", status.client_directory.client.resume_command));
    let open_state = if status.liveness.is_open() == Some(false) { "It is closed." } else { "It may be closed." };
    format!("{open_state} To resume it: {resume_command}")
}
