//! `botyard lock`

use std::process::ExitCode;

use serde_json::json;

use super::Context;
use crate::config::{Arch, Name};
use crate::error::Result;
use crate::image::{Locking, Policy};

#[derive(clap::Args)]
pub struct Arguments {
    image: Name,
    /// Take the newest version of everything, where otherwise the lock's versions are kept
    #[arg(long)]
    update: bool,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let directory = &context.directory;
    let image = directory.image(&arguments.image)?;
    let policy = if arguments.update { Policy::Update } else { Policy::Keep };
    let lock = Locking { apt: &context.apt()?, directory, image: &image, host: Arch::local()? }
        .lock(policy)
        .await?;

    let path = directory.lock_path(&image.name);
    let document = json!({"lock": path, "digest": lock.digest(), "packages": lock.packages.len()});
    context.output.report(&directory.shown(&path), document)
}
