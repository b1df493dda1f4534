//! Workers: which devices a profile takes, what each worker gets, and its container.

mod claim;
mod container;
mod select;
mod share;

pub use claim::{claim, claim_any, gives_way, is_of_this_process, try_claim};
pub use container::{ARCHIVES, RESULTS, SCRIPT, Setting, SharedBuild, cdi_name, driver_files};
pub use select::{fits, no_match, trouble};
pub use share::{Demand, MEMORY_TO_COMPILE, MEMORY_TO_LINK, Share, divide, usable_memory};

use crate::config::{GPU_ARCH, GpuArch, Name, Profile, WorkerName};
use crate::error::{Error, Result};
use crate::host::{CpuSet, Gpu, Host};

#[derive(Clone, Debug)]
pub struct Worker {
    pub profile: Name,
    pub gpu: Option<Gpu>,
    /// Tells apart runs of one profile that have no device. Each has volumes of its own.
    pub slot: usize,
    pub share: Share,
    /// A long-lived worker's.
    pub registration: Option<Registration>,
}

#[derive(Clone, Debug)]
pub struct Registration {
    pub lab: Name,
    pub name: WorkerName,
}

pub struct Plan {
    pub workers: Vec<Worker>,
    /// A worker for each selected GPU that has a problem. None of these can start.
    pub unusable: Vec<Worker>,
    pub warnings: Vec<String>,
}

/// `only` narrows the devices by id or architecture. The host is shared out before that, so runs on
/// different GPUs get different cores.
pub fn plan(name: &Name, profile: &Profile, host: &Host, only: &[String]) -> Result<Plan> {
    let mut warnings = Vec::new();
    let devices = select::devices(profile, host, only, &mut warnings)?;
    let demand = |gpu: &Option<&Gpu>| Demand {
        node: gpu.and_then(|gpu| gpu.numa_node),
        limits: &profile.limits,
    };
    let shares = divide(host, &Vec::from_iter(devices.iter().map(demand)), &mut warnings);
    let is_wanted = |gpu: &Gpu| only.is_empty() || only.iter().any(|word| gpu.answers_to(word));
    let worker = |gpu: Option<&Gpu>, share| Worker {
        profile: name.clone(),
        gpu: gpu.cloned(),
        slot: 0,
        share,
        registration: None,
    };
    let no_share = Share { cpus: CpuSet::default(), memory: 0, jobs: 0, link_jobs: 0 };
    let unusable = select::unusable(profile, host).filter(|gpu| is_wanted(gpu));
    let unusable = unusable.map(|gpu| worker(Some(gpu), no_share.clone())).collect();
    let workers = std::iter::zip(devices, shares).filter(|(gpu, _)| gpu.is_none_or(is_wanted));
    Ok(Plan {
        workers: workers.map(|(gpu, share)| worker(gpu, share)).collect(),
        unusable,
        warnings,
    })
}

/// The worker that builds for all of these, if there are several and one build can serve them.
pub fn builder(profile: &Profile, workers: &[Worker]) -> Option<Worker> {
    let [first, _, ..] = workers else { return None };
    let shares: Vec<&Share> = workers.iter().map(|worker| &worker.share).collect();
    let share = share::pool(&shares, &profile.limits);
    profile.can_share_its_build().then(|| Worker { gpu: None, share, ..first.clone() })
}

impl Worker {
    /// What its GPU's programs are compiled for. The profile's word beats the device's.
    pub fn arch(&self, profile: &Profile) -> Option<GpuArch> {
        profile.given_arch().and_then(Result::ok).or_else(|| self.gpu.as_ref()?.arch.clone())
    }

    pub fn require_arch(&self, profile: &Profile) -> Result<()> {
        match &self.gpu {
            Some(gpu) if profile.compiles_for_gpu() && self.arch(profile).is_none() => {
                let example = gpu.vendor.usual_arch();
                Err(Error::input(format!("the architecture of {} is unknown", gpu.id)).hint(format!(
                    "give it to `run` as --gpu-arch, in a lab's group as `arch`, or in the profile's \
                     `[env]` as {GPU_ARCH}; it looks like {example}"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Its name in what botyard prints.
    pub fn title(&self) -> String {
        match &self.gpu {
            Some(Gpu { id, arch: Some(arch), .. }) => format!("{id} {arch}"),
            Some(gpu) => gpu.id.clone(),
            None => self.profile.to_string(),
        }
    }

    /// Its place on the host, in a form that fits a file's name and the engine's names.
    pub fn place(&self) -> String {
        self.gpu
            .as_ref()
            .map_or_else(|| format!("cpu{}", self.slot), |gpu| gpu.id.replace(':', "-"))
    }
}
