//! The same lock gives the same bytes, even if builds share a store or a build is killed.

use serde_json::Value;

use crate::support::{
    BOTYARD, Lab, Outcome, Repository, Server, Signer, docker, sh_in, wait_until,
};

/// Builds the lab's image twice, and asserts that the results are the same. The second build uses the
/// first build's lock, but an empty store and a different directory, time zone, locale, umask and number
/// of cores. Returns the tag of the first build.
#[track_caller]
pub fn build_twice(lab: &Lab, image: &str) -> String {
    let first = lab.write("images/@.toml", image).run("build @ --json").ok().json();
    let other =
        Lab::new().with_empty_store().env("TZ", "Pacific/Kiritimati").env("LC_ALL", "POSIX");
    other.write("images/@.toml", image).write("images/@.lock", lab.read("images/@.lock"));
    let build = format!("umask 077; taskset -c 0 '{BOTYARD}' build {} --locked --json", other.name);
    let second: Value = serde_json::from_str(&other.sh(&build)).unwrap();

    let [tag, other_tag] = [&first, &second].map(|it| it["tag"].as_str().unwrap());
    if first["config_digest"] != second["config_digest"] {
        panic!("the builds differ:\n{}", lab.run(&format!("diff {tag} {other_tag}")).stdout);
    }
    tag.to_owned()
}

/// Returns an image file with a package whose install script gives a different result on every run.
pub fn with_dice(lab: &Lab, server: &Server) -> String {
    let signer = Signer::new(lab, &server.path("key.asc"));
    let repository = Repository::new(lab, server, "games");
    let script = format!("#!/bin/sh\n# {}\nhead -c16 /dev/urandom >/etc/dice\n", lab.name);
    repository.add("dice 1", &[("DEBIAN/postinst", script)]);
    repository.publish(&signer, "stable", &["main/binary-amd64", "main/binary-arm64"]);
    format!(
        "distro = 'trixie'\npackages = ['dice']\n[[repository]]\nurl = '{}'\nsuite = 'stable'\n\
         key = {{ url = '{}/key.asc', fingerprint = '{}' }}\n",
        repository.url, server.url, signer.fingerprint
    )
}

#[test]
fn packages_that_keep_dates_caches_and_keys_give_the_same_bytes() {
    let lab = Lab::new();
    let tag = build_twice(
        &lab,
        "distro = 'trixie'\ncommands = ['useradd lab; python3 -m compileall -qf /usr/lib/python3']\n\
         packages = ['python3', 'ca-certificates', 'git', 'openssh-client', 'man-db', 'fontconfig']",
    );
    // Two builds on the same day would embed the same date and still match, so search for today's date.
    let today = r#"grep -rlE "$(date +%F)|:$(($(date +%s) / 86400)):" /etc /var || true"#;
    assert_eq!(sh_in(&format!("--user 0 {tag}"), today), "");
}

#[test]
fn diff_names_the_files_in_which_two_builds_differ() {
    let (lab, server) = (Lab::new(), Server::start());
    let image = with_dice(&lab, &server);
    let other = Lab::new().with_empty_store();
    let tag = lab.build_image(&image);
    other.write("images/@.lock", lab.read("images/@.lock"));
    let changes = lab.run(&format!("diff {tag} {} --json", other.build_image(&image))).ok().json();
    let [change] = &changes["changes"].as_array().unwrap()[..] else { panic!("{changes}") };
    assert_eq!(change["subject"], "/etc/dice");
}

#[test]
fn builds_share_a_store_even_with_one_that_is_killed() {
    let lab = Lab::on_small("").with_empty_store();
    let mut doomed = lab.start("build @");
    let stored = "ls $BOTYARD_HOME/store/sha256 2>/dev/null | wc -l";
    wait_until("it has begun", || lab.sh(stored).trim().parse::<u32>().unwrap() > 20);
    let others = [lab.start("build @ --json"), lab.start("build @ --json")];
    doomed.kill().and_then(|()| doomed.wait()).unwrap();

    let wanted = Lab::small().run("build small --json").ok().json()["config_digest"].take();
    for other in others {
        let scaffolds = format!("images --quiet 'botyard-scaffold:*-{}'", other.id());
        let built = Outcome::from(other.wait_with_output().unwrap()).ok().json();
        assert_eq!(built["config_digest"], wanted);
        assert_eq!(docker(&scaffolds).ok().stdout, "");
    }
    lab.sh(
        "cd $BOTYARD_HOME/store/sha256; for f in *; do echo \"$f  $f\"; done | sha256sum --check",
    );
}

#[test]
fn a_build_with_nothing_to_do_needs_no_network() {
    let lab = Lab::small().with_empty_store().env("BOTYARD_MIRROR", "http://127.0.0.1:1");
    lab.run("build small").ok().never_says("Building");
}
