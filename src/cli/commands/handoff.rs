//! The `handoff` command, which prints or lists handoffs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{
    cli::{context::CommandContext, output},
    condense::History,
    config::AppPaths,
    domain::{handoff::HandoffRequestKind, session::Session},
    hook::messages,
    status::SessionStatus,
    storage::{legacy_evidence::EVIDENCE_MARKDOWN_EXTENSION, store::Store},
    ui::handoffs as handoffs_ui,
    util::{files, text, time::Time},
};

#[derive(clap::Args)]
pub struct Args {
    /// Session id, id prefix or title; defaults to the calling session
    session: Option<String>,
    /// Print the path of the current cycle's handoff file, even if it does not exist yet
    #[arg(long, group = "format")]
    path: bool,
    /// Print a prompt that requests a handoff, to paste into the conversation
    #[arg(long, group = "format")]
    prompt: bool,
    /// List the handoffs of the session, or of all sessions if none is given
    #[arg(long, conflicts_with_all = ["path", "prompt"])]
    list: bool,
    /// Print JSON
    #[arg(long, group = "format")]
    json: bool,
}

pub fn run(args: &Args, paths: &AppPaths) -> Result<()> {
    let context = CommandContext::load_with_fallback(paths)?;
    if args.list {
        return list_handoffs(args, &context);
    }
    let session_name = args.session.clone().or_else(|| context.detect_calling_session()).context(
        "cannot tell which session this is, as it was not run inside one; name it, as in `context-watch handoff 3f9c2ab1`",
    )?;
    let status = context.load_status(&context.find_session(&session_name)?)?;
    let store = context.create_store();
    if let Ok(transcript) = status.load_transcript() {
        store.resolve_parent_link(&status.session, &transcript);
    }
    if args.path {
        store.prepare_handoff_directory(&status.session)?;
        output::print_line(status.handoff_path.display())
    } else if args.prompt {
        store.prepare_handoff_directory(&status.session)?;
        output::print_line(messages::format_handoff_request(HandoffRequestKind::OnDemand, &status, &store, Time::now()))
    } else {
        print_newest_handoff(args, &context, &store, &status)
    }
}

/// Prints the newest handoff of the session in `status`, followed by its condensed transcript.
fn print_newest_handoff(args: &Args, context: &CommandContext, store: &Store, status: &SessionStatus) -> Result<()> {
    let session = &status.session;
    let handoff = store.load_newest_handoff(session);
    if let Some(handoff) = &handoff
        && !args.json
    {
        anstream::eprintln!("{}", handoffs_ui::describe_handoff(handoff, status, Time::now()));
    }
    let legacy_path = find_legacy_condensed_transcript(store, session);
    let history = match status.load_transcript() {
        Ok(transcript) => store.read_history(transcript, session, session.cycle())?,
        Err(_) => History::default(),
    };
    let redactor = history.get_redactor();
    let condensed_transcript = render_condensed_transcript(context, session, &history, legacy_path.as_deref())?;
    if args.json {
        let handoff_json = handoff.map(|handoff| {
            json!({
                "session": handoff.session_id,
                "cycle": handoff.version.cycle,
                "path": handoff.path.display().to_string(),
                "written_at": handoff.version.written_at,
                "text": redactor.redact(&handoff.text),
            })
        });
        return output::print_json(&json!({
            "session": session.id,
            "path": status.handoff_path.display().to_string(),
            "newest": handoff_json,
            // `extract` is the path of a legacy condensed transcript, and `evidence` is the condensed transcript text.
            "extract": legacy_path.map(|path| path.display().to_string()),
            "evidence": Some(condensed_transcript.trim()).filter(|text| !text.is_empty()),
        }));
    }
    let output_text = match handoff {
        Some(handoff) => format!("{}\n{condensed_transcript}", redactor.redact(handoff.text.trim_end())),
        None if condensed_transcript.is_empty() => String::new(),
        None => format!("No handoff was written.\n{condensed_transcript}"),
    };
    let short_id = session.get_short_id();
    ensure!(!output_text.is_empty(), "session {short_id} has no handoff yet; `--prompt` prints the request for one");
    output::print_line(text::strip_control_characters(output_text.trim_end()))
}

/// Returns the path of the condensed transcript file that an earlier release stored for `session`.
fn find_legacy_condensed_transcript(store: &Store, session: &Session) -> Option<PathBuf> {
    let cycle_files = store.get_session_directory(&session.id).list_cycle_files();
    cycle_files.into_iter().find(|file| file.extension == EVIDENCE_MARKDOWN_EXTENSION).map(|file| file.path)
}

/// Renders `history` within the configured budget.
///
/// If `history` is empty, returns the redacted content of `legacy_path` instead.
fn render_condensed_transcript(
    context: &CommandContext,
    session: &Session,
    history: &History,
    legacy_path: Option<&Path>,
) -> Result<String> {
    if let Some(legacy_path) = legacy_path
        && history.is_empty()
    {
        let extract = files::read_text(legacy_path)?.unwrap_or_default();
        return Ok(format!("\n{}", history.get_redactor().redact(&extract)));
    }
    let tokens_before_compaction = session.last_compaction.as_ref().and_then(|compaction| compaction.tokens_before);
    let context_tokens = session.get_plausible_context_tokens().max(tokens_before_compaction).unwrap_or(0);
    Ok(history.render(context.config.handoff.compute_restore_budget_bytes(context_tokens)))
}

fn list_handoffs(args: &Args, context: &CommandContext) -> Result<()> {
    let store = context.create_store();
    let session_ids = match &args.session {
        Some(name) => vec![context.find_session(name)?.session.id],
        None => store.list_session_ids(),
    };
    let mut rows = Vec::new();
    for session_id in session_ids {
        let session = match context.database.find_session(&session_id)? {
            Some(stored_session) => stored_session.session,
            None => Session::new(&session_id),
        };
        for handoff in store.list_handoff_files(&session_id) {
            rows.push(handoffs_ui::HandoffRow::new(
                &session,
                handoff.version.cycle,
                &handoff.path,
                handoff.version.written_at,
            ));
        }
    }
    rows.sort_by_key(|row| row.written_at);
    if args.json {
        output::print_json(&json!({"handoffs": rows}))
    } else {
        output::print_text(handoffs_ui::render_table(&rows))
    }
}
