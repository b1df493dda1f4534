//! Reads what the Kubernetes export needs from one group of a lab: the group's profiles, its pushed
//! image, and the container that the group's workers would have under Docker or Podman.

use std::num::NonZeroUsize;

use super::manifest::{StringMap, string_map};
use crate::config::{
    Arch, Delivery, Directory, GPU_ARCH, GpuArch, Grant, Kubernetes, Lab, Limits, Loaded, Profile,
    Source, Storage, Vendor, local_path,
};
use crate::deployed;
use crate::engine::{Ceilings, ContainerSpec};
use crate::error::{Error, Result};
use crate::fleet::{GroupFiles, read_group_files};
use crate::host::{CpuSet, Host};
use crate::image::{Lock, Pushed};
use crate::pipeline::Script;
use crate::worker::{ContainerContext, Share, Worker};

/// The cores and memory of a pod whose profile sets no limits. Other workers default to a share of
/// their host, but a pod's host is unknown.
const DEFAULT_CORES: usize = 8;
const DEFAULT_MEMORY: u64 = 16 << 30;

/// The profile, image and resources that the pods of one group share.
pub struct Bot {
    pub profile: Loaded<Profile>,
    pub script: Script,
    pub lock: Lock,
    pub pushed: Pushed,
    pub share: Share,
    pub gpu_arch: Option<GpuArch>,
    pub container: ContainerSpec,
    /// The profiles in the group's `also`.
    pub extras: Vec<(Loaded<Profile>, Script)>,
    pub storage: Storage,
    pub settings: Kubernetes,
}

impl Bot {
    pub fn of_group(directory: &Directory, lab: &Loaded<Lab>, index: usize) -> Result<Self> {
        let GroupFiles { profile, script, extras, image } =
            read_group_files(directory, lab, index)?;
        let group = &lab.workers[index];
        let (storage, settings) =
            (group.storage(), group.kubernetes.clone().or(lab.kubernetes.clone()));
        if let Some((key, _)) = storage.host_paths().find(|(key, _)| *key != "mounts") {
            let error = Error::input(format!(
                "a cluster would ignore `{key}`, because the cluster places a pod's volumes"
            ));
            return Err(lab.error_at_group(
                index,
                key,
                error.hint("remove the key, and choose the cluster's storage class"),
            ));
        }
        if profile.grants.contains(&Grant::Perf) && settings.seccomp_directory.is_none() {
            let error =
                Error::input("a cluster's default seccomp filter would ignore the grant `perf`")
                    .hint("set `kubernetes.seccomp-directory` in lab.toml");
            return Err(error.at(profile.place_of(&["grants"])));
        }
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
        let lock =
            Lock::read_complete(directory, &directory.lock_path(&image.name))?.filter(is_fresh);
        let lock = lock.ok_or_else(unpushed)?;
        let pushed = deployed::pushed(directory, &lock)?.ok_or_else(|| match image.arch {
            None if Arch::local().is_ok_and(|host| host != lock.arch()) => {
                unpushed().hint(format!(
                    "run `botyard push {} --host HOST`, with an {} host",
                    image.name,
                    lock.arch()
                ))
            }
            _ => unpushed(),
        })?;

        let limits = &profile.limits;
        let cores = limits.cores.map_or(DEFAULT_CORES, NonZeroUsize::get);
        let memory = limits.memory.map_or(DEFAULT_MEMORY, |size| size.0);
        let share = Share::new(CpuSet((0..cores.min(1 << 16)).collect()), cores, memory, limits);
        let gpu_arch = group.arch.clone().or(profile.given_arch().and_then(Result::ok));
        let needs_arch = |it: &Profile| it.devices().is_some() && it.compiles_for_gpu();
        if gpu_arch.is_none()
            && (needs_arch(&profile) || extras.iter().any(|(it, _)| needs_arch(it)))
        {
            let error =
                Error::input("the group's GPU architecture is unknown, and a pod cannot detect it")
                    .hint("give the group an `arch`");
            return Err(lab.error_at_group(index, "arch", error));
        }
        let container = ContainerSpec::default();
        let bot = Self {
            profile,
            script,
            lock,
            pushed,
            share,
            gpu_arch,
            container,
            extras,
            storage,
            settings,
        };
        Ok(Self { container: bot.container_of(&bot.profile)?, ..bot })
    }

    /// Returns the container for the group's own profile, or for one of `extras`.
    pub fn container_of(&self, profile: &Loaded<Profile>) -> Result<ContainerSpec> {
        let worker = Worker {
            profile: profile.name.clone(),
            gpu: None,
            slot: 0,
            share: self.share.clone(),
            registration: None,
            storage: self.storage.clone(),
        };
        let mut container = worker.container(&ContainerContext {
            profile,
            image: &self.pushed.reference,
            contents: &self.lock.image,
            is_emulated_32_bit: false,
            network: None,
            cdi_devices: &[],
            ceilings: &Ceilings::NONE,
            host: &Host::default(),
            shared_build: None,
        })?;
        if let Some(gpu) = self.profile.devices() {
            // The cluster's device plugin chooses the GPU. NVIDIA's plugin passes its choice in
            // `NVIDIA_VISIBLE_DEVICES`, so the pod must not set that variable.
            let env = &mut container.env;
            env.remove("NVIDIA_VISIBLE_DEVICES");
            env.extend(
                ["BOTYARD_GPU", "BOTYARD_GPU_NODES"].map(|name| (name.to_owned(), String::new())),
            );
            env.extend(self.gpu_arch.iter().map(|arch| (GPU_ARCH.to_owned(), arch.to_string())));
            let needs_graphics_driver = match gpu.vendor {
                Vendor::Nvidia => gpu.vulkan,
                Vendor::Amd | Vendor::Intel => false,
            };
            if needs_graphics_driver {
                env.entry("NVIDIA_DRIVER_CAPABILITIES".to_owned())
                    .or_insert("compute,graphics,utility".to_owned());
            }
        }
        Ok(container)
    }

    pub fn deliveries(&self) -> Result<Vec<Delivery>> {
        self.profile.secrets.iter().map(|secret| secret.delivery()).collect()
    }

    /// Returns the `ulimit` commands for the limits that a pod's specification cannot express. If the
    /// node's hard limit is below a default value, the pod uses the hard limit. If the hard limit is
    /// below a value that the profile sets, the pod exits.
    pub fn set_limits(&self) -> String {
        let (limits, ContainerSpec { open_files, locked_memory, core_dump, .. }) =
            (&self.profile.limits, &self.container);
        let settings = [
            ('n', open_files.unwrap_or_default(), limits.open_files.is_some()),
            ('l', locked_memory.unwrap_or_default() >> 10, limits.locked_memory.is_some()),
            ('c', core_dump >> 10, limits.core_dump != Limits::default().core_dump),
        ];
        let command = |(flag, value, is_asked)| match is_asked {
            true => format!("ulimit -{flag} {value} || exit\n"),
            false => format!("ulimit -{flag} {value} 2>/dev/null || ulimit -S{flag} hard\n"),
        };
        settings.map(command).concat()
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
        let probe = self.script.probes.for_worker(self.profile.devices().is_some());
        string_map([("script", &self.script.text), ("probe.sh", probe)])
    }
}
