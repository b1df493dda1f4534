//! GPUs that no compute driver exposes: cards without such a driver, and the GPUs of WSL and Tegra.

use serde::Serialize;

use super::pci::{self, Card};
use super::snapshot::{FileQuery, Snapshot};
use super::{Gpu, Problem, amd, nvidia};
use crate::config::{GpuArch, Vendor};

const WSL: &str = "dev/dxg";
const TEGRA: [&str; 2] = ["dev/nvgpu", "dev/nvhost-gpu"];
/// Docker and Podman create these files in a container.
const CONTAINER: [&str; 2] = [".dockerenv", "run/.containerenv"];

pub const FILES: &[FileQuery] = &[
    FileQuery::Status(WSL),
    FileQuery::Status(TEGRA[0]),
    FileQuery::Status(TEGRA[1]),
    FileQuery::Status(CONTAINER[0]),
    FileQuery::Status(CONTAINER[1]),
];

/// The PCI class of cards that can drive a display.
const VGA_CLASS: &str = "0x0300";
/// The PCI classes of 3D controllers and of processing accelerators, which have no display output.
const COMPUTE_CLASSES: [&str; 2] = ["0x0302", "0x12"];

#[derive(Clone, Debug, Serialize)]
pub struct Unusable {
    /// A PCI address, or a device node.
    pub id: String,
    pub problem: String,
    pub cure: String,
    /// Whether the device may be deliberately reserved for something other than workers.
    #[serde(skip)]
    pub may_be_intended: bool,
    /// Whether the card may be there only for a display. A profile selects such a card only by naming
    /// the card's architecture.
    #[serde(skip)]
    pub may_be_for_display: bool,
    /// The card as a device that a profile can select. The field is `None` if the card seems to be
    /// deliberately kept from workers, and for the GPUs of WSL and Tegra.
    #[serde(skip)]
    pub gpu: Option<Gpu>,
}

/// Returns the host's GPUs that are missing from `gpus`, which lists the devices that a compute driver
/// exposes. `has_hidden_nodes` tells whether any KFD node is unreadable, as in a job that is given only
/// some GPUs.
pub fn find(snapshot: &Snapshot, gpus: &[Gpu], has_hidden_nodes: bool) -> Vec<Unusable> {
    let node = |path: &str, problem: &str, cure: &str| {
        snapshot.status(path)?;
        let (id, problem, cure) = (format!("/{path}"), problem.to_owned(), cure.to_owned());
        Some(Unusable {
            id,
            problem,
            cure,
            may_be_intended: true,
            may_be_for_display: false,
            gpu: None,
        })
    };
    let wsl = node(
        WSL,
        "WSL offers all of its GPUs through one node, so no worker can have a GPU to itself",
        "run the workers on Linux itself",
    );
    let tegra = TEGRA.iter().find_map(|path| {
        node(path, "a Tegra's GPU has a driver that botyard does not support", "use a GPU on PCI")
    });
    let unexposed =
        pci::cards(snapshot).into_iter().filter(|it| gpus.iter().all(|gpu| gpu.pci != it.pci));
    // NVIDIA's container toolkit hides the driver's files for the GPUs that a container is not given.
    let is_in_container = CONTAINER.iter().any(|path| snapshot.status(path).is_some());
    let describe = |card: Card| {
        let may_be_hidden = match card.vendor {
            Vendor::Amd => has_hidden_nodes,
            Vendor::Nvidia => is_in_container,
            Vendor::Intel => false,
        };
        of_card(card, snapshot, gpus, may_be_hidden)
    };
    unexposed.map(describe).chain(wsl).chain(tegra).collect()
}

/// Returns the working GPUs of the card's model.
fn twins<'a>(card: &Card, snapshot: &Snapshot, gpus: &'a [Gpu]) -> impl Iterator<Item = &'a Gpu> {
    let id = card.pci.device_id(snapshot);
    gpus.iter().filter(move |gpu| {
        id.is_some() && gpu.vendor == card.vendor && gpu.pci.device_id(snapshot) == id
    })
}

/// Takes the architecture from a working GPU of the same model, or else from the tables of device IDs.
fn arch_of(card: &Card, snapshot: &Snapshot, gpus: &[Gpu]) -> Option<GpuArch> {
    let id = card.pci.device_id(snapshot)?;
    twins(card, snapshot, gpus).find_map(|gpu| gpu.arch.clone()).or_else(|| match card.vendor {
        Vendor::Amd => amd::arch(id.into()),
        Vendor::Nvidia => nvidia::arch(id),
        Vendor::Intel => None,
    })
}

fn of_card(card: Card, snapshot: &Snapshot, gpus: &[Gpu], may_be_hidden: bool) -> Unusable {
    let arch = arch_of(&card, snapshot, gpus);
    let has_working_twin = twins(&card, snapshot, gpus).next().is_some();
    let Card { pci, vendor, class, driver } = card;
    let is_for_computing = COMPUTE_CLASSES.iter().any(|start| class.starts_with(start))
        || has_working_twin
        || arch.is_some()
            && (!class.starts_with(VGA_CLASS) || gpus.iter().any(|gpu| gpu.arch == arch));
    let (card, module) = match vendor {
        Vendor::Amd => ("an AMD card", "amdgpu"),
        Vendor::Nvidia => ("an NVIDIA card", "nvidia"),
        Vendor::Intel => ("an Intel GPU", "i915"),
    };
    let (problem, cure, is_withheld) = match driver.as_deref() {
        None => (
            format!("{card} has no driver"),
            format!("install the driver, and run `sudo modprobe {module}`"),
            false,
        ),
        Some("nouveau") => (
            format!("{card} has the driver nouveau, which CUDA cannot use"),
            "install NVIDIA's driver, and reboot".to_owned(),
            false,
        ),
        Some(driver) if driver == module => (
            format!("{module} has {card}, and does not offer it for computing"),
            format!("check `dmesg` for errors from {module}"),
            may_be_hidden,
        ),
        // The card may be reserved for a virtual machine, or drive a server's console.
        Some(other) => (
            format!("{card} has the driver {other}"),
            format!("if workers should use the card, bind it to {module}"),
            true,
        ),
    };
    let may_be_for_display = !is_for_computing;
    let is_expected = driver.as_deref() == Some(module) || vendor.is_often_integrated();
    let may_be_intended = is_withheld || may_be_for_display && is_expected;
    let gpu = (!is_withheld).then(|| Gpu {
        arch,
        problem: Some(Problem::NoDriver(problem.clone(), cure.clone())),
        ..Gpu::new(vendor, pci, None, snapshot)
    });
    Unusable { id: pci.to_string(), problem, cure, may_be_intended, may_be_for_display, gpu }
}
