//! Linear-time regular expressions over bytes. Each is compiled on first use, as most invocations need none.

use std::{ops::Deref, sync::OnceLock};

use regex::bytes::{Regex, RegexBuilder, RegexSet, RegexSetBuilder};

/// With the default of 2 MiB, large regex sets repeatedly clear and rebuild their DFA cache.
const MAX_DFA_BYTES: usize = 12 << 20;

pub struct Pattern {
    source: &'static str,
    compiled: OnceLock<Regex>,
}

impl Pattern {
    pub const fn new(source: &'static str) -> Self {
        Self { source, compiled: OnceLock::new() }
    }

    pub fn is_match_str(&self, text: &str) -> bool {
        self.is_match(text.as_bytes())
    }

    /// Replaces every match in `text`. `replacement` may refer to a capture group, as in `$1`.
    pub fn replace_all_str(&self, text: &str, replacement: &str) -> String {
        String::from_utf8_lossy(&self.replace_all(text.as_bytes(), replacement.as_bytes())).into_owned()
    }
}

impl Deref for Pattern {
    type Target = Regex;

    fn deref(&self) -> &Regex {
        self.compiled.get_or_init(|| RegexBuilder::new(self.source).unicode(false).build().expect("a valid pattern"))
    }
}

pub fn compile_regex_set(sources: impl Iterator<Item = &'static str>) -> RegexSet {
    RegexSetBuilder::new(sources).unicode(false).dfa_size_limit(MAX_DFA_BYTES).build().expect("valid patterns")
}
