//! A burn-in: repeats a run on all GPUs at once, and finds the GPUs that should not be trusted.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde::Serialize;

use super::{FinishedRun, Job, RunRequest, Session};
use crate::error::{Doing, Error, Result};
use crate::host::{ErrorCounts, Gpu};
use crate::pipeline::Range;
use crate::record::{Ending, ROUND_INFIX, Record};
use crate::ui;
use crate::worker::{Worker, describe_problem};

/// A GPU is slow if its time exceeds that of its peers by both this factor and this many seconds.
const SLOW_FACTOR: f64 = 1.5;
const SLOW_MARGIN: f64 = 0.2;

/// One worker's rounds.
#[derive(Default)]
pub struct SoakResult {
    pub title: String,
    pub gpu: Option<Gpu>,
    /// The time of each round that passed.
    pub passed: Vec<f64>,
    /// The record of each round that failed.
    pub failed: Vec<PathBuf>,
    /// The error that ended the worker's rounds early.
    pub error: Option<Error>,
    pub risen: ErrorCounts,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "symptom", rename_all = "kebab-case")]
pub enum Symptom {
    Untested,
    Flaky,
    Failing,
    Slow { seconds: f64, peers_seconds: f64 },
    Errors,
}

impl SoakResult {
    pub fn rounds(&self) -> usize {
        self.passed.len() + self.failed.len()
    }

    pub fn median_seconds(&self) -> Option<f64> {
        median(self.passed.clone())
    }

    /// `all` holds the results of every worker, including this one.
    pub fn symptoms(&self, all: &[Self]) -> Vec<Symptom> {
        let failures = match (self.passed.len(), self.failed.len()) {
            (0, 0) => Some(Symptom::Untested),
            (_, 0) => None,
            (0, _) => Some(Symptom::Failing),
            _ => Some(Symptom::Flaky),
        };
        let errors = self.risen.nonzero().next().map(|_| Symptom::Errors);
        [failures, self.slowness(all), errors].into_iter().flatten().collect()
    }

    /// Compares the GPU's time with the times of the other GPUs of the same model. A MIG instance is
    /// never compared, because the driver's files do not give an instance's size.
    fn slowness(&self, all: &[Self]) -> Option<Symptom> {
        let kind = |it: &Self| {
            it.gpu.as_ref().map(|gpu| {
                (
                    gpu.arch.clone(),
                    gpu.model.clone(),
                    gpu.partition.is_some(),
                    gpu.mig.map(|_| gpu.id.clone()),
                )
            })
        };
        let peers =
            all.iter().filter(|other| other.title != self.title && kind(other) == kind(self));
        let peers_seconds = median(peers.filter_map(Self::median_seconds).collect())?;
        let seconds = self.median_seconds()?;
        (seconds > (SLOW_FACTOR * peers_seconds).max(peers_seconds + SLOW_MARGIN))
            .then_some(Symptom::Slow { seconds, peers_seconds })
    }
}

/// Returns the median. For an even number of values, returns the lower of the two middle values, so that
/// one slow GPU cannot hide another.
fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len().checked_sub(1)? / 2).copied()
}

/// Returns the time that the tests ran. The rest of a round is compilation, which measures the CPU.
fn time_on_gpu(record: &Record) -> f64 {
    let tests = record.tests.iter().filter_map(|test| test.seconds);
    tests.reduce(|sum, seconds| sum + seconds).unwrap_or(record.seconds)
}

impl RunRequest {
    pub fn require_soakable(&self) -> Result<()> {
        match self.builder {
            Some(_) => Err(Error::input("--soak would build LLVM again in every round")
                .hint("add --smoke, or name a compiler with --toolchain")),
            None => Ok(()),
        }
    }

    /// Each worker begins new rounds until `time` is up, without waiting for the others.
    pub async fn soak(
        &self,
        job: &Job<'_>,
        range: &Range,
        session: &Session,
        time: Duration,
    ) -> Result<Vec<SoakResult>> {
        let before = job.host.error_counts(&job.engine.link).await;
        let end = Instant::now() + time;
        let soak = async |worker: &Worker| {
            let mut result = SoakResult {
                title: worker.title(),
                gpu: worker.gpu.clone(),
                ..SoakResult::default()
            };
            result.error = job.repeat(worker, range, session, end, &mut result).await.err();
            result
        };
        let mut results = join_all(self.workers.iter().map(soak)).await;
        // If no worker could start, for example because the GPUs are in use, there is nothing to report.
        if let Some(error) = results
            .first()
            .and_then(|it| it.error.clone())
            .filter(|_| results.iter().all(|it| it.rounds() == 0))
        {
            return Err(error);
        }
        for worker in &self.unusable {
            let failed = vec![job.record_unusable(worker, range, session)?.record_path];
            let error = worker.gpu.as_ref().map(|gpu| {
                Error::environment(format!("no worker can use {}", describe_problem(gpu)))
            });
            results.push(SoakResult {
                title: worker.title(),
                gpu: worker.gpu.clone(),
                failed,
                error,
                ..SoakResult::default()
            });
        }
        let after = job.host.error_counts(&job.engine.link).await;
        for SoakResult { gpu, risen, .. } in &mut results {
            *risen = gpu
                .as_ref()
                .map(|gpu| after[&gpu.pci].since(&before[&gpu.pci]))
                .unwrap_or_default();
        }
        Ok(results)
    }
}

impl Job<'_> {
    /// Runs rounds on one worker until `end`. Keeps only the records of the first round and of each
    /// failed round, because a long soak passes thousands of rounds.
    async fn repeat(
        &self,
        worker: &Worker,
        range: &Range,
        session: &Session,
        end: Instant,
        result: &mut SoakResult,
    ) -> Result<()> {
        for round in 1.. {
            let session =
                session.subfolder(&format!("{}{ROUND_INFIX}{round}", worker.location_id()));
            let mut outcome = self.run_each(vec![worker.clone()], range, &session).await?;
            let FinishedRun { record, record_path, .. } = outcome.workers.remove(0)?;
            match &record.ending {
                Ending::Interrupted => {
                    fs::remove_dir_all(session.folder()).doing("remove a round's record")?;
                    return Err(Error::work("the soak was interrupted"));
                }
                Ending::Error { message } => return Err(Error::environment(message)),
                _ if record.passed => result.passed.push(time_on_gpu(&record)),
                _ => {
                    ui::say(format_args!(
                        "{} failed round {round}: {}",
                        result.title,
                        record_path.display()
                    ));
                    result.failed.push(record_path);
                }
            }
            if record.passed && round > 1 {
                fs::remove_dir_all(session.folder()).doing("remove a round's record")?;
            }
            if session.interrupt.is_cancelled() {
                return Err(Error::work("the soak was interrupted"));
            }
            if Instant::now() >= end {
                break;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A GPU's architecture, the times of its passed rounds, and its number of failed rounds.
    type Rounds<'a> = (&'a str, &'a [f64], usize);

    fn result(index: usize, (arch, passed, failed): Rounds) -> SoakResult {
        let gpu = serde_json::json!({"id": "", "vendor": "amd", "arch": arch, "pci": "0:1:0.0"});
        SoakResult {
            title: index.to_string(),
            gpu: Some(serde_json::from_value(gpu).unwrap()),
            passed: passed.to_vec(),
            failed: vec![PathBuf::new(); failed],
            ..SoakResult::default()
        }
    }

    #[test]
    fn a_gpu_is_judged_by_its_rounds_and_against_gpus_of_its_own_kind() {
        let slow = |seconds| vec![Symptom::Slow { seconds, peers_seconds: 2.0 }];
        let table: [(Rounds, Vec<Symptom>); 10] = [
            (("gfx90a", &[2.0, 2.0, 2.0], 0), vec![]),
            (("gfx90a", &[2.0, 60.0, 2.0], 0), vec![]),
            (("gfx90a", &[2.0], 1), vec![Symptom::Flaky]),
            (("gfx90a", &[], 3), vec![Symptom::Failing]),
            (("gfx90a", &[], 0), vec![Symptom::Untested]),
            (("gfx90a", &[2.0, 5.0, 5.0], 0), slow(5.0)),
            (("gfx90a", &[3.1], 0), slow(3.1)),
            (("gfx906", &[9.0], 0), vec![]),
            (("gfx942", &[0.1], 0), vec![]),
            (("gfx942", &[0.25], 0), vec![]),
        ];
        let all = Vec::from_iter(
            table.iter().enumerate().map(|(index, (rounds, _))| result(index, *rounds)),
        );
        for (result, (rounds, expected)) in all.iter().zip(&table) {
            assert_eq!(result.symptoms(&all), *expected, "{rounds:?}");
        }
    }
}
