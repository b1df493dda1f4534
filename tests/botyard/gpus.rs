//! The `gpus` command, run on directory trees that imitate the kernel's `/sys` and `/proc`.

use serde_json::{Value, json};

use crate::pipeline::run;
use crate::support::{AmdHost, Lab};

const NODES: &str = "host/sys/class/kfd/kfd/topology/nodes";

fn gpus(lab: &Lab) -> Vec<Value> {
    lab.run("gpus --host-root host --json").ok().json()["gpus"].as_array().unwrap().clone()
}

fn column(gpus: &[Value], key: &str) -> Value {
    gpus.iter().map(|gpu| gpu[key].clone()).collect()
}

fn kfd_node(lab: &Lab, number: u32, location: u32, more: &str) {
    let text = format!("simd_count 4\nlocation_id {location}\n{more}\n");
    lab.write(&format!("{NODES}/{number}/properties"), text);
}

/// Writes a host tree with one H100 and its driver's libraries.
pub fn nvidia_host(lab: &Lab, pci: &str) {
    let information = "Model: \t\t NVIDIA H100\nGPU UUID: \t GPU-1234\nDevice Minor: \t 3\n";
    lab.write(&format!("host/proc/driver/nvidia/gpus/{pci}/information"), information)
        .write(&format!("host/sys/bus/pci/devices/{pci}/device"), "0x2330\n")
        .write("host/proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX Module  550.54.15\n")
        .write("host/usr/lib/x86_64-linux-gnu/libcuda.so.550.54.15", "the loaded driver's")
        .write("host/usr/lib/x86_64-linux-gnu/libcuda.so.535.1", "an old driver's");
}

#[test]
fn a_host_with_no_gpu_has_an_empty_list() {
    let lab = Lab::new();
    lab.sh("mkdir host");
    assert_eq!(gpus(&lab), [json!(null); 0]);
    lab.run("gpus --host-root host").ok().says("0 GPUs");
    lab.run("gpus --host-root nowhere").exits(2).says("is not a directory");
}

#[test]
fn architectures_come_from_the_target_version_or_else_the_device_id() {
    let lab = Lab::new();
    kfd_node(&lab, 1, 0x100, "gfx_target_version 90010");
    kfd_node(&lab, 2, 0x200, "gfx_target_version 110002");
    kfd_node(&lab, 3, 0x300, "device_id 26720");
    kfd_node(&lab, 10, 0x400, "device_id 1");
    assert_eq!(column(&gpus(&lab), "arch"), json!(["gfx90a", "gfx1102", "gfx900", null]));
}

#[test]
fn nodes_in_one_slot_are_partitions_of_one_device() {
    let lab = Lab::new();
    for (number, location) in [(1, 0x500), (2, 0x501), (3, 0x600)] {
        kfd_node(&lab, number, location, "");
    }
    let ids = json!(["0000:05:00.0-p0", "0000:05:00.0-p1", "0000:06:00.0"]);
    assert_eq!(column(&gpus(&lab), "id"), ids);
}

#[test]
fn a_device_that_cannot_be_used_says_why_and_hides_no_other() {
    let lab = Lab::small();
    AmdHost::new(&lab, 3);
    lab.sh("rm -f host/dev/dri/renderD129");
    lab.write(&format!("{NODES}/9/properties"), [0xff, 0xfe]);
    let problems = column(&gpus(&lab), "problem");
    assert_eq!((&problems[0], &problems[2]), (&Value::Null, &Value::Null));
    assert!(problems[1].as_str().unwrap().contains("/dev/dri/renderD129 is missing"));
    lab.run("gpus --host-root host").ok().says("KFD node 9 does not describe itself");
}

#[test]
fn an_nvidia_device_is_described_without_the_vendors_tools() {
    let lab = Lab::new();
    nvidia_host(&lab, "0000:3b:00.0");
    let [gpu] = &gpus(&lab)[..] else { panic!("one GPU") };
    let facts = ["vendor", "arch", "pci", "minor", "uuid"].map(|key| gpu[key].clone());
    assert_eq!(json!(facts), json!(["nvidia", "sm_90", "0000:3b:00.0", 3, "GPU-1234"]));
    let cure = "`nvidia-modprobe -c=3 && nvidia-modprobe -u -c=0`";
    assert!(gpu["problem"].as_str().unwrap().contains(cure));
}

#[test]
fn a_gpu_that_no_worker_can_use_is_listed_with_its_problem() {
    let lab = Lab::new();
    nvidia_host(&lab, "0000:3b:00.0");
    lab.write("host/dev/dxg", "")
        .write("host/dev/nvhost-gpu", "")
        .write("host/sys/bus/pci/devices/0000:04:00.0/class", "0x030000")
        .write("host/sys/bus/pci/devices/0000:04:00.0/vendor", "0x1002");
    lab.run("gpus --host-root host")
        .ok()
        .says("/dev/dxg: WSL")
        .says("/dev/nvhost-gpu: a Tegra")
        .says("0000:04:00.0: an AMD card has no driver");
}

#[test]
fn a_card_that_is_not_offered_fails_a_run_unless_it_is_for_a_display_or_is_withheld() {
    let lab = Lab::scripted("true", "");
    let host = AmdHost::new(&lab, 1);
    let [working, card] = [0, 1].map(|it| format!("host/sys/bus/pci/devices/{}", host.id(it)));
    lab.write(&format!("{working}/device"), "0x1234").write(&format!("{card}/vendor"), "0x1002");
    let run = |(class, device, driver, arch, status): (&str, &str, &str, &str, i32)| {
        lab.write(&format!("{card}/class"), class).write(&format!("{card}/device"), device);
        lab.sh(&format!("cd {card}; rm -f driver; [ -z '{driver}' ] || ln -s {driver} driver"));
        let profile = format!(
            "image = 'small'\nscript = 'bot.sh'\ngpu = {{ vendor = 'amd', arch = [{arch}] }}"
        );
        lab.write("profiles/@.toml", profile).run("run @ --host-root host").exits(status);
    };
    [
        ("0x038000", "0x740f", "", "'gfx90a'", 3),
        ("0x038000", "0x740f", "amdgpu", "", 3),
        ("0x030000", "0x1234", "amdgpu", "", 3),
        ("0x030000", "0x73bf", "amdgpu", "'gfx90a', 'gfx1030'", 3),
        ("0x038000", "0x738c", "", "'gfx90a'", 0),
        ("0x038000", "0x740f", "vfio-pci", "'gfx90a'", 0),
        ("0x030000", "0x67df", "amdgpu", "", 0),
        ("0x030000", "0x515e", "", "", 0),
    ]
    .into_iter()
    .for_each(run);
    lab.write(&format!("{NODES}/9/properties"), "");
    run(("0x038000", "0x740f", "amdgpu", "", 0));
}

#[test]
fn a_gpu_that_the_driver_excludes_does_not_fail_a_run() {
    let lab = Lab::scripted("true", "gpu.vendor = 'nvidia'");
    nvidia_host(&lab, &format!("{:04x}:fa:00.0", std::process::id()));
    AmdHost::make_nodes(&lab, "nvidia3 nvidiactl nvidia-uvm");
    lab.write("host/proc/driver/nvidia/gpus/0000:3b:00.0/information", "GPU Excluded: Yes\n");
    lab.run("run @ --host-root host").ok().says("the driver excludes the GPU");
}

#[test]
fn a_worker_gets_every_64_bit_library_of_the_loaded_driver_under_each_of_its_names() {
    let lab =
        Lab::scripted("cd /usr/lib; grep -H . lib*.so* ../bin/nvidia-smi", "gpu.vendor = 'nvidia'");
    nvidia_host(&lab, &format!("{:04x}:fc:00.0", std::process::id()));
    AmdHost::make_nodes(&lab, "nvidia3 nvidiactl nvidia-uvm");
    lab.write("host/proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX Module  575.64.03\n");
    lab.write("host/usr/bin/nvidia-smi", "smi");
    for (folder, text) in [("i386-linux-gnu", "32"), ("x86_64-linux-gnu", "64")] {
        for file in ["libcuda.so.575.64.03", "libnvidia-new.so.575.64.03", "libnvidia-new.so.7"] {
            lab.write(&format!("host/usr/lib/{folder}/{file}"), text);
        }
    }
    let wanted = "libcuda.so:64 libcuda.so.1:64 libcuda.so.575.64.03:64 libnvidia-new.so.575.64.03:64 \
                  libnvidia-new.so.7:64 ../bin/nvidia-smi:smi ";
    assert_eq!(Lab::log(&run(&lab, "--host-root host", 0)).replace('\n', " "), wanted);

    lab.sh("cd host/usr; mv lib/i386*/* lib; rm -r lib/*-gnu; mkdir lib64; touch lib64/libc.so.6");
    lab.run("gpus --host-root host").ok().says("no libcuda.so.575.64.03");
}

#[test]
fn nodes_that_a_boot_has_left_missing_are_asked_of_the_driver() {
    let lab = Lab::scripted("true", "gpu.vendor = 'nvidia'");
    nvidia_host(&lab, &format!("{:04x}:fb:00.0", std::process::id()));
    AmdHost::make_nodes(&lab, "nvidia3 nvidiactl hidden");
    let modprobe =
        "#!/bin/sh\ncd \"${0%/usr/*}/dev\"; [ \"$*\" != '-u -c=0' ] || mv hidden nvidia-uvm";
    lab.write("host/usr/bin/nvidia-modprobe", modprobe).sh("chmod +x host/usr/bin/*");
    lab.run("run @ --host-root host --dry-run").exits(3).says("/dev/nvidia-uvm is missing");
    lab.run("run @ --host-root host").ok();
}
