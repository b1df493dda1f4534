//! Runs a range of a job's steps in a container for each worker, and keeps the logs and records.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use futures_util::future::join_all;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::{Finished, Job, Origin, Outcome, PendingRun, listen_for_interrupt, release, secrets};
use crate::config::Name;
use crate::engine::{Container, ContainerSpec, Input, Label};
use crate::error::{Error, Result};
use crate::files::replace_file;
use crate::pipeline::Range;
use crate::record::{Ending, Machine, Record};
use crate::store::Digest;
use crate::worker::{self, SCRIPT, Worker};

const LAUNCH: &str = include_str!("launch.sh");

/// The state that all the containers of one run share.
#[derive(Clone)]
pub struct Session {
    folder: PathBuf,
    /// Whether the logs are copied to standard error.
    pub(super) echo: bool,
    pub(super) interrupt: CancellationToken,
    pub(super) is_trial: bool,
}

impl Session {
    pub fn begin(records: &Path, profile: &Name, echo: bool) -> Result<Self> {
        let stamp =
            format!("{}-{}", Timestamp::now().strftime("%Y%m%dT%H%M%SZ"), std::process::id());
        let folder = records.join(&**profile).join(stamp);
        Ok(Self { folder, ..Self::resume(echo)? })
    }

    /// Creates a session for pending runs, which already have their folders.
    pub fn resume(echo: bool) -> Result<Self> {
        Ok(Self {
            folder: PathBuf::new(),
            echo,
            interrupt: listen_for_interrupt()?,
            is_trial: false,
        })
    }

    /// Returns a session for a preflight check. A preflight that passes writes no record, so the
    /// worker counts as unfinished until its tests have run.
    pub(super) fn as_trial(&self) -> Self {
        Self { is_trial: true, ..self.clone() }
    }

    /// Returns a session that writes to the subfolder `name`, for one of several related runs.
    pub fn part(&self, name: &str) -> Self {
        Self { folder: self.folder.join(name), ..self.clone() }
    }

    /// Cancels `work` on a signal. A run handles signals itself, but any other work would ignore them.
    pub async fn unless_interrupted<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.interrupt.run_until_cancelled(work).await.unwrap_or_else(|| Err(Self::interrupted()))
    }

    /// Returns the error for an interrupted command that saves its progress.
    pub fn interrupted() -> Error {
        Error::work("interrupted").hint("the same command goes on from here")
    }

    /// Returns the run's folder, which has a subfolder for each container.
    pub fn folder(&self) -> &Path {
        &self.folder
    }
}

/// A worker whose container has been created but not started.
pub(super) struct Claimed {
    pub worker: Worker,
    pub container: Container,
}

impl Job<'_> {
    pub fn run_container(&self, worker: &Worker, range: &Range) -> Result<ContainerSpec> {
        let start = ["/bin/bash", "-c", LAUNCH, SCRIPT].map(String::from);
        let command =
            secrets::with_variables(&self.profile, [&start, &range.arguments[..]].concat());
        let mut spec = self.container(worker)?;
        let notes = self.notes.iter().map(|folder| folder.display().to_string());
        spec.labels.extend(notes.map(|folder| (Label::Notes.key(), folder)));
        let keeps_output = self.engine.link.is_remote();
        Ok(ContainerSpec { command, input: Input::Pipe, keeps_output, ..spec })
    }

    /// Starts no worker unless all can be claimed. Each worker then passes or fails independently.
    pub async fn run_each(
        &self,
        workers: Vec<Worker>,
        range: &Range,
        session: &Session,
    ) -> Result<Outcome> {
        let claimed = self.claim_all(workers, range).await?;
        Ok(Outcome { workers: self.run_all(&claimed, range, session).await, ..Outcome::default() })
    }

    pub(super) async fn claim(&self, mut worker: Worker, range: &Range) -> Result<Claimed> {
        let specify = |worker: &Worker| self.run_container(worker, range);
        let container = worker::claim(self.engine, &mut worker, specify).await?;
        if let Some(origin) = self.origin.as_ref().filter(|_| range.takes_earlier_work())
            && let Err(error) = origin.require_in(&container, range).await
        {
            release(&container).await;
            return Err(error);
        }
        Ok(Claimed { worker, container })
    }

    pub(super) async fn claim_all(
        &self,
        workers: Vec<Worker>,
        range: &Range,
    ) -> Result<Vec<Claimed>> {
        let claims = join_all(workers.into_iter().map(|worker| self.claim(worker, range))).await;
        if claims.iter().any(Result::is_err) {
            join_all(claims.iter().flatten().map(|it| release(&it.container))).await;
        }
        claims.into_iter().collect()
    }

    /// Removes each container as soon as its run ends, which frees its device.
    pub(super) async fn run_all(
        &self,
        claimed: &[Claimed],
        range: &Range,
        session: &Session,
    ) -> Vec<Result<Finished>> {
        let run = async |claimed: &Claimed| {
            let (title, folder) = (claimed.worker.title(), claimed.worker.place());
            let finished = self.run_one(claimed, range, session, title, &folder).await;
            release(&claimed.container).await;
            finished
        };
        join_all(claimed.iter().map(run)).await
    }

    pub(super) async fn run_one(
        &self,
        Claimed { worker, container }: &Claimed,
        range: &Range,
        session: &Session,
        title: String,
        folder: &str,
    ) -> Result<Finished> {
        let probe = worker.gpu.as_ref().and(self.script.probe.as_deref()).unwrap_or_default();
        let origin = self.origin.as_ref().filter(|_| range.uses_work_volume()).map(Origin::text);
        let input = format!("{probe}\0{}\0{}\0", self.script.text, origin.unwrap_or_default());
        let own_volume = self.profile.toolchain.is_none().then(|| worker.work_volume());
        let underway = PendingRun {
            host: self.engine.link.address.clone(),
            container: container.id.clone(),
            title,
            slot: worker.slot,
            folder: session.folder.join(folder),
            toolchain_volume: self
                .shared_build
                .as_ref()
                .map(|shared_build| shared_build.volume.clone())
                .or(own_volume),
            input: Some(Digest::of(input.as_bytes())),
            secret_files: self.secrets.iter().map(|secret| secret.path.clone()).collect(),
            record: self.blank_record(worker, range, self.container(worker)?.env)?,
        };
        underway
            .run(container, self.send_inputs(container), &input, self.notes.as_deref(), session)
            .await
    }

    /// Writes a failed record for a selected GPU that no container can use.
    pub fn record_unusable(
        &self,
        worker: &Worker,
        range: &Range,
        session: &Session,
    ) -> Result<Finished> {
        let problem = worker.gpu.as_ref().and_then(|gpu| gpu.problem.as_ref());
        let message =
            String::from_iter(problem.map(|it| format!("no worker can use this GPU: {it}")));
        let record = Record {
            ending: Ending::Error { message },
            ..self.blank_record(worker, range, BTreeMap::new())?
        };
        let folder = session.folder.join(worker.place());
        let (log, record_path) = (folder.join("log"), folder.join("record.json"));
        replace_file(&log, b"")?;
        record.write(&record_path)?;
        Ok(Finished { title: worker.title(), slot: worker.slot, record, log, record_path })
    }

    /// Creates a record with the fields that are known before the run.
    fn blank_record(
        &self,
        worker: &Worker,
        range: &Range,
        env: BTreeMap<String, String>,
    ) -> Result<Record> {
        let (steps, ccache, installation, sdks, tests) = Default::default();
        let record = Record {
            botyard: env!("CARGO_PKG_VERSION").to_owned(),
            passed: false,
            compile_only: range.is_compile_only,
            ending: Ending::Interrupted,
            out_of_memory: false,
            started: Timestamp::now(),
            seconds: 0.0,
            profile_name: self.profile.name.clone(),
            host: self.machine(),
            gpu: worker.gpu.clone(),
            share: worker.share.clone(),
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

    pub fn machine(&self) -> Machine {
        Machine {
            name: self.host.name.clone(),
            arch: self.engine.arch,
            kernel: self.engine.kernel.clone(),
            amd_driver: self.host.amd_driver.clone(),
            nvidia_driver: self.host.nvidia_driver.as_ref().map(|driver| driver.version.clone()),
        }
    }
}
