//! What the commands for long-lived workers share: their flags, their connection and their report.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use serde_json::{Value, json};

use super::Context;
use super::output::table;
use crate::config::Timeout;
use crate::error::{Error, Result};
use crate::fetcher::Fetcher;
use crate::fleet::{
    Change, DrainPolicy, Execution, Fleet, FleetReport, LabInputs, WorkerSelection,
};

#[derive(clap::Args)]
#[group(id = "drain")]
pub struct DrainArgs {
    /// Wait no longer than this for running builds, such as `30m`
    #[arg(long, value_name = "TIME")]
    deadline: Option<Timeout>,
    /// End running builds at the deadline, or at once if there is no deadline
    #[arg(long)]
    kill: bool,
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl DrainArgs {
    pub fn execution(&self) -> Execution {
        Execution::Apply(match (self.deadline.map(Timeout::duration), self.kill) {
            _ if self.dry_run => return Execution::DryRun,
            (deadline, true) => DrainPolicy::KillAfter(deadline.unwrap_or(Duration::ZERO)),
            (Some(deadline), false) => DrainPolicy::GiveUpAfter(deadline),
            (None, false) => DrainPolicy::Wait,
        })
    }
}

impl Context {
    /// Connects to the lab's hosts, or to the host that `--host` names.
    pub async fn fleet(&self) -> Result<Fleet> {
        self.fleet_for(&[]).await
    }

    /// Like `fleet`, but tries to connect only to the hosts of `workers`, which are the worker names
    /// from the command line. Without `--host`, every host is still contacted if `workers` is empty, or
    /// if one of the workers is missing from `lab.toml` or last ran on another host.
    pub async fn fleet_for(&self, workers: &[String]) -> Result<Fleet> {
        let lab = self.directory.lab()?;
        let hosts = match &self.address {
            Some(host) => Some([host.clone()].into()),
            None => WorkerSelection::hosts_of(&self.directory, &lab, workers)?,
        };
        Fleet::connect(&self.directory, lab, hosts).await
    }

    pub fn lab_inputs<'a>(&'a self, fetcher: &'a Fetcher) -> LabInputs<'a> {
        LabInputs { directory: &self.directory, fetcher, gpu_root: &self.host_root }
    }

    /// Prints a report, with the hosts added to its JSON. The exit status is that of the worst host failure.
    pub fn report_on(&self, fleet: &Fleet, text: &str, mut document: Value) -> Result<ExitCode> {
        let failures = fleet.failures();
        let entry = |host| json!({"host": host, "error": failures.get(host).map(Error::to_json)});
        let hosts = BTreeSet::from_iter(fleet.parts.keys().chain(failures.keys()));
        document["hosts"] = hosts.into_iter().map(entry).collect();
        let done = self.output.report(text, document)?;
        Ok(failures.values().map(|failure| failure.fault).max().map_or(done, ExitCode::from))
    }

    pub fn show_plan(&self, fleet: &Fleet, report: &FleetReport) -> Result<ExitCode> {
        let (text, document) = plan(report);
        self.report_on(fleet, &text, document)
    }
}

/// Returns a dry run's report as text and as JSON.
pub fn plan(FleetReport { changes, volumes, .. }: &FleetReport) -> (String, Value) {
    let row = |Change { name, action, why }: &Change| {
        [name.to_string(), format!("{action:?}").to_lowercase(), why.clone()]
    };
    let mut text = table(["WORKER", "ACTION", "WHY"], changes.iter().map(row));
    text.extend(volumes.iter().map(|name| format!("\nremove the volume {name}")));
    (text, json!({"dry_run": true, "changes": changes, "volumes": volumes}))
}
