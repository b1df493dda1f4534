//! The commands that take no lab, on a host behind a real sshd.

use std::fs;
use std::io::{BufRead, BufReader};

use serde_json::json;

use crate::support::{AmdHost, Lab, Machines, Outcome, wait_until};

/// A command whose output an engine's log might alter: bytes that are not text, very long lines, and a
/// last line with no newline.
pub const AWKWARD: &str =
    r"printf '@@@BUILD_STEP odd@@@\n\377\0 a\r\n\n%040000d\n%016384d\nend' 1 2";

pub fn awkward_output() -> Vec<u8> {
    [
        &b"@@@BUILD_STEP odd@@@\n\xff\0 a\r\n\n"[..],
        format!("{:040000}\n{:016384}\nend", 1, 2).as_bytes(),
    ]
    .concat()
}

#[test]
fn each_way_in_which_ssh_fails_has_its_own_message() {
    let (lab, machines) = Machines::start(Lab::small(), &["none"]);
    let fails = |words: &str| drop(lab.run("build small --host ssh://host-0").exits(3).says(words));
    fails("ssh://host-0 has no container engine at /var/run/docker.sock");
    lab.run("doctor --host ssh://host-0").exits(3).says("FAIL  engine");
    lab.run("build small --host 'ssh://host-0;id'").exits(2).says("is not a host's address");

    lab.write("ssh/config", lab.read("ssh/config") + "  LogLevel QUIET\n");
    let known = lab.read("ssh/known_hosts");
    lab.write("ssh/known_hosts", "");
    fails("the host key of ssh://host-0 is not known");
    assert_eq!(lab.read("ssh/known_hosts"), "");
    lab.write("ssh/known_hosts", format!("lab {}", lab.read("ssh/key.pub")));
    fails("the host key of ssh://host-0 has changed");

    lab.write("ssh/known_hosts", known);
    machines.exec(0, "rm /root/.ssh/authorized_keys").ok();
    fails("ssh://host-0 has refused the login");
    machines.cut(0);
    fails("cannot reach ssh://host-0");
}

#[test]
fn a_run_over_ssh_outlives_its_connection_and_its_botyard() {
    const THERE: &str = "--host ssh://host-0 --host-root host";

    let waits =
        "echo @@@BUILD_STEP wait@@@; ls /dev/dri; until rm /tmp/go 2>/dev/null; do sleep 0.1; done";
    let lab = Lab::scripted(&format!("{waits}\n{AWKWARD}"), "gpu.vendor = 'amd'");
    let gpu = AmdHost::new(&lab, 1).id(0);
    lab.sh("mv host host-0");
    let (lab, machines) = Machines::start(lab, &["docker"]);
    let output = [&b"@@@BUILD_STEP wait@@@\nrenderD128\n"[..], &awkward_output()].concat();

    assert_eq!(lab.run(&format!("gpus --json {THERE}")).ok().json()["gpus"][0]["id"], gpu);
    lab.run(&format!("doctor @ {THERE}")).ok().says("/var/lib/docker has");
    lab.run(&format!("init {THERE}")).ok();
    assert!(
        lab.read("lab.toml").contains("host = \"ssh://host-0\"\nnames = [\"host-0-gfx90a-0\"]")
    );
    lab.run("gpus --host ssh://host-0 --host-root '$(touch /x)'")
        .exits(2)
        .says("is not a directory");
    machines.exec(0, "ls /x").exits(2);
    lab.run(&format!("shell @ {THERE} --network none -- sh -c 'ls /dev/dri; exit 7'"))
        .exits(7)
        .says("renderD128");

    let container = format!("botyard-gpu-{}", gpu.replace(':', "-"));
    let start = || {
        let run = lab.start(&format!("run @ --json --network none {THERE}"));
        wait_until("it runs", || {
            machines.exec(0, &format!("docker logs {container}")).stdout.contains("renderD128")
        });
        run
    };
    let finish_unseen = || {
        machines.cut(0);
        machines.exec(0, &format!("docker exec {container} touch /tmp/go")).ok();
        machines.exec(0, &format!("docker wait {container}")).ok();
    };
    let is_whole = |outcome: Outcome| {
        let worker = &outcome.ok().json()["workers"][0];
        assert!(
            fs::read(worker["log"].as_str().unwrap()).unwrap() == output,
            "{}",
            Lab::log(worker)
        );
        let record = Lab::record(worker);
        assert_eq!(
            (&record["host"]["name"], &record["steps"][1]["name"]),
            (&json!("host-0"), &json!("odd"))
        );
        assert_eq!(machines.exec(0, "docker ps --all --quiet").stdout, "");
    };

    let run = start();
    lab.run("collect --host ssh://host-0").ok().says("no run is waiting");
    finish_unseen();
    machines.mend(0);
    is_whole(Outcome::from(run.wait_with_output().unwrap()).says("has dropped"));

    let mut run = start();
    run.kill().unwrap();
    run.wait().unwrap();
    finish_unseen();
    lab.run("collect").exits(3).says("cannot reach ssh://host-0");
    lab.run("collect --host ssh://alias-0").ok().says("a run on ssh://host-0 is left for later");
    machines.mend(0);
    lab.run(&format!("run @ {THERE}")).exits(3).says("`botyard collect`");
    is_whole(lab.run("collect --json"));
    lab.run("collect").ok().says("no run is waiting");

    // Ctrl-C stops the wait for the host. The run can still be collected once the host is back.
    let mut run = start();
    finish_unseen();
    let mut said = BufReader::new(run.stderr.take().unwrap()).lines();
    assert!(said.any(|line| line.unwrap().contains("Waiting for ssh://host-0")));
    lab.sh(&format!("kill -INT {}", run.id()));
    assert_eq!(run.wait().unwrap().code(), Some(3));
    machines.mend(0);
    is_whole(lab.run("collect --json"));

    let run = start();
    machines.exec(0, "rm /root/.ssh/authorized_keys").ok();
    finish_unseen();
    machines.mend(0);
    Outcome::from(run.wait_with_output().unwrap()).exits(3).says("has refused the login");
    machines.exec(0, "cp /keys/key.pub /root/.ssh/authorized_keys").ok();
    is_whole(lab.run("collect --json"));
}
