//! Lists the past runs in botyard's home.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use walkdir::WalkDir;

use super::Record;
use super::find::runs_under;
use crate::error::{Error, Result};

/// The format of the start time in a run's folder name, `TIME-PID`. `PID` is botyard's process id.
pub const FOLDER_TIME: &str = "%Y%m%dT%H%M%SZ";

/// A soak names the folder of each round `DEVICE-round-NUMBER`.
pub const ROUND_INFIX: &str = "-round-";

/// One command's folder, `PROFILE/TIME-PID`, which has a subfolder for each container.
pub struct PastRun {
    pub profile: String,
    pub started: Timestamp,
    pub folder: PathBuf,
}

/// The number of a run's containers with each result.
#[derive(Default)]
pub struct RunTally {
    pub passed: usize,
    pub failed: usize,
    pub unfinished: usize,
    /// The errors of the records that cannot be read.
    pub unreadable: Vec<Error>,
    pub is_compile_only: bool,
    /// Whether the run was a soak. A soak deletes the records of most passed rounds, so `passed` is then
    /// lower than the true number.
    pub is_soak: bool,
    /// The time from the start of the run to the end of its last container.
    pub seconds: f64,
}

impl PastRun {
    /// Returns the runs under `records`, newest first, without reading any record.
    pub fn all(records: &Path) -> Result<Vec<Self>> {
        let mut runs = Vec::new();
        for entry in
            WalkDir::new(records).min_depth(2).max_depth(2).into_iter().filter(|_| records.exists())
        {
            runs.extend(Self::at(entry.map_err(Error::environment)?.into_path()));
        }
        runs.sort_by_key(|run| Reverse((run.started, run.folder.clone())));
        Ok(runs)
    }

    fn at(folder: PathBuf) -> Option<Self> {
        let (time, _) = folder.file_name()?.to_str()?.split_once('-')?;
        let started = Offset::UTC.to_timestamp(DateTime::strptime(FOLDER_TIME, time).ok()?).ok()?;
        let profile = folder.parent()?.file_name()?.to_str()?.to_owned();
        folder.is_dir().then_some(Self { profile, started, folder })
    }

    pub fn tally(&self) -> Result<RunTally> {
        let runs = runs_under(&self.folder)?;
        let mut tally = RunTally { unfinished: runs.unfinished.len(), ..RunTally::default() };
        for path in &runs.records {
            tally.is_soak |= path
                .strip_prefix(&self.folder)
                .is_ok_and(|it| it.to_string_lossy().contains(ROUND_INFIX));
            match Record::read(path) {
                Ok(mut record) => {
                    record.judge_tests();
                    *(if record.passed { &mut tally.passed } else { &mut tally.failed }) += 1;
                    tally.is_compile_only |= record.compile_only;
                    let delay = record.started.duration_since(self.started).as_secs_f64();
                    tally.seconds = tally.seconds.max(delay + record.seconds);
                }
                Err(error) => tally.unreadable.push(error),
            }
        }
        Ok(tally)
    }
}

impl RunTally {
    pub fn result(&self) -> &'static str {
        match self {
            Self { failed: 1.., .. } => "failed",
            _ if !self.unreadable.is_empty() => "unreadable",
            Self { unfinished: 1.., .. } => "unfinished",
            Self { passed: 0, .. } => "empty",
            Self { is_compile_only: true, .. } => "compiled",
            _ => "passed",
        }
    }

    pub fn total(&self) -> usize {
        self.passed + self.failed + self.unfinished + self.unreadable.len()
    }
}
