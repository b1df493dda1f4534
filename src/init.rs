//! Fills a directory with copies of the shipped images and profiles, and a first `lab.toml`.

use crate::config::{ConfigKind, Directory, LAB_FILE, Origin};
use crate::error::Result;
use crate::files::replace_file;

/// The paths of the files that `init` wrote or kept, relative to the lab's directory.
pub struct StarterFiles {
    pub written: Vec<String>,
    /// The files that existed already, which are never overwritten.
    pub kept: Vec<String>,
}

/// `lab` is the text for `lab.toml`.
pub fn write_starter_files(directory: &Directory, lab: &str) -> Result<StarterFiles> {
    let (mut written, mut kept) = (Vec::new(), Vec::new());
    for kind in ConfigKind::ALL {
        let origins = directory.names(kind)?;
        for (name, text) in kind.shipped() {
            let path = format!("{}/{name}.toml", kind.folder());
            if origins[&name] == Origin::Local {
                kept.push(path);
            } else {
                replace_file(&directory.root.join(&path), text.as_bytes())?;
                written.push(path);
            }
        }
    }
    if directory.has_lab() {
        kept.push(LAB_FILE.to_owned());
    } else {
        replace_file(&directory.root.join(LAB_FILE), lab.as_bytes())?;
        written.push(LAB_FILE.to_owned());
    }
    Ok(StarterFiles { written, kept })
}
