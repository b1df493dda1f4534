//! The lab remembers its hosts, its former name and its journal.

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{Lab, Master, Outcome, docker, free_port, wait_until};

fn start(workers: usize) -> (Lab, Master) {
    let lab = Lab::with_workers(workers, "");
    let master = Master::start(&lab);
    lab.run("up").ok();
    (lab, master)
}

/// Removes the lab's stopped containers and its journal, as `docker system prune --volumes` would.
fn prune(lab: &Lab) {
    docker(&format!("container prune --force --filter label=botyard.lab={}", lab.name)).ok();
    docker(&format!("volume rm botyard-journal-{}", lab.name)).ok();
}

#[test]
fn a_renamed_lab_finds_its_workers_and_keeps_its_drains() {
    let (lab, master) = start(2);
    lab.run("drain @-1").ok();
    let [old, new] = ["", "-new"].map(|suffix| format!("name = '{}{suffix}'", lab.name));
    lab.edit("lab.toml", &old, &new);
    assert_snapshot!(lab.transcript(&["status", "up --dry-run"]));

    lab.run("up").ok();
    assert_eq!(
        (lab.states(""), lab.containers().len()),
        (vec!["attached".into(), "drained".into()], 0)
    );
    master.passes(master.request(&lab.worker(0), ""));

    lab.edit("lab.toml", &new, &old)
        .run("down --volumes")
        .ok()
        .says("removed 1 worker and 7 volumes");
    assert_eq!(
        docker(&format!("ps --all --quiet --filter label=botyard.lab={}-new", lab.name)).stdout,
        ""
    );
    assert_eq!(lab.sh("ls .botyard"), "");
}

#[test]
fn down_stops_an_up_that_is_waiting_for_a_build_under_the_former_name() {
    let (lab, master) = start(1);
    let request = lab.hold(&master, 0);
    lab.edit("lab.toml", &format!("name = '{}", lab.name), &format!("name = '{}-new", lab.name));
    let up = lab.start("up");
    wait_until("the worker has been asked to leave", || lab.is_asked_to_leave(0));
    lab.run("down --deadline 1s").exits(1);
    lab.release(0);
    master.passes(request);
    Outcome::from(up.wait_with_output().unwrap()).exits(1).says("has taken over");
    assert_eq!(lab.states(""), ["down"]);
    lab.run("down --volumes").ok();
}

#[test]
fn a_copy_of_a_lab_under_another_name_leaves_the_originals_workers_alone() {
    let (lab, _master) = start(1);
    lab.sh("mkdir copy; cp -r .botyard images profiles secrets lab.toml copy");
    lab.edit(
        "copy/lab.toml",
        &format!("name = '{}", lab.name),
        &format!("name = '{}-copy", lab.name),
    );
    lab.run("-C copy down").ok().says("removed 0 workers");
    assert_eq!(lab.states(""), ["attached"]);
}

#[test]
fn workers_on_a_host_that_has_left_the_file_are_shown_and_taken_down() {
    let (lab, _master) = start(1);
    let file = lab.read("lab.toml");
    lab.write("lab.toml", format!("{file}host = 'ssh://127.0.0.1:{}'", free_port()));
    let workers = lab.run("status --json").exits(3).json()["workers"].take();
    let left = workers.as_array().unwrap().iter().find(|worker| worker["host"] == "local").unwrap();
    assert_eq!((&left["state"], &left["former_lab"]), (&json!("attached"), &json!(lab.name)));
    lab.run("up").exits(3).says("its workers stay");
    assert_eq!(lab.containers().len(), 1);
    lab.run("down").exits(3).says("removed 1 worker");
    assert_eq!(lab.containers().len(), 0);
}

#[test]
fn a_former_host_that_does_not_answer_fails_no_command_and_can_be_forgotten() {
    let (lab, _master) = start(1);
    let host = format!("ssh://127.0.0.1:{}", free_port());
    lab.sh(&format!(
        "cd .botyard; sed 's|\"local\"|\"{host}\"|' *.json >other; mv other \
                     {}.$(printf %s {host} | sha256sum | cut -c-12).json",
        lab.name
    ));
    lab.run("up").ok().says(&format!("{host} has left lab.toml"));
    lab.run("down --forget --host local").exits(2).says("still has workers on local");
    lab.run(&format!("down --forget --host {host}")).ok();
    assert_eq!(lab.run("status").ok().never_says("has left").stdout.matches("attached").count(), 1);
}

#[test]
fn up_stops_after_the_journal_was_deleted_and_the_backup_keeps_the_drains() {
    let (lab, _master) = start(2);
    lab.run("drain @-1").ok();
    prune(&lab);
    assert_snapshot!(lab.transcript(&["up", "status"]));
    lab.run("undrain").exits(3).says("was deleted");
    lab.run("upgrade @").exits(3).says("was deleted");

    // A reboot runs `down`, which writes a new journal. `up` must still report that the old one was lost.
    lab.run("down").ok();
    lab.run("up").exits(3).says("was deleted");
    lab.run("up --accept-lost-journal").ok();
    assert_eq!(lab.states(""), ["attached", "drained"]);

    // Without a backup, the running worker shows that a journal is missing.
    prune(&lab);
    lab.sh("rm -r .botyard");
    lab.run("up").exits(3).says("was deleted");
    lab.run("down --volumes").ok();
    lab.run("up").ok();
}
