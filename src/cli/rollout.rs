//! What `upgrade`, `rollback` and `status` share: a rollout's flags, its plan and its report.

use std::num::NonZeroUsize;
use std::path::Path;

use serde_json::{Value, json};

use super::output::table;
use crate::config::Timeout;
use crate::fleet::DrainPolicy;
use crate::fleet::rollout::{
    GateResult, HistoryEntry, Proposal, Rollout, RolloutOptions, RolloutOverview, RolloutResult,
};
use crate::ui;

const MOST_ENTRIES: usize = 5;

#[derive(clap::Args)]
#[group(id = "rollout")]
pub struct RolloutArgs {
    /// How many workers may be detached from the master at once
    #[arg(long, value_name = "WORKERS", default_value = "1")]
    batch: NonZeroUsize,
    /// Pause if a worker's build goes on for longer than this, such as `2h`
    #[arg(long, value_name = "TIME")]
    deadline: Option<Timeout>,
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl RolloutArgs {
    /// Returns the rollout's options, with the values for a rollout that runs no gate (the test of the
    /// new image). `upgrade` overrides `repeat` and `pauses_after_canaries`.
    pub fn options(&self) -> RolloutOptions {
        let drain = self
            .deadline
            .map_or(DrainPolicy::Wait, |time| DrainPolicy::GiveUpAfter(time.duration()));
        RolloutOptions { batch: self.batch.get(), drain, repeat: 0, pauses_after_canaries: false }
    }
}

fn members(rollout: &Rollout) -> String {
    let rows = rollout.members.iter().map(|member| {
        [
            member.name.to_string(),
            if member.is_canary { "yes" } else { "" }.to_owned(),
            member.progress.describe().to_owned(),
        ]
    });
    table(["WORKER", "CANARY", "NOW"], rows)
}

/// Returns the plan as text and as JSON. `details` go between the heading and the workers.
pub fn plan(Proposal { rollout, held, absent, .. }: &Proposal, details: &str) -> (String, Value) {
    let mut text = format!("Rolling {}\n{details}\n{}", rollout.heading(), members(rollout));
    text.extend((!held.is_empty()).then(|| format!("\nHeld back by lab.toml: {}", ui::list(held))));
    text.extend((!absent.is_empty()).then(|| format!("\nLeft for later: {}", ui::list(absent))));
    let Rollout { image, from, to, members, rollback, .. } = rollout;
    let (from, to) = if rollback.is_some() { (to, from) } else { (from, to) };
    (text, json!({"image": image, "from": from, "to": to, "workers": members, "held": held}))
}

/// Returns the outcome as text and as JSON. `entry` is None for a rollout that has paused.
pub fn report(entry: Option<&HistoryEntry>, log: &Path, mut document: Value) -> (String, Value) {
    document["log"] = log.to_string_lossy().into();
    let Some(entry @ HistoryEntry { result, why, gates, .. }) = entry else {
        document["ending"] = "paused".into();
        let text = "paused after the canary; `upgrade` without --pause resumes the upgrade, and `rollback` undoes it";
        return (text.to_owned(), document);
    };
    let mut lines = vec![entry.to_string()];
    lines.extend(why.iter().map(|why| format!("  because {why}")));
    lines.extend(flakes_of(entry).map(|flakes| format!("  {flakes}")));
    if let (RolloutResult::Reverted, Some(GateResult { old, new, difference, failure, .. })) =
        (result, gates.last())
    {
        let paths = [("old record", old), ("new record", new), ("difference", difference)];
        lines.extend(paths.map(|(title, path)| format!("  {title}: {}", path.display())));
        let quoted = shlex::try_quote(&new.to_string_lossy()).unwrap_or_default().into_owned();
        lines.extend(failure.iter().map(|_| format!("  botyard reproduce {quoted}")));
    }
    lines.push(format!("  log: {}", log.display()));
    (document["ending"], document["why"], document["gates"]) =
        (json!(result), json!(why), json!(gates));
    (lines.join("\n"), document)
}

fn flakes_of(entry: &HistoryEntry) -> Option<String> {
    entry.flakes().next().map(|_| format!("flaky in the gate: {}", ui::list(entry.flakes())))
}

/// Returns the text that `status` adds about rollouts, and adds the same facts to `document`.
pub fn overview(
    RolloutOverview { rollout, is_running, history }: &RolloutOverview,
    document: &mut Value,
) -> String {
    let mut text = String::new();
    if let Some(rollout) = rollout {
        let state = if *is_running { "under way" } else { "paused" };
        let (who, began) = (&rollout.who, rollout.began.strftime("%F %R UTC"));
        text += &format!(
            "\n\nRolling {}: {state}, begun by {who} at {began}\n{}",
            rollout.heading(),
            members(rollout)
        );
    }
    let recent = &history[history.len().saturating_sub(MOST_ENTRIES)..];
    text.extend((!recent.is_empty()).then_some("\n"));
    for entry in recent {
        let why =
            String::from_iter(entry.why.iter().map(|why| format!(": {}", ui::sanitize_line(why))));
        text += &format!("\n{}  {} {entry}{why}", entry.ended.strftime("%F %R UTC"), entry.who);
        text.extend(flakes_of(entry).map(|flakes| format!("; {flakes}")));
    }
    document["rollout"] = json!(rollout.as_ref().map(
        |Rollout { image, who, began, from, to, members, rollback, .. }| json!({
            "image": image, "who": who, "began": began, "from": from, "to": to, "workers": members,
            "running": is_running, "going_back": rollback.is_some(),
        })
    ));
    document["history"] = json!(history);
    text
}
