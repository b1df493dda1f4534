//! A wheel, and the parts of its file name.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::store::Blob;

#[derive(Clone, Debug, PartialEq)]
pub struct Wheel {
    pub file: WheelName,
    pub blob: Blob,
}

/// `PROJECT-VERSION[-BUILD]-PYTHON-ABI-PLATFORM.whl`.
#[derive(Clone, Debug, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub struct WheelName(String);

impl WheelName {
    /// Returns the project's name in the form that an index uses.
    pub fn project(&self) -> String {
        let name = self.0.split('-').next().unwrap_or_default().to_lowercase();
        Vec::from_iter(name.split(['_', '.']).filter(|word| !word.is_empty())).join("-")
    }

    pub fn version(&self) -> &str {
        self.0.split('-').nth(1).unwrap_or_default()
    }

    pub fn requirement(&self) -> String {
        format!("{}=={}", self.project(), self.version())
    }
}

impl FromStr for WheelName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+!".contains(c));
        let has_parts =
            text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.split('-').count() >= 5;
        match is_plain && has_parts && text.ends_with(".whl") {
            true => Ok(Self(text.to_owned())),
            false => Err(format!("{text:?} is not the name of a wheel")),
        }
    }
}

impl Display for WheelName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
