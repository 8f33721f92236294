//! The `check` command, which fails if a batch run compacted or ended in an error.

use std::{
    io::{self, BufRead, IsTerminal, Read, Write},
    path::Path,
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{
    cli::{context::CommandContext, filters::SessionFilterArgs},
    clients::{self, ClientDirectory, transcripts::Transcript},
    config::AppPaths,
    db::Database,
    ingest::catch_up,
    reports::batch_check::{self, CheckFailure, CheckOptions, FailureKind, SessionCheckResult},
    util::{
        files,
        text::sanitize_line,
        time::Time,
        tokens::{TokenCount, format_integer},
    },
};

const STDIN_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_INPUT_BYTES: usize = 1 << 30;
const READ_BUFFER_BYTES: usize = 64 << 10;
const STDIN_ARGUMENT: &str = "-";

#[derive(clap::Args)]
pub struct Args {
    /// Session ids or transcript paths; with none, or with -, read the client's JSON output from stdin
    #[arg(conflicts_with_all = ["project", "mode"])]
    targets: Vec<String>,
    /// Check all activity since this time, in every session: 2h, 2026-12-01 or an RFC 3339 time
    #[arg(long, value_name = "WHEN", value_parser = Time::parse_argument)]
    since: Option<Time>,
    #[command(flatten)]
    session_filter: SessionFilterArgs,
    /// Also fail if the context size exceeded this number of tokens
    #[arg(long, value_name = "SIZE")]
    max_context: Option<TokenCount>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Returns whether every session passed the check.
pub fn run(args: &Args, paths: &AppPaths) -> Result<bool> {
    let has_stdin_argument = args.targets.iter().any(|target| target == STDIN_ARGUMENT);
    let requires_stdin = has_stdin_argument || (args.targets.is_empty() && args.since.is_none());
    let should_read_stdin = requires_stdin || (args.targets.is_empty() && wait_for_stdin_input());
    let client_output = if should_read_stdin { tee_stdin()? } else { String::new() };
    let reported_sessions: Vec<_> =
        clients::get_all().iter().flat_map(|client| client.parser.parse_batch_results(&client_output)).collect();
    let is_piped = requires_stdin || !client_output.is_empty();
    let batch_commands = clients::join_alternatives(|client| format!("`{}`", client.batch_command));
    ensure!(!is_piped || !reported_sessions.is_empty(), "stdin contains no session id; pipe in {batch_commands}");

    let context = CommandContext::load(paths)?;
    let options = CheckOptions { since: args.since, max_context_tokens: args.max_context.map(|size| size.0) };
    let mut results = Vec::new();
    for (session_id, client_error) in reported_sessions {
        results.push(check_reported_session(&context.database, session_id, client_error, options)?);
    }
    for target in args.targets.iter().filter(|&target| target != STDIN_ARGUMENT) {
        let is_transcript_path = target.trim_end_matches(".zst").ends_with(".jsonl");
        let result = if is_transcript_path {
            check_transcript_file(paths, Path::new(target), options)
                .with_context(|| format!("cannot check {target}"))?
        } else {
            batch_check::check_session(&context.database, &context.find_session(target)?.session, options)?
        };
        results.push(result);
    }
    if let Some(since) = args.since
        && args.targets.is_empty()
        && !is_piped
    {
        let filter = args.session_filter.to_filter();
        for stored_session in context.database.list_all_sessions_since(since)? {
            let session = &stored_session.session;
            if filter.matches_session(session)
                && (session.has_response_or_compaction() || session.unresolved_error.is_some())
            {
                results.push(batch_check::check_session(&context.database, session, options)?);
            }
        }
    }
    ensure!(!results.is_empty(), "found no session to check");

    let passed = results.iter().all(|result| result.failures.is_empty());
    let text = if args.json {
        format!("{:#}\n", json!({"ok": passed, "sessions": results}))
    } else {
        results.iter().map(format_result).collect()
    };
    // In a pipeline, stdout carries the client's output. A write error must not change the exit status.
    _ = if is_piped { io::stderr().write_all(text.as_bytes()) } else { io::stdout().write_all(text.as_bytes()) };
    Ok(passed)
}

/// Returns whether piped input arrives within `STDIN_TIMEOUT`. A CI runner may keep stdin open without writing to it.
fn wait_for_stdin_input() -> bool {
    if io::stdin().is_terminal() {
        return false;
    }
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let has_input = io::stdin().lock().fill_buf().is_ok_and(|bytes| !bytes.is_empty());
        _ = sender.send(has_input);
    });
    receiver.recv_timeout(STDIN_TIMEOUT).unwrap_or_else(|_| {
        tracing::warn!("no input arrived on stdin, so it is not read; pass `-` as a target to wait for it");
        false
    })
}

/// Copies stdin to stdout as it arrives, and returns the whole input.
fn tee_stdin() -> Result<String> {
    ensure!(!io::stdin().is_terminal(), "name a session or a transcript, give --since, or pipe in the client's JSON");
    let mut input = Vec::new();
    let mut buffer = vec![0; READ_BUFFER_BYTES];
    loop {
        let byte_count = io::stdin().read(&mut buffer)?;
        if byte_count == 0 {
            return Ok(files::decode_text(&input));
        }
        let bytes = &buffer[..byte_count];
        _ = io::stdout().write_all(bytes).and_then(|()| io::stdout().flush());
        input.extend_from_slice(bytes);
        ensure!(input.len() <= MAX_INPUT_BYTES, "the input is over 1 GiB; check the session by its id");
    }
}

/// Checks a session from the client's output. `client_error` is the error that this output reports.
fn check_reported_session(
    database: &Database,
    session_id: String,
    client_error: Option<String>,
    options: CheckOptions,
) -> Result<SessionCheckResult> {
    let mut result = match database.find_session(&session_id)? {
        Some(stored_session) => batch_check::check_session(database, &stored_session.session, options)?,
        None => {
            let variable_names = clients::join_alternatives(|client| client.directory_env_var.into());
            let detail = format!("has no transcript; was it run with another {variable_names}?");
            let failure = CheckFailure::new(FailureKind::Error, None, detail);
            SessionCheckResult {
                display_name: sanitize_line(&session_id),
                session_id,
                peak_tokens: None,
                failures: vec![failure],
            }
        }
    };
    if let Some(client_error) = client_error {
        let detail = format!("the client's output shows an error: {}", sanitize_line(&client_error));
        result.failures.push(CheckFailure::new(FailureKind::Error, None, detail));
    }
    Ok(result)
}

/// Checks the transcript at `transcript_path` in an in-memory database, as the file may come from another machine.
fn check_transcript_file(
    paths: &AppPaths,
    transcript_path: &Path,
    options: CheckOptions,
) -> Result<SessionCheckResult> {
    let client = clients::find_by_transcript(transcript_path).context("it is not named like a session's transcript")?;
    let transcript = Transcript::from_path(&ClientDirectory::new(client, transcript_path), transcript_path)?;
    let database = Database::open_in_memory(&paths.data_dir)?;
    catch_up::ingest_transcript(&database, &transcript)?;
    let stored_session = database.find_session(&transcript.session_id)?.context("it could not be read")?;
    batch_check::check_session(&database, &stored_session.session, options)
}

/// Returns one `ok` line, or one `FAIL` line for each failure in `result`.
fn format_result(result: &SessionCheckResult) -> String {
    if result.failures.is_empty()
        && let Some(peak_tokens) = result.peak_tokens
    {
        return format!("ok    {}: at most {} tokens\n", result.display_name, format_integer(peak_tokens));
    }
    let format_failure = |failure: &CheckFailure| {
        let time_suffix = failure.time.map(|time| time.format_local(" at %Y-%m-%d %H:%M:%S")).unwrap_or_default();
        format!("FAIL  {}{time_suffix}: {}\n", result.display_name, failure.detail)
    };
    result.failures.iter().map(format_failure).collect()
}
