//! Deduplicates log messages: a persistent error is logged when it starts and when it is resolved.

use std::collections::HashMap;

use tracing::{info, warn};

/// The error key of all database errors. `ledger` is the name of the database in the log.
pub const DATABASE_ERROR_KEY: &str = "ledger";

/// The unresolved errors. A key names the failing resource, such as a path or a channel, and appears in the log.
#[derive(Default)]
pub struct ErrorLog {
    messages_by_key: HashMap<String, String>,
}

impl ErrorLog {
    /// Logs `message`, unless it repeats the last message for `error_key`.
    pub fn log_if_changed(&mut self, error_key: &str, message: String) {
        if self.messages_by_key.get(error_key) != Some(&message) {
            warn!("{message}");
            self.messages_by_key.insert(error_key.to_owned(), message);
        }
    }

    /// Logs `message`, unless `error_key` has any unresolved error.
    /// One cause, such as a full disk, can have many messages.
    pub fn log_if_first(&mut self, error_key: &str, message: String) {
        if !self.messages_by_key.contains_key(error_key) {
            self.log_if_changed(error_key, message);
        }
    }

    /// Logs the recovery of `error_key`, if it has an unresolved error.
    pub fn mark_resolved(&mut self, error_key: &str) {
        if self.messages_by_key.remove(error_key).is_some() {
            info!("{error_key}: working again");
        }
    }
}
