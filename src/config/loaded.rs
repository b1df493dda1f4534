//! A configuration value together with the files that it was parsed from.

use std::ops::Deref;

use super::Name;
use super::document::{Document, ListMerge};
use crate::error::Place;

/// A parsed image, profile or lab, with its name and its source text for error messages.
#[derive(Clone, Debug)]
pub struct Loaded<T> {
    pub name: Name,
    pub value: T,
    pub(super) document: Document,
}

impl<T> Loaded<T> {
    /// Wraps a value that was not read from a file, so errors about the value show no source line.
    pub fn without_file(name: Name, value: T) -> Self {
        Self { name, value, document: Document::new(ListMerge::Replace) }
    }

    /// Returns the source location of the value at this key path.
    pub fn place_of(&self, keys: &[impl AsRef<str>]) -> Option<Place> {
        self.document.place_of(keys)
    }
}

impl<T> Deref for Loaded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}
