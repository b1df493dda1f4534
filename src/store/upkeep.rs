//! What pruning needs of the store: notes of who has used it, and a way to remove files safely.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use super::{BLOBS, DERIVED, Digest, Store, UNFINISHED, replace_file};
use crate::error::{Doing, Error, Result};

/// One engine can serve many stores. Each prunes only what it has a note of.
#[derive(Clone, Copy)]
pub enum Topic {
    /// Working directories.
    Labs,
    /// The tags of images.
    Images,
    /// The names of profiles, which label their volumes.
    Profiles,
}

impl Store {
    pub fn note(&self, topic: Topic, text: &str) -> Result<()> {
        let path = self.note_path(topic, text);
        if path.exists() { Ok(()) } else { replace_file(&path, text.as_bytes()) }
    }

    pub fn forget(&self, topic: Topic, text: &str) -> Result<()> {
        fs::remove_file(self.note_path(topic, text)).doing("prune the store")
    }

    pub fn notes(&self, topic: Topic) -> Result<Vec<String>> {
        let read = |path| fs::read_to_string(path).doing("read the store's notes");
        files_in(self.folder(topic))?.into_iter().map(read).collect()
    }

    /// Keeps everyone else out, for as long as this store is open.
    pub fn take_alone(&self) -> Result<()> {
        self.in_use.try_lock().map_err(|_| {
            Error::environment("another botyard is using the store").hint("wait for it to end")
        })
    }

    /// Every file that is not one of `wanted`, those that were never finished among them.
    pub fn surplus(&self, wanted: &HashSet<Digest>) -> Result<Vec<PathBuf>> {
        let mut files = files_in(self.root.join(BLOBS))?;
        let wanted: HashSet<PathBuf> = wanted.iter().map(|digest| self.path(*digest)).collect();
        files.retain(|file| !wanted.contains(file));
        Ok([files, files_in(self.root.join(UNFINISHED))?].concat())
    }

    /// Removes files, and the memory of the work that gave them.
    pub fn remove(&self, files: &[PathBuf]) -> Result<()> {
        files.iter().try_for_each(fs::remove_file).doing("prune the store")?;
        for note in files_in(self.root.join(DERIVED))? {
            let inputs = note.file_name().and_then(|name| name.to_str()?.parse().ok());
            if inputs.is_none_or(|inputs| self.recall(inputs).is_none()) {
                fs::remove_file(note).doing("prune the store")?;
            }
        }
        Ok(())
    }

    fn note_path(&self, topic: Topic, text: &str) -> PathBuf {
        self.folder(topic).join(Digest::of(text.as_bytes()).hex())
    }

    fn folder(&self, topic: Topic) -> PathBuf {
        self.root.join(match topic {
            Topic::Labs => "notes/labs",
            Topic::Images => "notes/images",
            Topic::Profiles => "notes/profiles",
        })
    }
}

fn files_in(folder: PathBuf) -> Result<Vec<PathBuf>> {
    fs::create_dir_all(&folder)
        .and_then(|()| fs::read_dir(&folder)?.map(|entry| Ok(entry?.path())).collect())
        .doing(format_args!("read {}", folder.display()))
}
