//! Parses the command line, runs the selected command, and sets the exit status.

mod commands;
mod context;
mod filters;
mod help;
mod output;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Arg, ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand, builder::TypedValueParser};

use self::commands::{
    check, config, doctor, forget, go, handoff, hook, hooks, lists, metrics, recall, report, run, service, setup, show,
    simulate, status, top, uninstall,
};
use crate::{
    clients::{self, Client},
    config::{AppPaths, PathOverrides},
};

const HELP_FOOTER: &str =
    "`context-watch config` prints the path of the config file, and `config init` creates a commented one.
Exit status: 0 on success, 1 on an error or a failed check, 2 on a usage error.";
const GLOBAL_OPTIONS_HEADING: &str = "Global options";

/// Alerts you before Claude Code or Codex compacts a conversation, and restores the context afterwards.
///
/// A compaction replaces the conversation with a summary, and details get lost. context-watch has the agent write a
/// handoff first, and afterwards gives it that handoff and a condensed transcript.
///
/// Run `context-watch setup` to get started. With no command, shows the status of recent sessions.
#[derive(Parser)]
#[command(version, max_term_width = 100, after_long_help = HELP_FOOTER)]
#[command(args = clients::get_all().iter().map(|client| build_directory_flag(client)))]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    status_args: status::Args,
    /// Path of the config file
    #[arg(long, global = true, help_heading = GLOBAL_OPTIONS_HEADING)]
    #[arg(env = "CONTEXT_WATCH_CONFIG", value_name = "FILE", value_parser = build_path_parser())]
    config: Option<PathBuf>,
    /// Directory for the database and other stored data
    #[arg(long, global = true, help_heading = GLOBAL_OPTIONS_HEADING)]
    #[arg(env = "CONTEXT_WATCH_DATA_DIR", value_name = "DIR", value_parser = build_path_parser())]
    data_dir: Option<PathBuf>,
    /// Restrict the command to this client
    #[arg(long, global = true, help_heading = GLOBAL_OPTIONS_HEADING)]
    #[arg(ignore_case = true, value_parser = clients::get_all().iter().map(|client| client.name).collect::<Vec<_>>())]
    client: Option<String>,
}

impl Cli {
    fn is_called_by_client(&self) -> bool {
        matches!(self.command, Some(Command::Hook(_) | Command::Statusline))
    }
}

/// Returns the global flag that overrides the directory of `client`.
fn build_directory_flag(client: &Client) -> Arg {
    Arg::new(client.directory_flag)
        .long(client.directory_flag)
        .env(client.directory_env_var)
        .global(true)
        .value_name("DIR")
        .value_parser(build_path_parser())
        .help(format!("{}'s directory, if it is not ~/{}", client.product_name, client.default_directory))
        .help_heading(GLOBAL_OPTIONS_HEADING)
}

/// Returns a parser that accepts an empty path, so that an empty environment variable is not an error.
fn build_path_parser() -> impl TypedValueParser<Value = PathBuf> {
    clap::builder::OsStringValueParser::new().map(PathBuf::from)
}

#[derive(Subcommand)]
enum Command {
    /// Install and check the service and the hooks; run it again after an upgrade
    Setup(setup::Args),
    /// Remove everything that `setup` installed
    Uninstall(uninstall::Args),
    /// Delete the stored data of a session, of a project, or from before a date
    Forget(forget::Args),
    /// Run the daemon in the foreground, to watch sessions and send alerts
    Run(run::Args),
    /// Show each session's context size and compaction limit
    Status {
        /// Session id, id prefix or title
        #[arg(conflicts_with = "all")]
        session: Option<String>,
        #[command(flatten)]
        args: status::Args,
    },
    /// Monitor recent sessions live, with a chart of the context size
    Top,
    /// Switch to a session's tmux pane, or print how to reach the session
    Go(go::Args),
    /// Chart one session's context size, with its cycles and its largest increases
    Show(show::Args),
    /// List compactions, oldest first
    Compactions(lists::Args),
    /// List alerts, oldest first
    Alerts(lists::Args),
    /// Report what compactions have cost, with recommendations
    Report(report::Args),
    /// Estimate what a different compaction limit would save
    Simulate(simulate::Args),
    /// Fail if a batch run compacted, exceeded the context window or ended in an error
    Check(check::Args),
    /// Install or remove only the hooks
    Hooks(hooks::Args),
    /// Print a session's newest handoff and condensed transcript
    Handoff(handoff::Args),
    /// Search messages, commands and their output, including those before a compaction
    Recall(recall::Args),
    /// Handle a hook event, given the client's JSON on stdin
    Hook(hook::Args),
    /// Print Claude Code's status line, given its JSON on stdin
    Statusline,
    /// Show the effective settings, or create a config file
    Config(config::Args),
    /// Install, remove or inspect only the service
    Service(service::Args),
    /// Diagnose the installation, and suggest a fix for each failed check
    Doctor(doctor::Args),
    /// Print Prometheus metrics
    Metrics,
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
    /// Print the man page, or write every command's man page to a directory
    Man {
        /// Directory to write the man pages to
        #[arg(value_name = "FOLDER")]
        output_directory: Option<PathBuf>,
    },
}

pub fn main() -> ExitCode {
    // A command that the client calls always exits with 0. Status 2 would block the user's prompt, and the client
    // would display any other status as an error.
    let (cli, matches) = match parse_arguments() {
        Ok(parsed_arguments) => parsed_arguments,
        Err(error) if error.use_stderr() && is_hook_or_statusline_invocation() => {
            _ = error.print();
            return ExitCode::SUCCESS;
        }
        Err(error) => error.exit(),
    };
    let error_exit_code = if cli.is_called_by_client() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    let result = resolve_paths(&cli, &matches).and_then(|paths| run_command(cli, &paths));
    result.unwrap_or_else(|error| {
        anstream::eprintln!("error: {error:#}");
        error_exit_code
    })
}

/// Parses the command line. Only the `ArgMatches` contain the client directory flags, which are defined at run time.
fn parse_arguments() -> Result<(Cli, ArgMatches), clap::Error> {
    let matches = help::build_command().try_get_matches()?;
    Ok((Cli::from_arg_matches(&matches)?, matches))
}

/// Returns whether the subcommand is `hook` or `statusline`, even if the other arguments are invalid.
fn is_hook_or_statusline_invocation() -> bool {
    let lenient_matches = Cli::command().ignore_errors(true).try_get_matches();
    lenient_matches.is_ok_and(|matches| matches!(matches.subcommand_name(), Some("hook" | "statusline")))
}

fn resolve_paths(cli: &Cli, matches: &ArgMatches) -> Result<AppPaths> {
    let client_directories = clients::get_all().iter().filter_map(|&client| {
        let directory = matches.get_one::<PathBuf>(client.directory_flag)?;
        Some((client, directory.as_path()))
    });
    AppPaths::new(PathOverrides {
        config_file: cli.config.as_deref(),
        data_dir: cli.data_dir.as_deref(),
        client_directories: client_directories.collect(),
        client: cli.client.as_deref().and_then(clients::find_by_name),
    })
}

fn run_command(cli: Cli, paths: &AppPaths) -> Result<ExitCode> {
    // `run` configures its own logging, and `top` draws on the whole terminal.
    if !matches!(cli.command, Some(Command::Run(_) | Command::Top)) && !cli.is_called_by_client() {
        output::init_warning_logger();
    }
    let has_explicit_config = cli.config.is_some_and(|path| !path.as_os_str().is_empty());
    if has_explicit_config && !paths.config_file.exists() && !matches!(cli.command, Some(Command::Config(_))) {
        tracing::warn!("there is no {}, so the defaults apply", paths.config_file.display());
    }
    let mut succeeded = true;
    match cli.command.unwrap_or(Command::Status { session: None, args: cli.status_args }) {
        Command::Setup(args) => succeeded = setup::run(&args, paths)?,
        Command::Uninstall(args) => succeeded = uninstall::run(&args, paths)?,
        Command::Forget(args) => forget::run(&args, paths)?,
        Command::Run(args) => run::run(&args, paths)?,
        Command::Status { session, args } => status::run(session.as_deref(), &args, paths)?,
        Command::Compactions(args) => lists::list_compactions(&args, paths)?,
        Command::Alerts(args) => lists::list_alerts(&args, paths)?,
        Command::Config(args) => config::run(&args, paths)?,
        Command::Service(args) => succeeded = service::run(&args, paths)?,
        Command::Doctor(args) => succeeded = doctor::run(&args, paths)?,
        Command::Hooks(args) => hooks::run(&args, paths)?,
        Command::Handoff(args) => handoff::run(&args, paths)?,
        Command::Recall(args) => recall::run(&args, paths)?,
        Command::Hook(args) => hook::run_hook(&args, paths),
        Command::Statusline => hook::run_statusline(paths),
        Command::Report(args) => report::run(&args, paths)?,
        Command::Simulate(args) => simulate::run(&args, paths)?,
        Command::Check(args) => succeeded = check::run(&args, paths)?,
        Command::Top => top::run(paths)?,
        Command::Go(args) => go::run(&args, paths)?,
        Command::Show(args) => show::run(&args, paths)?,
        Command::Metrics => metrics::run(paths)?,
        Command::Completions { shell } => help::print_completions(shell)?,
        Command::Man { output_directory } => help::generate_man_pages(output_directory.as_deref())?,
    }
    Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
