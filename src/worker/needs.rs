//! Finds the needs of a profile that a host cannot meet: a grant that the kernel's settings overrule, a
//! limit that the engine cannot set, or a feature that the processor lacks.

use crate::config::{Arch, CpuNeeds, Grant, Limits, Profile};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::host::{CpuFeatures, Host, KernelSettings};

/// `missing_controllers` are the cgroup controllers that the host's engine lacks.
pub fn unmet_needs(
    profile: &Profile,
    host: &Host,
    arch: Arch,
    missing_controllers: &[&str],
) -> Vec<Error> {
    let grants = profile.grants.iter().filter_map(|grant| unmet_grant(*grant, &host.kernel));
    let cpu = profile.cpu_needs().and_then(|needs| unmet_cpu(needs, &host.cpu_features, arch));
    let limits = missing_controllers.iter().filter_map(|it| unmet_limit(&profile.limits, it));
    grants.chain(cpu).chain(limits).collect()
}

/// Fails if the profile needs AArch32, and the host's Arm CPU has no 32-bit mode. This check is separate
/// from `unmet_needs` because it must run a command on the host: no file says whether the CPU has that
/// mode.
pub async fn require_aarch32(profile: &Profile, engine: &Engine) -> Result<()> {
    let is_needed = profile.cpu_needs().is_some_and(|needs| needs.aarch32);
    match is_needed && !engine.link.has_32_bit_mode(engine.arch).await? {
        true => Err(cpu_lacks("AArch32")),
        false => Ok(()),
    }
}

fn cpu_lacks(what: &str) -> Error {
    Error::environment(format!("the profile needs {what}, which the host's CPU lacks"))
        .hint("use another host")
}

fn unmet_grant(grant: Grant, kernel: &KernelSettings) -> Option<Error> {
    let (problem, hint) = match (grant, kernel.perf_event_paranoid, kernel.ptrace_scope) {
        (Grant::Perf, None, _) => (
            "the kernel has no performance events".to_owned(),
            "use a kernel with CONFIG_PERF_EVENTS",
        ),
        (Grant::Perf, Some(level @ 3..), _) => (
            format!("kernel.perf_event_paranoid is {level}"),
            "run `sudo sysctl kernel.perf_event_paranoid=2` on the host, and keep the setting in /etc/sysctl.d",
        ),
        (Grant::Ptrace, _, Some(3)) => (
            "kernel.yama.ptrace_scope is 3".to_owned(),
            "lower the setting in the host's /etc/sysctl.d, and reboot",
        ),
        _ => return None,
    };
    Some(
        Error::environment(format!("the grant `{grant}` would have no effect, because {problem}"))
            .hint(hint),
    )
}

fn unmet_cpu(needs: &CpuNeeds, has: &CpuFeatures, arch: Arch) -> Option<Error> {
    let lacks = |what: &str| Some(cpu_lacks(what));
    if needs.aarch32 && arch != Arch::Arm64 {
        return lacks("AArch32");
    } else if let Some(feature) =
        needs.features.iter().find(|feature| !has.names.contains(&***feature))
    {
        return lacks(&format!("the feature `{feature}`"));
    }
    match (needs.sve_bits?, has.sve_bits) {
        (_, None) => lacks("SVE"),
        (wanted, Some(found)) if wanted == found => None,
        (wanted, Some(found)) => Some(
            Error::environment(format!("the profile needs SVE vectors of {wanted} bits, and the host's have {found}"))
                .hint(format!("if the CPU has that length, run `sudo sysctl abi.sve_default_vector_length={}` on the host", wanted / 8)),
        ),
    }
}

fn unmet_limit(limits: &Limits, controller: &str) -> Option<Error> {
    let key = match controller {
        "cpuset" => limits.cores.map(|_| "cores"),
        "memory" => limits.memory.map(|_| "memory"),
        _ => (limits.processes != Limits::default().processes).then_some("processes"),
    }?;
    let problem =
        format!("the engine would ignore `{key}`, because it has no {controller} controller");
    Some(
        Error::environment(problem)
            .hint(format!("enable that cgroup controller for the engine, or remove `{key}`")),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_that_would_have_no_effect_is_named_with_its_cause() {
        let graviton = CpuFeatures { names: ["sve".to_owned()].into(), sve_bits: Some(256) };
        let kernel = KernelSettings {
            perf_event_paranoid: Some(4),
            ptrace_scope: Some(1),
            ..Default::default()
        };
        let host = Host { cpu_features: graviton, kernel, ..Host::default() };
        for (settings, arch, problem) in [
            ("grants = ['ptrace']\nlimits.cores = 2", Arch::Arm64, ""),
            ("grants = ['perf']", Arch::Arm64, "perf_event_paranoid is 4"),
            ("cpu = { aarch32 = true, features = ['SVE'], sve-bits = 256 }", Arch::Arm64, ""),
            ("cpu.aarch32 = true", Arch::Amd64, "needs AArch32"),
            ("cpu.features = ['sve2']", Arch::Arm64, "the feature `sve2`"),
            ("cpu.features = ['sve2']\ncompile-only = true", Arch::Arm64, ""),
            ("cpu.sve-bits = 128", Arch::Arm64, "128 bits, and the host's have 256"),
            ("limits.memory = '1GiB'", Arch::Arm64, "ignore `memory`"),
        ] {
            let profile = toml::from_str(&format!("image = 'a'\n{settings}")).unwrap();
            let said = String::from_iter(
                unmet_needs(&profile, &host, arch, &["memory"]).iter().map(Error::to_string),
            );
            assert!(
                said.contains(problem) && said.is_empty() == problem.is_empty(),
                "{settings}: {said}"
            );
        }
    }
}
