//! Paths as they are typed: of records to read, and of files to write.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::Context;
use crate::error::{Error, Result};

/// What the workers of some runs have left.
#[derive(Default)]
pub struct Runs {
    pub records: Vec<PathBuf>,
    /// The folders of the workers that have no record.
    pub unfinished: Vec<PathBuf>,
}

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
        match self.runs_at(typed)?.records {
            records if records.is_empty() => Err(no_record(typed)),
            records => Ok(records),
        }
    }

    pub fn runs_at(&self, typed: &str) -> Result<Runs> {
        let path = self.directory.root.join(typed);
        if !path.exists() {
            let hint = (typed.contains("://") || typed.contains("/builds/")).then(|| {
                "only `reproduce` and `bisect` take a build's URL, which begins with http"
                    .to_owned()
            });
            return Err(Error::input(format!("there is no {typed}")).hint_if(hint));
        }
        let mut runs = Runs::default();
        for entry in WalkDir::new(path).sort_by_file_name() {
            let entry = entry.map_err(Error::input)?;
            let path = entry.path();
            if path.is_dir() {
                runs.unfinished.extend(is_unfinished(path).then(|| path.to_owned()));
            } else if entry.depth() == 0 || entry.file_name() == "record.json" {
                runs.records.push(entry.into_path());
            }
        }
        if runs.records.is_empty() && runs.unfinished.is_empty() {
            Err(no_record(typed))
        } else {
            Ok(runs)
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

/// A worker's folder has its log from the start. A hidden file there is a record that was being written.
fn is_unfinished(folder: &Path) -> bool {
    let names =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.filter(|name| !name.as_encoded_bytes().starts_with(b".")).eq(["log"])
}

fn no_record(typed: &str) -> Error {
    Error::input(format!("there is no record.json in {typed}"))
}
