//! Plans workers: selects a profile's devices, divides the host's resources, and specifies each
//! worker's container.

mod ccache;
mod claim;
mod container;
mod gpu;
mod instance;
mod needs;
mod sandbox;
mod select;
mod share;

pub use ccache::{SHARE_COMPILATIONS, SharedCcache, compiler_origin};
pub use claim::{claim, claim_any, is_abandoned, is_of_this_process, try_claim};
pub use container::{ARCHIVES, ContainerContext, RESULTS, SCRIPT, SharedBuild, extra_script};
pub use gpu::{cdi_name, driver_files};
pub use instance::{Registration, Worker};
pub use needs::{require_aarch32, unmet_needs};
pub use sandbox::Sandbox;
pub use select::{describe_problem, matches_selector, no_match};
pub use share::{MEMORY_TO_COMPILE, MEMORY_TO_LINK, ResourceRequest, Share, divide, usable_memory};

use crate::config::{Name, Profile, Storage};
use crate::error::Result;
use crate::host::{CpuSet, Gpu, Host};

pub struct Plan {
    pub workers: Vec<Worker>,
    /// A worker for each selected GPU that has a problem. These workers cannot start.
    pub unusable: Vec<Worker>,
    pub warnings: Vec<String>,
}

/// Plans a profile's workers on a host. `only` filters the devices by id or architecture. Resources are
/// divided before filtering, so concurrent runs on different GPUs get different cores.
pub fn plan(name: &Name, profile: &Profile, host: &Host, only: &[String]) -> Result<Plan> {
    let mut warnings = Vec::new();
    let devices = select::devices(profile, host, only, &mut warnings)?;
    let demand = |gpu: &Option<&Gpu>| ResourceRequest {
        node: gpu.and_then(|gpu| gpu.numa_node),
        limits: &profile.limits,
    };
    let shares = divide(host, &Vec::from_iter(devices.iter().map(demand)), &mut warnings);
    let is_wanted = |gpu: &Gpu| only.is_empty() || only.iter().any(|word| gpu.is_selected_by(word));
    let worker = |gpu: Option<&Gpu>, share| Worker {
        profile: name.clone(),
        gpu: gpu.cloned(),
        slot: 0,
        share,
        registration: None,
        storage: Storage::default(),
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

/// Returns a worker that builds once for all of `workers`, with their combined resources. Returns
/// `None` for fewer than two workers, or if the profile's build cannot be shared.
pub fn builder(profile: &Profile, workers: &[Worker]) -> Option<Worker> {
    let [first, _, ..] = workers else { return None };
    let shares: Vec<&Share> = workers.iter().map(|worker| &worker.share).collect();
    let share = share::pool(&shares, &profile.limits);
    profile.can_share_its_build().then(|| Worker { gpu: None, share, ..first.clone() })
}
