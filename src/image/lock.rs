//! `images/NAME.lock`: the image as it was asked for, and every input of it by hash.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::apt::Package;
use crate::config::{Arch, Image, Personality};
use crate::error::{Doing, Error, Place, Result};
use crate::store::{Digest, replace_file};

const LARGEST: u64 = 32 << 20;
const HEADING: &str =
    "# Written by `botyard lock`. Keep it under version control, and do not edit it.\n\n";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    /// Covers the way in which layers are made, as well as this file's keys.
    pub version: u32,
    pub image: Image,
    /// In the order of installation.
    #[serde(rename = "package")]
    pub packages: Vec<Package>,
    /// For each architecture of host, the programs that start the installation.
    pub installer: BTreeMap<Arch, Vec<Package>>,
}

impl Lock {
    pub const VERSION: u32 = 1;

    /// None if there is no such file. `shown` is the user's name for it.
    pub fn read(path: &Path, shown: &str) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }

        let text = match fs::metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Ok(status) if status.len() > LARGEST => {
                Err(io::Error::other("it is larger than the limit of 32 MiB"))
            }
            _ => fs::read_to_string(path),
        };
        let text = text.map_err(Error::input).doing(format_args!("read {shown}"))?;
        let damaged = |error: toml::de::Error| {
            let place = Place {
                file: shown.to_owned(),
                text: text.clone(),
                span: error.span().unwrap_or_default(),
            };
            Error::input(format!("the lock is damaged: {}", error.message()))
                .at(Some(place))
                .hint("restore it from version control, or remove it and lock again")
        };
        match toml::from_str::<Header>(&text).map_err(damaged)?.version {
            Self::VERSION => toml::from_str(&text).map(Some).map_err(damaged),
            other => Err(Error::input(format!("{shown} has format version {other}"))
                .hint(format!("this botyard reads version {}; use a newer one", Self::VERSION))),
        }
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let body = toml::to_string(self).expect("a lock is plain data");
        replace_file(path, format!("{HEADING}{body}").as_bytes())
    }

    /// Names the content: where a file was found, and when, are no part of it.
    pub fn digest(&self) -> Digest {
        let installers: Vec<_> =
            self.installer.values().map(|packages| content(packages)).collect();
        Digest::of_value(&(self.version, &self.image, content(&self.packages), installers))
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
