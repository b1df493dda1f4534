//! Visits the entries of a zip archive.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use super::read::{Content, LONGEST_PATH};
use super::{Entry, Kind, confine};
use crate::error::{Error, Result};
use crate::store::LARGEST_INPUT;

pub fn is_zip(name: &str) -> bool {
    name.to_lowercase().ends_with(".zip")
}

pub fn read_zip(
    file: File,
    mut visit: impl FnMut(Entry, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    let unreadable = |error| Error::input(format!("cannot read the zip archive: {error}"));
    let mut archive = ::zip::ZipArchive::new(BufReader::new(file)).map_err(unreadable)?;
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).map_err(unreadable)?;
        // Some Windows programs separate the parts of a name with backslashes.
        let name = String::from_utf8_lossy(member.name_raw()).replace('\\', "/");
        let (path, size) = (confine(Path::new(&name))?, member.size());
        // The content of a symbolic link is the link's target.
        let largest = if member.is_symlink() { LONGEST_PATH as u64 } else { LARGEST_INPUT };
        if name.len() > LONGEST_PATH || size > largest {
            return Err(Error::input(
                "the archive has a path or a file that is larger than the limit",
            ));
        }
        if name.ends_with('/') {
            visit(Entry::new(path, Kind::Directory), &mut io::empty())?;
        } else if member.is_symlink() {
            let target = io::read_to_string(member.take(largest))?;
            visit(Entry::new(path, Kind::Symlink(target.into())), &mut io::empty())?;
        } else {
            let entry = Entry {
                mode: member.unix_mode().unwrap_or(0o644) & 0o777,
                ..Entry::new(path, Kind::File { size })
            };
            visit(entry, &mut Content { bytes: &mut member, left: size })?;
            // The zip crate verifies the checksum only when a read reaches the end of the member, so
            // read once more.
            io::copy(&mut member.take(1), &mut io::sink())
                .map_err(|error| unreadable(error.into()))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_whose_target_is_too_long_is_refused_and_not_shortened() {
        for (length, is_accepted) in [(LONGEST_PATH, true), (LONGEST_PATH + 1, false)] {
            let mut archive = ::zip::ZipWriter::new(tempfile::tempfile().unwrap());
            let options = ::zip::write::SimpleFileOptions::default();
            archive.add_symlink("link", "x".repeat(length), options).unwrap();
            let result = read_zip(archive.finish().unwrap(), |_, _| Ok(()));
            assert_eq!(result.is_ok(), is_accepted, "{length}");
        }
    }
}
