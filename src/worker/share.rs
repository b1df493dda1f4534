//! Divides a host's cores and memory among its workers.

use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};

use crate::config::Limits;
use crate::host::{CpuSet, Host};
use crate::ui;

/// The usual peak of compiling one of LLVM's larger files, and of linking clang.
pub const MEMORY_TO_COMPILE: u64 = 3 << 29;
pub const MEMORY_TO_LINK: u64 = 8 << 30;
/// One part in this many stays with the host.
const HOST_PART: u64 = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub cpus: CpuSet,
    pub memory: u64,
    pub jobs: usize,
    pub link_jobs: usize,
}

impl Share {
    /// It can keep `cores` of its CPUs busy.
    fn new(cpus: CpuSet, cores: usize, memory: u64, limits: &Limits) -> Self {
        let fitting = |need: u64, most: usize| ((memory / need) as usize).min(most).max(1);
        let jobs = limits.jobs.map_or(fitting(MEMORY_TO_COMPILE, cores), NonZeroUsize::get);
        let link_jobs = limits.link_jobs.map_or(fitting(MEMORY_TO_LINK, jobs), NonZeroUsize::get);
        Self { cpus, memory, jobs, link_jobs }
    }
}

/// All that these workers have, for one container. `limits.jobs` counts for each of them.
pub fn pool(shares: &[&Share], limits: &Limits) -> Share {
    let cpus = CpuSet(shares.iter().flat_map(|share| &share.cpus.0).copied().collect());
    let memory = shares.iter().fold(0, |sum: u64, share| sum.saturating_add(share.memory));
    let cores = cpus.0.len();
    let jobs = limits.jobs.and_then(|each| {
        NonZeroUsize::new(each.get().saturating_mul(shares.len()).min(cores.max(each.get())))
    });
    Share::new(cpus, cores, memory, &Limits { jobs, ..limits.clone() })
}

/// `nodes` has each worker's NUMA node, where that is known.
pub fn divide(
    host: &Host,
    nodes: &[Option<u32>],
    limits: &Limits,
    warnings: &mut Vec<String>,
) -> Vec<Share> {
    let (workers, total) = (nodes.len(), host.cpus.len());
    let each = limits.cores.map_or((total / workers).max(1), NonZeroUsize::get);
    let is_shared = each.saturating_mul(workers) > total;
    if is_shared {
        let (have, want) = (ui::count(total, "core"), ui::count(each, "core"));
        warnings.push(match (workers, limits.jobs) {
            (1, _) => format!("the profile asks for {want}, and the host has {have}"),
            (_, Some(_)) => format!("{workers} workers share {have}"),
            (_, None) => format!("{workers} workers share {have}, with one job each"),
        });
    }
    let memory = limits
        .memory
        .map_or((host.memory - host.memory / HOST_PART) / workers as u64, |size| size.0);
    if memory.saturating_mul(workers as u64) > host.memory {
        warnings.push("the workers' memory limits add up to more than the host has".to_owned());
    }

    let share = |cpus: Vec<usize>| {
        let cores = if is_shared && workers > 1 { 1 } else { cpus.len() };
        Share::new(CpuSet(cpus.into_iter().collect()), cores, memory, limits)
    };
    let cpus = if is_shared { shared(host, nodes) } else { exclusive(host, nodes, each) };
    cpus.into_iter().map(share).collect()
}

fn near(host: &Host, node: Option<u32>) -> Vec<usize> {
    let local = node.and_then(|node| host.numa_nodes.get(&node));
    host.cpus
        .iter()
        .copied()
        .filter(|cpu| local.is_some_and(|local| local.0.contains(cpu)))
        .collect()
}

fn shared(host: &Host, nodes: &[Option<u32>]) -> Vec<Vec<usize>> {
    let near_or_all =
        |node: &Option<u32>| Some(near(host, *node)).filter(|it| !it.is_empty() && nodes.len() > 1);
    nodes.iter().map(|node| near_or_all(node).unwrap_or_else(|| host.cpus.clone())).collect()
}

/// Neighbours split their node evenly. Then those who are short take from what is left anywhere.
fn exclusive(host: &Host, nodes: &[Option<u32>], each: usize) -> Vec<Vec<usize>> {
    let mut free = host.cpus.clone();
    let mut take_near = |node: &Option<u32>| -> Vec<usize> {
        let near = near(host, *node);
        let neighbours = nodes.iter().filter(|other| *other == node).count();
        free.extract_if(.., |cpu| near.contains(cpu))
            .take(each.min(near.len() / neighbours))
            .collect()
    };
    let mut shares: Vec<Vec<usize>> = nodes.iter().map(&mut take_near).collect();
    for share in &mut shares {
        share.extend(free.drain(..each - share.len()));
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two NUMA nodes of equal size.
    fn host(cores: usize, gibibytes: u64) -> Host {
        let nodes = [(0, 0..cores / 2), (1, cores / 2..cores)];
        Host {
            cpus: (0..cores).collect(),
            numa_nodes: nodes.map(|(node, cpus)| (node, CpuSet(cpus.collect()))).into(),
            memory: gibibytes << 30,
            ..Host::default()
        }
    }

    fn shares(host: &Host, nodes: &[Option<u32>]) -> (Vec<String>, Vec<String>) {
        let mut warnings = Vec::new();
        let shares = divide(host, nodes, &Limits::default(), &mut warnings);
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
    fn a_shared_build_has_the_cores_and_the_memory_of_all_its_workers() {
        let pooled = |host: &Host, limits: &Limits| {
            let shares = divide(host, &[None; 4], limits, &mut Vec::new());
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
            for Share { cpus, .. } in divide(&host, &nodes, &Limits::default(), &mut Vec::new()) {
                assert_eq!(cpus.0.len(), host.cpus.len() / nodes.len());
                assert!(cpus.0.into_iter().all(|cpu| taken.insert(cpu)));
            }
        }
    }
}
