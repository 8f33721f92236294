//! Stores alerts and their delivery state on each channel.
//!
//! Stored names: `context` is the context size and `line` the compaction limit, both in tokens. A `receipt` is the
//! channel's handle for a notification that may still be visible.

use std::collections::BTreeMap;

use rusqlite::{Row, ToSql, params, types::ToSqlOutput};
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use super::{Database, Json, Result};
use crate::{
    domain::rules::{Alert, Rule, RuleInputs},
    util::time::Time,
};

const ALERT_COLUMNS: &str = "alerts.id, name, rule, cycle, seq, alerts.at, context, line";
const ALERT_TABLES: &str = "alerts JOIN sessions ON sessions.id = alerts.session";

/// The state of an alert on one channel. The names are stored, and the variants are in display order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, Display, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DeliveryState {
    Expired,
    Failed,
    Pending,
    Delivered,
}

impl ToSql for DeliveryState {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(<&str>::from(self).into())
    }
}

#[derive(Clone, Debug)]
pub enum DeliveryOutcome {
    Delivered {
        /// The channel's handle for replacing or dismissing the notification.
        receipt: Option<String>,
    },
    /// The alert became obsolete before it was delivered.
    Expired,
    Failed,
}

pub struct AlertWithDeliveries {
    pub alert: Alert,
    /// The delivery state for each channel name.
    pub delivery_states: BTreeMap<String, DeliveryState>,
}

/// Reads a row that starts with `ALERT_COLUMNS`.
fn read_alert(row: &Row) -> rusqlite::Result<Alert> {
    Ok(Alert {
        id: row.get(0)?,
        session_id: row.get(1)?,
        rule_name: row.get(2)?,
        cycle: row.get(3)?,
        response_sequence: row.get(4)?,
        raised_at: row.get(5)?,
        context_tokens: row.get(6)?,
        limit_tokens: row.get(7)?,
    })
}

impl Database {
    pub fn find_latest_alert(&self, session_id: &str, rule_name: &str) -> Result<Option<Alert>> {
        let sql = format!(
            "SELECT {ALERT_COLUMNS} FROM {ALERT_TABLES} WHERE name = ? AND rule = ? ORDER BY alerts.id DESC LIMIT 1"
        );
        self.query_optional(&sql, [session_id, rule_name], read_alert)
    }

    pub fn has_alert(&self, session_id: &str, rule_name: &str, cycle: i64) -> Result<bool> {
        let sql = format!("SELECT 1 FROM {ALERT_TABLES} WHERE name = ? AND rule = ? AND cycle = ?");
        Ok(self.query_optional(&sql, params![session_id, rule_name, cycle], |_| Ok(()))?.is_some())
    }

    /// Raises the alert of `rule` if it is due at `now`. If several processes try concurrently, only one raises it.
    pub fn raise_alert_if_due(&self, rule: &Rule, inputs: &RuleInputs, now: Time) -> Result<Option<Alert>> {
        let session_id = &inputs.session.id;
        let find_due_alert = || -> Result<Option<Alert>> {
            let latest_alert = self.find_latest_alert(session_id, &rule.name)?;
            Ok(rule.build_due_alert(inputs, latest_alert.as_ref(), now))
        };
        // Check without the write lock first, and again while holding it.
        if !rule.is_condition_met(inputs, now) || find_due_alert()?.is_none() {
            return Ok(None);
        }
        self.with_write_transaction(|| {
            let stored_cycle = self.find_session(session_id)?.map(|stored| stored.session.cycle());
            match find_due_alert()? {
                Some(alert) if Some(alert.cycle) == stored_cycle => self.insert_alert(alert, &rule.channels).map(Some),
                _ => Ok(None),
            }
        })
    }

    /// Inserts `alert` with a pending delivery for each of `channels`, and returns it with its id.
    ///
    /// Pending deliveries of earlier alerts for the same session and rule expire. Requires an open write transaction.
    fn insert_alert(&self, alert: Alert, channels: &[String]) -> Result<Alert> {
        let session_row_id = self.find_session_row_id(&alert.session_id)?;
        let sql = "UPDATE deliveries SET state = 'expired', at = ?
                   WHERE state = 'pending' AND alert IN (SELECT id FROM alerts WHERE session = ? AND rule = ?)";
        self.execute(sql, params![alert.raised_at, session_row_id, alert.rule_name])?;

        let sql = "INSERT INTO alerts (session, rule, cycle, seq, at, context, line) VALUES (?, ?, ?, ?, ?, ?, ?)";
        let values = params![
            session_row_id,
            alert.rule_name,
            alert.cycle,
            alert.response_sequence,
            alert.raised_at,
            alert.context_tokens,
            alert.limit_tokens
        ];
        self.execute(sql, values)?;
        let alert_id = self.connection.last_insert_rowid();

        for channel in channels {
            let sql = "INSERT INTO deliveries (alert, channel, state, at) VALUES (?, ?, 'pending', ?)";
            self.execute(sql, params![alert_id, channel, alert.raised_at])?;
        }
        Ok(Alert { id: alert_id, ..alert })
    }

    pub fn list_channels_with_pending_deliveries(&self) -> Result<Vec<String>> {
        self.query_all("SELECT DISTINCT channel FROM deliveries WHERE state = 'pending'", [], |row| row.get(0))
    }

    pub fn find_oldest_pending_alert(&self, channel: &str) -> Result<Option<Alert>> {
        let sql = format!(
            "SELECT {ALERT_COLUMNS} FROM {ALERT_TABLES}
             WHERE alerts.id = (SELECT min(alert) FROM deliveries WHERE state = 'pending' AND channel = ?)"
        );
        self.query_optional(&sql, [channel], read_alert)
    }

    pub fn record_delivery(&self, alert_id: i64, channel: &str, outcome: &DeliveryOutcome, now: Time) -> Result<()> {
        let (state, receipt) = match outcome {
            DeliveryOutcome::Delivered { receipt } => (DeliveryState::Delivered, receipt.as_deref()),
            DeliveryOutcome::Expired => (DeliveryState::Expired, None),
            DeliveryOutcome::Failed => (DeliveryState::Failed, None),
        };
        let sql = "REPLACE INTO deliveries (alert, channel, state, at, receipt) VALUES (?, ?, ?, ?, ?)";
        self.execute(sql, params![alert_id, channel, state, now, receipt])?;
        Ok(())
    }

    /// Returns the alerts of `session_id` whose notifications may still be visible, each with its channel and receipt.
    pub fn list_visible_alerts(&self, session_id: &str) -> Result<Vec<(Alert, String, String)>> {
        let sql = format!(
            "SELECT {ALERT_COLUMNS}, channel, receipt FROM {ALERT_TABLES} JOIN deliveries ON alert = alerts.id
             WHERE name = ? AND receipt NOT NULL"
        );
        self.query_all(&sql, [session_id], |row| Ok((read_alert(row)?, row.get("channel")?, row.get("receipt")?)))
    }

    /// Returns the ids of up to `max_count` sessions that have visible notifications, newest alert first.
    pub fn list_sessions_with_visible_alerts(&self, max_count: u32) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT DISTINCT name FROM deliveries CROSS JOIN {ALERT_TABLES}
             WHERE alert = alerts.id AND receipt NOT NULL ORDER BY alert DESC LIMIT ?"
        );
        self.query_all(&sql, [max_count], |row| row.get(0))
    }

    /// Returns the alert id and the receipt of each delivery on `channel` whose receipt starts with
    /// `prefix`, oldest first.
    pub fn list_receipts_with_prefix(&self, channel: &str, prefix: &str) -> Result<Vec<(i64, String)>> {
        let sql = "SELECT alert, receipt FROM deliveries INDEXED BY deliveries_on_screen
                   WHERE receipt NOT NULL AND channel = ? AND instr(receipt, ?) = 1 ORDER BY alert";
        self.query_all(sql, [channel, prefix], |row| row.try_into())
    }

    pub fn update_receipt(&self, alert_id: i64, channel: &str, receipt: &str) -> Result<()> {
        let sql = "UPDATE deliveries SET receipt = ? WHERE alert = ? AND channel = ?";
        self.execute(sql, params![receipt, alert_id, channel]).map(drop)
    }

    /// Records that a notification was dismissed.
    /// If `should_redeliver`, its delivery on `channel` becomes pending again.
    pub fn record_dismissal(&self, alert_id: i64, channel: &str, should_redeliver: bool) -> Result<()> {
        let sql =
            "UPDATE deliveries SET receipt = NULL, state = iif(?, 'pending', state) WHERE alert = ? AND channel = ?";
        self.execute(sql, params![should_redeliver, alert_id, channel]).map(drop)
    }

    /// Returns the alerts of `session_id`, or of all sessions if it is `None`, oldest first.
    pub fn list_alerts(&self, session_id: Option<&str>) -> Result<Vec<AlertWithDeliveries>> {
        let sql = format!(
            "SELECT {ALERT_COLUMNS},
                    (SELECT json_group_object(channel, state) FROM deliveries WHERE alert = alerts.id)
             FROM {ALERT_TABLES} WHERE ?1 IS NULL OR name = ?1 ORDER BY alerts.id"
        );
        self.query_all(&sql, [session_id], |row| {
            let alert = read_alert(row)?;
            let Json(delivery_states) = row.get(8)?;
            Ok(AlertWithDeliveries { alert, delivery_states })
        })
    }
}
