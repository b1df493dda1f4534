//! `up`, `undrain`, `restart`, `drain` and `down`, across a lab's current and former hosts.

use futures_util::future::try_join_all;

use super::agent::FailureReason;
use super::cleaning::Cleaning;
use super::desired::{DesiredHost, LabInputs, LoadMode};
use super::host::{Fleet, HostConnection, SelectedHost, WorkerSelection};
use super::plan::{Change, ImageReason, WorkerState};
use super::reconcile::{DrainPolicy, Reconciled};
use super::request::{Operation, ReconcileRequest};
use super::status::WorkerStatus;
use crate::error::{Error, Result};
use crate::image::Policy;
use crate::{deployed, ui};

/// Whether a command only reports its changes, or applies them.
#[derive(Clone, Copy)]
pub enum Execution {
    /// Only report the changes.
    DryRun,
    Apply(DrainPolicy),
}

/// The commands that start only some of the workers.
#[derive(Clone, Copy)]
enum Start<'a> {
    Undrain,
    Restart(&'a Cleaning),
}

#[derive(Default)]
pub struct UpOptions {
    /// Refuse a lock file that is missing or stale.
    pub is_locked: bool,
    /// Deploy each image's lock file without a test. Workers that `lab.toml` holds back keep their image.
    pub skips_gate: bool,
    pub accepts_lost_journal: bool,
}

#[derive(Default)]
pub struct FleetReport {
    pub changes: Vec<Change>,
    /// The workers as they were at the end. Empty after a dry run and after `down`.
    pub workers: Vec<WorkerStatus>,
    /// The volumes that `down --volumes` removes, or that `restart --clean` would remove.
    pub volumes: Vec<String>,
}

impl FromIterator<Self> for FleetReport {
    fn from_iter<I: IntoIterator<Item = Self>>(reports: I) -> Self {
        let mut all = Self::default();
        for Self { changes, workers, volumes } in reports {
            all.changes.extend(changes);
            all.workers.extend(workers);
            all.volumes.extend(volumes);
        }
        all
    }
}

impl Fleet {
    pub async fn up(
        &self,
        inputs: LabInputs<'_>,
        options: UpOptions,
        execution: Execution,
    ) -> Result<FleetReport> {
        let policy = Policy::of(options.is_locked, matches!(execution, Execution::DryRun));
        let hosts =
            self.load(inputs, LoadMode::Start { policy, skips_gate: options.skips_gate }).await?;
        let record = async |host: &DesiredHost<'_>| {
            host.connection.check_journal(&options, execution).await?;
            host.connection
                .record_request(&ReconcileRequest::for_all(Operation::Up(host)), execution)
                .await
        };
        self.each(&hosts, record).await?;

        // First remove the containers on former hosts or under a former lab name, because those
        // containers occupy the workers' names and GPUs.
        let down = ReconcileRequest::for_all(Operation::Down);
        let mut reports = self
            .each(&self.hosts_to_retire(), async |host| {
                host.record_and_carry_out(&down, execution).await
            })
            .await?;
        let up = async |host: &&DesiredHost<'_>| {
            let report = host
                .connection
                .carry_out(&ReconcileRequest::for_all(Operation::Up(host)), execution)
                .await?;
            if options.skips_gate && matches!(execution, Execution::Apply(_)) {
                record_images_of_stopped_workers(host).await?;
            }
            Ok(report)
        };
        let working = Vec::from_iter(
            hosts.iter().filter(|host| self.failure(host.connection.address).is_none()),
        );
        reports.extend(self.each(&working, up).await?);

        if matches!(execution, Execution::Apply(_)) && self.failures().is_empty() {
            self.forget_departed().await?;
        }
        Ok(self.combine(reports, execution, None).await)
    }

    /// Returns the hosts from which `up` should remove old workers. These are the hosts that have left
    /// `lab.toml`, and the listed hosts that still have workers under a former lab name.
    ///
    /// A typo in a host's address makes the new address fail, and makes the real host look as if it had
    /// left. So the hosts that have left are skipped while any listed host is failing.
    fn hosts_to_retire(&self) -> Vec<HostConnection<'_>> {
        let mut former = self.former_hosts();
        if !self.failures().is_empty() {
            for host in former.extract_if(.., |host| !self.parts.contains_key(host.address)) {
                ui::warn(format_args!(
                    "{} has left lab.toml, but its workers stay until every listed host is working",
                    host.address
                ));
            }
        }
        former
    }

    /// Forgets the workers, hosts and lab names that have left `lab.toml`. `up` has already removed
    /// their containers.
    async fn forget_departed(&self) -> Result<()> {
        let forget = async |host: &HostConnection<'_>| {
            if host.lab.name != self.lab.name {
                // The lab was renamed, and its journal was copied to the new name. The old journal
                // would be stale if the lab were renamed back, so the old journal is removed.
                return host.with_mutex(host.remove_journal()).await;
            }
            let stored = host.journal().await?;
            let mut pruned = stored.clone();
            pruned.forget_departed(host.lab, &self.lab);
            // A worker may have moved to a host that has failed or that this command excludes. Keep the
            // worker's entries until that host has copied them into its own journal.
            if pruned == stored || !self.absent_hosts().is_empty() {
                return Ok(());
            }
            host.update_journal(|journal| journal.forget_departed(host.lab, &self.lab)).await
        };
        self.each(&self.all_hosts(), forget).await?;
        self.forget_former_hosts()
    }

    pub async fn undrain(
        &self,
        inputs: LabInputs<'_>,
        selection: &WorkerSelection<'_>,
        execution: Execution,
    ) -> Result<FleetReport> {
        self.start_selected(inputs, selection, Start::Undrain, execution).await
    }

    /// Replaces the workers' containers, and empties the volumes in `clean`.
    pub async fn restart(
        &self,
        inputs: LabInputs<'_>,
        selection: &WorkerSelection<'_>,
        clean: &Cleaning,
        execution: Execution,
    ) -> Result<FleetReport> {
        for SelectedHost { connection, names } in &selection.hosts {
            let journal = connection.journal().await?;
            if let Some(name) = names.iter().find(|name| journal.drained.contains(*name)) {
                return Err(Error::input(format!("the worker {name} is drained")).hint(format!(
                    "`botyard undrain {name}` starts the worker in a new container"
                )));
            }
            if let Some(name) = names.iter().find(|name| !self.lab.has(name)) {
                return Err(Error::input(format!("the worker {name} is no longer in lab.toml"))
                    .hint("`botyard up` removes the worker"));
            }
        }
        self.start_selected(inputs, selection, Start::Restart(clean), execution).await
    }

    async fn start_selected(
        &self,
        inputs: LabInputs<'_>,
        selection: &WorkerSelection<'_>,
        how: Start<'_>,
        execution: Execution,
    ) -> Result<FleetReport> {
        let policy = Policy::of(false, matches!(execution, Execution::DryRun));
        let hosts = self.load(inputs, LoadMode::Start { policy, skips_gate: false }).await?;
        if let (Start::Restart(clean), Execution::Apply(_)) = (how, execution) {
            clean.confirm(&hosts, selection).await?;
        }
        let start = async |host: &DesiredHost<'_>| {
            let connection = &host.connection;
            let Some(names) = selection.names_on(connection) else {
                return Ok(FleetReport::default());
            };
            connection.check_journal(&UpOptions::default(), execution).await?;
            let operation = match how {
                Start::Undrain => Operation::Undrain(host),
                Start::Restart(clean) => Operation::Restart(host, &clean.volumes),
            };
            connection.record_and_carry_out(&ReconcileRequest { operation, names }, execution).await
        };
        let reports = self.each(&hosts, start).await?;
        Ok(self.combine(reports, execution, Some(selection)).await)
    }

    pub async fn drain(
        &self,
        selection: &WorkerSelection<'_>,
        execution: Execution,
    ) -> Result<FleetReport> {
        let drain = async |SelectedHost { connection, names }: &SelectedHost<'_>| {
            let request = ReconcileRequest { operation: Operation::Drain, names: names.clone() };
            connection.record_and_carry_out(&request, execution).await
        };
        let reports = self.each(&selection.hosts, drain).await?;
        Ok(self.combine(reports, execution, Some(selection)).await)
    }

    pub async fn down(&self, removes_volumes: bool, execution: Execution) -> Result<FleetReport> {
        let down = async |host: &HostConnection<'_>| {
            let changes = host
                .record_and_carry_out(&ReconcileRequest::for_all(Operation::Down), execution)
                .await?
                .changes;
            let volumes = match execution {
                _ if !removes_volumes => Vec::new(),
                Execution::DryRun => host.volumes().await?,
                Execution::Apply(_) => host.with_mutex(host.remove_volumes()).await?,
            };
            Ok(FleetReport { changes, volumes, workers: Vec::new() })
        };
        let report = self.each(&self.all_hosts(), down).await?.into_iter().collect();
        if removes_volumes && matches!(execution, Execution::Apply(_)) && self.failures().is_empty()
        {
            self.forget_former_hosts()?;
        }
        Ok(report)
    }

    async fn combine(
        &self,
        reports: Vec<FleetReport>,
        execution: Execution,
        selection: Option<&WorkerSelection<'_>>,
    ) -> FleetReport {
        let mut report = FleetReport::from_iter(reports);
        if let Execution::Apply(_) = execution {
            let is_wanted =
                |name: &_| selection.is_none_or(|selection| selection.names.contains(name));
            report.workers = self.complete_status(report.workers, is_wanted).await;
        }
        report
    }
}

/// Records the image from `up --no-gate` for each worker that is drained or has no device, so that
/// the worker gets the new image when it next starts.
async fn record_images_of_stopped_workers(host: &DesiredHost<'_>) -> Result<()> {
    let plan = ReconcileRequest::for_all(Operation::Up(host)).replan(&host.connection).await?;
    let mut images = plan.assignments.images.clone();
    images.retain(|name, image| {
        image.reason == ImageReason::NoGate && plan.spec_to_run(name).is_none()
    });
    for lock in host.groups.iter().flat_map(|group| &group.lock_file.lock) {
        deployed::keep_lock(host.directory, lock)?;
    }
    let images = images.into_iter().map(|(name, image)| (name, image.deployment));
    host.connection.update_journal(|journal| journal.images.extend(images)).await
}

impl HostConnection<'_> {
    async fn record_and_carry_out(
        &self,
        request: &ReconcileRequest<'_>,
        execution: Execution,
    ) -> Result<FleetReport> {
        self.record_request(request, execution).await?;
        self.carry_out(request, execution).await
    }

    async fn record_request(
        &self,
        request: &ReconcileRequest<'_>,
        execution: Execution,
    ) -> Result<()> {
        if let Execution::Apply(_) = execution {
            self.release_mutexes().await?;
            self.save_request(request).await?;
        }
        Ok(())
    }

    async fn carry_out(
        &self,
        request: &ReconcileRequest<'_>,
        execution: Execution,
    ) -> Result<FleetReport> {
        let Execution::Apply(policy) = execution else {
            let (changes, volumes) = self.preview(request).await?;
            return Ok(FleetReport { changes, volumes, workers: Vec::new() });
        };
        let Reconciled { changes, errors, started, mut workers } =
            self.reconcile(request, policy).await?;
        for worker in &mut workers {
            if let Some(error) = errors.get(&worker.name) {
                ui::say(error.report());
                worker.state = WorkerState::Failed(FailureReason::Container, error.to_string());
            }
        }
        let not_started = request.names.iter().find(|name| !started.contains(*name));
        if let Some(name) = not_started.filter(|_| !request.volumes_to_clean().is_empty()) {
            return Err(Error::work(format!("the volumes of {name} were not emptied, because this command did not start the worker"))
                .hint("`botyard status` shows whether the worker is stopped, or another command has started it"));
        }
        Ok(FleetReport { changes: changes.into_values().collect(), workers, volumes: Vec::new() })
    }

    /// Refuses to start workers if the host's journal was lost, unless the user accepts the recovered
    /// journal.
    async fn check_journal(&self, options: &UpOptions, execution: Execution) -> Result<()> {
        match execution {
            _ if !self.journal().await?.was_lost => Ok(()),
            _ if !options.accepts_lost_journal => Err(self.lost_journal()),
            Execution::DryRun => Ok(()),
            Execution::Apply(_) => {
                let containers = self.containers().await?;
                self.update_journal(|journal| {
                    journal.record_images(containers.iter());
                    journal.was_lost = false;
                })
                .await
            }
        }
    }

    /// Removes the workers' volumes and the journal, and returns the names of the workers' volumes.
    async fn remove_volumes(&self) -> Result<Vec<String>> {
        let volumes = self.volumes().await?;
        try_join_all(volumes.iter().map(|name| self.engine.remove_volume(name))).await?;
        self.remove_journal().await.map(|()| volumes)
    }
}
