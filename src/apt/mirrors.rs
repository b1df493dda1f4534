//! The mirrors and snapshot services from which a repository's files are downloaded.

use std::path::Path;

use jiff::SignedDuration;
use url::Url;

use super::{RemoteFile, Repository, host_sources};
use crate::error::{Error, Result};
use crate::store::{constant_url, join_url};

#[derive(Clone, Debug)]
pub struct Mirrors {
    /// The value of `BOTYARD_MIRROR`, which applies to every distribution.
    chosen: Option<Url>,
    from_host: Vec<(Repository, Url)>,
    snapshots: Option<Url>,
}

impl Mirrors {
    pub fn find() -> Result<Self> {
        let setting = |name: &str| match std::env::var(name).unwrap_or_default().trim() {
            "" => Ok(None),
            text => crate::config::web_url(text)
                .map(Some)
                .map_err(|problem| Error::input(format!("{name}: {problem}"))),
        };
        Ok(Self {
            chosen: setting("BOTYARD_MIRROR")?,
            from_host: host_sources::read(Path::new("/etc/apt")),
            snapshots: setting("BOTYARD_SNAPSHOT")?,
        })
    }

    /// Returns the repository's base URLs, in the order in which to try them.
    pub(super) fn roots(&self, repository: &Repository) -> Vec<Url> {
        // Mirrors keep `debian-security` beside `debian`, and `ubuntu-ports` beside `ubuntu`.
        let beside = |mirror: &Url, suffix: &str| {
            let mut sibling = mirror.clone();
            sibling.set_path(&format!("{}{suffix}", mirror.path().trim_end_matches('/')));
            vec![sibling, mirror.clone()]
        };
        match (repository, &self.chosen) {
            (Repository::Other(url), _) => vec![Url::clone(url)],
            (Repository::DebianSecurity, Some(mirror)) => beside(mirror, "-security"),
            (Repository::UbuntuPorts, Some(mirror)) => beside(mirror, "-ports"),
            (_, Some(mirror)) => vec![mirror.clone()],
            (_, None) => match self.from_host.iter().find(|(known, _)| known == repository) {
                Some((_, url)) => vec![url.clone()],
                None => vec![constant_url(repository.public_url())],
            },
        }
    }

    /// Returns the file's URLs: first the mirror, then the archives that keep files
    /// after mirrors drop them.
    pub(super) fn urls_of(&self, file: &RemoteFile) -> Vec<Url> {
        let mut roots = self.roots(&file.repository);
        let service = |usual| self.snapshots.clone().unwrap_or_else(|| constant_url(usual));
        let archive = match &file.repository {
            Repository::Other(_) => None,
            Repository::Ubuntu | Repository::UbuntuPorts => {
                Some(join_url(&service("https://snapshot.ubuntu.com"), "ubuntu"))
            }
            debian => Some(join_url(
                &service("https://snapshot.debian.org"),
                &format!("archive/{debian}"),
            )),
        };
        if let (Some(archive), Some(seen)) = (archive, file.seen) {
            // The service serves its last snapshot before the given time. The snapshot for `seen` may
            // be older than the index, and so may lack the file. The snapshot for a day later is
            // therefore tried first. That is safe because a replaced file stays in the pool for several
            // days.
            let times = [seen.checked_add(SignedDuration::from_hours(24)).unwrap_or(seen), seen];
            let stamps = times.map(|time| time.strftime("%Y%m%dT%H%M%SZ").to_string());
            roots.extend(stamps.iter().map(|stamp| join_url(&archive, stamp)));
        }
        let mut urls: Vec<Url> = roots.iter().map(|root| join_url(root, &file.path)).collect();
        if matches!(file.repository, Repository::Ubuntu | Repository::UbuntuPorts) {
            let path = format!("ubuntu/+archive/primary/+files/{}", file.name());
            urls.push(join_url(&service("https://launchpad.net"), &path));
        }
        urls
    }
}
