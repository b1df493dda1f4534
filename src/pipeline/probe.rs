//! The probe, which a worker must pass before doing any work. The probe checks the GPU, and what the
//! profile needs from the CPU. It is separate from the pipeline's script, so it also runs before a custom
//! script and before any range of steps.

use super::render::{SDK_FLAGS, quote};
use crate::config::{CpuNeeds, GpuSelector, Probe, Profile, ScriptFile};

const FUNCTIONS: &str = include_str!("probe.sh");
const KERNEL: &str = include_str!("probe.cu");

/// A profile's probes, as bash scripts. A script is empty if there is nothing to check.
#[derive(Clone, Default)]
pub struct Probes {
    with_gpu: String,
    without_gpu: String,
}

impl Probes {
    pub fn of(profile: &Profile) -> Self {
        let of_cpu = Vec::from_iter(profile.cpu_needs().into_iter().flat_map(cpu_checks));
        let of_gpu =
            Vec::from_iter(profile.gpu.iter().flat_map(|gpu| gpu_checks(gpu, profile.probe())));
        Self {
            with_gpu: script(profile, &[&*of_cpu, &*of_gpu].concat()),
            without_gpu: script(profile, &of_cpu),
        }
    }

    pub fn for_worker(&self, has_gpu: bool) -> &str {
        if has_gpu { &self.with_gpu } else { &self.without_gpu }
    }
}

fn cpu_checks(CpuNeeds { aarch32, features, sve_bits }: &CpuNeeds) -> Vec<String> {
    let mut checks = Vec::from_iter(aarch32.then(|| "require_aarch32".to_owned()));
    checks.extend(features.iter().map(|feature| format!("require_cpu_feature {feature}")));
    checks.extend(sve_bits.map(|bits| format!("require_sve_bits {bits}")));
    checks
}

fn gpu_checks(GpuSelector { vendor, .. }: &GpuSelector, probe: Probe) -> [String; 3] {
    let launch = match probe {
        Probe::Kernel(false) => "echo 'No kernel was asked for.'".to_owned(),
        Probe::Kernel(true) => format!("launch_kernel {vendor} {}", quote(KERNEL)),
        Probe::Command(command) => format!(
            r#"launch bash -e -o pipefail -c {} || fail "exit status $? from gpu.probe""#,
            quote(&command)
        ),
    };
    let found =
        r#"echo "The container has one GPU, and it is ${BOTYARD_GPU:-the one that it was given}.""#;
    [format!("identify_{vendor}"), found.to_owned(), launch]
}

fn script(profile: &Profile, checks: &[String]) -> String {
    if checks.is_empty() {
        return String::new();
    }
    let call = match profile.script {
        // The log of a custom script holds only the script's output, unless the probe fails.
        Some(ScriptFile::Own(_)) => r#"said=$(probe 2>&1) || { echo "$said"; exit 1; }"#,
        _ => "probe",
    };
    let checks = checks.join("\n  ");
    format!(
        "{FUNCTIONS}{SDK_FLAGS}\nprobe() {{\n  echo '@@@BUILD_STEP probe@@@'\n  {checks}\n}}\n{call}\n"
    )
}
