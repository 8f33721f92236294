//! Timestamps and durations with millisecond precision.

use std::{fmt, ops, time::SystemTime};

use jiff::{Span, Timestamp, ZonedDateTime, civil, fmt::temporal::DateTimeParser, tz::TimeZone};
use serde::{Deserialize, Deserializer};
use serde_with::SerializeDisplay;

pub type Millis = i64;

pub const SECOND: Millis = 1_000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;

/// Milliseconds since the Unix epoch. Displayed and serialized as RFC 3339 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay)]
pub struct Time(pub Millis);

impl Time {
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    pub fn from_rfc3339(text: impl AsRef<[u8]>) -> Option<Self> {
        const PARSER: DateTimeParser = DateTimeParser::new();
        PARSER.parse_timestamp(text).ok().map(Self::from)
    }

    /// Parses an age such as `7d`, a local date with an optional time, or an RFC 3339 timestamp.
    pub fn parse_argument(text: &str) -> Result<Self, String> {
        let now = ZonedDateTime::now();
        let parse_age = || now.checked_sub(text.parse::<Span>().ok()?.abs()).ok();
        let parse_local = || text.parse::<civil::DateTime>().ok()?.to_zoned_datetime(TimeZone::system()).ok();
        Self::from_rfc3339(text)
            .or_else(|| parse_age().or_else(parse_local).map(|zoned| zoned.timestamp().into()))
            .ok_or_else(|| "write an age such as 90m, 12h or 7d, a date such as 2026-12-01, or an RFC 3339 time".into())
    }

    /// Parses the end of a time range like `parse_argument`, except that a date without a time includes that whole day.
    pub fn parse_end_argument(text: &str) -> Result<Self, String> {
        let date = text.parse::<civil::Date>().ok().filter(|_| !text.contains(':'));
        match date.and_then(|date| date.tomorrow().ok()) {
            Some(next_day) => Self::parse_argument(&next_day.to_string()),
            None => Self::parse_argument(text),
        }
    }

    /// Formats the time in the system's time zone, with a `strftime` format string.
    pub fn format_local(self, format: &str) -> String {
        self.timestamp().to_zoned_datetime(TimeZone::system()).strftime(format).to_string()
    }

    fn timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.0).unwrap_or_default()
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_millisecond())
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Timestamp::try_from(time).unwrap_or_default().into()
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> Self {
        Self::UNIX_EPOCH + std::time::Duration::from_millis(time.0.max(0).unsigned_abs())
    }
}

impl ops::Sub for Time {
    type Output = Millis;
    fn sub(self, earlier: Self) -> Millis {
        self.0 - earlier.0
    }
}

impl ops::Sub<Millis> for Time {
    type Output = Self;
    fn sub(self, duration: Millis) -> Self {
        Self(self.0 - duration)
    }
}

impl ops::Add<Millis> for Time {
    type Output = Self;
    fn add(self, duration: Millis) -> Self {
        Self(self.0 + duration)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:.3}", self.timestamp())
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Timestamp::deserialize(deserializer).map(Self::from)
    }
}

/// Formats `duration` in a single unit: `45s`, `12m`, `3h`, `9d`.
pub fn format_age(duration: Millis) -> String {
    match duration.max(0) {
        duration if duration < MINUTE => format!("{}s", duration / SECOND),
        duration if duration < 100 * MINUTE => format!("{}m", duration / MINUTE),
        duration if duration < 2 * DAY => format!("{}h", (duration + HOUR / 2) / HOUR),
        duration => format!("{}d", duration / DAY),
    }
}

/// Formats the age of `time` at `now`: `12m ago`.
pub fn format_time_ago(time: Time, now: Time) -> String {
    format!("{} ago", format_age(now - time))
}

/// Formats a measured duration: `157 s`, `12 min`, `30.7 h`.
pub fn format_seconds(seconds: f64) -> String {
    match seconds {
        ..200.0 => format!("{seconds:.0} s"),
        ..6_000.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3_600.0),
    }
}
