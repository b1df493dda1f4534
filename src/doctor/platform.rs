//! Checks the prerequisites for building and starting an image: an engine, a CPU or qemu, and a mirror.

use super::version::version_numbers;
use super::{Finding, ObservedMachine, ObservedProfile};
use crate::config::Arch;
use crate::host::{Emulator, Gpu};
use crate::image::cannot_execute;
use crate::ui;

/// Each engine's name and oldest tested version.
const DOCKER: (&str, &str) = ("Docker", "20.10");
const PODMAN: (&str, &str) = ("Podman", "4.3");

pub fn engine(machine: &ObservedMachine) -> Vec<Finding> {
    match &machine.engine {
        Ok(engine) => {
            let kind = if engine.is_podman { PODMAN } else { DOCKER };
            let findings = check_engine(kind, &engine.version, &engine.missing_controllers);
            findings.into_iter().chain(engine.is_rootless.then(|| rootless(machine))).collect()
        }
        Err(error) => vec![Finding::of_error(error, "install Docker")],
    }
}

fn check_engine(
    (kind, oldest): (&str, &str),
    version: &str,
    missing_controllers: &[&str],
) -> Vec<Finding> {
    let mut findings = vec![match version_numbers(version) < version_numbers(oldest) {
        true => Finding::warning(
            format!("the engine's version, {version}, has not been tried"),
            format!("install {kind} {oldest} or newer"),
        ),
        false => Finding::ok(format!("{kind} {version} answers")),
    }];
    if !missing_controllers.is_empty() {
        findings.push(Finding::warning(
            format!("the engine cannot limit {}", ui::list(missing_controllers)),
            "enable those cgroup controllers, or delegate them to a rootless engine's user",
        ));
    }
    findings
}

/// Reports the limits of a rootless engine. Such an engine does not map the host's groups into
/// containers, and the engine's API has no option to keep the user's groups.
fn rootless(ObservedMachine { host, .. }: &ObservedMachine) -> Finding {
    let summary = "the engine is rootless: it can build images and run workers";
    if host.gpus.iter().any(Gpu::needs_a_group) {
        return Finding::failure(
            format!("{summary}, but cannot give them a GPU that only a group may open"),
            "use the engine that runs as root, or let everyone open the GPU's nodes",
        );
    }
    Finding::warning(
        format!("{summary}, but the workers stop at logout, and do not restart after a reboot"),
        "run `loginctl enable-linger`, and `botyard up` after each boot",
    )
}

pub fn execution(machine: &ObservedMachine, bot: &ObservedProfile) -> Vec<Finding> {
    let arch = bot.image.arch.unwrap_or(machine.arch);
    if bot.profile.cpu.aarch32 && machine.arch == Arch::Arm64 && !machine.has_32_bit_mode {
        return vec![Finding::failure(
            "the profile needs AArch32, which the host's CPU lacks",
            "use another host",
        )];
    }
    vec![check_execution(arch, machine.arch, machine.has_32_bit_mode, &machine.host.emulators)]
}

fn check_execution(
    arch: Arch,
    host: Arch,
    has_32_bit_mode: bool,
    emulators: &[Emulator],
) -> Finding {
    if arch == host || (arch.native_host() == host && has_32_bit_mode) {
        return Finding::ok(format!("the CPU runs {arch} programs"));
    }
    match emulators.iter().filter(|it| it.arch == arch).max_by_key(|it| it.works_in_containers) {
        Some(Emulator { name, works_in_containers: true, .. }) => Finding::warning(
            format!("{arch} programs run under {name}, many times slower than on their own CPU"),
            format!("for a real bot, use a host that runs {arch} itself"),
        ),
        Some(Emulator { name, .. }) => Finding::failure(
            format!("{name} is registered without the F flag, so containers cannot use it"),
            "run `sudo apt-get install qemu-user-static`, which registers it with that flag",
        ),
        None => Finding::of_error(&cannot_execute(arch, host), "install qemu"),
    }
}

pub fn mirror(_: &ObservedMachine, bot: &ObservedProfile) -> Vec<Finding> {
    vec![match &bot.mirror {
        Ok(url) => Finding::ok(format!("{url} has a signed index")),
        Err(error) => Finding::of_error(
            error,
            "set BOTYARD_MIRROR to a mirror that has the image's distribution",
        ),
    }]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::Verdict::{Failure, Ok, Warning};

    #[test]
    fn an_old_engine_or_one_that_drops_limits_gets_a_warning() {
        let verdicts = |version, missing| {
            check_engine(DOCKER, version, missing).iter().map(|it| it.verdict).collect::<Vec<_>>()
        };
        assert_eq!(verdicts("20.10.24+dfsg1", &[]), [Ok]);
        assert_eq!(verdicts("19.03.15", &[]), [Warning]);
        assert_eq!(verdicts("28.2.2", &["memory"]), [Ok, Warning]);
    }

    #[test]
    fn armhf_needs_a_32_bit_mode_or_a_qemu_that_containers_can_use() {
        for (host, has_32_bit_mode, qemu, verdict, words) in [
            (Arch::Arm64, true, None, Ok, "the CPU runs armhf"),
            (Arch::Arm64, false, None, Failure, "no 32-bit mode"),
            (Arch::Arm64, false, Some(true), Warning, "under qemu-arm"),
            (Arch::Amd64, true, None, Failure, "no emulator"),
            (Arch::Amd64, true, Some(false), Failure, "without the F flag"),
        ] {
            let emulator = qemu.map(|works_in_containers| Emulator {
                name: "qemu-arm".to_owned(),
                arch: Arch::Armhf,
                works_in_containers,
            });
            let finding = check_execution(Arch::Armhf, host, has_32_bit_mode, emulator.as_slice());
            assert!(finding.verdict == verdict && finding.found.contains(words), "{finding:?}");
        }
    }
}
