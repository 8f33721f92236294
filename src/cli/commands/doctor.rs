//! The `doctor` command, which runs the installation checks and prints their results.

use anyhow::Result;
use serde_json::json;

use crate::{
    cli::output,
    config::AppPaths,
    doctor::{self, CheckStatus, Diagnostic, DoctorOptions},
    util::text::sanitize_line,
};

#[derive(clap::Args)]
pub struct Args {
    /// Send a test alert through every channel
    #[arg(long)]
    notify: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Returns whether all checks passed.
pub fn run(args: &Args, paths: &AppPaths) -> Result<bool> {
    let options = DoctorOptions { send_test_alert: args.notify, allow_no_transcripts: false };
    let diagnostics = doctor::run_checks(paths, options)?;
    let passed = !has_failure(&diagnostics);
    if args.json {
        output::print_json(&json!({"ok": passed, "version": env!("CARGO_PKG_VERSION"), "checks": diagnostics}))?;
    } else {
        print_diagnostics(&diagnostics)?;
    }
    Ok(passed)
}

pub fn has_failure(diagnostics: &[Diagnostic]) -> bool {
    diagnostics.iter().any(|diagnostic| diagnostic.status == CheckStatus::Fail)
}

pub fn print_diagnostics(diagnostics: &[Diagnostic]) -> Result<()> {
    for diagnostic in diagnostics {
        let status_label = match diagnostic.status {
            CheckStatus::Ok => "ok",
            CheckStatus::Note => "note",
            CheckStatus::Fail => "FAIL",
        };
        output::print_line(format_args!(
            "{status_label:<5} {:<12} {}",
            get_check_label(diagnostic.check_name),
            sanitize_line(&diagnostic.detail)
        ))?;
        if let Some(fix) = &diagnostic.suggested_fix {
            output::print_line(format_args!("{:<18} Fix: {}", "", sanitize_line(fix)))?;
        }
    }
    Ok(())
}

/// Returns the label for the check that the JSON output names `check_name`.
fn get_check_label(check_name: &str) -> &str {
    match check_name {
        "ledger" => "database",
        "line" => "limit",
        _ => check_name,
    }
}
