//! `images/NAME.lock`: the image as it was asked for, and every input of it by hash.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::input::Input;
use super::sdk::Root;
use super::{Facts, differences};
use crate::apt::{Apt, Package, RemoteFile};
use crate::config::{Arch, DEPLOYED, Directory, Image, Location, Name, Personality};
use crate::error::{Doing, Error, Place, Result};
use crate::store::{Digest, replace_file};

const LARGEST: u64 = 32 << 20;
const REMEDY: &str = "restore it from version control, or remove it and lock again";
const HEADING: &str =
    "# Written by `botyard lock`. Keep it under version control, and do not edit it.\n\n";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    /// Covers the way in which layers are made, as well as this file's keys.
    pub version: u32,
    pub image: Image,
    /// The files and directories that are taken whole.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", rename = "input")]
    pub inputs: BTreeMap<Location, Input>,
    /// In the order of installation.
    #[serde(rename = "package")]
    pub packages: Vec<Package>,
    /// By the name of the SDK's directory.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", rename = "root")]
    pub roots: BTreeMap<String, Root>,
    /// For each architecture of host, the programs that start the installation.
    pub installer: BTreeMap<Arch, Vec<Package>>,
}

impl Lock {
    pub const VERSION: u32 = 1;

    /// None if the image has none yet.
    pub fn of(directory: &Directory, image: &Name) -> Result<Option<Self>> {
        let path = directory.lock_path(image);
        Self::read(&path, &directory.shown(&path))
    }

    /// None if there is no such file. `shown` is the user's name for it.
    pub fn read(path: &Path, shown: &str) -> Result<Option<Self>> {
        let text = match fs::metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Ok(status) if status.len() > LARGEST => {
                Err(io::Error::other("it is larger than the limit of 32 MiB"))
            }
            _ => fs::read_to_string(path),
        };
        let text = text.map_err(Error::input).doing(format_args!("read {shown}"))?;
        Self::parse(&text, shown).map(Some)
    }

    pub fn parse(text: &str, shown: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }

        let damaged = |error: toml::de::Error| {
            let place = Place {
                file: shown.to_owned(),
                text: text.to_owned(),
                span: error.span().unwrap_or_default(),
            };
            Error::input(format!("the lock is damaged: {}", error.message()))
                .at(Some(place))
                .hint(REMEDY)
        };
        match toml::from_str::<Header>(text).map_err(damaged)?.version {
            Self::VERSION => toml::from_str(text).map_err(damaged),
            other => Err(Error::input(format!("{shown} has format version {other}"))
                .hint(format!("this botyard reads version {}; use a newer one", Self::VERSION))),
        }
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        replace_file(path, self.text().as_bytes())
    }

    pub fn text(&self) -> String {
        format!("{HEADING}{}", toml::to_string(self).expect("a lock is plain data"))
    }

    /// Names the image as it was asked for, and the content of its inputs; not the mirror, nor the
    /// date. It is in the image's config, so a new key must stay out of the JSON until it is used.
    pub fn digest(&self) -> Digest {
        let installers: Vec<_> =
            self.installer.values().map(|packages| content(packages)).collect();
        let roots: Vec<_> = self.roots.values().map(|root| content(&root.packages)).collect();
        let packages = (content(&self.packages), roots, installers);
        Digest::of_value(&(self.version, &self.image, &self.inputs, packages))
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
    pub async fn fetch(&self, apt: &Apt) -> Result<()> {
        tokio::try_join!(
            try_join_all(self.package_files().map(|file| apt.fetch(file))),
            try_join_all(self.inputs.iter().map(|(at, input)| input.fetch(&apt.downloader, at))),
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
        differences(&facts(&self.image), &facts(&image.settled(host))).is_empty()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_of_version_1_opens_whole_and_keeps_its_config_digest() {
        let text = include_str!("../../tests/formats/1.lock");
        let lock: Lock = toml::from_str(text).unwrap();
        assert_eq!(toml::Table::try_from(&lock).unwrap(), text.parse().unwrap());
        let config = Digest::of(&crate::image::oci::config(&lock, &[Digest::of(b"a layer")]));
        assert_eq!(
            config.hex(),
            "954bc98ad92d141a536761c321864aeceb2fe052fe5c234e19417af89c1e4104"
        );
    }
}
