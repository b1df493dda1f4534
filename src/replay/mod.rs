//! Someone's failure, run again: from a record, a bundle or a Buildbot build.
//!
//! All of these come from outside. So a path in one is never opened, its network is never joined, and
//! what it runs has volumes of its own. Unless the run was the user's own, it gets no secret, and no
//! network without the user's consent.

pub mod bisect;
mod build;
pub mod bundle;
mod evidence;
mod fit;
mod format;
mod log;
mod master;
mod stage;
mod supply;
pub mod trust;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};

pub use build::Lookup;
pub use stage::{Replay, Variations};
pub use supply::Replacements;
pub use verdict::{Finding, Verdict};

use crate::config::{GPU_ARCH, GpuArch, Name, Profile, Reference, Source};
use crate::image::{Facts, Lock};
use crate::pipeline::{Test, failed_steps};
use crate::record::{Ending, Record, Revision};
use crate::store::Digest;
use crate::worker::Share;

/// All that is known of what ran.
#[derive(Clone)]
pub struct Case {
    pub name: Name,
    pub profile: Profile,
    /// None where it has to be written afresh.
    pub script: Option<String>,
    pub last_step: Option<String>,
    /// It was the build that several devices shared, and had none itself.
    pub is_shared_build: bool,
    pub lock: Lock,
    pub image: Option<Digest>,
    /// Where that image can be pulled.
    pub reference: Option<Reference>,
    pub sources: BTreeMap<Name, Revision>,
    pub gpu_arch: Option<GpuArch>,
    pub share: Option<Share>,
    /// It is joined only if it is `none`.
    pub network: Option<String>,
    /// Its record is one of this `BOTYARD_HOME`'s.
    pub is_own: bool,
    /// The files of the store that came with it: in its bundle, or as the user's own run.
    pub brought: BTreeSet<Digest>,
    pub original: Original,
}

/// How it went, and where.
#[derive(Clone, Default)]
pub struct Original {
    /// A test's step is empty where it is not known.
    pub failed_tests: Vec<Test>,
    pub failed_steps: Vec<String>,
    pub ending: Option<Ending>,
    /// `failed_steps` are a master's own, which no profile has.
    pub has_foreign_steps: bool,
    pub conditions: Facts,
    pub build: Option<evidence::Build>,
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
            brought: BTreeSet::new(),
            original: Original {
                failed_tests: record.tests.into_iter().filter(Test::failed).collect(),
                failed_steps: failed_steps.map(|step| step.name.clone()).collect(),
                ending: Some(record.ending),
                has_foreign_steps: false,
                conditions,
                build: None,
            },
        };
        case.settle();
        case
    }
}

impl Case {
    /// An earlier run's toolchain is on another machine, and so must be built again.
    fn settle(&mut self) {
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

    /// The steps that failed by themselves, and those that have a failed test.
    fn troubled_steps(&self) -> impl Iterator<Item = &str> {
        let of_tests = self.failed_tests.iter().map(|test| &test.step);
        self.failed_steps.iter().chain(of_tests).map(|step| &**step)
    }
}
