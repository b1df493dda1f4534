//! What the shipped profiles tell upstream's CMake files and scripts, where upstream's defaults fail.

use crate::pipeline::{run, tests};
use crate::support::{AmdHost, Lab, ROCM, Upstream, write_root};

/// Returns the text of a shipped profile's script.
fn script(profile: &str) -> String {
    Lab::new().run(&format!("script {profile}")).ok().stdout
}

#[test]
fn the_profiles_build_and_test_what_upstreams_bots_do() {
    for (profile, wanted) in [
        ("hip", "select_archs gfx908 gfx90a gfx1030 gfx1100"),
        ("hip", "runtime_options 'compiler-rt;libcxx;libcxxabi;libunwind' 'compiler-rt;libc'"),
        ("hip", "X86;AMDGPU;SPIRV"),
        ("cuda", "libcxx;libcxxabi;libunwind"),
        ("openmp-cuda-project", r#"-DLIBOMPTARGET_LLVM_LIBRARY_INTDIR="$install/lib""#),
        ("openmp-cuda-runtime", "-DTEST_SUITE_EXTRA_CXX_FLAGS=-gline-tables-only"),
        ("openmp-amdgpu", "-DLIBOMP_ARCHER_SUPPORT=OFF"),
        ("openmp-amdgpu", "'compiler-rt;openmp;offload' 'compiler-rt;openmp'"),
        ("libc-amdgpu", "step check-llvm "),
        ("libc-amdgpu", "step check-lld "),
        ("libc-amdgpu", "step check-compiler-rt "),
        ("armv7-2stage", "-DCMAKE_C_FLAGS_RELEASE='-mcpu=cortex-a15 -marm -O0'"),
        ("armv7-global-isel", "triple=armv8l-unknown-linux-gnueabihf"),
        ("armv7-global-isel", "run_tests 7200 "),
        ("armv8-quick", "-DLLVM_USE_LINKER=''"),
    ] {
        assert!(script(profile).contains(wanted), "{profile} lacks {wanted}");
    }
}

#[test]
fn the_gpus_runtimes_get_their_caches_under_the_names_of_the_revision() {
    let lab = Lab::with_empty_sdks();
    Upstream::new(&lab).gpu_profile("libc-amdgpu", "");
    lab.write("git/llvm-project/libc/test/lit.cfg.py", "");
    let configure = || lab.run("run @ --compile-only --to configure --verbose").ok();
    let caches = |name: &str| {
        format!(
            "CACHE_FILES=/work/src/llvm/compiler-rt/cmake/caches/{name}.cmake;\
             /work/src/llvm/libcxx/cmake/caches/AMDGPU.cmake"
        )
    };
    configure().says(&caches("AMDGPU")).says("RUNTIMES_USE_LIBC=llvm-libc");
    lab.write("git/llvm-project/compiler-rt/cmake/caches/GPU.cmake", "");
    configure().says(&caches("GPU"));
}

#[test]
fn a_test_that_names_cpus_is_left_out_on_a_worker_that_lacks_them() {
    let lab = Lab::with_empty_sdks();
    let only_openmp = "check = [{ target = 'check-openmp' }]\nlimits.cores = 1";
    Upstream::new(&lab).gpu_profile("openmp-amdgpu", only_openmp);
    let test = "RUN: taskset -c 0 true\nRUN: taskset -c 1 true\n";
    lab.write("git/llvm-project/llvm/test/affinity/format/proc_bind.c", test);
    lab.write("git/llvm-project/llvm/test/affinity/kmp-affinity-reset.c", "RUN: false\n");
    lab.edit("git/llvm-project/llvm/test/lit.cfg", "'.test'", "'.test', '.c'");
    AmdHost::new(&lab, 1);
    let worker = run(&lab, "--host-root host", 0);
    assert!(tests(&worker).contains(&"PASS LLVM :: good.test".to_owned()));
    assert!(Lab::log(&worker).contains("Leaving out affinity/format/proc_bind.c"));
}

#[test]
fn the_default_cuda_is_the_first_listed_for_the_script_as_for_upgrade() {
    let lab = Lab::with_empty_sdks();
    let image = "extends = 'sdks'\ncuda = [{ version = '11.8', path = 'cuda' }]";
    lab.write("images/@.toml", image).write("images/@.lock", lab.read("images/sdks.lock"));
    Upstream::new(&lab).gpu_profile("openmp-cuda-runtime", "test-suite = []");
    lab.run("run @ --image @ --compile-only --to configure --verbose")
        .ok()
        .says("-DCUDAToolkit_ROOT=/Externals/cuda/cuda-12.8");
}

#[test]
fn upstreams_openmp_script_finds_libhsa_by_name() {
    let lab = Lab::with_empty_sdks();
    let script = "script = { source = 'llvm', path = 'offload/ci/openmp-offload.sh' }";
    Upstream::new(&lab).gpu_profile("openmp-amdgpu", script);
    lab.write("git/llvm-project/offload/ci/openmp-offload.sh", "echo in $LD_LIBRARY_PATH");
    AmdHost::new(&lab, 1);
    let log = Lab::log(&run(&lab, "--host-root host", 0));
    assert!(log.contains("in /Externals/hip/rocm-6.4.3/lib\n"), "{log}");
}

#[test]
fn a_pair_that_no_flag_helps_is_refused_before_the_build() {
    let lab = Lab::with_empty_sdks();
    AmdHost::new(&lab, 1);
    lab.write("profiles/@.toml", "extends = 'hip'\nimage = 'sdks'");
    for (command, status) in [("run", 2), ("doctor", 3)] {
        lab.run(&format!("{command} @ --host-root host"))
            .exits(status)
            .says("clang 24 cannot use ROCm 6.4.3")
            .says("use ROCm 7.2.4");
    }

    // The LLVM version of a local source is known only after the step `sources` has copied it in.
    Upstream::new(&lab).gpu_profile("hip", "");
    let version = "if(NOT DEFINED LLVM_VERSION_MAJOR)\n  set(LLVM_VERSION_MAJOR 23)\nendif()\n";
    lab.write("git/llvm-project/cmake/Modules/LLVMVersion.cmake", version);
    lab.run("run @ --compile-only")
        .exits(1)
        .says("step `sources` failed")
        .says("clang 23 cannot use rocm-6.4.3");

    lab.write("images/@.toml", "extends = 'llvm-openmp'\ncuda = [{ version = '13.0' }]");
    lab.run("run openmp-cuda-runtime --image @ --gpu-arch sm_90 --host-root host")
        .exits(2)
        .says("clang 19 cannot use CUDA 13.0");
}

#[test]
fn hip_tests_do_not_start_in_an_image_whose_libdrm_would_complain() {
    let lab = Lab::llvm();
    write_root(&lab, "rocm", &[&ROCM[..], &["share/libdrm/amdgpu.ids"]].concat(), "");
    lab.write("images/@.toml", "extends = 'llvm'\nrocm = [{ version = '7.2.4', path = 'rocm' }]");
    lab.write("images/@.lock", lab.read("images/llvm.lock")).run("lock @").ok();
    lab.edit("images/@.lock", "\nversion = 2\n", "\nversion = 1\n");
    Upstream::new(&lab).gpu_profile("hip", "");
    AmdHost::new(&lab, 1);
    lab.run("run @ --image @ --host-root host")
        .exits(1)
        .says("step `container` failed")
        .says("lock --update");
}
