//! Runs a pipeline on all devices in parallel, or opens a shell in a worker's container.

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

/// The result of one container's run.
pub struct Finished {
    pub title: String,
    /// The slot that the worker claimed.
    pub slot: usize,
    pub record: Record,
    pub log: PathBuf,
    pub record_path: PathBuf,
}

/// The results of all the containers of a run.
#[derive(Default)]
pub struct Outcome {
    /// The build that the workers shared, if they shared a build.
    pub build: Option<Finished>,
    pub workers: Vec<Result<Finished>>,
    /// The workers that ran no tests, because the shared build failed or the range ended with the build.
    pub idle: Vec<Worker>,
}

/// Only warns on failure: a leftover container does not change a result, and the next run removes it.
async fn release(container: &Container) {
    if container.engine.link.is_up() {
        container.remove().await.unwrap_or_else(ui::warn);
    }
}
