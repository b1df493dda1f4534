//! The smoke suite, with Debian's real clang, ROCm and CUDA.

use serde_json::{Value, json};

use crate::pipeline::{run, tests};
use crate::support::{AmdHost, Lab, Server, sh_in};

fn compile(lab: &Lab, profile: &str, image: &str) -> Value {
    lab.write("profiles/@.toml", format!("extends = '{profile}'"));
    run(lab, &format!("--image {image} --smoke --compile-only"), 0)
}

fn compiled(count: u32) -> Value {
    json!({"passed": count, "failed": 0, "not_run": 0})
}

#[test]
fn hip_compiles_for_both_rocm_versions_and_every_result_says_that_nothing_ran() {
    let lab = Lab::hip_debian();
    let worker = compile(&lab, "hip", "hip-debian");
    assert_eq!(worker["sdks"], json!({"rocm-5.7.1": compiled(3), "rocm-6.4.3": compiled(3)}));
    let record = Lab::record(&worker);
    let results = record["tests"].as_array().unwrap().iter().chain([&worker, &record]);
    assert!(results.into_iter().all(|result| result["compile_only"] == true));

    // The flags come from the pipeline, so a clang that a bot has built gets them too.
    assert!(Lab::log(&worker).contains("clang++;--start-no-unused-arguments;--include="));
    let script =
        "cat /usr/share/libdrm/amdgpu.ids >/dev/null; find /usr/lib/llvm-22/bin -name '*.cfg'";
    assert_eq!(sh_in(&lab.build("hip-debian"), script), "");
}

#[test]
fn cuda_and_openmp_compile_for_nvidia() {
    let lab = Lab::cuda_debian();
    assert_eq!(compile(&lab, "cuda", "cuda-debian")["sdks"], json!({"cuda-12.4": compiled(3)}));
    lab.write("profiles/@.toml", "extends = 'openmp-cuda-runtime'");
    lab.run("run @ --image cuda-debian --smoke --compile-only --gpu-arch sm_61 --verbose")
        .ok()
        .says("With cuda-12.4, for sm_61")
        .says("passed the smoke suite (compile only)")
        .says("cuda-12.4: 2 tests compiled");
}

/// `scripts/setup` fills this directory with NVIDIA's own files.
const NVIDIA_SITE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/../nvidia");

/// Writes the shipped image file `shipped` as the lab's own, changed to download CUDA from `server`.
fn from_nvidias_site(lab: &Lab, server: &Server, shipped: &str) {
    server.link("redist", NVIDIA_SITE);
    lab.write(
        "images/@.toml",
        shipped.replace("[[cuda]]", &format!("[[cuda]]\nurl = '{}/redist'", server.url)),
    );
}

#[test]
fn the_image_cuda_compiles_with_nvidias_own_toolkits_and_has_what_upstreams_builders_call() {
    let (lab, server) = (Lab::new(), Server::start());
    from_nvidias_site(&lab, &server, include_str!("../../images/cuda.toml"));
    let worker = compile(&lab, "cuda", "@");
    assert_eq!(worker["sdks"], json!({"cuda-12.8": compiled(3), "cuda-13.0": compiled(3)}));
    let tools =
        "cc --version && make --version && virtualenv /tmp/lnt && /tmp/lnt/bin/pip --version";
    sh_in(&lab.build("@"), tools);

    // With upstream's default for `CUDA_NEW_DRIVER`, the programs fail to link or hold no device code.
    let suite = "test-suite = [{ name = 'cuda', external = 'cuda', cmake.CUDA_NEW_DRIVER = true }]";
    lab.write("profiles/@.toml", format!("extends = 'cuda'\n{suite}"));
    assert_eq!(run(&lab, "--image @ --smoke --compile-only", 1)["tests"]["passed"], 0);
}

#[test]
fn the_image_openmp_cuda_compiles_with_nvidias_own_toolkit() {
    let (lab, server) = (Lab::new(), Server::start());
    from_nvidias_site(&lab, &server, include_str!("../../images/openmp-cuda.toml"));
    assert_eq!(
        compile(&lab, "openmp-cuda-runtime", "@")["sdks"],
        json!({"cuda-12.8": compiled(2)})
    );
}

#[test]
fn a_program_that_complains_on_stderr_fails_as_it_does_upstream() {
    let lab = Lab::llvm();
    lab.sh(concat!("cp -r '", env!("CARGO_MANIFEST_DIR"), "/smoke' suite"));
    let complaint = "__attribute__((constructor)) static void complain(void) { perror(\"ids\"); }";
    let program = "suite/SingleSource/floats.c";
    lab.write(program, lab.read(program) + complaint);
    let profile = "extends = 'llvm'\ntoolchain = 'image'\nsources.test-suite.path = 'suite'";
    lab.write("profiles/@.toml", format!("{profile}\ntest-suite = [{{}}]"));
    assert_eq!(tests(&run(&lab, "", 1))[0], "FAIL smoke :: SingleSource/floats.test");
}

#[test]
fn openmp_compiles_for_amd_and_its_fallback_to_the_host_does_not_pass() {
    let lab = Lab::cuda_debian();
    let image = "extends = 'cuda-debian'\nrocm = [{ version = '5.7.1', debian = 'trixie' }]";
    lab.write("images/@.toml", image).write("images/@.lock", lab.read("images/cuda-debian.lock"));
    lab.write("profiles/@.toml", "extends = 'libc-amdgpu'\ngpu.probe = false");
    AmdHost::new(&lab, 1);
    let worker = run(&lab, "--image @ --smoke --host-root host", 1);
    assert_eq!(worker["sdks"]["rocm-5.7.1"]["failed"], 2);
    assert!(Lab::log(&worker).contains("on the host: 1 4 9 16"));
}

#[test]
fn slow_the_cpu_programs_run_on_armhf_through_global_isel_with_o0_last() {
    let lab = Lab::new();
    lab.write("profiles/@.toml", "extends = 'armv7-global-isel'\nenv.CC_PRINT_OPTIONS = 1");
    let worker = run(&lab, "--smoke", 0);
    let wanted = ["exceptions", "floats", "integers"];
    assert_eq!(tests(&worker), wanted.map(|it| format!("PASS smoke :: SingleSource/{it}.test")));

    // The clang driver passes only the last `-O` level on to `-cc1`.
    let log = Lab::log(&worker).replace('"', "");
    let compilations = Vec::from_iter(log.lines().filter(|line| line.contains(" -cc1 ")));
    assert_eq!(compilations.len(), 3, "{log}");
    for flags in
        [" -O0 ", "-target-cpu cortex-a15", "-mllvm -global-isel -mllvm -global-isel-abort=0"]
    {
        assert!(compilations.iter().all(|line| line.contains(flags)), "{flags}: {log}");
    }
}
