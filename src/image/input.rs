//! Files and directories that an image takes whole, from this machine or from a URL.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use url::Url;

use crate::archive::{self, Compression, Entry, Writer};
use crate::config::Location;
use crate::error::{Doing, Error, Result};
use crate::store::{Blob, Digest, Downloader, Store};
use crate::tasks::blocking;
use crate::ui;

const LARGEST_DOWNLOAD: u64 = 64 << 30;

/// A directory is pinned and stored as its canonical tar.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Input {
    pub blob: Blob,
    pub directory: bool,
    pub executable: bool,
}

impl From<Blob> for Input {
    fn from(blob: Blob) -> Self {
        Self { blob, directory: false, executable: false }
    }
}

impl Input {
    /// Copies what is at `path` into the store. While `stat` says that nothing there has changed,
    /// no file is read again.
    pub async fn import(store: &Store, path: PathBuf) -> Result<Self> {
        let status = fs::metadata(&path)?;
        let directory = status.is_dir();
        if !directory && !status.is_file() {
            return Err(Error::input("it is neither a file nor a directory"));
        }
        let names = if directory { archive::walk(&path)? } else { Vec::new() };
        let all = names.iter().map(|name| path.join(name)).chain([path.clone()]);
        let stamps = all.map(|path| stamp(&path)).collect::<io::Result<Vec<_>>>()?;

        let mut draft = store.draft()?;
        let copy = move || {
            let _bar = ui::bar("Reading {msg} {elapsed}").with_message(path.display().to_string());
            if !directory {
                io::copy(&mut File::open(path)?, &mut draft)?;
                return draft.keep();
            }
            let mut tar = Writer::new(draft, 0);
            archive::read_files(&path, names, |entry, content| tar.add(entry.plain(), content))?;
            tar.finish()?.keep()
        };
        let inputs = Digest::of_value(&("local", stamps));
        let blob = store.derive(inputs, async { blocking(copy).await }).await?;
        Ok(Self { blob, directory, executable: !directory && status.mode() & 0o100 != 0 })
    }

    /// Takes what is at `url` now, unless the store has the file that is `expected`. None if the
    /// server does not have it.
    pub async fn download(
        downloader: &Downloader,
        url: &Url,
        expected: Option<Digest>,
    ) -> Result<Option<Self>> {
        if let Some(blob) = expected.and_then(|digest| downloader.store.find(digest)) {
            return Ok(Some(blob.into()));
        }
        let _bar = ui::stage(format_args!("Fetching {url}"));
        let Some(blob) = downloader.fetch_current(url, LARGEST_DOWNLOAD).await? else {
            return Ok(None);
        };
        let input = Self::from(blob);
        input.check(expected, Error::environment).doing(format_args!("take {url}"))?;
        Ok(Some(input))
    }

    pub fn check(&self, expected: Option<Digest>, blame: fn(String) -> Error) -> Result<()> {
        let found = self.blob.sha256;
        match expected.filter(|expected| *expected != found) {
            Some(expected) => {
                Err(blame(format!("the hash does not match: expected {expected}, got {found}")))
            }
            None => Ok(()),
        }
    }

    /// Makes sure that the store has it.
    pub async fn fetch(&self, downloader: &Downloader, location: &Location) -> Result<()> {
        let fetched = match location {
            Location::Url(url) => downloader.fetch(self.blob, std::slice::from_ref(url)).await,
            Location::Path(_) if downloader.store.has(self.blob) => Ok(()),
            Location::Path(_) => {
                Err(Error::input("it is neither on this machine nor in the store"))
            }
        };
        fetched.doing(format_args!("get {location}"))
    }

    /// Visits the entries of a directory or an archive.
    pub fn read_tree(
        &self,
        store: &Store,
        location: &Location,
        mut visit: impl FnMut(Entry, &mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        let compression = match self.directory {
            true => Compression::None,
            false => Compression::of_tar(location.file_name())?,
        };
        let visit = |entry: Entry, content: &mut dyn Read| {
            refuse_whiteout(&entry.path).and_then(|()| visit(entry.plain(), content))
        };
        archive::read_archive(&store.path(self.blob.sha256), compression, visit)
            .doing(format_args!("unpack {location}"))
    }
}

/// In a layer, the name `.wh.NAME` deletes `NAME`.
fn refuse_whiteout(path: &Path) -> Result<()> {
    if path.iter().any(|part| part.as_encoded_bytes().starts_with(b".wh.")) {
        let message =
            format!("`{}` cannot be in an image: `.wh.` marks a deletion", path.display());
        return Err(Error::input(message).hint("rename the file"));
    }
    Ok(())
}

/// What changes whenever a file does. No program can set the time of the inode's own change.
fn stamp(path: &Path) -> io::Result<Digest> {
    let status = fs::symlink_metadata(path)?;
    let changed = (status.ctime(), status.ctime_nsec());
    Ok(Digest::of_value(&(path.as_os_str(), status.ino(), status.len(), changed)))
}
