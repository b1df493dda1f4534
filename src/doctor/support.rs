//! Checks SDK versions against GPUs and drivers. The tables list what the vendors support officially.
//! Many other combinations work, so a mismatch is only a warning.

use super::version::version_numbers;
use super::{Finding, ObservedMachine, ObservedProfile};
use crate::config::{GpuArch, Sdk, SdkKind, SdkSource, family};
use crate::pipeline::pairs;

/// An SDK's major and minor version.
type Version = (u32, u32);
const NO_MINIMUM: Version = (0, 0);
const NO_MAXIMUM: Version = (u32::MAX, 0);

/// The first and last SDK version that supports each architecture. The sources are ROCm's compatibility
/// matrices for its packages, LLVM's `NVPTXTargetParser.def`, and NVIDIA's notice of the architectures
/// that CUDA 13 dropped.
const GPUS: [(&[&str], Version, Version); 21] = [
    (&["gfx900"], NO_MINIMUM, (4, 5)),
    (&["gfx906"], NO_MINIMUM, (6, 3)),
    (&["gfx908", "gfx90a", "gfx1030"], NO_MINIMUM, NO_MAXIMUM),
    (&["gfx942", "gfx1100"], (6, 0), NO_MAXIMUM),
    (&["gfx1101", "gfx1200", "gfx1201"], (6, 4), NO_MAXIMUM),
    (&["gfx950"], (7, 0), NO_MAXIMUM),
    (&["sm_30", "sm_32"], NO_MINIMUM, (10, 2)),
    (&["sm_35", "sm_37"], NO_MINIMUM, (11, 8)),
    (&["sm_50", "sm_52", "sm_53"], NO_MINIMUM, (12, 9)),
    (&["sm_60", "sm_61"], (8, 0), (12, 9)),
    (&["sm_70"], (9, 0), (12, 9)),
    (&["sm_75"], (10, 0), NO_MAXIMUM),
    (&["sm_80"], (11, 0), NO_MAXIMUM),
    (&["sm_86"], (11, 1), NO_MAXIMUM),
    (&["sm_87"], (11, 4), NO_MAXIMUM),
    (&["sm_89", "sm_90"], (11, 8), NO_MAXIMUM),
    (&["sm_100", "sm_120"], (12, 8), NO_MAXIMUM),
    (&["sm_101"], (12, 8), (12, 9)),
    (&["sm_103", "sm_121"], (12, 9), NO_MAXIMUM),
    (&["sm_88", "sm_110"], (13, 0), NO_MAXIMUM),
    (&["sm_107"], (13, 4), NO_MAXIMUM),
];

/// The module version of each of AMD's `amdgpu-dkms` packages, with the first and last ROCm that AMD's
/// driver matrix lists for the package. `NO_MAXIMUM` stands for the newest ROCm in that matrix.
const AMD_DRIVERS: [([u32; 2], Version, Version); 8] = [
    ([6, 2], (5, 5), (6, 1)),
    ([6, 3], (5, 6), (6, 2)),
    ([6, 7], (5, 7), (6, 4)),
    ([6, 8], (6, 0), (7, 0)),
    ([6, 10], (6, 1), (7, 0)),
    ([6, 12], (6, 1), (7, 2)),
    ([6, 14], (6, 2), NO_MAXIMUM),
    ([6, 16], (6, 3), NO_MAXIMUM),
];

/// The driver that shipped with each CUDA toolkit, from NVIDIA's release notes. The driver of CUDA N.0
/// runs programs built with any N.x toolkit, but cannot compile the PTX of a later toolkit.
const NVIDIA_DRIVERS: [(Version, u32); 24] = [
    ((11, 0), 450),
    ((11, 1), 455),
    ((11, 2), 460),
    ((11, 3), 465),
    ((11, 4), 470),
    ((11, 5), 495),
    ((11, 6), 510),
    ((11, 7), 515),
    ((11, 8), 520),
    ((12, 0), 525),
    ((12, 1), 530),
    ((12, 2), 535),
    ((12, 3), 545),
    ((12, 4), 550),
    ((12, 5), 555),
    ((12, 6), 560),
    ((12, 8), 570),
    ((12, 9), 575),
    ((13, 0), 580),
    ((13, 1), 590),
    ((13, 2), 595),
    ((13, 3), 610),
    ((13, 4), 615),
    ((13, 5), 620),
];

pub fn gpus(machine: &ObservedMachine, bot: &ObservedProfile) -> Vec<Finding> {
    if let Err(error) = bot.profile.fits(&bot.image, machine.arch) {
        return vec![Finding::of_error(&error, "change the profile's `image`")];
    }
    let unknown = bot.workers().iter().filter_map(|it| it.require_arch(&bot.profile).err());
    let mut findings: Vec<Finding> =
        unknown.map(|error| Finding::of_error(&error, "set the GPU's architecture")).collect();
    for sdk in sdks(bot) {
        let archs = bot.workers().iter().filter_map(|worker| worker.arch(&bot.profile));
        findings.extend(archs.map(|arch| check_gpu(&arch, &sdk)));
    }
    findings
}

/// Reports combinations of clang and an SDK that are known not to work. Unlike a mismatch with the
/// vendors' tables, these are failures.
pub fn compiler(_: &ObservedMachine, bot: &ObservedProfile) -> Vec<Finding> {
    let conflicts = pairs::conflicts(&bot.profile, &bot.image);
    if conflicts.is_empty() && sdks(bot).next().is_some() {
        return vec![Finding::ok("no clang is known to fail with the image's SDKs")];
    }
    conflicts.iter().map(|error| Finding::of_error(error, "")).collect()
}

pub fn driver(
    ObservedMachine { host, .. }: &ObservedMachine,
    bot: &ObservedProfile,
) -> Vec<Finding> {
    let check = |sdk: Sdk| match sdk.kind {
        _ if bot.workers().is_empty() => None,
        SdkKind::Rocm => Some(check_amd_driver(host.amd_driver.as_deref(), &sdk)),
        SdkKind::Cuda => Some(check_nvidia_driver(&host.nvidia_driver.as_ref()?.version, &sdk)),
    };
    sdks(bot).filter_map(check).collect()
}

/// Returns the image's SDKs for the profile's GPU vendor.
fn sdks(bot: &ObservedProfile) -> impl Iterator<Item = Sdk> {
    let kind = bot.profile.sdk_kind();
    bot.image.sdks().filter(move |sdk| Some(sdk.kind) == kind)
}

fn version_of(sdk: &Sdk) -> Version {
    let [major, minor, _] = sdk.keys.version.numbers();
    (major, minor)
}

fn check_gpu(arch: &GpuArch, sdk: &Sdk) -> Finding {
    if let Some(tarball) = sdk.keys.therock.as_ref().filter(|it| !family::serves(it, arch)) {
        let cure = format!("set `therock = \"{}\"` in the image", family::serving([arch]));
        return Finding::warning(format!("{sdk} for {tarball} has no libraries for {arch}"), cure);
    }
    if matches!(sdk.source(), Ok(SdkSource::TheRock(_))) && family::has_tarball(arch) {
        return Finding::ok(format!("{sdk} supports {arch}"));
    }
    match GPUS.iter().find(|(names, ..)| names.contains(&&**arch)) {
        Some((_, first, last)) => check_version_range(arch, sdk, *first, *last),
        None => Finding::warning(
            format!("{sdk} is not known to support {arch}"),
            "check the SDK's release notes, or try a run",
        ),
    }
}

fn check_amd_driver(driver: Option<&str>, sdk: &Sdk) -> Finding {
    let Some(driver) = driver else {
        return Finding::ok("the driver is the kernel's own, which AMD's table does not cover");
    };
    match AMD_DRIVERS.iter().find(|(start, ..)| version_numbers(driver).starts_with(start)) {
        Some((_, first, last)) => {
            check_version_range(&format!("amdgpu {driver}"), sdk, *first, *last)
        }
        None => Finding::ok(format!("the driver is amdgpu {driver}, which is not in the table")),
    }
}

fn check_version_range(what: &str, sdk: &Sdk, first: Version, last: Version) -> Finding {
    let advice = match version_of(sdk) {
        version if version < first => format!("{}.{} or newer", first.0, first.1),
        version if version > last => format!("{}.{} or older", last.0, last.1),
        _ => return Finding::ok(format!("{sdk} supports {what}")),
    };
    let cure = format!("give the image {advice} in its `[[{}]]`", sdk.kind);
    Finding::warning(format!("{sdk} does not support {what}"), cure)
}

fn check_nvidia_driver(driver: &str, sdk: &Sdk) -> Finding {
    let needed = |version: Version| {
        let known = NVIDIA_DRIVERS.iter().rfind(|(toolkit, _)| *toolkit <= version);
        known.map_or(0, |(_, driver)| *driver)
    };
    let (major, minor) = version_of(sdk);
    let found = match version_numbers(driver).first().copied().unwrap_or(0) {
        have if have < needed((major, 0)) => format!("cannot run the programs of {sdk}"),
        have if have < needed((major, minor)) => format!("cannot compile the PTX of {sdk}"),
        _ => return Finding::ok(format!("{sdk} supports the driver {driver}")),
    };
    let cure = format!("install the driver {} or newer", needed((major, minor)));
    Finding::warning(format!("the driver {driver} {found}"), cure)
}
