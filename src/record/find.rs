//! Finds the records at a path from the command line.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::config::Directory;
use crate::error::{Error, Result};

/// The records and unfinished workers under a path.
#[derive(Default)]
pub struct Runs {
    pub records: Vec<PathBuf>,
    /// The folders of the workers that have no record.
    pub unfinished: Vec<PathBuf>,
}

/// Returns the file at `typed`, or every record under `typed` if that path is a folder.
pub fn records_at(directory: &Directory, typed: &str) -> Result<Vec<PathBuf>> {
    match runs_at(directory, typed)?.records {
        records if records.is_empty() => Err(no_record(typed)),
        records => Ok(records),
    }
}

pub fn runs_at(directory: &Directory, typed: &str) -> Result<Runs> {
    let path = directory.root.join(typed);
    if !path.exists() {
        let hint = (typed.contains("://") || typed.contains("/builds/")).then(|| {
            "only `reproduce` and `bisect` take a build's URL, which begins with http".to_owned()
        });
        return Err(Error::input(format!("there is no {typed}")).hint_if(hint));
    }
    let runs = runs_under(&path)?;
    if runs.records.is_empty() && runs.unfinished.is_empty() {
        Err(no_record(typed))
    } else {
        Ok(runs)
    }
}

pub(super) fn runs_under(path: &Path) -> Result<Runs> {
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
    Ok(runs)
}

pub fn record_at(directory: &Directory, typed: &str) -> Result<PathBuf> {
    match &records_at(directory, typed)?[..] {
        [only] => Ok(only.clone()),
        all => Err(Error::input(format!("{typed} has {} records", all.len()))
            .hint(format!("name one record, such as {}", directory.shown(&all[0])))),
    }
}

/// Returns whether the folder contains only a log. A worker writes its log from the start, and its
/// record at the end. A hidden file is a partly written record, and is ignored.
fn is_unfinished(folder: &Path) -> bool {
    let names =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.filter(|name| !name.as_encoded_bytes().starts_with(b".")).eq(["log"])
}

fn no_record(typed: &str) -> Error {
    Error::input(format!("there is no record.json in {typed}"))
}
