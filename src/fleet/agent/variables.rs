//! The environment variables of a long-lived worker's steps.

use std::collections::BTreeMap;

use super::NamedTexts;
use crate::config::{GPU_ARCH, Image, Lab, Name, Profile, SdkKind};
use crate::deployed::Digests;
use crate::image::{self, Lock, WORK};
use crate::store::Digest;
use crate::worker::Share;

/// Each variable's new value. `None` removes the variable.
pub type VariableChanges = BTreeMap<String, Option<String>>;

/// Returns the variables from which `reproduce` can recreate a build's environment.
pub fn provenance(lab: &Lab, image: Digest, deployed: Digests) -> NamedTexts {
    let mut facts = vec![
        ("BOTYARD_IMAGE", image.to_string()),
        ("BOTYARD_LOCK", deployed.lock.to_string()),
        ("BOTYARD_PROFILE", deployed.profile.to_string()),
    ];
    facts.extend(lab.deployed_url.iter().map(|url| ("BOTYARD_DEPLOYED", url.to_string())));
    facts
}

/// Adapts `env`, the environment of a one-off run's container, for a long-lived worker. The master
/// prints the variables at the top of each step's log, and keeps that log permanently.
pub fn add_worker_variables(
    env: &mut BTreeMap<String, String>,
    share: &Share,
    (profile, image): (&Profile, &Image),
    provenance: NamedTexts,
) {
    // In a long-lived worker, ccache's statistics log would grow without limit.
    env.remove("CCACHE_STATSLOG");
    let usual = [
        ("BUILDBOT_JOBS", share.jobs.to_string()),
        // Without these options, ccache misses on every file that uses LLVM's precompiled headers.
        ("CCACHE_SLOPPINESS", "pch_defines,time_macros".to_owned()),
    ];
    let mut for_scripts = for_amd_scripts(env.get(GPU_ARCH), profile, image);
    for_scripts.push(("NINJAOPT", format!("-j{}", share.jobs)));
    let is_unset = |(name, _): &(&str, String)| !image.env.keys().any(|it| &**it == *name);
    for (name, value) in
        usual.into_iter().chain(for_scripts.into_iter().filter(is_unset)).chain(provenance)
    {
        env.entry(name.to_owned()).or_insert(value);
    }
}

/// Returns the variables that upstream's AMD scripts read. The scripts' defaults suit only AMD's own machines.
fn for_amd_scripts(arch: Option<&String>, profile: &Profile, image: &Image) -> NamedTexts {
    let Some(gpu) = profile.gpu.as_ref().filter(|gpu| gpu.vendor.sdk() == Some(SdkKind::Rocm))
    else {
        return NamedTexts::new();
    };
    let mut variables = vec![
        ("BUILDBOT_ROOT", format!("{WORK}/buildbot-root")),
        ("EXTERNAL_DIR", "/Externals".to_owned()),
    ];
    if let Some(own) = arch.map(String::as_str) {
        let extra = gpu.extra_arch.iter().map(|it| &**it).filter(|it| *it != own);
        variables.push(("AMDGPU_ARCHS", Vec::from_iter([own].into_iter().chain(extra)).join(";")));
    }
    // OpenMP's plugin opens libhsa by name, and so needs `LD_LIBRARY_PATH`. But that variable could make
    // a HIP program load a different ROCm from the one that the program was linked with. If the image
    // has several ROCm versions, the variable is therefore set only for OpenMP builds.
    if image.rocm.len() == 1 || (image.rocm.len() > 1 && profile.build.has_openmp()) {
        variables.push(("LD_LIBRARY_PATH", "/opt/rocm/lib".to_owned()));
    }
    variables
}

/// Returns the changes that turn `main`, the variables of a worker's container, into `extra`, the
/// variables of another profile that the worker serves. That profile gets a work directory of its own.
pub fn changes_for_extra(
    main: &BTreeMap<String, String>,
    mut extra: BTreeMap<String, String>,
    profile: &Name,
    lock: &Lock,
) -> VariableChanges {
    extra.insert("BOTYARD_WORK".to_owned(), format!("{WORK}/profiles/{profile}"));
    let of_image = image::environment(lock);
    let differing =
        main.keys().chain(extra.keys()).filter(|name| main.get(*name) != extra.get(*name));
    differing.map(|name| (name.clone(), extra.get(name).or(of_image.get(name)).cloned())).collect()
}
