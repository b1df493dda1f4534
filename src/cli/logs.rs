//! `botyard logs`

use std::io::{self, Write};
use std::process::ExitCode;

use futures_util::{StreamExt, TryStreamExt, future, stream};
use serde_json::json;

use super::Context;
use super::fleet::Chosen;
use crate::config::WorkerName;
use crate::engine::LogLine;
use crate::error::{Error, Result};
use crate::fleet::{Fleet, is_report};
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    /// Default: all
    #[arg(value_name = "WORKER")]
    names: Vec<String>,
    /// Go on printing until the workers stop
    #[arg(long, short, conflicts_with = "json")]
    follow: bool,
    /// Begin with at most this many lines of each
    #[arg(long, short = 'n', value_name = "LINES")]
    tail: Option<usize>,
}

pub async fn run(
    context: &Context,
    Arguments { names, follow, tail }: Arguments,
) -> Result<ExitCode> {
    let site = context.site_of(&names).await?;
    let chosen = Chosen::find(&site, &names).await?;
    let open = async |fleet: &Fleet<'_>| {
        let (containers, mut logs) = (fleet.containers().await?, Vec::new());
        for name in chosen.on(fleet) {
            let Some(found) = containers.get(&name) else {
                ui::warn(format_args!("{name} has no container, and so no log"));
                continue;
            };
            let log = fleet.engine.container(found.id.clone()).log(tail, follow);
            let log = log.try_filter(|line| future::ready(!is_report(line)));
            logs.push(log.map_ok(move |line| (name.clone(), line)).boxed());
        }
        Ok::<_, Error>(stream::select_all(logs))
    };
    let show = |(name, line): &(WorkerName, LogLine)| match chosen.all().count() {
        1 => format!("{}\n", ui::harmless(&line.text)),
        _ => format!("{name} | {}\n", ui::harmless(&line.text)),
    };

    if follow {
        // It also ends when the reader has seen enough.
        let print = async |fleet: &Fleet<'_>| {
            let mut lines = open(fleet).await?;
            while let Some(line) = lines.try_next().await?
                && io::stdout().write_all(show(&line).as_bytes()).is_ok()
            {}
            Ok(())
        };
        site.each(&site.fleets(), print).await?;
        return context.report_on(&site, "", json!({}));
    }
    let read = async |fleet: &Fleet<'_>| open(fleet).await?.try_collect::<Vec<_>>().await;
    let mut lines = Vec::from_iter(site.each(&site.fleets(), read).await?.into_iter().flatten());
    lines.sort_by_key(|(_, line)| line.time);
    let entries =
        lines.iter().map(|(name, it)| json!({"worker": name, "time": it.time, "text": it.text}));
    context.report_on(
        &site,
        &String::from_iter(lines.iter().map(show)),
        json!({"lines": Vec::from_iter(entries)}),
    )
}
