//! The small layer of links above the SDK layers, which makes each SDK appear where programs expect it.

use super::{CCACHE, EXCHANGE, HOME, Lock, USER, WORK};
use crate::archive::{EPOCH, Entry, Kind, Writer};
use crate::config::SdkKind;
use crate::error::Result;
use crate::store::{Blob, Store};

/// Builds the layer of links. Returns `None` for an image with no SDK.
pub fn layer(store: &Store, lock: &Lock) -> Result<Option<Blob>> {
    if lock.roots.is_empty() {
        return Ok(None);
    }
    let mut layer = Writer::new(store.draft()?, EPOCH);
    // LLVM's buildbot scripts read `/buildbot/Externals`, and build in `/buildbot`.
    let of_user = |path| Entry { owner: (USER, USER), ..Entry::new(path, Kind::Directory) };
    layer.add(of_user("buildbot"), &mut std::io::empty())?;
    layer.symlink("buildbot/Externals", "/Externals")?;

    // AMD's programs expect their ROCm version at `/opt/rocm-VERSION`.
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

/// Returns each directory of the image that belongs to the worker's user, parents first.
pub fn user_directories(lock: &Lock) -> Vec<&'static str> {
    let mut directories = vec![WORK, CCACHE, HOME, EXCHANGE, "/botyard/results"];
    directories.extend((!lock.roots.is_empty()).then_some("/buildbot"));
    directories.extend(lock.image.default_rocm().map(|_| "/Externals/hip/managed"));
    directories
}

/// Returns the major version of the image's g++. The test suite's External/CUDA builds a variant of its
/// tests for each `gcc-VERSION/bin/gcc`.
pub fn gcc_version(lock: &Lock) -> Option<&str> {
    let installed =
        lock.packages.iter().find(|package| package.name == "g++").map(|it| &it.version);
    let version = installed.or_else(|| lock.base.as_ref()?.packages.get("g++"))?;
    version.rsplit(':').next()?.split('.').next()
}
