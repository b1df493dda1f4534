//! Long-lived Buildbot workers. Pure functions compare the desired state with the observed state and
//! return a plan, which the reconciler applies.
//!
//! Each module imports only from the modules below it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `rollout` | `upgrade`, its gate, and `rollback` |
//! | `lifecycle` | `up`, `drain`, `restart` and `down` across all hosts |
//! | `reconcile` | Observe, plan, apply and repeat, on one host |
//! | `status`, `placement` | Reports that change nothing |
//! | `shell` | A shell in a running worker |
//! | `starter` | The first `lab.toml` that `init` writes |
//! | `cleaning` | The volumes that `restart` empties |
//! | `request` | What a command asks of a host, combined with one observation |
//! | `desired` | The lab's files, read and checked for one host |
//! | `host` | The connections to the hosts, with their journals and mutexes |
//! | `plan` | Pure decisions: devices, images, actions and rollout steps |
//! | `agent` | The program that runs in each worker, and its protocol |
//! | `state` | The journal's data and its formats |

pub mod agent;
mod cleaning;
mod desired;
mod host;
mod lifecycle;
mod placement;
mod plan;
mod reconcile;
mod request;
pub mod rollout;
mod shell;
pub mod starter;
mod state;
mod status;

pub use agent::{BuildResult, FailureReason, Quarantine, QuarantineReason, RecentBuild, is_report};
pub use cleaning::Cleaning;
pub use desired::{DesiredHost, GroupFiles, LabInputs, LoadMode, read_group_files};
pub use host::{Fleet, SelectedHost, WorkerSelection};
pub use lifecycle::{Execution, FleetReport, UpOptions};
pub use placement::Placements;
pub use plan::{Change, WorkerState};
pub use reconcile::DrainPolicy;
pub use request::Cleanable;
pub use state::JournalBackups;
pub use status::{LabStatus, WorkerStatus};
