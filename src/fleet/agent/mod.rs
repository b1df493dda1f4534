//! The agent's files, settings and environment variables. The agent is `agent.py`, which runs Buildbot's
//! worker in each container. A Kubernetes pod gets the same settings as a container that `up` starts.

mod protocol;

use std::collections::BTreeMap;
use std::path::Path;

pub use protocol::{
    AgentReport, BuildResult, FailureReason, LINES_BETWEEN_REPORTS, Phase, Quarantine,
    QuarantineReason, RecentBuild, ask_to_leave, is_report,
};
use serde_json::{Value, json};

use crate::config::{
    GPU_ARCH, Image, Lab, Loaded, Master, Name, Profile, SecretSource, Vendor, WorkerName,
};
use crate::deployed::profile_digest;
use crate::host::COUNTERS;
use crate::image::{Lock, WORK};
use crate::pipeline::Script;
use crate::redact::MIN_SECRET_LENGTH;
use crate::run::secrets;
use crate::store::Digest;
use crate::worker::{ARCHIVES, Share};

macro_rules! modules {
    ($($name:literal,)*) => { [$(($name, include_str!($name))),*] };
}

/// The name and the text of each of the agent's Python files.
pub const MODULES: [(&str, &str); 16] = modules![
    "agent.py",
    "breaker.py",
    "commands.py",
    "counters.py",
    "device.py",
    "disk.py",
    "guard.py",
    "history.py",
    "leftovers.py",
    "machine.py",
    "notify.py",
    "report.py",
    "session.py",
    "settings.py",
    "step_secrets.py",
    "tasks.py",
];
/// The shell command that starts the agent, with the image's Python as `$0`. Upstream's builders call `python`,
/// which Debian puts in a separate package. The command therefore adds `/botyard/bin`, which has a
/// `python`, to `PATH`.
pub const LAUNCH: &str = r#"PATH=$PATH:/botyard/bin exec "$0" /botyard/agent/agent.py"#;

/// The start of a command line that runs the rest with the `PATH` of a build step.
pub const WITH_STEP_PATH: [&str; 4] =
    ["/bin/sh", "-c", r#"PATH=$PATH:/botyard/bin exec "$@""#, "sh"];

/// The mount point of the volume that a lab's workers on one host share, and the directory there in
/// which each worker stores its recent builds.
pub const SHARED: &str = "/botyard/shared";
pub const BUILDS: &str = "builds";
/// The kind in the shared volume's labels.
pub const SHARED_VOLUME: &str = "shared";

/// Pairs of a name and a text: variables, or the files of Buildbot's `info/` directory.
pub type NamedTexts = Vec<(&'static str, String)>;

/// Returns the text of `/botyard/bin/python`. A link would not do, because a virtual environment's
/// interpreter finds its packages by the path under which it was started.
pub fn python_command(image: &Image) -> String {
    let python = shlex::try_quote(image.python()).expect("a line holds no NUL");
    format!("#!/bin/sh\nexec \"$(PATH=${{PATH%:/botyard/bin}} command -v {python})\" \"$@\"\n")
}

/// Returns the content of `settings.json`. `info` holds the files of Buildbot's `info/` directory.
pub fn settings(
    (lab, name): (&Name, &WorkerName),
    master: &Master,
    (profile, share): (&Profile, &Share),
    info: NamedTexts,
) -> Value {
    let info =
        BTreeMap::from_iter(info.into_iter().map(|(file, text)| (file.to_lowercase(), text)));
    let secret = |source: &SecretSource| {
        let (directory, path) = secrets::place(&source.delivery().ok()?);
        Some(json!({"path": Path::new(directory).join(path), "variable": source.variable}))
    };
    json!({
        "secrets": Vec::from_iter(profile.secrets.iter().filter_map(secret)),
        "shortest_secret": MIN_SECRET_LENGTH,
        "lab": lab,
        "name": name,
        "host": master.host,
        "port": master.port,
        "cores": share.cpus.0.len(),
        "memory": share.memory,
        "work": WORK,
        "archives": ARCHIVES,
        "history": format!("{SHARED}/{BUILDS}"),
        "counters": COUNTERS,
        "info": info,
        "report_prefix": protocol::REPORT_PREFIX,
        "lines_between_reports": LINES_BETWEEN_REPORTS,
    })
}

/// Returns the variables from which `reproduce` can recreate a build's environment.
pub fn provenance(
    lab: &Lab,
    image: Digest,
    lock: &Lock,
    (profile, script): (&Loaded<Profile>, &Script),
) -> NamedTexts {
    let mut facts = vec![
        ("BOTYARD_IMAGE", image.to_string()),
        ("BOTYARD_LOCK", lock.digest().to_string()),
        ("BOTYARD_PROFILE", profile_digest(profile, script).to_string()),
    ];
    facts.extend(lab.deployed_url.iter().map(|url| ("BOTYARD_DEPLOYED", url.to_string())));
    facts
}

/// Adapts `env`, the environment of a one-off run's container, for a long-lived worker. The master
/// prints the variables at the top of each step's log, and keeps that log permanently.
pub fn add_worker_variables(
    env: &mut BTreeMap<String, String>,
    share: &Share,
    (profile, image): (&Profile, &Image),
    provenance: NamedTexts,
) {
    // In a long-lived worker, ccache's statistics log would grow without limit.
    env.remove("CCACHE_STATSLOG");
    let usual = [
        ("BUILDBOT_JOBS", share.jobs.to_string()),
        // Without these options, ccache misses on every file that uses LLVM's precompiled headers.
        ("CCACHE_SLOPPINESS", "pch_defines,time_macros".to_owned()),
    ];
    let mut for_scripts = for_amd_scripts(env.get(GPU_ARCH), profile, image);
    for_scripts.push(("NINJAOPT", format!("-j{}", share.jobs)));
    let is_unset = |(name, _): &(&str, String)| !image.env.keys().any(|it| &**it == *name);
    for (name, value) in
        usual.into_iter().chain(for_scripts.into_iter().filter(is_unset)).chain(provenance)
    {
        env.entry(name.to_owned()).or_insert(value);
    }
}

/// Returns the variables that upstream's AMD scripts read. The scripts' defaults suit only AMD's own machines.
fn for_amd_scripts(arch: Option<&String>, profile: &Profile, image: &Image) -> NamedTexts {
    let Some(gpu) = profile.gpu.as_ref().filter(|gpu| gpu.vendor == Vendor::Amd) else {
        return NamedTexts::new();
    };
    let mut variables = vec![
        ("BUILDBOT_ROOT", format!("{WORK}/buildbot-root")),
        ("EXTERNAL_DIR", "/Externals".to_owned()),
    ];
    if let Some(own) = arch.map(String::as_str) {
        let extra = gpu.extra_arch.iter().map(|it| &**it).filter(|it| *it != own);
        variables.push(("AMDGPU_ARCHS", Vec::from_iter([own].into_iter().chain(extra)).join(";")));
    }
    // OpenMP's plugin opens libhsa by name, and so needs a library path. But a HIP program must find the
    // ROCm that it was linked with. With several ROCm versions, the path is set only for OpenMP builds.
    if image.rocm.len() == 1 || (image.rocm.len() > 1 && profile.build.has_openmp()) {
        variables.push(("LD_LIBRARY_PATH", "/opt/rocm/lib".to_owned()));
    }
    variables
}
