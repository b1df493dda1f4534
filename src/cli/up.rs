//! `botyard up`

use std::process::ExitCode;

use serde_json::json;

use super::fleet::DrainArgs;
use super::{Context, status, status_text};
use crate::error::{Fault, Result};
use crate::fleet::{Fleet, FleetReport, UpOptions, WorkerState};
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    drain: DrainArgs,
    /// Refuse to go on if an image's lock is missing or stale
    #[arg(long)]
    locked: bool,
    /// Give the workers the images that the files describe, all at once and without a test
    #[arg(long)]
    no_gate: bool,
    /// Go on although a host's journal was deleted, with what `status` shows
    #[arg(long)]
    accept_lost_journal: bool,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let Arguments { drain, locked, no_gate, accept_lost_journal } = arguments;
    let options = UpOptions {
        is_locked: locked,
        skips_gate: no_gate,
        accepts_lost_journal: accept_lost_journal,
    };
    let (fleet, fetcher) = (context.fleet().await?, context.fetcher()?);
    let report = fleet.up(context.lab_inputs(&fetcher), options, drain.execution()).await?;
    if drain.dry_run { show_plan(context, &fleet, &report) } else { show(context, &fleet, &report) }
}

/// Prints the plan, and the grants that the workers would have.
fn show_plan(context: &Context, fleet: &Fleet, report: &FleetReport) -> Result<ExitCode> {
    let (mut text, mut document) = super::fleet::plan(report);
    document["grants"] = json!({});
    for group in fleet.parts.values().flat_map(|part| &part.workers) {
        // If the profile does not load, the error is ignored here, because it is already reported as a
        // failure of the group's host.
        let grants =
            context.directory.profile(&group.profile).map(|it| it.value.grants).unwrap_or_default();
        for grant in &grants {
            text += &format!(
                "\nThe grant `{grant}` of {} allows {}",
                ui::list(&group.names),
                grant.effect()
            );
        }
        group.names.iter().for_each(|name| document["grants"][&**name] = json!(grants));
    }
    context.report_on(fleet, &text, document)
}

/// Prints the result of `up`, `undrain` or `restart`.
pub fn show(
    context: &Context,
    fleet: &Fleet,
    FleetReport { changes, workers, .. }: &FleetReport,
) -> Result<ExitCode> {
    let mut reconciled = workers.iter().filter(|worker| fleet.failure(&worker.host).is_none());
    let has_failed = reconciled.any(|worker| {
        matches!(
            worker.state,
            WorkerState::Failed(..) | WorkerState::Quarantined(_) | WorkerState::Down
        )
    });
    let mut document = status::document(&fleet.lab.name, workers);
    document["passed"] = (!has_failed && fleet.failures().is_empty()).into();
    document["changes"] = json!(changes);
    let done = context.report_on(fleet, &status_text::text(workers), document)?;
    Ok(if has_failed { Fault::Environment.into() } else { done })
}
