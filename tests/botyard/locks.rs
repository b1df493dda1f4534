//! Locks: what moves and what stays, `--locked`, `--check` and `diff`.

use serde_json::json;

use crate::support::{Lab, Repository, Server, Signer, TOY_LISTS, toy_mirror};

const NOTHING: &[(&str, &str)] = &[];

/// Rewrites the image `mine` as `toy` plus the keys in `more`, and locks it. Returns the lines of `diff`
/// for the packages that changed.
fn moved(lab: &Lab, more: &str, flags: &str) -> Vec<String> {
    lab.write("before.lock", lab.read("images/mine.lock"));
    lab.write("images/mine.toml", format!("extends = 'toy'\n{more}"));
    lab.run(&format!("lock mine {flags}")).ok();
    let changes = lab.run("diff before.lock mine").ok().stdout;
    changes.lines().filter(|line| line[2..].starts_with("package ")).map(str::to_owned).collect()
}

fn locked_toy(server: &Server) -> (Lab, Signer) {
    let (lab, signer) = toy_mirror(Lab::new(), server);
    lab.write("images/mine.toml", "extends = 'toy'").run("lock mine").ok();
    (lab, signer)
}

#[test]
fn an_edit_moves_only_what_it_must_and_update_moves_everything() {
    let server = Server::start();
    let (lab, signer) = locked_toy(&server);
    let mirror = Repository::new(&lab, &server, "debian");
    mirror.add("apt 2", NOTHING).add("sed 2", NOTHING).add("new 1\nDepends: sed (>= 2)", NOTHING);
    mirror.publish(&signer, "trixie", &TOY_LISTS);

    assert_eq!(moved(&lab, "packages = ['sed=1']", ""), ["+ package sed: 1"]);
    assert_eq!(moved(&lab, "packages = ['sed', 'tar']", ""), ["+ package tar: 1"]);
    let wanted = ["+ package new: 1", "~ package sed: 1 -> 2", "- package tar: 1"];
    assert_eq!(moved(&lab, "packages = ['new']", ""), wanted);
    assert_eq!(moved(&lab, "packages = ['new']", "--update"), ["~ package apt: 1 -> 2"]);

    drop(server);
    assert_eq!(moved(&lab, "packages = ['new']\nenv.OFFLINE = 1", ""), [""; 0]);
}

#[test]
fn a_repository_wins_by_priority_and_takes_its_packages_with_it() {
    let server = Server::start();
    let (lab, _) = locked_toy(&server);
    let signer = Signer::new(&lab, &server.path("key.asc"));
    let flat = Repository::new(&lab, &server, "flat");
    flat.add("apt 0.5", NOTHING).publish_flat(&signer);
    let with = |priority: u32, fingerprint: &str| {
        let key = format!("{{ url = '{}/key.asc', fingerprint = '{fingerprint}' }}", server.url);
        format!("[[repository]]\nurl = '{}'\npriority = {priority}\nkey = {key}", flat.url)
    };
    assert_eq!(moved(&lab, &with(500, &signer.fingerprint), ""), [""; 0]);
    assert_eq!(moved(&lab, &with(600, &signer.fingerprint), ""), ["~ package apt: 1 -> 0.5"]);
    assert_eq!(moved(&lab, "", ""), ["~ package apt: 0.5 -> 1"]);

    lab.write("images/mine.toml", format!("extends = 'toy'\n{}", with(600, &"a".repeat(40))));
    lab.run("lock mine").exits(3).says(&format!("its fingerprint is {}", signer.fingerprint));
}

#[test]
fn a_stale_lock_says_which_input_changed() {
    let server = Server::start();
    let (lab, _) = toy_mirror(Lab::new(), &server);
    let image = "extends = 'toy'\nfile = [{ path = 'motd', to = '/etc/motd' }]";
    lab.write("images/mine.toml", image).write("images/motd", "hello");
    lab.run("build mine --locked").exits(2).says("there is no images/mine.lock");
    lab.run("lock mine").ok();
    let lock = lab.read("images/mine.lock");

    lab.write("images/mine.toml", format!("description = 'Not an input'\n# Nor is this.\n{image}"));
    lab.run("lock mine --check").ok().says("is fresh");
    lab.write("images/motd", "howdy");
    lab.run("build mine --locked").exits(2).says("~ input motd: 5 bytes");
    lab.write("images/motd", "hello")
        .write("images/mine.toml", format!("{image}\npackages = ['sed']"));
    let changes = json!([{"subject": "packages.sed", "old": null, "new": "any version"}]);
    assert_eq!(lab.run("lock mine --check --json").exits(1).json()["changes"], changes);
    assert_eq!(lab.read("images/mine.lock"), lock);
}

#[test]
fn a_lock_names_no_mirror() {
    let server = Server::start();
    let (lab, _) = locked_toy(&server);
    assert!(!lab.read("images/mine.lock").contains("127.0.0.1"));
    lab.run("diff mine images/mine.lock").ok().says("no difference");
    lab.run("diff mine toy").exits(2).says("`toy` is neither a file nor an image that has a lock");
}

#[test]
fn a_mirror_of_one_architecture_is_enough() {
    let server = Server::start();
    let (lab, signer) = toy_mirror(Lab::new(), &server);
    Repository::new(&lab, &server, "debian").publish(&signer, "trixie", &TOY_LISTS[..1]);
    lab.run("lock toy").ok().says("no arm64 host can build from this lock");
}

#[test]
fn each_kind_of_host_has_a_lock_of_its_own() {
    let server = Server::start();
    let (lab, _) = locked_toy(&server);
    let lock = lab.lock_as_version_1("mine").replace(r#"arch = "amd64""#, r#"arch = "arm64""#);
    lab.write("images/mine.lock", &lock)
        .run("lock mine --check")
        .exits(1)
        .says("there is no images/mine+amd64.lock");
    lab.run("lock mine").ok().says("images/mine+amd64.lock");
    lab.run("lock mine --update").ok();
    lab.run("lock mine --check").ok().says("images/mine+amd64.lock is fresh");
    assert_eq!(lab.read("images/mine.lock"), lock);
    assert_eq!(lab.lock("mine+amd64")["image"]["arch"], "amd64");
}

#[test]
fn an_update_says_what_moved_and_takes_no_loss_from_an_incomplete_mirror() {
    let server = Server::start();
    let (lab, signer) = locked_toy(&server);
    let mirror = Repository::new(&lab, &server, "debian");
    mirror.add("apt 2", NOTHING).publish(&signer, "trixie-updates", &TOY_LISTS);
    lab.run("lock mine --update").ok().says("~ package apt: 1 -> 2");
    let lock = lab.read("images/mine.lock");

    std::fs::remove_file(server.path("debian/pool/apt_2_all.deb")).unwrap();
    mirror.publish(&signer, "trixie-updates", &TOY_LISTS);
    lab.run("lock mine --update").exits(3).says("would downgrade apt from 2 to 1");
    std::fs::remove_dir_all(server.path("debian/dists/trixie-updates")).unwrap();
    lab.run("lock mine --update").exits(3).says("would drop the suite trixie-updates");
    lab.write("images/mine.toml", "extends = 'toy'\npackages = ['sed']");
    lab.run("lock mine").exits(3).says("would drop the suite trixie-updates");
    assert_eq!(lab.read("images/mine.lock"), lock);
}

#[test]
fn a_lock_that_has_lost_any_block_is_damaged_and_never_fresh() {
    let lab = Lab::small();
    for lock in [lab.read("images/small.lock"), lab.lock_as_version_1("small")] {
        lab.write("images/small.lock", lock.replace('\n', "\r\n")).run("lock small --check").ok();
        let blocks = Vec::from_iter(lock.split("\n\n"));
        for lost in (0..blocks.len()).filter(|it| blocks[*it].starts_with("[[package]]")) {
            let rest = [&blocks[..lost], &blocks[lost + 1..]].concat().join("\n\n");
            let checked = lab.write("images/small.lock", rest).run("lock small --check");
            assert!(
                checked.status == Some(2) && checked.stderr.contains("is damaged"),
                "{}",
                blocks[lost]
            );
        }
    }
}

#[test]
fn a_lock_of_version_1_that_has_lost_a_package_of_an_sdk_is_damaged() {
    let lab = Lab::on_small(
        "rocm = [{ version = '5.7.1', debian = 'trixie', packages = ['librocrand-dev'] }]
         cuda = [{ version = '12.4', debian = 'trixie' }]",
    );
    lab.run("lock @").ok();
    let lock = lab.lock_as_version_1("@");
    lab.write("images/@.lock", &lock).run("lock @ --check").ok();

    let blocks = Vec::from_iter(lock.split("\n\n"));
    let is_unnoticed = |lost: &usize| {
        let rest = [&blocks[..*lost], &blocks[lost + 1..]].concat().join("\n\n");
        !lab.write("images/@.lock", rest).run("lock @ --check").stderr.contains("is damaged")
    };
    let of_roots = (0..blocks.len()).filter(|it| blocks[*it].starts_with("[[root."));
    let name = |block: usize| blocks[block].lines().nth(1).unwrap().split('"').nth(1).unwrap();
    // Nothing else in the lock refers to these packages.
    assert_eq!(
        Vec::from_iter(of_roots.filter(is_unnoticed).map(name)),
        ["hipify-perl", "rocm-device-libs-17", "rocminfo"]
    );
}
