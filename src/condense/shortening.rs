//! Shortens one text to a size limit. Whole lines or sentences are omitted, and each omission is marked.

use std::{
    collections::{HashMap, HashSet},
    hash::BuildHasher,
    ops::Range,
};

use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::{
    domain::sentences::{has_rule_keyword, split_sentences},
    util::{pattern::Pattern, text::sanitize_lines},
};

const OMISSION_MARKER: &str = "…";
/// A longer line is split into sentences, and a longer sentence at spaces.
const MAX_SEGMENT_BYTES: usize = 200;
/// Output lines have `Priority::Repetitive` if at least this many start with the same word.
const MIN_REPETITIVE_LINE_COUNT: usize = 5;
/// The user's input keeps its repeated lines up to this size. A longer input is assumed to contain pasted text.
const MAX_TYPED_INPUT_BYTES: usize = 2_000;
const MAX_CODE_BLOCK_BYTES: usize = 500;
/// A shorter line, such as a closing brace, may repeat.
const MIN_DEDUPLICATED_LINE_BYTES: usize = 16;

/// A line of output that reports an error, a compiler's diagnostic, a total or a new commit.
static OUTCOME_LINE: Pattern = Pattern::new(
    r"(?i)\b(?:\w*error|errors|fail(?:s|ed|ures?)?|panic(?:ked)?|\w*exception|fatal|passed|total|conflict|files? changed)\b|^\[[^\]]+ [0-9a-f]{7,40}\] |\w\.\w{1,6}[:(]\d+(?:[:,]\d+)?\)?: \S|✗|✘|❌|エラー|失敗|错误|錯誤|失败|오류|실패|шибк",
);
static BOLD_TEXT: Pattern = Pattern::new(r"(?m)(^|[ (|])\*\*([^*/ \n][^*\n]*)\*\*");
static HORIZONTAL_RULE: Pattern =
    Pattern::new(r"(---)-+|(===)=+|(___)_+|(\*\*\*)\*+|(\.\.\.)\.+|(─)(?:─)+|(━)(?:━)+|(═)(?:═)+");

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TextStyle {
    /// The user's text, whose spacing is kept.
    Input,
    /// An agent's Markdown.
    Message,
    /// A program's output.
    Output,
}

/// The variants are in the order in which segments are kept.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    /// The first and the last segment, an outcome in an output, and a constraint in the user's text.
    Essential,
    HasDigit,
    Ordinary,
    /// A line of an output that starts with the same word as many others, as in a list of passed tests.
    Repetitive,
}

struct Segment {
    /// The byte range in the normalized text, with any trailing line break.
    range: Range<usize>,
    /// For a row of a table: the index of the segment that holds the table's heading.
    table_heading: Option<usize>,
}

pub(super) struct SegmentedText {
    text: String,
    segments: Vec<Segment>,
    /// Indexes of `segments`, highest priority first.
    indexes_by_priority: Vec<usize>,
}

impl SegmentedText {
    pub fn new(text: &str, style: TextStyle) -> Self {
        let text = normalize_text(text, style);
        let segments = split_segments(&text);
        let last_index = segments.len().saturating_sub(1);
        let get_first_word = |segment: &Segment| text[segment.range.clone()].split(' ').next().unwrap_or_default();
        let mut counts_by_first_word: HashMap<&str, usize> = HashMap::new();
        for segment in segments.iter().filter(|segment| style == TextStyle::Output && segment.table_heading.is_none()) {
            *counts_by_first_word.entry(get_first_word(segment)).or_default() += 1;
        }
        let get_sort_key = |&index: &usize| {
            let segment = &text[segments[index].range.clone()];
            let is_essential = index == 0
                || index == last_index
                || (style == TextStyle::Output && OUTCOME_LINE.is_match_str(segment))
                || (style == TextStyle::Input && has_rule_keyword(segment));
            let priority = if is_essential {
                Priority::Essential
            } else if counts_by_first_word.get(get_first_word(&segments[index])) >= Some(&MIN_REPETITIVE_LINE_COUNT) {
                Priority::Repetitive
            } else if segment.contains(char::is_numeric) {
                Priority::HasDigit
            } else {
                Priority::Ordinary
            };
            // A program prints its result last, so the end of an output is favoured.
            let distance_from_start = if style == TextStyle::Output { 2 * index + 1 } else { index };
            (priority, distance_from_start.min(last_index - index))
        };
        // A separator, a code fence or a heading has no information without the surrounding text.
        let has_content = |&index: &usize| {
            let segment = &text[segments[index].range.clone()];
            let is_heading = style == TextStyle::Message
                && index > 0
                && segment.starts_with('#')
                && !segment.contains(char::is_numeric);
            let is_table_heading = segments.get(index + 1).is_some_and(|next| next.table_heading == Some(index));
            segment.contains(char::is_alphanumeric) && !is_table_heading && !segment.starts_with("```") && !is_heading
        };
        let mut keep_order: Vec<usize> = (0..segments.len()).filter(has_content).collect();
        keep_order.sort_by_cached_key(get_sort_key);
        Self { text, segments, indexes_by_priority: keep_order }
    }

    /// Returns the text within about `max_bytes`. One segment is kept even if it is longer.
    pub fn shorten(&self, max_bytes: usize) -> String {
        if self.text.len() <= max_bytes {
            return self.text.clone();
        }
        let mut is_kept = vec![false; self.segments.len()];
        let mut used_bytes = 0;
        for &index in &self.indexes_by_priority {
            let required = [Some(index), self.segments[index].table_heading];
            let missing = || required.into_iter().flatten().filter(|&index| !is_kept[index]);
            let added_bytes: usize = missing().map(|index| self.segments[index].range.len()).sum();
            if used_bytes == 0 || used_bytes + added_bytes <= max_bytes {
                used_bytes += added_bytes;
                required.into_iter().flatten().for_each(|index| is_kept[index] = true);
            }
        }
        let mut shortened = String::new();
        let mut omission_start = None;
        for (index, segment) in self.segments.iter().enumerate() {
            if !is_kept[index] {
                omission_start.get_or_insert(segment.range.start);
                continue;
            }
            if let Some(omission_start) = omission_start.take() {
                shortened += self.get_omission_marker(omission_start..segment.range.start);
            }
            shortened += &self.text[segment.range.clone()];
        }
        if omission_start.is_some() {
            shortened += OMISSION_MARKER;
        }
        shortened.truncate(shortened.trim_end().len());
        shortened
    }

    /// Returns the marker that replaces `omitted_range`. The marker never joins parts of two lines into one line.
    fn get_omission_marker(&self, omitted_range: Range<usize>) -> &'static str {
        let is_line_start = |index: usize| index == 0 || self.text[..index].ends_with('\n');
        if is_line_start(omitted_range.end) {
            "…\n"
        } else if !is_line_start(omitted_range.start) && self.text[omitted_range].contains('\n') {
            "…\n… "
        } else {
            "… "
        }
    }
}

pub(super) fn hash_line(line: &str) -> u64 {
    FxBuildHasher.hash_one(line)
}

/// Returns `output` without the lines whose hashes are in `repeated_lines`. The last line is always kept.
pub(super) fn elide_repeated_lines(output: &str, repeated_lines: &FxHashSet<u64>) -> String {
    let (head, last_line) = output.trim_end().rsplit_once('\n').unwrap_or(("", output));
    let mut result = String::new();
    for line in head.lines() {
        let is_omitted = line.len() >= MIN_DEDUPLICATED_LINE_BYTES
            && repeated_lines.contains(&hash_line(line))
            && !is_exempt_from_deduplication(line);
        result.extend([if is_omitted { OMISSION_MARKER } else { line }, "\n"]);
    }
    result + last_line
}

/// Returns whether `line` is an outcome line or a table row. Both are kept even if they are repeated.
fn is_exempt_from_deduplication(line: &str) -> bool {
    OUTCOME_LINE.is_match_str(line) || is_table_row(line.trim_start())
}

/// Removes control characters, blank lines, padding, repeated lines and long code.
fn normalize_text(text: &str, style: TextStyle) -> String {
    let mut text = sanitize_lines(text);
    if style == TextStyle::Message {
        text = BOLD_TEXT.replace_all_str(&remove_long_code_blocks(&text), "$1$2");
    }
    if style != TextStyle::Input {
        text = HORIZONTAL_RULE.replace_all_str(&text, "$1$2$3$4$5$6$7$8");
    }
    let mut seen_lines = HashSet::new();
    let mut lines: Vec<String> = Vec::new();
    // In reverse, so that the last occurrence of a line stays.
    for line in text.lines().rev().filter(|line| !line.trim().is_empty()) {
        let line = match style {
            TextStyle::Input => line.trim_end().to_owned(),
            _ => line.split_ascii_whitespace().collect::<Vec<_>>().join(" "),
        };
        let must_be_unique = line.len() >= MIN_DEDUPLICATED_LINE_BYTES && !is_table_row(&line);
        let is_repeated = lines.last() == Some(&line) || (must_be_unique && !seen_lines.insert(line.clone()));
        if !is_repeated || (style == TextStyle::Input && text.len() <= MAX_TYPED_INPUT_BYTES) {
            lines.push(line);
        } else if lines.last().is_some_and(|next| next != OMISSION_MARKER) {
            seen_lines.insert(line);
            lines.push(OMISSION_MARKER.to_owned());
        }
    }
    lines.reverse();
    lines.join("\n")
}

fn remove_long_code_blocks(text: &str) -> String {
    let mut result = String::new();
    let mut open_block_start = None;
    for line in text.split_inclusive('\n') {
        let line_start = result.len();
        result += line;
        if !line.trim_start().starts_with("```") {
            continue;
        }
        match open_block_start.take() {
            None => open_block_start = Some(line_start),
            Some(block_start) if result.len() - block_start > MAX_CODE_BLOCK_BYTES => {
                result.replace_range(block_start.., "[code omitted]\n");
            }
            Some(_) => {}
        }
    }
    result
}

fn is_table_row(line: &str) -> bool {
    line.starts_with(['|', '│'])
}

fn split_segments(text: &str) -> Vec<Segment> {
    let mut segments: Vec<Segment> = Vec::new();
    let mut current_heading = None;
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        let table_heading = current_heading.filter(|_| is_table_row(line));
        current_heading = is_table_row(line).then(|| table_heading.unwrap_or(segments.len()));
        let sentences =
            if line.len() <= MAX_SEGMENT_BYTES || is_table_row(line) { vec![line] } else { split_sentences(line) };
        for mut sentence in sentences {
            while !sentence.is_empty() {
                let length = find_segment_length(sentence);
                segments.push(Segment { range: start..start + length, table_heading });
                start += length;
                sentence = &sentence[length..];
            }
        }
    }
    segments
}

/// Returns the length of the first segment of `sentence`. A sentence is split only if it is twice the usual limit.
fn find_segment_length(sentence: &str) -> usize {
    if sentence.len() <= 2 * MAX_SEGMENT_BYTES {
        return sentence.len();
    }
    let prefix = &sentence[..sentence.floor_char_boundary(MAX_SEGMENT_BYTES)];
    prefix.rfind([' ', ',']).filter(|&index| index > MAX_SEGMENT_BYTES / 2).map_or(prefix.len(), |index| index + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generate_lines(prefix: &str, line_count: u8) -> String {
        (0..line_count).map(|index| format!("{prefix} {}\n", char::from(b'a' + index))).collect()
    }

    #[test]
    fn output_keeps_its_ends_and_outcome_lines() {
        let text = format!("start\n{}error: no disk\n{}end", generate_lines("step", 20), generate_lines("undo", 20));
        assert_eq!(SegmentedText::new(&text, TextStyle::Output).shorten(26), "start\n…\nerror: no disk\n…\nend");
    }

    #[test]
    fn table_row_is_kept_with_its_heading() {
        let text = format!("Results.\n{}| Name | Time |\n|---|---|\n| a | 41 ms |\nEnd.", generate_lines("Note", 20));
        let shortened = SegmentedText::new(&text, TextStyle::Message).shorten(45);
        assert_eq!(shortened, "Results.\n…\n| Name | Time |\n…\n| a | 41 ms |\nEnd.");
    }

    #[test]
    fn input_keeps_constraint_inside_pasted_text() {
        let text = format!("Why?\n{}Do not restart it.\n{}Thanks.", generate_lines("1", 20), generate_lines("2", 20));
        assert_eq!(SegmentedText::new(&text, TextStyle::Input).shorten(32), "Why?\n…\nDo not restart it.\n…\nThanks.");
    }
}
