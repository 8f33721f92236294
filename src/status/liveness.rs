//! Whether a session is still in use.

use crate::domain::process::RunningClient;

/// `is_dormant` is true if the session has been inactive for longer than the dormancy timeout.
pub enum Liveness {
    /// The client reported the session's end, or another session continues it.
    Closed,
    /// The transcript no longer exists, which ends the session even if its client is still running.
    TranscriptDeleted {
        registry_state: RegistryState,
        has_process: bool,
    },
    Running {
        client: RunningClient,
        registry_state: RegistryState,
        is_dormant: bool,
    },
    /// The session has not ended, but no client process was found for it.
    ProcessNotFound {
        registry_state: RegistryState,
        is_dormant: bool,
    },
}

/// Whether a session is in its client's list of running sessions.
#[derive(Clone, Copy, PartialEq)]
pub enum RegistryState {
    /// The client provides no such list.
    Unavailable,
    Listed,
    Unlisted,
}

impl Liveness {
    /// Returns whether the session's client is still running, or `None` if that is unknown.
    pub fn is_open(&self) -> Option<bool> {
        let (registry_state, has_process) = match *self {
            Self::Closed => return Some(false),
            Self::TranscriptDeleted { registry_state, has_process } => (registry_state, has_process),
            Self::Running { registry_state, .. } => (registry_state, true),
            Self::ProcessNotFound { registry_state, .. } => (registry_state, false),
        };
        (registry_state != RegistryState::Unavailable).then_some(has_process)
    }

    /// Returns the client's running process, unless the session has ended.
    pub fn get_running_client(&self) -> Option<&RunningClient> {
        if let Self::Running { client, .. } = self { Some(client) } else { None }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Closed | Self::TranscriptDeleted { .. })
    }

    /// Returns whether the session has ended, or its client does not list it as running.
    pub(super) fn is_ended_or_absent_from_registry(&self) -> bool {
        match *self {
            Self::Closed | Self::TranscriptDeleted { .. } => true,
            Self::Running { registry_state, .. } | Self::ProcessNotFound { registry_state, .. } => {
                registry_state == RegistryState::Unlisted
            }
        }
    }

    /// Returns whether the session has ended, or has been inactive for longer than the dormancy timeout.
    pub(super) fn is_ended_or_inactive_too_long(&self) -> bool {
        match *self {
            Self::Closed | Self::TranscriptDeleted { .. } => true,
            Self::Running { is_dormant, .. } | Self::ProcessNotFound { is_dormant, .. } => is_dormant,
        }
    }
}
