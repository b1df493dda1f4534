//! What `upgrade`, `rollback` and `status` share: a rollout's pace, its plan and its report.

use std::num::NonZeroUsize;
use std::process::ExitCode;

use serde_json::{Value, json};

use super::Context;
use super::output::table;
use crate::config::Timeout;
use crate::error::Result;
use crate::fleet::rollout::{
    Ending, Entry, Judgement, Overview, Pace, Progress, Proposal, Rollout,
};
use crate::fleet::{Patience, Site};
use crate::ui;

const MOST_ENTRIES: usize = 5;

#[derive(clap::Args)]
#[group(id = "pace")]
pub struct Manner {
    /// How many workers may be off the master at once
    #[arg(long, value_name = "WORKERS", default_value = "1")]
    batch: NonZeroUsize,
    /// Pause if a worker's build goes on for longer than this, such as `2h`
    #[arg(long, value_name = "TIME")]
    deadline: Option<Timeout>,
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl Manner {
    /// With no gate.
    pub fn pace(&self) -> Pace {
        let patience =
            self.deadline.map_or(Patience::Unlimited, |it| Patience::GiveUpAfter(it.duration()));
        Pace { batch: self.batch.get(), patience, repeat: 0, pauses: false }
    }
}

fn heading(Rollout { image, from, to, retreat, .. }: &Rollout) -> String {
    match retreat {
        None => format!("{image} from {from} to {to}"),
        Some(_) => format!("{image} back from {to} to {from}"),
    }
}

fn members(rollout: &Rollout) -> String {
    let rows = rollout.members.iter().map(|member| {
        let progress = match member.progress {
            Progress::Old => "has the old image",
            Progress::Testing => "lends its device to the gate",
            Progress::Moving => "is moving to the new image",
            Progress::New => "has the new image",
            Progress::Returning => "is going back to the old image",
        };
        [
            member.name.to_string(),
            if member.is_canary { "yes" } else { "" }.to_owned(),
            progress.to_owned(),
        ]
    });
    table(["WORKER", "CANARY", "NOW"], rows)
}

/// `details` go between the heading and the workers.
pub fn plan(Proposal { rollout, held, absent, .. }: &Proposal, details: &str) -> (String, Value) {
    let mut text = format!("Rolling {}\n{details}\n{}", heading(rollout), members(rollout));
    text.extend((!held.is_empty()).then(|| format!("\nHeld back by lab.toml: {}", ui::list(held))));
    text.extend((!absent.is_empty()).then(|| format!("\nLeft for later: {}", ui::list(absent))));
    let Rollout { image, from, to, members, retreat, .. } = rollout;
    let (from, to) = if retreat.is_some() { (to, from) } else { (from, to) };
    (text, json!({"image": image, "from": from, "to": to, "workers": members, "held": held}))
}

/// `entry` is None for one that has paused.
pub fn report(
    context: &Context,
    site: &Site,
    entry: Option<&Entry>,
    mut document: Value,
) -> Result<ExitCode> {
    let Some(entry @ Entry { ending, why, gates, .. }) = entry else {
        document["ending"] = "paused".into();
        return context.report_on(
            site,
            "paused after the canary; `upgrade` without --pause goes on, and `rollback` undoes it",
            document,
        );
    };
    let mut lines = vec![entry.to_string()];
    lines.extend(why.iter().map(|why| format!("  because {why}")));
    if let (Ending::Reverted, Some(Judgement { old, new, difference, failure })) =
        (ending, gates.last())
    {
        let paths = [("old record", old), ("new record", new), ("difference", difference)];
        lines.extend(paths.map(|(title, path)| format!("  {title}: {}", path.display())));
        let quoted = shlex::try_quote(&new.to_string_lossy()).unwrap_or_default().into_owned();
        lines.extend(failure.iter().map(|_| format!("  botyard reproduce {quoted}")));
    }
    (document["ending"], document["why"], document["gates"]) =
        (json!(ending), json!(why), json!(gates));
    context.report_on(site, &lines.join("\n"), document)
}

/// What `status` adds.
pub fn overview(
    Overview { rollout, is_running, history }: &Overview,
    document: &mut Value,
) -> String {
    let mut text = String::new();
    if let Some(rollout) = rollout {
        let state = if *is_running { "under way" } else { "paused" };
        let (who, began) = (&rollout.who, rollout.began.strftime("%F %R UTC"));
        text += &format!(
            "\n\nRolling {}: {state}, begun by {who} at {began}\n{}",
            heading(rollout),
            members(rollout)
        );
    }
    let recent = &history[history.len().saturating_sub(MOST_ENTRIES)..];
    text.extend((!recent.is_empty()).then_some("\n"));
    for entry in recent {
        let why = String::from_iter(entry.why.iter().map(|why| format!(": {}", ui::harmless(why))));
        text += &format!("\n{}  {} {entry}{why}", entry.ended.strftime("%F %R UTC"), entry.who);
    }
    document["rollout"] = json!(rollout.as_ref().map(
        |Rollout { image, who, began, from, to, members, retreat, .. }| json!({
            "image": image, "who": who, "began": began, "from": from, "to": to, "workers": members,
            "running": is_running, "going_back": retreat.is_some(),
        })
    ));
    document["history"] = json!(history);
    text
}
