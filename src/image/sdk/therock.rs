//! ROCm from a TheRock tarball. The download sites are those in TheRock's `RELEASES.md`. The downloads
//! have moved to new sites twice, and old files stayed at the old sites.

use super::{Inputs, SdkPinner};
use crate::config::{Location, SdkVersion};
use crate::error::{Error, Result};
use crate::image::input::PinnedInput;
use crate::store::join_url;

impl SdkPinner<'_> {
    /// TheRock publishes no checksums. Unless the image gives `sha256`, the first
    /// download sets the hash.
    pub(super) async fn therock_tarball(&self, family: &str) -> Result<Inputs> {
        let (keys, downloader) = (&self.sdk.keys, &self.locking.fetcher.downloader);
        let mut sites: Vec<_> = sites(&keys.version).iter().map(|it| self.site(it)).collect();
        sites.dedup();
        let start = format!("therock-dist-linux-{}-", therock_spelling(family));
        // The lock must record which site has the tarball. So if there are several candidate sites, the
        // tarball is downloaded even when the store has a copy.
        let stored = keys.sha256.filter(|_| sites.len() == 1);
        let (mut known, mut first_error) = (Vec::new(), None);
        for site in &sites {
            let url = join_url(site, &format!("{start}{}.tar.gz", keys.version.in_full()));
            match PinnedInput::download(downloader, &url, stored).await {
                Ok(Some(input)) => {
                    input.check(keys.sha256).map_err(Error::environment)?;
                    return Ok([(Location::Url(url), input)].into());
                }
                Ok(None) => {}
                // An object store answers 403 for a file that it does not have, so the next site is
                // tried even after an error.
                Err(error) => first_error = first_error.or(Some(error)),
            }
            known.extend(self.listed_versions(site, &start, ".tar.gz").await);
        }
        let is_unlisted = !known.is_empty() && !known.contains(&keys.version);
        let place = format_args!("{} for {family}", sites[0]);
        let hint = known.is_empty().then_some(
            "the site lists no tarball of that family; set `therock` to a family such as gfx90a, gfx94X-dcgpu or multiarch"
        );
        let unknown = || self.unknown_version(place, known).hint_if(hint.map(str::to_owned));
        Err(first_error.filter(|_| !is_unlisted).unwrap_or_else(unknown))
    }
}

/// Returns a family's name as TheRock spells it: in lower case except for the wildcard, as in
/// `gfx94X-dcgpu`.
fn therock_spelling(family: &str) -> String {
    let family = family.to_lowercase();
    family
        .strip_prefix("gfx")
        .map_or(family.clone(), |rest| format!("gfx{}", rest.replace('x', "X")))
}

/// Returns the sites that may have this version, the likeliest first.
fn sites(version: &SdkVersion) -> Vec<String> {
    let (old, new, moved_at) = match version.tail() {
        "" => ("repo.amd.com/rocm", "stable.repo.amd.com", [10, 0, 0]),
        tail if tail.starts_with("rc") => {
            ("rocm.prereleases.amd.com", "rc.repo.amd.com", [10, 1, 0])
        }
        _ => ("rocm.nightlies.amd.com", "nightly.repo.amd.com", [10, 1, 0]),
    };
    let [by_family, together] = ["", "-multi-arch"].map(|it| format!("https://{old}/tarball{it}"));
    match version.numbers() {
        numbers if numbers >= moved_at => vec![format!("https://{new}/rocm/core/tarball")],
        numbers if numbers >= [7, 13, 0] => vec![together, by_family],
        _ => vec![by_family],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_release_is_sought_at_the_site_of_its_time() {
        for (version, site) in [
            ("7.10.0", "repo.amd.com/rocm/tarball"),
            ("7.10.0rc2", "rocm.prereleases.amd.com/tarball"),
            ("7.14.1", "repo.amd.com/rocm/tarball-multi-arch"),
            ("10.0.0a20260701", "rocm.nightlies.amd.com/tarball-multi-arch"),
            ("10.0.0", "stable.repo.amd.com/rocm/core/tarball"),
            ("10.0.0rc1", "rocm.prereleases.amd.com/tarball-multi-arch"),
            ("10.1.0rc0", "rc.repo.amd.com/rocm/core/tarball"),
            ("10.1.0a20260823", "nightly.repo.amd.com/rocm/core/tarball"),
        ] {
            assert_eq!(sites(&version.parse().unwrap())[0], format!("https://{site}"));
        }
    }
}
