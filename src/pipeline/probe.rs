//! The device probe, which a worker must pass before doing any work. The probe is separate from the
//! pipeline's script, so it also runs before a custom script and before any range of steps.

use super::render::{SDK_FLAGS, quote};
use crate::config::{Probe, Profile, ScriptFile};

const FUNCTIONS: &str = include_str!("probe.sh");
const KERNEL: &str = include_str!("probe.cu");

/// Returns the probe as a bash script, or `None` for a profile without `[gpu]`.
pub fn render(profile: &Profile) -> Option<String> {
    let vendor = profile.gpu.as_ref()?.vendor;
    let launch = match profile.probe() {
        Probe::Kernel(false) => "echo 'No kernel was asked for.'".to_owned(),
        Probe::Kernel(true) => format!("launch_kernel {vendor} {}", quote(KERNEL)),
        Probe::Command(command) => format!(
            r#"launch bash -e -o pipefail -c {} || fail "exit status $? from gpu.probe""#,
            quote(&command)
        ),
    };
    let call = match profile.script {
        // The log of a custom script holds only the script's output, unless the probe fails.
        Some(ScriptFile::Own(_)) => r#"said=$(probe 2>&1) || { echo "$said"; exit 1; }"#,
        _ => "probe",
    };
    Some(format!(
        "{FUNCTIONS}{SDK_FLAGS}
probe() {{
  echo '@@@BUILD_STEP probe@@@'
  identify_{vendor}
  echo \"The container has one GPU, and it is ${{BOTYARD_GPU:-the one that it was given}}.\"
  {launch}
}}
{call}
"
    ))
}
