//! One pipeline run for each device, all at once; or a shell in the same container.

mod checkout;
mod job;
mod progress;
mod shell;
mod sources;
mod watch;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use futures_util::future::join_all;
use jiff::Timestamp;
pub use job::Job;
use progress::Progress;
pub use sources::Gatherer;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::engine::{Container, ContainerSpec, Input};
use crate::error::{Doing, Result};
use crate::pipeline::{Range, Reader, Results, Status};
use crate::record::{Ending, Machine, Record};
use crate::ui;
use crate::worker::{self, RESULTS, SCRIPT, Worker};

/// What a worker left.
pub struct Finished {
    pub title: String,
    pub record: Record,
    pub log: PathBuf,
    pub record_path: PathBuf,
}

/// How one run differs from another of the same job.
pub struct Options<'a> {
    pub range: Range,
    /// Copy the log to standard error.
    pub echo: bool,
    pub records: &'a Path,
}

impl Job<'_> {
    /// The container of a run. The script comes on its input, which costs the engine far less than
    /// an upload. The shell joins the script's two streams, so their order is kept.
    pub fn run_container(&self, worker: &Worker, arguments: &[String]) -> Result<ContainerSpec> {
        let launch = r#"exec 2>&1; /bin/cat >"$0" && /bin/chmod +x "$0" && exec "$0" "$@""#;
        let start = ["/bin/bash", "-c", launch, SCRIPT].map(String::from);
        let command = [&start, arguments].concat();
        Ok(ContainerSpec { command, input: Input::Pipe, ..self.container(worker)? })
    }

    /// Starts no worker unless all can start. After that, each succeeds or fails by itself.
    pub async fn run(
        &self,
        mut workers: Vec<Worker>,
        options: &Options<'_>,
    ) -> Result<Vec<Result<Finished>>> {
        let interrupt = listen_for_interrupt()?;
        let containers = self.claim_all(&mut workers, &options.range.arguments).await?;
        let stamp =
            format!("{}-{}", Timestamp::now().strftime("%Y%m%dT%H%M%SZ"), std::process::id());
        let folder = options.records.join(&*self.profile.name).join(stamp);
        let run = async |(worker, container): (&Worker, &Container)| {
            let finished = self
                .run_one(worker, container, &folder.join(worker.place()), options, &interrupt)
                .await;
            release(container).await;
            finished
        };
        Ok(join_all(workers.iter().zip(&containers).map(run)).await)
    }

    async fn claim_all(
        &self,
        workers: &mut [Worker],
        arguments: &[String],
    ) -> Result<Vec<Container>> {
        let specify = |worker: &Worker| self.run_container(worker, arguments);
        let claims =
            join_all(workers.iter_mut().map(|worker| worker::claim(self.engine, worker, specify)))
                .await;
        if claims.iter().any(Result::is_err) {
            join_all(claims.iter().flatten().map(release)).await;
        }
        claims.into_iter().collect()
    }

    async fn run_one(
        &self,
        worker: &Worker,
        container: &Container,
        folder: &Path,
        options: &Options<'_>,
        interrupt: &CancellationToken,
    ) -> Result<Finished> {
        let (log, record_path) = (folder.join("log"), folder.join("record.json"));
        let file = fs::create_dir_all(folder).and_then(|()| fs::File::create(&log));
        let mut watcher = watch::Watcher {
            log: file.doing(format_args!("write {}", log.display()))?,
            reader: Reader::new(),
            progress: Progress::new(worker.title(), options.echo),
            clock: Instant::now(),
            silence: self.profile.limits.silence_timeout.duration(),
        };
        let started = Timestamp::now();
        let attempt = async {
            let Some(()) =
                interrupt.run_until_cancelled(self.send_sources(container)).await.transpose()?
            else {
                return Ok((Ending::Interrupted, None));
            };
            let ending = watcher.watch(container, &self.script, interrupt).await?;
            Ok((ending, container.download(RESULTS, Results::read).await?))
        };
        let (ending, results) = attempt.await.unwrap_or_else(|error: crate::error::Error| {
            (Ending::Error { message: error.to_string() }, None)
        });
        let results = results.unwrap_or_default();
        results
            .problems
            .iter()
            .for_each(|problem| ui::warn(format_args!("{}: {problem}", worker.title())));

        let seconds = watcher.clock.elapsed().as_secs_f64();
        let steps = watcher.reader.finish(ending != Ending::CLEAN, seconds);
        let record = Record {
            version: Record::VERSION,
            botyard: env!("CARGO_PKG_VERSION").to_owned(),
            passed: steps.iter().all(|step| step.status <= Status::Warnings),
            compile_only: options.range.is_compile_only,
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
            tests: results.tests,
            profile: self.profile.value.clone(),
            script: self.script.clone(),
            arguments: options.range.arguments.clone(),
            env: self.container(worker)?.env,
            image: self.image.clone(),
            lock: self.lock.clone(),
        };
        record.write(&record_path)?;
        Ok(Finished { title: worker.title(), record, log, record_path })
    }

    fn machine(&self) -> Machine {
        Machine {
            name: self.host.name.clone(),
            arch: self.engine.arch,
            kernel: self.engine.kernel.clone(),
            nvidia_driver: self.host.nvidia_driver.as_ref().map(|driver| driver.version.clone()),
        }
    }
}

/// From here on, the signals that would end botyard ask it to clean up.
fn listen_for_interrupt() -> Result<CancellationToken> {
    let interrupt = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let (mut signal, interrupt) = (signal(kind)?, interrupt.clone());
        tokio::spawn(async move {
            signal.recv().await;
            interrupt.cancel();
        });
    }
    Ok(interrupt)
}

/// A container that will not go does not change a result, and the next run removes it.
async fn release(container: &Container) {
    container.remove().await.unwrap_or_else(ui::warn);
}
