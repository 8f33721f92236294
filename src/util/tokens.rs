//! Parses and formats token counts.

use std::str::FromStr;

use indicatif::HumanCount;
use serde::{Deserialize, Deserializer, Serialize};

use super::deserialize;

pub type Tokens = i64;

/// Far above any model's context window, and small enough that sums of token counts cannot overflow.
pub const MAX_TOKENS: Tokens = 1_000_000_000;

/// A token count that deserializes from the formats that `parse` accepts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct TokenCount(pub Tokens);

impl FromStr for TokenCount {
    type Err = String;
    fn from_str(input: &str) -> Result<Self, String> {
        parse(input).map(Self)
    }
}

impl<'de> Deserialize<'de> for TokenCount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize::parse_toml_scalar(deserializer)
    }
}

/// Parses `900k`, `900K`, `0.9M`, `900000`, `900_000`, `900,000` or `90万`.
pub fn parse(input: &str) -> Result<Tokens, String> {
    let text = to_half_width(input).trim().to_lowercase();
    let units = [('k', 1e3), ('m', 1e6), ('万', 1e4), ('萬', 1e4)];
    let with_unit = units.iter().find_map(|&(unit, scale)| Some((text.strip_suffix(unit)?.trim_end(), scale)));
    let (number, scale) = with_unit.unwrap_or((&text, 1.0));
    // Without a unit, a period may be a thousands separator.
    let is_ambiguous = scale == 1.0 && number.contains('.');
    let size = parse_decimal(number).filter(|_| !is_ambiguous).map(|number| (number * scale).round());
    match size {
        Some(size) if size > MAX_TOKENS as f64 => Err(format!("{input:?} is beyond any model's window")),
        Some(size) if size >= 1e3 => Ok(size as Tokens),
        Some(_) => Err(format!("{input:?} is under 1,000 tokens; for thousands, write a size such as \"900k\"")),
        None => Err(format!("{input:?} is not a size; write one such as \"900k\", \"0.9M\" or 900000")),
    }
}

/// Parses a decimal number. Separators must delimit groups of three digits, so a decimal comma (`0,9M`) is rejected.
fn parse_decimal(text: &str) -> Option<f64> {
    let (integer, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let groups: Vec<&str> = integer.split([',', '_', ' ', '\u{a0}', '\u{202f}', '\'']).collect();
    let is_digits = |part: &&str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let has_valid_groups =
        groups.len() == 1 || (!integer.starts_with('0') && groups[1..].iter().all(|group| group.len() == 3));
    if !has_valid_groups || !groups.iter().chain([&fraction]).all(is_digits) {
        return None;
    }
    format!("{}.{fraction}", groups.concat()).parse().ok()
}

/// Converts full-width digits, letters and punctuation, which Japanese input methods produce, to ASCII.
pub fn to_half_width(text: &str) -> String {
    const FULL_WIDTH_OFFSET: u32 = 0xFEE0;
    let to_ascii = |character| match character {
        '！'..='～' => char::from((character as u32 - FULL_WIDTH_OFFSET) as u8),
        _ => character,
    };
    text.chars().map(to_ascii).collect()
}

/// Formats `count` with thousands separators: `902,114`.
pub fn format_integer(count: i64) -> String {
    format!("{}{}", if count < 0 { "-" } else { "" }, HumanCount(count.unsigned_abs()))
}

/// Formats `tokens` with a magnitude suffix: `967k`, `1.35M`, `2.09B`.
pub fn format_abbreviated(tokens: Tokens) -> String {
    let scale_to = |unit: f64| (tokens as f64 / unit * 100.0).round() / 100.0;
    match tokens.abs() {
        0..1_000 => tokens.to_string(),
        1_000..999_500 => format!("{}k", (tokens as f64 / 1e3).round()),
        999_500..999_995_000 => format!("{}M", scale_to(1e6)),
        _ => format!("{}B", scale_to(1e9)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_common_number_formats() {
        for input in ["900k", "900K", "0.9M", "900000", "900_000", "900,000", "90万", "９０万", " 900 k ", "900 000"]
        {
            assert_eq!(parse(input), Ok(900_000), "{input}");
        }
    }

    #[test]
    fn rejects_invalid_and_ambiguous_sizes() {
        for input in ["", "lots", "900", "0,9M", "0,900M", "900.000", "-5k", "9e5", "infk", "1.2.3k", "99999M"] {
            assert!(parse(input).is_err(), "{input}");
        }
    }

    #[test]
    fn selects_unit_after_rounding() {
        let formatted = [757, 967_000, 999_600, 1_350_000, 2_088_664_872].map(format_abbreviated);
        assert_eq!(formatted, ["757", "967k", "1M", "1.35M", "2.09B"]);
    }
}
