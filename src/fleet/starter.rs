//! Writes a first `lab.toml` for a host's hardware.

use std::collections::BTreeMap;

use crate::config::{Address, Arch, Name, SdkKind};
use crate::host::{Gpu, Host};

pub fn lab_file(name: &Name, host: &Host, arch: Arch, address: Option<&Address>) -> String {
    let group = |profile, names: Vec<String>| group(profile, address, names);
    let mut kinds: BTreeMap<_, Vec<&Gpu>> = BTreeMap::new();
    for gpu in host.gpus.iter().filter(|gpu| gpu.problem.is_none()) {
        // No shipped profile takes a GPU that has no SDK.
        if let Some(sdk) = gpu.vendor.sdk() {
            kinds.entry((sdk, gpu.arch.clone())).or_default().push(gpu);
        }
    }
    let prefix = prefix(&host.name);
    let mut groups = String::new();
    for ((sdk, arch), gpus) in &kinds {
        let profile = match sdk {
            SdkKind::Rocm => "hip",
            SdkKind::Cuda => "cuda",
        };
        let kind = arch.as_ref().map_or(sdk.vendor().to_string(), ToString::to_string);
        groups += &group(
            profile,
            (0..gpus.len()).map(|index| format!("{prefix}-{kind}-{index}")).collect(),
        );
        groups += &format!("device = {}\n", list(gpus.iter().map(|gpu| gpu.id.clone())));
        if arch.is_none() {
            groups += &format!(
                "# arch = \"{}\" # the driver reports no architecture\n",
                sdk.usual_arch()
            );
        }
    }
    if kinds.is_empty() {
        groups = group(
            if arch == Arch::Arm64 { "armv8-quick" } else { "llvm" },
            vec![format!("{prefix}-0")],
        );
    }
    format!(
        r#"# The lab's long-lived Buildbot workers. `botyard up` starts the workers.
name = "{name}" # labels the lab's containers and volumes
admin = "Your Name <you@example.org>"
master = "localhost:9989" # your own master; LLVM's staging master is lab.llvm.org:9994
# deployed-url = "https://example.org/lab/deployed/"
{groups}"#
    )
}

fn group(profile: &str, address: Option<&Address>, names: Vec<String>) -> String {
    let host = String::from_iter(address.map(|address| format!("host = \"{address}\"\n")));
    let names = list(names);
    format!(
        "\n[[workers]]\nprofile = \"{profile}\"\n{host}names = {names}\npassword-file = \"secrets/{{name}}\"\n"
    )
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    let array = toml::Value::Array(items.into_iter().map(toml::Value::String).collect());
    array.to_string()
}

/// Derives the start of the workers' names from a machine's name. The result begins at the name's first
/// letter, is in lower case, and has at most 30 letters, digits and dashes.
fn prefix(host: &str) -> String {
    let first = host.trim_start_matches(|c: char| !c.is_ascii_alphabetic()).chars();
    let legal: String =
        first.take_while(|c| c.is_ascii_alphanumeric() || *c == '-').take(30).collect();
    if legal.is_empty() { "worker".to_owned() } else { legal.to_lowercase() }
}
