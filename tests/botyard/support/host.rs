//! Simulated hosts with GPUs, as directory trees for `--host-root`.

use std::sync::atomic::{AtomicU32, Ordering};

use super::{Lab, docker};

/// A directory tree under `host/` in a lab. Each tree has its own PCI domain, because a run claims a GPU
/// by its PCI address and tests must not claim each other's GPUs.
pub struct AmdHost {
    domain: u32,
}

impl AmdHost {
    /// The group that owns every device node.
    pub const GROUP: u32 = 4242;

    /// Creates MI210s on buses 1, 2 and so on, with the render nodes 128, 129 and so on.
    pub fn new(lab: &Lab, gpus: u32) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let domain = std::process::id() << 8 | NEXT.fetch_add(1, Ordering::Relaxed);
        let nodes = "host/sys/class/kfd/kfd/topology/nodes";
        lab.write(&format!("{nodes}/0/properties"), "cpu_cores_count 64\nsimd_count 0\n");
        for index in 0..gpus {
            let properties = format!(
                "simd_count 416\ngfx_target_version 90010\ndomain {domain}\n\
                 location_id {}\ndrm_render_minor {}\n",
                Self::location(index),
                128 + index
            );
            lab.write(&format!("{nodes}/{}/properties", index + 1), properties);
        }
        let renders = (128..128 + gpus).map(|minor| format!("dri/renderD{minor} "));
        Self::make_nodes(lab, &format!("kfd {}", renders.collect::<String>()));
        Self { domain }
    }

    pub fn id(&self, index: u32) -> String {
        let location = Self::location(index);
        format!("{:04x}:{:02x}:{:02x}.0", self.domain, location >> 8, (location & 0xff) >> 3)
    }

    /// Writes a file in the sysfs directory of a GPU's PCI device.
    pub fn write_pci_file(&self, lab: &Lab, index: u32, name: &str, content: impl AsRef<[u8]>) {
        lab.write(&format!("host/sys/bus/pci/devices/{}/{name}", self.id(index)), content);
    }

    /// Returns KFD's `location_id`. After 255 buses, the GPUs take the next device number.
    fn location(index: u32) -> u32 {
        (index % 255 + 1) << 8 | (index / 255) << 3
    }

    /// A command that swaps the render nodes of the first two GPUs, as a reboot may.
    pub const SWAP_MINORS: &str =
        "sed -i 's/minor 128/minor 129/;t;s/minor 129/minor 128/' host/sys/*/*/*/*/*/*/properties";

    /// Creates real character devices under `host/dev`. Each has the device numbers of /dev/zero.
    pub fn make_nodes(lab: &Lab, names: &str) {
        let group = Self::GROUP;
        lab.sh("mkdir -p host/dev/dri");
        let script = format!("for n in {names}; do mknod -m 660 $n c 1 5; chgrp {group} $n; done");
        Self::change_nodes(lab, &script);
    }

    /// Runs a script in `host/dev`. The script runs in a container, so that the tests need not run as
    /// root.
    pub fn change_nodes(lab: &Lab, script: &str) {
        let (dev, image) = (lab.path("host/dev"), lab.and_small().build("small"));
        let options = format!("--rm --user 0 --volume '{}:/out' --workdir /out", dev.display());
        docker(&format!("run {options} {image} sh -ec '{script}'")).ok();
    }
}
