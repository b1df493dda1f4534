//! A binary package, as an index lists it and as a lock keeps it.

use std::cmp::Ordering;

use deb822_fast::borrowed::{BorrowedParagraph, iter_paragraphs_borrowed};
use jiff::Timestamp;

use super::Repository;
use super::relation::{self, Relation, compare_versions};
use crate::config::Arch;
use crate::error::{Error, Result};
use crate::store::{Blob, Digest};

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
    pub name: String,
    pub version: String,
    /// The installation stage. Each stage is configured before the next, and stage 0 is
    /// the Essential set.
    pub stage: u32,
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

    /// Returns whether the package satisfies `relation`, by its name or through `Provides`. A relation
    /// with a version matches only a `Provides` entry that has a version.
    pub(super) fn satisfies(&self, relation: Relation) -> bool {
        let is_provided = |provided: Relation| {
            provided.name == relation.name
                && provided
                    .bound
                    .map_or(relation.bound.is_none(), |(_, version)| relation.allows(version))
        };
        (self.name == relation.name && relation.allows(&self.version))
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

pub fn paragraphs(text: &str) -> impl Iterator<Item = Result<BorrowedParagraph<'_>>> {
    iter_paragraphs_borrowed(text).map(|paragraph| paragraph.map_err(Error::environment))
}

/// Parses a field whose lines are `HASH SIZE PATH`.
pub fn checksums<'a>(
    paragraph: &'a BorrowedParagraph,
    field: &str,
) -> impl Iterator<Item = (String, Blob)> + use<'a> {
    let lines = paragraph.get_field(field).map(|field| field.lines()).unwrap_or_default();
    lines.iter().filter_map(|line| {
        let mut words = line.split_whitespace();
        let blob = Blob { sha256: words.next()?.parse().ok()?, size: words.next()?.parse().ok()? };
        Some((words.next()?.to_owned(), blob))
    })
}

/// Parses a `Packages` file. An entry with no SHA-256 cannot be pinned, so it is skipped.
pub fn parse_all(text: &str, arch: Arch, origin: &IndexOrigin) -> Result<Vec<Package>> {
    let arch = arch.to_string();
    let package = |paragraph: BorrowedParagraph| {
        let one = |name| paragraph.get_single(name).map(str::trim);
        let list =
            |name| paragraph.get_field(name).map(|it| it.lines().join(" ")).unwrap_or_default();
        one("Architecture").filter(|found| *found == arch || *found == "all")?;
        let blob = Blob { sha256: one("SHA256")?.parse().ok()?, size: one("Size")?.parse().ok()? };
        let ranks = ["required", "important", "standard", "optional"];
        let conflicts = [list("Conflicts"), list("Breaks")].join(", ");
        Some(Package {
            name: one("Package")?.to_owned(),
            version: one("Version")?.to_owned(),
            stage: 0,
            file: origin.file(one("Filename")?.to_owned(), blob),
            essential: one("Essential") == Some("yes"),
            pre_depends: list("Pre-Depends"),
            depends: list("Depends"),
            provides: list("Provides"),
            conflicts: conflicts.trim_matches([',', ' ']).to_owned(),
            rank: ranks.iter().take_while(|rank| one("Priority") != Some(rank)).count() as u8,
            priority: origin.priority,
        })
    };
    paragraphs(text).filter_map(|paragraph| paragraph.map(package).transpose()).collect()
}
