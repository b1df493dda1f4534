//! The few files that describe a host, read once. All else in this module works from these alone,
//! so the host can be any machine that has a shell.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use crate::error::{Error, Result};
use crate::link::Link;

/// sysfs gives a page at most, and a CDI specification has some tens of kilobytes.
const LARGEST: u64 = 1 << 20;

/// Something to gather, as a glob under the root.
#[derive(Clone, Copy)]
pub enum Wanted {
    Text(&'static str),
    /// Where a symbolic link leads, as its text.
    Link(&'static str),
    /// Only what `stat` says.
    Status(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Status {
    /// The major and minor of a character device.
    pub device: Option<(u32, u32)>,
    pub group: u32,
    pub mode: u32,
}

#[derive(Default)]
pub struct Snapshot {
    pub root: PathBuf,
    /// A file's text, or why it could not be read.
    texts: BTreeMap<String, Result<String, String>>,
    statuses: BTreeMap<String, Status>,
}

impl Snapshot {
    pub async fn take(link: &Link, root: &Path, wanted: &[Wanted]) -> Result<Self> {
        let taken = match link.is_remote() {
            true => Self::by_script(link, root, wanted).await?,
            false => root
                .canonicalize()
                .ok()
                .filter(|it| it.is_dir())
                .map(|it| Self::gather(&it, wanted)),
        };
        taken.ok_or_else(|| {
            Error::input(format!(
                "the host root {}{} is not a directory",
                root.display(),
                link.whereabouts()
            ))
        })
    }

    async fn by_script(link: &Link, root: &Path, wanted: &[Wanted]) -> Result<Option<Self>> {
        let (root, largest) = (root.to_string_lossy(), LARGEST.to_string());
        let mut arguments = vec![&*root, &largest];
        arguments.extend(wanted.iter().flat_map(|wanted| match *wanted {
            Wanted::Text(pattern) => ["text", pattern],
            Wanted::Link(pattern) => ["link", pattern],
            Wanted::Status(pattern) => ["status", pattern],
        }));
        let printed = link.sh(include_str!("gather.sh"), &arguments).await?;
        let mut snapshot = Self::default();
        for [kind, path, found] in Vec::from_iter(printed.split('\0')).as_chunks().0 {
            let path = path.to_string();
            match *kind {
                "root" => snapshot.root = path.into(),
                "status" => snapshot.statuses.extend(Status::parse(found).map(|it| (path, it))),
                "error" => {
                    let cause = found.rsplit(": ").next().unwrap_or_default();
                    snapshot.texts.insert(path, Err(cause.to_owned()));
                }
                _ => drop(snapshot.texts.insert(path, Ok(found.to_string()))),
            }
        }
        Ok((!printed.is_empty()).then_some(snapshot))
    }

    fn gather(root: &Path, wanted: &[Wanted]) -> Self {
        let mut snapshot = Self { root: root.to_owned(), ..Self::default() };
        for wanted in wanted {
            let (Wanted::Text(pattern) | Wanted::Link(pattern) | Wanted::Status(pattern)) = wanted;
            let pattern = format!(
                "{}/{pattern}",
                glob::Pattern::escape(root.to_string_lossy().trim_end_matches('/'))
            );
            for path in glob::glob(&pattern).into_iter().flatten().flatten() {
                let name = path.strip_prefix(root).unwrap_or(&path).to_string_lossy().into_owned();
                let text = match wanted {
                    Wanted::Text(_) => read(&path),
                    Wanted::Link(_) => fs::read_link(&path).map(|it| it.display().to_string()),
                    Wanted::Status(_) => {
                        snapshot
                            .statuses
                            .extend(Status::of_file(&path).map(|status| (name, status)));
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

    /// The files at `before*after`, each with what the star stands for.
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

    pub fn status(&self, path: &str) -> Option<Status> {
        self.statuses.get(path).copied()
    }

    /// Everything of which the status was gathered.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.statuses.keys().map(String::as_str)
    }
}

impl Status {
    fn new(mode: u32, group: u32, numbers: (u32, u32)) -> Self {
        let is_device = FileType::from_raw_mode(mode) == FileType::CharacterDevice;
        Self { device: is_device.then_some(numbers), group, mode }
    }

    fn of_file(path: &Path) -> Option<Self> {
        let status = fs::metadata(path).ok()?;
        let numbers = (rustix::fs::major(status.rdev()), rustix::fs::minor(status.rdev()));
        Some(Self::new(status.mode(), status.gid(), numbers))
    }

    /// What `stat` prints for `%f %g %t %T`.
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
    File::open(path)?.take(LARGEST).read_to_end(&mut bytes)?;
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
        for wanted in [
            [Wanted::Text("t/*"), Wanted::Status("t/*")],
            [Wanted::Link("t/n*"), Wanted::Text("no/*")],
        ] {
            let theirs = Snapshot::by_script(&link, &root, &wanted).await.unwrap().unwrap();
            let ours = Snapshot::gather(&root, &wanted);
            assert!(!ours.texts.is_empty());
            assert_eq!(
                (theirs.root, theirs.texts, theirs.statuses),
                (ours.root, ours.texts, ours.statuses)
            );
        }
        assert!(Snapshot::by_script(&link, &root.join("no"), &[]).await.unwrap().is_none());
    }
}
