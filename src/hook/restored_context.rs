//! Renders the restored context: the handoff, the current state and the condensed transcript, within
//! the client's limits.

use std::path::PathBuf;

use super::pages::paginate;
use crate::{
    clients::hooks::OutputLimit,
    condense::{Block, History, PromptCount, Section},
    storage::{
        handoffs::HandoffDocument,
        markdown::{list_heading_titles, truncate_at_section},
    },
    util::{
        text::{sanitize_lines, truncate_middle_utf16},
        time::{self, Time},
    },
};

/// If the handoff and the transcript do not both fit, the pages' capacity divided by this value is reserved for the
/// transcript, and the handoff gets the rest.
const TRANSCRIPT_RESERVE_DIVISOR: usize = 5;
/// An upper bound for a page's label, heading and frame, and for the space at its end that stays empty.
const PAGE_OVERHEAD_SIZE: usize = 400;
/// An upper bound for the handoff's heading.
const HANDOFF_HEADING_SIZE: usize = 800;
const MAX_OMITTED_HEADINGS_CHARS: usize = 200;

pub struct RestoredContext<'a> {
    /// The first sentences, which say what happened and how to search.
    pub introduction: String,
    pub handoff: Option<RestoredHandoff<'a>>,
    pub history: &'a History,
    /// The budget for everything but the handoff.
    pub budget_bytes: usize,
}

pub struct RestoredHandoff<'a> {
    pub document: &'a HandoffDocument,
    /// Completes the sentence that says when the handoff was written.
    pub provenance_clause: String,
    pub earlier_paths: Vec<PathBuf>,
}

impl RestoredContext<'_> {
    /// Returns at most `limit.default_page_count` pages, and how many prompts they hold.
    pub fn render_pages(&self, limit: OutputLimit, now: Time) -> (Vec<String>, PromptCount) {
        let capacity = limit.default_page_count * (limit.max_length - PAGE_OVERHEAD_SIZE);
        let reserved_bytes = capacity / TRANSCRIPT_RESERVE_DIVISOR;
        let min_transcript_bytes = if self.handoff.is_some() { self.history.render(reserved_bytes).len() } else { 0 };
        let mut handoff_size = capacity.saturating_sub(min_transcript_bytes + self.introduction.len());
        let mut transcript_bytes = self.budget_bytes.saturating_sub(self.introduction.len());
        loop {
            let handoff = self.handoff.as_ref().map(|handoff| self.render_handoff(handoff, handoff_size, limit, now));
            let handoff_bytes = handoff.as_ref().map_or(0, |section| section.render().len());
            let condensed = self.history.condense(transcript_bytes);
            let sections: Vec<&Section> = handoff.iter().chain(&condensed.sections).collect();
            let pages = paginate(&self.introduction, &sections, limit, now);

            // Labels, dates and escapes are known only after pagination, so the budget is reduced by the excess.
            let total_bytes: usize = pages.iter().map(|page| page.len() + 1).sum();
            let excess_page_bytes: usize = pages.iter().skip(limit.default_page_count).map(String::len).sum();
            let excess_bytes = excess_page_bytes.max(total_bytes.saturating_sub(self.budget_bytes + handoff_bytes));
            // The handoff is truncated only when the pages overflow and the transcript is within `reserved_bytes`.
            let can_truncate_handoff = handoff.is_some() && handoff_size > 0 && excess_page_bytes > 0;
            if excess_bytes == 0 || (transcript_bytes == 0 && !can_truncate_handoff) {
                return (pages, condensed.prompts);
            }
            let used_bytes = condensed.sections.iter().map(|section| section.render().len()).sum();
            let reduced_bytes =
                transcript_bytes.min(used_bytes).saturating_sub(excess_bytes.max(PAGE_OVERHEAD_SIZE / 4));
            let floor_bytes = if can_truncate_handoff { reserved_bytes } else { 0 };
            if !can_truncate_handoff || transcript_bytes.min(used_bytes) > floor_bytes {
                transcript_bytes = reduced_bytes.max(floor_bytes);
            } else {
                handoff_size = handoff_size.saturating_sub(PAGE_OVERHEAD_SIZE.max(handoff_size / 20));
            }
        }
    }

    /// Renders `handoff`, truncated to `max_size`, which is in the units of `limit`.
    fn render_handoff(&self, handoff: &RestoredHandoff, max_size: usize, limit: OutputLimit, now: Time) -> Section {
        let HandoffDocument { version, path, error, text, .. } = handoff.document;
        let age = time::format_time_ago(version.written_at, now);
        let mut heading = format!(
            "## The handoff\nIt was written {age}{}. It is kept in {}",
            handoff.provenance_clause,
            path.display()
        );
        heading.extend(error.iter().map(|error| format!("\nNote that {error}.")));
        heading.extend(handoff.earlier_paths.iter().map(|path| format!("\nAn earlier one is {}", path.display())));

        let full_text = sanitize_lines(&self.history.get_redactor().redact(text.trim()));
        let max_text_size = max_size.saturating_sub(HANDOFF_HEADING_SIZE);
        let mut kept_text = truncate_at_section(&full_text, max_text_size);
        let kept_size = (limit.measure_length)(kept_text);
        if kept_size > max_text_size {
            kept_text = truncate_at_section(kept_text, max_text_size * kept_text.chars().count() / kept_size);
        }
        if kept_text.len() < full_text.len() {
            let omitted_headings: String =
                list_heading_titles(&full_text[kept_text.len()..]).map(|title| format!(" {title};")).collect();
            let omitted_headings =
                truncate_middle_utf16(&omitted_headings, MAX_OMITTED_HEADINGS_CHARS).replace('<', "&lt;");
            heading += &format!("\nIts end did not fit here, and is in that file.{omitted_headings}");
        }
        Section { heading, tag: "handoff", blocks: kept_text.split('\n').map(Block::from_line).collect() }
    }
}
