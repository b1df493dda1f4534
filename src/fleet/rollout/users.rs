//! The workers that have one image: which of them a rollout takes, and which go first.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;

use super::Progress;
use super::plan::Member;
use crate::config::{Address, Image, Lab, Loaded, Name, WorkerName};
use crate::error::{Error, Result};
use crate::fleet::goal::Crew;
use crate::fleet::journal::Journal;
use crate::fleet::order::Survey;
use crate::fleet::{Goal, Intent, Order, Reason, Site, State};
use crate::store::Digest;
use crate::ui;

pub struct Users<'a> {
    pub lab: &'a Lab,
    pub image: &'a Loaded<Image>,
    /// Of the hosts that have it, each with what it showed.
    pub hosts: Vec<(&'a Goal<'a>, Survey<'a>)>,
    /// Those that would have it too.
    pub absent: BTreeSet<Address>,
    /// The joint one.
    pub journal: Journal,
}

impl<'a> Users<'a> {
    pub async fn of(site: &'a Site, goals: &'a [Goal<'a>], profile: &Name) -> Result<Self> {
        let first = goals.first().ok_or_else(|| {
            Error::environment("no host is at hand").hint("run this again when one answers")
        })?;
        let (lab, directory) = (&site.lab, first.directory);
        if lab.workers.iter().all(|group| group.profile != *profile) {
            let known = BTreeSet::from_iter(lab.workers.iter().map(|group| &*group.profile));
            return Err(Error::input(format!("no worker of the lab has the profile `{profile}`"))
                .hint(ui::choices(profile, &Vec::from_iter(known))));
        }
        let name = directory.profile(profile)?.value.image;
        let mut crews = goals.iter().flat_map(|goal| &goal.crews);
        let image = &crews
            .find(|crew| crew.image.name == name)
            .ok_or_else(|| {
                Error::environment(format!("no host with the image `{name}` is at hand"))
            })?
            .image;

        let survey = async |goal: &'a Goal<'a>| {
            let order = Order { intent: Intent::Roll(goal), names: Vec::new() };
            goal.fleet.survey(&order, false).await.map(|survey| (goal, survey))
        };
        let having =
            goals.iter().filter(|goal| goal.crews.iter().any(|crew| crew.image.name == name));
        let hosts = try_join_all(having.map(survey)).await?;
        let journal =
            Journal::joint(hosts.iter().map(|(goal, it)| (&goal.fleet.lab.value, &it.journal)));

        let mut absent = BTreeSet::new();
        for group in
            lab.workers.iter().filter(|group| !group.names.iter().all(|it| group.holds(it)))
        {
            if directory.profile(&group.profile)?.image == name {
                absent.extend(group.address().ok().filter(|host| site.absent().contains(host)));
            }
        }
        Ok(Self { lab, image, hosts, absent, journal })
    }

    /// For what is the same on every host.
    pub fn goal(&self) -> &'a Goal<'a> {
        self.hosts[0].0
    }

    /// None for a worker whose host is absent.
    fn survey(&self, name: &WorkerName) -> Option<&Survey<'a>> {
        self.hosts.iter().find(|(goal, _)| goal.fleet.lab.has(name)).map(|(_, survey)| survey)
    }

    pub fn state(&self, name: &WorkerName) -> State {
        self.survey(name).map_or(State::Unknown, |survey| survey.state(name))
    }

    /// Other profiles may have the same image, and would get the change from the next `up`.
    pub fn crews(&self) -> impl Iterator<Item = &'a Crew<'a>> {
        let crews = self.hosts.iter().flat_map(|(goal, _)| &goal.crews);
        crews.filter(|crew| crew.image.name == self.image.name)
    }

    pub fn names(&self) -> impl Iterator<Item = &'a WorkerName> {
        self.crews().flat_map(|crew| &crew.group.names)
    }

    pub fn lock_in_service(&self) -> Result<Digest> {
        let (lab, name) = (self.lab, &self.image.name);
        if self.names().all(|name| lab.holds(name)) {
            return Err(Error::input(format!(
                "lab.toml holds back every worker that has the image `{name}`"
            )));
        }
        let is_left_out = |name: &WorkerName| lab.holds(name) || !lab.has(name);
        self.journal.lock_in_service(name, is_left_out).ok_or_else(|| {
            Error::environment(format!("no worker has run in the image `{name}`"))
                .hint("run `botyard up` first")
        })
    }

    /// Those that are to get this lock.
    pub fn members(&self, digest: Digest) -> Result<Vec<Member>> {
        let (journal, in_service) = (&self.journal, self.lock_in_service()?);
        let is_due = |name: &&WorkerName| {
            !self.lab.holds(name) && journal.lock_of(name, &self.image.name) != Some(digest)
        };
        let member = |name: &WorkerName| Member {
            name: name.clone(),
            from: journal.lock_of(name, &self.image.name).unwrap_or(in_service),
            is_canary: false,
            was_healthy: matches!(
                self.state(name),
                State::Starting | State::Attached | State::Building
            ),
            progress: Progress::Old,
        };
        let mut members = Vec::from_iter(self.names().filter(is_due).map(member));
        if in_service == digest {
            members
                .retain(|it| self.survey(&it.name).is_some_and(|host| host.is_running(&it.name)));
        }
        Ok(members)
    }

    /// One for each profile and architecture, and those come first.
    pub fn choose_canaries(&self, members: &mut [Member]) -> Result<()> {
        members.sort_by_key(|member| (!member.is_canary, !member.was_healthy));
        let mut kinds = BTreeSet::new();
        for Member { name, is_canary, .. } in members.iter_mut() {
            let Some(survey) = self.survey(name) else { continue };
            let Some(service) = survey.post(name) else {
                ui::warn(format_args!(
                    "{name} has no usable device, so the gate cannot speak for it"
                ));
                continue;
            };
            *is_canary =
                kinds.insert((&service.worker.profile, service.worker.arch(&service.job.profile)));
        }
        if kinds.is_empty() && !members.is_empty() {
            return Err(
                Error::environment("no worker has its device").hint("`botyard status` says why")
            );
        }
        members.sort_by_key(|member| !member.is_canary);
        Ok(())
    }

    /// Without one, nothing shows whether a new worker is healthy.
    pub fn require_master(&self, members: &[Member]) -> Result<()> {
        for Member { name, .. } in members {
            if let State::Failed(Reason::Unreachable, why) = self.state(name) {
                return Err(Error::environment(format!("{name} has no master: {why}"))
                    .hint("mend that, or drain the worker"));
            }
        }
        if !members.is_empty() && members.iter().all(|member| !member.was_healthy) {
            ui::warn("no worker is on the master, so only the gate will judge the new image");
        }
        Ok(())
    }
}
