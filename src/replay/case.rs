//! The common form of a record, a bundle and a Buildbot build: what ran, and what failed.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::config::{GPU_ARCH, GpuArch, Name, Profile, Reference, Source, local_path};
use crate::image::{Facts, Lock};
use crate::pipeline::{Test, failed_steps};
use crate::record::{Ending, Record, Revision};
use crate::store::Digest;
use crate::worker::Share;

/// Everything that is known about the run to reproduce.
#[derive(Clone)]
pub struct Case {
    pub name: Name,
    pub profile: Profile,
    /// The original's script, or `None` if the script must be generated again.
    pub script: Option<String>,
    pub last_step: Option<String>,
    /// Whether the original was a build that several GPUs shared, and so had no GPU itself.
    pub is_shared_build: bool,
    pub lock: Lock,
    pub image: Option<Digest>,
    /// The registry reference from which the image can be pulled.
    pub reference: Option<Reference>,
    pub sources: BTreeMap<Name, Revision>,
    pub gpu_arch: Option<GpuArch>,
    pub share: Option<Share>,
    /// The original run's network. The reproduction uses this value only if it is the network `none`.
    pub network: Option<String>,
    /// Whether the record is among the user's own records in `BOTYARD_HOME`.
    pub is_own: bool,
    /// The store files that the case may use without consent: the files of its bundle, or the inputs
    /// of the user's own run.
    pub included_files: BTreeSet<Digest>,
    pub original: Original,
}

/// The original run's failures, and the conditions under which it ran.
#[derive(Clone, Default)]
pub struct Original {
    /// A test's `step` is empty if the step is unknown.
    pub failed_tests: Vec<Test>,
    pub failed_steps: Vec<String>,
    pub ending: Option<Ending>,
    /// Whether `failed_steps` names the master's own steps, which match no step of a profile.
    pub has_foreign_steps: bool,
    pub conditions: Facts,
    pub build: Option<MasterBuild>,
}

/// A build on a Buildbot master.
#[derive(Clone, Default, Serialize)]
pub struct MasterBuild {
    pub builder: String,
    pub number: u64,
    pub revision: Option<String>,
    pub worker: String,
    /// The worker's current description of its host, which may have changed since the build.
    pub host: String,
    pub failed: Vec<FailedStep>,
    /// Whether botyard had to guess the build's profile and image.
    pub is_guess: bool,
    /// The commit of the last repository that a step checked out, which need not be LLVM.
    #[serde(skip)]
    pub(super) got_revision: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct FailedStep {
    pub name: String,
    pub command: Option<String>,
}

impl From<Record> for Case {
    fn from(record: Record) -> Self {
        let conditions = record.conditions();
        let failed_steps = failed_steps(&record.steps).into_iter();
        let last_step = record.arguments.iter().find_map(|it| it.strip_prefix("--to="));
        let mut case = Self {
            name: record.profile_name,
            script: Some(record.script),
            last_step: last_step.map(str::to_owned),
            is_shared_build: record.gpu.is_none() && record.profile.devices().is_some(),
            profile: record.profile,
            lock: record.lock,
            image: Some(record.image.config_digest),
            reference: record.image.reference,
            sources: record.sources,
            gpu_arch: record.env.get(GPU_ARCH).and_then(|arch| arch.parse().ok()),
            share: Some(record.share),
            network: record.network,
            is_own: false,
            included_files: BTreeSet::new(),
            original: Original {
                failed_tests: record.tests.into_iter().filter(Test::failed).collect(),
                failed_steps: failed_steps.map(|step| step.name.clone()).collect(),
                ending: Some(record.ending),
                has_foreign_steps: false,
                conditions,
                build: None,
            },
        };
        case.normalize();
        case
    }
}

impl Case {
    /// Returns the warning for a build whose profile botyard had to guess.
    pub fn guess_warning(&self) -> String {
        format!(
            "the environment is a guess: this is the profile `{}`, and not what the build's worker had",
            self.name
        )
    }

    /// Prepares the case for running on this machine. If the profile's `toolchain` names an earlier run,
    /// that key and the script are dropped, because the toolchain is on another machine and must be
    /// rebuilt. `sources` is then set to exactly the sources that the profile uses.
    pub(super) fn normalize(&mut self) {
        if self.profile.toolchain.take_if(|it| it.is_of_earlier_run()).is_some() {
            self.script = None;
        }
        let mut known = std::mem::take(&mut self.sources);
        let revision = |(name, source): (Name, Source)| {
            let revision = known.remove(&name).unwrap_or_else(|| Revision::unknown(&source));
            (name, revision)
        };
        self.sources = self.profile.used_sources().into_iter().map(revision).collect();
    }
}

impl Original {
    pub fn has_failed(&self) -> bool {
        !self.failed_tests.is_empty() || !self.failed_steps.is_empty()
    }

    /// Returns the failed steps, and the steps that have a failed test.
    pub(super) fn steps_with_failures(&self) -> impl Iterator<Item = &str> {
        let of_tests = self.failed_tests.iter().map(|test| &test.step);
        self.failed_steps.iter().chain(of_tests).map(|step| &**step)
    }
}

/// Returns the URL of a git source that is on a server, and not at a local path.
pub(super) fn git_server(source: &Source) -> Option<String> {
    let Source::Git { git, .. } = source else { return None };
    local_path(git).is_none().then(|| git.to_string())
}
