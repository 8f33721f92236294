//! The `metrics` command, which prints Prometheus metrics.

use anyhow::Result;

use crate::{
    cli::{context::CommandContext, output},
    config::AppPaths,
    daemon::lock,
    status::totals::MetricTotals,
    ui::metrics,
    util::time::Time,
};

pub fn run(paths: &AppPaths) -> Result<()> {
    let CommandContext { config, database } = CommandContext::load(paths)?;
    let totals = MetricTotals::from_database(&database, &config, Time::now())?;
    let is_daemon_running = lock::find_running_daemon(&paths.data_dir).is_some();
    output::print_text(metrics::render_metrics(&totals, Some(is_daemon_running)))
}
