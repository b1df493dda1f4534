//! `botyard shell`

use std::process::ExitCode;

use super::{Context, job};
use crate::config::{ConfigKind, Name, WorkerName};
use crate::error::{Error, Result};
use crate::ui;

#[derive(clap::Args)]
#[command(mut_arg("profile", |it| it.value_name("PROFILE|WORKER").index(1)))]
pub struct Arguments {
    #[command(flatten)]
    job: job::Arguments,
    /// Run this command in place of bash
    #[arg(last = true, index = 2)]
    command: Vec<String>,
}

/// Exits with the command's exit status.
pub async fn run(context: &Context, Arguments { job, command }: Arguments) -> Result<ExitCode> {
    let status = match worker_called(context, job.name())? {
        Some(worker) if job.has_flags() => {
            return Err(Error::input(format!(
                "{worker} is a worker, whose container already exists"
            ))
            .hint("drop the flags, or name a profile to get a new container"));
        }
        Some(worker) => {
            context.fleet_for(&[worker.to_string()]).await?.shell(&worker, &command).await?
        }
        None => {
            let request = job.request(context).await?;
            let (engine, fetcher) = (context.engine().await?, context.fetcher()?);
            let mut job = request.prepare(&context.directory, &fetcher, &engine, true).await?;
            if let Some(builder) = &request.builder {
                job = job.using_build_of(builder);
            }
            if request.options.is_dry {
                let first = &request.workers[0];
                return job::show_plan(
                    context,
                    &job.profile,
                    None,
                    &[(first, job.shell_container(first, &command)?)],
                );
            }
            job.shell(&request.workers, &command).await?
        }
    };
    Ok(ExitCode::from(u8::try_from(status).unwrap_or(u8::MAX)))
}

/// Returns the lab's worker of this name, unless a profile has the name too.
fn worker_called(context: &Context, typed: &str) -> Result<Option<WorkerName>> {
    let (directory, profiles) = (&context.directory, context.directory.names(ConfigKind::Profile)?);
    if !directory.has_lab() || typed.parse().is_ok_and(|name: Name| profiles.contains_key(&name)) {
        return Ok(None);
    }
    let lab = directory.lab()?;
    let worker = lab.names().find(|name| name.eq_ignore_ascii_case(typed.trim()));
    let known = lab.names().map(|name| &**name).chain(profiles.keys().map(|name| &**name));
    let unknown = || {
        Error::input(format!("there is no profile or worker called `{typed}`"))
            .hint(ui::choices(typed, &Vec::from_iter(known)))
    };
    worker.cloned().map(Some).ok_or_else(unknown)
}
