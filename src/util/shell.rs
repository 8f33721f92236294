//! Formats command lines that are valid both in a POSIX shell and in PowerShell.

/// Quotes each of `arguments` and joins them with spaces.
pub fn format_command_line(arguments: &[String]) -> String {
    arguments.iter().map(|argument| quote_argument(argument)).collect::<Vec<_>>().join(" ")
}

/// Quotes `argument` from its first special character to its end.
///
/// The prefix stays unquoted because PowerShell parses a command that starts with a quote as a string. Both shells
/// concatenate the quoted and unquoted parts of an argument.
fn quote_argument(argument: &str) -> String {
    let argument = if cfg!(windows) { argument.replace('\\', "/") } else { argument.to_owned() };
    let (prefix, suffix) = argument.split_at(argument.find(needs_quoting).unwrap_or(argument.len()));
    let suffix_chars: Vec<char> = suffix.chars().collect();
    let mut quoted = prefix.to_owned();
    for chunk in suffix_chars.chunk_by(|left, right| is_single_quote(*left) == is_single_quote(*right)) {
        let delimiter = if is_single_quote(chunk[0]) { '"' } else { '\'' };
        quoted.push(delimiter);
        quoted.extend(chunk);
        quoted.push(delimiter);
    }
    quoted
}

fn needs_quoting(character: char) -> bool {
    !character.is_ascii_alphanumeric() && !"/:-_.".contains(character)
}

/// Also matches typographic single quotes, which end a string in PowerShell.
fn is_single_quote(character: char) -> bool {
    matches!(character, '\'' | '\u{2018}'..='\u{201B}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_from_first_special_character() {
        assert_eq!(quote_argument("/usr/bin/tool"), "/usr/bin/tool");
        assert_eq!(quote_argument("/my files/tool"), "/my' files/tool'");
        assert_eq!(quote_argument("a'b c"), r#"a"'"'b c'"#);
    }
}
