//! Sizes and durations. Both require a unit, because a bare number would be ambiguous.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use jiff::SignedDuration;
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// A size in bytes, written like `512MiB` or `20 GB`.
#[derive(Clone, Copy, Debug, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let has_unit = text.trim() == "0" || text.contains(char::is_alphabetic);
        match text.trim().parse() {
            Ok(ByteSize(bytes)) if has_unit && i64::try_from(bytes).is_ok() => Ok(Self(bytes)),
            _ => Err(format!("`{text}` is not a size\nwrite it like \"512MiB\" or \"20GB\"")),
        }
    }
}

impl Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1 << 30, "GiB"), (1 << 20, "MiB")];
        let (size, unit) =
            units.into_iter().find(|(size, _)| self.0.is_multiple_of(*size)).unwrap_or((1, "B"));
        write!(formatter, "{}{unit}", self.0 / size)
    }
}

/// A duration of at least one second, written like `90s`, `20m` or `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub struct Timeout(SignedDuration);

impl Timeout {
    pub const fn minutes(minutes: i64) -> Self {
        Self(SignedDuration::from_mins(minutes))
    }

    pub fn duration(self) -> Duration {
        self.0.unsigned_abs()
    }
}

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().parse::<SignedDuration>() {
            Ok(length) if length.as_secs() >= 1 => Ok(Self(length)),
            _ => Err(format!("`{text}` is not a length of time\nwrite it like \"90s\" or \"20m\"")),
        }
    }
}

impl Display for Timeout {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#}", self.0)
    }
}
