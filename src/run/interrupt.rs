//! SIGINT, SIGTERM and SIGHUP, for the commands that have containers to stop and records to write.

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::error::{Fault, Result};
use crate::{tasks, ui};

/// After a signal, a run has this long to stop its container and fetch its results.
const STOP_TIMEOUT: Duration = Duration::from_secs(6);
/// After a signal, the process ends within this time, whatever it is waiting for.
const EXIT_TIMEOUT: Duration = Duration::from_secs(8);

/// Replaces the default handling of these signals: a signal now cancels the returned token.
pub fn listen_for_interrupt() -> Result<CancellationToken> {
    let interrupt = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let (mut signal, interrupt) = (signal(kind)?, interrupt.clone());
        tokio::spawn(async move {
            signal.recv().await;
            interrupt.cancel();
            sleep(EXIT_TIMEOUT).await;
            // Standard error may be a pipe that nobody reads.
            let message = "error: interrupted, and the clean-up has not finished\n\
                           hint: see whether the engine has hung; the next command removes what is left";
            timeout(Duration::from_millis(500), tasks::blocking(move || ui::say(message)))
                .await
                .ok();
            std::process::exit(Fault::Work as i32);
        });
    }
    Ok(interrupt)
}

/// Returns `None` if the work is still running `STOP_TIMEOUT` after an interrupt.
pub async fn with_stop_timeout<T>(
    interrupt: &CancellationToken,
    work: impl Future<Output = T>,
) -> Option<T> {
    tokio::select! {
        value = work => Some(value),
        () = async { interrupt.cancelled().await; sleep(STOP_TIMEOUT).await } => None,
    }
}
