//! Counts the facts of each cycle that its summary kept and dropped.

use std::{collections::HashSet, io, iter, ops::Range, path::Path};

use serde::Serialize;

use crate::{
    clients::{normalizer::Normalizer, transcripts::Transcript},
    db::{
        self, Database,
        retention_cache::{RetentionCache, SummaryFactCounts},
    },
    domain::{
        conversation::{ConversationItem, ItemKind, Role},
        event::Event,
        facts::{FactKind, SummaryIndex, find_facts},
        history::{Key, compute_key},
        message_part::{InputKind, ToolAction, ToolOutcome, compute_prompt_key},
        session::Session,
        shell_command::is_read_only,
        tombstone::Tombstone,
        turns::TurnTree,
    },
    redaction::Redactor,
    storage::history::load_output_file,
    util::{parallel, text::sanitize_line, time::Time},
};

/// The maximum distance from a compaction record to its summary.
const MAX_SUMMARY_DISTANCE_BYTES: u64 = 1 << 20;
const MAX_COMMAND_COLUMNS: usize = 70;
/// Bounds the memory for one cycle.
const MAX_FACT_COUNT: usize = 20_000;

/// The facts of one cycle, partitioned by whether its summary contains them.
pub struct SummaryRetention {
    /// The time and the byte offset of the summary.
    pub time: Option<Time>,
    pub offset: u64,
    pub kept_facts: Vec<Fact>,
    pub dropped_facts: Vec<Fact>,
}

/// One redacted line of the conversation. The serialized form is the JSON of `show --lost`.
#[derive(Serialize)]
pub struct Fact {
    #[serde(rename = "at")]
    pub time: Option<Time>,
    pub kind: FactKind,
    #[serde(rename = "speaker")]
    pub role: Role,
    pub command: Option<String>,
    pub text: String,
    /// The number or commit hash in a measurement or an identifier.
    #[serde(skip)]
    key_value: Option<String>,
    #[serde(skip)]
    offset: u64,
    /// The keys by which a compaction record may list the message as preserved verbatim.
    #[serde(skip)]
    message_keys: [Option<Key>; 2],
}

/// Compares each summary in `byte_range` with its cycle. The range starts at 0, or just after a summary.
///
/// Records that `tombstone` covers are skipped. A cycle with an encrypted summary yields no result.
pub fn compare_summaries(
    transcript: &Transcript,
    mut byte_range: Range<u64>,
    tombstone: Option<&Tombstone>,
) -> impl Iterator<Item = io::Result<SummaryRetention>> {
    iter::from_fn(move || {
        let result = compare_next_summary(transcript, byte_range.clone(), tombstone).transpose()?;
        byte_range.start = result.as_ref().map_or(u64::MAX, |retention| retention.offset + 1);
        Some(result)
    })
}

fn compare_next_summary(
    transcript: &Transcript,
    byte_range: Range<u64>,
    tombstone: Option<&Tombstone>,
) -> io::Result<Option<SummaryRetention>> {
    let mut normalizer = Normalizer::default();
    let mut turns = TurnTree::default();
    let mut facts: Vec<Fact> = Vec::new();
    let mut preserved_keys = HashSet::new();
    let mut last_compaction_offset = 0;
    let mut cycle_start_offset = 0;
    let summary = transcript.find_map_record(byte_range, |record, offset| {
        let parsed_record = record.to_parsed_record()?;
        turns.add_record(&parsed_record, offset);
        if matches!(parsed_record.event, Event::Compaction(_)) {
            cycle_start_offset = last_compaction_offset;
            last_compaction_offset = offset;
            preserved_keys.clear();
        }
        let is_tombstoned = tombstone.is_some_and(|tombstone| tombstone.covers_record(parsed_record.timestamp));
        let record_key = parsed_record.id.map(|id| compute_key(&[id.as_bytes()]));
        let mut summary = String::new();
        normalizer.normalize(record, &mut |item, redactor| match item.kind {
            ItemKind::Summary => summary += &item.text.decode(),
            ItemKind::PreservedMessage(key) => _ = preserved_keys.insert(key),
            _ if is_tombstoned || facts.len() >= MAX_FACT_COUNT => {}
            _ => {
                let item = load_output_file(transcript, item);
                facts.extend(extract_facts(&item, parsed_record.timestamp, offset, record_key, redactor));
            }
        });
        (!summary.is_empty()).then_some((parsed_record.timestamp, offset, summary))
    })?;
    let Some((time, offset, summary)) = summary else { return Ok(None) };

    let abandoned_ranges = turns.find_abandoned_ranges();
    facts.retain(|fact| fact.offset >= cycle_start_offset && !abandoned_ranges.contains(fact.offset));
    // A fact that the client kept verbatim in any message cannot be lost.
    let get_identity = |fact: &Fact| (fact.kind, fact.key_value.clone().unwrap_or_else(|| fact.text.clone()));
    let is_preserved = |fact: &&Fact| fact.message_keys.iter().flatten().any(|key| preserved_keys.contains(key));
    let mut seen_identities: HashSet<_> = facts.iter().filter(is_preserved).map(get_identity).collect();
    let mut distinct_facts = Vec::new();
    for fact in facts {
        let is_new = seen_identities.insert(get_identity(&fact));
        if is_new {
            distinct_facts.push(fact);
        }
    }
    let index = SummaryIndex::new(&summary);
    let (kept, dropped) = distinct_facts
        .into_iter()
        .partition(|fact| index.contains_fact(fact.kind, fact.key_value.as_deref(), &fact.text));
    Ok(Some(SummaryRetention { time, offset, kept_facts: kept, dropped_facts: dropped }))
}

fn extract_facts(
    item: &ConversationItem,
    time: Option<Time>,
    offset: u64,
    record_key: Option<Key>,
    redactor: &Redactor,
) -> Vec<Fact> {
    let (role, command, has_failed) = match &item.kind {
        ItemKind::UserInput(kind) if *kind != InputKind::AcceptedPlan => (Role::User, None, false),
        ItemKind::AgentMessage => (Role::Agent, None, false),
        ItemKind::ToolResult { action: Some(ToolAction::RunCommand(command)), outcome, .. }
            if !is_read_only(command) =>
        {
            (Role::Tool, Some(command.as_str()), *outcome == ToolOutcome::Failed)
        }
        _ => return Vec::new(),
    };
    let text = item.text.decode();
    let message_keys = [record_key, (role == Role::User).then(|| compute_prompt_key(&text))];
    let mut facts = Vec::new();
    for fact_match in find_facts(&text, role, has_failed) {
        facts.push(Fact {
            time,
            kind: fact_match.kind,
            role,
            command: command.map(|command| redactor.redact_label(command, MAX_COMMAND_COLUMNS)),
            text: sanitize_line(&redactor.redact_range(&text, fact_match.range, command)),
            key_value: fact_match.token,
            offset,
            message_keys,
        });
    }
    facts
}

/// A session whose summaries are to be scored.
pub struct ScoringRequest<'a> {
    pub session: &'a Session,
    pub transcript_path: &'a Path,
    /// The number of cycles before the first requested one. They are scored too, but do not use the byte budget.
    pub preceding_cycle_count: usize,
}

struct ScoringJob<'a> {
    session: &'a Session,
    transcript: Transcript,
    stored_counts: RetentionCache,
    max_cycles: usize,
}

/// Scores the remaining summaries of `requests` in order, reading about `byte_budget` bytes, and saves the counts.
///
/// The stored counts of a session are unchanged if its transcript cannot be read.
pub fn score_summaries(database: &Database, requests: &[ScoringRequest], byte_budget: u64) -> db::Result<()> {
    let jobs = plan_scoring_jobs(database, requests, byte_budget)?;
    let tombstones = database.get_tombstones();
    let results = parallel::map(&jobs, |job| {
        let tombstone = tombstones.load_for_session(&job.session.id);
        let counts = run_scoring_job(job, tombstone.as_ref()).ok()?;
        Some((&job.session.id, counts))
    });
    for (session_id, counts) in results.iter().flatten() {
        database.save_retention_cache(session_id, counts)?;
    }
    Ok(())
}

/// Allocates `byte_budget` to the sessions that have unscored summaries, based on their mean cycle size.
fn plan_scoring_jobs<'a>(
    database: &Database,
    requests: &[ScoringRequest<'a>],
    mut byte_budget: u64,
) -> db::Result<Vec<ScoringJob<'a>>> {
    let mut jobs = Vec::new();
    for request in requests {
        let session = request.session;
        let stored_counts = database.load_retention_cache(session)?;
        if byte_budget == 0 || stored_counts.compaction_count >= session.compaction_count {
            continue;
        }
        let Ok(transcript) = Transcript::from_session(session, request.transcript_path) else { continue };
        let mean_cycle_bytes = (transcript.file_version.size / (session.compaction_count + 1)).max(1) as u64;
        let scored_cycles = stored_counts.summaries.len();
        let unbudgeted_cycles = request.preceding_cycle_count.saturating_sub(scored_cycles);
        let budgeted_cycles = byte_budget.div_ceil(mean_cycle_bytes) as usize;
        let max_cycles = unbudgeted_cycles.saturating_add(budgeted_cycles);
        jobs.push(ScoringJob { session, transcript, stored_counts, max_cycles });

        let remaining_cycles = (session.compaction_count as usize).saturating_sub(scored_cycles + unbudgeted_cycles);
        byte_budget = byte_budget.saturating_sub(mean_cycle_bytes * remaining_cycles as u64);
    }
    Ok(jobs)
}

/// Returns the stored counts of `job`, extended by up to `job.max_cycles` summaries.
fn run_scoring_job(job: &ScoringJob, tombstone: Option<&Tombstone>) -> io::Result<RetentionCache> {
    // The current cycle has no summary, so reading stops shortly after its start.
    let current_cycle_offset = job.session.cycle_state.cycle_start_offsets[1];
    let end_offset =
        if current_cycle_offset > 0 { current_cycle_offset + MAX_SUMMARY_DISTANCE_BYTES } else { u64::MAX };
    let count_by_kind =
        |facts: &[Fact]| FactKind::ALL.map(|kind| facts.iter().filter(|fact| fact.kind == kind).count());

    let mut counts = job.stored_counts.clone();
    for retention in
        compare_summaries(&job.transcript, counts.resume_offset..end_offset, tombstone).take(job.max_cycles)
    {
        let SummaryRetention { time, offset, kept_facts: kept, dropped_facts: dropped } = retention?;
        counts.resume_offset = offset + 1;
        counts.summaries.push(SummaryFactCounts {
            timestamp: time,
            retained_counts: count_by_kind(&kept),
            dropped_counts: count_by_kind(&dropped),
        });
    }
    let new_summary_count = counts.summaries.len() - job.stored_counts.summaries.len();
    let has_reached_end = new_summary_count < job.max_cycles;
    if has_reached_end {
        counts.compaction_count = job.session.compaction_count;
    }
    Ok(counts)
}
