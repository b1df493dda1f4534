//! Runs a pipeline on all devices in parallel, or opens a shell in a worker's container.

mod changes;
mod container;
mod earlier;
mod execute;
mod format;
mod interrupt;
mod job;
mod members;
mod origin;
mod outcome;
mod pending;
mod progress;
mod request;
pub mod secrets;
mod session;
mod shared_build;
mod shell;
mod soak;
mod sources;
mod upload;
mod user;
mod watch;

pub use job::Job;
pub use origin::VolumeOrigin;
pub use outcome::{FinishedRun, RunOutcome};
pub use pending::{PendingRun, collect_from_host};
pub use request::{ProfileOverrides, RunOptions, RunRequest};
pub use session::Session;
pub use shared_build::PlannedWorker;
pub use shell::enter;
pub use soak::{SoakResult, Symptom};
pub use sources::SourceFetcher;
pub use upload::SourceUpload;
