//! The one specification of a worker's container, whatever is to run in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::Worker;
use crate::config::{GPU_ARCH, Image, Profile, Vendor};
use crate::engine::Label;
use crate::engine::{self, ContainerSpec, Device, Mount};
use crate::error::{Error, Result};
use crate::host::{Driver, Gpu, Host};
use crate::image::{CCACHE, USER, WORK};

/// The pipeline's script, the directory for its results, and the one for its sources' archives.
pub const SCRIPT: &str = "/botyard/script";
pub const RESULTS: &str = "/botyard/results";
pub const ARCHIVES: &str = "/work/.archives";

/// Where another container's work volume appears, and the GPUs' files if they are not the machine's.
const BORROWED: &str = "/built";
const HOST_ROOT: &str = "/host";

/// A build in another container's work volume.
#[derive(Clone)]
pub struct SharedBuild {
    pub volume: String,
    /// An earlier run's build must still be there, and the worker gets its own sources. A build of
    /// the same run is held by its claim, and lends its sources too.
    pub earlier_id: Option<String>,
}

/// What the workers of one profile on one host have in common.
pub struct Setting<'a> {
    pub profile: &'a Profile,
    /// The engine's name for the image.
    pub image: &'a str,
    pub contents: &'a Image,
    /// The image is 32-bit, and runs under qemu.
    pub is_emulated_32_bit: bool,
    pub network: Option<&'a str>,
    pub cdi_devices: &'a [String],
    pub host: &'a Host,
    pub shared_build: Option<&'a SharedBuild>,
}

impl Worker {
    /// Its name is the claim on its device.
    pub fn container(&self, setting: &Setting) -> Result<ContainerSpec> {
        let (profile, limits) = (&*self.profile, &setting.profile.limits);
        let mut of_device = vec![(Label::Profile, profile)];
        of_device.extend(self.gpu.as_ref().map(|gpu| (Label::Gpu, &*gpu.id)));
        let of_lab = self
            .registration
            .as_ref()
            .map(|it| vec![(Label::Lab, &*it.lab), (Label::Worker, &it.name)]);
        let mut labels = engine::labels("run", &of_device);
        labels.extend(of_lab.iter().flat_map(|details| engine::labels("worker", details)));
        let volume = |kind: &str, path: &str| Mount::Volume {
            name: self.volume(kind),
            path: path.to_owned(),
            labels: engine::labels(kind, of_lab.as_ref().unwrap_or(&of_device)),
            read_only: false,
        };
        let mut mounts = vec![volume("ccache", CCACHE)];
        if setting.is_emulated_32_bit {
            // ext4 gives qemu 64-bit directory offsets, which a 32-bit `readdir` takes for an error.
            mounts.push(Mount::Tmpfs { path: WORK.to_owned(), owner: USER, mode: 0o755 });
            mounts.push(Mount::Tmpfs { path: "/tmp".to_owned(), owner: 0, mode: 0o1777 });
            mounts.push(volume("work", ARCHIVES));
        } else {
            mounts.push(volume("work", WORK));
        }

        let mut spec = ContainerSpec {
            name: Some(match self.gpu {
                Some(_) => format!("botyard-gpu-{}", self.place()),
                None => format!("botyard-{}", self.identity()),
            }),
            image: setting.image.to_owned(),
            env: self.environment(setting),
            labels,
            hostname: "botyard".to_owned(),
            init: true,
            mounts,
            network: setting.network.map(str::to_owned),
            cpus: Some(self.share.cpus.to_string()),
            memory: Some(self.share.memory),
            processes: Some(limits.processes.get()),
            core_dump: limits.core_dump.0,
            ..Default::default()
        };
        if let Some(gpu) = &self.gpu {
            add_gpu(&mut spec, gpu, setting)?;
            add_gpu_files(&mut spec, gpu, &setting.host.gpu_root);
        }
        if let Some(shared_build) = setting.shared_build {
            add_loan(&mut spec, shared_build, profile);
        }
        Ok(spec)
    }

    pub fn work_volume(&self) -> String {
        self.volume("work")
    }

    fn volume(&self, kind: &str) -> String {
        format!("botyard-{kind}-{}", self.identity())
    }

    /// A long-lived worker keeps its volumes when its profile or its device changes.
    fn identity(&self) -> String {
        match &self.registration {
            Some(registration) => format!("worker-{}.{}", registration.lab, registration.name),
            None => format!("{}-{}", self.profile, self.place()),
        }
    }

    /// No variable selects a GPU: the runtimes number the one that they can open as 0.
    fn environment(&self, Setting { profile, contents, .. }: &Setting) -> BTreeMap<String, String> {
        let mut env = vec![
            ("BOTYARD_WORK", WORK.to_owned()),
            ("BOTYARD_RESULTS", RESULTS.to_owned()),
            ("BOTYARD_JOBS", self.share.jobs.to_string()),
            ("BOTYARD_LINK_JOBS", self.share.link_jobs.to_string()),
            ("CCACHE_DIR", CCACHE.to_owned()),
            // To ccache, 0 means no limit.
            ("CCACHE_MAXSIZE", format!("{}Ki", (profile.limits.ccache.0 >> 10).max(1))),
            ("CCACHE_COMPILERCHECK", "content".to_owned()),
            ("CCACHE_STATSLOG", format!("{RESULTS}/ccache.log")),
            // Where NVIDIA's runtime is the engine's default, it must not add devices of its own.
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

fn add_loan(
    spec: &mut ContainerSpec,
    SharedBuild { volume, earlier_id }: &SharedBuild,
    profile: &str,
) {
    spec.mounts.push(Mount::Volume {
        name: volume.clone(),
        path: BORROWED.to_owned(),
        labels: engine::labels("work", &[(Label::Profile, profile)]),
        read_only: true,
    });
    spec.env.insert("BOTYARD_TOOLCHAIN".to_owned(), format!("{BORROWED}/install"));
    match earlier_id {
        Some(id) => spec.env.insert("BOTYARD_BUILD_ID".to_owned(), id.clone()),
        None => spec.env.insert("BOTYARD_SOURCES".to_owned(), format!("{BORROWED}/src")),
    };
}

/// The probe reads these. A container has the machine's own without being given them.
fn add_gpu_files(spec: &mut ContainerSpec, gpu: &Gpu, root: &Path) {
    if root != Path::new("/") {
        let folder = if gpu.vendor == Vendor::Amd { "sys" } else { "proc" };
        let (on_host, path) = (root.join(folder), format!("{HOST_ROOT}/{folder}"));
        spec.mounts.push(Mount::ReadOnly { on_host, path });
        spec.env.insert("BOTYARD_HOST_ROOT".to_owned(), HOST_ROOT.to_owned());
    }
}

fn add_gpu(spec: &mut ContainerSpec, gpu: &Gpu, setting: &Setting) -> Result<()> {
    let groups: BTreeSet<u32> = gpu.nodes.iter().filter_map(|node| node.group).collect();
    spec.groups.extend(groups);

    if let Some(name) = cdi_name(gpu, setting.cdi_devices) {
        spec.cdi_devices.push(name);
        return Ok(());
    }
    spec.devices.extend(
        gpu.nodes
            .iter()
            .map(|node| Device { on_host: node.on_host.clone(), path: node.path.clone() }),
    );
    let files = driver_files(gpu, setting.host.nvidia_driver.as_ref())?;
    spec.mounts.extend(files.into_iter().map(|(path, on_host)| Mount::ReadOnly { on_host, path }));
    Ok(())
}

/// The name under which the engine can pass the device, with all that it needs.
pub fn cdi_name(gpu: &Gpu, offered: &[String]) -> Option<String> {
    Some(format!("nvidia.com/gpu={}", gpu.uuid.as_ref()?)).filter(|name| offered.contains(name))
}

/// What a container needs from the host beside the device's nodes. AMD's runtime needs nothing.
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
