//! `/clear`: the new session continues the old one only if a handoff was written, and no work followed it.

use anyhow::Result;

use super::{
    Hook,
    delivery::{RenderOptions, RenderedPages},
    restore::{RestoreInput, count_steps_after},
};
use crate::{
    clients::hooks::HookOutput,
    domain::session::Session,
    ingest::catch_up,
    status::StatusLoader,
    storage::{
        handoffs::HandoffDocument,
        state::{LinkKind, ParentLink, RestoreReceipt, RestoreTrigger},
    },
};

impl Hook<'_> {
    /// Returns `None` if the session `predecessor_id` has no handoff to carry over.
    pub(super) fn restore_after_clear(
        &self,
        successor: &Session,
        predecessor_id: &str,
        options: RenderOptions,
    ) -> Result<Option<RenderedPages>> {
        if let Some(transcript) = self.find_transcript(predecessor_id)? {
            catch_up::ingest_transcript(self.database, &transcript)?;
        }
        let store = self.get_store();
        let Some(predecessor) =
            StatusLoader::new(self.database, self.config, self.now).refresh_status(predecessor_id)?
        else {
            return Ok(None);
        };
        let handoff = store.load_newest_handoff(&predecessor.session);
        let Some(handoff) = handoff.filter(|handoff| handoff.session_id == predecessor_id) else { return Ok(None) };
        let version = handoff.version;
        // A side request writes its handoff automatically, so it does not show that the user intends to continue.
        let requested_at = store.get_session_directory(predecessor_id).load_state_or_default().handoff_requested_at;
        if version.is_from_side_request && requested_at.is_none() {
            return Ok(None);
        }
        let cycle = predecessor.session.cycle();
        let short_id = predecessor.session.get_short_id();
        let history = self.read_history(&predecessor.session, &predecessor.transcript_path, cycle);
        let mut receipt = RestoreReceipt {
            trigger: RestoreTrigger::Clear,
            restored_at: options.now,
            has_handoff: false,
            handoff_written_at: None,
        };

        if count_steps_after(&history, &version) > 0 {
            let notice = format!(
                "context-watch: starting clean, as work went on after the handoff. `context-watch handoff {short_id}` prints it."
            );
            let pages = vec![HookOutput { text: String::new(), notice: Some(notice), alert: None }];
            return Ok((version.cycle == cycle).then_some(RenderedPages { pages, receipt: Some(receipt) }));
        }
        let link = ParentLink {
            session_id: predecessor_id.to_owned(),
            kind: LinkKind::Clear,
            branch_offset: predecessor
                .load_transcript()
                .and_then(|transcript| transcript.get_end_offset())
                .unwrap_or(0),
            copy_offset: None,
            branched_at: self.now,
            handoff: None,
        };
        self.invocation.record_error(store.save_parent_link(&successor.id, link, Some(&handoff)));
        // The predecessor may overwrite its own file, so the restored context gives the path of the copy.
        let copy_path = store.get_session_directory(&successor.id).get_inherited_handoff_path();
        let handoff = if copy_path.exists() { HandoffDocument { path: copy_path, ..handoff } } else { handoff };
        receipt.has_handoff = !handoff.text.is_empty();
        receipt.handoff_written_at = Some(version.written_at);
        let input = RestoreInput {
            cause_sentence: format!("This conversation takes over from session {short_id}, which was cleared."),
            handoff: Some(&handoff),
            provenance_clause: ", and no work followed it".to_owned(),
            history: &history,
            context_tokens: predecessor.session.get_plausible_context_tokens().unwrap_or(0),
        };
        Ok(Some(self.render_restored_context(successor, input, receipt, options)))
    }
}
