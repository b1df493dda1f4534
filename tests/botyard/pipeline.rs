//! The generated pipeline, with real CMake, Ninja, ccache, clang and lit.

use serde_json::{Value, json};

use crate::scripts::steps;
use crate::support::{Lab, Upstream};

/// Runs the lab's own profile, asserts the exit status, and returns the JSON of the run's only worker.
#[track_caller]
pub fn run(lab: &Lab, arguments: &str, status: i32) -> Value {
    let outcome = lab.run(&format!("run @ --json --verbose {arguments}"));
    outcome.exits(status).json()["workers"][0].take()
}

pub fn tests(worker: &Value) -> Vec<String> {
    let test = |test: &Value| format!("{} {}", test["code"], test["name"]).replace('"', "");
    let mut tests: Vec<_> =
        Lab::record(worker)["tests"].as_array().unwrap().iter().map(test).collect();
    tests.sort();
    tests
}

#[test]
fn slow_quick_builds_and_tests_part_of_the_real_llvm() {
    let lab = Lab::llvm();
    lab.write("profiles/@.toml", "extends = 'quick'");
    let worker = run(&lab, "", 0);
    assert!(worker["tests"]["passed"].as_u64().unwrap() > 50, "{worker}");
    assert!(Lab::record(&worker)["sources"]["llvm"]["version"].as_str().unwrap().contains("19.1"));
}

#[test]
fn a_second_run_starts_clean_and_comes_from_ccache() {
    let lab = Lab::llvm();
    Upstream::new(&lab).profile("");
    run(&lab, "--to build", 0);
    lab.run("shell @ -- touch build/stale src/llvm/stale").ok();
    assert_eq!(run(&lab, "--to build", 0)["ccache"], json!({"hits": 2, "misses": 0}));
    assert_eq!(lab.run("shell @ -- find -name stale").ok().stdout, "");
}

#[test]
fn llvm_fetches_from_git_and_tests_with_the_compiler_that_it_built() {
    let lab = Lab::llvm();
    let upstream = Upstream::new(&lab);
    let older = upstream.commit("llvm-project");
    lab.write("git/llvm-project/llvm/test/newer.test", "RUN: true\n");
    let commits = ["llvm-project", "llvm-test-suite"].map(|name| upstream.commit(name));
    lab.write("profiles/@.toml", "extends = 'llvm'");
    let sources = "--network @ --source git://upstream/llvm-project#main \
                   --source test-suite=git://upstream/llvm-test-suite#main";
    let (newest, abbreviated) = upstream.serving(|| {
        let newest = run(&lab, sources, 0);
        (newest, run(&lab, &format!("{sources} --revision {} --to sources", &older[..10]), 0))
    });

    let names = "container sources configure build check-all install \
                 test-suite-configure test-suite-build test-suite-run";
    let wanted: Vec<_> = names.split_whitespace().map(|name| format!("{name} success")).collect();
    assert_eq!(steps(&newest), wanted);
    let wanted = [
        "PASS Clang :: good.test",
        "PASS LLVM :: good.test",
        "PASS LLVM :: newer.test",
        "PASS test-suite :: SingleSource/hello.test",
        "UNSUPPORTED LLVM :: other-target.test",
    ];
    assert_eq!(tests(&newest), wanted);
    // ccache sees the two compilations that build the compiler, and none of the test-suite's.
    let ccache = &newest["ccache"];
    assert_eq!(ccache["hits"].as_u64().unwrap() + ccache["misses"].as_u64().unwrap(), 2);

    let commit = |worker, name: &str| Lab::record(worker)["sources"][name]["commit"].take();
    assert_eq!([commit(&newest, "llvm"), commit(&newest, "test-suite")], commits);
    assert_eq!(commit(&abbreviated, "llvm"), older);
    assert_eq!(abbreviated["compile_only"], true);
}

#[test]
fn a_failing_test_in_an_uncommitted_change_is_named_and_the_run_goes_on() {
    let lab = Lab::llvm();
    Upstream::new(&lab).profile("limits.test-timeout = '5s'");
    lab.write("git/llvm-project/llvm/test/bad.test", "RUN: echo wrong answer && false\n");
    lab.write("git/llvm-project/llvm/test/hangs.test", "RUN: sleep 1000\n");
    lab.run("run @")
        .exits(1)
        .says("step `check-all` failed")
        .says("FAIL: LLVM :: bad.test")
        .says("TIMEOUT: LLVM :: hangs.test")
        .says("test-suite-run")
        .never_says("step `test-suite-run` failed")
        .says("2 tests passed, 2 failed, 1 not run");
}

#[test]
fn a_check_can_halt_or_only_warn_and_can_leave_tests_out() {
    let lab = Lab::llvm();
    let upstream = Upstream::new(&lab);
    lab.write("git/llvm-project/llvm/test/bad+.test", "RUN: false\n");
    let check = |setting: &str, status| {
        upstream.profile(&format!("test-suite = []\n[[check]]\nlit = 'test'\n{setting}"));
        run(&lab, "", status)
    };
    assert_eq!(steps(&check("on-failure = 'halt'", 1)).last().unwrap(), "check-test failure");
    assert_eq!(
        steps(&check("on-failure = 'warn'", 0))[4..],
        ["check-test warnings", "install success"]
    );
    let worker = check("exclude = { 'bad+.test' = 'It needs a VAX' }", 0);
    assert!(Lab::log(&worker).contains("Leaving out bad+.test: It needs a VAX"));
    assert_eq!(Lab::record(&worker)["sources"]["llvm"]["modified"], true);
}

#[test]
fn a_stage_that_runs_no_test_fails() {
    let lab = Lab::llvm();
    Upstream::new(&lab)
        .profile("test-suite = []\ncheck = [{ target = 'clang', on-failure = 'warn' }]");
    lab.run("run @").exits(1).says("no test ran");
}

#[test]
fn a_stage_whose_tests_are_all_unsupported_fails() {
    let lab = Lab::llvm();
    Upstream::new(&lab).profile("test-suite = []\ncheck = [{ lit = 'test', on-failure = 'warn' }]");
    lab.sh("rm git/llvm-project/llvm/test/good.test");
    lab.run("run @").exits(1).says("no test ran").says("0 tests passed, 0 failed, 1 not run");
}

#[test]
fn a_suite_that_only_warns_still_fails_if_it_cannot_be_configured() {
    let lab = Lab::llvm();
    Upstream::new(&lab).profile("check = []\ntest-suite = [{ on-failure = 'warn' }]");
    assert_eq!(steps(&run(&lab, "", 1)).last().unwrap(), "test-suite-configure failure");
}

#[test]
fn the_first_stage_builds_the_second_and_both_are_checked() {
    let lab = Lab::llvm();
    Upstream::new(&lab).profile("build.stages = 2");
    let driver = lab.read("git/llvm-project/clang/driver.c");
    let telling = "#ifdef BY_NEW_CLANG\n#warning stage 1 compiles this\n#endif";
    lab.write("git/llvm-project/clang/driver.c", format!("{telling}{driver}"));
    let worker = run(&lab, "", 0);
    let wanted = "container sources configure build check-all install stage2-configure \
                  stage2-build stage2-check-all stage2-install test-suite-configure";
    assert!(steps(&worker).join(" ").replace(" success", "").starts_with(wanted));
    let log = Lab::log(&worker);
    let (first, second) = log.split_once("@@@BUILD_STEP stage2-build").unwrap();
    assert_eq!([first, second].map(|it| it.contains("stage 1 compiles this")), [false, true]);
    assert_eq!(worker["tests"]["passed"], 5);
}

#[test]
fn a_broken_build_halts_and_shows_the_compilers_words() {
    let lab = Lab::llvm();
    Upstream::new(&lab).profile("");
    lab.write("git/llvm-project/clang/driver.c", "#error it is broken\n");
    lab.run("run @")
        .exits(1)
        .says("step `build` failed")
        .says("it is broken")
        .never_says("check-all");
    // The error is not committed, so the repository's last commit still builds.
    lab.run("run @ --revision HEAD --to build").ok().says("passed (compile only)");
    let resumed = run(&lab, "--from check-all --to check-all", 0);
    assert_eq!(resumed["tests"]["passed"], 2);
    assert_eq!(Lab::record(&resumed)["sources"]["llvm"]["commit"], Value::Null);
    lab.run("run @ --from chek-all").exits(2).says("did you mean `check-all`?");
}

#[test]
fn an_archive_is_a_source_and_users_text_stays_text() {
    let (lab, note) = (Lab::llvm(), r#"$(echo ran) `echo ran` 'a' "b" \ *"#);
    Upstream::new(&lab)
        .profile(&format!("build.cmake.NOTE = {}", json!(format!("{note} {{build}}"))));
    lab.sh("tar -czf llvm.tar.gz -C git llvm-project");
    let log = Lab::log(&run(&lab, "--source llvm.tar.gz --to configure", 0));
    assert!(log.contains(&format!("projects: clang;lld; note: {note} /work/build\n")), "{log}");
}

#[test]
fn a_source_archive_that_leaves_its_root_is_refused() {
    let lab = Lab::llvm();
    Upstream::new(&lab).profile("");
    lab.sh("mkdir a; touch outside; cd a; tar -cPf ../bad.tar ../outside");
    lab.run("run @ --source bad.tar").exits(2).says("`../outside` leaves the archive's root");
}

#[test]
fn an_image_that_lacks_a_tool_fails_at_the_first_step() {
    let lab = Lab::small();
    Upstream::new(&lab).profile("image = 'small'");
    lab.run("run @").exits(1).says("step `container` failed").says("the image has no cmake");
}
