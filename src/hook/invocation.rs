//! One run of the hook, from the client's request to the printed response. Restoring works without a usable database.

use std::{cell::RefCell, time::Duration};

use anyhow::Result;

use super::Hook;
use crate::{
    clients::{
        Client,
        hooks::{HookRequest, HookResponse},
    },
    config::{AppPaths, Config},
    db::Database,
    status::SessionStatus,
    storage::migration,
    util::time::Time,
};

/// How long a locked database may delay the status line.
const STATUS_LINE_LOCK_TIMEOUT: Duration = Duration::from_millis(250);

pub struct HookInvocation<'a> {
    pub config: &'a Config,
    pub paths: &'a AppPaths,
    pub client: &'static Client,
    pub request: &'a HookRequest,
    /// The page of the restored context to print, starting at 1, if the client runs one hook entry per page.
    pub page_number: Option<usize>,
    /// The number of installed hook entries, if the command line states it.
    pub page_count: Option<usize>,
    /// Alerts are sent to the terminal, as no other channel would reach the user.
    pub should_alert_in_terminal: bool,
    pub print: fn(&str) -> Result<()>,
    /// The errors that did not prevent a response.
    pub errors: &'a RefCell<Vec<anyhow::Error>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum DatabaseAccess {
    Required,
    /// After an error, the operation is repeated on an in-memory database that is filled from the transcript.
    Optional,
}

impl HookInvocation<'_> {
    /// Returns the session's status for the status line, which uses a shorter lock timeout than a hook.
    pub fn load_status(&self) -> Result<Option<SessionStatus>> {
        let database = Database::open(&self.paths.data_dir, STATUS_LINE_LOCK_TIMEOUT)?;
        self.run_operation(database, &|hook| hook.refresh_status())
    }

    /// Not called for a prompt or a tool call, which the migration must not delay.
    pub(super) fn migrate_stored_files(&self) -> Result<()> {
        if migration::is_complete(self.config) {
            return Ok(());
        }
        self.with_database(DatabaseAccess::Optional, |hook| hook.get_store().migrate())
    }

    /// Prints `response` in the client's format, unless the client has no format for it.
    pub(super) fn print_response(&self, response: HookResponse) -> Result<()> {
        match self.client.hook_protocol.format_response(self.request, response) {
            Some(text) => (self.print)(&text),
            None => Ok(()),
        }
    }

    /// Opens the database and runs `operation`.
    pub(super) fn with_database<T>(&self, access: DatabaseAccess, operation: impl Fn(&Hook) -> Result<T>) -> Result<T> {
        let result = match Database::open_for_hook(&self.paths.data_dir) {
            Ok(database) => self.run_operation(database, &operation),
            Err(error) => Err(error.into()),
        };
        match result {
            Err(error) if access == DatabaseAccess::Optional => {
                let fallback_result = self.run_operation(Database::open_in_memory(&self.paths.data_dir)?, &operation);
                self.errors.borrow_mut().push(error);
                fallback_result
            }
            result => result,
        }
    }

    fn run_operation<T>(&self, database: Database, operation: &impl Fn(&Hook) -> Result<T>) -> Result<T> {
        let result = operation(&Hook { invocation: self, config: self.config, database: &database, now: Time::now() });
        database.close_without_sync();
        result
    }

    /// Returns the value of `result`, or appends its error to `errors`, so that the remaining steps can still run.
    pub fn record_error<T>(&self, result: Result<T, impl Into<anyhow::Error>>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(error) => {
                self.errors.borrow_mut().push(error.into());
                None
            }
        }
    }
}
