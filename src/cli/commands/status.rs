//! The `status` command, which prints the status of sessions and of the daemon.

use std::cell::RefCell;

use anyhow::Result;
use serde::{
    Serialize, Serializer,
    ser::{Error, SerializeSeq},
};
use serde_json::{Value, json};
use tracing::warn;

use crate::{
    cli::{context::CommandContext, output},
    config::AppPaths,
    daemon::lock,
    db,
    status::{SessionStatus, StatusLoader, partition_finished_batch_runs},
    ui::status::{self, SessionRow},
    util::{text::sanitize_line, time::Time},
};

#[derive(clap::Args)]
pub struct Args {
    /// Show every session in the database, not only the recent ones
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The output of `status --json`.
#[derive(Serialize)]
struct StatusJson<'a> {
    sessions: LazyStatusList<'a>,
    daemon: Value,
    #[serde(rename = "searched")]
    searched_directories: Vec<String>,
}

/// Loads one session status at a time while it is serialized, so that a long history is never in memory at once.
struct LazyStatusList<'a> {
    session_ids: Vec<String>,
    status_loader: RefCell<StatusLoader<'a>>,
}

impl LazyStatusList<'_> {
    fn iter(&self) -> impl Iterator<Item = db::Result<SessionStatus>> {
        self.session_ids.iter().map(|session_id| self.load_status(session_id)).filter_map(Result::transpose)
    }

    /// Loads the status of `session_id`, and logs any error in the client's settings files.
    fn load_status(&self, session_id: &str) -> db::Result<Option<SessionStatus>> {
        let mut status_loader = self.status_loader.borrow_mut();
        let result = status_loader.refresh_status(session_id);
        for error in status_loader.environment_cache.errors.drain(..) {
            warn!("{}", sanitize_line(&format!("{error:#}")));
        }
        result
    }
}

impl Serialize for LazyStatusList<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let now = self.status_loader.borrow().now;
        let mut sequence = serializer.serialize_seq(None)?;
        for result in self.iter() {
            let status = result.map_err(S::Error::custom)?;
            sequence.serialize_element(&SessionRow::new(&status, now))?;
        }
        sequence.end()
    }
}

pub fn run(session_name: Option<&str>, args: &Args, paths: &AppPaths) -> Result<()> {
    let context = CommandContext::load(paths)?;
    let now = Time::now();
    let mut status_loader = context.create_status_loader();
    let session_ids = match session_name {
        Some(name) => vec![context.load_status(&context.find_session(name)?)?.session.id],
        None => list_session_ids(&context, &mut status_loader, args.all)?,
    };
    let daemon = lock::find_running_daemon(&paths.data_dir);
    let searched_directories = context.list_searched_directories();
    let status_list = LazyStatusList { session_ids, status_loader: RefCell::new(status_loader) };
    if args.json {
        let daemon = json!({"running": daemon.is_some(), "pid": daemon.and_then(|daemon| daemon.pid)});
        return output::print_json(&StatusJson { sessions: status_list, daemon, searched_directories });
    }
    let statuses = status_list.iter().collect::<Result<Vec<_>, _>>()?;
    let sessions_text = match &statuses[..] {
        [] => {
            let directory_list = searched_directories.join(" and ");
            format!("No sessions yet. Looked in {directory_list}.\n{}\n", status::format_client_directory_hint())
        }
        [session_status] if session_name.is_some() => status::render_details(session_status, now),
        _ if args.all => status::render_table(&statuses, &[], now),
        _ => {
            let (finished_batch_runs, row_statuses) = partition_finished_batch_runs(statuses, now);
            status::render_table(&row_statuses, &finished_batch_runs, now)
        }
    };
    let daemon_text = match daemon {
        Some(_) => "The daemon is running.",
        None => "The daemon is not running. For alerts, run `context-watch setup`.",
    };
    output::print_line(format_args!("{sessions_text}\n{daemon_text}"))
}

/// Returns the ids of the recent sessions, or of all sessions if `include_all` is set.
fn list_session_ids(
    context: &CommandContext,
    status_loader: &mut StatusLoader,
    include_all: bool,
) -> Result<Vec<String>> {
    let recent_sessions =
        status_loader.list_recent_sessions()?.into_iter().map(|stored_session| stored_session.session);
    if !include_all {
        return Ok(recent_sessions.map(|session| session.id).collect());
    }
    // `list_session_ids` omits sessions without a response or compaction, but these are shown while they are open.
    let empty_session_ids =
        recent_sessions.filter(|session| !session.has_response_or_compaction()).map(|session| session.id);
    Ok(empty_session_ids.chain(context.database.list_session_ids()?).collect())
}
