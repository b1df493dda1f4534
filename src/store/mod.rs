//! Downloads and layers, kept by content hash.
//!
//! A file takes its name by one rename, once it is whole. So builds can share the store without
//! waiting for each other, and one that is killed leaves nothing that a later one would trust.

mod digest;
mod download;
pub mod format;
mod upkeep;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use digest::{Blob, Digest, Hashing};
pub use download::{Downloader, constant_url, join_url, public_url};
use tempfile::NamedTempFile;
use tokio::sync::Mutex;
pub use upkeep::Topic;

use crate::error::{Doing, Result};

/// Files, under their SHA-256.
const BLOBS: &str = "sha256";
/// For each piece of work, under the digest of its inputs, the blob that it gave.
const DERIVED: &str = "derived";
const UNFINISHED: &str = "tmp";

#[derive(Clone)]
pub struct Store {
    root: PathBuf,
    /// Everyone who uses the store holds this file's lock shared, so that nothing goes from under them.
    in_use: Arc<File>,
    /// For each piece of work, so that the hosts of one command do it once between them.
    turns: Arc<Mutex<HashMap<Digest, Arc<Mutex<()>>>>>,
}

impl Store {
    pub fn open(root: PathBuf) -> Result<Self> {
        let open = || -> io::Result<File> {
            for part in [BLOBS, DERIVED, UNFINISHED] {
                fs::create_dir_all(root.join(part))?;
            }
            let file = File::create(root.join("in-use"))?;
            file.lock_shared().map(|()| file)
        };
        let in_use = open().doing(format_args!("open the store at {}", root.display()))?.into();
        Ok(Self { root, in_use, turns: Arc::default() })
    }

    pub fn path(&self, digest: Digest) -> PathBuf {
        self.root.join(BLOBS).join(digest.hex())
    }

    pub fn file(&self, digest: Digest) -> Result<File> {
        File::open(self.path(digest)).doing(format_args!("read {digest} from the store"))
    }

    pub fn find(&self, sha256: Digest) -> Option<Blob> {
        fs::metadata(self.path(sha256)).ok().map(|status| Blob { sha256, size: status.len() })
    }

    /// Whether the file is here, going by its name and size.
    pub fn has(&self, blob: Blob) -> bool {
        self.find(blob.sha256) == Some(blob)
    }

    /// Whether the file is here, going by its bytes.
    pub fn has_intact(&self, blob: Blob) -> bool {
        File::open(self.path(blob.sha256)).and_then(Blob::read).is_ok_and(|found| found == blob)
    }

    pub fn draft(&self) -> Result<Draft> {
        let file = NamedTempFile::new_in(self.root.join(UNFINISHED)).doing("write to the store")?;
        let output = BufWriter::with_capacity(1 << 18, Hashing::new(file));
        Ok(Draft { store: self.clone(), output })
    }

    /// A file with no name, which vanishes however the process ends.
    pub fn scratch(&self) -> Result<File> {
        tempfile::tempfile_in(self.root.join(UNFINISHED)).doing("write to the store")
    }

    /// What the work with these inputs gave, if that is still here.
    pub fn recall(&self, inputs: Digest) -> Option<Blob> {
        let note = fs::read(self.root.join(DERIVED).join(inputs.hex())).ok()?;
        serde_json::from_slice(&note).ok().filter(|blob| self.has(*blob))
    }

    /// What `work` gives. It is done only if the store does not have that.
    pub async fn derive(
        &self,
        inputs: Digest,
        work: impl Future<Output = Result<Blob>>,
    ) -> Result<Blob> {
        let turn = self.turns.lock().await.entry(inputs).or_default().clone();
        let _turn = turn.lock().await;
        if let Some(result) = self.recall(inputs) {
            return Ok(result);
        }
        let result = work.await?;
        self.remember(inputs, result).map(|()| result)
    }

    pub fn remember(&self, inputs: Digest, result: Blob) -> Result<()> {
        let note = serde_json::to_vec(&result).map_err(io::Error::from)?;
        replace_file(&self.root.join(DERIVED).join(inputs.hex()), &note)
    }
}

/// A file on its way into the store. Dropping it leaves nothing behind.
pub struct Draft {
    store: Store,
    output: BufWriter<Hashing<NamedTempFile>>,
}

impl Draft {
    pub fn keep(self) -> Result<Blob> {
        self.keep_if(|_| true)
    }

    /// Says what was written, and keeps it only if `is_right`.
    pub fn keep_if(self, is_right: impl FnOnce(Blob) -> bool) -> Result<Blob> {
        let (blob, file) = self.output.into_inner().map_err(io::Error::from)?.finish();
        if is_right(blob) {
            file.persist(self.store.path(blob.sha256)).map_err(io::Error::from)?;
        }
        Ok(blob)
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

/// Writes a file so that readers find the old content or the new, and never a part.
pub fn replace_file(path: &Path, content: &[u8]) -> Result<()> {
    replace_file_with(path, |file| Ok(file.write_all(content)?))
}

pub fn replace_file_with(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    use std::os::unix::fs::PermissionsExt;

    let write = || -> Result<()> {
        let directory = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(directory)?;
        let readable = fs::Permissions::from_mode(0o666);
        let mut file = tempfile::Builder::new().permissions(readable).tempfile_in(directory)?;
        fill(file.as_file_mut())?;
        file.persist(path).map_err(io::Error::from)?;
        Ok(())
    };
    write().doing(format_args!("write {}", path.display()))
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
