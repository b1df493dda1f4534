//! `botyard build`

use std::process::ExitCode;

use serde_json::json;

use super::Context;
use crate::config::Name;
use crate::engine::Engine;
use crate::error::Result;
use crate::image::{Builder, Locking, Policy};

#[derive(clap::Args)]
pub struct Arguments {
    image: Name,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let directory = &context.directory;
    let image = directory.image(&arguments.image)?;
    let (apt, engine) = (&context.apt()?, &Engine::connect().await?);
    let lock =
        Locking { apt, directory, image: &image, host: engine.arch }.lock(Policy::Keep).await?;
    let built = Builder { apt, engine }.build(&image.name, &lock).await?;
    context.output.report(&built.tag, json!(built))
}
