//! Exported manifests, on a real API server; and their container, on the engine.

use serde_json::{Value, json};

use crate::support::{ApiServer, Lab, Master, Registry, docker, wait_until};

const TEXT: &str = "$(HOSTNAME) $$ no";

fn pushed(lab: Lab) -> (Lab, Registry) {
    let (lab, registry) = Registry::start(lab);
    lab.run("export kubernetes").exits(2).says("botyard push agent");
    lab.run(&format!("push agent --registry {}", registry.host)).ok();
    lab.run("export kubernetes").exits(2).says("would be itself");
    lab.edit("lab.toml", "127.0.0.1", "master.test");
    (lab, registry)
}

fn manifests(lab: &Lab, options: &str) -> Vec<Value> {
    let text = lab.run(&format!("export kubernetes {options}")).ok().stdout;
    text.split("---\n{")
        .skip(1)
        .map(|rest| serde_json::from_str(&format!("{{{rest}")).unwrap())
        .collect()
}

#[test]
fn kube_apiserver_takes_the_manifests_and_admits_their_pods_as_restricted() {
    let (lab, _registry) =
        pushed(Lab::with_workers(2, &format!("gpu.vendor = 'amd'\nenv.TEXT = '{TEXT}'")));
    lab.edit("lab.toml", &lab.worker(0), "Big_Name").edit(
        "lab.toml",
        "env.",
        "arch = 'gfx90a'\nenv.",
    );
    let server = ApiServer::start(&lab);
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    server
        .create("api/v1/namespaces", &json!({"metadata": {"name": "lab", "labels": labels}}))
        .ok();

    let mut pods = 0;
    for object in [manifests(&lab, "--device-group 44"), manifests(&lab, "--job @")].concat() {
        let (api, kind) =
            (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap());
        let root = if api == "v1" { "api" } else { "apis" };
        let path = format!("{root}/{api}/namespaces/lab/{}s", kind.to_lowercase());
        server.create(&path, &object).ok().never_says("warning:");

        let mut spec = object["spec"]["template"]["spec"].clone();
        if spec.is_null() {
            continue;
        } else if kind == "StatefulSet" {
            spec["volumes"]
                .as_array_mut()
                .unwrap()
                .push(json!({"name": "ccache", "persistentVolumeClaim": {"claimName": "c"}}));
        }
        assert_eq!(spec["containers"][0]["resources"]["limits"]["amd.com/gpu"], "1");
        assert_eq!(spec["nodeSelector"]["botyard.gpu-arch"], "gfx90a");
        assert!(
            !object.to_string().contains("s3cret")
                && spec.to_string().contains("$$(HOSTNAME) $$$$ no")
        );
        let pod = |spec: &Value| {
            server.create(
                "api/v1/namespaces/lab/pods",
                &json!({"metadata": {"generateName": "p"}, "spec": spec}),
            )
        };
        pod(&spec).ok();
        spec["securityContext"]["runAsUser"] = 0.into();
        pod(&spec).says("violates PodSecurity");
        pods += 1;
    }
    assert_eq!(pods, 2);
}

/// The test does a kubelet's part.
#[test]
fn a_kube_pods_container_attaches_under_its_name_and_its_stop_drains() {
    let lab = Lab::with_workers(2, "");
    let master = Master::start(&lab);
    let (lab, _registry) = pushed(lab);
    let [files, set] = &manifests(&lab, "")[..] else { panic!() };
    for (name, text) in files["data"].as_object().unwrap() {
        lab.write(&format!("pod/botyard/{name}"), text.as_str().unwrap());
    }
    lab.write("pod/botyard-passwords/1", lab.read("secrets/@-1")).sh("chmod -R 755 pod");

    let container = &set["spec"]["template"]["spec"]["containers"][0];
    let word = |value: &Value| {
        shlex::try_quote(&value.as_str().unwrap().replace("$$", "$")).unwrap().into_owned()
    };
    let words = |list: &Value| Vec::from_iter(list.as_array().unwrap().iter().map(word)).join(" ");
    let env = container["env"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("--env {}={} ", word(&it["name"]), word(&it["value"])));
    let (name, folder) = (&lab.name, lab.path("pod"));
    docker(&format!(
        "run --detach --init --name {name} --hostname set-1 --network host --add-host master.test:127.0.0.1 \
         --label botyard.lab={name} --label botyard.worker={} --cap-drop ALL {} \
         --volume '{2}/botyard:/etc/botyard:ro' --volume '{2}/botyard-passwords:/etc/botyard-passwords:ro' {3} {4}",
        lab.worker(1),
        String::from_iter(env),
        folder.display(),
        lab.build("agent"),
        words(&container["args"])
    ))
    .ok();
    let is_ready =
        format!("exec {name} {}", words(&container["readinessProbe"]["exec"]["command"]));
    wait_until("it is ready", || docker(&is_ready).status == Some(0));

    let request = lab.hold(&master, 1);
    docker(&format!(
        "exec --detach {name} {}",
        words(&container["lifecycle"]["preStop"]["exec"]["command"])
    ))
    .ok();
    wait_until("the worker has asked", || lab.is_asked_to_leave(1));
    lab.release(1);
    assert!(master.passes(request).contains("BOTYARD_LOCK=sha256:"));
    assert_eq!(docker(&format!("wait {name}")).ok().stdout, "0\n");
}
