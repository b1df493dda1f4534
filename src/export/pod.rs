//! Converts a group's container to a pod. The pod meets the `restricted` Pod Security Standard, unless
//! it has `mounts` or the grant `ptrace`.

use super::bot::Bot;
use super::manifest::{
    Capabilities, EnvVar, Handler, ObjectMeta, PersistentVolumeClaimSpec, PodContainer,
    PodSecurityContext, PodSpec, Resources, SeccompProfile, SecurityContext, StringMap, Toleration,
    Volume, VolumeMount, VolumeSource, string_map,
};
use crate::config::{Arch, TaintEffect, Vendor};
use crate::engine::{ContainerSpec, Label, SeccompFilter};
use crate::image::{CCACHE, USER, WORK, user_directories};

/// The mount point of the pod's ConfigMap.
const CONFIG_MAP_PATH: &str = "/etc/botyard";

/// Returns the name of a filter's file, in `deployed/` and on the nodes.
pub fn seccomp_file(filter: &SeccompFilter) -> String {
    format!("seccomp-{}.json", filter.digest().short())
}

impl Bot {
    /// Returns a pod that mounts `config_map`. The caller must provide a volume named `ccache`.
    pub fn pod(&self, config_map: &str, device_groups: &[u32]) -> PodSpec {
        let files = VolumeSource::ConfigMap { name: config_map.to_owned(), default_mode: 0o555 };
        let (mut volumes, mounts): (Vec<_>, _) = self.volumes().into_iter().unzip();
        volumes.insert(0, files.named("files"));
        let uid = self.storage.uid.map_or(USER, u64::from);
        // A container that needs a capability starts as root. Its entry point, `setpriv`, then switches
        // to the worker's user and keeps the capability.
        let starts_as_root = !self.container.capabilities.is_empty();
        let seccomp = self.settings.seccomp_directory.as_ref().zip(self.container.seccomp.as_ref());
        PodSpec {
            runtime_class_name: self.settings.runtime_class.as_ref().map(ToString::to_string),
            tolerations: self.tolerations(),
            image_pull_secrets: self
                .settings
                .pull_secret
                .iter()
                .map(|name| ObjectMeta::named(name))
                .collect(),
            automount_service_account_token: false,
            enable_service_links: false,
            // With a shared namespace, the pod's first process reaps the processes that tests orphan.
            share_process_namespace: true,
            node_selector: self.node_selector(),
            security_context: PodSecurityContext {
                run_as_non_root: !starts_as_root,
                run_as_user: if starts_as_root { 0 } else { uid },
                run_as_group: uid,
                fs_group: uid,
                fs_group_change_policy: "OnRootMismatch",
                supplemental_groups: device_groups.to_vec(),
                seccomp_profile: seccomp.map_or(
                    SeccompProfile::RuntimeDefault,
                    |(directory, filter)| SeccompProfile::Localhost {
                        localhost_profile: format!(
                            "{}/{}",
                            directory.trim_matches('/'),
                            seccomp_file(filter)
                        ),
                    },
                ),
            },
            containers: [self.pod_container(mounts)],
            volumes,
            restart_policy: None,
            termination_grace_period_seconds: None,
        }
    }

    /// Returns each volume with its mount, except the ConfigMap and the ccache.
    fn volumes(&self) -> Vec<(Volume, VolumeMount)> {
        let writable = |name, source: VolumeSource, path| {
            (source.named(name), VolumeMount::writable(name, path))
        };
        let shm = VolumeSource::EmptyDir {
            medium: Some("Memory"),
            size_limit: self.container.shm.map(|it| it.to_string()),
        };
        let mut volumes =
            vec![writable("work", VolumeSource::ON_DISK, WORK), writable("shm", shm, "/dev/shm")];
        // In the image, these directories belong to the default user. If the group sets another `uid`,
        // each directory therefore gets a writable volume. /buildbot gets no volume, because a volume
        // there would hide the link to the SDKs.
        let own = user_directories(&self.lock)
            .into_iter()
            .filter(|path| ![WORK, CCACHE, "/buildbot"].contains(path));
        for (number, path) in own.enumerate().filter(|_| self.storage.uid.is_some()) {
            let name = format!("user-{number}");
            volumes.push((VolumeSource::ON_DISK.named(&name), VolumeMount::writable(&name, path)));
        }
        for (number, mount) in self.storage.mounts.iter().enumerate() {
            let name = format!("mount-{number}");
            let volume = VolumeSource::HostPath { path: mount.from.to_string() }.named(&name);
            volumes.push((
                volume,
                VolumeMount {
                    read_only: mount.read_only,
                    ..VolumeMount::writable(&name, mount.to.path())
                },
            ));
        }
        volumes
    }

    fn tolerations(&self) -> Vec<Toleration> {
        let tolerations = self.settings.tolerations.iter().flatten().map(|toleration| Toleration {
            key: toleration.key.to_string(),
            operator: if toleration.value.is_some() { "Equal" } else { "Exists" },
            value: toleration.value.as_ref().map(ToString::to_string),
            effect: toleration.effect.map(|effect| match effect {
                TaintEffect::NoSchedule => "NoSchedule",
                TaintEffect::PreferNoSchedule => "PreferNoSchedule",
                TaintEffect::NoExecute => "NoExecute",
            }),
        });
        tolerations.collect()
    }

    /// Returns a hook or a readiness probe that runs `command` as the worker's user.
    pub fn handler(&self, command: &[&str]) -> Handler {
        let entry_point = self.container.entry_point.iter().flatten().cloned();
        Handler::Exec {
            command: entry_point.chain(command.iter().map(ToString::to_string)).collect(),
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
                Vendor::Intel => "gpu.intel.com/i915",
            };
            limits.insert(
                self.settings.gpu_resource.as_deref().unwrap_or(resource).to_owned(),
                "1".to_owned(),
            );
        }
        limits
    }

    fn pod_container(&self, mounts: Vec<VolumeMount>) -> PodContainer {
        let ContainerSpec { image, entry_point, command, env, capabilities, .. } = &self.container;
        // Kubernetes would expand `$(NAME)` in arguments and variables, so each `$` is escaped as `$$`.
        let escape = |text: &String| text.replace('$', "$$");
        let variable =
            |(name, value): (&String, _)| EnvVar { name: name.clone(), value: escape(value) };
        PodContainer {
            name: "worker",
            image: image.clone(),
            // Kubernetes's `command` replaces the image's entry point, which may set the 32-bit
            // personality. The worker's command therefore goes in `args`.
            command: entry_point.iter().flatten().map(escape).collect(),
            args: command.iter().map(escape).collect(),
            env: env.iter().map(variable).collect(),
            resources: Resources::Limits(self.limits()),
            security_context: SecurityContext {
                allow_privilege_escalation: false,
                capabilities: Capabilities { add: capabilities.clone(), drop: &["ALL"] },
            },
            volume_mounts: [
                VolumeMount::read_only("files", CONFIG_MAP_PATH),
                VolumeMount::writable("ccache", CCACHE),
            ]
            .into_iter()
            .chain(mounts)
            .collect(),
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
