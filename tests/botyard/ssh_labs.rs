//! One lab file for two hosts, on a real master that keeps sending builds.

use serde_json::json;

use crate::support::{AmdHost, Lab, Machines, Outcome, ROCM, wait_until, write_root};

const TREE: &str = "--host-root host";
const UPGRADE: &str = "upgrade @ --host-root host --gate gate.sh --healthy-for 1s --rocm 7.1.1";

/// Returns, for each host, the ROCm versions that its two workers have at /opt/rocm.
fn versions(machines: &Machines) -> [String; 2] {
    let script = "sh -c 'for it in $(docker ps --quiet); do docker exec $it realpath /opt/rocm; done | cut -d- -f2 | sort | xargs'";
    [0, 1].map(|host| machines.exec(host, script).ok().stdout.trim().to_owned())
}

#[test]
fn two_ssh_hosts_are_brought_up_upgraded_and_drained_and_a_cut_loses_no_build() {
    let lab = Lab::with_workers(4, "gpu.vendor = 'amd'");
    let trees =
        [0, 1].map(|index| (AmdHost::new(&lab, 2), lab.sh(&format!("mv host host-{index}"))).0);
    let image = "extends = 'agent'\n[[rocm]]\nversion = \"6.4.3\"\npath = \"rocm-6.4.3\"\n";
    write_root(&lab, "rocm-6.4.3", &ROCM, "");
    write_root(&lab, "rocm-7.1.1", &ROCM, "");
    lab.write("images/@.lock", lab.read("images/agent.lock")).write("images/@.toml", image);
    lab.write("gate.sh", "#!/bin/sh\necho @@@BUILD_STEP gate@@@").edit(
        "profiles/@.toml",
        "agent",
        &lab.name,
    );
    let (lab, machines) = Machines::start(lab, &["docker", "containerd"]);
    let master = lab.spread(&machines, 2);

    lab.edit("lab.toml", "host-1", "alias-0")
        .run("up --host-root host")
        .exits(2)
        .says("are the same engine");
    lab.edit("lab.toml", "alias-0", "host-1").run("up --host-root host").ok();
    lab.run("up --host ssh://alias-0").exits(2).says("its hosts are ssh://host-0");
    for (index, status) in lab.status(TREE).iter().enumerate() {
        let (host, gpu) =
            (format!("ssh://host-{}", index / 2), trees[index / 2].id(index as u32 % 2));
        assert_eq!(
            [&status["host"], &status["gpu"], &status["state"]],
            [&json!(host), &json!(gpu), &json!("attached")]
        );
    }

    // The connection to host 1 is cut while a worker there is finishing its build. The upgrade waits for
    // that host to come back.
    let container = format!("botyard-gpu-{}", trees[1].id(0).replace(':', "-"));
    let in_worker = |command: &str| machines.exec(1, &format!("docker exec {container} {command}"));
    let hold = || {
        let request = master.request(&lab.worker(2), "held");
        wait_until("the build has begun", || in_worker("rm /tmp/held").status == Some(0));
        request
    };
    let held = hold();
    let fewest = master.keeps_busy(|| {
        let mut upgrade = lab.start(UPGRADE);
        wait_until("it is the second host's turn", || {
            assert_eq!(upgrade.try_wait().unwrap(), None);
            in_worker("ls /botyard/agent/drain").status == Some(0)
        });
        machines.cut(1);
        in_worker("touch /tmp/released").ok();
        master.passes(held);
        master.passes(master.request(&lab.worker(3), "slow"));
        let status = lab
            .run("status --json --host-root host")
            .exits(3)
            .says("cannot reach ssh://host-1")
            .json();
        assert_eq!(
            (&status["workers"][3]["state"], &status["rollout"]["running"]),
            (&json!("unknown"), &json!(true))
        );
        machines.mend(1);
        Outcome::from(upgrade.wait_with_output().unwrap()).ok().says("ssh://host-1 is back");
    });
    assert_eq!(fewest, 3);
    assert_eq!(versions(&machines), ["7.1.1 7.1.1"; 2]);
    assert_eq!(lab.read("images/@.toml"), image.replace("6.4.3", "7.1.1"));

    // If a host is unreachable from the start, the other host is still rolled back. Only the change to
    // the lab's files waits for the missing host.
    machines.cut(0);
    lab.run("rollback @ --batch 2 --host-root host").exits(3).says("with ssh://host-0 still to do");
    assert_eq!(versions(&machines), ["7.1.1 7.1.1", "6.4.3 6.4.3"]);
    assert!(lab.read("images/@.toml").contains("7.1.1"));
    lab.run("drain")
        .exits(3)
        .says(&format!("{} is unknown", lab.worker(0)))
        .says(&format!("{} is drained", lab.worker(3)));
    lab.run("undrain @-2 @-3 --host-root host").ok();
    machines.mend(0);
    assert_eq!(lab.run("up --json --host-root host").ok().json()["changes"], json!([]));
    lab.run("rollback @ --batch 2 --host-root host").ok();
    assert_eq!(
        (versions(&machines), lab.read("images/@.toml")),
        (["6.4.3 6.4.3"; 2].map(String::from), image.to_owned())
    );
    let status = lab.run("status --json --host-root host").ok().json();
    assert_eq!(
        (status["history"].as_array().unwrap().len(), &status["rollout"]),
        (2, &json!(null))
    );

    lab.run("logs @-1 @-2")
        .ok()
        .says(&format!("{} | ", lab.worker(1)))
        .says(&format!("{} | ", lab.worker(2)));
    lab.run("export systemd").exits(2).says("workers on this machine");

    // A host that only misses the drain's deadline still reports the states of its workers.
    let held = hold();
    lab.run("drain @-0").ok();
    let late = lab.run("drain --deadline 1s --json @-0 @-2").exits(1).json();
    assert_eq!(
        [&late["workers"][0]["state"], &late["workers"][1]["state"]],
        ["drained", "draining"]
    );
    in_worker("touch /tmp/released").ok();
    master.passes(held);
    lab.run("drain").ok();
    assert_eq!(lab.states(TREE), ["drained"; 4]);
    lab.run("down --volumes --host ssh://host-1").ok().says("removed 2 workers and 4 volumes");
    assert_eq!(lab.states(TREE), ["drained", "drained", "down", "down"]);

    // A failed image build is not a host's fault, so the exit status is 1 and not 3.
    lab.run("down --volumes").ok();
    lab.write("images/@.toml", "extends = 'agent'\ncommands = ['false']");
    lab.run("up --host-root host").exits(1).says("cannot finish `false`");

    (0..2).for_each(|host| machines.cut(host));
    let metrics = lab.run("status --prometheus").exits(3).stdout;
    assert_eq!(metrics.matches("state=\"unknown\"} 1").count(), 4, "{metrics}");
    assert_eq!(
        lab.run("status --json --host ssh://host-0").exits(3).json()["workers"][0]["state"],
        "unknown"
    );
    lab.run("down")
        .exits(3)
        .says("the workers on ssh://host-0 and ssh://host-1 may still be running");
    lab.run("rollback @").exits(3).says("no host is reachable");
}
