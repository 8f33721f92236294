//! The state that most commands start from: the config, and a database that is up to date with the transcripts.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use tracing::warn;

use crate::{
    clients::{Client, client_directory},
    config::{AppPaths, Config},
    db::{self, Database, sessions::StoredSession},
    ingest::{self, catch_up},
    status::{SessionStatus, StatusLoader},
    storage::store::Store,
    util::{
        process,
        text::sanitize_line,
        time::{self, Time},
    },
};

/// The progress bar appears only after this delay, so that it does not flicker during a short import.
const PROGRESS_BAR_DELAY: Duration = Duration::from_millis(200);
/// The database lock timeout for commands that can fall back to an in-memory database.
const FALLBACK_BUSY_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_LISTED_SESSION_MATCHES: usize = 20;

pub struct CommandContext {
    pub config: Config,
    pub database: Database,
}

/// A session that the environment variables identify as a possible caller of this process.
struct CallerCandidate {
    client: &'static Client,
    client_pid: Option<u32>,
    session_id: String,
}

impl CommandContext {
    /// Loads the config, opens the database, and reads all changed transcripts into it.
    pub fn load(paths: &AppPaths) -> Result<Self> {
        let config = Config::load(paths)?;
        Self::load_with_database(paths, config, |config| {
            open_and_migrate_database(paths, config, db::COMMAND_BUSY_TIMEOUT)
        })
    }

    /// Loads the context for a command that needs only the transcripts.
    ///
    /// Falls back to the last valid config, and to an in-memory database if the file is locked or corrupt.
    pub fn load_with_fallback(paths: &AppPaths) -> Result<Self> {
        // The agent runs these commands, and cannot fix an error in the config.
        let config = Config::load(paths).or_else(|error| {
            warn!("{error:#}");
            Config::load_last_valid(paths)
        })?;
        let open_database = |config: &Config| open_and_migrate_database(paths, config, FALLBACK_BUSY_TIMEOUT);
        Self::load_with_database(paths, config.clone(), open_database).or_else(|error| {
            let context = Self::load_with_database(paths, config, |_| Database::open_in_memory(&paths.data_dir))?;
            // Do not warn an agent: its sandbox may block the database, and the agent cannot fix any other cause.
            if context.detect_calling_session().is_none() {
                warn!("{error:#}");
            }
            Ok(context)
        })
    }

    fn load_with_database(
        paths: &AppPaths,
        config: Config,
        open_database: impl FnOnce(&Config) -> db::Result<Database>,
    ) -> Result<Self> {
        warn_about_missing_directories(paths, &config);
        if let Some(client) = paths.client
            && config.clients.is_empty()
        {
            bail!("{} is not among the `clients` in {}", client.name, paths.config_file.display());
        }
        let mut database = open_database(&config)?;
        database.set_client_filter(config.client_names());
        ingest_with_progress_bar(&database, &config)?;
        Ok(Self { config, database })
    }

    /// Returns the directories that are searched for transcripts.
    pub fn list_searched_directories(&self) -> Vec<String> {
        let roots =
            ingest::list_client_directories(&self.config).into_iter().flat_map(|directory| directory.list_roots());
        roots.map(|root| root.path.display().to_string()).collect()
    }

    pub fn create_store(&self) -> Store<'_> {
        Store::new(&self.database, &self.config)
    }

    pub fn create_status_loader(&self) -> StatusLoader<'_> {
        StatusLoader::new(&self.database, &self.config, Time::now())
    }

    pub fn load_status(&self, stored_session: &StoredSession) -> Result<SessionStatus> {
        let session = &stored_session.session;
        let status = self.create_status_loader().refresh_status(&session.id)?;
        status.with_context(|| format!("this release does not know the client {:?} of that session", session.client))
    }

    /// Returns the status of each open or recent session, most recent first.
    pub fn load_recent_statuses(&self) -> Result<Vec<SessionStatus>> {
        let mut status_loader = self.create_status_loader();
        let mut statuses = Vec::new();
        for stored_session in status_loader.list_recent_sessions()? {
            statuses.extend(status_loader.refresh_status(&stored_session.session.id)?);
        }
        Ok(statuses)
    }

    /// Returns the id of the session from which this process was started, if any.
    pub fn detect_calling_session(&self) -> Option<String> {
        let candidates: Vec<_> =
            self.config.clients.iter().filter_map(|client| self.find_caller_candidate(client)).collect();
        // Nested clients each set their environment variables. The caller is the nearest ancestor process.
        let nearest_candidate = if candidates.len() > 1 { find_nearest_ancestor_candidate(&candidates) } else { None };
        // No client process is visible from inside a sandbox, so prefer a sandboxed client.
        let caller = nearest_candidate.or_else(|| candidates.iter().max_by_key(|caller| caller.client.is_sandboxed))?;
        Some(caller.session_id.clone())
    }

    fn find_caller_candidate(&self, client: &'static Client) -> Option<CallerCandidate> {
        let caller = client.hook_protocol.read_caller_environment();
        let session_id = caller.session_id.or_else(|| self.find_session_by_pid(caller.pid?))?;
        Some(CallerCandidate { client, client_pid: caller.pid, session_id })
    }

    /// Returns the id of the open session that the client process `pid` is running.
    fn find_session_by_pid(&self, pid: u32) -> Option<String> {
        ingest::list_client_directories(&self.config)
            .into_iter()
            .filter_map(|directory| directory.read_open_sessions())
            .flatten()
            .find(|(_, process)| process.as_ref().is_some_and(|process| process.pid == pid))
            .map(|(session_id, _)| session_id)
    }

    /// Returns the session whose id, id prefix or title is `name`. Returns an error unless exactly one matches.
    pub fn find_session(&self, name: &str) -> Result<StoredSession> {
        let trimmed_name = name.trim();
        ensure!(!trimmed_name.is_empty(), "the session's name is empty");
        let mut matches = self.database.find_sessions_by_id_or_title(trimmed_name)?;
        match matches.len() {
            0 => {
                let partial_matches = self.database.search_sessions_by_title(trimmed_name.trim_end_matches('…'))?;
                if partial_matches.is_empty() {
                    bail!("no session is called {name:?}; `context-watch status --all` lists them");
                }
                let candidate_list = format_session_matches(&partial_matches);
                bail!("no session is called {name:?}; name one of these by its id:{candidate_list}")
            }
            1 => Ok(matches.remove(0)),
            match_count => {
                bail!(
                    "{name:?} matches {match_count} sessions; name one by its id:{}",
                    format_session_matches(&matches)
                )
            }
        }
    }
}

/// Opens the database, and upgrades the files of earlier releases. A failed upgrade only logs a warning.
fn open_and_migrate_database(paths: &AppPaths, config: &Config, busy_timeout: Duration) -> db::Result<Database> {
    let database = Database::open(&paths.data_dir, busy_timeout)?;
    if let Err(error) = Store::new(&database, config).migrate() {
        warn!("{error:#}");
    }
    // Redact the stored data before the transcripts are read, as newly read data is already redacted.
    if let Err(error) = Store::new(&database, config).upgrade_redaction() {
        warn!("{error:#}");
    }
    Ok(database)
}

/// Logs a warning for each directory in the config that does not exist and is not a glob.
fn warn_about_missing_directories(paths: &AppPaths, config: &Config) {
    for directory in config.list_watched_directories().filter(|directory| !paths.client_directories.contains(directory))
    {
        let path = &directory.path;
        if !path.is_dir() && client_directory::to_glob_pattern(path).is_none() {
            warn!(
                "{} is in {}, but there is no such directory",
                path.display(),
                directory.client.get_directories_key()
            );
        }
    }
}

/// Reads all changed transcripts into `database`, and logs a warning for each unreadable path.
fn ingest_with_progress_bar(database: &Database, config: &Config) -> db::Result<()> {
    let client_directories = ingest::list_client_directories(config);
    let started_at = Instant::now();
    let mut progress_bar = None;
    let result = catch_up::ingest_directories(database, &client_directories, |processed_bytes, total_bytes| {
        if started_at.elapsed() > PROGRESS_BAR_DELAY {
            progress_bar.get_or_insert_with(|| create_progress_bar(total_bytes)).set_position(processed_bytes);
        }
    });
    if let Some(progress_bar) = progress_bar {
        progress_bar.finish_and_clear();
    }
    for (path, error) in result? {
        warn!("{}", ingest::format_read_error(&path, &error));
    }
    Ok(())
}

/// Creates a progress bar that draws on stderr, and only if stderr is a terminal.
fn create_progress_bar(total_bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("Reading transcripts {wide_bar} {bytes}/{total_bytes}");
    ProgressBar::new(total_bytes).with_style(style.expect("the template is valid"))
}

/// Returns the candidate whose client process is the nearest ancestor of this process.
fn find_nearest_ancestor_candidate(candidates: &[CallerCandidate]) -> Option<&CallerCandidate> {
    process::list_ancestors().find_map(|(ancestor_pid, program_name)| {
        candidates.iter().find(|candidate| match candidate.client_pid {
            Some(client_pid) => client_pid == ancestor_pid,
            None => candidate.client.is_sandboxed && program_name.starts_with(candidate.client.name),
        })
    })
}

/// Formats each of the first `MAX_LISTED_SESSION_MATCHES` sessions as an indented line, preceded by a newline.
fn format_session_matches(stored_sessions: &[StoredSession]) -> String {
    let format_line = |stored_session: &StoredSession| {
        let age = time::format_time_ago(stored_session.resolve_timestamp(None), Time::now());
        format!(
            "\n  {}  {}, {age}",
            sanitize_line(&stored_session.session.id),
            stored_session.session.format_display_name()
        )
    };
    stored_sessions.iter().take(MAX_LISTED_SESSION_MATCHES).map(format_line).collect()
}
