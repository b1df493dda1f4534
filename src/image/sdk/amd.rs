//! ROCm from AMD's apt repository, which has a directory for each release. The URLs and the package
//! names follow AMD's guide to installing several versions on Ubuntu.

use super::SdkPinner;
use crate::apt::{Package, Repository, Suite};
use crate::config::{Distro, Key, PublicUrl};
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

        let (image, arch) = (&self.lock.image, self.lock.arch());
        let mut suites = self.locking.distro_suites(image.distro, arch, &[]).await?;
        suites.push(Suite {
            repository: repository.clone(),
            name: suite_for(image.distro).to_owned(),
            components: vec!["main".to_owned()],
            keys: self.locking.keyring(&key).await?,
            priority: PRIORITY,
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

        let asked = self.sdk.keys.packages.iter().map(|name| name.trim_end_matches(&*version));
        let names: Vec<_> =
            NEEDED.into_iter().chain(asked).map(|it| format!("{it}{version}")).collect();
        let seeds = super::dependencies::named(&index, &names)?;
        self.with_dependencies(&index, seeds, |package| package.file.repository == repository)
    }
}

/// AMD builds only for Ubuntu, so a Debian release uses the suite of an earlier Ubuntu release.
fn suite_for(distro: Distro) -> &'static str {
    match distro {
        Distro::Bookworm | Distro::Jammy => "jammy",
        Distro::Trixie | Distro::Forky | Distro::Noble => "noble",
    }
}
