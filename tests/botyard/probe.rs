//! The device probe, which checks that a worker has only the intended GPU, and can run a kernel on it.

use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::{io, thread};

use crate::gpus::nvidia_host;
use crate::pipeline::run;
use crate::scripts::steps;
use crate::support::{AmdHost, Lab, Outcome};

const ENGINE: &str = "/var/run/docker.sock";

/// Runs the profile, and runs the script `change` after botyard has read the host but before the
/// container starts. botyard first connects to the engine between those two points.
fn run_after(lab: &Lab, change: &str) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("engine");
    let listener = UnixListener::bind(&socket).unwrap();
    let mut command = lab.command("run @ --host-root host --locked");
    command.env("DOCKER_HOST", format!("unix://{}", socket.display()));
    thread::scope(|scope| {
        let run = scope.spawn(|| Outcome::of(&mut command));
        let (client, _) = listener.accept().unwrap();
        lab.sh(&format!("{change}; ln -sf {ENGINE} '{}'", socket.display()));
        let engine = UnixStream::connect(ENGINE).unwrap();
        for (from, to) in [(&client, &engine), (&engine, &client)] {
            let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write)));
        }
        run.join().unwrap()
    })
}

#[test]
fn amd_nodes_that_have_changed_places_keep_the_work_from_starting() {
    let lab = Lab::scripted("echo the work began; false", "gpu.vendor = 'amd'");
    let host = AmdHost::new(&lab, 2);
    run_after(&lab, AmdHost::SWAP_MINORS)
        .exits(1)
        .says(&format!("/dev/dri/renderD128 is not the node of {}", host.id(0)))
        .says(&format!("/dev/dri/renderD129 is not the node of {}", host.id(1)))
        .never_says("the work began");
}

#[test]
fn so_does_an_nvidia_gpu_that_has_another_node() {
    let lab = Lab::scripted("true", "gpu.vendor = 'nvidia'");
    nvidia_host(&lab, &format!("{:04x}:fe:00.0", std::process::id()));
    AmdHost::make_nodes(&lab, "nvidia3 nvidiactl nvidia-uvm");
    run_after(&lab, "sed -i 's/\\t 3/\\t 0/' host/proc/driver/nvidia/gpus/*/information")
        .exits(1)
        .says("/dev/nvidia3 is not the node of");
}

#[test]
fn partitions_of_one_gpu_are_told_apart() {
    let lab = Lab::scripted("true", "gpu.vendor = 'amd'");
    AmdHost::new(&lab, 2);
    lab.sh("sed -i 's/location_id 512/location_id 257/' host/sys/*/*/*/*/*/2/properties");
    lab.run("run @ --host-root host").ok().says(":01:00.0-p1").says("2 of 2 workers passed");
}

#[test]
fn a_profile_can_replace_the_kernel_launch() {
    let probe = |command: &str| format!("gpu = {{ vendor = 'amd', probe = '{command}' }}");
    let lab = Lab::scripted("echo the work", &probe("echo all is well"));
    AmdHost::new(&lab, 1);
    assert_eq!(Lab::log(&run(&lab, "--host-root host", 0)), "the work\n");

    let profile = lab.read("profiles/@.toml");
    lab.write("profiles/@.toml", profile.replace("all is well", "$BOTYARD_GPU_ARCH is hot; false"));
    let worker = run(&lab, "--host-root host", 1);
    assert_eq!(steps(&worker), ["probe failure"]);
    assert!(Lab::log(&worker).contains("gfx90a is hot"));
}

/// The device nodes are really /dev/zero, so the real runtime finds no GPU behind them.
#[test]
fn the_kernel_is_built_with_each_sdk_and_fails_where_there_is_no_gpu() {
    let (amd, nvidia) = (Lab::hip_debian(), Lab::cuda_debian());
    AmdHost::new(&amd, 1);
    nvidia_host(&nvidia, &format!("{:04x}:fd:00.0", std::process::id()));
    AmdHost::make_nodes(&nvidia, "nvidia3 nvidiactl nvidia-uvm");
    for (lab, profile, sdks) in [(amd, "hip", 2), (nvidia, "cuda", 1)] {
        lab.write("profiles/@.toml", format!("extends = '{profile}'\nimage = '{profile}-debian'"));
        let worker = run(&lab, "--smoke --host-root host", 1);
        assert_eq!(steps(&worker), ["probe failure"]);
        let log = Lab::log(&worker);
        assert_eq!(log.matches("cannot count the GPUs").count(), sdks, "{log}");
    }
}
