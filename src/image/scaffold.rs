//! Images that stand only during a build. While one stands, the engine has its layers, and is not
//! sent them again.

use std::cell::RefCell;

use super::Builder;
use crate::engine::Label;
use crate::engine::{self, Labels};
use crate::error::Result;
use crate::store::{Digest, Topic};
use crate::ui;

/// The tags that one build has given out.
#[derive(Default)]
pub struct Scaffolds(RefCell<Vec<String>>);

pub fn labels(tag: &str) -> Labels {
    engine::labels("scaffold", &[(Label::Tag, tag)])
}

impl Builder<'_> {
    /// Takes the scaffolds down, whatever comes of the work. One that will not go does not spoil
    /// the image, and `prune` removes it.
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

    /// A tag for the scaffold of the layer with these inputs, which no other build has.
    pub(super) fn scaffold_tag(&self, scaffolds: &Scaffolds, inputs: Digest) -> Result<String> {
        let tag = format!("botyard-scaffold:{}-{}", inputs.short(), std::process::id());
        self.store().note(Topic::Images, &tag)?;
        scaffolds.0.borrow_mut().push(tag.clone());
        Ok(tag)
    }
}
