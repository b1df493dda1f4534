//! What the commands on long-lived workers share: their flags, the hosts and workers that are meant, and
//! their report.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use serde_json::{Value, json};

use super::Context;
use super::output::table;
use crate::config::{Address, Lab, Loaded, Timeout, WorkerName};
use crate::error::{Error, Result};
use crate::fetcher::Fetcher;
use crate::fleet::{Change, Fleet, Goal, Patience, Purpose, Site};
use crate::ui;

#[derive(clap::Args)]
#[group(id = "manner")]
pub struct Manner {
    /// Wait no longer than this for running builds, such as `30m`
    #[arg(long, value_name = "TIME")]
    deadline: Option<Timeout>,
    /// End running builds at the deadline, or at once if there is none
    #[arg(long)]
    kill: bool,
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl Manner {
    pub fn patience(&self) -> Patience {
        match (self.deadline.map(Timeout::duration), self.kill) {
            (deadline, true) => Patience::KillAfter(deadline.unwrap_or(Duration::ZERO)),
            (Some(deadline), false) => Patience::GiveUpAfter(deadline),
            (None, false) => Patience::Unlimited,
        }
    }
}

impl Context {
    /// The lab's hosts, or the one that was named.
    pub async fn site(&self) -> Result<Site> {
        self.site_of(&[]).await
    }

    /// Only those that have these workers, if the file says which they are.
    pub async fn site_of(&self, typed: &[String]) -> Result<Site> {
        let lab = self.directory.lab()?;
        let has = |lab: &Lab, word: &String| {
            lab.names().any(|name| name.eq_ignore_ascii_case(word.trim()))
        };
        let mut hosts =
            self.address.clone().map_or_else(|| lab.hosts(), |host| Ok([host].into()))?;
        if self.address.is_none() && !typed.is_empty() && typed.iter().all(|word| has(&lab, word)) {
            hosts.retain(|host| typed.iter().any(|word| has(&lab.part_on(host), word)));
        }
        Site::open(lab, hosts).await
    }

    /// On a host that the file does not have, or spells in another way, the goal would be no worker at all.
    pub async fn goals<'a>(
        &'a self,
        site: &'a Site,
        fetcher: &'a Fetcher,
        purpose: Purpose,
    ) -> Result<Vec<Goal<'a>>> {
        let hosts = site.lab.hosts()?;
        if let Some(stranger) = self.address.as_ref().filter(|host| !hosts.contains(host)) {
            return Err(Error::input(format!("lab.toml has no worker on {stranger}"))
                .hint(format!("its hosts are {}", ui::list(hosts))));
        }
        site.goals(&self.directory, fetcher, &self.host_root, purpose).await
    }

    /// Adds the hosts to a report. The exit status is that of the worst failure among them.
    pub fn report_on(&self, site: &Site, text: &str, mut document: Value) -> Result<ExitCode> {
        let failures = Vec::from_iter(site.parts.keys().map(|host| (host, site.failure(host))));
        let entry = |(host, failure): &(_, Option<Error>)| json!({"host": host, "error": failure.as_ref().map(Error::to_json)});
        document["hosts"] = failures.iter().map(entry).collect();
        let done = self.output.report(text, document)?;
        Ok(failures
            .iter()
            .flat_map(|(_, it)| it)
            .map(|it| it.fault)
            .max()
            .map_or(done, ExitCode::from))
    }

    pub fn show_plan(
        &self,
        site: &Site,
        changes: &[Change],
        volumes: &[String],
    ) -> Result<ExitCode> {
        let row = |Change { name, action, why }: &Change| {
            [name.to_string(), format!("{action:?}").to_lowercase(), why.clone()]
        };
        let mut text = table(["WORKER", "ACTION", "WHY"], changes.iter().map(row));
        text.extend(volumes.iter().map(|name| format!("\nremove the volume {name}")));
        self.report_on(
            site,
            &text,
            json!({"dry_run": true, "changes": changes, "volumes": volumes}),
        )
    }
}

/// The workers that were typed, or all. They include any that have left the lab file.
pub struct Chosen(BTreeMap<Address, Vec<WorkerName>>);

impl Chosen {
    pub async fn find(site: &Site, typed: &[String]) -> Result<Self> {
        let listed = |(host, part): (&Address, &Loaded<Lab>)| {
            (host.clone(), part.names().cloned().collect())
        };
        let mut known: BTreeMap<_, Vec<WorkerName>> = site.parts.iter().map(listed).collect();
        let look = async |fleet: &Fleet<'_>| Ok((fleet.host.clone(), fleet.containers().await?));
        for (host, containers) in site.each(&site.fleets(), look).await? {
            let others = containers.into_keys().filter(|name| !site.parts[&host].has(name));
            known.entry(host.clone()).or_default().extend(others);
        }
        let is_meant = |name: &WorkerName, word: &String| name.eq_ignore_ascii_case(word.trim());
        if let Some(word) =
            typed.iter().find(|word| !known.values().flatten().any(|name| is_meant(name, word)))
        {
            let known = Vec::from_iter(known.values().flatten().map(|name| &**name));
            let place = match Vec::from_iter(site.parts.keys())[..] {
                [host] if !site.absent().is_empty() => format!(" on {host}"),
                _ => String::new(),
            };
            return Err(Error::input(format!("the lab has no worker called `{word}`{place}"))
                .hint(ui::choices(word, &known)));
        }
        for names in known.values_mut() {
            names.retain(|name| typed.is_empty() || typed.iter().any(|word| is_meant(name, word)));
        }
        Ok(Self(known))
    }

    pub fn on(&self, fleet: &Fleet) -> Vec<WorkerName> {
        self.0[fleet.host].clone()
    }

    pub fn all(&self) -> impl Iterator<Item = &WorkerName> {
        self.0.values().flatten()
    }

    /// An order with no name would be for every worker.
    pub fn keep_hosts<'a>(&self, hosts: &mut Vec<impl AsRef<Fleet<'a>>>) {
        hosts.retain(|it| !self.0[it.as_ref().host].is_empty());
    }
}
