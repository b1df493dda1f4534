//! Where a profile's source code comes from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::keyword_enum;
use super::{Distro, PublicUrl, SingleLine, web_url};
use crate::redact;

const LOGIN_IN_URL: &str = "the URL has a login in it, which logs and records would show\n\
    give git the login as a `.netrc` in the profile's `secrets`, or give the path of a clone";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Keys", untagged)]
pub enum Source {
    Git {
        git: SingleLine,
        revision: SingleLine,
    },
    /// A checkout with its uncommitted changes, a plain directory, or an archive.
    Path {
        path: SingleLine,
    },
    /// The upstream archive of a source package. `distro` defaults to the image's.
    Debian {
        debian: SingleLine,
        distro: Option<Distro>,
    },
    Shipped {
        shipped: Shipped,
    },
}

impl Source {
    /// Returns the source's path, if the source is on this machine.
    pub fn local_path(&self) -> Option<&str> {
        match self {
            Self::Git { git, .. } => local_path(git),
            Self::Path { path } => Some(path),
            Self::Debian { .. } | Self::Shipped { .. } => None,
        }
    }
}

/// Returns the path in a local git address, or `None` for a remote address. As in git, `host:path` is
/// remote.
pub fn local_path(address: &str) -> Option<&str> {
    let is_remote = address.split('/').next().is_some_and(|first| first.contains(':'));
    address.strip_prefix("file://").or((!is_remote).then_some(address))
}

/// Returns the version part of a release branch or tag: `22.x` for `refs/heads/release/22.x`.
pub fn release_of(revision: &str) -> Option<&str> {
    let name = revision.trim_start_matches("refs/heads/").trim_start_matches("refs/tags/");
    name.strip_prefix("release/").or(name.strip_prefix("llvmorg-"))
}

keyword_enum! {
    /// A source that is compiled into botyard.
    Shipped, "shipped source" {
        Smoke = "smoke",
    }
}

/// The keys of a source's table. Parsing the keys before choosing a variant gives each mistake a
/// specific message.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Keys {
    git: Option<SingleLine>,
    revision: Option<SingleLine>,
    path: Option<SingleLine>,
    debian: Option<SingleLine>,
    distro: Option<Distro>,
    shipped: Option<Shipped>,
}

impl TryFrom<Keys> for Source {
    type Error = String;

    fn try_from(keys: Keys) -> Result<Self, String> {
        let Keys { git, revision, path, debian, distro, shipped } = keys;
        match (git, path, debian, shipped) {
            (None, ..) if revision.is_some() => Err("`revision` goes with `git`".into()),
            (_, _, None, _) if distro.is_some() => Err("`distro` goes with `debian`".into()),
            (Some(git), None, None, None)
                if web_url(&git).is_ok() && git.parse::<PublicUrl>().is_err() =>
            {
                Err(LOGIN_IN_URL.into())
            }
            (Some(git), None, None, None) => {
                Ok(Self::Git { git, revision: revision.map_or_else(|| "HEAD".parse(), Ok)? })
            }
            (None, Some(path), None, None) => Ok(Self::Path { path }),
            (None, None, Some(debian), None) => Ok(Self::Debian { debian, distro }),
            (None, None, None, Some(shipped)) => Ok(Self::Shipped { shipped }),
            _ => Err("a source needs exactly one of `git`, `path`, `debian` and `shipped`".into()),
        }
    }
}

/// Parses the command-line form: `URL[#REVISION]`, `debian:PACKAGE[/RELEASE]` or a path.
impl std::str::FromStr for Source {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        fn split(text: &str, mark: char) -> (&str, Option<&str>) {
            text.split_once(mark).map_or((text, None), |(first, second)| (first, Some(second)))
        }

        let mut keys = Keys::default();
        if let Some(package) = text.strip_prefix("debian:") {
            let (package, distro) = split(package, '/');
            keys.debian = Some(package.parse()?);
            keys.distro = distro.map(str::parse).transpose()?;
        } else if text.contains("://") || text.starts_with("git@") {
            let (url, revision) = split(text, '#');
            // If a password contains `#`, the split cuts the login in two, and neither the URL nor the
            // revision looks like a credential. The whole text is therefore checked too.
            if redact::find(text).is_some() && redact::find(url).is_none() {
                return Err(LOGIN_IN_URL.into());
            }
            keys.git = Some(url.parse()?);
            keys.revision = revision.map(str::parse).transpose()?;
        } else {
            keys.path = Some(text.parse()?);
        }
        keys.try_into()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_release_is_recognized_in_a_short_or_a_full_reference() {
        for (revision, release) in [
            ("release/22.x", Some("22.x")),
            ("refs/heads/release/22.x", Some("22.x")),
            ("refs/tags/llvmorg-22.1.0", Some("22.1.0")),
            ("refs/heads/main", None),
        ] {
            assert_eq!(super::release_of(revision), release);
        }
    }
}
