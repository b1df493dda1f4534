//! Runs a range of a job's steps in a container for each worker, and keeps the logs and records.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use jiff::Timestamp;

use super::container::remove_container;
use super::{
    FinishedRun, Job, PendingRun, RunOutcome, Session, SourceUpload, VolumeOrigin, secrets,
};
use crate::engine::{Container, ContainerSpec, Input, Label};
use crate::error::Result;
use crate::files::replace_file;
use crate::pipeline::Range;
use crate::record::{Ending, Record, RecordedHost};
use crate::store::Digest;
use crate::worker::{self, SCRIPT, Sandbox, Worker};

const LAUNCH: &str = include_str!("launch.sh");
const APPLY_CHANGES: &str = include_str!("apply-changes.sh");

/// A worker whose container has been created but not started.
pub(super) struct ClaimedWorker {
    pub worker: Worker,
    pub container: Container,
    /// The run's settings, which are saved in the work volume. `None` if the run does not use that
    /// volume, or if the job has no `origin`.
    origin: Option<VolumeOrigin>,
}

impl Job<'_> {
    pub fn run_container(&self, worker: &Worker, range: &Range) -> Result<ContainerSpec> {
        // A run has one worker for each GPU, and all of them may compile the same files.
        let sharing = worker.gpu.as_ref().map_or("", |_| worker::SHARE_COMPILATIONS);
        let launch = format!("{sharing}{APPLY_CHANGES}{LAUNCH}");
        let start = ["/bin/bash", "-c", &launch, SCRIPT].map(String::from);
        let command =
            secrets::with_variables(&self.deliveries(), [&start, &range.arguments[..]].concat());
        let mut spec = self.container(worker)?;
        let pending_dir = self.pending_dir.iter().map(|folder| folder.display().to_string());
        spec.labels.extend(pending_dir.map(|folder| (Label::Notes.key(), folder)));
        let keeps_output = self.engine.link.is_remote();
        Ok(ContainerSpec { command, input: Input::Pipe, keeps_output, ..spec })
    }

    /// Starts no worker unless all can be claimed. Each worker then passes or fails independently.
    pub async fn run_each(
        &self,
        workers: Vec<Worker>,
        range: &Range,
        session: &Session,
    ) -> Result<RunOutcome> {
        let claimed = self.claim_all(workers, range).await?;
        Ok(RunOutcome {
            workers: self.run_all(&claimed, range, session).await,
            ..RunOutcome::default()
        })
    }

    pub(super) async fn claim(&self, mut worker: Worker, range: &Range) -> Result<ClaimedWorker> {
        let specify = |worker: &Worker| self.run_container(worker, range);
        let container = worker::claim(self.engine, &mut worker, specify).await?;
        let needs_volume = range.uses_work_volume() || range.takes_earlier_work();
        let origin = match self.origin.as_ref().filter(|_| needs_volume) {
            Some(origin) => origin.enter(&container, range).await.map(Some),
            None => Ok(None),
        };
        if origin.is_err() {
            remove_container(&container).await;
        }
        Ok(ClaimedWorker { worker, container, origin: origin? })
    }

    pub(super) async fn claim_all(
        &self,
        workers: Vec<Worker>,
        range: &Range,
    ) -> Result<Vec<ClaimedWorker>> {
        let claims = join_all(workers.into_iter().map(|worker| self.claim(worker, range))).await;
        if claims.iter().any(Result::is_err) {
            join_all(claims.iter().flatten().map(|it| remove_container(&it.container))).await;
        }
        claims.into_iter().collect()
    }

    /// Removes each container as soon as its run ends, which frees its device.
    pub(super) async fn run_all(
        &self,
        claimed: &[ClaimedWorker],
        range: &Range,
        session: &Session,
    ) -> Vec<Result<FinishedRun>> {
        let run = async |claimed: &ClaimedWorker| {
            let (title, folder) = (claimed.worker.title(), claimed.worker.location_id());
            let finished = self.run_one(claimed, range, session, title, &folder).await;
            remove_container(&claimed.container).await;
            finished
        };
        join_all(claimed.iter().map(run)).await
    }

    pub(super) async fn run_one(
        &self,
        ClaimedWorker { worker, container, origin }: &ClaimedWorker,
        range: &Range,
        session: &Session,
        title: String,
        folder: &str,
    ) -> Result<FinishedRun> {
        let probe = self.script.probes.for_worker(worker.gpu.is_some());
        let origin_text = origin.as_ref().map(VolumeOrigin::text).unwrap_or_default();
        let input = format!("{probe}\0{}\0{origin_text}\0", self.script.text);
        let own_volume = self.profile.toolchain.is_none().then(|| worker.work_volume());
        let pending = PendingRun {
            host: self.engine.link.address.clone(),
            container: container.id.clone(),
            title,
            slot: worker.slot,
            folder: session.folder().join(folder),
            toolchain_volume: self
                .shared_build
                .as_ref()
                .map(|shared_build| shared_build.volume.clone())
                .or(own_volume),
            input: Some(Digest::of(input.as_bytes())),
            secret_files: self.secrets.iter().flat_map(|secret| secret.path.clone()).collect(),
            record: self.blank_record(worker, range, self.container(worker)?.env)?,
        };
        let finished = pending
            .run(
                container,
                self.send_inputs(container, worker, SourceUpload::Changes),
                &input,
                self.pending_dir.as_deref(),
                session,
            )
            .await?;
        if let Some(origin) = origin {
            origin.leave(container, range, &finished.record.steps).await;
        }
        Ok(finished)
    }

    /// Writes a failed record for a selected GPU that no container can use.
    pub fn record_unusable(
        &self,
        worker: &Worker,
        range: &Range,
        session: &Session,
    ) -> Result<FinishedRun> {
        let problem = worker.gpu.as_ref().and_then(|gpu| gpu.problem.as_ref());
        let message =
            String::from_iter(problem.map(|it| format!("no worker can use this GPU: {it}")));
        let record = Record {
            ending: Ending::Error { message },
            ..self.blank_record(worker, range, BTreeMap::new())?
        };
        let folder = session.folder().join(worker.location_id());
        let (log, record_path) = (folder.join("log"), folder.join("record.json"));
        replace_file(&log, b"")?;
        record.write(&record_path)?;
        Ok(FinishedRun { title: worker.title(), slot: worker.slot, record, log, record_path })
    }

    /// Creates a record with the fields that are known before the run.
    fn blank_record(
        &self,
        worker: &Worker,
        range: &Range,
        env: BTreeMap<String, String>,
    ) -> Result<Record> {
        let (steps, ccache, installation, sdks, tests) = Default::default();
        let mut sandbox = Sandbox::of(&self.profile, &worker.share, &self.engine.ceilings)?;
        sandbox.seccomp.take_if(|_| !self.engine.has_seccomp);
        let record = Record {
            botyard: env!("CARGO_PKG_VERSION").to_owned(),
            passed: false,
            compile_only: range.is_compile_only,
            ending: Ending::Interrupted,
            out_of_memory: false,
            started: Timestamp::now(),
            seconds: 0.0,
            profile_name: self.profile.name.clone(),
            host: self.recorded_host(),
            gpu: worker.gpu.clone(),
            share: worker.share.clone(),
            sandbox: Some(sandbox),
            emulated: self.is_emulated,
            network: self.network.clone(),
            sources: self.sources.clone(),
            steps,
            ccache,
            installation,
            sdks,
            tests,
            profile: self.profile.value.clone(),
            script: self.script.text.clone(),
            arguments: range.arguments.clone(),
            env,
            image: self.image.clone(),
            lock: self.lock.clone(),
        };
        record.without_credentials()
    }

    pub fn recorded_host(&self) -> RecordedHost {
        RecordedHost {
            name: self.host.name.clone(),
            arch: self.engine.arch,
            kernel: self.engine.kernel.clone(),
            amd_driver: self.host.amd_driver.clone(),
            nvidia_driver: self.host.nvidia_driver.as_ref().map(|driver| driver.version.clone()),
        }
    }
}
