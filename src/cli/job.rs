//! What `run` and `shell` share: their arguments, and the way from a profile's name to a job.

use std::collections::BTreeMap;
use std::process::ExitCode;

use bytesize::ByteSize;
use futures_util::future::try_join_all;
use serde_json::json;

use super::Context;
use super::output::table;
use crate::config::{Image, LLVM, Line, Loaded, Name, Profile, Source};
use crate::engine::{ContainerSpec, Engine};
use crate::error::{Doing, Error, Result};
use crate::host::Host;
use crate::image::{Builder, Built, Locking, Policy};
use crate::pipeline::Script;
use crate::record::Revision;
use crate::run::{Gatherer, Job};
use crate::store::Topic;
use crate::ui;
use crate::worker::{self, Worker};

#[derive(clap::Args)]
#[group(id = "job")]
pub struct Arguments {
    profile: Name,
    /// Use only these GPUs, by id or architecture
    #[arg(long, value_name = "ID|ARCH", value_delimiter = ',')]
    gpu: Vec<String>,
    /// Replace a source with a path, URL[#REVISION] or debian:PACKAGE[/RELEASE]; NAME defaults to llvm
    #[arg(long, value_name = "[NAME=]SOURCE", value_parser = named::<Source>)]
    source: Vec<(Name, Source)>,
    /// Take another revision of a git source; NAME defaults to llvm
    #[arg(long, value_name = "[NAME=]REVISION", value_parser = named::<Line>)]
    revision: Vec<(Name, Line)>,
    /// Join this network of the engine's, such as `none` or `host`
    #[arg(long, value_name = "NAME")]
    network: Option<String>,
    /// Refuse to go on if the image's lock is missing or stale
    #[arg(long)]
    locked: bool,
    /// Show the containers that would start, and start none
    #[arg(long)]
    pub dry_run: bool,
}

impl Arguments {
    fn policy(&self) -> Policy {
        match (self.locked, self.dry_run) {
            (true, _) => Policy::Locked,
            (false, true) => Policy::Preview,
            (false, false) => Policy::Keep,
        }
    }
}

/// All that can be known without the engine or the network, so that bad input fails first.
pub struct Request {
    arguments: Arguments,
    profile: Loaded<Profile>,
    image: Loaded<Image>,
    host: Host,
    pub script: Script,
    pub workers: Vec<Worker>,
}

impl Request {
    pub fn new(context: &Context, arguments: Arguments) -> Result<Self> {
        let mut profile = context.directory.profile(&arguments.profile)?;
        let image = context.directory.image_of(&profile)?;
        let script = Script::of(&context.directory, &profile)?;
        replace_sources(&mut profile.value, &arguments)?;
        let host = context.host()?;
        let plan = worker::plan(&profile.name, &profile, &host, &arguments.gpu)?;
        plan.warnings.iter().for_each(ui::warn);
        Ok(Self { arguments, profile, image, host, script, workers: plan.workers })
    }

    /// Builds the image while it gathers the sources. A dry run does neither.
    pub async fn prepare<'a>(
        &self,
        context: &Context,
        engine: &'a Engine,
        gets_sources: bool,
    ) -> Result<Job<'a>> {
        if let Some(network) = &self.arguments.network {
            engine.require_network(network).await?;
        }
        let (apt, directory, is_dry) =
            (&context.apt()?, &context.directory, self.arguments.dry_run);
        let build = async {
            let locking = Locking { apt, directory, image: &self.image, host: engine.arch };
            let lock = locking.lock(self.arguments.policy()).await?;
            if is_dry {
                let is_emulated = lock.arch().native_host() != engine.arch;
                return Ok((Built::planned(&self.image.name, &lock), is_emulated, lock));
            }
            let builder = Builder { apt, engine };
            let built = builder.build(&self.image.name, &lock).await?;
            let is_emulated = builder.is_emulated(&built.tag, &lock).await?;
            apt.downloader.store.note(Topic::Profiles, &self.profile.name)?;
            Ok((built, is_emulated, lock))
        };
        let gatherer = Gatherer { apt, directory, distro: self.image.distro };
        let gather = async |(name, source): (&Name, &Source)| {
            let revision = if is_dry || !gets_sources {
                Ok(Revision::unknown(source))
            } else {
                gatherer.gather(source).await
            };
            Ok::<_, Error>((name.clone(), revision.doing(format_args!("get the source `{name}`"))?))
        };
        let ((image, is_emulated, lock), sources) =
            tokio::try_join!(build, try_join_all(self.profile.used_sources().map(gather)))?;
        Ok(Job {
            engine,
            store: apt.downloader.store.clone(),
            host: self.host.clone(),
            profile: self.profile.clone(),
            script: self.script.text.clone(),
            lock,
            image,
            is_emulated,
            sources: BTreeMap::from_iter(sources),
            network: self.arguments.network.clone(),
        })
    }
}

pub fn show_plan(
    context: &Context,
    workers: &[Worker],
    specify: impl Fn(&Worker) -> Result<ContainerSpec>,
) -> Result<ExitCode> {
    let (mut rows, mut entries) = (Vec::new(), Vec::new());
    for worker in workers {
        let (spec, share) = (specify(worker)?, &worker.share);
        let devices: Vec<&str> = spec
            .devices
            .iter()
            .map(|it| &*it.path)
            .chain(spec.cdi_devices.iter().map(|it| &**it))
            .collect();
        let (memory, jobs) =
            (ByteSize(share.memory).to_string(), format!("{}/{}", share.jobs, share.link_jobs));
        rows.push([
            worker.title(),
            spec.image.clone(),
            share.cpus.to_string(),
            memory,
            jobs,
            devices.join(" "),
        ]);
        entries.push(json!({"gpu": worker.gpu.as_ref().map(|gpu| &gpu.id), "share": share, "container": spec}));
    }
    let text = table(["WORKER", "IMAGE", "CORES", "MEMORY", "JOBS/LINKS", "DEVICES"], rows);
    context.output.report(&text, json!({"dry_run": true, "workers": entries}))
}

/// `[NAME=]VALUE`. A URL or a path may hold a `=` of its own.
fn named<T: std::str::FromStr<Err = String>>(text: &str) -> Result<(Name, T), String> {
    match text.split_once('=').map(|(name, value)| (name.parse(), value)) {
        Some((Ok(name), value)) => Ok((name, value.parse()?)),
        _ => Ok((LLVM.parse()?, text.parse()?)),
    }
}

fn replace_sources(profile: &mut Profile, arguments: &Arguments) -> Result<()> {
    let used: Vec<String> = profile.used_sources().map(|(name, _)| name.to_string()).collect();
    let names = arguments
        .source
        .iter()
        .map(|(name, _)| name)
        .chain(arguments.revision.iter().map(|(name, _)| name));
    if let Some(name) = names.into_iter().find(|name| !used.contains(&name.to_string())) {
        let hint = (!used.is_empty()).then(|| ui::choices(name, &used));
        return Err(
            Error::input(format!("the profile uses no source called `{name}`")).hint_if(hint)
        );
    }
    profile.sources.extend(arguments.source.iter().cloned());
    for (name, revision) in &arguments.revision {
        let (Source::Git { git, .. } | Source::Path { path: git }) = &profile.sources[name] else {
            return Err(Error::input(format!(
                "the source `{name}` is a Debian package, and has no revisions"
            ))
            .hint("replace it with --source URL#REVISION"));
        };
        profile
            .sources
            .insert(name.clone(), Source::Git { git: git.clone(), revision: revision.clone() });
    }
    Ok(())
}
