//! Moves some of a rollout's workers, and watches whether they stay healthy.

use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};

use crate::config::WorkerName;
use crate::error::{Error, Fault, Result};
use crate::fleet::desired::DesiredHost;
use crate::fleet::plan::WorkerState;
use crate::fleet::reconcile::DrainPolicy;
use crate::fleet::request::{HostPlan, Operation, ReconcileRequest};
use crate::fleet::state::{Progress, Rollout};
use crate::ui;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct Mover<'a> {
    /// The hosts that are connected.
    pub hosts: Vec<&'a DesiredHost<'a>>,
    pub drain: DrainPolicy,
}

/// A worker that failed, with a sentence that describes the failure.
type WorkerFailure = (WorkerName, String);

impl<'a> Mover<'a> {
    pub fn host_of(&self, name: &WorkerName) -> Option<&'a DesiredHost<'a>> {
        self.hosts.iter().copied().find(|host| host.connection.lab.has(name))
    }

    /// Returns the request for those of `names` that are on the host.
    pub fn request(host: &'a DesiredHost<'a>, names: &[WorkerName]) -> ReconcileRequest<'a> {
        let names = names.iter().filter(|name| host.connection.lab.has(name)).cloned().collect();
        ReconcileRequest { operation: Operation::Rollout(host), names }
    }

    fn requests(&self, names: &[WorkerName]) -> Vec<(&'a DesiredHost<'a>, ReconcileRequest<'a>)> {
        let requests = self.hosts.iter().map(|host| (*host, Self::request(host, names)));
        requests.filter(|(_, request)| !request.names.is_empty()).collect()
    }

    /// Makes the workers match their journals, and returns the workers that could not be started.
    pub async fn reconcile(
        &self,
        rollout: &Rollout,
        names: &[WorkerName],
    ) -> Result<Vec<(WorkerName, Error)>> {
        let reconcile = async |(host, request): (&DesiredHost<'_>, ReconcileRequest<'_>)| {
            if rollout.rollback.is_some() && host.connection.journal().await?.last_up.is_none() {
                // `down` has stopped this host's workers. The next `up` takes the old image from the
                // journal.
                return Ok(Default::default());
            }
            host.connection.save_request(&request).await?;
            host.connection.reconcile(&request, self.drain).await.map_err(|error| {
                let names = ui::list(names);
                let hint = format!("the rollout is paused, with {names} detached; run the same command again to resume");
                // A missed deadline is a `Fault::Work`. Its hint mentions --kill, an option that
                // `upgrade` and `rollback` lack, so that hint is replaced.
                if error.fault == Fault::Work { error.hint(hint) } else { error.also_hint(hint) }
            })
        };
        let results = join_all(self.requests(names).into_iter().map(reconcile)).await;
        let results = results.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(results.into_iter().flat_map(|result| result.errors).collect())
    }

    /// Moves the workers, and watches their health. Returns a description of the failure if a worker
    /// that was healthy before the rollout fails. If the connection to that worker's host dropped
    /// meanwhile, the result is an error instead, since the worker may be fine.
    pub async fn move_and_watch(
        &self,
        rollout: &Rollout,
        names: &[WorkerName],
    ) -> Result<Option<String>> {
        let links = Vec::from_iter(
            self.hosts
                .iter()
                .map(|host| (host.connection, host.connection.engine.link.connection())),
        );
        let was_healthy =
            |name: &WorkerName| rollout.member(name).is_some_and(|member| member.was_healthy);
        let not_started =
            self.reconcile(rollout, names).await?.into_iter().find(|(name, _)| was_healthy(name));
        let failure = match not_started {
            Some((name, error)) => Some((name, error.to_string())),
            None => {
                // In an upgrade, the workers that moved earlier are watched too.
                let moved =
                    rollout.members.iter().filter(|member| member.progress == Progress::New);
                let moved = moved.filter(|_| rollout.rollback.is_none()).map(|member| &member.name);
                let watched =
                    Vec::from_iter(moved.chain(names).filter(|name| was_healthy(name)).cloned());
                self.watch(rollout, &watched).await?
            }
        };
        let Some((name, why)) = failure else { return Ok(None) };
        match links.iter().find(|(host, _)| host.lab.has(&name)) {
            Some((host, connection)) if connection.has_just_dropped().await => {
                Err(host.engine.link.disconnect_error())
            }
            _ => Ok(Some(why)),
        }
    }

    /// Watches the workers for the rollout's `healthy_for`. A rollback checks the workers only once.
    async fn watch(
        &self,
        rollout: &Rollout,
        names: &[WorkerName],
    ) -> Result<Option<WorkerFailure>> {
        let (requests, is_rollback) = (self.requests(names), rollout.rollback.is_some());
        let observe =
            async |(host, request): &(&DesiredHost<'a>, ReconcileRequest<'a>)| match is_rollback {
                // A rollback must also work after `down`, when `replan` would fail.
                true => request.plan(&host.connection).await,
                false => request.replan(&host.connection).await,
            };
        let first = try_join_all(requests.iter().map(observe)).await?;
        let (began, progress) = (Instant::now(), ui::Waiting::new());
        loop {
            let (plans, mut running) =
                (try_join_all(requests.iter().map(observe)).await?, Vec::new());
            for (first, now) in
                first.iter().zip(&plans).filter(|(_, now)| now.journal().last_up.is_some())
            {
                for name in now.specs_to_run().map(|spec| spec.name) {
                    if let Some(failure) = failure_of(name, first, now) {
                        return Ok(Some((name.clone(), failure)));
                    }
                    running.push(name);
                }
            }
            if is_rollback || running.is_empty() {
                return Ok(None);
            }
            progress.show(format!("Watching {} for {}", ui::list(running), rollout.healthy_for));
            if began.elapsed() >= rollout.healthy_for.duration() {
                return Ok(None);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

fn failure_of(name: &WorkerName, first: &HostPlan, now: &HostPlan) -> Option<String> {
    let started =
        |plan: &HostPlan| plan.observed.workers.get(name).map(|worker| worker.container.started);
    match now.state_of(name) {
        WorkerState::Failed(_, why) => Some(format!("{name} has failed: {why}")),
        WorkerState::Quarantined(quarantine) => {
            Some(format!("{name} is quarantined: {}", quarantine.detail))
        }
        WorkerState::Down => Some(format!("{name} has stopped")),
        _ => (started(first) != started(now))
            .then(|| format!("{name} has crashed and started again")),
    }
}
