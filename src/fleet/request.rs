//! What a command asks of one host, and the plan that follows from one observation of the host.

use std::collections::BTreeSet;

use super::desired::{DesiredHost, WorkerAssignments, WorkerSpec};
use super::host::HostConnection;
use super::plan::{
    Change, DesiredWorker, DesiredWorkers, DeviceAssignment, ObservedHost, WorkerState, plan,
};
use super::state::Journal;
use crate::config::WorkerName;
use crate::error::{Error, Result};
use crate::worker::Worker;

#[derive(Clone, Copy)]
pub enum Operation<'a> {
    Up(&'a DesiredHost<'a>),
    Undrain(&'a DesiredHost<'a>),
    /// Replaces the workers' containers, and empties these volumes before the new containers start.
    Restart(&'a DesiredHost<'a>, &'a [Cleanable]),
    /// Makes some workers match the rollout in the journal.
    Rollout(&'a DesiredHost<'a>),
    Drain,
    Down,
}

/// A volume that `restart` can empty.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Cleanable {
    Work,
    Ccache,
}

pub struct ReconcileRequest<'a> {
    pub operation: Operation<'a>,
    /// The workers that the request is for. An empty list means every worker.
    pub names: Vec<WorkerName>,
}

/// One observation of a host, with the state that a request wants for each worker.
pub struct HostPlan<'a> {
    /// The observed host. Its journal has been updated in memory with the request and any new device
    /// bindings.
    pub observed: ObservedHost,
    /// The journal in `observed` differs from the one on the host.
    pub has_unsaved_journal: bool,
    /// Empty for a request that does not read the lab's files.
    pub assignments: WorkerAssignments<'a>,
    pub desired: DesiredWorkers,
}

impl<'a> ReconcileRequest<'a> {
    pub fn for_all(operation: Operation<'a>) -> Self {
        Self { operation, names: Vec::new() }
    }

    pub fn desired_host(&self) -> Option<&'a DesiredHost<'a>> {
        match self.operation {
            Operation::Up(host)
            | Operation::Undrain(host)
            | Operation::Restart(host, _)
            | Operation::Rollout(host) => Some(host),
            Operation::Drain | Operation::Down => None,
        }
    }

    pub fn volumes_to_clean(&self) -> &'a [Cleanable] {
        match self.operation {
            Operation::Restart(_, volumes) => volumes,
            _ => &[],
        }
    }

    /// Returns the names of the worker's volumes that the request empties.
    pub fn volumes_to_clean_for(&self, worker: &Worker) -> Vec<String> {
        let name = |kind: &Cleanable| match kind {
            Cleanable::Work => worker.work_volume(),
            Cleanable::Ccache => worker.ccache_volume(),
        };
        self.volumes_to_clean().iter().map(name).collect()
    }

    pub fn includes(&self, name: &WorkerName) -> bool {
        self.names.is_empty() || self.names.contains(name)
    }

    /// Observes the host, and plans a request that the host's journal does not have yet.
    pub async fn plan(&self, host: &HostConnection<'_>) -> Result<HostPlan<'a>> {
        let mut observed = host.observe().await?;
        let stored = observed.journal.clone();
        self.record_in(&mut observed);
        self.plan_for(observed, &stored)
    }

    /// Observes the host, and plans a request that is already in the journal. Fails if a later `up` or `down`
    /// has superseded the request.
    pub async fn replan(&self, host: &HostConnection<'_>) -> Result<HostPlan<'a>> {
        let observed = host.observe().await?;
        let stored = observed.journal.clone();
        if self.is_superseded(&stored) {
            return Err(Error::work("a later `up` or `down` has taken over"));
        }
        self.plan_for(observed, &stored)
    }

    fn plan_for(&self, mut observed: ObservedHost, stored: &Journal) -> Result<HostPlan<'a>> {
        let ObservedHost { journal, workers } = &mut observed;
        journal.record_images(workers.iter().map(|(name, worker)| (name, &worker.container)));
        let assignments = match self.desired_host() {
            Some(host) => host.assign(journal)?,
            None => WorkerAssignments::default(),
        };
        let mut desired = DesiredWorkers::new();
        let names = BTreeSet::from_iter(
            assignments.devices.keys().chain(workers.keys()).chain(&self.names),
        );
        for name in names.into_iter().filter(|name| self.includes(name)) {
            desired.extend(
                self.desired_state(name, &assignments, journal)?.map(|state| (name.clone(), state)),
            );
        }
        Ok(HostPlan { has_unsaved_journal: journal != stored, observed, assignments, desired })
    }

    fn record_in(&self, ObservedHost { journal, workers }: &mut ObservedHost) {
        match self.operation {
            Operation::Up(host) => {
                journal.last_up = Some(host.digest(&journal.salt));
                journal.image_files.extend(host.image_files());
            }
            Operation::Undrain(host) => {
                host.adopt_moved_workers(journal);
                journal.drained.retain(|name| !self.names.contains(name));
                journal.last_up.get_or_insert(host.digest(&journal.salt));
            }
            Operation::Restart(host, _) => {
                // Every plan replaces the containers in `leaving`. If this restart is interrupted, a
                // later `up` therefore finishes the restart.
                let chosen = self.names.iter().filter_map(|name| workers.get(name));
                journal.leaving.extend(chosen.map(|worker| worker.container.id.clone()));
                journal.last_up.get_or_insert(host.digest(&journal.salt));
            }
            Operation::Rollout(_) => {}
            Operation::Drain => journal.drained.extend(self.names.iter().cloned()),
            Operation::Down => journal.last_up = None,
        }
    }

    fn is_superseded(&self, journal: &Journal) -> bool {
        match self.operation {
            Operation::Up(host) => journal.last_up != Some(host.digest(&journal.salt)),
            Operation::Undrain(_) | Operation::Restart(..) | Operation::Rollout(_) => {
                journal.last_up.is_none()
            }
            Operation::Drain => false,
            Operation::Down => journal.last_up.is_some(),
        }
    }

    /// Returns None for a worker that the request leaves as it is.
    fn desired_state(
        &self,
        name: &WorkerName,
        assignments: &WorkerAssignments,
        journal: &Journal,
    ) -> Result<Option<DesiredWorker>> {
        let stopped = |why: &str| DesiredWorker::Stopped(why.to_owned());
        let absent = |why: &str| DesiredWorker::Absent(why.to_owned());
        Ok(Some(match (self.operation, assignments.devices.get(name)) {
            (Operation::Down, _) => absent(""),
            (Operation::Drain, _) | (_, Some(_)) if journal.drained.contains(name) => {
                stopped("the worker stays down until `undrain`")
            }
            (Operation::Drain, _) => return Ok(None),
            _ if journal.is_testing(name) => stopped("the worker is an upgrade's canary"),
            (_, Some(DeviceAssignment::Usable { .. })) => {
                assignments.specs[name].desired(&journal.salt)?
            }
            (_, Some(DeviceAssignment::Unusable { reason, .. })) => stopped(reason),
            (_, Some(DeviceAssignment::Spare)) => absent("no device is left for the worker"),
            (_, None) => absent("the worker is not in lab.toml for this host"),
        }))
    }
}

impl<'a> HostPlan<'a> {
    pub fn journal(&self) -> &Journal {
        &self.observed.journal
    }

    /// `started` holds the workers that the command has already tried to start.
    pub fn changes(&self, started: &BTreeSet<WorkerName>) -> Vec<Change> {
        plan(&self.desired, &self.observed.workers, &self.journal().leaving, started)
    }

    pub fn state_of(&self, name: &WorkerName) -> WorkerState {
        self.observed.state_of(name, self.assignments.devices.get(name))
    }

    /// The worker must have a container.
    pub fn container_id(&self, name: &WorkerName) -> String {
        self.observed.workers[name].container.id.clone()
    }

    /// Returns the worker's specification, if the request wants the worker to run.
    pub fn spec_to_run(&self, name: &WorkerName) -> Option<&WorkerSpec<'a>> {
        let is_wanted = matches!(self.desired.get(name), Some(DesiredWorker::Running { .. }));
        self.assignments.specs.get(name).filter(|_| is_wanted)
    }

    pub fn specs_to_run(&self) -> impl Iterator<Item = &WorkerSpec<'a>> {
        self.desired.keys().flat_map(|name| self.spec_to_run(name))
    }
}
