//! Parses and formats the config's intervals and thresholds.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    domain::rules::Threshold,
    util::{deserialize, tokens},
};

/// A duration such as `2s`, from 100 ms to one hour.
#[derive(Clone, Copy, Debug)]
pub struct Interval(pub Duration);

impl FromStr for Interval {
    type Err = String;
    fn from_str(input: &str) -> Result<Self, String> {
        let duration = input.trim().to_lowercase().parse::<jiff::SignedDuration>().ok();
        let duration = duration.and_then(|duration| Duration::try_from(duration).ok());
        let valid_range = Duration::from_millis(100)..=Duration::from_secs(3_600);
        duration
            .filter(|duration| valid_range.contains(duration))
            .map(Self)
            .ok_or_else(|| format!("{input:?} is not a time from 100ms to 1h; write one such as \"2s\""))
    }
}

impl FromStr for Threshold {
    type Err = String;
    fn from_str(input: &str) -> Result<Self, String> {
        let text = tokens::to_half_width(input).trim().to_lowercase();
        match text.strip_suffix('%').map(|number| number.trim().parse::<f64>()) {
            _ if text == "auto" => Ok(Self::Auto),
            Some(Ok(percent)) if (1.0..=100.0).contains(&percent) => Ok(Self::Percent(percent)),
            Some(_) => Err(format!("{input:?} is not a percentage from 1% to 100%; write one such as \"90%\"")),
            None => tokens::parse(input)
                .map(Self::Tokens)
                .map_err(|error| format!("{error}, a percentage of the compaction limit such as \"90%\", or \"auto\"")),
        }
    }
}

impl fmt::Display for Threshold {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Auto => write!(formatter, "auto"),
            Self::Tokens(size) => write!(formatter, "{}", tokens::format_integer(*size)),
            Self::Percent(percent) => write!(formatter, "{percent}%"),
        }
    }
}

impl<'de> Deserialize<'de> for Interval {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize::parse_toml_scalar(deserializer)
    }
}

impl<'de> Deserialize<'de> for Threshold {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize::parse_toml_scalar(deserializer)
    }
}

impl Serialize for Interval {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:?}", self.0))
    }
}
