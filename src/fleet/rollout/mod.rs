//! Changes the workers' image, a few workers at a time.
//!
//! Each host's journal stores the progress of its workers, and the image selection reads that progress. A
//! rollout therefore only advances the progress and runs the reconciler, and any command can resume a
//! rollout that was killed.

mod driver;
mod files;
mod gate;
mod health;
mod overview;
mod propose;
mod scope;
mod targets;

pub use driver::RolloutOptions;
pub use overview::RolloutOverview;
pub use propose::{Proposal, UpgradeRequest};
pub use scope::RolloutScope;

pub use super::state::{Gate, GateResult, HistoryEntry, Rollout, RolloutResult};
