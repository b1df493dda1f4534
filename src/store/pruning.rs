//! Support for `prune`: notes of what has used the store, and safe removal of files.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::{BLOBS, DERIVED, Digest, ORIGINALS, REPLACEABLE, Store, UNFINISHED};
use crate::error::{Doing, Error, Result};
use crate::files::replace_file;

/// A kind of note. A note records something that has used this store. Several stores can share one
/// engine, so each store prunes only what is listed in its own notes.
#[derive(Clone, Copy)]
pub enum NoteKind {
    /// The paths of working directories.
    Labs,
    /// The tags of images.
    Images,
    /// The names of profiles. A profile's volumes are labelled with its name.
    Profiles,
}

/// The files of the store that nothing uses.
pub struct Unused {
    /// The files that can be downloaded or built again, and the unfinished files.
    pub replaceable: Vec<PathBuf>,
    /// The files of which the store may have the last copy.
    pub irreplaceable: Vec<PathBuf>,
}

impl Store {
    pub fn note(&self, topic: NoteKind, text: &str) -> Result<()> {
        let path = self.note_path(topic, text);
        if path.exists() { Ok(()) } else { replace_file(&path, text.as_bytes()) }
    }

    pub fn forget(&self, topic: NoteKind, text: &str) -> Result<()> {
        fs::remove_file(self.note_path(topic, text)).doing("prune the store")
    }

    pub fn notes(&self, topic: NoteKind) -> Result<Vec<String>> {
        let read = |path| fs::read_to_string(path).doing("read the store's notes");
        files_in(self.folder(topic))?.into_iter().map(read).collect()
    }

    /// Locks the store exclusively until it is closed. Fails if another process has the store open.
    pub fn lock_exclusively(&self) -> Result<()> {
        self.in_use.try_lock().map_err(|_| {
            Error::environment("another botyard is using the store")
                .hint("wait for the other botyard to finish, and run the command again")
        })
    }

    /// Returns every file whose digest is not in `wanted`.
    pub fn unused(&self, wanted: &HashSet<Digest>) -> Result<Unused> {
        let mut unused = Unused {
            replaceable: files_in(self.root.join(UNFINISHED))?,
            irreplaceable: Vec::new(),
        };
        for file in files_in(self.root.join(BLOBS))? {
            match digest_of(&file) {
                Some(digest) if wanted.contains(&digest) => {}
                Some(digest) if self.entry(REPLACEABLE, digest).exists() => {
                    unused.replaceable.push(file)
                }
                _ => unused.irreplaceable.push(file),
            }
        }
        Ok(unused)
    }

    /// Removes `files`, and then every cache entry and marker whose blob no longer exists.
    pub fn remove(&self, files: &[PathBuf]) -> Result<()> {
        files.iter().try_for_each(fs::remove_file).doing("prune the store")?;
        for folder in [DERIVED, REPLACEABLE, ORIGINALS] {
            let subject = |name| {
                if folder == DERIVED { self.recall_unchecked(name) } else { self.find(name) }
            };
            for note in files_in(self.root.join(folder))? {
                if digest_of(&note).and_then(subject).is_none() {
                    fs::remove_file(note).doing("prune the store")?;
                }
            }
        }
        Ok(())
    }

    fn note_path(&self, topic: NoteKind, text: &str) -> PathBuf {
        self.folder(topic).join(Digest::of(text.as_bytes()).hex())
    }

    fn folder(&self, topic: NoteKind) -> PathBuf {
        self.root.join(match topic {
            NoteKind::Labs => "notes/labs",
            NoteKind::Images => "notes/images",
            NoteKind::Profiles => "notes/profiles",
        })
    }
}

fn digest_of(file: &Path) -> Option<Digest> {
    file.file_name()?.to_str()?.parse().ok()
}

fn files_in(folder: PathBuf) -> Result<Vec<PathBuf>> {
    fs::create_dir_all(&folder)
        .and_then(|()| fs::read_dir(&folder)?.map(|entry| Ok(entry?.path())).collect())
        .doing(format_args!("read {}", folder.display()))
}
