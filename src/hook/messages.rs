//! The texts that the hook sends to the model and the user.
//!
//! They are declarative and not repeated: a model may treat commands as a prompt injection, and
//! warnings cause agents to stop.

use std::path::Path;

use crate::{
    condense::PromptCount,
    domain::event::PLACEHOLDER_PREFIX,
    domain::handoff::{HandoffRequestKind, RestoredContentKind},
    redaction::mask_secrets,
    status::SessionStatus,
    storage::{markdown::truncate_at_section, side_request::HANDOFF_END_MARKER, store::Store},
    util::{
        time::{self, Time},
        tokens::format_integer,
    },
};

pub(super) const SUMMARY_INSTRUCTIONS: &str = "Keep these in the summary, exactly as they appeared: measured \
values with their units and conditions; identifiers and versions; mistakes that were made, and their fixes.";

const HANDOFF_INSTRUCTIONS: &str = "\
Summaries lose three things, so the handoff starts with them, exactly as they appeared:
- measured values, with their units and conditions;
- identifiers and versions: paths, commits, ids, commands;
- mistakes and their fixes.
It also holds the goal, the user's constraints, the decisions with their reasons, the next step, and the command that \
verifies it. It is Markdown with a heading for each topic, in the language of this conversation, and under 7,000 \
characters, so that all of it comes back.";

const CONTINUE_INSTRUCTION: &str =
    "After that the work goes on as before; there is no need to stop, shorten or wrap up anything.";

/// Three times the requested size of a handoff.
const MAX_QUOTED_HANDOFF_CHARS: usize = 21_000;

/// The existing handoff that a side request must update.
pub(super) enum PreviousHandoff<'a> {
    None,
    /// The handoff has been restored, so it is already in the model's context.
    EarlierCycle,
    CurrentCycle {
        text: &'a str,
    },
}

/// Returns the text that asks the agent to write its handoff.
pub fn format_handoff_request(request: HandoffRequestKind, status: &SessionStatus, store: &Store, now: Time) -> String {
    let session = &status.session;
    let context_size = format_integer(session.get_context_tokens().unwrap_or(0));
    let limit = format_integer(status.limit.tokens);
    let consequence =
        if status.limit.auto_compacts { "replaces it with a summary" } else { "can send no more requests" };
    let product = status.client_directory.client.product_name;
    let introduction = format!(
        "context-watch: this conversation is at {context_size} tokens, and at about {limit} {product} {consequence}."
    );
    let path = status.handoff_path.display();
    let destination = match store.get_project_document_path(session) {
        Some(_) => format!(
            "a new last section of {path}, headed \"## Handoff {}\", with ### for its topics and the rest of that file \
             left as it is",
            session.get_short_id()
        ),
        None => format!("the file {path}"),
    };
    let progress = &status.handoffs.current;
    let is_abandoned = progress.is_invalidated_by_rewind(session);
    if request == HandoffRequestKind::Reminder
        && !is_abandoned
        && let Some(written_at) = progress.written_at
    {
        return format!(
            "{introduction} The handoff in {path} was written {}. This is the last moment to add what has happened \
             since: measured values, identifiers and versions, mistakes and their fixes, and the next step, \
             within 7,000 characters in all. {CONTINUE_INSTRUCTION}",
            time::format_time_ago(written_at, now)
        );
    }
    let reason = match request {
        HandoffRequestKind::Initial => {
            "The user has set up a handoff note for this moment, which is restored after the compaction."
        }
        HandoffRequestKind::Reminder => {
            "The handoff note that the user has set up is not written yet, and this is the last reminder."
        }
        HandoffRequestKind::OnDemand => {
            "The user asks for a handoff note, which is restored after a compaction or a /clear."
        }
    };
    let has_earlier_handoff = store.load_newest_handoff(session).is_some();
    let carry_over_instruction = if is_abandoned {
        " The handoff that is there now is about work that was rewound. It has to be read first, and this one replaces it."
    } else if progress.written_at.is_some() {
        " It replaces the handoff that is there now, which has to be read first, and keeps what still matters from it."
    } else if has_earlier_handoff {
        " It carries forward what still matters from the last handoff, which came back after the last compaction."
    } else {
        ""
    };
    let closing = if request == HandoffRequestKind::OnDemand {
        "Nothing else is asked for in this turn."
    } else {
        CONTINUE_INSTRUCTION
    };
    format!(
        "{introduction} {reason} It is due now, as {destination}\n\n\
         {HANDOFF_INSTRUCTIONS}{carry_over_instruction}\n\n{closing}"
    )
}

pub(super) fn format_side_request_prompt(previous_handoff: PreviousHandoff) -> String {
    let carry_over_instruction = match previous_handoff {
        PreviousHandoff::CurrentCycle { text } => format!(
            "It replaces this handoff, and keeps what still matters from it:\n<handoff>\n{}\n</handoff>\n\n",
            truncate_at_section(&mask_secrets(text), MAX_QUOTED_HANDOFF_CHARS).replace("</", "&lt;/")
        ),
        PreviousHandoff::EarlierCycle => {
            "It carries forward what still matters from the last handoff, which came back earlier.\n\n".into()
        }
        PreviousHandoff::None => String::new(),
    };
    format!(
        "context-watch: this conversation will be replaced with a summary. The user has set up a handoff note for that, \
         which is restored afterwards. This is a side request for it, which the conversation will not see.\n\n\
         {HANDOFF_INSTRUCTIONS}\n\n{carry_over_instruction}Reply with the handoff alone, and call no tool. \
         Its last line is: {HANDOFF_END_MARKER}"
    )
}

pub(super) fn format_search_hint(command: &str) -> String {
    format!("Anything that was said, run or printed before it can be looked up with `{command} WORDS`.")
}

/// Describes a restore for the user. The status line and the alert distinguish the same three outcomes.
pub(super) fn describe_restore(
    outcome: RestoredContentKind,
    handoff_age: &str,
    prompts: PromptCount,
    agent: &str,
) -> String {
    let mut transcript = "the condensed transcript".to_owned();
    if prompts.restored < prompts.total {
        transcript += &format!(" ({} of {} prompts)", prompts.restored, prompts.total);
    }
    match outcome {
        RestoredContentKind::CurrentHandoff => format!("the handoff is back, written {handoff_age}, with {transcript}"),
        RestoredContentKind::OlderHandoff => {
            format!("only an older handoff came back, written {handoff_age}, with {transcript}")
        }
        RestoredContentKind::TranscriptOnly => format!("no handoff came back, so {agent} gets only {transcript}"),
    }
}

/// Formats the message that replaces the summary in an instant compaction. `sections` is Markdown with headings.
pub(super) fn format_placeholder(handoff_path: &Path, recall_command: &str, sections: &str) -> String {
    format!(
        "{PLACEHOLDER_PREFIX} Do not rewind to this message, which is not from the user. The last exchanges follow verbatim, and then the \
         restored context. If that is missing, continue from the handoff below, which is kept in {}, \
         and search the earlier conversation with \
         `{recall_command} WORDS`.\n{sections}",
        handoff_path.display()
    )
}
