//! An entry of an image's `packages`.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::Arch;

/// A package that the image asks for: `clang`, `cmake=3.31.6-2`, or `libc6:i386` for a foreign
/// architecture.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct Request {
    pub name: String,
    pub version: Option<String>,
}

impl Request {
    /// Returns the architecture after the colon in the package's name.
    pub fn arch(&self) -> Option<Arch> {
        self.name.split_once(':')?.1.parse().ok()
    }

    /// Requests the package without pinning a version.
    pub fn any(name: &str) -> Self {
        Self { name: name.to_owned(), version: None }
    }
}

impl FromStr for Request {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, version) = match text.split_once('=') {
            Some((name, version)) => (name, Some(version.trim().to_owned())),
            None => (text, None),
        };
        let name = name.trim().to_lowercase();
        let (bare, qualifier) = match name.split_once(':') {
            Some((bare, arch)) => (bare, format!(":{}", arch.parse::<Arch>()?)),
            None => (&*name, String::new()),
        };
        let is_word = |word: &str, marks: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        if is_word(bare, "+-._") && version.as_ref().is_none_or(|it| is_word(it, "+-.:~")) {
            return Ok(Self { name: format!("{bare}{qualifier}"), version });
        }
        Err(format!(
            "`{text}` is not a package\nwrite each package as its own string: \"NAME\" or \"NAME=VERSION\""
        ))
    }
}

impl Display for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.version {
            Some(version) => write!(formatter, "{}={version}", self.name),
            None => formatter.write_str(&self.name),
        }
    }
}
