//! Checks that the transcripts can be found and parsed, and that the database is intact.

use std::slice;

use anyhow::Result;

use super::Diagnostic;
use crate::{
    clients::{ClientDirectory, transcripts::TranscriptListing},
    config::{AppPaths, Config},
    db::{self, Database},
    ingest::{self, catch_up},
    ui,
    util::{files, text::format_count, tokens::format_integer},
};

/// In published transcripts, about one line in a thousand is malformed.
const MIN_PARSED_LINE_RATIO: f64 = 0.99;

/// Checks that the transcripts in each client directory are readable, and that there are some, unless `allow_empty`.
pub fn check_transcripts(config: &Config, allow_empty: bool) -> Vec<Diagnostic> {
    let (explicit_directories, glob_matches): (Vec<_>, Vec<_>) = ingest::list_client_directories(config)
        .into_iter()
        .partition(|directory| config.client_directories.contains(directory));
    let has_multiple_clients =
        explicit_directories.iter().any(|directory| directory.client != explicit_directories[0].client);
    // The user may never have used one of several clients.
    let allow_empty = allow_empty
        || !glob_matches.is_empty()
        || (has_multiple_clients && !TranscriptListing::scan_parallel(&explicit_directories).transcripts.is_empty());
    let mut diagnostics: Vec<_> = explicit_directories
        .iter()
        .map(|directory| check_directories(slice::from_ref(directory), allow_empty))
        .collect();
    // All glob matches share one diagnostic, as a client may create a directory for each task.
    if !glob_matches.is_empty() || explicit_directories.is_empty() {
        diagnostics.push(check_directories(&glob_matches, allow_empty));
    }
    diagnostics
}

fn check_directories(client_directories: &[ClientDirectory], allow_empty: bool) -> Diagnostic {
    let TranscriptListing { transcripts, errors: mut read_errors } =
        TranscriptListing::scan_parallel(client_directories);
    for transcript in &transcripts {
        if let Err(error) = files::open(&transcript.path) {
            read_errors.push((transcript.path.clone(), error));
        }
    }
    if let Some((path, error)) = read_errors.first() {
        return Diagnostic::fail(
            "transcripts",
            format!("{} cannot be read, such as {}: {error}", format_count(read_errors.len(), "path"), path.display()),
            "Let your user read them, or remove files that are not transcripts.",
        );
    }
    let location = match client_directories {
        [directory] => directory.list_roots()[0].path.display().to_string(),
        _ => format!("{} that globs match", format_count(client_directories.len(), "folder")),
    };
    if transcripts.is_empty() && !allow_empty {
        let fix = format!("Start a conversation. {}", ui::status::format_client_directory_hint());
        return Diagnostic::fail("transcripts", format!("none in {location}"), fix);
    }
    Diagnostic::ok("transcripts", format!("{} in {location}", format_integer(transcripts.len() as i64)))
}

/// Returns a failure if the database file is corrupt.
pub fn check_integrity(database: &Database, paths: &AppPaths) -> Result<Option<Diagnostic>> {
    let Some(corruption) = database.check_integrity()? else { return Ok(None) };
    let detail = format!("{} is damaged: {corruption}", db::get_database_path(&paths.data_dir).display());
    let fix = "Restore it from a backup, or move it and its -wal file away to start again from the transcripts.";
    // "ledger" is the printed name of the database check.
    Ok(Some(Diagnostic::fail("ledger", detail, fix)))
}

/// Reads all changed transcripts, and reports the number of responses and the percentage of lines that were parsed.
pub fn check_ingestion(database: &Database, config: &Config, paths: &AppPaths) -> Result<Vec<Diagnostic>> {
    catch_up::ingest_directories(database, &ingest::list_client_directories(config), |_, _| {})?;
    let response_count = database.count_responses()?;
    let detail =
        format!("{} in {}", format_count(response_count, "response"), db::get_database_path(&paths.data_dir).display());
    let mut diagnostics = vec![Diagnostic::ok("ledger", detail)];
    diagnostics.extend(check_parsed_lines(database)?);
    Ok(diagnostics)
}

fn check_parsed_lines(database: &Database) -> Result<Option<Diagnostic>> {
    let line_counts = database.count_transcript_lines()?;
    let total_line_count = line_counts.parsed_count + line_counts.unreadable_count;
    if total_line_count == 0 {
        return Ok(None);
    }
    let parsed_ratio = line_counts.parsed_count as f64 / total_line_count as f64;
    // Round down, so that 100% is shown only if every line was parsed.
    let parsed_percent = (parsed_ratio * 1e3).floor() / 10.0;
    let detail = format!("{parsed_percent:.1}% of {} understood", format_count(total_line_count, "line"));
    Ok(Some(match line_counts.most_unreadable_path {
        Some(transcript_path) if parsed_ratio < MIN_PARSED_LINE_RATIO => {
            let fix = format!("Look at {transcript_path}. If it is intact, upgrade context-watch.");
            // "records" is the printed name of the transcript parsing check.
            Diagnostic::fail("records", detail, fix)
        }
        _ => Diagnostic::ok("records", detail),
    }))
}
