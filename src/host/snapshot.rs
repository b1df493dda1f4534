//! A snapshot of the files that describe a host. The rest of `host` parses only the snapshot, so the
//! host can be any machine that has a shell.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use crate::error::{Error, Result};
use crate::link::Link;

/// The most bytes read from one file. A sysfs file has at most a page, and a CDI specification has tens
/// of kilobytes.
const MAX_FILE_SIZE: u64 = 1 << 20;

/// The files to include in a snapshot, as a glob relative to the root, and what to record about them.
#[derive(Clone, Copy)]
pub enum FileQuery<'a> {
    /// The file's content.
    Text(&'a str),
    /// The target of a symbolic link, recorded as the file's text.
    Link(&'a str),
    /// The file's status, without its content.
    Status(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileStatus {
    /// The major and minor of a character device.
    pub device: Option<(u32, u32)>,
    pub group: u32,
    pub mode: u32,
}

#[derive(Default)]
pub struct Snapshot {
    pub root: PathBuf,
    /// Each file's text, or the reason why the file could not be read.
    texts: BTreeMap<String, Result<String, String>>,
    statuses: BTreeMap<String, FileStatus>,
}

impl Snapshot {
    pub async fn take(link: &Link, root: &Path, queries: &[FileQuery<'_>]) -> Result<Self> {
        let taken = match link.is_remote() {
            true => Self::gather_by_script(link, root, queries).await?,
            false => root
                .canonicalize()
                .ok()
                .filter(|it| it.is_dir())
                .map(|it| Self::gather(&it, queries)),
        };
        taken.ok_or_else(|| {
            Error::input(format!(
                "the host root {}{} is not a directory",
                root.display(),
                link.location_suffix()
            ))
        })
    }

    /// Reads the files with a shell script on the host. The script is a separate process, so a caller
    /// can time out even if a read blocks. Returns `None` if `root` is not a directory.
    pub(super) async fn gather_by_script(
        link: &Link,
        root: &Path,
        queries: &[FileQuery<'_>],
    ) -> Result<Option<Self>> {
        let (root, max_size) = (root.to_string_lossy(), MAX_FILE_SIZE.to_string());
        let mut arguments = vec![&*root, &max_size];
        arguments.extend(queries.iter().flat_map(|query| match *query {
            FileQuery::Text(pattern) => ["text", pattern],
            FileQuery::Link(pattern) => ["link", pattern],
            FileQuery::Status(pattern) => ["status", pattern],
        }));
        let output = link.sh(include_str!("gather.sh"), &arguments).await?;
        let mut snapshot = Self::default();
        for [kind, path, found] in Vec::from_iter(output.split('\0')).as_chunks().0 {
            let path = path.to_string();
            match *kind {
                "root" => snapshot.root = path.into(),
                "status" => snapshot.statuses.extend(FileStatus::parse(found).map(|it| (path, it))),
                "error" => {
                    let cause = found.rsplit(": ").next().unwrap_or_default();
                    snapshot.texts.insert(path, Err(cause.to_owned()));
                }
                _ => drop(snapshot.texts.insert(path, Ok(found.to_string()))),
            }
        }
        Ok((!output.is_empty()).then_some(snapshot))
    }

    fn gather(root: &Path, queries: &[FileQuery]) -> Self {
        let mut snapshot = Self { root: root.to_owned(), ..Self::default() };
        for query in queries {
            let (FileQuery::Text(pattern) | FileQuery::Link(pattern) | FileQuery::Status(pattern)) =
                query;
            let pattern = format!(
                "{}/{pattern}",
                glob::Pattern::escape(root.to_string_lossy().trim_end_matches('/'))
            );
            for path in glob::glob(&pattern).into_iter().flatten().flatten() {
                let name = path.strip_prefix(root).unwrap_or(&path).to_string_lossy().into_owned();
                let text = match query {
                    FileQuery::Text(_) => read(&path),
                    FileQuery::Link(_) => fs::read_link(&path).map(|it| it.display().to_string()),
                    FileQuery::Status(_) => {
                        snapshot
                            .statuses
                            .extend(FileStatus::of_file(&path).map(|status| (name, status)));
                        continue;
                    }
                };
                snapshot.texts.insert(name, text.map_err(|error| error.to_string()));
            }
        }
        snapshot
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        Some(self.texts.get(path)?.as_ref().ok()?.trim())
    }

    /// Iterates over the files that match `before*after`, yielding the part that `*` matched and the
    /// text.
    pub fn each<'a>(
        &'a self,
        before: &'a str,
        after: &'a str,
    ) -> impl Iterator<Item = (&'a str, Result<&'a str, &'a str>)> {
        self.texts.iter().filter_map(move |(path, text)| {
            let middle = path.strip_prefix(before)?.strip_suffix(after)?;
            Some((middle, text.as_deref().map_err(String::as_str)))
        })
    }

    pub fn status(&self, path: &str) -> Option<FileStatus> {
        self.statuses.get(path).copied()
    }

    /// Iterates over the paths whose status was recorded.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.statuses.keys().map(String::as_str)
    }
}

impl FileStatus {
    fn new(mode: u32, group: u32, numbers: (u32, u32)) -> Self {
        let is_device = FileType::from_raw_mode(mode) == FileType::CharacterDevice;
        Self { device: is_device.then_some(numbers), group, mode }
    }

    fn of_file(path: &Path) -> Option<Self> {
        let status = fs::metadata(path).ok()?;
        let numbers = (rustix::fs::major(status.rdev()), rustix::fs::minor(status.rdev()));
        Some(Self::new(status.mode(), status.gid(), numbers))
    }

    /// Parses the output of `stat -c '%f %g %t %T'`.
    fn parse(line: &str) -> Option<Self> {
        let [mode, group, major, minor] = Vec::from_iter(line.split(' '))[..] else { return None };
        let hex = |digits| u32::from_str_radix(digits, 16).ok();
        Some(Self::new(hex(mode)?, group.parse().ok()?, (hex(major)?, hex(minor)?)))
    }
}

fn read(path: &Path) -> std::io::Result<String> {
    if !fs::metadata(path)?.is_file() {
        return Err(std::io::Error::other("it is not a file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_SIZE).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Address;

    #[tokio::test]
    async fn the_script_that_goes_over_ssh_finds_what_this_process_does() {
        let folder = tempfile::Builder::new().prefix("it's $(a) *").tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("t/folder")).unwrap();
        fs::write(root.join("t/a b"), b"one\n\xff two").unwrap();
        std::os::unix::fs::symlink("/dev/zero", root.join("t/node")).unwrap();
        let link = Link::open(&Address::Local).await.unwrap();
        for queries in [
            [FileQuery::Text("t/*"), FileQuery::Status("t/*")],
            [FileQuery::Link("t/n*"), FileQuery::Text("no/*")],
        ] {
            let by_script =
                Snapshot::gather_by_script(&link, &root, &queries).await.unwrap().unwrap();
            let direct = Snapshot::gather(&root, &queries);
            assert!(!direct.texts.is_empty());
            assert_eq!(
                (by_script.root, by_script.texts, by_script.statuses),
                (direct.root, direct.texts, direct.statuses)
            );
        }
        assert!(Snapshot::gather_by_script(&link, &root.join("no"), &[]).await.unwrap().is_none());
    }
}
