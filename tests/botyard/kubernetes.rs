//! Exported manifests, on a real cluster.

use serde_json::{Value, json};

use crate::support::{Cluster, Lab, Machines, Registry, wait_until};

const TEXT: &str = "$(HOSTNAME) $$ no";

fn manifests(lab: &Lab, options: &str) -> Vec<Value> {
    let text = lab.run(&format!("export kubernetes {options}")).ok().stdout;
    text.split("---\n{")
        .skip(1)
        .map(|rest| serde_json::from_str(&format!("{{{rest}")).unwrap())
        .collect()
}

#[test]
fn kube_apiserver_takes_the_manifests_and_admits_their_pods_as_restricted() {
    let lab = Lab::with_workers(2, &format!("gpu.vendor = 'amd'\nenv.TEXT = '{TEXT}'"));
    let (lab, registry) = Registry::start(lab);
    lab.run("export kubernetes").exits(2).says("botyard push agent");
    lab.run(&format!("push agent --registry {}", registry.host)).ok();
    lab.run("export kubernetes").exits(2).says("is a loopback address");
    lab.edit("lab.toml", "127.0.0.1", "master.test");
    lab.edit("lab.toml", &lab.worker(0), "Big_Name").edit(
        "lab.toml",
        "env.",
        "arch = 'gfx90a'\nenv.",
    );
    let cluster = Cluster::start(&lab, "127.0.0.1");

    let mut pods = 0;
    for object in [manifests(&lab, "--device-group 44"), manifests(&lab, "--job @")].concat() {
        cluster.create(&object).ok().never_says("warning:");

        let mut spec = object["spec"]["template"]["spec"].clone();
        if spec.is_null() {
            continue;
        } else if object["kind"] == "StatefulSet" {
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
            let metadata = json!({"generateName": "p"});
            cluster.create(
                &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
            )
        };
        pod(&spec).ok();
        spec["securityContext"]["runAsUser"] = 0.into();
        pod(&spec).says("violates PodSecurity");
        pods += 1;
    }
    assert_eq!(pods, 2);
}

#[test]
fn a_labs_settings_reach_manifests_that_kube_apiserver_takes() {
    let profile = "gpu.vendor = 'intel'\ngrants = ['perf', 'ptrace']\nlimits = { shm = '1GiB', open-files = 4000 }";
    let (lab, registry) = Registry::start(Lab::with_workers(1, profile));
    lab.run(&format!("push agent --registry {}", registry.host)).ok();
    let keys = "uid = 4321\nmounts = [{ from = '/srv/data', to = '/mnt/data' }]\nkubernetes.gpu-resource = 'gpu.intel.com/xe'
        [kubernetes]\nruntime-class = 'gpu'\npull-secret = 'login'\ngpu-resource = 'unused'
        tolerations = [{ key = 'gpu', effect = 'NoSchedule' }, { key = 'team', value = 'llvm' }]\n";
    lab.write("lab.toml", lab.read("lab.toml").replace("127.0.0.1", "master.test") + keys);
    lab.run("export kubernetes").exits(2).says("would ignore the grant `perf`");
    lab.write("lab.toml", lab.read("lab.toml") + "seccomp-directory = 'lab'");

    let (objects, cluster) = (manifests(&lab, ""), Cluster::start(&lab, "127.0.0.1"));
    objects.iter().for_each(|object| drop(cluster.create(object).ok()));
    let pod = &objects[1]["spec"]["template"]["spec"];
    let tolerations = json!([
        {"key": "gpu", "operator": "Exists", "effect": "NoSchedule"},
        {"key": "team", "operator": "Equal", "value": "llvm"},
    ]);
    assert_eq!(
        json!([pod["runtimeClassName"], pod["imagePullSecrets"], pod["tolerations"]]),
        json!(["gpu", [{"name": "login"}], tolerations])
    );
    let filter = pod["securityContext"]["seccompProfile"]["localhostProfile"].as_str().unwrap();
    assert!(lab.read(&filter.replace("lab/", "deployed/")).contains("perf_event_open"));
    for part in [
        "gpu.intel.com/xe",
        "--reuid=4321",
        "SYS_PTRACE",
        "ulimit -n 4000",
        r#""sizeLimit":"1073741824""#,
        "/srv/data",
    ] {
        assert!(pod.to_string().contains(part), "{part} is not in {pod:#}");
    }
    lab.edit("lab.toml", "uid =", "work-directory = '/srv'\nuid =");
    lab.run("export kubernetes").exits(2).says("a cluster would ignore `work-directory`");
}

#[test]
fn a_kubelets_pod_attaches_under_its_name_and_its_stop_loses_no_build_and_a_job_runs() {
    let profile = format!(
        "limits = {{ cores = 1, memory = '1GiB' }}\nenv.TEXT = '{TEXT}'\n\
         secrets = [{{ from = 'private', variable = 'GIVEN' }}, {{ from = 'private', file = '.given' }}]"
    );
    let (lab, machines) = Machines::start(Lab::with_workers(1, &profile), &["docker"]);
    let check = "[[ $GIVEN == marker-* && $(cat ~/.given) == $GIVEN ]] || exit 9";
    lab.write("private", "marker-of-a-pod")
        .write("profiles/bot.sh", format!("{check}\n{}", lab.read("profiles/bot.sh")));
    let (lab, registry) = Registry::start_at(lab, &machines.gateway);
    let master = lab.spread(&machines, 1);
    lab.run(&format!("push agent --host ssh://host-0 --registry {}", registry.host)).ok();
    let cluster = Cluster::start(&lab, &machines.gateway);
    cluster.add_node(&lab, &machines, &registry, 2);

    let worker = lab.worker(0);
    let secret = |suffix: &str, data: Value| {
        let metadata = json!({"name": format!("{}-{suffix}", lab.name)});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})
    };
    let secrets = [
        secret("passwords", json!({&worker: lab.read("secrets/@-0")})),
        secret("secrets", json!({"private": lab.read("private")})),
    ];
    for object in secrets.into_iter().chain(manifests(&lab, "")) {
        cluster.create(&object).ok();
    }
    let pod = format!("api/v1/namespaces/lab/pods/{worker}-0");
    wait_until("it is ready", || cluster.ask("GET", &pod).stdout.contains(r#""ready": true"#));
    assert!(master.is_attached(&worker));

    let on_node = |script: &str| machines.exec(0, &format!("sh -c '{script}'")).status == Some(0);
    let in_pod = |command: &str| {
        on_node(&format!("nsenter --mount --target $(pgrep --oldest --full [a]gent.py) {command}"))
    };
    let held = master.request(&worker, "held");
    wait_until("the build has begun", || in_pod("rm /tmp/held"));
    cluster.ask("DELETE", &pod).ok();
    wait_until("the worker has asked", || on_node("grep -r want.to.shutdown /var/log/pods"));
    assert!(in_pod("setpriv --reuid 1000 touch /tmp/released"));
    let log = master.passes(held);
    assert!(log.contains("BOTYARD_LOCK=sha256:") && log.contains(&format!("TEXT={TEXT}")), "{log}");
    assert!(!log.contains("marker-of-a-pod"), "{log}");

    // The replacement pod attaches under the same worker name.
    master.passes(master.request(&worker, ""));

    cluster.ask("DELETE", &format!("apis/apps/v1/namespaces/lab/statefulsets/{worker}")).ok();
    for object in manifests(&lab, "--job @") {
        cluster.create(&object).ok();
    }
    let job = format!("apis/batch/v1/namespaces/lab/jobs/{}-run", lab.name);
    wait_until("the job has passed", || {
        let said = cluster.ask("GET", &job).ok().never_says(r#""failed": 1"#).stdout;
        said.contains(r#""succeeded": 1"#)
    });
    assert!(on_node("grep -r machine=x86_64 /var/log/pods/*-run-*"));
}
