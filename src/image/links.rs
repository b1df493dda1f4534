//! The small layer above the SDKs, which puts them where other programs look.

use super::{Lock, USER};
use crate::archive::{EPOCH, Entry, Kind, Writer};
use crate::config::SdkKind;
use crate::error::Result;
use crate::store::{Blob, Store};

/// None for an image with no SDK.
pub fn layer(store: &Store, lock: &Lock) -> Result<Option<Blob>> {
    if lock.roots.is_empty() {
        return Ok(None);
    }
    let mut layer = Writer::new(store.draft()?, EPOCH);
    // Upstream's scripts look for Externals here, and build beside it.
    let of_user = |path| Entry { owner: (USER, USER), ..Entry::new(path, Kind::Directory) };
    layer.add(of_user("buildbot"), &mut std::io::empty())?;
    layer.symlink("buildbot/Externals", "/Externals")?;

    // AMD's programs expect their own version under /opt.
    for sdk in lock.image.sdks().filter(|sdk| sdk.kind == SdkKind::Rocm) {
        layer.symlink(format!("opt/{}", sdk.name()), sdk.root())?;
    }
    if let Some(sdk) = lock.image.default_rocm() {
        layer.symlink("opt/rocm", sdk.root())?;
        if lock.version.has_managed_directory() {
            layer.add(of_user("Externals/hip/managed"), &mut std::io::empty())?;
        }
    }
    if let Some(major) = gcc_version(lock).filter(|_| !lock.image.cuda.is_empty()) {
        layer.symlink(format!("Externals/cuda/gcc-{major}"), "/usr")?;
    }
    layer.finish()?.keep().map(Some)
}

/// External/CUDA makes a variant of its tests for each `gcc-VERSION/bin/gcc`.
pub fn gcc_version(lock: &Lock) -> Option<&str> {
    lock.packages.iter().find(|package| package.name == "g++")?.plain_version().split('.').next()
}
