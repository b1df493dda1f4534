//! The inputs that an image adds to its distribution: apt repositories, their keys, files and git
//! checkouts, and the settings for packages' scripts.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::checked_text;
use super::{ImagePath, Location, PublicUrl, Setting, SingleLine, Variable};
use crate::store::Digest;

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExtraRepository {
    pub url: PublicUrl,
    /// The apt suite. For a flat repository, leave the suite out or end it with `/`.
    pub suite: Option<SingleLine>,
    /// The apt components. Defaults to `main` if the repository has a suite.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub components: Vec<SingleLine>,
    pub priority: Option<u16>,
    pub key: Key,
}

/// An OpenPGP key. Only the fingerprint is trusted, so the key file can come from anywhere.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Key {
    pub path: Option<SingleLine>,
    pub url: Option<PublicUrl>,
    pub fingerprint: Fingerprint,
}

impl Key {
    pub fn location(&self) -> Result<Location, &'static str> {
        Location::of(&self.path, &self.url)
    }
}

checked_text!(Fingerprint, |text| {
    let digits = text.to_uppercase().trim_start_matches("0X").replace([' ', ':'], "");
    if [40, 64].contains(&digits.len()) && digits.chars().all(|c| c.is_ascii_hexdigit()) {
        return Ok(digits);
    }
    Err(format!(
        "`{text}` is not a whole fingerprint\n`gpg --show-keys FILE` prints a key's fingerprint"
    ))
});

/// A file, a directory, or an archive to unpack.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AddedFile {
    pub path: Option<SingleLine>,
    pub url: Option<PublicUrl>,
    pub sha256: Option<Digest>,
    pub to: ImagePath,
    #[serde(default)]
    pub unpack: bool,
    /// The number of leading directories to remove from each path in the archive.
    #[serde(default)]
    pub strip: usize,
    /// Whether the file is executable. Defaults to the mode of the local file.
    pub executable: Option<bool>,
}

impl AddedFile {
    pub fn location(&self) -> Result<Location, &'static str> {
        match Location::of(&self.path, &self.url)? {
            Location::Url(_) if self.sha256.is_none() => {
                Err("a file from a URL needs its `sha256`")
            }
            _ if self.strip > 0 && !self.unpack => Err("`strip` goes with `unpack = true`"),
            location => Ok(location),
        }
    }
}

/// The files of one commit of a git repository.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Checkout {
    pub url: SingleLine,
    /// A branch, a tag or a commit. The lock pins the commit.
    pub revision: SingleLine,
    pub to: ImagePath,
}

impl Checkout {
    /// Returns the checkout's key in a lock.
    pub fn key(&self) -> String {
        format!("{}#{}", self.url, self.revision)
    }
}

/// What the packages' scripts are told during the installation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Install {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<Variable, Setting>,
    /// Lines for `debconf-set-selections`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub debconf: Vec<DebconfAnswer>,
}

impl Install {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

checked_text!(DebconfAnswer, |text| {
    if text.split_whitespace().count() >= 3 && !text.contains(['\n', '\r', '\0']) {
        return Ok(text.to_owned());
    }
    Err(format!("{text:?} is not a debconf answer\nwrite \"PACKAGE QUESTION TYPE VALUE\""))
});

checked_text!(
    /// A shell command, which may span several lines.
    Command,
    |text| match text.contains('\0') {
        true => Err("a command cannot hold a NUL".to_owned()),
        false => Ok(text.to_owned()),
    }
);
