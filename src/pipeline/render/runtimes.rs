//! The steps that test the runtimes that run on a GPU. Each runtime looks for a GPU when CMake
//! configures the runtime. Without a GPU, the runtime generates no GPU tests, and its check passes
//! without testing anything on a GPU. Each worker therefore builds the runtime in a separate tree, and
//! names the worker's GPU explicitly.

use super::shell::{Cmake, ninja};
use super::steps::ScriptBuilder;
use crate::config::{Check, GpuRuntime, SdkKind, Toolchain};
use crate::pipeline::plan::Part;

const TREE: &str = r#""$tree""#;

impl<'a> ScriptBuilder<'a> {
    /// The GPU checks link with GPU runtimes that a prebuilt toolchain may lack. Adds a step for each
    /// such runtime, which installs the runtime if it is missing.
    pub(super) fn missing_gpu_runtimes(&mut self) {
        let profile = self.profile;
        let is_needed = |name: &&str| {
            profile.gpu_checks().next().is_some() && profile.build.gpu_runtimes.has(name)
        };
        for runtime in ["libc", "openmp"].into_iter().filter(is_needed) {
            let mut cmake = for_gpu(runtime);
            cmake.set("CMAKE_INSTALL_PREFIX", "$install").set("LLVM_INCLUDE_TESTS", "OFF");
            self.step(&format!("gpu-{runtime}-install"), Part::Test).add([
                "use_toolchain".to_owned(),
                format!(
                    "lacks_gpu_runtime {runtime} || {{ echo 'The toolchain has it.'; return; }}"
                ),
                format!("tree=$work/runtimes/gpu-{runtime}"),
                format!("fresh {TREE}"),
                cmake.command(),
                format!("show {} install", ninja(TREE, &[])),
            ]);
        }
    }

    pub(super) fn gpu_check(&mut self, runtime: GpuRuntime, check: &Check) {
        let Some(kind) = self.profile.sdk_kind() else { return };
        let (mut cmake, prepare, built, target, suite) = match runtime {
            GpuRuntime::Offload => (
                offload(kind, self.profile.build.gpu_runtimes.has("libc")),
                "runtime_options 'openmp;offload' ''; find_sdk_flags",
                "all",
                "$(offload_target)",
                "libomptarget :: $(gpu_triple)",
            ),
            GpuRuntime::Libc => {
                (libc(), "require_lit_in_libc", "check-libc-build", "check-libc", "libc")
            }
            GpuRuntime::CompilerRt => (compiler_rt(), ":", "all", "check-compiler-rt", ""),
        };
        let setup = ["use_toolchain".to_owned(), format!("tree=$work/runtimes/{runtime}")];
        let with_setup = |commands: Vec<String>| setup.clone().into_iter().chain(commands);
        let (wrapper, on_failure) = (Some("with_sdk"), check.on_failure);

        let cmake = cmake.settings(&check.cmake).command();
        let configure = vec![format!("fresh {TREE}"), prepare.to_owned(), cmake];
        let step = self.step(&format!("{runtime}-configure"), Part::Test).wrapped_in(wrapper);
        let configured = step.on_failure(on_failure.for_prerequisite()).add(with_setup(configure));

        let compile = vec![format!("show {} {built}", ninja(TREE, &[]))];
        let step = self.step(&format!("{runtime}-build"), Part::Test).wrapped_in(wrapper);
        step.on_failure(on_failure).needs(Some(&configured)).add(with_setup(compile));
        if self.profile.compile_only {
            return;
        }

        let openmp = self.openmp_check_without_build().filter(|_| runtime == GpuRuntime::Offload);
        let openmp = openmp.map(|check| ("openmp".to_owned(), check, "check-openmp", ""));
        let own = (runtime.to_string(), check, target, suite);
        for (name, check, target, suite) in openmp.into_iter().chain([own]) {
            let mut run =
                vec!["find_offload_libraries".to_owned(), format!(r#"must_run="{suite}""#)];
            run.extend(match runtime {
                GpuRuntime::Offload => Some("fit_openmp_tests_to_cpus".to_owned()),
                GpuRuntime::CompilerRt => Some("has_gpu_builtins || return 0".to_owned()),
                GpuRuntime::Libc => None,
            });
            run.extend(
                self.run_tests(&format!(r#"{} "{target}""#, ninja(TREE, &[])), &check.exclude),
            );
            let step = self.step(&format!("check-{name}"), Part::Test).wrapped_in(wrapper);
            step.on_failure(check.on_failure)
                .needs(Some(&configured))
                .runs_tests()
                .add(with_setup(run));
        }
    }

    /// Returns the profile's `check-openmp` check if the toolchain is prebuilt. There is then no LLVM
    /// build tree to run the check in, so the check runs in offload's build tree, which also builds
    /// OpenMP.
    fn openmp_check_without_build(&self) -> Option<&'a Check> {
        let is_prebuilt = matches!(self.profile.toolchain, Some(Toolchain::Tree(_)));
        let mut checks = self.profile.host_checks().filter(|_| is_prebuilt);
        checks.find(|check| check.target.as_deref() == Some("check-openmp"))
    }
}

/// Starts a CMake command that builds LLVM's `runtimes` directory with the compiler under test.
fn standalone() -> Cmake {
    let mut cmake = Cmake::new(r#""$src"/llvm/runtimes"#, TREE);
    cmake.set("CMAKE_BUILD_TYPE", "Release").set("LLVM_BINARY_DIR", "$install");
    cmake.compilers("$install");
    cmake
}

fn offload(kind: SdkKind, has_gpu_libc: bool) -> Cmake {
    let (plugin, forced) = match kind {
        SdkKind::Rocm => ("amdgpu", "AMDGPU"),
        SdkKind::Cuda => ("cuda", "NVIDIA"),
    };
    let back_end = kind.back_end();
    // The host tests get these flags too, so the unused-argument warning is suppressed.
    let flags = "--start-no-unused-arguments -Xopenmp-target=$(gpu_triple) -march=$gpu_arch \
                 --end-no-unused-arguments ${flags[*]}";
    let mut cmake = standalone();
    cmake
        .script_options()
        .set("LIBOMPTARGET_PLUGINS_TO_BUILD", &format!("{plugin};host"))
        .set(&format!("LIBOMPTARGET_FORCE_{forced}_TESTS"), "ON")
        .set(&format!("LIBOMPTARGET_{back_end}_DETECTED_ARCH_LIST"), "$gpu_arch")
        .set(&format!("OFFLOAD_TESTS_FORCE_{back_end}_ARCH"), "$gpu_arch")
        // The tests load the device runtime from this directory. The default is the build tree, which
        // has no device runtime.
        .set("LIBOMPTARGET_LLVM_LIBRARY_INTDIR", "$install/lib")
        .set("LIBOMP_ARCHER_SUPPORT", "OFF")
        .set("OPENMP_TEST_FLAGS", flags);
    if has_gpu_libc {
        cmake.set("LIBOMPTARGET_GPU_LIBC_SUPPORT", "ON");
    }
    cmake
}

/// Configures `runtime` for the GPU's triple. Without `LLVM_RUNTIMES_TARGET`, the runtime would be
/// configured for the host.
fn for_gpu(runtime: &str) -> Cmake {
    let mut cmake = standalone();
    for key in [
        "LLVM_RUNTIMES_TARGET",
        "LLVM_DEFAULT_TARGET_TRIPLE",
        "CMAKE_C_COMPILER_TARGET",
        "CMAKE_CXX_COMPILER_TARGET",
        "CMAKE_ASM_COMPILER_TARGET",
    ] {
        cmake.set(key, "$(gpu_triple)");
    }
    cmake
        // CMake's own test program cannot be linked before there is a libc.
        .set("CMAKE_C_COMPILER_WORKS", "ON")
        .set("CMAKE_CXX_COMPILER_WORKS", "ON")
        .set("LLVM_ENABLE_PER_TARGET_RUNTIME_DIR", "ON")
        .set("LLVM_ENABLE_RUNTIMES", runtime);
    cmake
}

fn libc() -> Cmake {
    let mut cmake = for_gpu("libc");
    cmake
        .set("CMAKE_CROSSCOMPILING_EMULATOR", "$install/bin/llvm-gpu-loader")
        .set("LIBC_GPU_TEST_ARCHITECTURE", "$gpu_arch")
        // More parallel tests can exhaust the driver's resources.
        .set("LIBC_GPU_TEST_JOBS", "4");
    cmake
}

fn compiler_rt() -> Cmake {
    let mut cmake = for_gpu("compiler-rt");
    cmake.set("COMPILER_RT_EMULATOR", "$install/bin/llvm-gpu-loader");
    // By default compiler-rt runs lit from its own directory, where this build does not create lit.
    cmake.set("LLVM_EXTERNAL_LIT", "$src/llvm/llvm/utils/lit/lit.py");
    cmake.script_cache("$(gpu_cache compiler-rt)");
    cmake
}
