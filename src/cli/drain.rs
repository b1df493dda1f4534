//! `botyard drain` and `botyard undrain`

use std::process::ExitCode;

use super::fleet::DrainArgs;
use super::{Context, status, up};
use crate::error::Result;
use crate::fleet::{DrainPolicy, Execution, WorkerSelection};

#[derive(clap::Args)]
#[group(id = "workers")]
pub struct Workers {
    /// The workers [default: all]
    #[arg(value_name = "WORKER")]
    names: Vec<String>,
    #[command(flatten)]
    drain: DrainArgs,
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
    let Workers { names, drain } = workers;
    let execution = match drain.execution() {
        Execution::Apply(_) if no_wait => Execution::Apply(DrainPolicy::NoWait),
        execution => execution,
    };
    let fleet = context.fleet_for(&names).await?;
    let report = fleet.drain(&WorkerSelection::find(&fleet, &names).await?, execution).await?;
    if drain.dry_run {
        return context.show_plan(&fleet, &report);
    }
    let lines =
        report.workers.iter().map(|worker| format!("{} is {}\n", worker.name, worker.state.word()));
    context.report_on(
        &fleet,
        &String::from_iter(lines),
        status::document(&fleet.lab.name, &report.workers),
    )
}

pub async fn undrain(context: &Context, Workers { names, drain }: Workers) -> Result<ExitCode> {
    let (fleet, fetcher) = (context.fleet_for(&names).await?, context.fetcher()?);
    let selection = WorkerSelection::find(&fleet, &names).await?;
    let report = fleet.undrain(context.lab_inputs(&fetcher), &selection, drain.execution()).await?;
    if drain.dry_run {
        context.show_plan(&fleet, &report)
    } else {
        up::show(context, &fleet, &report)
    }
}
