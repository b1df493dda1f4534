//! ROCm and CUDA roots. Each source has a module that pins its files, and `layer`
//! builds a root from them.

mod amd;
mod completeness;
mod debian;
mod dependencies;
mod layer;
mod layout;
mod nvidia;
mod therock;

use std::collections::BTreeMap;

use url::Url;

pub use self::completeness::missing_package;
use super::input::PinnedInput;
use super::lock::SdkRoot;
use super::{ImageLocker, Lock};
use crate::apt::Package;
use crate::config::{Location, Sdk, SdkKeys, SdkSource, SdkVersion};
use crate::error::{Error, Result};
use crate::store::{constant_url, join_url};
use crate::ui;

/// The most versions that a hint lists. The hint shows the versions nearest to the requested version.
const MAX_HINT_VERSIONS: usize = 12;

type Inputs = BTreeMap<Location, PinnedInput>;

pub struct SdkPinner<'a> {
    pub locking: &'a ImageLocker<'a>,
    pub sdk: &'a Sdk,
    /// The lock in progress, which already has the base packages and the image's named inputs.
    pub lock: &'a Lock,
}

impl SdkPinner<'_> {
    /// Returns the SDK's root, and the inputs to add to the lock.
    pub async fn pin(&self, earlier: Option<&Lock>) -> Result<(SdkRoot, Inputs)> {
        let of_packages = |packages| (SdkRoot { packages, ..SdkRoot::default() }, Inputs::new());
        let of_archives = |inputs: Inputs| {
            (SdkRoot { archives: inputs.keys().cloned().collect(), ..SdkRoot::default() }, inputs)
        };
        let source = self.sdk.source().map_err(Error::input)?;
        Ok(match (source, earlier.and_then(|earlier| self.reusable_root(earlier))) {
            (SdkSource::Tree(location), _) => of_archives([self.lock.input(&location)?].into()),
            (_, Some(reused)) => reused,
            (SdkSource::AmdRepository, _) => of_packages(self.amd_packages().await?),
            (SdkSource::Debian(distro), _) => of_packages(self.debian_packages(distro).await?),
            (SdkSource::TheRock(family), _) => of_archives(self.therock_tarball(&family).await?),
            (SdkSource::NvidiaManifest, _) => of_archives(self.nvidia_components().await?),
        })
    }

    /// Returns the earlier lock's root if it can be reused. A root that is made of packages uses
    /// libraries from the distribution layer or the base image. So such a root is pinned again if the
    /// distribution layer loses one of these libraries, or if the base image changes.
    fn reusable_root(&self, earlier: &Lock) -> Option<(SdkRoot, Inputs)> {
        let contents = |keys: &SdkKeys| SdkKeys { link: None, ..keys.clone() };
        let is_same =
            |it: Sdk| it.kind == self.sdk.kind && contents(&it.keys) == contents(&self.sdk.keys);
        let root =
            earlier.roots.get(&self.sdk.name()).filter(|_| earlier.image.sdks().any(is_same))?;
        let has = |packages: &[Package], name: &str| packages.iter().any(|it| it.name == name);
        let mut needed = root.packages.iter().flat_map(Package::dependency_names);
        let has_new_base = !root.packages.is_empty() && earlier.base != self.lock.base;
        if has_new_base
            || needed.any(|name| has(&earlier.packages, name) && !has(&self.lock.packages, name))
        {
            return None;
        }
        let inputs = root.archives.iter().map(|location| earlier.input(location).ok());
        Some((root.clone(), inputs.collect::<Option<_>>()?))
    }

    /// Returns the SDK's `url` if it is set, and otherwise the vendor's site.
    fn site(&self, real: &str) -> Url {
        self.sdk.keys.url.as_ref().map_or_else(|| constant_url(real), |url| url.0.clone())
    }

    /// Returns the versions that appear between `before` and `after` in a web directory's listing.
    async fn listed_versions(&self, directory: &Url, before: &str, after: &str) -> Vec<SdkVersion> {
        let mut url = join_url(directory, "");
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        // Failures are ignored: a site may forbid listings, and the list only improves an error message.
        let page = self.locking.fetcher.downloader.read_uncached(&url).await.ok().flatten();
        let page = String::from_utf8_lossy(&page.unwrap_or_default()).into_owned();
        page.split(before)
            .skip(1)
            .filter_map(|rest| rest.split_once(after)?.0.parse().ok())
            .collect()
    }

    fn unknown_version(&self, place: impl std::fmt::Display, mut known: Vec<SdkVersion>) -> Error {
        let order = |version: &SdkVersion| (version.numbers(), version.tail().to_owned());
        known.sort_by_key(order);
        known.dedup();
        let place_in_list = known.partition_point(|it| order(it) < order(&self.sdk.keys.version));
        let end = (place_in_list + MAX_HINT_VERSIONS / 2).max(MAX_HINT_VERSIONS).min(known.len());
        let near = &known[end.saturating_sub(MAX_HINT_VERSIONS)..end];
        let hint = match known.len() - near.len() {
            _ if known.is_empty() => {
                "the source lists no versions; check the SDK's settings".to_owned()
            }
            0 => format!("it has {}", ui::list(near)),
            more => format!("it has {}, and {more} others", ui::list(near)),
        };
        Error::input(format!("no {} in {place}", self.sdk)).hint(hint)
    }
}
