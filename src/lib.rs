//! The library behind the `context-watch` binary. It is not a stable interface; `docs/architecture.md` maps it.

pub mod channels;
pub mod cli;
pub mod clients;
pub mod condense;
pub mod config;
pub mod daemon;
pub mod db;
pub mod deletion;
pub mod doctor;
pub mod domain;
pub mod hook;
pub mod ingest;
pub mod install;
pub mod redaction;
pub mod reports;
pub mod search;
pub mod status;
pub mod storage;
pub mod ui;
pub mod util;
