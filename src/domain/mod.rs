//! Pure types and logic: session state, compaction detection, limit selection and alert rules.
//!
//! This module is client-independent, and does not access files, the database or the clock.

pub mod compaction_loop;
pub mod conversation;
pub mod event;
pub mod facts;
pub mod handoff;
pub mod history;
pub mod limit;
pub mod limit_settings;
pub mod message_part;
pub mod process;
pub mod project;
pub mod reducer;
pub mod rules;
pub mod sentences;
pub mod session;
pub mod shell_command;
pub mod side_request;
#[cfg(test)]
mod stored_json_tests;
pub mod tombstone;
pub mod turns;
