//! NVIDIA GPUs, from procfs. The format is that of the driver's `nv-procfs.c`.

use super::gpu::{DeviceNode, READ_AND_WRITE};
use super::snapshot::{FileQuery, Snapshot};
use super::{Gpu, Problem, mig};
use crate::config::{GpuArch, Vendor};

/// The driver's setuid program that creates device nodes.
pub const MODPROBE: &str = "usr/bin/nvidia-modprobe";

pub const FILES: &[FileQuery] =
    &[FileQuery::Text("proc/driver/nvidia/gpus/*/information"), FileQuery::Status("dev/nvidia*")];

/// Maps ranges of PCI device ids to compute capabilities, which no file reports. Each range covers one
/// chip in `pci.ids`, and the first matching range applies.
const BY_DEVICE_ID: [(u16, u16, u32); 25] = [
    (0x0fc0, 0x0fff, 30),
    (0x102d, 0x102d, 37),
    (0x1001, 0x103f, 35),
    (0x1180, 0x11ff, 30),
    (0x1280, 0x12ba, 35),
    (0x1340, 0x13ac, 50),
    (0x13af, 0x13bd, 50),
    (0x13be, 0x1436, 52),
    (0x15c2, 0x15ff, 60),
    (0x1613, 0x1676, 52),
    (0x17c2, 0x17fd, 52),
    (0x1b00, 0x1d56, 61),
    (0x1d81, 0x1df6, 70),
    (0x1e02, 0x1ff9, 75),
    (0x2080, 0x20ff, 80),
    (0x2182, 0x21d1, 75),
    (0x2200, 0x223f, 86),
    (0x2302, 0x23f0, 90),
    (0x2414, 0x25fb, 86),
    (0x2681, 0x28f8, 89),
    (0x2900, 0x29f1, 100),
    (0x2b85, 0x2df9, 120),
    (0x2e03, 0x2e2a, 121),
    (0x2f04, 0x2f58, 120),
    (0x3180, 0x31fe, 103),
];

pub fn gpus(snapshot: &Snapshot) -> Vec<Gpu> {
    let describe = |(folder, text): (&str, Result<&str, &str>)| {
        let mut gpu = Gpu::new(Vendor::Nvidia, folder.parse().ok()?, None, snapshot);
        let field = |wanted: &str| {
            let mut pairs =
                text.unwrap_or_default().lines().filter_map(|line| line.split_once(':'));
            pairs.find(|(key, _)| key.trim() == wanted).map(|(_, value)| value.trim())
        };
        gpu.arch = gpu.pci.device_id(snapshot).and_then(arch);
        gpu.model = field("Model").filter(|model| *model != "Unknown").map(str::to_owned);
        gpu.uuid = field("GPU UUID")
            .filter(|uuid| !uuid.is_empty() && !uuid.contains('?'))
            .map(str::to_owned);
        gpu.minor = field("Device Minor").and_then(|minor| minor.parse().ok());

        if field("GPU Excluded").or(field("Blacklisted")) == Some("Yes") {
            gpu.mark_unusable(Problem::Excluded);
        }
        match (gpu.minor, text) {
            (Some(minor), _) => require_nodes(&mut gpu, minor, snapshot),
            (None, Err(cause)) => gpu.mark_unusable(Problem::Unreadable(cause.to_owned())),
            (None, Ok(_)) => gpu.mark_unusable(Problem::NoMinor),
        }
        Some(gpu)
    };
    let whole = snapshot.each("proc/driver/nvidia/gpus/", "/information").filter_map(describe);
    whole.flat_map(|gpu| mig::split(gpu, snapshot)).collect()
}

fn require_nodes(gpu: &mut Gpu, minor: u32, snapshot: &Snapshot) {
    // With `-u`, the number is a minor of the UVM module, not of the GPU.
    let remedy = format!("run `nvidia-modprobe -c={minor} && nvidia-modprobe -u -c=0`");
    for name in [&format!("dev/nvidia{minor}"), "dev/nvidiactl", "dev/nvidia-uvm"] {
        gpu.require_node(snapshot, name, &remedy);
    }
    // This node is optional, since only profilers and debuggers use it.
    if snapshot.status("dev/nvidia-uvm-tools").is_some() {
        gpu.require_node(snapshot, "dev/nvidia-uvm-tools", &remedy);
    }
    // A host without the modules nvidia-modeset and nvidia-drm lacks these nodes.
    let render = gpu.pci.render_minor(snapshot).map(|minor| format!("dev/dri/renderD{minor}"));
    let names = render.into_iter().chain(["dev/nvidia-modeset".to_owned()]);
    let nodes = names.map(|name| DeviceNode::find(snapshot, &name, READ_AND_WRITE, ""));
    gpu.graphics_nodes = nodes.filter(|node| !matches!(node, Err(Problem::NoNode(..)))).collect();
}

pub fn arch(id: u16) -> Option<GpuArch> {
    let (_, _, capability) =
        BY_DEVICE_ID.iter().find(|(low, high, _)| (*low..=*high).contains(&id))?;
    format!("sm_{capability}").parse().ok()
}
