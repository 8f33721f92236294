//! Finds the session from which a transcript was forked. No file time is used, as copying a directory changes those.

use std::{collections::HashSet, io};

use memchr::memmem::Finder;

use super::{
    state::{LinkKind, Origin, ParentLink, SessionState},
    store::Store,
};
use crate::{
    clients::transcripts::{Transcript, TranscriptListing},
    domain::{
        event::Event,
        history::{Key, compute_key},
        session::Session,
    },
    util::time::Time,
};

/// The records of one transcript that another transcript holds too.
#[derive(Default)]
struct Overlap {
    /// The offset of the first shared record.
    start_offset: Option<u64>,
    /// The offset of the first record after the last shared one, or the transcript's size.
    end_offset: u64,
    last_shared_time: Time,
    shared_count: usize,
    /// Unshared messages precede the first shared record, or follow the last one.
    has_earlier_messages: bool,
    has_later_messages: bool,
}

/// A possible parent, with the link that the child would get.
pub(super) struct ForkMatch {
    pub parent_transcript: Transcript,
    pub link: ParentLink,
}

impl Store<'_> {
    /// Returns the transcripts that may share records with `transcript`, or that its session names as its parent.
    pub(super) fn list_fork_candidates(&self, session: &Session, transcript: &Transcript) -> Vec<Transcript> {
        if let Some(parent_id) = &session.metadata.forked_from {
            return self.find_transcript(parent_id, &transcript.client_directory).into_iter().collect();
        }
        let Some(first_record) = transcript.read_first_record().filter(|record| !record.id.is_empty()) else {
            return Vec::new();
        };
        let mut siblings = TranscriptListing::default();
        siblings.scan_directory(
            &transcript.client_directory,
            transcript.path.parent().unwrap_or(&transcript.path),
            |id| id != session.id,
        );
        // A fork copies from its parent's last compaction, or from its first record if there is none.
        let holds_first_record = |sibling: &Transcript| match first_record.is_compaction {
            true => contains_text(sibling, &first_record.id).unwrap_or(false),
            false => sibling.read_first_record().is_some_and(|record| record.id == first_record.id),
        };
        siblings.transcripts.into_iter().filter(holds_first_record).collect()
    }

    /// Returns the candidate that is provably the parent and shares the most records, if there is one.
    pub(super) fn find_fork(
        &self,
        session: &Session,
        transcript: &Transcript,
        candidates: &[Transcript],
    ) -> Option<ForkMatch> {
        let compare_candidate =
            |candidate: &Transcript| self.compare_with_candidate(session, transcript, candidate).ok().flatten();
        candidates.iter().filter_map(compare_candidate).max_by_key(|(rank, _)| *rank).map(|(_, fork)| fork)
    }

    /// Returns the link to `candidate` if it is the parent, with the sort key `(shared_count, is_original)`.
    fn compare_with_candidate(
        &self,
        session: &Session,
        transcript: &Transcript,
        candidate: &Transcript,
    ) -> io::Result<Option<((usize, bool), ForkMatch)>> {
        let create_fork = |branch_offset, copy_offset, branched_at| {
            let session_id = candidate.session_id.clone();
            let link =
                ParentLink { session_id, kind: LinkKind::Fork, branch_offset, copy_offset, branched_at, handoff: None };
            ForkMatch { parent_transcript: candidate.clone(), link }
        };
        let is_named_parent = session.metadata.forked_from.as_ref() == Some(&candidate.session_id);
        // The records of some clients have no ids. Their forks state the parent and the time.
        if let Some(fork_origin) = session.metadata.origin {
            let first_later_offset = candidate.find_map_record(0..u64::MAX, |record, offset| {
                (record.to_parsed_record()?.timestamp > Some(fork_origin.started_at)).then_some(offset)
            })?;
            let branch_offset = first_later_offset.map_or_else(|| candidate.get_end_offset(), Ok)?;
            let fork = create_fork(branch_offset, fork_origin.has_copied_records.then_some(0), fork_origin.started_at);
            return Ok(is_named_parent.then_some(((0, true), fork)));
        }
        let candidate_overlap = measure_overlap(candidate, &collect_record_keys(transcript)?)?;
        let session_overlap = measure_overlap(transcript, &collect_record_keys(candidate)?)?;
        let session_state = self.get_session_directory(&session.id).load_state_or_default();
        let candidate_state = self.get_session_directory(&candidate.session_id).load_state_or_default();
        let is_candidate_a_child = candidate_state.get_parent_link().is_some_and(|link| link.session_id == session.id)
            || candidate.read_first_record().is_some_and(|record| record.forked_from.as_ref() == Some(&session.id));
        let is_parent = is_named_parent
            || (!is_candidate_a_child
                && is_copied_from_candidate(
                    (&session_overlap, &session_state),
                    (&candidate_overlap, &candidate_state),
                ));
        let is_original = candidate_overlap.has_earlier_messages || !is_known_fork(&candidate_state);
        let fork = create_fork(
            candidate_overlap.end_offset,
            candidate_overlap.start_offset,
            candidate_overlap.last_shared_time,
        );
        Ok((is_parent && candidate_overlap.shared_count > 0)
            .then_some(((candidate_overlap.shared_count, is_original), fork)))
    }
}

/// Returns whether the evidence shows that `session` copied the shared records from `candidate`.
fn is_copied_from_candidate(session: (&Overlap, &SessionState), candidate: (&Overlap, &SessionState)) -> bool {
    // A true signal indicates the original transcript. The arrays are compared lexicographically.
    let get_signals = |(overlap, state): (&Overlap, &SessionState)| {
        let has_handoff_in_overlap = state
            .handoffs
            .iter()
            .any(|version| version.transcript_offset.is_some_and(|offset| offset <= overlap.end_offset));
        // A fork's transcript appears only with its first own prompt.
        [
            overlap.has_earlier_messages,
            state.origin != Origin::UnresolvedFork,
            has_handoff_in_overlap,
            !overlap.has_later_messages,
        ]
    };
    get_signals(candidate) > get_signals(session)
}

fn is_known_fork(state: &SessionState) -> bool {
    state.origin == Origin::UnresolvedFork || state.get_parent_link().is_some_and(|link| link.kind == LinkKind::Fork)
}

fn collect_record_keys(transcript: &Transcript) -> io::Result<HashSet<Key>> {
    let mut keys = HashSet::new();
    transcript.for_each_record(0..u64::MAX, |record, _| {
        keys.extend(
            record
                .to_parsed_record()
                .and_then(|parsed_record| parsed_record.id)
                .map(|id| compute_key(&[id.as_bytes()])),
        )
    })?;
    Ok(keys)
}

fn measure_overlap(transcript: &Transcript, other_keys: &HashSet<Key>) -> io::Result<Overlap> {
    let mut overlap = Overlap::default();
    let mut first_later_offset = None;
    transcript.for_each_record(0..u64::MAX, |record, offset| {
        let Some((parsed_record, id)) =
            record.to_parsed_record().and_then(|parsed_record| Some((parsed_record, parsed_record.id?)))
        else {
            return;
        };
        let is_message = matches!(parsed_record.event, Event::Prompt | Event::Response(_));
        if other_keys.contains(&compute_key(&[id.as_bytes()])) {
            overlap.start_offset.get_or_insert(offset);
            overlap.last_shared_time = overlap.last_shared_time.max(parsed_record.timestamp.unwrap_or_default());
            overlap.shared_count += 1;
            overlap.has_later_messages = false;
            first_later_offset = None;
        } else if overlap.start_offset.is_none() {
            overlap.has_earlier_messages |= is_message;
        } else {
            overlap.has_later_messages |= is_message;
            first_later_offset.get_or_insert(offset);
        }
    })?;
    overlap.end_offset = first_later_offset.map_or_else(|| transcript.get_end_offset(), Ok)?;
    Ok(overlap)
}

fn contains_text(transcript: &Transcript, text: &str) -> io::Result<bool> {
    let finder = Finder::new(text);
    let mut lines = transcript.open_content()?.read_lines_from(0)?;
    while let Some(line) = lines.next_line()? {
        if finder.find(line.bytes.unwrap_or_default()).is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
