//! Rolling changes of image, on a real master that keeps sending builds.

use serde_json::json;

use crate::support::{AmdHost, Doomed, Lab, Master, Outcome, ROCM, docker, wait_until, write_root};

const IMAGE: &str = "extends = 'agent'\n\n# From the vendor's disk.\n[[rocm]]\nversion = \"6.4.3\" # since May\npath = \"rocm-6.4.3\"\n";

/// The gate script. Each test ROCm root lists its faults in its version file: the tests that should
/// fail, and the GPUs that should fail the probe.
const GATE: &str = r#"#!/bin/bash
root=$(realpath /opt/rocm) faults=$(cat /opt/rocm/share/hip/version)
if [[ $faults == *flaky* ]] && mkdir /ccache/flaked; then faults+=" copy"; fi
for test in add copy; do
  echo "@@@BUILD_STEP $test-${root##*/}@@@"
  if [[ $faults == *$test* ]]; then echo @@@STEP_FAILURE@@@; fi
done
echo "@@@BUILD_STEP known-failure@@@"; echo @@@STEP_WARNINGS@@@
"#;
const PROBED: &str =
    "gpu = { vendor = 'amd', probe = '! grep $BOTYARD_GPU /opt/rocm/share/hip/version' }";
const UPGRADE: &str = "upgrade @ --host-root host --gate gate.sh --healthy-for 1s";
const TREE: &str = "--host-root host";

/// Starts a lab whose workers run ROCm 6.4.3. A faultless ROCm 7.1.1 root is ready in the lab's directory.
fn at_work(workers: u32) -> (Lab, AmdHost, Master) {
    let lab = Lab::with_workers(workers as usize, PROBED);
    let host = AmdHost::new(&lab, workers);
    lab.write("images/@.lock", lab.read("images/agent.lock")).write("images/@.toml", IMAGE);
    lab.write("gate.sh", GATE).edit("profiles/@.toml", "agent", &lab.name);
    write_root(&lab, "rocm-6.4.3", &ROCM, "sound");
    write_root(&lab, "rocm-7.1.1", &ROCM, "sound");
    let master = Master::start(&lab);
    lab.run("up --host-root host").ok();
    (lab, host, master)
}

fn upgrade(lab: &Lab, more: &str) -> Outcome {
    lab.run(&format!("{UPGRADE} {more}"))
}

/// Returns each worker's ROCm version at /opt/rocm, or the worker's state if it is not on the master.
fn versions(lab: &Lab) -> Vec<String> {
    let version = |(index, state): (usize, String)| match &*state {
        "attached" | "building" => {
            let root =
                docker(&format!("exec {} realpath /opt/rocm", lab.container(index))).ok().stdout;
            root.trim().rsplit('-').next().unwrap().to_owned()
        }
        _ => state,
    };
    lab.states(TREE).into_iter().enumerate().map(version).collect()
}

fn files(lab: &Lab) -> String {
    lab.sh("find lab.toml images profiles deployed -type f | sort | xargs sha256sum")
}

#[test]
fn an_upgrade_moves_four_workers_one_at_a_time_and_a_rollback_needs_no_network() {
    let (lab, _, master) = at_work(4);
    let (before, old_lock) = (files(&lab), lab.read("images/@.lock"));
    upgrade(&lab, "--rocm 7.1.1 --dry-run")
        .ok()
        .says("+ rocm-7.1.1.version")
        .says("ROCm 7.1.1 supports gfx90a");
    upgrade(&lab, "--rocm 9.9").exits(2).says("cannot find `rocm-9.9`");
    upgrade(&lab, "--cuda 12.8").exits(2).says("has no CUDA to replace").says("--add");
    assert_eq!(files(&lab), before);
    docker(&format!("exec {} touch /work/kept /ccache/kept", lab.container(0))).ok();

    assert_eq!(master.keeps_busy(|| drop(upgrade(&lab, "--rocm 7.1.1").ok())), 3);
    assert_eq!(versions(&lab), ["7.1.1"; 4]);
    assert_eq!(lab.read("images/@.toml"), IMAGE.replace("6.4.3", "7.1.1"));
    docker(&format!("exec {} ls /work/kept /ccache/kept", lab.container(0))).ok();
    assert_eq!(lab.run("up --locked --json --host-root host").ok().json()["changes"], json!([]));
    upgrade(&lab, "--rocm 7.1.1").ok().says("nothing to upgrade");
    lab.run("status --host-root host")
        .ok()
        .says(&format!(" upgraded {} from ROCm 6.4.3", lab.name));

    let offline = lab.with_empty_store().env("BOTYARD_MIRROR", "http://127.0.0.1:1");
    offline.sh("rm -r rocm-7.1.1");
    assert_eq!(
        master.keeps_busy(|| drop(offline.run("rollback @ --batch 2 --host-root host").ok())),
        2
    );
    assert_eq!(versions(&offline), ["6.4.3"; 4]);
    assert_eq!(
        (offline.read("images/@.toml"), offline.read("images/@.lock")),
        (IMAGE.to_owned(), old_lock)
    );
    offline.run("rollback @ --host-root host").exits(2).says("no upgrade to roll back");
}

#[test]
fn an_upgrade_that_breaks_a_test_stops_at_the_canary_and_one_with_a_flake_does_not() {
    let (lab, _, master) = at_work(2);
    let (before, other) = (files(&lab), lab.container(1));
    write_root(&lab, "rocm-7.1.1", &ROCM, "add");
    master.keeps_busy(|| {
        let said = upgrade(&lab, "--rocm 7.1.1")
            .exits(1)
            .says("the new image breaks add-rocm-7.1.1 (")
            .stdout;
        let after =
            |label: &str| said.lines().find_map(|it| it.trim().strip_prefix(label)).unwrap();
        assert!(
            std::fs::read_to_string(after("difference: "))
                .unwrap()
                .contains("+ rocm-7.1.1.version")
        );
        lab.run("drain @-0").ok();
        lab.run(&format!("{} {TREE}", after("botyard ")))
            .exits(1)
            .says("fails the same way  the step `add-rocm-7.1.1`");
        lab.run("undrain --host-root host").ok();
    });
    assert_eq!(
        (versions(&lab), files(&lab), lab.container(1)),
        (vec!["6.4.3".into(); 2], before, other)
    );

    lab.write("idle.sh", "true")
        .run("upgrade @ --host-root host --gate idle.sh --rocm 7.1.1")
        .exits(1)
        .says("no test passed in the gate");
    write_root(&lab, "rocm-7.1.1", &ROCM, "flaky");
    upgrade(&lab, "--rocm 7.1.1").ok().says("flaky in the gate: copy-rocm-7.1.1");
    let status = lab.run("status --json --host-root host").ok().json();
    assert_eq!(status["history"][2]["gates"][0]["flakes"], json!(["copy-rocm-7.1.1"]));
}

#[test]
fn an_upgrade_that_fails_at_the_third_worker_puts_the_first_two_back() {
    let (lab, host, master) = at_work(4);
    let (image, last) = (lab.sh("cat images/*"), lab.container(3));
    write_root(&lab, "rocm-7.1.1", &ROCM, &host.id(2));
    let failure = format!("because {} has failed: exit status 1 from gpu.probe", lab.worker(2));
    assert_eq!(
        master.keeps_busy(|| drop(upgrade(&lab, "--rocm 7.1.1").exits(1).says(&failure))),
        3
    );
    assert_eq!(
        (versions(&lab), lab.sh("cat images/*"), lab.container(3)),
        (vec!["6.4.3".into(); 4], image, last)
    );

    // Running `lock` and then `up` does not deploy the reverted lock either.
    lab.edit("images/@.toml", "6.4.3", "7.1.1").run("lock @").ok().says("Workers keep their image");
    assert_eq!(
        lab.run("up --json --host-root host").ok().says("botyard upgrade").json()["changes"],
        json!([])
    );
    lab.run("up --no-gate --host-root host").exits(2).says("was reverted");
}

#[test]
fn up_agrees_with_an_upgrade_by_hand_and_held_and_drained_workers_stay_so() {
    let (lab, _, _master) = at_work(4);
    lab.edit("lab.toml", "env.", &format!("hold = ['{}']\nenv.", lab.worker(1)))
        .run("drain @-0")
        .ok();
    lab.edit("images/@.toml", "6.4.3", "7.1.1");
    lab.run("down").ok();
    let said = lab.run("up --json --host-root host").ok().says("tests the change and rolls it out");
    for workers in [said.json()["workers"].as_array().unwrap(), &lab.status(TREE)] {
        assert_eq!((&workers[1]["held"], &workers[1]["differences"]), (&json!(true), &json!([])));
        assert_eq!(
            (&workers[2]["held"], &workers[2]["differences"]),
            (&json!(false), &json!(["image"]))
        );
    }
    assert_eq!(versions(&lab), ["drained", "6.4.3", "6.4.3", "6.4.3"]);

    upgrade(&lab, "--pause")
        .ok()
        .says("Held back by lab.toml: test-")
        .says("paused after the canary");
    upgrade(&lab, "--rocm 8.0").exits(3).says("another rollout is under way");
    lab.run("down").ok();
    lab.run("up --host-root host").ok();
    assert_eq!(versions(&lab), ["drained", "6.4.3", "7.1.1", "6.4.3"]);
    lab.run("status --host-root host").ok().says(": paused, begun by ");

    upgrade(&lab, "--pause").ok().says("paused after the canary");
    lab.run("upgrade @ --host-root host").ok().says(" for 1s");
    assert_eq!(versions(&lab), ["drained", "6.4.3", "7.1.1", "7.1.1"]);
    lab.run("undrain --host-root host").ok();
    assert_eq!(versions(&lab), ["7.1.1", "6.4.3", "7.1.1", "7.1.1"]);
    lab.run("rollback @ --batch 4 --host-root host").ok().says("Your edits are kept in images/");
    assert_eq!(lab.read("images/@.toml"), IMAGE);
}

#[test]
fn an_upgrade_pauses_at_its_deadline_keeps_others_out_and_prune_keeps_its_way_back() {
    let (lab, _, master) = at_work(1);
    let (request, old) = (lab.hold(&master, 0), lab.status(TREE)[0]["image"].clone());
    upgrade(&lab, "--rocm 7.1.1 --add --deadline 1s")
        .exits(1)
        .says("the rollout is paused")
        .never_says("--kill");
    let waiting = lab.start(UPGRADE);
    wait_until("it is at work", || lab.run("status --host-root host").stdout.contains("under way"));
    lab.run("rollback @ --host-root host").exits(3).says("another rollout is under way");
    lab.sh(&format!("kill -INT {}", waiting.id()));
    Outcome::from(waiting.wait_with_output().unwrap()).exits(1).says("interrupted");
    lab.release(0);
    master.passes(request);

    upgrade(&lab, "--rocm 7.1.1 --add").ok();
    assert_eq!(lab.lock(&lab.name)["root"].as_object().unwrap().len(), 2);
    drop(master);
    wait_until("the worker has noticed", || lab.states(TREE) == ["failed"]);
    upgrade(&lab, "--rocm 7.1.1 --remove").exits(3).says("has no master");
    // With a store of its own, `prune` sees this lab alone.
    let lab = lab.with_empty_store();
    lab.sh(&format!("mkdir -p $BOTYARD_HOME/store/notes/images; printf %s {old} >$BOTYARD_HOME/store/notes/images/old"));
    assert_eq!(lab.run("prune --dry-run --json").ok().json()["images"], json!([]));
}

/// By default, the test kills botyard at every ninth action. `UPGRADE_STRIDE=1` tries every action,
/// which takes half an hour.
#[test]
fn an_upgrade_that_is_killed_can_go_on_or_be_rolled_back_and_so_can_a_rollback() {
    let stride = std::env::var("UPGRADE_STRIDE").map_or(9, |it| it.parse().unwrap());
    let (lab, _, master) = at_work(1);
    let (forth, back) = (format!("{UPGRADE} --rocm 7.1.1"), "rollback @ --host-root host");
    let has = |version: &str| {
        let status = lab.run("status --json --host-root host").ok().json();
        assert_eq!(
            (&status["rollout"], &status["workers"][0]["differs"]),
            (&json!(null), &json!(false))
        );
        assert_eq!(
            (versions(&lab), lab.read("images/@.toml")),
            (vec![version.into()], IMAGE.replace("6.4.3", version))
        );
    };
    // Exit status 2 means that there was nothing to undo: the upgrade had not begun, or the rollback had
    // already finished.
    let undo = || assert!(matches!(lab.run(back), Outcome { status: Some(0 | 2), .. }));
    let killed = |changes: &isize| {
        Doomed::start(&lab, &forth, *changes).kill();
        undo();
        has("6.4.3");
        let was_killed = Doomed::start(&lab, &forth, *changes).kill();
        lab.run(&forth).ok();
        has("7.1.1");
        Doomed::start(&lab, back, *changes).kill();
        undo();
        has("6.4.3");
        was_killed
    };
    master.keeps_busy(|| {
        lab.run(&forth).ok();
        lab.run(back).ok();
        let kills = (stride as isize / 2 + 1..).step_by(stride).take_while(killed).count();
        assert!(kills >= 30 / stride, "{kills}");
    });
}
