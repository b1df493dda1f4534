//! `[[rocm]]` and `[[cuda]]`: a GPU vendor's SDK, its source, and its path in the image.

use std::fmt::{self, Display};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::checked_text;
use super::{Distro, ImagePath, Key, Location, PublicUrl, SdkKind, SingleLine, family};
use crate::archive::Compression;
use crate::store::Digest;

/// The keys of one `[[rocm]]` or `[[cuda]]` table.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SdkKeys {
    pub version: SdkVersion,
    /// The distribution release whose packages provide the SDK.
    pub debian: Option<Distro>,
    /// The GPU family of a TheRock tarball.
    pub therock: Option<SingleLine>,
    pub path: Option<SingleLine>,
    /// The URL of an archive, or of a mirror of the vendor's site.
    pub url: Option<PublicUrl>,
    /// The key that signs the repository. Replaces AMD's key.
    pub key: Option<Key>,
    pub sha256: Option<Digest>,
    /// The packages or components to install in addition to those that clang needs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<SingleLine>,
    /// An additional path in the image that links to the SDK's root.
    pub link: Option<ImagePath>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum SdkSource {
    AmdRepository,
    NvidiaManifest,
    TheRock(SingleLine),
    Debian(Distro),
    /// A directory or an archive.
    Tree(Location),
}

/// One of an image's SDKs.
#[derive(Clone, Debug)]
pub struct Sdk {
    pub kind: SdkKind,
    /// The index in the image's `rocm` or `cuda` list.
    pub position: usize,
    pub keys: SdkKeys,
}

impl Sdk {
    /// Returns the name of the SDK's directory. llvm-test-suite reads the version from the digits and
    /// dots at the end of the name, and recognizes only two-part CUDA versions.
    pub fn name(&self) -> String {
        format!("{}-{}", self.kind, self.number())
    }

    /// Returns the version as it appears in `name`, and therefore in test names.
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

    /// Returns whether the SDK is a TheRock tarball for which the image specifies no GPU family.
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
            (None, None, None, _, SdkKind::Rocm) if key.is_none() && version.is_therock_only() => {
                TheRock(family::serving([]))
            }
            (None, None, None, _, SdkKind::Rocm) => AmdRepository,
            (None, None, None, _, SdkKind::Cuda) => NvidiaManifest,
            _ => return Err("an SDK has one source, but this entry gives more than one"),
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
    /// A version of two or three numbers. A nightly or a release candidate adds a suffix: `7.10.0rc2`.
    SdkVersion,
    |text| {
        let version = text.to_lowercase().trim_start_matches('v').to_owned();
        match split(&version) {
            Some(_) => Ok(version),
            None => Err(format!("`{text}` is not a version\na version looks like \"6.4.3\" or \"7.10.0rc2\"")),
        }
    }
);

impl SdkVersion {
    /// Returns the major, minor and patch numbers. A missing patch number is 0.
    pub fn numbers(&self) -> [u32; 3] {
        let (numbers, _) = split(self).unwrap_or_default();
        std::array::from_fn(|place| numbers.get(place).copied().unwrap_or(0))
    }

    /// Returns the suffix after the numbers, such as `rc2`.
    pub fn tail(&self) -> &str {
        split(self).unwrap_or_default().1
    }

    /// Returns whether AMD publishes this ROCm version only through TheRock. AMD's apt repository ends
    /// at 7.2.4.
    pub fn is_therock_only(&self) -> bool {
        self.numbers() >= [7, 3, 0] || !self.tail().is_empty()
    }

    /// Formats the version with all three numbers and any suffix.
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
