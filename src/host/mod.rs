//! What a host has: GPUs, cores and memory, parsed from a snapshot of its files.

mod amd;
mod cpus;
mod gpu;
mod nvidia;
mod pci;
mod snapshot;

use std::collections::BTreeMap;
use std::path::Path;

pub use cpus::CpuSet;
pub use gpu::Gpu;
pub use nvidia::Driver;
use snapshot::Snapshot;

use crate::error::{Doing, Error, Result};

#[derive(Clone, Debug, Default)]
pub struct Host {
    pub name: String,
    /// In PCI order.
    pub gpus: Vec<Gpu>,
    /// Trouble that cannot be tied to a device.
    pub warnings: Vec<String>,
    pub nvidia_driver: Option<Driver>,
    /// The online CPUs, with the threads of a core side by side.
    pub cpus: Vec<usize>,
    pub numa_nodes: BTreeMap<u32, CpuSet>,
    pub memory: u64,
}

impl Host {
    /// This machine, with the GPUs that are under `gpu_root`.
    pub fn local(gpu_root: &Path) -> Result<Self> {
        let gpu_root =
            gpu_root.canonicalize().ok().filter(|root| root.is_dir()).ok_or_else(|| {
                Error::input(format!("the host root {} is not a directory", gpu_root.display()))
            })?;
        let gpus = Snapshot::gather(&gpu_root, &[amd::FILES, nvidia::FILES, pci::FILES].concat());
        let machine = Snapshot::gather(Path::new("/"), cpus::FILES);
        let mut system =
            sysinfo::System::new().map_err(Error::environment).doing("read the host's memory")?;
        system.refresh_memory();
        let name = sysinfo::System::host_name().unwrap_or_default();
        Ok(Self::parse(name, &gpus, &machine, system.total_memory()))
    }

    fn parse(name: String, devices: &Snapshot, machine: &Snapshot, memory: u64) -> Self {
        let mut warnings = Vec::new();
        let mut gpus = amd::gpus(devices, &mut warnings);
        gpus.extend(nvidia::gpus(devices));
        gpus.sort_by_key(|gpu| (gpu.pci, gpu.partition));
        Self {
            name,
            gpus,
            warnings,
            nvidia_driver: Driver::parse(devices),
            cpus: cpus::online(machine),
            numa_nodes: cpus::numa_nodes(machine),
            memory,
        }
    }
}
