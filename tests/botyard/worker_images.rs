//! A worker's image changes only through `upgrade`, `rollback` or `up --no-gate`.

use std::io::{BufRead, BufReader};

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{Lab, Master, Repository, Server, Signer, docker, wait_until};

const UPGRADE: &str = "upgrade @ --gate gate.sh --healthy-for 1s";

/// Gives the lab its own image with the extra keys in `more`, starts a master, and attaches the workers.
fn start(lab: &Lab, more: &str) -> Master {
    lab.write("images/@.lock", lab.read("images/agent.lock"))
        .write("images/@.toml", format!("extends = 'agent'\nenv.MARK = 'old'\n{more}"))
        .write("gate.sh", "echo @@@BUILD_STEP test@@@")
        .edit("profiles/@.toml", "agent", &lab.name);
    let master = Master::start(lab);
    lab.run("up").ok();
    master
}

fn run_in_worker(lab: &Lab, index: usize, command: &str) -> String {
    docker(&format!("exec {} {command}", lab.container(index))).ok().stdout.trim().to_owned()
}

/// Returns a worker's `$MARK`, which identifies its image, followed by the `image_reason` from `status`.
fn image_of(lab: &Lab, index: usize) -> String {
    let reason = lab.status("")[index]["image_reason"].as_str().unwrap().to_owned();
    format!("{} {reason}", run_in_worker(lab, index, "printenv MARK"))
}

#[test]
fn no_relock_undrain_reboot_or_new_worker_brings_in_an_untested_image() {
    let lab = Lab::with_workers(3, "");
    let _master = start(&lab, "");
    let third = format!(", {:?}", lab.worker(2));
    lab.edit("lab.toml", &third, " ").run("up").ok();
    assert_eq!(image_of(&lab, 0), "old current");

    lab.edit("images/@.toml", "old", "new").run("drain @-1").ok();
    lab.run("shell @ -- true").ok().says("Workers keep their image");
    assert_eq!(lab.run("up --json").ok().json()["changes"], json!([]));
    lab.run("undrain").ok();
    lab.run("down").ok();
    lab.edit("lab.toml", " ]", &format!("{third}]")).run("up").ok().says("`botyard upgrade test-");
    assert_eq!([0, 1, 2].map(|index| image_of(&lab, index)), ["old kept"; 3]);

    lab.edit("lab.toml", "env.", &format!("hold = ['{}']\nenv.", lab.worker(2)))
        .run("drain @-1")
        .ok();
    lab.run("up --no-gate").ok();
    lab.run("undrain").ok();
    assert_eq!(
        [0, 1, 2].map(|index| image_of(&lab, index)),
        ["new current", "new current", "old held"]
    );

    // Neither releasing a hold nor naming another image in the profile changes a worker's image.
    lab.edit("lab.toml", "hold =", "# hold =").edit("profiles/@.toml", &lab.name, "agent");
    let report = lab.run("up --json").ok().says("`botyard up --no-gate` moves them").json();
    assert_eq!(report["changes"], json!([]));
    assert_eq!([0, 2].map(|index| image_of(&lab, index)), ["new kept", "old kept"]);
    lab.run("up --no-gate").ok();
    assert!(lab.status("")[2]["image"].as_str().unwrap().starts_with("botyard/agent:"));
}

#[test]
fn a_description_or_a_comment_replaces_no_worker() {
    let lab = Lab::with_workers(1, "");
    let _master = start(&lab, "");
    for file in ["images/@.toml", "profiles/@.toml"] {
        lab.write(file, format!("# A comment.\ndescription = 'New words'\n{}", lab.read(file)));
    }
    lab.write("lab.toml", format!("# A comment.\n{}", lab.read("lab.toml")));
    assert_eq!(
        lab.run("up --json").ok().never_says("warning: the image").json()["changes"],
        json!([])
    );
    assert_eq!(image_of(&lab, 0), "old current");
}

#[test]
fn an_update_of_the_packages_goes_through_the_gate_on_the_chosen_canary() {
    let (lab, server) = (Lab::with_workers(2, ""), Server::start());
    let (signer, repository) =
        (Signer::new(&lab, &lab.path("images/key.asc")), Repository::new(&lab, &server, "tools"));
    let publish = |version: &str| {
        repository.add(&format!("tool {version}"), &[("etc/tool", version)]);
        repository.publish(&signer, "stable", &["main/binary-amd64"]);
    };
    publish("1");
    let more = format!(
        "packages = ['tool']\n[[repository]]\nurl = '{}/tools'\nsuite = 'stable'\n\
         key = {{ path = 'key.asc', fingerprint = '{}' }}",
        server.url, signer.fingerprint
    );
    let _master = start(&lab, &more);
    let lock = lab.read("images/@.lock");
    publish("2");

    lab.run(UPGRADE).ok().says("nothing to upgrade");
    lab.run(&format!("{UPGRADE} --update --canary nobody")).exits(2).says("cannot be a canary");
    let plan = lab.run(&format!("{UPGRADE} --update --dry-run --json")).ok().json();
    assert_eq!(
        plan["changes"].as_array().unwrap().iter().filter(|change| change["new"] == "2").count(),
        1,
        "{plan:#}"
    );
    assert_eq!(lab.read("images/@.lock"), lock);

    lab.run(&format!("{UPGRADE} --update --canary @-1 --pause")).ok();
    assert_eq!([0, 1].map(|index| run_in_worker(&lab, index, "cat /etc/tool")), ["1", "2"]);
    lab.run("up --no-gate").exits(3).says("has not ended");
    let report = lab.run(&format!("{UPGRADE} --json")).ok().json();
    assert_eq!(run_in_worker(&lab, 0, "cat /etc/tool"), "2");
    assert_eq!(image_of(&lab, 0), "old current");
    let log = std::fs::read_to_string(report["log"].as_str().unwrap()).unwrap();
    assert!(
        log.contains("engine call POST") && log.contains(&format!("Starting {}", lab.worker(0))),
        "{log}"
    );
}

#[test]
fn a_gate_that_is_red_in_both_images_stops_the_upgrade() {
    let lab = Lab::with_workers(1, "");
    let _master = start(&lab, "");
    lab.edit("images/@.toml", "old", "new").build("@");
    lab.write(
        "gate.sh",
        "echo @@@BUILD_STEP setup@@@; echo @@@BUILD_STEP test@@@; echo no GPU; exit 1",
    );
    assert_snapshot!(lab.transcript(&[UPGRADE, "status"]));
    assert_eq!(image_of(&lab, 0), "old kept");

    // The gate failed in both images, so it has not rejected the new lock, and `--no-gate` may deploy it.
    lab.run("up --no-gate").ok();
    assert_eq!(image_of(&lab, 0), "new current");
}

#[test]
fn an_upgrade_that_is_killed_while_it_builds_its_image_leaves_no_mutex() {
    let lab = Lab::with_workers(1, "");
    let _master = start(&lab, "");
    let containers = |filter: &str| {
        docker(&format!("ps --all --quiet --no-trunc --filter {filter}")).ok().stdout
    };
    let mutexes =
        || containers(&format!("label=botyard.kind=lock --filter label=botyard.lab={}", lab.name));
    let image = lab.read("images/@.toml");
    lab.write("images/@.toml", format!("{image}\ncommands = ['sleep 3 # {}']", lab.name));

    let mut upgrade = lab.start(UPGRADE);
    let mut output = BufReader::new(upgrade.stderr.take().unwrap()).lines();
    assert!(output.any(|line| line.unwrap().starts_with("Running sleep")));
    upgrade.kill().unwrap();
    upgrade.wait().unwrap();
    assert_eq!(mutexes(), "");
    lab.run(UPGRADE).ok().says("upgraded");
    assert_eq!(mutexes(), "");
}

#[test]
fn a_rollback_removes_the_gate_of_an_upgrade_that_was_killed() {
    let lab = Lab::with_workers(1, "");
    let _master = start(&lab, "");
    let gates = || {
        docker(&format!("ps --quiet --filter label=botyard.profile=upgrade-{}", lab.name))
            .ok()
            .stdout
    };
    let mut upgrade =
        lab.edit("images/@.toml", "old", "new").write("gate.sh", "sleep infinity").start(UPGRADE);
    wait_until("the gate is running", || !gates().is_empty());
    upgrade.kill().unwrap();
    upgrade.wait().unwrap();
    lab.run("rollback @").ok();
    assert_eq!((gates(), image_of(&lab, 0)), (String::new(), "old kept".to_owned()));
}
