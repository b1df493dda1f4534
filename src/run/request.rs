//! Turns a profile and the command line's options into a job. Every check that needs neither the
//! engine nor the network comes first, so that bad input fails before anything is built.

use std::path::Path;

use super::earlier::EarlierRun;
use super::{Job, RunOutcome, Session, VolumeOrigin};
use crate::archive::Compression;
use crate::config::{
    Arch, ConfigKind, Directory, GPU_ARCH, GpuArch, Image, LLVM, Loaded, Name, Profile, Secret,
    Setting, SingleLine, Source, Toolchain, Vendor,
};
use crate::engine::Engine;
use crate::error::{Doing, Error, Result};
use crate::fetcher::Fetcher;
use crate::host::Host;
use crate::image::{ImageLocker, Policy};
use crate::pipeline::{Part, Range, Script, pairs};
use crate::ui;
use crate::worker::{self, Worker};

/// The command line's changes to a profile. The record holds the changed profile.
pub struct ProfileOverrides {
    pub smoke: bool,
    pub image: Option<Name>,
    pub toolchain: Option<Toolchain>,
    pub compile_only: bool,
}

impl ProfileOverrides {
    pub fn load(
        self,
        directory: &Directory,
        name: &Name,
    ) -> Result<(Loaded<Profile>, Loaded<Image>)> {
        let (mut profile, image) = directory.profile_and_image(name, self.image.as_ref())?;
        let edited = &mut profile.value;
        edited.toolchain = self.toolchain.or(edited.toolchain.take());
        edited.compile_only |= self.compile_only;
        if self.smoke {
            *edited = edited.smoke();
        }
        profile.validate()?;
        Ok((profile, image))
    }
}

/// The command line's options for one run.
pub struct RunOptions {
    /// GPU ids and architectures. An empty list selects every GPU that fits the profile.
    pub gpus: Vec<String>,
    /// The architecture of GPUs whose driver reports none, or the target of a compile-only run.
    pub gpu_arch: Option<GpuArch>,
    pub sources: Vec<(Name, Source)>,
    pub revisions: Vec<(Name, SingleLine)>,
    pub builds_each: bool,
    pub network: Option<String>,
    pub policy: Policy,
    /// A dry run builds and fetches nothing.
    pub is_dry: bool,
}

pub struct RunRequest {
    pub options: RunOptions,
    profile: Loaded<Profile>,
    image: Loaded<Image>,
    host: Host,
    earlier: Option<EarlierRun>,
    pub script: Script,
    pub workers: Vec<Worker>,
    /// The workers of the selected GPUs that have a problem.
    pub unusable: Vec<Worker>,
    /// The worker that runs the shared build, if the workers share a build.
    pub builder: Option<Worker>,
}

impl RunRequest {
    pub fn new(
        directory: &Directory,
        records: &Path,
        (mut profile, image): (Loaded<Profile>, Loaded<Image>),
        (mut host, arch): (Host, Arch),
        options: RunOptions,
    ) -> Result<Self> {
        profile.fits(&image, arch)?;
        require_clang(directory, &profile)?;
        let earlier = EarlierRun::find(&profile, directory, records)?;
        // The offload and libc tests must come from the same LLVM revision as the compiler.
        if let Some(source) = earlier.as_ref().and_then(|earlier| earlier.source.clone()) {
            profile.value.sources.insert(LLVM.parse().map_err(Error::input)?, source);
        }
        replace_sources(&mut profile.value, &options)?;
        profile.require_shareable()?;
        image.require_shareable()?;
        // With --locked, the lock may describe the image as an earlier botyard release defined it. So
        // this check is left to `prepare`, which checks the locked image.
        if options.policy != Policy::Locked {
            pairs::require_none(pairs::conflicts(&profile, &image))?;
        }
        if let Some(arch) = &options.gpu_arch {
            apply_gpu_arch(arch, &mut profile.value, &mut host)?;
        }
        let script = Script::of(directory, &profile, &image)?;

        let plan = worker::plan(&profile.name, &profile, &host, &options.gpus)?;
        plan.workers.iter().try_for_each(|worker| worker.require_arch(&profile))?;
        plan.warnings.iter().for_each(ui::warn);
        for gpu in plan.unusable.iter().flat_map(|worker| &worker.gpu) {
            ui::warn(format_args!("no worker can use {}", worker::describe_problem(gpu)));
        }
        if profile.sdk_kind().is_some() && profile.script.is_none() && !profile.has_gpu_tests() {
            ui::warn(
                "the profile has no `external` suite, check-offload or check-libc to use its GPU",
            );
        }
        let builder = worker::builder(&profile, &plan.workers).filter(|_| !options.builds_each);
        let (workers, unusable) = (plan.workers, plan.unusable);
        Ok(Self { options, profile, image, host, earlier, script, workers, unusable, builder })
    }

    /// Returns the steps to run. Fails if `--from` skips the step `sources` and a flag needs that step.
    pub fn range(&self, from: Option<&str>, to: Option<&str>) -> Result<Range> {
        let range = self.script.range(from, to)?;
        let RunOptions { sources, revisions, .. } = &self.options;
        let flags = [("--source", sources.len()), ("--revision", revisions.len())];
        match flags.into_iter().find(|(_, times)| *times > 0) {
            Some((flag, _)) if range.takes_earlier_work() && !range.gets_sources() => {
                Err(Error::input(format!(
                    "--from skips the step `sources`, so {flag} would be ignored"
                ))
                .hint(format!(
                    "drop {flag} to go on with the sources that the work volume has, or drop --from"
                )))
            }
            _ => Ok(range),
        }
    }

    pub async fn prepare<'a>(
        &self,
        directory: &Directory,
        fetcher: &Fetcher,
        engine: &'a Engine,
        gets_sources: bool,
    ) -> Result<Job<'a>> {
        let RunOptions { network, policy, is_dry, .. } = &self.options;
        if gets_sources {
            require_sources(directory, &self.profile)?;
        }
        if let Some(network) = network {
            engine.require_network(network).await?;
        }
        worker::require_aarch32(&self.profile, engine).await?;
        let secrets =
            if *is_dry { Vec::new() } else { Secret::read_all(directory, &self.profile)? };
        let shared_build = match &self.earlier {
            Some(earlier) => Some(earlier.shared_build(engine).await?),
            None => None,
        };
        let gpus =
            &Vec::from_iter(self.host.gpu_archs().into_iter().chain(self.options.gpu_arch.clone()));
        let locking = ImageLocker {
            fetcher,
            directory,
            image: &self.image,
            host: engine.arch,
            link: &engine.link,
            gpus,
        };
        let (bot, lock) =
            ((self.profile.clone(), self.script.clone()), locking.lock(*policy).await?);
        pairs::require_none(pairs::conflicts(&self.profile, &lock.image))?;
        let planned = Job::planned(engine, &fetcher.store, &self.host, bot, lock);
        let origin =
            Some(VolumeOrigin::new(directory, &self.profile, self.options.gpu_arch.clone()));
        let mut job = Job { network: network.clone(), shared_build, origin, ..planned };
        job.set_secrets(secrets);
        // Refuse a setting that the host cannot provide before the image is built.
        self.workers.iter().try_for_each(|worker| job.container(worker).map(drop))?;
        if *is_dry {
            return Ok(job);
        }
        let job = job.prepare(directory, fetcher, gets_sources).await?;
        job.require_programs(fetcher, false).await.map(|()| job)
    }

    /// Returns the shared build's worker, unless the range has neither a build step nor a test step.
    pub fn builder_for(&self, range: &Range) -> Option<&Worker> {
        self.builder.as_ref().filter(|_| range.has(Part::Build) || range.has(Part::Test))
    }

    /// Runs the range on every worker, and writes a failed record for each unusable GPU.
    pub async fn run(self, job: &Job<'_>, range: &Range, session: &Session) -> Result<RunOutcome> {
        let unusable =
            Vec::from_iter(self.unusable.iter().map(|it| job.record_unusable(it, range, session)));
        let mut outcome = match self.builder_for(range).cloned() {
            Some(builder) => job.build_once(builder, self.workers, range, session).await?,
            None => job.run_each(self.workers, range, session).await?,
        };
        outcome.workers.extend(unusable);
        Ok(outcome)
    }
}

fn require_sources(directory: &Directory, profile: &Profile) -> Result<()> {
    for (name, source) in &profile.used_sources() {
        if let Some(path) = source.local_path() {
            directory
                .locate(ConfigKind::Profile, path)
                .doing(format_args!("get the source `{name}`"))?;
        }
    }
    Ok(())
}

fn require_clang(directory: &Directory, profile: &Profile) -> Result<()> {
    let Some(Toolchain::Tree(path)) = &profile.toolchain else { return Ok(()) };
    let hint =
        "a toolchain is `image`, `last`, a record.json, an installed tree or an archive of one";
    match directory.locate(ConfigKind::Profile, path).map_err(|error| error.hint(hint))? {
        tree if Compression::of_tar(path).is_ok() || tree.join("bin/clang").exists() => Ok(()),
        _ => Err(Error::input(format!("{path} has no bin/clang")).hint(hint)),
    }
}

fn apply_gpu_arch(arch: &GpuArch, profile: &mut Profile, host: &mut Host) -> Result<()> {
    arch.require_known()?;
    let vendor = Vendor::of(arch);
    match &profile.gpu {
        Some(selector) if selector.vendor == vendor => {}
        Some(selector) => {
            let message = format!(
                "{arch} is an architecture of {vendor}, and the profile takes {} GPUs",
                selector.vendor
            );
            return Err(Error::input(message));
        }
        None => return Err(Error::input("--gpu-arch was given, and the profile uses no GPU")),
    }
    if profile.compile_only {
        profile
            .env
            .insert(GPU_ARCH.parse().map_err(Error::input)?, Setting::Text(arch.to_string()));
        return Ok(());
    }
    let mut gpus: Vec<_> = host.gpus.iter_mut().filter(|gpu| gpu.vendor == vendor).collect();
    for gpu in &mut gpus {
        gpu.arch.get_or_insert_with(|| arch.clone());
    }
    if !gpus.is_empty() && gpus.iter().all(|gpu| gpu.arch.as_ref() != Some(arch)) {
        ui::warn("--gpu-arch has no effect, because every GPU reports its own architecture");
    }
    Ok(())
}

fn replace_sources(
    profile: &mut Profile,
    RunOptions { sources, revisions, .. }: &RunOptions,
) -> Result<()> {
    let mut used = profile.used_sources();
    used.retain(|name, _| profile.sources.contains_key(name));
    let names = sources.iter().map(|(name, _)| name).chain(revisions.iter().map(|(name, _)| name));
    if let Some(name) = names.into_iter().find(|name| !used.contains_key(name)) {
        let used: Vec<&str> = used.keys().map(|name| &**name).collect();
        let hint = (!used.is_empty()).then(|| ui::choices(name, &used));
        return Err(Error::input(format!("the run uses no source called `{name}`")).hint_if(hint));
    }
    profile.sources.extend(sources.iter().cloned());
    for (name, revision) in revisions {
        let (Source::Git { git, .. } | Source::Path { path: git }) = &profile.sources[name] else {
            return Err(Error::input(format!("the source `{name}` has no revisions"))
                .hint("replace it with --source URL#REVISION"));
        };
        let source = Source::Git { git: git.clone(), revision: revision.clone() };
        profile.sources.insert(name.clone(), source);
    }
    Ok(())
}
