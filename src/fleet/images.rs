//! Which lock each worker gets. It is the image's own, unless that has not been through an upgrade.

use std::collections::BTreeMap;

use super::goal::Crew;
use super::journal::Journal;
use super::rollout::has_refused;
use super::{Goal, Purpose, Site};
use crate::config::{Arch, Directory, GpuArch, Image, Loaded, Name, WorkerName};
use crate::deployed;
use crate::engine::Label;
use crate::engine::{ContainerInfo, ContainerState};
use crate::error::{Error, Result};
use crate::image::{Lock, Locking, Policy};
use crate::pipeline::Script;
use crate::run::Job;
use crate::store::Digest;
use crate::ui;

const WORKER_PACKAGE: &str = "buildbot-worker";
/// What upstream's builders take for granted.
const ASSUMED_PACKAGES: [&str; 3] = ["ccache", "git", "python3-psutil"];

#[derive(Clone, Debug, PartialEq)]
pub struct Deployment {
    pub image: Name,
    pub lock: Digest,
}

impl Deployment {
    /// A container inherits its image's labels.
    fn of(container: &ContainerInfo) -> Option<Self> {
        let (image, _) = container.image.strip_prefix("botyard/")?.split_once(':')?;
        Some(Self { image: image.parse().ok()?, lock: container.label(Label::Lock)?.parse().ok()? })
    }
}

impl Journal {
    /// Notes what the running workers have, for when they have no container.
    pub(super) fn learn<'a>(
        &mut self,
        containers: impl Iterator<Item = (&'a WorkerName, &'a ContainerInfo)>,
    ) {
        let running =
            containers.filter(|(_, container)| container.state == ContainerState::Running);
        self.images
            .extend(running.flat_map(|(name, it)| Some((name.clone(), Deployment::of(it)?))));
    }

    pub(super) fn lock_of(&self, name: &WorkerName, image: &Name) -> Option<Digest> {
        self.images.get(name).filter(|it| it.image == *image).map(|it| it.lock)
    }

    /// That of some worker. One that is drained may have been left behind.
    pub(super) fn lock_in_service(
        &self,
        image: &Name,
        is_held: impl Fn(&WorkerName) -> bool,
    ) -> Option<Digest> {
        let users = self.images.iter().filter(|(_, it)| it.image == *image);
        users
            .min_by_key(|(name, _)| (is_held(name), self.drained.contains(*name)))
            .map(|(_, it)| it.lock)
    }

    /// None for the image's own.
    pub(super) fn lock_for(
        &self,
        name: &WorkerName,
        image: &Name,
        is_kept: bool,
    ) -> Option<Digest> {
        let own = self.lock_of(name, image);
        match self.rollout.as_ref().filter(|rollout| rollout.image == *image) {
            Some(rollout) => rollout.lock_of(name).or(own).or(Some(rollout.from.lock)),
            None => own.filter(|_| is_kept),
        }
    }

    pub(super) fn is_canary(&self, name: &WorkerName) -> bool {
        self.rollout.as_ref().is_some_and(|rollout| rollout.is_testing(name))
    }
}

/// Each image's lock, settled once for all of a lab's hosts.
pub(super) struct Locks<'a> {
    site: &'a Site,
    journal: Journal,
    /// The architectures of the GPUs of all of the hosts.
    gpus: Vec<GpuArch>,
    /// With the architecture of the host that asked first.
    settled: BTreeMap<Name, (Arch, Result<(Lock, bool)>)>,
}

impl<'a> Locks<'a> {
    pub fn new(site: &'a Site, journal: Journal, gpus: Vec<GpuArch>) -> Self {
        Self { site, journal, gpus, settled: BTreeMap::new() }
    }

    /// The lock, and whether it is stale.
    pub async fn of(&mut self, goal: &Goal<'_>, image: &Loaded<Image>) -> Result<(Lock, bool)> {
        let (name, arch) = (&image.name, goal.fleet.engine.arch);
        if !self.settled.contains_key(name) {
            self.settled.insert(name.clone(), (arch, self.settle(goal, image).await));
        }
        match &self.settled[name] {
            (first, _) if *first != arch && image.arch.is_none() => Err(Error::input(format!(
                "the image `{name}` has no `arch`, and both {first} and {arch} hosts use it"
            ))
            .hint(
                "a lock is for one: give each kind of host an image that extends it with an `arch`",
            )),
            (_, settled) => settled.clone(),
        }
    }

    pub fn in_service(&self, image: &Name) -> Option<Digest> {
        self.journal.lock_in_service(image, |name| self.site.lab.holds(name))
    }

    pub fn is_rolling(&self, image: &Name) -> bool {
        self.journal.rollout.as_ref().is_some_and(|rollout| rollout.image == *image)
    }

    /// Once an image is in service, only an upgrade locks it again.
    async fn settle(&self, goal: &Goal<'_>, image: &Loaded<Image>) -> Result<(Lock, bool)> {
        let (&Goal { fetcher, directory, .. }, name, host) =
            (goal, &image.name, goal.fleet.engine.arch);
        let is_refused = |lock: &Lock| has_refused(&self.journal.history, name, lock.digest());
        let Purpose::Start(policy) = goal.purpose else {
            let missing = || {
                Error::input(format!("the image `{name}` has no lock"))
                    .hint("run `botyard up` first")
            };
            let lock = Lock::of(directory, name)?.ok_or_else(missing)?;
            let is_stale = !lock.is_of(image, host) || is_refused(&lock);
            return Ok((lock, is_stale));
        };
        let locking = Locking { fetcher, directory, image, host, gpus: &self.gpus };
        if let Some(lock) = self.lock_at_work(directory, name)?
            && (is_refused(&lock)
                || policy != Policy::Locked && locking.survey().await?.verdict().is_err())
        {
            let why = match is_refused(&lock) {
                true => {
                    "is one that an upgrade has turned down, so its workers keep the one that they have; only `botyard upgrade` tries it again"
                }
                false => {
                    "has changed, and its workers keep the one that they have; `botyard upgrade` rolls the change out"
                }
            };
            ui::warn(format_args!("the image `{name}` {why}"));
            return Ok((lock, true));
        }
        let lock = locking.lock(policy).await?;
        require_worker(image, &lock).map(|()| (lock, false))
    }

    /// The image's own lock, if some worker has the image. On an absent host, one may.
    fn lock_at_work(&self, directory: &Directory, image: &Name) -> Result<Option<Lock>> {
        let Some(lock) = Lock::of(directory, image)? else { return Ok(None) };
        let is_at_work = self.in_service(image).is_some()
            || !self.site.absent().is_empty()
                && deployed::find_lock(directory, lock.digest())?.is_some();
        Ok(is_at_work.then_some(lock))
    }
}

impl<'a> Goal<'a> {
    pub(super) fn lock_for(
        &self,
        name: &WorkerName,
        crew: &Crew,
        journal: &Journal,
    ) -> Option<Digest> {
        let is_kept = crew.is_stale || crew.is_rolling || crew.group.holds(name);
        let own = journal.lock_for(name, &crew.image.name, is_kept);
        own.or(crew.in_service.filter(|_| crew.is_stale))
    }

    pub(super) fn job(&self, crew: &Crew<'a>, lock: Option<Digest>) -> Result<Job<'a>> {
        match lock.filter(|digest| *digest != crew.planned.lock.digest()) {
            Some(digest) => self.job_with(crew, deployed::lock(self.directory, digest)?),
            None if crew.is_stale => self.job_with(crew, crew.planned.lock.clone()),
            None => Ok(crew.planned.clone()),
        }
    }

    /// A script checks the machine, so one for another lock may differ.
    fn job_with(&self, Crew { planned, image, .. }: &Crew<'a>, lock: Lock) -> Result<Job<'a>> {
        let mut job = planned.with_lock(lock);
        let (typed, locked) = (image.settled(job.engine.arch), &job.lock.image);
        if (typed.arch, typed.personality) != (locked.arch, locked.personality) {
            job.script = Script::of(self.directory, &job.profile, locked)?;
        }
        Ok(job)
    }
}

pub(super) fn require_worker(image: &Loaded<Image>, lock: &Lock) -> Result<()> {
    let name = &image.name;
    if !lock.has_package(WORKER_PACKAGE) {
        return Err(Error::input(format!("the image `{name}` has no {WORKER_PACKAGE}"))
            .at(image.place_of(&["packages"]))
            .hint("add it to the image's `packages`"));
    }
    let lacks = Vec::from_iter(ASSUMED_PACKAGES.iter().filter(|it| !lock.has_package(it)));
    if !lacks.is_empty() {
        ui::warn(format_args!("LLVM's builders need {}, which `{name}` lacks", ui::list(lacks)));
    }
    Ok(())
}
