//! The desired state of one host. The lab's files and the host's journal together decide each
//! worker's device, image and container.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;

use super::group::WorkerGroup;
use super::lock_file::LoadMode;
use super::worker::WorkerSpec;
use crate::config::{Directory, Group, Lab, Loaded, Name, Password, Profile, Secret, WorkerName};
use crate::error::{Error, Result};
use crate::fetcher::Fetcher;
use crate::fleet::host::HostConnection;
use crate::fleet::plan::{
    DeviceAssignment, DeviceAssignments, ImageFacts, ImageSelection, assign_devices, select_image,
};
use crate::fleet::state::{Deployment, Journal};
use crate::host::Host;
use crate::image::{Lock, USER};
use crate::pipeline::Script;
use crate::run::Job;
use crate::store::Digest;
use crate::ui;
use crate::worker::{Registration, SharedCcache, Worker, compiler_origin, require_aarch32};

pub struct DesiredHost<'a> {
    pub connection: HostConnection<'a>,
    pub inventory: Host,
    pub directory: &'a Directory,
    pub fetcher: &'a Fetcher,
    pub mode: LoadMode,
    pub groups: Vec<WorkerGroup<'a>>,
    /// The whole lab, with every host's groups.
    pub(super) whole_lab: &'a Lab,
    /// The journals of all hosts, merged when the files were read, without the locks that are for the
    /// other host architecture.
    pub(super) lab_journal: Rc<Journal>,
    /// The length of this host's history when the files were read.
    pub(super) finished_rollouts: usize,
}

/// The device, the image and the container of each worker on one host.
#[derive(Default)]
pub struct WorkerAssignments<'a> {
    pub devices: DeviceAssignments,
    pub images: BTreeMap<WorkerName, ImageSelection>,
    /// The workers that have a usable device, whether or not they are drained.
    pub specs: BTreeMap<WorkerName, WorkerSpec<'a>>,
}

impl<'a> AsRef<HostConnection<'a>> for DesiredHost<'a> {
    fn as_ref(&self) -> &HostConnection<'a> {
        &self.connection
    }
}

impl<'a> DesiredHost<'a> {
    /// Assigns each worker a device, an image and a container. Also adds to `journal` each new device
    /// binding, and each worker that has moved here from another host.
    pub fn assign(&self, journal: &mut Journal) -> Result<WorkerAssignments<'_>> {
        if journal.history.len() != self.finished_rollouts {
            return Err(Error::work("an upgrade has ended since this command began")
                .hint("run the command again"));
        }
        self.adopt_moved_workers(journal);
        let mut assignments =
            WorkerAssignments { devices: self.assign_devices(journal)?, ..Default::default() };
        for group in &self.groups {
            let mut jobs = BTreeMap::new();
            let images = self.select_images(group, journal)?;
            for (name, ImageSelection { deployment, .. }) in &images {
                let DeviceAssignment::Usable { gpu, share } = assignments.devices[*name].clone()
                else {
                    continue;
                };
                let job = match jobs.entry(deployment) {
                    Entry::Occupied(job) => Rc::clone(job.get()),
                    Entry::Vacant(slot) => {
                        Rc::clone(slot.insert(self.job(group, deployment)?.into()))
                    }
                };
                let lab = self.connection.lab;
                let worker = Worker {
                    profile: group.config.profile.clone(),
                    gpu: gpu.map(|gpu| *gpu),
                    slot: 0,
                    share,
                    registration: Some(Registration {
                        lab: lab.name.clone(),
                        name: (*name).clone(),
                        shared_ccache: self.shared_ccache(group, &job.lock),
                    }),
                    storage: group.config.storage(),
                };
                [&*job]
                    .into_iter()
                    .chain(&job.extras)
                    .try_for_each(|job| worker.require_arch(&job.profile))?;
                assignments
                    .specs
                    .insert((*name).clone(), WorkerSpec { lab, name, group, job, worker });
            }
            assignments
                .images
                .extend(images.into_iter().map(|(name, image)| (name.clone(), image)));
        }
        Ok(assignments)
    }

    /// Returns the ccache that the group shares, or None if the group has opted out of sharing. Each
    /// worker trims the cache to the size that the worker is given. All the workers that share a cache
    /// therefore get the largest size that any of their groups asks for.
    fn shared_ccache(&self, group: &WorkerGroup, lock: &Lock) -> Option<SharedCcache> {
        let (compiler, host) = (compiler_origin(&lock.image), self.connection.engine.arch);
        let place = |it: &Group| (it.uid.map_or(USER, u64::from), it.ccache_directory.clone());
        let is_sharer = |other: &&WorkerGroup| {
            other.config.shares_ccache()
                && place(other.config) == place(group.config)
                && compiler_origin(&other.image.canonical(host)) == compiler
        };
        let sharers = self.groups.iter().filter(is_sharer).chain([group]);
        let size = sharers.map(|it| it.profile.limits.ccache).max_by_key(|size| size.0)?;
        group.config.shares_ccache().then_some(SharedCcache { compiler_origin: compiler, size })
    }

    /// Fails if the host lacks a file or a directory that a group names, or the CPU mode that a group needs.
    pub async fn require_host_support(&self) -> Result<()> {
        let HostConnection { engine, lab, .. } = self.connection;
        for group in &self.groups {
            require_aarch32(&group.profile, engine).await?;
            for (key, path) in group.config.storage().host_paths() {
                let place = engine.link.location_suffix();
                let error = if engine.link.lacks(path).await? {
                    Error::input(format!("there is no {path}{place}"))
                        .hint("create it on the host, or mount its disk")
                } else if key != "mounts"
                    && engine.link.has_file_in_place_of_directory(path).await?
                {
                    Error::input(format!("{path}{place} is not a directory"))
                } else {
                    continue;
                };
                return Err(lab.error_at_group(group.index, key, error));
            }
        }
        Ok(())
    }

    pub fn adopt_moved_workers(&self, journal: &mut Journal) {
        journal.adopt(self.connection.lab.names(), &self.lab_journal);
    }

    pub(super) fn assign_devices(&self, journal: &mut Journal) -> Result<DeviceAssignments> {
        let groups =
            Vec::from_iter(self.groups.iter().map(|group| (group.index, &group.profile.value)));
        let mut warnings = self.inventory.warnings.clone();
        let devices = assign_devices(
            self.connection.lab,
            &groups,
            &self.inventory,
            &mut journal.devices,
            &mut warnings,
        )?;
        if self.mode != LoadMode::Compare {
            warnings.iter().for_each(ui::warn);
        }
        Ok(devices)
    }

    fn select_images(
        &self,
        group: &WorkerGroup<'a>,
        journal: &Journal,
    ) -> Result<Vec<(&'a WorkerName, ImageSelection)>> {
        let image = &group.image.name;
        let lock_file = group.lock_file.lock.as_ref().map(Lock::digest);
        let lock_in_service = self.lab_journal.lock_in_service(self.whole_lab, image);
        let select = |worker| {
            let selection = select_image(ImageFacts {
                worker,
                image,
                lock_file,
                is_lock_file_stale: group.lock_file.is_stale,
                current: journal.images.get(worker),
                lock_in_service,
                rollout: journal.rollout.as_ref(),
                is_held: group.config.holds(worker),
                skips_gate: self.mode.skips_gate(),
            });
            let missing = || {
                Error::input(format!("the image `{image}` has no lock"))
                    .hint("run `botyard up` first")
            };
            Ok((worker, selection.ok_or_else(missing)?))
        };
        group.config.names.iter().map(select).collect()
    }

    /// Plans the job that is shared by the group's workers whose image is `deployment`.
    fn job<'g>(&self, group: &'g WorkerGroup, deployment: &Deployment) -> Result<Job<'a>> {
        let lock = group.lock_file.resolve(self.directory, deployment.lock)?;
        let plan =
            |profile, script| self.job_of_profile(group, (profile, script), deployment, &lock);
        let extra =
            |(profile, script): &'g (_, _)| Ok(Job { is_extra: true, ..plan(profile, script)? });
        let extras = group.extras.iter().map(extra).collect::<Result<_>>()?;
        let mut job = Job { extras, ..plan(&group.profile, &group.script)? };
        job.set_secrets(group.secrets.clone());
        Ok(job)
    }

    fn job_of_profile(
        &self,
        group: &WorkerGroup,
        (profile, script): (&Loaded<Profile>, &Script),
        deployment: &Deployment,
        lock: &Lock,
    ) -> Result<Job<'a>> {
        let HostConnection { engine, peers, .. } = self.connection;
        let mut profile = profile.clone();
        if profile.image != deployment.image {
            // The profile now names a different image, but the workers keep the image that they have.
            let kept = Loaded::without_file(deployment.image.clone(), lock.image.clone());
            let hint = format!(
                "`botyard up --no-gate` moves the workers to the image `{}`",
                profile.image
            );
            profile.fits(&kept, engine.arch).map_err(|error| error.hint(hint))?;
            profile.value.image = kept.name;
        }
        // A script checks the container's architecture, and `script` was generated for the image's
        // current file. If the worker's lock is older and has a different architecture or personality,
        // the script is generated again for that lock.
        let described = group.image.canonical(engine.arch);
        let script = match (described.arch, described.personality)
            == (lock.image.arch, lock.image.personality)
        {
            true => script.clone(),
            false => Script::of(self.directory, &profile, &lock.image)?,
        };
        let job = Job::planned(
            engine,
            &self.fetcher.store,
            &self.inventory,
            (profile, script),
            lock.clone(),
        );
        Ok(Job { peers, network: group.network.clone(), ..job })
    }

    /// Returns the distinct profiles of this host's groups that have the image.
    pub fn profiles_with(&self, image: &Name) -> Vec<Loaded<Profile>> {
        let groups = self.groups.iter().filter(|group| group.image.name == *image);
        let by_name = groups.map(|group| (&group.profile.name, group.profile.clone()));
        BTreeMap::from_iter(by_name).into_values().collect()
    }

    /// Returns the lock's digest and the text of the image's file, for each image whose lock is not
    /// stale. The text is None if the lab uses a shipped image. `rollback` restores those texts.
    pub fn image_files(&self) -> impl Iterator<Item = (Digest, Option<String>)> {
        self.groups.iter().filter(|group| !group.lock_file.is_stale).flat_map(|group| {
            let (_, text) = self.directory.image_file(&group.image.name).ok()?;
            Some((group.lock_file.lock.as_ref()?.digest(), text))
        })
    }

    /// Returns a digest of the desired state. Two commands with the same digest want the same workers.
    pub fn digest(&self, salt: &str) -> Digest {
        let groups = Vec::from_iter(self.groups.iter().map(|group| {
            let passwords = Vec::from_iter(group.passwords.values().map(Password::reveal));
            let secrets = Vec::from_iter(group.secrets.iter().map(Secret::reveal));
            let lock = group.lock_file.lock.as_ref().map(Lock::digest);
            let extras = Vec::from_iter(
                group.extras.iter().map(|(profile, script)| (&profile.value, &script.text)),
            );
            (
                &group.profile.value,
                &group.script.text,
                extras,
                lock,
                passwords,
                secrets,
                &group.webhook,
            )
        }));
        let lab = &self.connection.lab.value;
        Digest::of_value(&(salt, lab, groups, &self.inventory.gpus, self.mode.skips_gate()))
    }
}
