//! `images/NAME.lock`: the image as it was asked for, and every input of it by hash.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use futures_util::future::try_join_all;

use super::input::Input;
use super::sdk::Root;
use super::{Facts, LockVersion, differences};
use crate::apt::{Package, RemoteFile};
use crate::config::{Arch, DEPLOYED, Directory, Image, Line, Location, Name, Personality, Sdk};
use crate::error::{Doing, Error, Result};
use crate::fetcher::Fetcher;
use crate::files::{self, replace_file};
use crate::store::Digest;

const LARGEST: u64 = 32 << 20;
pub(super) const REMEDY: &str = "restore it from version control, or remove it and lock again";

#[derive(Clone, Debug, PartialEq)]
pub struct Lock {
    pub version: LockVersion,
    /// The distribution's suites that the mirror had. Version 1 does not say.
    pub suites: BTreeSet<String>,
    pub image: Image,
    /// The files and directories that are taken whole.
    pub inputs: BTreeMap<Location, Input>,
    /// In the order of installation.
    pub packages: Vec<Package>,
    /// By the name of the SDK's directory.
    pub roots: BTreeMap<String, Root>,
    /// For each architecture of host, the programs that start the installation.
    pub installer: BTreeMap<Arch, Vec<Package>>,
}

impl Lock {
    /// None if the image has none yet.
    pub fn of(directory: &Directory, image: &Name) -> Result<Option<Self>> {
        let path = directory.lock_path(image);
        let shown = directory.shown(&path);
        let lock = Self::read(&path, &shown)?;
        match lock.as_ref().and_then(Self::missing_part) {
            Some(part) => {
                Err(Error::input(format!("{shown} is damaged: it does not pin {part}"))
                    .hint(REMEDY))
            }
            None => Ok(lock),
        }
    }

    /// None if there is no such file. `shown` is the user's name for it.
    pub fn read(path: &Path, shown: &str) -> Result<Option<Self>> {
        let text = match files::read_to_string(path, LARGEST) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(Error::input).doing(format_args!("read {shown}"))?,
        };
        Self::parse(&text, shown).map(Some)
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        replace_file(path, self.text().as_bytes())
    }

    /// Its name in `DEPLOYED`.
    pub fn deployed_file(digest: Digest) -> String {
        format!("{}.lock", digest.hex())
    }

    pub fn deployed_path(&self, directory: &Directory) -> PathBuf {
        directory.root.join(DEPLOYED).join(Self::deployed_file(self.digest()))
    }

    /// Every file that it pins.
    pub fn files(&self) -> impl Iterator<Item = Digest> {
        let inputs = self.inputs.values().map(|it| it.blob.sha256);
        self.package_files().map(|file| file.sha256).chain(inputs)
    }

    pub fn package_files(&self) -> impl Iterator<Item = &RemoteFile> {
        let roots = self.roots.values().map(|root| &root.packages);
        roots.chain(self.installer.values()).chain([&self.packages]).flatten().map(|it| &it.file)
    }

    /// Makes sure that the store has every file that it pins.
    pub async fn fetch(&self, fetcher: &Fetcher) -> Result<()> {
        tokio::try_join!(
            try_join_all(self.package_files().map(|file| fetcher.apt.fetch(file))),
            try_join_all(
                self.inputs.iter().map(|(at, input)| input.fetch(&fetcher.downloader, at))
            ),
        )
        .map(drop)
    }

    pub(super) fn input(&self, location: &Location) -> Result<(Location, Input)> {
        let input = self.inputs.get(location).ok_or_else(|| Self::lacks(location))?;
        Ok((location.clone(), *input))
    }

    pub(super) fn installer_for(&self, host: Arch) -> Result<&[Package]> {
        self.installer.get(&host).map(Vec::as_slice).ok_or_else(|| {
            Error::input(format!("the lock has no installer for {host} hosts"))
                .hint(format!("run `lock --update` with a mirror that has {host}"))
        })
    }

    pub(super) fn lacks(what: impl std::fmt::Display) -> Error {
        Error::input(format!("the lock is damaged: it does not pin {what}")).hint(REMEDY)
    }

    /// Whether it pins what the image file says. The local inputs, which may be large, are not read.
    pub fn is_of(&self, image: &Image, host: Arch) -> bool {
        let facts = |image: &Image| Facts::of_wish(image, &BTreeMap::new());
        differences(&facts(&self.image), &facts(&self.completed(&image.settled(host)))).is_empty()
    }

    /// The GPU family with which it pins this version of TheRock's.
    pub(super) fn family_of(&self, sdk: &Sdk) -> Option<Line> {
        self.image.rocm.iter().find(|keys| keys.version == sdk.keys.version)?.therock.clone()
    }

    /// An image that names no family for a tarball is content with the lock's.
    pub(super) fn completed(&self, image: &Image) -> Image {
        let mut completed = image.clone();
        for sdk in image.sdks().filter(Sdk::lacks_family) {
            completed.rocm[sdk.position].therock = self.family_of(&sdk);
        }
        completed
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

pub fn content(packages: &[Package]) -> Vec<(u32, Digest)> {
    packages.iter().map(|package| (package.stage, package.file.sha256)).collect()
}
