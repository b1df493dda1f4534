//! GPUs that no compute driver offers: a card without one, and the GPUs of WSL and of Tegra.

use serde::Serialize;

use super::pci::{self, Card};
use super::snapshot::{Snapshot, Wanted};
use super::{Gpu, Problem};
use crate::config::Vendor;

const WSL: &str = "dev/dxg";
const TEGRA: [&str; 2] = ["dev/nvgpu", "dev/nvhost-gpu"];

pub const FILES: &[Wanted] =
    &[Wanted::Status(WSL), Wanted::Status(TEGRA[0]), Wanted::Status(TEGRA[1])];

#[derive(Clone, Debug, Serialize)]
pub struct Unusable {
    /// A PCI address, or a device node.
    pub id: String,
    pub problem: String,
    pub cure: String,
    /// Whether the device may well be meant for something other than workers.
    #[serde(skip)]
    pub may_be_intended: bool,
    /// A card that is meant for workers, as a device that a profile can select.
    #[serde(skip)]
    pub gpu: Option<Gpu>,
}

/// The GPUs that the host has beside `gpus`, which are the ones that a driver offers.
pub fn find(snapshot: &Snapshot, gpus: &[Gpu]) -> Vec<Unusable> {
    let node = |path: &str, problem: &str, cure: &str| {
        snapshot.status(path)?;
        let (id, problem, cure) = (format!("/{path}"), problem.to_owned(), cure.to_owned());
        Some(Unusable { id, problem, cure, may_be_intended: true, gpu: None })
    };
    let wsl = node(
        WSL,
        "WSL offers all of its GPUs through one node, so no worker can have one to itself",
        "run the workers on Linux itself",
    );
    let tegra = TEGRA.iter().find_map(|path| {
        node(path, "a Tegra's GPU has a driver that botyard does not support", "use a GPU on PCI")
    });
    let idle =
        pci::cards(snapshot).into_iter().filter(|it| gpus.iter().all(|gpu| gpu.pci != it.pci));
    idle.map(|card| of_card(card, snapshot)).chain(wsl).chain(tegra).collect()
}

fn of_card(Card { pci, vendor, driver }: Card, snapshot: &Snapshot) -> Unusable {
    let (card, module) = match vendor {
        Vendor::Amd => ("an AMD card", "amdgpu"),
        Vendor::Nvidia => ("an NVIDIA card", "nvidia"),
    };
    let (problem, cure, may_be_intended) = match driver.as_deref() {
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
            format!("see what `dmesg` says of {module}"),
            true,
        ),
        // The card may be kept for a virtual machine, or be a server's console.
        Some(other) => (
            format!("{card} has the driver {other}"),
            format!("if workers are to use it, bind it to {module}"),
            true,
        ),
    };
    let gpu = (!may_be_intended).then(|| Gpu {
        problem: Some(Problem::NoDriver(problem.clone(), cure.clone())),
        ..Gpu::new(vendor, pci, None, snapshot)
    });
    Unusable { id: pci.to_string(), problem, cure, may_be_intended, gpu }
}
