//! Moves the data that releases up to 0.4.0 kept in file names and modification times into state files, once.
//!
//! Each step saves the state before it deletes an old file, so an interrupted migration can be repeated.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::Result;
use serde::Deserialize;

use super::{
    handoffs::find_offset_after,
    session_directory::SessionDirectory,
    state::{
        HandoffLocation, HandoffVersion, LinkKind, ParentLink, Rendering, RestoreCause, RestoreKey, RestoreState,
        SessionState,
    },
    store::Store,
};
use crate::{
    clients::{ClientDirectory, transcripts::Transcript},
    config::Config,
    domain::session::Session,
    util::{
        files::{self, FileVersion},
        time::Time,
    },
};

/// This file in the data directory indicates that the migration is complete.
pub const MARKER_FILE_NAME: &str = ".state-1";
pub const DRAFTS_FILE_NAME: &str = "drafts.json";
const PREDECESSOR_FILE_NAME: &str = "predecessor.json";
const RESTORE_FILE_PREFIX: &str = "hand-back.";
/// The number of hook entries that 0.4.0 installed.
const LEGACY_PAGE_COUNT: usize = 10;

/// The content of `predecessor.json`: the id and the cycle of the session that a `/clear` ended.
#[derive(Deserialize)]
struct Predecessor {
    session: String,
    cycle: i64,
}

pub fn is_complete(config: &Config) -> bool {
    config.handoff.data_dir().join(MARKER_FILE_NAME).exists()
}

impl Store<'_> {
    /// Runs the migration, unless it is complete.
    pub fn migrate(&self) -> Result<()> {
        if is_complete(self.config) {
            return Ok(());
        }
        self.get_tombstones().convert_empty_files_to_json()?;
        for (session_id, version) in self.database.list_document_sections()? {
            let (cycle, content_hash, written_at) = version;
            let location = HandoffLocation::ProjectDocument;
            let version = HandoffVersion {
                cycle,
                location,
                content_hash,
                written_at,
                transcript_offset: None,
                is_from_side_request: false,
            };
            self.get_session_directory(&session_id).update_state(|state| {
                state.handoffs.retain(|stored| (stored.location, stored.content_hash) != (location, content_hash));
                state.set_handoff(version);
            })?;
        }
        let mut session_ids = self.list_session_ids();
        session_ids.retain(|id| self.get_session_directory(id).path.is_dir());
        for session_id in &session_ids {
            self.migrate_session(&self.load_session_or_default(session_id))?;
        }
        // A link copies the predecessor's handoff, whose time must have been recorded first.
        for session_id in &session_ids {
            self.migrate_predecessor(&self.load_session_or_default(session_id))?;
        }
        let handoffs_directory = &self.config.handoff.directory;
        // Legacy `/clear` markers expire within seconds, so they are deleted and not converted.
        for name in files::list_entry_names(handoffs_directory)
            .filter(|name| name.starts_with(".cleared.") || name.starts_with(".taken."))
        {
            files::remove(&handoffs_directory.join(name))?;
        }
        if self.database.is_on_disk() {
            files::create_private_open_options()
                .write(true)
                .create(true)
                .open(self.config.handoff.data_dir().join(MARKER_FILE_NAME))?;
        }
        Ok(())
    }

    fn migrate_session(&self, session: &Session) -> Result<()> {
        let directory = self.get_session_directory(&session.id);
        let _lock = directory.lock()?;
        let transcript = ClientDirectory::from_session(session)
            .and_then(|client_directory| self.find_transcript(&session.id, &client_directory));
        let side_request_times: BTreeSet<Time> =
            self.database.list_side_requests(&session.id)?.iter().map(|request| request.snapshot_at).collect();
        let versions: Vec<HandoffVersion> =
            self.list_handoff_files(&session.id).into_iter().map(|handoff| handoff.version).collect();
        let restore_files: Vec<String> =
            files::list_entry_names(&directory.path).filter(|name| name.starts_with(RESTORE_FILE_PREFIX)).collect();
        let drafts_path = directory.path.join(DRAFTS_FILE_NAME);

        directory.update_state(|state| {
            for mut version in versions {
                version.is_from_side_request |= side_request_times.contains(&version.written_at);
                // Only the current cycle's offset is ever compared with the end of the transcript.
                if version.cycle == session.cycle() && version.transcript_offset.is_none() {
                    version.transcript_offset = transcript
                        .as_ref()
                        .and_then(|transcript| find_offset_after(transcript, session, version.written_at));
                }
                state.set_handoff(version);
            }
            state.draft_directories.extend(files::read_json::<Vec<PathBuf>>(&drafts_path).unwrap_or_default());
            migrate_restore(&directory, &restore_files, transcript.as_ref(), state)
        })??;
        files::remove(&drafts_path)?;
        restore_files.iter().try_for_each(|name| files::remove(&directory.path.join(name)))
    }

    fn migrate_predecessor(&self, session: &Session) -> Result<()> {
        let path = self.get_session_directory(&session.id).path.join(PREDECESSOR_FILE_NAME);
        let (Some(predecessor), Some(file_version)) =
            (files::read_json::<Predecessor>(&path), FileVersion::from_path(&path))
        else {
            return Ok(());
        };
        let cleared_at = file_version.modified_at();
        let parent = self.load_session_or_default(&predecessor.session);
        let transcript = ClientDirectory::from_session(session)
            .or_else(|| ClientDirectory::from_session(&parent))
            .and_then(|client_directory| self.find_transcript(&parent.id, &client_directory));
        let find_branch_offset = |transcript: Transcript| {
            let first_later_offset = transcript.find_map_record(0..u64::MAX, |record, offset| {
                (record.to_parsed_record()?.timestamp > Some(cleared_at)).then_some(offset)
            });
            first_later_offset.ok()?.or_else(|| transcript.get_end_offset().ok())
        };
        let link = ParentLink {
            session_id: parent.id.clone(),
            kind: LinkKind::Clear,
            branch_offset: transcript.and_then(find_branch_offset).unwrap_or(0),
            copy_offset: None,
            branched_at: cleared_at,
            handoff: None,
        };
        let state = self.get_session_directory(&parent.id).load_state_or_default();
        let precedes_clear =
            |version: &HandoffVersion| version.cycle <= predecessor.cycle && version.written_at <= cleared_at;
        self.save_parent_link(&session.id, link, self.find_own_handoff(&parent, &state, precedes_clear).as_ref())?;
        files::remove(&path)
    }
}

/// Converts the main conversation's receipt, `due` marker file and undelivered pages.
/// A sub-agent does not outlive its client.
fn migrate_restore(
    directory: &SessionDirectory,
    file_names: &[String],
    transcript: Option<&Transcript>,
    state: &mut SessionState,
) -> Result<()> {
    let get_old_path = |name: &str| directory.path.join(format!("{RESTORE_FILE_PREFIX}{name}"));
    let parse_numbers = |kind: &str| -> BTreeSet<usize> {
        file_names
            .iter()
            .filter_map(|name| name.strip_prefix(RESTORE_FILE_PREFIX)?.strip_prefix(kind)?.parse().ok())
            .collect()
    };
    state.last_receipt = state.last_receipt.or_else(|| files::read_json(&get_old_path("json")));
    let due_cycle = parse_numbers("due.").last().map(|&cycle| cycle as i64);
    let pending_pages = parse_numbers("page.");
    if state.restores.contains_key(&RestoreKey::Main) || (due_cycle.is_none() && pending_pages.is_empty()) {
        return Ok(());
    }
    for &number in &pending_pages {
        if let Some(page) = files::read_json(&get_old_path(&format!("page.{number}"))) {
            directory.save_page(&RestoreKey::Main, number, &page)?;
        }
    }
    let rendered_at = state.last_receipt.map_or_else(Time::now, |receipt| receipt.restored_at);
    let restore = RestoreState {
        owner_pid: None,
        cause: RestoreCause::Compaction {
            cycle: due_cycle.or(state.last_receipt.map(|receipt| receipt.trigger.into())),
        },
        transcript_offset: transcript.and_then(|transcript| transcript.get_end_offset().ok()).unwrap_or(0),
        rendering: due_cycle.is_none().then_some(Rendering {
            rendered_at,
            max_page_count: LEGACY_PAGE_COUNT,
            pending_pages,
        }),
    };
    state.restores.insert(RestoreKey::Main, restore);
    Ok(())
}
