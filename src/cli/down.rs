//! `botyard down`

use std::process::ExitCode;

use serde_json::json;

use super::Context;
use super::fleet::Manner;
use crate::error::Result;
use crate::fleet::{Fleet, Intent, Order};
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    manner: Manner,
    /// Also remove the work and ccache volumes, and forget the names' devices and drains
    #[arg(long)]
    volumes: bool,
}

pub async fn run(context: &Context, Arguments { manner, volumes }: Arguments) -> Result<ExitCode> {
    let (site, order) = (context.site().await?, Order { intent: Intent::Down, names: Vec::new() });
    let take_down = async |fleet: &Fleet<'_>| {
        if manner.dry_run {
            return Ok((
                fleet.preview(&order).await?,
                if volumes { fleet.volumes().await? } else { Vec::new() },
            ));
        }
        let changes =
            fleet.converge(&order, manner.patience()).await?.changes.into_values().collect();
        Ok((changes, if volumes { fleet.forget().await? } else { Vec::new() }))
    };
    let (changes, volumes): (Vec<_>, Vec<_>) =
        site.each(&site.fleets(), take_down).await?.into_iter().unzip();
    let (changes, volumes) = (changes.concat(), volumes.concat());
    if manner.dry_run {
        return context.show_plan(&site, &changes, &volumes);
    }
    let mut text = format!(
        "removed {} and {}",
        ui::count(changes.len(), "worker"),
        ui::count(volumes.len(), "volume")
    );
    let failed = site.failures();
    if !failed.is_empty() {
        text += &format!("; those on {} may still be running", ui::list(failed.keys()));
    }
    context.report_on(&site, &text, json!({"changes": changes, "volumes": volumes}))
}
