//! Bulk import of sessions that are not in the database yet.
//!
//! Reader threads parse the transcripts without holding the database lock. The caller saves each batch of sessions in
//! one transaction.

use std::{
    mem,
    sync::{
        Arc, Mutex,
        mpsc::{self, Receiver, RecvTimeoutError, SendError, SyncSender},
    },
    thread,
    time::Duration,
    vec,
};

use super::{
    catch_up,
    reader::{self, ChunkBudget, ParsedChunk},
};
use crate::{
    clients::{environment_cache::ClientEnvironmentCache, transcripts::Transcript},
    db::{Database, Result},
    util::time::Time,
};

/// No lock is held while reading, so only memory use limits the chunk size.
const MAX_CHUNK_BYTES: u64 = 256 << 20;
/// Saving a session costs about as much as saving this many response rows.
const SESSION_COST_ROWS: usize = 4;
/// The index of the reader thread that pauses while a batch is saved, so that the writer has a whole core.
const PAUSING_READER_INDEX: usize = 1;

#[derive(Clone, Copy)]
pub struct ImportOptions {
    max_reader_threads: usize,
    /// The rest of a session with more rows is read incrementally.
    max_rows_per_session: usize,
    rows_per_batch: usize,
    max_queued_batches: usize,
}

/// The options for CLI commands. The queue keeps the readers busy while a batch is saved.
pub const FOREGROUND_OPTIONS: ImportOptions =
    ImportOptions { max_reader_threads: 4, max_rows_per_session: 40_000, rows_per_batch: 3_000, max_queued_batches: 6 };
/// The options for the daemon, where saving a batch must not delay an alert by more than a few milliseconds.
pub const BACKGROUND_OPTIONS: ImportOptions =
    ImportOptions { max_reader_threads: 1, max_rows_per_session: 3_000, rows_per_batch: 600, max_queued_batches: 2 };

/// The chunk is `None` after a read error. The incremental read that follows reports that error.
type ParsedBatch = Vec<(Transcript, Option<ParsedChunk>)>;

/// A running import. Dropping it stops the reader threads.
pub struct BulkImport {
    pub started_at: Time,
    batch_receiver: Receiver<ParsedBatch>,
    /// Held while a batch is saved. See `PAUSING_READER_INDEX`.
    save_lock: Arc<Mutex<()>>,
    environment_cache: ClientEnvironmentCache,
}

pub enum ImportProgress {
    /// One batch was saved.
    Saved(Vec<ImportedSession>),
    /// No batch arrived before the timeout.
    Pending,
    /// All reader threads have exited, and every batch has been saved.
    Finished,
}

pub struct ImportedSession {
    pub transcript: Transcript,
    /// If false, the caller must read the rest of the transcript incrementally.
    pub is_complete: bool,
    pub last_activity: Option<Time>,
}

impl BulkImport {
    /// Starts reading `transcripts` in order. Calls `on_ready` after each batch, and when a reader thread exits.
    pub fn start(
        transcripts: Vec<Transcript>,
        options: ImportOptions,
        on_ready: impl Fn() + Clone + Send + 'static,
    ) -> Self {
        let core_count = thread::available_parallelism().map_or(1, usize::from);
        let thread_count = core_count.min(options.max_reader_threads).min(transcripts.len());
        let transcript_queue = Arc::new(Mutex::new(transcripts.into_iter()));
        let save_lock = Arc::<Mutex<()>>::default();
        let (batch_sender, batch_receiver) = mpsc::sync_channel(options.max_queued_batches);
        for thread_index in 0..thread_count {
            let reader_thread = ReaderThread {
                transcript_queue: transcript_queue.clone(),
                batch_sender: batch_sender.clone(),
                save_lock: (thread_index == PAUSING_READER_INDEX).then(|| save_lock.clone()),
                options,
            };
            let on_ready = on_ready.clone();
            thread::spawn(move || _ = reader_thread.run(on_ready));
        }
        Self {
            started_at: Time::now(),
            batch_receiver,
            save_lock,
            environment_cache: ClientEnvironmentCache::default(),
        }
    }

    /// Saves the next batch in one transaction, if it arrives within `timeout`.
    pub fn save_next_batch(&mut self, database: &Database, timeout: Duration) -> Result<ImportProgress> {
        let batch = match self.batch_receiver.recv_timeout(timeout) {
            Ok(batch) => batch,
            Err(RecvTimeoutError::Timeout) => return Ok(ImportProgress::Pending),
            Err(RecvTimeoutError::Disconnected) => return Ok(ImportProgress::Finished),
        };
        database.with_write_transaction(|| {
            let _save_guard = self.save_lock.lock();
            let mut imported_sessions = Vec::with_capacity(batch.len());
            for (transcript, chunk) in batch {
                let last_activity = chunk.as_ref().and_then(|chunk| chunk.reducer.session.last_activity);
                let is_complete = match chunk {
                    // Another process may have imported the session in the meantime.
                    Some(chunk) if !database.has_session(&transcript.session_id)? => {
                        catch_up::save_chunk(database, chunk, &mut self.environment_cache)?
                    }
                    _ => false,
                };
                imported_sessions.push(ImportedSession { transcript, is_complete, last_activity });
            }
            Ok(ImportProgress::Saved(imported_sessions))
        })
    }
}

struct ReaderThread {
    transcript_queue: Arc<Mutex<vec::IntoIter<Transcript>>>,
    batch_sender: SyncSender<ParsedBatch>,
    /// Set only for the thread that pauses while a batch is saved.
    save_lock: Option<Arc<Mutex<()>>>,
    options: ImportOptions,
}

impl ReaderThread {
    /// Parses transcripts until the queue is empty. Returns an error if the receiver has been dropped.
    fn run(self, on_ready: impl Fn()) -> std::result::Result<(), SendError<ParsedBatch>> {
        let budget = ChunkBudget { max_bytes: MAX_CHUNK_BYTES, max_rows: self.options.max_rows_per_session };
        let mut batch = Vec::new();
        let mut row_count = 0;
        while let Some(transcript) = self.pop_transcript() {
            let chunk = reader::read_chunk(&transcript, None, None, budget).ok();
            row_count += SESSION_COST_ROWS + chunk.as_ref().map_or(0, ParsedChunk::count_rows);
            batch.push((transcript, chunk));
            if row_count >= self.options.rows_per_batch {
                self.batch_sender.send(mem::take(&mut batch))?;
                row_count = 0;
                on_ready();
            }
            if let Some(save_lock) = &self.save_lock {
                drop(save_lock.lock());
            }
        }
        self.batch_sender.send(batch)?;
        // Disconnect before the callback, so that the receiver can detect the end of the import.
        drop(self.batch_sender);
        on_ready();
        Ok(())
    }

    fn pop_transcript(&self) -> Option<Transcript> {
        self.transcript_queue.lock().expect("no thread panics while it holds the queue lock").next()
    }
}
