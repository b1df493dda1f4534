//! The parts of the OCI layer format that a reader of layers needs: compression and whiteouts.

use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::archive::Compression;

/// Returns a layer's tar archive. The manifest of `docker save` does not name the compression, so the
/// layer's first bytes decide.
pub fn decompress<'a>(layer: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut layer = BufReader::new(layer);
    let compression = match layer.fill_buf()? {
        [0x1f, 0x8b, ..] => Compression::Gzip,
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Compression::Zstd,
        _ => Compression::None,
    };
    compression.decode(layer)
}

/// If `entry` is a whiteout, returns the tree that the whiteout hides in the lower layers. `.wh.NAME`
/// hides NAME, and the opaque whiteout `.wh..wh..opq` hides its whole directory.
pub fn hidden_by(entry: &Path) -> Option<PathBuf> {
    let name = entry.file_name()?.to_string_lossy();
    match name.strip_prefix(".wh.")? {
        ".wh..opq" => entry.parent().map(Path::to_owned),
        hidden => Some(entry.with_file_name(hidden)),
    }
}
