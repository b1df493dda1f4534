//! `gpus`, on trees with the kernel's formats.

use serde_json::{Value, json};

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

/// An H100 whose driver's libraries are installed.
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
    assert!(gpu["problem"].as_str().unwrap().contains("nvidia-modprobe"));
}
