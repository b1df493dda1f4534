//! `botyard shell`

use std::process::ExitCode;

use super::{Context, job};
use crate::error::Result;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    job: job::Arguments,
    /// Run this command in place of bash
    #[arg(last = true)]
    command: Vec<String>,
}

/// Exits with the command's exit status.
pub async fn run(context: &Context, Arguments { job, command }: Arguments) -> Result<ExitCode> {
    let request = job.request(context).await?;
    let engine = context.engine().await?;
    let mut job = request.prepare(&context.directory, &context.fetcher()?, &engine, true).await?;
    if let Some(builder) = &request.builder {
        job = job.using_build_of(builder);
    }
    if request.options.is_dry {
        let first = &request.workers[0];
        return job::show_plan(context, None, &[(first, job.shell_container(first, &command)?)]);
    }
    let status = job.shell(&request.workers, &command).await?;
    Ok(ExitCode::from(u8::try_from(status).unwrap_or(u8::MAX)))
}
