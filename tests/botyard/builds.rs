//! A red build on a real master, reproduced from its page.

use crate::reproduce::verdicts;
use crate::support::{GitServer, Lab, Master, Server, Upstream};

#[test]
fn a_build_is_reproduced_as_it_ran_after_its_worker_has_moved_on() {
    let (lab, site) = (Lab::with_workers(1, ""), Server::start());
    // The failure is on the log's third page.
    let script = "#!/bin/bash\necho @@@BUILD_STEP $MARK-$BUILDBOT_REVISION@@@; seq 12000; echo @@@STEP_FAILURE@@@";
    lab.write("profiles/bot.sh", script).edit("profiles/@.toml", "agent", &lab.name);
    lab.write("images/@.lock", lab.read("images/agent.lock"));
    lab.edit("lab.toml", "https://example.org", &site.url);
    let master = Master::start(&lab);
    lab.write("images/@.toml", "extends = 'agent'\nenv.MARK = 'old'").run("up").ok();
    let old = lab.run("build @ --json").ok().json();
    assert_eq!(master.finish(master.request("", "abc")).0, 2);
    lab.edit("images/@.toml", "old", "new").run("lock @").ok();
    lab.run("up --no-gate").ok().says("its image");

    let author = Lab::new();
    let command = format!("reproduce {}", master.page(1));
    author.run(&command).exits(2).says("add --trust");
    let command = command + " --trust";
    author.run(&command).exits(3).says("the lab no longer has").says("--deployed");
    lab.sh(&format!("cp -r deployed '{}'", site.path("deployed").display()));
    let report = author.run(&format!("{command} --json")).exits(1).json();
    assert_eq!(
        (verdicts(&report), &report["config_digest"]),
        (vec!["same old-abc".into()], &old["config_digest"])
    );
    author.run(&command).says("step `pipeline` failed: /botyard/script").never_says("guess");

    lab.sh(&format!("sed -i s/12000/1/ '{}'/*.json", site.path("deployed").display()));
    author.run(&command).exits(2).says("does not match its digest");
    author.run(&format!("reproduce {}", master.page(9))).exits(2).says("there is nothing at");
    author.run(&format!("reproduce {}", site.url)).exits(2).says("is not the page of a build");
}

#[test]
fn another_workers_build_is_a_guess_at_its_revision_with_the_masters_command_beside_it() {
    let (lab, author) = (Lab::with_workers(1, ""), Lab::llvm());
    let (upstream, server) = (Upstream::new(&author), GitServer::start(&author));
    upstream.profile_from(&server);
    author.write("git/llvm-project/llvm/test/bad.test", "RUN: false\n");
    let revision = upstream.commit("llvm-project");
    author.sh("rm git/llvm-project/llvm/test/bad.test");
    upstream.commit("llvm-project");

    // The build has more steps than fit on one page, and no step's log shows botyard's variables.
    let steps = r#"
check = "echo 'FAIL: LLVM :: bad.test (1 of 2)'; false"
BuildmasterConfig["builders"][0].factory = util.BuildFactory(
    [steps.SetProperty(property="p", value=n) for n in range(110)]
    + [steps.ShellCommand(name="check", command=check, logEnviron=False)]
)"#;
    let master = Master::start_with(&lab, steps);
    lab.run("up").ok();
    let request = master.request("", &revision);
    crate::support::wait_until("the build ends", || {
        master.builds(request).first().is_some_and(|it| it["complete"] == true)
    });

    let command = format!("reproduce {}", master.page(1));
    author.run(&format!("{command} --dry-run")).ok().says("a guess: this is the profile `llvm`");
    author
        .run(&format!("{command} --profile @ --network host --failed"))
        .exits(1)
        .says("the environment is a guess")
        .says("step `check` failed: echo 'FAIL: LLVM")
        .says("fails the same way  LLVM :: bad.test");
}
