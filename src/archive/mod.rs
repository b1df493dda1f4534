//! File trees as streams of entries: read from archives and directories, written as canonical tar.

mod read;
mod write;
mod zip;

use std::path::{Component, Path, PathBuf};

pub use read::{Compression, read_archive, read_directory, read_files, read_tar, walk};
pub use write::Writer;

pub use self::zip::{is_zip, read_zip};

use crate::error::{Error, Result};

/// The timestamp for files that have none: 2001-01-01. Some tools refuse dates before 1980.
pub const EPOCH: u64 = 978_307_200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    File {
        size: u64,
    },
    Directory,
    Symlink(PathBuf),
    /// Another name for an earlier entry.
    HardLink(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Entry {
    /// The path relative to the tree's root. The root itself has the empty path.
    pub path: PathBuf,
    pub kind: Kind,
    pub mode: u32,
    pub owner: (u64, u64),
    pub xattrs: Vec<(String, Vec<u8>)>,
}

impl Entry {
    /// An entry that belongs to root, with the usual mode of its kind.
    pub fn new(path: impl Into<PathBuf>, kind: Kind) -> Self {
        let mode = match kind {
            Kind::File { .. } | Kind::HardLink(_) => 0o644,
            Kind::Directory => 0o755,
            Kind::Symlink(_) => 0o777,
        };
        Self { path: path.into(), kind, mode, owner: (0, 0), xattrs: Vec::new() }
    }

    /// Resets the metadata that git would not track: the owner, the xattrs, and every mode bit except
    /// `u+x`.
    pub fn plain(self) -> Self {
        let executable = matches!(self.kind, Kind::File { .. }) && self.mode & 0o100 != 0;
        let entry = Self::new(self.path, self.kind);
        if executable { Self { mode: 0o755, ..entry } } else { entry }
    }

    /// Maps the entry's path, and a hard link's target, through `place`.
    pub fn moved(self, place: impl Fn(&Path) -> PathBuf) -> Self {
        let kind = match self.kind {
            Kind::HardLink(target) => Kind::HardLink(place(&target)),
            kind => kind,
        };
        Self { path: place(&self.path), kind, ..self }
    }

    /// Drops the first `count` components of the path. Returns `None` if no component is left.
    pub fn stripped(self, count: usize) -> Option<Self> {
        let entry = self.moved(|path| path.components().skip(count).collect());
        (entry.path != Path::new("")).then_some(entry)
    }
}

/// Drops the `.` components of an entry's name, and rejects a name that is absolute or contains `..`.
fn confine(name: &Path) -> Result<PathBuf> {
    name.components()
        .filter(|part| *part != Component::CurDir)
        .map(|part| match part {
            Component::Normal(part) => Ok(part),
            _ => Err(leaves_root(name)),
        })
        .collect()
}

fn leaves_root(name: &Path) -> Error {
    Error::input(format!("the entry `{}` leaves the archive's root", name.display()))
}

/// A callback that receives each entry of a tree, with the entry's content.
pub type Visit<'a> = &'a mut dyn FnMut(Entry, &mut dyn std::io::Read) -> crate::error::Result<()>;
