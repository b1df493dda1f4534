//! Works out what an `upgrade` or a `rollback` would do. All bad input is found here, and nothing changes.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::targets::RolloutTargets;
use super::{files, gate};
use crate::config::{
    Address, Image, Loaded, Name, SdkEdit, SdkKind, SdkVersion, Timeout, WorkerName, family,
};
use crate::deployed;
use crate::error::{Error, Fault, Result};
use crate::fleet::desired::{DesiredHost, require_buildbot_worker};
use crate::fleet::host::Fleet;
use crate::fleet::plan::WorkerState;
use crate::fleet::state::{
    Gate, Journal, Member, Progress, RollbackCause, Rollout, RolloutResult, previous_version,
};
use crate::image::{ImageLocker, Lock, Policy};
use crate::pipeline::pairs;
use crate::ui;

#[derive(Clone)]
pub struct UpgradeRequest {
    pub profile: Name,
    pub edit: Option<SdkEdit>,
    /// The edit replaces the image's default SDK version.
    pub replaces_default: bool,
    /// The new lock takes the newest version of every package.
    pub updates_packages: bool,
    /// The names of the workers that the user chose as canaries.
    pub canaries: Vec<String>,
    /// If None, the unfinished rollout's gate is used, or else the smoke suite.
    pub gate: Option<Gate>,
    /// If None, the unfinished rollout's value is used, or else one minute.
    pub healthy_for: Option<Timeout>,
}

pub struct Proposal<'a> {
    pub rollout: Rollout,
    pub from: Lock,
    /// The new image and its lock. None if the workers are returning to `from`.
    pub to: Option<(Loaded<Image>, Lock)>,
    pub held: Vec<WorkerName>,
    /// The reachable hosts whose workers use the image.
    pub hosts: Vec<&'a DesiredHost<'a>>,
    /// The other hosts whose workers use the image.
    pub absent: BTreeSet<Address>,
    /// The journal of each of `hosts`, as it was when the proposal was made.
    pub(super) journals: Vec<Journal>,
}

impl Fleet {
    pub async fn propose_upgrade<'a>(
        &'a self,
        hosts: &'a [DesiredHost<'a>],
        request: UpgradeRequest,
    ) -> Result<Proposal<'a>> {
        let targets = RolloutTargets::find(self, hosts, &request.profile).await?;
        if let Some((host, _)) =
            targets.hosts.iter().find(|(_, plan)| plan.journal().last_up.is_none())
        {
            let place = host.connection.engine.link.location_suffix();
            return Err(Error::environment(format!(
                "the lab is down{place}, so no worker can be upgraded"
            ))
            .hint("run `botyard up` first"));
        }
        match targets.unfinished_rollout()? {
            Some(rollout) => targets.resume(rollout, request).await,
            None => targets.begin(request).await,
        }
    }

    pub async fn propose_rollback<'a>(
        &'a self,
        hosts: &'a [DesiredHost<'a>],
        profile: &Name,
    ) -> Result<Proposal<'a>> {
        let targets = RolloutTargets::find(self, hosts, profile).await?;
        let mut rollout = match targets.unfinished_rollout()? {
            Some(rollout) if rollout.image != targets.image.name => {
                return Err(another_rollout(&rollout));
            }
            Some(rollout) => rollout,
            None => targets.reverse_last_upgrade()?,
        };
        if *rollout.rollback.get_or_insert(RollbackCause::Abandoned { who: who() })
            == RollbackCause::Requested
        {
            let from = rollout.from.lock;
            let moved = |member| Member { from, progress: Progress::New, ..member };
            rollout.add_members(targets.members(from)?.into_iter().map(moved));
        }
        targets.proposal(rollout, None)
    }
}

impl<'a> RolloutTargets<'a> {
    async fn begin(&self, request: UpgradeRequest) -> Result<Proposal<'a>> {
        let edit = request
            .edit
            .map(|edit| self.complete_edit(edit, request.replaces_default))
            .transpose()?;
        let (gate, updates_packages) =
            (request.gate.unwrap_or(Gate::Smoke), request.updates_packages);
        let in_service = self.lock_in_service()?;
        let (image, to) = self.lock_new_image(edit.as_ref(), &gate, updates_packages).await?;
        let mut members = self.members(to.digest())?;
        self.choose_canaries(&mut members, &request.canaries)?;
        self.require_reachable_master(&members)?;

        // If the lab already has the new lock, this upgrade is for the workers that missed the last
        // upgrade.
        let left_behind = members.first().filter(|_| in_service == to.digest());
        let from = deployed::lock(
            self.any_host().directory,
            left_behind.map_or(in_service, |member| member.from),
        )?;
        let defaults = self.rollout_between(&from, &to);
        let healthy_for = request.healthy_for.unwrap_or(defaults.healthy_for);
        self.proposal(
            Rollout { edit, updates_packages, gate, healthy_for, members, ..defaults },
            Some((image, to)),
        )
    }

    /// Fills in the version that the edit replaces, and the GPU family of a TheRock tarball.
    fn complete_edit(&self, edit: SdkEdit, replaces_default: bool) -> Result<SdkEdit> {
        let edit = if replaces_default { edit.replacing_default(self.image)? } else { edit };
        let is_tarball = edit.kind == SdkKind::Rocm
            && edit.new.as_ref().is_some_and(SdkVersion::is_therock_only);
        let family = edit.family.clone().or(is_tarball.then(|| family::serving(&self.gpu_archs())));
        let edit = SdkEdit { family, ..edit };
        edit.check(self.image).map(|()| edit)
    }

    /// Returns the unfinished rollout, without the workers that have left the lab since it began.
    fn unfinished_rollout(&self) -> Result<Option<Rollout>> {
        let Some(mut rollout) = self.journal.rollout.clone() else { return Ok(None) };
        for (host, plan) in &self.hosts {
            if let Some(other) =
                plan.journal().rollout.as_ref().filter(|other| !other.is_same_as(&rollout))
            {
                let hint = format!(
                    "`botyard rollback --host {}` undoes that rollout",
                    host.connection.address
                );
                return Err(another_rollout(other).hint(hint));
            }
        }
        rollout.members.retain(|member| self.lab.has(&member.name));
        Ok(Some(rollout))
    }

    async fn resume(&self, mut rollout: Rollout, request: UpgradeRequest) -> Result<Proposal<'a>> {
        if rollout.image != self.image.name || !request.can_resume(&rollout) {
            return Err(another_rollout(&rollout));
        }
        if rollout.rollback.is_none() {
            rollout
                .members
                .retain(|member| member.progress != Progress::Old || !self.lab.holds(&member.name));
            // Add the workers of any host that was absent when the rollout began.
            rollout.add_members(self.members(rollout.to.lock)?);
            self.choose_canaries(&mut rollout.members, &request.canaries)?;
            // A moved worker that failed during a pause has to pass the health check again.
            for member in
                rollout.members.iter_mut().filter(|member| member.progress == Progress::New)
            {
                if let WorkerState::Failed(..) | WorkerState::Quarantined(_) =
                    self.state_of(&member.name)
                {
                    member.progress = Progress::Moving;
                }
            }
        }
        rollout.healthy_for = request.healthy_for.unwrap_or(rollout.healthy_for);
        rollout.gate = request.gate.unwrap_or(rollout.gate);
        let to = match deployed::find_lock(self.any_host().directory, rollout.to.lock)? {
            _ if rollout.rollback.is_some() => None,
            Some(lock) => {
                Some((Loaded::without_file(rollout.image.clone(), lock.image.clone()), lock))
            }
            // No worker has had the new lock yet, so the image is locked again and may get newer
            // packages.
            None => Some(
                self.lock_new_image(rollout.edit.as_ref(), &rollout.gate, rollout.updates_packages)
                    .await?,
            ),
        };
        rollout.to = to.as_ref().map_or(rollout.to, |(_, lock)| lock.into());
        self.proposal(rollout, to)
    }

    /// Returns a rollout, still without members, that undoes the last finished upgrade.
    fn reverse_last_upgrade(&self) -> Result<Rollout> {
        let (directory, image, history) =
            (self.any_host().directory, &self.image.name, &self.journal.history);
        let current = deployed::lock(directory, self.lock_in_service()?)?;
        let previous = previous_version(history, image, current.digest()).ok_or_else(|| {
            Error::input(format!("the image `{image}` has had no upgrade to roll back"))
        })?;
        let upgrade = history.iter().rfind(|entry| {
            entry.to.lock == current.digest() && entry.result == RolloutResult::Upgraded
        });
        Ok(Rollout {
            edit: upgrade.and_then(|entry| entry.edit.clone()),
            rollback: Some(RollbackCause::Requested),
            ..self.rollout_between(&deployed::lock(directory, previous.lock)?, &current)
        })
    }

    /// Returns the image as it will be after the upgrade, and that image's lock. Writes neither the
    /// image's file nor the lock file.
    async fn lock_new_image(
        &self,
        edit: Option<&SdkEdit>,
        gate: &Gate,
        updates_packages: bool,
    ) -> Result<(Loaded<Image>, Lock)> {
        let &DesiredHost { directory, fetcher, connection, .. } = self.any_host();
        let (name, host) = (&self.image.name, connection.engine.arch);
        let text = edit.map(|edit| files::edited(directory, name, edit)).transpose()?;
        let image = directory.image_with_text(name, text.as_deref())?;
        if edit.is_some_and(|edit| !edit.is_applied(&image)) {
            return Err(Error::input(format!(
                "`{name}` has that version from the image that it extends"
            ))
            .hint("edit the extended image's file, and run `upgrade` with no version"));
        }
        let in_service = deployed::lock(directory, self.lock_in_service()?)?;
        for group in self.groups() {
            let (gate_profile, _) = gate::profile_for(gate, directory, &group.profile, &image)?;
            group.profiles().try_for_each(|profile| profile.fits(&image, host))?;
            for profile in group.profiles().chain([&gate_profile]) {
                pairs::require_none(pairs::new_conflicts(profile, &in_service.image, &image))?;
            }
        }
        let locker = ImageLocker {
            fetcher,
            directory,
            image: &image,
            host,
            link: &self.any_host().connection.engine.link,
            gpus: &self.gpu_archs(),
        };
        let locked = Box::pin(locker.lock(if updates_packages {
            Policy::PreviewUpdate
        } else {
            Policy::Preview
        }))
        .await;
        let lock = locked.map_err(|error| match (error.hint_text(), edit) {
            (Some(advice), Some(SdkEdit { new: Some(_), source: None, .. }))
                if error.fault == Fault::Input =>
            {
                let hint = format!("{advice}; --from names another source");
                error.hint(hint)
            }
            _ => error,
        })?;
        if *gate == Gate::Smoke
            && lock.base.is_none()
            && !lock.has_package("cmake")
            && !lock.has_wheel("cmake")
        {
            ui::warn(format_args!(
                "the smoke gate needs cmake, which is not among the packages of `{name}`; --gate selects another gate"
            ));
        }
        require_buildbot_worker(&image, &lock).map(|()| (image, lock))
    }

    /// Returns a rollout with the default settings and no members.
    fn rollout_between(&self, from: &Lock, to: &Lock) -> Rollout {
        Rollout {
            image: self.image.name.clone(),
            who: who(),
            began: Timestamp::now(),
            from: from.into(),
            to: to.into(),
            edit: None,
            updates_packages: false,
            gate: Gate::Smoke,
            healthy_for: Timeout::minutes(1),
            members: Vec::new(),
            gates: Vec::new(),
            rollback: None,
        }
    }

    fn proposal(
        &self,
        rollout: Rollout,
        to: Option<(Loaded<Image>, Lock)>,
    ) -> Result<Proposal<'a>> {
        let from = deployed::lock(self.any_host().directory, rollout.from.lock)?;
        let held = self.names().filter(|name| self.lab.holds(name)).cloned().collect();
        let (hosts, journals) =
            self.hosts.iter().map(|(host, plan)| (*host, plan.journal().clone())).unzip();
        Ok(Proposal { rollout, from, to, held, hosts, absent: self.absent.clone(), journals })
    }
}

impl UpgradeRequest {
    /// Copies the change and the settings of a finished rollout into this request, so that the hosts of
    /// the next architecture get the same upgrade. The request's own options may not describe that
    /// upgrade, because a command can resume a rollout without repeating the original options.
    pub fn repeat(&mut self, Rollout { edit, updates_packages, gate, healthy_for, .. }: Rollout) {
        (self.edit, self.replaces_default, self.updates_packages) = (edit, false, updates_packages);
        (self.gate, self.healthy_for) = (Some(gate), Some(healthy_for));
    }

    /// Returns a copy of the request for the rollout on `hosts`. The copy omits the canaries whose host
    /// is working and has a different CPU architecture, because that host has a separate rollout.
    pub fn without_other_hosts_canaries(&self, fleet: &Fleet, hosts: &[DesiredHost]) -> Self {
        let mut others = fleet.hosts();
        others.retain(|other| {
            hosts.iter().all(|host| host.connection.engine.arch != other.engine.arch)
        });
        let mut request = self.clone();
        let is_elsewhere = |typed: &String| {
            others
                .iter()
                .flat_map(|it| it.lab.names())
                .any(|it| it.eq_ignore_ascii_case(typed.trim()))
        };
        request.canaries.retain(|typed| !is_elsewhere(typed));
        request
    }

    /// A request resumes a rollout if it asks for the same change, or for no particular change.
    fn can_resume(&self, rollout: &Rollout) -> bool {
        let is_same_edit = |asked: &SdkEdit| {
            let stored = rollout.edit.as_ref();
            let old = stored.and_then(|edit| edit.old.clone()).filter(|_| self.replaces_default);
            let family = stored.and_then(|edit| edit.family.clone());
            stored == Some(&SdkEdit { old: asked.old.clone().or(old), family, ..asked.clone() })
        };
        matches!(rollout.rollback, None | Some(RollbackCause::Failure { .. }))
            && self.edit.iter().all(is_same_edit)
            && (rollout.updates_packages || !self.updates_packages)
    }
}

fn who() -> String {
    let user = ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok());
    let user = user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
    format!("{user}@{}", sysinfo::System::host_name().unwrap_or_default())
}

fn another_rollout(Rollout { image, who, from, to, rollback, .. }: &Rollout) -> Error {
    let hint = match rollback {
        None | Some(RollbackCause::Failure { .. }) => {
            "`botyard upgrade` with no version resumes that rollout, and `botyard rollback` undoes it"
        }
        Some(_) => "`botyard rollback` resumes that rollout",
    };
    Error::environment(format!(
        "another rollout is under way: {who} is changing {image} between {from} and {to}"
    ))
    .hint(hint)
}
