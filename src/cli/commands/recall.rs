//! The `recall` command, which searches transcripts and stored session files.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::{
    cli::{context::CommandContext, filters, output},
    clients::transcripts::Transcript,
    config::AppPaths,
    domain::session::Session,
    ingest,
    search::{
        self, HitContext,
        document::SearchDocument,
        neighbors::HitReference,
        query,
        sources::{SearchSource, SourceFilter},
    },
    storage::{ancestry::Ancestor, state::ParentLink, store::Store},
    ui::recall::{HitRow, OUTPUT_HEADER},
    util::{
        files::{self, FileVersion},
        text::count_utf16_units,
        time::Time,
    },
};

/// The minimum length of a printed hit, including its heading.
const MIN_HIT_CHARS: usize = 100;
/// An allowance for the indentation and the separator of a hit in the JSON array.
const JSON_HIT_OVERHEAD_CHARS: usize = 50;
/// The search stops after skipping more than this many hits that exceed the remaining character budget.
const MAX_SKIPPED_HITS: usize = 2;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("scope").args(["session", "project", "all", "here"])))]
pub struct Args {
    /// Search terms; a result does not have to contain all of them
    #[arg(value_name = "WORDS")]
    #[arg(required_unless_present_any = ["around", "here"], conflicts_with_all = ["around", "here"])]
    query_terms: Vec<String>,
    /// Search this session and its ancestors; defaults to the calling session
    #[arg(long)]
    session: Option<String>,
    /// Search every session of this project: a directory name or a path
    #[arg(long, value_parser = filters::parse_project)]
    project: Option<String>,
    /// Search every session; this is the default outside a session
    #[arg(long)]
    all: bool,
    /// Search only the calling session and its ancestors; takes all remaining arguments as search terms, or as
    /// --around and a reference
    #[arg(long, num_args = 1.., allow_hyphen_values = true, value_name = "WORDS")]
    here: Vec<String>,
    /// Print the conversation around the result that has this reference
    #[arg(long, value_name = "REFERENCE")]
    around: Option<HitReference>,
    /// Start of the time range: 2h, 2026-12-01 or an RFC 3339 time
    #[arg(long, value_name = "WHEN", value_parser = Time::parse_argument)]
    since: Option<Time>,
    /// Maximum number of characters to print
    #[arg(long, value_name = "COUNT", default_value_t = 4_000)]
    #[arg(value_parser = clap::value_parser!(u32).range(500..=1_000_000))]
    max_chars: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, paths: &AppPaths) -> Result<()> {
    // `--here` consumes all later arguments, so that they cannot widen the search to other sessions.
    let (query_terms, around_reference) = match &args.here[..] {
        [] => (&args.query_terms, args.around.clone()),
        [flag, reference] if flag == "--around" => {
            (&args.query_terms, Some(reference.parse().map_err(anyhow::Error::msg)?))
        }
        _ => (&args.here, None),
    };
    let context = CommandContext::load_with_fallback(paths)?;
    let sources = collect_sources(args, around_reference.as_ref(), &context)?;
    let max_chars = args.max_chars as usize;
    let has_multiple_sessions = sources.iter().any(|source| source.session_id != sources[0].session_id);
    let include_session_details = has_multiple_sessions || args.all || args.project.is_some() || args.json;
    let build_row = |source: &SearchSource, document: SearchDocument, hit_context: HitContext| -> Result<HitRow> {
        let document_time = document.timestamp;
        let stored_session =
            if include_session_details { context.database.find_session(&source.session_id)? } else { None };
        let session = stored_session.as_ref().map(|stored_session| &stored_session.session);
        let mut row = HitRow::new(source, session, document, hit_context);
        if row.cycle.is_none()
            && let Some(document_time) = document_time
        {
            row.cycle = Some(context.database.get_cycle_at(&source.session_id, document_time)?);
        }
        Ok(row)
    };

    let rows = if let Some(reference) = &around_reference {
        let source = sources
            .iter()
            .find(|source| reference.matches_source(source))
            .context("that reference matches no session")?;
        let documents = reference.load_with_neighbors(source, max_chars)?;
        let candidate_rows = documents.into_iter().map(|document| build_row(source, document, HitContext::default()));
        select_rows_within_budget(candidate_rows, max_chars, args.json)?
    } else {
        ensure!(query_terms.iter().any(|term| !term.trim().is_empty()), "give some words to look for");
        let search_query = query::SearchQuery::new(query_terms);
        let candidate_rows = search::search(&sources, &search_query, max_chars / MIN_HIT_CHARS).map(|hit| {
            let reference = HitReference::from_hit(&hit).to_string();
            let mut row = build_row(hit.source, hit.document, hit.context)?;
            row.reference = Some(reference);
            Ok(row)
        });
        select_rows_within_budget(candidate_rows, max_chars, args.json)?
    };

    if args.json {
        output::print_json(&json!({"hits": rows}))
    } else if rows.is_empty() {
        output::print_line("Nothing was found.")
    } else {
        output::print_text(OUTPUT_HEADER.to_owned() + &rows.iter().map(HitRow::render_text).collect::<String>())
    }
}

/// Selects `candidate_rows` in order while the output fits in `max_chars`.
///
/// In text output, rows from the same conversation item are merged under one heading.
fn select_rows_within_budget(
    candidate_rows: impl Iterator<Item = Result<HitRow>>,
    max_chars: usize,
    is_json: bool,
) -> Result<Vec<HitRow>> {
    let count_chars = |row: &HitRow| {
        if is_json {
            count_utf16_units(&format!("{:#}", json!(row))) + JSON_HIT_OVERHEAD_CHARS
        } else {
            count_utf16_units(&row.render_text())
        }
    };
    let mut rows = Vec::<HitRow>::new();
    let mut used_chars = count_utf16_units(OUTPUT_HEADER);
    let mut skipped_count = 0;
    for candidate in candidate_rows {
        let candidate = candidate?;
        let merge = if is_json { None } else { find_merged_row(&rows, &candidate) };
        let added_chars = match &merge {
            Some((index, merged_row)) => count_chars(merged_row) - count_chars(&rows[*index]),
            None => count_chars(&candidate),
        };
        if used_chars + added_chars <= max_chars {
            used_chars += added_chars;
            match merge {
                Some((index, merged_row)) => rows[index] = merged_row,
                None => rows.push(candidate),
            }
        } else {
            skipped_count += 1;
        }
        if skipped_count > MAX_SKIPPED_HITS || max_chars - used_chars < MIN_HIT_CHARS {
            break;
        }
    }
    Ok(rows)
}

/// Returns the index of the first row that `candidate` can be merged into, and the merged row.
fn find_merged_row(rows: &[HitRow], candidate: &HitRow) -> Option<(usize, HitRow)> {
    rows.iter().enumerate().find_map(|(index, row)| Some((index, row.try_merge(candidate)?)))
}

struct SessionToSearch {
    session_id: String,
    transcript: Option<Transcript>,
    /// If this session is an ancestor, the time and offset at which its child session branched off.
    parent_link: Option<ParentLink>,
}

/// Returns the files to search, each with the time range that applies to it.
fn collect_sources(
    args: &Args,
    around_reference: Option<&HitReference>,
    context: &CommandContext,
) -> Result<Vec<SearchSource>> {
    let store = context.create_store();
    let sessions = match select_session_name(args, around_reference, context)? {
        Some(session_name) => list_session_and_ancestors(context, &store, &session_name)?,
        None => list_project_sessions(context, args.project.as_deref())?,
    };
    let mut sources = Vec::new();
    let mut filters_by_session = HashMap::new();
    for SessionToSearch { session_id, transcript, parent_link } in sessions {
        sources.extend(SearchSource::list_stored_sources(&store, &session_id, transcript.is_some()));
        sources.extend(transcript.map(SearchSource::from));
        // Exclude the records that an ancestor wrote after the fork or the `/clear`.
        let source_filter = SourceFilter {
            tombstone: store.get_tombstones().load_for_session(&session_id),
            since: args.since,
            until: parent_link.as_ref().map(|link| link.branched_at),
            end_offset: parent_link.map(|link| link.branch_offset),
        };
        filters_by_session.insert(session_id, source_filter);
    }
    ensure!(args.project.is_none() || !sources.is_empty(), "no session is in that project");
    sources.extend(find_sub_agent_sources(&sources));
    for source in &mut sources {
        source.filter = filters_by_session[&source.session_id].clone();
    }
    if let Some(since) = args.since {
        sources.retain(|source| {
            FileVersion::from_path(&source.path).is_some_and(|version| version.modified_at() >= since)
        });
    }
    Ok(sources)
}

/// Returns the name of the session to search, or `None` to search a project or all sessions.
fn select_session_name(
    args: &Args,
    around_reference: Option<&HitReference>,
    context: &CommandContext,
) -> Result<Option<String>> {
    let calling_session_id = context.detect_calling_session();
    let has_here_flag = !args.here.is_empty();
    if has_here_flag && calling_session_id.is_none() {
        bail!("--here works only inside a session; name one with --session, or give --all");
    }
    Ok(match around_reference {
        Some(reference) if !has_here_flag => Some(reference.session_prefix.clone()),
        _ if args.all || args.project.is_some() => None,
        _ => args.session.clone().or(calling_session_id),
    })
}

fn list_session_and_ancestors(context: &CommandContext, store: &Store, name: &str) -> Result<Vec<SessionToSearch>> {
    let (session, transcript) = match context.find_session(name) {
        Ok(stored_session) => {
            let transcript = ingest::locate_transcript(&stored_session).ok();
            (stored_session.session, transcript)
        }
        // The session directory may still exist if the transcript was deleted and the database is inaccessible.
        Err(_) if files::is_safe_file_name(name) && store.get_session_directory(name).path.is_dir() => {
            (Session::new(name), None)
        }
        Err(error) => return Err(error),
    };
    let ancestors = store.list_ancestors(&session, transcript.as_ref());
    let mut sessions = vec![SessionToSearch { session_id: session.id, transcript, parent_link: None }];
    for Ancestor { link, transcript } in ancestors {
        sessions.push(SessionToSearch { session_id: link.session_id.clone(), transcript, parent_link: Some(link) });
    }
    Ok(sessions)
}

/// Returns the sessions in `project`, or all sessions if it is `None`.
fn list_project_sessions(context: &CommandContext, project: Option<&str>) -> Result<Vec<SessionToSearch>> {
    let mut sessions = Vec::new();
    for stored_session in context.database.list_sessions_since(Time(i64::MIN), None)? {
        if project.is_none_or(|project| stored_session.session.is_in_project(project)) {
            let transcript = ingest::locate_transcript(&stored_session).ok();
            sessions.push(SessionToSearch { session_id: stored_session.session.id, transcript, parent_link: None });
        }
    }
    Ok(sessions)
}

/// Returns the sub-agent transcripts of the sessions whose transcripts are in `sources`.
fn find_sub_agent_sources(sources: &[SearchSource]) -> Vec<SearchSource> {
    let mut sessions_by_directory = HashMap::<_, Vec<_>>::new();
    for transcript in sources.iter().filter_map(SearchSource::transcript) {
        let sessions = sessions_by_directory.entry(&transcript.client_directory).or_default();
        sessions.push((transcript.session_id.as_str(), transcript.path.as_path()));
    }
    sessions_by_directory
        .iter()
        .flat_map(|(directory, sessions)| directory.client.locator.find_sub_agent_transcripts(directory, sessions))
        .map(SearchSource::from)
        .collect()
}
