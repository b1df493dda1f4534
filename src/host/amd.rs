//! AMD GPUs, from KFD's topology. The format is that of `amdkfd/kfd_topology.c` in Linux.

use std::collections::HashMap;

use super::pci::PciAddress;
use super::snapshot::{Snapshot, Wanted};
use super::{Gpu, Problem};
use crate::config::{GpuArch, Vendor};

/// The first is a link to the second, which a copied tree may have lost.
const TOPOLOGIES: [&str; 2] =
    ["sys/class/kfd/kfd/topology/nodes/", "sys/devices/virtual/kfd/kfd/topology/nodes/"];

/// AMD's own module has this file, and the one that comes with Linux does not.
const MODULE_VERSION: &str = "sys/module/amdgpu/version";

pub const FILES: &[Wanted] = &[
    Wanted::Text("sys/class/kfd/kfd/topology/nodes/*/properties"),
    Wanted::Text("sys/devices/virtual/kfd/kfd/topology/nodes/*/properties"),
    Wanted::Text(MODULE_VERSION),
    Wanted::Status("dev/kfd"),
    Wanted::Status("dev/dri/renderD*"),
];

/// For kernels before 5.15, which give no `gfx_target_version`. From ROCr's `topology.c`.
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

/// Keys come and go with kernel versions. One that is absent reads as 0.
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
        let name = match (self.get("gfx_target_version"), self.get("device_id")) {
            (0, id) => BY_DEVICE_ID
                .iter()
                .find(|(low, high, _)| (*low..=*high).contains(&id))?
                .2
                .to_owned(),
            (version, _) => {
                format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100)
            }
        };
        name.parse().ok()
    }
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
            // A device cgroup that denies a GPU also hides its properties, its address among them.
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
        let (pci, partition) = place(node.location(), &locations, snapshot);
        let mut gpu = Gpu::new(Vendor::Amd, pci, partition, snapshot);
        gpu.arch = node.arch();
        gpu.render_minor =
            u32::try_from(node.get("drm_render_minor")).ok().filter(|minor| *minor > 0);
        match gpu.render_minor {
            Some(minor) => {
                gpu.need_node(snapshot, "dev/kfd", "make it with `sudo udevadm trigger`");
                gpu.need_node(
                    snapshot,
                    &format!("dev/dri/renderD{minor}"),
                    "see what `dmesg` says of amdgpu",
                );
            }
            None => gpu.rule_out(Problem::NoRenderNode),
        }
        if let twins @ 1.. =
            gpus.iter().filter(|other| (other.pci, other.partition) == (pci, partition)).count()
        {
            gpu.id = format!("{}-{twins}", gpu.id);
            gpu.problem = Some(Problem::SameAddress);
        }
        gpus.push(gpu);
    }
    gpus
}

/// KFD puts a partition's number where the PCI function would be. So nodes that share a slot are
/// partitions, unless their functions really exist, as virtual functions do.
fn place(
    location: PciAddress,
    all: &[PciAddress],
    snapshot: &Snapshot,
) -> (PciAddress, Option<u8>) {
    let first = PciAddress { function: 0, ..location };
    let slot: Vec<_> =
        all.iter().filter(|other| PciAddress { function: 0, ..**other } == first).collect();
    let gpu_id = location.device_id(snapshot);
    let are_real = gpu_id.is_some() && slot.iter().all(|other| other.device_id(snapshot) == gpu_id);
    if slot.iter().any(|other| **other != location) && !are_real {
        return (first, Some(location.function));
    }
    (location, None)
}
