//! Exports a lab as Kubernetes manifests. Each group becomes a StatefulSet, whose pods take the group's
//! worker names in order. A single run becomes a Job.

use std::collections::BTreeMap;
use std::path::Path;

use super::bot::Bot;
use super::manifest::{
    JobSpec, KeyToPath, LabelSelector, Lifecycle, Object, ObjectBody, ObjectMeta, PodSpec,
    StatefulSetSpec, Template, VolumeMount, VolumeSource, string_map, to_yaml,
};
use super::pod::seccomp_file;
use crate::config::{DEPLOYED, Directory, Lab, Loaded, Name, Notify, WorkerName};
use crate::deployed;
use crate::engine::{self, Label};
use crate::error::{Error, Result};
use crate::files::replace_file;
use crate::fleet::agent;
use crate::run::secrets;
use crate::store::Digest;
use crate::ui;

/// How long a terminating pod may take to finish its build.
const GRACE_PERIOD_SECONDS: u32 = 12 * 3600;
const PASSWORDS_PATH: &str = "/etc/botyard-passwords";

/// Lays out the agent's files as in a worker on a container engine. The ordinal at the end of the pod's
/// host name selects the settings and the password.
const SET_UP: &str = r#"set -e; number=${HOSTNAME##*-}; cd /botyard; mkdir -p agent bin scripts shared; rm -f agent/drain
ln -sf /etc/botyard/script .; ln -sf /etc/botyard/python bin; ln -sf /etc/botyard/*.py /etc/botyard/probe.sh agent
for file in /etc/botyard/*.script; do name=${file##*/}; [[ ! -e $file ]] || ln -sf $file scripts/${name%.*}; done
ln -sf "/etc/botyard/$number.json" agent/settings.json
for file in /etc/botyard{,-passwords}/notify; do [[ ! -e $file ]] || ln -sf $file agent; done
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
        let mut objects = Vec::new();
        for index in 0..self.lab.workers.len() {
            objects.extend(self.group(index)?);
        }
        Ok(to_yaml(&objects))
    }

    fn group(&self, index: usize) -> Result<[Object; 2]> {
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
        let digests = deployed::Digests::of(&bot.lock, &bot.profile, &bot.script);
        let provenance = agent::provenance(lab, bot.pushed.config_digest, digests);
        let mut info = vec![
            ("admin", lab.admin.to_string()),
            ("host", format!("A Kubernetes pod, in {}", bot.pushed.reference)),
        ];
        info.extend(bot.gpu_arch.iter().map(|arch| ("gpu_arch", arch.to_string())));
        info.extend(
            bot.lock.image.sdks().next().map(|_| ("test_suite_externals", "/Externals".to_owned())),
        );
        info.extend(provenance.clone());
        agent::add_worker_variables(
            &mut bot.container.env,
            &bot.share,
            (&bot.profile, &bot.lock.image),
            provenance,
        );
        let launch = format!("{}{SET_UP}{}", bot.set_limits(), agent::LAUNCH);
        bot.container.command =
            ["/bin/bash", "-c", &launch, bot.lock.image.python()].map(String::from).into();

        let mut files = bot.scripts();
        files.extend(string_map(agent::MODULES));
        files.insert("python".to_owned(), agent::python_command(&bot.lock.image));
        if let Some(Notify::Url(url)) = &lab.notify {
            files.insert("notify".to_owned(), url.to_string());
        }
        let mut extras = BTreeMap::new();
        for (profile, script) in &bot.extras {
            deployed::keep(self.directory, &bot.lock, profile, script)?;
            files.insert(format!("{}.script", profile.name), script.text.clone());
            let mut env = bot.container_of(profile)?.env;
            let digests = deployed::Digests::of(&bot.lock, profile, script);
            let provenance = agent::provenance(lab, bot.pushed.config_digest, digests);
            agent::add_worker_variables(
                &mut env,
                &bot.share,
                (profile, &bot.lock.image),
                provenance,
            );
            extras.insert(
                profile.name.clone(),
                agent::changes_for_extra(&bot.container.env, env, &profile.name, &bot.lock),
            );
        }
        let (share, secrets) = (&bot.share, &bot.deliveries()?);
        for (number, name) in group.names.iter().enumerate() {
            let settings = agent::Settings {
                lab: &lab.name,
                name,
                master,
                share,
                secrets,
                info: &info,
                extras: &extras,
            };
            files.insert(format!("{number}.json"), settings.to_json().to_string());
        }
        let name = object_name(&group.names[0]);
        let pod = self.worker_pod(&bot, &name, &group.names)?;

        let labels = engine::labels("worker", &[(Label::Group, &name)]);
        // Kubernetes replaces a pod when its template changes, but not when its ConfigMap does. The
        // template therefore includes a digest of the ConfigMap's files.
        let annotations = [(Label::Files.key(), Digest::of_value(&files).to_string())].into();
        let spec = StatefulSetSpec {
            replicas: group.names.len(),
            service_name: name.clone(),
            pod_management_policy: "Parallel",
            selector: LabelSelector { match_labels: labels.clone() },
            template: Template {
                metadata: Some(ObjectMeta { name: None, labels, annotations }),
                spec: pod,
            },
            volume_claim_templates: vec![Template {
                metadata: Some(ObjectMeta::named("ccache")),
                spec: bot.ccache_claim(),
            }],
        };
        Ok([
            Object::new(&name, ObjectBody::ConfigMap { data: files }),
            Object::new(&name, ObjectBody::StatefulSet { spec }),
        ])
    }

    /// Returns the pod of a long-lived worker. The passwords come from the Secret `LAB-passwords`, whose
    /// keys are the workers' names. Its key `notify.url` holds a webhook's secret URL.
    fn worker_pod(&self, bot: &Bot, name: &str, workers: &[WorkerName]) -> Result<PodSpec> {
        let mut pod = self.pod(bot, name)?;
        let items = workers.iter().enumerate().map(|(number, worker)| KeyToPath {
            key: worker.to_string(),
            path: number.to_string(),
        });
        let webhook = matches!(self.lab.notify, Some(Notify::File { .. }))
            .then(|| KeyToPath { key: "notify.url".to_owned(), path: "notify".to_owned() });
        let source = VolumeSource::Secret {
            secret_name: object_name(&format!("{}-passwords", self.lab.name)),
            items: items.chain(webhook).collect(),
            default_mode: None,
        };
        pod.volumes.push(source.named("passwords"));
        pod.termination_grace_period_seconds = Some(GRACE_PERIOD_SECONDS);

        let [container] = &mut pod.containers;
        container.volume_mounts.push(VolumeMount::read_only("passwords", PASSWORDS_PATH));
        container.lifecycle = Some(Lifecycle { pre_stop: bot.handler(&["/bin/sh", "-c", DRAIN]) });
        // A rolling update moves to the next pod only after this pod has attached to the master.
        container.readiness_probe = Some(bot.handler(&["test", "-e", "/botyard/agent/attached"]));
        Ok(pod)
    }

    /// Returns the pod with the profile's secrets mounted. They come from the Secret `LAB-secrets`,
    /// whose keys are the secret files' names.
    fn pod(&self, bot: &Bot, name: &str) -> Result<PodSpec> {
        if let Some((directory, filter)) =
            bot.settings.seccomp_directory.as_ref().zip(bot.container.seccomp.as_ref())
        {
            let file = format!("{DEPLOYED}/{}", seccomp_file(filter));
            replace_file(&self.directory.root.join(&file), filter.text().as_bytes())?;
            ui::say(format_args!(
                "The pods of {name} need {file} in /var/lib/kubelet/seccomp/{directory} on each node"
            ));
        }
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
            pod.containers[0].volume_mounts.push(VolumeMount {
                sub_path: Some(key.to_owned()),
                ..VolumeMount::read_only("secrets", Path::new(directory).join(path))
            });
        }
        if !files.is_empty() {
            // Listing the keys in `items` keeps the pod from starting while a key is missing.
            let item = |key: &str| KeyToPath { key: key.to_owned(), path: key.to_owned() };
            let source = VolumeSource::Secret {
                secret_name: object_name(&format!("{}-secrets", self.lab.name)),
                items: files.into_keys().map(item).collect(),
                default_mode: Some(0o440),
            };
            pod.volumes.push(source.named("secrets"));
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
            &bot.deliveries()?,
            ["/bin/bash", "-c", &(bot.set_limits() + RUN)].map(String::from).into(),
        );
        let name = object_name(&format!("{profile}-run"));
        let mut pod = self.pod(&bot, &name)?;
        let source = VolumeSource::PersistentVolumeClaim { claim_name: name.clone() };
        pod.volumes.push(source.named("ccache"));
        pod.restart_policy = Some("Never");
        let job = JobSpec { backoff_limit: 0, template: Template { metadata: None, spec: pod } };
        Ok(to_yaml(&[
            Object::new(&name, ObjectBody::ConfigMap { data: bot.scripts() }),
            Object::new(&name, ObjectBody::PersistentVolumeClaim { spec: bot.ccache_claim() }),
            Object::new(&name, ObjectBody::Job { spec: job }),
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
