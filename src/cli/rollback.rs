//! `botyard rollback`

use std::process::ExitCode;

use super::Context;
use super::rollout::{self, RolloutArgs};
use crate::config::Name;
use crate::error::Result;
use crate::fleet::LoadMode;
use crate::fleet::rollout::{architectures, hosts_of};
use crate::run::Session;
use crate::{logging, ui};

#[derive(clap::Args)]
pub struct Arguments {
    /// Every worker that has this profile's image is rolled back
    profile: Name,
    #[command(flatten)]
    rollout: RolloutArgs,
}

pub async fn run(context: &Context, Arguments { profile, rollout }: Arguments) -> Result<ExitCode> {
    let (fleet, fetcher) = (context.fleet().await?, context.fetcher()?);
    let session = Session::begin(&context.records()?, &profile.with_prefix("upgrade-"), false)?;
    let hosts = session
        .unless_interrupted(fleet.load(context.lab_inputs(&fetcher), LoadMode::Compare))
        .await?;
    let order = session.unless_interrupted(architectures(&hosts, &profile)).await?;
    let hosts = hosts_of(hosts, order[0]);
    if let [Some(own), Some(other)] = order[..] {
        ui::warn(format_args!(
            "this rollback is for the {own} hosts; if the same upgrade reached the {other} hosts, run `rollback` again"
        ));
    }
    let proposal = session.unless_interrupted(fleet.propose_rollback(&hosts, &profile)).await?;
    let (text, mut document) = rollout::plan(&proposal, "");
    if rollout.dry_run {
        document["dry_run"] = true.into();
        return context.report_on(&fleet, &text, document);
    }

    let log = session.folder().join("rollback.log");
    logging::keep_in(&log)?;
    ui::say(text + "\n");
    let entry = proposal.run(rollout.options(), session).await?;
    let (text, document) = rollout::report(entry.as_ref(), &log, document);
    context.report_on(&fleet, &text, document)
}
