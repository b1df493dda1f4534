//! A fault of the machine never fails a build: the worker leaves, and the master runs the build elsewhere.

use serde_json::json;

use crate::support::{FaultyLab, Master, Webhook, docker, wait_until};

const RETRIED: [u64; 2] = [Master::RETRY, Master::GREEN];

/// The master sends plain steps, as for most of LLVM's builders. The first step expects to fail.
const OWN_STEPS: &str = r#"
BuildmasterConfig["builders"][0].factory = util.BuildFactory([
    steps.ShellCommand(command="false", flunkOnFailure=False),
    steps.ShellCommand(
        command="! /botyard/script | grep -q STEP_FAIL",
        env={"BUILDBOT_REVISION": util.Property("revision", "")},
    ),
    steps.ShellCommand(command="true"),
])
"#;

#[test]
fn a_gpu_that_fails_between_builds_or_during_a_build_turns_no_build_red() {
    let (faulty, webhook) = (FaultyLab::new(3), Webhook::start());
    let lab = faulty.lab.write("secrets/webhook", format!("{}\r\n", webhook.url));
    lab.edit("lab.toml", "deployed-url", "notify.from = 'secrets/webhook'\ndeployed-url");
    let master = faulty.up("");

    faulty.harm(1, "broken");
    master.passes_ten_builds();
    assert_eq!(faulty.quarantined(1)["quarantine"]["reason"], "device");
    assert!(!master.is_attached(&lab.worker(1)));
    lab.run("status --host-root host")
        .ok()
        .says("-1 is quarantined: exit status 1 from gpu.probe: no ROCm-capable device");
    let labels = format!("lab=\"{}\",worker=\"{}\"", lab.name, lab.worker(1));
    lab.run("status --prometheus --host-root host")
        .ok()
        .says(&format!("_state{{{labels},state=\"quarantined\"}} 1\n"))
        .says(&format!("_quarantines_total{{{labels}}} 1\n"))
        .says(&format!("_gpu_errors_total{{{labels},kind=\"corrected\"}} 3\n"));
    let container = lab.container(1);
    assert_eq!(lab.run("up --json --host-root host").exits(3).json()["changes"], json!([]));
    faulty.repair();
    master.passes(master.request(&lab.worker(1), ""));

    for (event, kind) in webhook.events(2).iter().zip(["quarantined", "returned"]) {
        let wanted = json!([kind, lab.worker(1), faulty.host.id(1), "device"]);
        assert_eq!(json!([event["event"], event["worker"], event["gpu"], event["reason"]]), wanted);
    }
    docker(&format!("logs {container}")).ok().says("status 503").never_says(Webhook::TOKEN);
    docker(&format!("inspect {container}")).ok().never_says(Webhook::TOKEN);

    let (request, index) = faulty.hold(&master);
    faulty.harm(index as u32, "broken");
    lab.release(index);
    assert_eq!(master.attempts(request), RETRIED);
    assert!(
        master.finish(request).1.contains("the machine is at fault, so the build will run again")
    );
    assert_eq!(faulty.quarantined(index)["builds"][0]["result"], "retried");
    webhook.events(3);
    lab.run(&format!("drain @-{index}")).ok().says("is drained");
    lab.sh("rm host/sys/faults/*.broken");
    lab.run("undrain --host-root host").ok();
    assert_eq!(webhook.events(4)[3]["event"], "returned");
}

#[test]
fn the_masters_own_steps_are_retried_after_a_broken_gpu_a_hardware_error_or_a_lost_card() {
    let faulty = FaultyLab::new(2);
    let (lab, master) = (&faulty.lab, faulty.up(OWN_STEPS));
    let harms: [(&dyn Fn(u32), &str); 3] = [
        (&|_| {}, "from gpu.probe"),
        (&|index| faulty.count_errors(index, 1), "uncorrected errors rose from 0 to 1"),
        (
            &|index| faulty.host.write_pci_file(lab, index, "config", [0xff; 64]),
            "has fallen off the PCI bus",
        ),
    ];
    for ((harm, detail), how) in harms.into_iter().zip(["broken", "killed", "killed"]) {
        faulty.repair();
        let (request, index) = faulty.hold(&master);
        faulty.harm(index as u32, how);
        harm(index as u32);
        lab.release(index);
        let quarantine = &faulty.quarantined(index)["quarantine"];
        assert!(quarantine["detail"].as_str().unwrap().contains(detail), "{quarantine}");
        assert_eq!(master.attempts(request), RETRIED);
    }
}

#[test]
fn a_probe_that_hangs_holds_no_build_up_and_quarantines_the_worker() {
    let faulty = FaultyLab::new(3);
    let master = faulty.up("");
    faulty.harm(0, "hung");
    // The build's first step runs while the probe hangs.
    master.passes(master.request(&faulty.lab.worker(0), ""));
    faulty.harm(0, "broken");
    master.passes_ten_builds();
    let quarantine = &faulty.quarantined(0)["quarantine"];
    assert!(quarantine["detail"].as_str().unwrap().contains("did not end within"), "{quarantine}");
    faulty.repair();
    docker(&format!("top {}", faulty.lab.container(0))).ok().never_says("sleep");
}

#[test]
fn a_worker_cleans_up_a_full_disk_and_leaves_if_that_does_not_help() {
    let faulty = FaultyLab::new(3);
    let lab = &faulty.lab;
    faulty.give_small_disk(0);
    let master = faulty.up("");
    let run = |script: &str| docker(&format!("exec {} sh -c '{script}'", lab.container(0)));
    let free = || lab.status(FaultyLab::TREE)[0]["free_disk"].as_u64().unwrap();
    assert!((30 << 20..=32 << 20).contains(&free()));

    run("touch /ccache/kept; mkdir /work/build; cat /dev/zero >/work/build/old; chmod 555 /work/build").ok();
    master.passes(master.request(&lab.worker(0), ""));
    run("test -e /ccache/kept && test ! -e /work/build").ok();
    assert_eq!(lab.status(FaultyLab::TREE)[0]["quarantines"], 0);

    // During a build, the disk fills up with a file that the worker may not delete.
    let request = lab.hold(&master, 0);
    run("rm /work/output; mkdir -p /work/.archives; cat /dev/zero >/work/.archives/filler");
    lab.release(0);
    assert_eq!(faulty.quarantined(0)["quarantine"]["reason"], "disk");
    master.passes_ten_builds();
    assert!(free() < 2 << 20);
    run("rm /work/.archives/filler").ok();
    faulty.repair();
    assert_eq!(master.attempts(request), RETRIED);
}

#[test]
fn a_test_that_fails_on_a_healthy_gpu_stays_red_and_its_leftovers_are_killed() {
    let faulty = FaultyLab::new(1);
    faulty.give_small_disk(0);
    let (lab, master) = (&faulty.lab, faulty.up(""));
    let processes = || docker(&format!("top {}", lab.container(0))).ok();
    let mut shell = lab.start("shell @-0 -- sleep 1001");
    for revision in ["miscompiled", "leaky"] {
        assert_eq!(master.attempts(master.request("", revision)), [Master::RED]);
    }
    processes().never_says("hog");
    master.passes(master.request("", "daemon"));
    processes().says("daemon");
    master.passes(master.request("", ""));
    processes().never_says("daemon").says("sleep 1001");
    shell.kill().unwrap();
    shell.wait().unwrap();

    wait_until("the report has every build", || {
        let status = &lab.status(FaultyLab::TREE)[0];
        assert_eq!(status["quarantines"], 0);
        let results = status["builds"].as_array().unwrap().iter().map(|build| &build["result"]);
        results.eq(["passed", "passed", "failed", "failed"])
    });
}
