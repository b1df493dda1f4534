//! A profile prepared for one host: its image, script and sources, and their upload to a container.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use futures_util::future::try_join_all;
use tokio::task::block_in_place;

use super::container::read_single_file;
use super::sources::SourceFetcher;
use super::{VolumeOrigin, secrets};
use crate::archive::Writer;
use crate::config::{Directory, Loaded, Name, Profile, Secret, Source};
use crate::deployed;
use crate::engine::{Container, ContainerSpec, Engine};
use crate::error::{Doing, Error, Result};
use crate::fetcher::Fetcher;
use crate::host::{Gpu, Host};
use crate::image::{Builder, Built, EXCHANGE, Lock, WORK};
use crate::pipeline::{Script, source_variable};
use crate::record::Revision;
use crate::store::{Blob, NoteKind, Store};
use crate::worker::{ARCHIVES, ContainerContext, SCRIPT, SharedBuild, Worker};

#[derive(Clone)]
pub struct Job<'a> {
    pub engine: &'a Engine,
    /// The engines of the lab's other hosts.
    pub peers: &'a [Engine],
    pub store: Store,
    pub host: Host,
    pub profile: Loaded<Profile>,
    pub script: Script,
    pub lock: Lock,
    pub image: Built,
    pub is_emulated: bool,
    pub sources: BTreeMap<Name, Revision>,
    pub network: Option<String>,
    pub shared_build: Option<SharedBuild>,
    /// The directory for the state files that `collect` reads. Set only if the run can outlive botyard.
    pub pending_dir: Option<PathBuf>,
    pub secrets: Vec<Secret>,
    /// This run's settings, which are saved in the work volume. A later `botyard run --from` checks them
    /// before it continues this run's work. Only `botyard run` sets this field.
    pub origin: Option<VolumeOrigin>,
}

impl<'a> Job<'a> {
    /// Creates a job from what is known before anything is built or fetched.
    pub fn planned(
        engine: &'a Engine,
        store: &Store,
        host: &Host,
        (profile, script): (Loaded<Profile>, Script),
        lock: Lock,
    ) -> Self {
        let unknown = |(name, source)| (name, Revision::unknown(&source));
        Self {
            engine,
            peers: &[],
            store: store.clone(),
            host: host.clone(),
            image: Built::planned(&profile.image, &lock),
            is_emulated: lock.arch().native_host() != engine.arch,
            sources: profile.used_sources().into_iter().map(unknown).collect(),
            network: None,
            shared_build: None,
            pending_dir: None,
            secrets: Vec::new(),
            origin: None,
            profile,
            script,
            lock,
        }
    }

    /// Returns the same planned job with another image.
    pub fn with_lock(&self, lock: Lock) -> Self {
        let bot = (self.profile.clone(), self.script.clone());
        let planned = Self::planned(self.engine, &self.store, &self.host, bot, lock);
        Self {
            peers: self.peers,
            network: self.network.clone(),
            secrets: self.secrets.clone(),
            ..planned
        }
    }

    /// Builds or pulls the image, and fetches the sources at the same time.
    pub async fn prepare(
        &self,
        directory: &Directory,
        fetcher: &Fetcher,
        gets_sources: bool,
    ) -> Result<Self> {
        let build = async {
            let builder = Builder { fetcher, engine: self.engine, peers: self.peers };
            let built = match &self.image.reference {
                Some(reference) => builder.pull(&self.lock, reference).await?,
                None => {
                    builder
                        .obtain(
                            &self.profile.image,
                            &self.lock,
                            deployed::pushed(directory, &self.lock)?,
                        )
                        .await?
                }
            };
            let is_emulated = builder.is_emulated(&built.tag, &self.lock).await?;
            self.store.note(NoteKind::Profiles, &self.profile.name)?;
            Ok((built, is_emulated))
        };
        let source_fetcher =
            SourceFetcher { fetcher, directory, distro: self.lock.distro_or_default() };
        let fetch_source = async |(name, planned): (&Name, &Revision)| {
            let fetched = source_fetcher.fetch_source(&planned.source).await;
            Ok::<_, Error>((name.clone(), fetched.doing(format_args!("get the source `{name}`"))?))
        };
        let fetched = try_join_all(self.sources.iter().filter(|_| gets_sources).map(fetch_source));
        let ((image, is_emulated), fetched) = tokio::try_join!(build, fetched)?;
        let mut job = Self { image, is_emulated, ..self.clone() };
        job.sources.extend(fetched);
        Ok(job)
    }

    /// Fails if the built image lacks a program that the pipeline needs, or with `runs_agent`, that a
    /// long-lived worker needs.
    pub async fn require_programs(&self, fetcher: &Fetcher, runs_agent: bool) -> Result<()> {
        let Lock { base, python, image, .. } = &self.lock;
        // An image of a distribution's packages has the basic programs. A generated pipeline's first step
        // checks for the pipeline's own tools.
        if base.is_none() && !(runs_agent && (python.is_some() || image.python.is_some())) {
            return Ok(());
        }
        let builder = Builder { fetcher, engine: self.engine, peers: self.peers };
        builder.require_programs(&self.profile.image, &self.image.tag, &self.lock, runs_agent).await
    }

    /// Specifies the worker's container, with the variables that tell the script where its sources are.
    pub fn container(&self, worker: &Worker) -> Result<ContainerSpec> {
        if self.engine.is_rootless && worker.gpu.as_ref().is_some_and(Gpu::needs_a_group) {
            let message =
                format!("a rootless engine cannot give a worker the GPU {}", worker.title());
            return Err(
                Error::environment(message).hint("run `botyard doctor` to see how to fix this")
            );
        }
        let mut spec = worker.container(&ContainerContext {
            profile: &self.profile,
            image: &self.image.tag,
            contents: &self.lock.image,
            is_emulated_32_bit: self.is_emulated_32_bit(),
            network: self.network.as_deref(),
            cdi_devices: &self.engine.cdi_devices,
            host: &self.host,
            shared_build: self.shared_build.as_ref(),
        })?;
        for (name, revision) in self.sources_to_send() {
            let mut set = |suffix, value| {
                spec.env.insert(format!("{}_{suffix}", source_variable(name)), value)
            };
            if let (Source::Git { git, revision }, None) = (&revision.source, revision.archive) {
                set("GIT", git.to_string());
                set("REVISION", revision.to_string());
            } else {
                set("ARCHIVE", format!("{ARCHIVES}/{name}.tar.gz"));
            }
            if revision.patch.is_some() {
                set("PATCH", format!("{ARCHIVES}/{name}.patch"));
            }
        }
        Ok(spec)
    }

    /// Returns whether the image is 32-bit and runs under emulation. A container of such an image keeps its
    /// build tree in memory, and loses the tree on exit.
    pub fn is_emulated_32_bit(&self) -> bool {
        self.is_emulated && self.lock.arch().is_32_bit()
    }

    /// Returns the job for the workers that test `builder`'s build.
    pub fn using_build_of(&self, builder: &Worker) -> Self {
        Self {
            shared_build: Some(SharedBuild { volume: builder.work_volume(), earlier_id: None }),
            ..self.clone()
        }
    }

    /// Returns the sources that the container needs, which are normally all of the job's sources.
    ///
    /// A job that only tests a build by another worker of this run needs none, because it uses that
    /// worker's sources. A job that tests an earlier run's build still needs its own.
    fn sources_to_send(&self) -> impl Iterator<Item = (&Name, &Revision)> {
        self.sources
            .iter()
            .filter(|_| self.shared_build.as_ref().is_none_or(|it| it.earlier_id.is_some()))
    }

    /// Uploads the script as a file, for an interactive shell. A run receives its script on standard
    /// input, but a shell's standard input is the user's terminal.
    pub async fn send_script(&self, container: &Container) -> Result<()> {
        container
            .put(EXCHANGE, &SCRIPT[EXCHANGE.len() + 1..], 0o755, self.script.text.clone())
            .await
    }

    /// Sends the secrets, and each source archive that the work volume does not have yet.
    pub async fn send_inputs(&self, container: &Container) -> Result<()> {
        secrets::send(&self.secrets, container).await?;
        for (name, revision) in self.sources_to_send() {
            if let Some(archive) = revision.archive {
                self.send_archive(container, name, archive).await?;
            }
            if let Some(patch) = revision.patch {
                let path = format!("{}/{name}.patch", &ARCHIVES[WORK.len() + 1..]);
                container.put(WORK, path, 0o644, self.store.read(patch.sha256)?).await?;
            }
        }
        Ok(())
    }

    /// A `.sha256` file beside the archive holds the archive's digest. That file is emptied first and
    /// written last, so that an interrupted upload is never mistaken for a complete upload.
    async fn send_archive(&self, container: &Container, name: &Name, archive: Blob) -> Result<()> {
        let digest = archive.sha256.to_string();
        let receipt =
            container.download(&format!("{ARCHIVES}/{name}.sha256"), read_single_file).await?;
        if receipt.as_ref() == Some(&digest) {
            tracing::debug!(source = %name, "the work volume already has the source archive");
            return Ok(());
        }
        tracing::debug!(source = %name, bytes = archive.size, "uploading the source archive");
        let (file, stem) = (
            block_in_place(|| self.store.file(archive.sha256))?,
            format!("{}/{name}", &ARCHIVES[WORK.len() + 1..]),
        );
        let write = move |output: &mut dyn Write| {
            let mut upload = Writer::new(output, 0);
            upload.file(format!("{stem}.sha256"), 0o644, b"")?;
            upload.copy(format!("{stem}.tar.gz"), &file)?;
            upload.file(format!("{stem}.sha256"), 0o644, digest.as_bytes())?;
            upload.finish().map(drop)
        };
        container.upload(WORK, write).await
    }
}
