//! Runs a range of a job's steps in a container for each worker, and keeps the logs and records.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use futures_util::future::join_all;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::progress::Progress;
use super::watch::Watcher;
use super::{Finished, Job, Outcome, listen_for_interrupt, release};
use crate::config::Name;
use crate::engine::{Container, ContainerSpec, Input};
use crate::error::{Doing, Error, Result};
use crate::pipeline::{Range, Reader, Results, Status, Test};
use crate::record::{Ending, Installation, Machine, Record};
use crate::ui;
use crate::worker::{self, RESULTS, SCRIPT, Worker};

/// The probe and the script come on the container's input, with a NUL between them, which costs the
/// engine far less than an upload. The shell joins the two output streams, so their order is kept.
const LAUNCH: &str = r#"exec 2>&1; IFS= read -rd '' probe; /bin/cat >"$0" && /bin/chmod +x "$0" && (eval "$probe") && exec "$0" "$@""#;

/// What the containers of one run have in common.
pub struct Session {
    folder: PathBuf,
    /// Copy the logs to standard error.
    echo: bool,
    interrupt: CancellationToken,
}

impl Session {
    pub fn begin(records: &Path, profile: &Name, echo: bool) -> Result<Self> {
        let stamp =
            format!("{}-{}", Timestamp::now().strftime("%Y%m%dT%H%M%SZ"), std::process::id());
        let folder = records.join(&**profile).join(stamp);
        Ok(Self { folder, echo, interrupt: listen_for_interrupt()? })
    }

    /// For one of several runs that belong together.
    pub fn part(&self, name: &str) -> Self {
        Self { folder: self.folder.join(name), echo: self.echo, interrupt: self.interrupt.clone() }
    }

    /// A run cleans up after a signal by itself. Other work needs this, or would go on.
    pub async fn unless_interrupted<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.interrupt.run_until_cancelled(work).await.unwrap_or_else(|| Err(Self::interrupted()))
    }

    /// For a command that keeps notes.
    pub fn interrupted() -> Error {
        Error::work("interrupted").hint("the same command goes on from here")
    }

    /// Holds a folder for each container.
    pub fn folder(&self) -> &Path {
        &self.folder
    }
}

/// A worker that has its container, not yet started.
pub(super) struct Claimed {
    pub worker: Worker,
    pub container: Container,
}

impl Job<'_> {
    pub fn run_container(&self, worker: &Worker, range: &Range) -> Result<ContainerSpec> {
        let start = ["/bin/bash", "-c", LAUNCH, SCRIPT].map(String::from);
        let command = [&start, &range.arguments[..]].concat();
        Ok(ContainerSpec { command, input: Input::Pipe, ..self.container(worker)? })
    }

    /// Starts no worker unless all can start. After that, each succeeds or fails by itself.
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

    /// Lets each container go as soon as it has ended.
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
        claimed @ Claimed { worker, .. }: &Claimed,
        range: &Range,
        session: &Session,
        title: String,
        folder: &str,
    ) -> Result<Finished> {
        let folder = session.folder.join(folder);
        let (log, record_path) = (folder.join("log"), folder.join("record.json"));
        let file = fs::create_dir_all(folder).and_then(|()| fs::File::create(&log));
        let mut watcher = Watcher {
            log: file.doing(format_args!("write {}", log.display()))?,
            reader: Reader::new(),
            progress: Progress::new(title.clone(), session.echo),
            clock: Instant::now(),
            silence: self.profile.limits.silence_timeout.duration(),
        };
        let started = Timestamp::now();
        let failed = |error: Error| (Ending::Error { message: error.to_string() }, None);
        let (ending, results) =
            self.attempt(claimed, &mut watcher, &session.interrupt).await.unwrap_or_else(failed);
        let results = results.unwrap_or_default();
        results.problems.iter().for_each(|problem| ui::warn(format_args!("{title}: {problem}")));

        let seconds = watcher.clock.elapsed().as_secs_f64();
        let steps = watcher.reader.finish(ending != Ending::CLEAN, seconds);
        let mark = |test| Test { compile_only: self.profile.compile_only, ..test };
        let record = Record {
            version: Record::VERSION,
            botyard: env!("CARGO_PKG_VERSION").to_owned(),
            passed: steps.iter().all(|step| step.status <= Status::Warnings),
            compile_only: range.is_compile_only,
            ending,
            started,
            seconds,
            profile_name: self.profile.name.clone(),
            host: self.machine(),
            gpu: worker.gpu.clone(),
            share: worker.share.clone(),
            emulated: self.is_emulated,
            network: self.network.clone(),
            sources: self.revisions(&results.commits),
            steps,
            ccache: results.ccache,
            installation: results.build_id.and_then(|id| self.installation(worker, id)),
            sdks: results.sdks,
            tests: results.tests.into_iter().map(mark).collect(),
            profile: self.profile.value.clone(),
            script: self.script.text.clone(),
            arguments: range.arguments.clone(),
            env: self.container(worker)?.env,
            image: self.image.clone(),
            lock: self.lock.clone(),
        };
        record.write(&record_path)?;
        Ok(Finished { title, worker: worker.clone(), record, log, record_path })
    }

    async fn attempt(
        &self,
        Claimed { worker, container }: &Claimed,
        watcher: &mut Watcher,
        interrupt: &CancellationToken,
    ) -> Result<(Ending, Option<Results>)> {
        if interrupt.run_until_cancelled(self.send_sources(container)).await.transpose()?.is_none()
        {
            return Ok((Ending::Interrupted, None));
        }
        let probe = worker.gpu.as_ref().and(self.script.probe.as_deref()).unwrap_or_default();
        let input = format!("{probe}\0{}", self.script.text);
        let ending = watcher.watch(container, &input, interrupt).await?;
        Ok((ending, container.download(RESULTS, Results::read).await?))
    }

    /// None for a toolchain that is in no work volume.
    fn installation(&self, worker: &Worker, id: String) -> Option<Installation> {
        let own = self.profile.toolchain.is_none().then(|| worker.work_volume());
        let volume = self.loan.as_ref().map(|loan| loan.volume.clone()).or(own)?;
        Some(Installation { id, volume })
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
