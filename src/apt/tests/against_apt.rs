//! Compares the resolver with the real apt, on Debian 13's real index.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::Once;
use std::{fs, thread};

use crate::apt::{Apt, Index, Mirrors, Suite, assign_stages, resolve, resolve_multiarch};
use crate::config::{Arch, Distro, Request};
use crate::store::{Downloader, Store};
use crate::tasks::cores;

const DRAWS: usize = 200;

/// Runs this machine's apt-get, with all of its state in `home` and no package installed.
fn apt_get(home: &Path, arguments: &[&str]) -> Option<String> {
    let places = [
        ("State", "state"),
        ("Cache", "state"),
        ("Etc::SourceList", "sources.list"),
        ("Etc::SourceParts", "empty"),
        ("Etc::PreferencesParts", "empty"),
    ];
    let output = Command::new("apt-get")
        .args(places.map(|(key, name)| format!("-oDir::{key}={}", home.join(name).display())))
        .args(["-oDir::State::status=/dev/null", "-oDir::Cache::pkgcache=cache"])
        .args(["-oAPT::Architecture=amd64", "-oAPT::Architectures=amd64,i386", "-qq"])
        .args(["-oAPT::Update::Post-Invoke::=true", "-oAcquire::Check-Valid-Until=false"])
        .args(arguments)
        .output()
        .unwrap();
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

/// Returns the files that apt would download, or `None` if apt finds no solution.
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

/// Lets both programs read Debian 13 for `archs`, and returns botyard's indexes.
async fn read_debian(home: &Path, archs: &[Arch]) -> Vec<Index> {
    static TLS: Once = Once::new();
    TLS.call_once(crate::choose_tls_provider);
    let downloader = Downloader::new(Store::open(home.join("store")).unwrap());
    let apt = Apt::new(downloader, Mirrors::find().unwrap());
    let suites = Suite::of_distro(Distro::Trixie, Arch::Amd64, &[]);
    let mut indexes = Vec::new();
    for arch in archs {
        indexes.push(apt.index(&suites, *arch).await.unwrap());
    }
    let archs = Vec::from_iter(archs.iter().map(Arch::to_string)).join(",");

    let mut sources = String::new();
    for suite in &suites {
        sources += &format!(
            "deb [trusted=yes arch={archs}] {} {} main\n",
            apt.mirror_urls(suite).await[0],
            suite.name
        );
    }
    fs::write(home.join("sources.list"), sources).unwrap();
    for directory in ["empty", "state/lists/partial"] {
        fs::create_dir_all(home.join(directory)).unwrap();
    }
    apt_get(home, &["update"]).unwrap();
    indexes
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the mirror; scripts/test runs it"]
async fn apt_chooses_the_same_foreign_libraries() {
    let home = tempfile::tempdir().unwrap();
    let mut indexes = read_debian(home.path(), &[Arch::Amd64, Arch::I386]).await;
    let (foreign, native) = ([(Arch::I386, indexes.remove(1))], &indexes[0]);
    for name in ["libc6:i386", "libstdc++-14-dev:i386", "libpython3-dev:i386", "libgl1:i386"] {
        let names = [&[name][..], &native.essential()].concat();
        let requests = Vec::from_iter(names.iter().map(|it| Request::any(it)));
        let mut ours = resolve_multiarch(native, &foreign, &requests).unwrap();
        assign_stages(&mut ours).unwrap();
        assert!(ours.iter().all(|it| it.stage > 0 || it.foreign_arch().is_none()));
        let files = ours.iter().map(|it| it.file.name().to_owned()).collect();
        assert_eq!(Some(files), apt_files(home.path(), &names), "{name}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the mirror and two minutes; scripts/test --all runs it"]
async fn slow_apt_gives_the_same_answer_or_accepts_ours_as_it_is() {
    let home = tempfile::tempdir().unwrap();
    let home = home.path();
    let index = read_debian(home, &[Arch::Amd64]).await.remove(0);

    let mut names: Vec<&str> = index.names().collect();
    names.sort_unstable();
    fastrand::Rng::with_seed(1).shuffle(&mut names);
    // apt takes more than a second for each package.
    let same: usize = thread::scope(|scope| {
        let count = |names: &[&str]| names.iter().filter(|it| agree(home, &index, it)).count();
        let shares = names[..DRAWS].chunks(DRAWS.div_ceil(cores()));
        let threads: Vec<_> = shares.map(|names| scope.spawn(move || count(names))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    println!("{same} of {DRAWS} answers are the same");
    assert!(same >= DRAWS * 95 / 100);
}

/// Returns whether botyard and apt choose the same files for `name`. If they differ, asserts that apt
/// accepts botyard's solution.
fn agree(home: &Path, index: &Index, name: &str) -> bool {
    let requests = [&[name][..], &index.essential()].concat();
    let theirs = apt_files(home, &requests);
    let ours = resolve(index, &requests.iter().map(|it| Request::any(it)).collect::<Vec<_>>());
    let files: Option<BTreeSet<String>> =
        ours.as_ref().ok().map(|all| all.iter().map(|it| it.file.name().to_owned()).collect());
    if files == theirs {
        return true;
    }
    let pins: Vec<_> =
        ours.unwrap().iter().map(|it| format!("{}={}", it.name, it.version)).collect();
    let accepted = apt_files(home, &pins.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(accepted, files, "apt does not accept the answer for {name}");
    let (files, theirs) = (files.unwrap(), theirs.unwrap_or_default());
    println!("{name}: {:?} for apt's {:?}", &files - &theirs, &theirs - &files);
    false
}
