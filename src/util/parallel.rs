//! Distributes jobs over threads.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use anyhow::Result;

const MAX_THREADS: usize = 8;
const MAX_IO_THREADS: usize = 32;

/// Calls `process_job` for each job on a pool of threads, and returns the final state of each thread.
///
/// Each thread gets its state from `create_state`, and takes the next job whenever it is idle.
pub fn run_with_thread_state<J: Sync, S: Send>(
    jobs: &[J],
    create_state: impl Fn() -> S + Sync,
    process_job: impl Fn(&mut S, &J) + Sync,
) -> Vec<S> {
    let next_index = AtomicUsize::new(0);
    let run_worker = || {
        let mut state = create_state();
        while let Some(job) = jobs.get(next_index.fetch_add(1, Ordering::Relaxed)) {
            process_job(&mut state, job);
        }
        state
    };
    let core_count = if jobs.len() > 1 { thread::available_parallelism().map_or(1, usize::from) } else { 1 };
    let thread_count = core_count.min(MAX_THREADS).min(jobs.len());
    thread::scope(|scope| {
        // The calling thread is the first worker.
        let workers: Vec<_> = (1..thread_count).map(|_| scope.spawn(run_worker)).collect();
        let mut states = vec![run_worker()];
        states.extend(workers.into_iter().map(|worker| worker.join().expect("a job does not panic")));
        states
    })
}

/// Returns the result of `transform` for each job, in no defined order.
pub fn map<J: Sync, R: Send>(jobs: &[J], transform: impl Fn(&J) -> R + Sync) -> Vec<R> {
    run_with_thread_state(jobs, Vec::new, |results, job| results.push(transform(job))).into_iter().flatten().collect()
}

/// Applies `operation` to each job on up to `MAX_IO_THREADS` threads, as file operations mostly wait for the disk.
///
/// A thread stops at its first error, and one of the errors is returned.
pub fn try_for_each_io<J: Sync>(jobs: &[J], operation: impl Fn(&J) -> Result<()> + Sync) -> Result<()> {
    let chunks = jobs.chunks(jobs.len().div_ceil(MAX_IO_THREADS).max(1));
    thread::scope(|scope| {
        let workers: Vec<_> = chunks.map(|chunk| scope.spawn(|| chunk.iter().try_for_each(&operation))).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("a job does not panic"))
    })
}
