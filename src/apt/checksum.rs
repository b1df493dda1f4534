//! The hashes by which an index names a file. Like apt, botyard accepts SHA-256 and SHA-512, and
//! ignores MD5 and SHA-1.

use std::collections::BTreeMap;

use super::control::Stanza;
use crate::store::{Blob, Digest, Sha512};

/// A file's size, and at least one of its hashes.
#[derive(Clone, Copy)]
pub struct ListedFile {
    pub size: u64,
    pub sha256: Option<Digest>,
    pub sha512: Option<Sha512>,
}

impl ListedFile {
    /// Reads the size and the hashes in a stanza of a `Packages` file.
    pub fn of_package(stanza: &Stanza) -> Option<Self> {
        let sha256 = stanza.value("SHA256").and_then(|it| it.parse().ok());
        let sha512 = stanza.value("SHA512").and_then(Sha512::from_hex);
        let size = stanza.value("Size")?.parse().ok()?;
        (sha256.is_some() || sha512.is_some()).then_some(Self { size, sha256, sha512 })
    }

    /// Returns the files in the stanza's `SHA256` and `SHA512` fields, by path. Each line of those
    /// fields is `HASH SIZE PATH`. `prefix` is the start of the fields' names, such as `Checksums-` in
    /// a `Sources` file.
    pub fn all(stanza: &Stanza, prefix: &str) -> BTreeMap<String, Self> {
        let entries = |algorithm: &str| {
            stanza.lines(&format!("{prefix}{algorithm}")).iter().filter_map(|line| {
                let mut words = line.split_whitespace();
                let (hash, size) = (words.next()?, words.next()?.parse::<u64>().ok()?);
                Some((hash, size, words.next()?.to_owned()))
            })
        };
        let mut files = BTreeMap::new();
        for (hash, size, path) in entries("SHA256") {
            if let Ok(hash) = hash.parse() {
                files.insert(path, Self { size, sha256: Some(hash), sha512: None });
            }
        }
        for (hash, size, path) in entries("SHA512") {
            if let Some(hash) = Sha512::from_hex(hash) {
                let file = files.entry(path).or_insert(Self { size, sha256: None, sha512: None });
                file.sha512 = Some(hash);
            }
        }
        files
    }

    /// Returns the SHA-512 if it is the only hash that the index gives.
    pub fn only_sha512(&self) -> Option<Sha512> {
        self.sha512.filter(|_| self.sha256.is_none())
    }

    /// Returns the file's blob. If the SHA-256 is not known, the blob has a placeholder that no file
    /// matches.
    pub fn provisional_blob(&self) -> Blob {
        let placeholder = || Digest::of_value(&self.sha512.map(|it| it.hex()));
        Blob { sha256: self.sha256.unwrap_or_else(placeholder), size: self.size }
    }
}
