//! The status of each of a lab's workers.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::agent::{Phase, RecentBuild};
use super::desired::{DesiredHost, LabInputs, LoadMode};
use super::host::{Fleet, HostConnection};
use super::plan::{DesiredWorker, DeviceAssignment, ImageReason, WorkerState};
use super::request::{HostPlan, Operation, ReconcileRequest};
use crate::config::{Address, Lab, Name, WorkerName};
use crate::engine::Label;
use crate::error::{Fault, Result};
use crate::host::{ErrorCounts, Gpu};
use crate::pipeline::CacheUse;
use crate::ui;

pub struct LabStatus {
    pub workers: Vec<WorkerStatus>,
    /// The GPUs of each host whose inventory could be read.
    pub gpus: BTreeMap<Address, Vec<Gpu>>,
}

pub struct WorkerStatus {
    pub name: WorkerName,
    pub host: Address,
    /// Set if the container is on a host that `lab.toml` no longer lists, or was started under a
    /// former lab name. The value is the container's lab name.
    pub former_lab: Option<Name>,
    pub profile: Option<String>,
    pub gpu: Option<String>,
    /// The image of the worker's container.
    pub image: Option<String>,
    /// The rule by which `up` would select this worker's image. None if the worker was not compared with
    /// the lab's files.
    pub image_reason: Option<ImageReason>,
    /// `lab.toml` holds the worker on its image.
    pub is_held: bool,
    pub state: WorkerState,
    /// The builder whose step is running.
    pub builder: Option<String>,
    /// The aspects in which the container is out of date. None if the lab's files were not compared.
    pub differences: Option<Vec<String>>,
    pub free_disk: Option<u64>,
    pub ccache: Option<CacheUse>,
    pub errors: ErrorCounts,
    /// How often the worker has been quarantined since its container was created.
    pub quarantines: Option<u64>,
    /// The worker's latest builds, newest first.
    pub builds: Vec<RecentBuild>,
}

impl WorkerStatus {
    pub fn hit_rate(&self) -> Option<f64> {
        let used = self.ccache.filter(|used| used.hits + used.misses > 0)?;
        Some(used.hits as f64 / (used.hits + used.misses) as f64)
    }

    /// Returns the word that `status` shows beside the worker's image.
    pub fn image_reason_word(&self) -> Option<&'static str> {
        self.image_reason.map(Into::into).or(self.is_held.then_some("held"))
    }

    /// Returns a status with only the facts that `lab.toml` gives.
    fn unknown(name: &WorkerName, host: &Address, lab: &Lab) -> Self {
        let group = lab.workers.iter().find(|group| group.names.contains(name));
        Self {
            name: name.clone(),
            host: host.clone(),
            former_lab: None,
            profile: group.map(|group| group.profile.to_string()),
            gpu: None,
            image: None,
            image_reason: None,
            is_held: group.is_some_and(|group| group.holds(name)),
            state: WorkerState::Unknown,
            builder: None,
            differences: None,
            free_disk: None,
            ccache: None,
            errors: ErrorCounts::default(),
            quarantines: None,
            builds: Vec::new(),
        }
    }
}

impl Fleet {
    /// Returns the status of every worker, including those on former hosts.
    pub async fn status(&self, inputs: LabInputs<'_>) -> Result<LabStatus> {
        let loaded = self.try_load(inputs, LoadMode::Compare).await?;
        let compare = async |host: &HostConnection<'_>| {
            let (_, desired) = loaded
                .iter()
                .find(|(loaded, _)| loaded.address == host.address)
                .expect("all are loaded");
            host.compare(desired).await
        };
        let mut workers =
            Vec::from_iter(self.each(&self.hosts(), compare).await?.into_iter().flatten());
        let left_behind =
            self.each(&self.former_hosts(), async |host| host.status(None).await).await?;
        workers.extend(left_behind.into_iter().flatten());
        let gpus = loaded.iter().filter_map(|(host, desired)| {
            Some((host.address.clone(), desired.as_ref().ok()?.inventory.gpus.clone()))
        });
        Ok(LabStatus {
            workers: self.complete_status(workers, |_| true).await,
            gpus: gpus.collect(),
        })
    }

    /// Adds the workers of failed hosts that `is_wanted` accepts, and sorts all workers in the order
    /// of `lab.toml`.
    pub(super) async fn complete_status(
        &self,
        mut workers: Vec<WorkerStatus>,
        is_wanted: impl Fn(&WorkerName) -> bool,
    ) -> Vec<WorkerStatus> {
        for (address, part) in &self.parts {
            let Some(failure) = self.failure(address) else { continue };
            // After a failure such as a missed deadline, the host still answers and can be observed.
            let observed = match self.host(address).filter(|_| failure.fault == Fault::Work) {
                Some(host) => host.status(None).await.map_err(ui::warn).ok(),
                None => None,
            };
            let unknown =
                || part.names().map(|name| WorkerStatus::unknown(name, address, part)).collect();
            workers.extend(
                observed
                    .unwrap_or_else(unknown)
                    .into_iter()
                    .filter(|worker| is_wanted(&worker.name)),
            );
        }

        // If a worker's only container is on a former host or under a former lab name, list the
        // worker once, with that container.
        let left_behind = workers.iter().filter(|worker| worker.former_lab.is_some());
        let left_behind = BTreeSet::from_iter(left_behind.map(|worker| worker.name.clone()));
        workers.retain(|worker| {
            worker.image.is_some()
                || worker.state == WorkerState::Unknown
                || !left_behind.contains(&worker.name)
        });
        let positions: HashMap<_, _> = self.lab.names().zip(0..).collect();
        workers.sort_by_key(|worker| positions.get(&worker.name).copied().unwrap_or(usize::MAX));
        workers
    }
}

impl HostConnection<'_> {
    /// Returns the workers' status, compared with `desired`. If the comparison fails, for example
    /// because the lab's files have an error, the workers are still listed.
    async fn compare(&self, desired: &Result<DesiredHost<'_>>) -> Result<Vec<WorkerStatus>> {
        let compared = async { self.status(Some(desired.as_ref().map_err(Clone::clone)?)).await };
        let error = match compared.await {
            Ok(workers) => return Ok(workers),
            Err(error) => error,
        };
        let workers = self.status(None).await?;
        if workers.iter().any(|worker| worker.image.is_some()) {
            ui::warn(format_args!("cannot tell what differs from lab.toml: {error}"));
        }
        Ok(workers)
    }

    async fn status(&self, desired: Option<&DesiredHost<'_>>) -> Result<Vec<WorkerStatus>> {
        // A `Drain` request with no names drains nothing, so it serves to observe the host.
        let request = ReconcileRequest::for_all(desired.map_or(Operation::Drain, Operation::Up));
        let plan = request.plan(self).await?;
        if plan.journal().was_lost {
            ui::warn(self.lost_journal().report().trim_start_matches("error: "));
        }
        Ok(plan.statuses(self))
    }
}

impl HostPlan<'_> {
    /// Returns the status of each worker in the order of `lab.toml`, followed by the containers that
    /// `lab.toml` no longer lists.
    pub(super) fn statuses(&self, host: &HostConnection) -> Vec<WorkerStatus> {
        let listed = BTreeSet::from_iter(host.lab.names());
        let unlisted = self.observed.workers.keys().filter(|name| !listed.contains(name));
        host.lab.names().chain(unlisted).map(|name| self.status_of(name, host)).collect()
    }

    fn status_of(&self, name: &WorkerName, host: &HostConnection) -> WorkerStatus {
        let (worker, listed) =
            (self.observed.workers.get(name), WorkerStatus::unknown(name, host.address, host.lab));
        let label = |key| Some(worker?.container.label(key)?.to_owned());
        let builder =
            match worker.filter(|worker| worker.is_running()).map(|worker| &worker.report.phase) {
                Some(Phase::Building { builder }) => Some(builder.clone()),
                _ => None,
            };
        let differences = match host.is_former {
            true => Some(vec!["name".to_owned()]),
            false => (!self.assignments.devices.is_empty()).then(|| self.differences(name)),
        };
        let report = worker.map(|worker| worker.report.clone()).unwrap_or_default();
        WorkerStatus {
            former_lab: host.is_former.then(|| host.lab.name.clone()),
            profile: label(Label::Profile).or(listed.profile.clone()),
            gpu: label(Label::Gpu).or(self
                .journal()
                .devices
                .get(name)
                .map(|binding| binding.gpu.clone())),
            image: worker.map(|worker| worker.container.image.clone()),
            image_reason: self.assignments.images.get(name).map(|selection| selection.reason),
            state: self.state_of(name),
            builder,
            differences,
            free_disk: report.free_disk,
            ccache: report.ccache,
            errors: report.errors,
            quarantines: report.quarantines,
            builds: report.builds,
            ..listed
        }
    }

    fn differences(&self, name: &WorkerName) -> Vec<String> {
        let Some(worker) = self.observed.workers.get(name) else { return Vec::new() };
        match (self.desired.get(name), self.assignments.devices.get(name)) {
            (Some(DesiredWorker::Running { fingerprint, .. }), _) => {
                let mut aspects = BTreeSet::from_iter(fingerprint.differences(worker));
                if self.assignments.images[name].reason == ImageReason::Kept {
                    aspects.insert("image".to_owned());
                }
                aspects.into_iter().collect()
            }
            (_, Some(DeviceAssignment::Unusable { .. } | DeviceAssignment::Spare)) => {
                vec!["device".to_owned()]
            }
            (Some(DesiredWorker::Absent(_)), _) => vec!["name".to_owned()],
            _ => Vec::new(),
        }
    }
}
