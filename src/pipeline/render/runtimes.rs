//! The checks of offload and libc. Both look for a GPU when they are configured, and where they find
//! none they make no GPU test and pass. So each worker builds them apart, and tells them its device.

use super::steps::Steps;
use super::words::{Cmake, ninja};
use crate::config::{Check, GpuRuntime, Vendor};
use crate::pipeline::script::Part;

const TREE: &str = r#""$tree""#;

impl Steps<'_> {
    pub(super) fn gpu_check(&mut self, runtime: GpuRuntime, check: &Check) {
        let Some(gpu) = &self.profile.gpu else { return };
        let mut cmake = Cmake::new(r#""$src"/llvm/runtimes"#, TREE);
        cmake.set("CMAKE_BUILD_TYPE", "Release").set("LLVM_BINARY_DIR", "$install");
        cmake.compilers("$install");
        let (prepare, built, target, suite) = match runtime {
            GpuRuntime::Offload => {
                offload_options(&mut cmake, gpu.vendor);
                if self.profile.build.gpu_runtimes.has("libc") {
                    cmake.set("LIBOMPTARGET_GPU_LIBC_SUPPORT", "ON");
                }
                let suite = "libomptarget :: $(gpu_triple)";
                ("runtime_options 'openmp;offload' ''", "all", "$(offload_target)", suite)
            }
            GpuRuntime::Libc => {
                libc_options(&mut cmake);
                ("require_lit_in_libc", "check-libc-build", "check-libc", "libc")
            }
        };
        let setup = ["use_toolchain".to_owned(), format!("tree=$work/runtimes/{runtime}")];
        let with_setup = |commands: Vec<String>| setup.clone().into_iter().chain(commands);
        let (wrapper, on_failure) = (Some("with_sdk"), check.on_failure);

        let cmake = cmake.settings(&check.cmake).command();
        let configure = vec![prepare.to_owned(), format!("fresh {TREE}"), cmake];
        let step = self.step(&format!("{runtime}-configure"), Part::Test).through(wrapper);
        let configured = step.on_failure(on_failure.red()).add(with_setup(configure));

        let compile = vec![format!("show {} {built}", ninja(TREE, &[]))];
        let step = self.step(&format!("{runtime}-build"), Part::Test).through(wrapper);
        step.on_failure(on_failure).needs(Some(&configured)).add(with_setup(compile));

        if !self.profile.compile_only {
            let command = format!(r#"{} "{target}""#, ninja(TREE, &[]));
            let mut run =
                vec!["find_offload_libraries".to_owned(), format!(r#"must_run="{suite}""#)];
            run.extend(self.run_tests(&command, &check.exclude));
            let step = self.step(&format!("check-{runtime}"), Part::Test).through(wrapper);
            step.on_failure(on_failure).needs(Some(&configured)).runs_tests().add(with_setup(run));
        }
    }
}

fn offload_options(cmake: &mut Cmake, vendor: Vendor) {
    let (plugin, forced) = match vendor {
        Vendor::Amd => ("amdgpu", "AMDGPU"),
        Vendor::Nvidia => ("cuda", "NVIDIA"),
    };
    let back_end = vendor.back_end();
    // The host's tests get these flags too, and have no use for them.
    let flags = "--start-no-unused-arguments -Xopenmp-target=$(gpu_triple) -march=$gpu_arch \
                 --end-no-unused-arguments";
    cmake
        .found_options()
        .set("LIBOMPTARGET_PLUGINS_TO_BUILD", &format!("{plugin};host"))
        .set(&format!("LIBOMPTARGET_FORCE_{forced}_TESTS"), "ON")
        .set(&format!("LIBOMPTARGET_{back_end}_DETECTED_ARCH_LIST"), "$gpu_arch")
        .set(&format!("OFFLOAD_TESTS_FORCE_{back_end}_ARCH"), "$gpu_arch")
        .set("OPENMP_TEST_FLAGS", flags);
}

/// Without the first of these, libc would be configured for the host.
fn libc_options(cmake: &mut Cmake) {
    for key in [
        "LLVM_RUNTIMES_TARGET",
        "LLVM_DEFAULT_TARGET_TRIPLE",
        "CMAKE_C_COMPILER_TARGET",
        "CMAKE_CXX_COMPILER_TARGET",
    ] {
        cmake.set(key, "$(gpu_triple)");
    }
    cmake
        // CMake's own test program cannot be linked before there is a libc.
        .set("CMAKE_C_COMPILER_WORKS", "ON")
        .set("CMAKE_CXX_COMPILER_WORKS", "ON")
        .set("LLVM_ENABLE_RUNTIMES", "libc")
        .set("CMAKE_CROSSCOMPILING_EMULATOR", "$install/bin/llvm-gpu-loader")
        .set("LIBC_GPU_TEST_ARCHITECTURE", "$gpu_arch")
        // More at once can exhaust the driver.
        .set("LIBC_GPU_TEST_JOBS", "4");
}
