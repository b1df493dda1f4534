//! Where a profile's source code comes from.

use serde::{Deserialize, Serialize};

use super::{Distro, Line, PublicUrl, web_url};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Keys", untagged)]
pub enum Source {
    Git {
        git: Line,
        revision: Line,
    },
    /// A checkout with its uncommitted changes, a plain directory, or an archive.
    Path {
        path: Line,
    },
    /// The upstream archive of a source package. `distro` defaults to the image's.
    Debian {
        debian: Line,
        distro: Option<Distro>,
    },
}

/// A source as it is typed. Reading it in two steps gives a wrong key its own message.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    git: Option<Line>,
    revision: Option<Line>,
    path: Option<Line>,
    debian: Option<Line>,
    distro: Option<Distro>,
}

impl TryFrom<Keys> for Source {
    type Error = String;

    fn try_from(Keys { git, revision, path, debian, distro }: Keys) -> Result<Self, String> {
        match (git, path, debian) {
            (None, _, _) if revision.is_some() => Err("`revision` goes with `git`".into()),
            (_, _, None) if distro.is_some() => Err("`distro` goes with `debian`".into()),
            (Some(git), None, None)
                if web_url(&git).is_ok() && git.parse::<PublicUrl>().is_err() =>
            {
                Err("the URL has a login in it, which logs and records would show\n\
                     clone it on this machine, and give the path"
                    .into())
            }
            (Some(git), None, None) => {
                Ok(Self::Git { git, revision: revision.map_or_else(|| "HEAD".parse(), Ok)? })
            }
            (None, Some(path), None) => Ok(Self::Path { path }),
            (None, None, Some(debian)) => Ok(Self::Debian { debian, distro }),
            _ => Err("a source needs exactly one of `git`, `path` and `debian`".into()),
        }
    }
}

/// The command line's spelling: `URL[#REVISION]`, `debian:PACKAGE[/RELEASE]` or a path.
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
            keys.git = Some(url.parse()?);
            keys.revision = revision.map(str::parse).transpose()?;
        } else {
            keys.path = Some(text.parse()?);
        }
        keys.try_into()
    }
}
