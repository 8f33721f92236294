//! Finds the byte ranges of secrets: by the rules, by the command that printed them, or by the question they answer.

use std::{ops::Range, sync::LazyLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::{
    classification::{
        is_assigned_password, is_commit_hash, is_high_entropy, is_opaque_value, is_password_like,
        is_plain_word_password,
    },
    rules::{
        COMMIT_IN_GIT_OUTPUT, IDENTIFIER_FORMAT, IDENTIFIER_LABEL, IDENTIFIER_PRINTING_COMMAND, PASSWORD_REQUEST,
        PUBLIC_VALUE_LABEL, RULES, Rule, RuleKind, SECRET_PRINTING_COMMAND, SECRET_QUESTION,
    },
    secret_set::MIN_SECRET_BYTES,
};
use crate::util::pattern::Pattern;

/// The size of a private key of 8,192 bits. Ranges longer than this are not masked.
pub const MAX_SECRET_BYTES: usize = 7_000;
/// A value may contain another assignment. A longer value is not searched again, to keep the time linear.
const MAX_RESCANNED_BYTES: usize = 200;
/// A rule is applied to the lines within this distance of one of its keywords.
const KEYWORD_CONTEXT_BYTES: usize = 100;
const MAX_LABEL_BYTES: usize = 48;
const MIN_OPAQUE_BYTES: usize = 16;
const MIN_PASTED_TOKEN_BYTES: usize = 24;
/// The length of the message suffix that is searched for a question, and the maximum length of its answer.
const MAX_QUESTION_OR_REPLY_BYTES: usize = 300;

/// The keywords of all rules, and the index of each keyword's rule.
static KEYWORDS: LazyLock<(AhoCorasick, Vec<usize>)> = LazyLock::new(|| {
    let rules = RULES.iter().enumerate();
    let pairs = rules.flat_map(|(index, rule)| rule.keywords.iter().map(move |keyword| (*keyword, index)));
    let (keywords, rule_indices): (Vec<_>, Vec<_>) = pairs.unzip();
    let mut builder = AhoCorasick::builder();
    builder.ascii_case_insensitive(true).kind(Some(AhoCorasickKind::DFA));
    (builder.build(keywords).expect("the keywords fit in a DFA"), rule_indices)
});
/// A run of visible ASCII, without the quotes and the punctuation around it.
static WORD: Pattern = Pattern::new(r#"[\w$@#%!*^~+/][!#-&(*+\--:<>-Z^_a-z~]*[\w$@#%!*^~+/]=*"#);
/// What follows an unquoted value without a space: the next parameter, or punctuation.
static VALUE_SUFFIX: Pattern = Pattern::new(r"[&;,][\w-]+=.*$|[,;)\]}]+$|\.$");

pub fn find_secrets(text: &str) -> Vec<Range<usize>> {
    let (keywords, rule_indices) = &*KEYWORDS;
    let mut windows_by_rule = vec![Vec::<Range<usize>>::new(); RULES.len()];
    for keyword in keywords.find_overlapping_iter(text) {
        let rule_index = rule_indices[keyword.pattern()];
        let trailing_bytes =
            if RULES[rule_index].kind == RuleKind::Block { MAX_SECRET_BYTES } else { KEYWORD_CONTEXT_BYTES };
        let range =
            keyword.start().saturating_sub(KEYWORD_CONTEXT_BYTES)..text.len().min(keyword.end() + trailing_bytes);
        add_search_window(&mut windows_by_rule[rule_index], text.as_bytes(), range);
    }
    let mut secrets = Vec::new();
    for (rule, windows) in RULES.iter().zip(windows_by_rule) {
        secrets.extend(windows.into_iter().flat_map(|window| apply_rule(rule, text, window)));
    }
    exclude_commit_hashes(text, &mut secrets);
    secrets
}

/// Appends `range`, extended to whole lines, to `windows`, or merges it into the last window.
fn add_search_window(windows: &mut Vec<Range<usize>>, text: &[u8], range: Range<usize>) {
    let find_line_end = || {
        let rest = &text[range.end..text.len().min(range.end + MAX_SECRET_BYTES)];
        range.end + memchr::memchr(b'\n', rest).unwrap_or(rest.len())
    };
    match windows.last_mut() {
        Some(last) if range.end <= last.end && text.get(last.end).is_none_or(|&byte| byte == b'\n') => {}
        Some(last) if range.start <= last.end => last.end = find_line_end(),
        last => {
            let min_start = last.map_or(0, |last| last.end);
            let line_start = memchr::memrchr(b'\n', &text[min_start..range.start]).map_or(0, |index| index + 1);
            windows.push(min_start + line_start..find_line_end());
        }
    }
}

fn apply_rule(rule: &Rule, text: &str, window: Range<usize>) -> Vec<Range<usize>> {
    let is_secret = |range: &Range<usize>| {
        let ignores_label = matches!(rule.kind, RuleKind::Format | RuleKind::Block);
        range.len() <= MAX_SECRET_BYTES
            && (rule.is_secret)(&text[range.clone()])
            && (ignores_label || !PUBLIC_VALUE_LABEL.is_match_str(get_line_prefix(text, range.start)))
    };
    let haystack = &text.as_bytes()[..window.end];
    let mut secrets = Vec::new();
    let mut search_start = window.start;
    while search_start < window.end
        && let Some(group) = rule.pattern.captures_at(haystack, search_start).as_ref().and_then(get_last_group)
    {
        let group = text.floor_char_boundary(group.start)..text.ceil_char_boundary(group.end);
        match rule.kind {
            RuleKind::Proximity => secrets.extend(find_words(text, group.clone()).filter(is_secret)),
            RuleKind::Block => secrets.extend(Some(group.clone()).filter(is_secret)),
            _ => secrets.extend(Some(trim_value_suffix(text, group.clone())).filter(is_secret)),
        }
        search_start = if group.len() <= MAX_RESCANNED_BYTES { group.start.max(search_start + 1) } else { group.end };
    }
    secrets
}

fn exclude_commit_hashes(text: &str, secrets: &mut Vec<Range<usize>>) {
    if secrets.iter().any(|secret| text.as_bytes()[secret.clone()].iter().all(|b| b.is_ascii_hexdigit() || *b == b'.'))
    {
        let commits = COMMIT_IN_GIT_OUTPUT.captures_iter(text.as_bytes()).filter_map(|found| get_last_group(&found));
        let commit_starts: Vec<usize> = commits.map(|commit| commit.start).collect();
        secrets.retain(|secret| commit_starts.binary_search(&secret.start).is_err());
    }
}

fn get_last_group(captures: &regex::bytes::Captures) -> Option<Range<usize>> {
    captures.iter().skip(1).flatten().last().map(|group| group.range())
}

/// Returns at most `MAX_LABEL_BYTES` that precede `index` on its line.
fn get_line_prefix(text: &str, index: usize) -> &str {
    let prefix = &text[text.floor_char_boundary(index.saturating_sub(MAX_LABEL_BYTES))..index];
    prefix.rsplit('\n').next().unwrap_or(prefix)
}

fn trim_value_suffix(text: &str, value: Range<usize>) -> Range<usize> {
    let is_quoted = text[..value.start].ends_with(['"', '\'', '`', '-']);
    let suffix = VALUE_SUFFIX.find(text[value.clone()].as_bytes()).filter(|_| !is_quoted);
    value.start..suffix.map_or(value.end, |suffix| value.start + suffix.start())
}

fn find_words(text: &str, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let offset = range.start;
    WORD.find_iter(&text.as_bytes()[range]).map(move |word| offset + word.start()..offset + word.end())
}

/// Returns whether `text` has a password-like or opaque word, which may match a secret detected elsewhere.
pub fn has_secret_candidate(text: &str) -> bool {
    let is_candidate = |word: &str| is_password_like(word) || is_opaque_value(word);
    // Most words are ruled out without compiling a pattern.
    let is_plain = |word: &str| word.len() < MIN_SECRET_BYTES || word.bytes().skip(1).all(|b| b.is_ascii_lowercase());
    !text.split([' ', '-']).all(is_plain) && find_words(text, 0..text.len()).any(|word| is_candidate(&text[word]))
}

/// Finds the long random strings that neither their format nor a word before them marks as identifiers.
pub fn find_opaque_values(text: &str) -> Vec<Range<usize>> {
    static LONG_RUN: Pattern = Pattern::new(r"[!-~]{16,}");
    let is_secret = |word: &Range<usize>| {
        let is_checksum_line = text[word.end..].starts_with("  ") && get_line_prefix(text, word.start).is_empty();
        (MIN_OPAQUE_BYTES..=MAX_SECRET_BYTES).contains(&word.len())
            && text[word.clone()].bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-.~".contains(&byte))
            && is_opaque_value(&text[word.clone()])
            && !is_checksum_line
            && !IDENTIFIER_FORMAT.is_match_str(&text[word.clone()])
            && !IDENTIFIER_LABEL.is_match_str(get_line_prefix(text, word.start))
    };
    LONG_RUN.find_iter(text.as_bytes()).flat_map(|run| find_words(text, run.range())).filter(is_secret).collect()
}

/// Finds the random tokens in the user's `input`. An unlabelled hexadecimal string there is usually an id.
pub fn find_pasted_tokens(input: &str) -> Vec<Range<usize>> {
    let mut tokens = find_opaque_values(input);
    tokens.retain(|token| token.len() >= MIN_PASTED_TOKEN_BYTES && is_high_entropy(&input[token.clone()]));
    tokens
}

/// Finds the unlabelled random strings in `output`, unless `command` prints identifiers or has the
/// string as an argument.
pub fn find_opaque_values_in_output(command: &str, output: &str) -> Vec<Range<usize>> {
    let mut values = find_opaque_values(output);
    if !values.is_empty() && IDENTIFIER_PRINTING_COMMAND.is_match_str(command) {
        values.retain(|value| !output[value.clone()].bytes().all(|byte| byte.is_ascii_hexdigit()));
    }
    values.retain(|value| !command.contains(&output[value.clone()]));
    values
}

/// Finds the secrets in `output`, if `command` prints secrets without their names.
pub fn find_printed_secrets(command: &str, output: &str) -> Vec<Range<usize>> {
    if !SECRET_PRINTING_COMMAND.is_match_str(command) {
        return Vec::new();
    }
    let is_single_line = !output.trim().contains('\n');
    let mut secrets = Vec::new();
    let mut line_start = 0;
    for line in output.split_inclusive('\n') {
        let value = line.trim();
        let value_start = line_start + line.len() - line.trim_start().len();
        let value_end = value_start + value.len();
        let is_unlabelled_value = value.len() >= MIN_SECRET_BYTES
            && !value.trim_end_matches('=').contains([' ', '\t', '='])
            && value.contains(char::is_alphanumeric)
            && !value.ends_with(':');
        // Among several lines, a plain word is more likely the output of another command in the same command line.
        if is_unlabelled_value
            && is_assigned_password(value)
            && (is_single_line || is_password_like(value) || is_opaque_value(value))
        {
            secrets.push(value_start..value_end);
        } else {
            let is_secret = |word: &Range<usize>| {
                let value = &output[word.clone()];
                (is_opaque_value(value) || (word.end == value_end && is_password_like(value)))
                    && !PUBLIC_VALUE_LABEL.is_match_str(get_line_prefix(output, word.start))
            };
            secrets.extend(find_words(output, value_start..value_end).filter(is_secret));
        }
        line_start += line.len();
    }
    let runs_git = command.contains("git ");
    secrets.retain(|secret| secret.len() <= MAX_SECRET_BYTES && !(runs_git && is_commit_hash(&output[secret.clone()])));
    secrets
}

/// Finds the secrets in `reply`, if the end of `message` asks for one.
pub fn find_secrets_in_reply(message: &str, reply: &str) -> Vec<Range<usize>> {
    let question = &message[message.floor_char_boundary(message.len().saturating_sub(MAX_QUESTION_OR_REPLY_BYTES))..];
    if reply.len() > MAX_QUESTION_OR_REPLY_BYTES {
        return Vec::new();
    }
    let words: Vec<_> = find_words(reply, 0..reply.len()).collect();
    let is_single_word = words.len() == 1 && !reply.trim().contains(' ');
    let is_candidate = |word: &Range<usize>| {
        let value = &reply[word.clone()];
        is_password_like(value) || is_opaque_value(value) || (is_single_word && is_plain_word_password(value))
    };
    let is_requested = |word: &Range<usize>| {
        let value = &reply[word.clone()];
        PASSWORD_REQUEST.is_match_str(question)
            || ((is_opaque_value(value) || (is_single_word && is_password_like(value)))
                && SECRET_QUESTION.is_match_str(question))
    };
    words
        .iter()
        .filter(|word| word.len() >= MIN_SECRET_BYTES && is_candidate(word) && is_requested(word))
        .cloned()
        .collect()
}
