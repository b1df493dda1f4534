//! Mirrors that misbehave, and disks that fill.

use crate::support::{Answer, BOTYARD, Lab, Server, docker, toy_mirror, wait_until};

#[test]
fn an_index_with_a_bad_signature_is_refused() {
    let server = Server::start();
    let (lab, _) = toy_mirror(Lab::new(), &server);
    lab.write("images/official.toml", "distro = 'trixie'");
    lab.run("lock official").exits(3).says("not a good one by a pinned key");

    let path = "debian/dists/trixie/InRelease";
    server.put(path, std::fs::read_to_string(server.path(path)).unwrap().replace("10:00", "11:00"));
    lab.run("lock toy").exits(3).says("cannot verify the Release file");
    assert!(!lab.path("images/toy.lock").exists());
}

#[test]
fn a_suite_that_the_mirror_lacks_is_warned_of_once() {
    let server = Server::start();
    let said = toy_mirror(Lab::new(), &server).0.run("lock toy").ok().stderr;
    assert_eq!(said.matches("going on without trixie-updates").count(), 1, "{said}");
}

#[test]
fn a_file_with_the_wrong_hash_is_refused() {
    let server = Server::start();
    let (lab, _) = toy_mirror(Lab::new(), &server);
    lab.run("lock toy").ok();
    let path = "debian/pool/busybox-static_1_all.deb";
    server.put(path, vec![0; std::fs::read(server.path(path)).unwrap().len()]);
    lab.run("build toy").exits(3).says("busybox-static_1_all.deb").says("the hash does not match");
}

#[test]
fn a_failed_download_is_tried_again_a_few_times_and_then_named() {
    let server = Server::start();
    let (lab, _) = toy_mirror(Lab::new(), &server);
    // All the package lists have the same bytes, so one good download would supply them all. Every
    // request must therefore fail.
    server.misbehave("Packages.gz", &[Answer::Truncated; 8]);
    lab.run("lock toy").exits(3).says("is cut short").says("4 attempts");

    let requests_for_a_lock = |answers| {
        let before = server.times_asked("trixie/InRelease");
        server.misbehave("trixie/InRelease", answers);
        lab.run("lock toy --update").ok();
        server.times_asked("trixie/InRelease") - before
    };
    let usual = requests_for_a_lock(&[]);
    let troubles = [
        Answer::Status(503),
        Answer::Busy(1),
        Answer::Status(502),
        Answer::Status(500),
        Answer::Stalled,
    ];
    assert_eq!(requests_for_a_lock(&troubles), usual + 5);

    server.misbehave("trixie/InRelease", &[Answer::Busy(3600)]);
    lab.run("lock toy --update").exits(3).says("asked for a pause of 1h00m (1 attempt)");
}

#[test]
fn a_download_that_is_cut_off_again_and_again_goes_on_from_where_it_was() {
    let server = Server::start();
    let (lab, _) = toy_mirror(Lab::new(), &server);
    server.put("data", String::from_iter((0..100_000).map(|number| format!("{number}\n"))));
    let hash = lab.sh(&format!("sha256sum '{}' | cut -c-64", server.path("data").display()));
    let file = format!("url = '{}/data', sha256 = '{}', to = '/data'", server.url, hash.trim());
    lab.write("images/data.toml", format!("extends = 'toy'\nfile = [{{ {file} }}]"));
    server.misbehave("/data", &[Answer::CutOff; 8]);
    lab.run("lock data").ok();
    assert_eq!(server.times_asked("/data"), 9);
}

#[test]
fn a_download_that_is_killed_is_resumed_by_the_next_command() {
    let server = Server::start();
    let (lab, _) = toy_mirror(Lab::new(), &server);
    server.put("data", vec![7; 4 << 20]);
    let hash = lab.sh(&format!("sha256sum '{}' | cut -c-64", server.path("data").display()));
    let file = format!("url = '{}/data', sha256 = '{}', to = '/data'", server.url, hash.trim());
    lab.write("images/data.toml", format!("extends = 'toy'\nfile = [{{ {file} }}]"));

    server.misbehave("data", &[Answer::Stalled]);
    let mut child = lab.start("lock data");
    let half_done = "find $BOTYARD_HOME -type f -size +1000k 2>/dev/null || true";
    wait_until("half has arrived", || !lab.sh(half_done).is_empty());
    child.kill().and_then(|()| child.wait()).unwrap();

    lab.run("lock data").ok();
    assert_eq!(lab.lock("data")["input"][format!("{}/data", server.url)]["size"], 4 << 20);
    assert_eq!((server.times_asked("data"), server.times_resumed()), (2, 1));
}

#[test]
fn a_package_that_has_left_the_mirror_comes_from_the_snapshot_service() {
    let (source, server) = (Lab::small(), Server::start());
    let lab = Lab::on_small("")
        .with_empty_store()
        .env("BOTYARD_MIRROR", &format!("{}/debian", server.url))
        .env("BOTYARD_SNAPSHOT", &format!("{}/snapshot", server.url));
    for (package, file) in source.stored_packages("small") {
        let [repository, seen, path] =
            ["repository", "seen", "path"].map(|key| package[key].as_str().unwrap());
        let stamp = seen.replace(['-', ':'], "");
        server.put(&format!("snapshot/archive/{repository}/{stamp}/{path}"), file);
    }
    lab.run("build @ --locked").ok();
    assert!(server.times_asked("debian/pool/") > 50);
}

#[test]
fn a_full_disk_is_named() {
    let (lab, server) = (Lab::small(), Server::start());
    server.put("dists/trixie/InRelease", vec![b'x'; 1 << 20]);
    docker(&format!(
        "run --rm --network host --tmpfs /full:size=64k,mode=1777 --volume '{BOTYARD}:/botyard/run:ro' \
         --volume /etc/ssl/certs:/etc/ssl/certs:ro --volume /usr/share/ca-certificates:/usr/share/ca-certificates:ro \
         --env BOTYARD_HOME=/full --env BOTYARD_MIRROR={} {} /botyard/run lock llvm",
        server.url,
        lab.build("small")
    ))
    .exits(3)
    .says("the disk is full");
}
