//! What a lab file asks of this host. All of its bad input is found here, before anything changes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;

use super::bind::{Seat, bind};
use super::journal::Journal;
use super::service::Service;
use crate::apt::Apt;
use crate::config::{
    Arch, Directory, Group, Image, Lab, Loaded, Password, Profile, Toolchain, WorkerName,
};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::image::Policy;
use crate::pipeline::Script;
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
    pub(super) directory: &'a Directory,
    pub(super) lab: &'a Loaded<Lab>,
    pub(super) apt: &'a Apt,
    host: &'a Host,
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
    profile.fits(&image, Arch::local()?)?;
    let script = Script::of(directory, &profile, &image)?;
    Ok((profile, image, script))
}

impl<'a> Goal<'a> {
    pub async fn new(
        directory: &'a Directory,
        lab: &'a Loaded<Lab>,
        (host, apt, engine): (&'a Host, &'a Apt, &'a Engine),
        purpose: Purpose,
    ) -> Result<Self> {
        let fleet = super::Fleet { engine, lab };
        let mut journal = fleet.journal().await?;
        journal.learn(fleet.containers().await?.iter());
        let mut goal = Self {
            directory,
            lab,
            apt,
            host,
            purpose,
            crews: Vec::new(),
            rollouts: journal.history.len(),
        };
        if let (Some(rollout), Purpose::Start(_)) = (&journal.rollout, purpose) {
            ui::warn(format_args!(
                "a rollout of `{}` has not ended, and its workers stay as it has them",
                rollout.image
            ));
        }
        let mut read = Vec::new();
        for (index, group) in lab.workers.iter().enumerate() {
            goal.require_this_host(group).map_err(|error| lab.blame(index, "host", error))?;
            let passwords =
                goal.passwords(group).map_err(|it| lab.blame(index, "password-file", it));
            read.push((group, bot_of(directory, lab, index)?, passwords?));
        }
        let profiles = Vec::from_iter(read.iter().map(|(_, (profile, ..), _)| profile.devices()));
        bind(lab, &profiles, host, &mut journal.devices)?;

        for (index, (group, (profile, image, script), passwords)) in read.into_iter().enumerate() {
            let (lock, is_stale) = goal.lock(&image, engine, &journal).await?;
            let mut planned =
                Job::planned(engine, &apt.downloader.store, host, (profile, script), lock);
            planned.network = lab.network_of(group);
            if let (Some(network), Purpose::Start(_)) = (&planned.network, purpose) {
                engine.require_network(network).await?;
            }
            goal.crews.push(Crew { index, group, passwords, image, planned, is_stale });
        }
        Ok(goal)
    }

    fn require_this_host(&self, group: &Group) -> Result<()> {
        let Some(host) = &group.host else { return Ok(()) };
        if ["local", "localhost", &self.host.name].iter().any(|it| it.eq_ignore_ascii_case(host)) {
            return Ok(());
        }
        Err(Error::input(format!("botyard cannot reach `{host}`: it works on this machine alone"))
            .hint("leave `host` out, and give each machine a lab directory of its own"))
    }

    fn passwords(&self, group: &Group) -> Result<BTreeMap<WorkerName, Password>> {
        let read = |name| Password::read(self.directory, &group.password_path(name));
        group.names.iter().map(|name| Ok((name.clone(), read(name)?))).collect()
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
        let secrets = (salt, Vec::from_iter(passwords.map(Password::reveal)));
        let jobs = self.crews.iter().map(|crew| &crew.planned);
        let bots = jobs.map(|job| (&job.image.tag, &job.profile.value, &job.script.text));
        Digest::of_value(&(&self.lab.value, Vec::from_iter(bots), secrets, &self.host.gpus))
    }

    /// Binds the names that have no device yet. A worker whose device is missing keeps its share, so
    /// that the others keep theirs.
    pub(super) fn posts(&self, journal: &mut Journal) -> Result<BTreeMap<WorkerName, Post<'_>>> {
        if journal.history.len() != self.rollouts {
            return Err(Error::work("an upgrade has ended since this began").hint("run it again"));
        }
        let devices = Vec::from_iter(self.crews.iter().map(|crew| crew.planned.profile.devices()));
        let seats = bind(self.lab, &devices, self.host, &mut journal.devices)?;
        let members =
            self.crews.iter().flat_map(|crew| crew.group.names.iter().map(move |it| (it, crew)));
        let (spare, seated): (Vec<_>, Vec<_>) =
            members.partition(|(name, _)| matches!(seats[*name], Seat::Spare));

        let demands = seated.iter().map(|(name, crew)| Demand {
            node: journal.devices.get(*name).and_then(|binding| binding.numa_node),
            limits: &crew.planned.profile.limits,
        });
        let mut warnings = self.host.warnings.clone();
        let shares = worker::divide(self.host, &Vec::from_iter(demands), &mut warnings);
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
                            lab: self.lab.name.clone(),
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
                    let is_due = self.purpose == Purpose::Compare
                        && crew.is_stale
                        && !crew.group.holds(name)
                        && journal.rollout.is_none();
                    Post::Filled(Box::new(Service {
                        lab: self.lab,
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
