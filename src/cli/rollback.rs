//! `botyard rollback`

use std::process::ExitCode;

use super::Context;
use super::rollout::{self, RolloutArgs};
use crate::config::Name;
use crate::error::Result;
use crate::fleet::LoadMode;
use crate::fleet::rollout::RolloutScope;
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
    let scopes = session.unless_interrupted(RolloutScope::all(&hosts, &profile)).await?;
    let hosts = scopes[0].select(hosts);
    for RolloutScope { arch, last_upgrade, .. } in &scopes[1..] {
        if let (Some(arch), Some(entry)) = (arch, last_upgrade) {
            let ended = entry.ended.strftime("%F %R UTC");
            ui::warn(format_args!(
                "this rollback leaves out the {arch} hosts, whose last upgrade ended at {ended}: {entry}"
            ));
        }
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
