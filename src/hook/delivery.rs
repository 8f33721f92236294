//! Delivers a restored context exactly once.
//!
//! The client runs several hook entries concurrently, and takes one page from each. A compaction, a `/clear`, a
//! sub-agent and a missed page share one path: lock, render if pending, print one page, save.

use std::collections::HashSet;

use anyhow::Result;

use super::{
    Conversation,
    invocation::{DatabaseAccess, HookInvocation},
};
use crate::{
    clients::{
        ClientDirectory,
        hooks::{HookEvent, HookOutput, HookResponse},
        transcripts::{Transcript, TranscriptListing},
    },
    domain::event::Event,
    storage::{
        clear_marker::ClearMarkers,
        session_directory::SessionDirectory,
        state::{Origin, Rendering, RestoreCause, RestoreKey, RestoreReceipt, RestoreState},
    },
    util::{
        process::{self, ProcessStartTime},
        time::{Millis, SECOND, Time},
    },
};

/// The longest time between a record's timestamp and its arrival in the transcript.
const MAX_RECORD_WRITE_DELAY: Millis = 10 * SECOND;

pub(super) struct RenderedPages {
    pub pages: Vec<HookOutput>,
    /// `None` for a sub-agent.
    pub receipt: Option<RestoreReceipt>,
}

/// The inputs that make two renderings of one restore identical.
#[derive(Clone, Copy)]
pub(super) struct RenderOptions {
    pub now: Time,
    pub max_page_count: usize,
}

impl HookInvocation<'_> {
    /// Records that a compaction has started. `cycle` is `None` for a sub-agent.
    pub(super) fn record_compaction_start(&self, directory: &SessionDirectory, cycle: Option<i64>) -> Result<()> {
        let restore = self.create_restore(RestoreCause::Compaction { cycle });
        directory.update_state(|state| state.restores.insert(self.get_restore_key(), restore))?;
        directory.delete_pages(&self.get_restore_key())
    }

    /// Prints the page that is assigned to this hook entry, after a compaction or a `/clear`.
    pub(super) fn deliver_assigned_page(&self, directory: &SessionDirectory, cause: RestoreCause) -> Result<()> {
        // Without the lock or the state, each entry renders the pages for itself.
        let _lock = self.record_error(directory.lock());
        let page_number = self.page_number.unwrap_or(1);
        let stored_restore =
            self.load_restore(directory).filter(|restore| self.is_same_event(restore, &cause, page_number));
        let restore = stored_restore.unwrap_or_else(|| self.create_restore(cause));
        self.deliver_page(directory, restore, Some(page_number))?;
        Ok(())
    }

    /// Prints one page whose hook entry was killed or never ran. Returns whether it printed one.
    pub(super) fn deliver_missed_page(&self, directory: &SessionDirectory, is_prompt: bool) -> Result<bool> {
        if self.find_missed_restore(directory, is_prompt).is_none() {
            return Ok(false);
        }
        // A page whose delivery cannot be recorded would be printed again at every tool call.
        let Some(_lock) = self.record_error(directory.lock()) else { return Ok(false) };
        let is_state_writable = self.record_error(directory.update_state(|_| {})).is_some();
        if !is_state_writable {
            return Ok(false);
        }
        match self.find_missed_restore(directory, is_prompt) {
            Some(restore) => self.deliver_page(directory, restore, None),
            None => Ok(false),
        }
    }

    /// Transfers an exited client's pending restores to the client that is starting, and stops waiting for its side
    /// requests. It also records that the session is a fork, if `is_fork` is true.
    pub(super) fn recover_state_at_session_start(&self, directory: &SessionDirectory, is_fork: bool) -> Result<()> {
        let is_orphaned = |owner_pid: Option<u32>| {
            owner_pid.is_none_or(|pid| {
                Some(pid) == self.request.caller.pid || !process::is_running(pid, &ProcessStartTime::default())
            })
        };
        let state = directory.load_state()?;
        let is_new_fork = is_fork && matches!(state.origin, Origin::Unresolved | Origin::Root);
        let has_pending_work = !state.side_requests.is_empty() || state.restores.values().any(RestoreState::is_pending);
        if !is_new_fork && !has_pending_work {
            return Ok(());
        }
        directory.update_state(|state| {
            if is_new_fork {
                state.origin = Origin::UnresolvedFork;
            }
            for restore in state.restores.values_mut().filter(|restore| is_orphaned(restore.owner_pid)) {
                restore.owner_pid = self.request.caller.pid;
            }
            for request in state.side_requests.iter_mut().filter(|request| is_orphaned(request.owner_pid)) {
                request.is_awaited = false;
            }
        })
    }

    fn load_restore(&self, directory: &SessionDirectory) -> Option<RestoreState> {
        let mut state = self.record_error(directory.load_state())?;
        state.restores.remove(&self.get_restore_key())
    }

    fn find_missed_restore(&self, directory: &SessionDirectory, is_prompt: bool) -> Option<RestoreState> {
        if let Some(restore) = self.load_restore(directory) {
            return (restore.is_pending() && self.is_restore_owner(&restore)).then_some(restore);
        }
        if !is_prompt {
            return None;
        }
        let marker = self.get_clear_markers()?.find_unclaimed()?;
        Some(self.create_restore(RestoreCause::Clear { predecessor_id: marker.predecessor_id }))
    }

    /// Prints page `requested_number`, or the first pending page. Returns whether it printed one.
    fn deliver_page(
        &self,
        directory: &SessionDirectory,
        mut restore: RestoreState,
        requested_number: Option<usize>,
    ) -> Result<bool> {
        let restore_key = &self.get_restore_key();
        let mut rendered_pages = None;
        if restore.rendering.is_none() {
            rendered_pages = self.render_and_save(directory, &mut restore)?;
        }
        let Some(rendering) = &restore.rendering else { return Ok(false) };
        let number = requested_number.or(rendering.pending_pages.first().copied());
        let Some(number) = number.filter(|number| rendering.pending_pages.contains(number)) else { return Ok(false) };
        let select_page = |pages: Vec<HookOutput>| pages.into_iter().nth(number - 1);
        let page = match rendered_pages.and_then(select_page).or_else(|| directory.load_page(restore_key, number)) {
            Some(page) => Some(page),
            // The disk was full, or `forget` has deleted the file.
            None => {
                let options = RenderOptions { now: rendering.rendered_at, max_page_count: rendering.max_page_count };
                self.render_restore_pages(&restore, options)?.and_then(|rendered| select_page(rendered.pages))
            }
        };
        let has_page = page.is_some();
        if let Some(page) = page {
            self.print_response(HookResponse::AddContext(page))?;
        }
        self.record_error(directory.update_state(|state| {
            let rendering = state.restores.get_mut(restore_key).and_then(|restore| restore.rendering.as_mut());
            if let Some(rendering) = rendering {
                rendering.pending_pages.remove(&number);
            }
        }));
        self.record_error(directory.delete_page(restore_key, number));
        Ok(has_page)
    }

    /// Renders the pages of `restore`, marks them as pending, and saves them. A write error is only recorded.
    fn render_and_save(
        &self,
        directory: &SessionDirectory,
        restore: &mut RestoreState,
    ) -> Result<Option<Vec<HookOutput>>> {
        let restore_key = &self.get_restore_key();
        let default_page_count = self.client.hook_protocol.get_output_limit(self.request).default_page_count;
        let max_page_count = if self.page_number.is_some() { self.page_count.unwrap_or(default_page_count) } else { 1 };
        let options = RenderOptions { now: Time::now(), max_page_count };
        let rendered = self.render_restore_pages(restore, options)?;
        if let (RestoreCause::Clear { .. }, Some(markers)) = (&restore.cause, self.get_clear_markers()) {
            markers.claim_marker();
        }
        let Some(RenderedPages { pages, receipt }) = rendered else { return Ok(None) };

        if let (RestoreCause::Compaction { cycle }, Some(receipt)) = (&mut restore.cause, receipt) {
            *cycle = receipt.get_ended_cycle();
        }
        if receipt.is_some() {
            restore.transcript_offset = self.get_transcript_size();
        }
        let pending_pages = (1..=pages.len()).collect();
        restore.rendering = Some(Rendering { rendered_at: options.now, max_page_count, pending_pages });
        self.record_error(directory.delete_pages(restore_key));
        let save_result = self.record_error(directory.update_state(|state| {
            state.restores.insert(restore_key.clone(), restore.clone());
            state.last_receipt = receipt.or(state.last_receipt);
        }));
        if save_result.is_some() {
            self.record_error(
                pages.iter().zip(1..).try_for_each(|(page, number)| directory.save_page(restore_key, number, page)),
            );
        }
        Ok(Some(pages))
    }

    /// Returns `None` if there is nothing to restore, or not yet.
    fn render_restore_pages(&self, restore: &RestoreState, options: RenderOptions) -> Result<Option<RenderedPages>> {
        if self.request.sub_agent_id.is_some() {
            return self.restore_sub_agent(restore.transcript_offset, options);
        }
        self.with_database(DatabaseAccess::Optional, |hook| {
            let Some(Conversation { status, session, .. }) = hook.load_conversation()? else { return Ok(None) };
            Ok(match &restore.cause {
                RestoreCause::Clear { predecessor_id }
                    if session.response_count == 0 && *predecessor_id != session.id =>
                {
                    hook.restore_after_clear(&session, predecessor_id, options)?
                }
                RestoreCause::Clear { .. } => None,
                RestoreCause::Compaction { cycle } => {
                    // The compaction that was announced has failed, or its record is not in the transcript yet.
                    let is_unconfirmed = self.is_prompt_or_tool_event()
                        && restore.rendering.is_none()
                        && *cycle >= Some(session.cycle());
                    match status {
                        Some(status) if !is_unconfirmed => {
                            Some(hook.restore_after_compaction(&status, *cycle, options))
                        }
                        _ => None,
                    }
                }
            })
        })
    }

    /// Returns whether this entry belongs to the event for which `restore` was recorded, however late it runs.
    fn is_same_event(&self, restore: &RestoreState, cause: &RestoreCause, page_number: usize) -> bool {
        let is_clear = matches!(restore.cause, RestoreCause::Clear { .. });
        if is_clear != matches!(cause, RestoreCause::Clear { .. }) || !self.is_restore_owner(restore) {
            return false;
        }
        let Some(rendering) = &restore.rendering else { return true };
        // Two compactions are always separated by a response.
        is_clear
            || rendering.pending_pages.contains(&page_number)
            || !self.has_response_after(restore.transcript_offset, rendering.rendered_at)
    }

    /// Returns whether the event is a prompt or a tool call, which does not confirm that a compaction has completed.
    pub(super) fn is_prompt_or_tool_event(&self) -> bool {
        matches!(self.request.event, HookEvent::PromptOrToolUse { .. })
    }

    fn is_restore_owner(&self, restore: &RestoreState) -> bool {
        restore.owner_pid.zip(self.request.caller.pid).is_none_or(|(owner, caller)| owner == caller)
    }

    /// Returns whether the conversation continued after the client announced the pending compaction.
    ///
    /// One response is no evidence, as the client may write the preceding response to the transcript late.
    pub(super) fn is_summary_precomputed(&self, directory: &SessionDirectory) -> bool {
        let restore = self.load_restore(directory).filter(|restore| restore.rendering.is_none());
        let Some((restore, transcript)) = restore.zip(self.find_caller_transcript()) else { return false };
        let mut response_ids = HashSet::new();
        let read_result = transcript.for_each_record(restore.transcript_offset..u64::MAX, |record, _| {
            if let Some(Event::Response(response)) = record.to_parsed_record().map(|parsed| parsed.event) {
                response_ids.insert(response.id.map(|id| id.as_bytes().to_vec()));
            }
        });
        read_result.is_ok() && response_ids.len() > 1
    }

    /// Returns whether the transcript has a response after the byte `offset`, or has been truncated before it.
    ///
    /// The client writes records late, so a response that shortly precedes both `rendered_at` and the compaction
    /// marker belongs to the compacted conversation, and does not count.
    fn has_response_after(&self, offset: u64, rendered_at: Time) -> bool {
        let Some(transcript) = self.find_caller_transcript() else { return false };
        let mut follows_marker = false;
        let response = transcript.find_map_record(offset..u64::MAX, |record, _| {
            let record = record.to_parsed_record()?;
            follows_marker |= matches!(record.event, Event::Compaction(_));
            let precedes_rendering =
                record.timestamp.is_some_and(|time| (0..MAX_RECORD_WRITE_DELAY).contains(&(rendered_at - time)));
            let is_written_late = precedes_rendering && !follows_marker;
            (matches!(record.event, Event::Response(_)) && !is_written_late).then_some(())
        });
        response.is_ok_and(|response| response.is_some()) || transcript.get_end_offset().is_ok_and(|end| end < offset)
    }

    fn create_restore(&self, cause: RestoreCause) -> RestoreState {
        RestoreState {
            owner_pid: self.request.caller.pid,
            cause,
            transcript_offset: self.get_transcript_size(),
            rendering: None,
        }
    }

    fn get_transcript_size(&self) -> u64 {
        self.find_caller_transcript().and_then(|transcript| transcript.get_end_offset().ok()).unwrap_or(0)
    }

    /// Returns the transcript of the calling conversation, without the database.
    pub(super) fn find_caller_transcript(&self) -> Option<Transcript> {
        let client_directory = ClientDirectory::new(self.client, self.request.client_directory.as_ref()?);
        let session_id = self.request.session_id.as_ref()?;
        let Some(agent_id) = &self.request.sub_agent_id else {
            // In a worktree the client may name the wrong directory.
            return Transcript::from_path(&client_directory, &self.request.transcript_path)
                .ok()
                .or_else(|| TranscriptListing::find_transcript(&[client_directory], session_id));
        };
        let transcripts = self
            .client
            .locator
            .find_sub_agent_transcripts(&client_directory, &[(session_id, &self.request.transcript_path)]);
        transcripts
            .into_iter()
            .find(|transcript| transcript.sub_agent.as_ref().is_some_and(|agent| agent.id == *agent_id))
    }

    /// Returns the key of the calling conversation in the session's restores.
    fn get_restore_key(&self) -> RestoreKey {
        self.request.sub_agent_id.clone().map_or(RestoreKey::Main, RestoreKey::from)
    }

    pub(super) fn get_clear_markers(&self) -> Option<ClearMarkers> {
        ClearMarkers::from_request(self.config, self.request).filter(|_| self.request.sub_agent_id.is_none())
    }
}
