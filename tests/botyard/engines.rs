//! Engines other than this machine's: Debian 13's Podman, its Docker with the containerd store, and
//! the Docker of Debian's testing.

use std::fs;

use serde_json::json;

use crate::gpus::nvidia_host;
use crate::ssh::{AWKWARD, awkward_output};
use crate::support::{AmdHost, Lab, Machines, ROCM, Registry, wait_until, write_root};

/// An added package that makes a user, and commands that make each kind of change that an image's top
/// layer can hold.
const CHANGES: &str = "packages = ['uuid-runtime']
commands = [
    'touch /made /run/made; chmod 700 /usr/bin/tac; ln /made /same',
    'rm -r /usr/share/doc /usr/share/perl5 /usr/bin/rev; mkdir /usr/share/perl5; touch /usr/share/perl5/new',
    'mv /usr/share/lintian /usr/share/moved',
]";

fn changed_with_bot(script: &str, vendor: &str) -> Lab {
    let lab = Lab::on_small(CHANGES);
    let profile = format!("image = '{}'\nscript = 'bot.sh'\ngpu.vendor = '{vendor}'", lab.name);
    lab.write("profiles/bot.sh", script).write("profiles/@.toml", profile);
    lab
}

/// Builds the lab's own image on this machine, and then from an empty store on the host that the options
/// in `there` select. Asserts that the two images are the same.
#[track_caller]
fn builds_the_same(lab: Lab, there: &str) -> Lab {
    let here = lab.run("build @ --json").ok().json();
    let lab = lab.with_empty_store();
    let built = lab.run(&format!("build @ --json --output there.tar {there}")).ok().json();
    let difference = || lab.run(&format!("diff {} there.tar", here["tag"])).stdout;
    assert_eq!(built, here, "{}", difference());
    lab
}

#[test]
fn podman_runs_a_script_and_keeps_a_worker_whose_drain_loses_no_build() {
    let lab = Lab::with_workers(1, "gpu.vendor = 'amd'");
    AmdHost::new(&lab, 1);
    lab.sh("mv host host-0");
    let (lab, machines) = Machines::start(lab, &["podman"]);
    let master = lab.spread(&machines, 1);
    lab.run("doctor @ --host ssh://host-0 --host-root host").ok().says("Podman 5");

    lab.write("profiles/odd.sh", format!("#!/bin/bash\n{AWKWARD}"))
        .write("profiles/odd.toml", "image = 'agent'\nscript = 'odd.sh'");
    let worker =
        &lab.run("run odd --json --network none --host ssh://host-0").ok().json()["workers"][0];
    assert!(
        fs::read(worker["log"].as_str().unwrap()).unwrap() == awkward_output(),
        "{}",
        Lab::log(worker)
    );

    lab.run("up --host-root host").ok();
    assert!(master.passes(master.request("", "")).contains(" nodes=/dev/dri/renderD128 "));
    let request = master.request("", "slow");
    wait_until("it builds", || !master.builds(request).is_empty());
    lab.run("drain").ok().says("is drained");
    master.passes(request);
    lab.run("undrain --host-root host").ok().says("attached");
    lab.run("down --volumes").ok().says("removed 1 worker and 3 volumes");
}

#[test]
fn the_containerd_store_builds_the_same_image_and_an_empty_engine_pulls_it() {
    let (lab, machines) = Machines::start(Lab::on_small(CHANGES), &["containerd", "docker"]);
    let (lab, registry) = Registry::start_at(lab, &machines.gateway);
    let lab = builds_the_same(lab, "--host ssh://host-0");
    let here = lab.run("build @ --json").ok().json();
    let tag = here["tag"].as_str().unwrap();
    machines.exec(0, &format!("docker run --rm --network none {tag} ls /made")).ok();

    let push = format!("push @ --json --host ssh://host-0 --registry {}/lab", registry.host);
    assert_eq!(lab.run(&push).ok().json()["layers_sent"], 3);
    let offline = lab.with_empty_store().env("BOTYARD_MIRROR", "http://127.0.0.1:1");
    let pulled = offline.run("build @ --json --host ssh://host-1").ok().says("Pulling").json();
    assert_eq!(
        (&pulled["diff_ids"], &pulled["config_digest"]),
        (&here["diff_ids"], &here["config_digest"])
    );
    machines.exec(1, &format!("docker run --rm --network none {tag} ls /made")).ok();
}

#[test]
fn only_the_layers_that_an_engine_lacks_travel_over_ssh() {
    let (lab, machines) = Machines::start(Lab::on_small(""), &["docker", "containerd", "podman"]);
    write_root(&lab, "rocm", &ROCM, "");
    lab.extend_small("rocm = [{ version = '6.4.3', path = 'rocm' }]");
    for (host, client) in ["docker", "docker", "podman"].into_iter().enumerate() {
        let [first, second] = ["small", "@"].map(|image| {
            machines.traffic(host, || drop(lab.build(&format!("{image} --host ssh://host-{host}"))))
        });
        assert!(second < first / 20, "{second} bytes after {first}, to host {host}");
        let tag = lab.build(&format!("@ --host ssh://host-{host}"));
        machines.exec(host, &format!("{client} run --rm --network none {tag} ls /opt/rocm/")).ok();
        machines.exec(host, &format!("sh -c '{client} save {tag} >/dev/null'")).ok();
    }
}

#[test]
fn the_newest_docker_builds_the_same_image_and_passes_an_nvidia_gpu_by_cdi() {
    const THERE: &str = "--host ssh://host-0 --host-root host";

    let lab = changed_with_bot("echo /dev/nvidia* $BY", "nvidia");
    nvidia_host(&lab, "0000:3b:00.0");
    AmdHost::make_nodes(&lab, "nvidia0 nvidia3 nvidiactl nvidia-uvm");
    let node =
        |name| json!({"path": format!("/dev/{name}"), "hostPath": lab.path("host/dev").join(name)});
    let specification = json!({
        "cdiVersion": "0.5.0",
        "kind": "nvidia.com/gpu",
        "devices": [{"name": "GPU-1234", "containerEdits": {"deviceNodes": [node("nvidia3")]}}],
        "containerEdits": {"env": ["BY=CDI"], "deviceNodes": [node("nvidiactl"), node("nvidia-uvm")]},
    });
    lab.write("host/etc/cdi/nvidia.json", specification.to_string()).sh("mv host host-0");
    let (lab, machines) = Machines::start_newest(lab, &["containerd"]);
    let lab = builds_the_same(lab, THERE);

    let seen = || {
        Lab::log(
            &lab.run(&format!("run @ --json --network none {THERE}")).ok().json()["workers"][0],
        )
    };
    assert_eq!(seen(), "/dev/nvidia-uvm /dev/nvidia3 /dev/nvidiactl\n");
    machines.exec(0, &format!("cp -r '{}' /etc", lab.path("host/etc/cdi").display())).ok();
    wait_until("the engine has read it", || {
        machines.exec(0, "docker info").stdout.contains("GPU-1234")
    });
    assert_eq!(seen(), "/dev/nvidia-uvm /dev/nvidia3 /dev/nvidiactl CDI\n");
}

#[test]
fn rootless_podman_builds_and_runs_and_has_only_a_gpu_that_anyone_may_open() {
    const THERE: &str = "--host ssh://host-0/run/user/1000/podman.sock --host-root host";

    let lab = changed_with_bot("echo /dev/dri/* $(id -u)", "amd");
    AmdHost::new(&lab, 1);
    lab.sh("mv host host-0");
    let (lab, machines) = Machines::start(lab, &["rootless"]);
    let lab = builds_the_same(lab, THERE);

    let run = format!("run @ --json --network none {THERE}");
    lab.run(&format!("doctor @ {THERE}")).exits(3).says("rootless");
    lab.run(&run).exits(3).says("a rootless engine cannot give a worker the GPU");
    machines.exec(0, &format!("chmod -R o+rw '{}'", lab.path("host/dev").display())).ok();
    assert_eq!(Lab::log(&lab.run(&run).ok().json()["workers"][0]), "/dev/dri/renderD128 1000\n");
}
