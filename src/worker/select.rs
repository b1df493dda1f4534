//! Selects the devices that match a profile. If no device matches, explains why.

use std::collections::BTreeSet;

use crate::config::{GpuSelector, Profile};
use crate::error::{Error, Result};
use crate::host::{Gpu, Host, Problem};
use crate::ui;

/// Returns the GPU of each of the profile's workers on this host, or a single `None` if the profile
/// uses no GPU. Fails unless each entry of `only` matches a usable GPU.
pub fn devices<'a>(
    profile: &Profile,
    host: &'a Host,
    only: &[String],
    warnings: &mut Vec<String>,
) -> Result<Vec<Option<&'a Gpu>>> {
    let Some(selector) = profile.devices() else {
        if only.is_empty() {
            return Ok(vec![None]);
        }
        return Err(Error::input("--gpu was given, and the run uses no GPU").hint(
            match profile.gpu {
                Some(_) => "--gpu-arch says what a compile-only run compiles for",
                None => "give the profile a `[gpu]` table",
            },
        ));
    };
    warnings.extend(host.warnings.iter().cloned());
    let (usable, broken): (Vec<&Gpu>, Vec<&Gpu>) = host
        .gpus
        .iter()
        .filter(|gpu| matches_selector(selector, gpu))
        .partition(|gpu| gpu.problem.is_none());

    let unmatched = only.iter().find(|word| !usable.iter().any(|gpu| gpu.is_selected_by(word)));
    if usable.is_empty() || unmatched.is_some() {
        let broken =
            broken.iter().find(|gpu| unmatched.is_none_or(|word| gpu.is_selected_by(word)));
        return Err(no_match(selector, unmatched, broken.copied(), host));
    }
    let excluded = broken.into_iter().filter(|gpu| is_excluded(gpu));
    warnings.extend(excluded.map(|gpu| format!("no worker can use {}", describe_problem(gpu))));
    Ok(usable.into_iter().map(Some).collect())
}

/// Returns whether the driver excludes the GPU. An administrator excludes a GPU on purpose, so an
/// excluded GPU does not fail a run.
fn is_excluded(gpu: &Gpu) -> bool {
    matches!(gpu.problem, Some(Problem::Excluded))
}

/// Returns the GPUs that match the profile but have a problem.
pub fn unusable<'a>(profile: &Profile, host: &'a Host) -> impl Iterator<Item = &'a Gpu> {
    let names_archs = profile.devices().is_some_and(|selector| !selector.arch.is_empty());
    let cards = host.unusable.iter().filter(move |card| names_archs || !card.may_be_for_display);
    let all = host.gpus.iter().chain(cards.filter_map(|card| card.gpu.as_ref()));
    let broken = all.filter(|gpu| gpu.problem.is_some() && !is_excluded(gpu));
    broken.filter(|gpu| profile.devices().is_some_and(|selector| matches_selector(selector, gpu)))
}

pub fn matches_selector(selector: &GpuSelector, gpu: &Gpu) -> bool {
    gpu.vendor == selector.vendor
        && (selector.arch.is_empty()
            || gpu.arch.as_ref().is_some_and(|it| selector.arch.contains(it)))
}

pub fn no_match(
    selector: &GpuSelector,
    word: Option<&String>,
    broken: Option<&Gpu>,
    host: &Host,
) -> Error {
    let mut wanted =
        format!("the profile takes {} GPUs", selector.vendor.to_string().to_uppercase());
    if !selector.arch.is_empty() {
        wanted += &format!(" of {}", ui::list(&selector.arch));
    }
    wanted.extend(word.map(|word| format!(", `{word}` is asked for")));
    let found = match (broken, host.gpus.len()) {
        (Some(gpu), _) => format!("no worker can use {}", describe_problem(gpu)),
        (None, 0) => match host.unusable.first() {
            Some(it) => format!("no worker can use {}: {}", it.id, it.problem),
            None => "the host has no GPU".to_owned(),
        },
        (None, _) if word.is_some() => {
            format!("the host has {}", ui::list(host.gpus.iter().map(|gpu| &gpu.id)))
        }
        (None, _) => format!("the host has only {}", ui::list(kinds(host))),
    };
    Error::environment(format!("no matching GPU: {wanted}, and {found}")).hint_if(
        host.warnings
            .first()
            .cloned()
            .or(Some("`botyard gpus` lists what the host has".to_owned())),
    )
}

/// Returns the vendor and architecture of each kind of GPU on the host, such as `AMD gfx90a`.
fn kinds(host: &Host) -> BTreeSet<String> {
    let kind = |gpu: &Gpu| {
        let arch = gpu.arch.as_deref().unwrap_or("of an unknown architecture");
        format!("{} {arch}", gpu.vendor.to_string().to_uppercase())
    };
    host.gpus.iter().map(kind).collect()
}

pub fn describe_problem(gpu: &Gpu) -> String {
    gpu.problem.iter().map(|problem| format!("{}: {problem}", gpu.id)).collect()
}
