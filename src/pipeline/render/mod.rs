//! Renders a profile as a bash script: first the helper functions that the profile needs, then the
//! steps.

mod llvm;
mod runtimes;
mod shell;
mod steps;
mod suites;

pub(super) use shell::quote;
use steps::ScriptBuilder;

use super::pairs::{self, Rule};
use super::plan::{Part, PlannedStep};
use crate::config::{
    Arch, External, GpuSelector, Image, Name, Personality, Profile, ScriptFile, SdkKind, Source,
    TOOLCHAIN, Toolchain, UpstreamScript,
};

const PRELUDE: &str = include_str!("prelude.sh");
const SOURCE_FUNCTIONS: &str = include_str!("sources.sh");
const TOOLCHAIN_FUNCTIONS: &str = include_str!("toolchain.sh");
const REVISION_FUNCTIONS: &str = include_str!("revision.sh");
const RUNTIMES_FUNCTIONS: &str = include_str!("runtimes.sh");
pub(super) const SDK_FLAGS: &str = include_str!("flags.sh");
const GPU_FUNCTIONS: &str = include_str!("gpu.sh");
const HALVES_FUNCTIONS: &str = include_str!("halves.sh");
const UPSTREAM_FUNCTIONS: &str = include_str!("upstream.sh");

pub fn render(name: &Name, profile: &Profile, image: &Image) -> (String, Vec<PlannedStep>) {
    let mut steps = ScriptBuilder::new(profile);
    steps.begin();
    if let Some(ScriptFile::Upstream(script)) = &profile.script {
        steps.upstream(name, script);
    } else {
        match profile.toolchain {
            None => steps.llvm(),
            Some(Toolchain::Tree(_)) => steps.missing_gpu_runtimes(),
            Some(_) => {}
        }
        profile.gpu_checks().for_each(|(runtime, check)| steps.gpu_check(runtime, check));
        profile.test_suite.iter().for_each(|suite| steps.test_suite(suite));
    }
    if profile.can_share_its_build() {
        steps.list_halves();
    }
    let text = format!(
        "#!/bin/bash\n# The pipeline of the botyard profile {name}.\n\
         # shellcheck disable=SC2034,SC2317,SC2329 # Steps are called by name, and use what they need.\n\
         {}\n# The profile.\n\n{}{}\nmain \"$@\"\n",
        functions(profile),
        variables(profile, image),
        steps.text,
    );
    (text, steps.planned)
}

/// Returns the prefix of the environment variables that override a source.
pub fn source_variable(source: &Name) -> String {
    format!("BOTYARD_{}", source.to_uppercase().replace(['-', '.'], "_"))
}

fn functions(profile: &Profile) -> String {
    let (is_generated, has_gpu) = (profile.script.is_none(), profile.sdk_kind().is_some());
    let has_toolchain = profile.toolchain.is_some() || !profile.build.install.is_empty();
    let has_runtimes = has_gpu || llvm::depends_on_revision(&profile.build);
    [
        (PRELUDE, true),
        (SOURCE_FUNCTIONS, true),
        (TOOLCHAIN_FUNCTIONS, is_generated && has_toolchain),
        (REVISION_FUNCTIONS, has_runtimes),
        (RUNTIMES_FUNCTIONS, has_runtimes),
        (SDK_FLAGS, has_gpu),
        (GPU_FUNCTIONS, has_gpu),
        (HALVES_FUNCTIONS, profile.can_share_its_build()),
        (UPSTREAM_FUNCTIONS, !is_generated),
    ]
    .into_iter()
    .filter(|(_, is_needed)| *is_needed)
    .filter_map(|(text, _)| text.split_once('\n').map(|(_for_shellcheck, rest)| rest))
    .collect()
}

fn variables(profile: &Profile, image: &Image) -> String {
    let export = |(name, value)| format!("export {name}={}\n", quote(&format!("{value}")));
    let mut text: String = profile.env.iter().map(export).collect();
    text += &machines(image);
    text.extend(profile.build.triple.iter().map(|triple| format!("triple={}\n", quote(triple))));
    text.extend(
        profile
            .gpu
            .iter()
            .zip(profile.sdk_kind())
            .map(|(gpu, kind)| gpu_variables(gpu, kind, profile.compile_only)),
    );
    match profile.toolchain {
        Some(Toolchain::Image) => text + "toolchain=$(image_toolchain)\n",
        Some(Toolchain::Tree(_)) => format!("{text}toolchain=$src/{TOOLCHAIN}\n"),
        _ => text,
    }
}

fn gpu_variables(gpu: &GpuSelector, kind: SdkKind, has_no_device: bool) -> String {
    let usual = gpu.arch.first().map_or(kind.usual_arch(), |arch| arch);
    let extra: String = gpu.extra_arch.iter().map(|arch| format!(" {arch}")).collect();
    format!(
        "select_gpu {}\ngpu_arch=${{BOTYARD_GPU_ARCH:-{}}}\nselect_archs{extra}\n",
        gpu.vendor,
        if has_no_device { usual } else { "" },
    )
}

impl ScriptBuilder<'_> {
    fn begin(&mut self) {
        let sources = self.profile.used_sources();
        let needs_git = self.profile.script.is_some()
            || sources.values().any(|source| matches!(source, Source::Git { .. }));
        let git = if needs_git { " git" } else { "" };
        let mut checks =
            vec![format!(r#"check_container "$machines" cmake ninja ccache python3{git}"#)];
        checks.extend(self.profile.compiles_for_gpu().then(|| "require_sdks".to_owned()));
        let runs_hip = self.profile.externals().any(|it| it == External::Hip);
        checks
            .extend((runs_hip && !self.profile.compile_only).then(|| "require_amdgpu_ids".into()));
        self.step("container", Part::Start).add(checks);
        let commands = sources.iter().map(get_source).chain(require_pairs(self.profile));
        self.step("sources", Part::Build).add(commands);
    }

    /// Writes two bash arrays into the script: the steps that only `--build-to` runs, and the steps that
    /// only `--test-from` runs. The step `sources` is in neither array, because both options run that
    /// step.
    fn list_halves(&mut self) {
        let names = |part| {
            let steps = self.planned.iter().filter(|it| it.part == part && it.name != "sources");
            Vec::from_iter(steps.map(|step| &*step.name)).join(" ")
        };
        let (build, test) = (names(Part::Build), names(Part::Test));
        self.text += &format!("\nbuild_steps=({build})\ntest_steps=({test})\n");
    }

    fn upstream(&mut self, profile: &Name, script: &UpstreamScript) {
        let UpstreamScript { source, path, arguments } = script;
        let mut commands =
            vec![format!("export BUILDBOT_BUILDERNAME=${{BUILDBOT_BUILDERNAME:-{profile}}}")];
        if self.profile.sdk_kind() == Some(SdkKind::Rocm) {
            commands.push("export AMDGPU_ARCHS=${AMDGPU_ARCHS:-$gpu_archs}".to_owned());
        }
        let arguments = arguments.iter().map(|it| format!(" {}", shell::expand(&it.to_string())));
        commands.push(format!(
            "run_upstream {source} {}{}",
            quote(path),
            String::from_iter(arguments)
        ));
        self.step("script", Part::Build).runs_tests().add(commands);
    }
}

/// Returns the commands that check the clang and SDK versions at run time. The version of the clang
/// under test is certain only once the container has its source or installation.
fn require_pairs(profile: &Profile) -> Vec<String> {
    let rules = Vec::from_iter(pairs::rules_of_tests(profile));
    if rules.is_empty() {
        return Vec::new();
    }
    let sdks = if profile.externals().next().is_some() { r#""${sdks[@]}""# } else { r#""$sdk""# };
    let require = |rule: &Rule| {
        let [first, end] =
            [rule.sdks.start, rule.sdks.end].map(|(major, minor)| major * 100 + minor);
        let (oldest, newest) = (rule.clangs.start(), rule.clangs.end());
        let problem = quote(&format!("{}; {}", rule.reason, rule.cure));
        format!("require_pair {} {first} {end} {oldest} {newest} {problem}", rule.kind)
    };
    let clang = match profile.toolchain {
        None => "llvm_version",
        Some(_) => r#"clang_version "$toolchain/bin/clang""#,
    };
    [format!("tested_clang=$({clang}) tested_sdks=({sdks})")]
        .into_iter()
        .chain(rules.into_iter().map(require))
        .collect()
}

/// Returns the bash that sets `machines` and `triple`. An image without `arch` uses the host's
/// architecture.
fn machines(image: &Image) -> String {
    let case = |arch: Arch| {
        let mut machines = arch.machines().to_vec();
        if arch.is_32_bit() && image.personality == Some(Personality::Linux) {
            machines.extend(arch.native_host().machines());
        }
        format!("machines={} triple={}", quote(&machines.join(" ")), arch.triple())
    };
    match image.arch {
        Some(arch) => case(arch) + "\n",
        None => {
            let [other, arm] = Arch::HOSTS.map(case);
            format!("case $(uname -m) in\n  aarch64) {arm} ;;\n  *) {other} ;;\nesac\n")
        }
    }
}

fn get_source((name, source): (&Name, &Source)) -> String {
    let call = format!("get_source {name} {}", source_variable(name));
    match source {
        Source::Git { git, revision } => format!("{call} {} {}", quote(git), quote(revision)),
        _ => call,
    }
}
