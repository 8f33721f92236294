//! The `uninstall` command, which reverts `setup`. A failed step does not prevent the later steps.

use std::{fs, io};

use anyhow::{Result, ensure};

use super::setup::{print_hooks_step_result, print_step_error};
use crate::{
    cli::output,
    clients,
    config::AppPaths,
    daemon::lock,
    deletion::purge,
    install::{
        hooks::HookManager,
        service::{Service, ServiceManagerKind},
        settings_file,
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// Also delete the database, the handoffs and the snapshots
    #[arg(long)]
    purge: bool,
    /// Print the changes without applying them
    #[arg(long)]
    dry_run: bool,
}

/// Returns whether the service and all hooks were removed.
pub fn run(args: &Args, paths: &AppPaths) -> Result<bool> {
    ensure!(
        paths.client.is_none(),
        "`uninstall` is for all clients at once; for one client, run `hooks uninstall` with --client"
    );
    let service = Service::new(ServiceManagerKind::default(), paths)?;
    let service_succeeded = print_step_error("service", remove_service(&service, args.dry_run))?;
    let hook_removal = remove_all_hooks(args, paths)?;
    let succeeded = service_succeeded && hook_removal.succeeded;

    let non_service_daemon = lock::find_running_daemon(&paths.data_dir).filter(|daemon| !daemon.as_service);
    if let Some(daemon) = &non_service_daemon {
        let pid_suffix = daemon.format_pid_suffix();
        output::print_line(format_args!(
            "A daemon that was started by hand is still running{pid_suffix}. Stop it yourself."
        ))?;
    }
    if !args.dry_run {
        // `setup` may have created this directory. `remove_dir` fails unless the directory is empty.
        _ = fs::remove_dir(&paths.get_client_directory(clients::get_default()).path);
    }

    let data_directory = paths.data_dir.display();
    let data_message = if !args.purge {
        format!("The database, handoffs and snapshots stay in {data_directory}. `--purge` deletes them.")
    } else if args.dry_run {
        format!("Would delete the database, handoffs, snapshots and backups in {data_directory}.")
    } else {
        ensure!(
            succeeded && non_service_daemon.is_none(),
            "the data in {data_directory} stays, as what is named above would write there again; run this again once that is gone"
        );
        let has_deleted_data = purge::purge_data_directory(&paths.data_dir)?;
        if has_deleted_data || hook_removal.has_freed_space {
            format!("Deleted the database, handoffs, snapshots and backups in {data_directory}.")
        } else {
            format!("There is no context-watch data in {data_directory}. If you set up with --data-dir, give it again.")
        }
    };
    output::print_line(data_message)?;
    if paths.config_file.exists() {
        output::print_line(format_args!("Your config stays in {}.", paths.config_file.display()))?;
    }
    Ok(succeeded)
}

fn remove_service(service: &Service, dry_run: bool) -> Result<()> {
    if !service.is_installed() {
        return Ok(());
    }
    let definition_path = service.definition_path().display();
    if dry_run {
        return output::print_line(format_args!("Would stop the service and remove {definition_path}."));
    }
    service.uninstall()?;
    output::print_line(format_args!("Stopped the service and removed {definition_path}."))
}

struct HookRemovalOutcome {
    succeeded: bool,
    /// True if stored data was deleted early, because the disk was too full to write a settings file.
    has_freed_space: bool,
}

/// Removes the hooks from each client directory, and from every other settings file that context-watch has edited.
fn remove_all_hooks(args: &Args, paths: &AppPaths) -> Result<HookRemovalOutcome> {
    let create_hook_manager =
        |client_directory| HookManager { paths, client_directory, project_directory: None, dry_run: args.dry_run };
    let mut succeeded = true;
    let mut has_freed_space = false;
    let mut remaining_files = settings_file::list_edited_files(paths);
    for client_directory in &paths.client_directories {
        if client_directory.client != clients::get_default() && !client_directory.path.is_dir() {
            continue;
        }
        let hook_manager = create_hook_manager(client_directory);
        let result = hook_manager.uninstall().or_else(|error| {
            // `--purge` deletes the stored data anyway, so delete it now if the settings file needs the disk space.
            if args.purge && is_storage_full(&error) {
                has_freed_space |= purge::delete_sessions_and_database(&paths.data_dir)?;
            }
            if has_freed_space { hook_manager.uninstall() } else { Err(error) }
        });
        succeeded &= print_hooks_step_result(result)?;
        let user_settings_path = client_directory.client.installer.get_hooks_path(&client_directory.path);
        remaining_files.retain(|(settings_path, _)| *settings_path != user_settings_path);
    }
    for (settings_path, client) in remaining_files {
        let hook_manager = create_hook_manager(paths.get_client_directory(client));
        succeeded &= print_hooks_step_result(hook_manager.remove_hooks(&settings_path))?;
    }
    Ok(HookRemovalOutcome { succeeded, has_freed_space })
}

fn is_storage_full(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::StorageFull)
}
