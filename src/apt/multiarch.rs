//! The Multi-Arch rules, by which packages of a foreign architecture join the native ones.
//!
//! A foreign package is named `NAME:ARCH`, as apt and dpkg name it. Its relations stay as its index
//! wrote them, so a dependency without a qualifier means the architecture of the package that has it.

use super::architecture::MultiArch;
use super::relation::{compare_versions, split_qualifier};
use super::{Index, Package, Unresolved, resolve};
use crate::config::{Arch, Request};
use crate::error::Error;

impl Package {
    /// Returns the name without its `:ARCH`.
    pub fn plain_name(&self) -> &str {
        split_qualifier(&self.name).0
    }

    /// Returns the architecture of a foreign package, or `None` for a native package.
    pub fn foreign_arch(&self) -> Option<&str> {
        split_qualifier(&self.name).1
    }

    /// Returns whether the package's architecture is `arch`. A lock does not store the architecture of
    /// a native package, so a native package from a lock matches any `arch`.
    pub(super) fn is_for(&self, arch: &str) -> bool {
        match self.foreign_arch() {
            Some(own) => own == arch,
            None => self.architecture.listed_for.is_none_or(|own| own.to_string() == arch),
        }
    }

    /// Returns whether the package's architecture suits a dependency with this qualifier. `from` is the
    /// architecture of the package that has the dependency, if that package is foreign.
    pub(super) fn fits_dependency(&self, qualifier: Option<&str>, from: Option<&str>) -> bool {
        let (is_alike, multi_arch) = (self.foreign_arch() == from, self.architecture.multi_arch);
        match qualifier {
            None => is_alike || multi_arch == MultiArch::Foreign,
            Some("any") => is_alike || multi_arch == MultiArch::Allowed,
            Some("native") => self.foreign_arch().is_none(),
            Some(arch) => self.is_for(arch),
        }
    }

    /// Returns whether a conflict with this qualifier applies to the package's architecture. A conflict
    /// that names no architecture applies to all architectures.
    pub(super) fn fits_conflict(&self, qualifier: Option<&str>) -> bool {
        matches!(qualifier, None | Some("any")) || self.fits_dependency(qualifier, None)
    }

    /// If `other` is this package for another architecture and the two cannot be installed together,
    /// returns the reason.
    pub(super) fn clash_with(&self, other: &Self) -> Option<String> {
        if self.plain_name() != other.plain_name() || self.name == other.name {
            None
        } else if [self, other].iter().any(|it| it.architecture.multi_arch != MultiArch::Same) {
            Some("only a `Multi-Arch: same` package can be installed for two architectures".into())
        } else {
            let (own, others) = (&self.version, &other.version);
            compare_versions(own, others)
                .is_ne()
                .then(|| format!("their versions must be equal, but are {own} and {others}"))
        }
    }
}

/// Works like `resolve`, but a request may be `NAME:ARCH`. A foreign package in the result has a name
/// of that form. To keep the packages of an earlier lock, first pass all of them, including the foreign
/// packages, to `Index::keep` on `native`.
pub fn resolve_multiarch(
    native: &Index,
    foreign: &[(Arch, Index)],
    requests: &[Request],
) -> Result<Vec<Package>, Unresolved> {
    let canonical = requests.iter().map(|request| {
        let name = canonical_name(native, foreign, &request.name)
            .map_err(|error| Unresolved { request: request.name.clone(), error })?;
        Ok(Request { name, ..request.clone() })
    });
    let canonical = canonical.collect::<Result<Vec<_>, _>>()?;

    let outcome = if canonical.iter().any(|request| request.name.contains(':')) {
        let others = foreign.iter().filter(|(arch, _)| Some(*arch) != native.arch());
        let packages = others.flat_map(|(arch, index)| as_foreign(index, *arch));
        resolve(&native.with(packages), &canonical)
    } else {
        resolve(native, &canonical)
    };
    outcome.map_err(|Unresolved { request, error }| {
        let position = canonical.iter().position(|it| it.name == request);
        Unresolved { request: position.map_or(request, |it| requests[it].name.clone()), error }
    })
}

/// Returns the name under which the merged index has the requested package.
fn canonical_name(native: &Index, foreign: &[(Arch, Index)], typed: &str) -> Result<String, Error> {
    let (name, arch) = match split_qualifier(typed) {
        (name, None | Some("all" | "any" | "native")) => return Ok(name.to_owned()),
        (name, Some(arch)) => (name, arch.parse::<Arch>().map_err(Error::input)?),
    };
    if native.arch() == Some(arch)
        || native.candidate(name).is_some_and(|it| it.architecture.is_all)
    {
        Ok(name.to_owned())
    } else if foreign.iter().any(|(known, _)| *known == arch) {
        Ok(format!("{name}:{arch}"))
    } else {
        Err(Error::input(format!("there is no list of {arch} packages in which to find `{typed}`")))
    }
}

/// Returns the packages of `index` under the names `NAME:ARCH`, omitting the packages with
/// `Architecture: all`. The Essential flag is cleared, because only native packages are Essential in an
/// image.
fn as_foreign(index: &Index, arch: Arch) -> impl Iterator<Item = Package> {
    index.packages().iter().filter(|it| !it.architecture.is_all).map(move |package| Package {
        name: format!("{}:{arch}", package.plain_name()),
        essential: false,
        ..package.clone()
    })
}
