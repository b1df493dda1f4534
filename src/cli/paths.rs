//! Paths as they are typed: of records to read, and of files to write.

use std::path::PathBuf;

use walkdir::WalkDir;

use super::Context;
use crate::error::{Error, Result};

impl Context {
    /// A file that is to be written. It takes its name by a rename, which would replace a device or a link.
    pub fn output_file(&self, path: PathBuf, inputs: &[PathBuf]) -> Result<PathBuf> {
        let path = self.directory.root.join(path);
        if path.symlink_metadata().is_ok_and(|status| !status.is_file()) {
            return Err(Error::input(format!(
                "the output needs a plain file, and {} is not one",
                path.display()
            )));
        }
        if inputs.iter().any(|input| input.canonicalize().ok() == path.canonicalize().ok()) {
            return Err(Error::input(format!(
                "the output would replace {}, which is being read",
                path.display()
            )));
        }
        Ok(path)
    }

    /// The file that was typed, or the records in the folder that was.
    pub fn records_at(&self, typed: &str) -> Result<Vec<PathBuf>> {
        let path = self.directory.root.join(typed);
        if !path.exists() {
            let hint = (typed.contains("://") || typed.contains("/builds/")).then(|| {
                "only `reproduce` and `bisect` take a build's URL, which begins with http"
                    .to_owned()
            });
            return Err(Error::input(format!("there is no {typed}")).hint_if(hint));
        }
        let mut found = Vec::new();
        for entry in WalkDir::new(path).sort_by_file_name() {
            let entry = entry.map_err(Error::input)?;
            if entry.path().is_file() && (entry.depth() == 0 || entry.file_name() == "record.json")
            {
                found.push(entry.into_path());
            }
        }
        if found.is_empty() {
            Err(Error::input(format!("there is no record.json in {typed}")))
        } else {
            Ok(found)
        }
    }

    pub fn record_at(&self, typed: &str) -> Result<PathBuf> {
        match &self.records_at(typed)?[..] {
            [only] => Ok(only.clone()),
            all => Err(Error::input(format!("{typed} has {} records", all.len()))
                .hint(format!("name one, such as {}", self.directory.shown(&all[0])))),
        }
    }
}
