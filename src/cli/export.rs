//! `botyard export`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::CommandFactory;
use serde_json::json;

use super::{CommandLine, Context};
use crate::config::{Address, FileKind, Lab, Loaded, Master, Name, Timeout};
use crate::error::{Doing, Error, Result};
use crate::export::buildbot;
use crate::export::kubernetes::Cluster;
use crate::export::systemd::Unit;
use crate::fleet::Placements;
use crate::{redact, ui};

/// The variables that are copied into a unit, because a service does not inherit the login environment.
const VARIABLES: [&str; 4] =
    ["BOTYARD_MIRROR", "BOTYARD_SNAPSHOT", "DOCKER_CONTEXT", "DOCKER_HOST"];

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

pub async fn run(context: &Context, format: Format) -> Result<ExitCode> {
    let (directory, lab) = (&context.directory, || context.directory.lab());
    let (file, text) = match format {
        Format::Buildbot { master: false, .. } => {
            (None, buildbot::zorg_entries(directory, &lab()?, &placements(context).await)?)
        }
        Format::Buildbot { web, .. } => (
            Some("master.cfg".to_owned()),
            buildbot::master_file(directory, &lab()?, &placements(context).await, &web)?,
        ),
        Format::Systemd { deadline } => {
            let lab = lab()?;
            let unit = unit(context, &lab, deadline)?;
            (Some(unit.file_name()), unit.text())
        }
        Format::Kubernetes { job, device_group } => {
            let cluster = Cluster { directory, lab: &lab()?, device_groups: &device_group };
            (None, job.map_or_else(|| cluster.workers(), |profile| cluster.job(&profile))?)
        }
        Format::Schema { kind } => {
            (Some(format!("{kind}.schema.json")), format!("{:#}", kind.schema().as_value()))
        }
        Format::Man { folder } => {
            let folder = directory.root.join(folder);
            let written = std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(CommandLine::command(), &folder));
            written.doing(format_args!("write to {}", folder.display()))?;
            (None, format!("wrote the manual pages to {}", directory.shown(&folder)))
        }
    };
    context.output.report(&text, json!({"file": file, "text": text}))
}

/// An export can work from the files alone, so an unreachable host causes only a warning.
async fn placements(context: &Context) -> Placements {
    let ask =
        async { context.site().await?.placements(&context.directory, &context.host_root).await };
    ask.await.unwrap_or_else(|error| {
        ui::warn(format_args!("taking the workers' GPUs and jobs from the files alone: {error}"));
        Placements::new()
    })
}

/// Builds a unit that runs botyard with this command's executable, directory and variables.
fn unit<'a>(
    context: &'a Context,
    lab: &'a Loaded<Lab>,
    deadline: Option<Timeout>,
) -> Result<Unit<'a>> {
    let (directory, text) = (&context.directory.root, |path: &Path| path.display().to_string());
    let mut command = vec![text(&std::env::current_exe()?), "-C".to_owned(), text(directory)];
    if context.host_root != Path::new("/") {
        command.extend(["--host-root".to_owned(), text(&context.host_root)]);
    }
    // Shutting this machine down must not drain the workers on other hosts.
    if context.address.is_some()
        || lab.workers.iter().any(|it| matches!(it.address(), Ok(Address::Ssh(_))))
    {
        if lab.part_on(&Address::Local).workers.is_empty()
            || matches!(context.address, Some(Address::Ssh(_)))
        {
            return Err(Error::input("a systemd unit can manage only the workers on this machine")
                .hint("after another host reboots, its engine restarts its workers; run `botyard up` to repair any that fail"));
        }
        command.extend(["--host", "local"].map(String::from));
    }
    let mut variables = vec![("BOTYARD_HOME", text(&context.home()?))];
    variables
        .extend(VARIABLES.into_iter().flat_map(|name| Some((name, std::env::var(name).ok()?))));
    let private =
        Vec::from_iter(variables.extract_if(.., |(_, value)| redact::find(value).is_some()));
    let variables_file = (!private.is_empty()).then(|| format!("/etc/botyard/{}.env", lab.name));
    if let Some(path) = &variables_file {
        ui::warn(format_args!(
            "the unit leaves out {}, which has a credential; write it as NAME=VALUE in {path}, with mode 600",
            ui::list(private.iter().map(|(name, _)| name))
        ));
    }
    let user = Some(rustix::process::getuid()).filter(|user| !user.is_root());
    let user = user.map(|user| user.as_raw().to_string());
    Ok(Unit { lab: &lab.name, command, directory, user, variables, variables_file, deadline })
}
