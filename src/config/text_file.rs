//! Reads the text files that users edit.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::error::{Doing, Error, Result};
use crate::{files, ui};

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

/// Warns if other users can read the file. `shown` is the path to print in the warning.
pub(super) fn warn_if_public(path: &Path, shown: &str) {
    let allows_others =
        |path: &Path, bit| path.metadata().is_ok_and(|it| it.permissions().mode() & bit != 0);
    let Ok(path) = path.canonicalize() else { return };
    // Only the file's own directory is checked. A private directory further up does not count as
    // protection, because the lab may later be moved out of that directory.
    if allows_others(&path, 0o004) && path.parent().is_some_and(|it| allows_others(it, 0o001)) {
        ui::warn(format_args!("other users can read {shown}; run `chmod o-r` on it"));
    }
}
