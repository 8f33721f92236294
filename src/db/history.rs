//! Stores responses and compactions.
//!
//! Stored names: `edition` is the file generation, `wait` the latency, `surplus` the extra tokens, `changed` the cache
//! miss reason, and `setup` the row id of the request parameters. The view `own_compactions` excludes copies.

use std::{
    collections::hash_map::Entry,
    sync::{Arc, LazyLock},
};

use rusqlite::{OptionalExtension, Row, ToSql, params};

use super::{Database, Result, sessions::Cursor};
use crate::{
    domain::{
        history::{Compaction, DetectionMethod, Key, KeyMap, RequestParameters, Response, Usage},
        reducer::SessionReducer,
    },
    util::time::Time,
};

const RESPONSE_COLUMNS: &str = "key, seq, edition, cycle, at, input, cache_write, cache_read, output, write_1h,
                                write_5m, cache_lifetime, wait, duration, tool, surplus, changed, setup";
const COMPACTION_COLUMNS: &str =
    "key, edition, cycle, original, at, detected_by, trigger, idle, duration, before, after, summary, dropped";

/// The number of `RESPONSE_COLUMNS`, plus one for the session.
const RESPONSE_PARAMETER_COUNT: usize = 19;
const ROWS_PER_INSERT: usize = 8;
static SINGLE_INSERT_SQL: LazyLock<String> = LazyLock::new(|| build_response_insert_sql(1));
static BATCH_INSERT_SQL: LazyLock<String> = LazyLock::new(|| build_response_insert_sql(ROWS_PER_INSERT));

/// Builds a statement that inserts `row_count` responses.
///
/// With `REPLACE` or a plain `INSERT`, SQLite copies each modified page to a statement journal. `OR FAIL` avoids that.
fn build_response_insert_sql(row_count: usize) -> String {
    let row_placeholders = format!("({})", ["?"; RESPONSE_PARAMETER_COUNT].join(","));
    let placeholders = vec![row_placeholders; row_count].join(",");
    format!("INSERT OR FAIL INTO responses ({RESPONSE_COLUMNS}, session) VALUES {placeholders}")
}

/// A compaction and the id of the session in which it occurred.
pub struct SessionCompaction {
    pub session_id: String,
    pub compaction: Compaction,
}

/// Reads a row that starts with `RESPONSE_COLUMNS`.
fn read_response(row: &Row, parameters: Arc<RequestParameters>) -> rusqlite::Result<Response> {
    Ok(Response {
        key: row.get(0)?,
        sequence: row.get(1)?,
        file_generation: row.get(2)?,
        cycle: row.get(3)?,
        timestamp: row.get(4)?,
        usage: Usage {
            input: row.get(5)?,
            cache_write: row.get(6)?,
            cache_read: row.get(7)?,
            output: row.get(8)?,
            cache_write_1h: row.get(9)?,
            cache_write_5m: row.get(10)?,
        },
        cache_lifetime: row.get(11)?,
        latency: row.get(12)?,
        duration: row.get(13)?,
        tool_name: row.get(14)?,
        extra_tokens: row.get(15)?,
        cache_miss_reason: row.get(16)?,
        parameters,
    })
}

fn read_parameters(row: &Row) -> rusqlite::Result<Arc<RequestParameters>> {
    Ok(Arc::new(RequestParameters {
        model: row.get("model")?,
        client_version: row.get("version")?,
        effort: row.get("effort")?,
        speed: row.get("speed")?,
    }))
}

/// Reads a row that starts with `COMPACTION_COLUMNS`.
fn read_compaction(row: &Row) -> rusqlite::Result<Compaction> {
    Ok(Compaction {
        key: row.get(0)?,
        file_generation: row.get(1)?,
        cycle: row.get(2)?,
        is_original: row.get(3)?,
        timestamp: row.get(4)?,
        detected_by: row.get::<_, String>(5)?.parse().unwrap_or(DetectionMethod::SizeDecrease),
        trigger: row.get(6)?,
        was_idle: row.get(7)?,
        duration: row.get(8)?,
        tokens_before: row.get(9)?,
        tokens_after: row.get(10)?,
        summary_tokens: row.get(11)?,
        dropped_tokens: row.get(12)?,
    })
}

impl Database {
    /// Saves the state and the rows in `reducer`, and the read position `cursor`, in one transaction.
    pub fn save_batch(&self, reducer: &SessionReducer, cursor: &Cursor) -> Result<()> {
        self.with_write_transaction(|| {
            let session_row_id = self.save_session(&reducer.session, cursor)?;
            for &key in &reducer.stale_response_keys {
                self.execute("DELETE FROM responses WHERE session = ? AND key = ?", [session_row_id, key])?;
            }
            for responses in reducer.responses.chunk_by(|left, right| left.parameters == right.parameters) {
                let parameters_row_id = self.get_or_insert_parameters(&responses[0].parameters)?;
                self.insert_responses(session_row_id, parameters_row_id, responses)?;
            }
            for compaction in &reducer.compactions {
                self.upsert_compaction(session_row_id, compaction)?;
            }
            Ok(())
        })
    }

    fn insert_responses(&self, session_row_id: i64, parameters_row_id: i64, responses: &[Response]) -> Result<()> {
        // Starting a statement costs as much as inserting a row, so rows are inserted in batches.
        let (batches, remainder) = responses.as_chunks::<ROWS_PER_INSERT>();
        let batch_inserts = batches.iter().map(|batch| (&*BATCH_INSERT_SQL, &batch[..]));
        let single_inserts = remainder.chunks(1).map(|rows| (&*SINGLE_INSERT_SQL, rows));
        for (sql, rows) in batch_inserts.chain(single_inserts) {
            let mut values: Vec<&dyn ToSql> = Vec::with_capacity(RESPONSE_PARAMETER_COUNT * rows.len());
            for response in rows {
                values.extend::<[&dyn ToSql; RESPONSE_PARAMETER_COUNT]>([
                    &response.key,
                    &response.sequence,
                    &response.file_generation,
                    &response.cycle,
                    &response.timestamp,
                    &response.usage.input,
                    &response.usage.cache_write,
                    &response.usage.cache_read,
                    &response.usage.output,
                    &response.usage.cache_write_1h,
                    &response.usage.cache_write_5m,
                    &response.cache_lifetime,
                    &response.latency,
                    &response.duration,
                    &response.tool_name,
                    &response.extra_tokens,
                    &response.cache_miss_reason,
                    &parameters_row_id,
                    &session_row_id,
                ]);
            }
            self.execute(sql, &*values)?;
        }
        Ok(())
    }

    /// Inserts or updates `compaction`.
    /// An update keeps the row id, as the lowest id determines which session owns a copied compaction.
    fn upsert_compaction(&self, session_row_id: i64, compaction: &Compaction) -> Result<()> {
        let sql = format!(
            "INSERT INTO compactions ({COMPACTION_COLUMNS}, session) VALUES (?{})
             ON CONFLICT DO UPDATE
             SET edition = excluded.edition, original = original OR excluded.original,
                 after = coalesce(excluded.after, after), summary = coalesce(excluded.summary, summary),
                 trigger = coalesce(excluded.trigger, trigger), duration = coalesce(excluded.duration, duration)",
            ", ?".repeat(13)
        );
        let values = params![
            compaction.key,
            compaction.file_generation,
            compaction.cycle,
            compaction.is_original,
            compaction.timestamp,
            compaction.detected_by.to_string(),
            compaction.trigger,
            compaction.was_idle,
            compaction.duration,
            compaction.tokens_before,
            compaction.tokens_after,
            compaction.summary_tokens,
            compaction.dropped_tokens,
            session_row_id,
        ];
        self.execute(&sql, values).map(drop)
    }

    /// Returns the id of the row for `parameters` in the `setups` table, and inserts the row if it is missing.
    fn get_or_insert_parameters(&self, parameters: &RequestParameters) -> Result<i64> {
        let values = [&parameters.model, &parameters.client_version, &parameters.effort, &parameters.speed];
        let sql = "SELECT id FROM setups WHERE (model, version, effort, speed) = (?, ?, ?, ?)";
        if let Some(id) = self.query_optional(sql, values, |row| row.get(0))? {
            return Ok(id);
        }
        self.execute("INSERT INTO setups (model, version, effort, speed) VALUES (?, ?, ?, ?)", values)?;
        Ok(self.connection.last_insert_rowid())
    }

    pub fn get_stored_rows(&self, session_id: &str) -> Result<StoredRows<'_>> {
        Ok(StoredRows { database: self, session_row_id: self.find_session_row_id(session_id)? })
    }

    /// Returns compactions without their copies, oldest first.
    ///
    /// If `session_id` is given, returns only the compactions that appear in that session's transcript.
    pub fn list_unique_compactions(&self, session_id: Option<&str>) -> Result<Vec<SessionCompaction>> {
        let sql = format!(
            "SELECT {COMPACTION_COLUMNS}, name FROM own_compactions JOIN sessions ON sessions.id = session
             WHERE ?1 IS NULL
                OR key IN (SELECT key FROM compactions WHERE session = (SELECT id FROM sessions WHERE name = ?1))
             ORDER BY at, name, cycle"
        );
        self.query_all(&sql, [session_id], |row| {
            Ok(SessionCompaction { compaction: read_compaction(row)?, session_id: row.get("name")? })
        })
    }

    /// Returns the compactions in the transcript of `session_id`, in cycle order.
    ///
    /// Each is paired with a flag that is true if it occurred in that session, and false if it is a copy.
    pub fn list_transcript_compactions(&self, session_id: &str) -> Result<Vec<(Compaction, bool)>> {
        let sql = format!(
            "SELECT {COMPACTION_COLUMNS}, EXISTS (SELECT 1 FROM own_compactions WHERE id = mine.id) AS own
             FROM compactions AS mine WHERE session = (SELECT id FROM sessions WHERE name = ?) ORDER BY cycle"
        );
        self.query_all(&sql, [session_id], |row| Ok((read_compaction(row)?, row.get("own")?)))
    }

    pub fn list_responses(&self, session_id: &str) -> Result<Vec<Response>> {
        let sql = format!(
            "SELECT {RESPONSE_COLUMNS} FROM responses
             WHERE session = (SELECT id FROM sessions WHERE name = ?) ORDER BY seq"
        );
        let mut parameters_by_row_id = KeyMap::<Arc<RequestParameters>>::default();
        self.query_all(&sql, [session_id], |row| {
            let parameters_row_id = row.get(17)?;
            let parameters = match parameters_by_row_id.entry(parameters_row_id) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let mut statement = self.connection.prepare_cached("SELECT * FROM setups WHERE id = ?")?;
                    let parameters = statement.query_row([parameters_row_id], read_parameters).optional()?;
                    entry.insert(parameters.unwrap_or_default())
                }
            };
            read_response(row, Arc::clone(parameters))
        })
    }

    /// Returns the cycle that `session_id` was in at `time`.
    pub fn get_cycle_at(&self, session_id: &str, time: Time) -> Result<i64> {
        let sql = "SELECT coalesce(max(cycle), 0) FROM compactions
                   WHERE session = (SELECT id FROM sessions WHERE name = ?) AND at <= ?";
        Ok(self.query_optional(sql, params![session_id, time], |row| row.get(0))?.unwrap_or(0))
    }

    /// Returns whether the compaction `key` occurred in `session_id`, as opposed to being copied into it.
    pub fn owns_compaction(&self, session_id: &str, key: Key) -> Result<bool> {
        let sql = "SELECT 1 FROM own_compactions JOIN sessions ON sessions.id = session WHERE key = ? AND name = ?";
        Ok(self.query_optional(sql, params![key, session_id], |_| Ok(()))?.is_some())
    }
}

/// Looks up the stored responses and compactions of one session by key.
pub struct StoredRows<'a> {
    database: &'a Database,
    session_row_id: Option<i64>,
}

impl StoredRows<'_> {
    pub fn find_response(&self, key: Key) -> Result<Option<Response>> {
        let sql = format!(
            "SELECT {RESPONSE_COLUMNS}, model, version, effort, speed FROM responses JOIN setups ON setups.id = setup
             WHERE session = ? AND key = ?"
        );
        self.database
            .query_optional(&sql, params![self.session_row_id, key], |row| read_response(row, read_parameters(row)?))
    }

    pub fn find_compaction(&self, key: Key) -> Result<Option<Compaction>> {
        let sql = format!("SELECT {COMPACTION_COLUMNS} FROM compactions WHERE session = ? AND key = ?");
        self.database.query_optional(&sql, params![self.session_row_id, key], read_compaction)
    }
}
