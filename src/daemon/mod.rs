//! The daemon: watches transcripts, evaluates the alert rules and dispatches alerts.

pub mod alert_dispatcher;
mod change_detector;
mod clock;
mod error_log;
mod file_watcher;
pub mod follow;
mod import_queue;
pub mod lock;
mod main_loop;
mod maintenance;
mod poll_schedule;
mod receipt;
pub mod start;
pub mod test_alert;
mod transcript_scanner;
