//! A base image: its layers in the store, and what botyard needs to know of its contents.

mod archive;
mod contents;
mod registry;
mod setup;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use serde::Deserialize;
use tokio::task::block_in_place;

pub use self::contents::BaseContents;
use self::registry::RemoteImage;
use super::{ImageLocker, Lock, oci};
use crate::archive::Compression;
use crate::config::{Arch, BaseSource, Distro, Location};
use crate::engine::Engine;
use crate::error::{Doing, Error, Result};
use crate::fetcher::Fetcher;
use crate::image::input::PinnedInput;
use crate::store::{Blob, Digest, LARGEST_INPUT, Store};
use crate::ui;

/// Docker allows 125 layers, and botyard adds layers of its own.
const MAX_LAYERS: usize = 110;
const LARGEST_DOCUMENT: u64 = 4 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PinnedBase {
    /// The digest of the image's manifest, for an image in a registry.
    pub digest: Option<Digest>,
    pub layers: Vec<BaseLayer>,
    pub env: BTreeMap<String, String>,
    /// The release of a Debian or Ubuntu base that has dpkg's database.
    pub distro: Option<Distro>,
    pub glibc: Option<String>,
    /// The version of each package that dpkg has installed.
    pub packages: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BaseLayer {
    /// The layer as plain tar, whose hash is the layer's diff ID.
    pub blob: Blob,
    /// The digest under which the registry has the compressed layer.
    pub in_registry: Option<Digest>,
}

impl PinnedBase {
    pub fn blobs(&self) -> Vec<Blob> {
        self.layers.iter().map(|layer| layer.blob).collect()
    }
}

/// The parts of an OCI image configuration that botyard uses.
#[derive(Deserialize)]
struct ImageConfig {
    #[serde(default)]
    os: String,
    #[serde(default)]
    architecture: String,
    config: Option<RunSettings>,
    rootfs: RootFilesystem,
}

#[derive(Deserialize)]
struct RunSettings {
    #[serde(rename = "Env")]
    env: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct RootFilesystem {
    diff_ids: Vec<Digest>,
}

impl ImageConfig {
    /// Parses a configuration, and fails unless the image is for `arch`.
    fn parse(json: &[u8], arch: Arch) -> Result<Self> {
        let config: Self = serde_json::from_slice(json).map_err(|error| {
            Error::input(format!("the image's configuration is invalid: {error}"))
        })?;
        if config.os != "linux" || oci::platform(arch)["architecture"] != config.architecture {
            return Err(other_platform_error(
                arch,
                [format!("{}/{}", config.os, config.architecture)],
            ));
        }
        if config.rootfs.diff_ids.len() > MAX_LAYERS {
            return Err(Error::input(format!(
                "the base has more than the limit of {MAX_LAYERS} layers"
            )));
        }
        Ok(config)
    }

    /// Fails unless `layers` are the layers that the configuration lists.
    fn with_layers(self, layers: Vec<BaseLayer>) -> Result<PinnedBase> {
        if !layers.iter().map(|layer| layer.blob.sha256).eq(self.rootfs.diff_ids) {
            return Err(Error::input(
                "the image is damaged: its layers do not match its configuration",
            ));
        }
        let variables = self.config.and_then(|config| config.env).unwrap_or_default();
        let pairs = variables.iter().filter_map(|variable| variable.split_once('='));
        let env = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        Ok(PinnedBase { layers, env, ..PinnedBase::default() })
    }
}

fn other_platform_error(arch: Arch, found: impl IntoIterator<Item = String>) -> Error {
    let found = ui::sanitize_line(&ui::list(found));
    Error::input(format!("the base is for {found}, and the image is for {arch}"))
        .hint("choose another base, or set the image's `arch`")
}

/// Chooses the manifest for `arch` from the entries of an OCI image index.
fn choose_manifest(entries: &[serde_json::Value], arch: Arch) -> Result<Digest> {
    let wanted = oci::platform(arch);
    let suits = |entry: &&serde_json::Value| {
        let platform = &entry["platform"];
        let has = |key| platform[key] == wanted[key];
        let has_variant =
            wanted["variant"].is_null() || platform["variant"].is_null() || has("variant");
        platform.is_null() || (has("os") && has("architecture") && has_variant)
    };
    let title = |entry: &serde_json::Value| {
        let parts = ["os", "architecture", "variant"].map(|key| entry["platform"][key].as_str());
        Some(Vec::from_iter(parts.into_iter().flatten()).join("/"))
            .filter(|it| !it.starts_with("unknown"))
    };
    let entry = entries
        .iter()
        .find(suits)
        .ok_or_else(|| other_platform_error(arch, entries.iter().filter_map(title)))?;
    entry["digest"].as_str().unwrap_or_default().parse().map_err(Error::input)
}

/// Stores a layer as plain tar. An archive's manifest does not say how a layer is compressed, so the
/// layer's first bytes decide.
fn store_layer(store: &Store, bytes: impl Read) -> Result<Blob> {
    let mut bytes = BufReader::new(bytes);
    let compression = match bytes.fill_buf()? {
        [0x1f, 0x8b, ..] => Compression::Gzip,
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Compression::Zstd,
        _ => Compression::None,
    };
    let mut draft = store.draft()?;
    let size = io::copy(&mut compression.decode(bytes)?.take(LARGEST_INPUT + 1), &mut draft)
        .doing("read a layer")?;
    if size > LARGEST_INPUT {
        return Err(Error::input("a layer is larger than the limit of 64 GiB"));
    }
    draft.keep_input_if(|_| true)
}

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
    /// Pins the base of `lock`'s image, and returns the base with its contents. `earlier` is kept if
    /// the image still names the same base.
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

    /// Returns the base's layers, unless one of the lock's inputs already holds them.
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
            match (source, engine) {
                _ if missing().is_empty() => return Ok(()),
                (BaseSource::Registry(name), _) => {
                    let digests = missing().into_iter().filter_map(|layer| layer.in_registry);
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
                None => Ok(()),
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
