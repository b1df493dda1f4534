//! ROCm from AMD's apt repository, which has a directory for each release. The URLs and the package
//! names follow AMD's guide to installing several versions on Ubuntu.

use super::SdkPinner;
use crate::apt::{Package, Repository, Signer, Suite};
use crate::config::{Distro, Key, PublicUrl, Sdk};
use crate::error::Result;
use crate::store::join_url;

const SITE: &str = "https://repo.radeon.com/rocm";
const FINGERPRINT: &str = "CA8BB4727A47B4D09B4EE8969386B48A1A693C5C";
/// AMD's packages must take precedence over the distribution's packages of the same names.
const PRIORITY: i32 = 600;

/// The packages that External/HIP and OpenMP offloading need. ROCm 7.1.0's meta-packages omit hip-dev.
const NEEDED: [&str; 8] = [
    "hip-dev",
    "hipify-clang",
    "hsa-rocr-dev",
    "rocm-core",
    "rocm-device-libs",
    "rocm-hip-runtime",
    "rocm-hip-runtime-dev",
    "rocminfo",
];

impl SdkPinner<'_> {
    pub(super) async fn amd_packages(&self) -> Result<Vec<Package>> {
        let (site, version) = (self.site(SITE), self.sdk.keys.version.in_full());
        let key = self.sdk.keys.key.clone().unwrap_or_else(|| Key {
            path: None,
            url: Some(PublicUrl(join_url(&site, "rocm.gpg.key"))),
            fingerprint: FINGERPRINT.parse().expect("a constant"),
        });
        // The directory's name omits a final `.0`, but the package names include it.
        let releases = join_url(&site, "apt");
        let directory = join_url(&releases, version.strip_suffix(".0").unwrap_or(&version));
        let repository = Repository::Other(directory.into());

        let (distro, arch) = (self.lock.distro_or_default(), self.lock.arch());
        let mut suites = self.locking.distro_suites(distro, arch, &[]).await?;
        suites.push(Suite {
            repository: repository.clone(),
            name: suite_for(distro).to_owned(),
            components: vec!["main".to_owned()],
            keys: self.locking.keyring(&key).await?,
            signer: Signer::Other,
            priority: Some(PRIORITY),
            is_optional: false,
        });
        let index = match self.locking.fetcher.apt.index(&suites, arch).await {
            Ok(index) => index,
            Err(error) => {
                let known = self.listed_versions(&releases, "href=\"", "/").await;
                let is_unknown =
                    !known.is_empty() && known.iter().all(|it| it.in_full() != version);
                return Err(if is_unknown { self.unknown_version(releases, known) } else { error });
            }
        };

        let seeds = super::dependencies::named(&index, &versioned_names(self.sdk, NEEDED))?;
        self.with_dependencies(&index, seeds, |package| package.file.repository == repository)
    }
}

/// Returns the full names of the `usual` packages and of the packages that the SDK asks for.
fn versioned_names<'a>(sdk: &'a Sdk, usual: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let version = sdk.keys.version.in_full();
    let asked = sdk.keys.packages.iter().map(|name| name.trim_end_matches(&*version));
    usual.into_iter().chain(asked).map(|it| format!("{it}{version}")).collect()
}

/// Returns the packages that every lock of this SDK must have. hip-dev is not among them, because
/// botyard 0.1.0 did not ask for it.
pub(super) fn names_in_every_lock(sdk: &Sdk) -> Vec<String> {
    versioned_names(sdk, NEEDED.into_iter().filter(|name| *name != "hip-dev"))
}

/// Returns whether an SDK root must have the dependency `name`, which is so for AMD's packages of this
/// ROCm version. If the SDK's signing key is not AMD's, the repository is a copy that may be incomplete,
/// so no dependency is required.
pub(super) fn is_certainly_pinned(sdk: &Sdk, name: &str) -> bool {
    let is_amds = |key: &Key| FINGERPRINT.parse().is_ok_and(|it| key.fingerprint == it);
    sdk.keys.key.as_ref().is_none_or(is_amds) && name.ends_with(&*sdk.keys.version.in_full())
}

/// AMD builds only for Ubuntu, so a Debian release uses the suite of an earlier Ubuntu release.
fn suite_for(distro: Distro) -> &'static str {
    match distro {
        Distro::Bookworm | Distro::Jammy => "jammy",
        Distro::Bullseye | Distro::Focal => "focal",
        Distro::Bionic => "bionic",
        _ => "noble",
    }
}
