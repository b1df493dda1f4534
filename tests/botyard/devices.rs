//! Each worker gets exactly its own device nodes: with MIG instances, with GPUs of three vendors, and
//! with Vulkan.

use serde_json::{Value, json};

use crate::gpus::nvidia_host;
use crate::support::{AmdHost, Lab};

const NODES: &str = "find /dev/dri /dev/kfd /dev/nvidia* -type c 2>/dev/null | sort | xargs";
const SHARED: &str = "/dev/nvidia-uvm /dev/nvidia3 /dev/nvidiactl";

fn address(bus: &str) -> String {
    format!("{:04x}:{bus}:00.0", std::process::id())
}

/// Returns each worker's GPU and log.
fn logs(lab: &Lab, gpu: &str, options: &str) -> Vec<String> {
    lab.write("profiles/@.toml", format!("image = 'small'\nscript = 'bot.sh'\n{gpu}"));
    let report = lab.run(&format!("run @ --json --host-root host {options}")).ok().json();
    let line =
        |worker: &Value| format!("{} {}", worker["gpu"].as_str().unwrap(), Lab::log(worker).trim());
    report["workers"].as_array().unwrap().iter().map(line).collect()
}

/// Writes the capability file of an instance as the driver's `nv-caps.c` does.
fn add_instance(lab: &Lab, name: &str, minor: u32) {
    let text = format!("DeviceFileMinor: {minor}\nDeviceFileMode: 292\nDeviceFileModify: 1\n");
    lab.write(&format!("host/proc/driver/nvidia/capabilities/gpu3/mig/{name}/access"), text);
}

#[test]
fn each_mig_instance_has_a_worker_with_only_its_own_capabilities() {
    let (lab, pci) = (Lab::scripted(NODES, ""), address("e0"));
    nvidia_host(&lab, &pci);
    AmdHost::make_nodes(&lab, "nvidia3 nvidiactl nvidia-uvm");
    let instances =
        [("gi2", 21), ("gi2/ci0", 22), ("gi2/ci1", 23), ("gi11", 102), ("gi11/ci0", 103)];
    instances.iter().for_each(|(name, minor)| add_instance(&lab, name, *minor));
    lab.run("gpus --host-root host")
        .ok()
        .says("nvidia-modprobe -f /proc/driver/nvidia/capabilities/gpu3/mig/gi2/access");
    let nodes = "mkdir -m 777 nvidia-caps; for n in 1 2 21 22 23 102 103; do mknod -m 444 nvidia-caps/nvidia-cap$n c 1 5; done";
    AmdHost::change_nodes(&lab, nodes);

    let line = |name, [of_gpu, of_compute]: [u32; 2]| {
        format!(
            "{pci}-{name} /dev/nvidia-caps/nvidia-cap{of_gpu} /dev/nvidia-caps/nvidia-cap{of_compute} {SHARED}"
        )
    };
    let all = [line("gi11-ci0", [102, 103]), line("gi2-ci0", [21, 22]), line("gi2-ci1", [21, 23])];
    assert_eq!(logs(&lab, "gpu.vendor = 'nvidia'", ""), all);
    assert_eq!(logs(&lab, "gpu.vendor = 'nvidia'", &format!("--gpu {pci}-GI2-ci1")), all[2..]);
    let gpus = lab.run("gpus --host-root host --json").ok().json();
    assert_eq!(gpus["gpus"][2]["mig"], json!({"gpu_instance": 11, "compute_instance": 0}));

    add_instance(&lab, "gi5", 21);
    lab.run("run @ --host-root host").exits(3).says("its instance 5 has no compute instance");
}

#[test]
fn on_a_host_with_three_vendors_each_worker_has_only_its_own_nodes() {
    let (lab, [nvidia, integrated, card]) =
        (Lab::scripted(NODES, ""), ["e1", "e2", "e3"].map(address));
    let amd = AmdHost::new(&lab, 1).id(0);
    nvidia_host(&lab, &nvidia);
    for (pci, vendor, driver, minor) in [
        (&nvidia, "0x10de", "nvidia", 129),
        (&integrated, "0x8086", "i915", 130),
        (&card, "0x8086", "xe", 131),
    ] {
        let folder = format!("host/sys/bus/pci/devices/{pci}");
        lab.write(&format!("{folder}/class"), "0x030000\n")
            .write(&format!("{folder}/vendor"), format!("{vendor}\n"));
        lab.sh(&format!("cd {folder}; mkdir -p drm/renderD{minor} drm/card{minor}; ln -s ../../drivers/{driver} driver"));
    }
    AmdHost::make_nodes(
        &lab,
        "nvidia3 nvidiactl nvidia-uvm nvidia-modeset dri/renderD129 dri/renderD130 dri/renderD131",
    );

    assert_eq!(
        logs(&lab, "gpu.vendor = 'amd'", ""),
        [format!("{amd} /dev/dri/renderD128 /dev/kfd")]
    );
    assert_eq!(logs(&lab, "gpu.vendor = 'nvidia'", ""), [format!("{nvidia} {SHARED}")]);
    let intel =
        [format!("{integrated} /dev/dri/renderD130"), format!("{card} /dev/dri/renderD131")];
    assert_eq!(logs(&lab, "gpu.vendor = 'Intel'", ""), intel);

    let vulkan = "gpu = { vendor = 'nvidia', vulkan = true }";
    lab.write("profiles/@.toml", format!("image = 'small'\nscript = 'bot.sh'\n{vulkan}"));
    lab.run("run @ --host-root host").exits(3).says("the host has no Vulkan driver");
    let manifest = json!({"ICD": {"library_path": "/usr/lib64/libGLX_nvidia.so.0"}});
    lab.write("host/usr/lib/x86_64-linux-gnu/libGLX_nvidia.so.550.54.15", "driver")
        .write("host/usr/share/vulkan/icd.d/nvidia_icd.x86_64.json", manifest.to_string())
        .write(
            "profiles/bot.sh",
            format!("{NODES}; cat $(cut -d'\"' -f6 /etc/vulkan/icd.d/nvidia_icd.json)"),
        );
    assert_eq!(
        logs(&lab, vulkan, ""),
        [format!("{nvidia} /dev/dri/renderD129 /dev/nvidia-modeset {SHARED}\ndriver")]
    );
}

#[test]
fn a_profile_for_intel_runs_its_checks_in_llvms_own_tree_and_refuses_what_needs_an_sdk() {
    let lab = Lab::new();
    let intel = |more: &str| {
        lab.write("profiles/@.toml", format!("extends = 'llvm'\ngpu.vendor = 'intel'\n{more}"))
    };
    intel("check = [{ target = 'check-offload' }]")
        .run("script @")
        .ok()
        .says("check-offload")
        .never_says("select_gpu");
    for (more, problem) in [
        ("gpu.probe = true", "no test kernel for intel"),
        ("gpu.arch = ['gfx90a']", "not an architecture of intel"),
        ("test-suite = [{ external = 'hip' }]", "cannot run on intel GPUs"),
    ] {
        intel(more).run("check").exits(2).says(problem);
    }
}
