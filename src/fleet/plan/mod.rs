//! The fleet's decisions, as pure functions.

mod actions;
mod devices;
mod image;
mod observed;
mod rollout;

pub use actions::{Action, Change, DesiredWorker, DesiredWorkers, Fingerprint, Steps, plan, steps};
pub use devices::{DeviceAssignment, DeviceAssignments, assign_devices};
pub use image::{ImageFacts, ImageReason, ImageSelection, select_image};
pub use observed::{ObservedHost, ObservedWorker, WorkerState};
pub use rollout::{RolloutStep, next_step};
