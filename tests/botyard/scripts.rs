//! A profile's own script: its markers, its exit status, its log and its record.

use serde_json::{Value, json};

use crate::support::Lab;

/// Returns each step of the worker's record as `NAME STATUS`.
pub fn steps(worker: &Value) -> Vec<String> {
    let step = |step: &Value| format!("{} {}", step["name"], step["status"]).replace('"', "");
    Lab::record(worker)["steps"].as_array().unwrap().iter().map(step).collect()
}

#[test]
fn the_log_is_the_scripts_output_unchanged() {
    let lab = Lab::scripted(r"printf 'one\r\n\377\033[1m'; printf two >&2; printf three", "");
    let report = lab.run("run @ --json").ok().json();
    let log = std::fs::read(report["workers"][0]["log"].as_str().unwrap()).unwrap();
    assert_eq!(log, b"one\r\n\xff\x1b[1mtwothree");
}

#[test]
fn a_script_saved_on_windows_runs() {
    let lab = Lab::scripted("", "");
    lab.write("profiles/bot.sh", "\u{feff}#!/bin/sh\r\ntrue\r\n");
    lab.run("run @").ok();
}

#[test]
fn a_marker_fails_the_run_whatever_the_exit_status() {
    let script = "echo @@@BUILD_STEP lint@@@; echo @@@STEP_WARNINGS@@@
                  echo @@@BUILD_STEP link@@@; echo undefined symbol; echo @@@STEP_FAILURE@@@
                  echo @@@BUILD_STEP tidy@@@";
    let lab = Lab::scripted(script, "");
    let report = lab.run("run @ --json").exits(1).json();
    assert_eq!(steps(&report["workers"][0]), ["lint warnings", "link failure", "tidy success"]);
    lab.run("run @").exits(1).says("step `link` failed").says("| undefined symbol");
}

#[test]
fn warnings_leave_the_run_green() {
    let lab = Lab::scripted("echo @@@BUILD_STEP lint@@@; echo @@@STEP_WARNINGS@@@", "");
    lab.run("run @").ok().says("step `lint` has warnings");
}

#[test]
fn halt_on_failure_stops_the_script() {
    let lab = Lab::scripted("echo @@@HALT_ON_FAILURE@@@; echo @@@STEP_FAILURE@@@; sleep 1000", "");
    lab.run("run @").exits(1).says("markers halted it");
}

#[test]
fn silence_stops_the_script() {
    let lab = Lab::scripted("sleep 1000", "limits.silence-timeout = '1s'");
    lab.run("run @").exits(1).says("1 s of silence");
}

#[test]
fn running_out_of_memory_is_named() {
    let lab = Lab::scripted("exec tail /dev/zero", "limits.memory = '32MiB'");
    lab.run("run @").exits(1).says("ran out of memory");
}

#[test]
fn the_record_holds_all_that_ran() {
    let lab = Lab::scripted("exit 5", "env.NOTE = 'it is $(true)'");
    let report = lab.run("run @ --json").exits(1).json();
    let record = Lab::record(&report["workers"][0]);
    assert_eq!(record["ending"], json!({"cause": "exited", "status": 5}));
    assert_eq!(record["script"], lab.read("profiles/bot.sh"));
    assert_eq!(record["profile"]["env"]["NOTE"], "it is $(true)");
    assert_eq!(record["lock"]["package"], lab.lock("small")["package"]);
    assert_eq!(record["image"]["tag"], lab.build("small"));
}
