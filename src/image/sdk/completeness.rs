//! Finds a package that an SDK root has lost, in a lock that has no checksum.
//!
//! Pinning skips a dependency that no repository has, and the lock does not record the skip. So an
//! absent dependency counts as lost only if the package that needs it comes from a repository that is
//! known to have all dependencies.

use std::collections::HashSet;

use super::dependencies::is_shared_library;
use super::{amd, debian};
use crate::apt::{Package, Repository, alternative_names};
use crate::config::{Distro, Sdk, SdkKind, SdkSource};
use crate::image::Lock;

/// Returns the first package or dependency that the SDK's root should have and does not.
pub fn missing_package(lock: &Lock, sdk: &Sdk) -> Option<String> {
    let root = &lock.roots.get(&sdk.name())?.packages;
    let (requested, distro) = match sdk.source().ok()? {
        SdkSource::AmdRepository => (amd::names_in_every_lock(sdk), lock.distro_or_default()),
        SdkSource::Debian(distro) => (debian::names_in_every_lock(sdk), distro),
        _ => return None,
    };
    let is_absent = |name: &&String| root.iter().all(|it| it.name != name.to_lowercase());
    if let Some(name) = requested.iter().find(is_absent) {
        return Some(name.clone());
    }

    // Only names are compared, because an edit of the image can change the versions of the distribution
    // layer's packages while the root stays the same.
    // A root from Bookworm or Jammy may depend on a library by a name that later releases have changed.
    // In an image of another release, one of the image's packages may have provided the old name, and an
    // edit may have removed that package. So such a root's libraries are not required.
    let (in_root, in_base) = (names_of(root), names_of(&lock.packages));
    let has_current_names =
        distro == lock.distro_or_default() || !matches!(distro, Distro::Bookworm | Distro::Jammy);
    let follows_libraries = has_current_names && sdk.kind == SdkKind::Rocm;
    // A dependency with no digit in its name and no version may be a virtual package, which a package
    // of another name provides.
    let is_library =
        |name: &str, need: &str| is_shared_library(name) && need.contains(char::is_numeric);
    let is_lost = |package: &Package, need: &str| {
        let mut names = alternative_names(need);
        match package.file.repository {
            _ if alternative_names(need).any(|name| in_root.contains(name)) => false,
            Repository::Other(_) => names.all(|name| amd::is_certainly_pinned(sdk, name)),
            _ if lock.image.mirror_key.is_some() => false,
            _ => names.all(|name| {
                sdk.keys.debian.is_some() && debian::is_certainly_pinned(sdk, package, name)
                    || follows_libraries && is_library(name, need) && !in_base.contains(name)
            }),
        }
    };
    let lost_by = |it: &Package| it.dependencies().find(|need| is_lost(it, need)).map(String::from);
    root.iter().find_map(lost_by)
}

/// Returns the packages' own names, and the names that the packages provide.
fn names_of(packages: &[Package]) -> HashSet<&str> {
    let provided =
        packages.iter().flat_map(|it| it.provides.split(',').flat_map(alternative_names));
    packages.iter().map(|it| &*it.name).chain(provided).collect()
}
