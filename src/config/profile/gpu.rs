//! `[gpu]`: the GPUs that a profile requires.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::{GpuArch, Setting, Vendor};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct GpuSelector {
    pub vendor: Vendor,
    /// The architectures to accept. An empty list accepts any architecture.
    #[serde(default)]
    pub arch: Vec<GpuArch>,
    /// The architectures to compile for in addition to that of the worker's GPU.
    #[serde(default)]
    pub extra_arch: Vec<GpuArch>,
    pub probe: Option<Probe>,
    /// Whether the tests use Vulkan. An NVIDIA GPU then also gets the host's Vulkan driver.
    #[serde(default)]
    pub vulkan: bool,
}

/// How the device probe checks that the GPU works.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, try_from = "Setting")]
pub enum Probe {
    /// `true` runs botyard's test kernel, and `false` runs nothing on the GPU.
    Kernel(bool),
    /// A bash command that must succeed.
    Command(String),
}

impl TryFrom<Setting> for Probe {
    type Error = &'static str;

    fn try_from(setting: Setting) -> Result<Self, Self::Error> {
        match setting {
            Setting::Switch(is_on) => Ok(Self::Kernel(is_on)),
            Setting::Text(command) if !command.trim().is_empty() => Ok(Self::Command(command)),
            _ => Err("expected true, false or a command"),
        }
    }
}
