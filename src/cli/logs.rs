//! `botyard logs`

use std::io::{self, Write};
use std::process::ExitCode;

use futures_util::{StreamExt, TryStreamExt, future, stream};
use serde_json::json;

use super::Context;
use crate::config::WorkerName;
use crate::engine::LogLine;
use crate::error::{Error, Result};
use crate::fleet::{SelectedHost, WorkerSelection, is_report};
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    /// The workers [default: all]
    #[arg(value_name = "WORKER")]
    names: Vec<String>,
    /// Go on printing until the workers stop
    #[arg(long, short, conflicts_with = "json")]
    follow: bool,
    /// Begin with at most this many lines of each log
    #[arg(long, short = 'n', value_name = "LINES")]
    tail: Option<usize>,
}

pub async fn run(
    context: &Context,
    Arguments { names, follow, tail }: Arguments,
) -> Result<ExitCode> {
    let fleet = context.fleet_for(&names).await?;
    let selection = WorkerSelection::find(&fleet, &names).await?;
    let open = async |SelectedHost { connection, names }: &SelectedHost<'_>| {
        let (containers, mut logs) = (connection.containers().await?, Vec::new());
        for name in names.clone() {
            let Some(found) = containers.get(&name) else {
                ui::warn(format_args!("{name} has no container, and so no log"));
                continue;
            };
            let log = connection.engine.container(found.id.clone()).log(tail, follow);
            let log = log.try_filter(|line| future::ready(!is_report(line)));
            logs.push(log.map_ok(move |line| (name.clone(), line)).boxed());
        }
        Ok::<_, Error>(stream::select_all(logs))
    };
    let show = |(name, line): &(WorkerName, LogLine)| match selection.names.len() {
        1 => format!("{}\n", ui::sanitize_line(&line.text)),
        _ => format!("{name} | {}\n", ui::sanitize_line(&line.text)),
    };

    if follow {
        // The loop also ends when the reader closes the pipe.
        let print = async |host: &SelectedHost<'_>| {
            let mut lines = open(host).await?;
            while let Some(line) = lines.try_next().await?
                && io::stdout().write_all(show(&line).as_bytes()).is_ok()
            {}
            Ok(())
        };
        fleet.each(&selection.hosts, print).await?;
        return context.report_on(&fleet, "", json!({}));
    }
    let read = async |host: &SelectedHost<'_>| open(host).await?.try_collect::<Vec<_>>().await;
    let mut lines = Vec::from_iter(fleet.each(&selection.hosts, read).await?.into_iter().flatten());
    lines.sort_by_key(|(_, line)| line.time);
    let entries =
        lines.iter().map(|(name, it)| json!({"worker": name, "time": it.time, "text": it.text}));
    context.report_on(
        &fleet,
        &String::from_iter(lines.iter().map(show)),
        json!({"lines": Vec::from_iter(entries)}),
    )
}
