//! A damaged store, a damaged `deployed/`, and changes that an image cannot keep.

use std::fs;
use std::path::Path;

use crate::support::{Harm, Lab, Master, ROCM, Sabotage, Saboteur, docker, sh_in, write_root};

/// Flips one bit of a file, or cuts the file short.
fn damage(path: &Path, random: &mut fastrand::Rng) {
    let mut bytes = fs::read(path).unwrap();
    let place = random.usize(..bytes.len().max(1));
    match bytes.get_mut(place) {
        Some(byte) if random.u8(..4) > 0 => *byte ^= 1,
        _ => bytes.truncate(place),
    }
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_damaged_store_or_a_cut_connection_gives_the_same_image_or_an_error() {
    let image = "commands = ['seq 9999 >/numbers']\nfile = [{ path = 'data', to = '/data' }]\n\
                 rocm = [{ version = '6.4.3', path = 'rocm' }]";
    let (lab, mut random) = (Lab::on_small(image).with_empty_store(), fastrand::Rng::with_seed(12));
    write_root(&lab, "rocm", &ROCM, "rocm");
    write_root(&lab, "data", &ROCM, "data");
    let built = lab.run("build @ --json --output whole.tar").ok().json();
    let whole = lab.sh("sha256sum <whole.tar");
    let top =
        &built["diff_ids"].as_array().unwrap().last().unwrap().as_str().unwrap()["sha256:".len()..];
    let top = lab.sh(&format!("printf %s $BOTYARD_HOME/store/sha256/{top}"));

    let mut errors = 0;
    for round in 0..8 {
        // The distribution layer is slow to rebuild, so large files are damaged only in the last round.
        let files = lab.sh(&format!(
            "find $BOTYARD_HOME/store/sha256 -type f {} | sort",
            if round == 7 { "" } else { "-size -40k" }
        ));
        files.lines().chain([&*top]).for_each(|file| {
            if random.bool() || file == top {
                damage(file.as_ref(), &mut random)
            }
        });
        docker(&format!("rmi {}", built["tag"].as_str().unwrap()));

        let (is_outbound, after) = (random.bool(), random.usize(..12_000) << (4 * (round % 2)));
        let saboteur =
            Saboteur::start(Sabotage { request: "/start", is_outbound, after, harm: Harm::Cut });
        let command = "build @ --locked --json --output again.tar";
        let first = lab.run_through(&saboteur, command);
        errors += usize::from(first.status != Some(0));
        let again = if first.status == Some(0) { first } else { lab.run(command).ok() };
        assert_eq!(
            (again.json(), lab.sh("sha256sum <again.tar")),
            (built.clone(), whole.clone()),
            "round {round}"
        );
    }
    assert!(errors > 2);
}

/// Docker discards the output that is still unread two seconds after a command exits.
#[test]
fn a_slow_connection_loses_no_part_of_a_layer() {
    let lab = Lab::on_small("commands = ['seq 99999 >/numbers']").with_empty_store();
    let plan = Sabotage { request: "/start", is_outbound: false, after: 0, harm: Harm::Throttle };
    let built = lab.run("build @ --json").ok().json();
    let top = built["diff_ids"].as_array().unwrap().last().unwrap().as_str().unwrap();
    lab.sh(&format!("rm $BOTYARD_HOME/store/{}", top.replace(':', "/")));
    docker(&format!("rmi {}", built["tag"].as_str().unwrap())).ok();

    let saboteur = Saboteur::start(plan);
    assert_eq!(lab.run_through(&saboteur, "build @ --locked --json").ok().json(), built);
    assert!(saboteur.has_struck());
}

#[test]
fn a_damaged_file_that_cannot_be_made_again_is_named() {
    let lab = Lab::on_small("file = [{ path = 'tool', to = '/tool' }]");
    lab.write("tool", &lab.name).write("profiles/bot.sh", "false");
    lab.write("profiles/@.toml", format!("image = '{}'\nscript = 'bot.sh'", lab.name)).fail("");
    let stored = lab.sh("printf %s $BOTYARD_HOME/store/sha256/$(sha256sum tool | cut -c-64)");
    let spoil = || fs::write(&stored, lab.name.to_uppercase()).unwrap();

    spoil();
    lab.run("bundle record.json").ok();
    assert_eq!(fs::read_to_string(&stored).unwrap(), lab.name);
    spoil();
    lab.sh("rm tool");
    lab.run("bundle record.json").exits(3).says(&stored).says("is damaged");
    lab.extend_small("file = [{ path = 'tool', to = '/other' }]")
        .run("build @")
        .exits(3)
        .says(&stored);
}

#[test]
fn up_writes_a_damaged_deployed_file_again() {
    let lab = Lab::with_workers(1, "");
    let _master = Master::start(&lab);
    lab.run("up").ok();
    let whole = lab.sh("cat deployed/*");
    lab.sh("sed -i 's/ccache/cache/' deployed/*");
    lab.run("up").ok();
    assert_eq!(lab.sh("cat deployed/*"), whole);
}

#[test]
fn a_change_that_the_image_cannot_keep_fails_the_build_of_a_new_lock() {
    let lab = Lab::on_small("");
    for (command, path) in [
        ("echo 127.0.0.9 licence >>/etc/hosts", "/etc/hosts"),
        ("mkfifo /opt/pipe", "/opt/pipe"),
        ("chmod 700 /", "/"),
        ("touch /dev/shm/left", "/dev/shm/left"),
        ("touch /work/file", "/work/file"),
        ("install -D /dev/null /var/cache/man/de/mine", "/var/cache/man/de/mine"),
        ("mkdir -p /var/cache/fontconfig/mine", "/var/cache/fontconfig/mine"),
        ("touch /var/cache/debconf/mine-old", "/var/cache/debconf/mine-old"),
        ("mkdir /etc/ssh; touch /etc/ssh/ssh_host_rsa_key", "/etc/ssh/ssh_host_rsa_key"),
        (
            r#"touch /noted; perl -e "syscall(188, my \$p = q(/noted), my \$n = q(user.a), my \$v = q(b), 1, 0) == 0 or die""#,
            "/noted",
        ),
    ] {
        lab.extend_small(&format!("commands = ['{command}']"));
        lab.run("build @").exits(1).says(&format!("cannot keep the change to {path}:"));
    }
    lab.extend_small("commands = ['mkfifo /tmp/pipe; ldconfig; cp /etc/passwd /etc/passwd-']")
        .build("@");

    lab.extend_small(
        "packages = ['man-db', 'fontconfig', 'passwd']
         commands = ['mandb -c; fc-cache -f; useradd bob; dpkg-divert /bin/ed; apt-mark hold sed',
                     'echo a a/b string c | debconf-set-selections; dpkg-reconfigure man-db fontconfig']",
    )
    .build("@");

    lab.extend_small("commands = ['mkfifo /opt/pipe; touch /opt/file']").run("lock @").ok();
    lab.write("images/@.lock", lab.lock_as_version_1("@"));
    assert_eq!(sh_in(&lab.build("@"), "ls /opt"), "file\n");
}
