//! The test that a new image must pass on a canary's device, held against the old image.

use std::path::PathBuf;

use serde::Serialize;

use crate::config::{Directory, Image, LLVM, Line, Loaded, Profile, ScriptFile, Setting, Source};
use crate::error::{Error, Result};
use crate::fetcher::Fetcher;
use crate::files::replace_file;
use crate::image::{Lock, differences};
use crate::pipeline::{Script, failed_steps};
use crate::record::{Comparison, Ending, Record, TestChange, regressions, take_flakes};
use crate::run::{Finished, Job, Session};
use crate::ui;
use crate::worker::Worker;

const MOST_NAMES: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Gate {
    Smoke,
    Pipeline { revision: Option<Line> },
    Script { path: Line },
}

impl Gate {
    /// The profile that stands in for a worker's. Its name gives it volumes and records of its own.
    pub(super) fn bot(
        &self,
        directory: &Directory,
        of: &Loaded<Profile>,
        image: &Image,
    ) -> Result<(Loaded<Profile>, Script)> {
        let mut profile = match self {
            Self::Smoke => of.smoke(),
            Self::Pipeline { revision: None } => of.value.clone(),
            Self::Pipeline { revision: Some(revision) } => at_revision(of, revision)?,
            Self::Script { path } => Profile {
                script: Some(ScriptFile::Own(path.clone())),
                toolchain: None,
                ..of.value.clone()
            },
        };
        if let Some(gpu) = &mut profile.gpu {
            gpu.probe = Some(of.launch());
        }
        let profile = Loaded::detached(of.name.with_prefix("upgrade-"), profile);
        profile.validate()?;
        let script = Script::of(directory, &profile, image)?;
        Ok((profile, script))
    }
}

fn at_revision(profile: &Profile, revision: &Line) -> Result<Profile> {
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
                    "the profile's LLVM is not in git, and so has no revisions",
                ));
            };
            *source = Source::Git { git, revision: revision.clone() };
        }
        None => return Err(Error::input("the profile has no source of LLVM")),
    }
    Ok(profile)
}

/// One gate on one device.
pub(super) struct Trial<'a> {
    old: Job<'a>,
    new: Job<'a>,
    worker: Worker,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Judgement {
    /// The paths of the two records, and of what differs between them.
    pub old: PathBuf,
    pub new: PathBuf,
    pub difference: PathBuf,
    /// Why the new image does not pass.
    pub failure: Option<String>,
}

impl<'a> Trial<'a> {
    /// `job` is the canary's, in the old image.
    pub async fn prepare(
        gate: &Gate,
        (job, canary): (&Job<'a>, &Worker),
        to: &Lock,
        directory: &Directory,
        fetcher: &Fetcher,
    ) -> Result<Self> {
        let in_image = |lock: &Lock| {
            let (profile, script) = gate.bot(directory, &job.profile, &lock.image)?;
            Ok::<_, Error>(Job { profile, script, ..job.clone() }.with_lock(lock.clone()))
        };
        let old = in_image(&job.lock)?.made_ready(directory, fetcher, true).await?;
        let new = in_image(to)?.made_ready(directory, fetcher, false).await?;
        let worker =
            Worker { profile: old.profile.name.clone(), registration: None, ..canary.clone() };
        Ok(Self { old, new, worker })
    }

    /// A test has regressed only if it does so again in each of `repeat` more runs.
    pub async fn judge(mut self, repeat: usize, session: &Session) -> Result<Judgement> {
        let old = self.run(&self.old, session, "old").await?;
        self.new.sources = old.record.sources.clone();
        self.new.sources.values_mut().for_each(|revision| revision.pin());
        let mut new = self.run(&self.new, session, "new").await?;
        let mut regressed = regressions(&old.record, &new.record);
        for round in 1..=repeat {
            if regressed.is_empty() {
                break;
            }
            ui::say(format_args!("Repeating the gate for {}", names(&regressed)));
            new = self.run(&self.new, session, &format!("new-{round}")).await?;
            let flakes = take_flakes(&mut regressed, &old.record, &new.record);
            if !flakes.is_empty() {
                ui::warn(format_args!(
                    "passing over what fails only now and then: {}",
                    names(&flakes)
                ));
            }
        }

        let difference = session.folder().join("difference");
        replace_file(&difference, difference_of(&old.record, &new.record).as_bytes())?;
        let failure = match () {
            _ if !regressed.is_empty() => Some(format!("the new image breaks {}", names(&regressed))),
            _ if !new.record.has_passed_a_test() => Some(match failed_steps(&new.record.steps).first() {
                Some(step) => format!("the gate ran no test that passed: its step `{}` fails in both images", ui::harmless(&step.name)),
                None => "the gate ran no test; a script's tests are its step markers or lit's reports".to_owned(),
            }),
            _ => None,
        };
        Ok(Judgement { old: old.record_path, new: new.record_path, difference, failure })
    }

    async fn run(&self, job: &Job<'_>, session: &Session, name: &str) -> Result<Finished> {
        let (range, session) = (job.script.range(None, None)?, session.part(name));
        let run =
            job.run_each(vec![self.worker.clone()], &range, &session).await?.workers.remove(0)?;
        ui::say(run.record.summary(&format!("{} in {}", run.title, job.image.tag), &run.log));
        match &run.record.ending {
            Ending::Interrupted => Err(Session::interrupted()),
            Ending::Error { message } => Err(Error::environment(message)),
            _ => Ok(run),
        }
    }
}

/// The steps are named only if no test is.
fn names(changes: &[TestChange]) -> String {
    let has_tests = changes.iter().any(|it| !it.is_step());
    let shown = Vec::from_iter(changes.iter().filter(|it| it.is_step() != has_tests));
    let more = shown.len().checked_sub(MOST_NAMES + 1).map(|more| format!("{} more", more + 1));
    ui::list(shown.iter().take(MOST_NAMES).map(ToString::to_string).chain(more))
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
