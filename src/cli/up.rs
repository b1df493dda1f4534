//! `botyard up`

use std::process::ExitCode;

use super::Context;
use super::fleet::{Manner, Site};
use crate::error::Result;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    manner: Manner,
    /// Refuse to go on if an image's lock is missing or stale
    #[arg(long)]
    locked: bool,
}

pub async fn run(context: &Context, Arguments { manner, locked }: Arguments) -> Result<ExitCode> {
    Site::open(context).await?.bring_up(None, &manner, locked).await
}
