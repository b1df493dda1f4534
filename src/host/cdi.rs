//! NVIDIA's CDI specifications, held against the host. One is written once, and goes stale when the
//! driver is upgraded or a reboot moves a node.

use serde::Deserialize;

use super::snapshot::{Snapshot, Wanted};
use super::{Driver, Gpu};
use crate::config::Vendor;

pub const FILES: &[Wanted] = &[Wanted::Text("etc/cdi/*"), Wanted::Text("run/cdi/*")];

#[derive(Clone, Debug)]
pub struct Specification {
    pub path: String,
    /// The first thing in it that is not true of the host.
    pub fault: Option<String>,
}

/// YAML, or JSON, which is YAML too.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    devices: Vec<Device>,
    #[serde(default)]
    container_edits: Edits,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Device {
    name: String,
    container_edits: Edits,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Edits {
    device_nodes: Vec<Node>,
    mounts: Vec<Mount>,
}

#[derive(Deserialize)]
struct Node {
    path: String,
    major: Option<u32>,
    /// Left out where it is 0.
    #[serde(default)]
    minor: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mount {
    host_path: String,
}

pub fn specifications(
    snapshot: &Snapshot,
    gpus: &[Gpu],
    driver: Option<&Driver>,
) -> Vec<Specification> {
    let mut found = Vec::new();
    for folder in ["etc/cdi/", "run/cdi/"] {
        for (name, text) in snapshot.each(folder, "") {
            let is_read = name.ends_with(".yaml") || name.ends_with(".json");
            let Some(text) = text.ok().filter(|it| is_read && it.contains("nvidia.com/gpu")) else {
                continue;
            };
            let fault = match serde_norway::from_str::<Document>(text) {
                Ok(document) => (document.other_driver(driver))
                    .or_else(|| document.moved_gpu(gpus))
                    .or_else(|| document.renumbered_node(snapshot)),
                Err(error) => Some(format!("cannot be read: {error}")),
            };
            found.push(Specification { path: format!("/{folder}{name}"), fault });
        }
    }
    found
}

impl Document {
    fn other_driver(&self, driver: Option<&Driver>) -> Option<String> {
        let mut mounts = self.container_edits.mounts.iter();
        let (_, theirs) = mounts.find_map(|mount| mount.host_path.split_once("/libcuda.so."))?;
        let ours = driver.map_or("none", |driver| &driver.version);
        (theirs != ours).then(|| format!("is for the driver {theirs}, and the host has {ours}"))
    }

    fn moved_gpu(&self, gpus: &[Gpu]) -> Option<String> {
        // A GPU that has not been woken may not tell its UUID.
        let is_known = |gpu: &Gpu| gpu.vendor != Vendor::Nvidia || gpu.uuid.is_some();
        self.devices.iter().find_map(|Device { name, container_edits }| {
            let Some(gpu) = gpus.iter().find(|gpu| gpu.uuid.as_ref() == Some(name)) else {
                let is_gone = name.starts_with("GPU-") && gpus.iter().all(is_known);
                return is_gone.then(|| format!("has {name}, and the host does not"));
            };
            let path = format!("/dev/nvidia{}", gpu.minor?);
            let is_given = container_edits.device_nodes.iter().any(|node| node.path == path);
            (!is_given).then(|| format!("does not give {name} its node, {path}"))
        })
    }

    fn renumbered_node(&self, snapshot: &Snapshot) -> Option<String> {
        let edits = self.devices.iter().map(|it| &it.container_edits);
        let mut nodes = edits.chain([&self.container_edits]).flat_map(|it| &it.device_nodes);
        nodes.find_map(|Node { path, major, minor }| {
            let (theirs, ours) = (((*major)?, *minor), snapshot.status(path.get(1..)?)?.device?);
            (theirs != ours).then(|| {
                let [theirs, ours] =
                    [theirs, ours].map(|(major, minor)| format!("{major}:{minor}"));
                format!("has {path} as {theirs}, and the host has it as {ours}")
            })
        })
    }
}
