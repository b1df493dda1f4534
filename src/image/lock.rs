//! `images/NAME.lock`: an image's definition, and the hash of each of its inputs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use futures_util::future::try_join_all;

use super::LockVersion;
use super::input::PinnedInput;
use super::pinned::{PinnedBase, PinnedCheckout, PythonPackages};
use crate::apt::{Package, RemoteFile, Signer};
use crate::config::{
    Arch, DEPLOYED, Directory, Distro, Image, Loaded, Location, Personality, Sdk, SingleLine,
};
use crate::error::{Doing, Error, Result};
use crate::fetcher::Fetcher;
use crate::files::{self, replace_file};
use crate::store::{Blob, Digest};

pub(super) const DEFAULT_DISTRO: Distro = Distro::Bookworm;
const LARGEST_LOCK: u64 = 32 << 20;
pub(super) const DAMAGED_LOCK_HINT: &str =
    "restore the lock from version control, or remove it and run `botyard lock`";

#[derive(Clone, Debug, PartialEq)]
pub struct Lock {
    pub version: LockVersion,
    /// The distribution's suites that the mirror served. The set is empty in a lock of version 1.
    pub suites: BTreeSet<String>,
    pub image: Image,
    /// The base image, if the image has `from`.
    pub base: Option<PinnedBase>,
    /// The files, directories and archives that are copied into the image.
    pub inputs: BTreeMap<Location, PinnedInput>,
    /// The packages that botyard installs, in the order of installation.
    pub packages: Vec<Package>,
    /// The SDK roots, keyed by the name of the SDK's directory.
    pub roots: BTreeMap<String, SdkRoot>,
    /// The packages that bootstrap the installation, for each host architecture.
    pub installer: BTreeMap<Arch, Vec<Package>>,
    pub python: Option<PythonPackages>,
    /// The git checkouts, by `Checkout::key`.
    pub checkouts: BTreeMap<String, PinnedCheckout>,
    /// The lock of each build stage.
    pub stages: Vec<Self>,
}

/// The archives and packages from which one SDK root is built.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SdkRoot {
    /// The archives, each of which is a key of `Lock::inputs`.
    pub archives: Vec<Location>,
    /// The packages, which are unpacked without running their scripts.
    pub packages: Vec<Package>,
}

impl Lock {
    /// Returns the path of the image's lock for a host. An image without `arch` has a lock for each host
    /// architecture: `NAME.lock` for the architecture that was locked first, and `NAME+ARCH.lock` for
    /// the other architecture.
    pub fn path(directory: &Directory, image: &Loaded<Image>, host: Arch) -> Result<PathBuf> {
        Ok(Self::find(directory, image, host)?.0)
    }

    /// Reads the image's lock for a host. Returns `None` if there is no such lock yet.
    pub fn of(directory: &Directory, image: &Loaded<Image>, host: Arch) -> Result<Option<Self>> {
        Ok(Self::find(directory, image, host)?.1)
    }

    pub(super) fn find(
        directory: &Directory,
        image: &Loaded<Image>,
        host: Arch,
    ) -> Result<(PathBuf, Option<Self>)> {
        let (first, second) =
            (directory.lock_path(&image.name), directory.second_lock_path(&image.name, host));
        if image.arch.is_some() || !second.exists() {
            let lock = Self::read_complete(directory, &first)?;
            if !lock.as_ref().is_some_and(|lock| lock.is_for_other_host(image, host)) {
                return Ok((first, lock));
            }
        }
        Self::read_complete(directory, &second).map(|lock| (second, lock))
    }

    /// Returns whether this lock was made for a host architecture other than `host`. That can only
    /// happen if the image sets no `arch`, and so takes the architecture of each host.
    pub fn is_for_other_host(&self, image: &Image, host: Arch) -> bool {
        image.arch.is_none() && self.arch() != host && Arch::HOSTS.contains(&self.arch())
    }

    /// Reads a lock file in the working directory, and checks that the lock is complete.
    pub fn read_complete(directory: &Directory, path: &Path) -> Result<Option<Self>> {
        let shown = directory.shown(path);
        let lock = Self::read(path, &shown)?;
        match lock.as_ref().and_then(Self::missing_part) {
            Some(part) => Err(Error::input(format!("{shown} is damaged: it does not pin {part}"))
                .hint(DAMAGED_LOCK_HINT)),
            None => Ok(lock),
        }
    }

    /// Returns `None` if the file does not exist. `shown` is the file's name in error messages.
    pub fn read(path: &Path, shown: &str) -> Result<Option<Self>> {
        let text = match files::read_to_string(path, LARGEST_LOCK) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(Error::input).doing(format_args!("read {shown}"))?,
        };
        Self::parse(&text, shown).map(Some)
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        replace_file(path, self.text().as_bytes())
    }

    /// Returns the file name in `deployed/` of the lock with this digest.
    pub fn deployed_file(digest: Digest) -> String {
        format!("{}.lock", digest.hex())
    }

    pub fn deployed_path(&self, directory: &Directory) -> PathBuf {
        directory.root.join(DEPLOYED).join(Self::deployed_file(self.digest()))
    }

    /// Iterates over this lock and the locks of its build stages.
    pub fn with_stages(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.stages)
    }

    /// Returns the digest of every file that a build of the lock needs.
    pub fn files(&self) -> impl Iterator<Item = Digest> {
        self.with_stages().flat_map(|lock| {
            let inputs = lock.inputs.values().map(|it| it.blob);
            let checkouts = lock.checkouts.values().map(|it| it.blob);
            let wheels = lock.python.iter().flat_map(PythonPackages::all).map(|it| it.blob);
            let blobs = inputs.chain(checkouts).chain(wheels).chain(lock.base_files());
            lock.package_files().map(|file| file.sha256).chain(blobs.map(|blob| blob.sha256))
        })
    }

    /// Returns each checkout, each wheel and each layer of the base image, with the origin that the lock
    /// states for the file.
    pub fn fetched_files(&self) -> Vec<(String, Blob)> {
        let checkouts = self
            .image
            .checkouts
            .iter()
            .filter_map(|it| Some((it.url.to_string(), self.checkouts.get(&it.key())?.blob)));
        let wheels = self
            .python
            .iter()
            .flat_map(PythonPackages::all)
            .map(|it| (it.file.to_string(), it.blob));
        let base = self.image.from.iter().flat_map(|from| {
            self.base.iter().flat_map(PinnedBase::blobs).map(|layer| (from.to_string(), layer))
        });
        checkouts.chain(wheels).chain(base).collect()
    }

    /// Returns the Debian or Ubuntu release whose packages the image uses. Returns `None` if the image
    /// sets no `distro`, and its base image is not a known release.
    pub fn distro(&self) -> Option<Distro> {
        self.image.distro.or(self.base.as_ref().and_then(|base| base.distro))
    }

    /// Returns the image's release, or `DEFAULT_DISTRO` if the image has none. botyard takes files such
    /// as an SDK's libraries or a source package from this release.
    pub fn distro_or_default(&self) -> Distro {
        self.distro().unwrap_or(DEFAULT_DISTRO)
    }

    pub fn package_files(&self) -> impl Iterator<Item = &RemoteFile> {
        let roots = self.roots.values().map(|root| &root.packages);
        roots.chain(self.installer.values()).chain([&self.packages]).flatten().map(|it| &it.file)
    }

    /// Returns who signed the indexes of the distribution's packages in this lock.
    pub(super) fn signer(&self) -> Signer {
        if self.image.mirror_key.is_some() { Signer::Other } else { Signer::Distribution }
    }

    /// Makes sure that the store has every file that the lock pins.
    pub async fn fetch(&self, fetcher: &Fetcher) -> Result<()> {
        try_join_all(self.with_stages().map(|lock| lock.fetch_own(fetcher))).await.map(drop)
    }

    async fn fetch_own(&self, fetcher: &Fetcher) -> Result<()> {
        self.fetch_base(fetcher, None).await?;
        self.image
            .checkouts
            .iter()
            .try_for_each(|it| self.fetch_checkout(&fetcher.store, it).map(drop))?;
        tokio::try_join!(
            self.fetch_wheels(fetcher),
            try_join_all(
                self.package_files().map(|file| fetcher.apt.fetch_package(file, self.signer()))
            ),
            try_join_all(
                self.inputs.iter().map(|(at, input)| input.fetch(&fetcher.downloader, at))
            ),
        )
        .map(drop)
    }

    pub(super) fn input(&self, location: &Location) -> Result<(Location, PinnedInput)> {
        let input = self.inputs.get(location).ok_or_else(|| Self::missing_pin_error(location))?;
        Ok((location.clone(), *input))
    }

    pub(super) fn installer_for(&self, host: Arch) -> Result<&[Package]> {
        self.installer.get(&host).map(Vec::as_slice).ok_or_else(|| {
            Error::input(format!("the lock has no installer for {host} hosts"))
                .hint(format!("run `lock --update` with a mirror that has {host}"))
        })
    }

    pub(super) fn missing_pin_error(what: impl std::fmt::Display) -> Error {
        Error::input(format!("the lock is damaged: it does not pin {what}")).hint(DAMAGED_LOCK_HINT)
    }

    /// Returns the GPU family of the TheRock tarball that the lock pins for this ROCm version.
    pub(super) fn family_of(&self, sdk: &Sdk) -> Option<SingleLine> {
        self.image.rocm.iter().find(|keys| keys.version == sdk.keys.version)?.therock.clone()
    }

    /// Returns a copy of `image` in which each TheRock tarball that has no GPU family gets the family
    /// from this lock.
    pub(super) fn with_locked_families(&self, image: &Image) -> Image {
        let mut filled = image.clone();
        for sdk in image.sdks().filter(Sdk::lacks_family) {
            filled.rocm[sdk.position].therock = self.family_of(&sdk);
        }
        filled
    }

    /// Iterates over the packages of the distribution layer, and then over those of each added layer.
    pub fn layers_of_packages(&self) -> impl Iterator<Item = &[Package]> {
        self.packages.chunk_by(|left, right| left.layer == right.layer)
    }

    /// Returns the lock with only the packages of its first `count` layers of packages.
    pub(super) fn with_layers_of_packages(&self, count: usize) -> Self {
        let packages = self.layers_of_packages().take(count).flatten().cloned().collect();
        Self { packages, ..self.clone() }
    }

    pub fn has_package(&self, name: &str) -> bool {
        self.packages.iter().any(|package| package.name == name)
            || self.base.as_ref().is_some_and(|base| base.packages.contains_key(name))
    }

    pub fn arch(&self) -> Arch {
        self.image.arch.unwrap_or(Arch::Amd64)
    }

    pub fn is_linux32(&self) -> bool {
        self.image.personality == Some(Personality::Linux32)
    }
}

/// Returns each package's stage and hash, which identify it in digests and cache keys.
pub fn stages_and_hashes(packages: &[Package]) -> Vec<(u32, Digest)> {
    packages.iter().map(|package| (package.stage, package.file.sha256)).collect()
}
