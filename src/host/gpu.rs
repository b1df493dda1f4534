//! One device that a worker can be given: a whole GPU, or a partition of one.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Problem;
use super::pci::PciAddress;
use super::snapshot::Snapshot;
use crate::config::{GpuArch, Vendor};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gpu {
    /// The PCI address, with `-pN` for a partition. Unlike a minor, it survives a reboot.
    pub id: String,
    pub vendor: Vendor,
    pub arch: Option<GpuArch>,
    pub model: Option<String>,
    pub pci: PciAddress,
    pub partition: Option<u8>,
    pub numa_node: Option<u32>,
    /// AMD: N in `/dev/dri/renderDN`.
    pub render_minor: Option<u32>,
    /// NVIDIA: N in `/dev/nvidiaN`.
    pub minor: Option<u32>,
    pub uuid: Option<String>,
    /// Why no worker can use it. A record's device has none.
    #[serde(skip_deserializing)]
    pub problem: Option<Problem>,
    #[serde(skip)]
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub on_host: PathBuf,
    /// Its name in a container. The runtimes work that out from the minor, so it cannot change.
    pub path: String,
    /// The group that opens it, unless anyone may.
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

    /// The first problem found is the one reported.
    pub(super) fn rule_out(&mut self, problem: Problem) {
        self.problem.get_or_insert(problem);
    }

    /// Adds a node that a worker needs. `remedy` says how to make it, if it is missing.
    pub(super) fn need_node(&mut self, snapshot: &Snapshot, name: &str, remedy: &str) {
        const GROUP: u32 = 0o060;
        const OTHERS: u32 = 0o006;

        let path = format!("/{name}");
        match snapshot.status(name) {
            None => self.rule_out(Problem::NoNode(path, remedy.to_owned())),
            Some(status) if status.device.is_none() => self.rule_out(Problem::NotADevice(path)),
            Some(status) if status.mode & GROUP != GROUP && status.mode & OTHERS != OTHERS => {
                self.rule_out(Problem::OwnerOnly(path));
            }
            Some(status) => {
                let is_open_to_all = status.mode & OTHERS == OTHERS;
                let group = (status.mode & GROUP == GROUP
                    && (status.group != 0 || !is_open_to_all))
                    .then_some(status.group);
                self.nodes.push(Node {
                    on_host: snapshot.root.join(name),
                    path,
                    group,
                    is_open_to_all,
                });
            }
        }
    }

    /// A rootless engine maps none of the host's groups into its containers.
    pub fn needs_a_group(&self) -> bool {
        self.nodes.iter().any(|node| !node.is_open_to_all)
    }

    /// Whether a word on the command line means this device: its id, PCI address, UUID or architecture.
    pub fn answers_to(&self, word: &str) -> bool {
        let word = word.trim().to_lowercase();
        let (address, partition) =
            word.split_once("-p").map_or((&*word, None), |(it, number)| (it, Some(number)));
        let is_here = address.parse() == Ok(self.pci)
            && partition.is_none_or(|number| {
                number.parse().ok().is_some_and(|it| self.partition == Some(it))
            });
        is_here
            || self.uuid.as_ref().is_some_and(|uuid| uuid.eq_ignore_ascii_case(&word))
            || word.parse().is_ok_and(|arch| self.arch == Some(arch))
    }
}
