//! Takes a rollout's steps. Each is in the journal before it begins.

use std::time::{Duration, Instant};

use super::gate::Trial;
use super::plan::Step;
use super::{Entry, Progress, Proposal, Retreat, Rollout, files};
use crate::config::WorkerName;
use crate::error::{Doing, Error, Fault, Result};
use crate::fleet::images::Deployment;
use crate::fleet::{Fleet, Goal, Intent, Order, Patience, State};
use crate::image::{Builder, Lock};
use crate::run::{Session, deployed};
use crate::ui;

const PAUSED: &str = "the rollout is paused, and the worker that it is at stays off the master; the same command goes on";
const HEALTH_CHECK: Duration = Duration::from_millis(500);

pub struct Pace {
    /// How many workers may be away at once.
    pub batch: usize,
    pub patience: Patience,
    /// How often a gate is run again before a test counts as broken.
    pub repeat: usize,
    pub pauses: bool,
}

pub struct Driver<'a> {
    pub fleet: &'a Fleet<'a>,
    pub goal: &'a Goal<'a>,
    pub pace: Pace,
    pub session: Session,
}

impl Driver<'_> {
    /// None if it has paused after the canaries.
    pub async fn carry_out(
        &self,
        Proposal { mut rollout, to, .. }: Proposal,
    ) -> Result<Option<Entry>> {
        let (to, session) = (to.map(|(_, lock)| lock), &self.session);
        if let Some(lock) = &to {
            let builder = Builder { apt: self.goal.apt, engine: self.fleet.engine };
            let pushed = deployed::pushed(self.goal.directory, lock)?;
            session.unless_interrupted(builder.obtain(&rollout.image, lock, pushed)).await?;
        }
        loop {
            let pauses =
                self.pace.pauses && rollout.retreat.is_none() && rollout.is_past_its_canaries();
            self.save(&rollout).await?;
            match (rollout.next(self.pace.batch), &to) {
                _ if pauses => return Ok(None),
                (Step::Finish, _) => return self.finish(rollout).await.map(Some),
                (Step::Mark(names, progress), _) => rollout.mark(&names, progress),
                (Step::Test(name), Some(to)) => self.test(&mut rollout, name, to).await?,
                (Step::Test(_), None) => unreachable!("a retreat tests nothing"),
                (Step::Settle(names, progress), _) => {
                    let trouble = session.unless_interrupted(self.settle(&rollout, &names)).await?;
                    match (trouble, &rollout.retreat) {
                        (Some(why), None) => turn_back(&mut rollout, why),
                        (Some(why), Some(Retreat::Rollback)) => {
                            return Err(Error::work(format!("the rollback is paused: {why}"))
                                .hint("mend or drain that worker, and run this again"));
                        }
                        (trouble, _) => {
                            trouble.iter().for_each(ui::warn);
                            rollout.mark(&names, progress);
                        }
                    }
                }
            }
        }
    }

    async fn save(&self, rollout: &Rollout) -> Result<()> {
        self.fleet
            .amend(|journal| {
                journal.files.extend(self.goal.files());
                journal.rollout = Some(rollout.clone());
            })
            .await
    }

    fn order(&self, names: &[WorkerName]) -> Order<'_> {
        Order { intent: Intent::Roll(self.goal), names: names.to_vec() }
    }

    async fn converge(&self, names: &[WorkerName]) -> Result<Vec<(WorkerName, Error)>> {
        match self.fleet.converge(&self.order(names), self.pace.patience).await {
            Ok(outcome) => Ok(outcome.errors.into_iter().collect()),
            Err(error) => Err(error.hint(PAUSED)),
        }
    }

    async fn test(&self, rollout: &mut Rollout, canary: WorkerName, to: &Lock) -> Result<()> {
        let (&Goal { directory, apt, .. }, session, names) = (self.goal, &self.session, [canary]);
        let survey = self.fleet.survey(&self.order(&names), false).await?;
        let Some(service) = survey.post(&names[0]) else {
            turn_back(rollout, format!("the canary {} has lost its device", names[0]));
            return Ok(());
        };
        let prepare =
            Trial::prepare(&rollout.gate, (&service.job, &service.worker), to, directory, apt);
        let judged = match session.unless_interrupted(prepare).await {
            Ok(trial) => {
                session.unless_interrupted(self.converge(&names)).await?;
                trial.judge(self.pace.repeat, &session.part(&names[0])).await
            }
            Err(error) => Err(error),
        };
        let judgement = match judged {
            Ok(judgement) => judgement,
            Err(error) if error.fault == Fault::Work => return Err(error),
            // That says nothing of the image, and the canary need not wait for the cure.
            Err(error) => {
                rollout.mark(&names, Progress::Old);
                self.save(rollout).await?;
                session.unless_interrupted(self.converge(&names)).await?;
                return Err(error.hint(
                    "the rollout is paused; the same command goes on, and `rollback` ends it",
                ))
                .doing("run the gate");
            }
        };
        match &judgement.failure {
            Some(why) => turn_back(rollout, format!("on {}, {why}", names[0])),
            None => {
                deployed::keep_lock(directory, to)?;
                rollout.mark(&names, Progress::Moving);
            }
        }
        rollout.gates.push(judgement);
        Ok(())
    }

    /// Makes the workers what the journal says. Gives what is wrong with one that was healthy before.
    async fn settle(&self, rollout: &Rollout, names: &[WorkerName]) -> Result<Option<String>> {
        let is_retreat = rollout.retreat.is_some();
        if is_retreat && self.fleet.journal().await?.goal.is_none() {
            return Ok(None);
        }
        let counts = |name: &&WorkerName| rollout.member(name).is_some_and(|it| it.was_healthy);
        if let Some((_, error)) = self.converge(names).await?.iter().find(|(name, _)| counts(&name))
        {
            return Ok(Some(error.to_string()));
        }

        // Those that moved earlier are still on trial.
        let earlier =
            rollout.members.iter().filter(|it| it.progress == Progress::New && !is_retreat);
        let names = &Vec::from_iter(earlier.map(|it| &it.name).chain(names).cloned());
        let (order, began, waiting) = (self.order(names), Instant::now(), ui::Waiting::new());
        let first = self.fleet.survey(&order, true).await?;
        loop {
            let survey = self.fleet.survey(&order, true).await?;
            let watched = Vec::from_iter(
                names.iter().filter(counts).filter(|it| survey.service(it).is_some()),
            );
            for name in &watched {
                let starts = [&first, &survey]
                    .map(|it| it.sightings.get(*name).map(|seen| seen.container.started));
                match survey.state(name) {
                    State::Failed(_, why) => return Ok(Some(format!("{name} has failed: {why}"))),
                    State::Down => return Ok(Some(format!("{name} has stopped"))),
                    _ if starts[0] != starts[1] => {
                        return Ok(Some(format!("{name} has crashed and started again")));
                    }
                    _ => {}
                }
            }
            if is_retreat || watched.is_empty() || began.elapsed() >= rollout.healthy_for.duration()
            {
                return Ok(None);
            }
            let time = rollout.healthy_for;
            waiting.show(format!("Watching {} for {time}", ui::list(watched)));
            tokio::time::sleep(HEALTH_CHECK).await;
        }
    }

    /// The files come first: an `up` that finds no rollout in the journal goes by them.
    async fn finish(&self, rollout: Rollout) -> Result<Entry> {
        let directory = self.goal.directory;
        files::conclude(directory, &rollout, &self.fleet.journal().await?)?;
        let (entry, (_, text)) =
            (Entry::from(rollout.clone()), directory.image_file(&rollout.image)?);
        self.fleet
            .amend(|journal| {
                for member in &rollout.members {
                    let lock =
                        if rollout.retreat.is_some() { member.from } else { rollout.to.lock };
                    journal.images.insert(
                        member.name.clone(),
                        Deployment { image: rollout.image.clone(), lock },
                    );
                }
                journal.files.extend(rollout.retreat.is_none().then_some((rollout.to.lock, text)));
                journal.history.push(entry.clone());
                journal.rollout = None;
            })
            .await?;
        Ok(entry)
    }
}

fn turn_back(rollout: &mut Rollout, why: String) {
    ui::say(format_args!("Going back: {why}"));
    rollout.retreat = Some(Retreat::Failure { why });
}
