//! The hook command: handoff requests, side requests, instant compactions and page delivery.

mod clear;
mod codex;
mod delivery;
mod error_handling;
mod events;
mod handoff_request;
mod instant_compaction;
mod side_request;
