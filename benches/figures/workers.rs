//! What botyard adds to the work that it runs.

use std::path::PathBuf;

use crate::support::{AmdHost, Lab, Master, docker, wait_until};
use crate::{judge, peak_memory, timed};

/// Eight partitioned MI300X give a host this many devices.
const WORKERS: u32 = 63;

/// The commands of the profile `quick`, as a person would type them.
const BY_HAND: &str = r#"
    mkdir src && tar -xf $BOTYARD_LLVM_ARCHIVE -C src --strip-components=1 &&
    cmake -G Ninja -S src/llvm -B build -DCMAKE_BUILD_TYPE=Release -DLLVM_TARGETS_TO_BUILD=Native \
      -DCMAKE_{C,CXX}_COMPILER_LAUNCHER=ccache -DCMAKE_{C,CXX}_FLAGS_RELEASE=-O0 \
      -DLLVM_ENABLE_ASSERTIONS=ON -DLLVM_INCLUDE_BENCHMARKS=OFF -DLLVM_USE_LINKER=lld &&
    ninja -C build -j$BOTYARD_JOBS FileCheck count llvm-config not split-file &&
    build/bin/llvm-lit -j$BOTYARD_JOBS build/test/FileCheck"#;

/// Compares `botyard run` with the same commands run by hand. Each has new volumes, and so a cold
/// ccache. The image and the source are already in the store.
pub fn pipeline() {
    let (ours, theirs) = (Lab::llvm(), Lab::llvm());
    for lab in [&ours, &theirs] {
        lab.write("profiles/@.toml", "extends = 'quick'");
    }
    // Only the commands are timed here, and not the container's start.
    let script = format!("TIMEFORMAT=%R; time {{ {{ {BY_HAND}; }} >/dev/null 2>&1; }}");
    let shell = theirs.command("shell @ -- bash -c").arg(script).output().unwrap();
    let said = crate::support::Outcome::from(shell).ok().stderr;
    let by_hand: f64 = said.lines().last().unwrap().parse().unwrap();
    println!("  by hand: {by_hand:.2} s");

    let (seconds, report) = timed("botyard run", || ours.run("run @ --json").ok().json());
    judge("ratio", seconds / by_hand, 1.02);

    // The times of two builds differ by chance. Comparing a run with its own steps gives botyard's
    // overhead exactly.
    let record = Lab::record(&report["workers"][0]);
    let steps = record["steps"].as_array().unwrap().iter().skip(1);
    let in_steps: f64 = steps.map(|step| step["seconds"].as_f64().unwrap()).sum();
    judge("ratio to that run's own steps", seconds / in_steps, 1.02);
}

/// Times how long `botyard run` and a loop of `docker run` each take to start all the containers.
pub fn start() {
    let ours = Lab::scripted("echo started; sleep 1000", "gpu.vendor = 'amd'").with_empty_store();
    AmdHost::new(&ours, WORKERS);
    let logs = ours.sh("printf %s $BOTYARD_HOME") + "/records/*/*/*/log";
    let has_output = |log: &PathBuf| log.metadata().is_ok_and(|file| file.len() > 0);
    let (seconds, mut run) = timed("botyard run", || {
        let run = ours.start("run @ --host-root host");
        let started = || glob::glob(&logs).unwrap().flatten().filter(has_output).count();
        wait_until("all have started", || started() == WORKERS as usize);
        run
    });
    ours.sh(&format!("kill {}", run.id()));
    run.wait().unwrap();

    let (name, image, dev) = (&ours.name, ours.build("small"), ours.path("host/dev"));
    let (in_a_loop, ()) = timed("a loop of docker run", || {
        for minor in 128..128 + WORKERS {
            let volume = |kind: &str| {
                let source = format!("source={name}-{kind}-{minor}");
                format!("--mount {source},target=/{kind},volume-label=botyard.profile={name}")
            };
            let (volumes, dev, group) =
                (["work", "ccache"].map(volume).join(" "), dev.display(), AmdHost::GROUP);
            docker(&format!(
                "run --detach --init --label botyard.profile={name} {volumes} --group-add {group} \
                 --device '{dev}/kfd:/dev/kfd' --device '{dev}/dri/renderD{minor}:/dev/dri/renderD{minor}' \
                 --memory 300m --pids-limit 16384 --log-driver none {image} sleep 1000"
            ))
            .ok();
        }
    });
    judge("ratio", seconds / in_a_loop, 0.7);
}

/// Times `status` with every worker attached, and judges the slowest of five runs.
pub fn status() {
    let lab = Lab::with_workers(WORKERS as usize, "gpu.vendor = 'amd'");
    AmdHost::new(&lab, WORKERS);
    let _master = Master::start(&lab);
    timed("botyard up", || lab.run("up --host-root host").ok());
    let once = |_| {
        let (seconds, states) = timed("botyard status", || lab.states("--host-root host"));
        assert_eq!(states, ["attached"; WORKERS as usize]);
        seconds
    };
    judge("seconds", (0..5).map(once).fold(0.0, f64::max), 2.0);
    timed("botyard down", || lab.run("down").ok());
}

/// Plans a lab whose file lists 640 GPUs by address, as `init` writes them.
pub fn plan() {
    const GPUS: u32 = 640;
    let lab = Lab::with_workers(GPUS as usize, "gpu.vendor = 'amd'");
    let host = AmdHost::new(&lab, GPUS);
    let devices = Vec::from_iter((0..GPUS).map(|index| host.id(index)));
    lab.write("lab.toml", format!("{}device = {devices:?}", lab.read("lab.toml")));
    for command in ["up --dry-run", "status"] {
        let once = |_| timed(command, || lab.run(&format!("{command} --host-root host")).ok()).0;
        judge("seconds", (0..5).map(once).fold(0.0, f64::max), 2.0);
    }
}

/// Measures the memory used for a 2 GiB log. Half of the log is ordinary lines, and half is one line.
pub fn log() {
    let script = "yes '[1/2] Building CXX object lib/Support/APInt.cpp.o' | head -c 1G
                  head -c 1G /dev/zero";
    let lab = Lab::scripted(script, "").with_empty_store();
    let (_, megabytes) = timed("2 GiB of log", || peak_memory(&lab, &format!("run {}", lab.name)));
    assert_eq!(
        lab.sh("stat -c %s $BOTYARD_HOME/records/*/*/*/log").trim(),
        (2u64 << 30).to_string()
    );
    judge("megabytes of memory", megabytes, 100.0);
}
