//! Temporary images, which exist only during a build. The engine keeps a temporary image's layers, so
//! they need not be sent again with the final image.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::Builder;
use crate::error::Result;
use crate::store::{Digest, NoteKind};
use crate::ui;

/// The tags of one build's temporary images.
#[derive(Default)]
pub struct TemporaryImages(RefCell<BTreeSet<String>>);

impl Builder<'_> {
    /// Runs `work`, and then removes its temporary images even if `work` failed. A failed removal is
    /// only a warning, since `prune` removes the image later.
    pub(super) async fn with_temporary_images<T>(
        &self,
        work: impl AsyncFnOnce(&TemporaryImages) -> Result<T>,
    ) -> Result<T> {
        let temporary_images = TemporaryImages::default();
        let outcome = work(&temporary_images).await;
        for tag in temporary_images.0.into_inner() {
            self.engine.remove_image(&tag).await.unwrap_or_else(ui::warn);
        }
        outcome
    }

    /// Registers a tag for the temporary image of the layer with these inputs. The process ID in the tag
    /// keeps concurrent builds apart.
    pub(super) fn register_temporary_tag(
        &self,
        temporary_images: &TemporaryImages,
        inputs: Digest,
    ) -> Result<String> {
        let tag = format!("botyard-scaffold:{}-{}", inputs.short(), std::process::id());
        self.store().note(NoteKind::Images, &tag)?;
        temporary_images.0.borrow_mut().insert(tag.clone());
        Ok(tag)
    }
}
