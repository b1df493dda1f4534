//! Reads an OCI image's index, configuration and layers.

use std::collections::BTreeMap;
use std::io::{self, Read};

use serde::Deserialize;
use serde_json::json;

use crate::config::Arch;
use crate::error::{Doing, Error, Result};
use crate::image::pinned::{BaseLayer, PinnedBase};
use crate::image::{layer_format, oci};
use crate::store::{Blob, Digest, LARGEST_INPUT, Store};
use crate::{redact, ui};

/// Docker allows 125 layers, and botyard adds layers of its own.
const MAX_LAYERS: usize = 110;
pub const LARGEST_DOCUMENT: u64 = 4 << 20;

/// The parts of an OCI image configuration that botyard uses.
#[derive(Deserialize)]
pub struct ImageConfig {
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
    pub fn parse(json: &[u8], arch: Arch) -> Result<Self> {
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
    pub fn with_layers(self, layers: Vec<BaseLayer>) -> Result<PinnedBase> {
        if !layers.iter().map(|layer| layer.blob.sha256).eq(self.rootfs.diff_ids) {
            return Err(Error::input(
                "the image is damaged: its layers do not match its configuration",
            ));
        }
        let variables = self.config.and_then(|config| config.env).unwrap_or_default();
        let pairs = variables.iter().filter_map(|variable| variable.split_once('='));
        let mut env =
            BTreeMap::from_iter(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())));
        // The variables go into the lock, which is a shared file.
        let has_credential = |name: &String, value: &mut String| {
            redact::find_in_json(json!({"env": {name: value}})).is_some()
        };
        for (name, _) in env.extract_if(.., has_credential) {
            let name = ui::sanitize_line(&name);
            ui::warn(format_args!(
                "leaving out the base's variable {name}, which may hold a credential; a profile's `secrets` can set it"
            ));
        }
        Ok(PinnedBase { layers, env, ..PinnedBase::default() })
    }
}

fn other_platform_error(arch: Arch, found: impl IntoIterator<Item = String>) -> Error {
    let found = ui::sanitize_line(&ui::list(found));
    Error::input(format!("the base is for {found}, and the image is for {arch}"))
        .hint("choose another base, or set the image's `arch`")
}

/// Chooses the manifest for `arch` from the entries of an OCI image index.
pub fn choose_manifest(entries: &[serde_json::Value], arch: Arch) -> Result<Digest> {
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

/// Stores a layer as an uncompressed tar archive.
pub fn store_layer(store: &Store, bytes: impl Read) -> Result<Blob> {
    let mut draft = store.draft()?;
    let size = io::copy(&mut layer_format::decompress(bytes)?.take(LARGEST_INPUT + 1), &mut draft)
        .doing("read a layer")?;
    if size > LARGEST_INPUT {
        return Err(Error::input("a layer is larger than the limit of 64 GiB"));
    }
    draft.keep_input_if(|_| true)
}
