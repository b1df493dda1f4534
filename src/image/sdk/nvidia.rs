//! CUDA from NVIDIA's redistributable archives. Each release's manifest gives the archives' hashes, so
//! pinning downloads no archive.

use serde_json::Value;

use super::{Inputs, SdkPinner};
use crate::config::{Arch, Location};
use crate::error::{Error, Result};
use crate::store::{Blob, join_url};
use crate::ui;

const SITE: &str = "https://developer.download.nvidia.com/compute/cuda/redist";

/// `libcurand` is needed because clang's CUDA wrapper header includes a cuRAND header.
const NEEDED: [&str; 3] = ["cuda_cudart", "cuda_nvcc", "libcurand"];
/// The components that are included if the manifest lists them. CUDA 13 split `cuda_crt` and `libnvvm`
/// out of nvcc, and 13.3 renamed `cuda_cccl` to `cccl`.
const OPTIONAL_COMPONENTS: [&str; 4] = ["cccl", "cuda_cccl", "cuda_crt", "libnvvm"];

impl SdkPinner<'_> {
    pub(super) async fn nvidia_components(&self) -> Result<Inputs> {
        let (site, version) = (self.site(SITE), &self.sdk.keys.version);
        let url = join_url(&site, &format!("redistrib_{}.json", version.in_full()));
        let Some(manifest) = self.locking.fetcher.downloader.read_uncached(&url).await? else {
            let known = self.listed_versions(&site, "redistrib_", ".json").await;
            return Err(self.unknown_version(site, known));
        };
        let manifest: serde_json::Map<String, Value> = serde_json::from_slice(&manifest)
            .map_err(|error| Error::environment(format!("{url} is not a manifest: {error}")))?;

        let platform = match self.lock.arch() {
            Arch::Amd64 => "linux-x86_64",
            Arch::Arm64 => "linux-sbsa",
            other => return Err(Error::input(format!("NVIDIA has no CUDA for {other}"))),
        };
        let pin = |name: &str| {
            let component = manifest.get(&name.to_lowercase()).and_then(|it| it.get(platform));
            let component = component.ok_or_else(|| {
                Error::input(format!("{} has no component `{name}` for {platform}", self.sdk))
                    .hint_if(ui::suggestion(name, manifest.keys().map(String::as_str)))
            })?;
            // Some components have a build for each major version.
            let variant = component.get(format!("cuda{}", version.numbers()[0]));
            let (path, blob) = archive(variant.unwrap_or(component)).ok_or_else(|| {
                Error::environment(format!("{url} gives no path, hash and size for `{name}`"))
            })?;
            Ok((Location::Url(join_url(&site, path)), blob.into()))
        };
        let optional = OPTIONAL_COMPONENTS.into_iter().filter(|name| manifest.contains_key(*name));
        let asked = self.sdk.keys.packages.iter().map(|name| &**name);
        NEEDED.into_iter().chain(optional).chain(asked).map(pin).collect()
    }
}

fn archive(entry: &Value) -> Option<(&str, Blob)> {
    let text = |key| entry[key].as_str();
    let blob = Blob { sha256: text("sha256")?.parse().ok()?, size: text("size")?.parse().ok()? };
    Some((text("relative_path")?, blob))
}
