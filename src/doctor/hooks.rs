//! Checks that the hooks are installed, up to date and being called, and reports their last error.
//!
//! A hook always exits with status 0, so the user sees its errors only here.

use std::{
    collections::BTreeSet,
    env,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::Diagnostic;
use crate::{
    clients::{Client, ClientDirectory, hook_entries},
    config::{AppPaths, Config},
    db::{self, Database},
    hook::last_error,
    install::{plugin, settings_file::SettingsFile},
    status::SessionStatus,
    util::{
        time::{self, DAY, MINUTE, Time},
        timeout,
        tokens::format_integer,
    },
};

/// A hook call may precede the timestamp of its prompt by up to this many milliseconds.
const HOOK_CALL_TOLERANCE_MS: time::Millis = 2 * MINUTE;

pub fn check_hooks(paths: &AppPaths, config: &Config, recent_statuses: &[SessionStatus], now: Time) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    let directories_in_use = config.list_existing_client_directories(paths);
    for client in &config.clients {
        let client_directory = paths.get_client_directory(client);
        let client_statuses: Vec<&SessionStatus> =
            recent_statuses.iter().filter(|status| status.client_directory.client == client_directory.client).collect();
        if directories_in_use.contains(&client_directory) {
            diagnostics.extend(check_client_settings(client_directory, paths, &client_statuses));
        }
        diagnostics.extend(check_additional_directories(client_directory, &client_statuses));
    }
    if let Some((failed_at, error_message)) = last_error::load(&paths.data_dir)
        && now - failed_at < DAY
    {
        let detail = format!("an error {}, in {error_message}", time::format_time_ago(failed_at, now));
        let fix = "The conversation continued. If this recurs, remove the cause that it names.";
        diagnostics.push(Diagnostic::note("hooks", detail, fix));
    }
    diagnostics
}

/// Returns a note for each recent session in which a prompt cache miss has disabled side requests.
pub fn check_side_requests(database: &Database, recent_statuses: &[SessionStatus]) -> db::Result<Vec<Diagnostic>> {
    let mut diagnostics = Vec::new();
    for SessionStatus { session, .. } in recent_statuses {
        let requests = database.list_side_requests(&session.id)?;
        let Some(request) = requests.iter().find(|request| request.is_cache_miss()) else { continue };
        let detail = format!(
            "no more side requests in {}, as one read only {} of {} tokens from the cache",
            session.format_display_name(),
            format_integer(request.usage.cache_read),
            format_integer(request.usage.get_context_tokens())
        );
        let fix = "That conversation is asked for its handoffs. If this recurs, set `side_request = false` under `[handoff]`.";
        diagnostics.push(Diagnostic::note("handoffs", detail, fix));
    }
    Ok(diagnostics)
}

/// Checks the user-level settings, and the project-level settings of the current directory and of recent sessions.
fn check_client_settings(
    client_directory: &ClientDirectory,
    paths: &AppPaths,
    recent_statuses: &[&SessionStatus],
) -> Vec<Diagnostic> {
    let client = client_directory.client;
    let user_settings_path = client.installer.get_hooks_path(&client_directory.path);
    let mut settings_paths = find_project_settings(client, recent_statuses);
    settings_paths.insert(user_settings_path.clone());
    let mut diagnostics = Vec::new();
    for path in settings_paths {
        let result = SettingsFile::read(&path, client, paths)
            .and_then(|file| check_settings_file(&file, client_directory, recent_statuses));
        match result {
            Ok(diagnostic) => diagnostics.extend(diagnostic),
            Err(error) if path == user_settings_path => {
                diagnostics.push(Diagnostic::fail("hooks", format!("{error:#}"), "Correct the file."));
            }
            // The client also ignores a project-level file that it cannot read.
            Err(_) => {}
        }
    }
    if diagnostics.is_empty() {
        let detail = format!("not installed for {}, so only you are told to write the handoff", client.product_name);
        diagnostics.push(Diagnostic::note("hooks", detail, format!("Run `{}`.", format_install_command(client))));
    }
    diagnostics
}

/// Returns the existing settings files of the current directory and of the projects in `recent_statuses`.
fn find_project_settings(client: &'static Client, recent_statuses: &[&SessionStatus]) -> BTreeSet<PathBuf> {
    let mut project_directories: BTreeSet<PathBuf> = recent_statuses
        .iter()
        .filter_map(|status| status.session.metadata.working_directory.as_ref().map(PathBuf::from))
        .collect();
    project_directories.extend(env::current_dir().ok());
    let mut settings_paths = BTreeSet::new();
    for project_directory in project_directories {
        let owned_directory = project_directory.clone();
        let list_existing_files = move || -> Vec<PathBuf> {
            client
                .installer
                .list_project_settings_paths(&owned_directory)
                .into_iter()
                .filter(|path| path.exists())
                .collect()
        };
        // The project may be on an unresponsive mount.
        settings_paths.extend(timeout::run_with_timeout(&project_directory, list_existing_files).unwrap_or_default());
    }
    settings_paths
}

/// Returns a note for each client directory, other than `main_directory`, that has recent sessions but no hooks.
fn check_additional_directories(
    main_directory: &ClientDirectory,
    recent_statuses: &[&SessionStatus],
) -> Vec<Diagnostic> {
    let client = main_directory.client;
    let ephemeral_directories = client
        .locator
        .get_ephemeral_directory_glob()
        .map(|glob| ClientDirectory::new(client, &glob).expand_glob())
        .unwrap_or_default();
    let additional_paths: BTreeSet<&Path> = recent_statuses
        .iter()
        .map(|status| &status.client_directory)
        .filter(|directory| *directory != main_directory && !ephemeral_directories.contains(directory))
        .map(|directory| &*directory.path)
        .collect();
    let mut diagnostics = Vec::new();
    for path in additional_paths {
        let settings = hook_entries::read_settings(&client.installer.get_hooks_path(path)).unwrap_or_default();
        if hook_entries::find_installed_command(&settings).is_none() {
            let detail = format!("not installed for the sessions in {}", path.display());
            let fix =
                format!("Run `{} --{} {}`.", format_install_command(client), client.directory_flag, path.display());
            diagnostics.push(Diagnostic::note("hooks", detail, fix));
        }
    }
    diagnostics
}

fn format_install_command(client: &Client) -> String {
    client.format_command("hooks install")
}

/// Checks the context-watch hooks in `file`. Returns `None` if `file` has none.
fn check_settings_file(
    file: &SettingsFile,
    client_directory: &ClientDirectory,
    recent_statuses: &[&SessionStatus],
) -> Result<Option<Diagnostic>> {
    let Some(program) = file.get_installed_program() else { return Ok(None) };
    let installer = client_directory.client.installer;
    let settings_path = file.path.display();
    let project_directory = find_containing_project(&file.path, client_directory);
    let install_command = format_install_command(client_directory.client);
    let reinstall_fix = match project_directory {
        None => format!("Run `{install_command}`."),
        Some(directory) => format!("In {}, run `{install_command} --project`.", directory.display()),
    };
    let build_failure = |detail: String, fix: &str| Ok(Some(Diagnostic::fail("hooks", detail, fix)));

    if which::which(&program).is_err() {
        return build_failure(format!("{settings_path} runs {program}, which is gone"), &reinstall_fix);
    }
    let is_up_to_date = matches!(file.plan_install(false), Ok(None));
    if !is_up_to_date {
        return build_failure(format!("those in {settings_path} are not what this version installs"), &reinstall_fix);
    }
    if let Some(plugin) = installer.build_plugin(&client_directory.path, &file.build_command("hook")?)
        && project_directory.is_none()
        && !plugin::find_files_to_write(&plugin).is_empty()
    {
        return build_failure(
            format!("the plugin in {} is missing or old", plugin.directory.display()),
            &reinstall_fix,
        );
    }
    let current_directory = env::current_dir().ok();
    let working_directory = project_directory.or(current_directory.as_deref());
    if let Some(blocker) = installer.find_hook_blocker(&client_directory.path, working_directory)? {
        return build_failure(blocker.description, blocker.fix_instructions);
    }
    let affected_statuses = recent_statuses.iter().copied().filter(|status| match project_directory {
        Some(directory) => status.session.metadata.working_directory.as_deref().map(Path::new) == Some(directory),
        None => status.client_directory == *client_directory,
    });
    if let Some(installed_at) = file.get_last_edit_time()
        && let Some(status) = find_session_without_hook_call(affected_statuses, installed_at)
        && let Some(fix) = installer.get_inactive_hooks_advice()
    {
        let session_name = status.session.format_display_name();
        let detail = format!("installed in {settings_path}, but {session_name} has run since without calling them");
        return build_failure(detail, fix);
    }
    Ok(Some(Diagnostic::ok("hooks", format!("installed in {settings_path}"))))
}

/// Returns the project directory of a shared or local project settings file, or `None` for the user-level file.
fn find_containing_project<'a>(settings_path: &'a Path, client_directory: &ClientDirectory) -> Option<&'a Path> {
    let installer = client_directory.client.installer;
    if settings_path == installer.get_hooks_path(&client_directory.path) {
        return None;
    }
    settings_path.ancestors().find(|directory| {
        let local_settings_path = installer.get_local_settings_path(directory);
        local_settings_path.is_some_and(|path| path.parent() == settings_path.parent())
    })
}

/// Returns the session with the latest prompt, if that prompt came after `installed_at` and triggered no hook call.
fn find_session_without_hook_call<'a>(
    statuses: impl Iterator<Item = &'a SessionStatus>,
    installed_at: Time,
) -> Option<&'a SessionStatus> {
    // A batch run may disable hooks intentionally.
    let interactive_statuses = statuses.filter(|status| !status.session.is_batch());
    let status = interactive_statuses.max_by_key(|status| status.session.reducer_state.turn_started_at)?;
    let prompted_at = status.session.reducer_state.turn_started_at.filter(|&prompted_at| prompted_at > installed_at)?;
    // A command such as /model is recorded as a prompt, but triggers neither a hook call nor a response.
    let has_response = status.session.last_response.is_some_and(|response| response.timestamp >= Some(prompted_at));
    let has_hook_call = status.process.last_hook_call_at >= Some(prompted_at - HOOK_CALL_TOLERANCE_MS);
    (has_response && !has_hook_call).then_some(status)
}
