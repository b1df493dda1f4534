//! The results of a run, and the exit status that they lead to.

use std::path::PathBuf;

use crate::error::{Error, Fault, Result};
use crate::record::{Ending, Record};
use crate::worker::Worker;

/// The title of the shared build, and the folder of its record.
pub const BUILD: &str = "build";

/// The result of one container's run.
pub struct FinishedRun {
    pub title: String,
    /// The slot that the worker claimed.
    pub slot: usize,
    pub record: Record,
    pub log: PathBuf,
    pub record_path: PathBuf,
}

/// The results of all the containers of a run.
#[derive(Default)]
pub struct RunOutcome {
    /// The build that the workers shared, if they shared a build.
    pub build: Option<FinishedRun>,
    pub workers: Vec<Result<FinishedRun>>,
    /// The workers that ran no tests, because the shared build failed or the range ended with the build.
    pub idle: Vec<Worker>,
}

impl FinishedRun {
    /// Returns `None` if the run passed.
    pub fn fault(&self) -> Option<Fault> {
        match self.record.ending {
            Ending::Error { .. } => Some(Fault::Environment),
            _ => (!self.record.passed).then_some(Fault::Work),
        }
    }

    /// Returns an error if this run, which `collect` has fetched, is a shared build that installed a
    /// toolchain. No GPU has tested such a build, because botyard was not running to start the workers
    /// when the build ended.
    pub fn untested_build_error(&self) -> Option<Error> {
        let Self { title, record, record_path, .. } = self;
        (title == BUILD && record.installation.is_some()).then(|| {
            Error::work(format!(
                "`{}` has been built, and no GPU has tested it",
                record.profile_name
            ))
            .hint(format!("run the profile again with `--toolchain {}`", record_path.display()))
        })
    }
}

impl RunOutcome {
    /// Returns the errors of the workers that have no record.
    pub fn errors(&self) -> impl Iterator<Item = &Error> {
        self.workers.iter().filter_map(|worker| worker.as_ref().err())
    }

    /// Returns the most severe fault, or `None` if the build and all workers passed.
    pub fn fault(&self) -> Option<Fault> {
        let finished = self.build.iter().chain(self.workers.iter().flatten());
        finished.filter_map(FinishedRun::fault).chain(self.errors().map(|error| error.fault)).max()
    }
}
