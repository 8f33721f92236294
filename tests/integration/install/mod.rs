//! Installing and diagnosing the hooks, the plugin and the service.

#[cfg_attr(not(target_os = "linux"), allow(unused))]
mod doctor;
mod hooks;
#[cfg(unix)]
mod safe_defaults;
#[cfg(target_os = "linux")]
mod service;
#[cfg(target_os = "linux")]
mod setup;
