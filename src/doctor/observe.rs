//! Gathers the state that the checks need, without starting a container or leaving a file behind.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::Access;

use crate::check::check_image;
use crate::config::{Arch, Directory, Image, Loaded, Name, Profile};
use crate::engine::Engine;
use crate::error::{Doing, Error, Result};
use crate::fetcher::Fetcher;
use crate::host::{ErrorCounts, Gpu, Host, PciAddress};
use crate::image::{ImageLocker, Lock};
use crate::link::Link;
use crate::store::{Downloader, Store};
use crate::worker::{self, Worker};

/// The time limit for checking a mirror. Without the limit, the downloader's retries would take much
/// longer.
const MIRROR_TIMEOUT: Duration = Duration::from_secs(15);

pub struct ObservedMachine {
    link: Link,
    pub host: Host,
    pub error_counts: BTreeMap<PciAddress, ErrorCounts>,
    pub arch: Arch,
    pub has_32_bit_mode: bool,
    pub engine: Result<Engine>,
    /// The disk that holds botyard's store and records.
    pub home: Disk,
    /// The disk that holds the engine's images and volumes, if that disk is visible.
    pub volumes: Option<Disk>,
}

pub struct Disk {
    pub path: PathBuf,
    pub free: u64,
    pub is_writable: bool,
    /// The file system's device number. `None` for a disk on a remote host.
    pub device: Option<u64>,
}

/// A profile, as it would run on the machine.
pub struct ObservedProfile {
    pub name: Name,
    pub profile: Loaded<Profile>,
    pub image: Loaded<Image>,
    pub workers: Result<Vec<Worker>>,
    /// The image's lock for this machine, or the problem with the image's local files.
    pub lock: Result<Option<Lock>>,
    /// The URL of the mirror for the image's distribution, or the reason why the mirror is unreachable.
    pub mirror: Result<String>,
}

impl ObservedMachine {
    pub async fn observe(link: &Link, host: Host, home: &Path) -> Result<Self> {
        let engine = Engine::connect(link).await;
        let (arch, volumes) = match &engine {
            Ok(engine) => (engine.arch, Disk::of_engine(engine).await?),
            Err(_) => (link.arch().await?, None),
        };
        let has_32_bit_mode = link.has_32_bit_mode(arch).await?;
        let error_counts = host.error_counts(link).await;
        Ok(Self {
            link: link.clone(),
            host,
            error_counts,
            arch,
            has_32_bit_mode,
            home: Disk::at(home)?,
            volumes,
            engine,
        })
    }

    /// Returns whether the machine has the profile's GPU vendor, and runs the image without emulation.
    pub fn suits(&self, profile: &Profile, image: &Image) -> bool {
        let has_vendor = |vendor| self.host.gpus.iter().any(|gpu| gpu.vendor == vendor);
        profile.gpu.as_ref().is_none_or(|selector| has_vendor(selector.vendor))
            && image.arch.is_none_or(|arch| arch.native_host() == self.arch)
    }

    /// Leaves out the GPUs of any vendor whose GPUs are often integrated into the CPU, unless a profile
    /// selects that vendor. An integrated GPU does not show that the host is meant for GPU tests.
    pub fn without_unused_integrated_gpus(mut self, bots: &[ObservedProfile]) -> Self {
        let is_taken = |vendor| {
            bots.iter().flat_map(|bot| bot.profile.devices()).any(|it| it.vendor == vendor)
        };
        self.host.gpus.retain(|gpu| !gpu.vendor.is_often_integrated() || is_taken(gpu.vendor));
        self
    }

    /// Returns whether the engine would pass this device by CDI.
    pub fn uses_cdi_for(&self, gpu: &Gpu) -> bool {
        self.engine.as_ref().is_ok_and(|it| worker::cdi_name(gpu, &it.cdi_devices).is_some())
    }
}

impl Disk {
    /// Returns `None` if the engine's data root is not visible, as for an engine in a virtual machine.
    async fn of_engine(Engine { link, data_root, .. }: &Engine) -> Result<Option<Self>> {
        if !link.is_remote() {
            return data_root.exists().then(|| Self::at(data_root)).transpose();
        }
        let script = r#"if [ -e "$1" ]; then echo $(($(stat -f -c '%a * %S' -- "$1"))); fi"#;
        let free = link.sh(script, &[&data_root.to_string_lossy()]).await?.trim().parse().ok();
        Ok(free.map(|free| Self { path: data_root.clone(), free, is_writable: true, device: None }))
    }

    /// Measures the disk that holds `path`. The directory need not exist yet.
    fn at(path: &Path) -> Result<Self> {
        let nearest = path.ancestors().find(|it| it.exists()).unwrap_or(path);
        let stats = rustix::fs::statvfs(nearest).map_err(std::io::Error::from);
        let stats = stats.doing(format_args!("measure the disk at {}", path.display()))?;
        let is_writable = nearest.is_dir() && rustix::fs::access(nearest, Access::WRITE_OK).is_ok();
        let device = Some(nearest.metadata()?.dev());
        Ok(Self {
            path: path.to_owned(),
            free: stats.f_bavail * stats.f_frsize,
            is_writable,
            device,
        })
    }
}

impl ObservedProfile {
    pub async fn observe(
        machine: &ObservedMachine,
        directory: &Directory,
        profile: Loaded<Profile>,
        image: Loaded<Image>,
    ) -> Result<Self> {
        let scratch = tempfile::tempdir().doing("make a temporary directory")?;
        let downloader = Downloader::new(Store::open(scratch.path().to_owned())?);
        let fetcher = &Fetcher::new(downloader)?;
        let locking = ImageLocker {
            fetcher,
            directory,
            image: &image,
            host: machine.arch,
            link: &machine.link,
            gpus: &[],
        };
        let mirror = tokio::time::timeout(MIRROR_TIMEOUT, locking.check_mirror()).await;
        let timeout_message =
            format!("the mirror did not answer in {} s", MIRROR_TIMEOUT.as_secs());
        Ok(Self {
            workers: worker::plan(&profile.name, &profile, &machine.host, &[]).map(|it| it.workers),
            mirror: mirror.unwrap_or(Err(Error::environment(timeout_message))),
            lock: check_image(directory, &image.name)
                .and_then(|()| Lock::of(directory, &image, machine.arch)),
            name: profile.name.clone(),
            profile,
            image,
        })
    }

    /// Returns the planned workers, or an empty slice if planning failed.
    pub fn workers(&self) -> &[Worker] {
        self.workers.as_deref().unwrap_or_default()
    }
}
