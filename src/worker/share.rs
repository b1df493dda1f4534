//! Divides a host's cores and memory among its workers.

use std::num::NonZeroUsize;

use serde::Serialize;

use crate::config::Limits;
use crate::host::{CpuSet, Host};
use crate::ui;

/// The typical peak memory of compiling one of LLVM's larger files, and of linking clang.
pub const MEMORY_TO_COMPILE: u64 = 3 << 29;
pub const MEMORY_TO_LINK: u64 = 8 << 30;
/// The memory reserved for the host itself is the total memory divided by this number.
const HOST_RESERVE_DIVISOR: u64 = 10;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Share {
    pub cpus: CpuSet,
    pub memory: u64,
    pub jobs: usize,
    pub link_jobs: usize,
}

impl Share {
    /// Derives the job counts from `memory` and `limits`. `cores` is how many of `cpus` the worker can
    /// keep busy, which is fewer than all when workers share CPUs.
    pub fn new(cpus: CpuSet, cores: usize, memory: u64, limits: &Limits) -> Self {
        let fitting = |need: u64, most: usize| ((memory / need) as usize).min(most).max(1);
        let jobs = limits.jobs.map_or(fitting(MEMORY_TO_COMPILE, cores), NonZeroUsize::get);
        let link_jobs = limits.link_jobs.map_or(fitting(MEMORY_TO_LINK, jobs), NonZeroUsize::get);
        Self { cpus, memory, jobs, link_jobs }
    }
}

/// Combines the workers' shares for a single container. `limits.jobs` is multiplied by the number of
/// workers, up to the number of cores.
pub fn pool(shares: &[&Share], limits: &Limits) -> Share {
    let cpus = CpuSet(shares.iter().flat_map(|share| &share.cpus.0).copied().collect());
    let memory = shares.iter().fold(0, |sum: u64, share| sum.saturating_add(share.memory));
    let cores = cpus.0.len();
    let jobs = limits.jobs.and_then(|each| {
        NonZeroUsize::new(each.get().saturating_mul(shares.len()).min(cores.max(each.get())))
    });
    Share::new(cpus, cores, memory, &Limits { jobs, ..limits.clone() })
}

/// The resources that one worker requests from the host.
#[derive(Clone, Copy)]
pub struct ResourceRequest<'a> {
    /// The NUMA node of the worker's GPU, if known.
    pub node: Option<u32>,
    pub limits: &'a Limits,
}

pub fn divide(host: &Host, demands: &[ResourceRequest], warnings: &mut Vec<String>) -> Vec<Share> {
    let (workers, total) = (demands.len(), host.cpus.len());
    let requested = demands.iter().map(|it| it.limits.cores.map(|cores| cores.get() as u64));
    let cores = allocate(total as u64, requested.collect(), 1);
    let is_shared = sum(&cores) > total as u64;
    if is_shared {
        let have = ui::count(total, "core");
        warnings.push(match cores[..] {
            [want] => format!("the profile asks for {want} cores, and the host has {have}"),
            _ if demands.iter().any(|it| it.limits.jobs.is_some()) => {
                format!("{workers} workers share {have}")
            }
            _ => format!("{workers} workers share {have}, with one job each"),
        });
    }
    let usable = usable_memory(host);
    let requested = demands.iter().map(|it| it.limits.memory.map(|size| size.0));
    let minimum = MEMORY_TO_COMPILE.min(usable / workers.max(1) as u64);
    let memory = allocate(usable, requested.collect(), minimum);
    if sum(&memory) > host.memory {
        warnings.push("the workers' memory limits add up to more than the host has".to_owned());
    }

    let nodes: Vec<Option<u32>> = demands.iter().map(|demand| demand.node).collect();
    let cpus =
        if is_shared { shared_cpus(host, &nodes) } else { exclusive_cpus(host, &nodes, &cores) };
    let share = |((cpus, memory), demand): ((Vec<usize>, u64), &ResourceRequest)| {
        let cores = if is_shared && workers > 1 { 1 } else { cpus.len() };
        Share::new(CpuSet(cpus.into_iter().collect()), cores, memory, demand.limits)
    };
    cpus.into_iter().zip(memory).zip(demands).map(share).collect()
}

pub fn usable_memory(host: &Host) -> u64 {
    host.memory - host.memory / HOST_RESERVE_DIVISOR
}

/// Divides `total`. Explicit requests are granted in full, and the other workers split the remainder
/// evenly, each getting at least `minimum`.
fn allocate(total: u64, requested: Vec<Option<u64>>, minimum: u64) -> Vec<u64> {
    let given: Vec<u64> = requested.iter().flatten().copied().collect();
    let rest = total.saturating_sub(sum(&given)) / (requested.len() - given.len()).max(1) as u64;
    requested.into_iter().map(|requested| requested.unwrap_or(rest.max(minimum))).collect()
}

fn sum(amounts: &[u64]) -> u64 {
    amounts.iter().copied().fold(0, u64::saturating_add)
}

fn cpus_of_node(host: &Host, node: Option<u32>) -> Vec<usize> {
    let local = node.and_then(|node| host.numa_nodes.get(&node));
    host.cpus
        .iter()
        .copied()
        .filter(|cpu| local.is_some_and(|local| local.0.contains(cpu)))
        .collect()
}

fn shared_cpus(host: &Host, nodes: &[Option<u32>]) -> Vec<Vec<usize>> {
    let local_or_all = |node: &Option<u32>| {
        Some(cpus_of_node(host, *node)).filter(|it| !it.is_empty() && nodes.len() > 1)
    };
    nodes.iter().map(|node| local_or_all(node).unwrap_or_else(|| host.cpus.clone())).collect()
}

/// Assigns disjoint CPUs. Workers on the same NUMA node first split that node evenly, and then any
/// worker that needs more takes free CPUs from any node.
fn exclusive_cpus(host: &Host, nodes: &[Option<u32>], cores: &[u64]) -> Vec<Vec<usize>> {
    let mut free = host.cpus.clone();
    let take_local = |(node, cores): (&Option<u32>, &u64)| -> Vec<usize> {
        let local = cpus_of_node(host, *node);
        let neighbours = nodes.iter().filter(|other| *other == node).count();
        free.extract_if(.., |cpu| local.contains(cpu))
            .take((*cores as usize).min(local.len() / neighbours))
            .collect()
    };
    let mut shares: Vec<Vec<usize>> = nodes.iter().zip(cores).map(take_local).collect();
    for (share, cores) in shares.iter_mut().zip(cores) {
        share.extend(free.drain(..*cores as usize - share.len()));
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a host with two NUMA nodes of equal size.
    fn host(cores: usize, gibibytes: u64) -> Host {
        let nodes = [(0, 0..cores / 2), (1, cores / 2..cores)];
        Host {
            cpus: (0..cores).collect(),
            numa_nodes: nodes.map(|(node, cpus)| (node, CpuSet(cpus.collect()))).into(),
            memory: gibibytes << 30,
            ..Host::default()
        }
    }

    fn divide_with_same_limits(
        host: &Host,
        nodes: &[Option<u32>],
        limits: &Limits,
    ) -> (Vec<Share>, Vec<String>) {
        let demands = Vec::from_iter(nodes.iter().map(|&node| ResourceRequest { node, limits }));
        let mut warnings = Vec::new();
        (divide(host, &demands, &mut warnings), warnings)
    }

    fn shares(host: &Host, nodes: &[Option<u32>]) -> (Vec<String>, Vec<String>) {
        let (shares, warnings) = divide_with_same_limits(host, nodes, &Limits::default());
        let show = |share: &Share| format!("{} -j{}/{}", share.cpus, share.jobs, share.link_jobs);
        (shares.iter().map(show).collect(), warnings)
    }

    #[test]
    fn cores_are_near_the_gpu_and_jobs_fit_the_memory() {
        let nodes = [Some(1), Some(0)];
        assert_eq!(shares(&host(32, 256), &nodes).0, ["16-31 -j16/14", "0-15 -j16/14"]);
        assert_eq!(shares(&host(32, 16), &nodes).0, ["16-31 -j4/1", "0-15 -j4/1"]);
    }

    #[test]
    fn too_few_cores_are_shared_with_one_job_each_and_a_warning() {
        let (shares, warnings) = shares(&host(2, 64), &[Some(1), None, None]);
        assert_eq!(shares, ["1 -j1/1", "0-1 -j1/1", "0-1 -j1/1"]);
        assert_eq!(warnings, ["3 workers share 2 cores, with one job each"]);
    }

    #[test]
    fn workers_that_ask_for_nothing_split_what_the_others_leave() {
        let (plain, memory) = (Limits::default(), Some(crate::config::Size(60 << 30)));
        let large = Limits { cores: NonZeroUsize::new(10), memory, ..Limits::default() };
        let demands = [&plain, &large, &plain].map(|limits| ResourceRequest { node: None, limits });
        let shares = divide(&host(16, 100), &demands, &mut Vec::new());
        let show = |share: &Share| format!("{} {}G", share.cpus, share.memory >> 30);
        assert_eq!(Vec::from_iter(shares.iter().map(show)), ["0-2 15G", "3-12 60G", "13-15 15G"]);
    }

    #[test]
    fn a_shared_build_has_the_cores_and_the_memory_of_all_its_workers() {
        let pooled = |host: &Host, limits: &Limits| {
            let (shares, _) = divide_with_same_limits(host, &[None; 4], limits);
            let Share { cpus, jobs, link_jobs, .. } = pool(&[&shares[0], &shares[1]], limits);
            format!("{cpus} -j{jobs}/{link_jobs}")
        };
        assert_eq!(pooled(&host(32, 256), &Limits::default()), "0-15 -j16/14");
        assert_eq!(pooled(&host(2, 64), &Limits::default()), "0-1 -j2/2");
        let limits = Limits { jobs: NonZeroUsize::new(3), ..Limits::default() };
        assert_eq!(pooled(&host(32, 256), &limits), "0-15 -j6/6");
    }

    #[test]
    fn enough_cores_are_shared_out_evenly_and_none_twice() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let host = host(random.usize(2..130), 64);
            let nodes: Vec<_> = (0..random.usize(1..=host.cpus.len()))
                .map(|_| random.choice([None, Some(0), Some(1), Some(7)]).unwrap())
                .collect();
            let mut taken = std::collections::BTreeSet::new();
            for Share { cpus, .. } in divide_with_same_limits(&host, &nodes, &Limits::default()).0 {
                assert_eq!(cpus.0.len(), host.cpus.len() / nodes.len());
                assert!(cpus.0.into_iter().all(|cpu| taken.insert(cpu)));
            }
        }
    }
}
