//! `botyard export`

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use super::Context;
use crate::config::{FileKind, Master, Name, Timeout};
use crate::error::{Doing, Result};
use crate::export::buildbot;
use crate::export::kubernetes::Cluster;
use crate::export::sbom;
use crate::export::systemd::{Invocation, Unit};
use crate::fleet::Placements;
use crate::image::{ImageLocker, Lock, Policy};
use crate::ui;

#[derive(clap::Subcommand)]
pub enum Format {
    /// The worker and builder entries to propose to llvm-zorg
    Buildbot {
        /// Print a whole master.cfg for the lab's own master instead
        #[arg(long)]
        master: bool,
        /// The address of that master's web page, which has no login
        #[arg(
            long,
            value_name = "HOST:PORT",
            default_value = "localhost:8010",
            requires = "master"
        )]
        web: Master,
        /// Have that master build LLVM separately for each GPU architecture
        #[arg(long, requires = "master")]
        build_each: bool,
    },
    /// The unit that runs `up` at boot, and drains the workers at shutdown
    Systemd {
        /// At shutdown, end the builds that are still running after this long
        #[arg(long, value_name = "TIME")]
        deadline: Option<Timeout>,
    },
    /// The lab's workers as Kubernetes manifests
    Kubernetes {
        /// Print a Job that runs this profile's pipeline once instead
        #[arg(long, value_name = "PROFILE")]
        job: Option<Name>,
        /// The group that may open a GPU's device nodes on the cluster's machines
        #[arg(long, value_name = "GID")]
        device_group: Vec<u32>,
    },
    /// An image's software bill of materials, from its lock, as CycloneDX
    Sbom { image: Name },
    /// The JSON Schema of a file, for editors
    Schema {
        #[arg(value_name = "image|profile|lab")]
        kind: FileKind,
    },
    /// Write a manual page for each command into DIR
    Man {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

pub async fn run(context: &Context, format: Format, command: clap::Command) -> Result<ExitCode> {
    let (directory, lab) = (&context.directory, || context.directory.lab());
    let (file, text) = match format {
        Format::Buildbot { master: false, .. } => {
            (None, buildbot::zorg_entries(directory, &lab()?, &placements(context).await)?)
        }
        Format::Buildbot { web, build_each, .. } => (
            Some("master.cfg".to_owned()),
            buildbot::master_file(
                directory,
                &lab()?,
                &placements(context).await,
                &web,
                build_each,
            )?,
        ),
        Format::Systemd { deadline } => {
            let lab = lab()?;
            let invocation = Invocation {
                directory: &directory.root,
                host: context.address.as_ref(),
                host_root: &context.host_root,
                home: &context.home()?,
            };
            let unit = Unit::new(&lab, invocation, deadline)?;
            (Some(unit.file_name()), unit.text())
        }
        Format::Kubernetes { job, device_group } => {
            let cluster = Cluster { directory, lab: &lab()?, device_groups: &device_group };
            (None, job.map_or_else(|| cluster.workers(), |profile| cluster.job(&profile))?)
        }
        Format::Sbom { image } => {
            let lock = fresh_lock(context, &image).await?;
            (Some(format!("{image}.cdx.json")), format!("{:#}", sbom::document(&image, &lock)))
        }
        Format::Schema { kind } => {
            (Some(format!("{kind}.schema.json")), format!("{:#}", kind.schema().as_value()))
        }
        Format::Man { folder } => {
            let folder = directory.root.join(folder);
            let written = std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(command, &folder));
            written.doing(format_args!("write to {}", folder.display()))?;
            (None, format!("wrote the manual pages to {}", directory.shown(&folder)))
        }
    };
    context.output.file(&text, json!({"file": file, "text": text}))
}

async fn fresh_lock(context: &Context, name: &Name) -> Result<Lock> {
    let (directory, fetcher) = (&context.directory, &context.fetcher()?);
    let (image, host, link) =
        (&directory.image(name)?, context.arch().await?, context.link().await?);
    let lock = ImageLocker { fetcher, directory, image, host, link, gpus: &[] }
        .lock(Policy::Locked)
        .await?;
    lock.refuse_credentials().map(|()| lock)
}

/// Asks the hosts for each worker's architecture and job count. An export can also work from the files
/// alone, so an error, such as an unreachable host, causes only a warning.
async fn placements(context: &Context) -> Placements {
    let ask =
        async { context.fleet().await?.placements(&context.directory, &context.host_root).await };
    ask.await.unwrap_or_else(|error| {
        ui::warn(format_args!("taking the workers' GPUs and jobs from the files alone: {error}"));
        Placements::new()
    })
}
