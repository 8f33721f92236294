//! The commands that query sessions and history.

#[cfg(target_os = "linux")]
mod activity;
mod check;
mod compactions;
mod config;
mod metrics;
mod recall;
mod rendering;
mod report;
mod session_names;
mod simulate;
mod status;
mod summary_retention;
#[cfg(target_os = "linux")]
mod top;
