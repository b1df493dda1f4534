//! An exported master that builds each commit once, and tests the compiler on every GPU architecture.

use std::collections::BTreeMap;

use crate::support::{AmdHost, GitServer, Lab, Machines, Master, Outcome, Upstream, wait_until};

#[test]
fn a_commit_is_built_once_and_a_failure_on_one_architecture_is_red_only_there() {
    let lab = Lab::with_workers(3, "");
    lab.and_empty_sdks();
    let set_arch = |arch| {
        lab.sh(&format!(
            "sed -i s/90010/{arch}/ host/sys/class/kfd/kfd/topology/nodes/1/properties"
        ))
    };
    AmdHost::new(&lab, 1);
    set_arch(90402);
    lab.sh("mv host host-0");
    AmdHost::new(&lab, 2);
    set_arch(110000);
    let (lab, machines) = Machines::start(lab, &["docker"]);
    lab.assign_hosts(&machines, 1);
    let local =
        "[[workers]]\nprofile = '@'\nnames = ['@-1', '@-2']\npassword-file = 'secrets/{name}'";
    lab.write("lab.toml", lab.read("lab.toml") + &local.replace('@', &lab.name));

    let (upstream, server) = (Upstream::new(&lab), GitServer::start_at(&lab, &machines.gateway));
    upstream.gpu_profile("hip", "check = [{ target = 'check-all' }]");
    for (source, repository) in [("llvm", "llvm-project"), ("test-suite", "llvm-test-suite")] {
        let git =
            format!("{source} = {{ git = '{}/{repository}', revision = 'main' }}", server.url);
        lab.edit("profiles/@.toml", &format!("{source}.path = 'git/{repository}'"), &git);
    }
    lab.edit(
        "git/llvm-test-suite/CMakeLists.txt",
        "hello\\n\")\n  end",
        "hello && test $ENV{BOTYARD_GPU_ARCH} != gfx1100\\n\")\n  end",
    );
    upstream.commit("llvm-test-suite");
    let settings = format!(
        "BuildmasterConfig['protocols']['pb']['port'] = LAB['listen'].replace('0.0.0.0', '{}')\n\
         BuildmasterConfig['change_source'] = [changes.GitPoller('{}/llvm-project', branches=['main'], workdir='poller', pollInterval=1)]\n",
        machines.gateway, server.url
    );
    let master = Master::start_exported(&lab, "--host-root host", &settings);
    lab.run("up --host-root host").ok();
    wait_until("the master knows the branch", || lab.path("master/poller/refs/buildbot").exists());

    let commit = upstream.commit("llvm-project");
    let finished = || master.list("builds?complete=true");
    wait_until("four builds have ended", || {
        finished().len() == 4 || finished().iter().any(|it| it["results"] == Master::EXCEPTION)
    });
    let mut outcomes = BTreeMap::new();
    for build in finished() {
        let builder = &master.list(&format!("builders?builderid={}", build["builderid"]))[0];
        let (result, log) = master.finish(build["buildrequestid"].as_u64().unwrap());
        assert!(log.contains(&format!("\nllvm {commit}")), "{log}");
        let steps =
            ["build", "hip-run"].map(|step| log.contains(&format!("@@@BUILD_STEP {step}@@@")));
        outcomes.insert(builder["name"].as_str().unwrap().replace(&lab.name, "@"), (result, steps));
    }
    let expected = [
        ("@-build", (Master::GREEN, [true, false])),
        ("@-gfx1100", (Master::RED, [false, true])),
        ("@-gfx90a", (Master::GREEN, [false, true])),
        ("@-gfx942", (Master::GREEN, [false, true])),
    ];
    assert_eq!(outcomes, expected.map(|(name, outcome)| (name.to_owned(), outcome)).into());

    // A build that is forced on one architecture has no compiler to take, and makes its own.
    let log = master.passes(master.request_builder(&format!("{}-gfx90a", lab.name)));
    assert!(
        log.contains("@@@BUILD_STEP build@@@") && log.contains("@@@BUILD_STEP hip-run@@@"),
        "{log}"
    );

    // A failed check still leaves a compiler to test. That build deletes the compilers that have been tested.
    lab.sh("touch --date=yesterday master/toolchains/1.tar.gz");
    lab.write("git/llvm-project/llvm/test/bad.test", "RUN: false\n");
    upstream.commit("llvm-project");
    wait_until("the tests have been requested", || master.list("buildrequests").len() == 9);
    assert_eq!(master.finish(6).0, Master::RED);
    assert_eq!(lab.sh("ls master/toolchains"), "6.tar.gz\n");
}

#[test]
fn a_compiler_from_another_image_is_not_tested() {
    let lab = Lab::llvm();
    Upstream::new(&lab).profile("");
    let script = "cd /tmp; /botyard/script --build-to packed >/dev/null
        for lock in '' other; do BOTYARD_LOCK=$lock /botyard/script --test-from packed | grep -E 'STEP (build|test-suite-run)@'; done
        ! /botyard/script --test-from packed --from test-suite-build >/dev/null";
    let output = lab.command("shell @ -- bash -eo pipefail -c").arg(script).output().unwrap();
    let steps =
        ["test-suite-run", "build", "test-suite-run"].map(|it| format!("@@@BUILD_STEP {it}@@@\n"));
    assert_eq!(Outcome::from(output).ok().stdout, steps.concat());
}
