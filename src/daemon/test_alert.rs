//! Lets `doctor` send a test alert through the daemon, by means of a request file and a results file.
//!
//! The daemon may lack permissions that a terminal has, such as access to the local network on macOS.

use std::{collections::BTreeMap, fs, path::Path, time::Duration};

use tokio::runtime::Handle;

use crate::{
    channels::{DeliveryError, proxy::ProxySettings},
    config::Config,
    ui::alert,
    util::{files, time::Time, timeout::wait_until},
};

pub const REQUEST_FILE_NAME: &str = "test-alert.request";
pub const RESULTS_FILE_NAME: &str = "test-alert.json";
/// Longer than the poll interval of an idle daemon.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(5);
/// Added to the longest channel timeout when waiting for the results.
const RESULTS_TIMEOUT_MARGIN: Duration = Duration::from_secs(10);

/// The result of each send, by channel name.
pub type TestAlertResults = BTreeMap<String, Result<(), DeliveryError>>;

/// Consumes the request file if it exists, sends a test alert on every channel, and writes the results file.
pub(super) fn send_if_requested(data_dir: &Path, config: &Config, proxies: &ProxySettings, runtime: &Handle) {
    let was_requested = fs::remove_file(data_dir.join(REQUEST_FILE_NAME)).is_ok();
    if !was_requested {
        return;
    }
    let mut send_tasks = Vec::new();
    for (channel_name, channel) in config.channels.clone() {
        let proxies = proxies.clone();
        let task = runtime
            .spawn(async move { channel.send(&alert::build_test_message(Time::now()), &proxies).await.map(drop) });
        send_tasks.push((channel_name, task));
    }
    let results_path = data_dir.join(RESULTS_FILE_NAME);
    runtime.spawn(async move {
        let mut results = TestAlertResults::new();
        for (channel_name, task) in send_tasks {
            if let Ok(result) = task.await {
                results.insert(channel_name, result);
            }
        }
        _ = files::write_private(&results_path, serde_json::json!(results).to_string());
    });
}

/// Requests a test alert from the daemon, and waits for the results. Returns `None` if the daemon does not respond.
pub fn request_from_daemon(data_dir: &Path, config: &Config) -> Option<TestAlertResults> {
    let request_path = data_dir.join(REQUEST_FILE_NAME);
    let results_path = data_dir.join(RESULTS_FILE_NAME);
    _ = fs::remove_file(&results_path);
    files::write_private(&request_path, "").ok()?;
    wait_until(ACCEPT_TIMEOUT, || !request_path.exists());
    let was_ignored = fs::remove_file(&request_path).is_ok();
    if was_ignored {
        return None;
    }
    let max_channel_timeout = config.channels.values().map(|channel| channel.timeout).max()?;
    wait_until(max_channel_timeout + RESULTS_TIMEOUT_MARGIN, || results_path.exists());
    let results = files::read_json(&results_path);
    _ = fs::remove_file(&results_path);
    results
}
