//! Visits the entries of a tar archive or a directory, in an order that depends on content alone.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tar::EntryType;

use super::{Entry, Kind, confine};
use crate::error::{Doing, Error, Result};
use crate::store::LARGEST_INPUT;

/// Linux's `PATH_MAX`.
pub(super) const LONGEST_PATH: usize = 4096;
pub const XATTR_PREFIX: &str = "SCHILY.xattr.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Xz,
    Zstd,
}

impl Compression {
    /// Returns the compression that a tar archive's file extension indicates.
    pub fn of_tar(name: &str) -> Result<Self> {
        let lower = name.to_lowercase();
        let endings = [
            (".tar", Self::None),
            (".tar.gz", Self::Gzip),
            (".tgz", Self::Gzip),
            (".tar.xz", Self::Xz),
            (".tar.zst", Self::Zstd),
        ];
        let found = endings.iter().find(|(ending, _)| lower.ends_with(ending));
        found.map(|(_, compression)| *compression).ok_or_else(|| {
            Error::input(format!("{name} is not an archive that botyard reads")).hint(format!(
                "botyard reads .zip, {}",
                crate::ui::list(endings.map(|(ending, _)| ending))
            ))
        })
    }

    pub fn decode<'a>(self, bytes: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
        let bytes = BufReader::with_capacity(1 << 16, bytes);
        Ok(match self {
            Self::None => Box::new(bytes),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(bytes)),
            Self::Xz => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(bytes)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(bytes)?),
        })
    }
}

pub fn read_archive(
    file: File,
    compression: Compression,
    visit: impl FnMut(Entry, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    read_tar(BufReader::with_capacity(1 << 16, compression.decode(file)?), visit)
}

/// Visits the entries of a tar archive. Device nodes and pipes are skipped: the engine provides devices.
pub fn read_tar(
    bytes: impl Read,
    mut visit: impl FnMut(Entry, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    let mut archive = tar::Archive::new(bytes);
    for member in archive.entries().map_err(damaged)? {
        let mut member = member.map_err(damaged)?;
        if let Some(entry) = describe(&mut member).map_err(damaged)? {
            visit(entry, &mut Content { left: member.size(), bytes: member })?;
        }
    }
    // Read to the end, because the compression format's checksum comes after tar's end marker.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(damaged)?;
    Ok(())
}

fn describe(member: &mut tar::Entry<impl Read>) -> io::Result<Option<Entry>> {
    let target = member.link_name()?.unwrap_or_default().into_owned();
    if member.path_bytes().len().max(target.as_os_str().len()) > LONGEST_PATH {
        return Err(Error::input(format!(
            "the archive has a path longer than the limit of {LONGEST_PATH} bytes"
        ))
        .into());
    }
    if member.size() > LARGEST_INPUT {
        return Err(Error::input("the archive has a file larger than the limit of 64 GiB").into());
    }
    let kind = match member.header().entry_type() {
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            Kind::File { size: member.size() }
        }
        EntryType::Directory => Kind::Directory,
        EntryType::Symlink => Kind::Symlink(target),
        EntryType::Link => Kind::HardLink(confine(&target)?),
        _ => return Ok(None),
    };
    let mut xattrs = Vec::new();
    for extension in member.pax_extensions()?.into_iter().flatten() {
        let extension = extension?;
        // A sparse file in the PAX format has a placeholder name and a sparse map, which the tar crate
        // does not decode.
        if extension.key_bytes().starts_with(b"GNU.sparse.") {
            let error = Error::input("the archive has a sparse file in the PAX format");
            return Err(error.hint("pack the archive again without --sparse").into());
        }
        if let Some(name) = extension.key().ok().and_then(|key| key.strip_prefix(XATTR_PREFIX)) {
            xattrs.push((name.to_owned(), extension.value_bytes().to_vec()));
        }
    }
    let header = member.header();
    Ok(Some(Entry {
        path: confine(&member.path()?)?,
        kind,
        mode: header.mode()? & 0o7777,
        owner: (header.uid().unwrap_or(0), header.gid().unwrap_or(0)),
        xattrs,
    }))
}

/// Reports an error as a damaged archive, unless it came from the operating system or from botyard.
fn damaged(error: io::Error) -> Error {
    if error.raw_os_error().is_some() || error.get_ref().is_some_and(|inner| inner.is::<Error>()) {
        return error.into();
    }
    let cause: String = error.to_string().escape_debug().take(100).collect();
    Error::input(format!("the archive is damaged ({cause})"))
}

/// A reader of a file's content, which fails if the content is shorter than the entry's size.
pub(super) struct Content<R> {
    pub bytes: R,
    pub left: u64,
}

impl<R: Read> Read for Content<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = (&mut self.bytes).take(self.left).read(buffer).map_err(damaged)?;
        if read == 0 && self.left > 0 && !buffer.is_empty() {
            return Err(Error::input("a file ends before its stated size").into());
        }
        self.left -= read as u64;
        Ok(read)
    }
}

pub fn read_directory(
    root: &Path,
    visit: impl FnMut(Entry, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    read_files(root, walk(root)?, visit)
}

/// Returns the sorted paths under `root`, relative to `root`. Links are not followed.
pub fn walk(root: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for found in walkdir::WalkDir::new(root).min_depth(1).sort_by_file_name() {
        let found = found.map_err(Error::input)?;
        paths.extend(found.path().strip_prefix(root).map(Path::to_owned));
    }
    Ok(paths)
}

/// Visits `paths`, which are relative to `root`. Links are not followed.
pub fn read_files(
    root: &Path,
    paths: impl IntoIterator<Item = PathBuf>,
    mut visit: impl FnMut(Entry, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    for path in paths {
        let full = root.join(&path);
        let reading = format_args!("read {}", full.display());
        let status = fs::symlink_metadata(&full).doing(reading)?;
        if status.is_file() {
            let size = status.len();
            let mode = status.permissions().mode() & 0o7777;
            let mut content = Content { bytes: File::open(&full).doing(reading)?, left: size };
            visit(Entry { mode, ..Entry::new(path, Kind::File { size }) }, &mut content)?;
        } else if status.is_symlink() {
            let target = fs::read_link(&full).doing(reading)?;
            visit(Entry::new(path, Kind::Symlink(target)), &mut io::empty())?;
        } else if status.is_dir() {
            visit(Entry::new(path, Kind::Directory), &mut io::empty())?;
        }
    }
    Ok(())
}
