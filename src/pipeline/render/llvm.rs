//! The steps that build LLVM, run the checks in its build tree, and install it. No step needs a GPU.

use super::shell::{Cmake, ninja, quote};
use super::steps::ScriptBuilder;
use crate::config::{Build, Check, GpuRuntime};
use crate::pipeline::plan::Part;

const TREE: &str = r#""$build""#;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Only,
    First,
    Second,
}

impl Stage {
    fn step_name(self, name: &str) -> String {
        format!("{}{name}", if self == Self::Second { "stage2-" } else { "" })
    }

    /// Prepends the stage's setup to `commands`. The last stage uses the default directories, so later
    /// steps do not depend on the number of stages.
    fn with_setup(
        self,
        commands: impl IntoIterator<Item = String>,
    ) -> impl Iterator<Item = String> {
        let setup = match self {
            Self::Only => None,
            Self::First => Some(
                "build=$work/stage1/build install=$work/stage1/install lit=$work/stage1/build/bin/llvm-lit",
            ),
            // The second stage's compiler is under test, so its output must not come from the cache.
            Self::Second => Some("export CCACHE_DISABLE=1"),
        };
        setup.map(str::to_owned).into_iter().chain(commands)
    }
}

/// Returns whether the build includes a subproject that upstream has moved, so that the CMake options
/// depend on the revision.
pub fn depends_on_revision(build: &Build) -> bool {
    build.has_openmp() || build.runtimes.has("offload") || !build.gpu_runtimes.is_empty()
}

impl ScriptBuilder<'_> {
    pub(super) fn llvm(&mut self) {
        match self.profile.build.stages {
            1 => self.stage(Stage::Only),
            _ => [Stage::First, Stage::Second].into_iter().for_each(|stage| self.stage(stage)),
        }
    }

    fn stage(&mut self, stage: Stage) {
        let (profile, build) = (self.profile, &self.profile.build);
        let configure = self.configure(stage);
        self.step(&stage.step_name("configure"), Part::Build).add(stage.with_setup(configure));
        let compile = format!("show {}", ninja(TREE, &build.ninja));
        self.step(&stage.step_name("build"), Part::Build).add(stage.with_setup([compile]));
        if !profile.compile_only {
            profile.host_checks().for_each(|check| self.host_check(stage, check));
        }
        if !build.install.is_empty() {
            let mut install = vec![format!("show {}", ninja(TREE, &build.install))];
            install.extend((stage != Stage::First).then(|| "write_build_id".to_owned()));
            self.step(&stage.step_name("install"), Part::Build).add(stage.with_setup(install));
        }
    }

    fn configure(&self, stage: Stage) -> Vec<String> {
        let (profile, build) = (self.profile, &self.profile.build);
        let mut commands = Vec::new();
        if build.projects.has("openmp") {
            commands.push("require_openmp_project".to_owned());
        }
        if profile.gpu_checks().any(|(runtime, _)| runtime == GpuRuntime::Libc) {
            commands.push("require_lit_in_libc".to_owned());
        }
        commands.push(r#"fresh "$build" "$install""#.to_owned());

        let mut cmake = Cmake::new(r#""$src"/llvm/llvm"#, TREE);
        cmake
            .set("CMAKE_INSTALL_PREFIX", "$install")
            .set("CMAKE_C_COMPILER_LAUNCHER", "ccache")
            .set("CMAKE_CXX_COMPILER_LAUNCHER", "ccache")
            // ccache cannot cache compilations that use precompiled headers.
            .set("CMAKE_DISABLE_PRECOMPILE_HEADERS", "ON")
            .set("LLVM_PARALLEL_LINK_JOBS", "$link_jobs")
            .set("LLVM_HOST_TRIPLE", "$triple");
        let has_type = build.cmake.keys().any(|key| key.starts_with("CMAKE_BUILD_TYPE"));
        if build.caches.is_empty() && !has_type {
            cmake.set("CMAKE_BUILD_TYPE", "Release");
        }
        if profile.gpu_checks().next().is_some() {
            // The GPU checks take FileCheck, the other test utilities and gtest from the installation.
            cmake.set("LLVM_INSTALL_UTILS", "ON").set("LLVM_INSTALL_GTEST", "ON");
        }

        let [projects, mut runtimes, gpu_runtimes] =
            [&build.projects, &build.runtimes, &build.gpu_runtimes].map(|it| it.names().join(";"));
        if depends_on_revision(build) && !(runtimes.is_empty() && gpu_runtimes.is_empty()) {
            let runtimes = quote(&std::mem::take(&mut runtimes));
            commands.push(format!("runtime_options {runtimes} {}", quote(&gpu_runtimes)));
            cmake.script_options();
        }
        let lists = [
            ("LLVM_ENABLE_PROJECTS", projects),
            ("LLVM_ENABLE_RUNTIMES", runtimes),
            ("LLVM_TARGETS_TO_BUILD", build.back_ends().join(";")),
        ];
        for (key, list) in lists.iter().filter(|(_, list)| !list.is_empty()) {
            cmake.set_text(key, list);
        }
        if build.back_ends().contains(&"SPIRV") {
            // SPIRV was an experimental target before LLVM 20. Later versions accept it in both the
            // normal and the experimental list.
            cmake.set("LLVM_EXPERIMENTAL_TARGETS_TO_BUILD", "SPIRV");
        }
        cmake.settings(&build.cmake);
        if stage == Stage::Second {
            cmake.compilers("$work/stage1/install");
        }
        commands.push(cmake.caches(r#""$src"/llvm"#, &build.caches).command());
        commands
    }

    fn host_check(&mut self, stage: Stage, check: &Check) {
        let (name, command) = match (&check.target, &check.lit) {
            (Some(target), _) => (target, ninja(TREE, std::slice::from_ref(target))),
            (None, Some(directory)) => {
                (directory, format!(r#""$lit" {TREE}/{}"#, quote(directory)))
            }
            (None, None) => return,
        };
        let name = stage.step_name(&format!("check-{}", name.trim_start_matches("check-")));
        let has_openmp = self.profile.build.has_openmp();
        let cpus = has_openmp.then(|| "fit_openmp_tests_to_cpus".to_owned());
        let commands =
            stage.with_setup(cpus.into_iter().chain(self.run_tests(&command, &check.exclude)));
        self.step(&name, Part::Build).on_failure(check.on_failure).runs_tests().add(commands);
    }
}
