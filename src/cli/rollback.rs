//! `botyard rollback`

use std::process::ExitCode;

use super::fleet::Site;
use super::{Context, rollout};
use crate::config::Name;
use crate::error::Result;
use crate::fleet::Purpose;
use crate::fleet::rollout::Driver;
use crate::run::Session;
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    profile: Name,
    #[command(flatten)]
    manner: rollout::Manner,
}

pub async fn run(context: &Context, Arguments { profile, manner }: Arguments) -> Result<ExitCode> {
    let site = Site::open(context).await?;
    let (fleet, host, apt) = (&site.fleet(), context.host()?, context.apt()?);
    let rollback = async {
        let goal = &site.goal(&host, &apt, Purpose::Compare).await?;
        let proposal = fleet.propose_rollback(goal, &profile).await?;
        let (text, mut document) = rollout::plan(&proposal, "");
        if manner.dry_run {
            document["dry_run"] = true.into();
            return context.output.report(&text, document);
        }
        ui::say(text + "\n");
        let session = Session::begin(&context.records()?, &profile, false)?;
        let entry =
            Driver { fleet, goal, pace: manner.pace(), session }.carry_out(proposal).await?;
        rollout::report(context, entry.as_ref(), document)
    };
    if manner.dry_run { rollback.await } else { fleet.alone(rollback).await }
}
