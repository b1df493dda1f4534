//! `images/NAME.toml`: what a worker's root filesystem holds.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::{Arch, Distro, Personality, Setting, Variable};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Image {
    #[serde(default, skip_serializing)]
    pub description: String,
    pub distro: Distro,
    /// The host's, when absent.
    pub arch: Option<Arch>,
    /// `linux32` for a 32-bit architecture, when absent.
    pub personality: Option<Personality>,
    #[serde(default)]
    pub packages: Vec<Request>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<Variable, Setting>,
}

impl Image {
    /// The image with its defaults filled in, and without what makes no difference to its bytes.
    pub fn settled(&self, host: Arch) -> Self {
        let arch = self.arch.unwrap_or(host);
        let usual = if arch.is_32_bit() { Personality::Linux32 } else { Personality::Linux };
        let mut packages = self.packages.clone();
        packages.sort();
        packages.dedup();
        Self {
            description: String::new(),
            arch: Some(arch),
            personality: self.personality.or(Some(usual)),
            packages,
            ..self.clone()
        }
    }
}

/// A package that the image asks for: `clang`, or `cmake=3.31.6-2`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct Request {
    pub name: String,
    pub version: Option<String>,
}

impl Request {
    /// Whichever version is the candidate.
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
        let is_word = |word: &str, marks: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        if is_word(&name, "+-._") && version.as_ref().is_none_or(|it| is_word(it, "+-.:~")) {
            return Ok(Self { name, version });
        }
        Err(format!(
            "`{text}` is not a package\nwrite each as its own string: \"NAME\" or \"NAME=VERSION\""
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
