//! The desired state: the lab's files, read and checked for each host. All bad input is found here, before
//! anything changes.

mod group;
mod host;
mod load;
mod lock_file;
mod worker;

pub use group::{GroupFiles, WorkerGroup, read_group_files};
pub use host::{DesiredHost, WorkerAssignments};
pub use load::LabInputs;
pub use lock_file::{LoadMode, require_buildbot_worker};
pub use worker::WorkerSpec;
