//! Compares the desired workers with the observed workers. `plan` lists the changes that are needed,
//! and `steps` picks what can be done now.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::observed::{ObservedWorker, ObservedWorkers};
use crate::config::WorkerName;
use crate::engine::{ContainerState, Label, Labels};
use crate::fleet::agent::Phase;
use crate::ui;

#[derive(Clone, Debug)]
pub enum DesiredWorker {
    /// The worker runs in the container of this name.
    Running { container: String, fingerprint: Fingerprint },
    /// The worker is stopped, and the string says why. The container stays, with its log.
    Stopped(String),
    /// The worker has no container, and the string says why.
    Absent(String),
}

pub type DesiredWorkers = BTreeMap<WorkerName, DesiredWorker>;

/// A digest of each aspect of a worker, such as its image or its password. The container's labels hold
/// the digests.
#[derive(Clone, Debug, Default)]
pub struct Fingerprint(pub BTreeMap<String, String>);

impl Fingerprint {
    /// A catch-all aspect, whose digest covers all of the container's settings. This aspect changes along with
    /// almost every other aspect, so it is reported only when it is the only difference.
    pub const ALL_SETTINGS: &str = "set-up";

    pub fn labels(&self) -> Labels {
        self.0
            .iter()
            .map(|(aspect, digest)| (Label::Digest(aspect).key(), digest.clone()))
            .collect()
    }

    /// Returns the aspects in which the worker's container is out of date.
    pub fn differences(&self, worker: &ObservedWorker) -> Vec<String> {
        let label = |aspect: &str| worker.container.label(Label::Digest(aspect));
        let changed = self.0.iter().filter(|(aspect, digest)| label(aspect) != Some(digest));
        let mut aspects: Vec<String> = changed.map(|(aspect, _)| aspect.clone()).collect();
        if aspects.len() > 1 {
            aspects.retain(|aspect| aspect != Self::ALL_SETTINGS);
        }
        aspects
    }
}

/// `Replace`, `Drain` and `Remove` let a running build finish first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Keep,
    Start,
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

/// Returns one change for each desired worker. `leaving` holds the ids of the containers that have
/// been asked to leave the master. `started` holds the workers that this command has already tried to
/// start. Those workers are not started again.
pub fn plan(
    desired: &DesiredWorkers,
    observed: &ObservedWorkers,
    leaving: &BTreeSet<String>,
    started: &BTreeSet<WorkerName>,
) -> Vec<Change> {
    let change = |(name, desired): (&WorkerName, &DesiredWorker)| {
        let (action, why) = match desired {
            DesiredWorker::Running { .. } if started.contains(name) => {
                (Action::Keep, String::new())
            }
            _ => action_for(desired, observed.get(name), leaving),
        };
        Change { name: name.clone(), action, why }
    };
    desired.iter().map(change).collect()
}

fn action_for(
    desired: &DesiredWorker,
    observed: Option<&ObservedWorker>,
    leaving: &BTreeSet<String>,
) -> (Action, String) {
    use DesiredWorker::{Absent, Running, Stopped};

    match (desired, observed) {
        (Running { .. }, None) => (Action::Start, String::new()),
        (Running { fingerprint, .. }, Some(worker)) => {
            match reason_to_replace(fingerprint, worker, leaving) {
                Some(why) => (Action::Replace, why),
                None => (Action::Keep, String::new()),
            }
        }
        (Stopped(why), Some(worker)) if worker.is_running() => (Action::Drain, why.clone()),
        // Keep the container only if it exited with 0. After any other status, the engine would start
        // the container again at the next boot.
        (Stopped(why), Some(worker)) if worker.container.state == ContainerState::Exited(0) => {
            (Action::Keep, why.clone())
        }
        (Stopped(why) | Absent(why), Some(_)) => (Action::Remove, why.clone()),
        (Stopped(why) | Absent(why), None) => (Action::Keep, why.clone()),
    }
}

fn reason_to_replace(
    fingerprint: &Fingerprint,
    worker: &ObservedWorker,
    leaving: &BTreeSet<String>,
) -> Option<String> {
    let differences = fingerprint.differences(worker);
    if !differences.is_empty() {
        Some(format!("its {} changed", ui::list(differences)))
    } else if !worker.is_running() {
        Some("its container is not running".to_owned())
    } else if leaving.contains(&worker.container.id) {
        Some("a restart or a drain was requested".to_owned())
    } else {
        // A failed worker has no build to lose, and a new container shows whether the failure persists.
        matches!(worker.report.phase, Phase::Failed { .. })
            .then(|| "the worker has failed".to_owned())
    }
}

/// The steps that can be taken now: first `drain`, then `remove`, then `start`. A removal or a start
/// that depends on a draining worker is left out until that worker has stopped.
#[derive(Debug, Default)]
pub struct Steps<'a> {
    pub drain: Vec<&'a Change>,
    pub remove: Vec<&'a Change>,
    pub start: Vec<&'a Change>,
}

impl Steps<'_> {
    pub fn is_empty(&self) -> bool {
        self.drain.is_empty() && self.remove.is_empty() && self.start.is_empty()
    }
}

/// Returns the steps that can be taken now. A worker cannot start while its old container runs, because the
/// master refuses a second login under one name. A worker also cannot start while another container runs on
/// its device. Containers are named after their devices, so comparing the names finds such a container.
pub fn steps<'a>(
    changes: &'a [Change],
    desired: &DesiredWorkers,
    observed: &ObservedWorkers,
) -> Steps<'a> {
    let pending = || changes.iter().filter(|change| change.action != Action::Keep);
    let (drain, remove): (Vec<_>, Vec<_>) = pending()
        .filter(|change| observed.contains_key(&change.name))
        .partition(|change| observed[&change.name].is_running());
    let can_start = |change: &&Change| {
        let DesiredWorker::Running { container, .. } = &desired[&change.name] else { return false };
        let blocks = |draining: &&Change| {
            draining.name == change.name || observed[&draining.name].container.name == *container
        };
        !drain.iter().any(blocks)
    };
    Steps { start: pending().filter(can_start).collect(), drain, remove }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::ContainerInfo;
    use crate::fleet::agent::FailureReason;

    fn fingerprint(version: u8) -> Fingerprint {
        Fingerprint([("image".to_owned(), version.to_string())].into())
    }

    fn worker(container: &str, fingerprint: &Fingerprint, state: ContainerState) -> ObservedWorker {
        let (name, labels) = (container.to_owned(), fingerprint.labels());
        let id = fastrand::u64(..).to_string();
        ObservedWorker {
            container: ContainerInfo { id, name, labels, state, ..ContainerInfo::default() },
            ..ObservedWorker::default()
        }
    }

    #[test]
    fn each_pair_of_a_desired_and_an_observed_state_has_its_action() {
        use Action::{Drain, Keep, Remove, Replace, Start};
        use ContainerState::{Exited, Running};

        let up = DesiredWorker::Running { container: "c".to_owned(), fingerprint: fingerprint(1) };
        let [stopped, absent] =
            [DesiredWorker::Stopped, DesiredWorker::Absent].map(|state| state(String::new()));
        let has = |version, state| Some(worker("c", &fingerprint(version), state));
        let mut failed = worker("c", &fingerprint(1), Running);
        failed.report.phase = Phase::Failed { reason: FailureReason::Probe, detail: String::new() };
        for (desired, observed, is_leaving, action) in [
            (&up, None, false, Start),
            (&up, has(1, Running), false, Keep),
            (&up, has(1, Running), true, Replace),
            (&up, has(2, Running), false, Replace),
            (&up, has(1, Exited(0)), false, Replace),
            (&up, Some(failed), false, Replace),
            (&stopped, None, false, Keep),
            (&stopped, has(1, Running), false, Drain),
            (&stopped, has(1, Exited(0)), false, Keep),
            (&stopped, has(1, Exited(143)), false, Remove),
            (&absent, None, false, Keep),
            (&absent, has(1, Running), false, Remove),
            (&absent, has(1, Exited(0)), false, Remove),
        ] {
            let leaving = observed.iter().filter(|_| is_leaving).map(|it| it.container.id.clone());
            let (found, _) = action_for(desired, observed.as_ref(), &leaving.collect());
            assert_eq!(found, action, "{desired:?} {observed:?}");
        }
    }

    /// Workers get random new devices and images, and `up` is interrupted at random points.
    #[test]
    fn any_fleet_converges_without_removing_a_running_worker_or_starting_a_second_container() {
        fastrand::seed(1);
        let name = |number: usize| format!("w{number}").parse::<WorkerName>().unwrap();
        let devices = || {
            let mut devices = ["a", "b", "c", "d", "e"];
            fastrand::shuffle(&mut devices);
            devices.into_iter().enumerate().filter(|_| fastrand::u8(..4) > 0)
        };
        let random_fingerprint =
            |device: &str| fingerprint(device.as_bytes()[0] + 100 * fastrand::u8(..2));
        for _ in 0..500 {
            let states = [
                ContainerState::Running,
                ContainerState::Running,
                ContainerState::Created,
                ContainerState::Exited(0),
                ContainerState::Exited(143),
            ];
            let mut observed: ObservedWorkers = devices()
                .map(|(at, it)| {
                    (
                        name(at),
                        worker(it, &random_fingerprint(it), fastrand::choice(states).unwrap()),
                    )
                })
                .collect();
            let mut desired: DesiredWorkers =
                (0..5).map(|at| (name(at), DesiredWorker::Absent(String::new()))).collect();
            desired.extend(devices().map(|(at, it)| match fastrand::u8(..5) {
                0 => (name(at), DesiredWorker::Stopped(String::new())),
                _ => (
                    name(at),
                    DesiredWorker::Running {
                        container: it.to_owned(),
                        fingerprint: random_fingerprint(it),
                    },
                ),
            }));

            let mut leaving = BTreeSet::new();
            for _round in 0..100 {
                let changes = plan(&desired, &observed, &leaving, &BTreeSet::new());
                let Steps { drain, remove, start } = steps(&changes, &desired, &observed);
                leaving.extend(drain.iter().map(|it| observed[&it.name].container.id.clone()));
                for change in remove {
                    assert!(!observed.remove(&change.name).unwrap().is_running());
                }
                for change in start.into_iter().take(fastrand::usize(..4)) {
                    let DesiredWorker::Running { container, fingerprint } = &desired[&change.name]
                    else {
                        panic!()
                    };
                    observed.retain(|_, it| {
                        it.container.name != *container
                            || it.container.state != ContainerState::Exited(0)
                    });
                    assert!(observed.values().all(|it| it.container.name != *container));
                    let started = worker(container, fingerprint, ContainerState::Running);
                    assert!(observed.insert(change.name.clone(), started).is_none());
                }
                for it in observed
                    .values_mut()
                    .filter(|it| leaving.contains(&it.container.id) && fastrand::bool())
                {
                    it.container.state = ContainerState::Exited(0);
                }
            }
            let changes = plan(&desired, &observed, &leaving, &BTreeSet::new());
            assert!(changes.iter().all(|change| change.action == Action::Keep), "{changes:?}");
            for (name, wanted) in &desired {
                let is_running = observed.get(name).is_some_and(ObservedWorker::is_running);
                assert_eq!(is_running, matches!(wanted, DesiredWorker::Running { .. }));
            }
        }
    }
}
