//! What a host has: GPUs, cores and memory, parsed from a snapshot of its files.

mod amd;
mod cdi;
mod cpus;
mod emulators;
mod gpu;
mod nvidia;
mod pci;
mod problem;
mod snapshot;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use cpus::CpuSet;
pub use emulators::Emulator;
pub use gpu::Gpu;
pub use nvidia::Driver;
pub use pci::Card;
pub use problem::Problem;
use snapshot::Snapshot;

use crate::error::{Doing, Error, Result};

#[derive(Clone, Debug, Default)]
pub struct Host {
    pub name: String,
    /// Where the GPUs' `sys`, `proc` and `dev` are.
    pub gpu_root: PathBuf,
    /// In PCI order.
    pub gpus: Vec<Gpu>,
    /// Trouble that cannot be tied to a device.
    pub warnings: Vec<String>,
    /// Those on the bus that are not among `gpus`.
    pub idle_cards: Vec<Card>,
    /// The version of AMD's own module.
    pub amd_driver: Option<String>,
    pub nvidia_driver: Option<Driver>,
    pub cdi: Vec<cdi::Specification>,
    pub emulators: Vec<Emulator>,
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
        let of_devices = [amd::FILES, cdi::FILES, nvidia::FILES, pci::FILES].concat();
        let gpus = Snapshot::gather(&gpu_root, &of_devices);
        let machine = Snapshot::gather(Path::new("/"), &[cpus::FILES, emulators::FILES].concat());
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
        let mut idle_cards = pci::cards(devices);
        idle_cards.retain(|card| gpus.iter().all(|gpu| gpu.pci != card.pci));
        let nvidia_driver = Driver::parse(devices);
        Self {
            name,
            gpu_root: devices.root.clone(),
            cdi: cdi::specifications(devices, &gpus, nvidia_driver.as_ref()),
            gpus,
            warnings,
            idle_cards,
            amd_driver: amd::driver(devices),
            nvidia_driver,
            emulators: emulators::enabled(machine),
            cpus: cpus::online(machine),
            numa_nodes: cpus::numa_nodes(machine),
            memory,
        }
    }
}
