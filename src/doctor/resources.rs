//! Checks that each of a profile's workers gets a device, cores, memory and disk.

use std::num::NonZeroUsize;

use bytesize::{ByteSize, GIB};

use super::observe::Disk;
use super::{Finding, ObservedMachine, ObservedProfile};
use crate::ui;
use crate::worker::{self, MEMORY_TO_COMPILE, MEMORY_TO_LINK};

/// The estimated disk space for one image and one source.
const MIN_FREE_DISK: u64 = 5 * GIB;
/// The estimated disk space for one worker's source, build and installation.
const WORK_DISK: u64 = 20 * GIB;

pub fn workers(_: &ObservedMachine, bot: &ObservedProfile) -> Vec<Finding> {
    vec![match &bot.workers {
        Ok(workers) => Finding::ok(format!("a run has {}", ui::count(workers.len(), "worker"))),
        Err(error) => Finding::of_error(error, "edit the profile's `[gpu]`"),
    }]
}

pub fn cores(
    ObservedMachine { host, .. }: &ObservedMachine,
    bot: &ObservedProfile,
) -> Vec<Finding> {
    let workers @ [first, ..] = bot.workers() else { return Vec::new() };
    let each = bot.profile.limits.cores.map(NonZeroUsize::get);
    let (need, have) = (each.unwrap_or(1).saturating_mul(workers.len()), host.cpus.len());
    vec![if need > have {
        let cure = each.map_or("use a host with more cores", |_| "lower `limits.cores`");
        Finding::warning(format!("a run needs {need} cores, and the host has {have}"), cure)
    } else {
        Finding::ok(format!("each worker has {}", ui::count(first.share.cpus.0.len(), "core")))
    }]
}

pub fn memory(
    ObservedMachine { host, .. }: &ObservedMachine,
    bot: &ObservedProfile,
) -> Vec<Finding> {
    let workers @ [first, ..] = bot.workers() else { return Vec::new() };
    let each = first.share.memory;
    let (who, to_build) = match worker::builder(&bot.profile, workers) {
        Some(builder) => ("the shared build", builder.share.memory),
        None => ("each worker", each),
    };
    let found = format!("{who} has {}", ByteSize(to_build));
    let lacks = |need| to_build < need && bot.profile.script.is_none();
    let short = |work, need| format!("{found}, and {work} can take {}", ByteSize(need));
    let cure = "raise `limits.memory`; if the host has too little memory for all workers, run a few at a time with --gpu";
    vec![if each.saturating_mul(workers.len() as u64) > host.memory {
        let found = format!(
            "each worker has {}, and the host has {} in all",
            ByteSize(each),
            ByteSize(host.memory)
        );
        Finding::warning(found, "lower `limits.memory`")
    } else if lacks(MEMORY_TO_COMPILE) {
        Finding::failure(short("compiling one file of LLVM", MEMORY_TO_COMPILE), cure)
    } else if lacks(MEMORY_TO_LINK) {
        Finding::warning(short("linking clang", MEMORY_TO_LINK), cure)
    } else {
        Finding::ok(found)
    }]
}

pub fn disk(
    ObservedMachine { home, volumes, .. }: &ObservedMachine,
    bot: &ObservedProfile,
) -> Vec<Finding> {
    let work = WORK_DISK.saturating_mul(bot.workers().len() as u64);
    let in_volumes = work.saturating_add(bot.profile.limits.ccache.0);
    volumes
        .iter()
        .map(|disk| check_free_space(disk, in_volumes))
        .chain([check_free_space(home, 0)])
        .collect()
}

/// Checks a disk's free space. `wanted` is the size to which the workers' volumes can grow.
fn check_free_space(Disk { path, free, .. }: &Disk, wanted: u64) -> Finding {
    let found = format!("{} has {} free", path.display(), ByteSize(*free));
    if *free < MIN_FREE_DISK {
        let cure = format!("free at least {}; `botyard prune` may help", ByteSize(MIN_FREE_DISK));
        Finding::failure(found, cure)
    } else if *free < wanted {
        Finding::warning(
            format!("{found}, and the workers' volumes can grow to {}", ByteSize(wanted)),
            "lower `limits.ccache`, give the engine a larger disk as its `data-root`, or give a lab's group a `work-directory` and a `ccache-directory`",
        )
    } else {
        Finding::ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::Verdict;

    #[test]
    fn a_disk_that_is_nearly_full_fails_and_one_that_may_fill_warns() {
        let verdict = |free| {
            let disk =
                Disk { path: "/volumes".into(), free: free * GIB, is_writable: true, device: None };
            check_free_space(&disk, 40 * GIB).verdict
        };
        assert_eq!([4, 39, 40].map(verdict), [Verdict::Failure, Verdict::Warning, Verdict::Ok]);
    }
}
