//! `botyard down`

use std::process::ExitCode;

use serde_json::json;

use super::Context;
use super::fleet::{Manner, Site};
use crate::error::Result;
use crate::fleet::{Intent, Order};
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
    let site = Site::open(context).await?;
    let fleet = site.fleet();
    let order = Order { intent: Intent::Down, names: Vec::new() };
    if manner.dry_run {
        let volumes = if volumes { fleet.volumes().await? } else { Vec::new() };
        return site.show_plan(&order, &volumes).await;
    }
    let changes =
        Vec::from_iter(fleet.converge(&order, manner.patience()).await?.changes.into_values());
    let volumes = if volumes { fleet.forget().await? } else { Vec::new() };
    let text = format!(
        "removed {} and {}",
        ui::count(changes.len(), "worker"),
        ui::count(volumes.len(), "volume")
    );
    context.output.report(&text, json!({"changes": changes, "volumes": volumes}))
}
