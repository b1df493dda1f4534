//! What ccache saves, and what botyard adds to a build that comes from ccache.

use crate::support::{Lab, Master};
use crate::{judge, timed};

/// Has eight workers of a real master build the profile `quick` at the same time. One worker alone would
/// compile each file once, so the ratio is the misses of all workers to the compilations of one.
pub fn on_eight_workers() {
    let lab = Lab::with_workers(8, "");
    lab.and_llvm().write("profiles/@.toml", "extends = 'quick'");
    let master = Master::start(&lab);
    lab.run("up").ok();
    let requests = Vec::from_iter((0..8).map(|index| master.request(&lab.worker(index), "")));
    timed("eight builds", || {
        while !master.list("buildrequests?complete=false").is_empty() {
            std::thread::sleep(std::time::Duration::from_secs(5));
        }
    });
    requests.into_iter().for_each(|request| drop(master.passes(request)));
    let logs = String::from_iter((0..8).map(|index| {
        lab.run(&format!("shell @-{index} -- cat /botyard/results/ccache.log")).ok().stdout
    }));
    let misses = logs.lines().filter(|line| *line == "cache_miss").count();
    let hits = logs.lines().filter(|line| line.ends_with("_cache_hit")).count();
    println!("  {misses} misses and {hits} hits");
    judge("ratio", misses as f64 / ((misses + hits) as f64 / 8.0), 1.2);
}

/// Times a second `botyard run quick`, and prints where the time goes. The steps from `configure` on are
/// the commands that a person would run too, and the rest is what botyard adds.
pub fn with_warm_ccache() {
    let lab = Lab::llvm();
    lab.write("profiles/@.toml", "extends = 'quick'").run("run @").ok();
    let (ours, report) = timed("botyard run", || lab.run("run @ --json").ok().json());
    let record = Lab::record(&report["workers"][0]);
    let mut added = ours;
    for step in record["steps"].as_array().unwrap() {
        let (name, seconds) = (step["name"].as_str().unwrap(), step["seconds"].as_f64().unwrap());
        println!("    {name}: {seconds:.2} s");
        added -= if ["container", "sources"].contains(&name) { 0.0 } else { seconds };
    }
    judge("seconds that botyard adds", added, 5.0);
}
