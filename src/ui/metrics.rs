//! Renders metrics in the Prometheus text format. To limit cardinality, no label identifies a session or a project.

use crate::status::totals::{MetricTotals, ModeTotals};

struct Sample {
    /// The label set in braces, or an empty string.
    labels: String,
    value: f64,
}

impl Sample {
    fn new(labels: &[(&str, &str)], value: f64) -> Self {
        Self { labels: format_labels(labels), value }
    }
}

/// `is_daemon_running` is `None` for output to a file, which would still report a running daemon after a crash.
pub fn render_metrics(totals: &MetricTotals, is_daemon_running: Option<bool>) -> String {
    let build_mode_samples = |get_value: fn(&ModeTotals) -> f64| -> Vec<Sample> {
        totals.totals_by_mode.iter().map(|stats| Sample::new(&[("mode", stats.mode)], get_value(stats))).collect()
    };
    let build_count_samples = |label, counts: &[(String, i64)]| -> Vec<Sample> {
        counts.iter().map(|(name, count)| Sample::new(&[(label, name)], *count as f64)).collect()
    };
    let mut compaction_samples = Vec::new();
    for stats in &totals.totals_by_mode {
        for (trigger, count) in stats.compactions_by_trigger {
            compaction_samples.push(Sample::new(&[("mode", stats.mode), ("trigger", trigger)], count as f64));
        }
    }
    let build_info_sample = Sample::new(&[("version", env!("CARGO_PKG_VERSION"))], 1.0);
    let daemon_sample = is_daemon_running.map(|is_running| Sample::new(&[], u8::from(is_running).into()));

    let metric_families = [
        (
            "active_sessions",
            "Sessions that were active in the last hour.",
            build_mode_samples(|stats| stats.active_session_count as f64),
        ),
        ("alerts_total", "Alerts that were raised.", build_count_samples("rule", &totals.alerts_by_rule)),
        ("build_info", "The version of context-watch.", vec![build_info_sample]),
        (
            "compaction_wait_seconds_total",
            "Time spent waiting for compactions.",
            build_mode_samples(|stats| stats.total_compaction_duration as f64 / 1e3),
        ),
        ("compactions_total", "Compactions in the database.", compaction_samples),
        ("daemon_up", "Whether the daemon is running.", daemon_sample.into_iter().collect()),
        (
            "failed_deliveries_total",
            "Alerts on which a channel gave up.",
            build_count_samples("channel", &totals.failed_deliveries_by_channel),
        ),
        (
            "fullest_context_ratio",
            "The largest share of its compaction limit that an active session fills.",
            build_mode_samples(|stats| stats.max_usage_ratio),
        ),
        (
            "largest_context_tokens",
            "The largest context of an active session.",
            build_mode_samples(|stats| stats.max_context_size as f64),
        ),
        (
            "pending_deliveries",
            "Alerts that wait for a channel.",
            build_count_samples("channel", &totals.pending_deliveries_by_channel),
        ),
        (
            "sessions_past_threshold",
            "Active sessions that are due a handoff.",
            build_mode_samples(|stats| stats.past_threshold_count as f64),
        ),
    ];
    let mut output = String::new();
    for (name, help, samples) in metric_families {
        if samples.is_empty() {
            continue;
        }
        let metric_type = if name.ends_with("_total") { "counter" } else { "gauge" };
        output += &format!("# HELP context_watch_{name} {help}\n# TYPE context_watch_{name} {metric_type}\n");
        for Sample { labels, value } in samples {
            output += &format!("context_watch_{name}{labels} {value}\n");
        }
    }
    output
}

fn format_labels(labels: &[(&str, &str)]) -> String {
    if labels.is_empty() {
        return String::new();
    }
    let escape_value = |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let pairs: Vec<_> = labels.iter().map(|(name, value)| format!("{name}=\"{}\"", escape_value(value))).collect();
    format!("{{{}}}", pairs.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_label_values() {
        assert_eq!(format_labels(&[("rule", "a\"b\\c\n")]), r#"{rule="a\"b\\c\n"}"#);
    }
}
