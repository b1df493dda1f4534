//! A source directory of which a run sends and unpacks only what has changed.

use crate::support::{Lab, Upstream};

/// Lists every path with its type, permissions, target and content.
const LIST: &str =
    r"find . -name .git -prune -o -printf '%p %y %m %l\n' -type f -exec cksum {} + | LC_ALL=C sort";

/// Returns a lab whose LLVM source also has 2,000 files, which make several members of the archive.
fn large_source() -> Lab {
    let lab = Lab::llvm().env("BOTYARD_LOG", "debug");
    Upstream::new(&lab).profile("test-suite = []");
    for number in 0..2000 {
        lab.write(&format!("git/llvm-project/many/{}/{number}", number / 20), format!("{number}"));
    }
    lab
}

#[test]
fn after_any_edit_the_work_volume_has_exactly_the_source() {
    let lab = large_source();
    let in_volume = |script: &str| {
        let script =
            shlex::try_quote(&format!("cd /work/src/llvm; {script}")).unwrap().into_owned();
        let volume = format!("--volume botyard-work-{}-cpu0:/work", lab.name);
        crate::support::docker(&format!("run --rm {volume} {} sh -ec {script}", lab.build("llvm")))
            .ok()
            .stdout
    };
    let run = |edit: &str| {
        let expected = lab.sh(&format!("cd git/llvm-project; {edit}; {LIST}"));
        let outcome = lab.run("run @ --to sources --json").ok();
        assert_eq!(in_volume(LIST), expected, "{edit}");
        let is_updated = Lab::log(&outcome.json()["workers"][0]).contains("Updated /work/src/llvm");
        (outcome.stderr.contains("is_whole=true"), is_updated)
    };
    assert_eq!(run("sleep 3"), (true, false));
    for edit in [
        ":",
        "cp -p many/7/141 old; printf xyz >many/7/141; touch -r old many/7/141",
        "rm -r many/1? many/50/1000; chmod +x many/60/1200; echo new >'many/a b\nc'",
        "rm -r many/70; ln -s 71 many/70; rm many/80/1600; mkdir many/80/1600; echo x >many/80/1600/x",
        "rm -r many/70 many/80; mkdir many/70; echo x >many/70/x; echo x >many/80",
        "rm -rf .git; mkdir -p empty/inner many/90/empty",
        "rm -r empty/inner many/90/1* many/91",
    ] {
        assert_eq!(run(edit), (false, true), "{edit}");
    }

    // A build may leave files in the tree, or change the tree's own files.
    in_volume("mkdir many/2/__pycache__; touch many/2/__pycache__/x stray");
    assert_eq!(run("echo 1 >many/3/60"), (false, true));
    for damage in ["printf xyz >many/30/600", "rm many/31/620"] {
        in_volume(damage);
        assert_eq!(run(":"), (false, false), "{damage}");
    }
}

#[test]
fn the_work_volume_and_the_record_have_the_whole_archive_after_only_changes_were_sent() {
    let lab = large_source();
    let run = |lab: &Lab, message| {
        let report = lab.run("run @ --to sources --json").ok().says(message).json();
        Lab::record(&report["workers"][0])["sources"]["llvm"]["archive"]["sha256"].clone()
    };
    run(&lab, "is_whole=true");
    lab.write("git/llvm-project/many/0/1", "edited");
    let digest = run(&lab, "is_whole=false");
    let script = "cd /work/.archives; sha256sum <llvm.tar.gz; tar -xOf llvm.tar.gz source/many/0/1";
    let shell = lab.run(&format!("shell @ -- sh -c '{script}'")).ok().never_says("is_whole");
    assert_eq!(
        format!("sha256:{}", shell.stdout),
        format!("{}  -\nedited", digest.as_str().unwrap())
    );

    // The archive does not depend on the archives before it.
    assert_eq!(run(&lab.with_empty_store(), ""), digest);
}
