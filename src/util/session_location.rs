//! Locates a session's terminal, and switches to its tmux pane.

use std::process::{Command, Stdio};

#[derive(Clone, Debug, Default)]
pub struct SessionLocation {
    pub pane: Option<TmuxPane>,
    /// Instructions to show if no pane can be selected: the terminal's name, or the command that resumes the session.
    pub instructions: String,
}

#[derive(Clone, Debug)]
pub struct TmuxPane {
    /// `None` for tmux's default server.
    pub socket: Option<String>,
    /// The pane, in tmux's target syntax.
    pub target: String,
}

impl SessionLocation {
    /// Selects the pane and switches the tmux client to it. On failure, returns instructions for the user.
    pub fn switch_to_pane(&self) -> Result<(), String> {
        let Some(pane) = &self.pane else {
            return Err(self.instructions.clone());
        };
        let is_selected = pane.run_command("select-window") && pane.run_command("select-pane");
        if !is_selected {
            return Err(self.instructions.clone());
        }
        if pane.run_command("switch-client") {
            return Ok(());
        }
        let attach_command = shlex::try_join(pane.build_command("attach")).unwrap_or_default();
        Err(format!("Its pane is selected. To see it: {attach_command}"))
    }
}

impl TmuxPane {
    fn build_command<'a>(&'a self, subcommand: &'a str) -> Vec<&'a str> {
        let socket_arguments = self.socket.iter().flat_map(|socket| ["-S", socket]);
        ["tmux"].into_iter().chain(socket_arguments).chain([subcommand, "-t", &self.target]).collect()
    }

    /// Runs a tmux `subcommand` on this pane, and returns whether it succeeded.
    fn run_command(&self, subcommand: &str) -> bool {
        let command = self.build_command(subcommand);
        let result = Command::new(command[0]).args(&command[1..]).stdin(Stdio::null()).output();
        result.is_ok_and(|output| output.status.success())
    }
}
