//! Images from Debian's real packages.

use crate::support::{Lab, docker, sh_in};

pub const AUDIT: &str = "dpkg --audit; apt-get -qq -o Debug::NoLocking=1 check; echo sound";

#[test]
fn dpkg_and_apt_find_nothing_wrong_in_debian_13() {
    assert_eq!(sh_in(&Lab::llvm().build("llvm"), AUDIT), "sound\n");
}

#[test]
fn debian_12_is_sound_and_its_scripts_see_proc() {
    let lab = Lab::new();
    // OpenJDK's scripts refuse to run without /proc.
    let tag = lab.build_image("distro = 'debian:12'\npackages = ['openjdk-17-jre-headless']");
    let said = sh_in(&tag, &format!("{AUDIT}; cat /etc/debian_version; java -version"));
    assert!(said.starts_with("sound\n12."), "{said}");
}

#[test]
fn an_image_has_an_unprivileged_user_and_nothing_of_the_installer() {
    let tag = Lab::small().build("small");
    let script = "id -un; touch /work/a /ccache/a ~/a; touch /etc/a 2>&- || echo denied
                  find / -xdev -name '*busybox*' -o -name '.botyard*' -o -name '*.deb' \
                         -o -name policy-rc.d 2>/dev/null || true";
    assert_eq!(sh_in(&tag, script), "botyard\ndenied\n");
    docker(&format!("inspect {tag}")).ok().says(r#""botyard.kind": "image""#);
}

#[test]
fn an_unknown_package_is_shown_at_its_line() {
    let lab = Lab::small();
    lab.write("images/small.toml", "distro = 'trixie'\npackages = ['ninja-biuld']");
    let lock = lab.read("images/small.lock");
    lab.run("lock small").exits(2).says("small.toml:2:").says("did you mean `ninja-build`?");
    assert_eq!(lab.read("images/small.lock"), lock);
}

#[test]
fn packages_that_cannot_be_installed_together_are_named() {
    let lab = Lab::small();
    lab.write("images/small.toml", "distro = 'trixie'\npackages = ['postfix', 'exim4']");
    lab.run("lock small").exits(2).says("exim4 -> ").says("conflicts with postfix");
}

/// Every image is untagged for a moment while it is being removed.
#[test]
fn an_image_of_ours_that_has_lost_its_tag_is_not_in_the_way() {
    let lab = Lab::on_small("commands = ['touch /new']");
    let untagged = lab.sh("tar -c images | docker import --change 'LABEL botyard.kind=image' -");
    let built = lab.run("build @");
    docker(&format!("rmi {untagged}")).ok();
    built.ok();
}
