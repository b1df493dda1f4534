//! One device that a worker can be given: a whole GPU, or a partition of one.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Problem;
use super::pci::PciAddress;
use super::snapshot::Snapshot;
use crate::config::{GpuArch, Vendor};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gpu {
    /// The PCI address, with `-pN` appended for a partition. Unlike a device minor, the id is stable
    /// across reboots.
    pub id: String,
    pub vendor: Vendor,
    pub arch: Option<GpuArch>,
    pub model: Option<String>,
    pub pci: PciAddress,
    pub partition: Option<u8>,
    pub numa_node: Option<u32>,
    /// For an AMD GPU, the N in `/dev/dri/renderDN`.
    pub render_minor: Option<u32>,
    /// For an NVIDIA GPU, the N in `/dev/nvidiaN`.
    pub minor: Option<u32>,
    pub uuid: Option<String>,
    /// The reason why no worker can use the device. Always `None` for a device read from a record.
    #[serde(skip_deserializing)]
    pub problem: Option<Problem>,
    #[serde(skip)]
    pub nodes: Vec<DeviceNode>,
}

#[derive(Clone, Debug)]
pub struct DeviceNode {
    pub on_host: PathBuf,
    /// The node's path in a container. The GPU runtimes derive the path from the minor, so the node
    /// cannot be renamed.
    pub path: String,
    /// The group that has read and write access, if any. Root's group is omitted for a node that is
    /// open to everyone.
    pub group: Option<u32>,
    pub is_open_to_all: bool,
}

impl Gpu {
    pub(super) fn new(
        vendor: Vendor,
        pci: PciAddress,
        partition: Option<u8>,
        snapshot: &Snapshot,
    ) -> Self {
        Self {
            id: partition.map_or_else(|| pci.to_string(), |number| format!("{pci}-p{number}")),
            vendor,
            arch: None,
            model: None,
            pci,
            partition,
            numa_node: pci.numa_node(snapshot),
            render_minor: None,
            minor: None,
            uuid: None,
            problem: None,
            nodes: Vec::new(),
        }
    }

    /// Marks the device as unusable. Only the first problem is kept.
    pub(super) fn mark_unusable(&mut self, problem: Problem) {
        self.problem.get_or_insert(problem);
    }

    /// Adds a device node that a worker needs, or records why the node is unusable. `remedy` tells the
    /// user how to create a missing node.
    pub(super) fn require_node(&mut self, snapshot: &Snapshot, name: &str, remedy: &str) {
        const GROUP: u32 = 0o060;
        const OTHERS: u32 = 0o006;

        let path = format!("/{name}");
        match snapshot.status(name) {
            None => self.mark_unusable(Problem::NoNode(path, remedy.to_owned())),
            Some(status) if status.device.is_none() => {
                self.mark_unusable(Problem::NotADevice(path))
            }
            Some(status) if status.mode & GROUP != GROUP && status.mode & OTHERS != OTHERS => {
                self.mark_unusable(Problem::OwnerOnly(path));
            }
            Some(status) => {
                let is_open_to_all = status.mode & OTHERS == OTHERS;
                let group = (status.mode & GROUP == GROUP
                    && (status.group != 0 || !is_open_to_all))
                    .then_some(status.group);
                self.nodes.push(DeviceNode {
                    on_host: snapshot.root.join(name),
                    path,
                    group,
                    is_open_to_all,
                });
            }
        }
    }

    /// Returns whether opening the device requires membership of a group. A rootless engine cannot
    /// provide that, because it maps none of the host's groups into containers.
    pub fn needs_a_group(&self) -> bool {
        self.nodes.iter().any(|node| !node.is_open_to_all)
    }

    /// Returns whether a command-line argument selects this device by id, PCI address, UUID or
    /// architecture.
    pub fn is_selected_by(&self, word: &str) -> bool {
        Self::matcher(word)(self)
    }

    /// Returns a predicate that is equivalent to `is_selected_by(word)`, but parses `word` only once.
    pub fn matcher(word: &str) -> impl Fn(&Self) -> bool + use<> {
        let word = word.trim().to_lowercase();
        let (address, partition) = match word.split_once("-p") {
            Some((address, number)) => {
                (address.parse::<PciAddress>().ok(), Some(number.parse().ok()))
            }
            None => (word.parse().ok(), None),
        };
        let arch = word.parse::<GpuArch>().ok();
        move |gpu| {
            let has_partition = |number: Option<_>| number.is_some() && gpu.partition == number;
            address == Some(gpu.pci) && partition.is_none_or(has_partition)
                || gpu.uuid.as_ref().is_some_and(|uuid| uuid.eq_ignore_ascii_case(&word))
                || arch.is_some() && gpu.arch == arch
        }
    }
}
