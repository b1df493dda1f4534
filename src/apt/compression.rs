//! The compressions that apt and dpkg accept for an index or for a member of a `.deb` file.

use std::io::{BufReader, Read};

use liblzma::stream::Stream;

use crate::archive::Compression;
use crate::error::{Error, Result};

/// The endings of an index's file name, in the order in which to try them.
pub const ENDINGS: [&str; 7] = [".xz", ".zst", ".gz", ".bz2", ".lzma", ".lz4", ""];

/// Decompresses the bytes of a file whose name has `ending`.
pub fn decode<'a>(ending: &str, bytes: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    Ok(match ending {
        "" => Compression::None.decode(bytes)?,
        ".gz" => Compression::Gzip.decode(bytes)?,
        ".xz" => Compression::Xz.decode(bytes)?,
        ".zst" => Compression::Zstd.decode(bytes)?,
        ".bz2" => Box::new(bzip2::read::MultiBzDecoder::new(bytes)),
        ".lz4" => Box::new(lz4_flex::frame::FrameDecoder::new(BufReader::new(bytes))),
        ".lzma" => {
            let stream = Stream::new_lzma_decoder(u64::MAX).map_err(Error::environment)?;
            Box::new(liblzma::read::XzDecoder::new_stream(bytes, stream))
        }
        _ => {
            return Err(Error::input(format!(
                "`{ending}` is not a compression that botyard reads"
            )));
        }
    })
}
