//! `shell WORKER`, `restart` and `records`.

use std::process::Command;

use serde_json::json;

use crate::support::{BOTYARD, Lab, Master, Outcome, docker, wait_until};

#[test]
fn shell_enters_a_live_worker_unless_a_profile_has_the_name() {
    let lab = Lab::with_workers(1, "secrets = [{ from = 'secrets/token', variable = 'TOKEN' }]");
    lab.write("secrets/token", "marker-token");
    let _master = Master::start(&lab);
    lab.run("shell @-0").exits(3).says("is not running");
    lab.run("up").ok();
    docker(&format!("exec {} touch /tmp/live", lab.container(0))).ok();

    let script = "'ls /tmp/live; command -v python; echo ${#TOKEN} >&2; exit 7'";
    let outcome =
        lab.run(&format!("shell {} -- bash -c {script}", lab.worker(0).to_uppercase())).exits(7);
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("/tmp/live\n/botyard/bin/python\n", "12\n"));
    assert_eq!(
        lab.sh(&format!("echo 'echo $VERSION' | '{BOTYARD}' shell {}", lab.worker(0))),
        "0\n"
    );
    let mut command = Command::new("script");
    command.args(["-qec", &format!("'{BOTYARD}' shell {} -- tty", lab.worker(0)), "/dev/null"]);
    Outcome::of(lab.surround(&mut command)).ok().says("/dev/pts/");
    lab.run("shell @-9").exits(2).says("no profile or worker").says("did you mean");
    lab.run("shell @-0 --network none").exits(2).says("is a worker");

    lab.write("profiles/@-0.toml", lab.read("profiles/@.toml"));
    lab.run("shell @-0 -- test ! -e /tmp/live").ok();
}

#[test]
fn restart_lets_the_build_finish_and_empties_only_the_chosen_volume() {
    let lab = Lab::with_workers(2, "");
    let master = Master::start(&lab);
    lab.run("up").ok();
    let (before, marks) =
        ([0, 1].map(|index| lab.container(index)), "/work/mark /ccache/mark /tmp/mark");
    let left = || lab.run(&format!("shell @-0 -- ls {marks}")).stdout;
    lab.run(&format!("shell @-0 -- touch {marks}")).ok();
    let plan = lab.run("restart @-0 --clean work --dry-run --json").ok().json();
    assert_eq!(
        (&plan["changes"][0]["action"], lab.states("")),
        (&json!("replace"), vec!["attached".into(); 2])
    );

    assert_eq!(
        plan["volumes"],
        json!([format!("botyard-work-worker-{}.{}", lab.name, lab.worker(0))])
    );
    let request = lab.hold(&master, 0);
    let restart = lab.start("restart @-0 --clean Work");
    wait_until("the worker has been asked to leave", || lab.is_asked_to_leave(0));
    lab.release(0);
    Outcome::from(restart.wait_with_output().unwrap()).ok();
    assert_eq!(master.attempts(request), [Master::GREEN]);
    assert_eq!((lab.container(0) == before[0], lab.container(1) == before[1]), (false, true));
    assert_eq!(left(), "/ccache/mark\n");
    assert_eq!(lab.status("")[0]["builds"][0]["revision"], "held");

    lab.run("shell @-0 -- touch /work/mark").ok();
    lab.run("restart @-0 --clean ccache --yes").ok();
    assert_eq!(left(), "/work/mark\n");
    lab.run("drain @-1").ok();
    lab.run("restart @-1").exits(2).says("botyard undrain");
    lab.run("restart").exits(2);
}

#[test]
fn records_lists_each_run_with_its_result() {
    let lab = Lab::scripted("exit 0", "");
    lab.run("records @").ok().says("there is no run of");
    lab.run("run @").ok();
    lab.write("profiles/bot.sh", "exit 1");
    let failed = lab.run("run @ --json").exits(1).json()["workers"][0]["record"].take();
    let records = format!("{}/home/records/{}", env!("CARGO_TARGET_TMPDIR"), lab.name);
    lab.write(&format!("{records}/20200101T000000Z-1/cpu/log"), "");

    let runs = lab.run("records @ --json").ok().json()["runs"].take();
    assert_eq!(
        [0, 1, 2].map(|index| runs[index]["result"].clone()),
        ["failed", "passed", "unfinished"]
    );
    assert!(failed.as_str().unwrap().starts_with(runs[0]["folder"].as_str().unwrap()));
    lab.run("records @ --limit 1")
        .ok()
        .says("failed  0 of 1")
        .says("1 of 3 runs")
        .never_says("passed");

    let own = Lab::new().env("BOTYARD_HOME", "home");
    own.write("home/records/hip/20200101T000000Z-1/cpu/record.json", "{");
    own.run("records").ok().says("2020-01-01 00:00 UTC  unreadable");
}
