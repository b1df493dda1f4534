//! `also`: one worker that serves the builders of several profiles.

use crate::support::{Lab, Master};

fn lab_with_two_profiles() -> Lab {
    let lab = Lab::with_workers(
        1,
        "limits.ccache = '50GiB'\nenv = { ONLY_FIRST = 'first', LANG = 'POSIX' }",
    );
    lab.write("profiles/bot.sh", r#"echo "first: $ONLY_FIRST,$OWN,$LANG,$VERSION,$BOTYARD_WORK""#)
        .write(
            "profiles/second.sh",
            r#"cd "$BOTYARD_WORK" && echo "second: $ONLY_FIRST,$OWN,$LANG,$VERSION,$PWD"; exit 1"#,
        )
        .write("profiles/second.toml", "image = 'agent'\nscript = 'second.sh'\nenv.OWN = '${HOME}'")
        .write("lab.toml", lab.read("lab.toml") + "also = ['second']\n");
    lab
}

#[test]
fn each_builder_runs_its_own_profiles_script_with_that_profiles_variables() {
    let lab = lab_with_two_profiles();
    let master = Master::start(&lab);
    lab.run("up").ok();
    let (result, log) = master.finish(master.request_builder("second"));
    assert!(
        result == Master::RED && log.contains("second: ,${HOME},C.UTF-8,0,/work/profiles/second"),
        "{log}"
    );
    assert!(log.contains("CCACHE_MAXSIZE=52428800Ki"), "{log}");
    let digest = log.split("BOTYARD_PROFILE=sha256:").nth(1).unwrap();
    assert!(lab.read(&format!("deployed/{}.json", &digest[..64])).contains(r#""name": "second""#));

    let log = master.passes(master.request_builder(&lab.name));
    assert!(log.contains("first: first,,POSIX,0,/work\n"), "{log}");
    lab.write("profiles/second.sh", "true")
        .run("up --dry-run")
        .ok()
        .says("replace")
        .says("profile");
}

#[test]
fn llvm_zorg_gets_one_worker_and_two_builders() {
    let entries = lab_with_two_profiles().run("export buildbot").ok().stdout;
    assert_eq!(entries.matches("max_builds=1").count(), 1, "{entries}");
    assert!(
        entries.contains(r#"script="/botyard/scripts/second""#)
            && entries.contains(r#"script="/botyard/script""#)
    );
}

#[test]
fn a_profile_that_needs_another_container_is_refused() {
    let lab = lab_with_two_profiles();
    for (keys, problem) in [
        ("image = 'llvm'", "does not provide its `image`"),
        ("image = 'agent'\ngrants = ['perf']", "does not provide its `grants`"),
    ] {
        lab.write("profiles/second.toml", format!("script = 'second.sh'\n{keys}"));
        lab.run("check").exits(2).says(problem);
    }
    lab.edit("lab.toml", "'second'", "'secnod'")
        .run("check")
        .exits(2)
        .says("no profile called `secnod`");
}
