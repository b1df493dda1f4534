//! GPUs that no compute driver exposes: cards without such a driver, and the GPUs of WSL and Tegra.

use serde::Serialize;

use super::pci::{self, Card};
use super::snapshot::{FileQuery, Snapshot};
use super::{Gpu, Problem};
use crate::config::Vendor;

const WSL: &str = "dev/dxg";
const TEGRA: [&str; 2] = ["dev/nvgpu", "dev/nvhost-gpu"];

pub const FILES: &[FileQuery] =
    &[FileQuery::Status(WSL), FileQuery::Status(TEGRA[0]), FileQuery::Status(TEGRA[1])];

#[derive(Clone, Debug, Serialize)]
pub struct Unusable {
    /// A PCI address, or a device node.
    pub id: String,
    pub problem: String,
    pub cure: String,
    /// Whether the device may be deliberately reserved for something other than workers.
    #[serde(skip)]
    pub may_be_intended: bool,
    /// The card as a device that a profile can select. `None` if `may_be_intended` is set.
    #[serde(skip)]
    pub gpu: Option<Gpu>,
}

/// Returns the host's GPUs that are not in `gpus`, the devices that a compute driver exposes.
pub fn find(snapshot: &Snapshot, gpus: &[Gpu]) -> Vec<Unusable> {
    let node = |path: &str, problem: &str, cure: &str| {
        snapshot.status(path)?;
        let (id, problem, cure) = (format!("/{path}"), problem.to_owned(), cure.to_owned());
        Some(Unusable { id, problem, cure, may_be_intended: true, gpu: None })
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
    unexposed.map(|card| of_card(card, snapshot)).chain(wsl).chain(tegra).collect()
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
            format!("check `dmesg` for errors from {module}"),
            true,
        ),
        // The card may be reserved for a virtual machine, or drive a server's console.
        Some(other) => (
            format!("{card} has the driver {other}"),
            format!("if workers should use the card, bind it to {module}"),
            true,
        ),
    };
    let gpu = (!may_be_intended).then(|| Gpu {
        problem: Some(Problem::NoDriver(problem.clone(), cure.clone())),
        ..Gpu::new(vendor, pci, None, snapshot)
    });
    Unusable { id: pci.to_string(), problem, cure, may_be_intended, gpu }
}
