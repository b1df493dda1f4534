//! Loads the desired state of every host.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;

use super::group::WorkerGroup;
use super::host::DesiredHost;
use super::lock_file::{LoadMode, LockFile};
use crate::config::{Arch, Directory, GpuArch, Image, Loaded, Name};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::fetcher::Fetcher;
use crate::fleet::host::{Fleet, HostConnection};
use crate::fleet::plan::ImageReason;
use crate::fleet::state::{Deployment, Journal};
use crate::host::Host;
use crate::image::{ImageLocker, Policy};
use crate::pipeline::pairs;
use crate::{deployed, ui};

/// Where a command finds the lab's files, the downloads that the images need, and the hosts' GPUs.
#[derive(Clone, Copy)]
pub struct LabInputs<'a> {
    pub directory: &'a Directory,
    pub fetcher: &'a Fetcher,
    /// The root of `sys`, `proc` and `dev`, which is the same path on each host.
    pub gpu_root: &'a Path,
}

impl Fleet {
    /// Returns the desired state of each host that did not fail.
    pub async fn load<'a>(
        &'a self,
        inputs: LabInputs<'a>,
        mode: LoadMode,
    ) -> Result<Vec<DesiredHost<'a>>> {
        // Refuse a host that `lab.toml` lacks or spells differently, because its desired state would
        // be to run no workers.
        let listed = self.lab.hosts()?;
        if let Some(unlisted) = self.parts.keys().find(|host| !listed.contains(host)) {
            return Err(Error::input(format!("lab.toml has no worker on {unlisted}"))
                .hint(format!("its hosts are {}", ui::list(listed))));
        }
        let hosts = self.try_load(inputs, mode).await?.into_iter();
        hosts
            .filter_map(|(host, desired)| self.tolerate(host.address, desired).transpose())
            .collect()
    }

    /// Returns each host that answers, with its desired state or the reason why it has none.
    pub async fn try_load<'a>(
        &'a self,
        inputs: LabInputs<'a>,
        mode: LoadMode,
    ) -> Result<Vec<(HostConnection<'a>, Result<DesiredHost<'a>>)>> {
        let is_dry =
            matches!(mode, LoadMode::Start { policy: Policy::Preview, .. } | LoadMode::Compare);
        let observe = async |host: &HostConnection<'a>| {
            let inventory = Host::read_for_workers(&host.engine.link, inputs.gpu_root, is_dry);
            let (inventory, mut journal, containers) =
                tokio::try_join!(inventory, host.journal(), host.containers())?;
            journal.record_images(containers.iter());
            Ok((*host, inventory, journal))
        };
        let observed = self.each(&self.hosts(), observe).await?;
        let lab_journal = self.merge_journals(&observed);
        if mode != LoadMode::Compare {
            check_rollout(&lab_journal, mode)?;
        }

        let gpus = observed.iter().flat_map(|(_, inventory, _)| inventory.gpu_archs()).collect();
        let mut loader = Loader {
            fleet: self,
            inputs,
            mode,
            lab_journal,
            journals: BTreeMap::new(),
            gpus,
            lock_files: BTreeMap::new(),
        };
        let mut hosts = Vec::new();
        for (host, inventory, journal) in observed {
            hosts.push((host, Box::pin(loader.load(host, inventory, journal)).await));
        }
        Ok(hosts)
    }

    /// Merges the journals of all hosts. If a host was not reached or has left `lab.toml`, the local
    /// backup of its journal supplies its workers' images and drains.
    fn merge_journals(&self, observed: &[(HostConnection, Host, Journal)]) -> Journal {
        let mut merged =
            Journal::merge(observed.iter().map(|(host, _, journal)| (&host.lab.value, journal)));
        let mut backups = self.backups.all();
        backups.retain(|backup| observed.iter().all(|(host, ..)| *host.address != backup.host));
        for Journal { images, drained, .. } in backups.into_iter().map(|backup| backup.journal) {
            for (name, deployment) in images {
                merged.images.entry(name).or_insert(deployment);
            }
            merged.drained.extend(drained);
        }
        merged
    }
}

fn check_rollout(journal: &Journal, mode: LoadMode) -> Result<()> {
    let Some(rollout) = &journal.rollout else { return Ok(()) };
    let unfinished = format!("a rollout of `{}` has not ended", rollout.image);
    if mode.skips_gate() {
        return Err(Error::environment(format!(
            "{unfinished}, so --no-gate cannot change any image"
        ))
        .hint("finish the rollout with `botyard upgrade`, or undo it with `botyard rollback`"));
    }
    ui::warn(format_args!("{unfinished}, so each worker keeps the image that the rollout gave it"));
    Ok(())
}

struct Loader<'a> {
    fleet: &'a Fleet,
    inputs: LabInputs<'a>,
    mode: LoadMode,
    lab_journal: Journal,
    /// The result of `journal_for` for each host architecture.
    journals: BTreeMap<Arch, Rc<Journal>>,
    /// The GPU architectures of all hosts.
    gpus: Vec<GpuArch>,
    /// The lock file of each image and architecture, which is loaded once for all hosts.
    lock_files: BTreeMap<(Name, Arch), Result<LockFile>>,
}

impl<'a> Loader<'a> {
    async fn load(
        &mut self,
        connection: HostConnection<'a>,
        inventory: Host,
        mut journal: Journal,
    ) -> Result<DesiredHost<'a>> {
        let (HostConnection { engine, lab, .. }, LabInputs { directory, fetcher, .. }) =
            (connection, self.inputs);
        let groups = (0..lab.workers.len())
            .map(|index| WorkerGroup::read(directory, lab, index, engine.arch));
        let mut desired = DesiredHost {
            connection,
            inventory,
            directory,
            fetcher,
            mode: self.mode,
            groups: groups.collect::<Result<_>>()?,
            whole_lab: &self.fleet.lab,
            lab_journal: self.journal_for(engine.arch),
            finished_rollouts: journal.history.len(),
        };
        // Locking an image is slow and writes a file, so check the list of devices first.
        desired.assign_devices(&mut journal)?;
        if self.mode != LoadMode::Compare {
            desired.require_host_support().await?;
        }
        for group in &mut desired.groups {
            group.lock_file = self.lock_file(&group.image, engine).await?;
            if let Some(network) = group.network.as_ref().filter(|_| self.mode != LoadMode::Compare)
            {
                engine.require_network(network).await?;
            }
        }

        let assignments = desired.assign(&mut journal)?;
        for (name, spec) in assignments.specs.iter().filter(|_| self.mode != LoadMode::Compare) {
            let (selection, profile) = (&assignments.images[name], &spec.group.profile);
            tracing::debug!(reason = ?selection.reason, "{name} gets the image {}", spec.job.image.tag);
            if selection.reason == ImageReason::Kept {
                warn_of_untested_image(&selection.deployment.image, &profile.image, &profile.name);
            }
            for profile in spec.group.profiles() {
                for conflict in pairs::conflicts(profile, &spec.job.lock.image) {
                    ui::warn(format_args!(
                        "the pipeline of `{}` will fail: {conflict}",
                        profile.name
                    ));
                }
            }
            // A setting that the host cannot provide must stop the command before any worker is drained.
            spec.job.container(&spec.worker)?;
        }
        drop(assignments);
        Ok(desired)
    }

    /// Returns the lab's journal without the deployments whose lock is for the other host architecture, so
    /// that no worker takes such a lock from another host.
    fn journal_for(&mut self, host: Arch) -> Rc<Journal> {
        let directory = self.inputs.directory;
        let is_foreign = |Deployment { image, lock }: &&Deployment| {
            let (image, lock) =
                (directory.image(image).ok(), deployed::find_lock(directory, *lock).ok().flatten());
            image.zip(lock).is_some_and(|(image, lock)| lock.is_for_other_host(&image, host))
        };
        let filter = || {
            let distinct = BTreeSet::from_iter(self.lab_journal.images.values());
            let foreign = Vec::from_iter(distinct.into_iter().filter(is_foreign));
            let mut journal = self.lab_journal.clone();
            journal.images.retain(|_, deployment| !foreign.contains(&&*deployment));
            Rc::new(journal)
        };
        Rc::clone(self.journals.entry(host).or_insert_with(filter))
    }

    async fn lock_file(&mut self, image: &Loaded<Image>, engine: &Engine) -> Result<LockFile> {
        let (host, journal) = (engine.arch, self.journal_for(engine.arch));
        let key = (image.name.clone(), image.arch.unwrap_or(host));
        if !self.lock_files.contains_key(&key) {
            let LabInputs { directory, fetcher, .. } = self.inputs;
            let locker = ImageLocker {
                fetcher,
                directory,
                image,
                host,
                link: &engine.link,
                gpus: &self.gpus,
            };
            let lock_file = LockFile::load(locker, self.mode, self.fleet, &journal).await;
            self.lock_files.insert(key.clone(), lock_file);
        }
        self.lock_files[&key].clone()
    }
}

fn warn_of_untested_image(kept: &Name, described: &Name, profile: &Name) {
    if kept == described {
        ui::warn(format_args!(
            "the image `{kept}` has changed, and workers keep the version that they have; \
             `botyard upgrade {profile}` tests the change and rolls it out"
        ));
    } else {
        ui::warn(format_args!(
            "the profile `{profile}` names the image `{described}`, and workers keep the image `{kept}`; \
             `botyard up --no-gate` moves them"
        ));
    }
}
