//! Schedules the daemon's polls, which detect missed file events and changed settings.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::{clients::transcripts::TranscriptLocation, util::time::Time};

/// The poll interval while a session is active or a transcript root is missing.
const FAST_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The poll interval for sessions that are recent but not active.
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(3);
/// The poll interval for older sessions, as macOS raises no event for a file that its writer holds open.
const DORMANT_POLL_INTERVAL: Duration = Duration::from_secs(12);

pub struct PollSchedule {
    next_poll_at: Instant,
    next_idle_poll_at: Instant,
    next_dormant_poll_at: Instant,
    /// The time at which to evaluate an idle session's rules again. Wall-clock time advances during system sleep.
    timers: HashMap<TranscriptLocation, Time>,
}

impl PollSchedule {
    pub fn new(now: Instant) -> Self {
        Self {
            next_poll_at: now,
            next_idle_poll_at: now,
            next_dormant_poll_at: now + DORMANT_POLL_INTERVAL,
            timers: HashMap::new(),
        }
    }

    pub fn next_poll_at(&self) -> Instant {
        self.next_poll_at
    }

    pub fn request_immediate_poll(&mut self, now: Instant) {
        self.next_poll_at = now;
    }

    /// Moves the next poll to at most `FAST_POLL_INTERVAL` after `now`.
    pub fn request_fast_poll(&mut self, now: Instant) {
        self.next_poll_at = self.next_poll_at.min(now + FAST_POLL_INTERVAL);
    }

    /// Schedules the poll that follows the one at `now`.
    pub fn schedule_next_poll(&mut self, now: Instant, needs_fast_poll: bool) {
        self.next_poll_at = if needs_fast_poll { now + FAST_POLL_INTERVAL } else { self.next_idle_poll_at };
    }

    /// Returns whether idle sessions are due for a poll, and if so schedules the next one.
    pub fn claim_idle_poll(&mut self, now: Instant) -> bool {
        advance_if_due(&mut self.next_idle_poll_at, now, IDLE_POLL_INTERVAL)
    }

    /// Returns whether dormant sessions are due for a poll, and if so schedules the next one.
    pub fn claim_dormant_poll(&mut self, now: Instant) -> bool {
        advance_if_due(&mut self.next_dormant_poll_at, now, DORMANT_POLL_INTERVAL)
    }

    /// Replaces the timer of the transcript at `location`.
    pub fn set_timer(&mut self, location: TranscriptLocation, expires_at: Time) {
        self.timers.insert(location, expires_at);
    }

    /// Removes the timers that have expired at `now`, and returns their transcripts.
    pub fn extract_expired_timers(&mut self, now: Time) -> impl Iterator<Item = TranscriptLocation> {
        self.timers.extract_if(move |_, expires_at| *expires_at <= now).map(|(location, _)| location)
    }
}

fn advance_if_due(deadline: &mut Instant, now: Instant, interval: Duration) -> bool {
    let is_due = *deadline <= now;
    if is_due {
        *deadline = now + interval;
    }
    is_due
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_idle_poll_once_per_interval() {
        let start = Instant::now();
        let mut schedule = PollSchedule::new(start);

        assert!(schedule.claim_idle_poll(start));
        assert!(!schedule.claim_idle_poll(start + FAST_POLL_INTERVAL));
        assert!(schedule.claim_idle_poll(start + IDLE_POLL_INTERVAL));
    }

    #[test]
    fn delays_first_dormant_poll_by_one_interval() {
        let start = Instant::now();
        let mut schedule = PollSchedule::new(start);

        assert!(!schedule.claim_dormant_poll(start));
        assert!(schedule.claim_dormant_poll(start + DORMANT_POLL_INTERVAL));
    }

    #[test]
    fn uses_idle_interval_unless_fast_poll_is_needed() {
        let start = Instant::now();
        let mut schedule = PollSchedule::new(start);
        schedule.claim_idle_poll(start);

        schedule.schedule_next_poll(start, false);
        assert_eq!(schedule.next_poll_at(), start + IDLE_POLL_INTERVAL);

        schedule.schedule_next_poll(start, true);
        assert_eq!(schedule.next_poll_at(), start + FAST_POLL_INTERVAL);
    }

    #[test]
    fn fast_poll_request_does_not_postpone_earlier_poll() {
        let start = Instant::now();
        let mut schedule = PollSchedule::new(start);

        schedule.request_fast_poll(start);

        assert_eq!(schedule.next_poll_at(), start);
    }
}
