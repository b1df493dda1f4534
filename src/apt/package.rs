//! A binary package, as an index lists it and as a lock keeps it.

use std::cmp::Ordering;

use jiff::Timestamp;

use super::Repository;
use super::architecture::{Architecture, MultiArch};
use super::checksum::ListedFile;
use super::control::{self, Stanza};
use super::relation::{self, Relation, compare_versions};
use crate::config::Arch;
use crate::error::Result;
use crate::store::{Blob, Digest, Sha512};

/// A file in a repository.
#[derive(Clone, Debug, PartialEq)]
pub struct RemoteFile {
    pub repository: Repository,
    pub path: String,
    pub sha256: Digest,
    pub size: u64,
    /// The date of an index that listed the file. A snapshot service finds the file by this date.
    pub seen: Option<Timestamp>,
}

impl RemoteFile {
    pub fn blob(&self) -> Blob {
        Blob { sha256: self.sha256, size: self.size }
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// A binary package. A lock stores the package's relations too, so that the package can be kept when the
/// image changes, even after the repository has dropped it.
#[derive(Clone, Debug, PartialEq)]
pub struct Package {
    /// The name, which ends in `:ARCH` for a package of a foreign architecture.
    pub name: String,
    pub version: String,
    /// The installation stage. Each stage is configured before the next, and stage 0 is
    /// the Essential set.
    pub stage: u32,
    /// The image's layer that has the package. Layer 0 is the distribution layer, and each other
    /// layer was added later.
    pub layer: u32,
    pub file: RemoteFile,
    pub essential: bool,
    pub pre_depends: String,
    pub depends: String,
    pub provides: String,
    /// The `Conflicts` and `Breaks` fields, which are equivalent in a fresh installation.
    pub conflicts: String,
    /// The `Priority` field: 0 for required, up to 4 for extra.
    pub rank: u8,
    /// The priority of the package's suite.
    pub priority: i32,
    pub architecture: Architecture,
    /// The file's hash, if the index gives no SHA-256. While this is set, `file.sha256` is a
    /// placeholder, which `Apt::complete_hashes` replaces.
    pub sha512: Option<Sha512>,
}

impl Package {
    /// Returns the groups in `Pre-Depends` and `Depends`. Each group is a choice among alternatives.
    pub fn dependencies(&self) -> impl Iterator<Item = &str> {
        relation::groups(&self.pre_depends).chain(relation::groups(&self.depends))
    }

    /// Returns every package name that occurs in the dependencies.
    pub fn dependency_names(&self) -> impl Iterator<Item = &str> {
        self.dependencies().flat_map(relation::alternative_names)
    }

    /// Returns the version without its Debian epoch.
    pub fn plain_version(&self) -> &str {
        self.version.split_once(':').map_or(&self.version, |(_, rest)| rest)
    }

    /// Returns whether the package matches the name and version of `relation`, by its own name or
    /// through `Provides`. A relation with a version matches only a `Provides` entry that has a version.
    /// `fits` says whether the package's own architecture is one that the relation accepts.
    pub(super) fn satisfies(&self, relation: Relation, fits: bool) -> bool {
        let is_provided = |provided: Relation| {
            let fits = match provided.qualifier {
                None | Some("any" | "native") => fits,
                Some(arch) => relation.qualifier == Some(arch) || (fits && self.is_for(arch)),
            };
            fits && provided.name.eq_ignore_ascii_case(relation.name)
                && provided
                    .bound
                    .map_or(relation.bound.is_none(), |(_, version)| relation.allows(version))
        };
        let is_named = self.plain_name().eq_ignore_ascii_case(relation.name);
        (fits && is_named && relation.allows(&self.version))
            || relation::each(&self.provides).any(is_provided)
    }

    /// Orders the versions of one package as apt does, the candidate first.
    pub(super) fn preference(&self, other: &Self) -> Ordering {
        other
            .priority
            .cmp(&self.priority)
            .then_with(|| compare_versions(&other.version, &self.version))
    }
}

/// The properties that all entries of one index share.
#[derive(Clone)]
pub struct IndexOrigin {
    pub repository: Repository,
    pub seen: Option<Timestamp>,
    pub priority: i32,
}

impl IndexOrigin {
    pub fn file(&self, path: String, Blob { sha256, size }: Blob) -> RemoteFile {
        RemoteFile { repository: self.repository.clone(), path, sha256, size, seen: self.seen }
    }
}

/// Parses a `Packages` file. An entry with neither SHA-256 nor SHA-512 cannot be trusted, so it is
/// skipped.
pub fn parse_all(text: &str, arch: Arch, origin: &IndexOrigin) -> Result<Vec<Package>> {
    let arch_name = arch.to_string();
    control::parse(text, |stanza: Stanza| {
        let found = stanza.value("Architecture").filter(|it| *it == arch_name || *it == "all")?;
        let listed = ListedFile::of_package(&stanza)?;
        let ranks = ["required", "important", "standard", "optional"];
        let rank = stanza.value("Priority");
        let conflicts = [stanza.joined("Conflicts"), stanza.joined("Breaks")].join(", ");
        Some(Package {
            name: stanza.value("Package").filter(|name| !name.contains(':'))?.to_lowercase(),
            version: stanza.value("Version")?.to_owned(),
            stage: 0,
            layer: 0,
            file: origin.file(stanza.value("Filename")?.to_owned(), listed.provisional_blob()),
            essential: stanza.flag("Essential") == Some(true),
            pre_depends: stanza.joined("Pre-Depends"),
            depends: stanza.joined("Depends"),
            provides: stanza.joined("Provides"),
            conflicts: conflicts.trim_matches([',', ' ']).to_owned(),
            rank: ranks.iter().take_while(|it| rank != Some(it)).count() as u8,
            priority: origin.priority,
            architecture: Architecture {
                listed_for: Some(arch),
                is_all: found == "all",
                multi_arch: MultiArch::of_field(stanza.value("Multi-Arch")),
            },
            sha512: listed.only_sha512(),
        })
    })
}
