//! The `simulate` command, which replays past sessions with other compaction limits.

use anyhow::Result;

use crate::{
    cli::{context::CommandContext, filters::HistoryFilterArgs, output},
    config::AppPaths,
    reports::{
        losses,
        simulate::{self, SimulationOptions},
    },
    ui,
    util::tokens::{self, TokenCount, Tokens},
};

const MAX_LIMIT_COUNT: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// Compaction limits to simulate, such as 300k,600k; defaults to a range that fits the context window
    #[arg(long = "lines", value_name = "SIZES", value_parser = parse_limit_list)]
    limit_lists: Vec<LimitList>,
    /// Replay the sessions with this context window; defaults to the window with the most input tokens
    #[arg(long, value_name = "SIZE")]
    window: Option<TokenCount>,
    /// Simulate starting a new session at the limit instead of compacting
    #[arg(long)]
    fresh_session: bool,
    /// Recommend a limit only if it saves at least this percentage of the input tokens
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = parse_non_negative_number)]
    min_saving: f64,
    /// Recommend a limit only if it causes at most this many compactions a day, and at most three times the current
    /// number
    #[arg(long, value_name = "COUNT", default_value = "10", value_parser = parse_non_negative_number)]
    max_per_day: f64,
    #[command(flatten)]
    history_filter: HistoryFilterArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The compaction limits in one `--lines` value.
#[derive(Clone)]
struct LimitList(Vec<Tokens>);

/// Parses comma-separated token counts. A comma may also separate thousands: `300,000,600,000` is two values.
fn parse_limit_list(argument: &str) -> Result<LimitList, String> {
    let mut values: Vec<String> = Vec::new();
    for segment in argument.split(',').map(str::trim) {
        match values.last_mut() {
            Some(previous_value) if is_thousands_group(previous_value, segment) => *previous_value += segment,
            _ => values.push(segment.to_owned()),
        }
    }
    if values.len() > MAX_LIMIT_COUNT {
        return Err(format!("give at most {MAX_LIMIT_COUNT} limits"));
    }
    let limits = values.iter().map(|value| tokens::parse(value)).collect::<Result<_, _>>()?;
    Ok(LimitList(limits))
}

/// Returns whether `segment` is the next three digits of `previous_value`, and not a new value.
fn is_thousands_group(previous_value: &str, segment: &str) -> bool {
    let is_numeric = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    is_numeric(previous_value)
        && is_numeric(segment)
        && segment.len() == 3
        && (previous_value.len() <= 3 || segment.starts_with('0'))
}

/// Parses a finite, non-negative number, and ignores a trailing `%`.
fn parse_non_negative_number(argument: &str) -> Result<f64, &'static str> {
    match argument.trim().trim_end_matches('%').parse::<f64>() {
        Ok(number) if number.is_finite() && number >= 0.0 => Ok(number),
        _ => Err("write a number such as 10"),
    }
}

pub fn run(args: &Args, paths: &AppPaths) -> Result<()> {
    let context = CommandContext::load(paths)?;
    let options = SimulationOptions {
        limits: args.limit_lists.iter().flat_map(|list| list.0.clone()).collect(),
        window_tokens: args.window.map(|size| size.0),
        min_saving_share: args.min_saving / 100.0,
        max_compactions_per_day: args.max_per_day,
        fresh_session: args.fresh_session,
    };
    let history = args.history_filter.load_history(&context)?;
    let summary_losses = losses::load_losses(&history, &context.database)?;
    let simulation = simulate::run_simulation(&history, &summary_losses, &options);
    if args.json {
        output::print_json(&simulation)
    } else {
        output::print_text(ui::simulation::build_section(&simulation, &options))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distinguishes_thousands_separators_from_list_separators() {
        assert_eq!(parse_limit_list("300k, 600k").unwrap().0, [300_000, 600_000]);
        assert_eq!(parse_limit_list("300,000,600,000").unwrap().0, [300_000, 600_000]);
        assert_eq!(parse_limit_list("1,000,000").unwrap().0, [1_000_000]);
    }

    #[test]
    fn ignores_a_percent_sign() {
        assert_eq!(parse_non_negative_number("12.5%"), Ok(12.5));
    }

    #[test]
    fn rejects_negative_and_non_finite_numbers() {
        for argument in ["-1", "inf", "NaN"] {
            assert!(parse_non_negative_number(argument).is_err(), "{argument}");
        }
    }
}
