//! Sanitizes, truncates and formats text.

use unicode_truncate::UnicodeTruncateStr;

/// Returns whether `character` is a Unicode bidirectional control, which reorders the text around it on display.
pub fn is_bidi_control(character: char) -> bool {
    matches!(character, '\u{061C}' | '\u{200E}' | '\u{200F}' | '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

fn is_unsafe_for_terminal(character: char) -> bool {
    character.is_control() || is_bidi_control(character) || matches!(character, '\u{2028}' | '\u{2029}')
}

/// Returns `text` as one line, with a space for each control character, bidirectional control and line separator.
pub fn sanitize_line(text: &str) -> String {
    text.replace(is_unsafe_for_terminal, " ").trim().to_owned()
}

/// Removes control characters, bidirectional controls and line separators, except line feeds and tabs.
pub fn strip_control_characters(text: &str) -> String {
    text.replace(|character| is_unsafe_for_terminal(character) && !matches!(character, '\n' | '\t'), "")
}

/// Removes escape sequences and control characters from `text`, except line feeds and tabs.
///
/// If a carriage return overwrites a line, as in a progress bar, only the final content is kept.
pub fn sanitize_lines(text: &str) -> String {
    let is_unsafe = |character: char| is_unsafe_for_terminal(character) && character != '\t';
    let text = strip_ansi_escapes(text);
    let visible_lines = text.lines().map(|line| line.trim_end_matches('\r').rsplit('\r').next().unwrap_or(line));
    visible_lines.map(|line| line.replace(is_unsafe, " ")).collect::<Vec<_>>().join("\n")
}

/// Shortens `text` to about `max_bytes` by removing its middle. Cuts only between words, so that no secret is split.
pub fn truncate_middle_at_words(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let is_in_word = |character: char| character.is_ascii_graphic();
    let head = text[..text.floor_char_boundary(max_bytes / 2)].trim_end_matches(is_in_word);
    let tail = text[text.ceil_char_boundary(text.len() - max_bytes / 2)..].trim_start_matches(is_in_word);
    // Keep a line break, so that fragments of two lines are not joined into one.
    let spans_lines = text[head.len()..text.len() - tail.len()].contains('\n');
    [head, if spans_lines { " …\n… " } else { " … " }, tail].concat()
}

/// Truncates `text` to `max_columns` terminal columns, ending it with an ellipsis if it was longer.
pub fn truncate_to_width(text: &str, max_columns: usize) -> String {
    if text.unicode_truncate(max_columns).0.len() == text.len() {
        return text.to_owned();
    }
    format!("{}…", text.unicode_truncate(max_columns.saturating_sub(1)).0)
}

/// Returns the last component of a Unix or Windows `path`.
pub fn get_basename(path: &str) -> &str {
    path.rsplit(['/', '\\']).find(|part| !part.is_empty()).unwrap_or(path)
}

/// Formats `number` with the singular or plural of `noun`: `1 response`, `1,204 responses`.
pub fn format_count(number: impl TryInto<i64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(i64::MAX);
    format!("{} {noun}{}", super::tokens::format_integer(number), if number == 1 { "" } else { "s" })
}

pub fn escape_markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Replaces each `{name}` in `template` in one pass, so that braces in a value are never parsed as a placeholder.
pub fn render_template(template: &str, values: &[(&str, String)]) -> String {
    let find_value = |name| values.iter().find(|(key, _)| *key == name).map(|(_, value)| value.as_str());
    let mut parts = template.split('{');
    let mut rendered = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let substituted = part.split_once('}').and_then(|(name, rest)| Some([find_value(name)?, rest]));
        rendered.extend(substituted.unwrap_or(["{", part]));
    }
    rendered
}

/// Formats `ratio` as a percentage such as `99.6%`. Never rounds an intermediate value to 0% or 100%.
pub fn format_percent(ratio: f64) -> String {
    let tenths = (ratio * 1e3).round();
    let tenths = if ratio > 0.0 && ratio < 1.0 { tenths.clamp(1.0, 999.0) } else { tenths };
    format!("{}%", tenths / 10.0)
}

pub fn format_dollars(amount: f64) -> String {
    if amount >= 100.0 {
        format!("${}", super::tokens::format_integer(amount.round() as i64))
    } else {
        format!("${amount:.2}")
    }
}

/// Returns the length of `text` in UTF-16 code units, which is how clients measure it.
pub fn count_utf16_units(text: &str) -> usize {
    text.encode_utf16().count()
}

/// Returns the longest prefix of `text` with at most `max_length` UTF-16 code units.
pub fn truncate_utf16(text: &str, max_length: usize) -> &str {
    let mut prefix_length = 0;
    for (index, character) in text.char_indices() {
        prefix_length += character.len_utf16();
        if prefix_length > max_length {
            return &text[..index];
        }
    }
    text
}

/// Shortens `text` to `max_length` UTF-16 code units by removing its middle.
///
/// The end is kept because prompts and error messages often end with their most important part.
pub fn truncate_middle_utf16(text: &str, max_length: usize) -> String {
    const ELISION: &str = " […] ";
    if truncate_utf16(text, max_length).len() == text.len() {
        return text.to_owned();
    }
    let half_length = max_length.saturating_sub(count_utf16_units(ELISION)) / 2;
    let reversed_tail: String = text.chars().rev().take(half_length).collect();
    let tail_bytes = truncate_utf16(&reversed_tail, half_length).len();
    [truncate_utf16(text, half_length), ELISION, &text[text.len() - tail_bytes..]].concat()
}

/// Adds an ellipsis to each side of `excerpt` on which its `byte_range` omits part of `full_text`.
pub fn add_ellipses(excerpt: &str, byte_range: std::ops::Range<usize>, full_text: &str) -> String {
    let prefix = if byte_range.start > 0 { "…" } else { "" };
    let suffix = if byte_range.end < full_text.len() { "…" } else { "" };
    [prefix, excerpt, suffix].concat()
}

/// Removes ANSI escape sequences from `text`.
pub fn strip_ansi_escapes(text: &str) -> std::borrow::Cow<'_, str> {
    if text.contains('\x1b') { anstream::adapter::strip_str(text).to_string().into() } else { text.into() }
}

/// Parses a version into its numeric components, for comparison. Ignores a suffix such as `-beta`.
pub fn parse_version(text: &str) -> Option<Vec<u32>> {
    text.split(['-', '+']).next()?.split('.').map(|part| part.parse().ok()).collect()
}
