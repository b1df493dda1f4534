//! Builds once, and tests on every device.

use std::fs;

use futures_util::future::join_all;

use super::container::remove_container;
use super::execute::ClaimedWorker;
use super::outcome::BUILD;
use super::{Job, RunOutcome, Session};
use crate::engine::ContainerSpec;
use crate::error::{Doing, Result};
use crate::pipeline::{Part, Range};
use crate::worker::Worker;

/// A worker, and the container that the worker would get.
pub type PlannedWorker<'a> = (&'a Worker, ContainerSpec);

impl Job<'_> {
    /// Specifies the containers of the shared build and of the workers, for a dry run.
    pub fn plan_containers<'w>(
        &self,
        builder: Option<&'w Worker>,
        workers: &'w [Worker],
        range: &Range,
    ) -> Result<(Option<PlannedWorker<'w>>, Vec<PlannedWorker<'w>>)> {
        let (build, job, range) = match builder {
            Some(builder) => {
                let container = self.run_container(builder, &range.without(Part::Test))?;
                (
                    Some((builder, container)),
                    &self.using_build_of(builder),
                    &range.without(Part::Build),
                )
            }
            None => (None, self, range),
        };
        let planned = workers.iter().map(|worker| Ok((worker, job.run_container(worker, range)?)));
        Ok((build, planned.collect::<Result<_>>()?))
    }

    pub(super) async fn build_once(
        &self,
        builder: Worker,
        workers: Vec<Worker>,
        range: &Range,
        session: &Session,
    ) -> Result<RunOutcome> {
        // The builder's container keeps other runs out of its volume until the last test has ended.
        let builder = self.claim(builder, &range.without(Part::Test)).await?;
        let outcome = self.build_and_test(&builder, workers, range, session).await;
        remove_container(&builder.container).await;
        outcome
    }

    async fn build_and_test(
        &self,
        builder: &ClaimedWorker,
        mut workers: Vec<Worker>,
        range: &Range,
        session: &Session,
    ) -> Result<RunOutcome> {
        let (mut testing, tests) =
            (self.using_build_of(&builder.worker), range.without(Part::Build));
        if !range.has(Part::Build) {
            return testing.run_each(workers, &tests, session).await;
        }
        let mut outcome = testing.preflight(&mut workers, &tests, session).await?;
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
                join_all(testers.iter().map(|tester| remove_container(&tester.container))).await;
                for tester in &testers {
                    fs::remove_dir_all(session.folder().join(tester.worker.location_id()))
                        .doing("remove the probe's log")?;
                }
                outcome.idle = testers.into_iter().map(|tester| tester.worker).collect();
            }
        }
        Ok(RunOutcome { build: Some(build?), ..outcome })
    }

    /// Runs the probe and the container's checks, so that a broken GPU is reported before a long
    /// build. Removes the workers that fail from `workers`, and returns their results.
    async fn preflight(
        &self,
        workers: &mut Vec<Worker>,
        tests: &Range,
        session: &Session,
    ) -> Result<RunOutcome> {
        let mut start = tests.without(Part::Test);
        start.is_compile_only = tests.is_compile_only;
        // A preflight has no results worth collecting, so it needs no state file.
        let untracked = Job { pending_dir: None, ..self.clone() };
        let tried =
            untracked.run_each(workers.clone(), &start, &session.for_preflight()).await?.workers;
        let mut outcome = RunOutcome::default();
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
