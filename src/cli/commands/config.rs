//! The `config` command, which prints the effective settings or creates a config file.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    cli::output,
    config::{AppPaths, Config, TEMPLATE},
    util::files,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a commented config file, unless one exists
    Init,
}

pub fn run(args: &Args, paths: &AppPaths) -> Result<()> {
    let config_path = paths.config_file.display().to_string();
    let config_exists = paths.config_file.exists();
    if let Some(Action::Init) = args.action {
        ensure!(!config_exists, "{config_path} exists, and was left as it is");
        files::write_private(&paths.config_file, TEMPLATE)?;
        return output::print_line(format_args!("Wrote {config_path}"));
    }
    let settings = Config::load(paths)?.to_json();
    let data_directory = paths.data_dir.display().to_string();
    if args.json {
        return output::print_json(&json!({
            "path": config_path,
            "exists": config_exists,
            "data_dir": data_directory,
            "settings": settings,
        }));
    }
    let path_suffix = if config_exists { "" } else { " (no such file; `context-watch config init` writes one)" };
    let settings_toml = toml::to_string(&remove_null_fields(settings))?;
    output::print_text(format_args!(
        "# Config: {config_path}{path_suffix}\n# Data: {data_directory}\n\n{settings_toml}"
    ))
}

/// Removes the null fields of nested objects, which TOML cannot represent.
fn remove_null_fields(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let non_null_fields = fields.into_iter().filter(|(_, value)| !value.is_null());
    non_null_fields.map(|(key, value)| (key, remove_null_fields(value))).collect()
}
