//! Taking workers off a real master without losing their builds.

use serde_json::json;

use crate::support::{Lab, Master, Outcome, docker, wait_until};

/// Starts one worker, and holds it in the middle of a build. The number returned is the build request's.
fn at_work() -> (Lab, Master, u64) {
    let lab = Lab::with_workers(1, "");
    let master = Master::start(lab.edit("lab.toml", "127.0.0.1", "localhost"));
    lab.run("up").ok();
    let request = lab.hold(&master, 0);
    (lab, master, request)
}

#[test]
fn a_drain_lets_the_build_end_green_and_the_next_request_waits_for_undrain() {
    let (lab, master, running) = at_work();
    wait_until("it says so", || lab.status("")[0]["builder"] == json!(lab.name));
    let (follower, drain) = (lab.start("logs --follow"), lab.start("drain @-0"));
    wait_until("the master knows", || master.worker(&lab.worker(0))["graceful"] == true);
    let next = master.request(&lab.worker(0), "");
    assert_eq!(lab.states(""), ["draining"]);
    lab.release(0);
    Outcome::from(drain.wait_with_output().unwrap()).ok().says("is drained");
    Outcome::from(follower.wait_with_output().unwrap()).ok().says("has let the worker go");
    master.passes(running);

    // The worker stays drained when the engine starts its container, as at boot. It also stays drained
    // after `up`, and after `down` followed by `up`.
    docker(&format!("start --attach {}", lab.container(0))).ok();
    for command in ["up", "down", "up"] {
        lab.run(command).ok();
        assert_eq!(lab.states(""), ["drained"]);
    }
    assert!(master.builds(next).is_empty());
    lab.run("undrain @-0").ok().says("attached");
    master.passes(next);
}

#[test]
fn a_drain_that_comes_while_the_master_is_handing_a_build_over_loses_none() {
    let dawdle = r#"
from buildbot.util import asyncSleep

@defer.inlineCallbacks
def dawdle(builder, chosen, request):
    Path("chosen").touch()
    while not chosen.worker._graceful:
        yield asyncSleep(0.05)
    yield asyncSleep(0.5)
    return True

BuildmasterConfig["builders"][0].canStartBuild = dawdle
"#;
    let lab = Lab::with_workers(1, "");
    let master = Master::start_with(&lab, dawdle);
    lab.run("up").ok();
    let request = master.request("", "slow");
    wait_until("the master has chosen the worker", || lab.path("master/chosen").exists());
    lab.run("drain").ok();
    assert_eq!(master.builds(request)[0]["results"], 0);
}

#[test]
fn a_drain_outlives_a_restart_of_the_master() {
    let (lab, mut master, _) = at_work();
    lab.run("drain --no-wait").ok().says("is draining");
    wait_until("the worker has asked", || lab.is_asked_to_leave(0));
    assert!(master.log().contains("attaching from"));
    master.restart();
    let next = master.request(&lab.worker(0), "");
    wait_until("it has left", || lab.states("") == ["drained"]);
    lab.run("up").ok();
    docker(&format!(
        "inspect --format '{{{{.State.Status}}}} {{{{.State.ExitCode}}}}' {}",
        lab.container(0)
    ))
    .says("exited 0");
    assert!(!master.log().contains("attaching from") && master.builds(next).is_empty());
}

#[test]
fn a_worker_that_has_lost_its_master_comes_back_to_it_and_can_still_be_drained() {
    let lab = Lab::with_workers(1, "");
    let mut master = Master::start(&lab);
    lab.run("up").ok();
    master.restart();
    let request = lab.hold(&master, 0);
    lab.run("drain --no-wait").ok();
    wait_until("the worker has asked", || lab.is_asked_to_leave(0));
    lab.release(0);
    master.passes(request);
    lab.run("drain").ok().says("is drained");
}

#[test]
fn a_drains_deadline_kills_nothing_unless_it_is_told_to() {
    let (lab, master, request) = at_work();
    lab.run("drain --deadline 1s").exits(1).says("still building").says("--kill");
    assert_eq!(master.builds(request)[0]["complete"], false);
    lab.run("drain --deadline 1s --kill").ok().says("Killing").says("is drained");
    assert_ne!(master.finish(request).0, 0);
}

#[test]
fn a_changed_worker_is_drained_before_it_is_replaced_and_keeps_its_volumes() {
    let (lab, master, request) = at_work();
    docker(&format!("exec {} touch /work/kept /ccache/kept", lab.container(0))).ok();
    lab.edit("lab.toml", "env.VERSION = 0", "env.VERSION = 1\ncores = 1");
    assert_eq!(lab.status("")[0]["differences"], json!(["limits", "profile"]));
    lab.run("up --dry-run").ok().says("replace  its limits and profile changed");
    let up = lab.start("up");
    wait_until("the worker has asked", || lab.is_asked_to_leave(0));
    lab.release(0);
    Outcome::from(up.wait_with_output().unwrap()).ok();
    assert!(master.passes(request).contains("version=0"));
    assert!(master.passes(master.request(&lab.worker(0), "")).contains("version=1"));
    docker(&format!("exec {} ls /work/kept /ccache/kept", lab.container(0))).ok();

    // Each file in `deployed/` is named after its digest, and the old profile's file is still there.
    let named =
        lab.sh("cd deployed; ls *.lock | wc -l; sha256sum *.json | grep -Ec '^(.*)  \\1.json$'");
    assert_eq!(named, "1\n2\n");
}

#[test]
fn down_drains_first_and_an_up_that_was_waiting_gives_way_to_it() {
    let (lab, master, request) = at_work();
    lab.edit("lab.toml", "VERSION = 0", "VERSION = 1");
    let up = lab.start("up");
    wait_until("the worker has asked", || lab.is_asked_to_leave(0));
    let down = lab.start("down");
    Outcome::from(up.wait_with_output().unwrap()).exits(1).says("has taken over");
    lab.release(0);
    Outcome::from(down.wait_with_output().unwrap()).ok();
    master.passes(request);
    assert!(lab.containers().is_empty());
}

#[test]
fn an_up_that_waits_for_a_drain_does_not_bring_back_an_old_password() {
    let (lab, _master, _) = at_work();
    lab.edit("lab.toml", "VERSION = 0", "VERSION = 1");
    let earlier = lab.start("up");
    wait_until("the worker has asked", || lab.is_asked_to_leave(0));
    lab.write("secrets/@-0", "new").run("up --deadline 1s").exits(1);
    Outcome::from(earlier.wait_with_output().unwrap()).exits(1).says("has taken over");
}
