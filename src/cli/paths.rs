//! Checks the path of an output file from the command line.

use std::path::PathBuf;

use super::Context;
use crate::error::{Error, Result};

impl Context {
    /// Resolves the path of an output file. botyard writes the file by a rename, which would replace
    /// a device or a symbolic link. A path to either is therefore refused.
    pub fn output_file(&self, path: PathBuf, inputs: &[PathBuf]) -> Result<PathBuf> {
        let path = self.directory.root.join(path);
        if path.symlink_metadata().is_ok_and(|status| !status.is_file()) {
            return Err(Error::input(format!(
                "the output needs a plain file, and {} is not one",
                path.display()
            )));
        }
        let mut existing_inputs = inputs.iter().flat_map(|input| input.canonicalize());
        if path.canonicalize().is_ok_and(|output| existing_inputs.any(|input| input == output)) {
            return Err(Error::input(format!(
                "the output would replace {}, which is being read",
                path.display()
            )));
        }
        Ok(path)
    }
}
