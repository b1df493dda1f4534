//! `toolchain`: an existing compiler to test instead of building LLVM.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::config::SingleLine;

#[derive(Clone, Debug, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub enum Toolchain {
    /// The `clang` on the image's `PATH`.
    Image,
    /// The toolchain installed by the profile's last build on this host.
    Last,
    /// The toolchain installed by the run that this `record.json` describes.
    Record(SingleLine),
    /// An installation directory on this machine, or an archive of such a directory.
    Tree(SingleLine),
}

impl Toolchain {
    pub fn is_of_earlier_run(&self) -> bool {
        matches!(self, Self::Last | Self::Record(_))
    }
}

impl FromStr for Toolchain {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text.trim().to_lowercase().as_str() {
            "image" => Self::Image,
            "last" => Self::Last,
            path if path.ends_with(".json") => Self::Record(text.parse()?),
            _ => Self::Tree(text.parse()?),
        })
    }
}

impl Display for Toolchain {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Image => "image",
            Self::Last => "last",
            Self::Record(path) | Self::Tree(path) => path,
        })
    }
}
