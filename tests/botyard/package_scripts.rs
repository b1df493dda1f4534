//! Packages whose scripts ask questions, fail, or write files that differ from build to build.

use crate::support::{Lab, Repository, Server, Signer, docker, sh_in};

const LICENSED: &str = r#"#!/bin/sh
. /usr/share/debconf/confmodule
db_get vendor/licence
[ "$ACCEPT_EULA $RET" = "Y true" ] || { echo "the licence was not accepted" >&2; exit 1; }
rm /etc/resolv.conf && ln -s ../run/resolv.conf /etc/resolv.conf
"#;

#[test]
fn a_script_gets_the_images_answers_and_its_refusal_is_shown() {
    let (lab, server) = (Lab::on_small(""), Server::start());
    let signer = Signer::new(&lab, &lab.path("images/key.asc"));
    let repository = Repository::new(&lab, &server, "vendor");
    let question =
        "Template: vendor/licence\nType: boolean\nDefault: false\nDescription: Accept?\n";
    repository
        .add(
            "a-licensed 1\nPre-Depends: debconf",
            &[("DEBIAN/preinst", LICENSED), ("DEBIAN/templates", question)],
        )
        .publish_flat(&signer);
    let image = format!(
        "packages = ['a-licensed', 'libc6:i386']\nrepository = [{{ url = '{}', key = {{ path = 'key.asc', fingerprint = '{}' }} }}]\n",
        repository.url, signer.fingerprint
    );
    let refused = lab.extend_small(&image).run("build @").exits(1);
    refused
        .says("the package a-licensed has failed")
        .says("| the licence was not accepted")
        .says("`[install]`");

    let answers =
        "install = { env.ACCEPT_EULA = 'Y', debconf = ['a-licensed vendor/licence boolean true'] }";
    let tag = lab.extend_small(&(image + answers)).build("@");
    let script = "dpkg --audit; apt-get -qq -o Debug::NoLocking=1 check; /lib/ld-linux.so.2 --version | cut -c1-5 | head -1; echo ${ACCEPT_EULA:-unset}";
    assert_eq!(sh_in(&tag, script), "ld.so\nunset\n");
}

#[test]
fn an_image_with_java_has_the_same_bytes_twice_and_its_certificates_work() {
    let lab = Lab::on_small("packages = ['default-jre-headless']");
    let digests = [1, 2].map(|_| {
        let built = lab.run("build @ --json").ok().json();
        let tag = built["tag"].as_str().unwrap();
        assert!(
            sh_in(tag, "keytool -list -cacerts -storepass changeit").contains("trustedCertEntry")
        );
        docker(&format!("rmi {tag}")).ok();
        // Without its distribution layer, the store must install the packages again.
        let layer = built["diff_ids"][0].as_str().unwrap().trim_start_matches("sha256:");
        std::fs::remove_file(format!("{}/home/store/sha256/{layer}", env!("CARGO_TARGET_TMPDIR")))
            .unwrap();
        built["config_digest"].clone()
    });
    assert_eq!(digests[0], digests[1]);
}
