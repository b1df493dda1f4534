//! A long-lived worker's container. It is the container of a one-off run, with the agent as its command.

use std::io::{self, Write};
use std::rc::Rc;
use std::sync::LazyLock;

use bytesize::ByteSize;
use futures_util::TryFutureExt;
use serde_json::{Value, json};

use super::group::WorkerGroup;
use crate::archive::{Entry, Kind, Writer};
use crate::config::{Lab, Secret, WorkerName};
use crate::engine::{self, Container, ContainerSpec, Label, Mount};
use crate::error::Result;
use crate::fleet::agent::{self, BUILDS, LAUNCH, MODULES, NamedTexts, SHARED, SHARED_VOLUME};
use crate::fleet::plan::{DesiredWorker, Fingerprint};
use crate::image::EXCHANGE;
use crate::run::{Job, SourceUpload};
use crate::store::Digest;
use crate::ui;
use crate::worker::{self, Registration, SHARE_COMPILATIONS, Worker};

static MODULES_DIGEST: LazyLock<Digest> = LazyLock::new(|| Digest::of_value(&MODULES));

pub struct WorkerSpec<'a> {
    pub lab: &'a Lab,
    pub name: &'a WorkerName,
    pub group: &'a WorkerGroup<'a>,
    /// The planned job, with this worker's lock. The job's image may not have been built yet.
    pub job: Rc<Job<'a>>,
    pub worker: Worker,
}

impl WorkerSpec<'_> {
    pub fn desired(&self, salt: &str) -> Result<DesiredWorker> {
        let spec = self.container(&self.job)?;
        let fingerprint = self.fingerprint(&spec, salt)?;
        Ok(DesiredWorker::Running { container: spec.name.unwrap_or_default(), fingerprint })
    }

    fn registration(&self) -> &Registration {
        self.worker.registration.as_ref().expect("a lab's worker has a registered name")
    }

    /// Workers that share a job have the same key.
    pub fn job_key(&self) -> (usize, String) {
        (self.group.index, self.job.image.tag.clone())
    }

    /// Hashes each aspect of the worker. `spec` must come from `self.job`, whose image need not be
    /// built, so that botyard can detect a change without building the image.
    fn fingerprint(&self, spec: &ContainerSpec, salt: &str) -> Result<Fingerprint> {
        let job = &*self.job;
        let profiles =
            [job].into_iter().chain(&job.extras).map(|job| job.digests.profile.to_string());
        let aspects = [
            ("image", json!(spec.image)),
            ("profile", json!(String::from_iter(profiles))),
            ("device", json!((&spec.name, spec.env.get("BOTYARD_GPU_NODES")))),
            ("limits", json!(self.worker.share)),
            ("master", json!((self.lab.master_of(self.group.config), &spec.network))),
            ("password", json!((salt, self.group.passwords[self.name].reveal()))),
            (
                Fingerprint::ALL_SETTINGS,
                json!((
                    spec,
                    self.settings(job)?,
                    job.script.probes.for_worker(self.worker.gpu.is_some()),
                    *MODULES_DIGEST,
                    salt,
                    &self.group.webhook
                )),
            ),
        ];
        let values = Vec::from_iter(job.secrets.iter().map(Secret::reveal));
        let secrets = (!values.is_empty()).then(|| ("secrets", json!((salt, values))));
        let digest =
            |(aspect, value): (&str, Value)| (aspect.to_owned(), Digest::of_value(&value).short());
        Ok(Fingerprint(aspects.into_iter().chain(secrets).map(digest).collect()))
    }

    fn container(&self, job: &Job) -> Result<ContainerSpec> {
        let mut spec = job.container(&self.worker)?;
        spec.is_service = true;
        let lab = &self.registration().lab;
        spec.mounts.push(Mount::Volume {
            name: format!("botyard-shared-{lab}"),
            path: SHARED.to_owned(),
            labels: engine::labels(SHARED_VOLUME, &[(Label::Lab, lab)]),
            read_only: false,
            parent: None,
        });
        let sharing = self.worker.shared_ccache().map_or("", |_| SHARE_COMPILATIONS);
        let launch = format!("{sharing}{LAUNCH}");
        spec.command = ["/bin/sh", "-c", &launch, job.lock.image.python()].map(String::from).into();
        agent::add_worker_variables(
            &mut spec.env,
            &self.worker.share,
            (&job.profile, &job.lock.image),
            self.provenance(job),
        );
        Ok(spec)
    }

    /// Creates and starts the worker's container. `job` is a prepared copy of `self.job`: its image has
    /// been built, and its sources have been gathered.
    pub async fn start(&self, job: &Job<'_>, salt: &str) -> Result<()> {
        ui::say(format_args!("Starting {} ({})", self.name, self.worker.title()));
        let mut spec = self.container(job)?;
        spec.labels.extend(self.fingerprint(&self.container(&self.job)?, salt)?.labels());
        for mount in &spec.mounts {
            if let Mount::Volume { name, .. } = mount {
                // This call fails if a volume with this name exists and does not belong to botyard.
                job.engine.has_botyard_volume(name).await?;
            }
        }
        let container =
            worker::claim(job.engine, &mut self.worker.clone(), |_| Ok(spec.clone())).await?;
        job.send_inputs(&container, &self.worker, SourceUpload::Whole).await?;
        job.send_scripts(&container).await?;
        self.send_agent(job, &container).await?;
        container.start_detached().await
    }

    /// Uploads the agent and its files. The worker's password is written only to a file in the container.
    async fn send_agent(&self, job: &Job<'_>, container: &Container) -> Result<()> {
        let (probe, uid) =
            (job.script.probes.for_worker(self.worker.gpu.is_some()), self.worker.uid());
        let modules = MODULES.map(|(name, text)| (name, text.to_owned()));
        let files = [
            ("probe.sh", probe.to_owned()),
            ("notify", self.group.webhook.clone().unwrap_or_default()),
            ("settings.json", self.settings(job)?.to_string()),
            ("password", self.group.passwords[self.name].reveal().to_owned()),
        ];
        let python = agent::python_command(&job.lock.image);
        let write = move |output: &mut dyn Write| {
            let mut archive = Writer::new(output, 0);
            archive.file("bin/python", 0o755, python.as_bytes())?;
            for (name, text) in modules.into_iter().chain(files) {
                let file =
                    Entry::new(format!("agent/{name}"), Kind::File { size: text.len() as u64 });
                archive
                    .add(Entry { mode: 0o400, owner: (uid, uid), ..file }, &mut text.as_bytes())?;
            }
            archive.finish().map(drop)
        };
        container.upload(EXCHANGE, write).await?;

        // A new volume belongs to root, and the workers that share this one may have different user ids.
        let make_directory = |output: &mut dyn Write| {
            let mut archive = Writer::new(output, 0);
            let directory = Entry { mode: 0o777, ..Entry::new(BUILDS, Kind::Directory) };
            archive.add(directory, &mut io::empty())?;
            archive.finish().map(drop)
        };
        // Docker fails if another worker's upload creates the directory at the same moment.
        container
            .upload(SHARED, make_directory)
            .or_else(|_| container.upload(SHARED, make_directory))
            .await
    }

    fn settings(&self, job: &Job) -> Result<Value> {
        let changes = |extra: &Job| {
            // An extra job, for a profile in `also`, runs in the main job's image. Only the main job
            // builds that image, so only the main job knows the image's digest.
            let extra = Job { image: job.image.clone(), ..extra.clone() };
            let (main, own) = (self.container(job)?.env, self.container(&extra)?.env);
            Ok((
                extra.profile.name.clone(),
                agent::changes_for_extra(&main, own, &extra.profile.name, &job.lock),
            ))
        };
        let settings = agent::Settings {
            lab: &self.registration().lab,
            name: self.name,
            master: self.lab.master_of(self.group.config),
            share: &self.worker.share,
            secrets: &job.deliveries(),
            info: &self.info(job),
            extras: &job.extras.iter().map(changes).collect::<Result<_>>()?,
        };
        Ok(settings.to_json())
    }

    /// Returns the files of Buildbot's `info/` directory. llvm-zorg's CUDA builders read `gpu_arch` and `test_suite_externals`.
    fn info(&self, job: &Job) -> NamedTexts {
        let Worker { gpu, share, .. } = &self.worker;
        let mut info = vec![("admin", self.lab.admin.to_string())];
        let mut host = vec![
            format!("{}: Linux {} on {}", job.host.name, job.engine.kernel, job.engine.arch),
            format!("Cores {}, {} of memory", share.cpus, ByteSize(share.memory)),
            format!("{} for {}, in {}", job.lock.image.origin(), job.lock.arch(), job.image.tag),
        ];
        if let Some(gpu) = gpu {
            let title = [gpu.vendor.to_string().to_uppercase(), self.worker.title()];
            let title = Vec::from_iter(title.into_iter().chain(gpu.model.clone())).join(" ");
            host.push(format!("GPU: {title}"));
            info.push(("gpu", title));
            info.extend(self.worker.arch(&job.profile).map(|arch| ("gpu_arch", arch.to_string())));
        }
        if job.lock.image.sdks().next().is_some() {
            host.push(format!("SDKs: {}", ui::list(job.lock.image.sdks())));
            info.push(("test_suite_externals", "/Externals".to_owned()));
        }
        info.push(("host", host.join("\n")));
        info.push(("image", format!("{} {}", job.image.tag, job.image.config_digest)));
        info.extend(self.provenance(job));
        info
    }

    fn provenance(&self, job: &Job) -> NamedTexts {
        agent::provenance(self.lab, job.image.config_digest, job.digests)
    }
}
