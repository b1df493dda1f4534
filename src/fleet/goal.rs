//! What a lab file asks of each host. All of its bad input is found here, before anything changes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;
use std::rc::Rc;

use super::bind::{Seat, bind};
use super::images::Locks;
use super::journal::Journal;
use super::service::Service;
use super::{Fleet, Site};
use crate::config::{
    Address, Arch, Directory, Group, Image, Lab, Loaded, Name, Password, Profile, Secret,
    Toolchain, WorkerName,
};
use crate::error::{Error, Result};
use crate::fetcher::Fetcher;
use crate::host::Host;
use crate::image::Policy;
use crate::pipeline::{Script, pairs};
use crate::run::Job;
use crate::store::Digest;
use crate::ui;
use crate::worker::{self, Demand, Registration, Worker};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Workers are to start, or a dry run shows which would.
    Start(Policy),
    /// It is only held against what runs, which needs no network and writes nothing.
    Compare,
}

pub struct Goal<'a> {
    pub fleet: Fleet<'a>,
    pub host: Host,
    pub(super) directory: &'a Directory,
    pub(super) fetcher: &'a Fetcher,
    pub(super) purpose: Purpose,
    pub(super) crews: Vec<Crew<'a>>,
    /// How many rollouts had ended when the files were read.
    rollouts: usize,
}

/// What one group's workers have in common.
pub(super) struct Crew<'a> {
    /// Of the group in the lab.
    pub index: usize,
    pub group: &'a Group,
    pub passwords: BTreeMap<WorkerName, Password>,
    pub image: Loaded<Image>,
    /// With the image's own lock.
    pub planned: Job<'a>,
    /// That lock is not for the workers: its file has moved on, or an upgrade has turned it down.
    pub is_stale: bool,
    /// The lock that the image's workers have, on this host or another.
    pub in_service: Option<Digest>,
    /// A rollout of the image has not ended. This host may not have heard of it.
    pub is_rolling: bool,
}

/// One name's place on the host.
pub(super) enum Post<'a> {
    Filled(Box<Service<'a>>),
    /// What is wrong with its device.
    Unfit(String),
    Spare,
}

/// The files of the lab's group with this index, checked as far as that needs no host.
pub fn bot_of(
    directory: &Directory,
    lab: &Loaded<Lab>,
    index: usize,
) -> Result<(Loaded<Profile>, Loaded<Image>, Script)> {
    let profile = directory.profile_of(lab, index)?;
    if profile.toolchain.as_ref().is_some_and(Toolchain::is_of_earlier_run) {
        let error = Error::input("a long-lived worker cannot take an earlier run's toolchain");
        return Err(error.at(profile.place_of(&["toolchain"])));
    }
    let image = directory.image_of(&profile)?;
    image.require_shareable()?;
    match lab.workers[index].address() {
        Ok(Address::Local) => profile.fits(&image, Arch::local()?)?,
        _ => profile.fits(&image, Arch::Arm64).or_else(|_| profile.fits(&image, Arch::Amd64))?,
    }
    let script = Script::of(directory, &profile, &image)?;
    Ok((profile, image, script))
}

impl Site {
    /// One for each host that can have one. `gpu_root` is the same path on each.
    pub async fn goals<'a>(
        &'a self,
        directory: &'a Directory,
        fetcher: &'a Fetcher,
        gpu_root: &Path,
        purpose: Purpose,
    ) -> Result<Vec<Goal<'a>>> {
        let mut goals = Vec::new();
        for (fleet, goal) in self.try_goals(directory, fetcher, gpu_root, purpose).await? {
            goals.extend(self.go_without(fleet.host, goal)?);
        }
        Ok(goals)
    }

    pub async fn try_goals<'a>(
        &'a self,
        directory: &'a Directory,
        fetcher: &'a Fetcher,
        gpu_root: &Path,
        purpose: Purpose,
    ) -> Result<Vec<(Fleet<'a>, Result<Goal<'a>>)>> {
        let look = async |fleet: &Fleet<'a>| {
            let is_dry = matches!(purpose, Purpose::Start(Policy::Preview) | Purpose::Compare);
            let (host, mut journal, containers) = tokio::try_join!(
                Host::read_for_workers(&fleet.engine.link, gpu_root, is_dry),
                fleet.journal(),
                fleet.containers()
            )?;
            journal.learn(containers.iter());
            Ok((*fleet, host, journal))
        };
        let seen = self.each(&self.fleets(), look).await?;
        let joint =
            Journal::joint(seen.iter().map(|(fleet, _, journal)| (&fleet.lab.value, journal)));
        if let (Some(rollout), Purpose::Start(_)) = (&joint.rollout, purpose) {
            ui::warn(format_args!(
                "a rollout of `{}` has not ended, and its workers stay as it has them",
                rollout.image
            ));
        }
        let gpus = seen.iter().flat_map(|(_, host, _)| host.gpu_archs()).collect();
        let (mut locks, mut goals) = (Locks::new(self, joint, gpus), Vec::new());
        for (fleet, host, journal) in seen {
            let (crews, rollouts) = (Vec::new(), journal.history.len());
            let goal = Goal { fleet, host, directory, fetcher, purpose, crews, rollouts };
            goals.push((fleet, goal.with_crews(journal, &mut locks).await));
        }
        Ok(goals)
    }
}

impl<'a> AsRef<Fleet<'a>> for Goal<'a> {
    fn as_ref(&self) -> &Fleet<'a> {
        &self.fleet
    }
}

impl<'a> Goal<'a> {
    async fn with_crews(mut self, mut journal: Journal, locks: &mut Locks<'_>) -> Result<Self> {
        let Fleet { engine, lab, peers, .. } = self.fleet;
        let mut read = Vec::new();
        for (index, group) in lab.workers.iter().enumerate() {
            let passwords =
                self.passwords(group).map_err(|it| lab.blame(index, "password-file", it));
            let (profile, image, script) = bot_of(self.directory, lab, index)?;
            profile.fits(&image, engine.arch)?;
            read.push((group, (profile, image, script), passwords?));
        }
        let profiles = Vec::from_iter(read.iter().map(|(_, (profile, ..), _)| profile.devices()));
        bind(lab, &profiles, &self.host, &mut journal.devices)?;

        for (index, (group, (profile, image, script), passwords)) in read.into_iter().enumerate() {
            let (lock, is_stale) = locks.of(&self, &image).await?;
            if self.purpose != Purpose::Compare {
                for conflict in pairs::conflicts(&profile, &lock.image) {
                    ui::warn(format_args!(
                        "the pipeline of `{}` will fail: {conflict}",
                        profile.name
                    ));
                }
            }
            let secrets = Secret::read_all(self.directory, &profile)?;
            let planned =
                Job::planned(engine, &self.fetcher.store, &self.host, (profile, script), lock);
            let planned = Job { peers, secrets, network: lab.network_of(group), ..planned };
            if let (Some(network), Purpose::Start(_)) = (&planned.network, self.purpose) {
                engine.require_network(network).await?;
            }
            let (in_service, is_rolling) =
                (locks.in_service(&image.name), locks.is_rolling(&image.name));
            self.crews.push(Crew {
                index,
                group,
                passwords,
                image,
                planned,
                is_stale,
                in_service,
                is_rolling,
            });
        }
        self.posts(&mut journal)?;
        Ok(self)
    }

    fn passwords(&self, group: &Group) -> Result<BTreeMap<WorkerName, Password>> {
        let read = |name| Password::read(self.directory, group, name);
        group.names.iter().map(|name| Ok((name.clone(), read(name)?))).collect()
    }

    pub fn profiles_with(&self, image: &Name) -> Vec<Loaded<Profile>> {
        let crews = self.crews.iter().filter(|crew| crew.image.name == *image);
        let by_name =
            crews.map(|Crew { planned, .. }| (&planned.profile.name, planned.profile.clone()));
        BTreeMap::from_iter(by_name).into_values().collect()
    }

    /// The files of the images whose locks are fresh, by those locks' digests.
    pub(super) fn files(&self) -> impl Iterator<Item = (Digest, Option<String>)> {
        self.crews.iter().filter(|crew| !crew.is_stale).flat_map(
            |Crew { planned, image, .. }| {
                Some((planned.lock.digest(), self.directory.image_file(&image.name).ok()?.1))
            },
        )
    }

    /// Two commands with the same digest are after the same thing.
    pub(super) fn digest(&self, salt: &str) -> Digest {
        let passwords = self.crews.iter().flat_map(|crew| crew.passwords.values());
        let jobs = self.crews.iter().map(|crew| &crew.planned);
        let values = Vec::from_iter(jobs.clone().flat_map(|job| &job.secrets).map(Secret::reveal));
        let secrets = (salt, Vec::from_iter(passwords.map(Password::reveal)), values);
        let bots = jobs.map(|job| (&job.image.tag, &job.profile.value, &job.script.text));
        Digest::of_value(&(&self.fleet.lab.value, Vec::from_iter(bots), secrets, &self.host.gpus))
    }

    /// Binds the names that have no device yet. A worker whose device is missing keeps its share, so
    /// that the others keep theirs.
    pub(super) fn posts(&self, journal: &mut Journal) -> Result<BTreeMap<WorkerName, Post<'_>>> {
        if journal.history.len() != self.rollouts {
            return Err(Error::work("an upgrade has ended since this began").hint("run it again"));
        }
        let devices = Vec::from_iter(self.crews.iter().map(|crew| crew.planned.profile.devices()));
        let seats = bind(self.fleet.lab, &devices, &self.host, &mut journal.devices)?;
        let members =
            self.crews.iter().flat_map(|crew| crew.group.names.iter().map(move |it| (it, crew)));
        let (spare, seated): (Vec<_>, Vec<_>) =
            members.partition(|(name, _)| matches!(seats[*name], Seat::Spare));

        let demands = seated.iter().map(|(name, crew)| Demand {
            node: journal.devices.get(*name).and_then(|binding| binding.numa_node),
            limits: &crew.planned.profile.limits,
        });
        let mut warnings = self.host.warnings.clone();
        let shares = worker::divide(&self.host, &Vec::from_iter(demands), &mut warnings);
        if self.purpose != Purpose::Compare {
            warnings.iter().for_each(ui::warn);
        }

        let mut posts =
            BTreeMap::from_iter(spare.iter().map(|(name, _)| ((*name).clone(), Post::Spare)));
        let mut jobs = BTreeMap::new();
        for ((name, crew), share) in seated.into_iter().zip(shares) {
            let post = match seats[name].clone() {
                Seat::Taken(gpu) => {
                    let worker = Worker {
                        profile: crew.group.profile.clone(),
                        gpu: gpu.map(|gpu| *gpu),
                        slot: 0,
                        share,
                        registration: Some(Registration {
                            lab: self.fleet.lab.name.clone(),
                            name: name.clone(),
                        }),
                    };
                    worker.require_arch(&crew.planned.profile)?;
                    let lock = self.lock_for(name, crew, journal);
                    let job = match jobs.entry((crew.index, lock)) {
                        Entry::Occupied(entry) => Rc::clone(entry.get()),
                        Entry::Vacant(entry) => {
                            Rc::clone(entry.insert(self.job(crew, lock)?.into()))
                        }
                    };
                    let is_due =
                        crew.is_stale && !crew.group.holds(name) && journal.rollout.is_none();
                    Post::Filled(Box::new(Service {
                        lab: self.fleet.lab,
                        name,
                        crew,
                        job,
                        is_due,
                        worker,
                    }))
                }
                Seat::Unfit(why) => Post::Unfit(why),
                Seat::Spare => Post::Spare,
            };
            posts.insert(name.clone(), post);
        }
        Ok(posts)
    }
}
