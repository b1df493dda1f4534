//! CPUs, their features and their NUMA nodes, from sysfs and procfs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::snapshot::{FileQuery, Snapshot};

const CPUINFO: &str = "proc/cpuinfo";
/// The length of a new process's SVE vectors, in bytes.
const SVE_LENGTH: &str = "proc/sys/abi/sve_default_vector_length";

pub const FILES: &[FileQuery] = &[
    FileQuery::Text(CPUINFO),
    FileQuery::Text(SVE_LENGTH),
    FileQuery::Text("sys/devices/system/cpu/online"),
    FileQuery::Text("sys/devices/system/cpu/cpu[0-9]*/topology/thread_siblings_list"),
    FileQuery::Text("sys/devices/system/node/node[0-9]*/cpulist"),
];

/// A set of CPUs, in the list format of the kernel and the engine: `0-3,8`.
#[derive(Clone, Debug, Default, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub struct CpuSet(pub BTreeSet<usize>);

impl FromStr for CpuSet {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut cpus = BTreeSet::new();
        for range in text.trim().split_terminator(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            cpus.extend((first.parse::<u16>()?..=last.parse()?).map(usize::from));
        }
        Ok(Self(cpus))
    }
}

impl Display for CpuSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<usize> = self.0.iter().copied().collect();
        let range = |run: &[usize]| match run {
            [first, .., last] => format!("{first}-{last}"),
            only => only[0].to_string(),
        };
        let ranges: Vec<String> =
            cpus.chunk_by(|this, next| this + 1 == *next).map(range).collect();
        formatter.pad(&ranges.join(","))
    }
}

pub fn online(snapshot: &Snapshot) -> Vec<usize> {
    let set = |name: &str| {
        snapshot.text(&format!("sys/devices/system/cpu/{name}"))?.parse::<CpuSet>().ok()
    };
    let mut cpus: Vec<usize> = set("online").unwrap_or_default().0.into_iter().collect();
    cpus.sort_by_cached_key(|cpu| {
        let core = set(&format!("cpu{cpu}/topology/thread_siblings_list"));
        core.and_then(|threads| threads.0.first().copied()).unwrap_or(*cpu)
    });
    cpus
}

pub fn numa_nodes(snapshot: &Snapshot) -> BTreeMap<u32, CpuSet> {
    let nodes = snapshot.each("sys/devices/system/node/node", "/cpulist");
    nodes
        .filter_map(|(number, cpus)| Some((number.parse().ok()?, cpus.ok()?.parse().ok()?)))
        .collect()
}

#[derive(Clone, Debug, Default)]
pub struct CpuFeatures {
    pub names: BTreeSet<String>,
    pub sve_bits: Option<u16>,
}

/// Reads the CPU's features. In `/proc/cpuinfo`, their key is `Features` on Arm and `flags` on x86.
pub fn features(snapshot: &Snapshot) -> CpuFeatures {
    let mut pairs =
        snapshot.text(CPUINFO).unwrap_or_default().lines().filter_map(|line| line.split_once(':'));
    let (_, names) =
        pairs.find(|(key, _)| ["Features", "flags"].contains(&key.trim())).unwrap_or_default();
    CpuFeatures {
        names: names.split_whitespace().map(str::to_owned).collect(),
        sve_bits: snapshot
            .text(SVE_LENGTH)
            .and_then(|bytes| bytes.parse::<u16>().ok()?.checked_mul(8)),
    }
}
