//! Prometheus metrics, from the `metrics` command and the daemon's metrics file.

use std::fs;

use crate::support::*;

#[test]
fn metrics_count_a_copied_compaction_once_and_identify_no_session() {
    let home = TestHome::new();
    let mut parent = home.create_session();
    parent.add_title("Secret").add_turns(&[965_000]).add_auto_compaction(967_000).add_turns(&[910_000]).flush();
    home.create_session().copy_records_from(&parent, json!({})).flush();

    let metrics = home.run_cli_ok(&["metrics"]);

    let expected_samples = [
        "context_watch_compactions_total{mode=\"interactive\",trigger=\"auto\"} 1\n",
        "context_watch_compactions_total{mode=\"batch\",trigger=\"auto\"} 0\n",
        "context_watch_compaction_wait_seconds_total{mode=\"interactive\"} 150\n",
        "context_watch_sessions_past_threshold{mode=\"interactive\"} 2\n",
        "context_watch_daemon_up 0\n",
    ];
    assert_contains_all(&metrics, &expected_samples);
    assert_contains_none(&metrics, &["Secret", "shop", &parent.id[..8]]);
}

#[test]
fn daemon_updates_the_metrics_file() {
    let home = TestHome::new();
    let metrics_path = home.root_directory.join("textfiles").join("context-watch.prom");
    home.write_config(&format!("metrics_file = {}", json!(metrics_path)));
    let _daemon = home.spawn_daemon();
    wait_until("the metrics file", || metrics_path.exists());

    home.create_session().add_turns(&[41_000]).flush();

    wait_until("the new context size in the metrics file", || {
        fs::read_to_string(&metrics_path).is_ok_and(|metrics| metrics.contains("\"interactive\"} 41000\n"))
    });
}
