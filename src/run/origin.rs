//! Tracks which run filled a work volume. Volumes are named after the profile alone, so profiles of
//! the same name in two directories share their volumes.

use serde::{Deserialize, Serialize};
use sysinfo::System;

use super::container::read_single_file;
use crate::config::{Directory, GpuArch, Profile, Toolchain};
use crate::engine::Container;
use crate::error::{Error, Result};
use crate::image::WORK;
use crate::pipeline::Range;
use crate::store::Digest;

/// The settings of the run that filled a work volume. `launch.sh` writes them to `.origin` there.
#[derive(Clone, Serialize, Deserialize)]
pub struct VolumeOrigin {
    /// A digest of the host name and the working directory. An untrusted script must not learn either.
    directory: Digest,
    /// The path of the toolchain that the step `sources` unpacked.
    toolchain: Option<String>,
    gpu_arch: Option<GpuArch>,
}

impl VolumeOrigin {
    pub fn new(directory: &Directory, profile: &Profile, gpu_arch: Option<GpuArch>) -> Self {
        let toolchain = match &profile.toolchain {
            Some(Toolchain::Tree(path)) => Some(path.to_string()),
            _ => None,
        };
        let directory = Digest::of_value(&(System::host_name().ok(), directory.root.as_os_str()));
        Self { directory, toolchain, gpu_arch }
    }

    pub(super) fn text(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// Fails if `range` would reuse the work of a run from another directory, or of a run with other
    /// flags.
    pub(super) async fn require_in(&self, container: &Container, range: &Range) -> Result<()> {
        let text = container.download(&format!("{WORK}/.origin"), read_single_file).await?;
        let Some(earlier) = text.and_then(|text| serde_json::from_str::<Self>(&text).ok()) else {
            return Ok(());
        };
        let problem = if earlier.directory != self.directory {
            "the work volume holds the work of a run from another directory"
        } else if self.toolchain.is_some()
            && earlier.toolchain != self.toolchain
            && !range.gets_sources()
        {
            "the work volume has another toolchain, and these steps would not unpack the requested toolchain"
        } else if self.gpu_arch.is_some()
            && earlier.gpu_arch != self.gpu_arch
            && !range.configures()
        {
            "these steps would ignore --gpu-arch, because an earlier run has configured the build"
        } else {
            return Ok(());
        };
        Err(Error::input(problem).hint("run the profile from its first step"))
    }
}
