//! Reads and caches the state outside a session's transcript: the client process, its arguments and its settings files.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use anyhow::anyhow;
use directories::BaseDirs;
use serde_json::Value;

use super::{Client, ClientDirectory, client_directory::OpenSessions, limit_resolver::SettingsFiles, models};
use crate::{
    domain::{
        limit::{LimitInputs, ReportedLimit, is_significantly_below},
        limit_settings::LimitSettings,
        process::{ClientProcess, ModelScoped, ReportedValue, RunningClient, Terminal, get_value_for_model},
        session::Session,
    },
    util::{
        git,
        process::{self, ProcessStartTime},
        timeout,
        tokens::Tokens,
    },
};

/// The maximum number of distinct settings versions that are stored for one client process.
const MAX_SETTINGS_VERSIONS: usize = 8;

/// The settings files that were parsed successfully, highest precedence first.
type ParsedSettingsFiles = Vec<(PathBuf, Value)>;

/// Reads each file at most once. Create a new cache for each refresh.
#[derive(Default)]
pub struct ClientEnvironmentCache {
    open_sessions: HashMap<ClientDirectory, Option<OpenSessions>>,
    user_settings: HashMap<ClientDirectory, ParsedSettingsFiles>,
    /// Keyed by client and project directory.
    project_settings: HashMap<(&'static Client, PathBuf), ParsedSettingsFiles>,
    /// Maps a project directory to its repository root.
    repository_roots: HashMap<String, String>,
    /// Every settings path that was checked, including missing files.
    pub checked_paths: Vec<PathBuf>,
    /// The errors from unusable settings files. Such a file is ignored, as it is by the client.
    pub errors: Vec<anyhow::Error>,
}

impl ClientEnvironmentCache {
    /// Returns `None` if the client does not list its open sessions.
    pub fn load_open_sessions(&mut self, client_directory: &ClientDirectory) -> Option<&OpenSessions> {
        self.open_sessions
            .entry(client_directory.clone())
            .or_insert_with(|| client_directory.read_open_sessions())
            .as_ref()
    }

    /// Sets the `repository_root` of `session` if unset. This runs at the first import, as worktrees are short-lived.
    pub fn resolve_repository(&mut self, session: &mut Session) {
        if session.metadata.repository_root.is_some() {
            return;
        }
        let Some(project) = session.metadata.working_directory.as_deref() else { return };
        let repository_root = self.repository_roots.entry(project.to_owned()).or_insert_with(|| {
            find_enclosing_repository(project)
                .or_else(|| git::strip_worktree_suffix(project).map(str::to_owned))
                .unwrap_or_default()
        });
        session.metadata.repository_root = Some(repository_root.clone());
    }

    /// Returns the process that is running `session`.
    ///
    /// If the client does not list its open sessions, this checks `stored_process`, the last one that called the hook.
    pub fn find_running_process(
        &mut self,
        client_directory: &ClientDirectory,
        session: &Session,
        stored_process: &ClientProcess,
    ) -> Option<RunningClient> {
        if let Some(open_sessions) = self.load_open_sessions(client_directory) {
            return open_sessions.get(&session.id).cloned().flatten();
        }
        let pid = stored_process.pid?;
        let is_running = stored_process.ended_at.is_none() && process::is_running(pid, &ProcessStartTime::default());
        is_running.then(|| RunningClient { pid, ..RunningClient::default() })
    }

    /// Returns `stored_process`, updated with the client's current arguments and settings if the client is running.
    pub fn refresh_process(
        &mut self,
        client_directory: &ClientDirectory,
        session: &Session,
        stored_process: ClientProcess,
        model: &str,
    ) -> ClientProcess {
        let Some(RunningClient { pid, .. }) = self.find_running_process(client_directory, session, &stored_process)
        else {
            return stored_process;
        };
        let mut process = stored_process.with_pid(Some(pid));
        let model = models::canonicalize_id(model);
        if get_value_for_model(&process.argument_settings, &model).is_none() {
            let arguments = process::get_arguments(pid);
            let resolver = client_directory.client.limit_resolver;
            let argument_settings =
                resolver.parse_arguments(&arguments, session.metadata.working_directory.as_deref(), &model);
            process.argument_settings = Some(ModelScoped { model: model.clone(), value: argument_settings });
            process.terminal = process.terminal.or_else(|| process::get_terminal_name(pid).map(Terminal::Named));
        }
        let mut settings_versions =
            get_value_for_model(&process.observed_settings, &model).cloned().unwrap_or_default();
        let current_settings = self.load_file_settings(client_directory, session, &model);
        if !settings_versions.contains(&current_settings) && settings_versions.len() < MAX_SETTINGS_VERSIONS {
            settings_versions.push(current_settings);
        }
        ClientProcess { observed_settings: Some(ModelScoped { model, value: settings_versions }), ..process }
    }

    /// Returns every version of the settings that may be in effect, starting with the one that is on disk now.
    ///
    /// A running client may not have reloaded an edited file. `process` must be the result of `refresh_process`.
    pub fn load_candidate_settings(
        &mut self,
        client_directory: &ClientDirectory,
        session: &Session,
        process: &ClientProcess,
        model: &str,
    ) -> Vec<LimitSettings> {
        let model = models::canonicalize_id(model);
        let argument_settings =
            process.argument_settings.as_ref().map(|arguments| arguments.value.clone()).unwrap_or_default();
        let process_settings = process.environment_settings.clone().with_fallback(argument_settings);
        let mut settings_versions = vec![self.load_file_settings(client_directory, session, &model)];
        if self.find_running_process(client_directory, session, process).is_some() {
            settings_versions
                .extend(get_value_for_model(&process.observed_settings, &model).into_iter().flatten().cloned());
        }
        settings_versions.dedup();
        settings_versions
            .into_iter()
            .map(|file_settings| process_settings.clone().with_fallback(file_settings))
            .collect()
    }

    /// Merges the project's settings files over the user's.
    fn load_file_settings(
        &mut self,
        client_directory: &ClientDirectory,
        session: &Session,
        model: &str,
    ) -> LimitSettings {
        let Self { user_settings, project_settings, errors, checked_paths, .. } = self;
        let client = client_directory.client;
        let project =
            session.metadata.working_directory.as_deref().map(Path::new).filter(|project| project.is_absolute());
        let project_files: &[_] = match project {
            Some(project) => project_settings.entry((client, project.to_owned())).or_insert_with(|| {
                collect_parsed_files(read_project_settings_with_timeout(client, project), checked_paths, errors)
            }),
            None => &[],
        };
        let user_files = user_settings.entry(client_directory.clone()).or_insert_with(|| {
            collect_parsed_files(
                client.limit_resolver.read_user_settings(&client_directory.path),
                checked_paths,
                errors,
            )
        });
        let files = project_files.iter().chain(user_files.iter());
        let layers: Vec<_> = files.map(|(path, settings)| (Some(path.as_path()), settings)).collect();
        client.limit_resolver.parse_settings(&layers, model)
    }
}

/// Returns the root of the repository that contains `project`, unless that is `project` itself.
fn find_enclosing_repository(project: &str) -> Option<String> {
    let directory = PathBuf::from(project);
    if !directory.is_absolute() {
        return None;
    }
    let find_root = move || git::find_repository_root(&directory).filter(|_| directory.is_dir());
    let root = timeout::run_with_timeout(project.as_ref(), find_root).flatten()?;
    // A repository at the user's home directory holds dotfiles, and is not a project.
    if BaseDirs::new().is_some_and(|base_directories| base_directories.home_dir() == root) {
        return None;
    }
    root.into_os_string().into_string().ok().filter(|root| root != project)
}

fn read_project_settings_with_timeout(client: &'static Client, project: &Path) -> SettingsFiles {
    let directory = project.to_owned();
    timeout::run_with_timeout(project, move || client.limit_resolver.read_project_settings(&directory))
        .unwrap_or_else(|| vec![(PathBuf::new(), Err(anyhow!("{} does not respond", project.display())))])
}

/// Returns the `files` that were parsed. Appends every path to `checked_paths`, and every error to `errors`.
fn collect_parsed_files(
    files: SettingsFiles,
    checked_paths: &mut Vec<PathBuf>,
    errors: &mut Vec<anyhow::Error>,
) -> ParsedSettingsFiles {
    let mut parsed_files = Vec::new();
    for (path, result) in files {
        checked_paths.push(path.clone());
        match result {
            Ok(settings) => parsed_files.push((path, settings)),
            Err(error) => errors.push(error),
        }
    }
    parsed_files
}

/// Returns `inputs` with the limit and window that the client process reported, unless they are outdated.
pub fn apply_reported_values(inputs: LimitInputs, process: &ClientProcess, session: &Session) -> LimitInputs {
    // The reported limit ignores a percentage override, so it stays valid if the override compacts sooner.
    let has_percent_override = inputs.settings.compact_percent.is_some();
    let limit_report = process
        .reported_limit
        .as_ref()
        .filter(|report| is_report_current(report, session))
        .filter(|report| has_percent_override || !has_compacted_below(report, session));
    let reported_limit = match limit_report {
        Some(report) => report.value.map_or(ReportedLimit::Disabled, ReportedLimit::Tokens),
        None => ReportedLimit::Unknown,
    };
    let window_report = process.reported_window.as_ref().filter(|report| is_report_current(report, session));
    LimitInputs { reported_limit, reported_window: window_report.map(|report| report.value), ..inputs }
}

/// Returns whether `session` compacted after `limit_report`, at a context size clearly below the reported limit.
fn has_compacted_below(limit_report: &ReportedValue<Option<Tokens>>, session: &Session) -> bool {
    let Some(compaction) = &session.last_compaction else { return false };
    let (Some(context_size), Some(limit)) = (compaction.tokens_before, limit_report.value) else { return false };
    compaction.is_triggered_by_limit()
        && compaction.timestamp > Some(limit_report.reported_at)
        && is_significantly_below(context_size, limit)
}

/// Returns whether `report` still applies: it names the session's model, or the model has not changed since.
pub fn is_report_current<T>(report: &ReportedValue<T>, session: &Session) -> bool {
    let is_same_model = match &session.requested_model {
        Some(requested_model) => requested_model.eq_ignore_ascii_case(&report.model),
        None => models::matches_name(&session.parameters.model, &report.model),
    };
    is_same_model || session.model_change_sequence.is_none_or(|response_index| response_index < report.next_sequence)
}
