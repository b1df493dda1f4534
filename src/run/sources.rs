//! Prepares sources for the workers.
//!
//! A container fetches from a git server by itself. Any other source becomes a checked, canonical
//! `.tar.gz` in the store, so that no host path is mounted and an image needs only tar.

use std::fs::File;
use std::io::{BufWriter, Read};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use flate2::write::GzEncoder;
use include_dir::{Dir, include_dir};

use super::members::{TOP, pack_files};
use crate::apt::{RemoteFile, Suite};
use crate::archive::{self, Compression, EPOCH, Entry, Kind, Visit, Writer};
use crate::config::{Arch, ConfigKind, Directory, Distro, Shipped, Source, local_path};
use crate::error::{Doing, Error, Result};
use crate::fetcher::Fetcher;
use crate::git;
use crate::record::Revision;
use crate::store::{Blob, Digest, LARGEST_INPUT, Store};
use crate::tasks::blocking;
use crate::{files, ui};

static SMOKE: Dir = include_dir!("$CARGO_MANIFEST_DIR/smoke");

pub struct SourceFetcher<'a> {
    pub fetcher: &'a Fetcher,
    pub directory: &'a Directory,
    /// The image's distribution, which is the default for a Debian source package.
    pub distro: Distro,
}

impl SourceFetcher<'_> {
    pub async fn fetch_source(&self, source: &Source) -> Result<Revision> {
        let store = self.fetcher.store.clone();
        let mut revision = Revision::unknown(source);
        match source {
            Source::Git { git, revision: wanted } => {
                let Some(path) = local_path(git) else { return Ok(revision) };
                let repository = self.directory.locate(ConfigKind::Profile, path)?;
                let commit = git::commit(&repository, wanted)?;
                revision.commit = Some(commit.clone());
                revision.archive = Some(self.commit(repository, commit).await?);
            }
            Source::Path { path } => {
                let path = self.directory.locate(ConfigKind::Profile, path)?;
                let checkout = path.join(".git").exists().then(|| path.clone());
                revision.commit = checkout.as_ref().and_then(|it| git::commit(it, "HEAD").ok());
                let (archive, modified) = tokio::try_join!(
                    blocking(move || pack_path(&store, &path)),
                    blocking(move || checkout.map_or(Ok(false), |it| git::is_modified(&it))),
                )?;
                (revision.archive, revision.modified) = (Some(archive), modified);
            }
            Source::Shipped { shipped: Shipped::Smoke } => {
                revision.archive =
                    Some(pack(&store, |it| read_shipped(&SMOKE, &mut under_top(it)))?);
            }
            Source::Debian { debian, distro } => {
                let suites = Suite::of_distro(distro.unwrap_or(self.distro), Arch::Amd64, &[]);
                let package = self.fetcher.apt.source_package(&suites, debian).await?;
                revision.archive = Some(self.source_package(&package.archive).await?);
                (revision.version, revision.file) = (Some(package.version), Some(package.archive));
            }
        }
        Ok(revision)
    }

    pub async fn source_package(&self, file: &RemoteFile) -> Result<Blob> {
        let (store, digest) = (self.fetcher.store.clone(), file.sha256);
        if let Some(archive) = store.recall(repack_key(digest)) {
            tracing::debug!(%digest, "the store already has the repacked source");
            return Ok(archive);
        }
        ui::say(format_args!(
            "Fetching {} ({})",
            ui::sanitize_line(file.name()),
            ByteSize(file.size)
        ));
        self.fetcher.apt.fetch(file).await?;
        let compression = Compression::of_tar(file.name())?;
        blocking(move || repack(&store, store.file(digest)?, digest, compression)).await
    }

    /// Fetches a source from its git server into an archive, so that the container needs no network.
    /// `clone` is the directory for a bare repository, and may be reused between calls.
    pub async fn fetch_git_archive(&self, revision: &mut Revision, clone: &Path) -> Result<()> {
        if let (Source::Git { git, revision: wanted }, None) = (&revision.source, revision.archive)
        {
            let _bar = ui::activity(format_args!("Fetching {wanted} of {git}"));
            let (repository, url, wanted) = (clone.to_owned(), git.to_string(), wanted.to_string());
            let commit = blocking(move || git::fetch_commit(&repository, &url, &wanted)).await?;
            revision.archive = Some(self.commit(clone.to_owned(), commit.clone()).await?);
            revision.commit = Some(commit);
        }
        Ok(())
    }

    async fn commit(&self, repository: PathBuf, commit: String) -> Result<Blob> {
        let store = self.fetcher.store.clone();
        let read =
            move |visit: Visit| git::read_commit(&repository, &commit, &mut under_top(visit));
        blocking(move || pack(&store, read)).await
    }
}

fn pack_path(store: &Store, path: &Path) -> Result<Blob> {
    if path.is_dir() {
        let _bar = ui::bar("Packing the source {elapsed}");
        let files =
            if path.join(".git").exists() { git::files(path)? } else { archive::walk(path)? };
        pack_files(store, path, &files)
    } else {
        let compression = Compression::of_tar(&path.to_string_lossy())?;
        let open = || files::open(path, LARGEST_INPUT).map_err(Error::input);
        let read = || repack(store, open()?, Blob::read(open()?)?.sha256, compression);
        read().doing(format_args!("read {}", path.display()))
    }
}

fn read_shipped(folder: &Dir, visit: Visit) -> Result<()> {
    for file in folder.files() {
        let kind = Kind::File { size: file.contents().len() as u64 };
        visit(Entry::new(file.path(), kind), &mut file.contents())?;
    }
    folder.dirs().try_for_each(|inner| read_shipped(inner, visit))
}

fn repack_key(original: Digest) -> Digest {
    Digest::of_value(&("source", original))
}

fn repack(store: &Store, file: File, digest: Digest, compression: Compression) -> Result<Blob> {
    if let Some(archive) = store.recall(repack_key(digest)) {
        tracing::debug!(%digest, "the store already has the repacked source");
        return Ok(archive);
    }
    let archive = pack(store, |visit| archive::read_archive(file, compression, visit))?;
    store.remember(repack_key(digest), archive).map(|()| archive)
}

fn pack(store: &Store, read: impl FnOnce(Visit) -> Result<()>) -> Result<Blob> {
    let _bar = ui::bar("Packing the source {elapsed}");
    let compressor = GzEncoder::new(store.draft()?, flate2::Compression::fast());
    let mut archive = Writer::new(BufWriter::with_capacity(1 << 18, compressor), EPOCH);
    read(&mut |entry, content| archive.add(entry.plain(), content))?;
    archive.finish()?.into_inner().map_err(std::io::Error::from)?.finish()?.keep()
}

fn under_top(visit: Visit) -> impl FnMut(Entry, &mut dyn Read) -> Result<()> {
    |entry, content| visit(entry.moved(|path| Path::new(TOP).join(path)), content)
}
