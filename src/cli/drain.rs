//! `botyard drain` and `botyard undrain`

use std::process::ExitCode;

use super::fleet::{Manner, Site};
use super::{Context, status};
use crate::error::Result;
use crate::fleet::{Intent, Order, Patience};

#[derive(clap::Args)]
#[group(id = "workers")]
pub struct Workers {
    /// Default: all
    #[arg(value_name = "WORKER")]
    names: Vec<String>,
    #[command(flatten)]
    manner: Manner,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    workers: Workers,
    /// Ask the workers to leave, and do not wait for their builds
    #[arg(long, conflicts_with_all = ["deadline", "kill"])]
    no_wait: bool,
}

pub async fn run(context: &Context, Arguments { workers, no_wait }: Arguments) -> Result<ExitCode> {
    let (site, Workers { names, manner }) = (Site::open(context).await?, workers);
    let patience = if no_wait { Patience::None } else { manner.patience() };
    let order = Order { intent: Intent::Drain, names: site.names(&names).await? };
    if manner.dry_run {
        return site.show_plan(&order, &[]).await;
    }
    let workers = site.fleet().converge(&order, patience).await?.workers;
    let lines =
        workers.iter().map(|worker| format!("{} is {}\n", worker.name, worker.state.word()));
    context.output.report(&String::from_iter(lines), status::document(&site.lab.name, &workers))
}

pub async fn undo(context: &Context, Workers { names, manner }: Workers) -> Result<ExitCode> {
    let site = Site::open(context).await?;
    site.bring_up(Some(site.names(&names).await?), &manner, false).await
}
