//! `botyard drain` and `botyard undrain`

use std::process::ExitCode;

use super::fleet::{Chosen, Manner};
use super::{Context, status, up};
use crate::error::Result;
use crate::fleet::{Fleet, Intent, Order, Patience};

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
    let (site, manner) = (context.site_of(&workers.names).await?, workers.manner);
    let (chosen, mut fleets) = (Chosen::find(&site, &workers.names).await?, site.fleets());
    chosen.keep_hosts(&mut fleets);
    let order = |fleet: &Fleet| Order { intent: Intent::Drain, names: chosen.on(fleet) };
    if manner.dry_run {
        let changes = site.each(&fleets, async |fleet| fleet.preview(&order(fleet)).await).await?;
        return context.show_plan(&site, &changes.concat(), &[]);
    }
    let patience = if no_wait { Patience::None } else { manner.patience() };
    let outcomes =
        site.each(&fleets, async |fleet| fleet.converge(&order(fleet), patience).await).await?;
    let workers = outcomes.into_iter().flat_map(|outcome| outcome.workers).collect();
    let workers = site.complete(workers, |name| chosen.all().any(|it| it == name)).await;
    let lines =
        workers.iter().map(|worker| format!("{} is {}\n", worker.name, worker.state.word()));
    context.report_on(&site, &String::from_iter(lines), status::document(&site.lab.name, &workers))
}

pub async fn undo(context: &Context, Workers { names, manner }: Workers) -> Result<ExitCode> {
    let site = context.site_of(&names).await?;
    up::bring_up(context, &site, Some(&Chosen::find(&site, &names).await?), &manner, false).await
}
