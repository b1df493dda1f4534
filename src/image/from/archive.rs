//! Reads a base image from an archive: the output of `docker save`, or an OCI layout in a tar file.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::config::{ImageConfig, LARGEST_DOCUMENT, choose_manifest, store_layer};
use crate::config::Arch;
use crate::error::{Error, Result};
use crate::image::contents::ImageArchive;
use crate::image::pinned::{BaseLayer, PinnedBase};
use crate::store::{Digest, Store};

/// An index may list another index.
const MAX_INDEX_DEPTH: usize = 4;

pub fn read(store: &Store, file: &File, arch: Arch) -> Result<PinnedBase> {
    let archive = ImageArchive::open(file)?;
    let (config, layers) = match archive.has(Path::new("manifest.json")) {
        true => archive.docker_manifest().map(|it| (it.config, it.layers))?,
        false => oci_manifest(&archive, arch)?,
    };
    let config = ImageConfig::parse(&document(&archive, &config)?, arch)?;
    let layer = |path: &PathBuf| {
        Ok(BaseLayer { blob: store_layer(store, archive.member(path)?)?, in_registry: None })
    };
    config.with_layers(layers.iter().map(layer).collect::<Result<_>>()?)
}

/// Returns the paths of the configuration and of the layers.
fn oci_manifest(archive: &ImageArchive, arch: Arch) -> Result<(PathBuf, Vec<PathBuf>)> {
    let blob_path = |digest: Digest| Path::new("blobs/sha256").join(digest.hex());
    let path_of = |entry: &Value| {
        entry["digest"].as_str().unwrap_or_default().parse().map(blob_path).map_err(Error::input)
    };
    let mut path = PathBuf::from("index.json");
    if !archive.has(&path) {
        return Err(Error::input("the file is not an image archive: it has neither manifest.json nor index.json")
            .hint("write the archive with `docker save`; `docker import` turns a root filesystem into an image"));
    }
    for _ in 0..MAX_INDEX_DEPTH {
        let manifest: Value =
            serde_json::from_slice(&document(archive, &path)?).map_err(Error::input)?;
        match manifest["manifests"].as_array() {
            Some(entries) => path = blob_path(choose_manifest(entries, arch)?),
            None => {
                let layers = manifest["layers"].as_array().into_iter().flatten().map(path_of);
                return Ok((path_of(&manifest["config"])?, layers.collect::<Result<_>>()?));
            }
        }
    }
    Err(Error::input(format!(
        "the archive's indexes nest deeper than the limit of {MAX_INDEX_DEPTH}"
    )))
}

fn document(archive: &ImageArchive, path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    archive.member(path)?.take(LARGEST_DOCUMENT).read_to_end(&mut bytes)?;
    Ok(bytes)
}
