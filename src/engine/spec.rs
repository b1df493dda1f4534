//! A container's specification as plain data, and its conversion to the engine's API.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bollard::models as api;
use serde::Serialize;

use super::{Ceilings, Labels, SeccompFilter};

/// The settings of a container. There is deliberately no way to request a privileged container.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ContainerSpec {
    pub name: Option<String>,
    pub image: String,
    /// Replaces the image's entry point.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry_point: Option<Vec<String>>,
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub labels: Labels,
    pub hostname: String,
    /// Whether to run as root with the engine's default capabilities. Otherwise the container runs as
    /// `user`, and has only `capabilities`.
    pub as_root: bool,
    /// `UID:GID`. `None` selects the image's user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub capabilities: Vec<&'static str>,
    /// `None` selects the engine's default filter.
    pub seccomp: Option<SeccompFilter>,
    pub init: bool,
    pub groups: Vec<u32>,
    pub devices: Vec<Device>,
    pub cdi_devices: Vec<String>,
    pub mounts: Vec<Mount>,
    /// The network to join. `None` selects the engine's default network.
    pub network: Option<String>,
    pub cpus: Option<String>,
    pub memory: Option<u64>,
    pub processes: Option<usize>,
    pub core_dump: u64,
    pub shm: Option<u64>,
    pub open_files: Option<u64>,
    pub locked_memory: Option<u64>,
    pub input: Input,
    pub remove_on_exit: bool,
    /// Whether the engine keeps a rotated log, and restarts the container unless it exits with 0.
    pub is_service: bool,
    /// Whether the engine logs all of the container's output, byte for byte.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keeps_output: bool,
    /// Whether to ask the engine not to mount `/etc/resolv.conf` and `/etc/hosts`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub omits_network_files: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Device {
    pub on_host: PathBuf,
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Mount {
    /// A named volume, which is created with these labels at first use.
    Volume {
        name: String,
        path: String,
        labels: Labels,
        read_only: bool,
        /// The host's directory in which to keep the volume, in place of the engine's own.
        #[serde(skip_serializing_if = "Option::is_none")]
        parent: Option<PathBuf>,
    },
    /// A tmpfs. If the image has a directory at `path`, the runtime uses that directory's mode in place
    /// of `mode`.
    Tmpfs {
        path: String,
        owner: u64,
        mode: u32,
    },
    ReadOnly {
        on_host: PathBuf,
        path: String,
    },
    Writable {
        on_host: PathBuf,
        path: String,
    },
}

/// The kind of standard input. The input closes when the attached client disconnects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Input {
    #[default]
    None,
    Pipe,
    Terminal,
}

pub(super) fn assignments(env: &BTreeMap<String, String>) -> Vec<String> {
    env.iter().map(|(name, value)| format!("{name}={value}")).collect()
}

impl ContainerSpec {
    /// `seccomp` is the filter in the form that the engine takes.
    pub(super) fn body(
        &self,
        is_podman: bool,
        ceilings: &Ceilings,
        seccomp: Option<&str>,
    ) -> api::ContainerCreateBody {
        let has_input = Some(self.input != Input::None);
        let security = ["no-new-privileges".to_owned()]
            .into_iter()
            .chain(seccomp.map(|it| format!("seccomp={it}")));
        api::ContainerCreateBody {
            entrypoint: self.entry_point.clone(),
            image: Some(self.image.clone()),
            cmd: Some(self.command.clone()),
            env: Some(assignments(&self.env)),
            labels: Some(self.labels.clone().into_iter().collect()),
            network_disabled: self.omits_network_files.then_some(true),
            hostname: Some(self.hostname.clone()),
            user: self.as_root.then(|| "0:0".to_owned()).or(self.user.clone()),
            attach_stdin: has_input,
            open_stdin: has_input,
            stdin_once: has_input,
            tty: Some(self.input == Input::Terminal),
            host_config: Some(api::HostConfig {
                log_config: Some(self.log_config(is_podman)),
                security_opt: Some(security.collect()),
                ulimits: Some(self.ulimits(ceilings)),
                ..self.host_config()
            }),
            ..Default::default()
        }
    }

    /// Chooses the log driver. To keep the output byte for byte, Docker needs the `local` driver,
    /// because Docker's `json-file` replaces invalid UTF-8. Podman's `json-file` uses a different
    /// format, which keeps the bytes.
    fn log_config(&self, is_podman: bool) -> api::HostConfigLogConfig {
        let (driver, options): (_, &[_]) = match (self.is_service, self.keeps_output) {
            (true, _) => ("json-file", &[("max-size", "10m"), ("max-file", "3")]),
            (_, true) if is_podman => ("json-file", &[]),
            (_, true) => {
                ("local", &[("max-size", "1000g"), ("max-file", "1"), ("compress", "false")])
            }
            _ => ("none", &[]),
        };
        let options = options.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        api::HostConfigLogConfig { typ: Some(driver.to_owned()), config: Some(options.collect()) }
    }

    /// Returns the container's ulimits, which always include `nofile` and `nproc`. If a request sets
    /// any ulimit, Podman 4.3 ignores the host's `default_ulimits`, and its own values for those two
    /// limits may be higher than the host allows.
    fn ulimits(&self, ceilings: &Ceilings) -> Vec<api::ResourcesUlimits> {
        let limits = [
            ("core", Some(self.core_dump)),
            ("memlock", self.locked_memory),
            ("nofile", self.open_files.or(Some(ceilings.usual_open_files()))),
            ("nproc", Some(ceilings.processes)),
        ];
        let ulimit = |(name, value): (&str, Option<u64>)| {
            let value = Some(value? as i64);
            Some(api::ResourcesUlimits { name: Some(name.to_owned()), soft: value, hard: value })
        };
        limits.into_iter().filter_map(ulimit).collect()
    }

    fn host_config(&self) -> api::HostConfig {
        let device = |device: &Device| api::DeviceMapping {
            path_on_host: Some(device.on_host.display().to_string()),
            path_in_container: Some(device.path.clone()),
            cgroup_permissions: Some("rw".to_owned()),
        };
        let cdi = (!self.cdi_devices.is_empty()).then(|| api::DeviceRequest {
            driver: Some("cdi".to_owned()),
            device_ids: Some(self.cdi_devices.clone()),
            ..Default::default()
        });
        let memory = self.memory.map(|bytes| bytes as i64);
        api::HostConfig {
            init: Some(self.init),
            auto_remove: Some(self.remove_on_exit),
            restart_policy: self.is_service.then_some(api::RestartPolicy {
                name: Some(api::RestartPolicyNameEnum::ON_FAILURE),
                maximum_retry_count: None,
            }),
            cap_add: Some(self.capabilities.iter().map(ToString::to_string).collect()),
            cap_drop: (!self.as_root).then(|| vec!["ALL".to_owned()]),
            group_add: Some(self.groups.iter().map(u32::to_string).collect()),
            devices: Some(self.devices.iter().map(device).collect()),
            device_requests: cdi.map(|request| vec![request]),
            mounts: Some(self.mounts.iter().filter_map(Mount::long_form).collect()),
            tmpfs: Some(self.mounts.iter().filter_map(Mount::tmpfs).collect()),
            network_mode: self.network.clone(),
            cpuset_cpus: self.cpus.clone(),
            memory,
            memory_swap: memory,
            pids_limit: self.processes.map(|limit| limit as i64),
            shm_size: self.shm.map(|bytes| bytes as i64),
            ..Default::default()
        }
    }
}

impl Mount {
    fn long_form(&self) -> Option<api::Mount> {
        match self {
            Self::Volume { name, path, labels, read_only, .. } => Some(api::Mount {
                typ: Some(api::MountType::VOLUME),
                source: Some(name.clone()),
                target: Some(path.clone()),
                read_only: Some(*read_only),
                volume_options: Some(api::MountVolumeOptions {
                    labels: Some(labels.clone().into_iter().collect()),
                    ..Default::default()
                }),
                ..Default::default()
            }),
            Self::ReadOnly { on_host, path } | Self::Writable { on_host, path } => {
                let is_read_only = matches!(self, Self::ReadOnly { .. });
                Some(api::Mount {
                    typ: Some(api::MountType::BIND),
                    source: Some(on_host.display().to_string()),
                    target: Some(path.clone()),
                    read_only: Some(is_read_only),
                    // Podman, and Docker before 25, would leave the mounts below `on_host` writable.
                    bind_options: is_read_only.then(|| api::MountBindOptions {
                        non_recursive: Some(true),
                        ..Default::default()
                    }),
                    ..Default::default()
                })
            }
            Self::Tmpfs { .. } => None,
        }
    }

    /// Returns a tmpfs mount in the short form, because before API 1.46 only that form accepts `exec`.
    fn tmpfs(&self) -> Option<(String, String)> {
        let Self::Tmpfs { path, owner, mode } = self else { return None };
        // Podman has no `uid` or `gid` option, so omit both for root, which is the default owner.
        let owner = if *owner == 0 { String::new() } else { format!(",uid={owner},gid={owner}") };
        Some((path.clone(), format!("exec,size=100%,mode={mode:o}{owner}")))
    }
}
