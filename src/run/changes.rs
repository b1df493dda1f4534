//! The difference between the source archive in a work volume and a newer archive of the same directory.
//!
//! botyard uploads the difference as four files. From those files, `apply-changes.sh` rebuilds the newer
//! archive in the container, and the pipeline's `update_tree` updates the unpacked tree.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::members::MemberArchive;
use crate::archive::{Compression, Kind, Writer, read_tar};
use crate::error::Result;
use crate::store::{Digest, Store};

pub struct SourceChanges {
    /// The gzip members that only the newer archive has. `added` always ends with that archive's last member,
    /// which holds tar's end marker. `added` is therefore itself a valid `.tar.gz`.
    added: File,
    /// All the files of each gzip member that only the older archive has. These files are deleted from
    /// the tree, even the unchanged ones. Unpacking `added` then restores the files that are still in
    /// the source.
    removed_files: Vec<PathBuf>,
    removed_directories: BTreeSet<PathBuf>,
    /// The byte ranges that make up the newer archive, in order. Each line has one of these forms:
    ///
    /// - `tar.gz OFFSET LENGTH` copies bytes from the older archive.
    /// - `added OFFSET LENGTH` copies bytes from `added`.
    /// - `end OLD_DIGEST NEW_DIGEST` is the last line.
    recipe: String,
}

impl SourceChanges {
    /// Returns `None` if the store lacks the list of gzip members for either archive.
    pub fn between(store: &Store, old: Digest, new: Digest) -> Result<Option<Self>> {
        let [Some(old), Some(new)] = [old, new].map(|it| MemberArchive::open(store, it)) else {
            return Ok(None);
        };
        let mut offsets =
            HashMap::<_, _>::from_iter(old.members.iter().map(|it| (it.blob.sha256, it.offset)));
        offsets.remove(&new.members[new.members.len() - 1].blob.sha256);

        let (mut added, mut added_size) = (BufWriter::new(store.scratch()?), 0);
        let mut ranges: Vec<(&str, u64, u64)> = Vec::new();
        for member in &new.members {
            let (file, offset) = match offsets.get(&member.blob.sha256) {
                Some(offset) => ("tar.gz", *offset),
                None => {
                    added_size += io::copy(&mut new.read(member)?, &mut added)?;
                    ("added", added_size - member.blob.size)
                }
            };
            match ranges.last_mut() {
                Some((last, start, size)) if (*last, *start + *size) == (file, offset) => {
                    *size += member.blob.size;
                }
                _ => ranges.push((file, offset, member.blob.size)),
            }
        }
        let lines = ranges.iter().map(|(file, offset, size)| format!("{file} {offset} {size}\n"));
        let mut changes = Self {
            added: added.into_inner().map_err(io::Error::from)?,
            removed_files: Vec::new(),
            removed_directories: BTreeSet::new(),
            recipe: format!(
                "{}end {} {}\n",
                String::from_iter(lines),
                old.blob.sha256,
                new.blob.sha256
            ),
        };
        let kept = HashSet::<_>::from_iter(new.members.iter().map(|it| it.blob.sha256));
        for member in old.members.iter().filter(|it| !kept.contains(&it.blob.sha256)) {
            changes.mark_paths_for_removal(old.read(member)?)?;
        }
        Ok(Some(changes))
    }

    fn mark_paths_for_removal(&mut self, member: impl Read) -> Result<()> {
        read_tar(Compression::Gzip.decode(member)?, |entry, _| {
            let Some(entry) = entry.stripped(1) else { return Ok(()) };
            if entry.kind == Kind::Directory {
                self.removed_directories.insert(entry.path);
            } else {
                self.removed_files.push(entry.path);
            }
            Ok(())
        })
    }

    /// Writes the four files of the difference to `upload`, as `STEM.added`, `STEM.recipe` and so on.
    pub fn write(&self, upload: &mut Writer<impl Write>, stem: &str) -> Result<()> {
        let files = nul_terminated(self.removed_files.iter());
        // A directory must come after the directories in it.
        let directories = nul_terminated(self.removed_directories.iter().rev());
        upload.copy(format!("{stem}.added"), &self.added)?;
        upload.file(format!("{stem}.removed-files"), 0o644, &files)?;
        upload.file(format!("{stem}.removed-directories"), 0o644, &directories)?;
        upload.file(format!("{stem}.recipe"), 0o644, self.recipe.as_bytes())
    }
}

fn nul_terminated<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Vec<u8> {
    paths.flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect()
}
