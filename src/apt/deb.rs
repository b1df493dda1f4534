//! `.deb` files: an `ar` archive of a version, a control tar and a data tar.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};

use super::compression;
use crate::archive::{Entry, read_tar};
use crate::error::{Error, Result};

/// Visits the files that a package installs.
pub fn read_files(
    deb: &File,
    mut visit: impl FnMut(Entry, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    members(deb, |name, _, bytes| match name {
        "data.tar" => read_tar(BufReader::with_capacity(1 << 16, bytes), &mut visit),
        _ => Ok(()),
    })
}

/// Writes a copy of the package with its members uncompressed, so that dpkg only has to copy files.
/// Returns the time at which the package was built.
pub fn decompress(deb: &File, output: &File) -> Result<u64> {
    // The offset of the size field in the 60-byte header of an `ar` member.
    const SIZE_FIELD: u64 = 48;
    // The size field has ten decimal digits.
    const LARGEST_MEMBER: u64 = 9_999_999_999;

    let mut output = BufWriter::with_capacity(1 << 18, output);
    let mut built = 0;
    output.write_all(b"!<arch>\n")?;
    members(deb, |name, mtime, bytes| {
        built = built.max(mtime);
        let header = output.stream_position()?;
        writeln!(output, "{name:16}{mtime:<12}{:<6}{:<6}{:<8}{:10}`", 0, 0, 100644, "")?;
        let size = io::copy(&mut bytes.take(LARGEST_MEMBER + 1), &mut output)?;
        if size > LARGEST_MEMBER {
            return Err(Error::input("the unpacked package is larger than the limit of 10 GB"));
        }
        if size % 2 == 1 {
            output.write_all(b"\n")?;
        }
        output.seek(SeekFrom::Start(header + SIZE_FIELD))?;
        write!(output, "{size}")?;
        output.seek(SeekFrom::End(0))?;
        Ok(())
    })?;
    output.flush()?;
    Ok(built)
}

/// Calls `visit` with each member's name (without the compression suffix), mtime and decompressed bytes.
fn members(
    mut deb: &File,
    mut visit: impl FnMut(&str, u64, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    deb.rewind()?;
    let mut archive = ar::Archive::new(deb);
    while let Some(member) = archive.next_entry() {
        let member = member.map_err(|error| {
            Error::environment(format!("the file is not a Debian package ({error})"))
        })?;
        let name = String::from_utf8_lossy(member.header().identifier()).into_owned();
        let (name, ending) =
            name.split_at(name.find(".tar").map_or(name.len(), |it| it + ".tar".len()));
        visit(name, member.header().mtime(), &mut compression::decode(ending, member)?)?;
    }
    Ok(())
}
