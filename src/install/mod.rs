//! Installs and uninstalls the hooks, the plugin and the service.

pub mod hooks;
pub mod plugin;
pub mod service;
pub mod settings_file;
