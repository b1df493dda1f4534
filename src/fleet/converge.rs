//! Carries out an order in rounds. Each round looks at the host afresh, and takes the lock only for the
//! steps that it can take at once. So a command may be killed anywhere, and one that is waiting for a
//! long build keeps no other out.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};

use super::order::Survey;
use super::plan::{Action, Change, Steps, steps};
use super::service::ask_to_leave;
use super::{Fleet, Order, Status};
use crate::config::{Source, WorkerName};
use crate::deployed;
use crate::error::{Doing, Error, Result};
use crate::record::Revision;
use crate::run::Job;
use crate::ui;

/// How long a killed worker has to stop, in seconds.
const GRACE: i32 = 10;
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// What becomes of builds that are in the way.
#[derive(Clone, Copy)]
pub enum Patience {
    /// The workers are asked to leave, and that is all.
    None,
    Unlimited,
    GiveUpAfter(Duration),
    KillAfter(Duration),
}

/// What a command has done.
#[derive(Default)]
pub struct Outcome {
    /// The first thing that it set out to do to each worker.
    pub changes: BTreeMap<WorkerName, Change>,
    /// The workers that it could not start.
    pub errors: BTreeMap<WorkerName, Error>,
    /// As they were when it ended.
    pub workers: Vec<Status>,
}

/// One order on its way.
struct Course<'a> {
    fleet: &'a Fleet<'a>,
    order: &'a Order<'a>,
    /// The jobs whose images have been built, by `Service::job_key`.
    ready: BTreeMap<(usize, String), Job<'a>>,
    /// The containers that it has asked to leave, and those that it has removed.
    asked: BTreeSet<String>,
    removed: BTreeSet<String>,
    tried: BTreeSet<WorkerName>,
    outcome: Outcome,
}

impl Fleet<'_> {
    pub async fn preview(&self, order: &Order<'_>) -> Result<Vec<Change>> {
        Ok(self.survey(order, false).await?.changes(&BTreeSet::new()))
    }

    /// Returns when each worker is as the order wants, or has failed.
    pub async fn converge(&self, order: &Order<'_>, patience: Patience) -> Result<Outcome> {
        // It is entered before any image is built, so that the journal has the orders as they came.
        let first = self.survey(order, false).await?;
        if first.is_amended {
            let enter =
                async { self.write_journal(&mut self.survey(order, false).await?.journal).await };
            self.locked(enter).await?;
        }
        if let Some(goal) = order.goal() {
            let services = first.wishes.keys().flat_map(|name| first.service(name));
            let jobs = BTreeMap::from_iter(services.map(|it| (it.job_key(), &it.job)));
            jobs.values().try_for_each(|job| {
                deployed::keep(goal.directory, &job.lock, &job.profile, &job.script)
            })?;
        }

        let (ready, asked, removed, tried, outcome) = Default::default();
        let mut course = Course { fleet: self, order, ready, asked, removed, tried, outcome };
        let (bar, mut waiting_since) = (ui::Waiting::new(), None);
        let last = loop {
            let (survey, pending) = course.look().await?;
            let Steps { drain, remove, start } = course.steps(&survey, &pending);
            if survey.is_amended || drain.len() + remove.len() + start.len() > 0 {
                course.prepare(&survey, &pending).await?;
                self.locked(course.act()).await?;
                continue;
            }

            let waited = waiting_since.get_or_insert_with(Instant::now).elapsed();
            let busy: Vec<_> =
                pending.iter().map(|it| &it.name).filter(|it| survey.is_running(it)).collect();
            let names = ui::list(&busy);
            match patience {
                _ if busy.is_empty() && !survey.awaits_the_master() => break survey,
                _ if busy.is_empty() => bar.show("Waiting for the master".to_owned()),
                Patience::None => break survey,
                Patience::GiveUpAfter(deadline) if waited >= deadline => {
                    return Err(Error::work(format!("the deadline has passed with {names} still at work"))
                        .hint("the drain goes on; run this again to wait, or with --kill to end the builds"));
                }
                Patience::KillAfter(deadline) if waited >= deadline => {
                    ui::say(format_args!("Killing {names}"));
                    let stop =
                        async |name| self.engine.container(survey.id(name)).stop(GRACE).await;
                    try_join_all(busy.into_iter().map(stop)).await?;
                }
                _ => bar.show(format!("Waiting for the builds on {names}")),
            }
            tokio::time::sleep((waited / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        };
        let mut workers = last.statuses(self);
        workers.retain(|worker| order.names.is_empty() || order.names.contains(&worker.name));
        Ok(Outcome { workers, ..course.outcome })
    }
}

impl<'a> Course<'a> {
    /// The host, and the changes that are still to be made.
    async fn look(&self) -> Result<(Survey<'a>, Vec<Change>)> {
        let survey = self.fleet.survey(self.order, true).await?;
        let mut changes = survey.changes(&self.tried);
        changes.retain(|change| change.action != Action::Keep);
        Ok((survey, changes))
    }

    fn steps<'c>(&self, survey: &Survey, pending: &'c [Change]) -> Steps<'c> {
        let mut steps = steps(pending, &survey.wishes, &survey.sightings);
        steps.drain.retain(|change| !self.asked.contains(&survey.id(&change.name)));
        steps.remove.retain(|change| !self.removed.contains(&survey.id(&change.name)));
        steps
    }

    /// Builds the new workers' images while the old workers are still at work.
    async fn prepare(&mut self, survey: &Survey<'a>, pending: &[Change]) -> Result<()> {
        let Some(goal) = self.order.goal() else { return Ok(()) };
        let is_going_back = survey.journal.rollout.as_ref().is_some_and(|it| it.retreat.is_some());
        for service in pending.iter().flat_map(|change| survey.service(&change.name)) {
            if let Entry::Vacant(entry) = self.ready.entry(service.job_key()) {
                // The way back needs no mirror: a worker's volume has its source package.
                let mut job = Job::clone(&service.job);
                let is_kept = |_: &_, it: &mut Revision| {
                    is_going_back && matches!(it.source, Source::Debian { .. })
                };
                let kept = BTreeMap::from_iter(job.sources.extract_if(.., is_kept));
                deployed::keep(goal.directory, &job.lock, &job.profile, &job.script)?;
                entry
                    .insert(job.made_ready(goal.directory, goal.fetcher, true).await?)
                    .sources
                    .extend(kept);
            }
        }
        Ok(())
    }

    /// Takes the steps that are possible now, once the journal has them.
    async fn act(&mut self) -> Result<()> {
        let (survey, pending) = self.look().await?;
        let Steps { drain, remove, start } = self.steps(&survey, &pending);
        let mut journal = survey.journal.clone();
        journal.leaving.retain(|id| survey.sightings.values().any(|seen| seen.container.id == *id));
        journal.leaving.extend(drain.iter().map(|change| survey.id(&change.name)));
        if survey.is_amended || journal != survey.journal {
            self.fleet.write_journal(&mut journal).await?;
        }
        self.asked.extend(drain.iter().map(|change| survey.id(&change.name)));
        self.removed.extend(remove.iter().map(|change| survey.id(&change.name)));
        for change in &pending {
            self.outcome.changes.entry(change.name.clone()).or_insert_with(|| change.clone());
        }

        let container = |doing: &str, name: &WorkerName| {
            match self.outcome.changes[name].why.as_str() {
                "" => ui::say(format_args!("{doing} {name}")),
                why => ui::say(format_args!("{doing} {name}: {why}")),
            }
            self.fleet.engine.container(survey.id(name))
        };
        try_join_all(drain.iter().map(async |Change { name, .. }| {
            ask_to_leave(&container("Draining", name)).await.doing(format_args!("drain {name}"))
        }))
        .await?;
        try_join_all(remove.iter().map(async |it| container("Removing", &it.name).remove().await))
            .await?;

        // One that has come up since the images were built waits for the next round.
        let services = start.iter().flat_map(|change| survey.service(&change.name));
        let prepared = services.flat_map(|it| Some((it, self.ready.get(&it.job_key())?)));
        let started = prepared.map(async |(it, job)| (it.name, it.start(job, &journal.salt).await));
        for (name, outcome) in join_all(started).await {
            self.tried.insert(name.clone());
            let error = outcome.doing(format_args!("start {name}")).err();
            self.outcome.errors.extend(error.map(|error| (name.clone(), error)));
        }
        Ok(())
    }
}
