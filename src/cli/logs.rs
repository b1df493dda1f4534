//! `botyard logs`

use std::io::{self, Write};
use std::process::ExitCode;

use futures_util::{StreamExt, TryStreamExt, future, stream};
use serde_json::json;

use super::Context;
use super::fleet::Site;
use crate::config::WorkerName;
use crate::engine::LogLine;
use crate::error::Result;
use crate::fleet::is_report;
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
    let site = Site::open(context).await?;
    let (names, containers) = (site.names(&names).await?, site.fleet().containers().await?);
    let mut logs = Vec::new();
    for name in &names {
        let Some(found) = containers.get(name) else {
            ui::warn(format_args!("{name} has no container, and so no log"));
            continue;
        };
        let log = site.engine.container(found.id.clone()).log(tail, follow);
        logs.push(
            log.try_filter(|line| future::ready(!is_report(line)))
                .map_ok(move |it| (name, it))
                .boxed(),
        );
    }
    let show = |(name, line): &(&WorkerName, LogLine)| match names.len() {
        1 => format!("{}\n", ui::harmless(&line.text)),
        _ => format!("{name} | {}\n", ui::harmless(&line.text)),
    };

    let mut lines = stream::select_all(logs);
    if follow {
        // It also ends when the reader has seen enough.
        while let Some(line) = lines.try_next().await?
            && io::stdout().write_all(show(&line).as_bytes()).is_ok()
        {}
        return Ok(ExitCode::SUCCESS);
    }
    let mut lines: Vec<_> = lines.try_collect().await?;
    lines.sort_by_key(|(_, line)| line.time);
    let entries =
        lines.iter().map(|(name, it)| json!({"worker": name, "time": it.time, "text": it.text}));
    context.output.report(
        &String::from_iter(lines.iter().map(show)),
        json!({"lines": Vec::from_iter(entries)}),
    )
}
