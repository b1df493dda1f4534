//! Finding the commit at which a record's failure begins.

use serde_json::{Value, json};

use crate::support::{GitServer, Lab, Outcome, Upstream, wait_until};

fn marks(report: &Value) -> Vec<&str> {
    report["trials"].as_array().unwrap().iter().map(|it| it["mark"].as_str().unwrap()).collect()
}

#[test]
fn it_skips_a_commit_that_does_not_build_and_goes_on_after_an_interruption() {
    let lab = Lab::llvm();
    let (upstream, server) = (Upstream::new(&lab), GitServer::start(&lab));
    upstream.profile_from(&server);
    let (path, mut commits) = ("git/llvm-project/clang/driver.c", Vec::new());
    let sound = lab.read(path);
    for index in 0..=8 {
        lab.write(path, if index == 4 { "#error\n" } else { &sound });
        if index == 6 {
            lab.write("git/llvm-project/llvm/test/new.test", "RUN: false\n");
        }
        commits.push(upstream.commit("llvm-project"));
    }
    lab.fail("--network host");

    let command = format!("bisect record.json --network host --json --good {}", commits[0]);
    let first = lab.start(&command);
    let notes = format!("grep -rl {} $BOTYARD_HOME/bisections || true", commits[8]);
    wait_until("one end has been tried", || !lab.sh(&notes).is_empty());
    lab.sh(&format!("kill -INT {}", first.id()));
    Outcome::from(first.wait_with_output().unwrap()).exits(1).says("again to resume");

    let report = lab.run(&command).ok().never_says(&format!("Trying {:.12}", commits[8])).json();
    assert_eq!(report["commit"], commits[6]);
    assert!(marks(&report).contains(&"skip"), "{report}");
    let last = Lab::record(report["trials"].as_array().unwrap().iter().rev().nth(1).unwrap());
    assert_eq!(
        (last["tests"].as_array().unwrap().len(), &last["ccache"]["misses"]),
        (1, &json!(0))
    );

    let wrong = |good: usize, bad: usize| {
        lab.run(&format!(
            "bisect record.json --network host --good {} --bad {}",
            commits[good], commits[bad]
        ))
    };
    wrong(6, 8).exits(1).says("the revision of --good").says("is bad");
    wrong(8, 0).exits(2).says("is not an ancestor of");
}

#[test]
fn a_script_of_its_own_is_told_the_revision_and_a_flaky_failure_is_repeated() {
    // From the bad commit on, every other run fails.
    let script = r#"[[ $BAD == *$BUILDBOT_REVISION* ]] || exit 0
                    [[ $BUILDBOT_REVISION ]] && ! rm /ccache/flag 2>/dev/null && touch /ccache/flag"#;
    let lab = Lab::scripted(script, "");
    let upstream = Upstream::new(&lab);
    let commits = [(); 4].map(|()| upstream.commit("llvm-project"));
    lab.write(
        "profiles/@.toml",
        lab.read("profiles/@.toml") + &format!("env.BAD = '{}'", commits[2..].join(" ")),
    );
    lab.fail("");
    let command =
        format!("bisect record.json --source git/llvm-project --good {} --bad main", commits[0]);
    lab.run(&command).exits(1).says("the revision of --bad").says("--repeat");
    assert_eq!(lab.run(&format!("{command} --repeat 2 --json")).ok().json()["commit"], commits[2]);
}
