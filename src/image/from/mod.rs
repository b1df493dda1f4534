//! Pins a base image, and gets its layers into the store.

mod archive;
mod config;
mod contents;
mod registry;
mod setup;

use std::fs::File;
use std::io::{self, Read, Seek};

use tokio::task::block_in_place;

pub use self::contents::BaseContents;
use self::registry::RemoteImage;
use super::pinned::PinnedBase;
use super::{ImageLocker, Lock};
use crate::archive::Compression;
use crate::config::{Arch, BaseSource, Location};
use crate::engine::Engine;
use crate::error::{Doing, Error, Result};
use crate::fetcher::Fetcher;
use crate::image::input::PinnedInput;
use crate::store::{Blob, LARGEST_INPUT, Store};

fn read_archive_input(
    store: &Store,
    path: &str,
    input: PinnedInput,
    arch: Arch,
) -> Result<PinnedBase> {
    let stored = store.file(input.blob.sha256)?;
    let file = match Compression::of_tar(path).unwrap_or(Compression::None) {
        Compression::None => stored,
        compression => {
            let mut plain = store.scratch()?;
            io::copy(&mut compression.decode(stored)?.take(LARGEST_INPUT), &mut plain)?;
            plain
        }
    };
    let base = archive::read(store, &file, arch)?;
    // The layers can be made again from the archive, which the store keeps.
    base.layers.iter().try_for_each(|layer| store.mark_replaceable(layer.blob.sha256))?;
    Ok(base)
}

async fn read_from_engine(
    store: &Store,
    engine: &Engine,
    name: &str,
    arch: Arch,
) -> Result<PinnedBase> {
    if engine.image(name).await?.is_none() {
        return Err(Error::input(format!(
            "the engine{} has no image called `{name}`",
            engine.link.location_suffix()
        )));
    }
    let mut file: File = store.scratch()?;
    engine.save(name, &mut file).await?;
    file.rewind()?;
    block_in_place(|| archive::read(store, &file, arch))
}

impl ImageLocker<'_> {
    /// Pins the base of `lock`'s image, and returns the base with its contents. The base that `earlier`
    /// pins is reused if the image still names the same base.
    pub(super) async fn pin_base(
        &self,
        lock: &Lock,
        earlier: Option<&Lock>,
    ) -> Result<Option<(PinnedBase, BaseContents)>> {
        let Some(source) = &lock.image.from else { return Ok(None) };
        let (store, arch) = (&self.fetcher.store, lock.arch());
        let kept = earlier.filter(|it| {
            it.image.from == lock.image.from && it.base_archive().ok() == lock.base_archive().ok()
        });
        let pin = async {
            let base = match (kept.and_then(|it| Some((it, it.base.clone()?))), source) {
                (Some((earlier, base)), _) => {
                    earlier.fetch_base(self.fetcher, None).await.map(|()| base)?
                }
                (None, BaseSource::Registry(name)) => {
                    RemoteImage::new(name)?.pull(store, arch).await?
                }
                (None, BaseSource::Archive { path }) => block_in_place(|| {
                    read_archive_input(store, path, lock.base_archive()?.1, arch)
                })?,
                (None, BaseSource::Engine { engine: name }) => {
                    read_from_engine(store, &Engine::connect(self.link).await?, name, arch).await?
                }
            };
            if kept.is_none() {
                base.blobs()
                    .into_iter()
                    .try_for_each(|layer| store.note_remote_origin(&source.to_string(), layer))?;
            }
            let contents = block_in_place(|| BaseContents::read(store, &base.blobs(), arch))?;
            let versions = contents.packages.iter().map(|it| (it.name.clone(), it.version.clone()));
            let (distro, glibc) = (contents.distro, contents.glibc.clone());
            Ok::<_, Error>((
                PinnedBase { distro, glibc, packages: versions.collect(), ..base },
                contents,
            ))
        };
        let pinned = pin.await.doing(format_args!("use the base {source}"));
        pinned.map(Some).map_err(|error| error.at(self.image.place_of(&["from"])))
    }
}

impl Lock {
    fn base_archive(&self) -> Result<(Location, PinnedInput)> {
        match &self.image.from {
            Some(BaseSource::Archive { path }) => self.input(&Location::Path(path.clone())),
            _ => Err(Self::missing_pin_error("the base's archive")),
        }
    }

    /// Returns the base's layers. The result is empty if the base comes from an archive, because the
    /// archive is one of the lock's inputs and already holds the layers.
    pub(super) fn base_files(&self) -> Vec<Blob> {
        self.base
            .iter()
            .filter(|_| self.base_archive().is_err())
            .flat_map(PinnedBase::blobs)
            .collect()
    }

    /// Makes sure that the store has the base's layers intact.
    pub(super) async fn fetch_base(
        &self,
        fetcher: &Fetcher,
        engine: Option<&Engine>,
    ) -> Result<()> {
        let (Some(source), Some(base), store) = (&self.image.from, &self.base, &fetcher.store)
        else {
            return Ok(());
        };
        let missing = || {
            block_in_place(|| {
                Vec::from_iter(base.layers.iter().filter(|it| !store.has_intact(it.blob.sha256)))
            })
        };
        let fetch = async {
            let wanted = missing();
            match (source, engine) {
                _ if wanted.is_empty() => return Ok(()),
                (BaseSource::Registry(name), _) => {
                    let digests = wanted.iter().filter_map(|layer| layer.in_registry);
                    RemoteImage::new(name)?.pull_layers(store, digests.collect()).await?;
                }
                (BaseSource::Archive { path }, _) => {
                    let (location, input) = self.base_archive()?;
                    input.fetch(&fetcher.downloader, &location).await?;
                    block_in_place(|| read_archive_input(store, path, input, self.arch()))?;
                }
                (BaseSource::Engine { engine: name }, Some(engine)) => {
                    read_from_engine(store, engine, name, self.arch()).await?;
                }
                (BaseSource::Engine { .. }, None) => {}
            }
            match missing().first() {
                None => wanted.iter().try_for_each(|layer| {
                    store.note_remote_origin(&source.to_string(), layer.blob)
                }),
                Some(layer) => Err(Error::environment(format!(
                    "the layer {} is neither in the store nor in the base",
                    layer.blob.sha256
                ))
                .hint("`botyard lock --update` pins the base as it is now")),
            }
        };
        fetch.await.doing(format_args!("get the base {source}"))
    }
}
