//! One module for each command, with its arguments and the function that runs it.

pub mod check;
pub mod config;
pub mod doctor;
pub mod forget;
pub mod go;
pub mod handoff;
pub mod hook;
pub mod hooks;
pub mod lists;
pub mod metrics;
pub mod recall;
pub mod report;
pub mod run;
pub mod service;
pub mod setup;
pub mod show;
pub mod simulate;
pub mod status;
pub mod top;
pub mod uninstall;
