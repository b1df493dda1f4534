//! Converts a worker's container specification to a pod that meets the `restricted` Pod Security
//! Standard.

use std::num::NonZeroUsize;

use super::manifest::{
    Capabilities, EnvVar, PersistentVolumeClaimSpec, PodContainer, PodSecurityContext, PodSpec,
    Resources, SeccompProfile, SecurityContext, StringMap, Volume, VolumeMount, VolumeSource,
    string_map,
};
use crate::config::{
    Arch, Directory, GPU_ARCH, GpuArch, Lab, Loaded, Profile, Source, Vendor, local_path,
};
use crate::deployed;
use crate::engine::{ContainerSpec, Label};
use crate::error::{Error, Result};
use crate::fleet::read_group_files;
use crate::host::{CpuSet, Host};
use crate::image::{CCACHE, Lock, Pushed, USER, WORK};
use crate::pipeline::Script;
use crate::worker::{ContainerContext, Share, Worker};

/// The cores and memory of a pod whose profile sets no limits. Other workers default to a share of
/// their host, but a pod's host is unknown.
const DEFAULT_CORES: usize = 8;
const DEFAULT_MEMORY: u64 = 16 << 30;
/// The mount point of the pod's ConfigMap.
const CONFIG_MAP_PATH: &str = "/etc/botyard";

/// The profile, image and resources that the pods of one group share.
pub struct Bot {
    pub profile: Loaded<Profile>,
    pub script: Script,
    pub lock: Lock,
    pub pushed: Pushed,
    pub share: Share,
    pub gpu_arch: Option<GpuArch>,
    pub container: ContainerSpec,
}

impl Bot {
    pub fn of_group(directory: &Directory, lab: &Loaded<Lab>, index: usize) -> Result<Self> {
        let (profile, image, script) = read_group_files(directory, lab, index)?;
        let unpushed = || {
            Error::input(format!(
                "a cluster pulls its images, and `{}` has not been pushed as it is now",
                image.name
            ))
            .hint(format!("run `botyard push {}`, with a `registry` in lab.toml", image.name))
        };
        let mut definitions =
            [image.value.clone()].into_iter().chain(directory.released_images(&image.name));
        let is_fresh = |lock: &Lock| definitions.any(|it| lock.matches_image(&it, lock.arch()));
        let lock = Lock::of(directory, &image.name)?.filter(is_fresh);
        let lock = lock.ok_or_else(unpushed)?;
        let pushed = deployed::pushed(directory, &lock)?.ok_or_else(unpushed)?;

        let limits = &profile.limits;
        let cores = limits.cores.map_or(DEFAULT_CORES, NonZeroUsize::get);
        let memory = limits.memory.map_or(DEFAULT_MEMORY, |size| size.0);
        let share = Share::new(CpuSet((0..cores.min(1 << 16)).collect()), cores, memory, limits);
        let worker = Worker {
            profile: profile.name.clone(),
            gpu: None,
            slot: 0,
            share: share.clone(),
            registration: None,
        };
        let mut container = worker.container(&ContainerContext {
            profile: &profile,
            image: &pushed.reference,
            contents: &lock.image,
            is_emulated_32_bit: false,
            network: None,
            cdi_devices: &[],
            host: &Host::default(),
            shared_build: None,
        })?;

        let gpu_arch = lab.workers[index].arch.clone().or(worker.arch(&profile));
        if profile.devices().is_some() {
            if gpu_arch.is_none() && profile.compiles_for_gpu() {
                let error = Error::input(
                    "the group's GPU architecture is unknown, and a pod cannot detect it",
                )
                .hint("give the group an `arch`");
                return Err(lab.error_at_group(index, "arch", error));
            }
            // The cluster's device plugin chooses the GPU. NVIDIA's plugin passes its choice in
            // `NVIDIA_VISIBLE_DEVICES`, so the pod must not set that variable.
            container.env.remove("NVIDIA_VISIBLE_DEVICES");
            container.env.extend(
                ["BOTYARD_GPU", "BOTYARD_GPU_NODES"].map(|name| (name.to_owned(), String::new())),
            );
            container
                .env
                .extend(gpu_arch.iter().map(|arch| (GPU_ARCH.to_owned(), arch.to_string())));
        }
        Ok(Self { profile, script, lock, pushed, share, gpu_arch, container })
    }

    /// Returns the name of a source that is not on a git server, and that a pod therefore cannot fetch.
    pub fn local_source(&self) -> Option<String> {
        let is_served = |source: &Source| matches!(source, Source::Git { git, .. } if local_path(git).is_none());
        self.profile
            .used_sources()
            .iter()
            .find(|(_, it)| !is_served(it))
            .map(|(name, _)| name.to_string())
    }

    /// Returns the ConfigMap entries that every pod needs: the pipeline's script and the device probe.
    pub fn scripts(&self) -> StringMap {
        let probe = self.profile.devices().and(self.script.probe.as_deref()).unwrap_or_default();
        string_map([("script", &self.script.text), ("probe.sh", probe)])
    }

    /// Returns a pod that mounts `config_map`. The caller must provide a volume named `ccache`.
    pub fn pod(&self, config_map: &str, device_groups: &[u32]) -> PodSpec {
        let files = VolumeSource::ConfigMap { name: config_map.to_owned(), default_mode: 0o555 };
        PodSpec {
            automount_service_account_token: false,
            enable_service_links: false,
            // With a shared namespace, the pod's first process reaps the processes that tests orphan.
            share_process_namespace: true,
            node_selector: self.node_selector(),
            security_context: PodSecurityContext {
                run_as_non_root: true,
                run_as_user: USER,
                run_as_group: USER,
                fs_group: USER,
                fs_group_change_policy: "OnRootMismatch",
                supplemental_groups: device_groups.to_vec(),
                seccomp_profile: SeccompProfile::RuntimeDefault,
            },
            containers: [self.pod_container()],
            volumes: vec![
                Volume { name: "files", source: files },
                Volume { name: "work", source: VolumeSource::EmptyDir {} },
            ],
            restart_policy: None,
            termination_grace_period_seconds: None,
        }
    }

    fn node_selector(&self) -> StringMap {
        let arch = if self.lock.arch().native_host() == Arch::Arm64 { "arm64" } else { "amd64" };
        let mut labels = string_map([("kubernetes.io/os", "linux"), ("kubernetes.io/arch", arch)]);
        if let Some(gpu_arch) = self.profile.devices().and(self.gpu_arch.as_ref()) {
            labels.insert(Label::GpuArch.key(), gpu_arch.to_string());
        }
        labels
    }

    fn limits(&self) -> StringMap {
        let (cores, memory) = (self.share.cpus.0.len().to_string(), self.share.memory.to_string());
        let mut limits = string_map([("cpu", &cores), ("memory", &memory)]);
        if let Some(selector) = self.profile.devices() {
            let resource = match selector.vendor {
                Vendor::Amd => "amd.com/gpu",
                Vendor::Nvidia => "nvidia.com/gpu",
            };
            limits.insert(resource.to_owned(), "1".to_owned());
        }
        limits
    }

    fn pod_container(&self) -> PodContainer {
        let ContainerSpec { image, command, env, .. } = &self.container;
        // Kubernetes would expand `$(NAME)` in arguments and variables, so each `$` is escaped as `$$`.
        let escape = |text: &String| text.replace('$', "$$");
        let variable =
            |(name, value): (&String, _)| EnvVar { name: name.clone(), value: escape(value) };
        PodContainer {
            name: "worker",
            image: image.clone(),
            // Kubernetes's `command` would replace the image's entry point, which sets the personality.
            args: command.iter().map(escape).collect(),
            env: env.iter().map(variable).collect(),
            resources: Resources::Limits(self.limits()),
            security_context: SecurityContext {
                allow_privilege_escalation: false,
                capabilities: Capabilities { drop: &["ALL"] },
            },
            volume_mounts: vec![
                VolumeMount::read_only("files", CONFIG_MAP_PATH),
                VolumeMount::writable("work", WORK),
                VolumeMount::writable("ccache", CCACHE),
            ],
            lifecycle: None,
            readiness_probe: None,
        }
    }

    /// Returns the claim for the ccache volume. The size has a margin, because ccache slightly exceeds
    /// its limit before cleaning up.
    pub fn ccache_claim(&self) -> PersistentVolumeClaimSpec {
        let gibibytes = (self.profile.limits.ccache.0 >> 30) * 11 / 10 + 1;
        PersistentVolumeClaimSpec {
            access_modes: ["ReadWriteOnce"],
            resources: Resources::Requests(string_map([("storage", &format!("{gibibytes}Gi"))])),
        }
    }
}
