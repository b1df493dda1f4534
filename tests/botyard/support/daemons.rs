//! Real servers on loopback, run from the directories where `scripts/setup` installs them.

use std::fs::File;
use std::net::TcpStream;
use std::process::{Child, Command};

use super::{Lab, free_port, wait_until};

pub(super) const TOOLS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/..");

/// A server process, which is killed when this value is dropped.
pub struct Daemon(Child);

impl Daemon {
    pub fn start(lab: &Lab, command: &str, port: u16) -> Self {
        Self::start_at(lab, command, "127.0.0.1", port)
    }

    pub(super) fn start_at(lab: &Lab, command: &str, address: &str, port: u16) -> Self {
        let (words, log) = (shlex::split(command).unwrap(), format!("{port}.log"));
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stderr(File::create(lab.path(&log)).unwrap());
        let mut daemon = Self(lab.surround(&mut command).spawn().unwrap());
        wait_until("it listens", || {
            assert!(daemon.0.try_wait().unwrap().is_none(), "{}", lab.read(&log));
            TcpStream::connect((address, port)).is_ok()
        });
        daemon
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Debian's `docker-registry`. It accepts the user `lab` with the password `secret`, and `start` writes
/// that login to the lab's Docker settings.
pub struct Registry {
    pub host: String,
    _daemon: Daemon,
}

impl Registry {
    pub fn start(lab: Lab) -> (Lab, Self) {
        Self::start_at(lab, "127.0.0.1")
    }

    pub fn start_at(lab: Lab, address: &str) -> (Lab, Self) {
        Self::start_with(lab, address, "")
    }

    /// Starts a registry on loopback with a certificate from a new authority, which the lab trusts.
    pub fn start_with_tls(lab: Lab) -> (Lab, Self) {
        lab.sh(
            "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
             $new -subj /CN=authority -keyout authority.key -out authority.crt
             $new -subj /CN=registry -keyout registry.key -out registry.crt -CA authority.crt -CAkey authority.key \
               -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
             cat \"${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}\" authority.crt >trusted.crt",
        );
        let trusted = lab.path("trusted.crt");
        let lab = lab.env("SSL_CERT_FILE", trusted.to_str().unwrap());
        Self::start_with(lab, "127.0.0.1", ", tls: {certificate: registry.crt, key: registry.key}")
    }

    /// `more` has further keys for the `http` section of the registry's settings.
    fn start_with(lab: Lab, address: &str, more: &str) -> (Lab, Self) {
        let port = free_port();
        let host = format!("{address}:{port}");
        let settings = format!(
            "{{version: 0.1, log: {{accesslog: {{disabled: true}}}}, http: {{addr: '{host}'{more}}},
               storage: {{filesystem: {{rootdirectory: '{}'}}}}, auth: {{htpasswd: {{realm: lab, path: logins}}}}}}",
            lab.path("registry").display()
        );
        lab.write("registry.yml", settings)
            .write("logins", "lab:$2b$04$uZ1IKZ9dph3AR3QEE7HQQeuOIVvwYCI.bbbyzhsfvhWXOfmFb99Li\n");
        lab.write(
            "docker/config.json",
            format!(r#"{{"auths": {{"{host}": {{"auth": "bGFiOnNlY3JldA=="}}}}}}"#),
        );
        let daemon = Daemon::start_at(
            &lab,
            &format!("'{TOOLS}/registry/usr/bin/docker-registry' serve registry.yml"),
            address,
            port,
        );
        let settings = lab.path("docker");
        (lab.env("DOCKER_CONFIG", settings.to_str().unwrap()), Self { host, _daemon: daemon })
    }
}
