//! Where each worker of a rollout stands, and what comes next.

use std::fmt::{self, Display};

use jiff::Timestamp;
use serde::Serialize;

use super::{Gate, Judgement};
use crate::config::{Lab, Name, SdkEdit, Timeout, WorkerName};
use crate::image::Lock;
use crate::store::Digest;
use crate::ui;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Version {
    pub lock: Digest,
    /// `ROCm 6.4.3`, and so on.
    pub sdks: Vec<String>,
}

impl From<&Lock> for Version {
    fn from(lock: &Lock) -> Self {
        Self { lock: lock.digest(), sdks: lock.image.sdks().map(|sdk| sdk.to_string()).collect() }
    }
}

impl Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.sdks[..] {
            [] => write!(formatter, "{}", self.lock.short()),
            sdks => write!(formatter, "{} ({})", ui::list(sdks), self.lock.short()),
        }
    }
}

/// The rollback of a finished upgrade is that upgrade, with every worker moved, in retreat.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Rollout {
    pub image: Name,
    pub who: String,
    pub began: Timestamp,
    pub from: Version,
    pub to: Version,
    /// What is done to the image's file at the end.
    pub edit: Option<SdkEdit>,
    pub gate: Gate,
    pub healthy_for: Timeout,
    /// In their order: the canaries first.
    pub members: Vec<Member>,
    pub gates: Vec<Judgement>,
    pub retreat: Option<Retreat>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "cause", rename_all = "kebab-case")]
pub enum Retreat {
    Failure {
        why: String,
    },
    /// `rollback`, before the upgrade had ended.
    Abandoned {
        who: String,
    },
    /// `rollback`, afterwards.
    Rollback,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Member {
    pub name: WorkerName,
    /// The rollout's own, unless the worker had been left behind.
    pub from: Digest,
    pub is_canary: bool,
    /// One that was failing already cannot fail the upgrade.
    pub was_healthy: bool,
    pub progress: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Progress {
    Old,
    /// It is down, and the gate has its device.
    Testing,
    Moving,
    New,
    Returning,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Only the journal changes.
    Mark(Vec<WorkerName>, Progress),
    Test(WorkerName),
    /// These are made what the journal says, and then have this progress.
    Settle(Vec<WorkerName>, Progress),
    /// What is left to do is on hosts that are out of reach.
    Wait,
    Finish,
}

impl Rollout {
    /// One from the hosts' copies, each with its host's part of the lab. A host that was out of reach has
    /// an old copy, which is still right about its own workers.
    pub(in crate::fleet) fn joint(copies: &[(&Lab, &Self)]) -> Option<Self> {
        let (_, newest) = *copies.iter().max_by_key(|(_, copy)| copy.gates.len())?;
        let mut joint = newest.clone();
        for (lab, copy) in copies.iter().filter(|(_, copy)| copy.is_same_as(newest)) {
            joint.retreat = joint.retreat.or(copy.retreat.clone());
            for member in &copy.members {
                match joint.members.iter_mut().find(|it| it.name == member.name) {
                    Some(known) if lab.has(&member.name) => *known = member.clone(),
                    Some(_) => {}
                    None => joint.members.push(member.clone()),
                }
            }
        }
        Some(joint)
    }

    /// The same change may have been begun twice, each time with the other hosts out of reach.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.began == other.began
            || (&self.image, &self.from, &self.to) == (&other.image, &other.from, &other.to)
    }

    /// None for a worker that is no member.
    pub fn lock_of(&self, name: &WorkerName) -> Option<Digest> {
        let member = self.member(name)?;
        Some(match member.progress {
            Progress::Moving | Progress::New => self.to.lock,
            Progress::Old | Progress::Testing | Progress::Returning => member.from,
        })
    }

    pub fn member(&self, name: &WorkerName) -> Option<&Member> {
        self.members.iter().find(|member| member.name == *name)
    }

    pub fn is_testing(&self, name: &WorkerName) -> bool {
        self.member(name).is_some_and(|member| member.progress == Progress::Testing)
    }

    pub fn is_past_its_canaries(&self) -> bool {
        self.members.iter().all(|it| !it.is_canary || it.progress == Progress::New)
    }

    /// Those that are members already stay as they are.
    pub fn admit(&mut self, members: impl IntoIterator<Item = Member>) {
        for member in members {
            if self.member(&member.name).is_none() {
                self.members.push(member);
            }
        }
    }

    pub fn mark(&mut self, names: &[WorkerName], progress: Progress) {
        let named = self.members.iter_mut().filter(|member| names.contains(&member.name));
        named.for_each(|member| member.progress = progress);
    }

    /// What has been begun is ended first, so no more than `batch` workers are ever away. Those that are
    /// away on a host out of reach stay so, and count.
    pub fn next(&self, batch: usize, is_in_reach: impl Fn(&WorkerName) -> bool) -> Step {
        use Progress::{Moving, New, Old, Returning, Testing};

        let first = |most: usize, is_it: &dyn Fn(&Member) -> bool| {
            let members = self.members.iter().filter(|it| is_it(it) && is_in_reach(&it.name));
            Some(Vec::from_iter(members.take(most).map(|it| it.name.clone())))
                .filter(|names| !names.is_empty())
        };
        let away = self.members.iter().filter(|it| ![Old, New].contains(&it.progress));
        let room = batch.saturating_sub(away.count());
        let all = |wanted: &[Progress]| first(usize::MAX, &|it| wanted.contains(&it.progress));
        let some = |wanted| first(room, &|it| it.progress == wanted);
        let (step, end) = if self.retreat.is_some() {
            let turning = all(&[Testing, Moving]).or_else(|| some(New));
            let settle = all(&[Returning]).map(|names| Step::Settle(names, Old));
            (settle.or(turning.map(|names| Step::Mark(names, Returning))), Old)
        } else {
            let canary = first(room.min(1), &|it| it.is_canary && it.progress == Old);
            let others = some(Old).filter(|_| self.is_past_its_canaries());
            let step = all(&[Testing])
                .map(|mut names| Step::Test(names.remove(0)))
                .or(all(&[Moving]).map(|names| Step::Settle(names, New)))
                .or(canary.map(|names| Step::Mark(names, Testing)))
                .or(others.map(|names| Step::Mark(names, Moving)));
            (step, New)
        };
        let has_ended = self.members.iter().all(|member| member.progress == end);
        step.unwrap_or(if has_ended { Step::Finish } else { Step::Wait })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;
    use crate::engine::{ContainerInfo, ContainerState};
    use crate::fleet::observe::{Seen, Sightings};
    use crate::fleet::plan::{Fingerprint, Wish, Wishes, plan, steps};

    /// A host, worked on by the real planners. A container's id is its worker's name.
    struct World {
        random: fastrand::Rng,
        rollout: Rollout,
        batch: usize,
        drained: BTreeSet<WorkerName>,
        /// On hosts that cannot be reached for now.
        cut_off: BTreeSet<WorkerName>,
        sightings: Sightings,
        leaving: BTreeSet<String>,
        tested: BTreeSet<WorkerName>,
    }

    fn fingerprint(lock: Digest) -> Fingerprint {
        Fingerprint(BTreeMap::from([("image".to_owned(), lock.short())]))
    }

    impl World {
        fn new(seed: u64) -> Self {
            let mut random = fastrand::Rng::with_seed(seed);
            let (count, canaries) = (random.usize(1..12), random.usize(1..4));
            let member = |index| Member {
                name: format!("w{index}").parse().unwrap(),
                from: Digest::of(b"old"),
                is_canary: index < canaries,
                was_healthy: true,
                progress: Progress::Old,
            };
            let version = |text: &[u8]| Version { lock: Digest::of(text), sdks: Vec::new() };
            let (who, began, edit, gates, retreat) = Default::default();
            let rollout = Rollout {
                image: "hip".parse().unwrap(),
                from: version(b"old"),
                to: version(b"new"),
                gate: Gate::Smoke,
                healthy_for: Timeout::minutes(1),
                members: (0..count).map(member).collect(),
                who,
                began,
                edit,
                gates,
                retreat,
            };
            let names = rollout.members.iter().map(|it| it.name.clone());
            let drained = names.filter(|_| random.u8(..6) == 0).collect();
            let (batch, (cut_off, sightings, leaving, tested)) =
                (random.usize(1..4), Default::default());
            let mut world =
                Self { random, rollout, batch, drained, cut_off, sightings, leaving, tested };
            while world.act(None) {}
            world
        }

        /// One action of `up`, or of a rollout on these workers. False once there is none to take.
        fn act(&mut self, only: Option<&[WorkerName]>) -> bool {
            let wish = |name: &WorkerName| match self.drained.contains(name)
                || self.rollout.is_testing(name)
            {
                true => Wish::Down(String::new()),
                false => Wish::Up {
                    container: name.to_string(),
                    fingerprint: fingerprint(self.rollout.lock_of(name).unwrap()),
                },
            };
            let names = self.rollout.members.iter().map(|it| &it.name);
            let names = names.filter(|name| !self.cut_off.contains(*name));
            let names = names.filter(|name| only.is_none_or(|only| only.contains(name)));
            let wishes = Wishes::from_iter(names.map(|name| (name.clone(), wish(name))));
            let changes = plan(&wishes, &self.sightings, &self.leaving, &BTreeSet::new());
            let steps = steps(&changes, &wishes, &self.sightings);
            if let Some(change) = self.random.choice(&steps.remove) {
                assert!(
                    !self.sightings.remove(&change.name).unwrap().is_running(),
                    "a build is lost"
                );
                self.leaving.remove(&*change.name);
            } else if let Some(change) = self.random.choice(&steps.start) {
                let Wish::Up { fingerprint, .. } = &wishes[&change.name] else { unreachable!() };
                let (id, labels) = (change.name.to_string(), fingerprint.labels());
                let container = ContainerInfo {
                    name: id.clone(),
                    id,
                    labels,
                    state: ContainerState::Running,
                    ..ContainerInfo::default()
                };
                assert!(
                    self.sightings
                        .insert(change.name.clone(), Seen { container, ..Seen::default() })
                        .is_none()
                );
            } else if let Some(change) = self.random.choice(&steps.drain) {
                // Its build ends some time after it has been asked.
                if !self.leaving.insert(change.name.to_string()) && self.random.bool() {
                    self.sightings.get_mut(&change.name).unwrap().container.state =
                        ContainerState::Exited(0);
                }
            } else {
                return false;
            }
            true
        }

        /// One action of a command that knows nothing but the journal, as after a kill.
        fn advance(&mut self, fails: bool) -> bool {
            let failure = fails.then(|| Retreat::Failure { why: String::new() });
            match self.rollout.next(self.batch, |name| !self.cut_off.contains(name)) {
                Step::Wait => assert!(!self.cut_off.is_empty()),
                Step::Finish => return false,
                Step::Mark(names, progress) => self.rollout.mark(&names, progress),
                Step::Test(name) if self.act(Some(std::slice::from_ref(&name))) => {}
                Step::Settle(names, _) if self.act(Some(&names)) => {}
                Step::Test(_) | Step::Settle(_, Progress::New) if fails => {
                    self.rollout.retreat = failure
                }
                Step::Test(name) => {
                    assert!(!self.is_serving(&name));
                    self.rollout.mark(std::slice::from_ref(&name), Progress::Moving);
                    self.tested.insert(name);
                }
                Step::Settle(names, progress) => self.rollout.mark(&names, progress),
            }
            true
        }

        fn is_serving(&self, name: &WorkerName) -> bool {
            self.sightings.get(name).is_some_and(Seen::is_running)
                && !self.leaving.contains(&**name)
        }

        fn has(&self, name: &WorkerName, version: &Version) -> bool {
            self.is_serving(name)
                && fingerprint(version.lock).differences(&self.sightings[name]).is_empty()
        }
    }

    #[test]
    fn an_upgrade_converges_whatever_fails_and_whenever_it_is_killed_cut_off_or_rolled_back() {
        for seed in 0..300 {
            let mut world = World::new(seed);
            let (members, to) = (world.rollout.members.clone(), world.rollout.to.clone());
            let working =
                Vec::from_iter(members.iter().filter(|it| !world.drained.contains(&it.name)));
            for turn in 0.. {
                assert!(turn < 20_000, "seed {seed} does not end");
                match world.random.u8(..200) {
                    0 => world.rollout.retreat = Some(Retreat::Rollback),
                    1..30 => drop(world.act(None)),
                    30..35 => world.cut_off.clear(),
                    35..40 => {
                        let host = members.iter().skip(world.random.usize(..3)).step_by(3);
                        world.cut_off.extend(host.map(|it| it.name.clone()));
                    }
                    luck if !world.advance(luck < 50) => break,
                    _ => {}
                }
                let away = working.iter().filter(|it| !world.is_serving(&it.name)).count();
                assert!(away <= world.batch, "seed {seed}");
                for moved in members.iter().filter(|it| world.has(&it.name, &to)) {
                    let mut needed = members
                        .iter()
                        .filter(|it| it.is_canary && (!moved.is_canary || *it == moved));
                    assert!(needed.all(|it| world.tested.contains(&it.name)), "seed {seed}");
                }
            }
            let end = if world.rollout.retreat.is_some() { &world.rollout.from } else { &to };
            assert!(working.iter().all(|it| world.has(&it.name, end)), "seed {seed}");
            assert!(world.drained.iter().all(|name| !world.is_serving(name)), "seed {seed}");
        }
    }
}
