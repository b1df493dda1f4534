//! A generated script, run by a master that reads the script's markers as llvm-zorg's master does.

use crate::support::{AmdHost, GitServer, Lab, Master, Upstream, docker, wait_until};

const ANNOTATED: &str = concat!(
    include_str!("support/annotated.py"),
    "\nBuildmasterConfig['builders'][0].factory = annotated_factory()\n"
);

#[test]
fn the_step_that_failed_is_the_red_one_and_the_build_is_reproduced_at_llvms_commit() {
    let lab = Lab::with_workers(1, "");
    let (upstream, server) = (Upstream::new(lab.and_llvm()), GitServer::start(&lab));
    upstream.profile_from(&server);
    lab.write("git/llvm-project/llvm/test/bad.test", "RUN: false\n");
    let commit = upstream.commit("llvm-project");
    let master = Master::start_with(&lab, ANNOTATED);
    lab.run("up").ok();

    let request = master.request("", "");
    wait_until("the build ends", || master.builds(request).iter().any(|it| it["complete"] == true));
    let steps = master.list("builds/1/steps");
    let red = steps.iter().filter(|step| step["results"] != 0).map(|step| &step["name"]);
    assert_eq!(Vec::from_iter(red), ["annotate", "check-all"]);

    lab.run(&format!("reproduce {} --network host", master.page(1)))
        .exits(1)
        .says(&commit[..12])
        .says("fails the same way  LLVM :: bad.test")
        .never_says("no log");
}

#[test]
fn an_amd_worker_has_the_variables_that_upstreams_scripts_read() {
    let lab = Lab::with_workers(1, "gpu = { vendor = 'amd', extra-arch = ['gfx90a', 'gfx1100'] }");
    AmdHost::new(&lab, 1);
    let _master = Master::start(&lab);
    lab.run("up --host-root host").ok();
    docker(&format!("exec {} env", lab.container(0)))
        .ok()
        .says("AMDGPU_ARCHS=gfx90a;gfx1100\n")
        .says("BUILDBOT_ROOT=/work/")
        .says("EXTERNAL_DIR=/Externals\n");
}
