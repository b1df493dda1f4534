//! Temporary images, which exist only during a build. The engine keeps a temporary image's layers, so
//! they need not be sent again with the final image.

use std::cell::RefCell;

use super::Builder;
use crate::error::Result;
use crate::store::{Digest, Topic};
use crate::ui;

/// The tags of one build's temporary images.
#[derive(Default)]
pub struct Scaffolds(RefCell<Vec<String>>);

impl Builder<'_> {
    /// Runs `work`, and then removes its temporary images even if `work` failed. A failed removal is
    /// only a warning, since `prune` removes the image later.
    pub(super) async fn with_scaffolds<T>(
        &self,
        work: impl AsyncFnOnce(&Scaffolds) -> Result<T>,
    ) -> Result<T> {
        let scaffolds = Scaffolds::default();
        let outcome = work(&scaffolds).await;
        for tag in scaffolds.0.into_inner() {
            self.engine.remove_image(&tag).await.unwrap_or_else(ui::warn);
        }
        outcome
    }

    /// Registers a tag for the temporary image of the layer with these inputs. The process ID in the tag
    /// keeps concurrent builds apart.
    pub(super) fn scaffold_tag(&self, scaffolds: &Scaffolds, inputs: Digest) -> Result<String> {
        let tag = format!("botyard-scaffold:{}-{}", inputs.short(), std::process::id());
        self.store().note(Topic::Images, &tag)?;
        scaffolds.0.borrow_mut().push(tag.clone());
        Ok(tag)
    }
}
