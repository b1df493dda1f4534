//! One container's run, from its start to its record. A run on another host continues without
//! botyard, and a state file in `BOTYARD_HOME` holds all that `collect` needs to fetch the results.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use futures_util::future::join_all;

use super::container::remove_container;
use super::interrupt::with_stop_timeout;
use super::progress::ProgressDisplay;
use super::watch::Watcher;
use super::{FinishedRun, Session};
use crate::config::{Address, Secret};
use crate::engine::{Container, ContainerState, Engine};
use crate::error::{Doing, Error, Result};
use crate::files::{self, replace_file};
use crate::link::Link;
use crate::pipeline::{Results, Status, Test, UnreadableReport};
use crate::record::{self, Ending, Installation, Record};
use crate::store::Digest;
use crate::ui;
use crate::worker::RESULTS;

pub struct PendingRun {
    pub host: Address,
    /// The container's id, which is also the state file's name.
    pub(super) container: String,
    pub title: String,
    pub(super) slot: usize,
    /// The folder for the log and the record.
    pub(super) folder: PathBuf,
    /// The work volume that holds the toolchain, or `None` if the toolchain comes from elsewhere.
    pub(super) toolchain_volume: Option<String>,
    /// The digest of the container's input, which is compared with the receipt that `launch.sh` writes.
    /// `None` if an earlier botyard release started the run, because such a run leaves no receipt.
    pub(super) input: Option<Digest>,
    /// The paths of the secrets. `collect` reads the files again, to mask their values in the log.
    pub(super) secret_files: Vec<PathBuf>,
    pub record: Record,
}

impl PendingRun {
    /// Returns the runs that have a state file and that no botyard process is watching.
    pub fn abandoned(pending_dir: &Path) -> Result<Vec<Self>> {
        let mut abandoned = Vec::new();
        for state_file in fs::read_dir(pending_dir).into_iter().flatten() {
            let path = state_file?.path();
            // A file with any other name is the temporary file of an unfinished write.
            if path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit))
            {
                let run = Self::parse(&files::read(&path, record::format::LARGEST)?)
                    .doing(format_args!("read {}", path.display()))?;
                let is_watched = File::open(run.log()).is_ok_and(|log| is_locked(&log));
                abandoned.extend((!is_watched).then_some(run));
            }
        }
        abandoned.sort_by(|left, right| left.folder.cmp(&right.folder));
        Ok(abandoned)
    }

    pub(super) async fn run(
        self,
        container: &Container,
        prepare: impl Future<Output = Result<()>>,
        input: &str,
        pending_dir: Option<&Path>,
        session: &Session,
    ) -> Result<FinishedRun> {
        let log = self.lock_log()?;
        let (link, mut watcher) = (&container.engine.link, self.watcher(&log, session)?);
        let state_file = pending_dir.map(|pending_dir| pending_dir.join(&self.container));
        let attempt = async {
            if session.interrupt.run_until_cancelled(prepare).await.transpose()?.is_none() {
                return Ok((Ending::Interrupted, Results::default()));
            }
            if let Some(state_file) = &state_file {
                replace_file(state_file, self.text().as_bytes())?;
            }
            let ending = watcher.watch(container, input, &session.interrupt).await?;
            Ok((ending, results(container, session).await?))
        };
        let outcome = with_stop_timeout(&session.interrupt, attempt).await;
        let (ending, results) =
            match outcome.unwrap_or(Ok((Ending::Interrupted, Results::default()))) {
                Ok(outcome) => outcome,
                Err(_) if !link.is_up() && state_file.is_some_and(|it| it.exists()) => {
                    return Err(link.disconnect_error().hint(
                        "the run continues on the host; `botyard collect` fetches its results",
                    ));
                }
                Err(error) => (
                    Ending::Error { message: link.explain(error).await.to_string() },
                    Results::default(),
                ),
            };
        self.finish(watcher, (ending, results), pending_dir, session)
    }

    /// Waits for the run to end, and fetches its results. If fetching fails, the container and the
    /// state file are kept for a retry.
    pub async fn collect(
        self,
        engine: &Engine,
        pending_dir: &Path,
        session: &Session,
    ) -> Result<FinishedRun> {
        let (log, container) = (self.lock_log()?, engine.container(self.container.clone()));
        if engine.find(&container.id).await?.is_none_or(|it| it.state == ContainerState::Created) {
            self.remove_state_file(pending_dir)?;
            let (title, log) = (&self.title, self.log());
            return Err(Error::environment(format!(
                "{} no longer has the run of {title}",
                self.host
            ))
            .hint(format!("the output that was received is in {}", log.display())));
        }
        self.secret_files.iter().try_for_each(|path| Secret::read_value(path).map(drop))?;
        let mut watcher = self.watcher(&log, session)?;
        let fetch = async {
            let ending = watcher.follow(&container, &session.interrupt).await?;
            Ok::<_, Error>((ending, results(&container, session).await?))
        };
        let (ending, results) = fetch.await.map_err(|error| {
            let (id, host) = (&container.id, &self.host);
            error.hint(format!(
                "run `botyard collect` again, or discard the run with `docker rm -f {id:.12}` on {host}"
            ))
        })?;
        let finished = self.finish(watcher, (ending, results), Some(pending_dir), session)?;
        remove_container(&container).await;
        Ok(finished)
    }

    /// Opens and locks the log. The lock tells other botyard processes that this run is being watched.
    fn lock_log(&self) -> Result<File> {
        let open = || {
            fs::create_dir_all(&self.folder)?;
            File::options().create(true).append(true).open(self.log())
        };
        let log = open().doing(format_args!("write {}", self.log().display()))?;
        match is_locked(&log) {
            true => {
                Err(Error::environment(format!("another botyard is collecting {}", self.title)))
            }
            false => Ok(log),
        }
    }

    fn watcher(&self, log: &File, session: &Session) -> Result<Watcher> {
        log.set_len(0)?;
        let silence_timeout = self.record.profile.limits.silence_timeout.duration();
        Ok(Watcher::new(
            log.try_clone()?,
            ProgressDisplay::new(self.title.clone(), session.echo),
            silence_timeout,
        ))
    }

    fn finish(
        mut self,
        mut watcher: Watcher,
        (ending, results): (Ending, Results),
        pending_dir: Option<&Path>,
        session: &Session,
    ) -> Result<FinishedRun> {
        watcher.close_log()?;
        let transfer_error =
            self.input.and_then(|input| transfer_error(input, &watcher, &ending, &results));
        let ending = transfer_error.map_or(ending, |it| Ending::Error {
            message: format!("{it}, so the run has no verdict"),
        });
        tracing::debug!(worker = %self.title, %ending, "the run has ended");
        self.fill_in(watcher, ending, results);

        let (log, record_path) = (self.log(), self.folder.join("record.json"));
        if !(session.is_preflight && self.record.passed) {
            self.record.write(&record_path)?;
        }
        pending_dir.iter().try_for_each(|pending_dir| self.remove_state_file(pending_dir))?;
        Ok(FinishedRun {
            title: self.title,
            slot: self.slot,
            record: self.record,
            log,
            record_path,
        })
    }

    fn fill_in(&mut self, watcher: Watcher, mut ending: Ending, results: Results) {
        let record = &mut self.record;
        record.out_of_memory =
            watcher.is_out_of_memory || results.receipt.is_some_and(|it| it.is_out_of_memory);
        if record.out_of_memory && matches!(ending, Ending::Exited { status } if status != 0) {
            ending = Ending::OutOfMemory;
        }
        record.seconds = watcher.seconds();
        record.steps = watcher.reader.finish(ending != Ending::CLEAN, record.seconds);
        record.passed = record.steps.iter().all(|step| step.status <= Status::Warnings);
        for (name, revision) in &mut record.sources {
            revision.commit = revision.commit.take().or(results.commits.get(&**name).cloned());
        }
        let installed = results.build_id.zip(self.toolchain_volume.take());
        record.installation = installed.map(|(id, volume)| Installation { id, volume });
        let mark = |test| Test { compile_only: record.profile.compile_only, ..test };
        record.tests = results.tests.into_iter().map(mark).collect();
        (record.ending, record.ccache, record.sdks) = (ending, results.ccache, results.sdks);
        record.judge_tests();
        for UnreadableReport { step, sdk, problem } in results.unreadable {
            ui::say(format_args!("{}: {problem}", self.title));
            record.fail_step(&record.step_of_report(&step, sdk.as_deref()), Some(problem));
        }
    }

    fn remove_state_file(&self, pending_dir: &Path) -> Result<()> {
        let state_file = pending_dir.join(&self.container);
        if state_file.exists() {
            fs::remove_file(&state_file).doing(format_args!("remove {}", state_file.display()))
        } else {
            Ok(())
        }
    }

    fn log(&self) -> PathBuf {
        self.folder.join("log")
    }
}

/// Collects one host's runs in parallel. An unreachable host gives a single error.
pub async fn collect_from_host(
    address: Address,
    runs: Vec<PendingRun>,
    pending_dir: &Path,
    session: &Session,
) -> Vec<Result<FinishedRun>> {
    let connect = async { Engine::connect(&Link::open(&address).await?).await };
    match session.unless_interrupted(connect).await {
        Ok(engine) => {
            join_all(runs.into_iter().map(|run| run.collect(&engine, pending_dir, session))).await
        }
        Err(error) => vec![Err(error)],
    }
}

/// Checks an exited container's receipt, and describes any data that was lost or damaged in transit.
fn transfer_error(
    input: Digest,
    watcher: &Watcher,
    ending: &Ending,
    results: &Results,
) -> Option<&'static str> {
    let Ending::Exited { status } = ending else { return None };
    match &results.receipt {
        // The OOM killer may have killed the launcher, which writes the receipt.
        None if watcher.is_out_of_memory && *status != 0 => None,
        None => Some("the container has ended without its receipt"),
        Some(receipt) if receipt.input != input => {
            Some("the script was damaged on its way to the container")
        }
        Some(receipt) if receipt.output != watcher.output_digest() => {
            Some("the container's output was cut off or damaged")
        }
        Some(receipt)
            if receipt.status != *status || !receipt.results.is_subset(&results.digests) =>
        {
            Some("the container's results were cut off or damaged")
        }
        Some(receipt) if receipt.is_output_cut => Some(
            "a process that the script left running was killed while it still held some of the script's output",
        ),
        Some(_) => None,
    }
}

/// Returns whether the file is locked elsewhere. If not, this call takes the lock until the file is
/// closed.
fn is_locked(file: &File) -> bool {
    matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

async fn results(container: &Container, session: &Session) -> Result<Results> {
    let fetch = async || container.download(RESULTS, Results::read).await;
    Ok(container
        .engine
        .link
        .retry_on_disconnect(&session.interrupt, fetch)
        .await?
        .unwrap_or_default())
}
