//! What a host has: GPUs, cores and memory, parsed from a snapshot of its files.

mod amd;
mod cdi;
mod counters;
mod cpus;
mod emulators;
mod gpu;
mod intel;
mod kernel;
mod mig;
mod nvidia;
mod nvidia_driver;
mod pci;
mod problem;
mod snapshot;
mod unusable;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use counters::{COUNTERS, ErrorCounts};
pub use cpus::{CpuFeatures, CpuSet};
pub use emulators::Emulator;
pub use gpu::{Gpu, MigInstance};
pub use kernel::KernelSettings;
pub use nvidia_driver::Driver;
pub use pci::PciAddress;
pub use problem::Problem;
use snapshot::{FileQuery, Snapshot};
pub use unusable::Unusable;

use crate::config::GpuArch;
use crate::error::{Error, Result};
use crate::link::Link;

const HOSTNAME: &str = "proc/sys/kernel/hostname";
const MEMINFO: &str = "proc/meminfo";

#[derive(Clone, Debug, Default)]
pub struct Host {
    pub name: String,
    /// The directory that contains the `sys`, `proc` and `dev` from which the GPUs were read.
    pub gpu_root: PathBuf,
    /// The GPUs that a compute driver exposes, in PCI order.
    pub gpus: Vec<Gpu>,
    /// Problems that cannot be attributed to a particular device.
    pub warnings: Vec<String>,
    /// The GPUs that are missing from `gpus` because no compute driver exposes them.
    pub unusable: Vec<Unusable>,
    /// The version of AMD's out-of-tree `amdgpu` module, if that module is loaded.
    pub amd_driver: Option<String>,
    pub nvidia_driver: Option<Driver>,
    pub cdi: Vec<cdi::Specification>,
    pub emulators: Vec<Emulator>,
    /// The online CPUs, ordered so that the threads of a core are adjacent.
    pub cpus: Vec<usize>,
    pub cpu_features: CpuFeatures,
    pub kernel: KernelSettings,
    pub numa_nodes: BTreeMap<u32, CpuSet>,
    pub memory: u64,
}

impl Host {
    /// Reads the host's description. GPUs are looked up under `gpu_root` on that host.
    pub async fn read(link: &Link, gpu_root: &Path) -> Result<Self> {
        let device_files = [
            amd::FILES,
            cdi::FILES,
            intel::FILES,
            mig::FILES,
            nvidia::FILES,
            nvidia_driver::FILES,
            pci::FILES,
            unusable::FILES,
        ]
        .concat();
        let machine_files = [
            cpus::FILES,
            emulators::FILES,
            kernel::FILES,
            &[FileQuery::Text(HOSTNAME), FileQuery::Text(MEMINFO)],
        ]
        .concat();
        let (devices, machine) = tokio::try_join!(
            Snapshot::take(link, gpu_root, &device_files),
            Snapshot::take(link, Path::new("/"), &machine_files),
        )?;
        let memory = memory(&machine).ok_or_else(|| {
            Error::environment(format!(
                "/{MEMINFO}{} does not give the host's memory",
                link.location_suffix()
            ))
        })?;
        Ok(Self::parse(&devices, &machine, memory))
    }

    /// Like `read`, but first creates missing NVIDIA device nodes with `nvidia-modprobe`, as CUDA does.
    /// After a boot, the nodes do not exist until CUDA is first used. A dry run creates nothing.
    pub async fn read_for_workers(link: &Link, gpu_root: &Path, is_dry: bool) -> Result<Self> {
        let host = Self::read(link, gpu_root).await?;
        let without_nodes =
            host.gpus.iter().filter(|gpu| matches!(gpu.problem, Some(Problem::NoNode(..))));
        let minors =
            Vec::from_iter(without_nodes.clone().filter_map(|gpu| Some(gpu.minor?.to_string())));
        let access_files = without_nodes.filter_map(|gpu| Some(gpu.mig?.access_files(gpu.minor?)));
        let access_files = Vec::from_iter(access_files.flatten()).join(" ");
        if is_dry || minors.is_empty() {
            return Ok(host);
        }
        // The script ignores failures. If a node cannot be created, the GPU still has its `NoNode`
        // problem, and the hint for that problem gives the user the same commands.
        let script = r#"for minor in $2; do "$1" -c="$minor"; done; "$1" -u -c=0
for file in $3; do "$1" -f "/$file"; done; true"#;
        tracing::debug!(host = %link.address, ?minors, "creating missing NVIDIA device nodes");
        let modprobe = host.gpu_root.join(nvidia::MODPROBE);
        link.sh(script, &[&modprobe.to_string_lossy(), &minors.join(" "), &access_files]).await?;
        Self::read(link, gpu_root).await
    }

    pub fn gpu_archs(&self) -> Vec<GpuArch> {
        self.gpus.iter().filter_map(|gpu| gpu.arch.clone()).collect()
    }

    fn parse(devices: &Snapshot, machine: &Snapshot, memory: u64) -> Self {
        let mut warnings = Vec::new();
        let mut gpus = amd::gpus(devices, &mut warnings);
        gpus.extend(nvidia::gpus(devices));
        gpus.extend(intel::gpus(devices));
        gpus.sort_by_key(|gpu| (gpu.pci, gpu.partition, gpu.mig));
        let nvidia_driver = Driver::parse(devices);
        Self {
            name: machine.text(HOSTNAME).unwrap_or_default().to_owned(),
            gpu_root: devices.root.clone(),
            cdi: cdi::specifications(devices, &gpus, nvidia_driver.as_ref()),
            unusable: unusable::find(devices, &gpus, !warnings.is_empty()),
            gpus,
            warnings,
            amd_driver: amd::driver(devices),
            nvidia_driver,
            emulators: emulators::enabled(machine),
            cpus: cpus::online(machine),
            cpu_features: cpus::features(machine),
            kernel: KernelSettings::parse(machine),
            numa_nodes: cpus::numa_nodes(machine),
            memory,
        }
    }
}

fn memory(machine: &Snapshot) -> Option<u64> {
    let total = machine.text(MEMINFO)?.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    Some(total.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
}
