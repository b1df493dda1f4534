//! `botyard build`

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use super::Context;
use crate::config::Name;
use crate::deployed;
use crate::error::Result;
use crate::image::{Builder, ImageLocker, Policy};

#[derive(clap::Args)]
pub struct Arguments {
    image: Name,
    /// Fail if the lock is missing or stale
    #[arg(long)]
    locked: bool,
    /// Also write the image to FILE, as an OCI archive
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let directory = &context.directory;
    let image = directory.image(&arguments.image)?;
    let output = arguments.output.map(|file| context.output_file(file, &[])).transpose()?;
    let (fetcher, engine) = (&context.fetcher()?, &context.engine().await?);
    let policy = if arguments.locked { Policy::Locked } else { Policy::Keep };
    let gpus = &context.host().await?.gpu_archs();
    let lock = ImageLocker {
        fetcher,
        directory,
        image: &image,
        host: engine.arch,
        link: &engine.link,
        gpus,
    }
    .lock(policy)
    .await?;
    let builder = Builder { fetcher, engine, peers: &[] };
    let built = builder.obtain(&image.name, &lock, deployed::pushed(directory, &lock)?).await?;
    if let Some(path) = output {
        builder.save(&image.name, &lock, &path).await?;
    }
    context.output.report(&built.tag, json!(built))
}
