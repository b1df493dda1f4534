//! A record with all of its inputs, carried to a machine that can fetch nothing.

use crate::reproduce::verdicts;
use crate::support::{GitServer, Lab, ROCM, Upstream, docker, write_root};

#[test]
fn a_bundle_is_reproduced_with_no_mirror_and_an_empty_store() {
    let lab = Lab::on_small("[[rocm]]\nversion = '6.4.3'\npath = 'rocm'");
    write_root(&lab, "rocm", &ROCM, &lab.name);
    Upstream::new(&lab);
    lab.write(
        "profiles/bot.sh",
        "#!/bin/bash\necho @@@BUILD_STEP $(cat /opt/rocm/share/hip/version)@@@; false",
    );
    let record =
        lab.write("profiles/@.toml", format!("image = '{}'\nscript = 'bot.sh'", lab.name)).fail("");
    lab.run("bundle record.json -o all")
        .ok()
        .says("holds ROCm 6.4.3; a vendor's SDK may not be free");
    docker(&format!("rmi {}", record["image"]["tag"])).ok();

    let offline = |file| lab.stranger(file).env("BOTYARD_MIRROR", "http://127.0.0.1:1");
    lab.stranger("record.json").run("bundle record.json").exits(2).says("cannot get rocm");
    let report = offline("all").run("reproduce all --json").exits(1).json();
    assert_eq!(verdicts(&report), [format!("same {}", lab.name)]);
    assert_eq!(report["config_digest"], record["image"]["config_digest"]);

    lab.sh("head -c 5000000 all >cut; cp all changed; printf botyard | dd of=changed bs=1 seek=5000000 conv=notrunc");
    offline("cut").run("reproduce cut").exits(2).says("cannot read the bundle");
    offline("changed").run("reproduce changed").exits(2).says("is damaged: sha256/");
}

#[test]
fn a_bundle_has_the_sources_of_a_git_server_that_has_gone() {
    let lab = Lab::llvm();
    let (upstream, server) = (Upstream::new(&lab), GitServer::start(&lab));
    upstream.profile_from(&server);
    lab.write("git/llvm-project/llvm/test/bad.test", "RUN: false\n");
    upstream.commit("llvm-project");
    lab.fail("--network host");
    lab.run("bundle record.json -o all").ok();
    drop(server);
    lab.stranger("all")
        .run("reproduce all --network none")
        .exits(1)
        .says("fails the same way  LLVM :: bad.test");
}
