//! What a lab remembers beyond its containers: each host's journal, and the local backups of the journals.

mod backup;
mod format;
mod history;
mod journal;
mod rollout;

pub use backup::JournalBackups;
pub use history::{HistoryEntry, RolloutResult, previous_version, was_rejected};
pub use journal::{Binding, Bindings, Deployment, Journal, JournalBackup};
pub use rollout::{Gate, GateResult, Member, Progress, RollbackCause, Rollout};
