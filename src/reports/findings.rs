//! Derives recommendations from a report. Lost context has the highest priority, followed by cost.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    Report,
    cache::{RebuildCause, RebuildTotals},
    history::History,
    stats::{MIN_SAMPLE_SIZE, find_max_by, ratio},
};
use crate::{
    domain::facts::FactKind,
    util::{
        text::{self, format_count, format_dollars, format_percent},
        time,
        tokens::{Tokens, format_abbreviated},
    },
};

const MAX_FINDING_COUNT: usize = 5;
/// A context increase of at least this size is attributed to the preceding tool call.
const MIN_LARGE_RESULT_TOKENS: Tokens = 10_000;
/// A longer setting does not fit in a sentence.
const MAX_INLINE_SETTING_LINES: usize = 4;

// A finding is reported if a share is below its `MIN_` threshold, or reaches its `MAX_` threshold.
const MIN_KEPT_FACT_SHARE: f64 = 0.9;
const MIN_TIMELY_ALERT_SHARE: f64 = 0.95;
const MAX_INITIAL_CONTEXT_SHARE: f64 = 0.25;
const MAX_REBUILD_COST_SHARE: f64 = 0.03;
const MAX_LARGE_RESULT_SHARE: f64 = 0.15;

#[derive(Serialize)]
pub struct Finding {
    pub id: &'static str,
    #[serde(rename = "finding")]
    pub description: String,
    pub advice: String,
}

/// Returns up to `MAX_FINDING_COUNT` findings, highest priority first.
pub fn collect_findings(report: &Report, history: &History) -> Vec<Finding> {
    let recommendation = report.simulation.recommendation.as_ref();
    let limit_saving_dollars = recommendation.and_then(|recommendation| recommendation.outcome.saved_dollars);
    let rebuild_cost_dollars = find_costliest_rebuild_cause(report).and_then(|totals| totals.extra_dollars);
    let mut cost_findings = [check_compaction_limit(report), check_cache_rebuilds(report)];
    if rebuild_cost_dollars > limit_saving_dollars {
        cost_findings.reverse();
    }

    let mut findings = vec![check_batch_compactions(report), check_summary_losses(report)];
    findings.extend(cost_findings);
    findings.extend([
        check_initial_context(report),
        check_compaction_cost(report),
        check_large_tool_results(history),
        check_alert_timing(report),
    ]);
    findings.into_iter().flatten().take(MAX_FINDING_COUNT).collect()
}

/// Returns the command line that runs `subcommand` for the report's client, in backticks.
fn format_report_command(report: &Report, subcommand: &str) -> String {
    format!("`{}`", report.scope.client_selection.client.format_command(subcommand))
}

fn check_batch_compactions(report: &Report) -> Option<Finding> {
    let stats = &report.modes.batch;
    if stats.compacted_session_count == 0 {
        return None;
    }
    let description = format!(
        "{} of {} compacted and went on from a summary.",
        stats.compacted_session_count,
        format_count(stats.session_count, "batch run")
    );
    let advice = "Give each item a session of its own, and pipe the run into `context-watch check` so that a compaction fails it.";
    Some(Finding { id: "batch", description, advice: advice.into() })
}

fn check_alert_timing(report: &Report) -> Option<Finding> {
    let backtest = &report.alert_backtest;
    let threshold_percent = backtest.half_coverage_threshold_percent?;
    if backtest.timely_alert_share? >= MIN_TIMELY_ALERT_SHARE {
        return None;
    }
    let missed_count = backtest.auto_compaction_count - backtest.timely_alert_count;
    let description = format!(
        "For {missed_count} of your {}, the alert would have left too little time for a handoff.",
        format_count(backtest.auto_compaction_count, "automatic compaction")
    );
    let advice = if threshold_percent >= 50 {
        format!(
            "To catch half of them or more, set at = \"{threshold_percent}%\" under [alerts.write-handoff] in the \
             config."
        )
    } else {
        format!(
            "They came at a far smaller size than expected, or in one step. If {} shows a lower size, put it under \
             [lines] in the config.",
            format_report_command(report, "report fired")
        )
    };
    // "late" is the ID for late handoff alerts.
    Some(Finding { id: "late", description, advice })
}

fn check_summary_losses(report: &Report) -> Option<Finding> {
    let losses = &report.losses;
    let kept_share = losses.get_reliable_kept_share().filter(|&share| share < MIN_KEPT_FACT_SHARE)?;
    let measurement_clause = losses
        .stats_by_kind
        .iter()
        .find(|stats| stats.kind == FactKind::Measurement && stats.fact_count >= MIN_SAMPLE_SIZE)
        .and_then(|stats| stats.kept_share)
        .map(|share| format!(", and {} of the measured values", format_percent(share)))
        .unwrap_or_default();
    let description = format!(
        "Your summaries kept about {} of the facts{measurement_clause}. This covers {} of your {}.",
        format_percent(kept_share),
        losses.compaction_count,
        format_count(report.compactions.count, "compaction")
    );
    let advice = format!(
        "The hooks that `context-watch setup` installs restore a handoff and a condensed transcript. \
         `context-watch show SESSION --lost` lists what a summary dropped, and {} counts it by kind.",
        format_report_command(report, "report losses")
    );
    Some(Finding { id: "losses", description, advice })
}

fn check_initial_context(report: &Report) -> Option<Finding> {
    let largest_context = find_max_by(&report.initial_contexts, |context| context.share_of_limit)?;
    let share_of_limit = largest_context.share_of_limit.filter(|&share| share >= MAX_INITIAL_CONTEXT_SHARE)?;
    let description = format!(
        "In the project {}, a new session holds {} tokens before any work is done. \
         That is {} of the size at which it compacts.",
        text::sanitize_line(largest_context.project_name.as_deref().unwrap_or("with no directory")),
        format_abbreviated(largest_context.median_initial_tokens?),
        format_percent(share_of_limit)
    );
    let advice = "Trim its instruction files, memory files and MCP tools. No compaction removes them.";
    // "floor" is the ID for a large initial context.
    Some(Finding { id: "floor", description, advice: advice.into() })
}

fn check_compaction_limit(report: &Report) -> Option<Finding> {
    let simulation = &report.simulation;
    let recommendation = simulation.recommendation.as_ref()?;
    let recommended = &recommendation.outcome;
    let baseline = simulation.baseline.as_ref()?;
    let saving_clause = match recommended.saved_dollars {
        Some(amount) if amount > 0.0 => format!(" and saved {} at list prices", format_dollars(amount)),
        _ => String::new(),
    };
    let description = format!(
        "Had your {} with a {} window compacted at {} and not at {}, they would have read {} fewer \
         tokens{saving_clause}. That takes {:.1} compactions a day in place of {:.1}. {}",
        format_count(simulation.session_count, "long session"),
        format_abbreviated(simulation.window_tokens?),
        format_abbreviated(recommended.limit_tokens),
        format_abbreviated(baseline.limit_tokens),
        format_percent(-recommended.tokens_read_change?),
        recommended.compactions_per_day,
        baseline.compactions_per_day,
        simulation.describe_summary_losses()
    );

    let setting = recommendation.setting.as_ref()?;
    let simulate_command = format_report_command(report, "simulate");
    let action = if setting.text.lines().count() <= MAX_INLINE_SETTING_LINES {
        let inline_setting = setting.text.split_whitespace().collect::<Vec<_>>().join(" ");
        format!("set `{inline_setting}`. {} {simulate_command} has other sizes.", setting.note)
    } else {
        format!("{simulate_command} gives the setting for those models alone.")
    };
    // "line" is the ID for a lower compaction limit.
    Some(Finding { id: "line", description, advice: format!("If that is worth it to you, {action}") })
}

fn find_costliest_rebuild_cause(report: &Report) -> Option<&RebuildTotals> {
    let identified_causes =
        report.cache.as_ref()?.totals_by_cause.iter().filter(|totals| totals.cause != RebuildCause::Other);
    find_max_by(identified_causes, |totals| totals.extra_dollars)
}

fn check_cache_rebuilds(report: &Report) -> Option<Finding> {
    let rebuilds = find_costliest_rebuild_cause(report)?;
    let cost_share = ratio(rebuilds.extra_dollars, report.cache.as_ref()?.total_dollars)?;
    if cost_share < MAX_REBUILD_COST_SHARE || rebuilds.count < MIN_SAMPLE_SIZE {
        return None;
    }
    let (cause, advice) = match rebuilds.cause {
        RebuildCause::CacheExpired => {
            ("after a pause", "Before a long break, type /handoff and then /compact or /clear.")
        }
        RebuildCause::ModelChanged => {
            ("after a change of model", "Choose the model at the start, or change it after /handoff and /compact.")
        }
        RebuildCause::EffortOrSpeedChanged => {
            ("after a change of effort or speed", "Choose them at the start of a session.")
        }
        RebuildCause::ClientVersionChanged => {
            ("after a client update", "Type /handoff and /compact before you restart a large session.")
        }
        RebuildCause::PrefixChanged => {
            ("after its tools changed", "Connect MCP servers at the start, and look for one that keeps reconnecting.")
        }
        RebuildCause::MessagesChanged => (
            "after earlier messages changed",
            "A rewind or the client's own clearing does this. Smaller sessions make it cheaper.",
        ),
        RebuildCause::NewPrompt => ("at a new prompt", "This was common in older versions of the client. Update it."),
        RebuildCause::Other => return None,
    };
    let description = format!(
        "The whole conversation was written to the prompt cache again {} {cause}. \
         That cost {} at list prices, {} of the total.",
        format_count(rebuilds.count, "time"),
        format_dollars(rebuilds.extra_dollars?),
        format_percent(cost_share)
    );
    Some(Finding { id: "cache", description, advice: advice.into() })
}

fn check_compaction_cost(report: &Report) -> Option<Finding> {
    let stats = &report.compactions;
    if stats.count < MIN_SAMPLE_SIZE {
        return None;
    }
    let mut details = String::new();
    if let Some(wait_seconds) = stats.get_significant_duration_seconds() {
        let qualifier = if stats.known_duration_count < stats.count { "at least " } else { "" };
        details += &format!(" They kept you waiting for {qualifier}{}.", time::format_seconds(wait_seconds));
    }
    if let Some(share) = stats.break_even_share {
        details += &format!(
            " After {} of them the work went on long enough for the cheaper responses to make up for the cost.",
            format_percent(share)
        );
    }
    if details.is_empty() {
        return None;
    }
    let description = format!("Your sessions were compacted {}.{details}", format_count(stats.count, "time"));
    let advice = if report.scope.client_selection.client.has_plugin() {
        "At a natural break, type /handoff and then /compact. For a new subject, /handoff and /clear cost less."
    } else {
        "Compact at a natural break, once `context-watch handoff --prompt` has had the handoff written."
    };
    Some(Finding { id: "cost", description, advice: advice.into() })
}

/// The large results of one tool. Ordered by `tokens` first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct LargeResultTotals {
    tokens: Tokens,
    count: usize,
}

fn check_large_tool_results(history: &History) -> Option<Finding> {
    let mut total_growth_tokens = 0;
    let mut totals_by_tool = BTreeMap::<&str, LargeResultTotals>::new();
    for (previous, turn) in history.iter_turn_pairs() {
        let added_tokens = (turn.get_context_tokens() - previous.get_context_tokens()).max(0);
        total_growth_tokens += added_tokens;
        if added_tokens >= MIN_LARGE_RESULT_TOKENS
            && let Some(tool) = previous.tool_name.as_deref()
        {
            let totals = totals_by_tool.entry(tool).or_default();
            totals.tokens += added_tokens;
            totals.count += 1;
        }
    }
    let (tool, totals) = totals_by_tool.into_iter().max_by_key(|&(_, totals)| totals)?;
    let growth_share = ratio(Some(totals.tokens), Some(total_growth_tokens))?;
    if growth_share < MAX_LARGE_RESULT_SHARE || totals.count < MIN_SAMPLE_SIZE {
        return None;
    }
    let description = format!(
        "{} from the tool {} made up {} of all that your sessions grew by.",
        format_count(totals.count, "large result"),
        text::sanitize_line(tool),
        format_percent(growth_share)
    );
    let advice =
        format!("Have {} search before it reads, and filter logs.", history.client_selection.client.agent_name);
    // "jumps" is the ID for large context increases.
    Some(Finding { id: "jumps", description, advice })
}
