//! A real Kubernetes cluster: an API server, and a node if the test needs one.

use std::process::Command;

use serde_json::{Value, json};

use super::daemons::TOOLS;
use super::{Daemon, Lab, Machines, Outcome, Registry, free_port, wait_until};

const TOKEN: &str = "token";

/// A cluster with the namespace `lab`, which enforces the `restricted` Pod Security Standard.
pub struct Cluster {
    url: String,
    _daemons: [Daemon; 2],
}

impl Cluster {
    pub fn start(lab: &Lab, address: &str) -> Self {
        let [clients, peers, port] = [(); 3].map(|()| free_port());
        let (etcd, peers) =
            (format!("http://127.0.0.1:{clients}"), format!("http://127.0.0.1:{peers}"));
        lab.write("tokens", format!("{TOKEN},admin,0,system:masters\n"));
        lab.sh("openssl genrsa -out account.key");
        let store = format!(
            "'{TOOLS}/kubernetes/bin/etcd' --listen-client-urls {etcd} --advertise-client-urls {etcd} \
             --listen-peer-urls {peers} --unsafe-no-fsync"
        );
        let api = format!(
            "'{TOOLS}/kubernetes/bin/kube-apiserver' --etcd-servers {etcd} --secure-port {port} \
             --bind-address {address} --advertise-address {address} --endpoint-reconciler-type none \
             --cert-dir certificates --token-auth-file tokens --service-account-issuer test \
             --service-account-key-file account.key --service-account-signing-key-file account.key \
             --disable-admission-plugins ServiceAccount"
        );
        let cluster = Self {
            url: format!("https://{address}:{port}"),
            _daemons: [
                Daemon::start(lab, &store, clients),
                Daemon::start_at(lab, &api, address, port),
            ],
        };
        wait_until("it is ready", || cluster.ask("GET", "readyz").status == Some(0));
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let namespace = json!({"metadata": {"name": "lab", "labels": labels}});
        cluster.post("api/v1/namespaces", &namespace).ok();
        cluster
    }

    /// Makes the first of `machines` the cluster's node, and creates `volumes` persistent volumes on it.
    pub fn add_node(&self, lab: &Lab, machines: &Machines, registry: &Registry, volumes: usize) {
        let access = json!({
            "clusters": [{"name": "it", "cluster": {"server": self.url, "insecure-skip-tls-verify": true}}],
            "users": [{"name": "it", "user": {"token": TOKEN}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        });
        lab.write("host-0/kubeconfig", access.to_string());
        lab.write("host-0/node.sh", include_str!("node.sh")).sh(&format!(
            "for it in kubelet kube-controller-manager kube-scheduler; do ln '{TOOLS}/kubernetes/bin/'$it host-0; done
             cp docker/config.json host-0"
        ));
        let script = lab.path("host/node.sh");
        machines.launch(0, &format!("env REGISTRY={} sh '{}'", registry.host, script.display()));

        for index in 0..volumes {
            let path = format!("/var/lib/containers/volume-{index}");
            machines.exec(0, &format!("mkdir {path}")).ok();
            let anywhere =
                json!({"matchExpressions": [{"key": "kubernetes.io/os", "operator": "Exists"}]});
            let spec = json!({
                "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Ti"}, "local": {"path": path},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
            });
            let volume = json!({"metadata": {"generateName": "volume"}, "spec": spec});
            self.post("api/v1/persistentvolumes", &volume).ok();
        }
    }

    /// Creates the object in the namespace `lab`.
    pub fn create(&self, object: &Value) -> Outcome {
        let [api, kind] = ["apiVersion", "kind"].map(|key| object[key].as_str().unwrap());
        let root = if api == "v1" { "api" } else { "apis" };
        self.post(&format!("{root}/{api}/namespaces/lab/{}s", kind.to_lowercase()), object)
    }

    pub fn ask(&self, method: &str, path: &str) -> Outcome {
        self.curl(path, &["--request", method])
    }

    /// Posts the object with strict validation. The output includes the response's headers, because they
    /// carry the server's warnings.
    fn post(&self, path: &str, object: &Value) -> Outcome {
        let path = format!("{path}?fieldValidation=Strict");
        self.curl(&path, &["--include", "--json", &object.to_string()])
    }

    fn curl(&self, path: &str, options: &[&str]) -> Outcome {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--fail-with-body", "--insecure", "--noproxy", "*"]);
        curl.args(["--oauth2-bearer", TOKEN]).args(options);
        Outcome::of(curl.arg(format!("{}/{path}", self.url)))
    }
}
