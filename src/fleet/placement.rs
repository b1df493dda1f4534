//! Reports each worker's GPU architecture and number of jobs: the current values, or those that `up`
//! would assign.

use std::collections::BTreeMap;
use std::path::Path;

use super::host::{Fleet, HostConnection};
use super::plan::{DeviceAssignment, assign_devices};
use crate::config::{Arch, Directory, GpuArch, WorkerName};
use crate::error::Result;
use crate::host::Host;
use crate::worker;

pub struct Placement {
    pub arch: Option<GpuArch>,
    pub jobs: usize,
    /// The architecture of the host's processor.
    pub host_arch: Arch,
}

pub type Placements = BTreeMap<WorkerName, Placement>;

impl Fleet {
    /// Omits spare workers, which have no device, and the workers of a host that does not answer.
    /// Changes nothing.
    pub async fn placements(&self, directory: &Directory, gpu_root: &Path) -> Result<Placements> {
        let place = async |host: &HostConnection<'_>| host.placements(directory, gpu_root).await;
        Ok(self.each(&self.hosts(), place).await?.into_iter().flatten().collect())
    }
}

impl HostConnection<'_> {
    async fn placements(&self, directory: &Directory, gpu_root: &Path) -> Result<Placements> {
        let (host, mut journal) =
            tokio::try_join!(Host::read(&self.engine.link, gpu_root), self.journal())?;
        let profiles =
            (0..self.lab.workers.len()).map(|index| directory.profile_of(self.lab, index));
        let profiles = profiles.collect::<Result<Vec<_>>>()?;
        // A group whose GPUs are not on the host is left out, so that the other groups are still placed.
        let mut groups = Vec::from_iter(profiles.iter().map(|profile| &profile.value).enumerate());
        groups.retain(|(_, profile)| {
            profile.devices().is_none_or(|selector| {
                host.gpus.iter().any(|gpu| worker::matches_selector(selector, gpu))
            })
        });
        let devices =
            assign_devices(self.lab, &groups, &host, &mut journal.devices, &mut Vec::new())?;
        let host_arch = self.engine.arch;
        let place = |(name, device)| match device {
            DeviceAssignment::Usable { gpu, share } => Some((
                name,
                Placement { arch: gpu.and_then(|gpu| gpu.arch), jobs: share.jobs, host_arch },
            )),
            DeviceAssignment::Unusable { share, .. } => {
                Some((name, Placement { arch: None, jobs: share.jobs, host_arch }))
            }
            DeviceAssignment::Spare => None,
        };
        Ok(devices.into_iter().filter_map(place).collect())
    }
}
