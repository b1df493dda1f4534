//! Real servers on loopback, from where `scripts/setup` puts them.

use std::fs::File;
use std::net::TcpStream;
use std::process::{Child, Command};

use serde_json::Value;

use super::{Lab, Outcome, free_port, wait_until};

const TOOLS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/..");

/// It is killed when this is dropped.
pub struct Daemon(Child);

impl Daemon {
    pub fn start(lab: &Lab, command: &str, port: u16) -> Self {
        Self::start_at(lab, command, "127.0.0.1", port)
    }

    fn start_at(lab: &Lab, command: &str, address: &str, port: u16) -> Self {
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

/// Debian's. It lets in `lab` with the password `secret`, which the lab's Docker settings have.
pub struct Registry {
    pub host: String,
    _daemon: Daemon,
}

impl Registry {
    pub fn start(lab: Lab) -> (Lab, Self) {
        Self::start_at(lab, "127.0.0.1")
    }

    pub fn start_at(lab: Lab, address: &str) -> (Lab, Self) {
        let port = free_port();
        let host = format!("{address}:{port}");
        let settings = format!(
            "{{version: 0.1, log: {{accesslog: {{disabled: true}}}}, http: {{addr: '{host}'}},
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

/// Kubernetes's, with no controller and no node.
pub struct ApiServer {
    port: u16,
    _daemons: [Daemon; 2],
}

impl ApiServer {
    pub fn start(lab: &Lab) -> Self {
        let [clients, peers, port] = [(); 3].map(|()| free_port());
        let (etcd, peers) =
            (format!("http://127.0.0.1:{clients}"), format!("http://127.0.0.1:{peers}"));
        lab.write("tokens", "token,admin,0,system:masters\n").sh("openssl genrsa -out account.key");
        let store = format!(
            "'{TOOLS}/kubernetes/bin/etcd' --listen-client-urls {etcd} --advertise-client-urls {etcd} \
             --listen-peer-urls {peers} --unsafe-no-fsync"
        );
        let api = format!(
            "'{TOOLS}/kubernetes/bin/kube-apiserver' --etcd-servers {etcd} --secure-port {port} \
             --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
             --cert-dir certificates --token-auth-file tokens --service-account-issuer test \
             --service-account-key-file account.key --service-account-signing-key-file account.key \
             --disable-admission-plugins ServiceAccount"
        );
        let server = Self {
            port,
            _daemons: [Daemon::start(lab, &store, clients), Daemon::start(lab, &api, port)],
        };
        wait_until("it is ready", || server.curl("readyz", &[]).status == Some(0));
        server
    }

    /// Strictly, and with the answer's headers, which have its warnings.
    pub fn create(&self, path: &str, object: &Value) -> Outcome {
        self.curl(
            &format!("{path}?fieldValidation=Strict"),
            &["--include", "--json", &object.to_string()],
        )
    }

    fn curl(&self, path: &str, options: &[&str]) -> Outcome {
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--fail-with-body",
            "--insecure",
            "--noproxy",
            "*",
            "--oauth2-bearer",
            "token",
        ]);
        Outcome::of(curl.args(options).arg(format!("https://127.0.0.1:{}/{path}", self.port)))
    }
}
