//! The daemon, its alert rules and its channels.

#[cfg_attr(not(target_os = "linux"), allow(unused))]
mod channels;
#[cfg(target_os = "linux")]
mod daemon;
#[cfg(target_os = "linux")]
mod notifications;
#[cfg(target_os = "linux")]
mod rules;
#[cfg(target_os = "linux")]
pub mod summaries;
