//! Builds the restored context after a compaction. It neither reads nor relies on the client's summary.

use std::path::Path;

use anyhow::anyhow;

use super::{
    Hook,
    delivery::{RenderOptions, RenderedPages},
    invocation::HookInvocation,
    messages,
    restored_context::{RestoredContext, RestoredHandoff},
};
use crate::{
    clients::{
        hooks::{HookOutput, OutputLimit},
        transcripts::Transcript,
    },
    condense::History,
    domain::{
        handoff::RestoredContentKind,
        session::{Session, shorten_session_id},
    },
    status::SessionStatus,
    storage::{
        handoffs::HandoffDocument,
        state::{HandoffVersion, RestoreReceipt, RestoreTrigger},
    },
    util::{text::format_count, time, tokens::Tokens},
};

/// The restored context names the files of this many earlier handoffs.
const MAX_EARLIER_HANDOFFS: usize = 3;

/// The inputs of one session's restored context.
pub(super) struct RestoreInput<'a> {
    /// The sentence that names the cause of the restore: a compaction or a `/clear`.
    pub cause_sentence: String,
    pub handoff: Option<&'a HandoffDocument>,
    /// Completes the sentence that says when the handoff was written.
    pub provenance_clause: String,
    pub history: &'a History,
    /// The size in tokens of the conversation that was replaced.
    pub context_tokens: Tokens,
}

impl HookInvocation<'_> {
    pub(super) fn get_output_limit(&self, options: RenderOptions) -> OutputLimit {
        OutputLimit {
            default_page_count: options.max_page_count,
            ..self.client.hook_protocol.get_output_limit(self.request)
        }
    }

    pub(super) fn format_introduction(&self, cause: &str) -> String {
        let search_hint =
            self.record_error(self.paths.format_recall_command()).map(|command| messages::format_search_hint(&command));
        format!("{cause} {}\n", search_hint.unwrap_or_default())
    }
}

impl Hook<'_> {
    /// Renders the pages. `announced_cycle` is the cycle in which the client announced the compaction.
    pub(super) fn restore_after_compaction(
        &self,
        status: &SessionStatus,
        announced_cycle: Option<i64>,
        options: RenderOptions,
    ) -> RenderedPages {
        let session = &status.session;
        // Usually the compaction record is not in the transcript yet, or no response has followed that record.
        let is_compaction_recorded = session.cycle() > 0 && session.get_last_response_in_cycle().is_none();
        let likely_cycle = session.cycle() - i64::from(is_compaction_recorded);
        let cycle = announced_cycle
            .filter(|cycle| (session.cycle() - 1..=session.cycle()).contains(cycle) && *cycle >= 0)
            .unwrap_or(likely_cycle);
        let history = self.read_history(session, &status.transcript_path, cycle);
        let handoff = self.get_store().load_newest_handoff(session);

        // After two compactions in a row, the previous cycle's handoff is still current, as no turn has followed it.
        let is_current = |handoff: &HandoffDocument| {
            (handoff.session_id == session.id && handoff.version.cycle == cycle)
                || (session.get_last_response_in_cycle().is_none()
                    && Some(handoff.version.written_at) >= session.response_turn_started_at)
        };
        let readable_handoff = handoff.as_ref().filter(|handoff| !handoff.text.is_empty());
        let written_at =
            readable_handoff.filter(|handoff| is_current(handoff)).map(|handoff| handoff.version.written_at);
        let receipt = RestoreReceipt {
            trigger: RestoreTrigger::Compaction { ended_cycle: cycle },
            restored_at: options.now,
            has_handoff: readable_handoff.is_some(),
            handoff_written_at: written_at,
        };

        let compaction = session.last_compaction.as_ref().filter(|_| cycle < session.cycle());
        let context_size = compaction
            .and_then(|compaction| compaction.tokens_before)
            .or(session.get_plausible_context_tokens())
            .unwrap_or(0);
        let mut cause = "This conversation has been compacted.".to_owned();
        let mut provenance = String::new();
        match &handoff {
            Some(handoff) => provenance = self.describe_provenance(handoff, session, cycle, &history),
            None => cause += " No handoff was written.",
        }
        let input = RestoreInput {
            cause_sentence: cause,
            handoff: handoff.as_ref(),
            provenance_clause: provenance,
            history: &history,
            context_tokens: context_size,
        };
        self.render_restored_context(session, input, receipt, options)
    }

    /// Returns an empty history if the transcript cannot be read, so that the handoff is still restored.
    pub(super) fn read_history(&self, session: &Session, transcript_path: &Path, cycle: i64) -> History {
        let try_read =
            || self.get_store().read_history(Transcript::from_session(session, transcript_path)?, session, cycle);
        self.invocation.record_error(try_read()).unwrap_or_default()
    }

    pub(super) fn render_restored_context(
        &self,
        session: &Session,
        input: RestoreInput,
        receipt: RestoreReceipt,
        options: RenderOptions,
    ) -> RenderedPages {
        let RestoreInput {
            cause_sentence: cause,
            handoff,
            provenance_clause: provenance,
            history,
            context_tokens: context_size,
        } = input;
        let restored_handoff = handoff.map(|document| {
            let store = self.get_store();
            let other_paths = store
                .list_handoff_files(&session.id)
                .into_iter()
                .map(|handoff| handoff.path)
                .filter(|path| *path != document.path);
            RestoredHandoff {
                document,
                provenance_clause: provenance,
                earlier_paths: other_paths.take(MAX_EARLIER_HANDOFFS).collect(),
            }
        });
        let context = RestoredContext {
            introduction: self.invocation.format_introduction(&cause),
            handoff: restored_handoff,
            history,
            budget_bytes: self.config.handoff.compute_restore_budget_bytes(context_size),
        };
        let (page_texts, prompts) = context.render_pages(self.invocation.get_output_limit(options), options.now);
        let mut pages: Vec<HookOutput> =
            page_texts.into_iter().map(|text| HookOutput { text, ..HookOutput::default() }).collect();

        let handoff_age =
            handoff.map(|handoff| time::format_time_ago(handoff.version.written_at, self.now)).unwrap_or_default();
        let outcome = RestoredContentKind::from_handoff_presence(receipt.has_handoff, receipt.handoff_written_at);
        let description = messages::describe_restore(outcome, &handoff_age, prompts, self.invocation.client.agent_name);
        let mut notice = format!("context-watch: {description}.");
        if let Some(HandoffDocument { path, error: Some(error), .. }) = handoff {
            self.invocation.errors.borrow_mut().push(anyhow!("the handoff {}: {error}", path.display()));
            notice += &format!(" The handoff has an error: {error}.");
        }
        pages[0].notice = Some(notice);
        if self.invocation.should_alert_in_terminal && receipt.trigger != RestoreTrigger::Clear {
            pages[0].alert = Some(format!("{} was compacted, and {description}.", session.format_display_name()));
        }
        RenderedPages { pages, receipt: Some(receipt) }
    }

    fn describe_provenance(
        &self,
        handoff: &HandoffDocument,
        session: &Session,
        cycle: i64,
        history: &History,
    ) -> String {
        if handoff.session_id != session.id {
            format!(" in session {}, which this one continues", shorten_session_id(&handoff.session_id))
        } else if handoff.version.cycle < cycle {
            ", before an earlier compaction".to_owned()
        } else if self
            .database
            .load_handoff_progress(&session.id, cycle)
            .is_ok_and(|progress| progress.is_invalidated_by_rewind(session))
        {
            ", before a rewind, so it may describe work that was abandoned".to_owned()
        } else {
            match count_steps_after(history, &handoff.version) {
                0 => ", and no work followed it".to_owned(),
                step_count => format!(", and {} of work followed it", format_count(step_count, "step")),
            }
        }
    }
}

/// Counts the steps of work that followed the handoff `version`: by offset if that is known, and otherwise by time.
pub(super) fn count_steps_after(history: &History, version: &HandoffVersion) -> usize {
    match version.transcript_offset {
        Some(handoff_offset) => history.count_work_steps(|offset, _| offset >= handoff_offset),
        None => history.count_work_steps(|_, time| time > version.written_at),
    }
}
