//! The `setup` command, which installs and checks all components. A failed step does not prevent the later steps.

use anyhow::Result;

use super::{
    doctor::{has_failure, print_diagnostics},
    service::install_service,
};
use crate::{
    cli::output,
    config::{AppPaths, Config},
    doctor::{self, DoctorOptions},
    install::{
        hooks::HookManager,
        service::{Service, ServiceManagerKind},
        settings_file::{self, SettingsFile},
    },
};

const SIDE_REQUEST_NOTICE: &str = "writes its handoff in a side request where it can, which costs about as much as one more response and \
comes at most twice for a compaction; `side_request = false` under `[handoff]` in the config turns that off.\n";
const INSTANT_COMPACTION_NOTICE: &str =
    "To compact without waiting for a summary, set `instant_compaction = true` under `[handoff]` in the config.\n";

#[derive(clap::Args)]
pub struct Args {
    /// Print the changes without applying them
    #[arg(long)]
    dry_run: bool,
}

/// Returns whether all hooks were installed and all `doctor` checks passed.
pub fn run(args: &Args, paths: &AppPaths) -> Result<bool> {
    let config = Config::load(paths)?;
    let service = Service::new(ServiceManagerKind::default(), paths)?;
    let client_directories = config.list_existing_client_directories(paths);
    let directory_names: Vec<_> =
        client_directories.iter().map(|directory| directory.path.display().to_string()).collect();
    output::print_line(format_args!(
        "This {} hooks to {}, and a service as {}.\n`context-watch uninstall` removes them.\n",
        if args.dry_run { "would add" } else { "adds" },
        directory_names.join(" and "),
        service.definition_path().display()
    ))?;
    for directory in &client_directories {
        if config.handoff.side_requests_enabled && directory.client.has_plugin() {
            output::print_line(format_args!("{} {SIDE_REQUEST_NOTICE}", directory.client.agent_name))?;
        }
        if !config.handoff.instant_compaction_enabled && directory.client.has_plugin() {
            output::print_line(INSTANT_COMPACTION_NOTICE)?;
        }
    }

    let mut hooks_succeeded = true;
    for client_directory in client_directories {
        let hook_manager = HookManager { paths, client_directory, project_directory: None, dry_run: args.dry_run };
        hooks_succeeded &= print_hooks_step_result(hook_manager.install(true))?;
    }
    if args.dry_run {
        return Ok(hooks_succeeded);
    }
    hooks_succeeded &= update_project_hooks(paths)?;
    // A failure here does not fail the setup, as the daemon may be started another way. `doctor` checks the daemon.
    print_step_error("service", install_service(&service, paths))?;

    output::print_line("")?;
    let diagnostics = doctor::run_checks(paths, DoctorOptions { send_test_alert: true, allow_no_transcripts: true })?;
    print_diagnostics(&diagnostics)?;
    let succeeded = hooks_succeeded && !has_failure(&diagnostics);
    let summary =
        if succeeded { "\nAll is set up." } else { "\nSetup is incomplete: see the lines above that say FAIL." };
    output::print_line(summary)?;
    Ok(succeeded)
}

/// Updates the project-level hooks that an earlier release installed. Returns whether all updates succeeded.
fn update_project_hooks(paths: &AppPaths) -> Result<bool> {
    let mut succeeded = true;
    for (settings_path, client) in settings_file::list_edited_files(paths) {
        if let Ok(file) = SettingsFile::read(&settings_path, client, paths)
            && file.get_installed_program().is_some()
            && let Some(project_directory) = file.find_project_directory()
        {
            let hook_manager = HookManager {
                paths,
                client_directory: paths.get_client_directory(client),
                project_directory: Some(project_directory),
                dry_run: false,
            };
            // Skip the first message, which says that a project-level installation has no plugin.
            let result = hook_manager.install(false).map(|messages| messages.into_iter().skip(1));
            succeeded &= print_hooks_step_result(result)?;
        }
    }
    Ok(succeeded)
}

/// Prints a `FAIL` line for `step_name` if `result` is an error. Returns whether the step succeeded.
pub fn print_step_error(step_name: &str, result: Result<()>) -> Result<bool> {
    if let Err(error) = &result {
        output::print_line(format_args!("FAIL  {step_name}: {error:#}"))?;
    }
    Ok(result.is_ok())
}

/// Prints the messages or the error in `result`. Returns whether the step succeeded.
pub fn print_hooks_step_result(result: Result<impl IntoIterator<Item = String>>) -> Result<bool> {
    print_step_error("hooks", result.and_then(|messages| messages.into_iter().try_for_each(output::print_line)))
}
