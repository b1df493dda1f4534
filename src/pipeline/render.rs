//! Writes a profile as a bash script. Every word that a user typed is quoted.

use std::collections::BTreeMap;

use super::script::{PlannedStep, Script};
use crate::config::{
    Arch, Check, Exclusions, Image, Line, Name, OnFailure, Personality, Profile, Setting, Source,
    TestSuite,
};

const PRELUDE: &str = include_str!("prelude.sh");

/// What a CMake value can mention, and the script's variable that holds it.
const PLACEHOLDERS: [(&str, &str); 5] = [
    ("{install}", "install"),
    ("{build}", "build"),
    ("{sources}", "src"),
    ("{lit}", "lit"),
    ("{gpu-arch}", "gpu_arch"),
];

pub fn render(name: &Name, profile: &Profile, image: &Image) -> Script {
    let prelude = PRELUDE.split_once('\n').map_or(PRELUDE, |(_for_shellcheck, rest)| rest);
    let text = format!(
        "#!/bin/bash\n# The pipeline of the botyard profile {name}.\n{prelude}\n# The profile.\n\n"
    );
    let mut script = Script { text, steps: Vec::new() };
    for (variable, value) in &profile.env {
        script.text += &format!("export {variable}={}\n", quote(&value.to_string()));
    }
    script.text += &machines(image);

    let has_git = profile.used_sources().any(|(_, source)| matches!(source, Source::Git { .. }));
    let tools = format!(
        r#"check_container "$machines" cmake ninja ccache python3{}"#,
        if has_git { " git" } else { "" }
    );
    script.step("container", OnFailure::Halt, None, &[tools]);
    script.step(
        "sources",
        OnFailure::Halt,
        None,
        &profile.used_sources().map(get_source).collect::<Vec<_>>(),
    );
    script.step(
        "configure",
        OnFailure::Halt,
        None,
        &[r#"fresh "$build" "$install""#.into(), configure(profile)],
    );
    script.step(
        "build",
        OnFailure::Halt,
        None,
        &[format!("show {}", ninja(r#""$build""#, &profile.build.ninja))],
    );
    for check in &profile.check {
        script.check(check, profile);
    }
    if !profile.build.install.is_empty() {
        let install = format!("show {}", ninja(r#""$build""#, &profile.build.install));
        script.step("install", OnFailure::Halt, None, &[install]);
    }
    for suite in &profile.test_suite {
        script.test_suite(suite, profile);
    }
    script.text += "\nmain \"$@\"\n";
    script
}

/// The start of the names of the variables that replace a source.
pub fn source_variable(source: &Name) -> String {
    format!("BOTYARD_{}", source.to_uppercase().replace(['-', '.'], "_"))
}

impl Script {
    /// Returns the step's name, which is made fit for a marker and a file, and unlike any other.
    fn step(
        &mut self,
        name: &str,
        on_failure: OnFailure,
        needs: Option<&str>,
        commands: &[String],
    ) -> String {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._+".contains(c);
        let words: Vec<&str> =
            name.split(|c| !is_plain(c)).filter(|word| !word.is_empty()).collect();
        let mut name: String = words.join("-").chars().take(100).collect();
        let function = format!("step_{}", self.steps.len() + 1);
        while self.steps.iter().any(|step| step.name == name) {
            name += &format!("-{}", self.steps.len() + 1);
        }
        let needs = needs.map(|step| format!(" {step}")).unwrap_or_default();
        let body = commands.join("\n  ");
        self.text += &format!(
            "\nstep {name} {on_failure} {function}{needs}\n{function}() {{\n  {body}\n}}\n"
        );
        let runs_tests = commands.iter().any(|command| command.starts_with("run_tests "));
        self.steps.push(PlannedStep { name: name.clone(), runs_tests });
        name
    }

    fn check(&mut self, check: &Check, profile: &Profile) {
        let (name, command) = match (&check.target, &check.lit) {
            (Some(target), _) => (target, ninja(r#""$build""#, std::slice::from_ref(target))),
            (None, Some(directory)) => {
                (directory, format!(r#""$lit" "$build"/{}"#, quote(directory)))
            }
            (None, None) => return,
        };
        let name = format!("check-{}", name.trim_start_matches("check-"));
        self.step(&name, check.on_failure, None, &run_tests(&command, &check.exclude, profile));
    }

    fn test_suite(&mut self, suite: &TestSuite, profile: &Profile) {
        let mut project = format!(r#""$src"/{}"#, suite.source);
        project.extend(suite.directory.iter().map(|directory| format!("/{}", quote(directory))));
        let tree = format!(r#""$work"/suites/{}"#, suite.name);
        // What is being tested is the compiler, so no result may come from a cache.
        let setup = r#"export CCACHE_DISABLE=1 PATH="$install/bin:$PATH""#.to_owned();

        let compilers = [
            r#"-DCMAKE_C_COMPILER="$install/bin/clang""#,
            r#"-DCMAKE_CXX_COMPILER="$install/bin/clang++""#,
        ];
        let configure = cmake(
            &project,
            &tree,
            compilers.map(String::from).into(),
            &suite.cmake,
            &project,
            &suite.caches,
        );
        let commands = [setup.clone(), format!("fresh {tree}"), configure];
        let configured =
            self.step(&format!("{}-configure", suite.name), suite.on_failure, None, &commands);

        // lit reports a test that did not build, so the others are still worth running.
        let commands = [setup.clone(), format!("show {} -k 0", ninja(&tree, &suite.ninja))];
        self.step(&format!("{}-build", suite.name), suite.on_failure, Some(&configured), &commands);

        let directories: Vec<String> =
            suite.lit.iter().map(|it| format!("{tree}/{}", quote(it))).collect();
        let lit = format!(
            r#""$lit" {}"#,
            if directories.is_empty() { tree } else { directories.join(" ") }
        );
        let commands = [vec![setup], run_tests(&lit, &suite.exclude, profile)].concat();
        self.step(&format!("{}-run", suite.name), suite.on_failure, Some(&configured), &commands);
    }
}

/// Sets `machines` and `triple`. An image with no architecture of its own has its host's.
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
        Source::Path { .. } | Source::Debian { .. } => call,
    }
}

fn configure(profile: &Profile) -> String {
    let build = &profile.build;
    let triple = build.triple.as_ref().map_or(r#""$triple""#.into(), |triple| quote(triple));
    let mut options = vec![
        r#"-DCMAKE_INSTALL_PREFIX="$install""#.to_owned(),
        "-DCMAKE_C_COMPILER_LAUNCHER=ccache".to_owned(),
        "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache".to_owned(),
        // ccache cannot keep what is compiled with them.
        "-DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON".to_owned(),
        r#"-DLLVM_PARALLEL_LINK_JOBS="$link_jobs""#.to_owned(),
        format!("-DLLVM_HOST_TRIPLE={triple}"),
    ];
    if build.caches.is_empty() && !build.cmake.keys().any(|key| key.starts_with("CMAKE_BUILD_TYPE"))
    {
        options.push("-DCMAKE_BUILD_TYPE=Release".to_owned());
    }
    let lists = [
        ("ENABLE_PROJECTS", &build.projects),
        ("ENABLE_RUNTIMES", &build.runtimes),
        ("TARGETS_TO_BUILD", &build.targets),
    ];
    for (option, members) in lists.into_iter().filter(|(_, members)| !members.is_empty()) {
        let members: Vec<&str> = members.iter().map(|member| &**member).collect();
        options.push(format!("-DLLVM_{option}={}", quote(&members.join(";"))));
    }
    cmake(
        r#""$src"/llvm/llvm"#,
        r#""$build""#,
        options,
        &build.cmake,
        r#""$src"/llvm"#,
        &build.caches,
    )
}

/// The user's settings come after botyard's, and so win. Caches come last, and so can read both.
fn cmake(
    project: &str,
    tree: &str,
    mut options: Vec<String>,
    settings: &BTreeMap<Line, Setting>,
    cache_root: &str,
    caches: &[Line],
) -> String {
    for (key, setting) in settings {
        let value = match setting {
            Setting::Switch(true) => "ON".to_owned(),
            Setting::Switch(false) => "OFF".to_owned(),
            setting => expand(&setting.to_string()),
        };
        options.push(format!("-D{}={value}", quote(key)));
    }
    options.extend(caches.iter().map(|cache| format!("-C {cache_root}/{}", quote(cache))));
    format!("show cmake -G Ninja -S {project} -B {tree} \\\n    {}", options.join(" \\\n    "))
}

fn ninja(tree: &str, targets: &[Line]) -> String {
    targets.iter().fold(format!(r#"ninja -C {tree} -j "$jobs""#), |command, target| {
        command + " " + &quote(target)
    })
}

fn run_tests(command: &str, exclusions: &Exclusions, profile: &Profile) -> Vec<String> {
    let escape = |c: char| if c.is_ascii_punctuation() { format!("\\{c}") } else { c.to_string() };
    let paths: Vec<String> = exclusions
        .keys()
        .map(|path| path.trim_end_matches('/').chars().map(escape).collect())
        .collect();
    // lit searches `SUITE :: PATH`. A directory stands for all that is in it.
    let pattern = if paths.is_empty() {
        String::new()
    } else {
        format!("(^| :: )({})($|/)", paths.join("|"))
    };
    let timeout = profile.limits.test_timeout.duration().as_secs();
    let reasons = exclusions
        .iter()
        .map(|(path, reason)| format!("echo {}", quote(&format!("Leaving out {path}: {reason}"))));
    reasons.chain([format!("run_tests {timeout} {} {command}", quote(&pattern))]).collect()
}

/// Quotes text, all but its placeholders.
fn expand(text: &str) -> String {
    let found =
        PLACEHOLDERS.iter().find_map(|(mark, variable)| Some((text.split_once(mark)?, variable)));
    let Some(((before, after), variable)) = found else { return quote(text) };
    let part = |text: &str| if text.is_empty() { String::new() } else { expand(text) };
    format!(r#"{}"${variable}"{}"#, part(before), part(after))
}

fn quote(text: &str) -> String {
    shlex::try_quote(text).expect("files cannot hold a NUL").into_owned()
}
