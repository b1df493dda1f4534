//! How each of a lab's workers is doing.

use std::collections::BTreeSet;

use super::goal::Post;
use super::observe::{Phase, Reason, Seen};
use super::order::Survey;
use super::plan::Wish;
use super::{Fleet, Goal, Intent, Order, Site};
use crate::config::{Address, Group, Lab, WorkerName};
use crate::engine::ContainerState;
use crate::engine::Label;
use crate::error::{Fault, Result};
use crate::pipeline::CacheUse;
use crate::ui;

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Starting,
    Attached,
    Building,
    Draining,
    Drained,
    Failed(Reason, String),
    /// Until the next `up`.
    Down,
    /// A name with no device.
    Spare,
    /// Its host does not answer.
    Unknown,
}

impl State {
    pub const WORDS: [&str; 9] = [
        "starting", "attached", "building", "draining", "drained", "failed", "down", "spare",
        "unknown",
    ];

    pub fn word(&self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Attached => "attached",
            Self::Building => "building",
            Self::Draining => "draining",
            Self::Drained => "drained",
            Self::Failed(..) => "failed",
            Self::Down => "down",
            Self::Spare => "spare",
            Self::Unknown => "unknown",
        }
    }
}

pub struct Status {
    pub name: WorkerName,
    pub host: Address,
    pub profile: Option<String>,
    pub gpu: Option<String>,
    pub image: Option<String>,
    /// The lab file keeps it on that image.
    pub is_held: bool,
    pub state: State,
    /// The one whose step is running.
    pub builder: Option<String>,
    /// What is out of date in its container. None if there is no goal to hold it against.
    pub differences: Option<Vec<String>>,
    pub free_disk: Option<u64>,
    pub ccache: Option<CacheUse>,
}

impl Fleet<'_> {
    pub async fn status(&self, goal: Option<&Goal<'_>>) -> Result<Vec<Status>> {
        // An order to drain nobody only looks.
        let intent = goal.map_or(Intent::Drain, Intent::Up);
        let order = Order { intent, names: Vec::new() };
        Ok(self.survey(&order, false).await?.statuses(self))
    }
}

impl Site {
    /// Adds the workers of the hosts that have failed, and puts all in the lab's order.
    pub async fn complete(
        &self,
        mut workers: Vec<Status>,
        is_wanted: impl Fn(&WorkerName) -> bool,
    ) -> Vec<Status> {
        for (host, failure) in &self.failures() {
            // Where it is the work that has failed, by a deadline say, the host still answers.
            let seen = match self.fleet(host).filter(|_| failure.fault == Fault::Work) {
                Some(fleet) => fleet.status(None).await.map_err(ui::warn).ok(),
                None => None,
            };
            let theirs = seen.unwrap_or_else(|| unknown(host, &self.parts[host]));
            workers.extend(theirs.into_iter().filter(|worker| is_wanted(&worker.name)));
        }
        workers.sort_by_key(|it| {
            self.lab.names().position(|name| *name == it.name).unwrap_or(usize::MAX)
        });
        workers
    }
}

fn unknown(host: &Address, lab: &Lab) -> Vec<Status> {
    let status = |group: &Group, name: &WorkerName| Status {
        name: name.clone(),
        host: host.clone(),
        profile: Some(group.profile.to_string()),
        gpu: None,
        image: None,
        is_held: group.holds(name),
        state: State::Unknown,
        builder: None,
        differences: None,
        free_disk: None,
        ccache: None,
    };
    lab.workers.iter().flat_map(|group| group.names.iter().map(|it| status(group, it))).collect()
}

impl Survey<'_> {
    /// The lab's names in its own order, then any workers that it no longer has.
    pub fn statuses(&self, Fleet { host, lab, .. }: &Fleet) -> Vec<Status> {
        let listed: BTreeSet<&WorkerName> = lab.names().collect();
        let names = lab.names().chain(self.sightings.keys().filter(|name| !listed.contains(name)));

        let status = |name: &WorkerName| {
            let seen = self.sightings.get(name);
            let label = |key| Some(seen?.container.label(key)?.to_owned());
            let group = lab.workers.iter().find(|group| group.names.contains(name));
            Status {
                name: name.clone(),
                host: (*host).clone(),
                profile: label(Label::Profile).or(group.map(|group| group.profile.to_string())),
                gpu: label(Label::Gpu).or(self.journal.devices.get(name).map(|it| it.gpu.clone())),
                image: seen.map(|seen| seen.container.image.clone()),
                is_held: lab.holds(name),
                state: self.state(name),
                builder: seen.filter(|seen| seen.is_running()).and_then(|seen| {
                    match &seen.report.phase {
                        Phase::Building { builder } => Some(builder.clone()),
                        _ => None,
                    }
                }),
                differences: (!self.posts.is_empty()).then(|| self.differences(name)),
                free_disk: seen.and_then(|seen| seen.report.free_disk),
                ccache: seen.and_then(|seen| seen.report.ccache),
            }
        };
        names.map(status).collect()
    }

    pub fn state(&self, name: &WorkerName) -> State {
        let is_drained = self.journal.drained.contains(name) || self.journal.is_canary(name);
        match (self.sightings.get(name), self.posts.get(name)) {
            (Some(seen), _) if seen.is_running() => match seen.report.phase.clone() {
                _ if is_drained || self.journal.leaving.contains(&seen.container.id) => {
                    State::Draining
                }
                Phase::Starting => State::Starting,
                Phase::Attached => State::Attached,
                Phase::Building { .. } => State::Building,
                Phase::Failed { reason, detail } => State::Failed(reason, detail),
            },
            _ if is_drained => State::Drained,
            (_, Some(Post::Unfit(why))) => State::Failed(Reason::Device, why.clone()),
            (_, Some(Post::Spare)) => State::Spare,
            (seen, _) => seen
                .and_then(breakdown)
                .map_or(State::Down, |it| State::Failed(Reason::Container, it)),
        }
    }

    fn differences(&self, name: &WorkerName) -> Vec<String> {
        match (self.wishes.get(name), self.sightings.get(name)) {
            (Some(Wish::Up { fingerprint, .. }), Some(seen)) => {
                let mut aspects = BTreeSet::from_iter(fingerprint.differences(seen));
                aspects.extend(self.post(name).filter(|it| it.is_due).map(|_| "image".to_owned()));
                aspects.into_iter().collect()
            }
            (_, Some(_)) if matches!(self.posts.get(name), Some(Post::Unfit(_) | Post::Spare)) => {
                vec!["device".to_owned()]
            }
            (Some(Wish::Gone(_)), Some(_)) => vec!["name".to_owned()],
            _ => Vec::new(),
        }
    }
}

/// Why a container that is not running should be.
fn breakdown(Seen { container, last_words, .. }: &Seen) -> Option<String> {
    match container.state {
        _ if container.error.is_some() => container.error.clone(),
        ContainerState::Created | ContainerState::Running | ContainerState::Exited(0) => None,
        ContainerState::Restarting(status) | ContainerState::Exited(status) => {
            Some(format!("it ended with status {status}, after: {last_words}"))
        }
    }
}
