//! What the commands print, as snapshots. After a deliberate change, run the tests with `INSTA_UPDATE=always`,
//! and review the changes in `snapshots/`.

use insta::assert_snapshot;

use crate::support::{Lab, Master};

#[test]
fn the_help_lists_every_command_under_its_job() {
    let lab = Lab::new();
    let help = lab.run("--help").ok().stdout;
    assert_snapshot!(help);

    lab.run("export man man").ok();
    for page in lab.sh("cd man; ls botyard-*").lines() {
        let command = page.trim_start_matches("botyard-").split(['-', '.']).next().unwrap();
        assert!(help.contains(&format!("\n  {command} ")), "{command} is in no section");
    }
}

#[test]
fn the_shipped_files_are_listed_and_checked() {
    assert_snapshot!(Lab::new().transcript(&["list", "check", "status", "run hpi", "lock lvm"]));
}

#[test]
fn a_run_reports_its_steps() {
    let script = "echo @@@BUILD_STEP build@@@; echo @@@BUILD_STEP test@@@; echo 1 is not 2; exit 1";
    assert_snapshot!(Lab::scripted(script, "limits.cores = 1").transcript(&["run @"]));
}

#[test]
fn a_lab_reports_each_change() {
    let lab = Lab::with_workers(1, "");
    let _master = Master::start(&lab);
    assert_snapshot!(lab.transcript(&[
        "up --dry-run",
        "up",
        "drain @-0",
        "drain nobody",
        "status",
        "undrain",
        "down --volumes --dry-run",
        "down",
    ]));
}

#[test]
fn the_debug_log_shows_engine_calls_downloads_and_decisions() {
    let lab = Lab::with_workers(1, "").env("BOTYARD_LOG", "Debug");
    lab.run("up --dry-run").ok().says("engine call GET /").says("gets the image botyard/agent:");
    let lab = lab.env("BOTYARD_MIRROR", "http://me:marker-secret@127.0.0.1:1/debian");
    lab.run("lock agent --update").exits(3).says("downloading http://").never_says("marker-secret");
    lab.env("BOTYARD_LOG", "loud").run("list").exits(2).says("is not a log level");
}
