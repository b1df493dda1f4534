//! `botyard records`

use std::num::NonZeroUsize;
use std::process::ExitCode;

use serde_json::json;

use super::Context;
use super::output::table;
use crate::config::Name;
use crate::error::Result;
use crate::record::PastRun;
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    /// List only this profile's runs
    profile: Option<Name>,
    /// List at most this many runs, newest first
    #[arg(long, value_name = "COUNT", default_value = "20")]
    limit: NonZeroUsize,
}

pub fn run(context: &Context, Arguments { profile, limit }: Arguments) -> Result<ExitCode> {
    let records = context.records()?;
    let mut runs = PastRun::all(&records)?;
    runs.retain(|run| profile.as_ref().is_none_or(|profile| run.profile == **profile));

    let (mut rows, mut entries) = (Vec::new(), Vec::new());
    for run in runs.iter().take(limit.get()) {
        let tally = run.tally()?;
        tally.unreadable.iter().for_each(ui::warn);
        rows.push([
            run.started.strftime("%F %R UTC").to_string(),
            tally.result().to_owned(),
            if tally.is_soak {
                "(soak)".to_owned()
            } else {
                format!("{} of {}", tally.passed, tally.total())
            },
            ui::duration(tally.seconds),
            ui::sanitize_line(
                &run.folder.strip_prefix(&records).unwrap_or(&run.folder).to_string_lossy(),
            ),
        ]);
        entries.push(json!({
            "profile": run.profile,
            "started": run.started,
            "seconds": tally.seconds,
            "result": tally.result(),
            "soak": tally.is_soak,
            "passed": tally.passed,
            "failed": tally.failed,
            "unfinished": tally.unfinished,
            "folder": run.folder,
        }));
    }
    let text = match rows.len() {
        0 => format!(
            "there is no run{} in {}",
            String::from_iter(profile.map(|it| format!(" of `{it}`"))),
            records.display()
        ),
        shown => format!(
            "{}\n\n{shown} of {} in {}",
            table(["STARTED", "RESULT", "PASSED", "TIME", "FOLDER"], rows),
            ui::count(runs.len(), "run"),
            records.display()
        ),
    };
    context.output.report(&text, json!({"runs": entries, "total": runs.len()}))
}
