//! Each check of `doctor`, run on a host that has the fault that the check looks for.

use crate::gpus::nvidia_host;
use crate::support::{AmdHost, Lab};

const ROCM: &str = "rocm = [{ version = '5.7.1' }, { version = '6.4.3' }]";
const CUDA: &str = "cuda = [{ version = '11.4' }, { version = '12.8' }, { version = '13.0' }]";

/// Gives the lab its own image and profile. The image is Debian 13 plus the keys in `image`, and the
/// profile is `quick` plus the keys in `profile`.
fn with_bot(lab: Lab, image: &str, profile: &str) -> Lab {
    lab.write("images/@.toml", format!("distro = 'trixie'\n{image}"))
        .write("profiles/@.toml", format!("extends = 'quick'\nimage = '{}'\n{profile}", lab.name))
        .sh("mkdir -p host");
    lab
}

/// Returns the findings of one check as `VERDICT: TEXT`. Asserts that every finding that is not `ok` has
/// a cure.
fn findings(lab: &Lab, check: &str) -> Vec<String> {
    let outcome = lab.run("doctor @ --host-root host --json");
    let report = outcome.json();
    let all = report["findings"].as_array().unwrap();
    let has_failed = all.iter().any(|it| it["verdict"] == "failure");
    outcome.exits(if has_failed { 3 } else { 0 });
    assert_eq!(report["passed"], !has_failed);
    assert!(all.iter().all(|it| (it["verdict"] == "ok") == it["cure"].is_null()));
    let of_check = all.iter().filter(|it| it["check"] == check);
    of_check
        .map(|it| ["verdict", "found"].map(|key| it[key].as_str().unwrap()).join(": "))
        .collect()
}

#[track_caller]
fn finds(lab: &Lab, check: &str, verdict: &str, words: &str) {
    let findings = findings(lab, check);
    assert!(
        findings.iter().any(|it| it.starts_with(verdict) && it.contains(words)),
        "{findings:?}"
    );
}

#[test]
fn a_sound_host_passes_and_is_left_as_it_was() {
    let lab = Lab::new().with_empty_store();
    lab.sh("mkdir host");
    lab.run("doctor --host-root host").ok().says("has a signed index").says("0 failures");
    assert_eq!(lab.sh("find . -mindepth 1"), "./host\n");
}

#[test]
fn a_profile_for_other_hardware_is_checked_only_when_it_is_named() {
    let lab = with_bot(Lab::new(), "", "gpu.vendor = 'nvidia'");
    lab.write("profiles/typo.toml", "imag = 'llvm'");
    let report = lab.run("doctor --host-root host --json").ok().json();
    assert_eq!(report["skipped"][&lab.name], "it is for other hardware");
    assert_eq!(report["skipped"]["typo"], "unknown key `imag`");
    finds(&lab, "workers", "failure", "the profile takes NVIDIA GPUs");
    lab.run("doctor quik").exits(2).says("did you mean `quick`?");
}

#[test]
fn a_missing_engine_mirror_or_home_hides_no_other_check() {
    let lab = with_bot(Lab::new(), "", "");
    let (socket, home) = (lab.path("no.sock"), lab.write("file", "").path("file/home"));
    let lab = lab
        .env("DOCKER_HOST", &format!("unix://{}", socket.display()))
        .env("BOTYARD_MIRROR", "http://127.0.0.1:1")
        .env("BOTYARD_HOME", home.to_str().unwrap());
    finds(&lab, "engine", "failure", "no container engine answers");
    finds(&lab, "mirror", "failure", "127.0.0.1:1");
    finds(&lab, "permissions", "failure", "may not write to");
}

#[test]
fn the_tables_know_todays_sdks() {
    let lab = with_bot(Lab::new(), "cuda = [{ version = '13.5' }]", "gpu.vendor = 'nvidia'");
    nvidia_host(&lab, "0000:3b:00.0");
    AmdHost::make_nodes(&lab, "nvidia3 nvidiactl nvidia-uvm");
    lab.write("host/proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX Module  580.95.05\n");
    finds(&lab, "driver-support", "warning", "cannot compile the PTX of CUDA 13.5");

    let tarball = "rocm = [{ version = '10.1.0', therock = 'gfx94X-dcgpu' }]";
    let lab = with_bot(Lab::new(), tarball, "gpu.vendor = 'amd'");
    AmdHost::new(&lab, 1);
    finds(&lab, "gpu-support", "warning", "has no libraries for gfx90a");
}

#[test]
fn a_card_with_no_driver_or_the_wrong_one_is_named() {
    let lab = with_bot(Lab::new(), "", "");
    for (bus, vendor, class, driver) in [
        (1, "0x1002", "0x120000", None),
        (2, "0x10de", "0x030200", Some("nouveau")),
        (3, "0x10de", "0x030000", Some("vfio-pci")),
        (4, "0x10de", "0x040300", None),
        (5, "0x1a03", "0x030000", None),
    ] {
        let card = format!("host/sys/bus/pci/devices/0000:0{bus}:00.0");
        lab.write(&format!("{card}/vendor"), vendor).write(&format!("{card}/class"), class);
        if let Some(driver) = driver {
            lab.sh(&format!("ln -s ../../drivers/{driver} {card}/driver"));
        }
    }
    let wanted = [
        "failure: an AMD card has no driver",
        "failure: an NVIDIA card has the driver nouveau, which CUDA cannot use",
        "warning: an NVIDIA card has the driver vfio-pci",
    ];
    assert_eq!(findings(&lab, "cards"), wanted);
}

#[test]
fn a_fault_of_many_gpus_is_named_once() {
    let lab = with_bot(Lab::small(), "", "gpu.vendor = 'amd'");
    AmdHost::new(&lab, 8);
    assert_eq!(findings(&lab, "workers"), ["ok: a run has 8 workers"]);
    lab.sh("rm -f host/dev/kfd");
    assert_eq!(findings(&lab, "devices"), ["failure: /dev/kfd is missing"]);
    lab.run("doctor @ --host-root host").says("and 6 more").says("cure: create the node with");
}

#[test]
fn a_node_that_only_root_can_open_is_a_matter_of_permissions() {
    let lab = with_bot(Lab::small(), "", "");
    AmdHost::new(&lab, 1);
    AmdHost::change_nodes(&lab, "chmod 600 dri/renderD128");
    finds(&lab, "permissions", "failure", "only its owner can open /dev/dri/renderD128");
    assert_eq!(findings(&lab, "devices"), ["ok: the driver and the device nodes are there"]);
}

#[test]
fn amd_gpus_and_their_driver_are_held_against_each_rocm() {
    let lab = with_bot(Lab::small(), ROCM, "gpu.vendor = 'amd'");
    AmdHost::new(&lab, 2);
    lab.write("host/sys/module/amdgpu/version", "6.3.6\n");
    lab.sh("sed -i s/90010/90402/ host/sys/class/kfd/kfd/topology/nodes/2/properties");
    let wanted = [
        "ok: ROCm 5.7.1 supports gfx90a",
        "warning: ROCm 5.7.1 does not support gfx942",
        "ok: ROCm 6.4.3 supports gfx90a",
        "ok: ROCm 6.4.3 supports gfx942",
    ];
    assert_eq!(findings(&lab, "gpu-support"), wanted);
    let wanted = [
        "ok: ROCm 5.7.1 supports amdgpu 6.3.6",
        "warning: ROCm 6.4.3 does not support amdgpu 6.3.6",
    ];
    assert_eq!(findings(&lab, "driver-support"), wanted);
}

#[test]
fn an_unknown_architecture_is_asked_for_and_accepted() {
    let lab = with_bot(Lab::small(), ROCM, "gpu.vendor = 'amd'");
    AmdHost::new(&lab, 1);
    lab.sh("sed -i /gfx_target/d host/sys/class/kfd/kfd/topology/nodes/1/properties");
    finds(&lab, "gpu-support", "failure", "is unknown");
    let lab = with_bot(lab, ROCM, "gpu.vendor = 'amd'\nenv.BOTYARD_GPU_ARCH = 'gfx950'");
    finds(&lab, "gpu-support", "warning", "ROCm 6.4.3 does not support gfx950");
}

#[test]
fn an_image_with_only_the_other_vendors_sdks_fails() {
    let lab = with_bot(Lab::new(), ROCM, "gpu.vendor = 'nvidia'");
    finds(&lab, "gpu-support", "failure", "needs CUDA, and the image");
}

#[test]
fn a_profile_can_be_checked_in_another_image() {
    let lab = nvidia_lab();
    lab.run("doctor @ --image cuda-debian --host-root host")
        .says("CUDA 12.4 supports sm_90")
        .never_says("11.4");
}

fn nvidia_lab() -> Lab {
    let lab = with_bot(Lab::small(), CUDA, "gpu.vendor = 'nvidia'");
    nvidia_host(&lab, "0000:3b:00.0");
    AmdHost::make_nodes(&lab, "nvidia3 nvidiactl nvidia-uvm");
    lab
}

#[test]
fn an_nvidia_gpu_and_its_driver_are_held_against_each_toolkit() {
    let lab = nvidia_lab();
    finds(&lab, "gpu-support", "warning", "CUDA 11.4 does not support sm_90");
    let wanted = [
        "ok: CUDA 11.4 supports the driver 550.54.15",
        "warning: the driver 550.54.15 cannot compile the PTX of CUDA 12.8",
        "warning: the driver 550.54.15 cannot run the programs of CUDA 13.0",
    ];
    assert_eq!(findings(&lab, "driver-support"), wanted);
    lab.sh("rm host/usr/lib/*/libcuda.so.550*");
    finds(&lab, "devices", "failure", "no libcuda.so.550.54.15");
}

#[test]
fn a_cdi_specification_goes_stale_with_the_driver_or_a_node() {
    const FRESH: &str = "\
kind: nvidia.com/gpu
devices:
- name: GPU-1234
  containerEdits:
    deviceNodes: [{path: /dev/nvidia3}]
containerEdits:
  deviceNodes: [{path: /dev/nvidia-uvm, major: 1, minor: 5}]
  mounts: [{hostPath: /usr/lib64/libcuda.so.550.54.15}]
";
    let lab = nvidia_lab();
    for (old, new, verdict, words) in [
        ("", "", "ok", "/etc/cdi/nvidia.yaml agrees with the host"),
        ("550.54.15", "535.1", "warning", "is for the driver 535.1"),
        ("nvidia3", "nvidia0", "warning", "does not give GPU-1234 its node, /dev/nvidia3"),
        ("GPU-1234", "GPU-99", "warning", "has GPU-99, and the host does not"),
        ("major: 1", "major: 510", "warning", "has /dev/nvidia-uvm as 510:5"),
        ("devices:", "devices: [", "warning", "cannot be read"),
    ] {
        lab.write("host/etc/cdi/nvidia.yaml", FRESH.replace(old, new));
        finds(&lab, "cdi", verdict, words);
    }
}

#[test]
fn limits_are_held_against_the_host_and_against_what_llvm_takes() {
    for (limit, check, verdict, words) in [
        ("cores = 60000", "cores", "warning", "a run needs 60000 cores"),
        ("memory = '1GiB'", "memory", "failure", "compiling one file of LLVM can take 1.5 GiB"),
        ("memory = '2GiB'", "memory", "warning", "linking clang"),
        ("memory = '900TiB'", "memory", "warning", "in all"),
        ("ccache = '900TiB'", "disk", "warning", "volumes can grow to 900.0 TiB"),
    ] {
        finds(&with_bot(Lab::new(), "", &format!("limits.{limit}")), check, verdict, words);
    }
}

#[test]
fn an_image_of_another_architecture_runs_on_the_cpu_or_under_qemu() {
    finds(&with_bot(Lab::new(), "arch = 'i386'", ""), "execution", "ok", "the CPU runs i386");
    finds(&with_bot(Lab::new(), "arch = 'armhf'", ""), "execution", "warning", "under qemu-arm");
}
