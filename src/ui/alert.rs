//! Builds the notification message for an alert.

use super::session_location;
use crate::{
    channels::message::{AlertMessage, Urgency},
    clients::Client,
    domain::{
        handoff::RestoredContentKind,
        rules::{Alert, Condition, MESSAGE_PLACEHOLDERS, Rule, WRITE_HANDOFF_RULE},
    },
    status::SessionStatus,
    util::{
        text::{self, sanitize_line},
        time::{self, MINUTE, Millis, Time},
        tokens::format_integer,
    },
};

const BATCH_COMPACTION_ADVICE: &str = "Check its output: the job goes on from a summary, and will still exit 0.";
/// A handoff is up to date if it was written at most this long before the last response.
const MAX_HANDOFF_AGE_MS: Millis = 10 * MINUTE;
const MAX_SESSION_LABEL_COLUMNS: usize = 60;
const MAX_TERMINAL_NAME_COLUMNS: usize = 40;
const MAX_PLACEHOLDER_COLUMNS: usize = 80;

/// The parts of a message that depend on the rule and the session's state.
struct AlertContent<'a> {
    urgency: Urgency,
    headline: &'a str,
    advice: String,
    details: String,
}

/// Builds the message for `alert`. The body starts with the advice, as a desktop banner may show only one line.
pub fn build_alert_message(rule: &Rule, alert: &Alert, status: &SessionStatus, now: Time) -> AlertMessage {
    let session = &status.session;
    let AlertContent { urgency, headline, mut advice, details } = build_content(rule, status, now);
    let summary;
    let mut session_description;
    if let Some(template) = &rule.message {
        summary = expand_message_template(template, status);
        session_description = session.format_display_name();
        advice.clear();
    } else {
        let session_label =
            session.title().or(session.get_project_name()).map_or_else(|| session.get_short_id(), sanitize_line);
        summary = format!(
            "{}: {}",
            sanitize_line(headline),
            text::truncate_to_width(&session_label, MAX_SESSION_LABEL_COLUMNS)
        );
        // The summary has the title, or else the project, so the body does not repeat it.
        session_description = session.format_location(session.title().is_some());
    }
    if let Some(terminal) = &status.process.terminal {
        session_description += &format!(
            ", in {}",
            text::truncate_to_width(&sanitize_line(&terminal.to_string()), MAX_TERMINAL_NAME_COLUMNS)
        );
    }
    let body = format!("{advice}\n{details}\nThe session is {session_description}.");
    AlertMessage {
        id: alert.id,
        rule_name: rule.name.clone(),
        timestamp: alert.raised_at,
        summary,
        body: body.trim_start().to_owned(),
        session_id: Some(session.id.clone()),
        title: session.title().map(str::to_owned),
        project: session.metadata.working_directory.clone(),
        branch: session.metadata.branch.clone(),
        cycle: alert.cycle,
        context_tokens: session.get_last_response_in_cycle().and(session.get_context_tokens()),
        limit_tokens: Some(status.limit.tokens),
        responses_left: status.estimate_remaining_responses(),
        // A batch session accepts no user input, so its alerts are never urgent.
        urgency: if session.is_batch() { Urgency::Normal } else { urgency },
        location: Some(session_location::locate_session(status)),
    }
}

/// Appends `other_session_count` to the body, for a notification that replaces those of other sessions.
pub fn append_other_session_count(message: AlertMessage, other_session_count: usize) -> AlertMessage {
    let suffix = match other_session_count {
        0 => return message,
        1 => "1 other session needs you too.".to_owned(),
        _ => format!("{other_session_count} other sessions need you too."),
    };
    AlertMessage { body: format!("{}\n{suffix}", message.body), ..message }
}

pub fn build_config_error_message(now: Time) -> AlertMessage {
    AlertMessage {
        rule_name: "config".into(),
        timestamp: now,
        summary: "The config of context-watch has an error".into(),
        body: "Run `context-watch doctor` to see it.\nUntil then, the last valid config applies.".into(),
        ..AlertMessage::default()
    }
}

pub fn build_test_message(now: Time) -> AlertMessage {
    AlertMessage {
        rule_name: "test".into(),
        timestamp: now,
        summary: "Test alert from context-watch".into(),
        body: "Alerts will arrive here.".into(),
        ..AlertMessage::default()
    }
}

fn build_content<'a>(rule: &'a Rule, status: &SessionStatus, now: Time) -> AlertContent<'a> {
    match rule.condition {
        Condition::ThresholdReached(_) => build_threshold_content(rule, status, now),
        Condition::Compacted => build_compaction_content(status),
        Condition::CacheExpiring(_) => build_idle_content(status, now),
    }
}

fn build_threshold_content<'a>(rule: &'a Rule, status: &SessionStatus, now: Time) -> AlertContent<'a> {
    let agent = status.client_directory.client.agent_name;
    let (urgency, headline, advice) = if rule.name != WRITE_HANDOFF_RULE {
        (Urgency::Normal, rule.name.as_str(), String::new())
    } else if status.session.is_batch() {
        (Urgency::Normal, "A batch run is near its compaction limit", String::new())
    } else if status.is_handoff_assigned_to_side_request {
        (Urgency::Low, "Handoff in progress", format!("No action is needed: {agent} writes it in the background."))
    } else if status.is_handoff_request_automatic() && !status.is_handoff_overdue() {
        (Urgency::Low, "Handoff in progress", format!("No action is needed: {agent} is being asked for it."))
    } else {
        (Urgency::Urgent, "Write the handoff", format_handoff_advice(status, now))
    };
    AlertContent { urgency, headline, advice, details: describe_context_usage(status) }
}

fn build_compaction_content(status: &SessionStatus) -> AlertContent<'static> {
    let (urgency, headline, advice) = if status.session.is_batch() {
        (Urgency::Normal, "A batch run compacted", BATCH_COMPACTION_ADVICE.into())
    } else if status.compaction_loop_cycle_count > 0 {
        (Urgency::Urgent, "In a compaction loop", status.client_directory.client.compaction_loop_advice.into())
    } else if let Some((headline, advice)) = describe_automatic_restore(status) {
        (Urgency::Low, headline, advice)
    } else {
        (Urgency::Normal, "Read the handoff", format_manual_restore_advice(status))
    };
    AlertContent { urgency, headline, advice, details: describe_compaction(status) }
}

/// Builds the content for an idle session that is about to be compacted, or whose prompt cache is about to expire.
fn build_idle_content(status: &SessionStatus, now: Time) -> AlertContent<'static> {
    let context_tokens = status.session.get_context_tokens().unwrap_or(0);
    let idle_state = format!(
        "{} tokens, idle for {}",
        format_integer(context_tokens),
        time::format_age(now - status.last_response_at)
    );
    if status.idle_compaction.is_some_and(|idle_compaction| context_tokens >= idle_compaction.min_context_size) {
        let Client { product_name: product, agent_name: agent, .. } = status.client_directory.client;
        let details = format!(
            "{idle_state}. {product} will compact it within minutes, though its limit is {}.",
            format_integer(status.limit.tokens)
        );
        let handoff_age_ms = status.handoffs.current.written_at.map(|written_at| status.last_response_at - written_at);
        let (urgency, advice) = if handoff_age_ms.is_some_and(|age_ms| age_ms <= MAX_HANDOFF_AGE_MS) {
            (Urgency::Low, "Its handoff is up to date.".into())
        } else {
            (Urgency::Urgent, format!("{} to have {agent} write the handoff now.", get_handoff_instruction(status)))
        };
        return AlertContent { urgency, headline: "About to compact while idle", advice, details };
    }

    let advice = match status.price {
        Some(price) => format!(
            "Type /handoff or /compact now, for {} each. Coming back cold costs {} at list prices.",
            text::format_dollars(context_tokens as f64 * price.cache_read),
            text::format_dollars(context_tokens as f64 * price.cache_write)
        ),
        None => "Type /handoff or /compact now. Coming back cold writes all of it again.".into(),
    };
    let cache_ttl = time::format_age(status.session.get_cache_expiry().map_or(0, |expiry| expiry - now));
    let details = format!("{idle_state}; the cache expires in {cache_ttl}.");
    AlertContent { urgency: Urgency::Normal, headline: "The cache is expiring", advice, details }
}

fn describe_context_usage(status: &SessionStatus) -> String {
    let qualifier = if status.session.is_context_size_estimated() { "About " } else { "" };
    let size = format_optional_integer(status.session.get_context_tokens());
    let consequence = if status.limit.auto_compacts { "compacts" } else { "auto compaction is off, so requests fail" };
    let forecast = match status.estimate_remaining_responses() {
        Some(0) => ", with the next response".to_owned(),
        Some(remaining_responses) => format!(", in about {}", text::format_count(remaining_responses, "response")),
        None => String::new(),
    };
    format!("{qualifier}{size} tokens; {consequence} at {}{forecast}.", format_integer(status.limit.tokens))
}

fn get_handoff_instruction(status: &SessionStatus) -> &'static str {
    // Only the plugin reports the limit, and the plugin also provides `/handoff`.
    let has_plugin = status.process.reported_limit.is_some();
    if has_plugin { "Type /handoff" } else { "Type `!context-watch handoff --prompt`" }
}

fn format_handoff_advice(status: &SessionStatus, now: Time) -> String {
    let agent = status.client_directory.client.agent_name;
    let handoff = &status.handoffs.current;
    let instruction = get_handoff_instruction(status);
    if let Some(written_at) = handoff.written_at
        && !handoff.is_invalidated_by_rewind(&status.session)
    {
        format!("{instruction} to add what is new. A handoff was written {}.", time::format_time_ago(written_at, now))
    } else if handoff.requested_at.is_some() {
        format!("{instruction} to insist. {agent} was asked, and has not written it.")
    } else {
        format!("{instruction} to have {agent} write down what a summary would lose.")
    }
}

/// Returns the headline and the advice if a hook has restored the context, or if the restore is pending.
fn describe_automatic_restore(status: &SessionStatus) -> Option<(&'static str, String)> {
    let agent = status.client_directory.client.agent_name;
    let handoff = &status.handoffs.previous;
    Some(match handoff.get_restored_content() {
        Some(RestoredContentKind::CurrentHandoff) => {
            ("Handoff restored", "The handoff is back in the conversation, with the condensed transcript.".into())
        }
        Some(RestoredContentKind::OlderHandoff) => {
            ("Only an older handoff came back", format!("{agent} also got the condensed transcript."))
        }
        Some(RestoredContentKind::TranscriptOnly) => {
            ("No handoff came back", format!("{agent} got only the condensed transcript."))
        }
        None if !status.handoffs.is_restore_pending => return None,
        None if handoff.written_at.is_some() => {
            ("Handoff coming back", format!("{agent} gets it with the condensed transcript, at its next request."))
        }
        None => ("No handoff was written", format!("{agent} gets the condensed transcript at its next request.")),
    })
}

fn format_manual_restore_advice(status: &SessionStatus) -> String {
    let has_handoff = status.handoffs.previous.written_at.is_some();
    let content = if has_handoff { "it and the condensed transcript" } else { "the condensed transcript" };
    let agent = status.client_directory.client.agent_name;
    format!("Type `!context-watch handoff {}` to give {agent} {content}.", status.session.get_short_id())
}

fn describe_compaction(status: &SessionStatus) -> String {
    let session = &status.session;
    let before_tokens = session.last_compaction.as_ref().and_then(|compaction| compaction.tokens_before);
    let old_size = before_tokens.map(|tokens| format!(" from {} tokens", format_integer(tokens))).unwrap_or_default();
    // The client's estimate excludes the system prompt and the tool definitions, so only a measured size is shown.
    let new_size = session
        .get_last_response_in_cycle()
        .map(|response| format!("; {} now", format_integer(response.context_tokens)))
        .unwrap_or_default();
    let limit = format_integer(status.limit.tokens);
    if status.compacted_without_alert {
        format!("Compacted{old_size}, with no warning{new_size}. The limit is now {limit}.")
    } else {
        format!("Compacted{old_size}{new_size}. The limit is {limit}.")
    }
}

fn format_optional_integer(value: Option<i64>) -> String {
    value.map_or_else(|| "?".to_owned(), format_integer)
}

fn expand_message_template(template: &str, status: &SessionStatus) -> String {
    let session = &status.session;
    // In the order of `PLACEHOLDERS`.
    let values = [
        format_optional_integer(session.get_context_tokens()),
        format_integer(status.limit.tokens),
        format_optional_integer(status.estimate_remaining_responses()),
        session.title().map_or_else(|| session.get_short_id(), str::to_owned),
        session.get_project_name().unwrap_or_default().to_owned(),
        session.metadata.branch.clone().unwrap_or_default(),
        session.get_short_id(),
    ];
    let sanitized_values = values.map(|value| text::truncate_to_width(&sanitize_line(&value), MAX_PLACEHOLDER_COLUMNS));
    let substitutions: Vec<_> = MESSAGE_PLACEHOLDERS.into_iter().zip(sanitized_values).collect();
    sanitize_line(&text::render_template(template, &substitutions))
}
