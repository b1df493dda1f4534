//! `botyard collect`

use std::collections::BTreeMap;
use std::process::ExitCode;

use futures_util::future::join_all;
use serde_json::json;

use super::{Context, run};
use crate::config::Address;
use crate::error::Result;
use crate::run::{FinishedRun, PendingRun, Session, collect_from_host};
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    /// Show the scripts' output in place of the progress
    #[arg(long, short)]
    verbose: bool,
}

pub async fn run(context: &Context, Arguments { verbose }: Arguments) -> Result<ExitCode> {
    let (pending_dir, session) = (&context.pending_runs_dir()?, &Session::resume(verbose)?);
    let mut by_host: BTreeMap<Address, Vec<PendingRun>> = BTreeMap::new();
    for run in PendingRun::abandoned(pending_dir)? {
        by_host.entry(run.host.clone()).or_default().push(run);
    }
    let is_other =
        |host: &Address, _: &mut _| context.address.as_ref().is_some_and(|it| it != host);
    for (host, _) in by_host.extract_if(.., is_other) {
        ui::warn(format_args!("a run on {host} is left for later"));
    }
    let collect = |(address, runs)| collect_from_host(address, runs, pending_dir, session);
    let outcomes =
        Vec::from_iter(join_all(by_host.into_iter().map(collect)).await.into_iter().flatten());

    let finished = || outcomes.iter().flatten();
    let errors = outcomes.iter().filter_map(|outcome| outcome.as_ref().err().cloned());
    let errors =
        Vec::from_iter(errors.chain(finished().filter_map(FinishedRun::untested_build_error)));
    errors.iter().for_each(|error| ui::say(error.report()));
    let fault =
        finished().filter_map(FinishedRun::fault).chain(errors.iter().map(|it| it.fault)).max();
    let text = match outcomes.is_empty() {
        true => "no run is waiting to be collected".to_owned(),
        false => Vec::from_iter(finished().map(run::with_paths)).join("\n"),
    };
    let document =
        json!({"passed": fault.is_none(), "workers": Vec::from_iter(finished().map(run::entry))});
    let done = context.output.report(&text, document)?;
    Ok(fault.map_or(done, ExitCode::from))
}
