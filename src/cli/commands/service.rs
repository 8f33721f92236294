//! The `service` command, which installs, uninstalls or inspects the user service.

use anyhow::Result;

use crate::{
    channels::Channel,
    cli::output,
    config::{AppPaths, Config},
    db::{self, Database},
    install::service::{Service, ServiceManagerKind},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Service manager to use
    #[arg(long, global = true, value_enum, default_value_t)]
    manager: ServiceManagerKind,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start the daemon now and at every login; run it again after an upgrade
    Install {
        /// Print the service definition without installing it
        #[arg(long)]
        dry_run: bool,
    },
    /// Stop and remove the service; the database and the config are kept
    Uninstall {
        /// Print what would be removed without removing it
        #[arg(long)]
        dry_run: bool,
    },
    /// Show whether the service is installed and running; exit with status 1 if it is not
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

/// Returns false if `service status` finds that the service is disabled or not running.
pub fn run(args: &Args, paths: &AppPaths) -> Result<bool> {
    let service = Service::new(args.manager, paths)?;
    match args.action {
        Action::Install { dry_run: true } => {
            let definition_path = service.definition_path().display();
            output::print_text(format_args!("Would write {definition_path}:\n\n{}", service.render_definition()?))?;
        }
        Action::Install { dry_run: false } => install_service(&service, paths)?,
        Action::Uninstall { dry_run } => uninstall_service(&service, paths, dry_run)?,
        Action::Status { json } => return print_status(&service, json),
    }
    Ok(true)
}

pub fn install_service(service: &Service, paths: &AppPaths) -> Result<()> {
    // Report config and database errors here, as the daemon would report them only in its log.
    let config = Config::load(paths)?;
    Database::open(&paths.data_dir, db::COMMAND_BUSY_TIMEOUT)?;
    service.install()?;
    output::print_line(format_args!(
        "The daemon is running, and starts at every log-in.\nService: {}\nLogs: {}",
        service.definition_path().display(),
        service.get_log_location()
    ))?;
    for variable_name in config.channels.values().flat_map(Channel::list_environment_variables) {
        output::print_line(format_args!(
            "A service does not see your shell's {variable_name}. Use token_file or url_file instead."
        ))?;
    }
    Ok(())
}

fn uninstall_service(service: &Service, paths: &AppPaths, dry_run: bool) -> Result<()> {
    let was_installed = if dry_run { service.is_installed() } else { service.uninstall()? };
    let definition_path = service.definition_path().display();
    let message = if !was_installed {
        "The service is not installed.".to_owned()
    } else if dry_run {
        format!("Would stop the service and remove {definition_path}.")
    } else {
        format!("Removed {definition_path}. The service is not running.")
    };
    output::print_line(format_args!("{message}\nThe database stays in {}.", paths.data_dir.display()))
}

/// Prints the status of `service`. Returns whether it is enabled and running.
fn print_status(service: &Service, is_json: bool) -> Result<bool> {
    let status = service.get_status();
    if is_json {
        output::print_json(&status)?;
    } else if status.installed {
        let running_text = status.pid.map_or_else(|| "not running".to_owned(), |pid| format!("running (pid {pid})"));
        let enabled_text =
            if status.enabled { "starts at log-in" } else { "does not start at log-in; install it again" };
        output::print_line(format_args!(
            "The service is {running_text}, and {enabled_text}.\nService: {}\nLogs: {}",
            status.file, status.logs
        ))?;
    } else {
        output::print_line("The service is not installed. Run `context-watch service install`.")?;
    }
    Ok(status.enabled && status.running)
}
