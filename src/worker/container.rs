//! Builds the specification of a worker's container. Runs, shells and long-lived workers all use it.

use std::collections::BTreeMap;

use super::gpu::add_gpu;
use super::{Sandbox, Worker};
use crate::config::{AbsolutePath, GPU_ARCH, HostMount, Image, Name, Profile, Storage};
use crate::engine::{self, Ceilings, ContainerSpec, Label, Mount};
use crate::error::Result;
use crate::host::Host;
use crate::image::{CCACHE, USER, WORK};
use crate::store::Digest;

/// The container paths of the pipeline's script, its results and its sources' archives.
pub const SCRIPT: &str = "/botyard/script";
pub const RESULTS: &str = "/botyard/results";
pub const ARCHIVES: &str = "/work/.archives";

/// Returns the container path of an extra profile's script. A group in `lab.toml` lists its extra
/// profiles under `also`.
pub fn extra_script(profile: &Name) -> String {
    format!("/botyard/scripts/{profile}")
}

/// The mount point of a shared build's work volume.
const SHARED_BUILD: &str = "/built";

/// A build in another container's work volume.
#[derive(Clone)]
pub struct SharedBuild {
    pub volume: String,
    /// The build's id, if an earlier run made the build. The script then checks that the volume still
    /// holds that build, and the worker gets its own sources.
    ///
    /// `None` if the current run makes the build. The container that builds then keeps other runs out of
    /// the volume, and the testing workers also read their sources from the volume.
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
    pub ceilings: &'a Ceilings,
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
        let Storage { uid, work_directory, ccache_directory, .. } = &self.storage;
        let volume = |name, labels, path: &str, parent: &Option<AbsolutePath>| Mount::Volume {
            name,
            parent: parent.as_ref().map(AbsolutePath::path),
            path: path.to_owned(),
            labels,
            read_only: false,
        };
        let owner = lab_labels.as_ref().unwrap_or(&device_labels);
        let work =
            |path| volume(self.work_volume(), engine::labels("work", owner), path, work_directory);
        let ccache_labels = match (&self.registration, self.shared_ccache()) {
            (Some(it), Some(_)) => engine::labels("ccache", &[(Label::Lab, &it.lab)]),
            (Some(_), None) => engine::labels("ccache", owner),
            (None, _) => engine::labels("ccache", &[(Label::Profile, profile)]),
        };
        let mut mounts =
            vec![volume(self.ccache_volume(), ccache_labels, CCACHE, ccache_directory)];
        if context.is_emulated_32_bit {
            // ext4 gives qemu 64-bit directory offsets, which make a 32-bit `readdir` fail.
            mounts.push(Mount::Tmpfs { path: WORK.to_owned(), owner: self.uid(), mode: 0o755 });
            mounts.push(Mount::Tmpfs { path: "/tmp".to_owned(), owner: 0, mode: 0o1777 });
            mounts.push(work(ARCHIVES));
        } else {
            mounts.push(work(WORK));
        }
        mounts.extend(self.storage.mounts.iter().map(host_mount));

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
            ..Default::default()
        };
        Sandbox::of(context.profile, &self.share, context.ceilings)?.apply(
            &mut spec,
            context.contents,
            *uid,
        );
        if let Some(gpu) = &self.gpu {
            let uses_vulkan = context.profile.gpu.as_ref().is_some_and(|selector| selector.vulkan);
            add_gpu(&mut spec, gpu, uses_vulkan, context.host, context.cdi_devices)?;
        }
        if let Some(shared_build) = context.shared_build {
            add_shared_build(&mut spec, shared_build, profile);
        }
        Ok(spec)
    }

    pub fn uid(&self) -> u64 {
        self.storage.uid.map_or(USER, u64::from)
    }

    pub fn work_volume(&self) -> String {
        self.volume("work", &self.identity(), &self.storage.work_directory)
    }

    pub fn ccache_volume(&self) -> String {
        let owner = match (&self.registration, self.shared_ccache()) {
            (Some(it), Some(shared)) => format!("lab-{}.{}", it.lab, shared.compiler_origin),
            (Some(_), None) => self.identity(),
            // All runs of a profile share one cache, on every GPU and in every slot. The cache is named
            // after slot 0.
            (None, _) => format!("{}-cpu0", self.profile),
        };
        self.volume("ccache", &owner, &self.storage.ccache_directory)
    }

    /// Returns a volume's name. An existing volume cannot move to another disk or change its files'
    /// owner, so the name depends on the `parent` directory and on the user id.
    fn volume(&self, kind: &str, owner: &str, parent: &Option<AbsolutePath>) -> String {
        let uid = Some(self.uid()).filter(|uid| *uid != USER).map(|uid| format!(".uid{uid}"));
        let disk = parent.as_ref().map(|path| format!(".{}", Digest::of(path.as_bytes()).short()));
        format!("botyard-{kind}-{owner}{}", String::from_iter(uid.into_iter().chain(disk)))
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
        let ccache_size = self.shared_ccache().map_or(profile.limits.ccache, |shared| shared.size);
        let mut env = vec![
            ("BOTYARD_WORK", WORK.to_owned()),
            ("BOTYARD_RESULTS", RESULTS.to_owned()),
            ("BOTYARD_JOBS", self.share.jobs.to_string()),
            ("BOTYARD_LINK_JOBS", self.share.link_jobs.to_string()),
            ("CCACHE_DIR", CCACHE.to_owned()),
            // The size is at least 1 KiB, because ccache treats 0 as unlimited.
            ("CCACHE_MAXSIZE", format!("{}Ki", (ccache_size.0 >> 10).max(1))),
            // This directory holds ccache's table of inodes, which is valid in one container only.
            ("CCACHE_TEMPDIR", format!("{WORK}/.ccache-tmp")),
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
        let sdk = profile.sdk_kind().and_then(|kind| contents.default_sdk(kind));
        env.extend(sdk.map(|sdk| ("BOTYARD_DEFAULT_SDK", sdk.name())));
        env.extend(profile.env.iter().map(|(name, value)| (&**name, value.to_string())));
        env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

fn host_mount(HostMount { from, to, read_only }: &HostMount) -> Mount {
    let (on_host, path) = (from.path(), to.to_string());
    if *read_only { Mount::ReadOnly { on_host, path } } else { Mount::Writable { on_host, path } }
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
        parent: None,
    });
    spec.env.insert("BOTYARD_TOOLCHAIN".to_owned(), format!("{SHARED_BUILD}/install"));
    match earlier_id {
        Some(id) => spec.env.insert("BOTYARD_BUILD_ID".to_owned(), id.clone()),
        None => spec.env.insert("BOTYARD_SOURCES".to_owned(), format!("{SHARED_BUILD}/src")),
    };
}
