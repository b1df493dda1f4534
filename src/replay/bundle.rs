//! A bundle is one file with a record and all of its inputs: a plain tar of `bundle.json`,
//! `record.json`, and the store's files under `sha256/`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::Case;
use super::sources::as_recorded;
use crate::archive::{Kind, Writer, read_tar};
use crate::config::credential_error;
use crate::error::{Doing, Error, Result};
use crate::files::{self, replace_file_with};
use crate::record::Record;
use crate::record::format::LARGEST as LARGEST_RECORD;
use crate::run::SourceFetcher;
use crate::store::{Blob, Digest, Store};
use crate::ui;

const INDEX: &str = "bundle.json";
const RECORD: &str = "record.json";
const MAX_INDEX_BYTES: u64 = 16 << 20;

pub(super) struct BundleIndex {
    /// The digest and size of each file, by its path in the tar.
    pub files: BTreeMap<PathBuf, Blob>,
}

/// Writes the bundle to `path`, and returns the number of inputs.
pub async fn write(
    mut record: Record,
    case: &Case,
    source_fetcher: &SourceFetcher<'_>,
    path: &Path,
) -> Result<usize> {
    if let Some(key) = record.find_credential() {
        return Err(credential_error(&format!("the record's `{key}`")));
    }
    let store = &source_fetcher.fetcher.store;
    for (name, recorded) in &case.sources {
        let archived = async {
            let mut revision = as_recorded(case, name, recorded, source_fetcher).await?;
            source_fetcher.fetch_git_archive(&mut revision, tempfile::tempdir()?.path()).await?;
            Ok::<_, Error>(revision)
        };
        record
            .sources
            .insert(name.clone(), archived.await.doing(format_args!("get the source `{name}`"))?);
    }
    record.lock.fetch(source_fetcher.fetcher).await?;

    let text = record.text();
    let mut inputs = BTreeMap::new();
    for digest in BTreeSet::from_iter(record.files()) {
        let blob = store
            .find(digest)
            .ok_or_else(|| Error::input(format!("{digest} is not in the store")))?;
        inputs.insert(Path::new("sha256").join(digest.hex()), blob);
    }
    let files = inputs.clone().into_iter().chain([(RECORD.into(), Blob::of(text.as_bytes()))]);
    let contents = BundleIndex { files: files.collect() };
    replace_file_with(path, |file| {
        let mut tar = Writer::new(BufWriter::new(file), 0);
        tar.file(INDEX, 0o644, contents.text().as_bytes())?;
        tar.file(RECORD, 0o644, text.as_bytes())?;
        inputs.iter().try_for_each(|(path, blob)| tar.copy(path, &store.file(blob.sha256)?))?;
        Ok(tar.finish()?.flush()?)
    })?;
    Ok(inputs.len())
}

/// Opens a record or a bundle, and copies a bundle's inputs into the store. `records` is the folder
/// of the user's own records, which are trusted.
pub fn open(path: &Path, store: &Store, records: &Path) -> Result<(Record, Case)> {
    let (reading, mut start) = (format_args!("read {}", path.display()), [0; INDEX.len()]);
    let file = files::open(path, u64::MAX).map_err(Error::input).doing(reading)?;
    // A tar begins with the name of its first file.
    if file.read_exact_at(&mut start, 0).is_ok() && start == INDEX.as_bytes() {
        let (record, included_files) =
            unpack(file, store).doing(format_args!("read the bundle {}", path.display()))?;
        return Ok((record.clone(), Case { included_files, ..record.into() }));
    }
    let record = Record::read(path)?;
    let is_own = is_among(&std::fs::read(path)?, &records.join(&*record.profile_name));
    let included_files = record.files().filter(|_| is_own).collect();
    Ok((record.clone(), Case { is_own, included_files, ..record.into() }))
}

fn is_among(record: &[u8], folder: &Path) -> bool {
    let files = walkdir::WalkDir::new(folder).into_iter().flatten();
    let mut alike =
        files.filter(|it| it.metadata().is_ok_and(|it| it.len() == record.len() as u64));
    alike.any(|it| std::fs::read(it.path()).is_ok_and(|own| own == record))
}

fn unpack(file: File, store: &Store) -> Result<(Record, BTreeSet<Digest>)> {
    let damaged = |what: &Path, how: &str| {
        Error::input(format!(
            "the bundle is damaged: {} {how}",
            ui::sanitize_line(&what.to_string_lossy())
        ))
        .hint("copy the bundle again")
    };
    let length = file.metadata()?.len();
    let (mut expected, mut record, mut included_files) = (None, None, BTreeSet::new());
    read_tar(BufReader::new(file), |entry, content| {
        let Some(expected) = &mut expected else {
            let mut json = Vec::new();
            content.take(MAX_INDEX_BYTES).read_to_end(&mut json)?;
            let BundleIndex { files } = BundleIndex::parse(&json)?;
            record = files.get(Path::new(RECORD)).copied();
            expected = Some(files);
            return Ok(());
        };
        let (Some(blob), Kind::File { .. }) = (expected.remove(&entry.path), entry.kind) else {
            return Ok(());
        };
        included_files.insert(blob.sha256);
        let mut draft = store.draft()?;
        io::copy(&mut content.take(blob.size.min(length)), &mut draft)?;
        match draft.keep_input_if(|found| found == blob)? == blob {
            true => Ok(()),
            false => Err(damaged(&entry.path, "does not match its hash")),
        }
    })?;
    match (expected.unwrap_or_default().first_key_value(), record) {
        (None, Some(record)) if record.size > LARGEST_RECORD => {
            Err(Error::input("the bundle's record is larger than the limit of 1 GiB"))
        }
        (None, Some(record)) => Ok((Record::parse(&store.read(record.sha256)?)?, included_files)),
        (missing, _) => {
            Err(damaged(missing.map_or(Path::new(RECORD), |(path, _)| path), "is missing"))
        }
    }
}
