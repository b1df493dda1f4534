//! The rollouts that have ended, and what they say of an image's past.

use std::fmt::{self, Display};

use jiff::Timestamp;
use serde::Serialize;

use super::plan::Version;
use super::{Judgement, Retreat, Rollout};
use crate::config::{Name, SdkEdit};
use crate::store::Digest;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Entry {
    pub image: Name,
    pub who: String,
    pub began: Timestamp,
    pub ended: Timestamp,
    pub from: Version,
    pub to: Version,
    /// What botyard itself did to the image's file.
    pub edit: Option<SdkEdit>,
    pub ending: Ending,
    /// Of one that was reverted.
    pub why: Option<String>,
    pub gates: Vec<Judgement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Upgraded,
    /// The workers have `from` again.
    Reverted,
    RolledBack,
}

impl From<Rollout> for Entry {
    fn from(Rollout { image, who, began, from, to, edit, gates, retreat, .. }: Rollout) -> Self {
        let (ending, why, from, to) = match retreat {
            None => (Ending::Upgraded, None, from, to),
            Some(Retreat::Failure { why }) => (Ending::Reverted, Some(why), from, to),
            Some(Retreat::Abandoned { who }) => {
                (Ending::Reverted, Some(format!("{who} rolled it back")), from, to)
            }
            Some(Retreat::Rollback) => (Ending::RolledBack, None, to, from),
        };
        Self { image, who, began, ended: Timestamp::now(), from, to, edit, ending, why, gates }
    }
}

impl Rollout {
    /// An upgrade can be undone while a host is away, whose copy then still goes forward.
    pub(in crate::fleet) fn in_view_of(self, history: &[Entry]) -> Self {
        let own = history.iter().find(|entry| entry.began == self.began);
        let failure = own.and_then(|entry| entry.why.clone()).map(|why| Retreat::Failure { why });
        Self { retreat: self.retreat.or(failure), ..self }
    }
}

impl Display for Entry {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { image, from, to, .. } = self;
        match self.ending {
            Ending::Upgraded => write!(formatter, "upgraded {image} from {from} to {to}"),
            Ending::RolledBack => write!(formatter, "rolled {image} back from {from} to {to}"),
            Ending::Reverted => {
                write!(formatter, "reverted the upgrade of {image} from {from} to {to}")
            }
        }
    }
}

/// Whether this lock's last rollout did not end well.
pub fn has_refused(history: &[Entry], image: &Name, lock: Digest) -> bool {
    let last = history.iter().rfind(|entry| entry.image == *image && entry.to.lock == lock);
    last.is_some_and(|entry| entry.ending == Ending::Reverted)
}

/// The last version but `current` that was healthy everywhere, and has not been rolled back since.
pub fn before(history: &[Entry], image: &Name, current: Digest) -> Option<Version> {
    let mut healthy: Vec<&Version> = Vec::new();
    for Entry { from, to, ending, .. } in history.iter().filter(|entry| entry.image == *image) {
        match ending {
            // It was only of workers that had been left behind.
            Ending::Upgraded if healthy.last() == Some(&to) => {}
            Ending::Upgraded => healthy.extend([from, to]),
            Ending::RolledBack => while healthy.pop_if(|last| *last != to).is_some() {},
            Ending::Reverted => {}
        }
    }
    healthy.into_iter().rfind(|version| version.lock != current).cloned()
}
