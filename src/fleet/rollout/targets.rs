//! Finds the workers that use an image, and decides which of them a rollout moves and which are the
//! canaries.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;

use crate::config::{Address, GpuArch, Image, Lab, Loaded, Name, WorkerName};
use crate::error::{Error, Result};
use crate::fleet::agent::FailureReason;
use crate::fleet::desired::{DesiredHost, WorkerGroup};
use crate::fleet::host::Fleet;
use crate::fleet::plan::WorkerState;
use crate::fleet::request::{HostPlan, Operation, ReconcileRequest};
use crate::fleet::state::{Journal, Member, Progress};
use crate::store::Digest;
use crate::{deployed, ui};

pub struct RolloutTargets<'a> {
    pub lab: &'a Lab,
    pub image: &'a Loaded<Image>,
    /// The reachable hosts whose workers use the image, each with its observed state. The list is
    /// never empty.
    pub hosts: Vec<(&'a DesiredHost<'a>, HostPlan<'a>)>,
    /// The hosts whose workers use the image, but that are unreachable or that `--host` excludes.
    pub absent: BTreeSet<Address>,
    /// The merged journal of `hosts`.
    pub journal: Journal,
}

impl<'a> RolloutTargets<'a> {
    /// Finds the workers that have the profile's image, whatever their own profile is.
    pub async fn find(
        fleet: &'a Fleet,
        hosts: &'a [DesiredHost<'a>],
        profile: &Name,
    ) -> Result<Self> {
        let first = hosts.first().ok_or_else(|| {
            Error::environment("no host is reachable")
                .hint("run the command again when a host answers")
        })?;
        let (lab, directory) = (&fleet.lab, first.directory);
        if lab.workers.iter().all(|group| group.profile != *profile) {
            let known = BTreeSet::from_iter(lab.workers.iter().map(|group| &*group.profile));
            return Err(Error::input(format!("no worker of the lab has the profile `{profile}`"))
                .hint(ui::choices(profile, &Vec::from_iter(known))));
        }
        let name = directory.profile(profile)?.value.image;
        let has_image = |group: &&WorkerGroup| group.image.name == name;
        let group =
            hosts.iter().flat_map(|host| &host.groups).find(has_image).ok_or_else(|| {
                Error::environment(format!("no host with the image `{name}` is reachable"))
            })?;

        let observe = async |host: &'a DesiredHost<'a>| {
            host.require_host_support().await?;
            let plan =
                ReconcileRequest::for_all(Operation::Rollout(host)).plan(&host.connection).await?;
            if plan.journal().was_lost {
                Err(host.connection.lost_journal())
            } else {
                Ok((host, plan))
            }
        };
        let hosts = hosts.iter().filter(|host| host.groups.iter().any(|group| has_image(&group)));
        let hosts = try_join_all(hosts.map(observe)).await?;
        let journal = Journal::merge(
            hosts.iter().map(|(host, plan)| (&host.connection.lab.value, plan.journal())),
        );

        let mut absent = BTreeSet::new();
        for group in
            lab.workers.iter().filter(|group| !group.names.iter().all(|name| group.holds(name)))
        {
            if directory.profile(&group.profile)?.image == name {
                absent.extend(
                    group.address().ok().filter(|host| fleet.absent_hosts().contains(host)),
                );
            }
        }
        // Hosts of another CPU architecture have separate rollouts, so this rollout must not wait for
        // them. An absent host's architecture is known from the locks in the backup of its journal.
        let arch = hosts[0].0.connection.engine.arch;
        for backup in fleet.backups.all() {
            let deployments = backup.journal.images.values().filter(|it| it.image == name);
            let mut locks =
                deployments.flat_map(|it| deployed::find_lock(directory, it.lock).ok().flatten());
            if absent.contains(&backup.host)
                && locks.any(|lock| lock.is_for_other_host(&group.image, arch))
            {
                absent.remove(&backup.host);
            }
        }
        Ok(Self { lab, image: &group.image, hosts, absent, journal })
    }

    /// Returns one host, for the settings that are the same on every host.
    pub fn any_host(&self) -> &'a DesiredHost<'a> {
        self.hosts[0].0
    }

    /// Returns None if the worker's host is absent.
    fn plan_for(&self, name: &WorkerName) -> Option<&HostPlan<'a>> {
        self.hosts.iter().find(|(host, _)| host.connection.lab.has(name)).map(|(_, plan)| plan)
    }

    pub fn state_of(&self, name: &WorkerName) -> WorkerState {
        self.plan_for(name).map_or(WorkerState::Unknown, |plan| plan.state_of(name))
    }

    pub fn groups(&self) -> impl Iterator<Item = &'a WorkerGroup<'a>> {
        let groups = self.hosts.iter().flat_map(|(host, _)| &host.groups);
        groups.filter(|group| group.image.name == self.image.name)
    }

    pub fn names(&self) -> impl Iterator<Item = &'a WorkerName> {
        self.groups().flat_map(|group| &group.config.names)
    }

    pub fn gpu_archs(&self) -> Vec<GpuArch> {
        self.hosts.iter().flat_map(|(host, _)| host.inventory.gpu_archs()).collect()
    }

    pub fn lock_in_service(&self) -> Result<Digest> {
        let image = &self.image.name;
        if self.names().all(|name| self.lab.holds(name)) {
            return Err(Error::input(format!(
                "lab.toml holds back every worker that has the image `{image}`"
            )));
        }
        self.journal.lock_in_service(self.lab, image).ok_or_else(|| {
            let has_other_image = self.names().any(|name| self.journal.images.contains_key(name));
            let command = if has_other_image { "up --no-gate" } else { "up" };
            Error::environment(format!("no worker has run in the image `{image}`"))
                .hint(format!("run `botyard {command}` first"))
        })
    }

    /// Returns the workers that a rollout to this lock must move.
    pub fn members(&self, target: Digest) -> Result<Vec<Member>> {
        let (image, in_service) = (&self.image.name, self.lock_in_service()?);
        // Skip a worker that still runs a different image. It has no old lock of this image to return to.
        let needs_target = |name: &&WorkerName| {
            let current = self.journal.images.get(*name);
            !self.lab.holds(name)
                && current.is_none_or(|current| current.image == *image && current.lock != target)
        };
        let member = |name: &WorkerName| Member {
            name: name.clone(),
            from: self.journal.lock_of(name, image).unwrap_or(in_service),
            is_canary: false,
            was_healthy: matches!(
                self.state_of(name),
                WorkerState::Starting | WorkerState::Attached | WorkerState::Building
            ),
            progress: Progress::Old,
        };
        let mut members = Vec::from_iter(self.names().filter(needs_target).map(member));
        if in_service == target {
            // A worker that has never run needs no rollout, because it starts with the lock that the
            // other workers have.
            members.retain(|member| self.journal.images.contains_key(&member.name));
        }
        Ok(members)
    }

    /// Chooses one canary for each combination of a profile and a GPU architecture, and moves the
    /// canaries to the front of `members`. Every worker in `preferred` becomes a canary.
    pub fn choose_canaries(&self, members: &mut [Member], preferred: &[String]) -> Result<()> {
        let is_named = |name: &WorkerName, typed: &String| name.eq_ignore_ascii_case(typed.trim());
        let spec_of =
            |name: &WorkerName| self.plan_for(name).map(|plan| plan.assignments.specs.get(name));
        for typed in preferred.iter().filter(|_| !members.is_empty()) {
            let usable = members
                .iter()
                .map(|member| &member.name)
                .filter(|name| spec_of(name).flatten().is_some());
            if !usable.clone().any(|name| is_named(name, typed)) {
                return Err(Error::input(format!(
                    "`{typed}` cannot be a canary: the upgrade moves no worker of that name with a usable device"
                ))
                .hint(ui::choices(typed, &Vec::from_iter(usable.map(|name| &**name)))));
            }
        }

        let is_preferred = |name: &WorkerName| preferred.iter().any(|typed| is_named(name, typed));
        members.sort_by_key(|member| {
            (!is_preferred(&member.name), !member.is_canary, !member.was_healthy)
        });
        let mut kinds = BTreeSet::new();
        for Member { name, is_canary, progress, .. } in members.iter_mut() {
            match spec_of(name) {
                Some(Some(spec)) => {
                    let is_first =
                        kinds.insert((&spec.worker.profile, spec.worker.arch(&spec.job.profile)));
                    *is_canary =
                        is_first || is_preferred(name) || *is_canary && *progress != Progress::Old;
                }
                Some(None) => ui::warn(format_args!(
                    "{name} has no usable device, so the gate cannot test it"
                )),
                None => {}
            }
        }
        if kinds.is_empty() && !members.is_empty() {
            return Err(Error::environment(
                "no worker has a usable device, so the gate cannot run",
            )
            .hint("`botyard status` shows the reason"));
        }
        members.sort_by_key(|member| !member.is_canary);
        Ok(())
    }

    /// Fails if a member cannot reach its master, because nothing would then show whether the worker
    /// is healthy after its move.
    pub fn require_reachable_master(&self, members: &[Member]) -> Result<()> {
        for Member { name, .. } in members {
            if let WorkerState::Failed(FailureReason::Unreachable, why) = self.state_of(name) {
                return Err(Error::environment(format!("{name} has no master: {why}"))
                    .hint("make the master reachable, or drain the worker"));
            }
        }
        if !members.is_empty() && members.iter().all(|member| !member.was_healthy) {
            ui::warn(
                "no worker is attached to the master, so only the gate will test the new image",
            );
        }
        Ok(())
    }
}
