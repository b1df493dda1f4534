//! Reads the text files that users edit.

use std::path::Path;

use crate::error::{Doing, Error, Result};
use crate::files;

pub(super) const MAX_CONFIG_SIZE: u64 = 8 << 20;

/// Reads a text file, and normalizes the text with `normalize_text`.
pub(super) fn read_text(path: &Path) -> Result<String> {
    let text = files::read_to_string(path, MAX_CONFIG_SIZE).map_err(Error::input);
    Ok(normalize_text(&text.doing(format_args!("read {}", path.display()))?))
}

/// Removes the byte order mark and the CRLF line endings that Windows editors add.
pub(super) fn normalize_text(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}
