//! A profile prepared for one host: its image, script and sources, and each worker's container.

use std::collections::BTreeMap;
use std::path::PathBuf;

use futures_util::future::try_join_all;

use super::VolumeOrigin;
use super::sources::SourceFetcher;
use crate::config::{Delivery, Directory, Loaded, Name, Profile, ScriptFile, Secret, Source};
use crate::deployed;
use crate::engine::{ContainerSpec, Engine};
use crate::error::{Doing, Error, Result};
use crate::fetcher::Fetcher;
use crate::host::{Gpu, Host};
use crate::image::{Builder, Built, Lock};
use crate::link::ProxyVariable;
use crate::pipeline::{Script, source_variable};
use crate::record::Revision;
use crate::store::{NoteKind, Store};
use crate::worker::{ARCHIVES, ContainerContext, SharedBuild, Worker, unmet_needs};

/// The programs that every generated pipeline runs.
const PIPELINE_TOOLS: [&str; 5] = ["ccache", "cmake", "git", "ninja", "python3"];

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
    /// The digests of `lock` and `profile`, computed once for all of the job's workers.
    pub digests: deployed::Digests,
    pub image: Built,
    pub is_emulated: bool,
    pub sources: BTreeMap<Name, Revision>,
    pub network: Option<String>,
    pub shared_build: Option<SharedBuild>,
    /// The directory for the state files that `collect` reads. Set only if the run can outlive botyard.
    pub pending_dir: Option<PathBuf>,
    pub secrets: Vec<Secret>,
    /// The jobs of the other profiles that a long-lived worker runs in this job's container.
    pub extras: Vec<Self>,
    /// Whether this job is one of another job's `extras`.
    pub is_extra: bool,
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
            digests: deployed::Digests::of(&lock, &profile, &script),
            image: Built::planned(&profile.image, &lock),
            is_emulated: lock.arch().native_host() != engine.arch,
            sources: profile.used_sources().into_iter().map(unknown).collect(),
            network: None,
            shared_build: None,
            pending_dir: None,
            secrets: Vec::new(),
            extras: Vec::new(),
            is_extra: false,
            origin: None,
            profile,
            script,
            lock,
        }
    }

    /// Gives the job the profile's secrets, and each proxy setting that holds a login.
    pub fn set_secrets(&mut self, mut secrets: Vec<Secret>) {
        let with_login = self.proxy().filter(|variable| variable.has_login());
        secrets.extend(
            with_login.filter_map(|it| Some(Secret::variable(it.name.parse().ok()?, &it.value))),
        );
        self.secrets = secrets;
    }

    pub fn deliveries(&self) -> Vec<Delivery> {
        self.secrets.iter().map(|secret| secret.delivery.clone()).collect()
    }

    /// Returns the Docker client's proxy settings, except those that the profile sets in either letter case.
    fn proxy(&self) -> impl Iterator<Item = &ProxyVariable> {
        let secret_names = self.profile.secrets.iter().flat_map(|secret| &secret.variable);
        let own = Vec::from_iter(self.profile.env.keys().chain(secret_names));
        let has_network = self.network.as_deref() != Some("none");
        self.engine.proxy.iter().filter(move |it| {
            has_network && !own.iter().any(|name| name.eq_ignore_ascii_case(&it.name))
        })
    }

    /// Returns the same planned job with another image, and without its extra profiles.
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
        let fetch = |job| Self::with_sources(job, directory, fetcher, gets_sources);
        let extras = try_join_all(self.extras.iter().map(fetch));
        let ((image, is_emulated), job, extras) =
            tokio::try_join!(Box::pin(build), Box::pin(fetch(self)), extras)?;
        Ok(Self { image, is_emulated, extras, ..job })
    }

    async fn with_sources(
        &self,
        directory: &Directory,
        fetcher: &Fetcher,
        gets_sources: bool,
    ) -> Result<Self> {
        let source_fetcher =
            SourceFetcher { fetcher, directory, distro: self.lock.distro_or_default() };
        let fetch_source = async |(name, planned): (&Name, &Revision)| {
            let fetched = source_fetcher.fetch_source(&planned.source).await;
            Ok::<_, Error>((name.clone(), fetched.doing(format_args!("get the source `{name}`"))?))
        };
        let mut job = self.clone();
        job.sources.extend(
            try_join_all(self.sources.iter().filter(|_| gets_sources).map(fetch_source)).await?,
        );
        Ok(job)
    }

    /// Fails if the built image lacks a program that the pipeline needs. If `runs_agent` is true, also
    /// checks the programs that a long-lived worker needs.
    pub async fn require_programs(&self, fetcher: &Fetcher, runs_agent: bool) -> Result<()> {
        let Lock { base, python, image, .. } = &self.lock;
        // An image that is built from a distribution's packages always has the basic programs, so it
        // needs no check here. A generated pipeline checks for its own tools in its first step.
        if base.is_none() && !(runs_agent && (python.is_some() || image.python.is_some())) {
            return Ok(());
        }
        let builder = Builder { fetcher, engine: self.engine, peers: self.peers };
        // On a base image, the pipeline's tools are checked now. Otherwise a missing tool would fail the
        // first step of every Buildbot build, and the master would blame the commits under test.
        let is_generated = |job: &Self| !matches!(job.profile.script, Some(ScriptFile::Own(_)));
        let needs_tools =
            base.is_some() && [self].into_iter().chain(&self.extras).any(is_generated);
        let tools = if needs_tools { &PIPELINE_TOOLS[..] } else { &[] };
        builder
            .require_programs(&self.profile.image, &self.image.tag, &self.lock, runs_agent, tools)
            .await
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
        let Engine { arch, missing_controllers, .. } = self.engine;
        unmet_needs(&self.profile, &self.host, *arch, missing_controllers)
            .into_iter()
            .try_for_each(Err)?;
        let mut spec = worker.container(&ContainerContext {
            profile: &self.profile,
            image: &self.image.tag,
            contents: &self.lock.image,
            is_emulated_32_bit: self.is_emulated_32_bit(),
            network: self.network.as_deref(),
            cdi_devices: &self.engine.cdi_devices,
            ceilings: &self.engine.ceilings,
            host: &self.host,
            shared_build: self.shared_build.as_ref(),
        })?;
        let without_login = self.proxy().filter(|variable| !variable.has_login());
        spec.env.extend(without_login.map(|it| (it.name.clone(), it.value.clone())));
        for (name, revision) in self.sources_to_send() {
            let mut set = |suffix, value| {
                spec.env.insert(format!("{}_{suffix}", source_variable(name)), value)
            };
            if let (Source::Git { git, revision }, None) = (&revision.source, revision.archive) {
                set("GIT", git.to_string());
                set("REVISION", revision.to_string());
            } else {
                set("ARCHIVE", format!("{}.tar.gz", self.archive_stem(name)));
            }
            if revision.patch.is_some() {
                set("PATCH", format!("{}.patch", self.archive_stem(name)));
            }
        }
        Ok(spec)
    }

    /// Returns the path of a source's files in the container, without their extensions.
    pub(super) fn archive_stem(&self, source: &Name) -> String {
        match self.is_extra {
            true => format!("{ARCHIVES}/{}+{source}", self.profile.name),
            false => format!("{ARCHIVES}/{source}"),
        }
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
    pub(super) fn sources_to_send(&self) -> impl Iterator<Item = (&Name, &Revision)> {
        self.sources
            .iter()
            .filter(|_| self.shared_build.as_ref().is_none_or(|it| it.earlier_id.is_some()))
    }
}
