//! Builds the Tokio runtime.

use std::io;

use tokio::runtime::{Builder, Runtime};

/// Builds a runtime with one worker thread, so that spawned tasks run while the calling thread blocks.
pub fn build_runtime() -> io::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(1).enable_all().build()
}
