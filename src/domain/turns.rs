//! Builds the tree of a conversation's turns. A rewind starts a new branch at an earlier turn and abandons the old one.

use crate::domain::{
    event::{Event, ParsedRecord, RewindTarget},
    history::{KeyMap, compute_key},
};

/// The index of the turn that contains the records before the first prompt.
const ROOT_TURN_INDEX: usize = 0;

/// Identifies the byte ranges of a transcript that are not part of the active branch.
#[derive(Default)]
pub struct AbandonedRanges {
    /// The start offset and the status of each range, in ascending order of offset.
    ranges: Vec<(u64, RangeStatus)>,
}

#[derive(Clone, Copy, PartialEq)]
enum RangeStatus {
    Active,
    Rewound,
    /// The client wrote these records a second time.
    Duplicate,
}

impl AbandonedRanges {
    /// Returns whether the record at `offset` was rewound or is a duplicate.
    pub fn contains(&self, offset: u64) -> bool {
        self.get_status(offset) != RangeStatus::Active
    }

    pub fn is_rewound(&self, offset: u64) -> bool {
        self.get_status(offset) == RangeStatus::Rewound
    }

    fn get_status(&self, offset: u64) -> RangeStatus {
        let end_index = self.ranges.partition_point(|&(start_offset, _)| start_offset <= offset);
        self.ranges[..end_index].last().map_or(RangeStatus::Active, |&(_, status)| status)
    }
}

#[derive(Clone, Copy)]
struct Turn {
    parent_index: usize,
    prompt_sequence_number: Option<i64>,
}

/// A run of consecutive records that belong to the same turn.
struct Segment {
    start_offset: u64,
    /// `None` for duplicate records.
    turn_index: Option<usize>,
}

pub struct TurnTree {
    turns: Vec<Turn>,
    turn_index_by_record: KeyMap<usize>,
    segments: Vec<Segment>,
    current_index: usize,
    /// A prompt with no parent has been added. Each further one restarts the conversation from the root.
    has_root_prompt: bool,
}

impl Default for TurnTree {
    fn default() -> Self {
        Self {
            turns: vec![Turn { parent_index: ROOT_TURN_INDEX, prompt_sequence_number: None }],
            turn_index_by_record: KeyMap::default(),
            segments: Vec::new(),
            current_index: ROOT_TURN_INDEX,
            has_root_prompt: false,
        }
    }
}

impl TurnTree {
    /// Adds `record`, which starts at byte `offset`. A record with an unknown parent follows the preceding record.
    pub fn add_record(&mut self, record: &ParsedRecord, offset: u64) {
        let record_key = record.id.map(|id| compute_key(&[id.as_bytes()]));
        // The client sometimes writes a sequence of records a second time.
        if let Some(&turn_index) = record_key.and_then(|record_key| self.turn_index_by_record.get(&record_key)) {
            self.current_index = turn_index;
            self.extend_segments(offset, None);
            return;
        }
        if let Some(parent_id) = record.parent_id
            && let Some(&turn_index) = self.turn_index_by_record.get(&compute_key(&[parent_id.as_bytes()]))
        {
            self.current_index = turn_index;
        }
        match record.event {
            Event::Prompt => self.start_turn(record),
            Event::Rewind(target) => self.rewind_to(target),
            _ => {}
        }
        if let Some(record_key) = record_key {
            self.turn_index_by_record.insert(record_key, self.current_index);
        }
        self.extend_segments(offset, Some(self.current_index));
    }

    fn start_turn(&mut self, prompt: &ParsedRecord) {
        let is_root_prompt = prompt.id.is_some() && prompt.parent_id.is_none();
        let parent_index = if is_root_prompt && self.has_root_prompt { ROOT_TURN_INDEX } else { self.current_index };
        self.has_root_prompt |= is_root_prompt;
        self.current_index = self.turns.len();
        self.turns.push(Turn { parent_index, prompt_sequence_number: prompt.sequence_number });
    }

    /// Starts a segment at `offset`, unless the last segment already belongs to `turn_index`.
    fn extend_segments(&mut self, offset: u64, turn_index: Option<usize>) {
        if self.segments.last().is_none_or(|segment| segment.turn_index != turn_index) {
            self.segments.push(Segment { start_offset: offset, turn_index });
        }
    }

    fn rewind_to(&mut self, target: RewindTarget) {
        let mut undone_count = 0;
        while self.current_index != ROOT_TURN_INDEX {
            let turn = self.turns[self.current_index];
            let should_undo = match target {
                RewindTarget::TurnCount(turn_count) => undone_count < turn_count,
                RewindTarget::BeforeRecord(sequence_number) => turn.prompt_sequence_number >= Some(sequence_number),
            };
            if !should_undo {
                break;
            }
            self.current_index = turn.parent_index;
            undone_count += 1;
        }
    }

    /// Returns the ranges of duplicate records and of all turns that are not on the path from the root to
    /// the current turn.
    pub fn find_abandoned_ranges(&self) -> AbandonedRanges {
        let mut is_turn_active = vec![false; self.turns.len()];
        let mut turn_index = self.current_index;
        // The root is its own parent, which ends the loop.
        while !is_turn_active[turn_index] {
            is_turn_active[turn_index] = true;
            turn_index = self.turns[turn_index].parent_index;
        }
        let get_status = |segment: &Segment| match segment.turn_index {
            Some(turn_index) if is_turn_active[turn_index] => RangeStatus::Active,
            Some(_) => RangeStatus::Rewound,
            None => RangeStatus::Duplicate,
        };
        AbandonedRanges {
            ranges: self.segments.iter().map(|segment| (segment.start_offset, get_status(segment))).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::scanner::JsonString;

    fn create_prompt(id: &'static str, parent_id: Option<&'static str>) -> ParsedRecord<'static> {
        ParsedRecord {
            id: Some(JsonString::from_unescaped(id)),
            parent_id: parent_id.map(JsonString::from_unescaped),
            event: Event::Prompt,
            ..ParsedRecord::default()
        }
    }

    /// Uses each record's index as its offset.
    fn find_abandoned_ranges(records: &[ParsedRecord]) -> AbandonedRanges {
        let mut turn_tree = TurnTree::default();
        for (offset, record) in (0..).zip(records) {
            turn_tree.add_record(record, offset);
        }
        turn_tree.find_abandoned_ranges()
    }

    #[test]
    fn prompt_with_earlier_parent_abandons_previous_branch() {
        let records = [create_prompt("a", None), create_prompt("b", Some("a")), create_prompt("c", Some("a"))];

        let ranges = find_abandoned_ranges(&records);

        assert_eq!([0, 1, 2].map(|offset| ranges.is_rewound(offset)), [false, true, false]);
    }

    #[test]
    fn duplicate_record_is_abandoned_but_not_rewound() {
        let ranges = find_abandoned_ranges(&[create_prompt("a", None), create_prompt("a", None)]);

        assert!(!ranges.contains(0));
        assert!(ranges.contains(1));
        assert!(!ranges.is_rewound(1));
    }
}
