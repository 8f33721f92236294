//! Stored session state: inheritance, backups, upgrades and deletion.

mod backup;
pub mod forget;
pub mod inheritance;
#[cfg(unix)]
mod ownership;
mod state_model;
mod upgrade;
