//! A content-addressed store of downloads and layers.
//!
//! A file gets its final name by an atomic rename, after it is complete and synced to disk. So builds
//! can share the store without waiting for each other, and a killed build leaves nothing that a later
//! build would trust. The store verifies a file's hash before it returns the file.

mod digest;
mod download;
mod draft;
pub mod format;
mod pruning;
mod retry;
mod transient;

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

pub use digest::{Blob, Digest, Hashing, Sha512};
pub use download::{ChooseProxy, ConnectionSettings, Downloader, constant_url, join_url};
pub use draft::Draft;
pub use pruning::NoteKind;
pub use transient::TransientWriter;

use crate::error::{Doing, Error, Result};
use crate::files::{self, replace_file};
use crate::ui;

/// The maximum size in bytes of a downloaded or local file, and of each file in an archive.
pub const LARGEST_INPUT: u64 = 64 << 30;
/// The size limit of a note, which is a small metadata file such as those in `derived/` and
/// `originals/`.
const LARGEST_NOTE: u64 = 1 << 16;

/// The directory of files, each named by its SHA-256.
const BLOBS: &str = "sha256";
/// The cache that `derive` uses. Each file is named after the digest of a computation's inputs, and
/// holds the digest and size of the result.
const DERIVED: &str = "derived";
/// The directory with an empty marker file for each blob that can be downloaded or built again.
const REPLACEABLE: &str = "replaceable";
/// The directory that records the original path of each blob that was copied into the store from a file
/// on this machine.
const ORIGINALS: &str = "originals";
const UNFINISHED: &str = "tmp";

#[derive(Clone)]
pub struct Store {
    root: PathBuf,
    /// Every process holds a shared lock on this file, so that `prune` cannot remove
    /// files that are in use.
    in_use: Arc<File>,
    /// A mutex for each cache key, so that concurrent tasks of this process compute a result only once.
    work_mutexes: Arc<tokio::sync::Mutex<HashMap<Digest, Arc<tokio::sync::Mutex<()>>>>>,
    /// The files that this process has verified. A file is verified again if it changes.
    verified: Arc<Mutex<HashMap<Digest, FileVersion>>>,
    /// The blobs, such as SDK layers, that are kept in temporary files only until this process exits.
    transients: Arc<transient::Transients>,
}

/// A file's inode and its ctime in seconds and nanoseconds. Every write changes the ctime.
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
        let (work_mutexes, verified, transients) = Default::default();
        Ok(Self { root, in_use, work_mutexes, verified, transients })
    }

    /// Opens a file, and fails if its bytes do not match its digest.
    pub fn file(&self, digest: Digest) -> Result<File> {
        if let Some(file) = self.transient_file(digest) {
            return file;
        }
        let path = self.path(digest);
        let open = || -> Result<File> {
            let mut file = files::open(&path, u64::MAX)?;
            let version = FileVersion::from(file.metadata()?);
            if self.verified().get(&digest) != Some(&version) {
                if Blob::read(&file)?.sha256 != digest {
                    return Err(Error::environment(
                        "the file is damaged: its bytes do not match its hash",
                    ));
                }
                self.verified().insert(digest, version);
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

    /// Returns the blob with this digest if its file exists, without verifying the content.
    pub fn find(&self, sha256: Digest) -> Option<Blob> {
        fs::metadata(self.path(sha256)).ok().map(|status| Blob { sha256, size: status.len() })
    }

    /// Returns whether the file exists and matches its digest.
    pub fn has_intact(&self, digest: Digest) -> bool {
        self.file(digest).is_ok()
    }

    /// Creates an unnamed temporary file, which is deleted even if the process is killed.
    pub fn scratch(&self) -> Result<File> {
        tempfile::tempfile_in(self.root.join(UNFINISHED)).doing("write to the store")
    }

    /// Returns the cached result for `inputs` if its file exists with the right size,
    /// without hashing it.
    pub fn recall_unchecked(&self, inputs: Digest) -> Option<Blob> {
        let note = files::read(&self.entry(DERIVED, inputs), LARGEST_NOTE).ok()?;
        serde_json::from_slice(&note)
            .ok()
            .filter(|blob: &Blob| self.find(blob.sha256) == Some(*blob))
    }

    /// Returns the cached result for `inputs` if its file is intact.
    pub fn recall(&self, inputs: Digest) -> Option<Blob> {
        self.recall_unchecked(inputs).filter(|blob| self.has_intact(blob.sha256))
    }

    /// Returns the cached result for `inputs`. On a cache miss, runs `work` and caches its result.
    pub async fn derive(
        &self,
        inputs: Digest,
        work: impl Future<Output = Result<Blob>>,
    ) -> Result<Blob> {
        let _guard = self.wait_for_turn(inputs).await;
        let store = self.clone();
        if let Some(result) = crate::tasks::blocking(move || store.recall(inputs)).await {
            tracing::debug!(%inputs, %result.sha256, "cache hit");
            return Ok(result);
        }
        tracing::debug!(%inputs, "cache miss");
        let result = work.await?;
        self.remember(inputs, result).map(|()| result)
    }

    async fn wait_for_turn(&self, inputs: Digest) -> tokio::sync::OwnedMutexGuard<()> {
        let mutex = self.work_mutexes.lock().await.entry(inputs).or_default().clone();
        mutex.lock_owned().await
    }

    pub fn remember(&self, inputs: Digest, result: Blob) -> Result<()> {
        let note = serde_json::to_vec(&result).map_err(io::Error::from)?;
        replace_file(&self.entry(DERIVED, inputs), &note)
    }

    /// Records that this file came from `origin`, such as a git server or a registry.
    pub fn note_remote_origin(&self, origin: &str, blob: Blob) -> Result<()> {
        self.remember(Digest::of_value(&("origin", origin, blob)), blob)
    }

    pub fn came_from(&self, origin: &str, blob: Blob) -> bool {
        self.recall_unchecked(Digest::of_value(&("origin", origin, blob))).is_some()
    }

    /// Lets `prune` remove the file once nothing uses it.
    pub fn mark_replaceable(&self, digest: Digest) -> Result<()> {
        File::create(self.entry(REPLACEABLE, digest)).map(drop).doing("write to the store")
    }

    /// Records the local file that this blob was copied from, so that a damaged blob can be copied
    /// again.
    pub fn note_local_path(&self, digest: Digest, original: &Path) -> Result<()> {
        replace_file(&self.entry(ORIGINALS, digest), original.as_os_str().as_encoded_bytes())
    }

    pub fn local_path(&self, digest: Digest) -> Option<PathBuf> {
        files::read_to_string(&self.entry(ORIGINALS, digest), LARGEST_NOTE).ok().map(PathBuf::from)
    }

    fn path(&self, digest: Digest) -> PathBuf {
        self.entry(BLOBS, digest)
    }

    fn entry(&self, folder: &str, digest: Digest) -> PathBuf {
        self.root.join(folder).join(digest.hex())
    }

    fn verified(&self) -> MutexGuard<'_, HashMap<Digest, FileVersion>> {
        self.verified.lock().expect("nothing panics while it holds the lock")
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn concurrent_tasks_with_the_same_inputs_share_one_computation() {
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
