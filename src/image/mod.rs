//! Images: from a file to a lock, from a lock to layers, and from layers to the engine.

mod base;
mod installer;
mod lock;
mod oci;
mod pin;

use std::time::Instant;

pub use lock::Lock;
use oci::Manifest;
pub use pin::{Locking, Policy};
use serde::{Deserialize, Serialize};

use crate::apt::Apt;
use crate::config::Name;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::store::{Digest, Store};
use crate::ui;

/// The unprivileged user's number, and its group's.
pub const USER: u64 = 1000;
/// That user's directories: for builds, for ccache, and for what botyard sends and collects.
pub const WORK: &str = "/work";
pub const CCACHE: &str = "/ccache";
pub const EXCHANGE: &str = "/botyard";

/// An image that the engine has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Built {
    pub tag: String,
    pub config_digest: Digest,
    pub diff_ids: Vec<Digest>,
}

impl Built {
    /// What is known before any layer is made.
    pub fn planned(name: &Name, lock: &Lock) -> Self {
        Self {
            tag: tag(name, lock),
            config_digest: Digest::of(&oci::config(lock, &[])),
            diff_ids: Vec::new(),
        }
    }
}

fn tag(name: &Name, lock: &Lock) -> String {
    format!("botyard/{name}:{}", lock.digest().short())
}

pub struct Builder<'a> {
    pub apt: &'a Apt,
    pub engine: &'a Engine,
}

impl Builder<'_> {
    /// Needs neither the store nor the network when the engine has the image already.
    pub async fn build(&self, name: &Name, lock: &Lock) -> Result<Built> {
        let tag = tag(name, lock);
        if let Some(built) = self.loaded(&tag, lock).await? {
            return Ok(built);
        }
        let started = Instant::now();
        ui::say(format_args!("Building {tag}"));
        let layers = vec![self.base_layer(lock).await?];
        self.load(Manifest::of_image(&tag, lock, layers)).await?;
        let built = self.loaded(&tag, lock).await?;
        ui::say(format_args!("Built {tag} in {}", ui::duration(started.elapsed().as_secs_f64())));
        built.ok_or_else(|| {
            Error::environment(format!("the engine took {tag}, and does not have it"))
        })
    }

    async fn loaded(&self, tag: &str, lock: &Lock) -> Result<Option<Built>> {
        let image = self.engine.image(tag).await?.filter(|image| image.labels == oci::labels(lock));
        Ok(image.map(|image| Built {
            tag: tag.to_owned(),
            config_digest: Digest::of(&oci::config(lock, &image.diff_ids)),
            diff_ids: image.diff_ids,
        }))
    }

    async fn load(&self, manifest: Manifest) -> Result<()> {
        let _bar = ui::bar("Loading the image {elapsed}");
        let store = self.store().clone();
        self.engine.load(move |output| manifest.write(&store, 0, output)).await
    }

    fn store(&self) -> &Store {
        &self.apt.downloader.store
    }
}
