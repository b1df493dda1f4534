//! The repositories and suites that make up a distribution.

use std::fmt::{self, Display};
use std::path::Path;
use std::str::FromStr;

use jiff::SignedDuration;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use url::Url;

use super::{Keyring, RemoteFile, host_sources};
use crate::config::{Arch, Distro, ExtraRepository, Line};
use crate::error::{Error, Result};
use crate::store::{constant_url, join_url};

/// An apt repository. A distribution's repositories are identified by name, since any
/// mirror can serve them.
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub enum Repository {
    Debian,
    DebianSecurity,
    Ubuntu,
    UbuntuPorts,
    Other(Box<Url>),
}

impl Repository {
    const NAMED: [Self; 4] = [Self::Debian, Self::DebianSecurity, Self::Ubuntu, Self::UbuntuPorts];

    pub fn of_extra(extra: &ExtraRepository) -> Self {
        Self::Other(extra.url.0.clone().into())
    }

    pub fn public_url(&self) -> &str {
        match self {
            Self::Debian => "http://ftp.debian.org/debian",
            Self::DebianSecurity => "http://security.debian.org/debian-security",
            Self::Ubuntu => "http://archive.ubuntu.com/ubuntu",
            Self::UbuntuPorts => "http://ports.ubuntu.com/ubuntu-ports",
            Self::Other(url) => url.as_str(),
        }
    }
}

impl Display for Repository {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Debian => "debian",
            Self::DebianSecurity => "debian-security",
            Self::Ubuntu => "ubuntu",
            Self::UbuntuPorts => "ubuntu-ports",
            Self::Other(url) => url.as_str(),
        })
    }
}

impl FromStr for Repository {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = Self::NAMED.into_iter().find(|known| known.to_string() == text);
        let other = || text.parse().ok().map(|url| Self::Other(Box::new(url)));
        named.or_else(other).ok_or_else(|| format!("`{text}` is not a repository"))
    }
}

#[derive(Clone)]
pub struct Suite {
    pub repository: Repository,
    /// The suite's directory under `dists/`, or a flat repository's directory if `components` is empty.
    pub name: String,
    pub components: Vec<String>,
    pub keys: Keyring,
    /// As in apt, a package from a suite of higher priority is preferred to a newer version.
    pub priority: i32,
    /// Whether locking continues, with a warning, when the mirror lacks the suite.
    pub is_optional: bool,
}

impl Suite {
    pub const USUAL_PRIORITY: i32 = 500;

    /// Returns the suites of a release, its updates and its security fixes.
    pub fn of_distro(distro: Distro, arch: Arch, more_components: &[Line]) -> Vec<Self> {
        let (main, security, components) = match (distro.is_ubuntu(), arch.native_host()) {
            (false, _) => (Repository::Debian, Repository::DebianSecurity, &["main"][..]),
            (true, Arch::Amd64) => {
                (Repository::Ubuntu, Repository::Ubuntu, &["main", "universe"][..])
            }
            (true, _) => {
                (Repository::UbuntuPorts, Repository::UbuntuPorts, &["main", "universe"][..])
            }
        };
        let mut components: Vec<String> = components.iter().map(|name| name.to_string()).collect();
        for component in more_components.iter().map(|it| it.to_lowercase()) {
            if !components.contains(&component) {
                components.push(component);
            }
        }
        let suite = |(repository, pocket): (Repository, &str)| Self {
            repository,
            name: format!("{}{pocket}", distro.codename()),
            components: components.clone(),
            keys: Keyring::of_distro(distro),
            priority: Self::USUAL_PRIORITY,
            is_optional: !pocket.is_empty(),
        };
        [(main.clone(), ""), (main, "-updates"), (security, "-security")].map(suite).into()
    }

    pub fn is_of_distro(&self) -> bool {
        !matches!(self.repository, Repository::Other(_))
    }

    pub fn of_extra(extra: &ExtraRepository, keys: Keyring) -> Self {
        let name = extra.suite.as_deref().unwrap_or("./");
        let components = match &extra.components[..] {
            _ if name.ends_with('/') || name == "." => Vec::new(),
            [] => vec!["main".to_owned()],
            listed => listed.iter().map(Line::to_string).collect(),
        };
        Self {
            repository: Repository::of_extra(extra),
            name: name.to_owned(),
            components,
            keys,
            priority: extra.priority.map_or(Self::USUAL_PRIORITY, i32::from),
            is_optional: false,
        }
    }
}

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
    pub(super) fn places_of(&self, file: &RemoteFile) -> Vec<Url> {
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
            // The service serves its last snapshot before the given time, which may predate the index.
            // So a day later is tried first: a replaced file stays in the pool for several days.
            let times = [seen.checked_add(SignedDuration::from_hours(24)).unwrap_or(seen), seen];
            let stamps = times.map(|time| time.strftime("%Y%m%dT%H%M%SZ").to_string());
            roots.extend(stamps.iter().map(|stamp| join_url(&archive, stamp)));
        }
        let mut places: Vec<Url> = roots.iter().map(|root| join_url(root, &file.path)).collect();
        if matches!(file.repository, Repository::Ubuntu | Repository::UbuntuPorts) {
            let path = format!("ubuntu/+archive/primary/+files/{}", file.name());
            places.push(join_url(&service("https://launchpad.net"), &path));
        }
        places
    }
}
