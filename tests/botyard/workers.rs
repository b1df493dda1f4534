//! The containers of `run` and `shell`: what each container gets, and which one may use a GPU.

use std::io::Write;
use std::process::{Child, Stdio};

use serde_json::Value;

use crate::support::{AmdHost, BOTYARD, Lab, Outcome, docker, wait_until};

const AMD: &str = "gpu.vendor = 'amd'";

/// Starts a run, and waits until `count` of its containers are running.
fn start(lab: &Lab, arguments: &str, count: usize) -> Child {
    let child = lab.start(arguments);
    wait_until("the workers run", || containers(lab, "--filter status=running").len() == count);
    child
}

fn containers(lab: &Lab, filter: &str) -> Vec<String> {
    let found = docker(&format!("ps -aq {filter} --filter label=botyard.profile={}", lab.name));
    found.ok().stdout.lines().map(str::to_owned).collect()
}

fn end(lab: &Lab, child: Child, signal: &str) -> Outcome {
    lab.sh(&format!("kill -{signal} {}", child.id()));
    child.wait_with_output().unwrap().into()
}

#[test]
fn eight_gpus_get_a_container_each_and_one_failure_leaves_seven_results() {
    let script = "echo /dev/kfd* /dev/dri/* $BOTYARD_GPU $BOTYARD_GPU_ARCH
                  head -c1 /dev/kfd /dev/dri/* >/dev/null && [[ ! -e /dev/dri/renderD131 ]]";
    let lab = Lab::scripted(script, AMD);
    let host = AmdHost::new(&lab, 8);
    let report = lab.run("run @ --host-root host --json").exits(1).json();
    let workers = report["workers"].as_array().unwrap();
    assert_eq!(workers.len(), 8);
    for (index, worker) in (0..).zip(workers) {
        let (id, minor) = (host.id(index), 128 + index);
        assert_eq!(Lab::log(worker), format!("/dev/kfd /dev/dri/renderD{minor} {id} gfx90a\n"));
        assert_eq!((&worker["gpu"], &worker["passed"]), (&id.clone().into(), &(index != 3).into()));
        assert_eq!(Lab::record(worker)["gpu"]["id"], id);
    }
    assert_eq!(containers(&lab, ""), [""; 0]);
}

#[test]
fn an_nvidia_worker_gets_its_nodes_and_the_loaded_drivers_library() {
    let script = "echo /dev/nvidia*; cat /usr/lib/libcuda.so.1";
    let lab = Lab::scripted(script, "gpu.vendor = 'nvidia'");
    crate::gpus::nvidia_host(&lab, &format!("{:04x}:ff:00.0", std::process::id()));
    AmdHost::make_nodes(&lab, "nvidia0 nvidia3 nvidiactl nvidia-uvm");
    let report = lab.run("run @ --host-root host --json").ok().json();
    let wanted = "/dev/nvidia-uvm /dev/nvidia3 /dev/nvidiactl\nthe loaded driver's";
    assert_eq!(Lab::log(&report["workers"][0]), wanted);

    lab.sh("rm host/usr/lib/*/libcuda.so.550*");
    lab.run("run @ --host-root host").exits(3).says("no libcuda.so.550.54.15");
}

#[test]
fn devices_are_narrowed_by_id_or_architecture() {
    let lab = Lab::scripted("true", AMD);
    let host = AmdHost::new(&lab, 3);
    let chosen = |words: &str| {
        let plan = lab.run(&format!("run @ --host-root host --dry-run --json --gpu {words}"));
        let workers = plan.ok().json()["workers"].as_array().unwrap().clone();
        workers.iter().map(|worker| worker["gpu"].clone()).collect::<Vec<Value>>()
    };
    assert_eq!(chosen(&host.id(1)), [host.id(1)]);
    assert_eq!(chosen("GFX90A").len(), 3);
    lab.run("run @ --host-root host --gpu gfx1100").exits(3).says("no matching GPU");
    lab.run("run @ --host-root images").exits(3).says("the host has no GPU");
    assert_eq!(containers(&lab, ""), [""; 0]);
}

#[test]
fn a_worker_has_its_limits_an_init_and_no_privilege() {
    let script = "id -G; grep -E 'CapBnd|NoNewPrivs' /proc/self/status; cat /proc/1/comm
                  echo $(nproc) $BOTYARD_JOBS $(ulimit -Hc) $CCACHE_MAXSIZE
                  cat /sys/fs/cgroup/{,pids/}pids.max /sys/fs/cgroup/memory{.max,/*y.limit_in_bytes} 2>&- || true";
    let limits = "cores = 1\nmemory = '1GiB'\nprocesses = 99\ncore-dump = '1MiB'\nccache = '2GiB'";
    let lab = Lab::scripted(script, &format!("{AMD}\n[limits]\n{limits}"));
    AmdHost::new(&lab, 1);
    let report = lab.run("run @ --host-root host --json").ok().json();
    let wanted = format!(
        "1000 {}\nCapBnd:\t0000000000000000\nNoNewPrivs:\t1\ndocker-init\n\
         1 1 1024 2097152Ki\n99\n1073741824\n",
        AmdHost::GROUP
    );
    assert_eq!(Lab::log(&report["workers"][0]), wanted);
}

#[test]
fn volumes_outlive_a_run_and_only_the_ccache_is_shared() {
    let script =
        "cat /work/seen /ccache/seen | wc -l; echo $BOTYARD_GPU | tee -a /work/seen /ccache/seen";
    let lab = Lab::scripted(script, AMD);
    let host = AmdHost::new(&lab, 2);
    lab.run("run @ --host-root host").ok();
    let report =
        lab.run(&format!("run @ --host-root host --json --gpu {}", host.id(1))).ok().json();
    assert_eq!(Lab::log(&report["workers"][0]), format!("3\n{}\n", host.id(1)));
    let labelled =
        format!("--filter label=botyard.kind --filter label=botyard.profile={}", lab.name);
    assert_eq!(docker(&format!("volume ls --quiet {labelled}")).ok().stdout.lines().count(), 3);
}

#[test]
fn two_runs_never_hold_one_gpu() {
    let lab = Lab::scripted("sleep 1000", AMD);
    let host = AmdHost::new(&lab, 2);
    let first = start(&lab, &format!("run @ --host-root host --gpu {}", host.id(0)), 1);
    lab.run("run @ --host-root host").exits(3).says("is in use by a run of");
    assert_eq!(containers(&lab, "").len(), 1);
    lab.run("shell @ --host-root host -- printenv BOTYARD_GPU").ok().says(&host.id(1));
    end(&lab, first, "TERM").exits(1);
}

#[test]
fn a_gpu_is_taken_back_from_a_run_that_was_killed() {
    let lab = Lab::scripted("sleep 1000", AMD);
    AmdHost::new(&lab, 1);
    end(&lab, start(&lab, "run @ --host-root host", 1), "KILL");
    lab.write("profiles/bot.sh", "true");
    lab.run("run @ --host-root host").ok();
}

#[test]
fn an_interrupt_stops_the_containers_and_still_writes_the_records() {
    let lab = Lab::scripted("sleep 1000", AMD);
    AmdHost::new(&lab, 2);
    let report = end(&lab, start(&lab, "run @ --host-root host --json", 2), "INT").exits(1).json();
    for index in 0..2 {
        assert_eq!(Lab::record(&report["workers"][index])["ending"]["cause"], "interrupted");
    }
    assert_eq!(containers(&lab, ""), [""; 0]);
}

#[test]
fn shell_opens_the_container_that_run_would() {
    let lab = Lab::scripted("echo left by the run >/work/note", "env.COLOUR = 'red'");
    let [mut of_run, of_shell] = ["run", "shell"].map(|command| {
        lab.run(&format!("{command} @ --dry-run --json")).ok().json()["workers"][0]["container"]
            .take()
    });
    for key in ["command", "input"] {
        of_run[key] = of_shell[key].clone();
    }
    assert_eq!(of_run, of_shell);

    lab.run("run @").ok();
    let mut shell = lab.command("shell @");
    let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    shell.stdin.take().unwrap().write_all(b"cat note; echo $COLOUR; exit 7").unwrap();
    let outcome = Outcome::from(shell.wait_with_output().unwrap()).exits(7);
    assert_eq!(outcome.stdout, "left by the run\nred\n");
}

#[test]
fn a_terminal_is_passed_to_the_shell() {
    let lab = Lab::scripted("true", "");
    let mut command = std::process::Command::new("script");
    command.args(["-qec", &format!("'{BOTYARD}' shell {} -- tty", lab.name), "/dev/null"]);
    Outcome::of(lab.surround(&mut command)).ok().says("/dev/pts/0");
}
