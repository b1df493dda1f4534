//! `lab.toml` with no master: `init`, `check`, `export`, and what is refused.

use std::process::Command;

use crate::support::{AmdHost, Lab, Outcome, Repository, Server, TOY_LISTS, docker, toy_mirror};

#[test]
fn init_writes_a_lab_for_the_hardware_that_it_finds() {
    let lab = Lab::new();
    let host = AmdHost::new(&lab, 2);
    lab.run("init --host-root host").ok().says("wrote lab.toml");
    let file: toml::Table = lab.read("lab.toml").parse().unwrap();
    let group = &file["workers"][0];
    assert_eq!(group["profile"].as_str(), Some("hip"));
    assert_eq!(group["device"], vec![host.id(0), host.id(1)].into());
    assert!(group["names"][1].as_str().unwrap().ends_with("-gfx90a-1"));
    lab.run("check").ok().says("and lab.toml");
    lab.run("init").ok().says("kept  lab.toml");
}

#[test]
fn a_buildbot_worker_that_is_too_old_for_the_agent_is_refused_before_the_image_is_built() {
    let server = Server::start();
    let (lab, signer) = toy_mirror(Lab::with_workers(1, ""), &server);
    Repository::new(&lab, &server, "debian")
        .add("buildbot-worker 3.4.0-1", &[("usr/share/empty", "")])
        .publish(&signer, "trixie", &TOY_LISTS);
    lab.write("images/toy.toml", lab.read("images/toy.toml") + "packages = ['buildbot-worker']");
    lab.edit("profiles/@.toml", "agent", "toy")
        .run("up")
        .exits(2)
        .says("has buildbot-worker 3.4.0-1, and a worker needs 3.7 or newer")
        .says("from `pip`");
}

#[test]
fn a_wrong_lab_is_refused_before_anything_changes() {
    let lab = Lab::with_workers(2, "gpu.vendor = 'amd'");
    AmdHost::new(&lab, 2);
    lab.write("secrets/x", "x").write("empty", "\r\n").write("long", "a\nb\n");
    let (good, [first, second]) = (lab.read("lab.toml"), [0, 1].map(|index| lab.worker(index)));
    let other = format!(
        "[[workers]]\nprofile = '{}'\nnames = ['x']\npassword-file = 'secrets/x'",
        lab.name
    );
    for (old, new, complaint) in [
        (&*format!(", \"{second}\""), "", "more devices than names"),
        (&second, &first.to_uppercase(), "is used twice"),
        (&second, "gpu.1", "cannot be a worker's name"),
        ("env.VERSION = 0", &other, "two groups take the GPU"),
        ("secrets/{name}", "nowhere", "cannot read"),
        ("secrets/{name}", "empty", "is empty"),
        ("secrets/{name}", "long", "more than one line"),
        ("'127.0.0.1:", "'http://127.0.0.1:", "is not HOST:PORT"),
        ("env.VERSION = 0", "host = 'elsewhere.invalid'", "is not a host's address"),
        ("env.VERSION = 0", "host = 'ssh://-oProxyCommand=id'", "is not a host's address"),
        ("env.VERSION = 0", "devices = []", "did you mean `device`?"),
    ] {
        lab.write("lab.toml", &good).edit("lab.toml", old, new);
        lab.run("up --host-root host").exits(2).says(complaint).says("┌─ lab.toml:");
    }
    lab.write("lab.toml", good).run("drain @-9").exits(2).says("no worker called");
    lab.edit("profiles/@.toml", "agent", "small")
        .run("up --host-root host")
        .exits(2)
        .says("has no buildbot-worker");

    assert_eq!(docker(&format!("ps -aq --filter label=botyard.lab={}", lab.name)).stdout, "");
    assert!(!lab.path("deployed").exists());
}

const CLEAN: &str =
    "name = 'ours'\nadmin = 'Me <me@example.org>'\nmaster = 'master.example.org:9994'
[[workers]]\nprofile = 'hip'\nnames = ['HIP-0']\npassword-file = 'secrets/{name}'\n";

#[test]
fn a_lab_as_people_type_it_means_the_same() {
    let lab = Lab::new();
    let clean = lab.write("lab.toml", CLEAN).run("export buildbot --master").ok().stdout;
    let typed = "\u{feff}Name = 'Ours'\r\nADMIN = 'Me <me@example.org> '\r\nmaster = ' Master.Example.org:9994'\r
[[Workers]]\r\nProfile = 'HIP'\r\nnames = [' HIP-0']\r\npassword_file = 'secrets/{name}'\r\n";
    assert_eq!(lab.write("lab.toml", typed).run("export buildbot --master").ok().stdout, clean);
}

/// This profile has a git source, which the masters of the other tests do not have.
#[test]
fn buildbot_accepts_the_master_of_a_shipped_bot_whatever_its_paths_hold() {
    let (lab, folder) = (Lab::new(), "a \"'\\ {} é");
    lab.write(&format!("{folder}/lab.toml"), CLEAN).write(&format!("{folder}/secrets/HIP-0"), "x");
    let file = Outcome::of(lab.command("export buildbot --master -C").arg(folder)).ok();
    lab.write("master.cfg", file.says("llvm-project").stdout);
    let buildbot = concat!(env!("CARGO_TARGET_TMPDIR"), "/../python/bin/buildbot");
    Outcome::of(lab.surround(Command::new(buildbot).args(["checkconfig", "master.cfg"]))).ok();
}

#[test]
fn the_entries_for_zorg_register_each_name_and_run_the_workers_own_script() {
    let lab = Lab::new();
    lab.write("lab.toml", CLEAN)
        .run("export buildbot")
        .ok()
        .says("create_worker(\"HIP-0\", properties={'jobs': ")
        .says("'workernames': [\"HIP-0\"],")
        .says("script=\"/botyard/script\",")
        .says("depends_on_projects=[\"llvm\",\"clang\",\"lld\",\"compiler-rt\",");
}

#[test]
fn each_gpu_architecture_has_a_builder_that_the_lab_can_name() {
    let lab = Lab::new();
    AmdHost::new(&lab, 3);
    lab.sh("sed -i s/90010/110000/ host/sys/class/kfd/kfd/topology/nodes/2/properties");
    let export = |more: &str| {
        let group =
            "[[workers]]\nprofile = 'hip'\nnames = ['a', 'b', 'c', 'd']\npassword-file = 'p'";
        lab.write("lab.toml", format!("admin = 'me'\nmaster = 'm:1'\n{group}\njobs = 5\n{more}"));
        lab.run("export buildbot --host-root host")
    };
    let entry = |name: &str, workers: &str| {
        format!("{{'name': \"{name}\",\n    'tags': [\"clang\"],\n    'workernames': [{workers}]")
    };
    export("")
        .ok()
        .says("create_worker(\"b\", properties={'jobs': 5}, max_builds=1)")
        .says(&entry("hip-gfx90a", r#""a","c""#))
        .says(&entry("hip-gfx1100", r#""b""#));
    let without_gpu = "[[workers]]\nprofile = 'cuda'\nnames = ['e']\npassword-file = 'p'";
    export(without_gpu).ok().says("leaving out d").says(&entry("hip-gfx1100", r#""b""#));
    export("builder = 'clang-hip-{arch}'").ok().says(&entry("clang-hip-gfx1100", r#""b""#));
    export("builder = 'ours'").exits(2).says("two profiles or GPU architectures");
    export("builder = '../up'").exits(2).says("cannot be a builder's name");
}

#[test]
fn an_entry_for_zorg_is_scheduled_on_its_branch_or_refused() {
    let lab = Lab::new();
    let group = format!("profile = '{}'\nnames = ['a']\npassword-file = 'p'", lab.name);
    lab.write("lab.toml", format!("admin = 'me'\nmaster = 'm:1'\n[[workers]]\n{group}"));
    let export = |profile: &str| lab.write("profiles/@.toml", profile).run("export buildbot");
    export("extends = 'openmp-cuda-project'")
        .ok()
        .says("release_builders.py")
        .says(r#"'tags': ["clang","release"]"#);
    export("extends = 'openmp-cuda-project'\nsources.llvm.revision = 'main'")
        .exits(2)
        .says("builds OpenMP as a project");
    export("extends = 'hip'\nimage = 'hip-debian'").exits(2).says("cannot use ROCm 6.4.3");
    for profile in ["extends = 'llvm'\nsources.llvm.git = '/srv/llvm'", "extends = 'quick'"] {
        export(profile).exits(2).says("does not take LLVM from a git server");
    }
}

#[test]
fn the_unit_runs_up_at_boot_and_drains_at_shutdown() {
    let lab = Lab::new();
    let unit = lab.write("lab.toml", CLEAN).run("export systemd --deadline 25m --json").ok().json();
    assert_eq!(unit["file"], "botyard-ours.service");
    let value = |key| {
        unit["text"].as_str().unwrap().lines().find_map(|line| line.strip_prefix(key)).unwrap()
    };
    assert!(value("After=").contains("docker.service"));
    assert!(value("ExecStop=").ends_with(" down --kill --deadline 25m"));
    Lab::new()
        .write("start", value("ExecStart=").replace(" up", " check"))
        .sh("sh start | grep lab.toml");
}
