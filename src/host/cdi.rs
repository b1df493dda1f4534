//! Checks NVIDIA's CDI specifications against the host. A specification is generated once, and becomes
//! stale when the driver is upgraded or a reboot renumbers a device node.

use serde::Deserialize;

use super::snapshot::{FileQuery, Snapshot};
use super::{Driver, Gpu};
use crate::config::Vendor;

pub const FILES: &[FileQuery] = &[FileQuery::Text("etc/cdi/*"), FileQuery::Text("run/cdi/*")];

#[derive(Clone, Debug)]
pub struct Specification {
    pub path: String,
    /// The first mismatch with the host, as a phrase that follows the file's path in a message.
    pub mismatch: Option<String>,
}

/// A CDI file. The YAML parser reads the JSON form too.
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
    /// The node's minor number. A CDI file omits the key if the number is 0.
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
            let has_cdi_extension = name.ends_with(".yaml") || name.ends_with(".json");
            let Some(text) =
                text.ok().filter(|it| has_cdi_extension && it.contains("nvidia.com/gpu"))
            else {
                continue;
            };
            let mismatch = match serde_norway::from_str::<Document>(text) {
                Ok(document) => (document.driver_mismatch(driver))
                    .or_else(|| document.gpu_mismatch(gpus))
                    .or_else(|| document.node_mismatch(snapshot)),
                Err(error) => Some(format!("cannot be read: {error}")),
            };
            found.push(Specification { path: format!("/{folder}{name}"), mismatch });
        }
    }
    found
}

impl Document {
    fn driver_mismatch(&self, driver: Option<&Driver>) -> Option<String> {
        let mut mounts = self.container_edits.mounts.iter();
        let (_, specified) = mounts.find_map(|mount| mount.host_path.split_once("/libcuda.so."))?;
        let actual = driver.map_or("none", |driver| &driver.version);
        (specified != actual)
            .then(|| format!("is for the driver {specified}, and the host has {actual}"))
    }

    fn gpu_mismatch(&self, gpus: &[Gpu]) -> Option<String> {
        // The driver may not report the UUID of a GPU that has not been initialized.
        let is_known = |gpu: &Gpu| match gpu.vendor {
            Vendor::Nvidia => gpu.uuid.is_some(),
            Vendor::Amd | Vendor::Intel => true,
        };
        self.devices.iter().find_map(|Device { name, container_edits }| {
            let Some(gpu) = gpus.iter().find(|gpu| gpu.uuid.as_ref() == Some(name)) else {
                let is_gone = name.starts_with("GPU-") && gpus.iter().all(is_known);
                return is_gone.then(|| format!("has {name}, and the host does not"));
            };
            let path = format!("/dev/nvidia{}", gpu.minor?);
            let has_node = container_edits.device_nodes.iter().any(|node| node.path == path);
            (!has_node).then(|| format!("does not give {name} its node, {path}"))
        })
    }

    fn node_mismatch(&self, snapshot: &Snapshot) -> Option<String> {
        let edits = self.devices.iter().map(|it| &it.container_edits);
        let mut nodes = edits.chain([&self.container_edits]).flat_map(|it| &it.device_nodes);
        nodes.find_map(|Node { path, major, minor }| {
            let (specified, actual) =
                (((*major)?, *minor), snapshot.status(path.get(1..)?)?.device?);
            (specified != actual).then(|| {
                let [specified, actual] =
                    [specified, actual].map(|(major, minor)| format!("{major}:{minor}"));
                format!("has {path} as {specified}, and the host has it as {actual}")
            })
        })
    }
}
