//! The reconciler: observe the host, plan, apply the steps that are possible now, and repeat.
//!
//! Each round plans from a fresh observation, so a command can be killed at any point and run again.
//! The reconciler holds the host's mutex only while it applies steps, so waiting for a long build does
//! not block other commands.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};

use super::agent::ask_to_leave;
use super::desired::WorkerSpec;
use super::host::HostConnection;
use super::plan::{Action, Change, Steps, WorkerState, steps};
use super::request::{Cleanable, HostPlan, ReconcileRequest};
use super::status::WorkerStatus;
use crate::config::{Source, WorkerName};
use crate::error::{Doing, Error, Result};
use crate::record::Revision;
use crate::run::Job;
use crate::{deployed, ui};

/// The time between SIGTERM and SIGKILL for a worker that is killed.
const STOP_TIMEOUT_SECONDS: i32 = 10;
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// What happens while a worker that must stop is still building.
#[derive(Clone, Copy)]
pub enum DrainPolicy {
    /// Ask the worker to leave the master, and do not wait for the worker.
    NoWait,
    Wait,
    GiveUpAfter(Duration),
    KillAfter(Duration),
}

#[derive(Default)]
pub struct Reconciled {
    /// The first change that was planned for each worker.
    pub changes: BTreeMap<WorkerName, Change>,
    /// The errors of the workers that could not be started.
    pub errors: BTreeMap<WorkerName, Error>,
    /// The workers that the reconciler has tried to start.
    pub started: BTreeSet<WorkerName>,
    /// The request's workers, as they were at the end.
    pub workers: Vec<WorkerStatus>,
}

impl HostConnection<'_> {
    /// Returns the changes that `reconcile` would make, and the volumes that it would remove.
    pub async fn preview(
        &self,
        request: &ReconcileRequest<'_>,
    ) -> Result<(Vec<Change>, Vec<String>)> {
        let plan = request.plan(self).await?;
        let volumes =
            plan.specs_to_run().flat_map(|spec| request.volumes_to_clean_for(&spec.worker));
        Ok((plan.changes(&BTreeSet::new()), BTreeSet::from_iter(volumes).into_iter().collect()))
    }

    /// Writes the request to the journal. The write comes before any wait or image build, so that
    /// requests are saved in the order in which they were made, and a later request supersedes an
    /// earlier one.
    pub async fn save_request(&self, request: &ReconcileRequest<'_>) -> Result<()> {
        let plan = request.plan(self).await?;
        if plan.has_unsaved_journal {
            let write =
                async { self.write_journal(&mut request.plan(self).await?.observed.journal).await };
            self.with_mutex(write).await?;
        } else if plan.journal().serial > 0 {
            // The local backup is missing or out of date if the journal was written from another copy
            // of the lab's directory, or by an earlier release.
            self.back_up(plan.journal());
        }
        let Some(desired) = request.desired_host() else { return Ok(()) };
        let jobs = BTreeMap::from_iter(plan.specs_to_run().map(|spec| (spec.job_key(), &spec.job)));
        jobs.values().try_for_each(|job| {
            deployed::keep(desired.directory, &job.lock, &job.profile, &job.script)
        })
    }

    /// Carries out a request that `save_request` has saved. Returns when each of the request's workers has its
    /// desired state, or has failed.
    pub async fn reconcile(
        &self,
        request: &ReconcileRequest<'_>,
        policy: DrainPolicy,
    ) -> Result<Reconciled> {
        let (jobs, emptied_volumes, asked, removed, result) = Default::default();
        let reconciler =
            Reconciler { host: self, request, jobs, emptied_volumes, asked, removed, result };
        Box::pin(reconciler.run(policy)).await
    }
}

struct Reconciler<'a> {
    host: &'a HostConnection<'a>,
    request: &'a ReconcileRequest<'a>,
    /// A job is what a worker is started from: a lock, a profile, a script and sources. This map has the jobs
    /// whose images have been built. Workers with the same `WorkerSpec::job_key` share an entry.
    jobs: BTreeMap<(usize, String), Job<'a>>,
    emptied_volumes: tokio::sync::Mutex<BTreeSet<String>>,
    /// The ids of the containers that this reconciler has asked to leave.
    asked: BTreeSet<String>,
    /// The ids of the containers that this reconciler has removed.
    removed: BTreeSet<String>,
    result: Reconciled,
}

impl<'a> Reconciler<'a> {
    async fn run(mut self, policy: DrainPolicy) -> Result<Reconciled> {
        let (progress, mut waiting_since) = (ui::Waiting::new(), None);
        let last = loop {
            let (plan, pending) = self.replan().await?;
            if plan.has_unsaved_journal || !self.steps(&plan, &pending).is_empty() {
                self.prepare_jobs(&plan, &pending).await?;
                self.host.with_mutex(Box::pin(self.apply())).await?;
                continue;
            }

            let waited = waiting_since.get_or_insert_with(Instant::now).elapsed();
            let busy = pending
                .iter()
                .map(|change| &change.name)
                .filter(|name| plan.observed.is_running(name));
            let busy = Vec::from_iter(busy);
            let is_starting = || {
                plan.specs_to_run().any(|spec| plan.state_of(spec.name) == WorkerState::Starting)
            };
            let names = ui::list(&busy);
            match policy {
                _ if busy.is_empty() && !is_starting() => break plan,
                _ if busy.is_empty() => {
                    progress.show("Waiting for the workers to attach to the master".to_owned())
                }
                DrainPolicy::NoWait => break plan,
                DrainPolicy::GiveUpAfter(deadline) if waited >= deadline => {
                    return Err(Error::work(format!("the deadline has passed with {names} still building"))
                        .hint("the drain goes on; run the command again to wait, or add --kill to end the builds"));
                }
                DrainPolicy::KillAfter(deadline) if waited >= deadline => {
                    ui::say(format_args!("Killing {names}"));
                    let container = |name| self.host.engine.container(plan.container_id(name));
                    let stop = async |name| container(name).stop(STOP_TIMEOUT_SECONDS).await;
                    try_join_all(busy.into_iter().map(stop)).await?;
                }
                _ => progress.show(format!("Waiting for the builds on {names}")),
            }
            tokio::time::sleep((waited / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        };
        let mut workers = last.statuses(self.host);
        workers.retain(|worker| self.request.includes(&worker.name));
        Ok(Reconciled { workers, ..self.result })
    }

    /// Returns a fresh plan, and the plan's changes that are still to be made.
    async fn replan(&self) -> Result<(HostPlan<'a>, Vec<Change>)> {
        let plan = self.request.replan(self.host).await?;
        let mut pending = plan.changes(&self.result.started);
        pending.retain(|change| change.action != Action::Keep);
        Ok((plan, pending))
    }

    fn steps<'c>(&self, plan: &HostPlan, pending: &'c [Change]) -> Steps<'c> {
        let mut steps = steps(pending, &plan.desired, &plan.observed.workers);
        steps.drain.retain(|change| !self.asked.contains(&plan.container_id(&change.name)));
        steps.remove.retain(|change| !self.removed.contains(&plan.container_id(&change.name)));
        steps
    }

    /// Builds the new workers' images while the old workers are still running.
    async fn prepare_jobs(&mut self, plan: &HostPlan<'a>, pending: &[Change]) -> Result<()> {
        let Some(desired) = self.request.desired_host() else { return Ok(()) };
        let is_rollback =
            plan.journal().rollout.as_ref().is_some_and(|rollout| rollout.rollback.is_some());
        let keeps_work_volume = !self.request.volumes_to_clean().contains(&Cleanable::Work);
        for spec in pending.iter().flat_map(|change| plan.spec_to_run(&change.name)) {
            let Entry::Vacant(slot) = self.jobs.entry(spec.job_key()) else { continue };
            spec.job.lock.require_supported_buildbot(&spec.job.profile.image)?;
            // A job may take LLVM's source from a Debian source package. A rollback must work without an apt
            // mirror, so it does not fetch that source again. The worker's work volume already has it.
            let mut job = Job::clone(&spec.job);
            let can_skip_fetch = |_: &_, revision: &mut Revision| {
                is_rollback && keeps_work_volume && matches!(revision.source, Source::Debian { .. })
            };
            let skipped_sources = BTreeMap::from_iter(job.sources.extract_if(.., can_skip_fetch));
            for Job { lock, profile, script, .. } in [&job].into_iter().chain(&job.extras) {
                deployed::keep(desired.directory, lock, profile, script)?;
            }
            let job = Box::pin(job.prepare(desired.directory, desired.fetcher, true)).await?;
            job.require_programs(desired.fetcher, true).await?;
            slot.insert(job).sources.extend(skipped_sources);
        }
        Ok(())
    }

    /// Plans again under the mutex, writes the journal, and then takes the steps.
    async fn apply(&mut self) -> Result<()> {
        let (plan, pending) = self.replan().await?;
        let Steps { drain, remove, start } = self.steps(&plan, &pending);
        let id = |change: &&Change| plan.container_id(&change.name);
        let mut journal = plan.journal().clone();
        journal
            .leaving
            .retain(|id| plan.observed.workers.values().any(|worker| worker.container.id == *id));
        journal.leaving.extend(drain.iter().map(id));
        if plan.has_unsaved_journal || journal != *plan.journal() {
            self.host.write_journal(&mut journal).await?;
        }
        self.asked.extend(drain.iter().map(id));
        self.removed.extend(remove.iter().map(id));
        for change @ Change { name, action, why } in &pending {
            tracing::debug!(host = %self.host.address, ?action, why, "planned a change of {name}");
            self.result.changes.entry(name.clone()).or_insert_with(|| change.clone());
        }

        let announce = |doing: &str, name: &WorkerName| {
            match self.result.changes[name].why.as_str() {
                "" => ui::say(format_args!("{doing} {name}")),
                why => ui::say(format_args!("{doing} {name}: {why}")),
            }
            self.host.engine.container(plan.container_id(name))
        };
        let drains = drain.iter().map(async |Change { name, .. }| {
            ask_to_leave(&announce("Draining", name)).await.doing(format_args!("drain {name}"))
        });
        try_join_all(drains).await?;
        try_join_all(
            remove.iter().map(async |change| announce("Removing", &change.name).remove().await),
        )
        .await?;

        // A worker whose job has not been prepared yet starts in the next round.
        let specs = start.iter().flat_map(|change| plan.spec_to_run(&change.name));
        let prepared = specs.flat_map(|spec| Some((spec, self.jobs.get(&spec.job_key())?)));
        let starts = prepared.map(async |(spec, job)| {
            let start = async {
                self.clean_volumes(spec, &job.image.tag).await?;
                spec.start(job, &journal.salt).await
            };
            (spec.name, start.await)
        });
        for (name, outcome) in join_all(starts).await {
            self.result.started.insert(name.clone());
            if let Err(error) = outcome.doing(format_args!("start {name}")) {
                self.result.errors.insert(name.clone(), error);
            }
        }
        Ok(())
    }

    /// Clears each volume that the request names, once. A shared ccache volume is emptied in place. Any other
    /// volume is removed, and the new container creates that volume again.
    async fn clean_volumes(&self, spec: &WorkerSpec<'_>, image: &str) -> Result<()> {
        let (WorkerSpec { name, worker, .. }, engine) = (spec, self.host.engine);
        // While one worker empties a shared volume, the other workers wait, and do not start to use it.
        let mut emptied = self.emptied_volumes.lock().await;
        for volume in self.request.volumes_to_clean_for(worker) {
            if !emptied.contains(&volume) && engine.has_botyard_volume(&volume).await? {
                ui::say(format_args!("Emptying {volume} for {name}"));
                if worker.shared_ccache().is_some() && volume == worker.ccache_volume() {
                    engine.empty_volume(&volume, image).await?;
                } else {
                    engine.remove_volume(&volume).await?;
                }
            }
            emptied.insert(volume);
        }
        Ok(())
    }
}
