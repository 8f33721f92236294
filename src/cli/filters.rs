//! The filter flags that several commands share.

use std::{io, path::Path};

use anyhow::Result;

use super::context::CommandContext;
use crate::{
    config,
    reports::history::{History, HistoryFilter},
    util::time::Time,
};

#[derive(clap::Args)]
pub struct SessionFilterArgs {
    /// Include only this project: a directory name or a path
    #[arg(long, value_parser = parse_project)]
    project: Option<String>,
    /// Include only sessions in this mode
    #[arg(long, value_enum, ignore_case = true)]
    mode: Option<ModeArg>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ModeArg {
    Batch,
    Interactive,
}

#[derive(clap::Args)]
pub struct HistoryFilterArgs {
    /// Start of the time range: 7d, 12h, 2026-12-01 or an RFC 3339 time
    #[arg(long, value_name = "WHEN", value_parser = Time::parse_argument)]
    since: Option<Time>,
    /// End of the time range; a date means the end of that day
    #[arg(long, value_name = "WHEN", value_parser = Time::parse_end_argument)]
    until: Option<Time>,
    /// Include only this model: an id, or a family such as opus
    #[arg(long)]
    model: Option<String>,
    #[command(flatten)]
    session_filter: SessionFilterArgs,
}

impl SessionFilterArgs {
    pub fn to_filter(&self) -> HistoryFilter {
        let is_batch = self.mode.map(|mode| mode == ModeArg::Batch);
        HistoryFilter { project: self.project.clone(), is_batch, ..HistoryFilter::default() }
    }
}

impl HistoryFilterArgs {
    pub fn load_history(&self, context: &CommandContext) -> Result<History> {
        let filter = HistoryFilter {
            since: self.since,
            until: self.until,
            model: self.model.clone(),
            ..self.session_filter.to_filter()
        };
        History::load(&context.database, &context.config, &filter, Time::now())
    }
}

/// Parses a `--project` value. A path that starts with `.` or `..` is resolved against the current directory.
pub fn parse_project(argument: &str) -> io::Result<String> {
    if argument.trim().is_empty() {
        return Err(io::Error::other("the project's name is empty"));
    }
    let mut path = config::expand_home(Path::new(argument));
    if path.starts_with(".") || path.starts_with("..") {
        path = dunce::canonicalize(path)?;
    }
    Ok(path.display().to_string())
}
