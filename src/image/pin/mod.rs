//! Resolves an image's definition into a lock, changing as little of an earlier lock as possible.

mod family;
mod layers;
mod packages;

use std::collections::BTreeMap;
use std::path::PathBuf;

use futures_util::future::try_join_all;

use self::packages::PinnedPackages;
use super::input::PinnedInput;
use super::sdk::SdkPinner;
use super::{Difference, Facts, ImageLocker, Lock, LockVersion, differences, links};
use crate::config::{ConfigKind, Image, Loaded, Location, NamedInput};
use crate::error::{Doing, Error, Fault, Result};
use crate::store::NoteKind;
use crate::ui;

/// What may be done to the lock file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Policy {
    /// Write the lock if it is missing or stale, keeping the versions that still satisfy the image.
    Keep,
    /// Write the lock with the newest version of everything.
    Update,
    /// Resolve as `Keep` does, but write nothing.
    Preview,
    /// Resolve as `Update` does, but write nothing.
    PreviewUpdate,
    /// Fail if the lock is missing or stale.
    Locked,
}

impl Policy {
    fn writes(self) -> bool {
        matches!(self, Self::Keep | Self::Update)
    }

    /// Returns the policy for the flags `--locked` and `--dry-run`.
    pub fn of(is_locked: bool, is_dry: bool) -> Self {
        match (is_locked, is_dry) {
            (true, _) => Self::Locked,
            (false, true) => Self::Preview,
            (false, false) => Self::Keep,
        }
    }
}

/// Where a new lock takes its versions from.
#[derive(Clone, Copy)]
enum Start<'a> {
    /// The image's own earlier lock.
    Earlier(&'a Lock),
    /// The lock of an image that this image extends, if there is such a lock. Only the packages'
    /// versions come from that lock.
    Parent,
    Newest,
}

/// An image's current definition and its existing lock, for deciding whether the lock is stale.
pub struct LockStatus {
    wanted: Image,
    /// The definitions that this image would have under earlier botyard releases. An image can build on
    /// a shipped image, and shipped images change between releases.
    released: Vec<Image>,
    /// The inputs that are files or directories on this machine.
    local: BTreeMap<Location, PinnedInput>,
    lock: Option<Lock>,
    path: PathBuf,
    /// The lock file's name in messages.
    pub shown: String,
}

impl LockStatus {
    /// Returns how the image differs from its lock, or `None` if there is no lock.
    pub fn changes(&self) -> Option<Vec<Difference>> {
        self.changes_to(&self.wanted)
    }

    fn changes_to(&self, image: &Image) -> Option<Vec<Difference>> {
        let lock = self.lock.as_ref()?;
        let mut local = lock.inputs.clone();
        local.retain(|location, _| matches!(location, Location::Path(_)));
        let pinned = Facts::of_definition(&lock.image, &local);
        Some(differences(
            &pinned,
            &Facts::of_definition(&lock.with_locked_families(image), &self.local),
        ))
    }

    /// Returns the lock if it is stale only because a shipped image has changed since
    /// an earlier release.
    pub fn lock_of_earlier_release(&self) -> Option<&Lock> {
        let is_of = |image| self.changes_to(image).is_some_and(|changes| changes.is_empty());
        self.lock.as_ref().filter(|_| !is_of(&self.wanted) && self.released.iter().any(is_of))
    }

    /// Returns the lock if it is up to date, and otherwise a message that says why it
    /// is missing or stale.
    pub fn fresh_lock(&self) -> Result<&Lock, String> {
        match (&self.lock, self.changes()) {
            (Some(lock), Some(changes)) if changes.is_empty() => Ok(lock),
            (_, Some(changes)) => {
                let lines: String = changes.iter().map(|it| format!("\n  {it}")).collect();
                Err(format!("{} is stale:{lines}", self.shown))
            }
            (_, None) => Err(format!("there is no {}", self.shown)),
        }
    }
}

impl ImageLocker<'_> {
    pub async fn lock(&self, policy: Policy) -> Result<Lock> {
        let lock = ImageLocker { image: &self.with_families()?, ..*self }
            .lock_with_families(policy)
            .await?;
        if policy.writes() {
            self.write_families(&lock)?;
        }
        Ok(lock)
    }

    async fn lock_with_families(&self, policy: Policy) -> Result<Lock> {
        let mut status = self.lock_status().await?;
        if let (Some(lock), Policy::Locked) = (status.lock_of_earlier_release(), policy) {
            return Ok(lock.clone());
        }
        let is_update = matches!(policy, Policy::Update | Policy::PreviewUpdate);
        let replaced = status.lock.take_if(|_| is_update);
        match status.fresh_lock() {
            Ok(lock) => {
                tracing::debug!("{} is up to date", status.shown);
                return Ok(lock.clone());
            }
            Err(problem) if policy == Policy::Locked => {
                let name = &self.image.name;
                return Err(Error::input(problem).hint(format!("run `botyard lock {name}`")));
            }
            Err(_) => tracing::debug!(?policy, "resolving a new {}", status.shown),
        }
        self.image.require_shareable()?;
        let start = match &status.lock {
            Some(earlier) => Start::Earlier(earlier),
            None if is_update => Start::Newest,
            None => Start::Parent,
        };
        let lock = Box::pin(self.pin(&status.wanted, &status.local, start, None)).await?;
        let old = status.lock.or(replaced);
        old.iter().try_for_each(|old| lock.require_no_loss_since(old))?;
        if !lock.image.cuda.is_empty()
            && lock.distro().is_some()
            && links::gcc_version(&lock).is_none()
        {
            ui::warn("External/CUDA has no tests without g++; add it to the image's packages");
        }
        if policy.writes() {
            lock.write(&status.path)?;
            let packages = ui::count(
                lock.packages.len() + lock.python.as_ref().map_or(0, |python| python.wheels.len()),
                "package",
            );
            ui::say(format_args!("Locked {packages} in {}", status.shown));
            let is_replaced = |old: &Lock| old.digest() != lock.digest();
            if old
                .is_some_and(|old| old.deployed_path(self.directory).exists() && is_replaced(&old))
            {
                ui::say(
                    "Workers keep their image until `botyard upgrade` or `botyard up --no-gate` deploys the new lock",
                );
            }
        }
        Ok(lock)
    }

    /// Reads the lock and hashes the local inputs, without using the network.
    pub async fn lock_status(&self) -> Result<LockStatus> {
        let (path, lock) = Lock::find(self.directory, self.image, self.host)?;
        let shown = self.directory.shown(&path);
        self.fetcher.store.note(NoteKind::Labs, &self.directory.root.to_string_lossy())?;

        let mut local = BTreeMap::new();
        for named in self.image.named_inputs() {
            if let Location::Path(path) = &named.location {
                let pinned = lock.as_ref().and_then(|lock| lock.inputs.get(&named.location));
                let input = self.import(path, &named, pinned).await;
                local.insert(named.location.clone(), input.map_err(|it| self.at(&named, it))?);
            }
        }
        let released = self.directory.released_images(&self.image.name);
        let released = released.map(|image| image.canonical(self.host)).collect();
        Ok(LockStatus {
            wanted: self.image.canonical(self.host),
            released,
            local,
            lock,
            path,
            shown,
        })
    }

    /// Imports a local input. If the original file is gone, the store's copy is used. The original may
    /// have been a vendor's file of which no other copy exists.
    async fn import(
        &self,
        path: &str,
        named: &NamedInput,
        pinned: Option<&PinnedInput>,
    ) -> Result<PinnedInput> {
        let store = &self.fetcher.store;
        let input = match (self.directory.try_locate(ConfigKind::Image, path)?, pinned) {
            (Ok(found), _) => {
                PinnedInput::import(store, found).await.doing(format_args!("read {path}"))?
            }
            (Err(error), Some(pinned)) if store.find(pinned.blob.sha256).is_some() => {
                ui::warn(format_args!("{error}; taking the lock's copy from the store"));
                *pinned
            }
            (Err(error), _) => return Err(error),
        };
        input.check(named.sha256).map(|()| input)
    }

    /// `owner` is the lock of the image whose build stage is being pinned.
    async fn pin(
        &self,
        wanted: &Image,
        local: &BTreeMap<Location, PinnedInput>,
        start: Start<'_>,
        owner: Option<&Lock>,
    ) -> Result<Lock> {
        let _bar = ui::bar("Reading the indexes {elapsed}");
        let earlier = if let Start::Earlier(earlier) = start { Some(earlier) } else { None };
        let earlier =
            earlier.filter(|it| (it.image.distro, it.image.arch) == (wanted.distro, wanted.arch));
        let (suites, base, packages, roots, installer, python, checkouts, stages) =
            Default::default();
        let (version, image, inputs) = (LockVersion::CURRENT, wanted.clone(), local.clone());
        let mut lock = Lock {
            version,
            suites,
            image,
            base,
            inputs,
            packages,
            roots,
            installer,
            python,
            checkouts,
            stages,
        };

        let contents;
        // A build stage with the same `from` as its owner must get the owner's base layers, even if the
        // base's tag now names another image.
        let with_base = owner.filter(|owner| owner.image.from == lock.image.from).or(earlier);
        (lock.base, contents) = Box::pin(self.pin_base(&lock, with_base)).await?.unzip();
        let system = async {
            match start {
                Start::Parent => self.packages_on_parent(&lock, contents.as_ref()).await,
                _ => self.pin_packages(&lock, contents.as_ref(), earlier).await,
            }
        };
        let (system, remote) = tokio::try_join!(Box::pin(system), self.remote_inputs(earlier))?;
        PinnedPackages {
            suites: lock.suites,
            packages: lock.packages,
            installer: lock.installer,
        } = system;
        let lists = lock.installer.values_mut().chain([&mut lock.packages]);
        self.fetcher.apt.complete_hashes(lists.flatten()).await?;
        lock.inputs.extend(remote);
        self.pin_checkouts(&mut lock, earlier)?;
        lock.python = self.pin_wheels(&lock, earlier).await?;
        for (index, stage) in wanted.stage_images().enumerate() {
            let earlier = earlier.and_then(|it| it.stages.get(index));
            let stage = Box::pin(self.pin_stage(&stage, &lock, earlier)).await;
            let place = self.image.place_of(&["stage", &index.to_string()]);
            lock.stages.push(
                stage.doing(format_args!("lock stage {}", index + 1)).map_err(|it| it.at(place))?,
            );
        }
        for sdk in wanted.sdks() {
            let pinner = SdkPinner { locking: self, sdk: &sdk, lock: &lock };
            let keys = [&*sdk.kind.to_string(), &*sdk.position.to_string(), "version"];
            let (root, inputs) = pinner.pin(earlier).await.map_err(|error| match error.fault {
                Fault::Input => error.at(self.image.place_of(&keys)),
                _ => error,
            })?;
            lock.roots.insert(sdk.name(), root);
            lock.inputs.extend(inputs);
        }
        let roots = lock.roots.values_mut().map(|root| &mut root.packages);
        self.fetcher.apt.complete_hashes(roots.flatten()).await?;
        Ok(lock)
    }

    async fn pin_stage(&self, stage: &Image, owner: &Lock, earlier: Option<&Lock>) -> Result<Lock> {
        let image = Loaded::without_file(self.image.name.clone(), stage.canonical(self.host));
        let mut local = owner.inputs.clone();
        local.retain(|location, _| image.named_inputs().any(|it| it.location == *location));
        let start = earlier.map_or(Start::Newest, Start::Earlier);
        ImageLocker { image: &image, ..*self }.pin(&image, &local, start, Some(owner)).await
    }

    async fn remote_inputs(&self, earlier: Option<&Lock>) -> Result<Vec<(Location, PinnedInput)>> {
        let pin = async |named: NamedInput| {
            let Location::Url(url) = &named.location else { return Ok(None) };
            let pinned = earlier.and_then(|lock| lock.inputs.get(&named.location));
            let input = match pinned.filter(|it| it.check(named.sha256).is_ok()) {
                Some(pinned) => Some(*pinned),
                None => PinnedInput::download(&self.fetcher.downloader, url, named.sha256).await?,
            };
            let absent = || self.at(&named, Error::input(format!("there is no file at {url}")));
            Ok::<_, Error>(Some((named.location.clone(), input.ok_or_else(absent)?)))
        };
        let inputs = try_join_all(self.image.named_inputs().map(pin)).await?;
        Ok(inputs.into_iter().flatten().collect())
    }

    fn at(&self, input: &NamedInput, error: Error) -> Error {
        error.at(self.image.place_of(&input.key_path))
    }
}
