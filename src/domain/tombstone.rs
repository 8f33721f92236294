//! Records which data of a session `forget` has deleted.
//!
//! The client's transcript still contains that data, so every reader must check the tombstone.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::util::time::Time;

/// The field names are a stored format.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Tombstone {
    /// Records up to this time are deleted. It is never later than the time of the deletion.
    pub records_until: Time,
    /// The times of deleted records that were dated in the future.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub future_record_times: BTreeSet<Time>,
    /// The session's own handoffs up to this time are deleted.
    pub handoffs_until: Time,
}

impl Tombstone {
    pub fn from_cutoff(cutoff: Time) -> Self {
        Self { records_until: cutoff, future_record_times: BTreeSet::new(), handoffs_until: cutoff }
    }

    /// Returns whether a record with the timestamp `time` is deleted. A record with no timestamp counts as deleted.
    pub fn covers_record(&self, time: Option<Time>) -> bool {
        time.is_none_or(|time| time <= self.records_until || self.future_record_times.contains(&time))
    }

    pub fn covers_handoff(&self, written_at: Time) -> bool {
        written_at <= self.handoffs_until
    }

    /// Returns the tombstone of a fork that copied this session's records up to `branched_at`.
    pub fn for_fork(&self, branched_at: Time) -> Self {
        Self { records_until: self.records_until.min(branched_at), handoffs_until: Time::default(), ..self.clone() }
    }

    pub fn merge(mut self, other: &Self) -> Self {
        self.records_until = self.records_until.max(other.records_until);
        self.future_record_times.extend(&other.future_record_times);
        self.handoffs_until = self.handoffs_until.max(other.handoffs_until);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn future_dated_record_is_covered_without_covering_other_later_records() {
        let tombstone = Tombstone { future_record_times: [Time(900)].into(), ..Tombstone::from_cutoff(Time(100)) };

        let covered = [100, 101, 899, 900].map(|time| tombstone.covers_record(Some(Time(time))));

        assert_eq!(covered, [true, false, false, true]);
    }
}
