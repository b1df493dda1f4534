//! One pipeline run for each device, all at once; or a shell in the same container.

pub mod checkout;
pub mod deployed;
mod earlier;
mod format;
mod job;
mod once;
mod progress;
mod request;
mod session;
mod shell;
mod sources;
mod underway;
mod watch;

use std::path::PathBuf;

pub use job::Job;
pub use once::BUILD;
pub use request::{Choices, Request};
pub use session::Session;
pub use sources::Gatherer;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
pub use underway::Underway;

use crate::engine::Container;
use crate::error::Result;
use crate::record::Record;
use crate::ui;
use crate::worker::Worker;

/// What a worker left.
pub struct Finished {
    pub title: String,
    /// The one that its worker found free.
    pub slot: usize,
    pub record: Record,
    pub log: PathBuf,
    pub record_path: PathBuf,
}

/// What a run left.
#[derive(Default)]
pub struct Outcome {
    /// The one that the workers shared.
    pub build: Option<Finished>,
    pub workers: Vec<Result<Finished>>,
    /// The workers whose run ended with that build.
    pub idle: Vec<Worker>,
}

/// From here on, the signals that would end botyard ask it to clean up.
fn listen_for_interrupt() -> Result<CancellationToken> {
    let interrupt = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let (mut signal, interrupt) = (signal(kind)?, interrupt.clone());
        tokio::spawn(async move {
            signal.recv().await;
            interrupt.cancel();
        });
    }
    Ok(interrupt)
}

/// A container that will not go does not change a result, and the next run removes it.
async fn release(container: &Container) {
    if container.engine.link.is_up() {
        container.remove().await.unwrap_or_else(ui::warn);
    }
}
