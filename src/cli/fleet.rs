//! What the commands on long-lived workers share: the lab, their flags, and their report.

use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;

use super::output::table;
use super::{Context, status};
use crate::apt::Apt;
use crate::config::{Lab, Loaded, Timeout, WorkerName};
use crate::engine::Engine;
use crate::error::{Error, Fault, Result};
use crate::fleet::{Change, Fleet, Goal, Intent, Order, Patience, Purpose, Reason, State};
use crate::host::Host;
use crate::image::Policy;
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

/// The lab file, and the engine that its workers are on.
pub struct Site<'a> {
    pub context: &'a Context,
    pub lab: Loaded<Lab>,
    pub engine: Engine,
}

impl<'a> Site<'a> {
    pub async fn open(context: &'a Context) -> Result<Self> {
        Ok(Self { context, lab: context.directory.lab()?, engine: Engine::connect().await? })
    }

    pub fn fleet(&self) -> Fleet<'_> {
        Fleet { engine: &self.engine, lab: &self.lab }
    }

    pub async fn goal<'s>(
        &'s self,
        host: &'s Host,
        apt: &'s Apt,
        purpose: Purpose,
    ) -> Result<Goal<'s>> {
        Goal::new(&self.context.directory, &self.lab, (host, apt, &self.engine), purpose).await
    }

    /// The workers that were typed, or all. They include any that have left the lab file.
    pub async fn names(&self, typed: &[String]) -> Result<Vec<WorkerName>> {
        let mut known: Vec<WorkerName> = self.lab.names().cloned().collect();
        let mut others = self.fleet().containers().await?;
        others.retain(|name, _| !known.contains(name));
        known.extend(others.into_keys());
        let find = |word: &String| {
            known.iter().find(|name| name.eq_ignore_ascii_case(word.trim())).cloned().ok_or_else(
                || {
                    let known = Vec::from_iter(known.iter().map(|name| &**name));
                    Error::input(format!("the lab has no worker called `{word}`"))
                        .hint(ui::choices(word, &known))
                },
            )
        };
        if typed.is_empty() { Ok(known.clone()) } else { typed.iter().map(find).collect() }
    }

    /// `up`, or with `undrained`, `undrain` of those workers.
    pub async fn bring_up(
        &self,
        undrained: Option<Vec<WorkerName>>,
        manner: &Manner,
        locked: bool,
    ) -> Result<ExitCode> {
        let Self { context, lab, .. } = self;
        let (host, apt) = (context.host()?, context.apt()?);
        let purpose = Purpose::Start(Policy::of(locked, manner.dry_run));
        let goal = self.goal(&host, &apt, purpose).await?;
        let intent = if undrained.is_some() { Intent::Undrain(&goal) } else { Intent::Up(&goal) };
        let order = Order { intent, names: undrained.unwrap_or_default() };
        if manner.dry_run {
            return self.show_plan(&order, &[]).await;
        }

        let outcome = self.fleet().converge(&order, manner.patience()).await?;
        let mut workers = outcome.workers;
        for worker in &mut workers {
            if let Some(error) = outcome.errors.get(&worker.name) {
                ui::say(error.report());
                worker.state = State::Failed(Reason::Container, error.to_string());
            }
        }
        let passed = !workers.iter().any(|it| matches!(it.state, State::Failed(..) | State::Down));
        let mut document = status::document(&lab.name, &workers);
        document["passed"] = passed.into();
        document["changes"] = json!(Vec::from_iter(outcome.changes.values()));
        let done = context.output.report(&status::text(&workers), document)?;
        Ok(if passed { done } else { Fault::Environment.into() })
    }

    pub async fn show_plan(&self, order: &Order<'_>, volumes: &[String]) -> Result<ExitCode> {
        let changes = self.fleet().preview(order).await?;
        let row = |Change { name, action, why }: &Change| {
            [name.to_string(), format!("{action:?}").to_lowercase(), why.clone()]
        };
        let mut text = table(["WORKER", "ACTION", "WHY"], changes.iter().map(row));
        text.extend(volumes.iter().map(|name| format!("\nremove the volume {name}")));
        self.context
            .output
            .report(&text, json!({"dry_run": true, "changes": changes, "volumes": volumes}))
    }
}
