//! Handles the signals that request process termination.

use std::io;

use tokio::runtime::Runtime;

/// Whether SIGHUP calls the shutdown handler. It has no effect on Windows.
#[derive(Clone, Copy)]
pub enum SighupPolicy {
    Handle,
    /// Keeps the inherited signal disposition, so that `nohup` works.
    Inherit,
}

/// Calls `handler` on the first termination signal, instead of terminating the process.
pub fn register_shutdown_handler(
    runtime: &Runtime,
    sighup_policy: SighupPolicy,
    handler: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
    let _runtime_guard = runtime.enter();
    let signal_received = listen_for_signals(sighup_policy)?;
    runtime.spawn(async move {
        signal_received.await;
        tokio::task::spawn_blocking(handler);
    });
    Ok(())
}

#[cfg(unix)]
fn listen_for_signals(sighup_policy: SighupPolicy) -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // Without SIGHUP, the third listener duplicates the one for SIGTERM.
    let mut hangup = signal(match sighup_policy {
        SighupPolicy::Handle => SignalKind::hangup(),
        SighupPolicy::Inherit => SignalKind::terminate(),
    })?;
    Ok(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {}, _ = hangup.recv() => {} }
    })
}

#[cfg(windows)]
fn listen_for_signals(_sighup_policy: SighupPolicy) -> io::Result<impl Future<Output = ()>> {
    let mut close = tokio::signal::windows::ctrl_close()?;
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        tokio::select! { _ = close.recv() => {}, _ = interrupt.recv() => {} }
    })
}
