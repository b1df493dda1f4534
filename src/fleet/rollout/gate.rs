//! The gate is the test that a new image must pass before a rollout. The gate runs on the device of one
//! worker, the canary, first in the old image and then in the new image.

use crate::config::{
    Directory, Image, LLVM, Loaded, Profile, ScriptFile, Setting, SingleLine, Source,
};
use crate::engine::{Label, labels};
use crate::error::{Error, Result};
use crate::files::replace_file;
use crate::fleet::desired::{DesiredHost, WorkerSpec};
use crate::fleet::state::{Gate, GateResult};
use crate::image::{Lock, differences};
use crate::pipeline::Script;
use crate::record::{Comparison, Ending, GateVerdict, Record, TestChange, regressions};
use crate::run::{FinishedRun, Job, Session};
use crate::ui;
use crate::worker::{self, Worker};

const PROFILE_PREFIX: &str = "upgrade-";
const MAX_TESTS_IN_SUMMARY: usize = 10;

/// Returns the profile and the script that the gate runs, derived from the worker's `original`
/// profile. The new profile has a different name, so the gate has its own volumes and records.
pub fn profile_for(
    gate: &Gate,
    directory: &Directory,
    original: &Loaded<Profile>,
    image: &Image,
) -> Result<(Loaded<Profile>, Script)> {
    let mut profile = match gate {
        Gate::Smoke => original.smoke(),
        Gate::Pipeline { revision: None } => original.value.clone(),
        Gate::Pipeline { revision: Some(revision) } => at_revision(original, revision)?,
        Gate::Script { path } => Profile {
            script: Some(ScriptFile::Own(path.clone())),
            toolchain: None,
            ..original.value.clone()
        },
    };
    if let Some(gpu) = &mut profile.gpu {
        gpu.probe = Some(original.probe());
    }
    let profile = Loaded::without_file(original.name.with_prefix(PROFILE_PREFIX), profile);
    profile.validate()?;
    let script = Script::of(directory, &profile, image)?;
    Ok((profile, script))
}

/// Removes the gate containers that a killed `botyard upgrade` has left. Such a container would keep
/// running on the canary's device.
pub async fn remove_abandoned(host: &DesiredHost<'_>) -> Result<()> {
    let engine = host.connection.engine;
    for group in &host.groups {
        let profile = group.profile.name.with_prefix(PROFILE_PREFIX);
        let containers =
            engine.find_labelled(&labels("run", &[(Label::Profile, &profile)])).await?;
        for container in containers.into_iter().filter(worker::is_abandoned) {
            engine.container(container.id).remove().await?;
        }
    }
    Ok(())
}

fn at_revision(profile: &Profile, revision: &SingleLine) -> Result<Profile> {
    let mut profile = profile.clone();
    let has_own_script = matches!(profile.script, Some(ScriptFile::Own(_)));
    match profile.sources.iter_mut().find(|(name, _)| &***name == LLVM).map(|(_, source)| source) {
        _ if has_own_script => {
            let name = "BUILDBOT_REVISION".parse().map_err(Error::input)?;
            profile.env.insert(name, Setting::Text(revision.to_string()));
        }
        Some(source) => {
            let (Source::Git { git, .. } | Source::Path { path: git }) = source.clone() else {
                return Err(Error::input(
                    "--revision needs a profile whose LLVM source is a git repository",
                ));
            };
            *source = Source::Git { git, revision: revision.clone() };
        }
        None => return Err(Error::input("the profile has no source of LLVM")),
    }
    Ok(profile)
}

pub struct GateRun<'a> {
    old: Job<'a>,
    new: Job<'a>,
    worker: Worker,
}

impl<'a> GateRun<'a> {
    /// Builds both images and gathers the sources. Call this before the canary moves to the new image,
    /// because this function uses the canary's current image as the old image.
    pub async fn prepare(
        gate: &Gate,
        host: &DesiredHost<'_>,
        canary: &WorkerSpec<'a>,
        to: &Lock,
    ) -> Result<Self> {
        let (&DesiredHost { directory, fetcher, .. }, job) = (host, &*canary.job);
        let in_image = |lock: &Lock| {
            let (profile, script) = profile_for(gate, directory, &job.profile, &lock.image)?;
            Ok::<_, Error>(Job { profile, script, ..job.clone() }.with_lock(lock.clone()))
        };
        let old = Box::pin(in_image(&job.lock)?.prepare(directory, fetcher, true)).await?;
        let new = Box::pin(in_image(to)?.prepare(directory, fetcher, false)).await?;
        let worker = Worker {
            profile: old.profile.name.clone(),
            registration: None,
            ..canary.worker.clone()
        };
        Ok(Self { old, new, worker })
    }

    /// Runs the gate in both images. If a test passes in the old image but fails in the new image, the new
    /// image runs again, up to `repeat` more times. The failure is a flake if the test passes in more than half
    /// of the `repeat + 1` allowed attempts. The attempts stop as soon as the verdict is certain.
    pub async fn run(mut self, repeat: usize, session: &Session) -> Result<GateResult> {
        let mut old = self.run_once(&self.old, session, "old").await?;
        self.new.sources = old.record.sources.clone();
        self.new.sources.values_mut().for_each(|revision| revision.pin());

        let mut attempts = Vec::new();
        let (new, verdict) = loop {
            let folder = if attempts.is_empty() {
                "new".to_owned()
            } else {
                format!("new-{}", attempts.len())
            };
            let new = self.run_once(&self.new, session, &folder).await?;
            if attempts.is_empty() && repeat > 0 && old.record.shares_a_failure_with(&new.record) {
                // A test that also fails in the old image is not a regression. But the failure in the old
                // image may be a flake that hides a regression, so the old image runs again. A test that
                // passes in either of the old image's runs counts as passing in the old image.
                ui::say(
                    "Repeating the gate in the old image, for the tests that failed in both images",
                );
                self.old.sources = self.new.sources.clone();
                old.record
                    .add_passes_of_rerun(&self.run_once(&self.old, session, "old-1").await?.record);
            }
            attempts.push(new.record.clone());
            match GateVerdict::of(&old.record, &attempts, repeat.saturating_add(1)) {
                GateVerdict::Undecided(tests) => {
                    ui::say(format_args!("Repeating the gate for {}", summary(&tests)))
                }
                verdict => break (new, verdict),
            }
        };
        tracing::debug!(?verdict, attempts = attempts.len(), "the gate has ended");

        let difference = session.folder().join("difference");
        replace_file(&difference, difference_of(&old.record, &new.record).as_bytes())?;
        let flakes = match &verdict {
            GateVerdict::Passed { flakes } => {
                Vec::from_iter(flakes.iter().map(|test| ui::sanitize_line(&test.name)))
            }
            _ => Vec::new(),
        };
        Ok(GateResult {
            old: old.record_path,
            new: new.record_path,
            difference,
            failure: failure(&verdict),
            is_inconclusive: matches!(verdict, GateVerdict::RedInBoth { .. } | GateVerdict::NoTest),
            flakes,
        })
    }

    async fn run_once(
        &self,
        job: &Job<'_>,
        session: &Session,
        folder: &str,
    ) -> Result<FinishedRun> {
        let (all_steps, session) = (job.script.range(None, None)?, session.subfolder(folder));
        let run = Box::pin(job.run_each(vec![self.worker.clone()], &all_steps, &session))
            .await?
            .workers
            .remove(0)?;
        ui::say(run.record.summary(&format!("{} in {}", run.title, job.image.tag), &run.log));
        match &run.record.ending {
            Ending::Interrupted => Err(Session::interrupted()),
            Ending::Error { message } => Err(Error::environment(message)),
            _ => Ok(run),
        }
    }
}

fn failure(verdict: &GateVerdict) -> Option<String> {
    Some(match verdict {
        GateVerdict::Passed { .. } => return None,
        GateVerdict::Regressed(tests) | GateVerdict::Undecided(tests) => {
            format!("the new image breaks {}", summary(tests))
        }
        GateVerdict::RedInBoth { step } => format!(
            "the gate proves nothing: the step `{}` fails in both images, and none of that step's tests passed",
            ui::sanitize_line(step)
        ),
        GateVerdict::NoTest => {
            "no test passed in the gate; for botyard to count a script's tests, the script must print step markers or write lit reports".to_owned()
        }
    })
}

fn summary(tests: &[TestChange]) -> String {
    let more = (tests.len() > MAX_TESTS_IN_SUMMARY)
        .then(|| format!("{} more", tests.len() - MAX_TESTS_IN_SUMMARY));
    ui::list(tests.iter().take(MAX_TESTS_IN_SUMMARY).map(ToString::to_string).chain(more))
}

fn difference_of(old: &Record, new: &Record) -> String {
    let changes = differences(&old.facts(), &new.facts());
    let tests = Comparison::new(old, new);
    let steps = regressions(old, new)
        .into_iter()
        .filter(TestChange::is_step)
        .map(|step| format!("broke     {step}"));
    changes
        .iter()
        .map(ToString::to_string)
        .chain(tests.lines())
        .chain(steps)
        .map(|line| line + "\n")
        .collect()
}
