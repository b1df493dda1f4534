//! Exports a lab as Kubernetes manifests. Each group becomes a StatefulSet, whose pods take the group's
//! worker names in order. A single run becomes a Job.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use super::pod::Bot;
use crate::config::{Directory, Lab, Loaded, Name};
use crate::deployed;
use crate::error::{Error, Result};
use crate::fleet::agent;
use crate::run::secrets;
use crate::store::Digest;
use crate::ui;

/// How long a terminating pod may take to finish its build.
const GRACE_PERIOD_SECONDS: u32 = 12 * 3600;
const PASSWORDS_PATH: &str = "/etc/botyard-passwords";

/// Lays out the agent's files as in a worker on a container engine. The ordinal at the end of the pod's
/// host name selects the settings and the password.
const SET_UP: &str = r#"set -e; number=${HOSTNAME##*-}; cd /botyard; mkdir -p agent bin; rm -f agent/drain
ln -sf /etc/botyard/script .; ln -sf "$0" bin/python; ln -sf /etc/botyard/*.py /etc/botyard/probe.sh agent
ln -sf "/etc/botyard/$number.json" agent/settings.json
tr -d '\r\n' <"/etc/botyard-passwords/$number" >agent/password; cd /work
"#;
/// The `preStop` hook. The hook never returns: the container stops when the agent exits, which kills
/// the hook.
const DRAIN: &str = "touch /botyard/agent/drain; exec sleep infinity";
const RUN: &str = "bash /etc/botyard/probe.sh && exec /etc/botyard/script";

pub struct Cluster<'a> {
    pub directory: &'a Directory,
    pub lab: &'a Loaded<Lab>,
    pub device_groups: &'a [u32],
}

impl Cluster<'_> {
    pub fn workers(&self) -> Result<String> {
        let groups = (0..self.lab.workers.len()).map(|index| self.group(index));
        Ok(yaml(groups.collect::<Result<Vec<_>>>()?.concat()))
    }

    fn group(&self, index: usize) -> Result<[Value; 2]> {
        let (lab, group) = (self.lab, &self.lab.workers[index]);
        let (master, mut bot) = (lab.master_of(group), Bot::of_group(self.directory, lab, index)?);
        if master.is_loopback() {
            let error = Error::input(format!(
                "a pod cannot reach the master at {master}, which is a loopback address"
            ))
            .hint("set `master` to an address that the cluster can reach");
            return Err(error.at(lab
                .place_of(&["workers", &index.to_string(), "master"])
                .or(lab.place_of(&["master"]))));
        }
        if let Some(source) = bot.local_source() {
            ui::warn(format_args!(
                "a pod cannot get the source `{source}`, so `{}` suits only a builder with its own steps",
                group.profile
            ));
        }
        deployed::keep(self.directory, &bot.lock, &bot.profile, &bot.script)?;
        let provenance = agent::provenance(
            lab,
            bot.pushed.config_digest,
            &bot.lock,
            (&bot.profile, &bot.script),
        );
        let mut info = vec![
            ("admin", lab.admin.to_string()),
            ("host", format!("A Kubernetes pod, in {}", bot.pushed.reference)),
        ];
        info.extend(bot.gpu_arch.iter().map(|arch| ("gpu_arch", arch.to_string())));
        info.extend(
            bot.lock.image.sdks().next().map(|_| ("test_suite_externals", "/Externals".to_owned())),
        );
        info.extend(provenance.clone());
        agent::amend(
            &mut bot.container.env,
            &bot.share,
            (&bot.profile, &bot.lock.image),
            provenance,
        );
        let launch = format!("{SET_UP}{}", agent::LAUNCH);
        bot.container.command =
            ["/bin/bash", "-c", &launch, agent::PYTHON].map(String::from).into();

        let mut files = json!({"script": bot.script.text, "probe.sh": bot.probe()});
        agent::MODULES.iter().for_each(|(name, text)| files[name] = json!(text));
        for (number, name) in group.names.iter().enumerate() {
            files[format!("{number}.json")] =
                agent::settings(name, master, (&bot.profile, &bot.share), info.clone())
                    .to_string()
                    .into();
        }
        let name = object_name(&group.names[0]);
        let mut pod = self.pod(&bot, &name)?;
        let keys = group
            .names
            .iter()
            .enumerate()
            .map(|(number, name)| json!({"key": name, "path": number.to_string()}));
        let secret = json!({"secretName": object_name(&format!("{}-passwords", lab.name)), "items": Vec::from_iter(keys)});
        append(&mut pod["volumes"], json!({"name": "passwords", "secret": secret}));
        append(
            &mut pod["containers"][0]["volumeMounts"],
            json!({"name": "passwords", "mountPath": PASSWORDS_PATH, "readOnly": true}),
        );
        pod["containers"][0]["lifecycle"] =
            json!({"preStop": {"exec": {"command": ["/bin/sh", "-c", DRAIN]}}});
        // A roll goes on to the next pod only when the master has this one.
        pod["containers"][0]["readinessProbe"] =
            json!({"exec": {"command": ["test", "-e", "/botyard/agent/attached"]}});
        pod["terminationGracePeriodSeconds"] = GRACE_PERIOD_SECONDS.into();

        let labels = json!({"botyard.kind": "worker", "botyard.group": name});
        let spec = json!({
            "replicas": group.names.len(),
            "serviceName": name,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": labels},
            // A pod is replaced when its template changes, and not when its ConfigMap does.
            "template": {"metadata": {"labels": labels, "annotations": {"botyard.files": Digest::of_value(&files)}}, "spec": pod},
            "volumeClaimTemplates": [{"metadata": {"name": "ccache"}, "spec": bot.claim()}],
        });
        Ok([
            object("v1", "ConfigMap", &name, "data", files),
            object("apps/v1", "StatefulSet", &name, "spec", spec),
        ])
    }

    /// Returns the pod with the profile's secrets mounted. They come from the Secret `LAB-secrets`,
    /// whose keys are the secret files' names.
    fn pod(&self, bot: &Bot, name: &str) -> Result<Value> {
        let mut pod = bot.pod(name, self.device_groups);
        let mut files = BTreeMap::new();
        for source in &bot.profile.secrets {
            let key = source.from.rsplit('/').next().unwrap_or_default();
            if let Some(other) =
                files.insert(key, &source.from).filter(|other| **other != source.from)
            {
                return Err(Error::input(format!(
                    "{other} and {} would have one key in the Secret",
                    source.from
                ))
                .hint("rename one of the files"));
            }
            let (directory, path) = secrets::place(&source.delivery()?);
            let mount = json!({"name": "secrets", "mountPath": Path::new(directory).join(path), "subPath": key, "readOnly": true});
            append(&mut pod["containers"][0]["volumeMounts"], mount);
        }
        if !files.is_empty() {
            // Listing the keys in `items` keeps the pod from starting while a key is missing.
            let items = Vec::from_iter(files.keys().map(|key| json!({"key": key, "path": key})));
            let name = object_name(&format!("{}-secrets", self.lab.name));
            append(
                &mut pod["volumes"],
                json!({"name": "secrets", "secret": {"secretName": name, "items": items, "defaultMode": 0o440}}),
            );
        }
        Ok(pod)
    }

    /// Renders one run as a Job, with the limits and the architecture of the first group that uses the
    /// profile.
    pub fn job(&self, profile: &Name) -> Result<String> {
        let index = self.lab.workers.iter().position(|group| group.profile == *profile);
        let index = index.ok_or_else(|| {
            Error::input(format!("no group of the lab has the profile `{profile}`"))
        })?;
        let mut bot = Bot::of_group(self.directory, self.lab, index)?;
        if let Some(source) = bot.local_source() {
            return Err(Error::input(format!("a pod cannot get the source `{source}`"))
                .hint("take the source from a git server"));
        }
        bot.container.command = secrets::with_variables(
            &bot.profile,
            ["/bin/bash", "-c", RUN].map(String::from).into(),
        );
        let name = object_name(&format!("{profile}-run"));
        let mut pod = self.pod(&bot, &name)?;
        append(
            &mut pod["volumes"],
            json!({"name": "ccache", "persistentVolumeClaim": {"claimName": name}}),
        );
        pod["restartPolicy"] = "Never".into();
        Ok(yaml(vec![
            object(
                "v1",
                "ConfigMap",
                &name,
                "data",
                json!({"script": bot.script.text, "probe.sh": bot.probe()}),
            ),
            object("v1", "PersistentVolumeClaim", &name, "spec", bot.claim()),
            object(
                "batch/v1",
                "Job",
                &name,
                "spec",
                json!({"backoffLimit": 0, "template": {"spec": pod}}),
            ),
        ]))
    }
}

/// Returns a valid object name. A StatefulSet's name is limited to 52 letters, digits and dashes. A
/// name that has to be changed gets a digest as a suffix, so that it stays unique.
fn object_name(text: &str) -> String {
    let sanitized = format!("{:.39}", text.to_lowercase().replace(['_', '.'], "-"));
    if sanitized == text && !sanitized.ends_with('-') {
        sanitized
    } else {
        format!("{sanitized}-{}", Digest::of(text.as_bytes()).short())
    }
}

fn object(api: &str, kind: &str, name: &str, key: &str, body: Value) -> Value {
    json!({"apiVersion": api, "kind": kind, "metadata": {"name": name}, key: body})
}

fn append(list: &mut Value, item: Value) {
    list.as_array_mut().expect("a pod has that list").push(item);
}

/// JSON is YAML, and has no `no` or `1e3` that a reader could take for other than text.
fn yaml(objects: Vec<Value>) -> String {
    objects.iter().map(|object| format!("---\n{object:#}\n")).collect()
}
