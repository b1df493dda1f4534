//! Builds once, and tests on every device.

use std::fs;

use futures_util::future::join_all;

use super::session::Claimed;
use super::{Job, Outcome, Session, release};
use crate::error::{Doing, Result};
use crate::pipeline::{Part, Range};
use crate::worker::Worker;

/// The title of the shared build, and the folder of its record.
pub const BUILD: &str = "build";

impl Job<'_> {
    pub async fn build_once(
        &self,
        builder: Worker,
        workers: Vec<Worker>,
        range: &Range,
        session: &Session,
    ) -> Result<Outcome> {
        // The builder's container keeps other runs out of its volume until the last test has ended.
        let builder = self.claim(builder, &range.without(Part::Test)).await?;
        let outcome = self.build_and_test(&builder, workers, range, session).await;
        release(&builder.container).await;
        outcome
    }

    async fn build_and_test(
        &self,
        builder: &Claimed,
        mut workers: Vec<Worker>,
        range: &Range,
        session: &Session,
    ) -> Result<Outcome> {
        let (mut testing, tests) =
            (self.borrowing_from(&builder.worker), range.without(Part::Build));
        if !range.has(Part::Build) {
            return testing.run_each(workers, &tests, session).await;
        }
        let mut outcome = testing.try_devices(&mut workers, &tests, session).await?;
        if workers.is_empty() {
            return Ok(outcome);
        }

        // The devices are claimed before the build, so that no other run can take them meanwhile.
        let testers = testing.claim_all(workers, &tests).await?;
        let building = range.without(Part::Test);
        let build = self.run_one(builder, &building, session, BUILD.to_owned(), BUILD).await;
        match &build {
            Ok(build) if range.has(Part::Test) && build.record.installation.is_some() => {
                testing.sources = build.record.sources.clone();
                outcome.workers.extend(testing.run_all(&testers, &tests, session).await);
            }
            _ => {
                join_all(testers.iter().map(|tester| release(&tester.container))).await;
                for tester in &testers {
                    fs::remove_dir_all(session.folder().join(tester.worker.place()))
                        .doing("remove the probe's log")?;
                }
                outcome.idle = testers.into_iter().map(|tester| tester.worker).collect();
            }
        }
        Ok(Outcome { build: Some(build?), ..outcome })
    }

    /// Runs the probe and the container's checks, so that a broken GPU is reported before a long
    /// build. Removes the workers that fail from `workers`, and returns their results.
    async fn try_devices(
        &self,
        workers: &mut Vec<Worker>,
        tests: &Range,
        session: &Session,
    ) -> Result<Outcome> {
        let mut start = tests.without(Part::Test);
        start.is_compile_only = tests.is_compile_only;
        // A preflight has no results worth collecting, so it needs no state file.
        let unnoted = Job { notes: None, ..self.clone() };
        let tried = unnoted.run_each(workers.clone(), &start, &session.as_trial()).await?.workers;
        let mut outcome = Outcome::default();
        for (worker, result) in std::mem::take(workers).into_iter().zip(tried) {
            if result.as_ref().is_ok_and(|finished| finished.record.passed) {
                workers.push(worker);
            } else {
                outcome.workers.push(result);
            }
        }
        Ok(outcome)
    }
}
