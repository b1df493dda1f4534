//! The MIG instances of an NVIDIA GPU, from the driver's capability files.
//!
//! A GPU in MIG mode is split into GPU instances, and each of those into compute instances. A program
//! runs on one compute instance. The program needs the GPU's own device nodes, and read access to one
//! node for the GPU instance and one for the compute instance.

use super::snapshot::{FileQuery, Snapshot};
use super::{Gpu, MigInstance, Problem};

const CAPABILITIES: &str = "proc/driver/nvidia/capabilities";

pub const FILES: &[FileQuery] = &[
    FileQuery::Text("proc/driver/nvidia/capabilities/gpu*/mig/gi*/access"),
    FileQuery::Text("proc/driver/nvidia/capabilities/gpu*/mig/gi*/ci*/access"),
    FileQuery::Status("dev/nvidia-caps/*"),
];

impl MigInstance {
    /// Returns the paths of the instance's `access` files, each of which gives the minor of one device
    /// node. `minor` is the device minor of the whole GPU.
    pub(super) fn access_files(self, minor: u32) -> Vec<String> {
        let folder = format!("{CAPABILITIES}/gpu{minor}/mig/gi{}", self.gpu_instance);
        let of_compute = self.compute_instance.map(|number| format!("{folder}/ci{number}/access"));
        [format!("{folder}/access")].into_iter().chain(of_compute).collect()
    }
}

/// Returns one device for each of the GPU's MIG instances, or the whole GPU if it has none.
pub fn split(whole: Gpu, snapshot: &Snapshot) -> Vec<Gpu> {
    let Some(minor) = whole.minor else { return vec![whole] };
    let folder = format!("{CAPABILITIES}/gpu{minor}/mig/gi");
    let parse = |(name, _): (&str, _)| {
        let (gpu_instance, compute_instance) = match name.split_once("/ci") {
            Some((gpu_instance, number)) => (gpu_instance, Some(number.parse().ok()?)),
            None => (name, None),
        };
        Some(MigInstance { gpu_instance: gpu_instance.parse().ok()?, compute_instance })
    };
    let all = Vec::from_iter(snapshot.each(&folder, "/access").filter_map(parse));
    if all.is_empty() {
        return vec![whole];
    }
    let is_device = |instance: &&MigInstance| {
        let mut siblings = all.iter().filter(|it| it.gpu_instance == instance.gpu_instance);
        instance.compute_instance.is_some() || siblings.all(|it| it.compute_instance.is_none())
    };
    let describe = |instance: &MigInstance| {
        let mut gpu =
            Gpu { id: format!("{}-{instance}", whole.pci), mig: Some(*instance), ..whole.clone() };
        if instance.compute_instance.is_none() {
            gpu.mark_unusable(Problem::NoComputeInstance(whole.pci, instance.gpu_instance));
        }
        instance
            .access_files(minor)
            .iter()
            .for_each(|file| require_capability(&mut gpu, file, snapshot));
        gpu
    };
    all.iter().filter(is_device).map(describe).collect()
}

fn require_capability(gpu: &mut Gpu, file: &str, snapshot: &Snapshot) {
    let text = snapshot.text(file).unwrap_or_default();
    let minor = text
        .lines()
        .find_map(|line| line.strip_prefix("DeviceFileMinor:")?.trim().parse::<u32>().ok());
    match minor {
        Some(minor) => gpu.require_readable_node(
            snapshot,
            &format!("dev/nvidia-caps/nvidia-cap{minor}"),
            &format!("run `nvidia-modprobe -f /{file}`"),
        ),
        None => gpu.mark_unusable(Problem::Unreadable(format!("/{file} names no device node"))),
    }
}
