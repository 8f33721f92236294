//! Extracts fields from JSON in one pass, without copying or decoding the other values.
//!
//! Nearly all of a transcript is irrelevant text, and some of it is not valid Unicode. A value that the caller does
//! not read is skipped, and only its quotes and brackets are validated.

use std::borrow::Cow;

use wide::u8x16;

const MAX_NESTING_DEPTH: usize = 1_000;

pub struct Scanner<'a> {
    bytes: &'a [u8],
    position: usize,
    has_error: bool,
}

/// The raw bytes of a JSON string, without its quotes. Escape sequences are decoded on demand.
#[derive(Clone, Copy, Debug)]
pub struct JsonString<'a>(&'a [u8]);

impl<'a> JsonString<'a> {
    /// Wraps `text`, which must not contain a backslash.
    pub const fn from_unescaped(text: &'a str) -> Self {
        Self(text.as_bytes())
    }

    /// Wraps `raw` without validation. Any JSON fragment is allowed if the result serves only as an identifier.
    pub fn from_raw(raw: &'a [u8]) -> Self {
        Self(raw)
    }

    /// Returns the bytes with their escape sequences, which is sufficient to compare identifiers and keywords.
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn starts_with(self, prefix: &str) -> bool {
        self.0.starts_with(prefix.as_bytes())
    }

    /// Returns the text between `prefix`, with which the string must start, and the next `terminator`.
    pub fn extract_between(self, prefix: &str, terminator: &str) -> Option<Self> {
        let rest = self.0.strip_prefix(prefix.as_bytes())?;
        Some(Self(&rest[..memchr::memmem::find(rest, terminator.as_bytes())?]))
    }

    /// Returns the text after the first occurrence of `delimiter`.
    pub fn extract_after(self, delimiter: &str) -> Option<Self> {
        let index = memchr::memmem::find(self.0, delimiter.as_bytes())?;
        Some(Self(&self.0[index + delimiter.len()..]))
    }

    /// Decodes escape sequences, and replaces invalid Unicode with U+FFFD.
    pub fn decode(self) -> Cow<'a, str> {
        // Deserialize to bytes, because serde rejects a string with an unpaired surrogate.
        let unescape = || serde_json::from_slice::<serde_bytes::ByteBuf>(&[b"\"", self.0, b"\""].concat());
        match self.0.contains(&b'\\').then(unescape) {
            Some(Ok(bytes)) => String::from_utf8(bytes.into_vec())
                .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
                .into(),
            _ => str::from_utf8(self.0).map_or_else(|_| String::from_utf8_lossy(self.0), Cow::from),
        }
    }
}

pub fn equals_keyword(text: Option<JsonString>, keyword: &str) -> bool {
    text.is_some_and(|text| text.as_bytes() == keyword.as_bytes())
}

/// The result of scanning one line.
#[derive(Default)]
pub struct ScanResult {
    pub object_count: i64,
    /// The byte offset in the line of the first malformed object, if any.
    pub error_offset: Option<usize>,
}

/// Builds a `T` from each JSON object in `line` with `read_field`, and calls `visit` with it and its byte offset.
///
/// A line occasionally contains two objects.
pub fn for_each_object<'a, T: Default>(
    line: &'a [u8],
    read_field: impl Fn(&mut T, &'a [u8], &mut Scanner<'a>),
    mut visit: impl FnMut(&T, usize),
) -> ScanResult {
    let mut offset = 0;
    let mut object_count = 0;
    loop {
        // A crash can leave NUL bytes before the next record, and an editor can add a byte order mark.
        offset += line[offset..].iter().take_while(|byte| b"\0 \t\r\n\xEF\xBB\xBF".contains(byte)).count();
        if offset == line.len() {
            return ScanResult { object_count, error_offset: None };
        }
        let mut scanner = Scanner::new(&line[offset..]);
        let mut object = T::default();
        let is_object = scanner.read_object(|key, value| read_field(&mut object, key, value));
        if !is_object || scanner.has_error {
            return ScanResult { object_count, error_offset: Some(offset) };
        }
        visit(&object, offset);
        object_count += 1;
        offset += scanner.position;
    }
}

/// A typed `read_*` method consumes the next value only if its type matches. An unconsumed value is skipped.
impl<'a> Scanner<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0, has_error: false }
    }

    fn mark_malformed(&mut self) {
        self.has_error = true;
        self.position = self.bytes.len();
    }

    /// Returns the next non-whitespace byte without consuming it.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        match *self.bytes.get(self.position)? {
            byte if byte > b' ' => Some(byte),
            _ => self.peek_after_whitespace(),
        }
    }

    /// Handles whitespace, which clients do not write between tokens.
    #[cold]
    fn peek_after_whitespace(&mut self) -> Option<u8> {
        self.position += self.bytes[self.position..].iter().take_while(|byte| byte.is_ascii_whitespace()).count();
        self.bytes.get(self.position).copied()
    }

    /// Calls `read_field` with each key of an object. Returns whether the next value was an object.
    #[inline(always)]
    pub fn read_object(&mut self, mut read_field: impl FnMut(&'a [u8], &mut Self)) -> bool {
        self.read_sequence(b'{', b'}', |scanner| {
            if let Some(key) = scanner.read_string()
                && scanner.consume_byte(b':')
            {
                scanner.read_or_skip(|value| read_field(key.as_bytes(), value));
            } else {
                scanner.mark_malformed();
            }
        })
    }

    /// Calls `read_item` at each item of an array. Returns whether the next value was an array.
    pub fn read_array(&mut self, mut read_item: impl FnMut(&mut Self)) -> bool {
        self.read_sequence(b'[', b']', |scanner| scanner.read_or_skip(&mut read_item))
    }

    /// Consumes an object, and returns the result of `read` for its field `name`.
    pub fn read_field<T>(&mut self, name: &[u8], mut read: impl FnMut(&mut Self) -> Option<T>) -> Option<T> {
        let mut field_value = None;
        self.read_object(|key, value| {
            if key == name {
                field_value = read(value);
            }
        });
        field_value
    }

    #[inline(always)]
    pub fn read_string(&mut self) -> Option<JsonString<'a>> {
        if self.peek()? != b'"' {
            return None;
        }
        let start = self.position;
        let Some(end) = find_closing_quote(self.bytes, start + 1) else {
            self.mark_malformed();
            return None;
        };
        self.position = end + 1;
        Some(JsonString(&self.bytes[start + 1..end]))
    }

    /// Returns the raw bytes of the next value, of any type. `read` may parse the value in the same pass.
    #[inline(always)]
    pub fn read_raw_value(&mut self, read: impl FnOnce(&mut Self)) -> &'a [u8] {
        let start = self.position;
        self.read_or_skip(read);
        &self.bytes[start..self.position]
    }

    /// Returns whether the next value is `true`, and consumes it if so.
    pub fn read_bool(&mut self) -> bool {
        self.peek() == Some(b't') && self.read_literal() == b"true"
    }

    /// Reads a number in `0..=max`, or `null`.
    ///
    /// Any other value marks the record as malformed, because a wrong count is worse than a missing one.
    pub fn read_count(&mut self, max: i64) -> Option<i64> {
        self.peek();
        let literal = self.read_literal();
        let append_digit =
            |sum: i64, byte: &u8| sum.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into());
        let parse_float = || str::from_utf8(literal).ok()?.parse::<f64>().ok().filter(|number| number.is_finite());
        let count = literal.iter().try_fold(0, append_digit).or_else(|| Some(parse_float()? as i64));
        let count = count.filter(|count| !literal.is_empty() && (0..=max).contains(count));
        if count.is_none() && literal != b"null" {
            self.mark_malformed();
        }
        count
    }

    /// Consumes the next non-whitespace byte if it equals `expected`. Returns whether it did.
    #[inline(always)]
    fn consume_byte(&mut self, expected: u8) -> bool {
        let is_match = self.peek() == Some(expected);
        self.position += usize::from(is_match);
        is_match
    }

    /// Reads comma-separated elements between `open` and `close`. Returns whether the next byte was `open`.
    #[inline(always)]
    fn read_sequence(&mut self, open: u8, close: u8, mut read_element: impl FnMut(&mut Self)) -> bool {
        if !self.consume_byte(open) {
            return false;
        }
        if !self.consume_byte(close) {
            // `read_element` has a single call site so that the compiler inlines it.
            loop {
                read_element(self);
                if !self.consume_byte(b',') {
                    break;
                }
            }
            if !self.consume_byte(close) {
                self.mark_malformed();
            }
        }
        true
    }

    #[inline(always)]
    fn read_or_skip(&mut self, read: impl FnOnce(&mut Self)) {
        self.peek();
        let start = self.position;
        read(self);
        if self.position == start {
            self.skip_value();
        }
    }

    /// Consumes an unquoted token: a number, `true`, `false` or `null`.
    fn read_literal(&mut self) -> &'a [u8] {
        let rest = &self.bytes[self.position..];
        let length = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
        self.position += length;
        &rest[..length]
    }

    #[inline(always)]
    fn skip_value(&mut self) {
        match self.peek() {
            Some(b'"') => _ = self.read_string(),
            Some(b'{' | b'[') => self.skip_nested(),
            _ => {
                if self.read_literal().is_empty() {
                    self.mark_malformed();
                }
            }
        }
    }

    fn skip_nested(&mut self) {
        let mut depth = 0;
        while let Some(&byte) = self.bytes.get(self.position) {
            match byte {
                b'"' => {
                    self.read_string();
                    continue;
                }
                b'{' | b'[' if depth == MAX_NESTING_DEPTH => break,
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            self.position += 1;
            if depth == 0 {
                return;
            }
        }
        self.mark_malformed();
    }
}

/// Returns the index of the first unescaped quote at or after `start`, which directly follows an opening quote.
#[inline(always)]
fn find_closing_quote(bytes: &[u8], start: usize) -> Option<usize> {
    // Fast path: most strings are keys and identifiers, which are short and have no escape sequences.
    if let Some(block) = bytes[start..].first_chunk::<48>() {
        for (chunk_index, chunk) in block.as_chunks().0.iter().enumerate() {
            let quote_mask = compute_match_mask(chunk, b'"');
            if quote_mask != 0 {
                let quote_index = start + chunk_index * 16 + quote_mask.trailing_zeros() as usize;
                if bytes[quote_index - 1] == b'\\' {
                    break;
                }
                return Some(quote_index);
            }
        }
    }
    find_closing_quote_in_long_string(bytes, start)
}

fn find_closing_quote_in_long_string(bytes: &[u8], mut start: usize) -> Option<usize> {
    let is_unescaped = |index: usize| bytes[..index].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0;
    // Source code is full of \", so a bit mask excludes all quotes in a block that follow exactly one backslash.
    // Blocks overlap by one byte. Bit 0 is cleared, as the previous block covered it. Bit 1 is never excluded, as the
    // block has only one byte before it.
    while let Some(block) = bytes[start - 1..].first_chunk::<64>() {
        let compute_block_mask = |byte| {
            block
                .as_chunks()
                .0
                .iter()
                .rev()
                .fold(0, |mask, chunk| mask << 16 | u64::from(compute_match_mask(chunk, byte)))
        };
        let backslash_mask = compute_block_mask(b'\\');
        let maybe_unescaped_mask = !(backslash_mask << 1) | backslash_mask << 2 | 0b10;
        let mut candidate_mask = compute_block_mask(b'"') & maybe_unescaped_mask & !1;
        while candidate_mask != 0 {
            let quote_index = start - 1 + candidate_mask.trailing_zeros() as usize;
            if is_unescaped(quote_index) {
                return Some(quote_index);
            }
            candidate_mask &= candidate_mask - 1;
        }
        start += 63;
    }
    (start..bytes.len()).find(|&index| bytes[index] == b'"' && is_unescaped(index))
}

/// Returns a mask in which bit `i` is set if `block[i] == byte`.
#[inline(always)]
fn compute_match_mask(block: &[u8; 16], byte: u8) -> u32 {
    u8x16::from_array(*block).simd_eq(u8x16::splat(byte)).to_bitmask()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn generate_string(rng: &mut fastrand::Rng) -> String {
        let fragments = ["\"", "\\", "\\\\", "{", "]", ",", "\n", "é", "設", "word ", "\"target\":"];
        (0..rng.usize(..60)).map(|_| rng.choice(fragments).unwrap()).collect()
    }

    fn generate_value(rng: &mut fastrand::Rng, depth: u8) -> Value {
        match rng.u8(..if depth == 0 { 4 } else { 6 }) {
            0 => rng.choice([json!(null), json!(true), json!(-1.5e30), json!(7)]).unwrap(),
            1..4 => generate_string(rng).into(),
            4 => (0..rng.u8(..4)).map(|_| generate_value(rng, depth - 1)).collect(),
            _ => json!({
                generate_string(rng): generate_value(rng, depth - 1),
                "target": generate_value(rng, depth - 1),
            }),
        }
    }

    #[test]
    fn agrees_with_serde_json_and_rejects_truncated_input() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let document = json!({
                "a": generate_value(&mut rng, 3),
                "target": generate_value(&mut rng, 1),
                "z": generate_value(&mut rng, 3),
            });
            let encoded = if rng.bool() { format!("{document}") } else { format!("{document:#}") };
            let mut scanner = Scanner::new(encoded.as_bytes());
            let actual = scanner.read_field(b"target", Scanner::read_string).map(JsonString::decode);
            assert_eq!(actual.as_deref(), document["target"].as_str(), "{encoded}");
            assert!(!scanner.has_error && scanner.peek().is_none(), "{encoded}");

            let mut truncated_scanner = Scanner::new(&encoded.as_bytes()[..rng.usize(1..encoded.len())]);
            truncated_scanner.read_field(b"target", Scanner::read_string);
            assert!(truncated_scanner.has_error, "{encoded}");
        }
    }

    #[test]
    fn replaces_unpaired_surrogate_and_keeps_other_text() {
        let decoded = Scanner::new(br#""a \ud83d b""#).read_string().unwrap().decode();
        assert!(decoded.starts_with("a \u{fffd}") && decoded.ends_with(" b"), "{decoded}");
    }
}
