//! The `hooks` command, which installs or uninstalls the hooks of one client.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::{
    cli::output,
    clients,
    config::{AppPaths, Config},
    install::hooks::HookManager,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Edit this project's .claude/settings.local.json instead of the user settings
    #[arg(long, global = true, value_name = "DIR", num_args = 0..=1, default_missing_value = ".")]
    project: Option<PathBuf>,
    /// Print the changes without applying them
    #[arg(long, global = true)]
    dry_run: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add the hooks to Claude Code's settings, or to those of the client given with --client
    Install {
        /// Also add the status line, unless you already have one
        #[arg(long)]
        statusline: bool,
    },
    /// Remove the hooks and the status line
    Uninstall,
}

pub fn run(args: &Args, paths: &AppPaths) -> Result<()> {
    let project_directory = match &args.project {
        Some(path) => Some(dunce::canonicalize(path).with_context(|| format!("no directory {}", path.display()))?),
        None => None,
    };
    let hook_manager = HookManager {
        paths,
        client_directory: paths.get_client_directory(paths.client.unwrap_or(clients::get_default())),
        project_directory: project_directory.as_deref(),
        dry_run: args.dry_run,
    };
    let messages = match args.action {
        Action::Install { statusline } => {
            // Validate the config before installing hooks that depend on it.
            Config::load(paths)?;
            hook_manager.install(statusline)?
        }
        Action::Uninstall => hook_manager.uninstall()?,
    };
    messages.iter().try_for_each(output::print_line)
}
