//! `botyard export`

use std::path::Path;
use std::process::ExitCode;

use serde_json::json;

use super::Context;
use crate::config::{Master, Name, Timeout};
use crate::error::Result;
use crate::export::buildbot;
use crate::export::systemd::Unit;

/// What a unit must be told, since systemd hands on nothing of a login's.
const VARIABLES: [&str; 4] =
    ["BOTYARD_MIRROR", "BOTYARD_SNAPSHOT", "DOCKER_CONTEXT", "DOCKER_HOST"];

#[derive(clap::Subcommand)]
pub enum Format {
    /// The worker and builder entries to propose to llvm-zorg
    Buildbot {
        /// Print a whole master.cfg for the lab's own master instead
        #[arg(long)]
        master: bool,
        /// Where that master serves its web page, which has no login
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
}

pub fn run(context: &Context, format: Format) -> Result<ExitCode> {
    let (directory, lab) = (&context.directory, context.directory.lab()?);
    let (file, text) = match format {
        Format::Buildbot { master: false, .. } => (None, buildbot::zorg_entries(directory, &lab)?),
        Format::Buildbot { web, .. } => {
            (Some("master.cfg".to_owned()), buildbot::master_file(directory, &lab, &web)?)
        }
        Format::Systemd { deadline } => {
            let unit = unit(context, &lab.name, deadline)?;
            (Some(unit.file_name()), unit.text())
        }
    };
    context.output.report(&text, json!({"file": file, "text": text}))
}

/// It runs botyard as this command was run.
fn unit<'a>(context: &'a Context, lab: &'a Name, deadline: Option<Timeout>) -> Result<Unit<'a>> {
    let (directory, text) = (&context.directory.root, |path: &Path| path.display().to_string());
    let mut command = vec![text(&std::env::current_exe()?), "-C".to_owned(), text(directory)];
    if context.host_root != Path::new("/") {
        command.extend(["--host-root".to_owned(), text(&context.host_root)]);
    }
    let mut variables = vec![("BOTYARD_HOME", text(&context.home()?))];
    variables
        .extend(VARIABLES.into_iter().flat_map(|name| Some((name, std::env::var(name).ok()?))));
    let user = Some(rustix::process::getuid()).filter(|user| !user.is_root());
    let user = user.map(|user| user.as_raw().to_string());
    Ok(Unit { lab, command, directory, user, variables, deadline })
}
