//! Files and directories that are copied into an image, from this machine or from a URL.

use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use tokio::task::block_in_place;
use url::Url;

use crate::archive::{self, Compression, Entry, Writer};
use crate::config::Location;
use crate::error::{Doing, Error, Result};
use crate::files;
use crate::store::{Blob, Digest, Downloader, LARGEST_INPUT, Store};
use crate::tasks::blocking;
use crate::ui;

/// A file or a directory that is pinned by hash. A directory is hashed and stored as its canonical tar.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct PinnedInput {
    pub blob: Blob,
    pub directory: bool,
    pub executable: bool,
}

impl From<Blob> for PinnedInput {
    fn from(blob: Blob) -> Self {
        Self { blob, directory: false, executable: false }
    }
}

impl PinnedInput {
    /// Copies the file or directory at `path` into the store. The copy is cached, so no file is read
    /// again until `stat` shows a change.
    pub async fn import(store: &Store, path: PathBuf) -> Result<Self> {
        let status = fs::metadata(&path)?;
        let directory = status.is_dir();
        if !directory && !status.is_file() {
            return Err(Error::input("the path is neither a file nor a directory"));
        }
        let names = if directory { archive::walk(&path)? } else { Vec::new() };
        let all = names.iter().map(|name| path.join(name)).chain([path.clone()]);
        let stamps = all.map(|path| stamp(&path)).collect::<io::Result<Vec<_>>>()?;

        let inputs = Digest::of_value(&("local", stamps));
        // The cached copy is not hashed here. `fetch` verifies it when a build needs it.
        let blob = match store.recall_unchecked(inputs) {
            Some(blob) => blob,
            None => store.derive(inputs, copy(store, path.clone())).await?,
        };
        if store.local_path(blob.sha256).as_ref() != Some(&path) {
            store.note_local_path(blob.sha256, &path)?;
        }
        Ok(Self { blob, directory, executable: !directory && status.mode() & 0o100 != 0 })
    }

    /// Downloads `url`, unless the store already has a file with the `expected` digest. Returns `None`
    /// if the server does not have the file.
    pub async fn download(
        downloader: &Downloader,
        url: &Url,
        expected: Option<Digest>,
    ) -> Result<Option<Self>> {
        let store = &downloader.store;
        if let Some(blob) =
            expected.filter(|it| store.has_intact(*it)).and_then(|it| store.find(it))
        {
            return Ok(Some(blob.into()));
        }
        let _bar = ui::activity(format_args!("Fetching {url}"));
        Ok(downloader.fetch_uncached(url, expected).await?.map(Self::from))
    }

    pub fn check(&self, expected: Option<Digest>) -> Result<()> {
        let found = self.blob.sha256;
        match expected.filter(|expected| *expected != found) {
            Some(expected) => Err(Error::input(format!(
                "the hash does not match: expected {expected}, got {found}"
            ))),
            None => Ok(()),
        }
    }

    /// Makes sure that the store has the input intact.
    pub async fn fetch(&self, downloader: &Downloader, location: &Location) -> Result<()> {
        let fetched = match location {
            Location::Url(url) => downloader.fetch(self.blob, std::slice::from_ref(url)).await,
            Location::Path(_) => self.repair(&downloader.store).await,
        };
        fetched.doing(format_args!("get {location}"))
    }

    /// Restores a damaged copy from the original file. A lock may be untrusted, so the original's path
    /// comes from the store's own record and never from the lock.
    async fn repair(&self, store: &Store) -> Result<()> {
        let digest = self.blob.sha256;
        if store.find(digest).is_none() {
            return Err(Error::input("the file is neither on this machine nor in the store"));
        }
        let Err(damage) = block_in_place(|| store.file(digest)) else { return Ok(()) };
        match store.local_path(digest) {
            Some(path) if copy(store, path.clone()).await.is_ok_and(|it| it == self.blob) => Ok(()),
            _ => Err(damage.hint("restore the original file, and run the command again")),
        }
    }

    /// Visits the entries of a directory or an archive.
    pub fn read_tree(
        &self,
        store: &Store,
        location: &Location,
        mut visit: impl FnMut(Entry, &mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        let visit = |entry: Entry, content: &mut dyn Read| {
            refuse_whiteout(&entry.path).and_then(|()| visit(entry.plain(), content))
        };
        let (file, name) = (store.file(self.blob.sha256)?, location.file_name());
        match self.directory {
            true => archive::read_archive(file, Compression::None, visit),
            false if archive::is_zip(name) => archive::read_zip(file, visit),
            false => archive::read_archive(file, Compression::of_tar(name)?, visit),
        }
        .doing(format_args!("unpack {location}"))
    }
}

/// Copies a file into the store, or a directory as its canonical tar.
async fn copy(store: &Store, path: PathBuf) -> Result<Blob> {
    let mut draft = store.draft()?;
    blocking(move || {
        let _bar = ui::bar("Reading {msg} {elapsed}").with_message(path.display().to_string());
        if path.is_dir() {
            let mut tar = Writer::new(draft, 0);
            archive::read_directory(&path, |entry, content| tar.add(entry.plain(), content))?;
            draft = tar.finish()?;
        } else {
            io::copy(&mut files::open(&path, LARGEST_INPUT).map_err(Error::input)?, &mut draft)?;
        }
        draft.keep_input_if(|_| true)
    })
    .await
}

/// Fails if a component of `path` starts with `.wh.`. In a layer, the name `.wh.NAME` deletes `NAME`.
fn refuse_whiteout(path: &Path) -> Result<()> {
    if path.iter().any(|part| part.as_encoded_bytes().starts_with(b".wh.")) {
        let message =
            format!("`{}` cannot be in an image: `.wh.` marks a deletion", path.display());
        return Err(Error::input(message).hint("rename the file"));
    }
    Ok(())
}

/// Hashes the metadata that changes whenever a file does. Programs can set a file's
/// mtime but not its ctime.
fn stamp(path: &Path) -> io::Result<Digest> {
    let status = fs::symlink_metadata(path)?;
    let changed = (status.ctime(), status.ctime_nsec());
    Ok(Digest::of_value(&(path.as_os_str(), status.ino(), status.len(), changed)))
}
