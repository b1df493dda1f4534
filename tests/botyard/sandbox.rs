//! A worker's seccomp filter, limits, grants and proxy, on Docker and on Podman.

use serde_json::json;

use crate::pipeline::run;
use crate::support::{Lab, Machines, Master};

/// Prints one line for each thing that a container may or may not do. The numbers are amd64's calls
/// `get_mempolicy`, `perf_event_open` and `unshare`. Nobody may trace a process whose program is unreadable,
/// except with CAP_SYS_PTRACE.
const REPORT: &str = r#"is_allowed() { perl -e 'exit(syscall(0 + shift, 0 + shift, 0, 0, 0, 0) < 0 && $! == 1)' "$@"; }
say() { if "${@:2}" &>/dev/null; then echo "$1 yes"; else echo "$1 no"; fi; }
install -m 111 /bin/sleep /tmp/hidden; /tmp/hidden 60 >/dev/null 2>&1 & hidden=$!
until [[ $(</proc/$hidden/comm) == hidden ]]; do sleep 0.01; done
say aslr-off setarch -R true
say numa is_allowed 239 0
say namespaces is_allowed 272 $((0x10000000))
say perf is_allowed 298 0
say ptrace readlink /proc/$hidden/exe
kill $hidden
echo "user $(id -u):$(id -g) $HOME, files $(ulimit -Sn)/$(ulimit -Hn), locked $(ulimit -l), shm $(($(stat -fc '%b * %S' /dev/shm) >> 20))"
"#;

/// Checks the defaults, and then a profile's own settings, on the host that `there` selects.
fn settings_hold(lab: &Lab, there: &str) {
    let report = |settings: &str| {
        let profile =
            format!("image = 'small'\nscript = 'bot.sh'\nlimits.memory = '512MiB'\n{settings}");
        let worker =
            run(lab.write("profiles/@.toml", profile), &format!("--network none {there}"), 0);
        (Lab::log(&worker), Lab::record(&worker)["sandbox"].clone())
    };
    let (log, sandbox) = report("");
    let [files, locked] = ["open_files", "locked_memory"].map(|key| sandbox[key].as_u64().unwrap());
    let limits = format!("files {files}/{files}, locked {}, shm 256", locked >> 10);
    let usual = "aslr-off yes\nnuma yes\nnamespaces no";
    assert_eq!(
        log,
        format!("{usual}\nperf no\nptrace no\nuser 1000:1000 /home/botyard, {limits}\n")
    );

    let own = "limits.shm = '100MiB'\nlimits.open-files = 2000\nlimits.locked-memory = '64KiB'";
    let user = "user 1000:1000 /home/botyard, files 2000/2000, locked 64, shm 100";
    let (log, granted) = report(&format!("grants = ['perf']\n{own}"));
    assert_eq!(log, format!("{usual}\nperf yes\nptrace no\n{user}\n"));
    assert_eq!(granted["grants"], json!(["perf"]));
    assert_ne!(granted["seccomp"], sandbox["seccomp"]);
    assert_eq!(
        report(&format!("grants = ['PTrace']\n{own}")).0,
        format!("{usual}\nperf no\nptrace yes\n{user}\n")
    );
}

#[test]
fn the_defaults_and_a_profiles_settings_hold_on_docker() {
    settings_hold(&Lab::scripted(REPORT, ""), "");
}

#[test]
fn the_defaults_and_a_profiles_settings_hold_on_podman_5() {
    let (lab, _machines) = Machines::start(Lab::scripted(REPORT, ""), &["podman"]);
    settings_hold(&lab, "--host ssh://host-0");
}

#[test]
fn the_defaults_and_a_profiles_settings_hold_on_podman_4() {
    let (lab, _machines) = Machines::start_oldest_podman(Lab::scripted(REPORT, ""));
    lab.run("doctor @ --host ssh://host-0").says("Podman 4.3");
    settings_hold(&lab, "--host ssh://host-0");
}

#[test]
fn lldb_and_thread_sanitizer_work_without_a_grant() {
    let script = r#"set -e; cd /tmp
printf '#include <pthread.h>\nint n; void *f(void *p) { n++; return p; }
int main(void) { pthread_t t; pthread_create(&t, 0, f, 0); f(0); return pthread_join(t, 0); }' >race.c
clang -g -pthread race.c -o plain && clang -g -pthread -fsanitize=thread race.c -o checked
lldb-19 -b -o 'breakpoint set -n main' -o run -o 'expression n + 42' ./plain
setarch -R ./checked || true"#;
    let lab = Lab::llvm();
    lab.write("images/debuggers.lock", lab.read("images/llvm.lock"))
        .write(
            "images/debuggers.toml",
            "extends = 'llvm'\npackages = ['libclang-rt-19-dev', 'lldb-19']",
        )
        .write("profiles/@.toml", "image = 'debuggers'\nscript = 'bot.sh'")
        .write("profiles/bot.sh", script);
    let log = Lab::log(&run(&lab, "", 0));
    assert!(log.contains("= 42") && log.contains("ThreadSanitizer: data race"), "{log}");
}

#[test]
fn a_setting_that_the_host_cannot_provide_is_refused_before_the_image_is_built() {
    let lab = Lab::on_small("commands = ['false']");
    lab.write("profiles/bot.sh", "true");
    for (setting, status, problem) in [
        ("limits.open-files = 4000000000", 3, "`open-files` is 4000000000, and the host allows"),
        ("limits.shm = '0'", 2, "/dev/shm needs at least 1 MiB"),
        ("limits = { shm = '2GiB', memory = '1GiB' }", 2, "`shm` is larger than `memory`"),
        ("grants = ['prtace']", 2, "ptrace"),
        ("cpu.features = ['sve2']", 3, "needs the feature `sve2`"),
        ("cpu.aarch32 = true", 3, "needs AArch32"),
        ("cpu.sve-bits = 32", 2, "128, 256"),
    ] {
        lab.write(
            "profiles/@.toml",
            format!("image = '{}'\nscript = 'bot.sh'\n{setting}", lab.name),
        );
        lab.run("run @").exits(status).says(problem);
        lab.run("doctor @").exits(status).says(problem);
    }
}

#[test]
fn a_grant_is_shown_by_a_dry_run_and_needs_consent_in_someone_elses_record() {
    let lab = Lab::scripted("exit 1", "grants = ['ptrace']\ncpu.features = ['sse2']");
    lab.run("run @ --dry-run").ok().says("The grant `ptrace` allows attaching a debugger");
    assert_eq!(lab.fail("")["ending"]["status"], 1);
    let stranger = lab.stranger("record.json");
    stranger
        .run("reproduce record.json --dry-run")
        .exits(2)
        .says("asks for grants")
        .says("`ptrace`");
    stranger.run("reproduce record.json --dry-run --trust").ok().says("The grant `ptrace`");
}

#[test]
fn the_docker_clients_proxy_reaches_a_worker_and_its_login_stays_secret() {
    const LOGIN: &str = "lab:marker-of-a-proxy";

    let lab = Lab::with_workers(1, "env.ftp_proxy = 'own'");
    let proxy = json!({"httpsProxy": format!("http://{LOGIN}@127.0.0.1:1"), "NoProxy": ".test", "ftpProxy": "other"});
    let script = r#"echo "$no_proxy $NO_PROXY $ftp_proxy$FTP_PROXY ${#https_proxy} ${#HTTPS_PROXY}"; echo "$https_proxy""#;
    lab.write("docker/config.json", json!({"proxies": {"default": proxy}}).to_string())
        .write("profiles/bot.sh", script);
    let settings = lab.path("docker");
    let lab = lab.env("DOCKER_CONFIG", settings.to_str().unwrap());

    let worker = run(&lab, "", 0);
    let master = Master::start(&lab);
    lab.run("up").ok();
    for log in [Lab::log(&worker), master.passes(master.request("", ""))] {
        assert!(log.contains(".test .test own 40 40") && !log.contains("marker"), "{log}");
    }
    let kept = lab.sh(&format!(
        "cat deployed/* {}; docker inspect {}",
        worker["record"],
        lab.container(0)
    ));
    assert!(!kept.contains("marker"), "{kept}");
}
