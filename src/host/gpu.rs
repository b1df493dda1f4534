//! One device that a worker can be given: a whole GPU, or a partition of one.

use std::fmt::{self, Display};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Problem;
use super::pci::PciAddress;
use super::snapshot::Snapshot;
use crate::config::{GpuArch, Vendor};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gpu {
    /// The PCI address, with `-pN` appended for a partition, or `-giG-ciC` for a MIG instance.
    /// Unlike a device minor, the id is stable
    /// across reboots.
    pub id: String,
    pub vendor: Vendor,
    pub arch: Option<GpuArch>,
    pub model: Option<String>,
    pub pci: PciAddress,
    pub partition: Option<u8>,
    pub mig: Option<MigInstance>,
    pub numa_node: Option<u32>,
    /// For an AMD or Intel GPU, the N in `/dev/dri/renderDN`.
    pub render_minor: Option<u32>,
    /// For an NVIDIA GPU, the N in `/dev/nvidiaN`.
    pub minor: Option<u32>,
    pub uuid: Option<String>,
    /// The reason why no worker can use the device. Always `None` for a device read from a record.
    #[serde(skip_deserializing)]
    pub problem: Option<Problem>,
    #[serde(skip)]
    pub nodes: Vec<DeviceNode>,
    /// The further nodes that a worker gets if its profile uses Vulkan.
    #[serde(skip)]
    pub graphics_nodes: Vec<Result<DeviceNode, Problem>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MigInstance {
    pub gpu_instance: u32,
    /// `None` for a GPU instance that has no compute instance.
    pub compute_instance: Option<u32>,
}

/// Writes the suffix of the device's id, such as `gi1-ci0`.
impl Display for MigInstance {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "gi{}", self.gpu_instance)?;
        self.compute_instance.iter().try_for_each(|number| write!(formatter, "-ci{number}"))
    }
}

#[derive(Clone, Debug)]
pub struct DeviceNode {
    pub on_host: PathBuf,
    /// The node's path in a container. The GPU runtimes derive the path from the minor, so the node
    /// cannot be renamed.
    pub path: String,
    /// The node's group, if that group has the access that a worker needs. The field is also `None` if
    /// the group is root's and the node is open to everyone.
    pub group: Option<u32>,
    pub is_open_to_all: bool,
}

/// The kinds of access that a worker may need to a device node, written as the mode bits for "others".
const READ: u32 = 0o4;
pub(super) const READ_AND_WRITE: u32 = 0o6;

impl DeviceNode {
    pub(super) fn find(
        snapshot: &Snapshot,
        name: &str,
        access: u32,
        remedy: &str,
    ) -> Result<Self, Problem> {
        let path = format!("/{name}");
        let status = snapshot
            .status(name)
            .ok_or_else(|| Problem::NoNode(path.clone(), remedy.to_owned()))?;
        let [is_open_to_group, is_open_to_all] =
            [access << 3, access].map(|bits| status.mode & bits == bits);
        if status.device.is_none() {
            return Err(Problem::NotADevice(path));
        } else if !is_open_to_group && !is_open_to_all {
            return Err(Problem::OwnerOnly(path));
        }
        let group =
            (is_open_to_group && (status.group != 0 || !is_open_to_all)).then_some(status.group);
        Ok(Self { on_host: snapshot.root.join(name), path, group, is_open_to_all })
    }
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
            mig: None,
            numa_node: pci.numa_node(snapshot),
            render_minor: None,
            minor: None,
            uuid: None,
            problem: None,
            nodes: Vec::new(),
            graphics_nodes: Vec::new(),
        }
    }

    /// Marks the device as unusable. Only the first problem is kept.
    pub(super) fn mark_unusable(&mut self, problem: Problem) {
        self.problem.get_or_insert(problem);
    }

    /// Adds a device node that a worker needs, or records why the node is unusable. `remedy` tells the
    /// user how to create a missing node.
    pub(super) fn require_node(&mut self, snapshot: &Snapshot, name: &str, remedy: &str) {
        self.add_node(DeviceNode::find(snapshot, name, READ_AND_WRITE, remedy));
    }

    pub(super) fn require_readable_node(&mut self, snapshot: &Snapshot, name: &str, remedy: &str) {
        self.add_node(DeviceNode::find(snapshot, name, READ, remedy));
    }

    fn add_node(&mut self, node: Result<DeviceNode, Problem>) {
        match node {
            Ok(node) => self.nodes.push(node),
            Err(problem) => self.mark_unusable(problem),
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
        // What follows the address names a partition or a MIG instance.
        let (address, part) = word.split_once('-').unwrap_or((&word, ""));
        let (address, part) = (address.parse::<PciAddress>().ok(), part.to_owned());
        let arch = word.parse::<GpuArch>().ok();
        move |gpu| {
            let has_part =
                || part.is_empty() || gpu.id.split_once('-').is_some_and(|(_, own)| own == part);
            address == Some(gpu.pci) && has_part()
                || gpu.uuid.as_ref().is_some_and(|uuid| uuid.eq_ignore_ascii_case(&word))
                || arch.is_some() && gpu.arch == arch
        }
    }
}
