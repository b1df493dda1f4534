//! Builds the specification of a worker's container. Runs, shells and long-lived workers all use it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::Worker;
use crate::config::{GPU_ARCH, Image, Profile, Vendor};
use crate::engine::Label;
use crate::engine::{self, ContainerSpec, Device, Mount};
use crate::error::{Error, Result};
use crate::host::{Driver, Gpu, Host};
use crate::image::{CCACHE, USER, WORK};

/// The container paths of the pipeline's script, its results and its sources' archives.
pub const SCRIPT: &str = "/botyard/script";
pub const RESULTS: &str = "/botyard/results";
pub const ARCHIVES: &str = "/work/.archives";

/// The mount point of a shared build's work volume.
const SHARED_BUILD: &str = "/built";
/// The mount point of the GPUs' `sys` and `proc` trees, if the host's GPU root is not `/`.
const HOST_ROOT: &str = "/host";

/// A build in another container's work volume.
#[derive(Clone)]
pub struct SharedBuild {
    pub volume: String,
    /// The build's id, if an earlier run made the build. The script then checks that the volume still
    /// holds that build, and the worker gets its own sources. `None` means that the current run makes
    /// the build. The building container's claim then protects the volume, and the workers use its
    /// sources too.
    pub earlier_id: Option<String>,
}

/// The inputs that all workers of one profile on one host have in common.
pub struct ContainerContext<'a> {
    pub profile: &'a Profile,
    /// The engine's name for the image.
    pub image: &'a str,
    pub contents: &'a Image,
    /// Whether the image is 32-bit and runs under qemu.
    pub is_emulated_32_bit: bool,
    pub network: Option<&'a str>,
    pub cdi_devices: &'a [String],
    pub host: &'a Host,
    pub shared_build: Option<&'a SharedBuild>,
}

impl Worker {
    /// Returns the container's specification. The container's name acts as the claim on the device.
    pub fn container(&self, context: &ContainerContext) -> Result<ContainerSpec> {
        let (profile, limits) = (&*self.profile, &context.profile.limits);
        let mut device_labels = vec![(Label::Profile, profile)];
        device_labels.extend(self.gpu.as_ref().map(|gpu| (Label::Gpu, &*gpu.id)));
        let lab_labels = self
            .registration
            .as_ref()
            .map(|it| vec![(Label::Lab, &*it.lab), (Label::Worker, &it.name)]);
        let mut labels = engine::labels("run", &device_labels);
        labels.extend(lab_labels.iter().flat_map(|details| engine::labels("worker", details)));
        let volume = |kind: &str, path: &str| Mount::Volume {
            name: self.volume(kind),
            path: path.to_owned(),
            labels: engine::labels(kind, lab_labels.as_ref().unwrap_or(&device_labels)),
            read_only: false,
        };
        let mut mounts = vec![volume("ccache", CCACHE)];
        if context.is_emulated_32_bit {
            // ext4 gives qemu 64-bit directory offsets, which make a 32-bit `readdir` fail.
            mounts.push(Mount::Tmpfs { path: WORK.to_owned(), owner: USER, mode: 0o755 });
            mounts.push(Mount::Tmpfs { path: "/tmp".to_owned(), owner: 0, mode: 0o1777 });
            mounts.push(volume("work", ARCHIVES));
        } else {
            mounts.push(volume("work", WORK));
        }

        let mut spec = ContainerSpec {
            name: Some(match self.gpu {
                Some(_) => format!("botyard-gpu-{}", self.location_id()),
                None => format!("botyard-{}", self.identity()),
            }),
            image: context.image.to_owned(),
            env: self.environment(context),
            labels,
            hostname: "botyard".to_owned(),
            init: true,
            mounts,
            network: context.network.map(str::to_owned),
            cpus: Some(self.share.cpus.to_string()),
            memory: Some(self.share.memory),
            processes: Some(limits.processes.get()),
            core_dump: limits.core_dump.0,
            ..Default::default()
        };
        if let Some(gpu) = &self.gpu {
            add_gpu(&mut spec, gpu, context)?;
            add_gpu_files(&mut spec, gpu, &context.host.gpu_root);
        }
        if let Some(shared_build) = context.shared_build {
            add_shared_build(&mut spec, shared_build, profile);
        }
        Ok(spec)
    }

    pub fn work_volume(&self) -> String {
        self.volume("work")
    }

    pub fn ccache_volume(&self) -> String {
        self.volume("ccache")
    }

    fn volume(&self, kind: &str) -> String {
        format!("botyard-{kind}-{}", self.identity())
    }

    /// Returns the part of the volume names that identifies this worker. For a long-lived worker, that
    /// part omits the profile and the device, so the worker keeps its volumes when either changes.
    fn identity(&self) -> String {
        match &self.registration {
            Some(registration) => format!("worker-{}.{}", registration.lab, registration.name),
            None => format!("{}-{}", self.profile, self.location_id()),
        }
    }

    /// Returns the container's variables. None of them selects a GPU, because the GPU runtimes number
    /// the only accessible device as 0.
    fn environment(
        &self,
        ContainerContext { profile, contents, .. }: &ContainerContext,
    ) -> BTreeMap<String, String> {
        let mut env = vec![
            ("BOTYARD_WORK", WORK.to_owned()),
            ("BOTYARD_RESULTS", RESULTS.to_owned()),
            ("BOTYARD_JOBS", self.share.jobs.to_string()),
            ("BOTYARD_LINK_JOBS", self.share.link_jobs.to_string()),
            ("CCACHE_DIR", CCACHE.to_owned()),
            // The size is at least 1 KiB, because ccache treats 0 as unlimited.
            ("CCACHE_MAXSIZE", format!("{}Ki", (profile.limits.ccache.0 >> 10).max(1))),
            ("CCACHE_COMPILERCHECK", "content".to_owned()),
            ("CCACHE_STATSLOG", format!("{RESULTS}/ccache.log")),
            // If NVIDIA's runtime is the engine's default, this value stops it from adding devices.
            ("NVIDIA_VISIBLE_DEVICES", "void".to_owned()),
        ];
        if let Some(gpu) = &self.gpu {
            let nodes: Vec<&str> = gpu.nodes.iter().map(|node| &*node.path).collect();
            env.extend([("BOTYARD_GPU", gpu.id.clone()), ("BOTYARD_GPU_NODES", nodes.join(" "))]);
            env.extend(gpu.arch.iter().map(|arch| (GPU_ARCH, arch.to_string())));
        }
        let sdk =
            profile.gpu.as_ref().and_then(|selector| contents.default_sdk(selector.vendor.sdk()));
        env.extend(sdk.map(|sdk| ("BOTYARD_DEFAULT_SDK", sdk.name())));
        env.extend(profile.env.iter().map(|(name, value)| (&**name, value.to_string())));
        env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

fn add_shared_build(
    spec: &mut ContainerSpec,
    SharedBuild { volume, earlier_id }: &SharedBuild,
    profile: &str,
) {
    spec.mounts.push(Mount::Volume {
        name: volume.clone(),
        path: SHARED_BUILD.to_owned(),
        labels: engine::labels("work", &[(Label::Profile, profile)]),
        read_only: true,
    });
    spec.env.insert("BOTYARD_TOOLCHAIN".to_owned(), format!("{SHARED_BUILD}/install"));
    match earlier_id {
        Some(id) => spec.env.insert("BOTYARD_BUILD_ID".to_owned(), id.clone()),
        None => spec.env.insert("BOTYARD_SOURCES".to_owned(), format!("{SHARED_BUILD}/src")),
    };
}

/// Mounts the `sys` and `proc` trees from which a worker reads its GPU's identity and error counters.
/// A container already has these trees if `root` is `/`.
fn add_gpu_files(spec: &mut ContainerSpec, gpu: &Gpu, root: &Path) {
    if root != Path::new("/") {
        let folders: &[&str] = match gpu.vendor {
            Vendor::Amd => &["sys"],
            Vendor::Nvidia => &["proc", "sys"],
        };
        spec.mounts.extend(folders.iter().map(|folder| Mount::ReadOnly {
            on_host: root.join(folder),
            path: format!("{HOST_ROOT}/{folder}"),
        }));
        spec.env.insert("BOTYARD_HOST_ROOT".to_owned(), HOST_ROOT.to_owned());
    }
}

fn add_gpu(spec: &mut ContainerSpec, gpu: &Gpu, context: &ContainerContext) -> Result<()> {
    let groups: BTreeSet<u32> = gpu.nodes.iter().filter_map(|node| node.group).collect();
    spec.groups.extend(groups);

    if let Some(name) = cdi_name(gpu, context.cdi_devices) {
        spec.cdi_devices.push(name);
        return Ok(());
    }
    spec.devices.extend(
        gpu.nodes
            .iter()
            .map(|node| Device { on_host: node.on_host.clone(), path: node.path.clone() }),
    );
    let files = driver_files(gpu, context.host.nvidia_driver.as_ref())?;
    spec.mounts.extend(files.into_iter().map(|(path, on_host)| Mount::ReadOnly { on_host, path }));
    Ok(())
}

/// Returns the device's CDI name, if the engine offers it. CDI passes the device nodes and the driver's
/// files together.
pub fn cdi_name(gpu: &Gpu, offered: &[String]) -> Option<String> {
    Some(format!("nvidia.com/gpu={}", gpu.uuid.as_ref()?)).filter(|name| offered.contains(name))
}

/// Returns the driver files that a container needs from the host, keyed by container path. AMD's
/// runtime needs none.
pub fn driver_files(gpu: &Gpu, driver: Option<&Driver>) -> Result<BTreeMap<String, PathBuf>> {
    match driver {
        _ if gpu.vendor == Vendor::Amd => Ok(BTreeMap::new()),
        Some(driver) if driver.has_libcuda() => Ok(driver.files.clone()),
        _ => {
            let version = driver.map_or("VERSION", |driver| &driver.version);
            Err(Error::environment(format!("the host has no libcuda.so.{version}"))
                .hint("install the driver's libraries at the version of its loaded kernel module; after a driver upgrade, reboot"))
        }
    }
}
