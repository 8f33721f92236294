//! The interfaces that convert a client's records to two client-independent streams: parsed records for the
//! `SessionReducer`, and message parts for the `Normalizer`.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    domain::{
        event::ParsedRecord,
        message_part::{InputKind, MessagePart},
        reducer::{HistoryLookup, SessionReducer},
    },
    util::scanner::ScanResult,
};

/// One record of a transcript. Both streams derive from it, so they always cover the same records.
pub trait Record<'a> {
    /// Returns `None` for a record that is not part of the session, such as a sub-agent's.
    fn to_parsed_record(&self) -> Option<ParsedRecord<'a>>;
    fn for_each_part(&self, visit: &mut dyn FnMut(MessagePart<'a>));
}

/// A callback that receives each record on a line, and the record's byte offset within the line.
pub type RecordVisitor<'v, 'a> = &'v mut dyn FnMut(&dyn Record<'a>, usize);

/// Maps each session id in the output of a batch run to the error that the output reports for it, if any.
pub type BatchResults = BTreeMap<String, Option<String>>;

pub trait RecordParser: Sync {
    fn parse_line<'a>(&self, line: &'a [u8], visit: RecordVisitor<'_, 'a>) -> ScanResult;

    /// Parses a line of a sub-agent's transcript.
    fn parse_sub_agent_line<'a>(&self, line: &'a [u8], visit: RecordVisitor<'_, 'a>) -> ScanResult {
        self.parse_line(line, visit)
    }

    /// Creates a stateful reader, for a client whose records cannot be interpreted individually.
    ///
    /// `saved_state` is the result of `serialize_state` on the session's previous reader.
    fn create_reader(&self, _saved_state: &Value) -> Option<Box<dyn SessionReader>> {
        None
    }

    /// Returns whether the items of a line may have text that is in another file or on an earlier line.
    fn may_have_external_text(&self, _line: &[u8]) -> bool {
        false
    }

    /// Returns the bytes with which a record of the conversation starts, or an empty slice if they vary.
    fn get_record_prefix(&self) -> &'static [u8] {
        b""
    }

    /// Parses the standard output of a batch run.
    fn parse_batch_results(&self, output: &str) -> BatchResults;
}

/// Applies the lines of one session to a `SessionReducer`, in transcript order.
pub trait SessionReader {
    /// Applies the records on `line`, which starts at byte `offset` of the transcript.
    fn apply_line(
        &mut self,
        line: &[u8],
        offset: u64,
        reducer: &mut SessionReducer,
        history: &dyn HistoryLookup,
    ) -> ScanResult;

    /// Returns the state that the session's next reader resumes from. The database stores it.
    fn serialize_state(&self) -> Value {
        Value::Null
    }
}

/// The stateless reader, for a client whose records can be interpreted individually.
impl SessionReader for &dyn RecordParser {
    fn apply_line(
        &mut self,
        line: &[u8],
        offset: u64,
        reducer: &mut SessionReducer,
        history: &dyn HistoryLookup,
    ) -> ScanResult {
        self.parse_line(line, &mut |record, start| {
            if let Some(parsed_record) = &record.to_parsed_record() {
                reducer.apply_record(parsed_record, offset + start as u64, history);
            }
        })
    }
}

/// A record of a sub-agent's transcript, in which a prompt comes from the parent agent instead of the user.
pub(super) struct SubAgentRecord<'r, 'a>(pub &'r dyn Record<'a>);

impl<'a> Record<'a> for SubAgentRecord<'_, 'a> {
    fn to_parsed_record(&self) -> Option<ParsedRecord<'a>> {
        self.0.to_parsed_record()
    }

    fn for_each_part(&self, visit: &mut dyn FnMut(MessagePart<'a>)) {
        self.0.for_each_part(&mut |part| match part {
            MessagePart::UserInput(InputKind::Prompt, text) => {
                visit(MessagePart::AgentInstruction { sender: "the parent agent".into(), text })
            }
            other => visit(other),
        });
    }
}
