//! Each session's files: its state, its handoffs, its pending pages and its snapshots.

pub mod ancestry;
pub mod clear_marker;
pub mod drafts;
mod fork_detection;
pub mod handoffs;
pub mod history;
pub mod legacy_evidence;
pub mod markdown;
pub mod migration;
mod redaction_upgrade;
pub mod session_directory;
pub mod side_request;
pub mod snapshot;
pub mod state;
pub mod store;
