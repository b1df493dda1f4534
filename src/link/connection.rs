//! Tracks whether a link's current ssh session has dropped.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

/// How long to wait for ssh to exit after a request fails. The request can fail shortly before botyard
/// notices the exit.
const DROP_DETECTION_DELAY: Duration = Duration::from_millis(500);

/// One uninterrupted ssh session of a link. A local link has a single connection, which never drops.
#[derive(Clone, Default)]
pub struct Connection {
    /// The number of earlier connections on the same link.
    pub number: u32,
    dropped: Option<CancellationToken>,
}

impl Connection {
    pub(super) fn remote(number: u32) -> Self {
        Self { number, dropped: Some(CancellationToken::new()) }
    }

    pub(super) fn mark_dropped(&self) {
        self.dropped.iter().for_each(CancellationToken::cancel);
    }

    pub fn has_dropped(&self) -> bool {
        self.dropped.as_ref().is_some_and(CancellationToken::is_cancelled)
    }

    /// Returns whether the connection has dropped, waiting briefly for ssh to exit. Call this after a
    /// request fails.
    pub async fn has_just_dropped(&self) -> bool {
        let Some(dropped) = &self.dropped else { return false };
        tokio::time::timeout(DROP_DETECTION_DELAY, dropped.cancelled()).await.is_ok()
    }
}
