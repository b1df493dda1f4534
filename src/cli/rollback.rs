//! `botyard rollback`

use std::process::ExitCode;

use super::{Context, rollout};
use crate::config::Name;
use crate::error::Result;
use crate::fleet::Purpose;
use crate::run::Session;
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    profile: Name,
    #[command(flatten)]
    manner: rollout::Manner,
}

pub async fn run(context: &Context, Arguments { profile, manner }: Arguments) -> Result<ExitCode> {
    let (site, fetcher) = (context.site().await?, context.fetcher()?);
    let session = Session::begin(&context.records()?, &profile, false)?;
    let rollback = async {
        let goals =
            session.unless_interrupted(context.goals(&site, &fetcher, Purpose::Compare)).await?;
        let proposal = site.propose_rollback(&goals, &profile).await?;
        let (text, mut document) = rollout::plan(&proposal, "");
        if manner.dry_run {
            document["dry_run"] = true.into();
            return context.report_on(&site, &text, document);
        }
        ui::say(text + "\n");
        let entry = proposal.carry_out(manner.pace(), session).await?;
        rollout::report(context, &site, entry.as_ref(), document)
    };
    if manner.dry_run { rollback.await } else { site.alone(rollback).await }
}
