//! A lab whose amd64 and arm64 hosts share an image.

use serde_json::json;

use crate::support::{ArmEngine, Lab, Machines, ROCM, write_root};

#[test]
fn slow_each_architecture_has_its_own_lock_and_its_own_rollouts() {
    let (lab, machines) =
        Machines::start(Lab::with_workers(2, "env.QEMU_CPU = 'cortex-a57'"), &["docker"]);
    let arm = ArmEngine::start();
    lab.assign_hosts(&machines, 1);
    let local = format!(
        "[[workers]]\nprofile = '{0}'\nnames = ['{0}-1']\npassword-file = 'secrets/{{name}}'",
        lab.name
    );
    lab.write("lab.toml", lab.read("lab.toml") + &local);
    let master = lab.master_for(&machines);
    for version in ["6.4.3", "7.1.1"] {
        write_root(&lab, &format!("rocm-{version}"), &ROCM, version);
    }
    lab.write(
        "images/@.toml",
        "extends = 'agent'\nrocm = [{ version = '6.4.3', path = 'rocm-6.4.3' }]",
    )
    .write("images/@.lock", lab.read("images/agent.lock"))
    .write("profiles/bot.sh", "echo is $(uname -m) $(cat /opt/rocm/share/hip/version)")
    .write("gate.sh", "echo @@@BUILD_STEP test@@@")
    .edit("profiles/@.toml", "agent", &lab.name);
    let lab = lab.env("DOCKER_HOST", &arm.address());
    let workers_have = |versions: [&str; 2]| {
        for (index, machine) in ["x86_64", "aarch64"].iter().enumerate() {
            let log = master.passes(master.request(&lab.worker(index), ""));
            assert!(log.contains(&format!("is {machine} {}", versions[index])), "{log}");
        }
    };
    lab.run("up").ok();
    workers_have(["6.4.3"; 2]);
    assert_eq!(
        ["@", "@+arm64"].map(|name| lab.lock(name)["image"]["arch"].clone()),
        ["amd64", "arm64"]
    );

    // The command that resumes the first rollout has none of the options, which the second rollout needs too.
    lab.run("upgrade @ --rocm 7.1.1 --gate gate.sh --healthy-for 1s --pause").ok().says("paused");
    let report = lab.run("upgrade @ --json").ok().json();
    let summary = [&report["earlier"][0], &report].map(|it| json!([it["arch"], it["ending"]]));
    assert_eq!(json!(summary), json!([["amd64", "upgraded"], ["arm64", "upgraded"]]));
    workers_have(["7.1.1"; 2]);
    assert!(lab.status("").iter().all(|worker| worker["image_reason"] == "current"));

    lab.run("rollback @").ok().says("leaves out the amd64 hosts");
    workers_have(["7.1.1", "6.4.3"]);
    lab.run("rollback @").ok().never_says("leaves out").never_says("Your edits");
    lab.run("up --locked --dry-run").ok().never_says("replace");
    assert!(lab.read("images/@.toml").contains("6.4.3"));
}
