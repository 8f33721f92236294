//! Reading transcripts into the database, and computing each compaction limit.

mod codex;
mod database;
mod default_limits;
#[cfg_attr(not(target_os = "linux"), allow(unused))]
mod endurance;
mod incremental_read;
mod limit;
mod migrations;
