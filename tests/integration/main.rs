//! Tests that run the real binary, each in its own temporary home directory.

mod support;

mod alerts;
mod commands;
mod hooks;
mod ingest;
mod install;
mod layers;
mod restore;
mod snapshots;
mod storage;
