//! Generates `--help`, shell completions and man pages from the clap command definition.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use clap::CommandFactory;

use super::{Cli, output};

/// The headings in `--help`, each with its subcommands.
const COMMAND_GROUPS: [(&str, &[&str]); 6] = [
    ("Install and remove", &["setup", "doctor", "uninstall", "forget"]),
    ("Monitor sessions", &["status", "top", "go", "show", "compactions", "alerts"]),
    ("Recover context", &["recall", "handoff"]),
    ("Analyze compaction costs", &["report", "simulate", "check", "metrics"]),
    ("Manual setup", &["config", "hooks", "service", "run", "completions", "man"]),
    ("Called by the client", &["hook", "statusline"]),
];

/// Returns the clap command, with a help template that lists the subcommands under `COMMAND_GROUPS`.
pub fn build_command() -> clap::Command {
    let command = Cli::command();
    let heading_style = *command.get_styles().get_header();
    let name_style = *command.get_styles().get_literal();
    let mut template = String::from("{about-with-newline}\n{usage-heading} {usage}\n\n");
    for (heading, names) in COMMAND_GROUPS {
        template += &format!("{heading_style}{heading}:{heading_style:#}\n");
        for name in names {
            let description = command
                .find_subcommand(name)
                .and_then(clap::Command::get_about)
                .expect("every name in COMMAND_GROUPS is a subcommand with a description");
            template += &format!("  {name_style}{name:<13}{name_style:#}{description}\n");
        }
        template += "\n";
    }
    template += &format!("{heading_style}Options:{heading_style:#}\n{{options}}{{after-help}}");
    command.help_template(template)
}

pub fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "context-watch", &mut script);
    output::print_text(String::from_utf8(script)?)
}

/// Writes the man page of every command into `output_directory`. With `None`, prints the top-level page.
pub fn generate_man_pages(output_directory: Option<&Path>) -> Result<()> {
    let command = Cli::command().disable_help_subcommand(true);
    if let Some(output_directory) = output_directory {
        return fs::create_dir_all(output_directory)
            .and_then(|()| clap_mangen::generate_to(command, output_directory))
            .with_context(|| format!("cannot write to {}", output_directory.display()));
    }
    let mut page = Vec::new();
    clap_mangen::Man::new(command).render(&mut page)?;
    output::print_text(String::from_utf8(page)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn command_definition_passes_clap_debug_assertions() {
        build_command().debug_assert();
    }

    #[test]
    fn every_subcommand_is_in_exactly_one_group() {
        for subcommand in Cli::command().get_subcommands() {
            let name = subcommand.get_name();

            let group_count = COMMAND_GROUPS.iter().filter(|(_, names)| names.contains(&name)).count();

            assert_eq!(group_count, 1, "{name}");
        }
    }
}
