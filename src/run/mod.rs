//! One pipeline run for each device, all at once; or a shell in the same container.

mod earlier;
mod format;
mod interrupt;
mod job;
mod once;
mod origin;
mod pending;
mod progress;
mod request;
pub mod secrets;
mod session;
mod shell;
mod sources;
mod watch;

use std::path::PathBuf;

use interrupt::listen_for_interrupt;
pub use job::Job;
pub use once::BUILD;
pub use origin::Origin;
pub use pending::PendingRun;
pub use request::{Choices, Request};
pub use session::Session;
pub use sources::Gatherer;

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

/// A container that will not go does not change a result, and the next run removes it.
async fn release(container: &Container) {
    if container.engine.link.is_up() {
        container.remove().await.unwrap_or_else(ui::warn);
    }
}
