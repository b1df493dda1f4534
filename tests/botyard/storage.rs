//! What a lab owns on its hosts: mounts, other disks and the workers' user id.

use crate::support::{Lab, Machines, Master, Outcome};

const SCRIPT: &str = r#"set -e
echo "$(id) $HOME $(cat /mnt/sysroot/file ~/.key)"
if touch /mnt/sysroot/new 2>/dev/null; then exit 1; fi
if [ -w /mnt/dev/shm ]; then echo 'a mount below a read-only mount is writable'; exit 1; fi
touch /mnt/out/made /work/made /ccache/made ~/made "$BOTYARD_RESULTS/made"
grep CapEff /proc/self/status"#;

/// Gives the lab's group three mounts, a disk for both volumes, and another user id. The files are under
/// `folder`, which the host sees as `host/`.
fn give_storage(lab: &Lab, folder: &str) {
    let host = lab.path("host").display().to_string();
    lab.write(&format!("{folder}/sysroot/file"), "sysroot,")
        .write("key", "a long secret")
        .write("profiles/bot.sh", SCRIPT);
    lab.sh(&format!("cd {folder}; mkdir out disk; chmod 777 out sysroot"));
    let keys = format!(
        "mounts = [{{ from = '{host}/sysroot', to = '/mnt/sysroot' }}, {{ from = '{host}/out/', to = '/mnt/out', read-only = false }},
                   {{ from = '/dev', to = '/mnt/dev' }}]
         work-directory = '{host}/disk'\nccache-directory = '{host}/disk'\nuid = 4321
         secrets = [{{ from = 'key', file = '.key' }}]\n"
    );
    lab.write("lab.toml", lab.read("lab.toml") + &keys);
}

fn storage_holds(lab: &Lab, master: &Master, folder: &str, capabilities: &str) {
    let made = || {
        lab.sh(&format!(
            "cd {folder}; find . -name made -printf '%U %h\\n' | sed -E 's/-(worker|lab).*//' | sort"
        ))
    };
    lab.run("up").ok();
    let log = master.passes(master.request("", ""));
    assert!(
        log.contains(
            "uid=4321(botyard) gid=4321(botyard) groups=4321(botyard) /home/botyard sysroot,***"
        ),
        "{log}"
    );
    assert!(log.contains(&format!("CapEff:\t{capabilities}")), "{log}");
    assert_eq!(made(), "4321 ./disk/botyard-ccache\n4321 ./disk/botyard-work\n4321 ./out\n");
    lab.run("shell @-0 -- sh -c 'id -u; grep CapEff /proc/self/status'")
        .ok()
        .says("4321")
        .says(capabilities);

    lab.run("restart @-0 --clean work").ok();
    assert_eq!(made(), "4321 ./disk/botyard-ccache\n4321 ./out\n");
    lab.run("down --volumes").ok();
    assert_eq!(
        lab.sh(&format!("cd {folder}; ls disk out sysroot")),
        "disk:\n\nout:\nmade\n\nsysroot:\nfile\n"
    );
}

#[test]
fn a_worker_on_docker_has_the_labs_mounts_disks_and_user() {
    let lab = Lab::with_workers(1, "");
    give_storage(&lab, "host");
    lab.run("export systemd").ok().says("host/sysroot ").says("host/disk\n");
    storage_holds(&lab, &Master::start(&lab), "host", "0000000000000000");
}

#[test]
fn a_worker_on_podman_has_the_labs_mounts_disks_and_user_together_with_a_grant() {
    let (lab, machines) = Machines::start(Lab::with_workers(1, "grants = ['ptrace']"), &["podman"]);
    let master = lab.spread(&machines, 1);
    give_storage(&lab, "host-0");
    lab.run("up --dry-run").ok().says("The grant `ptrace` of");
    storage_holds(&lab, &master, "host-0", "0000000000080000");
}

#[test]
fn a_worker_is_drained_even_if_the_source_of_its_mount_has_vanished() {
    let lab = Lab::with_workers(1, "");
    let mount =
        format!("mounts = [{{ from = '{}', to = '/mnt/data' }}]", lab.path("data").display());
    lab.write("data/file", "").write("lab.toml", lab.read("lab.toml") + &mount);
    let _master = Master::start(&lab);
    lab.run("up").ok();
    lab.sh("mv data moved");
    lab.run("down").ok();
    assert_eq!(lab.containers(), [""; 0]);
}

#[test]
fn a_bad_mount_is_refused_before_any_worker_changes() {
    let lab = Lab::with_workers(1, "");
    let _master = Master::start(&lab);
    lab.run("up").ok();
    let (file, before) = (lab.read("lab.toml"), lab.containers());
    let up = |keys: &str| -> Outcome { lab.write("lab.toml", format!("{file}{keys}")).run("up") };
    for (keys, problem) in [
        ("mounts = [{ from = '/no/such', to = '/mnt' }]", "there is no /no/such"),
        ("work-directory = '/no/such'", "there is no /no/such"),
        ("mounts = [{ from = '/usr', to = '/work/data' }]", "interfere with /work"),
        ("mounts = [{ from = '/usr', to = '/home/' }]", "interfere with /home/botyard"),
        (
            "mounts = [{ from = '/usr', to = '/mnt' }, { from = '/etc', to = '/mnt/' }]",
            "two mounts are at /mnt",
        ),
        ("mounts = [{ from = '~/data', to = '/mnt' }]", "is not an absolute path"),
        ("uid = 0", "does not run as root"),
        ("ccache-directory = '/etc/passwd'", "is not a directory"),
    ] {
        up(keys).exits(2).says(problem);
    }
    up("open-files = 4000000000").exits(3).says("the host allows");
    assert_eq!(lab.containers(), before);
    assert_eq!(lab.write("lab.toml", file).states(""), ["attached"]);
}
