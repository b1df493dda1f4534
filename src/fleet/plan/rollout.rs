//! Decides the next step of a rollout from the workers' progress alone, so any command can resume a rollout.

use crate::config::WorkerName;
use crate::fleet::state::{Member, Progress, Rollout};

#[derive(Debug, PartialEq)]
pub enum RolloutStep {
    /// Write this progress for these workers to the journal, and change nothing else.
    SetProgress(Vec<WorkerName>, Progress),
    /// Run the gate on this canary's device.
    RunGate(WorkerName),
    /// Reconcile these workers with the journal, and then record this progress for them.
    Reconcile(Vec<WorkerName>, Progress),
    /// All remaining work is on unreachable hosts.
    WaitForHosts,
    Finish,
}

/// Returns the rollout's next step. At most `batch` workers are detached from the master at any time,
/// because the workers that have begun to move finish before other workers begin. A detached worker on
/// an unreachable host counts towards that limit.
pub fn next_step(
    rollout: &Rollout,
    batch: usize,
    is_reachable: impl Fn(&WorkerName) -> bool,
) -> RolloutStep {
    use Progress::{Moving, New, Old, Returning, Testing};

    let first = |count: usize, is_wanted: &dyn Fn(&Member) -> bool| {
        let members =
            rollout.members.iter().filter(|member| is_wanted(member) && is_reachable(&member.name));
        let names = Vec::from_iter(members.take(count).map(|member| member.name.clone()));
        (!names.is_empty()).then_some(names)
    };
    let detached = rollout.members.iter().filter(|member| ![Old, New].contains(&member.progress));
    let room = batch.saturating_sub(detached.count());
    let all_at =
        |stages: &[Progress]| first(usize::MAX, &|member| stages.contains(&member.progress));
    let batch_at = |stage| first(room, &|member| member.progress == stage);

    let (step, end) = if rollout.rollback.is_some() {
        let next_to_return = all_at(&[Testing, Moving]).or_else(|| batch_at(New));
        let step = all_at(&[Returning])
            .map(|names| RolloutStep::Reconcile(names, Old))
            .or(next_to_return.map(|names| RolloutStep::SetProgress(names, Returning)));
        (step, Old)
    } else {
        let canary = first(room.min(1), &|member| member.is_canary && member.progress == Old);
        let others = batch_at(Old).filter(|_| rollout.has_moved_its_canaries());
        let step = all_at(&[Testing])
            .map(|mut names| RolloutStep::RunGate(names.remove(0)))
            .or(all_at(&[Moving]).map(|names| RolloutStep::Reconcile(names, New)))
            .or(canary.map(|names| RolloutStep::SetProgress(names, Testing)))
            .or(others.map(|names| RolloutStep::SetProgress(names, Moving)));
        (step, New)
    };
    let has_ended = rollout.members.iter().all(|member| member.progress == end);
    step.unwrap_or(if has_ended { RolloutStep::Finish } else { RolloutStep::WaitForHosts })
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;
    use crate::engine::{ContainerInfo, ContainerState};
    use crate::fleet::plan::{
        DesiredWorker, DesiredWorkers, Fingerprint, ObservedWorker, plan, steps,
    };
    use crate::fleet::state::RollbackCause;
    use crate::store::Digest;

    /// A simulated host, driven by the real planners. A container's id is its worker's name.
    struct Simulation {
        random: fastrand::Rng,
        rollout: Rollout,
        batch: usize,
        drained: BTreeSet<WorkerName>,
        /// The workers whose hosts do not answer at present.
        unreachable: BTreeSet<WorkerName>,
        observed: BTreeMap<WorkerName, ObservedWorker>,
        leaving: BTreeSet<String>,
        tested: BTreeSet<WorkerName>,
    }

    fn fingerprint(lock: Digest) -> Fingerprint {
        Fingerprint(BTreeMap::from([("image".to_owned(), lock.short())]))
    }

    impl Simulation {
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
            let rollout = Rollout::example((0..count).map(member).collect());
            let names = rollout.members.iter().map(|it| it.name.clone());
            let drained = names.filter(|_| random.u8(..6) == 0).collect();
            let (batch, (unreachable, observed, leaving, tested)) =
                (random.usize(1..4), Default::default());
            let mut simulation =
                Self { random, rollout, batch, drained, unreachable, observed, leaving, tested };
            while simulation.act(None) {}
            simulation
        }

        /// Takes one action of `up`, or of a rollout if `only` lists its workers. Returns false if no
        /// action is left.
        fn act(&mut self, only: Option<&[WorkerName]>) -> bool {
            let wanted = |name: &WorkerName| match self.drained.contains(name)
                || self.rollout.is_testing(name)
            {
                true => DesiredWorker::Stopped(String::new()),
                false => DesiredWorker::Running {
                    container: name.to_string(),
                    fingerprint: fingerprint(
                        self.rollout.lock_of(self.rollout.member(name).unwrap()),
                    ),
                },
            };
            let names = self.rollout.members.iter().map(|it| &it.name);
            let names = names.filter(|name| !self.unreachable.contains(*name));
            let names = names.filter(|name| only.is_none_or(|only| only.contains(name)));
            let desired = DesiredWorkers::from_iter(names.map(|name| (name.clone(), wanted(name))));
            let changes = plan(&desired, &self.observed, &self.leaving, &BTreeSet::new());
            let steps = steps(&changes, &desired, &self.observed);
            if let Some(change) = self.random.choice(&steps.remove) {
                assert!(
                    !self.observed.remove(&change.name).unwrap().is_running(),
                    "a build is lost"
                );
                self.leaving.remove(&*change.name);
            } else if let Some(change) = self.random.choice(&steps.start) {
                let DesiredWorker::Running { fingerprint, .. } = &desired[&change.name] else {
                    unreachable!()
                };
                let (id, labels) = (change.name.to_string(), fingerprint.labels());
                let container = ContainerInfo {
                    name: id.clone(),
                    id,
                    labels,
                    state: ContainerState::Running,
                    ..ContainerInfo::default()
                };
                assert!(
                    self.observed
                        .insert(
                            change.name.clone(),
                            ObservedWorker { container, ..ObservedWorker::default() }
                        )
                        .is_none()
                );
            } else if let Some(change) = self.random.choice(&steps.drain) {
                // The build ends some time after the worker was asked to leave.
                if !self.leaving.insert(change.name.to_string()) && self.random.bool() {
                    self.observed.get_mut(&change.name).unwrap().container.state =
                        ContainerState::Exited(0);
                }
            } else {
                return false;
            }
            true
        }

        /// Takes one action of the rollout using only the journal, like a command that resumes after
        /// a kill.
        fn advance(&mut self, fails: bool) -> bool {
            let failure = fails.then(|| RollbackCause::Failure { why: String::new() });
            match next_step(&self.rollout, self.batch, |name| !self.unreachable.contains(name)) {
                RolloutStep::WaitForHosts => assert!(!self.unreachable.is_empty()),
                RolloutStep::Finish => return false,
                RolloutStep::SetProgress(names, progress) => {
                    self.rollout.set_progress(&names, progress)
                }
                RolloutStep::RunGate(name) if self.act(Some(std::slice::from_ref(&name))) => {}
                RolloutStep::Reconcile(names, _) if self.act(Some(&names)) => {}
                RolloutStep::RunGate(_) | RolloutStep::Reconcile(_, Progress::New) if fails => {
                    self.rollout.rollback = failure
                }
                RolloutStep::RunGate(name) => {
                    assert!(!self.is_serving(&name));
                    self.rollout.set_progress(std::slice::from_ref(&name), Progress::Moving);
                    self.tested.insert(name);
                }
                RolloutStep::Reconcile(names, progress) => {
                    self.rollout.set_progress(&names, progress)
                }
            }
            true
        }

        fn is_serving(&self, name: &WorkerName) -> bool {
            self.observed.get(name).is_some_and(ObservedWorker::is_running)
                && !self.leaving.contains(&**name)
        }

        fn has(&self, name: &WorkerName, lock: Digest) -> bool {
            self.is_serving(name) && fingerprint(lock).differences(&self.observed[name]).is_empty()
        }
    }

    #[test]
    fn an_upgrade_converges_whatever_fails_and_whenever_it_is_killed_cut_off_or_rolled_back() {
        for seed in 0..300 {
            let mut simulation = Simulation::new(seed);
            let (members, to) = (simulation.rollout.members.clone(), simulation.rollout.to.lock);
            let working =
                Vec::from_iter(members.iter().filter(|it| !simulation.drained.contains(&it.name)));
            for turn in 0.. {
                assert!(turn < 20_000, "seed {seed} does not end");
                match simulation.random.u8(..200) {
                    0 => simulation.rollout.rollback = Some(RollbackCause::Requested),
                    1..30 => drop(simulation.act(None)),
                    30..35 => simulation.unreachable.clear(),
                    35..40 => {
                        let host = members.iter().skip(simulation.random.usize(..3)).step_by(3);
                        simulation.unreachable.extend(host.map(|it| it.name.clone()));
                    }
                    luck if !simulation.advance(luck < 50) => break,
                    _ => {}
                }
                let away = working.iter().filter(|it| !simulation.is_serving(&it.name)).count();
                assert!(away <= simulation.batch, "seed {seed}");
                for moved in members.iter().filter(|it| simulation.has(&it.name, to)) {
                    let mut needed = members
                        .iter()
                        .filter(|it| it.is_canary && (!moved.is_canary || *it == moved));
                    assert!(needed.all(|it| simulation.tested.contains(&it.name)), "seed {seed}");
                }
            }
            let end = if simulation.rollout.rollback.is_some() {
                simulation.rollout.from.lock
            } else {
                to
            };
            assert!(working.iter().all(|it| simulation.has(&it.name, end)), "seed {seed}");
            assert!(
                simulation.drained.iter().all(|name| !simulation.is_serving(name)),
                "seed {seed}"
            );
        }
    }
}
