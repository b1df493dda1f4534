//! The breaker ends the retries of a build, and keeps a worker out that fails again and again.

use std::process::Command;

use crate::support::{FaultyLab, Master, Outcome, docker};

#[test]
fn the_agents_pure_functions_pass_their_tables() {
    let python = concat!(env!("CARGO_TARGET_TMPDIR"), "/../python/bin/python");
    let mut command = Command::new(python);
    command.args(["-B", "tests/agent/test_policy.py"]).env("PYTHONPATH", "src/fleet/agent");
    Outcome::of(&mut command).ok().says("Ran 3 tests");
}

#[test]
fn a_commit_that_upsets_every_gpu_is_red_after_two_and_leaves_the_third_worker_attached() {
    let faulty = FaultyLab::new(3);
    let master = faulty.up("");
    assert_eq!(master.attempts(master.request("", "poison")), [Master::RETRY, Master::RED]);
    master.passes_ten_builds();
    let states = faulty.lab.states(FaultyLab::TREE);
    assert_eq!(states.iter().filter(|state| *state == "quarantined").count(), 2, "{states:?}");
}

#[test]
fn a_build_that_always_fills_the_disk_ends_with_an_exception() {
    let faulty = FaultyLab::new(1);
    faulty.give_small_disk(0);
    let master = faulty.up("");
    let attempts = master.attempts(master.request("", "huge"));
    assert_eq!(attempts, [Master::RETRY, Master::RETRY, Master::EXCEPTION]);
    master.passes(master.request("", ""));
}

#[test]
fn a_worker_that_keeps_failing_stays_out_until_it_is_restarted() {
    let faulty = FaultyLab::new(1);
    let (lab, master) = (&faulty.lab, faulty.up(""));
    for count in 1..=4 {
        faulty.count_errors(0, count);
        assert_eq!(master.attempts(master.request("", "")), [Master::RETRY, Master::GREEN]);
    }
    faulty.count_errors(0, 5);
    let request = master.request("", "");
    assert_eq!(faulty.quarantined(0)["quarantine"]["stays_out"], true);

    docker(&format!("restart {}", lab.container(0))).ok();
    assert_eq!(faulty.quarantined(0)["quarantine"]["stays_out"], true);
    lab.run("up --host-root host").exits(3).says("`botyard restart test-");
    lab.run("restart @-0 --host-root host").ok();
    assert_eq!(master.attempts(request), [Master::RETRY, Master::GREEN]);
}
