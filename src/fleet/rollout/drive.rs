//! Takes a rollout's steps. Each is in the journals before it begins, so one that a dropped connection
//! has spoilt is simply taken again.

use std::collections::BTreeSet;

use futures_util::future::{join_all, select_all, try_join_all};

use super::gate::Trial;
use super::plan::Step;
use super::{Entry, Progress, Proposal, Retreat, Rollout, files};
use crate::config::{Address, WorkerName};
use crate::deployed;
use crate::error::{Doing, Error, Fault, Result};
use crate::fleet::images::Deployment;
use crate::fleet::journal::Journal;
use crate::fleet::{Goal, Patience};
use crate::image::{Builder, Lock};
use crate::link::Connection;
use crate::run::Session;
use crate::ui;

const GOES_ON: &str = "the same command goes on once it answers; to go on without it, take its groups out of lab.toml";

pub struct Pace {
    /// How many workers may be away at once.
    pub batch: usize,
    pub patience: Patience,
    /// How often a gate is run again before a test counts as broken.
    pub repeat: usize,
    pub pauses: bool,
}

pub struct Driver<'a> {
    /// Of the hosts that have the image.
    goals: Vec<&'a Goal<'a>>,
    /// Those whose connection stood when the step began.
    pub(super) in_reach: Vec<&'a Goal<'a>>,
    /// Those that have it too, and that this command has not had.
    absent: BTreeSet<Address>,
    pub(super) pace: Pace,
    session: Session,
}

enum Next {
    Step(Box<Rollout>),
    Pause,
    End(Box<Entry>),
}

impl<'a> Proposal<'a> {
    /// None if it has paused after the canaries.
    pub async fn carry_out(self, pace: Pace, session: Session) -> Result<Option<Entry>> {
        let Self { mut rollout, to, goals, absent, .. } = self;
        let mut driver = Driver { in_reach: Vec::new(), goals, absent, pace, session };
        let to = to.map(|(_, lock)| lock);
        if let Some(lock) = &to {
            driver.session.unless_interrupted(driver.supply(&rollout, lock)).await?;
        }
        loop {
            let hosts =
                driver.goals.iter().map(|goal| (*goal, goal.fleet.engine.link.connection()));
            let connections: Vec<Connection>;
            (driver.in_reach, connections) = hosts.filter(|(_, it)| !it.has_dropped()).unzip();
            let next = driver.step(rollout.clone(), to.as_ref()).await;
            if next.is_err()
                && join_all(connections.iter().map(Connection::is_to_blame)).await.contains(&true)
            {
                continue;
            }
            match next? {
                Next::Step(after) => {
                    if let (None, Some(Retreat::Failure { why })) =
                        (&rollout.retreat, &after.retreat)
                    {
                        ui::say(format_args!("Going back: {why}"));
                    }
                    rollout = *after;
                }
                Next::Pause => return Ok(None),
                Next::End(entry) => return Ok(Some(*entry)),
            }
        }
    }
}

impl Driver<'_> {
    /// A host that is cut off meanwhile gets the image when its workers' turn comes.
    async fn supply(&self, rollout: &Rollout, lock: &Lock) -> Result<()> {
        let supply = async |Goal { fleet, fetcher, directory, .. }: &Goal<'_>| {
            let (builder, connection) = (
                Builder { fetcher, engine: fleet.engine, peers: fleet.peers },
                fleet.engine.link.connection(),
            );
            match builder.obtain(&rollout.image, lock, deployed::pushed(directory, lock)?).await {
                Err(error) if !connection.is_to_blame().await => Err(error),
                _ => Ok(()),
            }
        };
        join_all(self.goals.iter().map(|goal| supply(goal))).await.into_iter().collect()
    }

    async fn step(&self, mut rollout: Rollout, to: Option<&Lock>) -> Result<Next> {
        self.save(&rollout).await?;
        let is_in_reach =
            |name: &WorkerName| self.in_reach.iter().any(|goal| goal.fleet.lab.has(name));
        match (rollout.next(self.pace.batch, is_in_reach), to) {
            _ if self.pace.pauses
                && rollout.retreat.is_none()
                && rollout.is_past_its_canaries() =>
            {
                return Ok(Next::Pause);
            }
            (Step::Finish, _) if self.has_all_hosts(&rollout) => {
                return Ok(Next::End(self.finish(rollout).await?.into()));
            }
            (Step::Finish | Step::Wait, _) => self.session.unless_interrupted(self.wait()).await?,
            (Step::Mark(names, progress), _) => rollout.mark(&names, progress),
            (Step::Test(name), Some(to)) => self.test(&mut rollout, name, to).await?,
            (Step::Test(_), None) => unreachable!("a retreat tests nothing"),
            (Step::Settle(names, progress), _) => {
                let trouble =
                    self.session.unless_interrupted(self.settle(&rollout, &names)).await?;
                match (trouble, &rollout.retreat) {
                    (Some(why), None) => rollout.retreat = Some(Retreat::Failure { why }),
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
        Ok(Next::Step(rollout.into()))
    }

    /// The files must not change while a host is behind, or its next `up` would move all of its workers at
    /// once, with no gate. An upgrade that is being undone leaves them as they are.
    fn has_all_hosts(&self, rollout: &Rollout) -> bool {
        let changes_files = matches!(rollout.retreat, None | Some(Retreat::Rollback));
        self.in_reach.len() == self.goals.len() && (self.absent.is_empty() || !changes_files)
    }

    async fn wait(&self) -> Result<()> {
        let is_cut_off =
            |goal: &&&Goal| self.in_reach.iter().all(|it| it.fleet.host != goal.fleet.host);
        let returns = Vec::from_iter(
            self.goals
                .iter()
                .filter(is_cut_off)
                .map(|goal| Box::pin(goal.fleet.engine.link.restored())),
        );
        if returns.is_empty() {
            let hosts = ui::list(&self.absent);
            return Err(Error::environment(format!(
                "the rollout is paused, with {hosts} still to do"
            ))
            .hint(GOES_ON));
        }
        select_all(returns).await.0.map_err(|error| error.hint(GOES_ON)).doing("end the rollout")
    }

    async fn save(&self, rollout: &Rollout) -> Result<()> {
        self.amend(|goal, journal| {
            journal.files.extend(goal.files());
            journal.rollout = Some(rollout.clone());
        })
        .await
    }

    /// No write is cut short by another's failure, which would leave its host locked.
    async fn amend(&self, change: impl Fn(&Goal, &mut Journal)) -> Result<()> {
        let amend =
            async |goal: &&Goal<'_>| goal.fleet.amend(|journal| change(goal, journal)).await;
        join_all(self.in_reach.iter().map(amend)).await.into_iter().collect()
    }

    async fn test(&self, rollout: &mut Rollout, canary: WorkerName, to: &Lock) -> Result<()> {
        let (session, names) = (&self.session, [canary]);
        let (&Goal { fleet, directory, fetcher, .. }, order) = self.orders(&names).remove(0);
        let survey = fleet.survey(&order, false).await?;
        let Some(service) = survey.post(&names[0]) else {
            let why = format!("the canary {} has lost its device", names[0]);
            rollout.retreat = Some(Retreat::Failure { why });
            return Ok(());
        };
        let prepare =
            Trial::prepare(&rollout.gate, (&service.job, &service.worker), to, directory, fetcher);
        let judged = match session.unless_interrupted(prepare).await {
            Ok(trial) => {
                session.unless_interrupted(self.converge(rollout, &names)).await?;
                trial.judge(self.pace.repeat, &session.part(&names[0])).await
            }
            Err(error) => Err(error),
        };
        let judgement = match judged {
            Ok(judgement) => judgement,
            Err(error) if error.fault == Fault::Work || !fleet.engine.link.is_up() => {
                return Err(error);
            }
            // That says nothing of the image, and the canary need not wait for the cure.
            Err(error) => {
                rollout.mark(&names, Progress::Old);
                self.save(rollout).await?;
                session.unless_interrupted(self.converge(rollout, &names)).await?;
                return Err(error.hint(
                    "the rollout is paused; the same command goes on, and `rollback` ends it",
                ))
                .doing("run the gate");
            }
        };
        match &judgement.failure {
            Some(why) => {
                rollout.retreat = Some(Retreat::Failure { why: format!("on {}, {why}", names[0]) })
            }
            None => {
                deployed::keep_lock(directory, to)?;
                rollout.mark(&names, Progress::Moving);
            }
        }
        rollout.gates.push(judgement);
        Ok(())
    }

    /// The files come first: an `up` that finds no rollout in its journal goes by them.
    async fn finish(&self, rollout: Rollout) -> Result<Entry> {
        let directory = self.goals[0].directory;
        let journals = try_join_all(self.goals.iter().map(|goal| goal.fleet.journal())).await?;
        let labs = self.goals.iter().map(|goal| &goal.fleet.lab.value);
        files::conclude(directory, &rollout, &Journal::joint(labs.zip(&journals)))?;
        let (entry, (_, text)) =
            (Entry::from(rollout.clone()), directory.image_file(&rollout.image)?);
        self.amend(|goal, journal| {
            for member in rollout.members.iter().filter(|it| goal.fleet.lab.has(&it.name)) {
                let lock = if rollout.retreat.is_some() { member.from } else { rollout.to.lock };
                journal
                    .images
                    .insert(member.name.clone(), Deployment { image: rollout.image.clone(), lock });
            }
            journal
                .files
                .extend(rollout.retreat.is_none().then(|| (rollout.to.lock, text.clone())));
            journal.remember(entry.clone());
            journal.rollout = None;
        })
        .await?;
        Ok(entry)
    }
}
