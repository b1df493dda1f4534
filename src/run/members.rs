//! Packs a source directory so that an edit changes little of the archive.
//!
//! The archive is an ordinary `.tar.gz`, made of many gzip members that each hold a group of consecutive
//! files. Where a member ends depends only on the files' names, and not on their contents. So after an
//! edit, most members can be copied from the previous archive, both in the store and in a work volume.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use flate2::write::GzEncoder;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::archive::{self, EPOCH, Writer};
use crate::error::{Doing, Result};
use crate::store::{Blob, Digest, Hashing, Store};

/// The script strips an archive's top directory, so a packed directory is placed under this name.
pub const TOP: &str = "source";
/// The average number of files in a member.
const FILES_PER_MEMBER: u32 = 256;
/// The coarsest resolution that a file system's timestamps may have. A file that changed within this
/// many seconds may change again without getting a new ctime.
const CLOCK_SECONDS: i64 = 2;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Member {
    /// The hash of the files' paths, inode numbers, sizes and ctimes. `None` if a file changed so
    /// recently that a further change might not alter its ctime.
    stamp: Option<Digest>,
    pub offset: u64,
    pub blob: Blob,
}

/// An archive in the store, with its members. The last member is tar's end marker.
pub struct MemberArchive {
    pub blob: Blob,
    pub members: Vec<Member>,
    file: File,
}

impl MemberArchive {
    /// Returns `None` if the store lacks the archive, or if `pack_files` did not make the archive.
    pub fn open(store: &Store, digest: Digest) -> Option<Self> {
        let index = store.read(store.recall(index_key(digest))?.sha256).ok()?;
        let members = serde_json::from_slice(&index).ok()?;
        Some(Self { blob: store.find(digest)?, members, file: store.file(digest).ok()? })
    }

    pub fn read(&self, member: &Member) -> io::Result<impl Read> {
        (&self.file).seek(SeekFrom::Start(member.offset))?;
        Ok(io::BufReader::with_capacity(1 << 18, (&self.file).take(member.blob.size)))
    }
}

fn index_key(archive: Digest) -> Digest {
    Digest::of_value(&("members", archive))
}

/// Packs `files`, which are sorted and relative to `root`. The archive's bytes are the same whether or
/// not members are reused from an earlier archive.
pub fn pack_files(store: &Store, root: &Path, files: &[PathBuf]) -> Result<Blob> {
    // Another version of botyard may pack a file differently.
    let root_key = Digest::of_value(&("packed", env!("BOTYARD_COMMIT"), root.as_os_str()));
    let earlier =
        store.recall_unchecked(root_key).and_then(|it| MemberArchive::open(store, it.sha256));
    let runs =
        Vec::from_iter(files.split_inclusive(|path| ends_member(root, path)).chain([&[][..]]));
    let stamps = runs.iter().map(|run| stamp(root, run)).collect::<Result<Vec<_>>>()?;
    let is_unchanged = |old: &&MemberArchive| {
        !stamps.contains(&None) && old.members.iter().map(|it| &it.stamp).eq(&stamps)
    };
    if let Some(unchanged) = earlier.as_ref().filter(is_unchanged) {
        return Ok(unchanged.blob);
    }

    let (mut output, mut members, mut offset) = (store.draft()?, Vec::new(), 0);
    for (run, stamp) in runs.into_iter().zip(stamps) {
        let is_same = |old: &&Member| stamp.is_some() && old.stamp == stamp;
        let blob =
            match earlier.as_ref().and_then(|it| Some((it, it.members.iter().find(is_same)?))) {
                Some((archive, old)) => {
                    io::copy(&mut archive.read(old)?, &mut output).map(|_| old.blob)?
                }
                None => compress(root, run, &mut output)?,
            };
        members.push(Member { stamp, offset, blob });
        offset += blob.size;
    }
    let (archive, mut index) = (output.keep()?, store.draft()?);
    serde_json::to_writer(&mut index, &members).map_err(io::Error::from)?;
    store.remember(index_key(archive.sha256), index.keep()?)?;
    store.remember(root_key, archive).map(|()| archive)
}

/// Returns whether `path` is the last entry of its member. A directory is never the last entry, so a
/// directory's first entry is always in the same member as the directory. A directory that has no
/// entries in its own member therefore has none in any other member, and deleting one member's paths
/// cannot delete another member's files.
fn ends_member(root: &Path, path: &Path) -> bool {
    let mut sum = flate2::Crc::new();
    sum.update(path.as_os_str().as_bytes());
    sum.sum().is_multiple_of(FILES_PER_MEMBER) && !root.join(path).is_dir()
}

fn stamp(root: &Path, run: &[PathBuf]) -> Result<Option<Digest>> {
    let (mut hash, recent) =
        (Hashing::new(io::sink()), Timestamp::now().as_second() - CLOCK_SECONDS);
    for path in run {
        let full = root.join(path);
        let status = fs::symlink_metadata(&full).doing(format_args!("read {}", full.display()))?;
        if status.ctime() >= recent {
            return Ok(None);
        }
        let numbers =
            [status.ino(), status.len(), status.ctime() as u64, status.ctime_nsec() as u64];
        hash.measure(&[path.as_os_str().as_bytes(), b"\0"].concat());
        hash.measure(numbers.map(u64::to_le_bytes).as_flattened());
    }
    Ok(Some(hash.digest()))
}

/// Writes one member, which holds the files in `run`. If `run` is empty, the member holds tar's end
/// marker.
fn compress(root: &Path, run: &[PathBuf], output: &mut impl Write) -> Result<Blob> {
    let compressor = GzEncoder::new(Hashing::new(output), flate2::Compression::fast());
    let mut buffer = BufWriter::with_capacity(1 << 18, compressor);
    let mut tar = Writer::new(&mut buffer, EPOCH);
    archive::read_files(root, run.iter().cloned(), |entry, content| {
        tar.add(entry.moved(|path| Path::new(TOP).join(path)).plain(), content)
    })?;
    if run.is_empty() {
        tar.finish()?;
    } else {
        tar.leave_open();
    }
    Ok(buffer.into_inner().map_err(io::Error::from)?.finish()?.finish().0)
}
