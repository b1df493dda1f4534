//! A long-lived worker's container: that of a run, with the agent as its command.

use std::io::Write;
use std::rc::Rc;

use bytesize::ByteSize;
use serde_json::{Value, json};

use super::agent::{self, Facts, LAUNCH, MODULES, PYTHON};
use super::goal::Crew;
use super::plan::{Fingerprint, Wish};
use crate::archive::{Entry, Kind, Writer};
use crate::config::{Lab, Secret, WorkerName};
use crate::deployed::profile_digest;
use crate::engine::{Container, ContainerSpec, Mount};
use crate::error::Result;
use crate::image::{EXCHANGE, USER};
use crate::run::Job;
use crate::store::Digest;
use crate::ui;
use crate::worker::{self, Worker};

pub struct Service<'a> {
    pub lab: &'a Lab,
    pub name: &'a WorkerName,
    pub crew: &'a Crew<'a>,
    /// As it is planned, with this worker's lock.
    pub job: Rc<Job<'a>>,
    /// Its image has an edit that is waiting for an upgrade.
    pub is_due: bool,
    pub worker: Worker,
}

impl Service<'_> {
    pub fn wish(&self, salt: &str) -> Result<Wish> {
        let container = self.container(&self.job)?.name.unwrap_or_default();
        Ok(Wish::Up { container, fingerprint: self.fingerprint(salt)? })
    }

    /// The same for the workers that share a job.
    pub fn job_key(&self) -> (usize, String) {
        (self.crew.index, self.job.image.tag.clone())
    }

    /// It comes from the planned job, so nothing need be built to see whether a worker has changed.
    fn fingerprint(&self, salt: &str) -> Result<Fingerprint> {
        let job = &self.job;
        let spec = self.container(job)?;
        let aspects = [
            ("image", json!(spec.image)),
            ("profile", json!(profile_digest(&job.profile, &job.script))),
            ("device", json!((&spec.name, spec.env.get("BOTYARD_GPU_NODES")))),
            ("limits", json!(self.worker.share)),
            ("master", json!((self.lab.master_of(self.crew.group), &spec.network))),
            ("password", json!((salt, self.crew.passwords[self.name].reveal()))),
            (Fingerprint::REST, json!((&spec, self.settings(job), &job.script.probe, MODULES))),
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
        spec.command = ["/bin/sh", "-c", LAUNCH, PYTHON].map(String::from).into();
        agent::amend(
            &mut spec.env,
            &self.worker.share,
            (&job.profile, &job.lock.image),
            self.provenance(job),
        );
        Ok(spec)
    }

    pub async fn start(&self, job: &Job<'_>, salt: &str) -> Result<()> {
        ui::say(format_args!("Starting {} ({})", self.name, self.worker.title()));
        let mut spec = self.container(job)?;
        spec.labels.extend(self.fingerprint(salt)?.labels());
        for mount in &spec.mounts {
            if let Mount::Volume { name, .. } = mount {
                job.engine.has_own_volume(name).await?;
            }
        }
        let container =
            worker::claim(job.engine, &mut self.worker.clone(), |_| Ok(spec.clone())).await?;
        job.send_inputs(&container).await?;
        job.send_script(&container).await?;
        self.send_agent(job, &container).await?;
        container.start_detached().await
    }

    /// The password goes into the container's own files, and nowhere else.
    async fn send_agent(&self, job: &Job<'_>, container: &Container) -> Result<()> {
        let probe = self.worker.gpu.as_ref().and(job.script.probe.clone()).unwrap_or_default();
        let modules = MODULES.map(|(name, text)| (name, text.to_owned()));
        let files = [
            ("probe.sh", probe),
            ("settings.json", self.settings(job).to_string()),
            ("password", self.crew.passwords[self.name].reveal().to_owned()),
        ];
        let write = move |output: &mut dyn Write| {
            let mut archive = Writer::new(output, 0);
            archive.symlink("bin/python", PYTHON)?;
            for (name, text) in modules.into_iter().chain(files) {
                let file =
                    Entry::new(format!("agent/{name}"), Kind::File { size: text.len() as u64 });
                archive.add(
                    Entry { mode: 0o400, owner: (USER, USER), ..file },
                    &mut text.as_bytes(),
                )?;
            }
            archive.finish().map(drop)
        };
        container.upload(EXCHANGE, write).await
    }

    fn settings(&self, job: &Job) -> Value {
        agent::settings(
            self.name,
            self.lab.master_of(self.crew.group),
            (&job.profile, &self.worker.share),
            self.info(job),
        )
    }

    /// The files of `info/`. llvm-zorg's CUDA builders read `gpu_arch` and `test_suite_externals`.
    fn info(&self, job: &Job) -> Facts {
        let Worker { gpu, share, .. } = &self.worker;
        let mut info = vec![("admin", self.lab.admin.to_string())];
        let mut host = vec![
            format!("{}: Linux {} on {}", job.host.name, job.engine.kernel, job.engine.arch),
            format!("Cores {}, {} of memory", share.cpus, ByteSize(share.memory)),
            format!("{} for {}, in {}", job.lock.image.distro, job.lock.arch(), job.image.tag),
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

    fn provenance(&self, job: &Job) -> Facts {
        agent::provenance(self.lab, job.image.config_digest, &job.lock, (&job.profile, &job.script))
    }
}

/// Asks the agent to leave once its build has ended. Unlike a signal, a file outlives a restart.
pub async fn ask_to_leave(container: &Container) -> Result<()> {
    container.put(EXCHANGE, "agent/drain", 0o644, "").await
}
