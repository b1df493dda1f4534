//! The resolver beside the real apt, on Debian 13's real index.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::apt::{Apt, Mirrors, Suite, resolve};
use crate::config::{Arch, Distro, Request};
use crate::store::{Downloader, Store};

const DRAWS: usize = 200;

/// This machine's apt-get, with all of its state in `home` and nothing installed.
fn apt_get(home: &Path, arguments: &[&str]) -> Option<String> {
    let settings = ["State", "Cache", "Etc::SourceParts", "Etc::PreferencesParts"]
        .map(|key| format!("-oDir::{key}={}/state", home.display()));
    let output = Command::new("apt-get")
        .args(settings)
        .arg(format!("-oDir::Etc::SourceList={}/sources.list", home.display()))
        .args(["-oDir::State::status=/dev/null", "-oDir::Cache::pkgcache=cache"])
        .args(["-oAPT::Architecture=amd64", "-oAPT::Architectures=amd64", "-qq"])
        .args(["-oAPT::Update::Post-Invoke::=true", "-oAcquire::Check-Valid-Until=false"])
        .args(arguments)
        .output()
        .unwrap();
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

/// The files that apt would download. None if it finds no answer.
fn apt_files(home: &Path, requests: &[&str]) -> Option<BTreeSet<String>> {
    let install = ["install", "--no-install-recommends", "--print-uris"];
    let lines = apt_get(home, &[&install, requests].concat())?;
    let file = |line: &str| Some(line.split('\'').nth(1)?.rsplit('/').next()?.to_owned());
    Some(
        lines
            .lines()
            .filter_map(file)
            .map(|it| it.replace("%2b", "+").replace("%7e", "~"))
            .collect(),
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn apt_gives_the_same_answer_or_accepts_ours_as_it_is() {
    let home = tempfile::tempdir().unwrap();
    let home = home.path();
    let downloader = Downloader::new(Store::open(home.join("store")).unwrap());
    let apt = Apt { downloader, mirrors: Mirrors::find().unwrap() };
    let suites = Suite::of_distro(Distro::Trixie, Arch::Amd64, &[]);
    let index = apt.index(&suites, Arch::Amd64).await.unwrap();

    let line = |suite: &Suite| {
        format!(
            "deb [trusted=yes] {} {} main\n",
            apt.mirrors.roots(&suite.repository)[0],
            suite.name
        )
    };
    fs::write(home.join("sources.list"), suites.iter().map(line).collect::<String>()).unwrap();
    fs::create_dir_all(home.join("state/lists/partial")).unwrap();
    apt_get(home, &["update"]).unwrap();

    let mut names: Vec<&str> = index.names().collect();
    names.sort_unstable();
    fastrand::Rng::with_seed(1).shuffle(&mut names);
    let mut same = 0;
    for name in &names[..DRAWS] {
        let requests = [&[*name][..], &index.essential()].concat();
        let theirs = apt_files(home, &requests);
        let ours = resolve(&index, &requests.iter().map(|it| Request::any(it)).collect::<Vec<_>>());
        let files: Option<BTreeSet<String>> =
            ours.as_ref().ok().map(|all| all.iter().map(|it| it.file.name().to_owned()).collect());
        if files == theirs {
            same += 1;
            continue;
        }
        let pins: Vec<_> =
            ours.unwrap().iter().map(|it| format!("{}={}", it.name, it.version)).collect();
        let accepted = apt_files(home, &pins.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(accepted, files, "apt does not accept the answer for {name}");
        let (files, theirs) = (files.unwrap(), theirs.unwrap_or_default());
        println!("{name}: {:?} for apt's {:?}", &files - &theirs, &theirs - &files);
    }
    println!("{same} of {DRAWS} answers are the same");
    assert!(same >= DRAWS * 95 / 100);
}
