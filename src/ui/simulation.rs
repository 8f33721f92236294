//! Builds the output of `simulate`: the table of candidate limits, and the recommendation.

use super::{
    section::{Section, describe_excluded_clients},
    table::format_cell,
};
use crate::{
    reports::{
        simulate::{
            LimitOutcome, MIN_COST_SAVING_SHARE, MIN_SESSION_RESPONSES, Recommendation, SensitivityResult, Simulation,
            SimulationOptions,
        },
        stats::{MIN_SAMPLE_SIZE, find_max_by},
    },
    util::{
        text::{format_count, format_dollars, format_percent, sanitize_line},
        tokens::{format_abbreviated, format_integer},
    },
};

pub fn build_section(simulation: &Simulation, options: &SimulationOptions) -> Section {
    let title = if options.fresh_session { "Moving to a fresh session" } else { "At what size to compact" };
    let mut section = Section::new(title).with_paragraph(describe_inputs(simulation));
    let Some(baseline) = &simulation.baseline else {
        return append_missing_data_notice(section, simulation, options);
    };

    let rate_header = if options.fresh_session { "Moves a day" } else { "Compactions a day" };
    let headers = ["Limit", "Tokens read", "Change", "Saved", rate_header, "More wait a day"];
    section = section.with_table(1, headers, build_outcome_rows(simulation, baseline));
    section = section.with_paragraph(describe_recommendation(simulation, baseline, options));
    let restart_noun = get_restart_noun(options);
    if simulation.max_compactions_per_day.is_some_and(|max_per_day| max_per_day < options.max_compactions_per_day) {
        section = section.with_paragraph(format!(
            "The recommendation is never more than three times the current {restart_noun}, or one a day if that is more."
        ));
    }
    if let Some(recommendation) = &simulation.recommendation {
        section = append_recommendation_details(section, simulation, recommendation, options);
    }
    for result in &simulation.sensitivity {
        section = section.with_paragraph(describe_sensitivity(result, restart_noun));
    }
    section.with_paragraph(
        "These are estimates. No setting was changed. \
         Money is at list prices, for the models that have one.",
    )
}

fn get_restart_noun(options: &SimulationOptions) -> &'static str {
    if options.fresh_session { "moves" } else { "compactions" }
}

fn append_missing_data_notice(section: Section, simulation: &Simulation, options: &SimulationOptions) -> Section {
    if options.fresh_session {
        return section.with_paragraph(format!(
            "Too little data: fewer than {MIN_SAMPLE_SIZE} of them show how a new session starts."
        ));
    }
    let section = section.with_small_sample_notice(simulation.post_compaction_sample_size, "finished compaction");
    if simulation.session_count < MIN_SAMPLE_SIZE {
        return section;
    }
    section.with_paragraph(
        "`simulate --fresh-session` needs no compactions: it shows what moving to a new session would save.",
    )
}

fn build_outcome_rows(simulation: &Simulation, baseline: &LimitOutcome) -> Vec<[String; 6]> {
    let recommended_limit =
        simulation.recommendation.as_ref().map(|recommendation| recommendation.outcome.limit_tokens);
    let mut rows = Vec::new();
    for outcome in &simulation.candidates {
        let suffix = if Some(outcome.limit_tokens) == recommended_limit {
            " (recommended)"
        } else if outcome.is_feasible {
            ""
        } else {
            " (not possible)"
        };
        rows.push(build_outcome_row(outcome, suffix));
    }
    rows.push(build_outcome_row(baseline, " (current)"));
    rows
}

fn build_outcome_row(outcome: &LimitOutcome, limit_suffix: &str) -> [String; 6] {
    [
        format!("{}{limit_suffix}", format_abbreviated(outcome.limit_tokens)),
        format_abbreviated(outcome.tokens_read),
        format_relative_change(outcome),
        format_cell(outcome.saved_dollars, format_signed_dollars),
        format!("{:.1}", outcome.compactions_per_day),
        format_cell(outcome.added_wait_seconds_per_day, |seconds| format!("{:.1} min", seconds / 60.0)),
    ]
}

fn format_signed_dollars(amount: f64) -> String {
    let sign = if amount < 0.0 { "-" } else { "" };
    format!("{sign}{}", format_dollars(amount.abs()))
}

fn format_relative_change(outcome: &LimitOutcome) -> String {
    format_cell(outcome.tokens_read_change, |change| format!("{:+.1}%", change * 100.0))
}

fn describe_recommendation(simulation: &Simulation, baseline: &LimitOutcome, options: &SimulationOptions) -> String {
    let cost_criterion = match baseline.saved_dollars {
        Some(_) => format!(" and costs at least {} less", format_percent(MIN_COST_SAVING_SHARE)),
        None => String::new(),
    };
    let criteria = format!(
        "reads at least {} fewer tokens{cost_criterion}, with at most {:.1} {} a day",
        format_percent(options.min_saving_share),
        simulation.max_compactions_per_day.unwrap_or(options.max_compactions_per_day),
        get_restart_noun(options)
    );
    match &simulation.recommendation {
        None => format!("No limit {criteria}. Keep the current one."),
        Some(recommendation) => format!(
            "{} is the lowest limit that {criteria}. {}",
            format_abbreviated(recommendation.outcome.limit_tokens),
            simulation.describe_summary_losses()
        ),
    }
}

fn append_recommendation_details(
    mut section: Section,
    simulation: &Simulation,
    recommendation: &Recommendation,
    options: &SimulationOptions,
) -> Section {
    if let Some(alternative) = find_cheaper_alternative(simulation, &recommendation.outcome) {
        let limit = format_abbreviated(alternative.limit_tokens);
        section =
            section.with_paragraph(format!("{limit} saves more money, with fewer {}.", get_restart_noun(options)));
    }
    if let Some(setting) = &recommendation.setting {
        section = section
            .with_paragraph(format!("To compact at that size, use the setting below. {}", setting.note))
            .with_code(&setting.text);
    }
    if !recommendation.excluded_models.is_empty() && !options.fresh_session {
        let model_names = sanitize_line(&recommendation.excluded_models.join(", "));
        section = section.with_paragraph(format!(
            "There is no setting for {model_names}, as it would also cut short your sessions with a larger window."
        ));
    }
    section
}

/// Returns the cheapest feasible candidate that has both a lower cost and fewer compactions than `recommended`.
fn find_cheaper_alternative<'a>(simulation: &'a Simulation, recommended: &LimitOutcome) -> Option<&'a LimitOutcome> {
    let alternatives = simulation.candidates.iter().filter(|outcome| {
        outcome.is_feasible
            && outcome.restart_count < recommended.restart_count
            && outcome.saved_dollars.unwrap_or(0.0) > recommended.saved_dollars.unwrap_or(0.0)
    });
    find_max_by(alternatives, |outcome| outcome.saved_dollars)
}

fn describe_sensitivity(result: &SensitivityResult, restart_noun: &str) -> String {
    let outcome_clause = result.outcome.as_ref().map(|outcome| {
        format!(
            "{} would change the tokens read by {}, with {:.1} {restart_noun} a day, and ",
            format_abbreviated(outcome.limit_tokens),
            format_relative_change(outcome),
            outcome.compactions_per_day
        )
    });
    format!(
        "If the agent re-read {} tokens after each compaction, {}the recommendation would be {}.",
        format_integer(result.rereading_tokens),
        outcome_clause.unwrap_or_default(),
        result.recommended_limit_tokens.map_or("no change".to_owned(), format_abbreviated)
    )
}

/// Describes the replayed sessions, and the parameters that were measured from them.
fn describe_inputs(simulation: &Simulation) -> String {
    let window_clause = simulation
        .window_tokens
        .map(|window| format!(" with a {} window", format_abbreviated(window)))
        .unwrap_or_default();
    let mut text = format!(
        "{} of {MIN_SESSION_RESPONSES} or more responses{window_clause}, over {}.",
        format_count(simulation.session_count, "session"),
        format_count(simulation.active_day_count, "active day")
    );
    if simulation.other_window_session_count > 0 {
        text += &format!(
            " Left out: {} with another window, which `simulate --window` chooses.",
            simulation.other_window_session_count
        );
    }
    text += &describe_excluded_clients(&simulation.client_selection);
    if let Some(startup) = simulation.startup_cost {
        text += &format!(
            " A new session starts at {} tokens, and its first responses read {} in all at startup.",
            format_integer(startup.initial_context_tokens),
            format_abbreviated(startup.tokens_read)
        );
    } else if let Some(post_compaction_tokens) = simulation.post_compaction_tokens {
        text += &format!(
            " After a compaction they go on from {} tokens ({})",
            format_integer(post_compaction_tokens),
            format_count(simulation.post_compaction_sample_size, "case")
        );
        let sample = format_count(simulation.rereading_sample_size, "case");
        text += &match simulation.rereading_tokens {
            Some(0) => ", and the agent re-reads nothing to resume its work.".to_owned(),
            Some(tokens) => {
                format!(", and the agent re-reads {} tokens to resume its work ({sample}).", format_integer(tokens))
            }
            None => format!(". What the agent then reads again is taken as 0, with {sample} to tell from."),
        };
    }
    text
}
