//! Predicates that decide whether a candidate value, which a rule has located, is a secret.

use crate::util::pattern::Pattern;

const MAX_PASSWORD_BYTES: usize = 256;

/// Values that are not secrets, whatever name they are assigned to.
static NON_SECRET: Pattern = Pattern::new(
    r"(?x)^(?:
      [-+~$]?\d[\d.,]*\ ?(?i:[num]?s|µs|secs?|mins?|h|d|[kmgt]i?b|[kmx%]|bits?|bytes?|px|tok\w*|/s)   # a number with a unit
    | [-+]?\d+[.,]\d[\d.,]*(?:e[-+]?\d+)? | v\d+(?:\.\d+)+ | \d+/\d+                               # a decimal, a version, a ratio
    | \d{4}-\d\d-\d\d(?:[T\ ][\d:.+Z-]+)? | \d\d?:\d\d(?::\d\d)?                                   # a date, a time
    | (?:~|\.{1,2}|[A-Z]:)?[/\\][a-z_.-]+(?:[/\\][\w.@-]+)*[/\\]?(?::r[ow])? | [A-Z]:\\.* | /(?:Users|Volumes)/.*    # a path
    | [\w@./-]+\.[a-z]{1,5}(?::\d+)* | https?://[^@?]*                                             # a file, a member, a URL
    | \$[A-Z_][A-Z0-9_]*(?:@[a-z].*)? | \$[a-z_]+ | \$\{.* | \$\(.* | %\w+% | %[sv] | \{\{.* | \{\w*\}?         # a variable
    | \([a-z\ ]+\)? | PASS(?:WORD)? | \D+\ \? | <.* | \*+ | \[(?:masked|\w+)\]?.* | (?:[.x]|…)+ | --?[a-z-]*                                      # a placeholder, a flag
    | (?:[a-z]+[A-Z_][A-Za-z_]+|\w+(?:(?:\.|::)[A-Za-z_]\w*)+|[A-Z]+_[A-Z_]+|any|sum|len|u?int\d*|input|hash|str|env|getenv|getpass|Some)[(\[].* # a call
    | (?:Uint|Int|Float)\d+Array(?:\[\])? | SHA256:\S+                                             # a type, a fingerprint
    | [\w:-]+[:-]\$?\{[\w.]+\}.*                                                                   # a template
    | (?i:(?:your|my|insert|enter|replace|example|dummy|fake|placeholder)[_-][a-z_-]+|[a-z_-]+[_-]here|change[_-]?(?:me|it|this)|(?:\w+[_-])*x{4,}|redacted|todo) # a placeholder
    | [A-Z]\w*<.* | (?i:(?:var)?char)\(.* | !!.* | \(\[.* | [\w-]*\.\.\. | Q[1-4]-?\d{2,4} | [A-Z]+(?:_[A-Z]+)+ | !\w+ | arn:.* | id=\w+,(?:src|env)=.* | (?:op|vault|secret|env|file)://.* | (?:Ctrl|Alt|Cmd|Shift)\+.* # a type, a constant, a reference
    | \S*\w\.[a-z]{1,5}(?::\d+|\(\d+,|\#L\d+)[\d:,)L-]* | [\w@/.-]+@[~^v]?\d+\.\d[\w.-]* | pk_(?:live|test)_\w+ # a source location, a package, a public key
    | (?:[a-z_]+|\w+\.env)(?:\??\.[A-Za-z_]+|\.[A-Z][A-Z\d_]+)+[!?]?                                                             # a field
    )$",
);

/// Words that follow `password:` in a schema, a form or a program.
static SCHEMA_WORD: Pattern = Pattern::new(
    r"(?xi)^(?:required|optional|str(?:ing)?|text|varchar|bool(?:ean)?|null|nil|none|true|false|undefined|missing|invalid|empty|hidden
      |value|error|bcrypt|scrypt|[a-z]+\ password\??|must|should|the|your|this|self|await|new|\w*(?:password|passwd|pwd|hash)|enabled|disabled|expired|changed|updated|reset|unset|incorrect|wrong|failed|passed
      |option|optional|maybe|(?-i:[a-z]+(?:Pass|Pw)|(?:[A-Z][a-z]+)*(?:Str|String|Bytes|Field|Type|Input|Secret)))$",
);

/// Words that follow "the password is" in a sentence about passwords.
static COMMON_WORD: Pattern = Pattern::new(
    r"(?xi)^(?:[a-z]+(?:ed|ing|ly|[ai]ble|ive|tion|ment|less|ory|ary|ous|ent|ant|ic|al|[ai]d[ao]|ori[ao]|ari[ao]|ect[ao]?|oire|lich|ig)|(?:ab|un)?ge[a-z]+(?:t|en)|[a-z]{1,7}|(?-i:Bitwarden|LastPass|KeePass\w*|Keychain)|case-(?:in)?sensitive|(?:auto|machine)-[a-z]+ed|(?:in)?correct|wrong|right|weak|strong|long|short|(?:in)?valid|safe|(?:in)?secure|same|different|fine|good
      |okay|blank|unknown|set|sent|kept|shown|there|here|gone|plain|plaintext|secret|public|private|default|enough|necessary|present
      |falsch|richtig|abgelaufen|leer|errada|incorreta|inválida)$",
);

/// A quoted phrase with one of these words is a message about a password.
static VALIDATION_MESSAGE_WORD: Pattern =
    Pattern::new(r"(?i)\b(?:passw\w+|enter|must|required|invalid|characters|please|your)\b");
/// Words joined by separators, with at most a small number: a name in code or in a configuration.
static WORD_SEQUENCE: Pattern =
    Pattern::new(r"^[\W_]*(?:[A-Za-z][a-z]*|[A-Z]+)(?:[\W_]+(?:[A-Za-z][a-z]*|[A-Z]+|v?\d))*[\W_]*$");
/// A hyphenated or spaced passphrase, a long run of letters, or two words around a symbol.
static PASSPHRASE: Pattern =
    Pattern::new(r"^[a-z]{3,}(?:[ -][a-z]{3,}){3,}$|^[a-z]{16,}$|^[A-Za-z]{3,}[!@#$%^&*][A-Za-z]{3,}$");
static CAMEL_CASE: Pattern = Pattern::new(r"^_?[A-Za-z][a-z]+\d*(?:[A-Z][a-z]{2,}\d?)+$");
static UUID: Pattern = Pattern::new(r"^[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$");
/// Names of algorithms and the like, which mix letters and digits as a password does.
static TECHNICAL_TERM: Pattern = Pattern::new(
    r"(?i)^(?:sha|md|aes|rsa|argon|pbkdf|base|utf|oauth|ed|hs|rs|es|x|i|p|e|k|v|gpt|utf|int|uint|float|win|arm|amd|python|node|pkcs|fido|cve|sqlite|log|curve|secp|chacha|iso|rfc|ipv|web|auth|tls|http)-?\d{1,5}[a-z]{0,4}(?:[_-](?:[a-z]{0,6}\d{0,4}))*$|^(?-i:[A-Z]+)-\d+$|^(?:cve|rustsec|pysec)-\d{4}-\d+$|^#\d+$|^\d{1,4}-?[a-z]{2,12}$|^\*+[a-z]+\*+$",
);

/// Returns whether `value` is not a variable, a call, a placeholder or a plain measurement.
pub fn is_literal_value(value: &str) -> bool {
    !value.is_empty() && !NON_SECRET.is_match_str(value)
}

pub fn is_assigned_password(value: &str) -> bool {
    // With a space at one end, the quotes around `value` belong to two different string literals.
    (4..=MAX_PASSWORD_BYTES).contains(&value.len())
        && value.trim() == value
        && is_literal_value(value)
        && !SCHEMA_WORD.is_match_str(value)
        && !TECHNICAL_TERM.is_match_str(value)
        && !(value.contains(' ') && VALIDATION_MESSAGE_WORD.is_match_str(value))
}

pub fn is_plain_word_password(value: &str) -> bool {
    is_assigned_password(value) && !COMMON_WORD.is_match_str(value)
}

/// Returns whether `word` has letters with digits, or with a symbol inside.
pub fn is_password_like(word: &str) -> bool {
    let has_byte_in_class = |class: fn(&u8) -> bool| word.as_bytes().iter().any(class);
    let has_symbol = word.trim_end_matches(['!', '?', '*']).contains(['!', '@', '#', '$', '%', '^', '&', '*']);
    let is_mail_address = word.contains('@') && word.rsplit('@').next().is_some_and(|host| host.contains('.'));
    let is_mixed = has_byte_in_class(u8::is_ascii_alphabetic) && (has_byte_in_class(u8::is_ascii_digit) || has_symbol);
    (6..=MAX_PASSWORD_BYTES).contains(&word.len())
        && is_mixed
        && !is_mail_address
        && !word.contains('/')
        && !is_commit_hash(word)
        && is_literal_value(word)
        && !TECHNICAL_TERM.is_match_str(word)
        && !is_identifier_with_digit(word)
}

/// Returns whether `word` is a name with a digit, such as `us-east-2`, `validateOAuth2Token` or `password_v2`.
fn is_identifier_with_digit(word: &str) -> bool {
    static IDENTIFIER_WITH_DIGIT: Pattern = Pattern::new(
        r"(?x)^[a-z]+(?:[_:.-]+(?:[a-z][a-z\d]*|\d{1,2}[a-z]*)){2,}$ | ^[a-z]+[_-](?:[a-z]+|v?)\d$ | \w:\d+:\w | \( | ::
        | ^[A-Za-z][a-z]+(?:[A-Z]{1,2}[a-z]{2,})*(?:V\d|(?:Sha|SHA|Base|Utf|Argon|OAuth|Auth|Pbkdf|Md)\d+|2FA|2fa)(?:[A-Z][a-z]+)*$
        | ^(?:Sha|SHA|Base|Utf|Argon|OAuth|Pbkdf|Md)\d+(?:[A-Z][a-z]+)+$",
    );
    IDENTIFIER_WITH_DIGIT.is_match_str(word)
        && word.split(['_', ':', '.', '-']).all(|run| count_character_class_transitions(run) <= 5)
}

pub fn is_commit_hash(word: &str) -> bool {
    matches!(word.len(), 7..=12 | 40) && word.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Returns whether all other occurrences of the secret `value` may be masked.
///
/// Words, names, numbers, abbreviated commits and source locations may not, as they also occur as ordinary text.
pub fn is_distinctive_secret(value: &str) -> bool {
    if PASSPHRASE.is_match_str(value) {
        return !COMMON_WORD.is_match_str(value);
    }
    let has_digit = value.contains(|character: char| character.is_ascii_digit());
    let is_name =
        if has_digit { is_identifier_with_digit(value) } else { value.contains(' ') || CAMEL_CASE.is_match_str(value) };
    value.contains(|character: char| character.is_ascii_alphabetic())
        && (has_digit || value.is_ascii())
        && !(value.len() < 40 && is_commit_hash(value))
        && !is_name
        && !WORD_SEQUENCE.is_match_str(value)
        && is_literal_value(value)
        && !TECHNICAL_TERM.is_match_str(value)
}

/// Returns whether `word` has both letter cases and a digit.
/// An identifier can too, so a rule must also require a keyword.
pub fn is_complex_password(word: &str) -> bool {
    let has_byte_in_class = |class: fn(&u8) -> bool| word.as_bytes().iter().any(class);
    let has_all = has_byte_in_class(u8::is_ascii_uppercase)
        && has_byte_in_class(u8::is_ascii_lowercase)
        && has_byte_in_class(u8::is_ascii_digit);
    let is_identifier = word.split(['/', '.', '-', '_']).any(|part| part.len() > 14 && CAMEL_CASE.is_match_str(part))
        || word.matches(['/', '.', '-']).count() > 1
        || is_identifier_with_digit(word);
    (8..=40).contains(&word.len())
        && has_all
        && is_literal_value(word)
        && !TECHNICAL_TERM.is_match_str(word)
        && !is_identifier
}

/// Returns whether `value` is a secret if it is assigned to an unambiguous name, such as `api_key`.
pub fn is_secret_for_unambiguous_name(value: &str) -> bool {
    value.len() >= 8 && has_random_characters(value) && is_literal_value(value) && !value.contains(' ')
}

/// Returns whether `value` is a secret if it is assigned to an ambiguous name, such as `key`.
pub fn is_secret_for_ambiguous_name(value: &str) -> bool {
    value.len() >= 16 && is_secret_for_unambiguous_name(value) && !is_identifier(value)
}

pub fn is_random_key_text(word: &str) -> bool {
    let is_random_run =
        |run: &str| run.len() >= 20 || (run.len() >= 8 && !run.bytes().all(|byte| byte.is_ascii_lowercase()));
    word.len() >= 18
        && !word.ends_with("xxxxxxxx")
        && has_random_characters(word)
        && word.split(['-', '_', '.']).any(is_random_run)
        && !is_identifier(word)
}

/// Returns whether `word` is long and random, and neither a UUID nor a commit hash.
pub fn is_opaque_value(word: &str) -> bool {
    let is_hex = word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let has_random_run = word
        .split(['-', '_', '.', '/', '+', '='])
        .any(|run| run.len() >= 16 && count_character_class_transitions(run) * 4 > run.len());
    let is_id = UUID.is_match_str(word) || (is_hex && word.len() == 40);
    let is_long_hex = is_hex && word.len() >= 24 && word.contains(char::is_alphabetic);
    word.len() >= 16
        && (is_long_hex || (has_random_run && !is_mixed_case_name(word)) || is_high_entropy(word))
        && is_literal_value(word)
        && !is_id
}

/// Returns whether the user `name` in a URL is a token. A name such as `x-access-token` is not.
pub fn is_url_token(name: &str) -> bool {
    is_high_entropy(name) || (name.len() >= 20 && is_secret_for_ambiguous_name(name))
}

/// Returns whether `text` is a port and a path, and not a password, as after the colon in `http://localhost:8080/a@b`.
pub fn is_port_and_path(text: &str) -> bool {
    text.split_once('/').is_some_and(|(port, _)| port.parse::<u16>().is_ok())
}

fn has_random_characters(word: &str) -> bool {
    let count_bytes_in_class = |class: fn(&u8) -> bool| word.bytes().filter(class).count();
    let digit_count = count_bytes_in_class(u8::is_ascii_digit);
    let uppercase_count = count_bytes_in_class(u8::is_ascii_uppercase);
    let lowercase_count = count_bytes_in_class(u8::is_ascii_lowercase);
    let has_long_run = word.split(['-', '_', '.']).any(|run| run.len() >= 20);
    (digit_count > 0 && uppercase_count + lowercase_count > 0)
        || (uppercase_count * 4 > word.len() && lowercase_count > 0)
        || (has_long_run && word.contains(['-', '_']))
}

/// Returns whether `value` consists of words and small numbers, as in `cache-linux-x64-v2` or `settingsNavigatorKey`.
fn is_identifier(value: &str) -> bool {
    let is_word = |run: &str| {
        run.len() <= 3
            || (run.len() < 16
                && count_character_class_transitions(run) <= 1
                && run.bytes().filter(u8::is_ascii_digit).count() <= 4)
    };
    // Three or more words, of which any may be an acronym, and an optional version.
    static COMPOUND_NAME: Pattern =
        Pattern::new(r"^(?:[a-z]{2,}|[A-Z]{0,3}[A-Z][a-z]{3,})(?:(?:[A-Z]{2,3})?[A-Z][a-z]{3,}){2,}(?:_?[vV]\d)?$");
    CAMEL_CASE.is_match_str(value)
        || COMPOUND_NAME.is_match_str(value)
        || value.split(['-', '_', '.', ':', '/']).count() > 2 && value.split(['-', '_', '.', ':', '/']).all(is_word)
}

/// Returns whether `word` changes letter case more often than a name does. Commit hashes and UUIDs do not.
pub fn is_high_entropy(word: &str) -> bool {
    let has_byte_in_class = |class: fn(&u8) -> bool| word.as_bytes().iter().any(class);
    // The threshold is two character class transitions per nine characters, or three if `word` has no digit.
    let min_transitions_per_nine = if has_byte_in_class(u8::is_ascii_digit) { 2 } else { 3 };
    word.len() >= 12
        && has_byte_in_class(u8::is_ascii_uppercase)
        && has_byte_in_class(u8::is_ascii_lowercase)
        && !is_mixed_case_name(word)
        && count_character_class_transitions(word) * 9 > word.len() * min_transitions_per_nine
        && is_literal_value(word)
}

/// Returns whether at least half of `word` is word-like letter runs, as in `i4FsPtpForeignMaster`.
fn is_mixed_case_name(word: &str) -> bool {
    static LETTER_RUN: Pattern = Pattern::new("[A-Z][a-z]{2,}|[a-z]{3,}");
    let has_vowel = |run: &regex::bytes::Match| run.as_bytes().iter().any(|byte| b"aeiouAEIOU".contains(byte));
    let word_like_byte_count: usize =
        LETTER_RUN.find_iter(word.as_bytes()).filter(has_vowel).map(|run| run.len()).sum();
    word.bytes().any(|byte| byte.is_ascii_uppercase())
        && word_like_byte_count * 2 >= word.bytes().filter(u8::is_ascii_alphanumeric).count()
}

/// Counts the transitions between digits, uppercase and lowercase letters, except after a word's initial capital.
fn count_character_class_transitions(word: &str) -> usize {
    let class = |byte: u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let is_change = |pair: &&[u8]| {
        let starts_word = pair[0].is_ascii_uppercase() && pair[1].is_ascii_lowercase();
        pair.iter().all(u8::is_ascii_alphanumeric) && class(pair[0]) != class(pair[1]) && !starts_word
    };
    word.as_bytes().windows(2).filter(is_change).count()
}
