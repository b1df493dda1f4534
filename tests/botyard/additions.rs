//! What an image adds to its distribution: other repositories, files, archives, commands and variables.

use serde_json::Value;

use crate::images::AUDIT;
use crate::support::{Lab, Repository, Server, Signer, docker, sh_in};

#[test]
fn files_archives_commands_and_variables_arrive() {
    let (lab, server) = (Lab::on_small(""), Server::start());
    lab.write("tool-1.0/share/data", "packed\n").write("tree/a b", "copied\n");
    lab.write("images/hello", "#!/bin/sh\necho $GREETING\n");
    let archive = server.path("tool.tar.xz");
    let hash = lab.sh(&format!("tar -cJf '{0}' tool-1.0; sha256sum '{0}'", archive.display()));
    lab.extend_small(&format!(
        r#"env.GREETING = "it's $HOME"
        commands = ["hello >/etc/said; rm -r /etc/issue /usr/share/doc", "ls /sys/class/net >/nets"]
        file = [
            {{ path = "hello", to = "/bin/", executable = true }},
            {{ path = "tree", to = "/home/botyard/tree" }},
            {{ url = "{}/tool.tar.xz", sha256 = "{}", to = "/opt/tool", unpack = true, strip = 1 }},
        ]"#,
        server.url,
        &hash[..64]
    ));
    let script =
        "cat /etc/said ~/tree/* /opt/tool/share/data; grep -c eth /nets || true; readlink /bin
                  stat -c %U ~; test ! -e /etc/issue -a ! -e /usr/share/doc";
    assert_eq!(sh_in(&lab.build("@"), script), "it's $HOME\ncopied\npacked\n0\nusr/bin\nbotyard\n");
}

#[test]
fn a_directory_that_is_replaced_keeps_none_of_its_files() {
    let lab = Lab::on_small(
        r#"commands = [
            "cd /usr/share; rm -r doc perl5 lintian; mkdir perl5; touch doc perl5/$'\\xff'; ln -s perl5 lintian",
            "rm /usr/bin/rev /usr/bin/tac; mkdir /usr/bin/rev",
        ]"#,
    );
    let script =
        "cd /usr/share; ls -b perl5; stat -c %F doc lintian /usr/bin/rev; test ! -e /usr/bin/tac";
    let tag = lab.build("@");
    assert_eq!(sh_in(&tag, script), "\\377\nregular empty file\nsymbolic link\ndirectory\n");
    lab.run(&format!("diff {} {tag}", lab.build("small")))
        .ok()
        .says("- /usr/share/perl5/Debconf/Log.pm")
        .says("- /usr/share/doc/bash/copyright")
        .never_says(".wh.");
}

#[test]
fn a_file_does_not_take_a_directorys_place() {
    let lab = Lab::on_small("file = [{ path = 'note', to = '/opt' }]");
    lab.write("note", "").run("build @").exits(2).says("cannot replace the directory /opt");
}

#[test]
fn a_command_that_fails_shows_its_output_and_gives_no_image() {
    let lab = Lab::on_small("commands = ['echo no luck | cat; false | true; echo on']");
    lab.run("build @").exits(1).says("Running echo no luck").says("| no luck").never_says("| on");
    assert_eq!(docker(&format!("images --quiet botyard/{}", lab.name)).ok().stdout, "");
}

#[test]
fn no_archive_writes_outside_its_root() {
    let lab = Lab::on_small("");
    lab.sh("mkdir a b b/link; ln -s /etc a/link; touch b/link/passwd outside
            tar -cf link.tar -C a link -C ../b link/passwd; cd a; tar -cPf ../up.tar ../outside");
    for archive in ["link.tar", "up.tar"] {
        for image in [
            format!("file = [{{ path = '{archive}', to = '/opt/a', unpack = true }}]"),
            format!("rocm = [{{ version = '6.4.3', path = '{archive}' }}]"),
        ] {
            lab.extend_small(&image).run("build @").exits(2);
        }
    }
    lab.run("build @").exits(2).says("leaves the archive's root");

    lab.extend_small("file = [{ path = 'a', to = '/opt/a' }, { path = 'b', to = '/opt/a' }]");
    assert_eq!(sh_in(&lab.build("@"), "grep -c ^root: /etc/passwd"), "1\n");
}

#[test]
fn an_oci_archive_holds_the_same_image() {
    let lab = Lab::on_small("commands = ['touch /made']");
    let built = lab.run("build @ --output out/image.tar --json").ok().json();
    let tag = built["tag"].as_str().unwrap();
    lab.run("build @ --output out").exits(2).says("needs a plain file");
    lab.sh(r#"cd out; tar -xf image.tar; test -s oci-layout; cd blobs/sha256
              for blob in *; do echo "$blob  $blob"; done | sha256sum --check"#);
    let read = |path: &str| serde_json::from_str::<Value>(&lab.read(path)).unwrap();
    let index = read("out/index.json");
    let manifest = index["manifests"][0]["digest"].as_str().unwrap().replace(':', "/");
    assert_eq!(read(&format!("out/blobs/{manifest}"))["config"]["digest"], built["config_digest"]);
    lab.run(&format!("diff out/image.tar {tag}")).ok().says("no difference");
    docker(&format!("rmi {tag}")).ok();
    docker(&format!("load --input '{}'", lab.path("out/image.tar").display())).ok();
    assert_eq!(sh_in(tag, "ls /made"), "/made\n");
}

/// The server has Ubuntu's layout, but Debian's packages. The main archive serves amd64, and the ports
/// archive serves the other architectures. A package that is in neither pool comes from Launchpad.
#[test]
fn ubuntu_is_read_from_its_archive_its_ports_and_launchpad() {
    let (source, server) = (Lab::small(), Server::start());
    let lab = Lab::new()
        .env("BOTYARD_MIRROR", &format!("{}/ubuntu", server.url))
        .env("BOTYARD_SNAPSHOT", &server.url);
    let signer = Signer::new(&lab, &lab.path("key.asc"));
    let [archive, ports] = ["ubuntu", "ubuntu-ports"].map(|it| Repository::new(&lab, &server, it));
    for (package, file) in source.stored_packages("small") {
        server.put(&format!("ubuntu/pool/{}.deb", package["name"].as_str().unwrap()), file);
    }
    for name in
        ["busybox-static", "coreutils", "dpkg", "findutils", "grep", "openssl", "sed", "tar"]
    {
        ports.add(&format!("{name} 1"), &[("usr/share/empty", "")]);
    }
    archive.publish(&signer, "noble", &["main/binary-amd64", "universe/binary-amd64"]);
    ports.publish(&signer, "noble", &["main/binary-arm64", "universe/binary-arm64"]);
    archive.add("fix 2", &[("etc/fixed", &lab.name)]);
    archive.publish(&signer, "noble-security", &["universe/binary-amd64"]);
    let fix = std::fs::read(server.path("ubuntu/pool/fix_2_all.deb")).unwrap();
    server.put("ubuntu/+archive/primary/+files/fix_2_all.deb", fix);
    std::fs::remove_file(server.path("ubuntu/pool/fix_2_all.deb")).unwrap();

    let tag = lab.build_image(&format!(
        "distro = 'Ubuntu:24.04'\narch = 'amd64'\npackages = ['fix']\n\
         mirror-key = {{ path = 'key.asc', fingerprint = '{}' }}",
        signer.fingerprint
    ));
    let said = sh_in(&tag, &format!("{AUDIT}; head -n1 /etc/apt/sources.list; cat /etc/fixed"));
    let line = "deb http://archive.ubuntu.com/ubuntu noble main universe";
    assert_eq!(said, format!("sound\n{line}\n{}", lab.name));
    assert_eq!(lab.lock("@")["installer"]["arm64"][0]["repository"], "ubuntu-ports");
    assert_eq!(server.times_asked("ubuntu/20261201T100000Z/pool/fix_2_all.deb"), 1);
}

#[test]
fn debians_testing_is_sound() {
    let lab = Lab::new();
    assert_eq!(sh_in(&lab.build_image("distro = 'debian:testing'"), AUDIT), "sound\n");
}
