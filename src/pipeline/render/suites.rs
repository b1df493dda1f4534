//! The steps of a test-suite stage, and the CMake options for llvm-test-suite's GPU directories.

use super::shell::{Cmake, ninja, quote};
use super::steps::ScriptBuilder;
use crate::config::{External, SOLLVE, SdkKind, TestSuite, Toolchain};
use crate::pipeline::plan::Part;

const TREE: &str = r#""$tree""#;

impl ScriptBuilder<'_> {
    pub(super) fn test_suite(&mut self, suite: &TestSuite) {
        let (name, on_failure) = (&suite.name, suite.on_failure);
        // The smoke suite uses a separate folder, so it does not overwrite the real suite's build trees.
        let folder = if suite.is_smoke() { "smoke" } else { "suites" };
        let (wrapper, version) = suite.external.map(|_| ("each_sdk", "/$sdk_name")).unzip();
        let tree = format!("tree=$work/{folder}/{name}{}", version.unwrap_or_default());
        let mut setup = vec!["use_toolchain".to_owned(), tree];
        let is_image_clang = self.profile.toolchain == Some(Toolchain::Image);
        if suite.is_smoke() && is_image_clang && suite.external == Some(External::Hip) {
            setup.push("prefer_clang_that_reads_sdk".to_owned());
        }
        let with_setup = |commands: Vec<String>| setup.clone().into_iter().chain(commands);

        let configure = with_setup(self.configure_suite(suite));
        let step = self.step(&format!("{name}-configure"), Part::Test).wrapped_in(wrapper);
        let configured = step.on_failure(on_failure.for_prerequisite()).add(configure);
        // Configuring can fail for one SDK and succeed for another, so per-SDK steps are never skipped.
        let needs = wrapper.is_none().then_some(&*configured);

        // `-k 0` continues after errors: lit reports each test that did not build, and runs the rest.
        let compile = match targets(suite).filter(|_| suite.ninja.is_empty()) {
            Some((built, _)) => format!("show {} -k 0 {built}", ninja(TREE, &[])),
            None => format!("show {} -k 0", ninja(TREE, &suite.ninja)),
        };
        let step = self.step(&format!("{name}-build"), Part::Test).wrapped_in(wrapper);
        let built = step.on_failure(on_failure).needs(needs).add(with_setup(vec![compile]));

        // A compile-only profile still gets a run step for a suite like llvm-test-suite. With
        // `TEST_SUITE_RUN_BENCHMARKS=OFF`, the suite only reports which tests were built.
        if !self.profile.compile_only || suite.is_like_upstream() {
            let run = with_setup(self.run_suite(suite, &built));
            let step = self.step(&format!("{name}-run"), Part::Test).wrapped_in(wrapper);
            step.on_failure(on_failure).needs(needs).runs_tests().add(run);
        }
    }

    fn configure_suite(&self, suite: &TestSuite) -> Vec<String> {
        let mut project = format!(r#""$src"/{}"#, suite.source);
        project.extend(suite.directory.iter().map(|directory| format!("/{}", quote(directory))));
        let (mut commands, mut cmake) = (vec![format!("fresh {TREE}")], Cmake::new(&project, TREE));
        if suite.external.is_some() {
            commands.push("find_sdk_flags".to_owned());
            cmake.compilers_with_flags("$install");
        } else {
            cmake.compilers("$install");
        }
        if suite.is_like_upstream() {
            cmake.set("TEST_SUITE_LIT", "$lit").set("TEST_SUITE_HOST_CC", "$host_cc");
            if self.profile.compile_only {
                cmake.set("TEST_SUITE_RUN_BENCHMARKS", "OFF");
            }
        }
        if let (Some(external), Some(kind)) = (suite.external, self.profile.sdk_kind()) {
            commands.extend((external != External::Sollve).then(|| "isolate_sdk".to_owned()));
            external_options(&mut cmake, external, kind);
        }
        if suite.needs_sollve() {
            cmake.set("TEST_SUITE_SOLLVEVV_ROOT", &format!("$src/{SOLLVE}"));
        }
        // The profile's flags replace the build type's flags. In CMAKE_C_FLAGS they would come first,
        // and the build type's -O3 would override a -O0.
        if let Some(flags) = suite.flags.as_ref().map(ToString::to_string) {
            cmake.set("CMAKE_BUILD_TYPE", "Release");
            cmake.set_text("CMAKE_C_FLAGS_RELEASE", &flags);
            cmake.set_text("CMAKE_CXX_FLAGS_RELEASE", &flags);
        }
        commands.push(cmake.settings(&suite.cmake).caches(&project, &suite.caches).command());
        commands
    }

    /// Returns the commands that run the suite. `built` is the name of the suite's build step.
    fn run_suite(&self, suite: &TestSuite, built: &str) -> Vec<String> {
        let directories = suite.lit.iter().map(|it| format!(" {TREE}/{}", quote(it)));
        let command = match targets(suite) {
            _ if !suite.lit.is_empty() => format!(r#""$lit"{}"#, String::from_iter(directories)),
            Some((_, checked)) => format!("check_external {built} {checked}"),
            None => format!(r#""$lit" {TREE}"#),
        };
        let setup = match suite.external {
            Some(External::Sollve) => &["limit_gpu_jobs", "find_offload_libraries"][..],
            Some(_) => &["limit_gpu_jobs"],
            None => &[],
        };
        setup
            .iter()
            .map(ToString::to_string)
            .chain(self.run_tests(&command, &suite.exclude))
            .collect()
    }
}

/// Returns the Ninja targets that build and run the suite, if upstream's bot uses specific targets.
fn targets(suite: &TestSuite) -> Option<(&'static str, &'static str)> {
    match suite.external? {
        // `check-hip-simple` ran all HIP tests until upstream split them into groups.
        External::Hip => {
            Some(("hip-tests-all", r#""$(first_target check-hip-all check-hip-simple)""#))
        }
        External::Cuda => Some(("cuda-tests-simple", "check-cuda-simple")),
        External::Sollve => None,
    }
}

/// Sets the options for one of llvm-test-suite's GPU directories. The architecture must be explicit,
/// because the suite's defaults do not work: `native` can fail in a container that has one of several
/// GPUs, and `sm_35` yields no tests with a recent CUDA toolkit.
fn external_options(cmake: &mut Cmake, external: External, kind: SdkKind) {
    cmake.set("TEST_SUITE_COLLECT_CODE_SIZE", "OFF").set("TEST_SUITE_COLLECT_COMPILE_TIME", "OFF");
    let arch_variable = match external {
        External::Hip => "AMDGPU_ARCHS",
        External::Cuda => {
            // With the suite's default, the link lacks `--cuda-path`, and fails or drops the kernels.
            cmake.set("CUDA_NEW_DRIVER", "OFF");
            "CUDA_GPU_ARCH"
        }
        External::Sollve => return sollve_options(cmake, kind),
    };
    cmake
        .set("TEST_SUITE_SUBDIRS", "External")
        .set("TEST_SUITE_EXTERNALS_DIR", "$tree/Externals")
        .set(arch_variable, "$gpu_archs");
}

fn sollve_options(cmake: &mut Cmake, kind: SdkKind) {
    cmake.set("TEST_SUITE_SUBDIRS", "External/sollve_vv");
    cmake.set("TEST_SUITE_SYSTEM_GPU", &kind.vendor().to_string());
    // Each variable gets a single flag, because some revisions split the value at spaces and others at
    // semicolons.
    for language in ["C", "CXX"] {
        cmake
            .set(&format!("TEST_SUITE_OFFLOADING_{language}_FLAGS"), "--offload-arch=$gpu_arch")
            .set(&format!("TEST_SUITE_OFFLOADING_{language}_LDFLAGS"), "--offload-arch=$gpu_arch")
            .set(&format!("CMAKE_{language}_FLAGS"), &format!("--{kind}-path=$sdk"));
    }
}
