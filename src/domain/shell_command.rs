//! Classifies shell commands by their programs.
//!
//! A step is one simple command in a pipeline or a command list.

use crate::util::pattern::Pattern;

/// A longer command is a script, and only this prefix is classified.
const MAX_CLASSIFIED_BYTES: usize = 2_000;

/// A step that prepares another step, or is shell syntax.
static SETUP_STEP: Pattern =
    Pattern::new(r"^(?:(?:cd|echo|printf|export|set|true|pwd|sleep|done|fi|for)\b|(?:do|then)$|#|\w+=\S*$|$)");
/// A step that prints file contents, a listing or search results.
static READ_STEP: Pattern = Pattern::new(
    r"(?x)^(?:do\ |then\ )?(?:cat|sed|head|tail|less|bat|nl|e?grep|rg|ag|ls|find|tree|type|which|Get-Content|Get-ChildItem
    |git(?:\ -C\ \S+)?\ (?:diff|show|blame|grep|status|log|ls-\S+)|gh\ pr\ diff)(?:\s|$)",
);
/// A step that only filters the output of the step before it.
static FILTER_STEP: Pattern =
    Pattern::new(r"^(?:head|tail|e?grep|rg|sed|cat|sort|uniq|cut|tr|jq|awk|wc|column|nl)(?:\s|$)");
/// A log file. Reading one prints a program's output, so the step does not count as a read.
static LOG_FILE: Pattern = Pattern::new(r"\.(?:log|out|output)\b|/logs?/");
/// A step that writes files, although its program usually reads.
static WRITE_STEP: Pattern = Pattern::new(
    r"^sed (?:-\w+ )*-\w*i|^(?:cat|echo|printf|git diff)\b[^|\n]*[^2>]>>? ?[\w./~$\x22]|^find .* -(?:delete|exec)",
);
static CONTEXT_WATCH_COMMAND: Pattern = Pattern::new(r"context-watch[^\n;|&]* (?:recall|handoff|--lost)(?:\s|$)");

/// Returns whether `command` only prints file contents, listings or search results.
pub fn is_read_only(command: &str) -> bool {
    let prefix = &command[..command.floor_char_boundary(MAX_CLASSIFIED_BYTES)];
    let mut has_read_step = false;
    for (step, follows_pipe) in split_steps(prefix) {
        if WRITE_STEP.is_match_str(step) && !step.ends_with("/dev/null") {
            return false;
        }
        if SETUP_STEP.is_match_str(step) || (follows_pipe && FILTER_STEP.is_match_str(step)) {
            continue;
        }
        if !READ_STEP.is_match_str(step) || LOG_FILE.is_match_str(step) {
            return false;
        }
        has_read_step = true;
    }
    has_read_step
}

/// Returns whether `command` runs context-watch to print conversation text. Its output is a copy of earlier items.
pub fn is_context_watch_query(command: &str) -> bool {
    command.contains("context-watch") && CONTEXT_WATCH_COMMAND.is_match_str(command)
}

/// Splits `command` into simple commands, each paired with a flag that is true if it follows a pipe.
/// A quoted string or a here-document stays in its command.
fn split_steps(command: &str) -> Vec<(&str, bool)> {
    let mut steps = Vec::new();
    let mut step_start = 0;
    let mut open_quote = None;
    let mut follows_pipe = false;
    for (index, byte) in command.bytes().enumerate() {
        let remaining_bytes = &command.as_bytes()[index..];
        let separator_length = match (open_quote, byte) {
            (Some(quote), _) => {
                open_quote = (byte != quote).then_some(quote);
                continue;
            }
            (None, b'"' | b'\'') => {
                open_quote = Some(byte);
                continue;
            }
            _ if remaining_bytes.starts_with(b"<<") => break,
            (None, b'\n' | b';') => 1,
            _ if index >= step_start && (remaining_bytes.starts_with(b"&&") || remaining_bytes.starts_with(b"||")) => 2,
            (None, b'|') if index >= step_start && !command[..index].ends_with('\\') => 1,
            _ => continue,
        };
        steps.push((command[step_start..index].trim(), follows_pipe));
        follows_pipe = byte == b'|' && separator_length == 1;
        step_start = index + separator_length;
    }
    steps.push((command[step_start..].trim(), follows_pipe));
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn command_is_read_only_if_every_step_reads() {
        for command in ["ls src", "cd api && grep -rn 'a;b' . 2>/dev/null | head", "echo ---; git -C x status"] {
            assert!(is_read_only(command), "{command}");
        }
        for command in [
            "ls && make",
            "ls | xargs rm",
            "sed -i s/a/b/ x",
            "cat > x <<E\nls\nE",
            "tail run.log",
            "echo $PORT",
            "cat-feed",
        ] {
            assert!(!is_read_only(command), "{command}");
        }
    }
}
