//! The source locations of an image's inputs, and their destination paths in the image.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};
use url::Url;

use super::SingleLine;
use super::values::checked_text;

/// Parses an http or https URL, the only kinds that botyard can download.
pub fn web_url(text: &str) -> Result<Url, String> {
    let url = text.trim().parse::<Url>().ok();
    url.filter(|url| ["http", "https"].contains(&url.scheme()))
        .ok_or_else(|| format!("`{text}` is not an http or https URL"))
}

/// An http or https URL without a login, which is therefore safe to publish in a lock.
#[derive(Clone, Debug, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub struct PublicUrl(pub Url);

impl FromStr for PublicUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = web_url(text)?;
        if url.username().is_empty() && url.password().is_none() {
            return Ok(Self(url));
        }
        Err("the URL has a login in it\nlocks and records would expose the login; download the file and use `path`, or put a login that a worker needs in `secrets`"
            .into())
    }
}

impl Display for PublicUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub enum Location {
    /// A path on this machine, as written in the file.
    Path(SingleLine),
    Url(Url),
}

impl Location {
    /// Builds a location from the `path` and `url` keys, exactly one of which must be set.
    pub(super) fn of(
        path: &Option<SingleLine>,
        url: &Option<PublicUrl>,
    ) -> Result<Self, &'static str> {
        match (path, url) {
            (Some(path), None) if web_url(path).is_ok() => Err("a URL goes in `url`, not `path`"),
            (Some(path), None) => Ok(Self::Path(path.clone())),
            (None, Some(url)) => Ok(Self::Url(url.0.clone())),
            _ => Err("this entry needs exactly one of `path` and `url`"),
        }
    }

    pub fn file_name(&self) -> &str {
        let path = match self {
            Self::Path(path) => path,
            Self::Url(url) => url.path(),
        };
        path.rsplit('/').next().unwrap_or_default()
    }
}

impl FromStr for Location {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        web_url(text).map(Self::Url).or_else(|_| text.parse().map(Self::Path))
    }
}

impl Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.fmt(formatter),
            Self::Url(url) => url.fmt(formatter),
        }
    }
}

checked_text!(
    /// An absolute path in an image. The path cannot be under a directory such as `/tmp` or `/work`,
    /// where a container mounts another filesystem.
    ImagePath,
    |text| {
        const MOUNTED: [&str; 7] = ["botyard", "ccache", "dev", "proc", "sys", "tmp", "work"];

        let parts: Vec<&str> = text.split('/').filter(|part| !["", "."].contains(part)).collect();
        if !text.starts_with('/') || parts.contains(&"..") || text.contains(char::is_control) {
            return Err(format!("{text:?} is not a place in the image\nstart from `/`, with no `..`"));
        }
        if let Some(top) = parts.first().filter(|top| MOUNTED.contains(top)) {
            return Err(format!("an image cannot keep anything in /{top}\nuse /opt or /usr/local"));
        }
        let slash = if text.ends_with('/') && !parts.is_empty() { "/" } else { "" };
        Ok(format!("/{}{slash}", parts.join("/")))
    }
);
