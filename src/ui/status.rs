//! The output of `status`, and the formatters of session fields that other views share.

use comfy_table::{Cell, Color};
use serde::Serialize;

use super::{
    lists::CompactionRow,
    table::{
        Column::{self, Label, Number, Text},
        EMPTY_CELL, Table, format_cell, format_integer_cell, format_text_cell, get_terminal_width,
        has_multiple_clients, is_wide_output,
    },
};
use crate::{
    clients::{self, Client},
    domain::{
        handoff::{HandoffState, RestoredContentKind},
        limit::LimitSource,
        process::Activity,
        project::ProjectNames,
        session::shorten_session_id,
    },
    status::SessionStatus,
    util::{
        text::{self, sanitize_line},
        time::{self, Time},
        tokens::{self, Tokens},
    },
};

const USAGE_BAR_COLUMNS: usize = 8;
const MIN_TERMINAL_COLUMNS_FOR_BAR: u16 = 90;
/// From this share of the limit on, the context size is shown in yellow.
const MIN_WARNING_USAGE_RATIO: f64 = 0.75;

/// One session in the JSON output.
#[derive(Serialize)]
pub struct SessionRow<'a> {
    id: &'a str,
    client: &'a str,
    title: Option<&'a str>,
    #[serde(rename = "project")]
    working_directory: Option<&'a str>,
    #[serde(rename = "repository")]
    project_root: Option<&'a str>,
    branch: Option<&'a str>,
    #[serde(rename = "continues")]
    predecessor_id: Option<&'a str>,
    model: Option<&'a str>,
    mode: &'static str,
    context_tokens: Option<Tokens>,
    context_is_estimate: bool,
    #[serde(rename = "line_tokens")]
    limit_tokens: Tokens,
    #[serde(rename = "line_source")]
    limit_source: LimitSource,
    #[serde(rename = "line_file")]
    limit_file: Option<String>,
    window_tokens: Tokens,
    auto_compaction: bool,
    threshold_tokens: Option<Tokens>,
    #[serde(rename = "growth_tokens")]
    mean_growth_tokens: Option<Tokens>,
    #[serde(rename = "responses_left")]
    remaining_responses: Option<i64>,
    #[serde(rename = "responses")]
    response_count: i64,
    #[serde(rename = "compactions")]
    compaction_count: i64,
    cycle: i64,
    last_compaction: Option<CompactionRow<'a>>,
    last_activity: Time,
    #[serde(rename = "open")]
    is_open: Option<bool>,
    activity: Option<Activity>,
    idle_compaction_at: Option<Time>,
    #[serde(rename = "cache_warm")]
    is_cache_warm: Option<bool>,
    cache_expires_at: Option<Time>,
    handoff: HandoffFields,
    #[serde(rename = "transcript")]
    transcript_path: String,
    #[serde(rename = "unreadable_lines")]
    unreadable_line_count: i64,
}

#[derive(Serialize)]
struct HandoffFields {
    state: Option<HandoffState>,
    path: String,
    #[serde(rename = "asked_at")]
    requested_at: Option<Time>,
    written_at: Option<Time>,
    restored_at: Option<Time>,
}

impl<'a> SessionRow<'a> {
    pub fn new(status: &'a SessionStatus, now: Time) -> Self {
        let session = &status.session;
        let limit = &status.limit;
        Self {
            id: &session.id,
            client: &session.client,
            title: session.title(),
            working_directory: session.metadata.working_directory.as_deref(),
            project_root: session.get_project_root(),
            branch: session.metadata.branch.as_deref(),
            predecessor_id: status.predecessor_id.as_deref(),
            model: session.model(),
            mode: session.get_mode_name(),
            context_tokens: session.get_context_tokens(),
            context_is_estimate: session.is_context_size_estimated(),
            limit_tokens: limit.tokens,
            limit_source: limit.source,
            limit_file: limit.file.as_ref().map(|file| file.display().to_string()),
            window_tokens: limit.context_window,
            auto_compaction: limit.auto_compacts,
            threshold_tokens: status.handoff_threshold,
            mean_growth_tokens: session.compute_mean_growth(),
            remaining_responses: status.estimate_remaining_responses(),
            response_count: session.response_count,
            compaction_count: session.compaction_count,
            cycle: session.cycle(),
            last_compaction: session.last_compaction.as_ref().map(|compaction| CompactionRow::new(session, compaction)),
            last_activity: status.last_activity,
            is_open: status.liveness.is_open(),
            activity: status.get_activity(),
            idle_compaction_at: status.predict_idle_compaction_time(now),
            is_cache_warm: session.get_cache_expiry().map(|expiry| now < expiry),
            cache_expires_at: session.get_cache_expiry(),
            handoff: HandoffFields {
                state: status.handoffs.get_latest_event().map(|(state, _)| state),
                path: status.handoff_path.display().to_string(),
                requested_at: status.handoffs.current.requested_at,
                written_at: status.handoffs.current.written_at,
                restored_at: status.handoffs.previous.restored_at,
            },
            transcript_path: status.transcript_path.display().to_string(),
            unreadable_line_count: status.unreadable_line_count,
        }
    }
}

/// Renders one row for each of `statuses`, and one summary line for `finished_batch_runs` (sorted newest first).
pub fn render_table(statuses: &[SessionStatus], finished_batch_runs: &[SessionStatus], now: Time) -> String {
    let mut output = build_session_table(statuses, now).to_string();
    if let Some(latest_run) = finished_batch_runs.first() {
        let compacted_count = finished_batch_runs.iter().filter(|status| status.session.compaction_count > 0).count();
        output += &format!(
            "+ {}, {compacted_count} compacted, the last {} (--all lists them)\n",
            text::format_count(finished_batch_runs.len(), "finished batch run"),
            time::format_time_ago(latest_run.last_activity, now)
        );
    }
    output + "\nLEFT estimates the responses until the compaction.\n"
}

fn build_session_table(statuses: &[SessionStatus], now: Time) -> Table {
    let is_wide = is_wide_output();
    let show_bar = get_terminal_width().is_some_and(|width| width >= MIN_TERMINAL_COLUMNS_FOR_BAR);
    let show_client_name = has_multiple_clients(statuses.iter().map(|status| status.client_directory.client.name));
    let project_names =
        ProjectNames::from_paths(statuses.iter().filter_map(|status| status.session.get_project_root()));
    let title_header =
        if statuses.iter().all(|status| status.session.title().is_some()) { "TITLE" } else { "TITLE OR BRANCH" };

    let mut columns = Vec::new();
    let mut rows: Vec<Vec<Cell>> = vec![Vec::new(); statuses.len()];
    let mut add_column = |column: Column<'static>, build_cell: &dyn Fn(&SessionStatus) -> Cell| {
        columns.push(column);
        for (row, status) in rows.iter_mut().zip(statuses) {
            row.push(build_cell(status));
        }
    };
    add_column(Label("SESSION"), &|status| status.session.get_short_id().into());
    add_column(Text(title_header), &|SessionStatus { session, .. }| {
        // A narrow table has no project column, so the project identifies a session without a title.
        let show_project = !is_wide && session.title().is_none();
        let project_name = if show_project { project_names.get_name(session.get_project_root()) } else { None };
        format_text_cell(join_optional_parts([project_name, session.get_title_or_branch()], " · ").as_deref()).into()
    });
    if statuses.iter().any(|status| status.predecessor_id.is_some()) {
        add_column(Label("CONTINUES"), &|status| {
            format_text_cell(status.predecessor_id.as_deref().map(shorten_session_id).as_deref()).into()
        });
    }
    if is_wide {
        add_column(Text("PROJECT"), &|status| {
            format_text_cell(project_names.get_name(status.session.get_project_root())).into()
        });
    }
    add_column(Number("TOKENS"), &|status| Cell::new(format_context_size(status)).fg(get_usage_color(status)));
    if show_bar {
        add_column(Label(""), &|status| {
            Cell::new(render_usage_bar(status, USAGE_BAR_COLUMNS)).fg(get_usage_color(status))
        });
    }
    add_column(Number("COMPACTS AT"), &|status| format_limit_cell(status).into());
    add_column(Number("LEFT"), &|status| format_remaining_responses(status).into());
    if is_wide && statuses.iter().any(|status| status.session.compaction_count > 0) {
        add_column(Number("COMPACTED"), &|status| format_compaction_count(status, now).into());
    }
    if statuses.iter().any(|status| status.get_handoff_state().is_some()) {
        add_column(Label("HANDOFF"), &|status| {
            if is_wide {
                format_text_cell(describe_handoff(status, now).as_deref()).into()
            } else {
                format_text_cell(status.get_handoff_state().map(get_handoff_label)).into()
            }
        });
    }
    if statuses.iter().any(|status| status.session.get_cache_expiry() > Some(now)) {
        add_column(Number("CACHE"), &|status| format_cache_ttl(status, now).into());
    }
    add_column(Number("ACTIVE"), &|status| time::format_time_ago(status.last_activity, now).into());
    if show_client_name || statuses.iter().any(|status| status.liveness.is_open().is_some()) {
        add_column(Label("CLIENT"), &|status| {
            describe_client(status, show_client_name, now).as_deref().unwrap_or(EMPTY_CELL).into()
        });
    }

    let mut table = Table::new(&columns);
    for row in rows {
        table.add_row(row);
    }
    table
}

/// Formats the session's compaction limit, and marks one that is assumed for an unknown model or client version.
fn format_limit_cell(status: &SessionStatus) -> String {
    let limit = tokens::format_abbreviated(status.limit.tokens);
    if status.limit.source == LimitSource::Assumed { format!("~{limit} (guess)") } else { limit }
}

/// Explains how to configure a client directory that is not in its default location.
pub fn format_client_directory_hint() -> String {
    let variable_names = clients::join_alternatives(|client| client.directory_env_var.into());
    let config_keys = clients::join_alternatives(Client::get_directories_key);
    format!("If they are kept elsewhere, set {variable_names}, or {config_keys} in the config.")
}

pub fn describe_limit_source(limit_source: LimitSource) -> &'static str {
    match limit_source {
        LimitSource::Config => "your config",
        LimitSource::Client => "the client",
        LimitSource::Settings => "its settings",
        LimitSource::Observed => "a compaction",
        LimitSource::Model => "the model",
        LimitSource::Assumed => "a conservative guess",
    }
}

/// Returns the display label for `state`.
///
/// The serialized state `extracted` means that only the condensed transcript was restored.
pub(super) fn get_handoff_label(state: HandoffState) -> &'static str {
    if state == HandoffState::Extracted { "not written" } else { state.into() }
}

/// Renders every known field of one session, one on each line.
pub fn render_details(status: &SessionStatus, now: Time) -> String {
    let session = &status.session;
    let last_compaction = session.last_compaction.as_ref().map(|compaction| {
        let old_size = format_integer_cell(compaction.tokens_before);
        let new_size = format_integer_cell(compaction.tokens_after.or(compaction.summary_tokens));
        format!("{}: {old_size} to {new_size}", format_compaction_count(status, now))
    });
    let cache_state = session.get_cache_expiry().map(|expiry| {
        let prefix = if now < expiry { "warm for " } else { "" };
        format!("{prefix}{}", format_cache_ttl(status, now))
    });
    let show_client_name = status.client_directory.client != clients::get_default();
    let transcript_suffix = if status.transcript_path.exists() { "" } else { " (gone)" };
    let fields = [
        ("Session", Some(session.id.clone())),
        ("Title", session.title().map(str::to_owned)),
        ("Continues", status.predecessor_id.clone()),
        ("Project", session.metadata.working_directory.clone()),
        ("Branch", session.metadata.branch.clone()),
        ("Model", session.model().map(str::to_owned)),
        ("Tokens", Some(format_context_size(status))),
        ("Limit", Some(describe_limit(status))),
        ("Alert at", status.handoff_threshold.map(tokens::format_integer)),
        ("Forecast", describe_forecast(status)),
        ("Responses", Some(tokens::format_integer(session.response_count))),
        ("Compacted", last_compaction),
        ("Handoff", describe_handoff(status, now)),
        ("Cache", cache_state),
        ("Active", Some(time::format_time_ago(status.last_activity, now))),
        ("Client", describe_client(status, show_client_name, now)),
        (
            "Skipped",
            (status.unreadable_line_count > 0)
                .then(|| text::format_count(status.unreadable_line_count, "unreadable line")),
        ),
        ("File", Some(format!("{}{transcript_suffix}", status.transcript_path.display()))),
    ];
    fields.into_iter().filter_map(|(label, value)| Some(format!("{label:<10} {}\n", sanitize_line(&value?)))).collect()
}

fn describe_limit(status: &SessionStatus) -> String {
    let limit = &status.limit;
    let settings_file = limit.file.as_ref().map(|file| format!(", {}", file.display())).unwrap_or_default();
    let warning = if limit.auto_compacts { "" } else { "; auto compaction is off, so requests fail there" };
    format!(
        "{} (from {}{settings_file}){warning}",
        tokens::format_integer(limit.tokens),
        describe_limit_source(limit.source)
    )
}

fn describe_forecast(status: &SessionStatus) -> Option<String> {
    let remaining_responses = status.estimate_remaining_responses()?;
    if remaining_responses == 0 {
        return Some("the next response reaches the limit".to_owned());
    }
    let growth_rate = status
        .session
        .compute_mean_growth()
        .map(|growth| format!(", at {} tokens each", tokens::format_integer(growth)));
    Some(format!(
        "about {} left{}",
        text::format_count(remaining_responses, "response"),
        growth_rate.unwrap_or_default()
    ))
}

/// Formats the context size, with a leading `~` if it is an estimate.
pub(super) fn format_context_size(status: &SessionStatus) -> String {
    let prefix = if status.session.is_context_size_estimated() { "~" } else { "" };
    format_cell(status.session.get_context_tokens(), |size| format!("{prefix}{}", tokens::format_integer(size)))
}

pub(super) fn format_remaining_responses(status: &SessionStatus) -> String {
    format_cell(status.estimate_remaining_responses(), |response_count| {
        format!("~{}", tokens::format_integer(response_count))
    })
}

pub(super) fn describe_handoff(status: &SessionStatus, now: Time) -> Option<String> {
    let handoffs = &status.handoffs;
    let label = match status.get_handoff_state()? {
        HandoffState::Extracted
            if handoffs.get_last_ended_cycle().get_restored_content() == Some(RestoredContentKind::OlderHandoff) =>
        {
            "older restored"
        }
        HandoffState::Extracted if handoffs.get_last_ended_cycle().written_at.is_some() => "not restored",
        state @ (HandoffState::Due | HandoffState::Extracted) => get_handoff_label(state),
        HandoffState::Written if handoffs.current.is_invalidated_by_rewind(&status.session) => "rewound past",
        _ => {
            return handoffs.get_latest_event().map(|(state, changed_at)| {
                format!("{} {}", get_handoff_label(state), time::format_time_ago(changed_at, now))
            });
        }
    };
    Some(label.to_owned())
}

/// Formats the time until the prompt cache expires.
pub(super) fn format_cache_ttl(status: &SessionStatus, now: Time) -> String {
    format_cell(status.session.get_cache_expiry(), |expiry| {
        if now < expiry { time::format_age(expiry - now) } else { "cold".to_owned() }
    })
}

/// Renders the context size as a share of the limit, in a bar that is `width` columns wide.
pub(super) fn render_usage_bar(status: &SessionStatus, width: usize) -> String {
    let share_of_limit = status.get_usage_ratio().unwrap_or(0.0);
    let filled_width = ((share_of_limit * width as f64).round() as usize).min(width);
    "▇".repeat(filled_width) + &"▁".repeat(width - filled_width)
}

fn get_usage_color(status: &SessionStatus) -> Color {
    if status.has_reached_handoff_threshold() {
        Color::DarkRed
    } else if status.get_usage_ratio().is_some_and(|share| share >= MIN_WARNING_USAGE_RATIO) {
        Color::DarkYellow
    } else {
        Color::DarkGreen
    }
}

/// Formats the number of compactions, and the time since the last one.
fn format_compaction_count(status: &SessionStatus, now: Time) -> String {
    format_cell(status.session.last_compaction.as_ref(), |compaction| {
        let age =
            compaction.timestamp.map(|time| format!(", {}", time::format_time_ago(time, now))).unwrap_or_default();
        format!("{}×{age}", status.session.compaction_count)
    })
}

/// Describes the current activity of the session's client, if it is known.
pub(super) fn describe_activity(status: &SessionStatus, now: Time) -> Option<String> {
    match status.predict_idle_compaction_time(now) {
        Some(compaction_time) => Some(format!("idle, compacts in {}m", (compaction_time - now) / time::MINUTE + 1)),
        None => status.get_activity().map(|activity| <&str>::from(activity).to_owned()),
    }
}

/// Describes the client's activity, or else whether the session is open. `show_name` prefixes the client's name.
fn describe_client(status: &SessionStatus, show_name: bool, now: Time) -> Option<String> {
    let activity = describe_activity(status, now);
    let open_state = status.liveness.is_open().map(|is_open| if is_open { "open" } else { "closed" });
    join_optional_parts(
        [show_name.then_some(status.client_directory.client.name), activity.as_deref().or(open_state)],
        ", ",
    )
}

/// Joins the `parts` that are present. Returns `None` if there are none.
fn join_optional_parts(parts: [Option<&str>; 2], separator: &str) -> Option<String> {
    let present_parts: Vec<_> = parts.into_iter().flatten().collect();
    (!present_parts.is_empty()).then(|| present_parts.join(separator))
}
