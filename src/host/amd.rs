//! AMD GPUs, from KFD's topology. The format is that of `amdkfd/kfd_topology.c` in Linux.

use std::collections::HashMap;

use super::pci::PciAddress;
use super::snapshot::{FileQuery, Snapshot};
use super::{Gpu, Problem};
use crate::config::{GpuArch, Vendor};

/// The first path is a symbolic link to the second. A copied tree may lack the link.
const TOPOLOGIES: [&str; 2] =
    ["sys/class/kfd/kfd/topology/nodes/", "sys/devices/virtual/kfd/kfd/topology/nodes/"];

/// AMD's out-of-tree module has this file, and the in-tree module does not.
const MODULE_VERSION: &str = "sys/module/amdgpu/version";

pub const FILES: &[FileQuery] = &[
    FileQuery::Text("sys/class/kfd/kfd/topology/nodes/*/properties"),
    FileQuery::Text("sys/devices/virtual/kfd/kfd/topology/nodes/*/properties"),
    FileQuery::Text(MODULE_VERSION),
    FileQuery::Status("dev/kfd"),
    FileQuery::Status("dev/dri/renderD*"),
];

/// Maps ranges of PCI device ids to architectures, for kernels before 5.15, which report no
/// `gfx_target_version`. The ranges come from ROCr's `topology.c`.
const BY_DEVICE_ID: [(u64, u64, &str); 8] = [
    (0x9874, 0x9877, "gfx801"),
    (0x67c0, 0x67ff, "gfx803"),
    (0x7300, 0x730f, "gfx803"),
    (0x6860, 0x687f, "gfx900"),
    (0x66a0, 0x66af, "gfx906"),
    (0x7388, 0x7390, "gfx908"),
    (0x7408, 0x7410, "gfx90a"),
    (0x73a0, 0x73bf, "gfx1030"),
];

/// A KFD node's properties. The keys vary between kernel versions, and a missing key reads as 0.
struct Properties<'a>(HashMap<&'a str, u64>);

impl<'a> Properties<'a> {
    fn parse(text: &'a str) -> Self {
        let pair = |line: &'a str| {
            let mut words = line.split_whitespace();
            Some((words.next()?, words.next()?.parse().ok()?))
        };
        Self(text.lines().filter_map(pair).collect())
    }

    fn get(&self, key: &str) -> u64 {
        self.0.get(key).copied().unwrap_or(0)
    }

    fn location(&self) -> PciAddress {
        let [_, _, bus, slot] = (self.get("location_id") as u32).to_be_bytes();
        PciAddress { domain: self.get("domain") as u32, bus, device: slot >> 3, function: slot & 7 }
    }

    fn arch(&self) -> Option<GpuArch> {
        match self.get("gfx_target_version") {
            0 => arch(self.get("device_id")),
            version => {
                let name =
                    format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100);
                name.parse().ok()
            }
        }
    }
}

pub fn arch(id: u64) -> Option<GpuArch> {
    BY_DEVICE_ID.iter().find(|(low, high, _)| (*low..=*high).contains(&id))?.2.parse().ok()
}

pub fn driver(snapshot: &Snapshot) -> Option<String> {
    snapshot.text(MODULE_VERSION).map(str::to_owned)
}

pub fn gpus(snapshot: &Snapshot, warnings: &mut Vec<String>) -> Vec<Gpu> {
    let topology =
        TOPOLOGIES.into_iter().find(|folder| snapshot.each(folder, "/properties").next().is_some());
    let mut nodes = Vec::new();
    for (number, text) in
        topology.into_iter().flat_map(|folder| snapshot.each(folder, "/properties"))
    {
        match text.map(Properties::parse) {
            Ok(node) if node.0.contains_key("simd_count") => nodes.push(node),
            // A device cgroup that denies access to a GPU also hides the GPU's properties, including
            // its address.
            Err(cause) => warnings
                .push(format!("KFD node {number} cannot be read, and may be a GPU: {cause}")),
            Ok(_) => warnings
                .push(format!("KFD node {number} does not describe itself, and may be a GPU")),
        }
    }
    nodes.retain(|node| node.get("simd_count") > 0);

    let locations: Vec<PciAddress> = nodes.iter().map(Properties::location).collect();
    let mut gpus: Vec<Gpu> = Vec::new();
    for node in &nodes {
        let (pci, partition) = address_and_partition(node.location(), &locations, snapshot);
        let mut gpu = Gpu::new(Vendor::Amd, pci, partition, snapshot);
        gpu.arch = node.arch();
        gpu.render_minor =
            u32::try_from(node.get("drm_render_minor")).ok().filter(|minor| *minor > 0);
        match gpu.render_minor {
            Some(minor) => {
                gpu.require_node(
                    snapshot,
                    "dev/kfd",
                    "create the node with `sudo udevadm trigger`",
                );
                gpu.require_node(
                    snapshot,
                    &format!("dev/dri/renderD{minor}"),
                    "check `dmesg` for errors from amdgpu",
                );
            }
            None => gpu.mark_unusable(Problem::NoRenderNode),
        }
        if let duplicates @ 1.. =
            gpus.iter().filter(|other| (other.pci, other.partition) == (pci, partition)).count()
        {
            gpu.id = format!("{}-{duplicates}", gpu.id);
            gpu.problem = Some(Problem::SameAddress);
        }
        gpus.push(gpu);
    }
    gpus
}

/// Returns a KFD node's PCI address and partition number. KFD stores the partition number in place of
/// the PCI function. Nodes that share a slot are therefore partitions, unless their functions exist on
/// the bus, as virtual functions do.
fn address_and_partition(
    location: PciAddress,
    all: &[PciAddress],
    snapshot: &Snapshot,
) -> (PciAddress, Option<u8>) {
    let first = PciAddress { function: 0, ..location };
    let slot: Vec<_> =
        all.iter().filter(|other| PciAddress { function: 0, ..**other } == first).collect();
    let gpu_id = location.device_id(snapshot);
    let functions_exist =
        gpu_id.is_some() && slot.iter().all(|other| other.device_id(snapshot) == gpu_id);
    if slot.iter().any(|other| **other != location) && !functions_exist {
        return (first, Some(location.function));
    }
    (location, None)
}
