//! What an `upgrade` or a `rollback` would do. All of its bad input is found here, and nothing changes.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::plan::Member;
use super::users::Users;
use super::{Ending, Gate, Progress, Retreat, Rollout, files, history};
use crate::config::{
    Address, GpuArch, Image, Loaded, Name, SdkEdit, SdkKind, SdkVersion, Timeout, WorkerName,
    family,
};
use crate::deployed;
use crate::error::{Error, Fault, Result};
use crate::fleet::images::require_worker;
use crate::fleet::{Goal, Site, State};
use crate::image::{Lock, Locking, Policy};
use crate::pipeline::pairs;
use crate::ui;

pub struct Request {
    pub profile: Name,
    pub edit: Option<SdkEdit>,
    /// The edit's old version is the image's default one.
    pub replaces_default: bool,
    /// These default to the usual ones, or to those of the rollout that is under way.
    pub gate: Option<Gate>,
    pub healthy_for: Option<Timeout>,
}

pub struct Proposal<'a> {
    pub rollout: Rollout,
    pub from: Lock,
    /// None on the way back.
    pub to: Option<(Loaded<Image>, Lock)>,
    pub held: Vec<WorkerName>,
    /// Of the hosts that have the image.
    pub goals: Vec<&'a Goal<'a>>,
    /// Those that have it too, and are not at hand.
    pub absent: BTreeSet<Address>,
}

impl Site {
    pub async fn propose_upgrade<'a>(
        &'a self,
        goals: &'a [Goal<'a>],
        request: Request,
    ) -> Result<Proposal<'a>> {
        let users = Users::of(self, goals, &request.profile).await?;
        let directory = users.goal().directory;
        if let Some((goal, _)) =
            users.hosts.iter().find(|(_, survey)| survey.journal.goal.is_none())
        {
            let place = goal.fleet.engine.link.whereabouts();
            return Err(Error::environment(format!(
                "the lab is down{place}, so no worker can be upgraded"
            ))
            .hint("run `botyard up` first"));
        }
        if let Some(rollout) = users.unfinished()? {
            return users.resume(rollout, request).await;
        }
        let Request { edit, replaces_default, gate, healthy_for, .. } = request;
        let edit = match edit {
            Some(edit) if replaces_default => Some(edit.replacing_default(users.image)?),
            edit => edit,
        };
        let edit = edit.map(|edit| {
            let is_tarball = edit.kind == SdkKind::Rocm
                && edit.new.as_ref().is_some_and(SdkVersion::is_therocks);
            SdkEdit { family: is_tarball.then(|| family::serving(&users.gpu_archs())), ..edit }
        });
        edit.iter().try_for_each(|edit| edit.check(users.image))?;
        let in_service = users.lock_in_service()?;
        let gate = gate.unwrap_or(Gate::Smoke);
        let (image, to) = users.candidate(edit.as_ref(), &gate).await?;
        let mut members = users.members(to.digest())?;
        users.choose_canaries(&mut members)?;
        let laggard = members.first().filter(|_| in_service == to.digest());
        let from = deployed::lock(directory, laggard.map_or(in_service, |member| member.from))?;
        users.require_master(&members)?;
        let usual = users.rollout(&from, &to);
        let healthy_for = healthy_for.unwrap_or(usual.healthy_for);
        let rollout = Rollout { edit, gate, healthy_for, members, ..usual };
        Ok(users.proposal(rollout, from, Some((image, to))))
    }

    pub async fn propose_rollback<'a>(
        &'a self,
        goals: &'a [Goal<'a>],
        profile: &Name,
    ) -> Result<Proposal<'a>> {
        let users = Users::of(self, goals, profile).await?;
        let (goal, journal, name) = (users.goal(), &users.journal, &users.image.name);
        let mut rollout = match users.unfinished()? {
            Some(rollout) if rollout.image != *name => return Err(under_way(&rollout)),
            Some(rollout) => rollout,
            None => {
                let current = deployed::lock(goal.directory, users.lock_in_service()?)?;
                let earlier = history::before(&journal.history, name, current.digest())
                    .ok_or_else(|| {
                        Error::input(format!("the image `{name}` has had no upgrade to roll back"))
                    })?;
                let earlier = deployed::lock(goal.directory, earlier.lock)?;
                let upgrade = journal
                    .history
                    .iter()
                    .rfind(|it| it.to.lock == current.digest() && it.ending == Ending::Upgraded);
                Rollout {
                    edit: upgrade.and_then(|it| it.edit.clone()),
                    retreat: Some(Retreat::Rollback),
                    ..users.rollout(&earlier, &current)
                }
            }
        };
        if *rollout.retreat.get_or_insert(Retreat::Abandoned { who: users.who() })
            == Retreat::Rollback
        {
            let from = rollout.from.lock;
            let moved = |member| Member { from, progress: Progress::New, ..member };
            rollout.admit(users.members(from)?.into_iter().map(moved));
        }
        let from = deployed::lock(goal.directory, rollout.from.lock)?;
        Ok(users.proposal(rollout, from, None))
    }
}

impl<'a> Users<'a> {
    /// Without the workers that have left the lab since.
    fn unfinished(&self) -> Result<Option<Rollout>> {
        let Some(mut rollout) = self.journal.rollout.clone() else { return Ok(None) };
        for (goal, survey) in &self.hosts {
            if let Some(other) =
                survey.journal.rollout.as_ref().filter(|it| !it.is_same_as(&rollout))
            {
                return Err(under_way(other)
                    .hint(format!("`rollback --host {}` undoes it", goal.fleet.host)));
            }
        }
        rollout.members.retain(|member| self.lab.has(&member.name));
        Ok(Some(rollout))
    }

    async fn resume(&self, mut rollout: Rollout, request: Request) -> Result<Proposal<'a>> {
        let is_same = |asked: &SdkEdit| {
            let old = rollout
                .edit
                .as_ref()
                .and_then(|it| it.old.clone())
                .filter(|_| request.replaces_default);
            let family = rollout.edit.as_ref().and_then(|it| it.family.clone());
            rollout.edit
                == Some(SdkEdit { old: asked.old.clone().or(old), family, ..asked.clone() })
        };
        let is_asked_back =
            matches!(rollout.retreat, Some(Retreat::Abandoned { .. } | Retreat::Rollback));
        if rollout.image != self.image.name || is_asked_back || !request.edit.iter().all(is_same) {
            return Err(under_way(&rollout));
        }
        let directory = self.goal().directory;
        if rollout.retreat.is_none() {
            rollout.members.retain(|it| it.progress != Progress::Old || !self.lab.holds(&it.name));
            // Their host may have been absent until now.
            rollout.admit(self.members(rollout.to.lock)?);
            self.choose_canaries(&mut rollout.members)?;
            // One that has failed during a pause must prove itself again.
            let has_failed = |it: &&mut Member| matches!(self.state(&it.name), State::Failed(..));
            let moved = rollout.members.iter_mut().filter(|it| it.progress == Progress::New);
            moved.filter(has_failed).for_each(|member| member.progress = Progress::Moving);
        }
        rollout.healthy_for = request.healthy_for.unwrap_or(rollout.healthy_for);
        rollout.gate = request.gate.unwrap_or(rollout.gate);
        let to = match deployed::find_lock(directory, rollout.to.lock)? {
            _ if rollout.retreat.is_some() => None,
            Some(lock) => Some((Loaded::detached(rollout.image.clone(), lock.image.clone()), lock)),
            // No worker has had it yet, so it may come out newer.
            None => Some(self.candidate(rollout.edit.as_ref(), &rollout.gate).await?),
        };
        rollout.to = to.as_ref().map_or(rollout.to, |(_, lock)| lock.into());
        let from = deployed::lock(directory, rollout.from.lock)?;
        Ok(self.proposal(rollout, from, to))
    }

    async fn candidate(
        &self,
        edit: Option<&SdkEdit>,
        gate: &Gate,
    ) -> Result<(Loaded<Image>, Lock)> {
        let (&Goal { directory, fetcher, .. }, name, host) =
            (self.goal(), &self.image.name, self.goal().fleet.engine.arch);
        let text = edit.map(|edit| files::edited(directory, name, edit)).transpose()?;
        let image = directory.image_as(name, text.as_deref())?;
        if edit.is_some_and(|edit| !edit.has_worked(&image)) {
            return Err(Error::input(format!(
                "`{name}` has that version from the image that it extends"
            ))
            .hint("edit that file, and run `upgrade` with no version"));
        }
        let in_service = deployed::lock(directory, self.lock_in_service()?)?;
        for profile in self.crews().map(|crew| &crew.planned.profile) {
            profile.fits(&image, host)?;
            let (gated, _) = gate.bot(directory, profile, &image)?;
            for profile in [profile, &gated] {
                pairs::require_none(pairs::new_conflicts(profile, &in_service.image, &image))?;
            }
        }
        let locking = Locking { fetcher, directory, image: &image, host, gpus: &self.gpu_archs() };
        let locked = locking.lock(Policy::Preview).await;
        let lock = locked.map_err(|error| match (error.advice(), edit) {
            (Some(advice), Some(SdkEdit { new: Some(_), source: None, .. }))
                if error.fault == Fault::Input =>
            {
                let hint = format!("{advice}; --from names another source");
                error.hint(hint)
            }
            _ => error,
        })?;
        if *gate == Gate::Smoke && !lock.has_package("cmake") {
            ui::warn(format_args!(
                "the smoke gate needs cmake, which is not among the packages of `{name}`; --gate names another"
            ));
        }
        require_worker(&image, &lock).map(|()| (image, lock))
    }

    /// The architectures of the GPUs of the hosts that have the image.
    fn gpu_archs(&self) -> Vec<GpuArch> {
        self.hosts.iter().flat_map(|(goal, _)| goal.host.gpu_archs()).collect()
    }

    fn rollout(&self, from: &Lock, to: &Lock) -> Rollout {
        let (edit, members, gates, retreat) = Default::default();
        let (image, who, began, gate) =
            (self.image.name.clone(), self.who(), Timestamp::now(), Gate::Smoke);
        Rollout {
            image,
            who,
            began,
            from: from.into(),
            to: to.into(),
            edit,
            gate,
            healthy_for: Timeout::minutes(1),
            members,
            gates,
            retreat,
        }
    }

    fn proposal(
        &self,
        rollout: Rollout,
        from: Lock,
        to: Option<(Loaded<Image>, Lock)>,
    ) -> Proposal<'a> {
        let held = self.names().filter(|name| self.lab.holds(name)).cloned().collect();
        let goals = self.hosts.iter().map(|(goal, _)| *goal).collect();
        Proposal { rollout, from, to, held, goals, absent: self.absent.clone() }
    }

    fn who(&self) -> String {
        let user = ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok());
        let user = user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
        format!("{user}@{}", sysinfo::System::host_name().unwrap_or_default())
    }
}

fn under_way(Rollout { image, who, from, to, retreat, .. }: &Rollout) -> Error {
    let hint = match retreat {
        None | Some(Retreat::Failure { .. }) => {
            "`upgrade` with no version goes on with it, and `rollback` undoes it"
        }
        Some(_) => "`rollback` goes on with it",
    };
    Error::environment(format!(
        "another rollout is under way: {who}'s of {image}, between {from} and {to}"
    ))
    .hint(hint)
}
