//! `images/NAME.lock`: an image's definition, and the hash of each of its inputs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use futures_util::future::try_join_all;

use super::LockVersion;
use super::input::PinnedInput;
use crate::apt::{Package, RemoteFile, Signer};
use crate::config::{Arch, DEPLOYED, Directory, Image, Line, Location, Name, Personality, Sdk};
use crate::error::{Doing, Error, Result};
use crate::fetcher::Fetcher;
use crate::files::{self, replace_file};
use crate::store::Digest;

const LARGEST_LOCK: u64 = 32 << 20;
pub(super) const DAMAGED_LOCK_HINT: &str =
    "restore the lock from version control, or remove it and run `botyard lock`";

#[derive(Clone, Debug, PartialEq)]
pub struct Lock {
    pub version: LockVersion,
    /// The distribution's suites that the mirror served. The set is empty in a lock of version 1.
    pub suites: BTreeSet<String>,
    pub image: Image,
    /// The files, directories and archives that are copied into the image.
    pub inputs: BTreeMap<Location, PinnedInput>,
    /// The base layer's packages, in the order of installation.
    pub packages: Vec<Package>,
    /// The SDK roots, keyed by the name of the SDK's directory.
    pub roots: BTreeMap<String, SdkRoot>,
    /// The packages that bootstrap the installation, for each host architecture.
    pub installer: BTreeMap<Arch, Vec<Package>>,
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
    /// Reads the image's lock and checks that it is complete. Returns `None` if the
    /// image has no lock yet.
    pub fn of(directory: &Directory, image: &Name) -> Result<Option<Self>> {
        let path = directory.lock_path(image);
        let shown = directory.shown(&path);
        let lock = Self::read(&path, &shown)?;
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

    /// Returns the digest of every file that the lock pins.
    pub fn files(&self) -> impl Iterator<Item = Digest> {
        let inputs = self.inputs.values().map(|it| it.blob.sha256);
        self.package_files().map(|file| file.sha256).chain(inputs)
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
        tokio::try_join!(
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
    pub(super) fn family_of(&self, sdk: &Sdk) -> Option<Line> {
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

    pub fn has_package(&self, name: &str) -> bool {
        self.packages.iter().any(|package| package.name == name)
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
