//! Executes a deletion plan. Tombstones come first and database rows last, so an interrupted run can be repeated.

use std::collections::{HashMap, HashSet};

use aho_corasick::AhoCorasick;
use anyhow::{Result, ensure};

use super::plan::{DeletionPlan, DeletionScope, SessionDeletion};
use crate::{
    config::Config,
    daemon::alert_dispatcher,
    db::{self, Database, tombstones::Tombstones},
    domain::{session::Session, tombstone::Tombstone},
    storage::{
        clear_marker::ClearMarker,
        legacy_evidence::{EVIDENCE_JSON_EXTENSION, StoredEvidence},
        session_directory::{HANDOFF_EXTENSION, SessionDirectory},
        state::{Origin, ParentLink},
        store::Store,
    },
    util::{
        files::{self, FileVersion},
        parallel,
        runtime::build_runtime,
        time::Time,
    },
};

pub fn execute_plan(plan: &DeletionPlan, database: &Database, config: &Config) -> Result<()> {
    let store = Store::new(database, config);
    let runtime = build_runtime()?;
    let tombstones = store.get_tombstones();
    tombstones.begin_deletion()?;
    save_tombstones(plan, &tombstones)?;
    let deleted_texts: Vec<String> =
        plan.deletions.iter().flat_map(|deletion| list_deleted_texts(deletion, &store)).collect();
    parallel::try_for_each_io(&deleted_texts, |text| tombstones.save_for_text(text))?;
    let mut deleted_directories = Vec::new();
    // The furthest descendants come first, as a repeated run finds them through the links of the nearer ones.
    for SessionDeletion { stored, scope, .. } in plan.deletions.iter().rev() {
        let session = &stored.session;
        match scope {
            DeletionScope::EntireSession => {
                alert_dispatcher::dismiss_session_alerts(database, config, &session.id, runtime.handle())?;
                store.remove_drafts(session, |_| true)?;
                deleted_directories.push(store.get_session_directory(&session.id));
            }
            DeletionScope::UpToCutoff(cutoff) => delete_older_files(session, *cutoff, &store)?,
            DeletionScope::InheritedCopies { inherited_until, remaining_link } => {
                delete_copies(&store.get_session_directory(&session.id), *inherited_until, remaining_link.clone())?;
            }
        }
    }
    parallel::try_for_each_io(&deleted_directories, SessionDirectory::delete)?;
    delete_unlinked_handoffs(&store)?;
    delete_references(plan, config)?;
    database.configure_for_bulk_writes()?;
    database
        .with_write_transaction(|| plan.deletions.iter().try_for_each(|deletion| delete_rows(deletion, database)))?;
    erase_deleted_rows(database)
}

/// Rewrites the database file, whose free pages would otherwise retain the deleted rows.
pub fn erase_deleted_rows(database: &Database) -> Result<()> {
    ensure!(
        database.purge_deleted_rows()?,
        "another process is reading the database, so its log may still hold what was deleted; stop it, and run this again"
    );
    database.get_tombstones().finish_deletion()
}

fn save_tombstones(plan: &DeletionPlan, tombstones: &Tombstones) -> Result<()> {
    let mut session_tombstones = Vec::new();
    // Sessions can share a record, and no two threads may write the same file.
    let mut record_tombstones = HashMap::<&str, Tombstone>::new();
    for deletion in &plan.deletions {
        let Some(tombstone) = &deletion.tombstone else { continue };
        session_tombstones.push((&deletion.stored.session.id, tombstone));
        for record_id in &deletion.identifying_record_ids {
            let merged = record_tombstones.entry(record_id).or_default();
            *merged = tombstone.for_fork(tombstone.records_until).merge(merged);
        }
    }
    parallel::try_for_each_io(&session_tombstones, |(id, tombstone)| tombstones.save_for_session(id, tombstone))?;
    let record_tombstones = Vec::from_iter(record_tombstones);
    parallel::try_for_each_io(&record_tombstones, |(id, tombstone)| tombstones.save_for_record(id, tombstone))
}

/// Returns the deleted texts that have no timestamp, each of which needs a tombstone of its own.
fn list_deleted_texts(deletion: &SessionDeletion, store: &Store) -> Vec<String> {
    let session = &deletion.stored.session;
    // The project's document is the user's file, so its section is hidden and not deleted.
    let section = store.get_project_document_path(session).and_then(|_| {
        store.load_project_document_section(session, &store.get_session_directory(&session.id).load_state_or_default())
    });
    let optional_texts = match deletion.scope {
        DeletionScope::EntireSession => {
            vec![
                session.metadata.custom_title.clone(),
                session.metadata.ai_title.clone(),
                section.map(|section| section.text),
            ]
        }
        DeletionScope::UpToCutoff(cutoff) => {
            vec![section.filter(|section| section.version.written_at <= cutoff).map(|section| section.text)]
        }
        DeletionScope::InheritedCopies { .. } => Vec::new(),
    };
    optional_texts.into_iter().flatten().collect()
}

fn delete_older_files(session: &Session, cutoff: Time, store: &Store) -> Result<()> {
    store.remove_drafts(session, |path| {
        FileVersion::from_path(path).is_some_and(|version| version.modified_at() <= cutoff)
    })?;
    let directory = store.get_session_directory(&session.id);
    if !directory.path.is_dir() {
        return Ok(());
    }
    let _lock = directory.lock()?;
    for handoff in store.list_handoff_files(&session.id).iter().filter(|handoff| handoff.version.written_at <= cutoff) {
        files::remove(&handoff.path)?;
    }
    let mut link = directory.load_state_or_default().get_parent_link().cloned();
    if let Some(link) = &mut link {
        link.handoff.take_if(|handoff| handoff.written_at <= cutoff);
    }
    delete_copies(&directory, cutoff, link)
}

/// Deletes the files that may repeat text up to `cutoff`, and replaces the session's parent link with `link`.
fn delete_copies(directory: &SessionDirectory, cutoff: Time, link: Option<ParentLink>) -> Result<()> {
    // A hook that is rendering pages finishes first. A later one sees the tombstones.
    let _lock = directory.lock()?;
    directory.delete_transient_files()?;
    for file in directory.list_cycle_files() {
        match file.extension.as_str() {
            HANDOFF_EXTENSION => {}
            EVIDENCE_JSON_EXTENSION => {
                let mut evidence = StoredEvidence::load(&file.path).unwrap_or_default();
                evidence.remove_until(cutoff);
                evidence.save(&file.path)?;
            }
            _ => files::remove(&file.path)?,
        }
    }
    if link.as_ref().is_none_or(|link| link.handoff.is_none()) {
        files::remove(&directory.get_inherited_handoff_path())?;
    }
    directory.update_state(|state| {
        // The response would come from a context that still holds the deleted text.
        state.side_requests.clear();
        // Without the deleted text the page boundaries move, so all pages are rendered and delivered again.
        for restore in state.restores.values_mut().filter(|restore| restore.is_pending()) {
            restore.rendering = None;
        }
        if link.is_some() || state.get_parent_link().is_some() {
            state.origin = link.map_or(Origin::Root, Origin::Child);
        }
    })
}

/// Deletes each inherited handoff whose link was lost with a damaged state file. It is never restored, and its author
/// is unknown, so it may be a deleted session.
fn delete_unlinked_handoffs(store: &Store) -> Result<()> {
    for session_id in store.list_session_ids() {
        let directory = store.get_session_directory(&session_id);
        let copy_path = directory.get_inherited_handoff_path();
        if !copy_path.exists() {
            continue;
        }
        let _lock = directory.lock()?;
        let is_linked = match directory.load_state() {
            Ok(state) => state.get_parent_link().is_some(),
            // This replaces a damaged state, and fails for a state of a newer version.
            Err(_) => directory.update_state(|state| state.get_parent_link().is_some())?,
        };
        if !is_linked {
            files::remove(&copy_path)?;
        }
    }
    Ok(())
}

/// Deletes the `/clear` markers and the log lines that name a session that is deleted entirely.
fn delete_references(plan: &DeletionPlan, config: &Config) -> Result<()> {
    let whole_deletions = plan.deletions.iter().filter(|deletion| deletion.scope == DeletionScope::EntireSession);
    let sessions: Vec<&Session> = whole_deletions.map(|deletion| &deletion.stored.session).collect();
    let session_ids: HashSet<&str> = sessions.iter().map(|session| session.id.as_str()).collect();
    for name in files::list_entry_names(&config.handoff.directory) {
        if ClearMarker::from_file_name(&name).is_some_and(|marker| session_ids.contains(marker.predecessor_id.as_str()))
        {
            files::remove(&config.handoff.directory.join(name))?;
        }
    }
    let short_ids = AhoCorasick::new(sessions.iter().map(|session| session.get_short_id()))?;
    super::purge::delete_log_lines(config.handoff.data_dir(), |line| {
        let logged_at = line.split(' ').next().and_then(Time::from_rfc3339);
        short_ids.is_match(line) || logged_at.is_some_and(|time| Some(time) <= plan.log_cutoff)
    })
}

fn delete_rows(deletion: &SessionDeletion, database: &Database) -> db::Result<()> {
    if deletion.scope == DeletionScope::EntireSession {
        return database.delete_session(&deletion.stored);
    }
    let session_id = &deletion.stored.session.id;
    if let Some(tombstone) = &deletion.tombstone {
        database.delete_history_before(session_id, tombstone.records_until + 1)?;
    }
    // A fork has a copy of its parent's title.
    let tombstones = database.get_tombstones();
    database.update_titles(session_id, |title| (!tombstones.covers_text(title)).then(|| title.to_owned())).map(drop)
}
