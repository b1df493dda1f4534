//! Builds a lock's layers in order, and assembles them into a tagged image.

use std::io::BufWriter;
use std::path::Path;
use std::time::Instant;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::oci::{self, Manifest};
use super::temporary::TemporaryImages;
use super::{Builder, Lock, installer, links};
use crate::config::{Arch, Name, Reference};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::files::replace_file_with;
use crate::store::{Blob, Digest, Store};
use crate::{tasks, ui};

/// An image that the engine has.
#[derive(Clone, Debug, Serialize)]
pub struct Built {
    pub tag: String,
    pub config_digest: Digest,
    pub diff_ids: Vec<Digest>,
    /// The image's address in a registry, if the image has been pushed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference: Option<Reference>,
}

impl Built {
    /// Describes the image before it is built. The result lists no layers.
    pub fn planned(name: &Name, lock: &Lock) -> Self {
        Self::of(tag(name, lock), lock, Vec::new())
    }

    pub(super) fn of(tag: String, lock: &Lock, diff_ids: Vec<Digest>) -> Self {
        Self {
            tag,
            config_digest: Digest::of(&oci::config(lock, &diff_ids)),
            diff_ids,
            reference: None,
        }
    }
}

/// Returns the tags of the lock's image and of its installer images.
pub fn tags(name: &Name, lock: &Lock) -> Vec<String> {
    let installers = lock
        .with_stages()
        .flat_map(|lock| Arch::HOSTS.into_iter().flat_map(|host| installer::image_for(lock, host)));
    installers.map(|(tag, _)| tag).chain([tag(name, lock)]).collect()
}

pub(super) fn tag(name: &Name, lock: &Lock) -> String {
    format!("botyard/{name}:{}", lock.digest().short())
}

/// Loads an image with no files, for containers that never start, and returns its tag.
pub async fn empty(engine: &Engine) -> Result<String> {
    const TAG: &str = "botyard-empty:1";

    if engine.image(TAG).await?.is_none() {
        let manifest = Manifest::of_nothing(TAG, engine.arch);
        engine.load(move |output| manifest.write_metadata(output)?.finish().map(drop)).await?;
    }
    Ok(TAG.to_owned())
}

/// Returns the image's cached layers from the bottom up, stopping at the first layer that the store
/// lacks. SDK layers are never cached, so this function ignores them.
pub fn stored_layers(store: &Store, lock: &Lock) -> Vec<Blob> {
    (0..).map_while(|position| store.recall_unchecked(layer_key(lock, position))).collect()
}

fn layer_key(lock: &Lock, position: usize) -> Digest {
    Digest::of_value(&("layer", lock.digest(), position))
}

impl Builder<'_> {
    /// Builds the image and loads it. If the engine already has the image, neither the store's files nor
    /// the network is used.
    pub async fn build(&self, name: &Name, lock: &Lock) -> Result<Built> {
        let tag = tag(name, lock);
        if let Some(built) = self.loaded(&tag, lock).await? {
            tracing::debug!("the engine already has {tag}");
            return Ok(built);
        }
        let (started, place) = (Instant::now(), self.engine.link.location_suffix());
        ui::say(format_args!("Building {tag}{place}"));
        let peers = self.peers.iter().filter(|peer| peer.link.is_up());
        let builder = Self {
            engine: choose_build_host(lock.arch(), self.engine, peers, |it| it.arch),
            ..*self
        };
        tracing::debug!(
            "building the layers of {tag} on an {} host{}",
            builder.engine.arch,
            builder.engine.link.location_suffix()
        );
        let make = async |temporary_images: &TemporaryImages| {
            let layers = builder.layers(lock, false, temporary_images).await?;
            let _bar = ui::activity(format_args!("Loading {tag}{place}"));
            self.load(Manifest::of_image(&tag, lock, layers)).await
        };
        builder.with_temporary_images(make).await?;
        let time = ui::duration(started.elapsed().as_secs_f64());
        ui::say(format_args!("Built {tag}{place} in {time}"));
        self.loaded(&tag, lock).await?.ok_or_else(|| {
            Error::environment(format!(
                "the engine reported that it loaded {tag}, but the image is missing"
            ))
        })
    }

    /// Writes the image as an OCI archive.
    pub async fn save(&self, name: &Name, lock: &Lock, path: &Path) -> Result<()> {
        let layers =
            self.with_temporary_images(async |it| self.layers(lock, false, it).await).await?;
        let manifest = Manifest::of_image(&tag(name, lock), lock, layers);
        replace_file_with(path, |file| manifest.write(self.store(), 0, &mut BufWriter::new(file)))
    }

    /// Builds the layers that are not cached, and returns all layers from the bottom up.
    /// `is_build_stage` means that this image is a `[[stage]]`: another image copies files from this
    /// one.
    pub(super) async fn layers(
        &self,
        lock: &Lock,
        is_build_stage: bool,
        temporary_images: &TemporaryImages,
    ) -> Result<Vec<Blob>> {
        let sdks = stream::iter(lock.image.sdks()).map(|sdk| self.sdk_layer(lock, sdk));
        let sdks = sdks.buffered(tasks::cores()).try_collect();
        let (mut system, sdks): (_, Vec<Blob>) =
            tokio::try_join!(self.system_layers(lock, temporary_images), sdks)?;
        // An engine unpacks a layer again when a lower layer changes, so added packages go above the
        // SDKs.
        let has_base_image = lock.base.is_some();
        let added = if has_base_image { Vec::new() } else { system.split_off(1) };
        let mut layers = [&system[..], &sdks, &added].concat();
        layers.extend(links::layer(self.store(), lock)?);
        layers.extend(self.custom_layer(lock, is_build_stage, &layers, temporary_images).await?);
        let stored = layers.iter().filter(|layer| !sdks.contains(layer));
        for (position, layer) in stored.enumerate() {
            self.store().remember(layer_key(lock, position), *layer)?;
        }
        Ok(layers)
    }

    /// Returns the layers of the distribution's packages. For an image with `from`, returns the base
    /// image's layers, and the layers that botyard adds for packages and for the worker's user.
    pub(super) async fn system_layers(
        &self,
        lock: &Lock,
        temporary_images: &TemporaryImages,
    ) -> Result<Vec<Blob>> {
        match &lock.base {
            Some(base) => {
                Box::pin(self.layers_on_base_image(lock, base.blobs(), temporary_images)).await
            }
            None => self.layers_from_scratch(lock, temporary_images).await,
        }
    }

    pub(super) async fn loaded(&self, tag: &str, lock: &Lock) -> Result<Option<Built>> {
        let image = self.engine.image(tag).await?.filter(|image| image.labels == oci::labels(lock));
        Ok(image.map(|image| Built::of(tag.to_owned(), lock, image.diff_ids)))
    }
}

/// Chooses the host that builds the layers. That host is `own`, unless `own` would need qemu for the
/// image and a peer would not.
fn choose_build_host<T: Copy>(
    image: Arch,
    own: T,
    peers: impl IntoIterator<Item = T>,
    arch: fn(T) -> Arch,
) -> T {
    let mut hosts = [own].into_iter().chain(peers);
    hosts.find(|host| arch(*host) == image.native_host()).unwrap_or(own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layers_are_made_without_an_emulator_if_any_host_can() {
        let (own, arm, other) =
            (("own", Arch::Amd64), ("arm", Arch::Arm64), ("other", Arch::Amd64));
        let chosen =
            |image, peers: &[_]| choose_build_host(image, own, peers.to_vec(), |it| it.1).0;
        assert_eq!(chosen(Arch::Armhf, &[other, arm]), "arm");
        assert_eq!(chosen(Arch::Armhf, &[other]), "own");
        assert_eq!(chosen(Arch::I386, &[other, arm]), "own");
    }
}
