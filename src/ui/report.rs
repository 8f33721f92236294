//! Builds the sections of `report`.

use clap::ValueEnum;

use super::{
    section::{Block, Section, describe_excluded_clients},
    table::{format_cell, format_integer_cell, format_text_cell},
};
use crate::{
    clients::Client,
    domain::facts::FactKind,
    reports::{
        Report, ReportScope,
        alert_backtest::{AlertBacktest, MIN_LEAD_RESPONSES},
        cache::{CacheStats, RebuildCause},
        compaction_triggers::TriggerStats,
        findings::Finding,
        initial_context::InitialContextStats,
        losses::SummaryLossStats,
        modes::{LengthBucket, ModeComparison, ModeStats},
        side_requests::SideRequestTotals,
        speed::SpeedStats,
        stats::MIN_SAMPLE_SIZE,
    },
    util::{
        text::{format_count, format_dollars, format_percent},
        time::format_seconds,
        tokens::{format_abbreviated, format_integer},
    },
};

const MAX_PROJECT_ROWS: usize = 10;

// The doc comments of the variants are the `--help` text.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum SectionKind {
    /// What matters, and what to do
    Findings,
    /// How many of the facts the summaries kept
    Losses,
    /// Compaction cost and break-even
    Compactions,
    /// What the side requests for handoffs cost
    Handoffs,
    /// Batch against interactive
    Modes,
    /// Cache rebuilds by cause
    Cache,
    /// Speed by session size
    Speed,
    /// What each project's sessions start with
    #[value(name = "floor")]
    InitialContext,
    /// Where auto compaction fired
    #[value(name = "fired")]
    CompactionTriggers,
    /// How often the alert would have come in time
    #[value(name = "record")]
    AlertBacktest,
}

impl SectionKind {
    /// Returns the section's name on the command line and in the JSON output.
    pub fn get_cli_name(&self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}

pub fn describe_scope(scope: &ReportScope) -> String {
    if scope.session_count == 0 {
        return "There are 0 sessions to report on: the database is empty, or the filters leave none.".to_owned();
    }
    let date_range = match (scope.first_response_time, scope.last_response_time) {
        (Some(first), Some(last)) => format!(", from {} to {}", first.format_local("%F"), last.format_local("%F")),
        _ => String::new(),
    };
    format!(
        "{} and {}{date_range}.{}",
        format_count(scope.session_count, "session"),
        format_count(scope.response_count, "response"),
        describe_excluded_clients(&scope.client_selection)
    )
}

/// Builds the sections in `requested_kinds`. If none is requested, builds every section that has data.
pub fn build_sections(report: &Report, requested_kinds: &[SectionKind]) -> Vec<(SectionKind, Section)> {
    let build_entry = |&kind: &SectionKind| (kind, build_section(report, kind));
    if requested_kinds.is_empty() {
        SectionKind::value_variants().iter().map(build_entry).filter(|(_, section)| !section.has_no_data).collect()
    } else {
        requested_kinds.iter().map(build_entry).collect()
    }
}

fn build_section(report: &Report, kind: SectionKind) -> Section {
    let Client { product_name: product, batch_command, .. } = report.scope.client_selection.client;
    let build_unsupported_section = |title, missing_data| {
        Section::new(title).with_paragraph(format!("Left out: {product} does not record {missing_data}."))
    };
    match kind {
        SectionKind::Findings => build_findings_section(&report.findings),
        SectionKind::Losses => build_losses_section(&report.losses),
        SectionKind::Compactions => build_compactions_section(report),
        SectionKind::Handoffs => build_side_requests_section(&report.side_requests),
        SectionKind::Modes => build_modes_section(&report.modes, batch_command),
        SectionKind::Cache => match &report.cache {
            Some(stats) => build_cache_section(stats),
            None => build_unsupported_section("Cache rebuilds", "what is written to the cache"),
        },
        SectionKind::Speed if report.cache.is_none() => {
            build_unsupported_section("Speed by session size", "when a response began")
        }
        SectionKind::Speed => build_speed_section(&report.speed),
        SectionKind::InitialContext => build_initial_context_section(&report.initial_contexts),
        SectionKind::CompactionTriggers => build_triggers_section(&report.compaction_triggers),
        SectionKind::AlertBacktest => build_backtest_section(&report.alert_backtest),
    }
}

fn format_usize(value: usize) -> String {
    format_integer(value as i64)
}

/// Formats `value` with at most one decimal place.
fn format_decimal_cell(value: Option<f64>) -> String {
    format_cell(value, |value| ((value * 10.0).round() / 10.0).to_string())
}

fn build_findings_section(findings: &[Finding]) -> Section {
    let mut section = Section::new("Findings");
    if findings.is_empty() {
        return section.with_paragraph("Nothing here calls for a change.");
    }
    for finding in findings {
        section.blocks.push(Block::Finding { text: finding.description.clone(), advice: finding.advice.clone() });
    }
    section
}

fn build_losses_section(losses: &SummaryLossStats) -> Section {
    let section = Section::new("What summaries keep");
    if losses.fact_count == 0 {
        return section
            .with_empty_notice("No transcript that still exists holds both facts and a summary that can be read.");
    }
    let mut rows = Vec::new();
    for stats in losses.stats_by_kind.iter().filter(|stats| stats.fact_count > 0) {
        let label = match stats.kind {
            FactKind::Measurement => "Measured values",
            FactKind::Identifier => "Identifiers",
            FactKind::ErrorLine => "Error lines",
            FactKind::Rule => "Your rules",
        };
        rows.push([label.into(), format_usize(stats.fact_count), format_cell(stats.kept_share, format_percent)]);
    }
    rows.push(["All".into(), format_usize(losses.fact_count), format_cell(losses.kept_share, format_percent)]);
    section.with_table(1, ["Kind of fact", "Facts", "Kept by the summary"], rows).with_paragraph(format!(
        "From {} whose transcripts still exist. This is by rule-based matching, with no model: fixed rules find the facts, \
         and a summary that says it in other words counts as a loss.",
        format_count(losses.compaction_count, "compaction")
    ))
}

fn build_compactions_section(report: &Report) -> Section {
    let stats = &report.compactions;
    let section = Section::new("What a compaction costs");
    if stats.count < MIN_SAMPLE_SIZE {
        return section.with_small_sample_notice(stats.count, "compaction");
    }
    let format_size = |tokens: i64| format!("{} tokens", format_integer(tokens));
    let format_turns = |turns: f64| format_count(turns.round() as i64, "response");
    let break_even_turns = stats.curve_break_even_turn.map(|turn| turn as f64).or(stats.break_even_turns);
    let avoidable_wait_seconds =
        stats.avoidable_wait_seconds.filter(|_| report.scope.client_selection.client.has_plugin());
    let optional_rows = [
        ("Automatic", stats.auto_compaction_share.map(format_percent)),
        ("Size before it", stats.median_tokens_before.map(format_size)),
        ("Size of the summary", stats.median_summary_tokens.map(format_size)),
        ("Median wait", stats.median_duration_seconds.map(format_seconds)),
        ("Longest wait", stats.max_duration_seconds.map(format_seconds)),
        ("Total wait", stats.total_duration_seconds.map(format_seconds)),
        ("Wait that instant_compaction would have saved", avoidable_wait_seconds.map(format_seconds)),
        ("Written to the cache just after it", stats.median_cache_write_after.map(format_size)),
        ("Written to the cache by a usual response", stats.median_cache_write_baseline.map(format_size)),
        ("Read from the cache just before it", stats.median_cache_read_before.map(format_size)),
        ("Read from the cache by the third response after", stats.median_cache_read_third_turn.map(format_size)),
        ("Cost of filling the cache again, at list prices", stats.median_cache_refill_dollars.map(format_dollars)),
        ("Break-even after", break_even_turns.map(format_turns)),
        ("Compactions with at least that much work after them", stats.break_even_share.map(format_percent)),
        ("Work until the next compaction", stats.median_turns_between_compactions.map(format_turns)),
        ("Work after a session's last compaction", stats.median_turns_after_last_compaction.map(format_turns)),
        ("Most compactions in one session", stats.max_count_per_session.map(format_usize)),
    ];
    let rows = optional_rows.into_iter().filter_map(|(label, value)| Some([label.to_owned(), value?]));
    let mut introduction = format!(
        "Typical figures (medians) from {} in {}.",
        format_count(stats.count, "compaction"),
        format_count(stats.compacted_session_count, "session")
    );
    if (1..stats.count).contains(&stats.known_duration_count) {
        introduction += &format!(" The client recorded the wait for only {} of them.", stats.known_duration_count);
    }
    let mut section = section.with_paragraph(introduction).with_table(1, ["Figure", "Value"], rows);
    if stats.break_even_turns.is_some() {
        section = section.with_paragraph(
            "The request that writes the summary is not recorded, so the real cost is higher. \
             On a subscription, you are not billed these dollars.",
        );
    }
    section
}

fn build_side_requests_section(totals: &SideRequestTotals) -> Section {
    let section = Section::new("What handoffs cost");
    if totals.count == 0 {
        section.with_empty_notice("No side request has been made.")
    } else {
        section.with_paragraph(describe_side_requests(totals))
    }
}

pub(super) fn describe_side_requests(totals: &SideRequestTotals) -> String {
    let cost = totals
        .cost_dollars
        .map(|amount| format!(", for {} at list prices", format_dollars(amount)))
        .unwrap_or_default();
    format!(
        "{} wrote {}{cost}. Tokens: {} read from the cache, {} not from it, and {} of output.",
        format_count(totals.count, "side request"),
        format_count(totals.written_handoff_count, "handoff"),
        format_integer(totals.cache_read_tokens),
        format_integer(totals.input_tokens + totals.cache_write_tokens),
        format_integer(totals.output_tokens)
    )
}

fn build_modes_section(modes: &ModeComparison, batch_command: &str) -> Section {
    let section = Section::new("Batch runs against interactive sessions");
    if modes.batch.session_count == 0 {
        return section.with_empty_notice(format!("There are no batch runs, such as those of `{batch_command}`."));
    }
    let build_row = |label: &str, format_value: fn(&ModeStats) -> String| {
        [label.to_owned(), format_value(&modes.batch), format_value(&modes.interactive)]
    };
    let rows = [
        build_row("Sessions", |stats| format_usize(stats.session_count)),
        build_row("Sessions that compacted", |stats| format_usize(stats.compacted_session_count)),
        build_row("Share that compacted", |stats| format_cell(stats.compacted_share, format_percent)),
        build_row("Responses in a session", |stats| format_decimal_cell(stats.median_turns)),
        build_row("Responses before the first compaction", |stats| {
            format_decimal_cell(stats.median_first_compaction_turn)
        }),
        build_row("Tokens at the first compaction", |stats| {
            format_integer_cell(stats.median_tokens_at_first_compaction)
        }),
        build_row("Tokens that compactions dropped", |stats| format_integer_cell(stats.median_dropped_tokens)),
    ];
    let section = section
        .with_paragraph(format!("Typical figures (medians). A dash means fewer than {MIN_SAMPLE_SIZE} cases."))
        .with_table(1, ["Figure", "Batch", "Interactive"], rows);
    if modes.batch.session_count < MIN_SAMPLE_SIZE || modes.batch.compacted_session_count == 0 {
        return section;
    }
    let length_rows = modes.batch_by_length.iter().filter(|bucket| bucket.session_count > 0).map(build_length_row);
    section.with_table(1, ["Responses in a batch run", "Runs", "Compacted", "Share"], length_rows)
}

fn build_length_row(bucket: &LengthBucket) -> [String; 4] {
    let turn_range = match bucket.max_turns {
        Some(to_turns) => format!("{} to {to_turns}", bucket.min_turns.max(1)),
        None => format!("{} or more", bucket.min_turns),
    };
    [
        turn_range,
        format_usize(bucket.session_count),
        format_usize(bucket.compacted_session_count),
        format_cell(bucket.compacted_share, format_percent),
    ]
}

fn build_cache_section(stats: &CacheStats) -> Section {
    let section = Section::new("Cache rebuilds");
    if stats.response_count < MIN_SAMPLE_SIZE {
        return section.with_small_sample_notice(stats.response_count, "response");
    }
    if stats.rebuild_count == 0 {
        return section.with_empty_notice("No conversation had to be written to the prompt cache again.");
    }
    let mut introduction = format!(
        "A rebuild writes the whole conversation to the prompt cache again, which costs far more than reading it. \
         That happened in {} of {}.",
        format_usize(stats.rebuild_count),
        format_count(stats.response_count, "response")
    );
    if let Some(total_dollars) = stats.total_dollars {
        introduction +=
            &format!(" For comparison, all responses came to {} at list prices.", format_dollars(total_dollars));
    }
    let mut section = section.with_paragraph(introduction);
    if !stats.unpriced_models.is_empty() {
        let model_names: Vec<_> = stats.unpriced_models.iter().map(|model| format_text_cell(Some(model))).collect();
        section = section.with_paragraph(format!(
            "The costs leave out {}, for which no price is known. You can give one under [models] in the config.",
            model_names.join(", ")
        ));
    }
    let rows = stats.totals_by_cause.iter().map(|totals| {
        let label = match totals.cause {
            RebuildCause::CacheExpired => "A pause that outlasted the cache",
            RebuildCause::ModelChanged => "A change of model",
            RebuildCause::EffortOrSpeedChanged => "A change of effort or speed",
            RebuildCause::ClientVersionChanged => "A new client version",
            RebuildCause::PrefixChanged => "A change of tools, skills or system prompt",
            RebuildCause::MessagesChanged => "A change to earlier messages",
            RebuildCause::NewPrompt => "Your next prompt, for a reason not recorded",
            RebuildCause::Other => "No visible cause",
        };
        [
            label.into(),
            format_usize(totals.count),
            format_abbreviated(totals.rewritten_tokens),
            format_cell(totals.extra_dollars, format_dollars),
        ]
    });
    section.with_table(1, ["Cause", "Rebuilds", "Tokens", "Extra cost"], rows)
}

fn build_speed_section(buckets: &[SpeedStats]) -> Section {
    let section = Section::new("Speed by session size");
    let max_response_count = buckets.iter().map(|stats| stats.response_count).max().unwrap_or(0);
    if max_response_count < MIN_SAMPLE_SIZE {
        return section.with_small_sample_notice(max_response_count, "comparable response");
    }
    let rows = buckets.iter().filter(|stats| stats.response_count >= MIN_SAMPLE_SIZE).map(|stats| {
        let size_range = match stats.bucket_end_tokens {
            Some(to_tokens) => {
                format!("{} to {}", format_abbreviated(stats.bucket_start_tokens), format_abbreviated(to_tokens))
            }
            None => format!("over {}", format_abbreviated(stats.bucket_start_tokens)),
        };
        [
            format_text_cell(Some(&stats.model)),
            size_range,
            format_usize(stats.response_count),
            format_decimal_cell(stats.median_tokens_per_second.map(f64::round)),
            format_cell(stats.median_latency_seconds, |seconds| format!("{seconds:.1} s")),
        ]
    });
    let headers = ["Model", "Session size", "Responses", "Output tokens a second", "Time to first block"];
    section.with_table(2, headers, rows)
}

fn build_initial_context_section(contexts: &[InitialContextStats]) -> Section {
    let section = Section::new("What a new session starts with");
    let max_session_count = contexts.iter().map(|context| context.session_count).max().unwrap_or(0);
    if max_session_count < MIN_SAMPLE_SIZE {
        return section.with_small_sample_notice(max_session_count, "same-project session");
    }
    let measured_contexts = contexts.iter().filter(|context| context.median_initial_tokens.is_some());
    let rows = measured_contexts.take(MAX_PROJECT_ROWS).map(|context| {
        [
            format_text_cell(context.project_name.as_deref()),
            format_usize(context.session_count),
            format_integer_cell(context.median_initial_tokens),
            format_cell(context.share_of_limit, format_percent),
        ]
    });
    section
        .with_paragraph(format!(
            "Instructions, memory and tools are sent with every request, and no compaction removes them. \
             These are the projects with {MIN_SAMPLE_SIZE} sessions or more that start largest."
        ))
        .with_table(1, ["Project", "Sessions", "Tokens at the start", "Share of the limit"], rows)
}

fn build_triggers_section(stats: &TriggerStats) -> Section {
    let section = Section::new("At what size sessions were compacted");
    if stats.groups.is_empty() {
        return section.with_empty_notice("No session has been compacted by itself in mid-work.");
    }
    let rows = stats.groups.iter().map(|group| {
        [
            format_text_cell(Some(&group.model)),
            format_text_cell(Some(&group.client_version)),
            format_usize(group.compaction_count),
            format_integer_cell(group.lowest_tokens),
            format_integer_cell(group.median_tokens),
            format_integer_cell(group.highest_tokens),
        ]
    });
    let section =
        section.with_table(2, ["Model", "Client version", "Compactions", "Lowest", "Median", "Highest"], rows);
    if stats.idle_compaction_count == 0 {
        return section;
    }
    section.with_paragraph(format!(
        "Left out: {} after a long pause.",
        format_count(stats.idle_compaction_count, "compaction")
    ))
}

fn build_backtest_section(backtest: &AlertBacktest) -> Section {
    let section = Section::new("Would the alert have come in time");
    let Some(warned_share) = backtest.timely_alert_share else {
        return section.with_small_sample_notice(backtest.auto_compaction_count, "automatic compaction");
    };
    let mut paragraph = format!(
        "Before {} of your {} ({}), it would have left at least {MIN_LEAD_RESPONSES} responses in which to write the \
         handoff.",
        backtest.timely_alert_count,
        format_count(backtest.auto_compaction_count, "automatic compaction"),
        format_percent(warned_share)
    );
    if let Some(lead_responses) = backtest.median_lead_responses {
        paragraph += &format!(" It typically comes {} ahead.", format_count(lead_responses.round() as i64, "response"));
    }
    if let Some(threshold_tokens) = backtest.full_coverage_threshold_tokens
        && let Some(threshold_percent) = backtest.full_coverage_threshold_percent
    {
        paragraph += &format!(
            " An alert at {} tokens, {threshold_percent}% of the way to the compaction, would have been in time for \
             {} more.",
            format_integer(threshold_tokens),
            backtest.auto_compaction_count - backtest.timely_alert_count - backtest.short_cycle_count
        );
    }
    if backtest.short_cycle_count > 0 {
        paragraph += &format!(
            " {} came so soon after the session's start, or after the one before, that no alert could have been in \
             time.",
            format_count(backtest.short_cycle_count, "compaction")
        );
    }
    section.with_paragraph(paragraph)
}
