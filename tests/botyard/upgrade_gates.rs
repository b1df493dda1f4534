//! botyard's built-in upgrade gates, with real clang, CMake and lit.

use serde_json::{Value, json};

use crate::pipeline::tests;
use crate::support::{Lab, Master, Upstream};

/// Returns the test results of the only canary. `side` chooses the `old` or the `new` image.
fn results(report: &Value, side: &str) -> Vec<String> {
    tests(&json!({"record": report["gates"][0][side]}))
}

#[test]
fn an_upgrade_is_judged_by_the_smoke_suite_or_by_the_pipeline_at_a_revision() {
    let lab = Lab::with_workers(1, "");
    let upstream = Upstream::new(&lab);
    upstream.profile(&format!("image = '{}'", lab.name));
    lab.and_llvm().write("images/@.lock", lab.read("images/llvm.lock"));
    let change = |command: &str| {
        lab.write("images/@.toml", format!("extends = 'llvm'\ncommands = [{command}]"));
    };
    change("");
    let _master = Master::start(&lab);
    lab.run("up").ok();

    change("'echo \"#define printf(...) 0\" >>/usr/include/stdio.h'");
    let report = lab.run("upgrade @ --repeat 0 --json").exits(1).json();
    assert!(report["why"].as_str().unwrap().contains("SingleSource/floats.test"), "{report:#}");
    let smoke = ["exceptions", "floats", "integers"];
    assert_eq!(
        results(&report, "old"),
        smoke.map(|it| format!("PASS smoke :: SingleSource/{it}.test"))
    );

    // The later revision has a test that fails if `/new` exists. The earlier revision has no such test.
    let earlier = upstream.commit("llvm-project");
    lab.write("git/llvm-project/llvm/test/minds.test", "RUN: test ! -e /new\n");
    let later = upstream.commit("llvm-project");
    change("'touch /new'");
    let upgrade = "upgrade @ --repeat 0 --healthy-for 1s --json --gate pipeline --revision";
    lab.run(&format!("{upgrade} {later}")).exits(1).says("breaks LLVM :: minds.test");
    let report = lab.run(&format!("{upgrade} {earlier}")).ok().json();
    assert_eq!(report["ending"], "upgraded");
    assert_eq!(results(&report, "new"), results(&report, "old"));
    assert!(results(&report, "new").contains(&"PASS test-suite :: SingleSource/hello.test".into()));
}
