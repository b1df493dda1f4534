//! What `prune` removes, and what it keeps.

use serde_json::json;

use crate::support::{Lab, Server, docker, toy_mirror, wait_until};

#[test]
fn prune_says_first_and_removes_only_what_nothing_uses() {
    let lab = Lab::on_small("commands = ['touch /old']").with_empty_store();
    lab.write("profiles/bot.sh", "true");
    lab.write("profiles/@.toml", format!("image = '{}'\nscript = 'bot.sh'", lab.name));
    let old = lab.build("@");
    lab.run("run @").ok();
    let new = lab.extend_small("commands = ['touch /new']").build("@");

    docker(&format!("create --label botyard.profile={} {old}", lab.name)).ok();
    lab.run("prune --dry-run").ok().never_says(&old);
    lab.sh(&format!("docker rm $(docker ps -aq --filter label=botyard.profile={})", lab.name));
    lab.run("prune").ok().says(&old).says("would remove 1 image, 0 volumes and 1 file");
    lab.run("prune --dry-run --volumes").ok().says("2 volumes");
    docker(&format!("inspect {old}")).ok();

    lab.sh("rm profiles/*.toml");
    let report = lab.run("prune --yes --json").ok().json();
    assert_eq!(
        (&report["images"], report["volumes"].as_array().unwrap().len()),
        (&json!([old]), 2)
    );
    let sizes = report["sizes"].as_object().unwrap();
    assert!(sizes.len() == 3 && sizes[&old].as_u64() > Some(50 << 20), "{sizes:?}");
    docker(&format!("inspect {old}")).exits(1);
    lab.run("prune --yes").ok().says("nothing to remove");

    // What is left is enough to build again.
    docker(&format!("rmi {new}")).ok();
    assert_eq!(lab.env("BOTYARD_MIRROR", "http://127.0.0.1:1").build("@"), new);
}

#[test]
fn prune_leaves_alone_a_store_in_use_and_a_lock_that_it_cannot_read() {
    let lab = Lab::scripted("sleep 1000", "").with_empty_store();
    let mut run = lab.start("run @");
    let running = format!("ps --quiet --filter label=botyard.profile={}", lab.name);
    wait_until("it runs", || !docker(&running).stdout.is_empty());
    lab.run("prune --yes").exits(3).says("another botyard is using the store");
    run.kill().and_then(|()| run.wait()).unwrap();

    lab.write("images/small.lock", "version = 99");
    lab.run("prune --yes").exits(2).says("format version 99");
}

#[test]
fn prune_keeps_the_last_copy_of_a_file_after_its_lab_has_moved() {
    let server = Server::start();
    let (lab, _) = toy_mirror(Lab::new(), &server);
    server.put("nightly", "tonight's");
    let hash = lab.sh("printf \"tonight's\" | sha256sum | cut -c-64");
    let url = format!("url = '{}/nightly', sha256 = '{}'", server.url, hash.trim());
    let files = format!("file = [{{ path = 'tool', to = '/tool' }}, {{ {url}, to = '/nightly' }}]");
    lab.sh("mkdir lab; mv images lab; echo 'the last copy' >lab/tool");
    lab.write("lab/images/mine.toml", format!("extends = 'toy'\n{files}"))
        .run("-C lab lock mine")
        .ok();

    lab.sh("rm lab/tool; mv lab moved");
    assert_eq!(lab.run("prune --yes --json").ok().json()["kept"]["files"], 2);
    lab.run("-C moved lock mine --check").ok();
    lab.sh("rm -r moved");
    lab.run("prune --yes --irreplaceable").ok().says("2 files");
}

#[test]
fn prune_keeps_the_packages_of_a_mirror_that_has_its_own_key() {
    let server = Server::start();
    let (lab, _) = toy_mirror(Lab::new(), &server);
    // The toy distribution cannot be installed, but the build first downloads the installer.
    lab.run("build toy");
    let lock = lab.lock("toy");
    let hash = lock["installer"]["amd64"][0]["sha256"].as_str().unwrap().replace(':', "/");
    let is_stored = format!("test -f $BOTYARD_HOME/store/{hash}");
    lab.sh(&format!("{is_stored}; rm images/toy.lock"));
    lab.run("prune --yes").ok();
    lab.sh(&is_stored);
}
