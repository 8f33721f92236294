//! Helpers that the integration tests share.

// Some helpers are used only by Linux-specific tests.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

pub mod conversation;
#[cfg(target_os = "linux")]
pub mod desktop;
pub mod fixture;
pub mod home;
mod hooks;
pub mod live_session;
pub mod rollout;
pub mod transcript;

use std::{
    thread,
    time::{Duration, Instant},
};

pub use home::TestHome;
use serde_json::Value;
pub use serde_json::json;
pub use transcript::Transcript;

const WAIT_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Polls `condition` until it is true. Panics with `description` after `WAIT_TIMEOUT`.
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out after {WAIT_TIMEOUT:?} waiting for {description}");
        thread::sleep(POLL_INTERVAL);
    }
}

/// Asserts that `actual` matches `expected` recursively, ignoring object keys that `expected` omits.
#[track_caller]
pub fn assert_json_includes(actual: &Value, expected: Value) {
    assert!(includes_json(actual, &expected), "expected {expected}\nbut got {actual:#}");
}

fn includes_json(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => expected.iter().all(|(key, expected_value)| {
            actual.get(key).is_some_and(|actual_value| includes_json(actual_value, expected_value))
        }),
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len()
                && actual.iter().zip(expected).all(|(actual, expected)| includes_json(actual, expected))
        }
        (Value::Number(actual), Value::Number(expected)) => {
            (actual.as_f64().unwrap() - expected.as_f64().unwrap()).abs() < 1e-6
        }
        _ => actual == expected,
    }
}

#[track_caller]
pub fn assert_contains_all(text: &str, substrings: &[&str]) {
    for substring in substrings {
        assert!(text.contains(substring), "{substring:?} is not in:\n{text}");
    }
}

#[track_caller]
pub fn assert_contains_none(text: &str, substrings: &[&str]) {
    for substring in substrings {
        assert!(!text.contains(substring), "{substring:?} is in:\n{text}");
    }
}

/// Returns the iteration count of a randomized test: `base_count` times `CONTEXT_WATCH_TEST_SCALE` (default 1).
pub fn scale_iteration_count(base_count: u64) -> u64 {
    let scale = std::env::var("CONTEXT_WATCH_TEST_SCALE").map_or(1, |value| value.parse().unwrap());
    base_count * scale
}
