//! `botyard up`

use std::process::ExitCode;

use serde_json::json;

use super::fleet::{Chosen, Manner};
use super::{Context, status};
use crate::error::{Fault, Result};
use crate::fleet::{Goal, Intent, Order, Purpose, Reason, Site, State};
use crate::image::Policy;
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    manner: Manner,
    /// Refuse to go on if an image's lock is missing or stale
    #[arg(long)]
    locked: bool,
}

pub async fn run(context: &Context, Arguments { manner, locked }: Arguments) -> Result<ExitCode> {
    bring_up(context, &context.site().await?, None, &manner, locked).await
}

/// `up`, or with `undrained`, `undrain` of those workers.
pub async fn bring_up(
    context: &Context,
    site: &Site,
    undrained: Option<&Chosen>,
    manner: &Manner,
    locked: bool,
) -> Result<ExitCode> {
    let (fetcher, purpose) =
        (context.fetcher()?, Purpose::Start(Policy::of(locked, manner.dry_run)));
    let mut goals = context.goals(site, &fetcher, purpose).await?;
    undrained.iter().for_each(|chosen| chosen.keep_hosts(&mut goals));
    if manner.dry_run {
        let changes = site
            .each(&goals, async |goal| goal.fleet.preview(&order(goal, undrained)).await)
            .await?;
        return context.show_plan(site, &changes.concat(), &[]);
    }

    let converge = async |goal: &Goal<'_>| {
        goal.fleet.converge(&order(goal, undrained), manner.patience()).await
    };
    let (mut workers, mut changes) = (Vec::new(), Vec::new());
    for mut outcome in site.each(&goals, converge).await? {
        for worker in &mut outcome.workers {
            if let Some(error) = outcome.errors.get(&worker.name) {
                ui::say(error.report());
                worker.state = State::Failed(Reason::Container, error.to_string());
            }
        }
        workers.extend(outcome.workers);
        changes.extend(outcome.changes.into_values());
    }
    let has_failed = workers.iter().any(|it| matches!(it.state, State::Failed(..) | State::Down));
    let is_wanted = |name: &_| undrained.is_none_or(|chosen| chosen.all().any(|it| it == name));
    let workers = site.complete(workers, is_wanted).await;
    let mut document = status::document(&site.lab.name, &workers);
    document["passed"] = (!has_failed && site.failures().is_empty()).into();
    document["changes"] = json!(changes);
    let done = context.report_on(site, &status::text(&workers), document)?;
    Ok(if has_failed { Fault::Environment.into() } else { done })
}

fn order<'a>(goal: &'a Goal<'a>, undrained: Option<&Chosen>) -> Order<'a> {
    match undrained {
        Some(chosen) => Order { intent: Intent::Undrain(goal), names: chosen.on(&goal.fleet) },
        None => Order { intent: Intent::Up(goal), names: Vec::new() },
    }
}
