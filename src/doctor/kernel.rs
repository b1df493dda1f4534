//! Checks the kernel's settings, and whether the host can give a profile its grants, limits and CPU
//! features.

use super::{Finding, ObservedMachine, ObservedProfile};
use crate::host::KernelSettings;
use crate::worker::{self, Sandbox};

/// The highest `vm.mmap_rnd_bits` that the sanitizers' memory layouts support.
const SANITIZER_BITS: i32 = 28;

pub fn address_randomization(machine: &ObservedMachine) -> Vec<Finding> {
    vec![check_random_bits(machine.host.kernel.mmap_rnd_bits)]
}

fn check_random_bits(bits: Option<i32>) -> Finding {
    match bits {
        None => Finding::ok("only root can read vm.mmap_rnd_bits, which the sanitizers depend on"),
        Some(bits @ ..=SANITIZER_BITS) => {
            Finding::ok(format!("vm.mmap_rnd_bits is {bits}, which suits the sanitizers"))
        }
        Some(bits) => Finding::warning(
            format!(
                "vm.mmap_rnd_bits is {bits}, so the sanitizers of LLVM 17 and older crash, and newer ones restart each test"
            ),
            format!(
                "for a sanitizer bot, run `sudo sysctl vm.mmap_rnd_bits={SANITIZER_BITS}`, and keep the setting in /etc/sysctl.d"
            ),
        ),
    }
}

pub fn selinux(ObservedMachine { host, engine, .. }: &ObservedMachine) -> Vec<Finding> {
    vec![check_selinux(
        &host.kernel,
        engine.as_ref().is_ok_and(|it| it.has_selinux),
        !host.gpus.is_empty(),
    )]
}

fn check_selinux(kernel: &KernelSettings, engine_uses_it: bool, has_gpus: bool) -> Finding {
    if !kernel.enforces_selinux || !engine_uses_it {
        Finding::ok("SELinux does not confine the containers")
    } else if has_gpus && !kernel.selinux_allows_devices {
        Finding::failure(
            "SELinux keeps containers from opening a GPU",
            "run `sudo setsebool -P container_use_devices 1`",
        )
    } else {
        Finding::warning(
            "SELinux keeps containers out of the host's files, unless the files have a container's label",
            "run `sudo chcon -R -t container_file_t` on each group's mounts and directories",
        )
    }
}

pub fn settings(
    ObservedMachine { host, arch, engine, .. }: &ObservedMachine,
    bot: &ObservedProfile,
) -> Vec<Finding> {
    let Ok(engine) = engine else { return Vec::new() };
    let mut problems = worker::unmet_needs(&bot.profile, host, *arch, &engine.missing_controllers);
    problems.extend(
        bot.workers()
            .first()
            .and_then(|it| Sandbox::of(&bot.profile, &it.share, &engine.ceilings).err()),
    );
    if bot.profile.devices().is_some_and(|selector| selector.vulkan) {
        let without_cdi = bot
            .workers()
            .iter()
            .flat_map(|it| &it.gpu)
            .filter(|gpu| worker::cdi_name(gpu, &engine.cdi_devices).is_none());
        problems.extend(
            without_cdi.filter_map(|gpu| {
                worker::driver_files(gpu, host.nvidia_driver.as_ref(), true).err()
            }),
        );
    }
    match &problems[..] {
        [] => vec![Finding::ok("the host provides the profile's grants, limits and CPU features")],
        problems => {
            problems.iter().map(|error| Finding::of_error(error, "edit the profile")).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::Verdict::{Failure, Ok, Warning};

    #[test]
    fn more_random_bits_than_the_sanitizers_allow_for_get_a_warning() {
        assert_eq!(
            [None, Some(18), Some(28), Some(32)].map(|it| check_random_bits(it).verdict),
            [Ok, Ok, Ok, Warning]
        );
    }

    #[test]
    fn selinux_fails_only_where_it_keeps_a_container_from_a_gpu() {
        for (enforces_selinux, engine_uses_it, selinux_allows_devices, has_gpus, verdict) in [
            (false, true, false, true, Ok),
            (true, false, false, true, Ok),
            (true, true, false, true, Failure),
            (true, true, true, true, Warning),
            (true, true, false, false, Warning),
        ] {
            let kernel =
                KernelSettings { enforces_selinux, selinux_allows_devices, ..Default::default() };
            assert_eq!(check_selinux(&kernel, engine_uses_it, has_gpus).verdict, verdict);
        }
    }
}
