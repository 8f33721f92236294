//! Computes session statuses from the database, the session's files and the client's environment.

use std::{
    cmp::Reverse,
    collections::{HashMap, hash_map::Entry},
};

use super::{Liveness, RegistryState, SessionStatus};
use crate::{
    clients::{
        ClientDirectory,
        environment_cache::{self, ClientEnvironmentCache},
        models::{self, Price},
    },
    config::Config,
    db::{Database, Result, sessions::StoredSession},
    domain::{
        compaction_loop,
        history::{Compaction, LimitObservation},
        limit::{LimitInputs, ObservedDefaults},
        process::ClientProcess,
        rules::WRITE_HANDOFF_RULE,
        session::Session,
        side_request::{SideRequestOutcome, SideRequestTrigger},
    },
    ingest,
    storage::{state::LinkKind, store::Store},
    util::time::{DAY, HOUR, MINUTE, Millis, SECOND, Time},
};

const MIN_RECENT_SESSIONS: u32 = 5;
/// The client writes its last records within this duration after it reports the session's end.
const MAX_FINAL_RECORD_DELAY: Millis = 5 * SECOND;
/// A session is dormant after this long without activity.
const DORMANCY_TIMEOUT: Millis = 3 * DAY;
/// Replaces `DORMANCY_TIMEOUT` for a session that its client does not list as running.
const UNLISTED_DORMANCY_TIMEOUT: Millis = HOUR;
/// After a restore, the compaction's record is expected in the transcript within this duration.
const MAX_COMPACTION_RECORD_DELAY: Millis = MINUTE;

/// Caches the clients' settings and process lists, so each refresh needs a new loader.
pub struct StatusLoader<'a> {
    pub(super) database: &'a Database,
    pub(super) config: &'a Config,
    pub now: Time,
    pub environment_cache: ClientEnvironmentCache,
    /// The session's working directory from a hook request, which may be newer than the one in the transcript.
    pub working_directory: Option<String>,
    limit_observations: HashMap<ClientDirectory, Vec<LimitObservation>>,
    /// The key is the client directory and the canonical model name.
    limit_defaults: HashMap<(ClientDirectory, String), ObservedDefaults>,
}

impl<'a> StatusLoader<'a> {
    pub fn new(database: &'a Database, config: &'a Config, now: Time) -> Self {
        Self {
            database,
            config,
            now,
            environment_cache: ClientEnvironmentCache::default(),
            working_directory: None,
            limit_observations: HashMap::new(),
            limit_defaults: HashMap::new(),
        }
    }

    /// Returns the status without reading the transcript, or `None` if the session or its client is unknown.
    pub fn load_status(&mut self, session_id: &str) -> Result<Option<SessionStatus>> {
        let stored_session = self.database.find_session(session_id)?;
        Ok(self.compute_statuses(stored_session)?.pop())
    }

    /// Returns the running sessions and those of the last day, or at least `MIN_RECENT_SESSIONS`, latest first.
    pub fn list_recent_sessions(&mut self) -> Result<Vec<StoredSession>> {
        let mut sessions = self.database.list_sessions_since(self.now - DAY, None)?;
        if sessions.len() < MIN_RECENT_SESSIONS as usize {
            sessions = self.database.list_sessions_since(Time(i64::MIN), Some(MIN_RECENT_SESSIONS))?;
        }
        for client_directory in ingest::list_client_directories(self.config) {
            for (session_id, process) in
                self.environment_cache.load_open_sessions(&client_directory).into_iter().flatten()
            {
                if process.is_some() && !sessions.iter().any(|stored| stored.session.id == *session_id) {
                    sessions.extend(self.database.find_session(session_id)?);
                }
            }
        }
        sessions.sort_by_key(|stored| Reverse(stored.resolve_timestamp(None)));
        Ok(sessions)
    }

    /// Returns the status of each of `sessions` whose client is known.
    pub fn compute_statuses(
        &mut self,
        sessions: impl IntoIterator<Item = StoredSession>,
    ) -> Result<Vec<SessionStatus>> {
        let mut statuses = Vec::new();
        for stored in sessions {
            if let Some(client_directory) = ClientDirectory::from_session(&stored.session) {
                statuses.push(self.compute_status(client_directory, stored)?);
            }
        }
        Ok(statuses)
    }

    pub(super) fn compute_status(
        &mut self,
        client_directory: ClientDirectory,
        mut stored: StoredSession,
    ) -> Result<SessionStatus> {
        self.environment_cache.resolve_repository(&mut stored.session);
        let session = &stored.session;
        let limit_resolver = client_directory.client.limit_resolver;
        let (limit_inputs, process) =
            self.collect_limit_inputs(&client_directory, session, session.get_effective_model())?;
        // A running client may not have reloaded edited settings, so the lowest of the possible limits applies.
        let possible_limits = limit_inputs.iter().map(|inputs| limit_resolver.resolve_limit(inputs, session));
        let limit = possible_limits.min_by_key(|limit| limit.tokens).expect("limit_inputs is not empty");
        let handoff_rule = self.config.get_write_handoff_rule();
        let threshold =
            if handoff_rule.applies_to(session) { handoff_rule.compute_threshold(limit.tokens) } else { None };
        let liveness = self.compute_liveness(&client_directory, &stored, &process);

        let last_compaction = self.find_own_last_compaction(session)?;
        let compacted_without_alert = match last_compaction {
            Some(compaction) if compaction.is_triggered_by_limit() && threshold.is_some() => {
                !self.database.has_alert(&session.id, WRITE_HANDOFF_RULE, compaction.cycle - 1)?
            }
            _ => false,
        };
        let compaction_loop_cycle_count = match last_compaction {
            Some(compaction) => self.count_loop_cycles(session, compaction)?,
            None => 0,
        };

        let store = Store::new(self.database, self.config);
        let state = store.get_session_directory(&session.id).load_state_or_default();
        let handoffs = store.get_handoff_progress(session, &state, self.now)?;
        let is_compacting =
            handoffs.current.restored_at.is_some_and(|time| (self.now - time).abs() < MAX_COMPACTION_RECORD_DELAY);
        let predecessor_link = state.get_parent_link().filter(|link| link.kind == LinkKind::Clear);

        let mut status = SessionStatus {
            limit,
            handoff_threshold: threshold,
            process,
            liveness,
            compaction_loop_cycle_count,
            idle_compaction: limit_resolver.get_idle_compaction(&limit_inputs[0].settings, session),
            price: self.find_price(session),
            is_compacting,
            compacted_without_alert,
            handoffs,
            is_handoff_assigned_to_side_request: false,
            handoff_path: store.get_handoff_path(session, session.cycle()),
            predecessor_id: predecessor_link.map(|link| link.session_id.clone()),
            last_activity: stored.resolve_timestamp(None),
            last_response_at: stored.resolve_timestamp(session.last_response.and_then(|response| response.timestamp)),
            compacted_at: last_compaction.map(|compaction| stored.resolve_timestamp(compaction.timestamp)),
            unreadable_line_count: stored.cursor.unreadable_line_count,
            transcript_path: stored.cursor.path,
            session: stored.session,
            client_directory,
        };
        status.is_handoff_assigned_to_side_request =
            status.has_reached_handoff_threshold() && self.is_covered_by_side_request(&status)?;
        Ok(status)
    }

    fn compute_liveness(
        &mut self,
        client_directory: &ClientDirectory,
        stored: &StoredSession,
        process: &ClientProcess,
    ) -> Liveness {
        let session = &stored.session;
        let running_client = self.environment_cache.find_running_process(client_directory, session, process);
        let registry_state = match self.environment_cache.load_open_sessions(client_directory) {
            None => RegistryState::Unavailable,
            Some(sessions) if sessions.contains_key(&session.id) => RegistryState::Listed,
            Some(_) => RegistryState::Unlisted,
        };

        let has_reported_end =
            process.ended_at.is_some_and(|ended_at| session.last_activity < Some(ended_at + MAX_FINAL_RECORD_DELAY));
        if has_reported_end || session.is_continued {
            return Liveness::Closed;
        }
        if stored.cursor.path.try_exists().is_ok_and(|exists| !exists) {
            return Liveness::TranscriptDeleted { registry_state, has_process: running_client.is_some() };
        }
        let is_unlisted = registry_state == RegistryState::Unlisted;
        let dormancy_timeout = if is_unlisted { UNLISTED_DORMANCY_TIMEOUT } else { DORMANCY_TIMEOUT };
        let is_dormant = self.now - stored.resolve_timestamp(None) > dormancy_timeout;
        match running_client {
            Some(client) => Liveness::Running { client, registry_state, is_dormant },
            None => Liveness::ProcessNotFound { registry_state, is_dormant },
        }
    }

    /// Returns the session's last compaction, unless it was copied from another session.
    fn find_own_last_compaction<'s>(&self, session: &'s Session) -> Result<Option<&'s Compaction>> {
        let Some(compaction) = &session.last_compaction else { return Ok(None) };
        let is_own_compaction = compaction.is_original && self.database.owns_compaction(&session.id, compaction.key)?;
        Ok(is_own_compaction.then_some(compaction))
    }

    /// Counts the consecutive cycles of a compaction loop that ends with `last_compaction`.
    fn count_loop_cycles(&self, session: &Session, last_compaction: &Compaction) -> Result<i64> {
        if last_compaction
            .timestamp
            .is_none_or(|time| (self.now - time).abs() >= compaction_loop::MAX_LOOP_CYCLE_MILLIS)
        {
            return Ok(0);
        }
        let rows = self.database.list_transcript_compactions(&session.id)?;
        let compactions: Vec<_> = rows.into_iter().map(|(compaction, ..)| compaction).collect();
        Ok(compaction_loop::count_loop_cycles(&compactions, self.now))
    }

    fn find_price(&self, session: &Session) -> Option<Price> {
        let model = self.config.models.find_model(&session.parameters.model)?;
        let last_response = session.get_last_response_in_cycle()?;
        model.compute_price(last_response.context_tokens, last_response.cache_lifetime)
    }

    /// Returns whether a side request provides this cycle's handoff. The session must be past its threshold.
    fn is_covered_by_side_request(&self, status: &SessionStatus) -> Result<bool> {
        let session = &status.session;
        let progress = &status.handoffs.current;
        let requests = self.database.list_side_requests(&session.id)?;
        let cycle_requests: Vec<_> = requests.iter().filter(|request| request.cycle == session.cycle()).collect();
        let threshold_request = cycle_requests.iter().find(|request| request.trigger == SideRequestTrigger::NearLimit);
        Ok(match threshold_request {
            Some(request) if request.outcome == Some(SideRequestOutcome::Written) => {
                progress.written_at.is_some() && !progress.is_invalidated_by_rewind(session)
            }
            Some(request) => request.is_pending(status.process.first_offer_at, self.now),
            None => {
                let eligibility = status.get_side_request_eligibility(self.config);
                let is_allowed = eligibility.allows_request(SideRequestTrigger::NearLimit, &requests);
                is_allowed && status.process.first_offer_at.is_some() && !status.is_reminder_due()
            }
        })
    }

    /// Returns the inputs of the session's compaction limit on `model`, and the client's process.
    ///
    /// There is one `LimitInputs` for each version of the settings that may be in effect. The first is the current one.
    pub fn collect_limit_inputs(
        &mut self,
        client_directory: &ClientDirectory,
        session: &Session,
        model: &str,
    ) -> Result<(Vec<LimitInputs>, ClientProcess)> {
        let stored_process = self.database.load_process(&session.id)?;
        let process = self.environment_cache.refresh_process(client_directory, session, stored_process, model);
        let is_current_model = model == session.get_effective_model();
        let requested_model = models::canonicalize_id(model);
        let response_model = models::canonicalize_id(if is_current_model { &session.parameters.model } else { model });
        let shared_inputs = LimitInputs {
            configured_limit: self
                .config
                .get_model_limit(&requested_model)
                .or_else(|| self.config.get_model_limit(&response_model)),
            model_window: self.config.models.find_model(model).and_then(|model| model.window).map(|size| size.0),
            observed_defaults: self.get_limit_defaults(client_directory, requested_model)?,
            ..LimitInputs::default()
        };
        let create_inputs = |settings| {
            let inputs = LimitInputs { settings, ..shared_inputs.clone() };
            if is_current_model { environment_cache::apply_reported_values(inputs, &process, session) } else { inputs }
        };
        let possible_settings =
            self.environment_cache.load_candidate_settings(client_directory, session, &process, model);
        let inputs = possible_settings.into_iter().map(create_inputs).collect();
        Ok((inputs, process))
    }

    /// Returns the defaults for `model` that follow from the limits observed in `client_directory`. They are cached.
    fn get_limit_defaults(&mut self, client_directory: &ClientDirectory, model: String) -> Result<ObservedDefaults> {
        let observations = match self.limit_observations.entry(client_directory.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let mut observations = self.database.list_limit_observations(&client_directory.path)?;
                for observation in &mut observations {
                    observation.model = models::canonicalize_id(&observation.model);
                }
                entry.insert(observations)
            }
        };
        let limit_resolver = client_directory.client.limit_resolver;
        let compute_defaults = |(_, model): &(_, String)| limit_resolver.infer_defaults(observations, model, self.now);
        let key = (client_directory.clone(), model);
        Ok(self.limit_defaults.entry(key).or_insert_with_key(compute_defaults).clone())
    }
}
