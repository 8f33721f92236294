//! Timeouts for polling, and for file system calls that may block forever, as on an unresponsive mount or in a
//! directory behind macOS's privacy prompt.

use std::{
    cell::RefCell,
    collections::HashMap,
    path::{Path, PathBuf},
    sync::mpsc::{self, Sender},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

const READ_TIMEOUT: Duration = Duration::from_millis(500);
/// The minimum time before a path that timed out is read again.
const MIN_RETRY_DELAY: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

type Job = Box<dyn FnOnce() + Send>;

struct Worker {
    job_sender: Sender<Job>,
    thread: JoinHandle<()>,
}

impl Worker {
    fn spawn() -> Self {
        let (job_sender, job_receiver) = mpsc::channel::<Job>();
        let thread = thread::spawn(|| job_receiver.into_iter().for_each(|job| job()));
        Self { job_sender, thread }
    }
}

/// A blocked read cannot be cancelled, so its thread runs until the read returns.
struct TimedOutRead {
    thread: JoinHandle<()>,
    timed_out_at: Instant,
}

#[derive(Default)]
struct WorkerPool {
    idle_worker: Option<Worker>,
    timed_out_reads: HashMap<PathBuf, TimedOutRead>,
}

thread_local!(static WORKER_POOL: RefCell<WorkerPool> = RefCell::default());

/// Runs `read`, which accesses `path`, on a worker thread. Returns `None` after `READ_TIMEOUT`.
///
/// After a timeout, calls for the same `path` return `None` immediately, until the blocked read has returned and
/// `MIN_RETRY_DELAY` has elapsed.
pub fn run_with_timeout<T: Send + 'static>(path: &Path, read: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    WORKER_POOL.with_borrow_mut(|pool| {
        pool.timed_out_reads
            .retain(|_, read| !read.thread.is_finished() || read.timed_out_at.elapsed() < MIN_RETRY_DELAY);
        if pool.timed_out_reads.contains_key(path) {
            return None;
        }
        let worker = pool.idle_worker.take().unwrap_or_else(Worker::spawn);
        let (result_sender, result_receiver) = mpsc::channel();
        worker.job_sender.send(Box::new(move || _ = result_sender.send(read()))).ok()?;
        let result = result_receiver.recv_timeout(READ_TIMEOUT).ok();
        if result.is_some() {
            pool.idle_worker = Some(worker);
        } else {
            let timed_out_read = TimedOutRead { thread: worker.thread, timed_out_at: Instant::now() };
            pool.timed_out_reads.insert(path.to_owned(), timed_out_read);
        }
        result
    })
}

/// Polls `condition`, and returns whether it became true within `timeout`.
pub fn wait_until(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !condition() {
        if started.elapsed() > timeout {
            return false;
        }
        thread::sleep(POLL_INTERVAL);
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skips_blocked_path_without_affecting_other_paths() {
        let (_sender, receiver) = mpsc::channel::<()>();
        assert_eq!(run_with_timeout(Path::new("blocked"), move || receiver.recv()), None);
        assert_eq!(run_with_timeout(Path::new("blocked"), || 1), None);
        assert_eq!(run_with_timeout(Path::new("other"), || 2), Some(2));
    }
}
