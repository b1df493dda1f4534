//! A rollout as the journal stores it: the old lock, the new lock and each worker's progress.

use std::fmt::{self, Display};
use std::path::PathBuf;

use jiff::Timestamp;
use serde::Serialize;

use crate::config::{Lab, Name, SdkEdit, SingleLine, Timeout, WorkerName};
use crate::image::Lock;
use crate::store::Digest;
use crate::ui;

/// An upgrade or a rollback that has not ended. The rollback of a finished upgrade keeps that upgrade's
/// `from` and `to`. Such a rollback begins with `rollback` set, and with every worker at
/// `Progress::New`.
#[derive(Clone, Debug, PartialEq)]
pub struct Rollout {
    pub image: Name,
    /// `USER@MACHINE` of the command that began the rollout.
    pub who: String,
    pub began: Timestamp,
    pub from: ImageVersion,
    pub to: ImageVersion,
    /// The edit that botyard makes to the image's file when the rollout ends.
    pub edit: Option<SdkEdit>,
    /// The new lock takes the newest version of every package.
    pub updates_packages: bool,
    pub gate: Gate,
    pub healthy_for: Timeout,
    /// The workers in the order in which they move, with the canaries first.
    pub members: Vec<Member>,
    pub gates: Vec<GateResult>,
    /// Set once the workers are returning to the old lock.
    pub rollback: Option<RollbackCause>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ImageVersion {
    pub lock: Digest,
    /// The titles of the image's SDKs, such as `ROCm 6.4.3`.
    pub sdks: Vec<String>,
}

/// The test that a new image must pass on a canary's device.
#[derive(Clone, Debug, PartialEq)]
pub enum Gate {
    Smoke,
    Pipeline { revision: Option<SingleLine> },
    Script { path: SingleLine },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GateResult {
    /// The record of the run in the old image.
    pub old: PathBuf,
    /// The record of the last attempt in the new image.
    pub new: PathBuf,
    /// A text file that lists the differences between the two records.
    pub difference: PathBuf,
    /// The reason why the new image did not pass.
    pub failure: Option<String>,
    /// The gate failed because it proved nothing about the new image.
    #[serde(skip)]
    pub is_inconclusive: bool,
    /// The tests that failed in the new image, but passed in most attempts.
    pub flakes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RollbackCause {
    /// The gate or a moved worker failed.
    Failure { why: String },
    /// A user ran `rollback` before the upgrade had ended.
    Abandoned { who: String },
    /// A user ran `rollback` after the upgrade had ended.
    Requested,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Member {
    pub name: WorkerName,
    /// The worker's old lock, which differs from the rollout's if the worker missed an earlier upgrade.
    pub from: Digest,
    pub is_canary: bool,
    /// Whether the worker was healthy before the upgrade. If it was not, its failure does not revert
    /// the upgrade.
    pub was_healthy: bool,
    pub progress: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Progress {
    Old,
    /// The worker is stopped, and the gate is using the worker's device.
    Testing,
    Moving,
    New,
    Returning,
}

impl Progress {
    /// Completes a sentence whose subject is the worker.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Old => "has the old image",
            Self::Testing => "is stopped while the gate runs",
            Self::Moving => "is moving to the new image",
            Self::New => "has the new image",
            Self::Returning => "is going back to the old image",
        }
    }
}

impl Rollout {
    /// Completes a sentence that starts with "Rolling".
    pub fn heading(&self) -> String {
        let Self { image, from, to, .. } = self;
        match self.rollback {
            None => format!("{image} from {from} to {to}"),
            Some(_) => format!("{image} back from {to} to {from}"),
        }
    }

    /// Merges the hosts' copies of a rollout. Each copy is paired with a `Lab` that has only its host's
    /// groups. A host that was unreachable has an outdated copy, but that copy is still correct for the
    /// host's own workers.
    pub(super) fn merge(copies: &[(&Lab, &Self)]) -> Option<Self> {
        let (_, newest) = *copies.iter().max_by_key(|(_, copy)| copy.gates.len())?;
        let mut merged = newest.clone();
        for (lab, copy) in copies.iter().filter(|(_, copy)| copy.is_same_as(newest)) {
            merged.rollback = merged.rollback.or(copy.rollback.clone());
            for member in &copy.members {
                match merged.members.iter_mut().find(|known| known.name == member.name) {
                    Some(known) if lab.has(&member.name) => *known = member.clone(),
                    Some(_) => {}
                    None => merged.members.push(member.clone()),
                }
            }
        }
        Some(merged)
    }

    /// Whether two rollouts make the same change. Their start times can differ, because a user may
    /// have begun the change twice, each time with different hosts unreachable.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.began == other.began
            || (&self.image, &self.from, &self.to) == (&other.image, &other.from, &other.to)
    }

    pub fn member(&self, name: &WorkerName) -> Option<&Member> {
        self.members.iter().find(|member| member.name == *name)
    }

    /// Returns the lock that a member must have at its present progress.
    pub fn lock_of(&self, member: &Member) -> Digest {
        match member.progress {
            Progress::Moving | Progress::New => self.to.lock,
            Progress::Old | Progress::Testing | Progress::Returning => member.from,
        }
    }

    pub fn is_testing(&self, name: &WorkerName) -> bool {
        self.member(name).is_some_and(|member| member.progress == Progress::Testing)
    }

    pub fn has_moved_its_canaries(&self) -> bool {
        self.members.iter().all(|member| !member.is_canary || member.progress == Progress::New)
    }

    /// Adds the workers that are not members yet.
    pub fn add_members(&mut self, members: impl IntoIterator<Item = Member>) {
        for member in members {
            if self.member(&member.name).is_none() {
                self.members.push(member);
            }
        }
    }

    pub fn set_progress(&mut self, names: &[WorkerName], progress: Progress) {
        let named = self.members.iter_mut().filter(|member| names.contains(&member.name));
        named.for_each(|member| member.progress = progress);
    }
}

impl From<&Lock> for ImageVersion {
    fn from(lock: &Lock) -> Self {
        Self { lock: lock.digest(), sdks: lock.image.sdks().map(|sdk| sdk.to_string()).collect() }
    }
}

impl Display for ImageVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.sdks[..] {
            [] => write!(formatter, "{}", self.lock.short()),
            sdks => write!(formatter, "{} ({})", ui::list(sdks), self.lock.short()),
        }
    }
}

#[cfg(test)]
impl Rollout {
    /// An upgrade of the image `hip` from the lock `old` to the lock `new`.
    pub fn example(members: Vec<Member>) -> Self {
        let version = |text: &[u8]| ImageVersion { lock: Digest::of(text), sdks: Vec::new() };
        Self {
            image: "hip".parse().unwrap(),
            who: String::new(),
            began: Timestamp::UNIX_EPOCH,
            from: version(b"old"),
            to: version(b"new"),
            edit: None,
            updates_packages: false,
            gate: Gate::Smoke,
            healthy_for: Timeout::minutes(1),
            members,
            gates: Vec::new(),
            rollback: None,
        }
    }
}
