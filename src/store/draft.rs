//! A temporary file that is hashed as it is written, and then renamed into the store.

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
    /// Starts a new file. Dropping the draft deletes the file.
    pub fn draft(&self) -> Result<Draft> {
        let file = NamedTempFile::new_in(self.root.join(UNFINISHED)).doing("write to the store")?;
        Ok(Draft::new(self, Hashing::new(file)))
    }

    /// Opens the partial download of the file with this digest, keeping any bytes from an earlier
    /// command. Dropping the draft leaves its bytes for the next command.
    pub(super) fn resumable_draft(&self, digest: Digest) -> Result<Draft> {
        let path = self.entry(UNFINISHED, digest);
        let file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(&path)
            .doing("write to the store")?;
        // Use a new draft if another download has locked the file, or has renamed or removed it.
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

    /// Stores the file and marks it replaceable. Use this for a file that botyard can build again.
    pub fn keep(self) -> Result<Blob> {
        let store = self.store.clone();
        let blob = self.keep_input_if(|_| true)?;
        store.mark_replaceable(blob.sha256).map(|()| blob)
    }

    /// Stores the file if `is_right` accepts it, and returns its digest and size in either case. The
    /// file is not marked replaceable, since the store may have its last copy.
    pub fn keep_input_if(self, is_right: impl FnOnce(Blob) -> bool) -> Result<Blob> {
        let (blob, mut file) = self.output.into_inner().map_err(io::Error::from)?.finish();
        file.disable_cleanup(false);
        if is_right(blob) {
            file.as_file().sync_data()?;
            let file = file.persist(self.store.path(blob.sha256)).map_err(io::Error::from)?;
            self.store.verified().insert(blob.sha256, file.metadata()?.into());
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
