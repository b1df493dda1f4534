//! A record, run again by someone who has nothing else.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::pipeline::tests;
use crate::support::{AmdHost, GitServer, Lab, Outcome, Upstream, docker};

/// Returns the report's verdicts, sorted, each as `VERDICT TEST` or `VERDICT STEP`.
pub fn verdicts(report: &Value) -> Vec<String> {
    let line = |it: &Value| {
        let what = it["test"].as_str().or(it["step"].as_str()).unwrap();
        format!("{} {what}", it["verdict"].as_str().unwrap())
    };
    let mut lines = Vec::from_iter(report["verdicts"].as_array().unwrap().iter().map(line));
    lines.sort();
    lines
}

#[test]
fn a_record_alone_gives_the_same_image_and_the_same_failure_of_a_script() {
    let lab = Lab::on_small("env.MARK = 'mine'");
    let script = "#!/bin/bash\necho @@@BUILD_STEP $MARK-$WORD@@@; nproc; exit 7";
    lab.write("profiles/bot.sh", script);
    lab.write(
        "profiles/@.toml",
        format!("image = '{}'\nscript = 'bot.sh'\nenv.WORD = 'own'\nlimits.cores = 1", lab.name),
    );
    let record = lab.fail("");
    docker(&format!("rmi {}", record["image"]["tag"])).ok();

    let report = lab.stranger("record.json").run("reproduce record.json --json").exits(1).json();
    assert_eq!(report["config_digest"], record["image"]["config_digest"]);
    assert_eq!(
        (verdicts(&report), &report["differences"]),
        (
            vec!["same mine-own".into()],
            &json!([{"subject": "network", "old": null, "new": "none"}])
        )
    );
}

#[test]
fn a_failure_before_the_first_step_passes_when_the_script_gets_beyond_it() {
    let lab = Lab::scripted("exit 7; echo @@@BUILD_STEP first@@@", "");
    lab.fail("");
    let report =
        lab.edit("record.json", "exit 7;", "").run("reproduce record.json --json").ok().json();
    assert_eq!(verdicts(&report), ["passes preamble"]);
}

#[test]
fn each_failed_test_gets_a_verdict_and_a_patch_can_be_tried() {
    let lab = Lab::llvm();
    let (upstream, server) = (Upstream::new(&lab), GitServer::start(&lab));
    upstream.profile_from(&server);
    for name in ["a (1)", "b", "c"] {
        lab.write(&format!("git/llvm-project/llvm/test/{name}.test"), "RUN: echo wrong && false\n");
    }
    upstream.commit("llvm-project");
    lab.fail("--network host");
    // The branch gets a new commit, but the record still pins the old one.
    lab.sh("cd git/llvm-project/llvm/test; sed -i s/false/true/ b.test; sed -i s/wrong/worse/ c.test; git diff >../../../../fix");
    upstream.commit("llvm-project");

    let other = lab.stranger("record.json");
    other
        .run("reproduce record.json")
        .exits(2)
        .says(&format!("the git server {}", server.url))
        .says("--trust");
    let again = |more: &str| {
        other.run(&format!("reproduce record.json --trust --network host --json {more}"))
    };
    let report = again("").exits(1).json();
    assert_eq!(verdicts(&report), ["a (1)", "b", "c"].map(|it| format!("same LLVM :: {it}.test")));

    other.write("fix", lab.read("fix"));
    let report = again("--failed --patch fix").exits(1).json();
    assert_eq!(
        verdicts(&report),
        ["different LLVM :: c.test", "passes LLVM :: b.test", "same LLVM :: a (1).test"]
    );
    assert_eq!(tests(&report["workers"][0]).len(), 3);
    assert_eq!(report["differences"][0]["subject"], "source llvm");
}

#[test]
fn the_shell_has_the_build_tree_and_the_failing_command() {
    let lab = Lab::llvm();
    Upstream::new(&lab).profile("");
    lab.write("git/llvm-project/llvm/test/bad.test", "RUN: false\n").fail("");
    let mut command = lab.command("reproduce record.json --shell");
    let mut shell = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let typed = b"ls build/bin; echo 'RUN: true' >build/test/bad.test; eval \"$BOTYARD_AGAIN\"; echo status $?";
    shell.stdin.take().unwrap().write_all(typed).unwrap();
    Outcome::from(shell.wait_with_output().unwrap())
        .exits(1)
        .says("fails the same way  LLVM :: bad.test")
        .says("--from=check-all --to=check-all")
        .says("clang++\n")
        .says("status 0")
        .never_says("test-suite-run");
}

#[test]
fn one_devices_record_is_built_whole_and_without_the_gpu_can_only_compile() {
    let lab = Lab::with_empty_sdks();
    Upstream::new(&lab).gpu_profile("hip", "");
    AmdHost::new(&lab, 2);
    lab.write("git/llvm-test-suite/SingleSource/hello.c", "int main(void) { return 1; }")
        .fail("--host-root host");
    let both = |verdict| {
        ["6.4.3", "7.1.1"].map(|it| format!("{verdict} test-suite :: HIP/hello-rocm-{it}.test"))
    };
    let report = lab.run("reproduce record.json --failed --json --host-root host").exits(1).json();
    assert_eq!(verdicts(&report), both("same"));

    lab.sh("mkdir -p bare/sys");
    lab.run("reproduce record.json --host-root bare")
        .exits(3)
        .says("no usable AMD gfx90a")
        .says("--compile-only");
    lab.run("reproduce record.json --host-root bare --compile-only")
        .says("- device.arch: gfx90a")
        .says("cannot show a wrong result");
}

#[test]
fn a_record_reaches_nothing_of_this_machine() {
    let lab = Lab::llvm();
    Upstream::new(&lab).profile("");
    let record = lab.write("git/llvm-project/clang/driver.c", "#error\n").fail("");
    lab.write("theirs.json", record.to_string());
    lab.run("reproduce theirs.json").exits(2).says("your own stored copy of the source llvm");
    let with = |pointer: &str, value: Value, options: &str| {
        let (mut edited, other) = (record.clone(), lab.stranger("record.json"));
        *edited.pointer_mut(pointer).unwrap() = value;
        other
            .write("record.json", edited.to_string())
            .run(&format!("reproduce record.json {options}"))
    };
    let here = json!(lab.path("git/llvm-project"));
    with("/sources/llvm/source/path", here, "")
        .exits(2)
        .says("give your copy with --source llvm=PATH");
    with("/version", json!(2), "").exits(2).says("record.json: it has format version 2");
    with("/lock/package/0/repository", json!("http://127.0.0.1:1/"), "")
        .exits(2)
        .says("the repository http://127.0.0.1:1/");
    with("/profile_name", json!("../up\u{1b}]0;"), "")
        .exits(2)
        .says("is not a name")
        .never_says("\u{1b}");

    let container = |pointer, value| {
        with(pointer, value, "--dry-run --json").ok().json()["workers"][0]["container"].take()
    };
    assert_eq!(container("/network", json!("host"))["network"], "none");
    let all_gpus = container("/profile/env", json!({"NVIDIA_VISIBLE_DEVICES": "all"}));
    assert_eq!(all_gpus["env"]["NVIDIA_VISIBLE_DEVICES"], "void");
    assert_eq!(
        all_gpus["mounts"][0]["name"],
        format!("botyard-ccache-reproduce-{}-cpu0", lab.name)
    );
    assert!(container("/share/memory", json!(1u64 << 60))["memory"].as_u64() < Some(1 << 50));
}

#[test]
fn an_image_that_comes_out_otherwise_is_refused_unless_any_will_do() {
    let lab = Lab::scripted("false", "");
    let mut record = lab.fail("");
    record["image"]["config_digest"] = json!(format!("sha256:{}", "0".repeat(64)));
    lab.write("record.json", record.to_string());
    lab.run("reproduce record.json").exits(3).says("the original ran in sha256:000");
    lab.run("reproduce record.json --any-image")
        .exits(1)
        .says("~ image digest: ")
        .says("Reproduced:");
}
