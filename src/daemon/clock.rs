//! Detects system sleep, process suspension and clock changes, during which file events may have been lost.

use std::time::{Duration, Instant};

use crate::util::time::{self, Millis, SECOND, Time};

/// Longer than any iteration of the main loop.
const MIN_DISCONTINUITY: Millis = 10 * SECOND;

pub struct ClockSample {
    monotonic_time: Instant,
    wall_time: Time,
}

impl ClockSample {
    pub fn now() -> Self {
        Self { monotonic_time: Instant::now(), wall_time: Time::now() }
    }

    /// Returns a log message if the time since `previous` is not explained by a wait of up to `expected_wait`.
    pub fn describe_discontinuity(&self, previous: &Self, expected_wait: Duration) -> Option<String> {
        let elapsed = (self.monotonic_time - previous.monotonic_time).as_millis() as Millis;
        let wall_clock_jump = self.wall_time - previous.wall_time - elapsed;
        let excess_wait = elapsed - expected_wait.as_millis() as Millis;
        if wall_clock_jump >= MIN_DISCONTINUITY {
            Some(format!("the machine slept, or its clock jumped ahead, by {}", time::format_age(wall_clock_jump)))
        } else if -wall_clock_jump >= MIN_DISCONTINUITY {
            Some(format!("the clock jumped back by {}", time::format_age(-wall_clock_jump)))
        } else if excess_wait >= MIN_DISCONTINUITY {
            Some(format!("the daemon was suspended for {}", time::format_age(excess_wait)))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the message for a 3-second wait during which the two clocks advanced by the given durations.
    fn describe_simulated_discontinuity(monotonic_seconds: u64, wall_seconds: i64) -> Option<String> {
        let previous = ClockSample::now();
        let current = ClockSample {
            monotonic_time: previous.monotonic_time + Duration::from_secs(monotonic_seconds),
            wall_time: previous.wall_time + wall_seconds * SECOND,
        };
        current.describe_discontinuity(&previous, Duration::from_secs(3))
    }

    #[test]
    fn ignores_delay_below_threshold() {
        assert_eq!(describe_simulated_discontinuity(12, 12), None);
    }

    #[test]
    fn detects_wall_clock_jump_in_both_directions() {
        assert!(describe_simulated_discontinuity(3, 60).unwrap().contains("jumped ahead"));
        assert!(describe_simulated_discontinuity(3, -60).unwrap().contains("jumped back"));
    }

    #[test]
    fn detects_process_suspension() {
        assert!(describe_simulated_discontinuity(60, 60).unwrap().contains("suspended"));
    }
}
