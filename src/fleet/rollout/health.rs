//! Moves some of a rollout's workers, and watches whether they stay well.

use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};

use super::{Driver, Progress, Rollout};
use crate::config::WorkerName;
use crate::error::{Error, Result};
use crate::fleet::order::Survey;
use crate::fleet::{Goal, Intent, Order, State};
use crate::ui;

const PAUSED: &str = "the rollout is paused, and the worker that it is at stays off the master; the same command goes on";
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

impl<'a> Driver<'a> {
    /// One for each host in reach that has some of these workers.
    pub(super) fn orders(&self, names: &[WorkerName]) -> Vec<(&'a Goal<'a>, Order<'a>)> {
        let order = |goal: &'a Goal<'a>| {
            let names =
                Vec::from_iter(names.iter().filter(|name| goal.fleet.lab.has(name)).cloned());
            (!names.is_empty()).then_some((goal, Order { intent: Intent::Roll(goal), names }))
        };
        self.in_reach.iter().copied().filter_map(order).collect()
    }

    /// Makes the workers what their journals say. Gives those that could not be started.
    pub(super) async fn converge(
        &self,
        rollout: &Rollout,
        names: &[WorkerName],
    ) -> Result<Vec<(WorkerName, Error)>> {
        let converge = async |(goal, order): (&Goal<'_>, Order<'_>)| {
            if rollout.retreat.is_some() && goal.fleet.journal().await?.goal.is_none() {
                return Ok(Default::default());
            }
            goal.fleet
                .converge(&order, self.pace.patience)
                .await
                .map_err(|error| error.hint(PAUSED))
        };
        let outcomes: Result<Vec<_>> =
            join_all(self.orders(names).into_iter().map(converge)).await.into_iter().collect();
        Ok(outcomes?.into_iter().flat_map(|outcome| outcome.errors).collect())
    }

    /// Gives what is wrong with a worker that was healthy before, unless its own host's connection is.
    pub(super) async fn settle(
        &self,
        rollout: &Rollout,
        names: &[WorkerName],
    ) -> Result<Option<String>> {
        let fleets = self.in_reach.iter().map(|goal| goal.fleet);
        let hosts = Vec::from_iter(fleets.map(|fleet| (fleet, fleet.engine.link.connection())));
        let Some((name, why)) = self.try_out(rollout, names).await? else { return Ok(None) };
        match hosts.iter().find(|(fleet, _)| fleet.lab.has(&name)) {
            Some((fleet, connection)) if connection.is_to_blame().await => {
                Err(fleet.engine.link.loss())
            }
            _ => Ok(Some(why)),
        }
    }

    async fn try_out(
        &self,
        rollout: &Rollout,
        names: &[WorkerName],
    ) -> Result<Option<(WorkerName, String)>> {
        let counts = |name: &WorkerName| rollout.member(name).is_some_and(|it| it.was_healthy);
        if let Some((name, error)) =
            self.converge(rollout, names).await?.iter().find(|(name, _)| counts(name))
        {
            return Ok(Some((name.clone(), error.to_string())));
        }

        // Those that moved earlier are still on trial.
        let is_retreat = rollout.retreat.is_some();
        let earlier =
            rollout.members.iter().filter(|it| it.progress == Progress::New && !is_retreat);
        let on_trial = earlier.map(|it| &it.name).chain(names).filter(|name| counts(name));
        let orders = self.orders(&Vec::from_iter(on_trial.cloned()));
        // On the way back, a host may be down.
        let look = async || {
            try_join_all(orders.iter().map(|(goal, order)| goal.fleet.survey(order, !is_retreat)))
                .await
        };
        let (first, began, waiting) = (look().await?, Instant::now(), ui::Waiting::new());
        loop {
            let (surveys, mut watched) = (look().await?, Vec::new());
            for (first, now) in
                first.iter().zip(&surveys).filter(|(_, now)| now.journal.goal.is_some())
            {
                for name in now.wishes.keys().filter(|name| now.service(name).is_some()) {
                    if let Some(trouble) = trouble(name, first, now) {
                        return Ok(Some((name.clone(), trouble)));
                    }
                    watched.push(name);
                }
            }
            if is_retreat || watched.is_empty() {
                return Ok(None);
            }
            waiting.show(format!("Watching {} for {}", ui::list(watched), rollout.healthy_for));
            if began.elapsed() >= rollout.healthy_for.duration() {
                return Ok(None);
            }
            tokio::time::sleep(BETWEEN_LOOKS).await;
        }
    }
}

fn trouble(name: &WorkerName, first: &Survey, now: &Survey) -> Option<String> {
    let started = |survey: &Survey| survey.sightings.get(name).map(|seen| seen.container.started);
    match now.state(name) {
        State::Failed(_, why) => Some(format!("{name} has failed: {why}")),
        State::Down => Some(format!("{name} has stopped")),
        _ => (started(first) != started(now))
            .then(|| format!("{name} has crashed and started again")),
    }
}
