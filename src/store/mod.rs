//! Downloads and layers, kept by content hash.
//!
//! A file takes its name by one rename, once it is whole and on the disk. So builds can share the store
//! without waiting for each other, and one that is killed leaves nothing that a later one would trust.
//! The store hands out no file before it has checked the file's bytes against its name.

mod digest;
mod download;
mod draft;
pub mod format;
mod retry;
mod upkeep;

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

pub use digest::{Blob, Digest, Hashing};
pub use download::{Downloader, constant_url, join_url};
pub use draft::Draft;
pub use upkeep::Topic;

use crate::error::{Doing, Error, Result};
use crate::files::{self, replace_file};
use crate::ui;

/// The limit for any one input, and for any one file in an archive.
pub const LARGEST_INPUT: u64 = 64 << 30;
const LARGEST_NOTE: u64 = 1 << 16;

/// Files, under their SHA-256.
const BLOBS: &str = "sha256";
/// For each piece of work, under the digest of its inputs, the blob that it gave.
const DERIVED: &str = "derived";
/// An empty file for each blob that can be downloaded or made again.
const REPLACEABLE: &str = "replaceable";
/// For each blob that is a copy of something on this machine, the path of the original.
const ORIGINALS: &str = "originals";
const UNFINISHED: &str = "tmp";

#[derive(Clone)]
pub struct Store {
    root: PathBuf,
    /// Everyone who uses the store holds this file's lock shared, so that nothing goes from under them.
    in_use: Arc<File>,
    /// For each piece of work, so that the hosts of one command do it once between them.
    turns: Arc<tokio::sync::Mutex<HashMap<Digest, Arc<tokio::sync::Mutex<()>>>>>,
    /// The files that this process has hashed. Each is hashed again if it changes.
    checked: Arc<Mutex<HashMap<Digest, FileVersion>>>,
}

/// A file's inode and change time. Every write moves the second.
#[derive(PartialEq)]
struct FileVersion(u64, i64, i64);

impl From<Metadata> for FileVersion {
    fn from(status: Metadata) -> Self {
        Self(status.ino(), status.ctime(), status.ctime_nsec())
    }
}

impl Store {
    pub fn open(root: PathBuf) -> Result<Self> {
        let open = || -> io::Result<File> {
            for part in [BLOBS, DERIVED, REPLACEABLE, UNFINISHED] {
                fs::create_dir_all(root.join(part))?;
            }
            let file = File::create(root.join("in-use"))?;
            if file.try_lock_shared().is_err() {
                ui::say("Waiting for `botyard prune` to finish with the store");
                file.lock_shared()?;
            }
            Ok(file)
        };
        let in_use = open().doing(format_args!("open the store at {}", root.display()))?.into();
        Ok(Self { root, in_use, turns: Arc::default(), checked: Arc::default() })
    }

    /// Opens a file, and fails if its bytes do not match its digest.
    pub fn file(&self, digest: Digest) -> Result<File> {
        let path = self.path(digest);
        let open = || -> Result<File> {
            let mut file = files::open(&path, u64::MAX)?;
            let version = FileVersion::from(file.metadata()?);
            if self.checked().get(&digest) != Some(&version) {
                if Blob::read(&file)?.sha256 != digest {
                    return Err(Error::environment(
                        "the file is damaged: its bytes do not match its hash",
                    ));
                }
                self.checked().insert(digest, version);
                file.rewind()?;
            }
            Ok(file)
        };
        open().doing(format_args!("read {}", path.display()))
    }

    pub fn read(&self, digest: Digest) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file(digest)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// The file with this name, whether or not it is damaged.
    pub fn find(&self, sha256: Digest) -> Option<Blob> {
        fs::metadata(self.path(sha256)).ok().map(|status| Blob { sha256, size: status.len() })
    }

    /// Whether the file is here, going by its bytes.
    pub fn has_intact(&self, digest: Digest) -> bool {
        self.file(digest).is_ok()
    }

    /// A file with no name, which vanishes however the process ends.
    pub fn scratch(&self) -> Result<File> {
        tempfile::tempfile_in(self.root.join(UNFINISHED)).doing("write to the store")
    }

    /// What the work with these inputs gave, if a file of that name and size is still here.
    pub fn recall_unchecked(&self, inputs: Digest) -> Option<Blob> {
        let note = files::read(&self.entry(DERIVED, inputs), LARGEST_NOTE).ok()?;
        serde_json::from_slice(&note)
            .ok()
            .filter(|blob: &Blob| self.find(blob.sha256) == Some(*blob))
    }

    /// What the work with these inputs gave, if that is still here and intact.
    pub fn recall(&self, inputs: Digest) -> Option<Blob> {
        self.recall_unchecked(inputs).filter(|blob| self.has_intact(blob.sha256))
    }

    /// What `work` gives. The work is done only if the store does not have its result intact.
    pub async fn derive(
        &self,
        inputs: Digest,
        work: impl Future<Output = Result<Blob>>,
    ) -> Result<Blob> {
        let turn = self.turns.lock().await.entry(inputs).or_default().clone();
        let _turn = turn.lock().await;
        let store = self.clone();
        if let Some(result) = crate::tasks::blocking(move || store.recall(inputs)).await {
            return Ok(result);
        }
        let result = work.await?;
        self.remember(inputs, result).map(|()| result)
    }

    pub fn remember(&self, inputs: Digest, result: Blob) -> Result<()> {
        let note = serde_json::to_vec(&result).map_err(io::Error::from)?;
        replace_file(&self.entry(DERIVED, inputs), &note)
    }

    /// Lets `prune` remove the file once nothing uses it.
    pub fn mark_replaceable(&self, digest: Digest) -> Result<()> {
        File::create(self.entry(REPLACEABLE, digest)).map(drop).doing("write to the store")
    }

    /// Notes from where on this machine a damaged copy could be made again.
    pub fn note_original(&self, digest: Digest, original: &Path) -> Result<()> {
        replace_file(&self.entry(ORIGINALS, digest), original.as_os_str().as_encoded_bytes())
    }

    pub fn original(&self, digest: Digest) -> Option<PathBuf> {
        files::read_to_string(&self.entry(ORIGINALS, digest), LARGEST_NOTE).ok().map(PathBuf::from)
    }

    fn path(&self, digest: Digest) -> PathBuf {
        self.entry(BLOBS, digest)
    }

    fn entry(&self, folder: &str, digest: Digest) -> PathBuf {
        self.root.join(folder).join(digest.hex())
    }

    fn checked(&self) -> MutexGuard<'_, HashMap<Digest, FileVersion>> {
        self.checked.lock().expect("nothing panics while it holds the lock")
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn work_that_two_hosts_ask_for_at_once_is_done_once() {
        let folder = tempfile::tempdir().unwrap();
        let (store, times) = (Store::open(folder.path().to_owned()).unwrap(), Cell::new(0));
        let work = async || {
            times.set(times.get() + 1);
            tokio::task::yield_now().await;
            store.draft()?.keep()
        };
        let ask = || store.derive(Digest::of(b"inputs"), work());
        tokio::try_join!(ask(), ask()).unwrap();
        assert_eq!(times.get(), 1);
    }
}
