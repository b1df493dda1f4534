//! Finds what an image's files and commands changed, by comparing file listings from before and after.
//!
//! Engines can report a container's changes, but their reports differ, and Docker omits the old contents
//! of a directory that was removed and created again.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Maps each path, relative to the root, to a stamp that changes when the file does. A directory's stamp
/// is `d`, its mode and its owner. A file's or a link's stamp is its inode and ctime, or in a listing
/// from `list_by_mtime` its mtime, size, mode and owner. Layers hold no other file types, so other types
/// count as absent.
pub struct FileListing(BTreeMap<PathBuf, Vec<u8>>);

#[derive(Debug, PartialEq)]
pub struct Changes {
    /// The new and changed paths, and the parent directories of every change.
    pub written: Vec<PathBuf>,
    /// The removed paths. A removed directory is listed without its contents.
    pub removed: Vec<PathBuf>,
}

impl FileListing {
    /// Parses a listing that has a stamp, a NUL, a path and a NUL for each file.
    pub fn parse(listing: &[u8]) -> Self {
        let fields = Vec::from_iter(listing.split(|byte| *byte == 0));
        let file = |pair: &[&[u8]]| (OsStr::from_bytes(pair[1]).into(), pair[0].to_vec());
        Self(fields.chunks_exact(2).map(file).collect())
    }

    pub fn since(&self, before: &Self) -> Changes {
        let is_gone = |path: &&PathBuf| {
            !self.0.contains_key(*path) && parents(path).all(|it| self.has_directory(it))
        };
        let removed = in_byte_order(before.0.keys().filter(is_gone).map(PathBuf::as_path));
        let changed = self.0.keys().filter(|path| before.0.get(*path) != self.0.get(*path));
        let directories = changed.clone().chain(&removed).flat_map(|path| parents(path));
        let written = in_byte_order(changed.map(PathBuf::as_path).chain(directories));
        Changes { written, removed }
    }

    pub fn has_directory(&self, path: &Path) -> bool {
        self.0.get(path).is_some_and(|stamp| stamp.starts_with(b"d"))
    }
}

/// Sorts paths by their bytes and drops duplicates. The order affects a layer's digest, and `Path`
/// itself sorts by components.
fn in_byte_order<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<PathBuf> {
    BTreeSet::from_iter(paths.map(Path::as_os_str)).into_iter().map(PathBuf::from).collect()
}

/// Returns the ancestors of `path`, excluding the root.
fn parents(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).filter(|parent| *parent != Path::new(""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_has_each_change_and_the_directories_that_lead_to_it() {
        let listing =
            |words: &str| FileListing::parse(format!("{words} ").replace(' ', "\0").as_bytes());
        let paths = |words: &str| words.split_whitespace().map(PathBuf::from).collect();
        let before = listing("d755 a d755 a/b 1 a/b/c 1 z");
        for (after, written, removed) in [
            ("d755 a d755 a/b 1 a/b/c 1 z", "", ""),
            ("d755 a d755 a/b 2 a/b/c 1 z", "a a/b a/b/c", ""),
            ("d700 a d755 a/b 1 a/b/c 1 z", "a", ""),
            ("d755 a d755 a/b 2 a/b/new 1 z", "a a/b a/b/new", "a/b/c"),
            ("d755 a", "a", "a/b z"),
            ("2 a 1 z", "a", ""),
            ("d755 a d755 a/b 1 a/b/c d755 z 2 z/y", "z z/y", ""),
        ] {
            let wanted = Changes { written: paths(written), removed: paths(removed) };
            assert_eq!(listing(after).since(&before), wanted, "{after}");
        }
    }
}
