//! One worker: its profile, its device and its share of the host.

use super::ccache::SharedCcache;
use super::share::Share;
use crate::config::{GPU_ARCH, GpuArch, Name, Profile, Storage, WorkerName};
use crate::error::{Error, Result};
use crate::host::Gpu;

#[derive(Clone, Debug)]
pub struct Worker {
    pub profile: Name,
    pub gpu: Option<Gpu>,
    /// Distinguishes concurrent runs of a profile that uses no GPU. Each slot has its own work volume.
    pub slot: usize,
    pub share: Share,
    /// The lab and name of a long-lived worker. `None` for a worker of a single run.
    pub registration: Option<Registration>,
    pub storage: Storage,
}

#[derive(Clone, Debug)]
pub struct Registration {
    pub lab: Name,
    pub name: WorkerName,
    /// `None` if the worker has a ccache of its own.
    pub shared_ccache: Option<SharedCcache>,
}

impl Worker {
    /// Returns the GPU architecture to compile for. The profile's setting overrides the device's.
    pub fn arch(&self, profile: &Profile) -> Option<GpuArch> {
        profile.given_arch().and_then(Result::ok).or_else(|| self.gpu.as_ref()?.arch.clone())
    }

    pub fn require_arch(&self, profile: &Profile) -> Result<()> {
        match (&self.gpu, profile.sdk_kind()) {
            (Some(gpu), Some(kind))
                if profile.compiles_for_gpu() && self.arch(profile).is_none() =>
            {
                let example = kind.usual_arch();
                Err(Error::input(format!("the architecture of {} is unknown", gpu.id)).hint(format!(
                    "set the architecture with `run --gpu-arch`, in a lab's group as `arch`, or in the profile's \
                     `[env]` as {GPU_ARCH}; an example is {example}"
                )))
            }
            _ => Ok(()),
        }
    }

    pub fn shared_ccache(&self) -> Option<&SharedCcache> {
        self.registration.as_ref()?.shared_ccache.as_ref()
    }

    /// Returns the worker's name for messages.
    pub fn title(&self) -> String {
        match &self.gpu {
            Some(Gpu { id, arch: Some(arch), .. }) => format!("{id} {arch}"),
            Some(gpu) => gpu.id.clone(),
            None => self.profile.to_string(),
        }
    }

    /// Returns the worker's GPU id or CPU slot, in a form that is valid in file, container and volume
    /// names.
    pub fn location_id(&self) -> String {
        self.gpu
            .as_ref()
            .map_or_else(|| format!("cpu{}", self.slot), |gpu| gpu.id.replace(':', "-"))
    }
}
