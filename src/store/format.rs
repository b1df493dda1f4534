//! The stored form of a `Blob`, as it appears in locks and other files.

use super::Digest;
use crate::format::{stored_as_is, stored_struct};

stored_as_is!(Digest);

stored_struct! {
    pub struct Blob for super::Blob {
        "sha256" => sha256: Digest,
        "size" => size: u64,
    }
}
