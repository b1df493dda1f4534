//! The time that `run --source` takes to bring a checkout into a worker.

use crate::support::{Lab, Upstream};
use crate::{judge, timed};

/// Times the steps up to `sources` for a git checkout of 150,000 files of 8 kB, first with an empty work
/// volume, and then after an edit of one file.
pub fn after_one_edit() {
    let (lab, mut random) = (Lab::llvm().with_empty_store(), fastrand::Rng::with_seed(1));
    let upstream = Upstream::new(&lab);
    lab.write("profiles/@.toml", "extends = 'llvm'\ntest-suite = []");
    for number in 0..150_000 {
        let line = |_| {
            format!("  int value{} = compute(first, second, {});\n", random.u16(..), random.u8(..))
        };
        let text = String::from_iter((0..170).map(line));
        lab.write(
            &format!("git/llvm-project/many/{}/{}/{number}.c", number / 1000, number / 20),
            text,
        );
    }
    lab.sh("git -C git/llvm-project config gc.auto 0");
    upstream.commit("llvm-project");
    lab.sh("sync");
    let run = |title| {
        let run = || lab.run("run @ --json --source git/llvm-project --to sources").ok().json();
        let (seconds, report) = timed(title, run);
        let steps = &Lab::record(&report["workers"][0])["steps"];
        let step = steps.as_array().unwrap().iter().find(|step| step["name"] == "sources");
        println!("    of which the step `sources`: {} s", step.unwrap()["seconds"]);
        seconds
    };
    let first = run("the first run");
    lab.write("git/llvm-project/many/75/3750/75000.c", "edited").sh("sync");
    judge("ratio", run("after one edit") / first, 0.1);
}
