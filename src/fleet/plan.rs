//! From what is wanted and what is there to what must change, and to the steps that can be taken now.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::observe::{Phase, Seen, Sightings};
use crate::config::WorkerName;
use crate::engine::{ContainerState, Label, Labels};
use crate::ui;

/// A digest of each aspect of a worker, kept in its container's labels.
#[derive(Clone, Debug, Default)]
pub struct Fingerprint(pub BTreeMap<String, String>);

impl Fingerprint {
    /// The aspect that covers all else. It changes with most of the others.
    pub const REST: &str = "set-up";

    pub fn labels(&self) -> Labels {
        self.0
            .iter()
            .map(|(aspect, digest)| (Label::Digest(aspect).key(), digest.clone()))
            .collect()
    }

    pub fn differences(&self, seen: &Seen) -> Vec<String> {
        let has = |aspect: &str| seen.container.label(Label::Digest(aspect));
        let changed = self.0.iter().filter(|(aspect, digest)| has(aspect) != Some(digest));
        let mut aspects: Vec<String> = changed.map(|(aspect, _)| aspect.clone()).collect();
        if aspects.len() > 1 {
            aspects.retain(|aspect| aspect != Self::REST);
        }
        aspects
    }
}

#[derive(Clone, Debug)]
pub enum Wish {
    /// In the container of this name.
    Up { container: String, fingerprint: Fingerprint },
    /// For this reason. Its container stays, with its log.
    Down(String),
    /// For this reason.
    Gone(String),
}

pub type Wishes = BTreeMap<WorkerName, Wish>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Keep,
    Start,
    /// Each of these lets a running build finish first.
    Replace,
    Drain,
    Remove,
}

#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub name: WorkerName,
    pub action: Action,
    pub why: String,
}

/// `leaving` has the containers that have been asked to. A worker in `tried` has had its one start.
pub fn plan(
    wishes: &Wishes,
    sightings: &Sightings,
    leaving: &BTreeSet<String>,
    tried: &BTreeSet<WorkerName>,
) -> Vec<Change> {
    let change = |(name, wish): (&WorkerName, &Wish)| {
        let (action, why) = match (wish, sightings.get(name)) {
            (Wish::Up { .. }, _) if tried.contains(name) => (Action::Keep, String::new()),
            (Wish::Up { .. }, None) => (Action::Start, String::new()),
            (Wish::Up { fingerprint, .. }, Some(seen)) => match flaw(fingerprint, seen, leaving) {
                Some(why) => (Action::Replace, why),
                None => (Action::Keep, String::new()),
            },
            (Wish::Down(why), Some(seen)) if seen.is_running() => (Action::Drain, why.clone()),
            // After any other end, the engine would start it again at the next boot.
            (Wish::Down(why), Some(seen)) if seen.container.state == ContainerState::Exited(0) => {
                (Action::Keep, why.clone())
            }
            (Wish::Down(why) | Wish::Gone(why), Some(_)) => (Action::Remove, why.clone()),
            (Wish::Down(why) | Wish::Gone(why), None) => (Action::Keep, why.clone()),
        };
        Change { name: name.clone(), action, why }
    };
    wishes.iter().map(change).collect()
}

/// A worker that has failed has no build to lose, and a new one gives a fresh verdict.
fn flaw(fingerprint: &Fingerprint, seen: &Seen, leaving: &BTreeSet<String>) -> Option<String> {
    let differences = fingerprint.differences(seen);
    if !differences.is_empty() {
        Some(format!("its {} changed", ui::list(differences)))
    } else if !seen.is_running() {
        Some("it is not running".to_owned())
    } else if leaving.contains(&seen.container.id) {
        Some("it has been asked to leave, and starts afresh".to_owned())
    } else {
        matches!(seen.report.phase, Phase::Failed { .. }).then(|| "it has failed".to_owned())
    }
}

/// In this order. What is not here waits for a worker to leave.
#[derive(Debug, Default)]
pub struct Steps<'a> {
    pub drain: Vec<&'a Change>,
    pub remove: Vec<&'a Change>,
    pub start: Vec<&'a Change>,
}

/// A worker starts once its name and its device are free: the master refuses a second connection
/// under one name.
pub fn steps<'a>(changes: &'a [Change], wishes: &Wishes, sightings: &Sightings) -> Steps<'a> {
    let mut steps = Steps::default();
    for change in changes.iter().filter(|change| change.action != Action::Keep) {
        match sightings.get(&change.name) {
            Some(seen) if seen.is_running() => steps.drain.push(change),
            Some(_) => steps.remove.push(change),
            None => {}
        }
    }
    let can_start = |change: &&Change| {
        let Wish::Up { container, .. } = &wishes[&change.name] else { return false };
        let is_in_the_way = |it: &&Change| {
            it.name == change.name || sightings[&it.name].container.name == *container
        };
        change.action != Action::Keep && !steps.drain.iter().any(is_in_the_way)
    };
    Steps { start: changes.iter().filter(can_start).collect(), ..steps }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::ContainerInfo;

    fn fingerprint(version: u8) -> Fingerprint {
        Fingerprint([("image".to_owned(), version.to_string())].into())
    }

    fn seen(container: &str, fingerprint: &Fingerprint, life: ContainerState) -> Seen {
        let (name, labels) = (container.to_owned(), fingerprint.labels());
        let id = fastrand::u64(..).to_string();
        Seen {
            container: ContainerInfo { id, name, labels, state: life, ..ContainerInfo::default() },
            ..Seen::default()
        }
    }

    /// Names change their devices and images at random, and `up` is cut off at random.
    #[test]
    fn any_fleet_converges_and_no_running_worker_is_removed_or_doubled() {
        fastrand::seed(1);
        let name = |number: usize| format!("w{number}").parse::<WorkerName>().unwrap();
        let devices = || {
            let mut devices = ["a", "b", "c", "d", "e"];
            fastrand::shuffle(&mut devices);
            devices.into_iter().enumerate().filter(|_| fastrand::u8(..4) > 0)
        };
        let marked = |device: &str| fingerprint(device.as_bytes()[0] + 100 * fastrand::u8(..2));
        for _ in 0..500 {
            let lives = [
                ContainerState::Running,
                ContainerState::Running,
                ContainerState::Created,
                ContainerState::Exited(0),
                ContainerState::Exited(143),
            ];
            let mut sightings: Sightings = devices()
                .map(|(at, it)| (name(at), seen(it, &marked(it), fastrand::choice(lives).unwrap())))
                .collect();
            let mut wishes: Wishes =
                (0..5).map(|at| (name(at), Wish::Gone(String::new()))).collect();
            wishes.extend(devices().map(|(at, it)| match fastrand::u8(..5) {
                0 => (name(at), Wish::Down(String::new())),
                _ => (name(at), Wish::Up { container: it.to_owned(), fingerprint: marked(it) }),
            }));

            let mut leaving = BTreeSet::new();
            for _round in 0..100 {
                let changes = plan(&wishes, &sightings, &leaving, &BTreeSet::new());
                let Steps { drain, remove, start } = steps(&changes, &wishes, &sightings);
                leaving.extend(drain.iter().map(|it| sightings[&it.name].container.id.clone()));
                for change in remove {
                    assert!(!sightings.remove(&change.name).unwrap().is_running());
                }
                for change in start.into_iter().take(fastrand::usize(..4)) {
                    let Wish::Up { container, fingerprint } = &wishes[&change.name] else {
                        panic!()
                    };
                    sightings.retain(|_, it| {
                        it.container.name != *container
                            || it.container.state != ContainerState::Exited(0)
                    });
                    assert!(sightings.values().all(|it| it.container.name != *container));
                    let started = seen(container, fingerprint, ContainerState::Running);
                    assert!(sightings.insert(change.name.clone(), started).is_none());
                }
                for it in sightings
                    .values_mut()
                    .filter(|it| leaving.contains(&it.container.id) && fastrand::bool())
                {
                    it.container.state = ContainerState::Exited(0);
                }
            }
            let changes = plan(&wishes, &sightings, &leaving, &BTreeSet::new());
            assert!(changes.iter().all(|change| change.action == Action::Keep), "{changes:?}");
            for (name, wish) in &wishes {
                let is_running = sightings.get(name).is_some_and(Seen::is_running);
                assert_eq!(is_running, matches!(wish, Wish::Up { .. }));
            }
        }
    }
}
