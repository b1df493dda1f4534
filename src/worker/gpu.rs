//! Gives a container one GPU: its device nodes, and the files of its driver.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::config::Vendor;
use crate::engine::{ContainerSpec, Device, Mount};
use crate::error::{Error, Result};
use crate::host::{Driver, Gpu, Host};

/// The mount point of the GPUs' `sys` and `proc` trees, if the host's GPU root is not `/`.
const HOST_ROOT: &str = "/host";

/// `cdi_devices` are the devices that the engine can pass by CDI name.
pub(super) fn add_gpu(
    spec: &mut ContainerSpec,
    gpu: &Gpu,
    uses_vulkan: bool,
    host: &Host,
    cdi_devices: &[String],
) -> Result<()> {
    let for_vulkan = gpu.graphics_nodes.iter().filter(|_| uses_vulkan).map(|node| {
        node.as_ref().map_err(|problem| {
            Error::environment(format!("{} cannot run Vulkan: {}", gpu.id, problem.found()))
                .hint(problem.cure())
        })
    });
    let nodes = gpu.nodes.iter().chain(for_vulkan.collect::<Result<Vec<_>>>()?);
    spec.groups.extend(BTreeSet::from_iter(nodes.clone().filter_map(|node| node.group)));
    if let Some(name) = cdi_name(gpu, cdi_devices) {
        spec.cdi_devices.push(name);
    } else {
        spec.devices.extend(
            nodes.map(|node| Device { on_host: node.on_host.clone(), path: node.path.clone() }),
        );
        let files = driver_files(gpu, host.nvidia_driver.as_ref(), uses_vulkan)?;
        spec.mounts
            .extend(files.into_iter().map(|(path, on_host)| Mount::ReadOnly { on_host, path }));
    }
    add_kernel_files(spec, gpu, &host.gpu_root);
    Ok(())
}

/// Mounts the `sys` and `proc` trees from which a worker reads its GPU's identity and error counters.
/// A container already has these trees if `root` is `/`.
fn add_kernel_files(spec: &mut ContainerSpec, gpu: &Gpu, root: &Path) {
    if root != Path::new("/") {
        let folders: &[&str] = match gpu.vendor {
            Vendor::Amd | Vendor::Intel => &["sys"],
            Vendor::Nvidia => &["proc", "sys"],
        };
        spec.mounts.extend(folders.iter().map(|folder| Mount::ReadOnly {
            on_host: root.join(folder),
            path: format!("{HOST_ROOT}/{folder}"),
        }));
        spec.env.insert("BOTYARD_HOST_ROOT".to_owned(), HOST_ROOT.to_owned());
    }
}

/// Returns the device's CDI name, if the engine offers that name. CDI passes the device nodes and the
/// driver's files together. Returns `None` for a MIG instance, because the driver's files do not give
/// the instance's UUID.
pub fn cdi_name(gpu: &Gpu, offered: &[String]) -> Option<String> {
    let uuid = gpu.uuid.as_ref().filter(|_| gpu.mig.is_none())?;
    Some(format!("nvidia.com/gpu={uuid}")).filter(|name| offered.contains(name))
}

/// Returns the driver files that a container needs from the host, keyed by container path.
pub fn driver_files(
    gpu: &Gpu,
    driver: Option<&Driver>,
    uses_vulkan: bool,
) -> Result<BTreeMap<String, PathBuf>> {
    if uses_vulkan && gpu.mig.is_some() {
        return Err(Error::environment(format!("the MIG instance {} cannot run Vulkan", gpu.id))
            .hint("use a whole GPU, or remove `gpu.vulkan`"));
    }
    match gpu.vendor {
        // The libraries for these GPUs work with any kernel, and so come from the image.
        Vendor::Amd | Vendor::Intel => Ok(BTreeMap::new()),
        Vendor::Nvidia => nvidia_files(driver, uses_vulkan),
    }
}

fn nvidia_files(driver: Option<&Driver>, uses_vulkan: bool) -> Result<BTreeMap<String, PathBuf>> {
    let version = driver.map_or("VERSION", |driver| &driver.version);
    let driver = driver.filter(|driver| driver.has_libcuda()).ok_or_else(|| {
        Error::environment(format!("the host has no libcuda.so.{version}"))
            .hint("install the driver's libraries at the version of its loaded kernel module; after a driver upgrade, reboot")
    })?;
    let mut files = driver.files.clone();
    if uses_vulkan {
        files.extend(driver.vulkan_files.clone().ok_or_else(|| {
            Error::environment(format!("the host has no Vulkan driver: it lacks libGLX_nvidia.so.{version} or nvidia_icd.json"))
                .hint("install the driver's graphics package, such as libnvidia-gl or nvidia-vulkan-icd, on the host")
        })?);
    }
    Ok(files)
}
