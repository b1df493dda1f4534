//! Long-lived workers on a real master: `up`, `status`, `logs` and `down`.

use serde_json::json;

use crate::support::{AmdHost, Lab, Master, docker, wait_until};

const AMD: &str = "gpu.vendor = 'amd'";
const TREE: &str = "--host-root host";

#[test]
fn four_workers_attach_and_each_builds_with_its_own_node_alone() {
    let lab = Lab::with_workers(4, AMD);
    let (host, master) = (AmdHost::new(&lab, 4), Master::start(&lab));
    lab.run("up --dry-run --host-root host").ok().says(&format!("{}  start", lab.worker(3)));
    assert_eq!(docker(&format!("ps -aq --filter label=botyard.lab={}", lab.name)).stdout, "");
    lab.run("up --host-root host").ok();

    let image = lab.run("build agent --json").ok().json();
    let digest = image["config_digest"].as_str().unwrap();
    for (index, status) in lab.status(TREE).iter().enumerate() {
        let (name, gpu) = (lab.worker(index), host.id(index as u32));
        assert_eq!((&status["gpu"], &status["image"]), (&json!(gpu), &image["tag"]));
        assert_eq!((&status["state"], &status["differs"]), (&json!("attached"), &json!(false)));
        assert!(
            status["free_disk"].as_u64() > Some(0) && status["ccache"]["hits"] == 0,
            "{status}"
        );

        let log = master.passes(master.request(&name, ""));
        assert!(log.contains(&format!(" nodes=/dev/dri/renderD{} ", 128 + index)), "{log}");
        assert!(log.contains("BUILDBOT_JOBS=") && log.contains(&format!("BOTYARD_IMAGE={digest}")));

        let info = &master.worker(&name)["workerinfo"];
        assert_eq!(info["admin"], "Lab Admin <admin@example.org>");
        assert!(info["host"].as_str().unwrap().contains(&format!("AMD {gpu} gfx90a")), "{info}");
        let files =
            docker(&format!("exec -w /work/buildbot/info {} grep -r .", lab.container(index))).ok();
        files
            .says("gpu_arch:gfx90a")
            .says(digest)
            .says("botyard_deployed:https://example.org/deployed/");
    }
    assert_eq!(master.finish(master.request("", "red")).0, 2);

    let before = lab.containers();
    assert_eq!(lab.run("up --json --host-root host").ok().json()["changes"], json!([]));
    assert_eq!(lab.containers(), before);
    wait_until("the last build is over", || lab.states(TREE) == ["attached"; 4]);
    let sample =
        format!("{{lab=\"{}\",worker=\"{}\",state=\"attached\"}} 1\n", lab.name, lab.worker(3));
    lab.run("status --prometheus --host-root host").ok().says(&sample);
    lab.run("logs @-1").ok().says("worker is ready").never_says("@@@BOTYARD");
    lab.run("run @ --host-root host").exits(3).says("`botyard drain test-");

    let volumes =
        || docker(&format!("volume ls -q --filter label=botyard.lab={}", lab.name)).stdout;
    lab.run("down").ok().says("removed 4 workers and 0 volumes");
    assert_eq!((lab.containers().len(), volumes().lines().count()), (0, 7));
    assert_eq!(lab.states(TREE), ["down"; 4]);
    lab.run("down --volumes").ok().says("6 volumes");
    assert_eq!(volumes(), "");
}

#[test]
fn an_i386_workers_step_says_i686() {
    let lab = Lab::with_workers(1, "");
    lab.write("images/@.toml", "extends = 'agent'\narch = 'i386'");
    lab.edit("profiles/@.toml", "agent", &lab.name);
    let master = Master::start(&lab);
    lab.run("up").ok();
    assert!(master.passes(master.request(&lab.worker(0), "")).contains("machine=i686 "));
    assert_eq!(lab.run("shell @-0 -- uname -m").ok().stdout, "i686\n");
}

#[test]
fn the_password_is_nowhere_but_in_its_file_and_its_container() {
    let lab = Lab::with_workers(1, "");
    let master = Master::start(&lab);
    let said = lab.run("up --json").ok();
    let request = lab.hold(&master, 0);
    let processes = lab.sh("cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ 2>/dev/null || true");
    assert!(processes.contains("/botyard/agent/agent.py"));
    lab.release(0);
    let record = Lab::record(&lab.run("run @ --json").ok().json()["workers"][0]);
    let everywhere = [
        said.stdout + &said.stderr,
        processes,
        master.passes(request),
        master.worker(&lab.worker(0)).to_string(),
        record.to_string(),
        docker(&format!("inspect {} botyard-journal-{}", lab.container(0), lab.name)).ok().stdout,
        docker(&format!("logs {}", lab.container(0))).ok().stdout,
        docker(&format!("cp botyard-journal-{}:/journal -", lab.name)).ok().stdout,
        docker(&format!("cp {}:/work -", lab.container(0))).ok().stdout,
        docker(&format!("save {}", lab.build("agent"))).ok().stdout,
        lab.sh("cat deployed/* master/master.cfg"),
    ];
    let password = lab.password();
    let telltale = &password[password.find("pass-").unwrap()..];
    assert_eq!(everywhere.iter().position(|text| text.contains(telltale)), None);
}

#[test]
fn an_unreachable_master_a_wrong_password_and_a_name_in_use_are_told_apart() {
    let (lab, rival) = (Lab::with_workers(1, ""), Lab::with_workers(1, ""));
    let reason = |lab: &Lab| {
        let report = lab.run("up --json").exits(3).json();
        assert_eq!(
            report["workers"][0]["failure"]["reason"],
            lab.status("")[0]["failure"]["reason"]
        );
        report["workers"][0]["failure"]["reason"].clone()
    };
    assert_eq!(reason(&lab), "unreachable");

    let master = Master::start(&lab);
    lab.write("secrets/@-0", "another");
    assert_eq!(reason(&lab), "password");
    lab.run("status").ok().says("wrong password");
    lab.write("secrets/@-0", lab.password()).run("up").ok().says("its password changed");
    assert!(master.is_attached(&lab.worker(0)));

    let file =
        lab.read("lab.toml").replace(&format!("'{}'", lab.name), &format!("'{}'", rival.name));
    rival.write("lab.toml", file).write(&format!("secrets/{}", lab.worker(0)), lab.password());
    assert_eq!(reason(&rival), "name-in-use");
    master.passes(master.request(&lab.worker(0), ""));
}

#[test]
fn after_a_reboot_that_moves_the_nodes_no_worker_attaches_until_up_puts_them_right() {
    let lab = Lab::with_workers(2, AMD);
    let (host, master) = (AmdHost::new(&lab, 2), Master::start(&lab));
    lab.run("up --host-root host").ok();
    let containers = lab.containers().join(" ");
    docker(&format!("stop {containers}")).ok();
    lab.sh(AmdHost::SWAP_MINORS);
    docker(&format!("start {containers}")).ok();
    wait_until("both have failed", || lab.states(TREE) == ["failed"; 2]);
    lab.run("status --host-root host")
        .ok()
        .says(&format!("renderD128 is not the node of {}", host.id(0)));
    assert!(!master.is_attached(&lab.worker(0)) && !master.is_attached(&lab.worker(1)));

    lab.run("up --host-root host").ok().says("its device changed");
    assert!(
        master.passes(master.request(&lab.worker(0), "")).contains("nodes=/dev/dri/renderD129 ")
    );

    // Now the first GPU falls off the bus.
    let second = lab.container(1);
    lab.sh("rm -r host/sys/class/kfd/kfd/topology/nodes/1");
    lab.run("up --host-root host").exits(3).says(&format!("its GPU {} is missing", host.id(0)));
    assert_eq!(
        (lab.states(TREE), lab.container(1)),
        (vec!["failed".into(), "attached".into()], second)
    );
    assert!(!master.is_attached(&lab.worker(0)));
}

#[test]
fn a_failed_probe_keeps_a_worker_off_the_master_and_status_says_why() {
    let lab = Lab::with_workers(1, AMD);
    AmdHost::new(&lab, 1);
    let master = Master::start(&lab);
    lab.edit("lab.toml", "env.", "probe = 'echo too hot; false'\nenv.");
    lab.run("up --host-root host").exits(3);
    assert_eq!(lab.status(TREE)[0]["failure"]["reason"], "probe");
    lab.run("status --host-root host").ok().says("exit status 1 from gpu.probe");
    lab.run("logs").ok().says("too hot");
    assert!(!master.is_attached(&lab.worker(0)));
}

#[test]
fn containers_and_volumes_that_are_not_botyards_are_left_alone() {
    let lab = Lab::with_workers(2, "");
    let (container, volume) = (
        format!("botyard-worker-{}.{}", lab.name, lab.worker(0)),
        format!("botyard-work-worker-{}.{}", lab.name, lab.worker(1)),
    );
    docker(&format!("create --name {container} {}", lab.build("agent"))).ok();
    docker(&format!("volume create {volume}")).ok();
    let up = lab.run("up");
    lab.run("down --volumes").ok();
    docker(&format!("rm {container}")).ok();
    docker(&format!("volume rm {volume}")).ok();
    up.exits(3)
        .says(&format!("in use by the container {container}"))
        .says(&format!("{volume} is not botyard's"));
}

#[test]
fn an_agent_that_crashes_at_its_start_is_a_failure() {
    let lab = Lab::with_workers(1, "env.PYTHONHOME = '/nowhere'");
    assert_eq!(
        lab.run("up --json").exits(3).json()["workers"][0]["failure"]["reason"],
        "container"
    );
}

#[test]
fn a_probe_that_leaves_a_process_behind_holds_nobody_up() {
    let lab = Lab::with_workers(1, "gpu = { vendor = 'amd', probe = 'sleep infinity &' }");
    // Use a generated pipeline. With a profile's own script, the probe's output is captured separately,
    // so the leftover process would not hold the worker's output open.
    lab.edit(
        "profiles/@.toml",
        "script = 'bot.sh'",
        "extends = 'quick'\nsources.llvm.path = 'secrets'",
    );
    AmdHost::new(&lab, 1);
    lab.run("up --host-root host").exits(3).says("cannot reach");
}
