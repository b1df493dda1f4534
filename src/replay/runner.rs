//! Plans, prepares and runs a case as a job on this host, and opens a shell in the result.

use tempfile::TempDir;

use super::adapt::{adapted_profile, lit_filter, range, workers};
use super::{Case, ReplayOptions};
use crate::config::{Directory, Loaded, Secret};
use crate::engine::Label;
use crate::engine::{self, ContainerState, Engine};
use crate::error::{Doing, Error, Result};
use crate::fetcher::Fetcher;
use crate::host::Host;
use crate::image::{Built, Difference, differences};
use crate::pipeline::{Range, Script, failed_steps};
use crate::record::{conditions, revisions};
use crate::run::{FinishedRun, Job, Session, SourceFetcher};
use crate::ui;
use crate::worker::{SCRIPT, Worker};

/// A script that starts bash with the command `$0` in bash's history, so that the Up key recalls that
/// command.
const SHELL: &str = r#"echo "$0" >/tmp/history; HISTFILE=/tmp/history BOTYARD_AGAIN=$0 exec bash"#;

pub struct Replay<'a> {
    pub case: &'a Case,
    pub job: Job<'a>,
    pub worker: Worker,
    pub range: Range,
    /// Holds a git repository for each source that botyard fetches, so that a bisection can reuse it.
    clones: TempDir,
}

impl<'a> Replay<'a> {
    /// Plans the run without building or fetching anything.
    pub async fn plan(
        case: &'a Case,
        options: &ReplayOptions,
        (host, fetcher, engine): (&Host, &Fetcher, &'a Engine),
    ) -> Result<Self> {
        options.replacements.check(case)?;
        let mut profile =
            Loaded::without_file(case.name.clone(), adapted_profile(case, options, host, engine)?);
        profile.validate()?;
        let is_reusable = |text: &String| {
            profile.compile_only == case.profile.compile_only
                && (options.replacements.patches.is_empty() || text.contains("_PATCH"))
        };
        let text = case.script.clone().filter(is_reusable);
        if text.as_ref().is_some_and(|text| text.contains('\0')) {
            return Err(Error::input(
                "the original's script has a NUL byte, and so did not run whole",
            ));
        }
        let script = Script::recorded(&profile, &case.lock.image, text);
        let range = range(case, options, &script)?;

        // The prefix separates the reproduction's volumes and records from those of the user's own runs.
        profile.name = case.name.with_prefix("reproduce-");
        let mut job =
            Job::planned(engine, &fetcher.store, host, (profile, script), case.lock.clone());
        job.image.reference = case.reference.clone();
        job.network = options.network.clone();
        if let Some(network) = &job.network {
            engine.require_network(network).await?;
        }
        let worker = first_free(&job, workers(case, options, &job)?).await?;
        tracing::debug!(worker = %worker.title(), network = ?job.network, "planned the reproduction");
        Ok(Self { case, job, worker, range, clones: tempfile::tempdir()? })
    }

    pub async fn prepare(
        &mut self,
        options: &ReplayOptions,
        directory: &Directory,
        fetcher: &Fetcher,
    ) -> Result<()> {
        if self.case.is_own {
            self.job.set_secrets(Secret::read_all(directory, &self.job.profile)?);
        }
        let source_fetcher =
            SourceFetcher { fetcher, directory, distro: self.case.lock.distro_or_default() };
        (self.job.sources, self.job.image, self.job.is_emulated) = {
            let (sources, ready) = tokio::try_join!(
                options.replacements.fetch_all(self.case, &source_fetcher),
                self.job.prepare(directory, fetcher, false)
            )?;
            (
                sources,
                Built { reference: self.case.reference.clone(), ..ready.image },
                ready.is_emulated,
            )
        };
        if self.job.network.as_deref() == Some("none") {
            for (name, revision) in &mut self.job.sources {
                let clone = self.clones.path().join(&**name);
                std::fs::create_dir_all(&clone)?;
                source_fetcher
                    .fetch_git_archive(revision, &clone)
                    .await
                    .doing(format_args!("get the source `{name}`"))?;
            }
        }
        let built = self.job.image.config_digest;
        match self.case.image {
            Some(wanted) if wanted != built && !options.allows_any_image => {
                Err(Error::environment(format!(
                    "the lock gives the image {built}, and the original ran in {wanted}"
                ))
                .hint(
                    "the image's `commands` may not be reproducible; add --any-image to continue",
                ))
            }
            _ => Ok(()),
        }
    }

    /// Removes the work volumes of earlier reproductions. They may hold the user's private sources,
    /// which an untrusted script must not read.
    pub async fn remove_old_volumes(&self) -> Result<()> {
        let labels = engine::labels("work", &[(Label::Profile, &self.worker.profile)]);
        let volumes = self.job.engine.volumes().await?.into_iter().filter(|it| !it.is_in_use);
        for volume in volumes
            .filter(|it| it.labels.iter().filter(|(key, _)| **key != Label::Gpu.key()).eq(&labels))
        {
            tracing::debug!(volume = %volume.name, "removing the volume of an earlier reproduction");
            self.job.engine.remove_volume(&volume.name).await?;
        }
        Ok(())
    }

    /// Lists the differences from the original run to this run.
    pub fn differences(&self) -> Vec<Difference> {
        let Self { case, job, worker, .. } = self;
        let mut then = case.original.conditions.clone().and(revisions(&case.sources));
        let mut now =
            conditions(&job.recorded_host(), worker.gpu.as_ref(), &worker.share, job.is_emulated)
                .and(revisions(&job.sources));
        if let Some(image) = case.image {
            then.add("image digest".into(), image, None);
            now.add("image digest".into(), job.image.config_digest, None);
        }
        for (facts, network) in [(&mut then, &case.network), (&mut now, &job.network)] {
            facts.add_values("network", &serde_json::json!(network));
        }
        if case.script.as_ref().is_some_and(|text| *text != job.script.text) {
            then.add("script".into(), "the original's", None);
            now.add("script".into(), "written afresh", None);
        }
        let mut found = differences(&then, &now);
        // A master reports only some of these facts, and an unknown fact is not a difference.
        found.retain(|it| it.old.is_some() || case.original.build.is_none());
        found
    }

    pub async fn run(&self, range: &Range, session: &Session) -> Result<FinishedRun> {
        let mut outcome =
            Box::pin(self.job.run_each(vec![self.worker.clone()], range, session)).await?;
        outcome.workers.remove(0)
    }

    /// Returns the range that repeats the first failed step of `run`. If `run` has no failed step, the
    /// original's first failed step is used. An emulated 32-bit run leaves no build tree, so for such a
    /// run the range begins at the script's first step.
    fn retry_range(&self, run: &FinishedRun) -> Result<Range> {
        let now = failed_steps(&run.record.steps).into_iter();
        let mut failed =
            now.map(|step| &*step.name).chain(self.case.original.steps_with_failures());
        let step = failed.find(|name| self.job.script.has_step(name));
        self.job.script.range(step.filter(|_| !self.job.is_emulated_32_bit()), step)
    }

    /// Returns the range from the first test step onward, or the whole range if no build tree is kept.
    pub fn tests_again(&self) -> Range {
        self.range
            .tests_onward()
            .filter(|_| !self.job.is_emulated_32_bit())
            .unwrap_or(self.range.clone())
    }

    /// Returns the shell's exit status.
    pub async fn shell(&self, run: &FinishedRun) -> Result<i64> {
        let filter = lit_filter(self.case).into_iter().flatten();
        let filter = filter.filter(|(name, _)| !run.record.env.contains_key(*name));
        let quote = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
        let words = filter.map(|(name, value)| format!("{name}={}", quote(&value)));
        let words = words.chain([SCRIPT.to_owned()]).chain(self.retry_range(run)?.arguments);
        let again = Vec::from_iter(words).join(" ");
        ui::say(format_args!(
            "\nThe sources are in /work/src, and the build tree is as the run left it.\n\
             Press Up for the command that runs the step again:\n  {}",
            ui::sanitize_line(&again)
        ));
        let command = ["/bin/bash", "-c", SHELL, &again].map(String::from);
        self.job.shell(&[Worker { slot: run.slot, ..self.worker.clone() }], &command).await
    }
}

/// Returns the first worker whose device is free. If all are busy, returns the first worker anyway, so
/// that claiming its device fails with an error that says who is using the device.
async fn first_free(job: &Job<'_>, mut workers: Vec<Worker>) -> Result<Worker> {
    for worker in &workers {
        let name = job.container(worker)?.name.unwrap_or_default();
        if job
            .engine
            .find(&name)
            .await?
            .is_none_or(|holder| holder.state != ContainerState::Running)
        {
            return Ok(worker.clone());
        }
    }
    Ok(workers.remove(0))
}
