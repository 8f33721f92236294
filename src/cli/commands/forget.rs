//! The `forget` command, which deletes stored session data after a confirmation.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
};

use anyhow::{Result, ensure};

use crate::{
    cli::{context::CommandContext, filters, output},
    config::AppPaths,
    db::sessions::StoredSession,
    deletion::{
        self,
        plan::{DeletionPlan, DeletionScope, SessionDeletion},
    },
    domain::session::Session,
    util::{
        text::{format_count, sanitize_line},
        time::Time,
    },
};

/// A shorter id prefix could match the directory of an unrelated session.
const MIN_ID_PREFIX_LENGTH: usize = 8;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("selection").required(true).args(["sessions", "project", "before"])))]
pub struct Args {
    /// Session ids, id prefixes or titles
    sessions: Vec<String>,
    /// Delete every session of this project: a directory name or a path
    #[arg(long, value_parser = filters::parse_project)]
    project: Option<String>,
    /// Delete all data older than this: 90d, 2026-12-01 or an RFC 3339 time
    #[arg(long, value_name = "WHEN", value_parser = Time::parse_argument)]
    before: Option<Time>,
    /// Do not ask for confirmation
    #[arg(long)]
    yes: bool,
}

pub fn run(args: &Args, paths: &AppPaths) -> Result<()> {
    let context = CommandContext::load(paths)?;
    let store = context.create_store();
    // The sessions of an interrupted run may no longer be found, but their rows are still in the database file.
    let was_interrupted = store.get_tombstones().is_deletion_unfinished();
    if was_interrupted {
        deletion::erase_deleted_rows(&context.database)?;
    }
    // The deletion plan covers only the current file layout.
    store.migrate()?;
    let plan = match args.before {
        Some(cutoff) => DeletionPlan::for_data_before(&context.database, &store, cutoff, Time::now())?,
        None => {
            let sessions = select_sessions(args, &context, was_interrupted)?;
            DeletionPlan::for_sessions(&context.database, &store, sessions, Time::now())?
        }
    };
    if plan.deletions.is_empty() {
        ensure!(args.project.is_none() || was_interrupted, "no session is in that project");
        return output::print_line("No stored data matches.");
    }
    if !args.yes {
        confirm_plan(&plan)?;
    }
    deletion::execute_plan(&plan, &context.database, &context.config)?;
    output::print_line(format_args!(
        "Deleted {}. The client's own transcripts are as they were.",
        summarize_plan(&plan)
    ))
}

fn select_sessions(args: &Args, context: &CommandContext, was_interrupted: bool) -> Result<Vec<StoredSession>> {
    if let Some(project) = &args.project {
        let mut sessions = context.database.list_all_sessions_since(Time(i64::MIN))?;
        sessions.retain(|stored_session| stored_session.session.is_in_project(project));
        return Ok(sessions);
    }
    let store = context.create_store();
    // A session's files can outlive the database.
    let directory_names = store.list_session_ids();
    let mut sessions = Vec::new();
    for name in &args.sessions {
        let is_match = |id: &&String| name.len() >= MIN_ID_PREFIX_LENGTH && id.starts_with(name.as_str());
        let matching_ids: Vec<&String> = directory_names.iter().filter(is_match).collect();
        match (context.find_session(name), &matching_ids[..]) {
            (Ok(stored_session), _) => sessions.push(stored_session),
            (_, [id]) if !context.database.has_session(id)? => {
                sessions.push(StoredSession::from_unread_session(Session::new(id)))
            }
            // The session has already been deleted.
            (Err(_), _) if was_interrupted || store.get_tombstones().load_for_session(name).is_some() => {}
            (Err(error), _) => return Err(error),
        }
    }
    Ok(sessions)
}

fn describe_deletion_scope(deletion: &SessionDeletion) -> &'static str {
    match deletion.scope {
        DeletionScope::EntireSession => "all stored data of",
        DeletionScope::UpToCutoff(_) => "the older part of",
        DeletionScope::InheritedCopies { .. } => "the inherited copies in",
    }
}

/// Returns a phrase such as "all stored data of 2 sessions, and the older part of 1 session".
fn summarize_plan(plan: &DeletionPlan) -> String {
    let mut counts_by_scope = BTreeMap::<&str, usize>::new();
    for deletion in &plan.deletions {
        *counts_by_scope.entry(describe_deletion_scope(deletion)).or_default() += 1;
    }
    let phrases = counts_by_scope
        .into_iter()
        .map(|(scope, session_count)| format!("{scope} {}", format_count(session_count, "session")));
    phrases.collect::<Vec<_>>().join(", and ")
}

/// Lists every session in `plan`, and returns an error unless the user confirms the deletion.
fn confirm_plan(plan: &DeletionPlan) -> Result<()> {
    for deletion in &plan.deletions {
        let session = &deletion.stored.session;
        let project = sanitize_line(session.metadata.working_directory.as_deref().unwrap_or_default());
        anstream::eprintln!("  {} {}  {project}", describe_deletion_scope(deletion), session.format_display_name());
    }
    anstream::eprint!("This deletes {}, handoffs included. Continue? [y/N] ", summarize_plan(plan));
    let mut user_input = String::new();
    if io::stdin().is_terminal() {
        io::stdin().read_line(&mut user_input)?;
    } else {
        anstream::eprintln!();
    }
    let is_confirmed = matches!(user_input.trim().to_lowercase().as_str(), "y" | "yes");
    ensure!(is_confirmed, "nothing was deleted; pass --yes to delete without being asked");
    Ok(())
}
