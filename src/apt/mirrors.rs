//! The mirrors and snapshot services from which a repository's files are downloaded.

use jiff::SignedDuration;
use url::Url;

use super::host_mirror::HostMirrors;
use super::repository::file_url;
use super::{Apt, RemoteFile, Repository, Signer, Suite};
use crate::error::{Error, Result};
use crate::store::{constant_url, join_url};

#[derive(Clone)]
pub struct Mirrors {
    /// The value of `BOTYARD_MIRROR`, which applies to every distribution.
    chosen: Option<Url>,
    from_host: HostMirrors,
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
            from_host: HostMirrors::default(),
            snapshots: setting("BOTYARD_SNAPSHOT")?,
        })
    }

    /// Returns the base URLs that the user gave for the repository, in the order in which to try them.
    fn given_urls(&self, repository: &Repository) -> Option<Vec<Url>> {
        // Mirrors keep `debian-security` beside `debian`, and `ubuntu-ports` beside `ubuntu`.
        let beside = |mirror: &Url, suffix: &str| {
            let mut sibling = mirror.clone();
            sibling.set_path(&format!("{}{suffix}", mirror.path().trim_end_matches('/')));
            vec![sibling, mirror.clone()]
        };
        Some(match (repository, &self.chosen) {
            (Repository::Other(url), _) => vec![Url::clone(url)],
            (Repository::DebianSecurity, Some(mirror)) => beside(mirror, "-security"),
            (Repository::UbuntuPorts, Some(mirror)) => beside(mirror, "-ports"),
            (_, Some(mirror)) => vec![mirror.clone()],
            (_, None) => return None,
        })
    }

    /// Returns the archive to which a release moves when its support ends. Returns `None` if
    /// `BOTYARD_MIRROR` or `BOTYARD_SNAPSHOT` is set, because the user has then chosen where to look.
    pub(super) fn end_of_life_archive_url(&self, repository: &Repository) -> Option<Url> {
        let url = match repository {
            _ if self.chosen.is_some() || self.snapshots.is_some() => return None,
            Repository::Other(_) => return None,
            Repository::Debian => "http://archive.debian.org/debian",
            Repository::DebianSecurity => "http://archive.debian.org/debian-security",
            Repository::Ubuntu | Repository::UbuntuPorts => "http://old-releases.ubuntu.com/ubuntu",
        };
        Some(constant_url(url))
    }

    /// Returns the file's URLs: first under `mirror_urls`, then in the archives that keep files
    /// after mirrors drop them.
    fn urls_of(&self, file: &RemoteFile, mut mirror_urls: Vec<Url>) -> Vec<Url> {
        mirror_urls.extend(self.end_of_life_archive_url(&file.repository));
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
            mirror_urls.extend(stamps.iter().map(|stamp| join_url(&archive, stamp)));
        }
        // Only a third-party repository may use `..` in a path, to name a file outside the repository's
        // URL. For a distribution's repository, `..` is dropped.
        let may_climb = matches!(file.repository, Repository::Other(_));
        let path = Vec::from_iter(file.path.split('/').filter(|it| may_climb || *it != ".."));
        let mut urls: Vec<Url> =
            mirror_urls.iter().map(|root| file_url(root, &path.join("/"))).collect();
        if file.repository.is_ubuntu() {
            let path = format!("ubuntu/+archive/primary/+files/{}", file.name());
            urls.push(join_url(&service("https://launchpad.net"), &path));
        }
        urls
    }
}

impl Apt {
    /// Returns the base URLs of the suite's repository, in the order in which to try them.
    pub(super) async fn mirror_urls(&self, suite: &Suite) -> Vec<Url> {
        let own_keys = matches!(suite.signer, Signer::Other).then_some(&suite.keys);
        match self.mirrors.given_urls(&suite.repository) {
            Some(mirror_urls) => mirror_urls,
            None => vec![self.mirrors.from_host.choose(self, &suite.repository, own_keys).await],
        }
    }

    /// Returns the URLs of a file, in the order in which to try them.
    pub(super) async fn urls_of(&self, file: &RemoteFile, signer: Signer) -> Vec<Url> {
        let (host, repository) = (&self.mirrors.from_host, &file.repository);
        let mirror_urls = match (self.mirrors.given_urls(repository), signer) {
            (Some(mirror_urls), _) => mirror_urls,
            (None, Signer::Distribution) => vec![host.choose(self, repository, None).await],
            // This function does not have the `mirror-key`, so it cannot tell which candidate is the
            // mirror. Every candidate is tried, and the file's hash verifies the download.
            (None, Signer::Other) => host.all(repository),
        };
        self.mirrors.urls_of(file, mirror_urls)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_name_is_escaped_as_apt_escapes_it() {
        for (path, wanted) in [
            ("./pool//g++_1.deb", "/a/b/pool/g%2B%2B_1.deb"),
            ("a b#c?_1%3a2.deb", "/a/b/a%20b%23c%3F_1%253a2.deb"),
            ("../pool/a.deb", "/a/pool/a.deb"),
            ("./", "/a/b/"),
        ] {
            assert_eq!(file_url(&constant_url("http://a.test/a/b/"), path).path(), wanted);
        }
    }

    #[test]
    fn a_retired_release_is_looked_for_only_if_the_user_named_no_other_place() {
        let usual = Mirrors { chosen: None, from_host: HostMirrors::default(), snapshots: None };
        let root = usual.end_of_life_archive_url(&Repository::Debian).unwrap();
        assert_eq!(root.as_str(), "http://archive.debian.org/debian");
        let chosen = Mirrors { chosen: Some(constant_url("http://a.test")), ..usual };
        assert_eq!(chosen.end_of_life_archive_url(&Repository::Debian), None);
    }
}
