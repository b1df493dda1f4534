//! The few files that describe a host, read once. All else in this module works from these alone,
//! so the host can be any machine whose files can be fetched.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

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

#[derive(Clone, Copy, Debug)]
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
    pub fn gather(root: &Path, wanted: &[Wanted]) -> Self {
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
                        snapshot.statuses.extend(status(&path).map(|status| (name, status)));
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

fn status(path: &Path) -> Option<Status> {
    let status = fs::metadata(path).ok()?;
    let numbers = (rustix::fs::major(status.rdev()), rustix::fs::minor(status.rdev()));
    let device = status.file_type().is_char_device().then_some(numbers);
    Some(Status { device, group: status.gid(), mode: status.mode() })
}

fn read(path: &Path) -> std::io::Result<String> {
    if !fs::metadata(path)?.is_file() {
        return Err(std::io::Error::other("it is not a file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
