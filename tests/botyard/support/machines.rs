//! Extra hosts for the tests. Each host is a container with its own network namespace, sshd, engine and
//! GPU tree, and without botyard. The hosts and this machine share a network with no outside route.

use std::sync::OnceLock;

use super::{Lab, Master, Outcome, docker, wait_until};

const IMAGE: &str = "distro = 'debian:trixie'
    packages = ['catatonit', 'containernetworking-plugins', 'docker-cli', 'docker.io', 'openssh-server', 'podman', 'procps', 'uidmap']";
const OLDEST_IMAGE: &str = "distro = 'debian:bookworm'
    packages = ['catatonit', 'containernetworking-plugins', 'mount', 'openssh-server', 'podman', 'procps']";
const NEWEST_IMAGE: &str = "distro = 'debian:forky'
    packages = ['docker-cli', 'docker.io', 'mount', 'openssh-server', 'procps']";

/// The privileges that an engine needs inside a container. `--privileged` would also ask for
/// SYS_RESOURCE, which a CI machine may not have.
const POWERS: &str = "--user 0 --cap-add ALL --cap-drop SYS_RESOURCE --cgroupns host \
    --security-opt seccomp=unconfined --security-opt apparmor=unconfined \
    --security-opt systempaths=unconfined --device-cgroup-rule 'a *:* rwm'";

pub struct Machines {
    /// The name of the network, which is also the prefix of each container's name.
    name: String,
    /// This machine's address on that network.
    pub gateway: String,
    count: usize,
}

impl Machines {
    /// Starts `ssh://host-0` and so on, one host for each of `engines`, which are arguments of
    /// `machine.sh`. Host N sees the lab's directory `host-N/` at the path of the lab's `host/`.
    pub fn start(lab: Lab, engines: &[&str]) -> (Lab, Self) {
        static LOCK: OnceLock<String> = OnceLock::new();
        lab.and_built("machine", IMAGE, &LOCK);
        let image = lab.build("machine");
        Self::start_in(lab, &image, engines)
    }

    /// Like `start`, but with the Docker of Debian testing.
    pub fn start_newest(lab: Lab, engines: &[&str]) -> (Lab, Self) {
        let image = lab.write("images/newest-machine.toml", NEWEST_IMAGE).build("newest-machine");
        Self::start_in(lab, &image, engines)
    }

    /// Starts one host with the Podman of Debian 12.
    pub fn start_oldest_podman(lab: Lab) -> (Lab, Self) {
        let image = lab.write("images/oldest-machine.toml", OLDEST_IMAGE).build("oldest-machine");
        Self::start_in(lab, &image, &["podman"])
    }

    fn start_in(lab: Lab, image: &str, engines: &[&str]) -> (Lab, Self) {
        let name = format!("{}-hosts", lab.name);
        docker(&format!("network create --internal {name}")).ok();
        let gateway = ask(&format!(
            "network inspect {name} --format '{{{{(index .IPAM.Config 0).Gateway}}}}'"
        ));
        let machines = Self { name, gateway, count: engines.len() };

        lab.write("ssh/machine.sh", include_str!("machine.sh"));
        lab.sh("for key in key host; do ssh-keygen -q -t ed25519 -N '' -f ssh/$key; done");
        let (root, mut config) = (lab.path("").display().to_string(), String::new());
        for (index, engine) in engines.iter().enumerate() {
            let (Self { name, gateway, .. }, container) = (&machines, machines.container(index));
            lab.sh(&format!("mkdir -p host-{index}"));
            docker(&format!(
                "run --detach --init --name {container} --hostname host-{index} --network {name} {POWERS} \
                 --env GATEWAY={gateway} --tmpfs /run:exec --volume /var/lib/docker --volume /var/lib/containers \
                 --volume '{root}ssh:/keys' --volume '{root}host-{index}:{root}host' {image} sh /keys/machine.sh {engine}"
            ))
            .ok();
            let address = ask(&format!(
                "inspect {container} --format '{{{{range .NetworkSettings.Networks}}}}{{{{.IPAddress}}}}{{{{end}}}}'"
            ));
            config += &format!("Host host-{index} alias-{index}\n  HostName {address}\n");
        }
        config += &format!(
            "Host *\n  User root\n  HostKeyAlias lab\n  IdentityFile \"{root}ssh/key\"\n  IdentitiesOnly yes\n  \
             UserKnownHostsFile \"{root}ssh/known_hosts\"\n"
        );
        lab.write("ssh/config", config)
            .write("ssh/known_hosts", format!("lab {}", lab.read("ssh/host.pub")));
        // ssh finds `~/.ssh` through the password database and ignores HOME, so a wrapper passes `-F`.
        let ssh = lab.sh("command -v ssh");
        lab.write(
            "bin/ssh",
            format!("#!/bin/sh\nexec {} -F '{root}ssh/config' \"$@\"\n", ssh.trim()),
        )
        .sh("chmod +x bin/ssh");

        for (index, engine) in engines.iter().enumerate() {
            let test = match *engine {
                "none" => "test -e /run/sshd.pid",
                "podman" => "podman --remote version",
                "rootless" => "podman --url unix:///run/user/1000/podman.sock version",
                _ => "docker version",
            };
            wait_until("the host is up", || {
                let outcome = machines.exec(index, test);
                let log = || docker(&format!("logs {}", machines.container(index))).stderr;
                assert!(!outcome.stderr.contains("is not running"), "{}", log());
                outcome.status == Some(0)
            });
        }
        (lab.with_own_programs(), machines)
    }

    /// Runs a command on a host through `docker exec`, without ssh.
    pub fn exec(&self, index: usize, command: &str) -> Outcome {
        docker(&format!("exec {} {command}", self.container(index)))
    }

    /// Like `exec`, but in the background. The command's output goes to the container's log.
    pub fn launch(&self, index: usize, command: &str) {
        let script =
            shlex::try_quote(&format!("{command} >/proc/1/fd/1 2>&1")).unwrap().into_owned();
        docker(&format!("exec --detach {} sh -c {script}", self.container(index))).ok();
    }

    /// Returns how many bytes a host receives during `work`.
    pub fn traffic(&self, index: usize, work: impl FnOnce()) -> u64 {
        let count = || {
            self.exec(index, "cat /sys/class/net/eth0/statistics/rx_bytes")
                .ok()
                .stdout
                .trim()
                .parse::<u64>()
                .unwrap()
        };
        let before = count();
        work();
        count() - before
    }

    /// Kills a host's sshd and all its ssh sessions. Everything else on the host keeps running.
    pub fn cut(&self, index: usize) {
        self.exec(index, "pkill -KILL ^sshd").ok();
    }

    pub fn mend(&self, index: usize) {
        self.exec(index, "/usr/sbin/sshd").ok();
    }

    fn container(&self, index: usize) -> String {
        format!("{}-{index}", self.name)
    }
}

fn ask(question: &str) -> String {
    docker(question).ok().stdout.trim().to_owned()
}

impl Drop for Machines {
    fn drop(&mut self) {
        for index in 0..self.count {
            docker(&format!("rm --force --volumes {}", self.container(index)));
        }
        docker(&format!("network rm {}", self.name));
    }
}

impl Lab {
    /// Assigns `each` of the lab's workers to every host, and starts a master on the hosts' network.
    pub fn spread(&self, machines: &Machines, each: usize) -> Master {
        self.assign_hosts(machines, each);
        self.master_for(machines)
    }

    pub fn assign_hosts(&self, machines: &Machines, each: usize) {
        let (file, mut groups) = (self.read("lab.toml"), String::new());
        for host in 0..machines.count {
            let names = Vec::from_iter((0..each).map(|index| self.worker(host * each + index)));
            groups += &format!(
                "\n[[workers]]\nprofile = '{}'\nhost = 'ssh://host-{host}'\nnames = {names:?}\npassword-file = 'secrets/{{name}}'\n",
                self.name
            );
        }
        let (head, _) = file.split_once("[[workers]]").unwrap();
        let head = head.replace("127.0.0.1", &machines.gateway);
        self.write("lab.toml", format!("{head}network = 'host'\n{groups}"));
    }

    /// Starts a master on the hosts' network.
    pub fn master_for(&self, machines: &Machines) -> Master {
        let only_there = format!(
            "\nBuildmasterConfig['protocols']['pb']['port'] = LAB['listen'].replace('0.0.0.0', '{}')\n",
            machines.gateway
        );
        Master::start_with(self, &only_there)
    }
}
