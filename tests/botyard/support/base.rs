//! Base images in the engine, made by Docker from botyard's own small images.

use std::sync::OnceLock;

use super::{Lab, docker, unique_name};

/// Removes what botyard adds to every image, since someone else's base has none of it.
const FORGET_BOTYARD: &str =
    "sed -i /^botyard:/d /etc/passwd /etc/group; cd /; rm -r /work /ccache /botyard /home/botyard";
/// As in Red Hat's minimal images, neither dpkg nor tar remains.
const FORGET_DEBIAN: &str =
    "rm -r /var/lib/dpkg /usr/bin/dpkg* /usr/bin/apt* /usr/bin/tar /etc/os-release
echo ID=almalinux >/etc/os-release";

/// An image of two layers, whose upper layer deletes files. Dropping the value removes the image.
pub struct BaseImage {
    pub tag: String,
}

impl BaseImage {
    /// Makes a base of Debian 13 with dpkg. As in Ubuntu's images, a user already has the id 1000.
    pub fn debian(lab: &Lab) -> Self {
        let user = "echo ubuntu:x:1000:1000::/home/ubuntu:/bin/sh >>/etc/passwd; echo ubuntu:x:1000: >>/etc/group";
        Self::derive(&lab.and_small().build("small"), user)
    }

    /// Makes a base with Python and without dpkg.
    pub fn foreign(lab: &Lab) -> Self {
        static LOCK: OnceLock<String> = OnceLock::new();
        lab.and_built("python", "distro = 'debian:trixie'\npackages = ['python3']", &LOCK);
        Self::derive(&lab.build("python"), FORGET_DEBIAN)
    }

    pub fn derive(parent: &str, script: &str) -> Self {
        let name = unique_name();
        let script =
            shlex::try_quote(&format!("{FORGET_BOTYARD}\necho {name} >/etc/base\n{script}"))
                .unwrap()
                .into_owned();
        docker(&format!("run --name {name} --user 0 --network none {parent} sh -ec {script}")).ok();
        let settings = "--change 'ENV PATH=/opt/base/bin:/usr/local/bin:/usr/bin:/bin' \
            --change 'ENV GITHUB_TOKEN=marker-of-a-base' --change 'ENTRYPOINT [\"false\"]'";
        let base = Self { tag: format!("base-{name}:1") };
        docker(&format!("commit {settings} {name} {}", base.tag)).ok();
        docker(&format!("rm {name}")).ok();
        base
    }
}

impl Drop for BaseImage {
    fn drop(&mut self) {
        docker(&format!("rmi {}", self.tag));
    }
}
