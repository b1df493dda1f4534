//! Checks whether a host's existing workers can move to a new image.

use std::collections::HashSet;

use bytesize::ByteSize;

use super::observe::Disk;
use super::{Finding, ObservedMachine, ObservedProfile, examine};
use crate::config::{Image, Loaded, Profile};
use crate::error::{Error, Result};
use crate::image::Lock;
use crate::worker;

/// The typical ratio of an unpacked tree's size to its archive's size.
const UNPACKED_RATIO: u64 = 4;

/// Checks the image's SDKs against each GPU, the driver and clang.
pub fn support(
    machine: &ObservedMachine,
    profiles: &[Loaded<Profile>],
    image: &Loaded<Image>,
) -> Vec<Finding> {
    let bot = |profile: &Loaded<Profile>| ObservedProfile {
        name: profile.name.clone(),
        profile: profile.clone(),
        image: image.clone(),
        workers: worker::plan(&profile.name, profile, &machine.host, &[]).map(|it| it.workers),
        lock: Ok(None),
        mirror: Ok(String::new()),
    };
    let mut findings = examine(machine, &Vec::from_iter(profiles.iter().map(bot)));
    findings.retain(|finding| finding.check.ends_with("-support"));
    findings
}

/// Fails if a disk is too small for the new layers. Both the store and the engine keep a copy.
pub fn require_disk_space(
    ObservedMachine { home, volumes, .. }: &ObservedMachine,
    old: &Lock,
    new: &Lock,
) -> Result<()> {
    let copies = if volumes.as_ref().is_some_and(|it| it.device == home.device) { 2 } else { 1 };
    let needed = copies * new_bytes(old, new);
    match [home].into_iter().chain(volumes).find(|disk| disk.free < needed) {
        Some(Disk { path, free, .. }) => Err(Error::environment(format!(
            "too little disk for both images: the new one needs about {}, and {} has {}",
            ByteSize(needed),
            path.display(),
            ByteSize(*free)
        ))
        .hint("`botyard prune` may help")),
        None => Ok(()),
    }
}

/// Estimates the size of the new layers. A layer is rebuilt if any of its inputs is new.
fn new_bytes(old: &Lock, new: &Lock) -> u64 {
    let known: HashSet<_> = old.files().collect();
    let layers = new.roots.values().map(|root| &root.packages[..]).chain(new.layers_of_packages());
    let packages =
        layers.filter(|all| all.iter().any(|it| !known.contains(&it.file.sha256))).flatten();
    let inputs = new.inputs.values().filter(|input| !known.contains(&input.blob.sha256));
    let inputs =
        inputs.map(|input| input.blob.size * if input.directory { 1 } else { UNPACKED_RATIO });
    let base = new
        .base
        .iter()
        .flat_map(|base| base.blobs())
        .filter(|layer| !known.contains(&layer.sha256));
    packages
        .map(|package| package.file.size * UNPACKED_RATIO)
        .chain(inputs)
        .chain(base.map(|layer| layer.size))
        .sum()
}
