//! The workers that have one image: which of them a rollout takes, and which go first.

use std::collections::BTreeSet;

use super::Progress;
use super::plan::Member;
use crate::config::{Image, Loaded, Name, WorkerName};
use crate::error::{Error, Result};
use crate::fleet::goal::Crew;
use crate::fleet::order::Survey;
use crate::fleet::{Fleet, Goal, Intent, Order, Reason, State};
use crate::image::Lock;
use crate::store::Digest;
use crate::ui;

pub struct Users<'a> {
    pub fleet: &'a Fleet<'a>,
    pub goal: &'a Goal<'a>,
    pub survey: Survey<'a>,
    pub image: &'a Loaded<Image>,
}

impl<'a> Users<'a> {
    pub async fn of(fleet: &'a Fleet<'a>, goal: &'a Goal<'a>, profile: &Name) -> Result<Self> {
        let crew =
            goal.crews.iter().find(|crew| crew.group.profile == *profile).ok_or_else(|| {
                let known = BTreeSet::from_iter(goal.crews.iter().map(|crew| &*crew.group.profile));
                Error::input(format!("no worker of the lab has the profile `{profile}`"))
                    .hint(ui::choices(profile, &Vec::from_iter(known)))
            })?;
        let survey =
            fleet.survey(&Order { intent: Intent::Roll(goal), names: Vec::new() }, false).await?;
        Ok(Self { fleet, goal, survey, image: &crew.image })
    }

    /// Other profiles may have the same image, and would get the change from the next `up`.
    pub fn crews(&self) -> impl Iterator<Item = &'a Crew<'a>> {
        self.goal.crews.iter().filter(|crew| crew.image.name == self.image.name)
    }

    pub fn names(&self) -> impl Iterator<Item = &'a WorkerName> {
        self.crews().flat_map(|crew| &crew.group.names)
    }

    pub fn lock_in_service(&self) -> Result<Digest> {
        let (lab, name) = (self.fleet.lab, &self.image.name);
        if self.names().all(|name| lab.holds(name)) {
            return Err(Error::input(format!(
                "lab.toml holds back every worker that has the image `{name}`"
            )));
        }
        let is_left_out = |name: &WorkerName| lab.holds(name) || lab.names().all(|it| it != name);
        self.survey.journal.lock_in_service(name, is_left_out).ok_or_else(|| {
            Error::environment(format!("no worker has run in the image `{name}`"))
                .hint("run `botyard up` first")
        })
    }

    /// Those that are to get `lock`.
    pub fn members(&self, lock: &Lock) -> Result<Vec<Member>> {
        let (survey, digest, in_service) = (&self.survey, lock.digest(), self.lock_in_service()?);
        let is_due = |name: &&WorkerName| {
            !self.fleet.lab.holds(name)
                && survey.journal.lock_of(name, &self.image.name) != Some(digest)
        };
        let member = |name: &WorkerName| Member {
            name: name.clone(),
            from: survey.journal.lock_of(name, &self.image.name).unwrap_or(in_service),
            is_canary: false,
            was_healthy: matches!(
                survey.state(name),
                State::Starting | State::Attached | State::Building
            ),
            progress: Progress::Old,
        };
        let mut members = Vec::from_iter(self.names().filter(is_due).map(member));
        if in_service == digest {
            members.retain(|it| survey.is_running(&it.name));
        }
        Ok(members)
    }

    /// One for each profile and architecture, and those come first.
    pub fn choose_canaries(&self, members: &mut [Member]) -> Result<()> {
        members.sort_by_key(|member| (!member.is_canary, !member.was_healthy));
        let mut kinds = BTreeSet::new();
        for Member { name, is_canary, .. } in members.iter_mut() {
            let Some(service) = self.survey.post(name) else {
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
            if let State::Failed(Reason::Unreachable, why) = self.survey.state(name) {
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
