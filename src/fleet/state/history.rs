//! The rollouts that have ended.

use std::fmt::{self, Display};

use jiff::Timestamp;
use serde::Serialize;

use super::rollout::{GateResult, ImageVersion, RollbackCause, Rollout};
use crate::config::{Name, SdkEdit};
use crate::store::Digest;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HistoryEntry {
    pub image: Name,
    pub who: String,
    pub began: Timestamp,
    pub ended: Timestamp,
    pub from: ImageVersion,
    pub to: ImageVersion,
    /// The edit that botyard itself made to the image's file.
    pub edit: Option<SdkEdit>,
    #[serde(rename = "ending")]
    pub result: RolloutResult,
    /// The reason why the upgrade was reverted.
    pub why: Option<String>,
    pub gates: Vec<GateResult>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RolloutResult {
    Upgraded,
    /// The upgrade did not finish, and the workers have `from` again.
    Reverted,
    RolledBack,
}

impl HistoryEntry {
    pub fn flakes(&self) -> impl Iterator<Item = &String> {
        self.gates.iter().flat_map(|gate| &gate.flakes)
    }
}

impl From<Rollout> for HistoryEntry {
    fn from(Rollout { image, who, began, from, to, edit, gates, rollback, .. }: Rollout) -> Self {
        let (result, why, from, to) = match rollback {
            None => (RolloutResult::Upgraded, None, from, to),
            Some(RollbackCause::Failure { why }) => (RolloutResult::Reverted, Some(why), from, to),
            Some(RollbackCause::Abandoned { who }) => {
                (RolloutResult::Reverted, Some(format!("{who} rolled it back")), from, to)
            }
            Some(RollbackCause::Requested) => (RolloutResult::RolledBack, None, to, from),
        };
        Self { image, who, began, ended: Timestamp::now(), from, to, edit, result, why, gates }
    }
}

impl Display for HistoryEntry {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { image, from, to, .. } = self;
        match self.result {
            RolloutResult::Upgraded => write!(formatter, "upgraded {image} from {from} to {to}"),
            RolloutResult::RolledBack => {
                write!(formatter, "rolled {image} back from {from} to {to}")
            }
            RolloutResult::Reverted => {
                write!(formatter, "reverted the upgrade of {image} from {from} to {to}")
            }
        }
    }
}

/// Whether the last upgrade to this lock was reverted. An upgrade is ignored if one of its gates was
/// inconclusive, because such a gate proves nothing about the lock.
pub fn was_rejected(history: &[HistoryEntry], image: &Name, lock: Digest) -> bool {
    let mut conclusive =
        history.iter().filter(|entry| entry.gates.iter().all(|gate| !gate.is_inconclusive));
    let last = conclusive.rfind(|entry| entry.image == *image && entry.to.lock == lock);
    last.is_some_and(|entry| entry.result == RolloutResult::Reverted)
}

/// Whether the last finished rollout that involved this lock moved the workers away from the lock.
pub(super) fn was_replaced(history: &[HistoryEntry], image: &Name, lock: Digest) -> bool {
    let mut finished = history
        .iter()
        .filter(|entry| entry.image == *image && entry.result != RolloutResult::Reverted);
    finished
        .rfind(|entry| [entry.from.lock, entry.to.lock].contains(&lock))
        .is_some_and(|entry| entry.to.lock != lock)
}

/// Returns the version that `rollback` restores. That is the latest version, other than `current`,
/// that every worker has had and that has not been rolled back since.
pub fn previous_version(
    history: &[HistoryEntry],
    image: &Name,
    current: Digest,
) -> Option<ImageVersion> {
    let mut versions: Vec<&ImageVersion> = Vec::new();
    for HistoryEntry { from, to, result, .. } in
        history.iter().filter(|entry| entry.image == *image)
    {
        match result {
            // This upgrade moved only workers that had missed the previous upgrade.
            RolloutResult::Upgraded if versions.last() == Some(&to) => {}
            RolloutResult::Upgraded => versions.extend([from, to]),
            RolloutResult::RolledBack => while versions.pop_if(|last| *last != to).is_some() {},
            RolloutResult::Reverted => {}
        }
    }
    versions.into_iter().rfind(|version| version.lock != current).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inconclusive_gate_neither_rejects_a_lock_nor_lifts_a_rejection() {
        let entry = |outcome: &str| {
            let (old, new, difference, failure, flakes) = Default::default();
            let gate = GateResult {
                old,
                new,
                difference,
                failure,
                flakes,
                is_inconclusive: outcome == "inconclusive",
            };
            let rollback =
                (outcome != "passed").then(|| RollbackCause::Failure { why: String::new() });
            HistoryEntry::from(Rollout {
                gates: vec![gate],
                rollback,
                ..Rollout::example(Vec::new())
            })
        };
        for (outcomes, is_rejected) in [
            ("failed", true),
            ("inconclusive", false),
            ("failed inconclusive", true),
            ("failed passed", false),
        ] {
            let history = Vec::from_iter(outcomes.split(' ').map(entry));
            assert_eq!(
                was_rejected(&history, &history[0].image, history[0].to.lock),
                is_rejected,
                "{outcomes}"
            );
        }
    }
}
