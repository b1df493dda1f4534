//! What stands between a host and another image for the workers that it has.

use std::collections::HashSet;

use bytesize::ByteSize;

use super::observe::Disk;
use super::{Bot, Finding, Machine, examine};
use crate::config::{Image, Loaded, Profile};
use crate::error::{Error, Result};
use crate::image::Lock;
use crate::worker;

/// How much larger than its archive a tree usually is.
const UNPACKED: u64 = 4;

/// What the vendors say of the image's SDKs with each GPU and the driver.
pub fn support(
    machine: &Machine,
    profiles: &[Loaded<Profile>],
    image: &Loaded<Image>,
) -> Vec<Finding> {
    let bot = |profile: &Loaded<Profile>| Bot {
        name: profile.name.clone(),
        profile: profile.clone(),
        image: image.clone(),
        workers: worker::plan(&profile.name, profile, &machine.host, &[]).map(|it| it.workers),
        mirror: Ok(String::new()),
    };
    let mut findings = examine(machine, &Vec::from_iter(profiles.iter().map(bot)));
    findings.retain(|finding| finding.check.ends_with("-support"));
    findings
}

/// The new layers are kept twice: in the store, and by the engine.
pub fn require_room(Machine { home, volumes, .. }: &Machine, old: &Lock, new: &Lock) -> Result<()> {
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

/// A layer is made again if any of its inputs is new.
fn new_bytes(old: &Lock, new: &Lock) -> u64 {
    let known: HashSet<_> = old.files().collect();
    let layers = new.roots.values().map(|root| &root.packages).chain([&new.packages]);
    let packages =
        layers.filter(|all| all.iter().any(|it| !known.contains(&it.file.sha256))).flatten();
    let inputs = new.inputs.values().filter(|input| !known.contains(&input.blob.sha256));
    let inputs = inputs.map(|input| input.blob.size * if input.directory { 1 } else { UNPACKED });
    packages.map(|package| package.file.size * UNPACKED).chain(inputs).sum()
}
