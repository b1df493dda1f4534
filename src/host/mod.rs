//! What a host has: GPUs, cores and memory, parsed from a snapshot of its files.

mod amd;
mod cdi;
mod cpus;
mod emulators;
mod gpu;
mod nvidia;
mod nvidia_driver;
mod pci;
mod problem;
mod snapshot;
mod unusable;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use cpus::CpuSet;
pub use emulators::Emulator;
pub use gpu::Gpu;
pub use nvidia_driver::Driver;
pub use pci::PciAddress;
pub use problem::Problem;
use snapshot::{Snapshot, Wanted};
pub use unusable::Unusable;

use crate::config::GpuArch;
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
    /// The GPUs that are not among `gpus`, because no compute driver offers them.
    pub unusable: Vec<Unusable>,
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
        let of_devices = [
            amd::FILES,
            cdi::FILES,
            nvidia::FILES,
            nvidia_driver::FILES,
            pci::FILES,
            unusable::FILES,
        ]
        .concat();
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

    /// The same, for a command that is about to start workers. NVIDIA's nodes appear only at the
    /// first use of CUDA after a boot, so this asks the driver for any that are missing, as CUDA does.
    pub async fn read_for_workers(link: &Link, gpu_root: &Path, is_dry: bool) -> Result<Self> {
        let host = Self::read(link, gpu_root).await?;
        let lacking =
            host.gpus.iter().filter(|gpu| matches!(gpu.problem, Some(Problem::NoNode(..))));
        let minors = Vec::from_iter(lacking.filter_map(|gpu| Some(gpu.minor?.to_string())));
        if is_dry || minors.is_empty() {
            return Ok(host);
        }
        // If this fails, the GPUs keep their problem, which names the same commands.
        let script = r#"for minor in $2; do "$1" -c="$minor"; done; "$1" -u -c=0; true"#;
        let modprobe = host.gpu_root.join(nvidia::MODPROBE);
        link.sh(script, &[&modprobe.to_string_lossy(), &minors.join(" ")]).await?;
        Self::read(link, gpu_root).await
    }

    pub fn gpu_archs(&self) -> Vec<GpuArch> {
        self.gpus.iter().filter_map(|gpu| gpu.arch.clone()).collect()
    }

    fn parse(devices: &Snapshot, machine: &Snapshot, memory: u64) -> Self {
        let mut warnings = Vec::new();
        let mut gpus = amd::gpus(devices, &mut warnings);
        gpus.extend(nvidia::gpus(devices));
        gpus.sort_by_key(|gpu| (gpu.pci, gpu.partition));
        let nvidia_driver = Driver::parse(devices);
        Self {
            name: machine.text(NAME).unwrap_or_default().to_owned(),
            gpu_root: devices.root.clone(),
            cdi: cdi::specifications(devices, &gpus, nvidia_driver.as_ref()),
            unusable: unusable::find(devices, &gpus),
            gpus,
            warnings,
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
