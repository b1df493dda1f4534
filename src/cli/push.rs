//! `botyard push`

use std::process::ExitCode;

use serde_json::json;

use super::Context;
use crate::config::{Name, Registry};
use crate::deployed;
use crate::error::{Error, Result};
use crate::image::{Builder, ImageLocker, Policy};
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    image: Name,
    /// The registry to push to [default: `registry` in lab.toml]
    #[arg(long, value_name = "HOST[/PATH]")]
    registry: Option<Registry>,
}

pub async fn run(context: &Context, Arguments { image, registry }: Arguments) -> Result<ExitCode> {
    let directory = &context.directory;
    let of_lab =
        (registry.is_none() && directory.has_lab()).then(|| directory.lab()).transpose()?;
    let registry = registry.or(of_lab.and_then(|lab| lab.value.registry)).ok_or_else(|| {
        Error::input("no registry is named").hint("give --registry, or `registry` in lab.toml")
    })?;
    let (image, fetcher, engine) =
        (&directory.image(&image)?, &context.fetcher()?, &context.engine().await?);
    let gpus = &context.host().await?.gpu_archs();
    let lock =
        ImageLocker { fetcher, directory, image, host: engine.arch, link: &engine.link, gpus }
            .lock(Policy::Keep)
            .await?;
    let (pushed, sent) =
        Builder { fetcher, engine, peers: &[] }.push(&image.name, &lock, &registry).await?;
    deployed::keep_pushed(directory, &lock, &pushed)?;

    ui::say(format_args!("Sent {} that the registry lacked", ui::count(sent, "layer")));
    let document = json!({"reference": pushed.reference, "config_digest": pushed.config_digest, "layers_sent": sent});
    context.output.report(&pushed.reference, document)
}
