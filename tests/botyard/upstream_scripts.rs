//! Scripts in llvm-project or llvm-zorg, which expect what LLVM's Buildbot gives them.

use crate::pipeline::{run, tests};
use crate::scripts::steps;
use crate::support::{AmdHost, Lab, Upstream};

#[test]
fn a_script_in_the_checkout_runs_as_under_scripted_builder() {
    let lab = Lab::llvm();
    let script =
        "script = { source = 'llvm', path = 'offload/ci/bot.py', arguments = ['$a {sources}'] }";
    Upstream::new(&lab).profile(&format!("{script}\nlimits.jobs = 3"));
    lab.write(
        "git/llvm-project/offload/ci/bot.py",
        r#"
import os, subprocess, sys
# It has the option "--test-suite-src".
print("@@@BUILD_STEP its own@@@")
print(os.getcwd(), os.environ["BUILDBOT_JOBS"], sys.argv[1:], flush=True)
subprocess.check_call(["python", "/usr/lib/llvm-19/build/utils/lit/lit.py", "../llvm.src/clang/test-clang"])
subprocess.check_call("cd ../src/test-suite && git reset --hard origin/main && git pull", shell=True)
"#,
    );
    let worker = run(&lab, "", 0);
    let wanted =
        "/work/build 3 ['--workdir=.', '--test-suite-src=/work/src/test-suite', '$a /work/src']";
    assert!(Lab::log(&worker).contains(wanted));
    assert_eq!(steps(&worker).last().unwrap(), "its own success");
    assert_eq!(tests(&worker), ["PASS Clang :: good.test"]);
    lab.run("run @ --compile-only").exits(2).says("script runs whole");
}

#[test]
fn a_script_in_zorg_finds_its_variables_and_stays_on_the_sources_that_it_was_given() {
    let lab = Lab::with_empty_sdks();
    let script =
        "script = { source = 'zorg', path = 'annotated/hip.sh' }\nsources.zorg.path = 'zorg'";
    Upstream::new(&lab).gpu_profile("hip", script);
    lab.write("git/llvm-project/uncommitted", "a change").write("zorg/annotated/helper.sh", "");
    lab.write(
        "zorg/annotated/hip.sh",
        r#"set -eu; . "$(dirname "$0")/helper.sh"
        mkdir -p "$BUILDBOT_ROOT/$(whoami)/$BUILDBOT_BUILDERNAME"
        git -C "$LLVM_ROOT" fetch --prune origin; git -C "$LLVM_ROOT" reset --hard "$BUILDBOT_REVISION"
        git -C "$TESTSUITE_ROOT" fetch origin; git -C "$TESTSUITE_ROOT" reset --hard origin/main
        echo "$AMDGPU_ARCHS" $(ls "$EXTERNAL_DIR/hip") "$(cat "$LLVM_ROOT/uncommitted")"
        exit 4"#,
    );
    AmdHost::new(&lab, 1);
    lab.run("run @ --host-root host")
        .exits(1)
        .says("step `script` failed")
        .says("| gfx90a;gfx908;gfx1030;gfx1100 managed rocm-6.4.3 rocm-7.1.1 a change");
}
