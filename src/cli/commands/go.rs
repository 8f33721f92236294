//! The `go` command, which switches to the tmux pane of a session.

use anyhow::{Context, Result};

use crate::{
    cli::{context::CommandContext, output},
    config::AppPaths,
    ui,
    util::time::Time,
};

#[derive(clap::Args)]
pub struct Args {
    /// Session id, id prefix or title; defaults to the session that most urgently needs your attention
    session: Option<String>,
}

pub fn run(args: &Args, paths: &AppPaths) -> Result<()> {
    let context = CommandContext::load(paths)?;
    let statuses = match &args.session {
        Some(name) => vec![context.load_status(&context.find_session(name)?)?],
        None => context.load_recent_statuses()?,
    };
    let now = Time::now();
    let status = statuses
        .iter()
        .max_by_key(|status| (status.get_attention_level(now), status.last_activity))
        .context("there are no sessions yet")?;
    output::print_line(status.session.format_display_name())?;
    let location = ui::session_location::locate_session(status);
    match location.switch_to_pane() {
        Ok(()) => Ok(()),
        Err(instructions) => output::print_line(instructions),
    }
}
