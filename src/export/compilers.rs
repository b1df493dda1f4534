//! Finds the sets of builders that can all test the same build of the compiler. For each set, an
//! exported master gets an extra builder, which compiles each commit and then triggers the builders in
//! the set.

use std::collections::BTreeMap;

use super::builders::{Builder, BuilderWorker};
use crate::config::GPU_ARCH;
use crate::fleet::Placements;
use crate::store::Digest;

/// Returns each set that has two or more builders. A set's key is the name of the extra builder that
/// compiles for the set.
pub fn builders_by_compiler<'b, 'a>(
    builders: &'b [Builder<'a>],
    placements: &Placements,
) -> BTreeMap<String, Vec<&'b Builder<'a>>> {
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    // A group that shares no ccache may be untrusted, and must not build the compiler that others run.
    let can_share = |builder: &&Builder| {
        builder.profile.can_share_its_build()
            && builder.workers.iter().all(|it| it.group.shares_ccache())
    };
    for builder in builders.iter().filter(can_share) {
        let mut inputs = builder.workers.iter().map(|worker| build_inputs(worker, placements));
        if let Some(first) = inputs.next().filter(|first| inputs.all(|other| other == *first)) {
            sets.entry((&builder.profile.name, &builder.script, first)).or_default().push(builder);
        }
    }
    let mut named = BTreeMap::new();
    for ((profile, ..), set) in sets.into_iter().filter(|(_, set)| set.len() > 1) {
        let mut name = format!("{profile}-build");
        while named.contains_key(&name) || builders.iter().any(|builder| builder.name == name) {
            name += "-2";
        }
        named.insert(name, set);
    }
    named
}

/// Hashes the inputs of a compiler build that depend on the worker and not on the profile: the CPU
/// architecture of the worker's host, and the environment variables of the worker's group.
fn build_inputs(worker: &BuilderWorker, placements: &Placements) -> Digest {
    let env = Vec::from_iter(worker.group.env.iter().filter(|(name, _)| &***name != GPU_ARCH));
    Digest::of_value(&(placements.get(worker.name).map(|it| it.host_arch), env))
}
