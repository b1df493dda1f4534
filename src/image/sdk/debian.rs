//! ROCm and CUDA from a distribution's packages. A release has one version of each.

use super::Pinner;
use super::dependencies::named;
use crate::apt::{Index, Package};
use crate::config::{Distro, SdkKind, SdkVersion};
use crate::error::Result;

/// The first gives the version. Older releases lack some of the others.
const ROCM: [&str; 5] =
    ["libamdhip64-dev", "libamd-comgr-dev", "libhsa-runtime-dev", "hipify-perl", "rocminfo"];
const CUDA: [&str; 5] =
    ["nvidia-cuda-toolkit", "nvidia-cuda-dev", "libcu++-dev", "libcub-dev", "libthrust-dev"];

/// The beginnings of names that end in a version. A root has its own, whatever the base has.
const ROCM_RUNTIME: [&str; 4] = ["libamd-comgr", "libamdhip64", "libhiprtc", "libhsa"];
const CUDA_RUNTIME: [&str; 3] = ["libcudart", "libcurand", "libnvvm"];

impl Pinner<'_> {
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
                // hipcc knows which LLVM's device libraries go with this HIP.
                let libraries = dependencies(&index, "hipcc", &["rocm-device-libs"]).next();
                seeds.extend(libraries.or(index.candidate("rocm-device-libs")));
                self.with_dependencies(&index, seeds, |it| starts_with_any(&it.name, &ROCM_RUNTIME))
            }
            // The rest of what it depends on is the driver, and gigabytes that clang does not use.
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

    /// CUDA goes by two numbers, so those are enough to ask for it.
    fn is_asked_for(&self, offered: &SdkVersion) -> bool {
        let asked = &self.sdk.keys.version;
        asked.in_full() == offered.in_full()
            || (self.sdk.kind == SdkKind::Cuda && offered.starts_with(&format!("{asked}.")))
    }
}

/// What a package depends on, among the names that begin in these ways.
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
