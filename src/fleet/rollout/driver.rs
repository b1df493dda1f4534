//! Takes a rollout's steps. The rollout is saved in the journals before each step, so a step can be
//! taken again if a connection drops during it.

use std::collections::BTreeSet;

use futures_util::future::{join_all, select_all, try_join_all};

use super::files;
use super::gate::{self, GateRun};
use super::health::Mover;
use super::propose::Proposal;
use crate::config::{Address, WorkerName};
use crate::error::{Doing, Error, Fault, Result};
use crate::fleet::desired::DesiredHost;
use crate::fleet::plan::{RolloutStep, next_step};
use crate::fleet::reconcile::DrainPolicy;
use crate::fleet::state::{Deployment, HistoryEntry, Journal, Progress, RollbackCause, Rollout};
use crate::image::{Builder, Lock};
use crate::link::Connection;
use crate::run::Session;
use crate::{deployed, ui};

const ABSENT_HOST_HINT: &str = "run the same command again when the host answers; to go on without the host, remove its groups from lab.toml";

pub struct RolloutOptions {
    /// The number of workers that may be detached at once.
    pub batch: usize,
    pub drain: DrainPolicy,
    /// The maximum number of times that the gate is repeated in the new image.
    pub repeat: usize,
    pub pauses_after_canaries: bool,
}

struct Driver<'a> {
    /// The hosts whose workers use the image, and that answered when the command began.
    hosts: Vec<&'a DesiredHost<'a>>,
    /// The other hosts whose workers use the image.
    absent: BTreeSet<Address>,
    /// Moves the workers of the hosts that were connected when the present step began.
    mover: Mover<'a>,
    /// The new lock, or None in a rollback.
    to: Option<Lock>,
    options: RolloutOptions,
    session: Session,
}

enum AfterStep {
    Continue(Box<Rollout>),
    Pause,
    End(Box<HistoryEntry>),
}

impl Proposal<'_> {
    /// Returns the rollout's history entry, or None if the rollout has paused after the canaries.
    pub async fn run(
        self,
        options: RolloutOptions,
        session: Session,
    ) -> Result<Option<HistoryEntry>> {
        let Self { rollout, to, hosts, absent, journals, .. } = self;
        let mover = Mover { hosts: Vec::new(), drain: options.drain };
        let mut driver =
            Driver { hosts, absent, mover, to: to.map(|(_, lock)| lock), options, session };
        // Building the image can take an hour. It comes before the mutexes are taken, so that a
        // command that is killed during the build leaves no mutex behind.
        driver.session.unless_interrupted(Box::pin(driver.build_image(&rollout))).await?;
        let outcome = match driver.take_mutexes(&journals).await {
            Ok(()) => Box::pin(driver.run(rollout)).await,
            Err(error) => Err(error),
        };
        // A mutex that cannot be released now is released by the next command on this machine.
        let connected = driver.hosts.iter().filter(|host| host.connection.engine.link.is_up());
        join_all(connected.map(|host| host.connection.release_mutexes())).await;
        outcome
    }
}

impl Driver<'_> {
    /// Builds or pulls the new image on each host. If a host's connection drops, that host gets the
    /// image later, when its workers move.
    async fn build_image(&self, rollout: &Rollout) -> Result<()> {
        let build =
            async |DesiredHost { connection: host, fetcher, directory, .. }: &DesiredHost<'_>| {
                if let Some(error) = host.running_rollout().await? {
                    return Err(error);
                }
                let Some(lock) = &self.to else { return Ok(()) };
                let connection = host.engine.link.connection();
                let builder = Builder { fetcher, engine: host.engine, peers: host.peers };
                match builder.obtain(&rollout.image, lock, deployed::pushed(directory, lock)?).await
                {
                    Err(error) if !connection.has_just_dropped().await => Err(error),
                    _ => Ok(()),
                }
            };
        join_all(self.hosts.iter().map(|host| build(host))).await.into_iter().collect()
    }

    /// Takes each host's rollout mutex. The order is fixed, so two concurrent commands cannot each
    /// get only some of the mutexes. Fails if a host's rollouts or images differ from those in
    /// `proposed_from`.
    async fn take_mutexes(&self, proposed_from: &[Journal]) -> Result<()> {
        for (desired @ DesiredHost { connection: host, .. }, before) in
            self.hosts.iter().zip(proposed_from)
        {
            let take = async || {
                host.take_rollout_mutex().await?;
                gate::remove_abandoned(desired).await?;
                let mut journal = host.journal().await?;
                journal.record_images(host.containers().await?.iter());
                Ok::<_, Error>(journal)
            };
            let now = match take().await {
                Err(_) if !host.engine.link.is_up() => {
                    self.session.unless_interrupted(host.engine.link.wait_for_reconnect()).await?;
                    take().await?
                }
                now => now?,
            };
            let has_other_image =
                |(name, image)| before.images.get(name).is_some_and(|earlier| earlier != image);
            if (&now.rollout, &now.history) != (&before.rollout, &before.history)
                || now.images.iter().any(has_other_image)
            {
                return Err(Error::environment(
                    "another command has changed the workers' images since this command began",
                )
                .hint("look at `botyard status`, and run the command again"));
            }
        }
        Ok(())
    }

    async fn run(&mut self, mut rollout: Rollout) -> Result<Option<HistoryEntry>> {
        loop {
            let hosts =
                self.hosts.iter().map(|host| (*host, host.connection.engine.link.connection()));
            let connections: Vec<Connection>;
            (self.mover.hosts, connections) =
                hosts.filter(|(_, connection)| !connection.has_dropped()).unzip();
            let outcome = self.step(rollout.clone()).await;
            if outcome.is_err()
                && join_all(connections.iter().map(Connection::has_just_dropped))
                    .await
                    .contains(&true)
            {
                tracing::debug!("a connection dropped during the step, so the step is taken again");
                continue;
            }
            match outcome? {
                AfterStep::Continue(next) => {
                    if let (None, Some(RollbackCause::Failure { why })) =
                        (&rollout.rollback, &next.rollback)
                    {
                        ui::say(format_args!("Going back: {why}"));
                    }
                    rollout = *next;
                }
                AfterStep::Pause => return Ok(None),
                AfterStep::End(entry) => return Ok(Some(*entry)),
            }
        }
    }

    async fn step(&self, mut rollout: Rollout) -> Result<AfterStep> {
        self.save(&rollout).await?;
        if self.options.pauses_after_canaries
            && rollout.rollback.is_none()
            && rollout.has_moved_its_canaries()
        {
            return Ok(AfterStep::Pause);
        }
        let step =
            next_step(&rollout, self.options.batch, |name| self.mover.host_of(name).is_some());
        tracing::debug!(?step, "taking the rollout's next step");
        match step {
            RolloutStep::Finish if self.can_finish(&rollout) => {
                return Ok(AfterStep::End(self.finish(rollout).await?.into()));
            }
            RolloutStep::Finish | RolloutStep::WaitForHosts => {
                self.session.unless_interrupted(self.wait_for_a_host()).await?
            }
            RolloutStep::SetProgress(names, progress) => rollout.set_progress(&names, progress),
            RolloutStep::RunGate(canary) => Box::pin(self.run_gate(&mut rollout, canary)).await?,
            RolloutStep::Reconcile(names, progress) => {
                let moving = Box::pin(self.mover.move_and_watch(&rollout, &names));
                match (self.session.unless_interrupted(moving).await?, &rollout.rollback) {
                    (Some(why), None) => rollout.rollback = Some(RollbackCause::Failure { why }),
                    (Some(why), Some(RollbackCause::Requested)) => {
                        return Err(Error::work(format!("the rollback is paused: {why}")).hint(
                            "repair or drain that worker, and run `botyard rollback` again",
                        ));
                    }
                    (failure, _) => {
                        failure.iter().for_each(ui::warn);
                        rollout.set_progress(&names, progress);
                    }
                }
            }
        }
        Ok(AfterStep::Continue(rollout.into()))
    }

    /// Returns whether enough hosts are connected for the rollout to end. The lab's files may change
    /// only after the workers on every host have moved. A reverted upgrade leaves those files as they
    /// were, and so need not wait for a host that has been absent since the command began.
    fn can_finish(&self, rollout: &Rollout) -> bool {
        let changes_files = matches!(rollout.rollback, None | Some(RollbackCause::Requested));
        self.mover.hosts.len() == self.hosts.len() && (self.absent.is_empty() || !changes_files)
    }

    async fn wait_for_a_host(&self) -> Result<()> {
        let is_connected =
            |host: &DesiredHost| self.mover.hosts.iter().any(|other| std::ptr::eq(*other, host));
        let disconnected = self.hosts.iter().filter(|host| !is_connected(host));
        let returns = Vec::from_iter(
            disconnected.map(|host| Box::pin(host.connection.engine.link.wait_for_reconnect())),
        );
        if returns.is_empty() {
            let hosts = ui::list(&self.absent);
            return Err(Error::environment(format!(
                "the rollout is paused, with {hosts} still to do"
            ))
            .hint(ABSENT_HOST_HINT));
        }
        select_all(returns)
            .await
            .0
            .map_err(|error| error.hint(ABSENT_HOST_HINT))
            .doing("end the rollout")
    }

    async fn save(&self, rollout: &Rollout) -> Result<()> {
        self.update_journals(|host, journal| {
            journal.image_files.extend(host.image_files());
            journal.rollout = Some(rollout.clone());
        })
        .await
    }

    /// Waits for every host's write, even if one write fails. A cancelled write would leave its
    /// host's mutex held.
    async fn update_journals(&self, change: impl Fn(&DesiredHost, &mut Journal)) -> Result<()> {
        let update = async |host: &&DesiredHost<'_>| {
            host.connection.update_journal(|journal| change(host, journal)).await
        };
        join_all(self.mover.hosts.iter().map(update)).await.into_iter().collect()
    }

    async fn run_gate(&self, rollout: &mut Rollout, canary: WorkerName) -> Result<()> {
        let (session, to) = (&self.session, self.to.as_ref().expect("a rollback runs no gate"));
        let host = self.mover.host_of(&canary).expect("a step names only reachable workers");
        let names = std::slice::from_ref(&canary);
        let plan = Mover::request(host, names).plan(&host.connection).await?;
        let Some(spec) = plan.assignments.specs.get(&canary) else {
            let why = format!("the canary {canary} has lost its device");
            rollout.rollback = Some(RollbackCause::Failure { why });
            return Ok(());
        };
        let outcome = match session
            .unless_interrupted(Box::pin(GateRun::prepare(&rollout.gate, host, spec, to)))
            .await
        {
            Ok(gate) => {
                session.unless_interrupted(self.mover.reconcile(rollout, names)).await?;
                Box::pin(gate.run(self.options.repeat, &session.subfolder(&canary))).await
            }
            Err(error) => Err(error),
        };
        let result = match outcome {
            Ok(result) => result,
            Err(error) if error.fault == Fault::Work || !host.connection.engine.link.is_up() => {
                return Err(error);
            }
            // This error says nothing about the new image. The canary returns to the master with its
            // old image, and the rollout pauses until the user has fixed the cause.
            Err(error) => {
                rollout.set_progress(names, Progress::Old);
                self.save(rollout).await?;
                session.unless_interrupted(self.mover.reconcile(rollout, names)).await?;
                let hint = "the rollout is paused; run the same command again to resume, or `botyard rollback` to end the rollout";
                return Err(error.also_hint(hint)).doing("run the gate");
            }
        };
        match &result.failure {
            Some(why) => {
                rollout.rollback =
                    Some(RollbackCause::Failure { why: format!("on {canary}, {why}") })
            }
            None => {
                deployed::keep_lock(host.directory, to)?;
                rollout.set_progress(names, Progress::Moving);
            }
        }
        rollout.gates.push(result);
        Ok(())
    }

    /// Ends the rollout. The lab's files are written before the journals. If the command is killed in
    /// between, the journals still have the rollout, and the next command ends it again.
    async fn finish(&self, rollout: Rollout) -> Result<HistoryEntry> {
        let directory = self.hosts[0].directory;
        let journals =
            try_join_all(self.hosts.iter().map(|host| host.connection.journal())).await?;
        let labs = self.hosts.iter().map(|host| &host.connection.lab.value);
        files::write_result(directory, &rollout, &Journal::merge(labs.zip(&journals)))?;
        let (entry, (_, text)) =
            (HistoryEntry::from(rollout.clone()), directory.image_file(&rollout.image)?);
        self.update_journals(|host, journal| {
            for member in
                rollout.members.iter().filter(|member| host.connection.lab.has(&member.name))
            {
                let deployment =
                    Deployment { image: rollout.image.clone(), lock: rollout.lock_of(member) };
                journal.images.insert(member.name.clone(), deployment);
            }
            if rollout.rollback.is_none() {
                journal.image_files.insert(rollout.to.lock, text.clone());
            }
            journal.add_to_history(entry.clone());
            journal.rollout = None;
        })
        .await?;
        Ok(entry)
    }
}
