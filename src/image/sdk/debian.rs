//! ROCm and CUDA from a distribution's packages. Each distribution release has one version of each SDK.

use super::SdkPinner;
use super::dependencies::named;
use crate::apt::{Index, Package};
use crate::config::{Distro, Sdk, SdkKind, SdkVersion};
use crate::error::Result;

/// The usual packages of an SDK. The first package in each list determines the SDK's version. Older
/// distribution releases lack some of the other packages.
const ROCM: [&str; 5] =
    ["libamdhip64-dev", "libamd-comgr-dev", "libhsa-runtime-dev", "hipify-perl", "rocminfo"];
const CUDA: [&str; 5] =
    ["nvidia-cuda-toolkit", "nvidia-cuda-dev", "libcu++-dev", "libcub-dev", "libthrust-dev"];

/// The name prefixes of the runtime libraries, whose full names end in a version. An SDK root always has
/// its own copy of these libraries, even if the distribution layer has them too.
const ROCM_RUNTIME: [&str; 4] = ["libamd-comgr", "libamdhip64", "libhiprtc", "libhsa"];
const CUDA_RUNTIME: [&str; 3] = ["libcudart", "libcurand", "libnvvm"];

impl SdkPinner<'_> {
    pub(super) async fn debian_packages(&self, distro: Distro) -> Result<Vec<Package>> {
        let (usual, component) = match self.sdk.kind {
            SdkKind::Rocm => (ROCM, None),
            SdkKind::Cuda => {
                (CUDA, Some(if distro.is_ubuntu() { "multiverse" } else { "non-free" }))
            }
        };
        let components: Vec<_> = component.iter().flat_map(|name| name.parse()).collect();
        let suites = self.locking.distro_suites(distro, self.lock.arch(), &components).await?;
        let index = self.locking.fetcher.apt.index(&suites, self.lock.arch()).await?;

        let offered = index.candidate(usual[0]).and_then(|it| self.version_of(it));
        if !offered.as_ref().is_some_and(|offered| self.is_asked_for(offered)) {
            return Err(self.unknown_version(distro, Vec::from_iter(offered)));
        }
        let mut seeds: Vec<&Package> = usual.iter().filter_map(|it| index.candidate(it)).collect();
        seeds.extend(named(&index, &self.sdk.keys.packages)?);
        match self.sdk.kind {
            SdkKind::Rocm => {
                // The device libraries must be for the LLVM version that matches this HIP. hipcc
                // depends on the right package, so the package is looked up among hipcc's dependencies.
                let libraries = dependencies(&index, "hipcc", &["rocm-device-libs"]).next();
                seeds.extend(libraries.or(index.candidate("rocm-device-libs")));
                self.with_dependencies(&index, seeds, |it| starts_with_any(&it.name, &ROCM_RUNTIME))
            }
            // Only the runtime libraries are added. The other dependencies are the driver, and
            // gigabytes of libraries that clang does not use.
            SdkKind::Cuda => {
                seeds.extend(dependencies(&index, "nvidia-cuda-dev", &CUDA_RUNTIME));
                Ok(seeds.into_iter().cloned().collect())
            }
        }
    }

    /// ROCm's packages have versions like `5.7.1-6`. CUDA's are like `12.4.131~12.4.1-2`, where the
    /// toolkit's version comes second.
    fn version_of(&self, package: &Package) -> Option<SdkVersion> {
        let mut parts = package.plain_version().split(['-', '+', '~']);
        parts.nth(usize::from(self.sdk.kind == SdkKind::Cuda))?.parse().ok()
    }

    /// Returns whether `offered` is the requested version. A CUDA request may omit the patch number.
    fn is_asked_for(&self, offered: &SdkVersion) -> bool {
        let asked = &self.sdk.keys.version;
        asked.in_full() == offered.in_full()
            || (self.sdk.kind == SdkKind::Cuda && offered.starts_with(&format!("{asked}.")))
    }
}

pub(super) fn names_in_every_lock(sdk: &Sdk) -> Vec<String> {
    let first = if sdk.kind == SdkKind::Rocm { ROCM[0] } else { CUDA[0] };
    sdk.keys.packages.iter().map(|name| &**name).chain([first]).map(String::from).collect()
}

/// Returns whether an SDK root that has `package` must also have the dependency `name`, even if the
/// distribution layer has that dependency too.
pub(super) fn is_certainly_pinned(sdk: &Sdk, package: &Package, name: &str) -> bool {
    match sdk.kind {
        SdkKind::Rocm => ROCM.contains(&name) || starts_with_any(name, &ROCM_RUNTIME),
        SdkKind::Cuda => {
            CUDA.contains(&name)
                || package.name == "nvidia-cuda-dev" && starts_with_any(name, &CUDA_RUNTIME)
        }
    }
}

/// Returns the dependencies of the package `name` whose names have one of the prefixes.
fn dependencies<'a>(
    index: &'a Index,
    name: &str,
    starts: &'a [&str],
) -> impl Iterator<Item = &'a Package> {
    let names = index.candidate(name).into_iter().flat_map(Package::dependency_names);
    names.filter(|name| starts_with_any(name, starts)).filter_map(|name| index.candidate(name))
}

fn starts_with_any(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}
