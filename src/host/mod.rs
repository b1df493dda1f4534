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
pub use pci::{Card, PciAddress};
pub use problem::Problem;
use snapshot::{Snapshot, Wanted};

use crate::error::{Error, Result};
use crate::link::Link;

const NAME: &str = "proc/sys/kernel/hostname";
const MEMORY: &str = "proc/meminfo";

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
    /// With the GPUs that are under `gpu_root` there.
    pub async fn read(link: &Link, gpu_root: &Path) -> Result<Self> {
        let of_devices = [amd::FILES, cdi::FILES, nvidia::FILES, pci::FILES].concat();
        let of_machine =
            [cpus::FILES, emulators::FILES, &[Wanted::Text(NAME), Wanted::Text(MEMORY)]].concat();
        let (devices, machine) = tokio::try_join!(
            Snapshot::take(link, gpu_root, &of_devices),
            Snapshot::take(link, Path::new("/"), &of_machine),
        )?;
        let memory = memory(&machine).ok_or_else(|| {
            Error::environment(format!(
                "/{MEMORY}{} does not give the host's memory",
                link.whereabouts()
            ))
        })?;
        Ok(Self::parse(&devices, &machine, memory))
    }

    fn parse(devices: &Snapshot, machine: &Snapshot, memory: u64) -> Self {
        let mut warnings = Vec::new();
        let mut gpus = amd::gpus(devices, &mut warnings);
        gpus.extend(nvidia::gpus(devices));
        gpus.sort_by_key(|gpu| (gpu.pci, gpu.partition));
        let mut idle_cards = pci::cards(devices);
        idle_cards.retain(|card| gpus.iter().all(|gpu| gpu.pci != card.pci));
        let nvidia_driver = Driver::parse(devices);
        Self {
            name: machine.text(NAME).unwrap_or_default().to_owned(),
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

fn memory(machine: &Snapshot) -> Option<u64> {
    let total = machine.text(MEMORY)?.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    Some(total.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
}
