//! The context in which an image is locked, and the apt suites and keys that the image trusts.

use crate::apt::{Keyring, Signer, Suite};
use crate::config::{
    Arch, ConfigKind, Directory, Distro, GpuArch, Image, Key, Loaded, Location, SingleLine,
};
use crate::error::{Doing, Error, Result};
use crate::fetcher::Fetcher;
use crate::files;
use crate::link::Link;

const LARGEST_KEY: u64 = 16 << 20;

#[derive(Clone, Copy)]
pub struct ImageLocker<'a> {
    pub fetcher: &'a Fetcher,
    pub directory: &'a Directory,
    pub image: &'a Loaded<Image>,
    pub host: Arch,
    /// The connection to the host whose engine runs pip. If the image has `from.engine`, the base image
    /// comes from the same engine.
    pub link: &'a Link,
    /// The architectures of the GPUs that will use the image, as far as they are known.
    pub gpus: &'a [GpuArch],
}

impl ImageLocker<'_> {
    pub(super) async fn distro_suites(
        &self,
        distro: Distro,
        arch: Arch,
        components: &[SingleLine],
    ) -> Result<Vec<Suite>> {
        let mut suites = Suite::of_distro(distro, arch, components);
        if let Some(key) = &self.image.mirror_key {
            let keys = self.keyring(key).await?;
            suites.iter_mut().for_each(|it| (it.keys, it.signer) = (keys.clone(), Signer::Other));
        }
        Ok(suites)
    }

    pub(super) async fn keyring(&self, key: &Key) -> Result<Keyring> {
        let location = key.location().map_err(Error::input)?;
        let read = async {
            let file = match &location {
                Location::Path(path) => {
                    files::read(&self.directory.locate(ConfigKind::Image, path)?, LARGEST_KEY)
                        .map_err(Error::input)?
                }
                Location::Url(url) => {
                    let file = self.fetcher.downloader.read_uncached(url).await?;
                    file.ok_or_else(|| Error::environment("the server does not have the file"))?
                }
            };
            Keyring::pinned(&file, &key.fingerprint)
        };
        read.await.doing(format_args!("trust the key {location}"))
    }
}
