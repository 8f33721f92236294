//! Dispatches a hook request to the handler of its event.

use anyhow::Result;

use super::{
    Conversation, Hook,
    invocation::{DatabaseAccess, HookInvocation},
    messages, permission,
};
use crate::{
    clients::hooks::{FileAccessRequest, HookEvent, HookResponse, InstantCompactionTrigger},
    domain::{session::SessionMode, side_request::SideRequestOffer},
    storage::{session_directory::SessionDirectory, state::RestoreCause},
    util::time::{Millis, SECOND},
};

/// The client runs all hooks of an event concurrently, so requests within this duration belong to one compaction.
const DUPLICATE_COMPACTION_WINDOW: Millis = 10 * SECOND;
/// Hook requests within this duration belong to one `/handoff` command.
const DUPLICATE_COMMAND_WINDOW: Millis = SECOND;

impl HookInvocation<'_> {
    /// Handles the request, and prints the response if there is one.
    pub fn run(&self) -> Result<()> {
        let Some(session_id) = self.request.session_id.as_deref() else { return Ok(()) };
        if !self.config.clients.contains(&self.client) || (self.is_sub_agent() && self.is_excluded_batch_run()) {
            return Ok(());
        }
        let directory = SessionDirectory::new(self.config, session_id);
        match &self.request.event {
            HookEvent::PromptOrToolUse { is_prompt } => self.handle_prompt_or_tool_use(&directory, *is_prompt),
            HookEvent::BeforeCompaction => self.handle_before_compaction(&directory),
            HookEvent::AfterCompaction => self.handle_after_compaction(&directory),
            HookEvent::SideRequestResult(Some(result)) => self.handle_side_request_result(session_id, result),
            // The remaining events apply to the main conversation only.
            _ if self.is_sub_agent() => Ok(()),
            HookEvent::SessionStart { is_fork } => self.handle_session_start(&directory, *is_fork),
            HookEvent::SessionStartByClear => self.handle_session_start_by_clear(&directory),
            HookEvent::SessionEndByClear => self.handle_session_end_by_clear(session_id),
            // The remaining events are handled by the first hook entry only.
            _ if !self.is_first_hook_entry() => Ok(()),
            HookEvent::SessionEnd => self.handle_session_end(),
            HookEvent::HandoffCommand => self.handle_handoff_command(),
            HookEvent::PermissionRequest(Some(file_access)) => self.handle_permission_request(file_access),
            HookEvent::SideRequestOffer(Some(offer)) => self.handle_side_request_offer(offer),
            HookEvent::InstantCompaction(trigger) => self.handle_instant_compaction(*trigger),
            HookEvent::LimitReport(_) | HookEvent::SideRequestOffer(None) | HookEvent::SideRequestResult(None) => {
                self.handle_plugin_report()
            }
            HookEvent::PermissionRequest(None) | HookEvent::StatusLine(_) | HookEvent::Other => Ok(()),
        }
    }

    fn handle_prompt_or_tool_use(&self, directory: &SessionDirectory, is_prompt: bool) -> Result<()> {
        if self.is_sub_agent() {
            return self.deliver_missed_page(directory, is_prompt).map(drop);
        }
        if !self.is_first_hook_entry() {
            return Ok(());
        }
        let has_printed = self.deliver_missed_page(directory, is_prompt)?;
        if has_printed {
            return Ok(());
        }
        // Only the database prevents a repeated handoff request.
        self.respond_to_conversation(DatabaseAccess::Required, |hook, conversation| {
            let Some(status) = &conversation.status else { return Ok(None) };
            hook.link_to_parent(status);
            if conversation.is_batch {
                return Ok(None);
            }
            Ok(hook.request_handoff_if_due(status)?.map(HookResponse::AddContext))
        })
    }

    fn handle_before_compaction(&self, directory: &SessionDirectory) -> Result<()> {
        if self.is_sub_agent() {
            self.record_error(self.record_compaction_start(directory, None));
            return self.print_response(HookResponse::SummaryInstructions(messages::SUMMARY_INSTRUCTIONS));
        }
        self.record_error(self.migrate_stored_files());
        if !self.is_first_hook_entry() {
            return Ok(());
        }
        self.respond_to_conversation(DatabaseAccess::Optional, |hook, Conversation { status, session, .. }| {
            if status.is_none() {
                return Ok(None);
            }
            let directory = hook.get_store().get_session_directory(&session.id);
            self.record_error(self.record_compaction_start(&directory, Some(session.cycle())));
            let is_first_request = hook.claim_event(session, DUPLICATE_COMPACTION_WINDOW)?;
            if !is_first_request {
                return Ok(None);
            }
            Ok(Some(HookResponse::SummaryInstructions(messages::SUMMARY_INSTRUCTIONS)))
        })
    }

    fn handle_after_compaction(&self, directory: &SessionDirectory) -> Result<()> {
        if self.is_excluded_batch_run() {
            return Ok(());
        }
        let cause = RestoreCause::Compaction { cycle: None };
        if self.is_sub_agent() {
            return self.deliver_assigned_page(directory, cause);
        }
        self.record_error(self.migrate_stored_files());
        let added_wait = self.wait_for_handoff(directory);
        self.deliver_assigned_page(directory, cause)?;
        if !self.is_first_hook_entry() || (added_wait.is_none() && !self.config.handoff.snapshots_enabled) {
            return Ok(());
        }
        self.respond_to_conversation(DatabaseAccess::Optional, |hook, Conversation { status, session, .. }| {
            if let Some(added_wait) = added_wait {
                self.record_error(hook.record_added_wait(session, added_wait));
            }
            // The event before the compaction is too early for this, as the client may precompute its summary.
            if let Some(status) = status.as_ref().filter(|_| self.config.handoff.snapshots_enabled) {
                let is_first_request = hook.claim_event(session, DUPLICATE_COMPACTION_WINDOW)?;
                if is_first_request {
                    hook.save_snapshot(status);
                }
            }
            Ok(None)
        })
    }

    fn handle_instant_compaction(&self, trigger: InstantCompactionTrigger) -> Result<()> {
        if !self.config.handoff.instant_compaction_enabled {
            return Ok(());
        }
        self.respond_to_conversation(DatabaseAccess::Required, |hook, conversation| match &conversation.status {
            Some(status) if !conversation.is_batch => hook.evaluate_instant_compaction(status, trigger),
            _ => Ok(None),
        })
    }

    fn handle_session_start(&self, directory: &SessionDirectory, is_fork: bool) -> Result<()> {
        self.record_error(self.migrate_stored_files());
        if !self.is_first_hook_entry() {
            return Ok(());
        }
        if let Some(markers) = self.get_clear_markers() {
            markers.delete_stale();
        }
        self.record_error(self.recover_state_at_session_start(directory, is_fork));
        self.respond_to_conversation(DatabaseAccess::Required, |hook, Conversation { status, session, .. }| {
            if status.as_ref().is_some_and(|status| status.handoffs.current.requested_at.is_some()) {
                hook.get_store().prepare_handoff_directory(session)?;
            }
            Ok(None)
        })
    }

    fn handle_session_start_by_clear(&self, directory: &SessionDirectory) -> Result<()> {
        let predecessor_id = self.get_clear_markers().and_then(|markers| markers.find_predecessor_id());
        let Some(predecessor_id) = predecessor_id else { return Ok(()) };
        self.deliver_assigned_page(directory, RestoreCause::Clear { predecessor_id })
    }

    fn handle_session_end_by_clear(&self, session_id: &str) -> Result<()> {
        self.record_error(self.migrate_stored_files());
        if !self.is_first_hook_entry() {
            return Ok(());
        }
        if let Some(markers) = self.get_clear_markers() {
            self.record_error(markers.create(session_id));
        }
        self.record_request(DatabaseAccess::Optional)
    }

    fn handle_session_end(&self) -> Result<()> {
        self.respond_to_conversation(DatabaseAccess::Required, |hook, conversation| {
            if conversation.status.is_some() {
                hook.get_store().store_and_prune_drafts(&conversation.session, true);
            }
            Ok(None)
        })
    }

    fn handle_handoff_command(&self) -> Result<()> {
        self.respond_to_conversation(DatabaseAccess::Required, |hook, conversation| {
            let Some(status) = &conversation.status else { return Ok(None) };
            let is_first_request = hook.claim_event(&conversation.session, DUPLICATE_COMMAND_WINDOW)?;
            if !is_first_request {
                return Ok(None);
            }
            Ok(Some(HookResponse::AddContext(hook.request_handoff_on_demand(status)?)))
        })
    }

    fn handle_permission_request(&self, file_access: &FileAccessRequest) -> Result<()> {
        if !permission::may_target_handoff(&file_access.path, self.config) {
            return Ok(());
        }
        self.respond_to_conversation(DatabaseAccess::Optional, |hook, Conversation { status, session, .. }| {
            let is_allowed = hook.is_file_access_allowed(file_access, session, status.as_ref());
            Ok(is_allowed.then_some(HookResponse::AllowToolCall))
        })
    }

    fn handle_side_request_offer(&self, offer: &SideRequestOffer) -> Result<()> {
        self.respond_to_conversation(DatabaseAccess::Required, |hook, conversation| match &conversation.status {
            Some(status) if !conversation.is_batch => hook.evaluate_side_request_offer(status, offer),
            _ => Ok(None),
        })
    }

    /// Handles a plugin message that has no response: a limit report, or a malformed message.
    fn handle_plugin_report(&self) -> Result<()> {
        self.record_request(DatabaseAccess::Required)
    }

    /// Stores the values that the request reports, and updates the session from its transcript.
    fn record_request(&self, access: DatabaseAccess) -> Result<()> {
        self.with_database(access, |hook| hook.refresh_status()).map(drop)
    }

    /// Records the request, passes the calling conversation to `build_response`, and prints the response, if any.
    fn respond_to_conversation(
        &self,
        access: DatabaseAccess,
        build_response: impl Fn(&Hook, &Conversation) -> Result<Option<HookResponse>>,
    ) -> Result<()> {
        let response = self.with_database(access, |hook| match hook.load_conversation()? {
            Some(conversation) => build_response(hook, &conversation),
            None => Ok(None),
        })?;
        response.map_or(Ok(()), |response| self.print_response(response))
    }

    fn is_sub_agent(&self) -> bool {
        self.request.sub_agent_id.is_some()
    }

    /// Returns false for the hook entries that exist only to print page 2 or later of a restored context.
    fn is_first_hook_entry(&self) -> bool {
        self.page_number <= Some(1)
    }

    fn is_excluded_batch_run(&self) -> bool {
        self.request.caller.session_mode == Some(SessionMode::Batch) && !self.config.handoff.includes_batch_sessions
    }
}
