//! Gathers what the checks need. It starts no container, and leaves no file.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::fs::Access;

use crate::apt::{Apt, Mirrors};
use crate::config::{Arch, Directory, Image, Loaded, Name, Profile};
use crate::engine::Engine;
use crate::error::{Doing, Error, Result};
use crate::host::{Gpu, Host};
use crate::image::Locking;
use crate::store::{Downloader, Store};
use crate::worker::{self, Worker};

/// A download would go on trying for much longer.
const MIRROR_PATIENCE: Duration = Duration::from_secs(15);

pub struct Machine {
    pub host: Host,
    pub arch: Arch,
    pub has_32_bit_mode: bool,
    pub engine: Result<Engine>,
    /// Where botyard keeps its store and records.
    pub home: Disk,
    /// Where the engine keeps images and volumes.
    pub volumes: Option<Disk>,
}

pub struct Disk {
    pub path: PathBuf,
    pub free: u64,
    pub is_writable: bool,
}

/// A profile, as it would run on the machine.
pub struct Bot {
    pub name: Name,
    pub profile: Loaded<Profile>,
    pub image: Loaded<Image>,
    pub workers: Result<Vec<Worker>>,
    /// The address of the image's distribution.
    pub mirror: Result<String>,
}

impl Machine {
    pub async fn observe(host: Host, home: &Path) -> Result<Self> {
        let engine = Engine::connect().await;
        let arch = engine.as_ref().map_or_else(|_| Arch::local(), |engine| Ok(engine.arch))?;
        // An engine in a virtual machine has its disk out of sight.
        let data_root = engine.as_ref().ok().map(|it| &it.data_root).filter(|it| it.exists());
        Ok(Self {
            host,
            arch,
            has_32_bit_mode: has_32_bit_mode(arch),
            home: Disk::at(home)?,
            volumes: data_root.map(|path| Disk::at(path)).transpose()?,
            engine,
        })
    }

    /// Whether the profile is meant for a machine like this, with nothing emulated.
    pub fn suits(&self, profile: &Profile, image: &Image) -> bool {
        let has_vendor = |vendor| self.host.gpus.iter().any(|gpu| gpu.vendor == vendor);
        profile.gpu.as_ref().is_none_or(|wish| has_vendor(wish.vendor))
            && image.arch.is_none_or(|arch| arch.native_host() == self.arch)
    }

    /// Whether the engine would pass this device by CDI.
    pub fn uses_cdi_for(&self, gpu: &Gpu) -> bool {
        self.engine.as_ref().is_ok_and(|it| worker::cdi_name(gpu, &it.cdi_devices).is_some())
    }
}

/// An arm64 kernel refuses the personality if the CPU lacks the mode. An amd64 kernel never does,
/// but has this file only if it was built to run i386 programs.
fn has_32_bit_mode(arch: Arch) -> bool {
    match arch {
        Arch::Amd64 => Path::new("/proc/sys/abi/vsyscall32").exists(),
        _ => Command::new("linux32").arg("true").output().is_ok_and(|it| it.status.success()),
    }
}

impl Disk {
    /// The directory need not be there yet.
    fn at(path: &Path) -> Result<Self> {
        let nearest = path.ancestors().find(|it| it.exists()).unwrap_or(path);
        let room = rustix::fs::statvfs(nearest).map_err(std::io::Error::from);
        let room = room.doing(format_args!("measure the disk at {}", path.display()))?;
        let is_writable = nearest.is_dir() && rustix::fs::access(nearest, Access::WRITE_OK).is_ok();
        Ok(Self { path: path.to_owned(), free: room.f_bavail * room.f_frsize, is_writable })
    }
}

impl Bot {
    pub async fn observe(
        machine: &Machine,
        directory: &Directory,
        profile: Loaded<Profile>,
        image: Loaded<Image>,
    ) -> Result<Self> {
        let scratch = tempfile::tempdir().doing("make a temporary directory")?;
        let downloader = Downloader::new(Store::open(scratch.path().to_owned())?);
        let apt = &Apt { downloader, mirrors: Mirrors::find()? };
        let locking = Locking { apt, directory, image: &image, host: machine.arch };
        let mirror = tokio::time::timeout(MIRROR_PATIENCE, locking.reach_mirror()).await;
        let silent = format!("the mirror did not answer in {} s", MIRROR_PATIENCE.as_secs());
        Ok(Self {
            workers: worker::plan(&profile.name, &profile, &machine.host, &[]).map(|it| it.workers),
            mirror: mirror.unwrap_or(Err(Error::environment(silent))),
            name: profile.name.clone(),
            profile,
            image,
        })
    }

    /// None, if the machine has nothing for it.
    pub fn workers(&self) -> &[Worker] {
        self.workers.as_deref().unwrap_or_default()
    }
}
