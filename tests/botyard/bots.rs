//! The shipped GPU and Arm profiles: what they ask of the host and the image, what they tell CMake,
//! and the ways in which they must not pass.

use serde_json::json;

use crate::pipeline::{run, tests};
use crate::scripts::steps;
use crate::support::{AmdHost, Lab, Upstream};

const ON_HOST: &str = "--host-root host";

#[test]
fn a_profile_that_does_not_fit_names_both_sides_before_anything_is_built() {
    let lab = Lab::small();
    AmdHost::new(&lab, 1);
    for (arguments, status, complaint) in [
        ("hip --image llvm", 2, "`hip` needs ROCm, and the image `llvm` has no SDK"),
        ("cuda --image hip --smoke", 2, "needs CUDA, and the image `hip` has only ROCm 7.2.4"),
        (
            "armv8-quick --image llvm",
            2,
            "armv8l-unknown-linux-gnueabihf, and the image `llvm` is amd64",
        ),
        ("cuda", 3, "takes NVIDIA GPUs, and the host has only AMD gfx90a"),
        (
            "hip --gpu-arch sm_90",
            2,
            "sm_90 is an architecture of nvidia, and the profile takes amd GPUs",
        ),
        ("hip --compile-only --gpu gfx90a", 2, "--gpu-arch says what"),
        ("hip --toolchain /bin/sh --dry-run", 2, "/bin/sh has no bin/clang"),
        ("hip --toolchain images", 2, "images has no bin/clang"),
        ("armv8-quick --toolchain image", 2, "need LLVM's own build tree"),
    ] {
        lab.run(&format!("run {arguments} {ON_HOST}")).exits(status).says(complaint);
    }
    assert_eq!(lab.sh("ls images"), "small.lock\nsmall.toml\n");
}

#[test]
fn hip_tests_each_rocm_for_the_device_even_one_that_must_be_told_its_architecture() {
    let lab = Lab::with_empty_sdks();
    Upstream::new(&lab).gpu_profile("hip", "gpu.extra-arch = ['gfx1030']");
    AmdHost::new(&lab, 1);
    lab.sh("sed -i /gfx_target/d host/sys/class/kfd/kfd/topology/nodes/1/properties");
    lab.run("run @ --host-root host").exits(2).says("is unknown").says("--gpu-arch");

    let worker = run(&lab, "--host-root host --gpu-arch GFX942", 0);
    assert!(Lab::log(&worker).contains("-- for gfx942;gfx1030\n"));
    let one = json!({"passed": 1, "failed": 0, "not_run": 0});
    assert_eq!(worker["sdks"], json!({"rocm-6.4.3": one, "rocm-7.1.1": one}));
    for test in Lab::record(&worker)["tests"].as_array().unwrap() {
        assert_eq!(
            test["name"],
            format!("test-suite :: HIP/hello-{}.test", test["sdk"]).replace('"', "")
        );
    }
}

#[test]
fn the_recipes_follow_the_revision() {
    let lab = Lab::with_empty_sdks();
    let upstream = Upstream::new(&lab);
    let configure = |parent: &str| {
        upstream.gpu_profile(parent, "sources.sollve-vv.path = 'git/llvm-test-suite'");
        lab.run("run @ --compile-only --to configure --verbose")
    };
    let change = |script: &str| lab.sh(&format!("cd git/llvm-project; {script}"));

    configure("openmp-amdgpu")
        .ok()
        .says("compiler-rt;openmp;offload")
        .says("amdhsa_LLVM_ENABLE_RUNTIMES=compiler-rt'");
    configure("libc-amdgpu").exits(1).says("botyard needs LLVM 23 or newer");
    change("mkdir -p openmp/device; touch openmp/device/CMakeLists.txt");
    configure("openmp-amdgpu")
        .ok()
        .says("-DRUNTIMES_amdgcn-amd-amdhsa_LLVM_ENABLE_RUNTIMES=compiler-rt;openmp");
    change("echo amdgpu-amd-amdhsa >>offload/CMakeLists.txt");
    configure("openmp-amdgpu").ok().says("-DLLVM_RUNTIME_TARGETS=default;amdgpu-amd-amdhsa");
    configure("openmp-cuda-project").ok().says("-DCUDAToolkit_ROOT=/Externals/cuda/cuda-12.8");

    change("rm -r offload; sed -i 's/;openmp//' llvm/CMakeLists.txt");
    configure("openmp-cuda-project").exits(1).says("use the profile openmp-cuda-runtime");
    configure("openmp-cuda-runtime")
        .ok()
        .says("'-DLLVM_ENABLE_RUNTIMES=openmp'")
        .says("-DCUDA_TOOLKIT_ROOT_DIR=");
}

#[test]
fn a_missing_externals_directory_fails() {
    let lab = Lab::with_empty_sdks();
    Upstream::new(&lab).gpu_profile("hip", "env.BOTYARD_EXTERNALS = '/elsewhere'");
    for (range, step) in [("", "container"), ("--from hip-run", "hip-run")] {
        lab.run(&format!("run @ --compile-only {range}"))
            .exits(1)
            .says(&format!("step `{step}` failed"))
            .says("there is no /elsewhere/hip/rocm-*, so no test can run");
    }
}

#[test]
fn an_sdk_directory_that_the_suite_skips_fails_and_the_other_keeps_its_results() {
    let lab = Lab::with_empty_sdks();
    Upstream::new(&lab).gpu_profile("hip", "");
    lab.sh(r"sed -i 's#hip/rocm-\*#hip/rocm-7*#' git/llvm-test-suite/CMakeLists.txt");
    AmdHost::new(&lab, 1);
    lab.run("run @ --host-root host")
        .exits(1)
        .says("rocm-6.4.3: 0 tests passed")
        .says("rocm-7.1.1: 1 test passed")
        .says("step `hip-run` failed");
}

#[test]
fn a_suite_in_which_nothing_was_built_fails_even_if_it_only_warns() {
    let lab = Lab::with_empty_sdks();
    let suite = "test-suite = [{ name = 'hip', external = 'hip', on-failure = 'warn' }]";
    Upstream::new(&lab).gpu_profile("hip", suite);
    // This lit format reports every test's executable as missing, with the result code that
    // llvm-test-suite's own format uses.
    let format = "
import lit.formats, lit.Test
NOEXE = lit.Test.ResultCode('NOEXE', 'Executable Missing', True)
class Format(lit.formats.ShTest):
    def execute(self, *_):
        return lit.Test.Result(NOEXE)
";
    let taken = "import sys; sys.path.append('/work/src/test-suite')\n\
                 import missing; config.test_format = missing.Format()\n";
    let lit = "git/llvm-test-suite/lit.cfg";
    lab.write("git/llvm-test-suite/missing.py", format)
        .write(lit, lab.read(lit) + taken)
        .write("git/llvm-test-suite/SingleSource/hello.c", "?");
    lab.sh("sed -i s/HIP/External/g git/llvm-test-suite/CMakeLists.txt");
    let worker = run(&lab, "--compile-only", 1);
    assert_eq!(steps(&worker)[6..], ["hip-build warnings", "hip-run failure"]);
    assert_eq!(worker["tests"]["failed"], 2);
}

#[test]
fn check_offload_passes_only_if_tests_ran_on_the_device() {
    let lab = Lab::with_empty_sdks();
    let upstream = Upstream::new(&lab);
    AmdHost::new(&lab, 1);
    upstream.gpu_profile("openmp-amdgpu", "");
    let on_device = "PASS libomptarget :: amdgcn-amd-amdhsa :: map.test".to_owned();
    assert!(tests(&run(&lab, ON_HOST, 0)).contains(&on_device));

    let host_only = "{ target = 'check-offload', cmake.LIBOMPTARGET_FORCE_AMDGPU_TESTS = false }";
    upstream.gpu_profile("openmp-amdgpu", &format!("check = [{host_only}]"));
    lab.run("run @ --host-root host")
        .exits(1)
        .says("1 test passed, 0 failed")
        .says("no test ran in libomptarget :: amdgcn-amd-amdhsa");
}
