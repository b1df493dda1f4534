//! The services that every step of an image build uses, and the loading of an image into the engine.

use super::oci::Manifest;
use crate::engine::Engine;
use crate::error::Result;
use crate::fetcher::Fetcher;
use crate::store::{NoteKind, Store};

pub struct Builder<'a> {
    pub fetcher: &'a Fetcher,
    pub engine: &'a Engine,
    /// The engines of the lab's hosts. A peer builds the layers if that avoids emulation.
    pub peers: &'a [Engine],
}

impl Builder<'_> {
    /// Loads an image. If the engine allows it, the layers that the engine already has are not sent.
    pub(super) async fn load(&self, manifest: Manifest) -> Result<()> {
        self.store().note(NoteKind::Images, &manifest.tag)?;
        let send = async |known| {
            let (manifest, store) = (manifest.clone(), self.store().clone());
            self.engine.load(move |output| manifest.write(&store, known, output)).await
        };
        let known = self.engine.known_layers(&manifest.diff_ids()).await?;
        tracing::debug!(known_layers = known, "loading {}", manifest.tag);
        match send(known).await {
            // The image that held the known layers may have been removed in the meantime.
            Err(error) if known > 0 => {
                tracing::debug!("loading {} again with all layers: {error}", manifest.tag);
                send(0).await
            }
            sent => sent,
        }
    }

    pub(super) fn store(&self) -> &Store {
        &self.fetcher.store
    }
}
