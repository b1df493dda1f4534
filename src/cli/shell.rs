//! `botyard shell`

use std::process::ExitCode;

use super::Context;
use super::job::{self, Request};
use crate::engine::Engine;
use crate::error::Result;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    job: job::Arguments,
    /// Run this in place of bash
    #[arg(last = true)]
    command: Vec<String>,
}

/// Exits as the command did.
pub async fn run(context: &Context, Arguments { job, command }: Arguments) -> Result<ExitCode> {
    let is_dry = job.dry_run;
    let request = Request::new(context, job)?;
    let engine = Engine::connect().await?;
    let job = request.prepare(context, &engine, true).await?;
    if is_dry {
        return job::show_plan(context, &request.workers[..1], |worker| {
            job.shell_container(worker, &command)
        });
    }
    let status = job.shell(&request.workers, &command).await?;
    Ok(ExitCode::from(u8::try_from(status).unwrap_or(u8::MAX)))
}
