//! Intel GPUs, from the render nodes of their PCI devices in sysfs.

use super::Gpu;
use super::pci::{self, Card, DEVICES};
use super::snapshot::{FileQuery, Snapshot};
use crate::config::Vendor;

pub const FILES: &[FileQuery] = &[FileQuery::Status("dev/dri/renderD*")];

pub fn gpus(snapshot: &Snapshot) -> Vec<Gpu> {
    let describe = |Card { pci, driver, .. }: Card| {
        let minor = pci.render_minor(snapshot)?;
        let mut gpu = Gpu::new(Vendor::Intel, pci, None, snapshot);
        gpu.render_minor = Some(minor);
        // No file gives the model's name, so the PCI device ID is shown instead. The ID distinguishes
        // an integrated GPU from a discrete card.
        gpu.model = snapshot
            .text(&format!("{DEVICES}{pci}/device"))
            .zip(driver)
            .map(|(id, driver)| format!("{id} ({driver})"));
        gpu.require_node(
            snapshot,
            &format!("dev/dri/renderD{minor}"),
            "create the node with `sudo udevadm trigger`",
        );
        Some(gpu)
    };
    pci::cards(snapshot)
        .into_iter()
        .filter(|card| card.vendor == Vendor::Intel)
        .filter_map(describe)
        .collect()
}
