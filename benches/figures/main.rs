//! Measures the figures of `docs/performance.md`, each beside the alternative that it is compared with.
//! `scripts/bench [WORD]` runs the benchmarks whose name contains WORD. They need a quiet machine.

mod compiling;
mod images;
mod records;
mod sources;
#[path = "../../tests/botyard/support/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;
mod workers;

use std::process::ExitCode;
use std::time::Instant;

use support::{BOTYARD, Lab};

const BENCHMARKS: [(&str, fn()); 15] = [
    ("pipeline", workers::pipeline),
    ("start", workers::start),
    ("status", workers::status),
    ("plan", workers::plan),
    ("log", workers::log),
    ("record", records::large),
    ("image-amd64", || images::beside_mmdebstrap("amd64", 0.45)),
    ("image-armhf", || images::beside_mmdebstrap("armhf", 0.2)),
    ("sdk-import", images::sdk_beside_import),
    ("sdk-memory", images::large_sdk),
    ("source", sources::after_one_edit),
    ("eight-workers", compiling::on_eight_workers),
    ("warm", compiling::with_warm_ccache),
    ("release-build", || from_clean_clone("cargo build --release --locked", 5.0)),
    ("ci-run", || from_clean_clone(".ci/run", 40.0)),
];

fn main() -> ExitCode {
    let word = std::env::args().skip(1).find(|word| word != "--bench").unwrap_or_default();
    let chosen: Vec<_> = BENCHMARKS.iter().filter(|(name, _)| name.contains(&word)).collect();
    if chosen.is_empty() {
        eprintln!("error: the benchmarks are {}", BENCHMARKS.map(|(name, _)| name).join(", "));
        return ExitCode::FAILURE;
    }
    for (name, benchmark) in chosen {
        println!("{name}");
        benchmark();
    }
    ExitCode::SUCCESS
}

/// Times a command in a new clone of the last commit.
fn from_clean_clone(command: &str, most_minutes: f64) {
    let lab = Lab::new();
    lab.sh(&format!("git clone --quiet '{}' clone", env!("CARGO_MANIFEST_DIR")));
    let script = format!("cd clone; unset CARGO_TARGET_DIR BOTYARD_HOME COLUMNS; {command}");
    judge("minutes", timed(command, || lab.sh(&script)).0 / 60.0, most_minutes);
}

/// Runs `work` and prints how long it took. Returns the seconds and the result of `work`.
fn timed<T>(what: &str, work: impl FnOnce() -> T) -> (f64, T) {
    let started = Instant::now();
    let value = work();
    let seconds = started.elapsed().as_secs_f64();
    println!("  {what}: {seconds:.2} s");
    (seconds, value)
}

fn judge(what: &str, figure: f64, most: f64) {
    let verdict = if figure <= most { "met" } else { "MISSED" };
    println!("  {what}: {figure:.3} (at most {most}: {verdict})");
}

/// Runs botyard, and returns its peak resident size in megabytes.
fn peak_memory(lab: &Lab, arguments: &str) -> f64 {
    lab.sh(&format!("/usr/bin/time --format %M --output peak '{BOTYARD}' {arguments}"));
    lab.read("peak").trim().parse::<f64>().unwrap() * 1024.0 / 1e6
}
