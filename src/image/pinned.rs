//! The parts of a lock that pin a base image, a git checkout and Python packages.

use std::collections::BTreeMap;

use super::wheel::Wheel;
use crate::config::Distro;
use crate::store::{Blob, Digest};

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

#[derive(Clone, Debug, PartialEq)]
pub struct PinnedCheckout {
    pub commit: String,
    pub blob: Blob,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PythonPackages {
    /// The version of the image's Python, such as `3.11`.
    pub version: String,
    /// pip's own wheel, which runs without being installed.
    pub pip: Wheel,
    pub wheels: Vec<Wheel>,
}

impl PythonPackages {
    pub fn all(&self) -> impl Iterator<Item = &Wheel> {
        self.wheels.iter().chain([&self.pip])
    }
}
