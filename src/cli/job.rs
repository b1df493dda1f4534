//! The arguments that `run`, `shell` and `script` share, and the output of a dry run.

use std::process::ExitCode;

use bytesize::ByteSize;
use serde_json::{Value, json};

use super::Context;
use super::output::table;
use crate::config::{
    Directory, GpuArch, Image, LLVM, Loaded, Name, Profile, SingleLine, Source, Toolchain,
};
use crate::error::{Error, Result};
use crate::image::Policy;
use crate::run::{PlannedWorker, ProfileOverrides, RunOptions, RunRequest};
use crate::worker::Worker;

/// A profile's name, and the flags that override its settings.
#[derive(clap::Args, Default, PartialEq)]
pub struct ProfileArguments {
    // `shell` also takes a worker's name here, which need not be a valid `Name`.
    profile: String,
    /// Run botyard's own small programs with the image's clang, in place of the build and its tests
    #[arg(long)]
    smoke: bool,
    /// Use this image in place of the profile's
    #[arg(long, value_name = "NAME")]
    image: Option<Name>,
    /// Build nothing, and test this clang: `image`, `last`, a record.json, or an installed tree
    #[arg(long)]
    toolchain: Option<Toolchain>,
    /// Build the tests and run none, which needs no GPU
    #[arg(long)]
    compile_only: bool,
}

impl ProfileArguments {
    pub fn load(self, directory: &Directory) -> Result<(Loaded<Profile>, Loaded<Image>)> {
        let Self { profile, smoke, image, toolchain, compile_only } = self;
        let profile = profile.parse().map_err(|problem: String| {
            let (message, hint) = problem.split_once('\n').unwrap_or((&problem, ""));
            Error::input(message).hint(hint)
        })?;
        ProfileOverrides { smoke, image, toolchain, compile_only }.load(directory, &profile)
    }
}

#[derive(clap::Args, Default, PartialEq)]
#[group(id = "job")]
pub struct Arguments {
    #[command(flatten)]
    variant: ProfileArguments,
    /// Use only these GPUs, by id or architecture
    #[arg(long, value_name = "ID|ARCH", value_delimiter = ',')]
    gpu: Vec<String>,
    /// The architecture of GPUs whose driver reports none, or the target of --compile-only
    #[arg(long, value_name = "ARCH")]
    gpu_arch: Option<GpuArch>,
    /// Give each worker its own full build, in place of one shared build
    #[arg(long)]
    build_each: bool,
    /// Replace a source with a path, URL[#REVISION] or debian:PACKAGE[/RELEASE]; NAME defaults to llvm
    #[arg(long, value_name = "[NAME=]SOURCE", value_parser = named::<Source>)]
    source: Vec<(Name, Source)>,
    /// Use another revision of a git source; NAME defaults to llvm
    #[arg(long, value_name = "[NAME=]REVISION", value_parser = named::<SingleLine>)]
    revision: Vec<(Name, SingleLine)>,
    /// Join this container network, such as `none` or `host`
    #[arg(long, value_name = "NAME")]
    network: Option<String>,
    /// Fail if the image's lock is missing or stale
    #[arg(long)]
    locked: bool,
    /// Show the containers that would start, and start none
    #[arg(long)]
    dry_run: bool,
}

impl Arguments {
    pub fn name(&self) -> &str {
        &self.variant.profile
    }

    pub fn has_flags(&self) -> bool {
        let variant = ProfileArguments { profile: self.name().to_owned(), ..Default::default() };
        *self != Self { variant, ..Default::default() }
    }

    pub async fn request(self, context: &Context) -> Result<RunRequest> {
        let options = RunOptions {
            gpus: self.gpu,
            gpu_arch: self.gpu_arch,
            sources: self.source,
            revisions: self.revision,
            builds_each: self.build_each,
            network: self.network,
            policy: Policy::of(self.locked, self.dry_run),
            is_dry: self.dry_run,
        };
        let files = self.variant.load(&context.directory)?;
        let host = tokio::try_join!(context.host_for_workers(self.dry_run), context.arch())?;
        RunRequest::new(&context.directory, &context.records()?, files, host, options)
    }
}

pub fn show_plan(
    context: &Context,
    profile: &Profile,
    build: Option<PlannedWorker>,
    workers: &[PlannedWorker],
) -> Result<ExitCode> {
    let row = |title: String, (Worker { share, .. }, spec): &PlannedWorker| {
        let nodes = spec.devices.iter().map(|device| &device.path);
        let devices: Vec<&str> = nodes.chain(&spec.cdi_devices).map(|it| &**it).collect();
        [
            title,
            spec.image.clone(),
            share.cpus.to_string(),
            ByteSize(share.memory).to_string(),
            format!("{}/{}", share.jobs, share.link_jobs),
            devices.join(" "),
        ]
    };
    let entry = |(Worker { gpu, share, .. }, spec): &PlannedWorker| -> Value {
        json!({"gpu": gpu.as_ref().map(|gpu| &gpu.id), "share": share, "container": spec})
    };
    let first = build.iter().map(|build| row("build".to_owned(), build));
    let rows = first.chain(workers.iter().map(|planned| row(planned.0.title(), planned)));
    let mut text = table(["WORKER", "IMAGE", "CORES", "MEMORY", "JOBS/LINKS", "DEVICES"], rows);
    text.extend(
        profile
            .grants
            .iter()
            .map(|grant| format!("\nThe grant `{grant}` allows {}", grant.effect())),
    );
    let (build, workers) = (build.as_ref().map(entry), Vec::from_iter(workers.iter().map(entry)));
    context.output.report(
        &text,
        json!({"dry_run": true, "grants": profile.grants, "build": build, "workers": workers}),
    )
}

/// Parses `[NAME=]VALUE`. The value may itself contain `=`. As in the TOML files, `_` in a name means `-`.
pub fn named<T: std::str::FromStr<Err = String>>(text: &str) -> Result<(Name, T), String> {
    match text.split_once('=').map(|(name, value)| (name.parse::<Name>(), value)) {
        Some((Ok(name), value)) => Ok((name.as_key(), value.parse()?)),
        _ => Ok((LLVM.parse()?, text.parse()?)),
    }
}
