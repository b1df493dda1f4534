//! Converts a worker's container specification to a pod that meets the `restricted` Pod Security
//! Standard.

use std::num::NonZeroUsize;

use serde_json::{Value, json};

use crate::config::{
    Arch, Directory, GPU_ARCH, GpuArch, Lab, Loaded, Profile, Source, Vendor, local_path,
};
use crate::deployed;
use crate::engine::ContainerSpec;
use crate::error::{Error, Result};
use crate::fleet::bot_of;
use crate::host::{CpuSet, Host};
use crate::image::{CCACHE, Lock, Pushed, USER, WORK};
use crate::pipeline::Script;
use crate::worker::{Setting, Share, Worker};

/// The defaults for a profile without limits, since there is no host whose resources could be divided.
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
        let (profile, image, script) = bot_of(directory, lab, index)?;
        let unpushed = || {
            Error::input(format!(
                "a cluster pulls its images, and `{}` has not been pushed as it is now",
                image.name
            ))
            .hint(format!("run `botyard push {}`, with a `registry` in lab.toml", image.name))
        };
        let mut definitions =
            [image.value.clone()].into_iter().chain(directory.released_images(&image.name));
        let is_fresh = |lock: &Lock| definitions.any(|it| lock.is_of(&it, lock.arch()));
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
        let mut container = worker.container(&Setting {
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
                return Err(lab.blame(index, "arch", error));
            }
            // The device plugin chooses the GPU. NVIDIA's plugin passes its choice in this variable.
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

    pub fn probe(&self) -> String {
        self.profile.devices().and(self.script.probe.clone()).unwrap_or_default()
    }

    /// It has the ConfigMap `name` at `FILES`, and needs a volume `ccache`.
    pub fn pod(&self, name: &str, device_groups: &[u32]) -> Value {
        let ContainerSpec { image, command, env, .. } = &self.container;
        let mut limits = json!({"cpu": self.share.cpus.0.len().to_string(), "memory": self.share.memory.to_string()});
        let arch = if self.lock.arch().native_host() == Arch::Arm64 { "arm64" } else { "amd64" };
        let mut nodes = json!({"kubernetes.io/os": "linux", "kubernetes.io/arch": arch});
        if let Some(selector) = self.profile.devices() {
            limits[if selector.vendor == Vendor::Amd { "amd.com/gpu" } else { "nvidia.com/gpu" }] =
                "1".into();
            if let Some(arch) = &self.gpu_arch {
                nodes["botyard.gpu-arch"] = json!(arch);
            }
        }
        // Kubernetes would expand `$(NAME)`, and reads `$$` as `$`.
        let literal = |text: &String| text.replace('$', "$$");
        let variable = |(name, value)| json!({"name": name, "value": literal(value)});
        json!({
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            // The pod's first process then reaps what a test leaves behind.
            "shareProcessNamespace": true,
            "nodeSelector": nodes,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "fsGroup": USER,
                "fsGroupChangePolicy": "OnRootMismatch",
                "supplementalGroups": device_groups,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [{
                "name": "worker",
                "image": image,
                // Not `command`, which would replace the entry point that sets the personality.
                "args": Vec::from_iter(command.iter().map(literal)),
                "env": Vec::from_iter(env.iter().map(variable)),
                "resources": {"limits": limits},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
                "volumeMounts": [
                    {"name": "files", "mountPath": CONFIG_MAP_PATH, "readOnly": true},
                    {"name": "work", "mountPath": WORK},
                    {"name": "ccache", "mountPath": CCACHE},
                ],
            }],
            "volumes": [
                {"name": "files", "configMap": {"name": name, "defaultMode": 0o555}},
                {"name": "work", "emptyDir": {}},
            ],
        })
    }

    /// For ccache, which goes a little over its limit before it cleans up.
    pub fn claim(&self) -> Value {
        let size = (self.profile.limits.ccache.0 >> 30) * 11 / 10 + 1;
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": format!("{size}Gi")}}})
    }
}
