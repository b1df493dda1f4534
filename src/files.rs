//! Reads local files with a size limit, and replaces files atomically.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use bytesize::ByteSize;
use rustix::fs::OFlags;

use crate::error::{Doing, Result};

/// Opens a regular file of at most `limit` bytes. A FIFO or a device is rejected without blocking.
pub fn open(path: &Path, limit: u64) -> io::Result<File> {
    let file =
        File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)?;
    match file.metadata()? {
        status if !status.is_file() => Err(io::Error::other("it is not a regular file")),
        status if status.len() > limit => {
            Err(io::Error::other(format!("it is larger than the limit of {:.0}", ByteSize(limit))))
        }
        _ => Ok(file),
    }
}

pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path, limit)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn read_to_string(path: &Path, limit: u64) -> io::Result<String> {
    io::read_to_string(open(path, limit)?)
}

/// Replaces a file atomically: readers see the old content or the new, even after a power failure.
pub fn replace_file(path: &Path, content: &[u8]) -> Result<()> {
    replace_file_with(path, |file| Ok(file.write_all(content)?))
}

pub fn replace_file_with(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let write = || -> Result<()> {
        let directory = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(directory)?;
        let readable = fs::Permissions::from_mode(0o666);
        let mut file = tempfile::Builder::new().permissions(readable).tempfile_in(directory)?;
        fill(file.as_file_mut())?;
        file.as_file().sync_data()?;
        file.persist(path).map_err(io::Error::from)?;
        Ok(File::open(directory)?.sync_all()?)
    };
    write().doing(format_args!("write {}", path.display()))
}
