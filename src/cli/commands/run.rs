//! The `run` command, which runs the daemon in the foreground.

use std::{io, path::PathBuf, sync::Mutex};

use anyhow::{Context, Result};

use crate::{
    config::AppPaths,
    daemon::start,
    util::{files, log_file::LogFile},
};

#[derive(clap::Args)]
pub struct Args {
    /// Log to this file instead of stderr; at 1 MiB it is rotated to FILE.1
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,
    /// Mark this daemon as started by the service manager
    #[arg(long, hide = true)]
    as_service: bool,
}

pub fn run(args: &Args, paths: &AppPaths) -> Result<()> {
    let logger_builder = tracing_subscriber::fmt().with_target(false).log_internal_errors(false);
    let Some(log_path) = &args.log_file else {
        logger_builder.with_writer(io::stderr).init();
        return start::run_daemon(paths, args.as_service);
    };
    files::create_private_directory(&paths.data_dir)?;
    let log_file = LogFile(log_path.clone());
    log_file.open().with_context(|| format!("cannot write {}", log_path.display()))?;
    logger_builder.with_writer(Mutex::new(log_file)).init();
    let result = start::run_daemon(paths, args.as_service);
    // The caller prints the error only to stderr.
    if let Err(error) = &result {
        tracing::error!("{error:#}");
    }
    result
}
