//! Engines other than this machine's: Debian 13's Podman, and its Docker with the containerd store.

use std::fs;

use crate::ssh::{AWKWARD, awkward_output};
use crate::support::{AmdHost, Lab, Machines, ROCM, Registry, wait_until, write_root};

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
    lab.run("down --volumes").ok().says("removed 1 worker and 2 volumes");
}

#[test]
fn the_containerd_store_builds_the_same_image_and_an_empty_engine_pulls_it() {
    let lab = Lab::on_small("commands = ['touch /made']");
    let here = lab.run("build @ --json").ok().json();
    let (lab, machines) = Machines::start(lab, &["containerd", "docker"]);
    let (lab, registry) = Registry::start_at(lab.with_empty_store(), &machines.gateway);

    let there = lab.run("build @ --json --host ssh://host-0").ok().json();
    assert_eq!(there, here);
    let tag = there["tag"].as_str().unwrap();
    machines.exec(0, &format!("docker run --rm --network none {tag} ls /made")).ok();

    let push = format!("push @ --json --host ssh://host-0 --registry {}/lab", registry.host);
    assert_eq!(lab.run(&push).ok().json()["layers_sent"], 2);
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
