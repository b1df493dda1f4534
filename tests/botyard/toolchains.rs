//! Testing a compiler that the worker did not build: the run's shared one, or `--toolchain`.

use serde_json::Value;

use crate::pipeline::run;
use crate::scripts::steps;
use crate::support::{AmdHost, Lab, Upstream};

fn run_on_host(lab: &Lab, arguments: &str, status: i32) -> (Value, Vec<Value>) {
    let report =
        lab.run(&format!("run @ --host-root host --json {arguments}")).exits(status).json();
    (report["build"].clone(), report["workers"].as_array().unwrap().clone())
}

fn builds(worker: &Value) -> bool {
    Lab::log(worker).contains("@@@BUILD_STEP build@@@")
}

#[test]
fn eight_gpus_share_one_build() {
    let lab = Lab::with_empty_sdks();
    let upstream = Upstream::new(&lab);
    let commit = upstream.commit("llvm-project");
    upstream
        .gpu_profile("hip", "check = [{ target = 'check-openmp' }, { target = 'check-offload' }]");
    let host = AmdHost::new(&lab, 8);
    let (build, workers) = run_on_host(&lab, "", 0);

    let made = Lab::record(&build);
    assert!(builds(&build) && made["installation"]["id"].is_string());
    assert_eq!((&made["gpu"], &build["tests"]["passed"]), (&Value::Null, &1.into()));
    assert_eq!(workers.len(), 8);
    for (index, worker) in (0..).zip(&workers) {
        // The suite's program compiles only with the new clang.
        assert_eq!((&worker["passed"], &worker["tests"]["passed"]), (&true.into(), &4.into()));
        assert!(worker["gpu"] == host.id(index) && !builds(worker));
        let record = Lab::record(worker);
        assert_eq!(record["installation"], made["installation"]);
        assert_eq!(record["sources"]["llvm"]["commit"], commit);
    }
}

#[test]
fn a_flag_gives_each_worker_its_own_build() {
    let lab = Lab::with_empty_sdks();
    Upstream::new(&lab).gpu_profile("hip", "");
    AmdHost::new(&lab, 2);
    let (build, workers) = run_on_host(&lab, "--build-each --to install", 0);
    assert!(build.is_null() && workers.len() == 2 && workers.iter().all(builds));
}

#[test]
fn a_dead_gpu_is_found_before_the_build_and_a_broken_build_fails_the_others() {
    let lab = Lab::with_empty_sdks();
    let upstream = Upstream::new(&lab);
    upstream.gpu_profile("hip", "");
    let dead = lab.read("profiles/@.toml").replace("'true'", "'test ! -e /dev/dri/renderD128'");
    lab.write("profiles/@.toml", dead).write("git/llvm-project/clang/driver.c", "#error broken\n");
    AmdHost::new(&lab, 3);
    let (build, workers) = run_on_host(&lab, "", 1);
    assert!(workers.len() == 3 && workers.iter().all(|worker| worker["passed"] == false));
    assert_eq!(steps(&workers[0]), ["probe failure"]);
    assert_eq!([&workers[1]["record"], &workers[2]["record"]], [&build["record"]; 2]);
    assert_eq!(steps(&build).last().unwrap(), "build failure");
}

#[test]
fn an_earlier_runs_toolchain_is_tested_alone_until_a_build_replaces_it() {
    let lab = Lab::llvm();
    Upstream::new(&lab).profile("");
    lab.run("run @ --toolchain last").exits(2).says("has installed a toolchain");
    let first = run(&lab, "--to install", 0);
    let record = first["record"].as_str().unwrap();
    for toolchain in ["last", record] {
        let worker = run(&lab, &format!("--toolchain {toolchain}"), 0);
        assert!(!builds(&worker) && worker["tests"]["passed"] == 1);
        assert_eq!(Lab::record(&worker)["installation"], Lab::record(&first)["installation"]);
    }
    run(&lab, "--to install", 0);
    lab.run(&format!("run @ --toolchain {record}")).exits(1).says("a later build has replaced");
}

#[test]
fn a_toolchain_can_be_a_tree_on_this_machine_or_the_images_own() {
    let lab = Lab::llvm();
    Upstream::new(&lab).profile("");
    lab.write("mine/bin/clang", "#!/bin/sh\nexec /usr/bin/clang -DBY_NEW_CLANG \"$@\"\n");
    lab.sh("chmod +x mine/bin/clang; ln -s clang mine/bin/clang++; rm -rf git/llvm-project");
    let worker = run(&lab, "--toolchain mine", 0);
    assert_eq!(worker["tests"]["passed"], 1);
    assert!(Lab::record(&worker)["sources"]["toolchain"]["archive"].is_object());
    // The suite's program needs `BY_NEW_CLANG`, which the image's own clang does not define.
    lab.run("run @ --toolchain image --to test-suite-build")
        .exits(1)
        .says("undeclared identifier 'BY_NEW_CLANG'");
}
