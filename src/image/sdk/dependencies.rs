//! Finds the packages that an SDK root needs in addition to the requested packages.
//!
//! A root includes the shared libraries that the distribution layer lacks. So adding a root never
//! changes the distribution layer, and two roots can come from different distribution releases.

use std::collections::BTreeMap;
use std::ops::Deref;

use super::SdkPinner;
use crate::apt::{Index, Package, installed_package};
use crate::error::{Error, Result};
use crate::image::Lock;
use crate::ui;

/// A process loads the distribution layer's copy of these libraries first, so a root's copy would be
/// ignored.
const DISTRIBUTION_LIBRARIES: [&str; 3] = ["libc6", "libgcc-s1", "libstdc++6"];

pub fn named<'a>(index: &'a Index, names: &[impl Deref<Target = str>]) -> Result<Vec<&'a Package>> {
    let find = |name: &str| {
        index.candidate(&name.to_lowercase()).ok_or_else(|| {
            Error::input(format!("there is no package called `{name}`"))
                .hint_if(ui::suggestion(name, index.names()))
        })
    };
    names.iter().map(|name| find(name)).collect()
}

impl SdkPinner<'_> {
    /// Returns `pending` and its dependencies, sorted by name. A dependency is included only if it is
    /// part of the SDK (`is_own`) or is a shared library that the distribution layer lacks.
    pub(super) fn with_dependencies<'a>(
        &self,
        index: &'a Index,
        mut pending: Vec<&'a Package>,
        is_own: impl Fn(&Package) -> bool,
    ) -> Result<Vec<Package>> {
        let base = Index::new(
            self.lock.packages.iter().cloned().chain(packages_of_base(self.lock)).collect(),
        );
        let mut taken = BTreeMap::new();
        while let Some(package) = pending.pop() {
            if taken.insert(&package.name, package.clone()).is_some() {
                continue;
            }
            for need in package.dependencies() {
                match index.satisfier(need) {
                    Some(found) if is_own(found) => pending.push(found),
                    _ if base.satisfier(need).is_some() => {}
                    _ if DISTRIBUTION_LIBRARIES
                        .contains(&need.split(' ').next().unwrap_or_default()) =>
                    {
                        let (name, distro) = (
                            &package.name,
                            self.lock
                                .image
                                .distro
                                .map_or("the base".to_owned(), |it| it.to_string()),
                        );
                        return Err(Error::input(format!(
                            "{name} needs `{need}`, which {distro} lacks"
                        ))
                        .hint("choose a newer `distro` or base, or an older SDK"));
                    }
                    Some(found) if is_shared_library(&found.name) => pending.push(found),
                    None if is_shared_library(need) => ui::warn(format_args!(
                        "{}: {} needs `{need}`, which no repository has",
                        self.sdk, package.name
                    )),
                    _ => {}
                }
            }
        }
        Ok(taken.into_values().collect())
    }
}

/// Returns the packages of the lock's base image. For a base without dpkg, the result describes the C
/// library by its version, and assumes that the base has recent libraries of GCC.
fn packages_of_base(lock: &Lock) -> Vec<Package> {
    let Some(base) = &lock.base else { return Vec::new() };
    let assumed = base.glibc.iter().filter(|_| base.packages.is_empty());
    let assumed =
        assumed.flat_map(|glibc| [("libc6", &**glibc), ("libgcc-s1", "99"), ("libstdc++6", "99")]);
    let listed = base.packages.iter().map(|(name, version)| (&**name, &**version));
    listed.chain(assumed).filter_map(|(name, version)| installed_package(name, version)).collect()
}

pub fn is_shared_library(name: &str) -> bool {
    (name.starts_with("lib") || name.starts_with("zlib"))
        && !["-dev", "-perl"].iter().any(|kind| name.contains(kind))
}
