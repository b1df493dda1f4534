//! Architectures other than the host's, and the use of `linux32` however a container is entered.

use crate::images::AUDIT;
use crate::reproducible::build_twice;
use crate::support::{Lab, Repository, Server, Signer, docker, sh_in};

/// Returns the output of `uname -m` under the image's entry point, `botyard run` and `botyard shell`.
fn machines(lab: &Lab, tag: &str) -> [String; 3] {
    lab.write("profiles/bot.sh", "uname -m");
    lab.write("profiles/@.toml", format!("image = '{}'\nscript = 'bot.sh'", lab.name));
    [
        docker(&format!("run --rm {tag} uname -m")).ok().stdout,
        Lab::log(&lab.run("run @ --json").ok().json()["workers"][0]),
        lab.run("shell @ -- uname -m").ok().stdout,
    ]
}

/// Builds an image with `arch = machine`. Asserts that the image passes the package audit, and that
/// `uname -m` prints `machine` however the container is entered.
#[track_caller]
fn is_sound_as(machine: &str) {
    let lab = Lab::new();
    let tag = lab.build_image(&format!("distro = 'trixie'\narch = '{machine}'"));
    assert_eq!(machines(&lab, &tag), [&*format!("{machine}\n"); 3]);
    assert_eq!(sh_in(&tag, AUDIT), "sound\n");
}

#[test]
fn i386_is_i686_at_every_way_in() {
    is_sound_as("i686");
}

#[test]
fn arm64_is_aarch64_at_every_way_in() {
    is_sound_as("aarch64");
}

/// The test uses Debian 12 because its armhf has 32-bit directory offsets. Under qemu, `readdir` can
/// overflow those offsets, and botyard must avoid that fault.
#[test]
fn armhf_is_arm_at_every_way_in_builds_programs_and_is_reproducible() {
    let lab = Lab::new();
    let tag = build_twice(
        &lab,
        "distro = 'bookworm'\narch = 'armhf'\npackages = ['g++', 'ca-certificates']",
    );
    for machine in machines(&lab, &tag) {
        assert!(["armv7l\n", "armv8l\n"].contains(&&*machine), "{machine}");
    }
    let leaks = "grep -rlF /.botyard /etc /var /usr/bin /usr/sbin 2>&- || true";
    assert_eq!(sh_in(&tag, &format!("{AUDIT}; {leaks}")), "sound\n");

    lab.write(
        "profiles/bot.sh",
        r#"set -e; touch {/work,/tmp}/file{1..500}
        g++ -x c++ -o /work/count - <<END
        #include <dirent.h>
        #include <iostream>
        int main(int, char **words) {
          int files = 0;
          for (DIR *all = opendir(words[1]); dirent *one = readdir(all);) files += *one->d_name == 'f';
          std::cout << files << " files, " << 8 * sizeof(void *) << " bits\n";
        }
END
        ./count /work; ./count /tmp"#,
    );
    let report = lab.run("run @ --json --verbose").ok().json();
    assert_eq!(Lab::log(&report["workers"][0]), "500 files, 32 bits\n".repeat(2));
}

/// The image has only one package, whose `/usr/bin/true` is a binary that no qemu can run.
#[test]
fn an_architecture_that_cannot_run_names_the_way_out() {
    let (source, server) = (Lab::small(), Server::start());
    let lab = Lab::new().env("BOTYARD_MIRROR", &format!("{}/debian", server.url));
    let signer = Signer::new(&lab, &lab.path("key.asc"));
    let mirror = Repository::new(&lab, &server, "debian");
    let busybox =
        source.stored_packages("small").into_iter().find(|(it, _)| it["name"] == "busybox-static");
    server.put("debian/pool/busybox.deb", busybox.unwrap().1);
    for name in ["coreutils", "dpkg", "findutils", "grep", "openssl", "sed", "tar"] {
        mirror.add(&format!("{name} 1"), &[("usr/share/empty", "")]);
    }
    mirror.add("apt 1\nEssential: yes", &[("usr/bin/true", b"\x7fELF for no machine")]);
    let lists = ["amd64", "armhf", "i386"].map(|arch| format!("main/binary-{arch}"));
    mirror.publish(&signer, "trixie", &lists.each_ref().map(String::as_str));

    let key =
        format!("mirror-key = {{ path = 'key.asc', fingerprint = '{}' }}", signer.fingerprint);
    for (arch, complaint) in [("armhf", "no emulator registered"), ("i386", "no 32-bit mode")] {
        lab.write("images/@.toml", format!("distro = 'trixie'\narch = '{arch}'\n{key}"));
        lab.run("build @").exits(3).says(complaint).says("apt-get install qemu-user-static");
    }
}
