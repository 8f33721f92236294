//! Loads the input of a report from the database. Responses and compactions that a fork copied are included once.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap, HashSet},
    ops::Deref,
    path::PathBuf,
    sync::Arc,
};

use anyhow::Result;
use serde::Serialize;

use crate::{
    clients::{
        self, Client, ClientDirectory,
        models::{self, Price},
    },
    config::Config,
    db::{Database, sessions::StoredSession},
    domain::{
        history::{Compaction, Key, RequestParameters, Response},
        limit::{CompactionLimit, LimitInputs, ObservedDefaults},
        session::Session,
        side_request::SideRequest,
    },
    status::StatusLoader,
    util::{time::Time, tokens::Tokens},
};

#[derive(Default)]
pub struct HistoryFilter {
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub project: Option<String>,
    pub model: Option<String>,
    pub is_batch: Option<bool>,
}

pub struct History {
    /// The sessions with at least one included turn or compaction, oldest first.
    pub sessions: Vec<SessionHistory>,
    /// The side requests of those sessions that match the filter.
    pub side_requests: Vec<SideRequest>,
    pub client_selection: ClientSelection,
}

/// The client that a history covers. Statistics of different clients cannot be combined.
#[derive(Clone, Serialize)]
pub struct ClientSelection {
    pub client: &'static Client,
    #[serde(rename = "sessions_of_other_clients")]
    pub excluded_session_count: usize,
    /// Each excluded client, with its session count.
    #[serde(skip)]
    pub excluded_clients: Vec<(&'static Client, usize)>,
}

pub struct SessionHistory {
    pub client: &'static Client,
    pub session: Session,
    pub transcript_path: PathBuf,
    /// Every turn in order. Excluded turns are present too, as they may be adjacent to an included one.
    pub turns: Vec<Turn>,
    /// Every compaction, included or not.
    pub compactions: Vec<CompactionEntry>,
    pub limit_inputs_by_model: HashMap<String, LimitInputs>,
}

/// One response, with its price.
pub struct Turn {
    pub response: Response,
    /// True if the response matches the filter and is not a copy from another session.
    pub is_included: bool,
    pub price: Option<Price>,
}

pub struct CompactionEntry {
    pub compaction: Compaction,
    /// True if the compaction matches the filter and is not a copy from another session.
    pub is_included: bool,
}

/// An included compaction, with the turns of the cycles before and after it.
pub struct CycleBoundary<'a> {
    pub session_history: &'a SessionHistory,
    pub compaction: &'a Compaction,
    pub turns_before: &'a [Turn],
    pub turns_after: &'a [Turn],
    pub is_last_in_session: bool,
}

/// Identifies a response across forks. The time is omitted for a client that gives copies a new timestamp.
type ResponseIdentity = (Key, Option<Time>);

impl Deref for Turn {
    type Target = Response;

    fn deref(&self) -> &Response {
        &self.response
    }
}

impl HistoryFilter {
    pub fn matches_session(&self, session: &Session) -> bool {
        self.is_batch.is_none_or(|is_batch| is_batch == session.is_batch())
            && self.project.as_ref().is_none_or(|project| session.is_in_project(project))
    }

    fn matches_time(&self, time: Option<Time>) -> bool {
        time >= self.since && self.until.is_none_or(|until| time.is_some_and(|time| time < until))
    }

    fn matches_model(&self, model_id: &str) -> bool {
        self.model.as_ref().is_none_or(|name| models::matches_name(model_id, name))
    }
}

impl ClientSelection {
    /// Selects the first configured client that has any of `sessions`.
    fn from_sessions(sessions: &[SessionHistory], config: &Config) -> Self {
        let mut session_counts = config.clients.iter().filter_map(|&client| {
            let session_count = sessions.iter().filter(|session| session.client == client).count();
            (session_count > 0).then_some((client, session_count))
        });
        let first_with_sessions = session_counts.next().map(|(client, _)| client);
        let client = first_with_sessions.or(config.clients.first().copied()).unwrap_or(clients::get_default());
        Self {
            client,
            excluded_session_count: sessions.iter().filter(|session| session.client != client).count(),
            excluded_clients: session_counts.collect(),
        }
    }
}

impl History {
    pub fn load(database: &Database, config: &Config, filter: &HistoryFilter, now: Time) -> Result<Self> {
        database.with_read_transaction(|| {
            let mut sessions = load_session_histories(database, config, filter, now)?;
            let clients = ClientSelection::from_sessions(&sessions, config);
            sessions.retain(|session| session.client == clients.client);

            let mut side_requests = Vec::new();
            for session_history in &sessions {
                side_requests.extend(database.list_side_requests(&session_history.session.id)?);
            }
            side_requests.retain(|request| {
                filter.matches_time(Some(request.requested_at)) && filter.matches_model(&request.model)
            });
            Ok(Self { sessions, side_requests, client_selection: clients })
        })
    }

    /// Removes titles, paths, branches and MCP tool names, and replaces each project's name with a number.
    pub fn anonymize_sessions(&mut self) {
        let mut project_aliases = HashMap::new();
        for SessionHistory { session, turns, .. } in &mut self.sessions {
            if let Some(project_root) = session.get_project_root() {
                let next_alias = format!("project {}", project_aliases.len() + 1);
                let alias = project_aliases.entry(project_root.to_owned()).or_insert(next_alias);
                session.metadata.working_directory = Some(alias.clone());
            } else {
                session.metadata.working_directory = None;
            }
            session.metadata.custom_title = None;
            session.metadata.ai_title = None;
            session.metadata.branch = None;
            session.metadata.repository_root = None;
            for tool in turns.iter_mut().filter_map(|turn| turn.response.tool_name.as_mut()) {
                if tool.starts_with("mcp__") {
                    *tool = "an MCP tool".into();
                }
            }
        }
    }

    /// Returns up to `max_count` sessions: compacted sessions first, then by descending summed context size.
    pub fn find_largest_sessions(&self, max_count: usize) -> Vec<&SessionHistory> {
        let mut sessions: Vec<&SessionHistory> = self.sessions.iter().collect();
        sessions
            .sort_by_cached_key(|session| Reverse((session.has_included_compaction(), session.sum_context_tokens())));
        sessions.truncate(max_count);
        sessions
    }

    pub fn iter_included_turns(&self) -> impl Iterator<Item = &Turn> + Clone {
        self.sessions.iter().flat_map(SessionHistory::iter_included_turns)
    }

    pub fn iter_turn_pairs(&self) -> impl Iterator<Item = (&Turn, &Turn)> {
        self.sessions.iter().flat_map(SessionHistory::iter_turn_pairs)
    }

    pub fn iter_cycle_boundaries(&self) -> impl Iterator<Item = CycleBoundary<'_>> {
        self.sessions.iter().flat_map(SessionHistory::iter_cycle_boundaries)
    }
}

/// Loads the sessions of every client that have an included turn or compaction, oldest first.
fn load_session_histories(
    database: &Database,
    config: &Config,
    filter: &HistoryFilter,
    now: Time,
) -> Result<Vec<SessionHistory>> {
    let candidates = load_candidate_sessions(database, filter.since)?;
    let mut status_loader = StatusLoader::new(database, config, now);
    let mut seen_responses = HashSet::new();
    let mut sessions = Vec::new();
    for (mut stored_session, responses) in candidates {
        let Some(client_directory) = ClientDirectory::from_session(&stored_session.session) else { continue };
        let client = client_directory.client;
        status_loader.environment_cache.resolve_repository(&mut stored_session.session);
        // This precedes the session filter, so that copies of an excluded session's responses are detected too.
        let turns = build_turns(&responses, client, config, filter, &mut seen_responses);
        if !filter.matches_session(&stored_session.session) {
            continue;
        }
        let mut session = SessionHistory::new(client, stored_session, turns);
        session.load_compactions(database, filter)?;
        if session.iter_included_turns().next().is_some() || session.has_included_compaction() {
            session.load_limit_inputs(&mut status_loader, &client_directory)?;
            sessions.push(session);
        }
    }
    Ok(sessions)
}

/// Loads the sessions that were active from `since` on and the parents of the forks among them, with their responses.
///
/// A duplicated response is attributed to the first session that contains it, so parents are sorted before forks.
fn load_candidate_sessions(database: &Database, since: Option<Time>) -> Result<Vec<(StoredSession, Vec<Response>)>> {
    let mut stored_sessions = database.list_all_sessions_since(since.unwrap_or(Time(i64::MIN)))?;
    if let Some(since) = since {
        // A copied response may have a new timestamp, and is then detected only by comparison with the parent.
        let parent_ids: BTreeSet<_> =
            stored_sessions.iter().filter_map(|stored| stored.session.metadata.forked_from.clone()).collect();
        for parent_id in &parent_ids {
            let parent = database.find_session(parent_id)?;
            stored_sessions.extend(parent.filter(|parent| parent.resolve_timestamp(None) < since));
        }
    }
    let mut candidates = Vec::new();
    for stored_session in stored_sessions {
        let responses = database.list_responses(&stored_session.session.id)?;
        candidates.push((stored_session, responses));
    }
    candidates.sort_by_cached_key(|(StoredSession { session, .. }, responses)| {
        let start_time = responses.first().map(|response| response.timestamp);
        (start_time, session.metadata.forked_from.is_some(), responses.len(), session.id.clone())
    });
    Ok(candidates)
}

/// Converts `responses` to turns and adds them to `seen_responses`. A response that was already seen is excluded.
fn build_turns(
    responses: &[Response],
    client: &Client,
    config: &Config,
    filter: &HistoryFilter,
    seen_responses: &mut HashSet<ResponseIdentity>,
) -> Vec<Turn> {
    let mut turns = Vec::with_capacity(responses.len());
    // The model is looked up once for each sequence of responses that share it.
    for chunk in responses.chunk_by(|left, right| left.parameters.model == right.parameters.model) {
        let model_id = &chunk[0].parameters.model;
        let model = config.models.find_model(model_id);
        let matches_model = filter.matches_model(model_id);
        for response in chunk {
            let identity_time = if client.rewrites_timestamps_on_fork { None } else { response.timestamp };
            let is_original = seen_responses.insert((response.key, identity_time));
            turns.push(Turn {
                is_included: is_original && matches_model && filter.matches_time(response.timestamp),
                price: model
                    .and_then(|model| model.compute_price(response.get_context_tokens(), response.cache_lifetime)),
                response: response.clone(),
            });
        }
    }
    turns
}

impl SessionHistory {
    fn new(client: &'static Client, stored_session: StoredSession, mut turns: Vec<Turn>) -> Self {
        turns.sort_by_key(|turn| turn.cycle);
        Self {
            client,
            session: stored_session.session,
            transcript_path: stored_session.cursor.path,
            turns,
            compactions: Vec::new(),
            limit_inputs_by_model: HashMap::new(),
        }
    }

    fn load_compactions(&mut self, database: &Database, filter: &HistoryFilter) -> Result<()> {
        for (compaction, is_original) in database.list_transcript_compactions(&self.session.id)? {
            let previous_turn = self.get_cycle_turns(compaction.cycle - 1).last();
            let next_turn = self.get_cycle_turns(compaction.cycle).first();
            let model_id = previous_turn.or(next_turn).map_or("", |turn| &turn.parameters.model);
            let is_included =
                is_original && filter.matches_model(model_id) && filter.matches_time(compaction.timestamp);
            self.compactions.push(CompactionEntry { compaction, is_included });
        }
        Ok(())
    }

    fn load_limit_inputs(
        &mut self,
        status_loader: &mut StatusLoader,
        client_directory: &ClientDirectory,
    ) -> Result<()> {
        let model_ids: BTreeSet<_> = self.turns.iter().map(|turn| &turn.parameters.model).collect();
        for model_id in model_ids {
            let is_current_model = *model_id == self.session.parameters.model;
            let requested_model = if is_current_model { self.session.get_effective_model() } else { model_id };
            let (mut candidates, _) =
                status_loader.collect_limit_inputs(client_directory, &self.session, requested_model)?;
            let inputs = candidates.swap_remove(0);
            // The window size that is observed in other sessions now does not apply to a past session.
            let defaults =
                ObservedDefaults { has_large_window: false, compaction_range: None, ..inputs.observed_defaults };
            self.limit_inputs_by_model.insert(model_id.clone(), LimitInputs { observed_defaults: defaults, ..inputs });
        }
        Ok(())
    }

    pub fn iter_included_turns(&self) -> impl Iterator<Item = &Turn> + Clone {
        self.turns.iter().filter(|turn| turn.is_included)
    }

    /// Returns the sum of the context sizes of the included turns.
    pub fn sum_context_tokens(&self) -> Tokens {
        self.iter_included_turns().map(|turn| turn.get_context_tokens()).sum()
    }

    pub fn get_cycle_turns(&self, cycle: i64) -> &[Turn] {
        let start = self.turns.partition_point(|turn| turn.cycle < cycle);
        let end = self.turns.partition_point(|turn| turn.cycle <= cycle);
        &self.turns[start..end]
    }

    pub fn has_included_compaction(&self) -> bool {
        self.compactions.iter().any(|entry| entry.is_included)
    }

    /// Yields one boundary for each included compaction.
    pub fn iter_cycle_boundaries(&self) -> impl Iterator<Item = CycleBoundary<'_>> {
        let included_entries = self.compactions.iter().enumerate().filter(|(_, entry)| entry.is_included);
        included_entries.map(|(index, CompactionEntry { compaction, .. })| CycleBoundary {
            session_history: self,
            compaction,
            turns_before: self.get_cycle_turns(compaction.cycle - 1),
            turns_after: self.get_cycle_turns(compaction.cycle),
            is_last_in_session: index + 1 == self.compactions.len(),
        })
    }

    /// Yields `(previous, turn)` for each included turn that is not the first of its cycle.
    pub fn iter_turn_pairs(&self) -> impl Iterator<Item = (&Turn, &Turn)> {
        let pairs = self.turns.windows(2).map(|pair| (&pair[0], &pair[1]));
        pairs.filter(|(previous, turn)| turn.is_included && previous.cycle == turn.cycle)
    }

    /// Returns the first turn, unless it is excluded or the session started as a fork or from a summary.
    pub fn get_initial_turn(&self) -> Option<&Turn> {
        self.turns
            .first()
            .filter(|turn| turn.is_included && turn.cycle == 0 && self.session.metadata.forked_from.is_none())
    }

    /// Returns the limit that a new session with the same parameters would have now.
    ///
    /// The default for the latest client version is a low estimate, so the limit for the session's version is returned
    /// if it is higher.
    pub fn resolve_current_limit(&self) -> Option<CompactionLimit> {
        let recorded_parameters = &self.iter_included_turns().last()?.parameters;
        let latest_version_parameters = Arc::new(RequestParameters {
            client_version: String::new(),
            ..RequestParameters::clone(recorded_parameters)
        });
        [recorded_parameters, &latest_version_parameters]
            .into_iter()
            .filter_map(|parameters| self.resolve_limit(parameters))
            .max_by_key(|limit| limit.tokens)
    }

    /// Returns the limit of a new session with `parameters`, or `None` if this session never used their model.
    pub fn resolve_limit(&self, parameters: &Arc<RequestParameters>) -> Option<CompactionLimit> {
        let model_id = &parameters.model;
        let inputs = self.limit_inputs_by_model.get(model_id)?;
        let mut new_session = Session { parameters: parameters.clone(), ..Session::default() };
        if let Some(model_state) = self.session.model_stats.get(model_id) {
            new_session.model_stats.insert(model_id.clone(), model_state.without_compactions());
        }
        Some(self.client.limit_resolver.resolve_limit(inputs, &new_session))
    }
}
