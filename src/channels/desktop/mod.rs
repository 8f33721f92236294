//! The `desktop` channel: native notifications, with one module for each platform.

#[cfg(all(unix, not(target_os = "macos")))]
mod freedesktop;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(windows)]
mod windows;
#[cfg(all(unix, not(target_os = "macos")))]
mod wsl;

#[cfg(all(unix, not(target_os = "macos")))]
pub use freedesktop::{check, dismiss_notification, send};
#[cfg(target_os = "macos")]
pub use macos::{check, send};
#[cfg(windows)]
pub use windows::{check, send};

/// Does nothing, as `send` returns no receipt on these platforms.
#[cfg(any(target_os = "macos", windows))]
pub async fn dismiss_notification(_receipt: &str) {}
