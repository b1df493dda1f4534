//! What a command asks of a lab's workers, and what that comes to on the host as it is now.

use std::collections::{BTreeMap, BTreeSet};

use super::goal::Post;
use super::journal::Journal;
use super::observe::Sightings;
use super::plan::{Change, Wish, Wishes, plan};
use super::service::Service;
use super::{Fleet, Goal, State};
use crate::config::WorkerName;
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub enum Intent<'a> {
    Up(&'a Goal<'a>),
    Undrain(&'a Goal<'a>),
    /// `Up` for some workers, on behalf of the rollout that the journal has.
    Roll(&'a Goal<'a>),
    Drain,
    Down,
}

pub struct Order<'a> {
    pub intent: Intent<'a>,
    /// Empty: every worker.
    pub names: Vec<WorkerName>,
}

/// The host at one moment, and what an order wants of it.
pub(super) struct Survey<'a> {
    pub journal: Journal,
    /// `journal` is ahead of the host's.
    pub is_amended: bool,
    pub sightings: Sightings,
    pub posts: BTreeMap<WorkerName, Post<'a>>,
    pub wishes: Wishes,
}

impl<'a> Order<'a> {
    pub(super) fn goal(&self) -> Option<&'a Goal<'a>> {
        match self.intent {
            Intent::Up(goal) | Intent::Undrain(goal) | Intent::Roll(goal) => Some(goal),
            Intent::Drain | Intent::Down => None,
        }
    }

    fn enter(&self, journal: &mut Journal) {
        match self.intent {
            Intent::Up(goal) => {
                journal.goal = Some(goal.digest(&journal.salt));
                journal.files.extend(goal.files());
            }
            Intent::Roll(_) => {}
            Intent::Undrain(goal) => {
                journal.drained.retain(|name| !self.names.contains(name));
                journal.goal.get_or_insert(goal.digest(&journal.salt));
            }
            Intent::Drain => journal.drained.extend(self.names.iter().cloned()),
            Intent::Down => journal.goal = None,
        }
    }

    fn is_overtaken(&self, journal: &Journal) -> bool {
        match self.intent {
            Intent::Up(goal) => journal.goal != Some(goal.digest(&journal.salt)),
            Intent::Undrain(_) | Intent::Roll(_) => journal.goal.is_none(),
            Intent::Drain => false,
            Intent::Down => journal.goal.is_some(),
        }
    }

    /// None for a worker that is not this order's business.
    fn wish(
        &self,
        name: &WorkerName,
        post: Option<&Post>,
        journal: &Journal,
    ) -> Result<Option<Wish>> {
        let is_drained = journal.drained.contains(name);
        Ok(Some(match (self.intent, post) {
            _ if !self.names.is_empty() && !self.names.contains(name) => return Ok(None),
            (Intent::Down, _) => Wish::Gone(String::new()),
            (Intent::Drain, _) | (_, Some(_)) if is_drained => {
                Wish::Down("until it is undrained".to_owned())
            }
            (Intent::Drain, _) => return Ok(None),
            _ if journal.is_canary(name) => Wish::Down("it is an upgrade's canary".to_owned()),
            (_, Some(Post::Filled(service))) => service.wish(&journal.salt)?,
            (_, Some(Post::Unfit(why))) => Wish::Down(why.clone()),
            (_, Some(Post::Spare)) => Wish::Gone("no device is left for it".to_owned()),
            (_, None) => Wish::Gone("it is not in lab.toml for this host".to_owned()),
        }))
    }
}

impl<'a> Survey<'a> {
    pub fn changes(&self, tried: &BTreeSet<WorkerName>) -> Vec<Change> {
        plan(&self.wishes, &self.sightings, &self.journal.leaving, tried)
    }

    /// Of a worker that has a container.
    pub fn id(&self, name: &WorkerName) -> String {
        self.sightings[name].container.id.clone()
    }

    pub fn is_running(&self, name: &WorkerName) -> bool {
        self.sightings.get(name).is_some_and(|seen| seen.is_running())
    }

    /// Of a worker that is wanted up.
    pub fn service(&self, name: &WorkerName) -> Option<&Service<'a>> {
        self.post(name).filter(|_| matches!(self.wishes.get(name), Some(Wish::Up { .. })))
    }

    /// Of a worker that has its device, drained or not.
    pub fn post(&self, name: &WorkerName) -> Option<&Service<'a>> {
        match self.posts.get(name)? {
            Post::Filled(service) => Some(service),
            _ => None,
        }
    }

    pub fn awaits_the_master(&self) -> bool {
        self.wishes
            .keys()
            .any(|name| self.service(name).is_some() && self.state(name) == State::Starting)
    }
}

impl Fleet<'_> {
    /// An order that `is_entered` in the journal already gives way to those that came after it.
    pub(super) async fn survey<'a>(
        &self,
        order: &Order<'a>,
        is_entered: bool,
    ) -> Result<Survey<'a>> {
        let (written, sightings) = tokio::try_join!(self.journal(), self.observe())?;
        let mut journal = written.clone();
        journal.learn(sightings.iter().map(|(name, seen)| (name, &seen.container)));
        if !is_entered {
            order.enter(&mut journal);
        } else if order.is_overtaken(&journal) {
            return Err(Error::work("a later `up` or `down` has taken over"));
        }
        let posts = order.goal().map(|goal| goal.posts(&mut journal)).transpose()?;
        let posts = posts.unwrap_or_default();

        let mut wishes = Wishes::new();
        for name in BTreeSet::from_iter(posts.keys().chain(sightings.keys()).chain(&order.names)) {
            wishes.extend(
                order.wish(name, posts.get(name), &journal)?.map(|wish| (name.clone(), wish)),
            );
        }
        Ok(Survey { is_amended: journal != written, journal, sightings, posts, wishes })
    }
}
