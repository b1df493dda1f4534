//! `botyard down`

use std::process::ExitCode;

use serde_json::json;

use super::Context;
use super::fleet::DrainArgs;
use crate::error::{Error, Result};
use crate::fleet::{FleetReport, JournalBackups};
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    drain: DrainArgs,
    /// Also remove the work and ccache volumes, and the journal with the workers' devices, drains and images
    #[arg(long)]
    volumes: bool,
    /// Forget the host that --host names, without contacting the host
    #[arg(long, conflicts_with_all = ["volumes", "drain"])]
    forget: bool,
}

pub async fn run(
    context: &Context,
    Arguments { drain, volumes, forget }: Arguments,
) -> Result<ExitCode> {
    if forget {
        return forget_host(context);
    }
    let fleet = context.fleet().await?;
    let report = fleet.down(volumes, drain.execution()).await?;
    if drain.dry_run {
        return context.show_plan(&fleet, &report);
    }
    let (has_forgotten, FleetReport { changes, volumes, .. }) = (volumes, report);
    let mut text = format!(
        "removed {} and {}",
        ui::count(changes.len(), "worker"),
        ui::count(volumes.len(), "volume")
    );
    if has_forgotten {
        text += ", and the journal; the next `up` deploys each image's lock file without a test";
    }
    let failed = fleet.failures();
    if !failed.is_empty() {
        text += &format!("; the workers on {} may still be running", ui::list(failed.keys()));
    }
    context.report_on(&fleet, &text, json!({"changes": changes, "volumes": volumes}))
}

fn forget_host(context: &Context) -> Result<ExitCode> {
    let host = context.address.as_ref().ok_or_else(|| Error::input("--forget needs --host"))?;
    if context.directory.lab()?.hosts()?.contains(host) {
        return Err(Error::input(format!("lab.toml still has workers on {host}"))
            .hint("remove the host's groups from lab.toml first"));
    }
    JournalBackups::of(&context.directory).forget_host(host)?;
    context.output.report(&format!("forgot {host}"), json!({"forgotten": host}))
}
