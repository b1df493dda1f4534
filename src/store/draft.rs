//! A file on its way into the store.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;

use tempfile::{NamedTempFile, TempPath};

use super::{Blob, Digest, Hashing, Store, UNFINISHED};
use crate::error::{Doing, Result};

pub struct Draft {
    store: Store,
    output: BufWriter<Hashing<NamedTempFile>>,
}

impl Store {
    /// Dropping the draft leaves nothing behind.
    pub fn draft(&self) -> Result<Draft> {
        let file = NamedTempFile::new_in(self.root.join(UNFINISHED)).doing("write to the store")?;
        Ok(Draft::new(self, Hashing::new(file)))
    }

    /// A draft of the file with this digest, which begins with whatever an earlier command left of it.
    /// Dropping the draft leaves its bytes for the next command.
    pub(super) fn resumable_draft(&self, digest: Digest) -> Result<Draft> {
        let path = self.entry(UNFINISHED, digest);
        let file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(&path)
            .doing("write to the store")?;
        // Another download has the file, or has finished with it since it was opened here.
        let inode = |status: Metadata| status.ino();
        if file.try_lock().is_err()
            || path.metadata().map(inode).ok() != Some(inode(file.metadata()?))
        {
            return self.draft();
        }
        let mut start = Hashing::new(io::sink());
        io::copy(&mut &file, &mut start)?;
        let mut file = NamedTempFile::from_parts(file, TempPath::try_from_path(path)?);
        file.disable_cleanup(true);
        Ok(Draft::new(self, start.redirected(file)))
    }
}

impl Draft {
    fn new(store: &Store, output: Hashing<NamedTempFile>) -> Self {
        Self { store: store.clone(), output: BufWriter::with_capacity(1 << 18, output) }
    }

    /// The number of bytes so far.
    pub(super) fn size(&self) -> u64 {
        self.output.get_ref().size() + self.output.buffer().len() as u64
    }

    /// Keeps a file that botyard can make again.
    pub fn keep(self) -> Result<Blob> {
        let store = self.store.clone();
        let blob = self.keep_input_if(|_| true)?;
        store.mark_replaceable(blob.sha256).map(|()| blob)
    }

    /// Keeps a file of which the store may have the last copy, if `is_right`. Says what was written.
    pub fn keep_input_if(self, is_right: impl FnOnce(Blob) -> bool) -> Result<Blob> {
        let (blob, mut file) = self.output.into_inner().map_err(io::Error::from)?.finish();
        file.disable_cleanup(false);
        if is_right(blob) {
            file.as_file().sync_data()?;
            let file = file.persist(self.store.path(blob.sha256)).map_err(io::Error::from)?;
            self.store.checked().insert(blob.sha256, file.metadata()?.into());
        }
        Ok(blob)
    }

    pub(super) fn discard(self) -> Result<()> {
        self.keep_input_if(|_| false).map(drop)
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
