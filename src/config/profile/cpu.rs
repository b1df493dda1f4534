//! `[cpu]`: what a profile's tests need from the host's processor.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::values::checked_text;

checked_text!(
    /// A word of the `Features` or `flags` line in `/proc/cpuinfo`, such as `sve2`.
    CpuFeature,
    |text| match !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        true => Ok(text.to_lowercase()),
        false => Err(format!("`{text}` is not a CPU feature\nwrite one word from /proc/cpuinfo, such as `sve2` or `sse4_2`")),
    }
);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", default)]
pub struct CpuNeeds {
    /// Whether the processor itself must run 32-bit Arm programs, without qemu.
    pub aarch32: bool,
    pub features: BTreeSet<CpuFeature>,
    /// The exact length of SVE's vectors, in bits.
    pub sve_bits: Option<u16>,
}

impl CpuNeeds {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
