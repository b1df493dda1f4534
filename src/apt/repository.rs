//! The repositories and suites that make up a distribution.

use std::fmt::{self, Display};
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use url::Url;

use super::Keyring;
use crate::config::{Arch, Distro, ExtraRepository, SingleLine};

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

    pub(super) fn is_ubuntu(&self) -> bool {
        matches!(self, Self::Ubuntu | Self::UbuntuPorts)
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

/// The party whose key signs a suite's indexes.
#[derive(Clone, Copy)]
pub enum Signer {
    Distribution,
    /// A third-party repository, or a mirror with a `mirror-key`.
    Other,
}

#[derive(Clone)]
pub struct Suite {
    pub repository: Repository,
    /// The suite's directory under `dists/`, or a flat repository's directory if `components` is empty.
    pub name: String,
    pub components: Vec<String>,
    pub keys: Keyring,
    pub signer: Signer,
    /// The suite's apt priority. As in apt, a package from a suite of higher priority is preferred to a
    /// newer version from another suite. If this field is `None`, the `Release` file decides the
    /// priority.
    pub priority: Option<i32>,
    /// Whether locking continues, with a warning, when the mirror lacks the suite.
    pub is_optional: bool,
}

impl Suite {
    pub const USUAL_PRIORITY: i32 = 500;

    /// Returns the suites of a release, its updates and its security fixes. An image's `sources.list`
    /// names these suites, so the result for a release must never change.
    pub fn of_distro(distro: Distro, arch: Arch, more_components: &[SingleLine]) -> Vec<Self> {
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
            signer: Signer::Distribution,
            priority: None,
            is_optional: !pocket.is_empty(),
        };
        let security = match distro {
            Distro::Sid => return vec![suite((main, ""))],
            Distro::OtherDebian("jessie" | "stretch" | "buster") => (security, "/updates"),
            _ => (security, "-security"),
        };
        [(main.clone(), ""), (main, "-updates"), security].map(suite).into()
    }

    /// Returns the codename of the release to which a distribution's suite belongs.
    pub(super) fn codename(&self) -> &str {
        self.name.split(['-', '/']).next().unwrap_or_default()
    }

    pub fn is_official(&self) -> bool {
        !matches!(self.repository, Repository::Other(_))
    }

    pub fn of_extra(extra: &ExtraRepository, keys: Keyring) -> Self {
        let name = extra.suite.as_deref().unwrap_or("./");
        let components = match &extra.components[..] {
            _ if name.ends_with('/') || name == "." => Vec::new(),
            [] => vec!["main".to_owned()],
            listed => listed.iter().map(SingleLine::to_string).collect(),
        };
        Self {
            repository: Repository::of_extra(extra),
            name: name.to_owned(),
            components,
            keys,
            signer: Signer::Other,
            priority: extra.priority.map(i32::from),
            is_optional: false,
        }
    }
}

/// Appends a path from an index to `root`. As in apt, `+` is escaped, because S3 would read it as a
/// space, and `..` leads to the parent directory.
pub fn file_url(root: &Url, path: &str) -> Url {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'+').add(b'%').add(b'\\');

    let path = Vec::from_iter(path.split('/').filter(|it| !["", "."].contains(it))).join("/");
    let mut url = root.clone();
    if !path.is_empty() {
        let path = utf8_percent_encode(&path, ESCAPED);
        url.set_path(&format!("{}/{path}", root.path().trim_end_matches('/')));
    }
    url
}
