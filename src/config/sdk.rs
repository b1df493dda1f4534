//! `[[rocm]]` and `[[cuda]]`: a vendor's SDK, and where in an image it goes.

use std::fmt::{self, Display};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::words::{checked_text, words};
use super::{Distro, ImagePath, Key, Line, Location, PublicUrl, family};
use crate::archive::Compression;
use crate::store::Digest;

words! {
    SdkKind, "SDK" {
        Rocm = "rocm",
        Cuda = "cuda",
    }
}

impl SdkKind {
    pub fn title(self) -> &'static str {
        match self {
            Self::Rocm => "ROCm",
            Self::Cuda => "CUDA",
        }
    }
}

/// An SDK as it is typed.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SdkKeys {
    pub version: SdkVersion,
    /// The release whose packages make the root.
    pub debian: Option<Distro>,
    /// The GPU family of a TheRock tarball.
    pub therock: Option<Line>,
    pub path: Option<Line>,
    /// An archive, or a copy of the vendor's site.
    pub url: Option<PublicUrl>,
    /// In place of AMD's.
    pub key: Option<Key>,
    pub sha256: Option<Digest>,
    /// Packages or components, beyond those that clang needs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<Line>,
    /// Another path at which the root appears.
    pub link: Option<ImagePath>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum SdkSource {
    AmdRepository,
    NvidiaManifest,
    TheRock(Line),
    Debian(Distro),
    /// A directory or an archive.
    Tree(Location),
}

/// One of an image's SDKs.
#[derive(Clone, Debug)]
pub struct Sdk {
    pub kind: SdkKind,
    /// Among those of its kind.
    pub position: usize,
    pub keys: SdkKeys,
}

impl Sdk {
    /// The test-suite reads the version from the digits and dots at the end of this name, and knows
    /// CUDA by two numbers only.
    pub fn name(&self) -> String {
        format!("{}-{}", self.kind, self.number())
    }

    /// The version as it is in `name`, and so in the names of tests.
    pub fn number(&self) -> String {
        let [major, minor, patch] = self.keys.version.numbers();
        match self.kind {
            SdkKind::Rocm => format!("{major}.{minor}.{patch}"),
            SdkKind::Cuda => format!("{major}.{minor}"),
        }
    }

    pub fn root(&self) -> String {
        match self.kind {
            SdkKind::Rocm => format!("/Externals/hip/{}", self.name()),
            SdkKind::Cuda => format!("/Externals/cuda/{}", self.name()),
        }
    }

    /// Whether it is a tarball of TheRock's, and the image does not say for which GPU family.
    pub fn lacks_family(&self) -> bool {
        self.keys.therock.is_none() && matches!(self.source(), Ok(SdkSource::TheRock(_)))
    }

    pub fn source(&self) -> Result<SdkSource, &'static str> {
        use SdkSource::{AmdRepository, Debian, NvidiaManifest, TheRock, Tree};

        let SdkKeys { version, debian, therock, path, url, key, sha256, packages, .. } = &self.keys;
        let is_archive = |url: &PublicUrl| Compression::of_tar(url.0.path()).is_ok();
        let source = match (debian, therock, path, url, self.kind) {
            (Some(distro), None, None, None, _) => Debian(*distro),
            (None, Some(_), _, _, SdkKind::Cuda) => return Err("`therock` goes with `[[rocm]]`"),
            (None, Some(family), None, _, _) => TheRock(family.clone()),
            (None, None, Some(_), None, _) => Tree(Location::of(path, url)?),
            (None, None, None, Some(it), _) if is_archive(it) => Tree(Location::of(path, url)?),
            (None, None, None, _, SdkKind::Rocm) if key.is_none() && version.is_therocks() => {
                TheRock(family::serving([]))
            }
            (None, None, None, _, SdkKind::Rocm) => AmdRepository,
            (None, None, None, _, SdkKind::Cuda) => NvidiaManifest,
            _ => return Err("an SDK has one source, and this gives two"),
        };
        let is_one_file = matches!(source, TheRock(_) | Tree(_));
        match source {
            _ if key.is_some() && source != AmdRepository => {
                Err("`key` goes with AMD's repository")
            }
            _ if sha256.is_some() && !is_one_file => Err("`sha256` goes with an archive"),
            _ if !packages.is_empty() && is_one_file => {
                Err("this source has no `packages`: an archive or a directory is taken whole")
            }
            source => Ok(source),
        }
    }
}

impl Display for Sdk {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.kind.title(), self.keys.version)
    }
}

checked_text!(
    /// Two or three numbers, and for a nightly or a release candidate a tail: `7.10.0rc2`.
    SdkVersion,
    |text| {
        let version = text.to_lowercase().trim_start_matches('v').to_owned();
        match split(&version) {
            Some(_) => Ok(version),
            None => Err(format!("`{text}` is not a version\nthey look like \"6.4.3\" and \"7.10.0rc2\"")),
        }
    }
);

impl SdkVersion {
    /// The third is 0 where it was left out.
    pub fn numbers(&self) -> [u32; 3] {
        let (numbers, _) = split(self).unwrap_or_default();
        std::array::from_fn(|place| numbers.get(place).copied().unwrap_or(0))
    }

    /// What follows the numbers.
    pub fn tail(&self) -> &str {
        split(self).unwrap_or_default().1
    }

    /// Whether AMD has a ROCm of this version only as TheRock's. AMD's apt repository ends at 7.2.4.
    pub fn is_therocks(&self) -> bool {
        self.numbers() >= [7, 3, 0] || !self.tail().is_empty()
    }

    /// With all three numbers.
    pub fn in_full(&self) -> String {
        let [major, minor, patch] = self.numbers();
        format!("{major}.{minor}.{patch}{}", self.tail())
    }
}

fn split(version: &str) -> Option<(Vec<u32>, &str)> {
    let tail = version.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let head = &version[..version.len() - tail.len()];
    let numbers: Vec<u32> = head.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    ((2..=3).contains(&numbers.len()) && tail.chars().all(|c| c.is_ascii_alphanumeric()))
        .then_some((numbers, tail))
}
