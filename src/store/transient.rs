//! Transient results: computed files, such as an SDK's layer, that are too large to store in addition
//! to their inputs. The store keeps only the digest and size of such a result. A later command computes
//! the bytes again when it first reads them, and keeps them in a temporary file until botyard exits.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};

use super::{Blob, Digest, Hashing, LARGEST_NOTE, Store};
use crate::error::{Error, Result};
use crate::files;
use crate::tasks::blocking;

/// The directory with the digest and size of each transient result, named by the digest of its inputs.
const TRANSIENT: &str = "transient";

/// An unnamed file that is hashed as it is written.
pub type TransientWriter = BufWriter<Hashing<File>>;
pub(super) type Transients = Mutex<HashMap<Digest, Arc<TransientResult>>>;
type Make = dyn Fn(&Store) -> Result<TransientWriter> + Send + Sync;

pub(super) struct TransientResult {
    inputs: Digest,
    make: Arc<Make>,
    file: Mutex<Option<File>>,
}

impl Store {
    pub fn transient(&self) -> Result<TransientWriter> {
        Ok(BufWriter::with_capacity(1 << 18, Hashing::new(self.scratch()?)))
    }

    /// Returns the digest and size of the result for `inputs`. `Store::file` can then open the result
    /// by that digest. `make` must produce the same bytes every time.
    pub async fn derive_transient(
        &self,
        inputs: Digest,
        make: impl Fn(&Self) -> Result<TransientWriter> + Send + Sync + 'static,
    ) -> Result<Blob> {
        let _guard = self.wait_for_turn(inputs).await;
        let make: Arc<Make> = Arc::new(make);
        let (blob, file) = match self.noted_transient(inputs) {
            Some(blob) => (blob, None),
            None => {
                let (store, make) = (self.clone(), make.clone());
                let (blob, file) = blocking(move || finish(make(&store)?)).await?;
                self.note_transient(inputs, blob)?;
                (blob, Some(file))
            }
        };
        let result = Arc::new(TransientResult { inputs, make, file: Mutex::new(file) });
        self.transients.lock().expect("no holder panics").entry(blob.sha256).or_insert(result);
        Ok(blob)
    }

    /// Records the digest and size of the result for `inputs`. The store has no file against which to
    /// verify this note, so the note includes a checksum that reveals damage.
    fn note_transient(&self, inputs: Digest, result: Blob) -> Result<()> {
        let note = serde_json::json!((result, Digest::of_value(&(inputs, result))));
        files::replace_file(&self.entry(TRANSIENT, inputs), note.to_string().as_bytes())
    }

    fn noted_transient(&self, inputs: Digest) -> Option<Blob> {
        let note = files::read(&self.entry(TRANSIENT, inputs), LARGEST_NOTE).ok()?;
        let (result, checksum): (Blob, Digest) = serde_json::from_slice(&note).ok()?;
        (checksum == Digest::of_value(&(inputs, result))).then_some(result)
    }

    /// Returns `None` if no transient result has this digest.
    pub(super) fn transient_file(&self, digest: Digest) -> Option<Result<File>> {
        let result = self.transients.lock().expect("no holder panics").get(&digest)?.clone();
        let open = || {
            let mut slot = result.file.lock().expect("no holder panics");
            let file = match slot.take() {
                Some(file) => file,
                None => match finish((result.make)(self)?)? {
                    (blob, file) if blob.sha256 == digest => file,
                    (blob, _) => {
                        self.note_transient(result.inputs, blob)?;
                        let message = format!("{digest} was made again, with other bytes");
                        return Err(Error::environment(message).hint("run the command again"));
                    }
                },
            };
            // Reopen the file through `/proc`, because a duplicated descriptor would share its file
            // offset with other readers.
            Ok(File::open(format!("/proc/self/fd/{}", slot.insert(file).as_raw_fd()))?)
        };
        Some(open())
    }
}

fn finish(output: TransientWriter) -> Result<(Blob, File)> {
    Ok(output.into_inner().map_err(io::Error::from)?.finish())
}
