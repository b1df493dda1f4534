//! Adapts a case to this host's resources and GPUs, and to the steps and tests that the user selected.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use super::{Case, ReplayOptions};
use crate::config::{GPU_ARCH, GpuSelector, Limits, Profile, Sdk, Setting, Size};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::host::{Gpu, Host};
use crate::pipeline::{Part, Range, Script, literal};
use crate::record::without_version;
use crate::run::Job;
use crate::worker::{self, Worker};

/// Linux limits one environment variable to 128 KiB.
const LONGEST_FILTER: usize = 100_000;

pub fn adapted_profile(
    case: &Case,
    options: &ReplayOptions,
    host: &Host,
    engine: &Engine,
) -> Result<Profile> {
    let mut profile = Profile { limits: limits(case, host, engine), ..case.profile.clone() };
    // With NVIDIA's container runtime, this variable would give the container more devices.
    profile.env.retain(|name, _| &**name != "NVIDIA_VISIBLE_DEVICES");
    let mut env = Vec::new();
    if options.is_compile_only {
        profile.compile_only = true;
        env.extend(case.gpu_arch.iter().map(|arch| (GPU_ARCH, arch.to_string())));
    }
    if options.only_failed {
        env.extend(lit_filter(case).into_iter().flatten());
    }
    for (name, value) in env {
        profile.env.insert(name.parse().map_err(Error::input)?, Setting::Text(value));
    }
    Ok(profile)
}

/// Returns the original's limits, without any that this host cannot meet. The limits on processes,
/// core dumps and ccache are capped at their defaults.
fn limits(case: &Case, host: &Host, engine: &Engine) -> Limits {
    let (usual, asked) = (Limits::default(), case.profile.limits.clone());
    let share = case.share.as_ref();
    let cores = share.map_or(asked.cores, |it| NonZeroUsize::new(it.cpus.0.len()));
    let memory = share.map(|it| Size(it.memory)).or(asked.memory);
    let (has_cores, has_memory) = (
        cores.is_none_or(|it| it.get() <= host.cpus.len()),
        memory.is_none_or(|it| it.0 <= worker::usable_memory(host)),
    );
    let if_room = |jobs: Option<NonZeroUsize>| jobs.filter(|_| has_cores && has_memory);
    let (can_limit, ceilings) = (|it| !engine.missing_controllers.contains(&it), &engine.ceilings);
    Limits {
        cores: cores.filter(|_| has_cores && can_limit("cpuset")),
        memory: memory.filter(|_| has_memory && can_limit("memory")),
        open_files: asked.open_files.filter(|count| count.get() as u64 <= ceilings.open_files),
        locked_memory: asked.locked_memory.filter(|size| size.0 <= ceilings.locked_memory),
        jobs: if_room(share.map_or(asked.jobs, |it| NonZeroUsize::new(it.jobs))),
        link_jobs: if_room(share.map_or(asked.link_jobs, |it| NonZeroUsize::new(it.link_jobs))),
        processes: if can_limit("pids") {
            asked.processes.min(usual.processes)
        } else {
            usual.processes
        },
        core_dump: Size(asked.core_dump.0.min(usual.core_dump.0).min(ceilings.core_dump)),
        ccache: Size(asked.ccache.0.min(usual.ccache.0)),
        ..asked
    }
}

/// Returns the variables that restrict lit to the failed tests. lit runs once for each SDK, so the
/// patterns match any SDK version. A Ninja target may also start lit for a suite with no matching test,
/// so empty runs are allowed. Returns `None` if no test failed, or if the filter would be too long.
pub fn lit_filter(case: &Case) -> Option<[(&'static str, String); 2]> {
    let patterns = case.original.failed_tests.iter().map(|test| {
        let name = test.name.replace('\0', "");
        let blank = |name: String, sdk: Sdk| without_version(&name, Some(&sdk.name()));
        literal(&case.lock.image.sdks().fold(name, blank)).replace(r"\*", ".*")
    });
    let patterns = Vec::from_iter(BTreeSet::from_iter(patterns)).join("|");
    let own = case.profile.env.iter().find(|(name, _)| &***name == "LIT_OPTS");
    let options =
        format!("--allow-empty-runs {}", own.map(|(_, it)| it.to_string()).unwrap_or_default());
    (1..LONGEST_FILTER).contains(&patterns.len()).then(|| {
        [("LIT_FILTER", format!("^({patterns})$")), ("LIT_OPTS", options.trim().to_owned())]
    })
}

pub fn range(case: &Case, options: &ReplayOptions, script: &Script) -> Result<Range> {
    let failing = BTreeSet::from_iter(case.original.steps_with_failures());
    let mut known = script.steps.iter().map(|it| &*it.name).filter(|it| failing.contains(it));
    let are_all_in_script = failing.iter().all(|name| script.has_step(name));
    let last = match options {
        ReplayOptions { ends_at_failure: true, .. } => known.next(),
        ReplayOptions { only_failed: true, .. } if are_all_in_script => known.next_back(),
        _ => None,
    };
    let last = last.or(case.last_step.as_deref().filter(|name| script.has_step(name)));
    let is_narrowed = options.only_failed && are_all_in_script && !failing.is_empty();
    Ok(script.range(None, last)?.skipping(|step| {
        case.is_shared_build && step.part == Part::Test
            || is_narrowed && step.runs_tests && !failing.contains(&*step.name)
    }))
}

/// Returns one worker for each suitable device.
pub fn workers(
    case: &Case,
    options: &ReplayOptions,
    Job { profile, host, .. }: &Job,
) -> Result<Vec<Worker>> {
    let plan = |gpu: Option<Gpu>| {
        let alone = Host { gpus: Vec::from_iter(gpu), ..host.clone() };
        let selector = profile.devices().filter(|_| !case.is_shared_build).cloned();
        let gpu = selector.map(|selector| GpuSelector { arch: Vec::new(), ..selector });
        let plan =
            worker::plan(&profile.name, &Profile { gpu, ..profile.value.clone() }, &alone, &[]);
        Ok(plan?.workers.remove(0))
    };
    let Some(selector) = profile.devices().filter(|_| !case.is_shared_build) else {
        return match options.gpu {
            Some(_) => Err(Error::input("--gpu was given, and the original used no GPU")),
            None => Ok(vec![plan(None)?]),
        };
    };
    let usable =
        host.gpus.iter().filter(|gpu| gpu.vendor == selector.vendor && gpu.problem.is_none());
    let (matching, others): (Vec<&Gpu>, Vec<&Gpu>) = usable.partition(|gpu| match &options.gpu {
        Some(word) => gpu.is_selected_by(word),
        None => case.gpu_arch.is_none() || gpu.arch == case.gpu_arch,
    });
    if matching.is_empty() {
        return Err(no_match(case, options, selector.vendor.to_string().to_uppercase(), &others));
    }
    let with_arch =
        |gpu: &Gpu| Gpu { arch: gpu.arch.clone().or(case.gpu_arch.clone()), ..gpu.clone() };
    matching.into_iter().map(|gpu| plan(Some(with_arch(gpu)))).collect()
}

fn no_match(case: &Case, options: &ReplayOptions, vendor: String, others: &[&Gpu]) -> Error {
    let wanted = options.gpu.as_deref().or(case.gpu_arch.as_deref()).unwrap_or("GPU");
    let mut hints = Vec::new();
    if case.profile.script.is_none() {
        hints.push(
            "--compile-only builds the compiler and the tests without a GPU. That shows a failure to \
             compile or link, and cannot show a wrong result, a crash or a hang on the GPU"
                .to_owned(),
        );
    }
    hints.extend(others.first().map(|gpu| format!("--gpu {} runs on another kind of GPU", gpu.id)));
    Error::environment(format!("no matching GPU: the host has no usable {vendor} {wanted}"))
        .hint_if(Some(hints.join("\nhint: ")).filter(|it| !it.is_empty()))
}
