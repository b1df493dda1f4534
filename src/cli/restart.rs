//! `botyard restart`

use std::process::ExitCode;

use super::fleet::DrainArgs;
use super::{Context, up};
use crate::error::Result;
use crate::fleet::{Cleanable, Cleaning, WorkerSelection};

#[derive(clap::Args)]
pub struct Arguments {
    /// The workers
    #[arg(value_name = "WORKER", required = true)]
    names: Vec<String>,
    /// Empty these volumes of each worker
    #[arg(long, value_name = "VOLUME", value_delimiter = ',', ignore_case = true)]
    clean: Vec<Cleanable>,
    /// Empty a ccache that other workers share, without asking
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    drain: DrainArgs,
}

pub async fn run(
    context: &Context,
    Arguments { names, clean, yes, drain }: Arguments,
) -> Result<ExitCode> {
    let (fleet, fetcher) = (context.fleet_for(&names).await?, context.fetcher()?);
    let selection = WorkerSelection::find(&fleet, &names).await?;
    let inputs = context.lab_inputs(&fetcher);
    let clean = Cleaning { volumes: clean, is_confirmed: yes };
    let report = fleet.restart(inputs, &selection, &clean, drain.execution()).await?;
    if drain.dry_run {
        context.show_plan(&fleet, &report)
    } else {
        up::show(context, &fleet, &report)
    }
}
