//! Finds the sections of a Markdown text, and truncates it at a section boundary.

use std::ops::Range;

use pulldown_cmark::{Event, HeadingLevel, Parser, Tag};

use crate::util::text::truncate_utf16;

/// A text is truncated at a section boundary only if that leaves at most this much of the limit unused.
const MAX_UNUSED_BYTES: usize = 600;
const SHORT_ID_LENGTH: usize = 8;

/// Returns the level and the byte range of each heading in `text`.
fn parse_headings(text: &str) -> impl Iterator<Item = (HeadingLevel, Range<usize>)> {
    Parser::new(text).into_offset_iter().filter_map(|(event, range)| match event {
        Event::Start(Tag::Heading { level, .. }) => Some((level, range)),
        _ => None,
    })
}

/// Truncates `text` to `max_length` UTF-16 code units: at a nearby section boundary, or else at a line end.
pub fn truncate_at_section(text: &str, max_length: usize) -> &str {
    let prefix = truncate_utf16(text, max_length);
    if prefix.len() == text.len() {
        return text;
    }
    let mut section_end = None;
    let mut body_start = 0;
    for (_, heading_range) in parse_headings(text).take_while(|(_, range)| range.start <= prefix.len()) {
        let follows_body = !text[body_start..heading_range.start].trim().is_empty();
        if follows_body {
            section_end = Some(heading_range.start);
        }
        body_start = heading_range.end;
    }
    let section_end = section_end.filter(|&index| prefix.len() - index <= MAX_UNUSED_BYTES);
    let find_line_end = || prefix.rfind('\n').filter(|&index| index > prefix.len() / 2);
    let end_index = section_end.or_else(find_line_end).unwrap_or(prefix.len());
    text[..end_index].trim_end()
}

/// Returns the last section whose heading names `short_id`, with its subsections.
pub(super) fn find_last_section<'a>(text: &'a str, short_id: &str) -> Option<&'a str> {
    // Each handoff is parsed separately, so that an unclosed code fence in one does not hide the next.
    let mut boundaries = vec![0];
    boundaries.extend(text.match_indices("\n## Handoff ").map(|(index, _)| index + 1));
    boundaries.push(text.len());
    let mut chunks = boundaries.windows(2).rev().map(|bounds| &text[bounds[0]..bounds[1]]);
    chunks.find_map(|chunk| find_last_section_in_chunk(chunk, short_id))
}

fn find_last_section_in_chunk<'a>(chunk: &'a str, short_id: &str) -> Option<&'a str> {
    let short_id = short_id.to_lowercase();
    let mut section_range = None;
    // The heading level of `section_range`, until its end has been found.
    let mut open_level = None;
    for (level, heading_range) in parse_headings(chunk) {
        if open_level.is_some_and(|open_level| level > open_level) {
            continue;
        }
        if open_level.is_some() {
            section_range = section_range.map(|range: Range<usize>| range.start..heading_range.start);
            open_level = None;
        }
        if is_first_id_in_heading(&chunk[heading_range.clone()].to_lowercase(), &short_id) {
            section_range = Some(heading_range.start..chunk.len());
            open_level = Some(level);
        }
    }
    section_range.map(|range| chunk[range].trim_end())
}

/// Returns whether `short_id` is the first id in `heading`. A later id names the session that the author continues.
fn is_first_id_in_heading(heading: &str, short_id: &str) -> bool {
    let Some((prefix, _)) = heading.split_once(short_id) else { return false };
    let is_date = |word: &str| word.parse::<jiff::civil::Date>().is_ok();
    let is_id = |word: &str| {
        word.len() == SHORT_ID_LENGTH && word.bytes().all(|byte| byte.is_ascii_hexdigit()) && !is_date(word)
    };
    !prefix.split(|character: char| !character.is_alphanumeric()).any(is_id)
}

/// Returns the source text of each heading in `text`, without its `#` markers.
pub fn list_heading_titles(text: &str) -> impl Iterator<Item = &str> {
    parse_headings(text).map(|(_, range)| text[range].trim_matches(['#', ' ', '\r', '\n']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncates_at_section_boundary_and_ignores_comments_in_code_blocks() {
        let text = "# T\n## A\none\n## B\n```sh\n# comment\nrun\n```\n## C\nthree\n";
        assert_eq!(truncate_at_section(text, 36), "# T\n## A\none");
        assert_eq!(truncate_at_section(text, 45), "# T\n## A\none\n## B\n```sh\n# comment\nrun\n```");
        assert_eq!(truncate_at_section(text, 99), text);
        assert_eq!(
            truncate_at_section("# T\n## A\n😀😀😀😀😀😀😀😀😀😀😀😀😀😀😀😀😀😀😀😀", 40).matches('😀').count(),
            15
        );
    }

    #[test]
    fn last_matching_section_ends_at_next_heading_of_same_level() {
        let text = "## ab12 first\nold\n## ab12 second\r\nnew\n### About ab12\nmore\n## cd34\nab12 in a body\n";
        assert_eq!(find_last_section(text, "ab12"), Some("## ab12 second\r\nnew\n### About ab12\nmore"));
        assert_eq!(find_last_section(text, "ef56"), None);
    }

    #[test]
    fn unclosed_code_fence_does_not_hide_next_handoff() {
        let unclosed_fence = "## Handoff ab12\n```\nmine\n## Handoff cd34\ntheirs";
        assert_eq!(
            ["ab12", "cd34"].map(|id| find_last_section(unclosed_fence, id).unwrap().lines().last()),
            [Some("mine"), Some("theirs")]
        );
    }

    #[test]
    fn matches_only_first_id_in_heading() {
        assert_eq!(find_last_section("## Handoff 611b111c (continues f26576b0)", "f26576b0"), None);
        assert!(find_last_section("## 20261231 f26576b0", "f26576b0").is_some());
    }
}
